"""Notes that the package's terms carry, so that solving can recognize them."""

from dataclasses import dataclass

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._cvxpy.trees import Hint


@dataclass(frozen=True, eq=False)
class Ridge(Hint):
    """The ridge of the coefficients `argument`."""

    basis: Basis


@dataclass(frozen=True, eq=False)
class Total(Hint):
    """The total of the coefficients `argument`."""

    basis: Basis


@dataclass(frozen=True, eq=False)
class Monotonicity(Hint):
    """The constraint that the coefficients `argument` have no negative gain."""

    basis: Basis


@dataclass(frozen=True, eq=False)
class Coefficients(Hint):
    """The variable `argument` itself, which holds a capacity."""

    basis: Basis

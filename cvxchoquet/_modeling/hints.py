"""Notes that the package's terms carry, so that solving can recognize them."""

from dataclasses import dataclass
from typing import Literal

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._cvxpy.trees import Hint
from cvxchoquet._input.types import Floats


@dataclass(frozen=True, eq=False)
class RowLoss(Hint):
    """A weighted sum over rows of a loss of the prediction `argument`.

    For the logistic loss `target` holds signs.
    """

    kind: Literal["squared", "logistic", "other"]
    target: Floats
    weights: Floats | None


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

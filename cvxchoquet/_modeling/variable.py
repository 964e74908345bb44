"""A capacity as CVXPY expressions."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, cast

import cvxpy as cp
import numpy as np

from cvxchoquet._capacity.bounded import criteria_within
from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.chosen import chosen_basis
from cvxchoquet._capacity.grouping import grouped
from cvxchoquet._capacity.limits import check_learned
from cvxchoquet._capacity.operators import Gains
from cvxchoquet._capacity.vocabulary import SetFunction, coordinates_of
from cvxchoquet._input.arguments import check_count, listing
from cvxchoquet._input.tables import read_rows
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._modeling.quadratic import ridge_of
from cvxchoquet._modeling.symbolic import SymbolicCoordinates


class CapacityVariable(SetFunction[cp.Expression, cp.Expression, SymbolicCoordinates]):
    """An unknown capacity. It answers to the same names as `Capacity`, with CVXPY expressions.

    Nothing is assumed of it: add `monotone` and ``mu.total == 1`` for a fuzzy measure.

    Parameters
    ----------
    criteria : list of names or int
        A count d names the criteria 0..d-1.
    k : int, optional
        Only subsets up to this size carry Möbius mass. By default all do.
    subsets : list of tuples of names, optional
        Only the single criteria, these subsets and their subsets carry mass. None may exceed k.

    Examples
    --------
    >>> mu = CapacityVariable(["price", "safety"])
    >>> (mu.shapley("safety") >= 0.3).is_dcp()
    True
    """

    def __init__(
        self,
        criteria: int | Iterable[Hashable],
        k: int | None = None,
        *,
        subsets: Iterable[Iterable[Hashable]] | None = None,
    ) -> None:
        if subsets is None:
            names = criteria_within(criteria, k, check_learned)
            self._coordinates = SymbolicCoordinates.unknown(names, k)
            return
        names = criteria_within(criteria, 1, check_learned)
        basis = chosen_basis(names, subsets, "subsets")
        if k is not None and check_count(k, "k") < basis.k:
            raise ValueError(f"subsets lists one of {basis.k} criteria, but k={k}. Leave k out.")
        self._coordinates = SymbolicCoordinates.in_basis(names, basis)

    @property
    def value(self) -> Capacity | None:
        """A snapshot of the current values; None before a solve. Assign a `Capacity` to set it."""
        return None if self._coordinates.coefficients.value is None else self._coordinates.solved()

    @value.setter
    def value(self, capacity: Capacity | None) -> None:
        self._coordinates.assign(capacity)

    def scale(self, rows: Table) -> Floats:
        """Map raw rows to the integral's inputs.

        Parameters
        ----------
        rows : array-like or DataFrame of shape (..., d)

        Returns
        -------
        ndarray
            After the estimator's directions and scaling; unchanged outside an estimator.
        """
        return np.array(read_rows(rows, self._criteria.names))

    def grouped(self, groups: Mapping[Hashable, Any]) -> "CapacityVariable":
        """The set function of groups of criteria: a set of groups has the value of their union.

        Its indices speak of a level of a hierarchy. A group's Shapley value need not be the sum of
        its members' if k is above 2.

        Parameters
        ----------
        groups : mapping from names to lists of criteria
            Each criterion must be in exactly one.

        Returns
        -------
        CapacityVariable
            A linear function of this one, with no unknowns of its own.
        """
        return DerivedCapacity(grouped(self._coordinates, groups))

    def entropy(self) -> cp.Expression:
        """Marichal's entropy, for a capacity that is constrained to total 1.

        Returns
        -------
        cvxpy.Expression
            Concave. It needs a solver with exponential cones, such as Clarabel.
        """
        d = self._several_criteria("entropy")
        if self.k == 1:
            return cast(cp.Expression, cp.sum(cp.entr(self._coordinates.coefficients)) / np.log(d))
        gains = _RoundedGains(self._basis, "The entropy", "variance() has no such limit.")
        return cast(
            cp.Expression,
            gains.chances() / np.log(d) @ cp.entr(self._coordinates.apply(gains, (gains.rows,))),
        )

    def variance(self) -> cp.Expression:
        """The variance, for a capacity that is constrained to total 1.

        Returns
        -------
        cvxpy.Expression
            Convex.
        """
        d = self._several_criteria("variance")
        ridge = ridge_of(self._basis, self._coordinates.coefficients)
        return cast(cp.Expression, (d * ridge - 1) / (d - 1))

    def __repr__(self) -> str:
        return f"CapacityVariable(criteria=[{listing(self.criteria, most=8)}], k={self.k})"


class DerivedCapacity(CapacityVariable):
    """A capacity that is a linear function of other variables."""

    def __init__(self, coordinates: SymbolicCoordinates) -> None:
        self._coordinates = coordinates


class _RoundedGains(Gains):
    """Gains whose rounding errors below 0 read as 0, where the entropy is still defined."""

    def apply(self, coefficients: Floats) -> Floats:
        gains = super().apply(coefficients)
        return np.where((gains < 0) & (gains > -1e-7), 0.0, gains)


def check_variable(mu: object) -> None:
    if not isinstance(mu, CapacityVariable):
        raise TypeError(
            f"mu must be a CapacityVariable, got {type(mu).__name__}. To evaluate a term "
            "at a known capacity, assign that to a variable's .value."
        )


def symbolic_coordinates(mu: CapacityVariable) -> SymbolicCoordinates:
    check_variable(mu)
    return coordinates_of(mu)

"""A capacity as CVXPY expressions."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.basis import basis_for, resolve_k
from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.limits import check_learned
from cvxchoquet._capacity.operators import Gains, Operator
from cvxchoquet._capacity.vocabulary import SetFunction
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.tables import read_rows
from cvxchoquet._input.types import Floats, Matrix, Table
from cvxchoquet._modeling.atoms import LazyProduct
from cvxchoquet._modeling.hints import Total, hinted
from cvxchoquet._modeling.quadratic import ridge_of
from cvxchoquet._modeling.values import value_of


class CapacityVariable(SetFunction[cp.Expression, cp.Expression]):
    """An unknown capacity. It answers to the same names as `Capacity`, with CVXPY expressions.

    Nothing is assumed of it: add `monotone` and ``mu.total == 1`` for a fuzzy measure.

    Parameters
    ----------
    criteria : list of names or int
        A count d names the criteria 0..d-1.
    k : int, optional
        Only subsets up to this size carry Möbius mass. By default all do.

    Examples
    --------
    >>> mu = CapacityVariable(["price", "safety"])
    >>> (mu.shapley("safety") >= 0.3).is_dcp()
    True
    """

    def __init__(self, criteria: int | Iterable[Hashable], k: int | None = None) -> None:
        self._criteria = Criteria(criteria)
        d = len(self._criteria)
        check_learned(d, resolve_k(k, d))
        self._basis = basis_for(d, resolve_k(k, d))
        self._coefficients = cp.Variable(self._basis.size, name="capacity")
        self._scale: Callable[[Table], Floats] | None = None
        self._is_normalized_view = False

    @property
    def value(self) -> Capacity | None:
        """A snapshot of the current values; None before a solve. Assign a `Capacity` to set it."""
        return None if self._coefficients.value is None else self._solved()

    @value.setter
    def value(self, capacity: Capacity | None) -> None:
        if capacity is None:
            self._coefficients.value = None
            return
        masses = self._aligned(capacity, "value").moebius()
        if np.abs(masses[self._basis.size :]).max(initial=0) > 1e-12 * np.abs(masses).max():
            raise ValueError(f"The capacity has mass on subsets of more than k={self.k} criteria.")
        padded = np.concatenate([masses, np.zeros(self._basis.size)])[: self._basis.size]
        self._coefficients.value = self._basis.from_masses(padded)

    @property
    def total(self) -> cp.Expression:
        """The value of all criteria together."""
        return hinted(super().total, Total(self._coefficients, self._basis))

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
        return self._scale(rows) if self._scale else np.array(read_rows(rows, self._criteria.names))

    def entropy(self) -> cp.Expression:
        """Marichal's entropy, for a capacity that is constrained to total 1.

        Returns
        -------
        cvxpy.Expression
            Concave. It needs a solver with exponential cones, such as Clarabel.
        """
        d = self._several_criteria("entropy")
        if self.k == 1:
            return cast(cp.Expression, cp.sum(cp.entr(self._coefficients)) / np.log(d))
        gains = _RoundedGains(self._basis, "The entropy", "variance() has no such limit.")
        return cast(
            cp.Expression,
            gains.chances() / np.log(d) @ cp.entr(self._through(gains, (gains.rows,))),
        )

    def variance(self) -> cp.Expression:
        """The variance, for a capacity that is constrained to total 1.

        Returns
        -------
        cvxpy.Expression
            Convex.
        """
        d = self._several_criteria("variance")
        return cast(cp.Expression, (d * ridge_of(self._basis, self._coefficients) - 1) / (d - 1))

    def __repr__(self) -> str:
        return f"CapacityVariable(criteria=[{listing(self.criteria, most=8)}], k={self.k})"

    def _solved(self) -> Capacity:
        return Capacity._of(self._criteria, self._basis, value_of(self._coefficients))

    def _unit(self) -> cp.Expression | float:
        """1, written so that it scales with the classifier's unnormalized capacity."""
        return self.total if self._is_normalized_view else 1.0

    def _aligned(self, capacity: Capacity, what: str) -> Capacity:
        """The same capacity with its criteria in this variable's order."""
        if not isinstance(capacity, Capacity):
            raise TypeError(f"{what} must be a Capacity, got {type(capacity).__name__}.")
        if capacity.criteria == self.criteria:
            return capacity
        if set(capacity.criteria) == set(self.criteria):
            masses = dict(zip(capacity.subsets, capacity.moebius(), strict=True))
            return Capacity.from_moebius(masses, self.criteria, capacity.k)
        positional = capacity._criteria.unnamed or self._criteria.unnamed
        if positional and len(capacity.criteria) == len(self.criteria):
            return capacity
        raise ValueError(
            f"{what} has the criteria {listing(capacity.criteria)}, not {listing(self.criteria)}."
        )

    def _of_coefficients(self, row: Floats) -> cp.Expression:
        return cast(cp.Expression, cp.Constant(row) @ self._coefficients)

    def _of_masses(self, blocks: Iterable[Matrix], shape: tuple[int, ...]) -> Any:
        matrix = self._basis.through_masses(sp.vstack(list(blocks), "csr"))
        if not shape:
            return self._of_coefficients(matrix.toarray()[0])
        if 0 in shape:  # CVXPY's atoms refuse empty arguments; a lone 0 has the same norms
            return self._of_masses([sp.csr_array((1, self._basis.size))], (1,))
        return _shaped(cp.Constant(matrix) @ self._coefficients, shape)

    def _through(self, operator: Operator, shape: tuple[int, ...]) -> Any:
        if 0 in shape:
            raise ValueError("X has no rows.")
        return _shaped(LazyProduct(self._coefficients, operator), shape)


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


def _shaped(vector: cp.Expression, shape: tuple[int, ...]) -> cp.Expression:
    return vector if vector.shape == shape else cp.reshape(vector, shape, order="C")

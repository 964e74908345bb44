"""The coordinates of an unknown capacity, whose linear maps are CVXPY expressions."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._capacity.capacity import Capacity, capacity_from
from cvxchoquet._capacity.chosen import learned_basis
from cvxchoquet._capacity.coordinates import Coordinates
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.operators import Operator
from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._cvxpy.atoms import LazyProduct
from cvxchoquet._cvxpy.trees import hint_of, hinted
from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.names import matching
from cvxchoquet._input.types import Floats, Matrix
from cvxchoquet._modeling.hints import Coefficients, Total
from cvxchoquet._modeling.labelled import ByCriterion


@dataclass(frozen=True, eq=False)
class SymbolicCoordinates(Coordinates):
    """`homogeneous` marks a capacity whose terms will act on a multiple of it."""

    coefficients: cp.Variable
    homogeneous: bool = False

    @classmethod
    def unknown(cls, criteria: Criteria, k: int | None) -> Self:
        return cls.in_basis(criteria, learned_basis(len(criteria), k))

    @classmethod
    def in_basis(cls, criteria: Criteria, basis: Basis) -> Self:
        variable = cp.Variable(basis.size, name="capacity")
        return cls(criteria, basis, hinted(variable, Coefficients(variable, basis)))

    def dot(self, row: Floats) -> cp.Expression:
        return cast(cp.Expression, cp.Constant(row) @ self.coefficients)

    def of_masses(self, blocks: Iterable[Matrix], shape: tuple[int, ...]) -> cp.Expression:
        matrix = self.basis.through_masses(sp.vstack(list(blocks), "csr"))
        if not shape:
            return self.dot(matrix.toarray()[0])
        if 0 in shape:  # CVXPY's atoms refuse empty arguments; a lone 0 has the same norms
            return self.of_masses([sp.csr_array((1, self.basis.size))], (1,))
        return _shaped(cp.Constant(matrix) @ self.coefficients, shape)

    def apply(self, operator: Operator, shape: tuple[int, ...]) -> cp.Expression:
        if 0 in shape:
            raise ValueError("X has no rows.")
        return _shaped(LazyProduct(self.coefficients, operator), shape)

    def by_criterion(self, values: cp.Expression) -> cp.Expression:
        named, hint = ByCriterion(values, self.criteria.names), hint_of(values)
        return hinted(named, hint) if hint else named

    def total(self) -> cp.Expression:
        return hinted(self.dot(self.basis.total_row), Total(self.coefficients, self.basis))

    def unit(self) -> cp.Expression | float:
        """1, written so that it scales with the classifier's unnormalized capacity."""
        return self.total() if self.homogeneous else 1.0

    def solved(self) -> Capacity:
        return capacity_from(self.criteria, self.basis, value_of(self.coefficients))

    def assign(self, capacity: Capacity | None) -> None:
        if capacity is None:
            self.coefficients.value = None
            return
        given, subsets = coordinates_of(self.aligned(capacity, "value")), self.basis.subsets
        masses, left_out = given.masses_on(subsets)
        if np.abs(left_out).max(initial=0) > 1e-12 * np.abs(given.masses).max():
            which = f"of more than k={subsets.k} criteria" if subsets.is_complete else "not chosen"
            raise ValueError(f"The capacity has mass on subsets {which}.")
        self.coefficients.value = self.basis.from_masses(masses)

    def aligned(self, capacity: Capacity, what: str) -> Capacity:
        """The same capacity with its criteria in this variable's order."""
        if not isinstance(capacity, Capacity):
            raise TypeError(f"{what} must be a Capacity, got {type(capacity).__name__}.")
        if capacity.criteria == self.criteria.names:
            return capacity
        if len(capacity.criteria) != len(self.criteria):
            raise self._other_criteria(capacity, what)
        try:
            names = matching(capacity.criteria, self.criteria.names, what, may_count=True)
        except ValueError:
            raise self._other_criteria(capacity, what) from None
        if names == capacity.criteria:
            return capacity
        if not coordinates_of(capacity).basis.subsets.is_complete:
            return capacity.grouped({name: [name] for name in names})
        masses = dict(zip(capacity.subsets, capacity.moebius(), strict=True))
        return Capacity.from_moebius(masses, names, capacity.k)

    def _other_criteria(self, capacity: Capacity, what: str) -> ValueError:
        return ValueError(
            f"{what} has the criteria {listing(capacity.criteria)}, "
            f"not {listing(self.criteria.names)}."
        )


def _shaped(vector: cp.Expression, shape: tuple[int, ...]) -> cp.Expression:
    return vector if vector.shape == shape else cp.reshape(vector, shape, order="C")

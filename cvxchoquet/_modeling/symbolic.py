"""The coordinates of an unknown capacity, whose linear maps are CVXPY expressions."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.basis import basis_for, resolve_k
from cvxchoquet._capacity.capacity import Capacity, capacity_from
from cvxchoquet._capacity.coordinates import Coordinates
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.limits import check_learned
from cvxchoquet._capacity.operators import Operator
from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._cvxpy.atoms import LazyProduct
from cvxchoquet._cvxpy.trees import hinted
from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.types import Floats, Matrix
from cvxchoquet._modeling.hints import Total


@dataclass(frozen=True, eq=False)
class SymbolicCoordinates(Coordinates):
    """`homogeneous` marks a capacity whose terms will act on a multiple of it."""

    coefficients: cp.Variable
    homogeneous: bool = False

    @classmethod
    def unknown(cls, criteria: Criteria, k: int | None) -> Self:
        d = len(criteria)
        check_learned(d, resolve_k(k, d))
        basis = basis_for(d, resolve_k(k, d))
        return cls(criteria, basis, cp.Variable(basis.size, name="capacity"))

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
        masses, size = self.aligned(capacity, "value").moebius(), self.basis.size
        if np.abs(masses[size:]).max(initial=0) > 1e-12 * np.abs(masses).max():
            raise ValueError(
                f"The capacity has mass on subsets of more than k={self.basis.k} criteria."
            )
        self.coefficients.value = self.basis.from_masses(np.pad(masses, (0, size))[:size])

    def aligned(self, capacity: Capacity, what: str) -> Capacity:
        """The same capacity with its criteria in this variable's order."""
        if not isinstance(capacity, Capacity):
            raise TypeError(f"{what} must be a Capacity, got {type(capacity).__name__}.")
        if capacity.criteria == self.criteria.names:
            return capacity
        if set(capacity.criteria) == set(self.criteria.names):
            masses = dict(zip(capacity.subsets, capacity.moebius(), strict=True))
            return Capacity.from_moebius(masses, self.criteria.names, capacity.k)
        positional = coordinates_of(capacity).criteria.unnamed or self.criteria.unnamed
        if positional and len(capacity.criteria) == len(self.criteria.names):
            return capacity
        raise ValueError(
            f"{what} has the criteria {listing(capacity.criteria)}, "
            f"not {listing(self.criteria.names)}."
        )


def _shaped(vector: cp.Expression, shape: tuple[int, ...]) -> cp.Expression:
    return vector if vector.shape == shape else cp.reshape(vector, shape, order="C")

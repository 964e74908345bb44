"""Notes that the package's terms carry, so that solving can recognize them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._capacity.operators import Operator
from cvxchoquet._cvxpy.atoms import LazyProduct
from cvxchoquet._cvxpy.trees import Hint, equated_sides, hint_of, hinted, variables_of
from cvxchoquet._cvxpy.values import number_of
from cvxchoquet._input.types import Floats, Matrix

# Up to this many coefficients the ridge matrix is dense, as sparse overhead would dominate a fit.
_MAX_DENSE_COEFFICIENTS = 200


@dataclass(frozen=True, eq=False)
class Ridge(Hint):
    """The ridge of the coefficients `argument`; without a `basis`, their sum of squares."""

    basis: Basis | None = None

    @property
    def matrix(self) -> Matrix:
        """That of the quadratic form."""
        if self.basis is None:
            return sp.eye_array(self.argument.size, format="csr")
        is_small = self.basis.size <= _MAX_DENSE_COEFFICIENTS
        return _dense_ridge_matrix(self.basis) if is_small else self.basis.ridge_matrix


@dataclass(frozen=True, eq=False)
class Lasso(Hint):
    """The l1 norm of the masses of two or more criteria in the coefficients `argument`."""


@dataclass(frozen=True, eq=False)
class Total(Hint):
    """The total of the coefficients `argument`."""

    basis: Basis


@dataclass(frozen=True, eq=False)
class Unpriced(Hint):
    """A constraint whose rows are the package's own, so that their duals would say nothing."""


@dataclass(frozen=True, eq=False)
class Monotonicity(Unpriced):
    """The constraint that the criteria at `positions` have no negative gain in `argument`."""

    basis: Basis
    positions: list[int]


@dataclass(frozen=True, eq=False)
class Coefficients(Hint):
    """The variable `argument` itself, which holds a capacity."""

    basis: Basis


@dataclass(frozen=True, eq=False)
class Standardized(Hint):
    """The variable `argument` itself, whose entries are about 1, whatever their rows suggest."""


def monotonicity_in(constraints: Iterable[cp.Constraint]) -> list[Monotonicity]:
    """For each variable that these constraints hold monotone, one hint with all such criteria."""
    found: dict[int, Monotonicity] = {}
    for hint in map(hint_of, constraints):
        if isinstance(hint, Monotonicity) and isinstance(hint.argument, cp.Variable):
            known = found.get(hint.argument.id, hint).positions
            found[hint.argument.id] = replace(hint, positions=sorted({*known, *hint.positions}))
    return list(found.values())


def totals_in(constraints: Iterable[cp.Constraint]) -> list[tuple[Total, float]]:
    """The totals of variables that these constraints fix, with their values."""
    return [
        (hint, number_of(other))
        for constraint in constraints
        for side, other in equated_sides(constraint)
        if isinstance(hint := hint_of(side), Total) and isinstance(hint.argument, cp.Variable)
        if other.is_constant() and other.size == 1
    ]


def fuzzy_measures_in(constraints: list[cp.Constraint]) -> set[int]:
    """The ids of the variables that are held monotone at a fixed total, and so are bounded."""
    monotone = [h.argument for h in monotonicity_in(constraints) if len(h.positions) == h.basis.d]
    totals = [total.argument for total, _ in totals_in(constraints)]
    return {v.id for v in variables_of(monotone)} & {v.id for v in variables_of(totals)}


def ridge_of(basis: Basis, coefficients: cp.Expression) -> cp.Expression:
    hint = Ridge(coefficients, basis)
    if basis.k <= 2:
        return hinted(cp.sum_squares(LazyProduct(coefficients, _PairwiseRidgeRoot(basis))), hint)
    return hinted(cp.quad_form(coefficients, hint.matrix, assume_PSD=True), hint)


def sum_of_squares(coefficients: cp.Expression) -> cp.Expression:
    """The ridge of coefficients that are no capacity."""
    return hinted(cp.sum_squares(coefficients), Ridge(coefficients))


@lru_cache(maxsize=8)
def _dense_ridge_matrix(basis: Basis) -> Matrix:
    return basis.ridge_matrix.toarray()


class _PairwiseRidgeRoot(Operator):
    """A square root of the ridge for k <= 2, far sparser than the quadratic form.

    With r_i the sum of the pair masses m_ij, the ridge is the sum over i of
    (m_i + r_i / 2)^2 + r_i^2 / 12, plus a third of each m_ij^2.
    """

    def __init__(self, basis: Basis) -> None:
        self.basis, self.rows = basis, basis.size + basis.d

    def apply(self, coefficients: Floats) -> Floats:
        return np.asarray(self.matrix() @ coefficients)

    def matrix(self) -> Matrix:
        return pairwise_root(self.basis)


@lru_cache(maxsize=8)
def pairwise_root(basis: Basis) -> Matrix:
    d, subsets = basis.d, basis.subsets
    is_pair = subsets.sizes == 2
    rows = [
        subsets.incidence.T @ sp.diags_array(1 / subsets.sizes),
        subsets.incidence.T @ sp.diags_array(is_pair / np.sqrt(12)),
        sp.eye_array(is_pair.size, format="csr")[d:] / np.sqrt(3),
    ]
    return basis.through_masses(sp.vstack(rows, "csr"))

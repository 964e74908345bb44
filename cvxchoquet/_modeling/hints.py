"""Hints: annotations on CVXPY expressions and constraints that identify their structure.

`_solving` reads them to choose a specialized method. They never change what an expression means,
and plain CVXPY ignores them. This module also builds the ridge expressions, with their hints.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.basis import Basis, check_copies
from cvxchoquet._capacity.operators import Operator
from cvxchoquet._cvxpy.atoms import LazyProduct
from cvxchoquet._cvxpy.trees import Hint, equated_sides, hint_of, hinted, variables_of
from cvxchoquet._cvxpy.values import number_of
from cvxchoquet._input.types import Floats, Matrix

# Up to this many coefficients the ridge matrix is dense, as sparse overhead would dominate a fit.
_MAX_DENSE_COEFFICIENTS = 200


@dataclass(frozen=True, eq=False)
class Ridge(Hint):
    """Marks the ridge of the coefficients `argument`: their sum of squares if `basis` is None."""

    basis: Basis | None = None

    @property
    def matrix(self) -> Matrix:
        """The matrix G of the quadratic form ``argument @ G @ argument``."""
        if self.basis is None:
            return sp.eye_array(self.argument.size, format="csr")
        is_small = self.basis.size <= _MAX_DENSE_COEFFICIENTS
        return _dense_ridge_matrix(self.basis) if is_small else self.basis.ridge_matrix


@dataclass(frozen=True, eq=False)
class Lasso(Hint):
    """Marks the l1 norm of the masses of size 2 and up, in the coefficients `argument`.

    `weights` is constant, and a scalar or has an entry for each mass.
    """

    weights: cp.Expression


@dataclass(frozen=True, eq=False)
class Total(Hint):
    """Marks ``mu(N)`` of the capacity with the coefficients `argument`."""

    basis: Basis


@dataclass(frozen=True, eq=False)
class NoDuals(Hint):
    """Marks a constraint whose duals are not reported, as its rows are an internal encoding."""


@dataclass(frozen=True, eq=False)
class Everywhere(Hint):
    """Marks a bound on a model's function at every input."""


@dataclass(frozen=True, eq=False)
class SummedDual(Everywhere):
    """Marks a constraint whose rows encode one rule. Its dual is their sum with these weights."""

    weights: Floats


@dataclass(frozen=True, eq=False)
class Monotonicity(NoDuals):
    """Marks the constraint that the criteria at `positions` have no negative gain in `argument`."""

    basis: Basis
    positions: list[int]


@dataclass(frozen=True, eq=False)
class Coefficients(Hint):
    """Marks the variable `argument` as the coefficients of a capacity in `basis`."""

    basis: Basis


@dataclass(frozen=True, eq=False)
class Standardized(Hint):
    """Marks the variable `argument` as having entries of order 1, so its scale is not estimated."""


def monotonicity_in(constraints: Iterable[cp.Constraint]) -> list[Monotonicity]:
    """One hint for each variable that is constrained to be monotone, with its criteria merged."""
    found: dict[int, Monotonicity] = {}
    for hint in map(hint_of, constraints):
        if isinstance(hint, Monotonicity) and isinstance(hint.argument, cp.Variable):
            known = found.get(hint.argument.id, hint).positions
            found[hint.argument.id] = replace(hint, positions=sorted({*known, *hint.positions}))
    return list(found.values())


def totals_in(constraints: Iterable[cp.Constraint]) -> list[tuple[Total, float]]:
    """The hint and the constant c of each constraint ``mu.total == c`` on a variable."""
    return [
        (hint, number_of(other))
        for constraint in constraints
        for side, other in equated_sides(constraint)
        if isinstance(hint := hint_of(side), Total) and isinstance(hint.argument, cp.Variable)
        if other.is_constant() and other.size == 1
    ]


def fuzzy_measures_in(constraints: list[cp.Constraint]) -> set[int]:
    """The ids of the variables that are monotone with a fixed total, and therefore bounded."""
    monotone = [h.argument for h in monotonicity_in(constraints) if len(h.positions) == h.basis.d]
    totals = [total.argument for total, _ in totals_in(constraints)]
    return {v.id for v in variables_of(monotone)} & {v.id for v in variables_of(totals)}


def ridge_of(basis: Basis, coefficients: cp.Expression) -> cp.Expression:
    """The ridge penalty of a capacity's coefficients, with its hint."""
    hint = Ridge(coefficients, basis)
    if basis.k <= 2:
        return hinted(cp.sum_squares(LazyProduct(coefficients, _PairwiseRidgeRoot(basis))), hint)
    check_copies(basis, 1)  # a sum with a known capacity may be larger than any variable
    return hinted(cp.quad_form(coefficients, hint.matrix, assume_PSD=True), hint)


def sum_of_squares(coefficients: cp.Expression) -> cp.Expression:
    """The ordinary ridge penalty, with its hint, for coefficients that are not a capacity's."""
    return hinted(cp.sum_squares(coefficients), Ridge(coefficients))


@lru_cache(maxsize=8)
def _dense_ridge_matrix(basis: Basis) -> Matrix:
    return basis.ridge_matrix.toarray()


class _PairwiseRidgeRoot(Operator):
    """`pairwise_root` as an operator, so that the matrix is formed only when it is needed."""

    def __init__(self, basis: Basis) -> None:
        self.basis, self.rows = basis, basis.size + basis.d

    def apply(self, coefficients: Floats) -> Floats:
        return np.asarray(self.matrix() @ coefficients)

    def matrix(self) -> Matrix:
        return pairwise_root(self.basis)


@lru_cache(maxsize=8)
def pairwise_root(basis: Basis) -> Matrix:
    """For k <= 2, a matrix R of shape (size + d, size) for which the ridge is ``|R @ x|^2``.

    R is much sparser than the ridge matrix ``R.T @ R``. With ``r_i = sum_j m_ij``, its three blocks
    of rows give the three sums in::

        ridge = sum_i (m_i + r_i / 2)^2 + sum_i r_i^2 / 12 + sum_{i < j} m_ij^2 / 3
    """
    d, subsets = basis.d, basis.subsets
    is_pair = subsets.sizes == 2
    rows = [
        subsets.incidence.T @ sp.diags_array(1 / subsets.sizes),
        subsets.incidence.T @ sp.diags_array(is_pair / np.sqrt(12)),
        sp.eye_array(is_pair.size, format="csr")[d:] / np.sqrt(3),
    ]
    return basis.through_masses(sp.vstack(rows, "csr"))

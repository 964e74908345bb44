"""The ridge as a CVXPY expression."""

from functools import lru_cache

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._capacity.operators import Operator
from cvxchoquet._cvxpy.atoms import LazyProduct
from cvxchoquet._cvxpy.trees import hinted
from cvxchoquet._input.types import Floats, Matrix
from cvxchoquet._modeling.hints import Ridge


def ridge_of(basis: Basis, coefficients: cp.Expression) -> cp.Expression:
    hint = Ridge(coefficients, basis)
    if basis.k <= 2:
        return hinted(cp.sum_squares(LazyProduct(coefficients, _PairwiseRidgeRoot(basis))), hint)
    return hinted(cp.quad_form(coefficients, hint.matrix, assume_PSD=True), hint)


def sum_of_squares(coefficients: cp.Expression) -> cp.Expression:
    """The ridge of coefficients that are no capacity."""
    return hinted(cp.sum_squares(coefficients), Ridge(coefficients))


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

"""Coordinates in which a large, dense Hessian is the identity wherever the constraints allow.

A solver factors the whole Hessian in every iteration. Here that is done once: the columns that no
sparse row touches are eliminated by a Schur complement, and whitened. Only a few rows, such as a
constraint on a mean prediction, become dense by that.
"""

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from cvxchoquet._conic.program import ConicProgram
from cvxchoquet._conic.step import Step
from cvxchoquet._input.types import Bools, Floats, Ints

# With fewer columns to eliminate, the solver's own factorizations are as quick.
_FEWEST_ELIMINATED = 200
# One row for so many columns may become dense.
_COLUMNS_PER_DENSE_ROW = 8
# Below this share of its column's curvature, a pivot has lost too many digits.
_SMALLEST_PIVOT = 1e-6


def decoupled(step: Step, program: ConicProgram, places: Ints) -> tuple[Step, Floats] | None:
    """The same step in such coordinates, and the map from them to its own; None if none pay."""
    hessian, size = step.hessian, places.size
    if hessian is None or hessian.ndim == 1 or step.gradient is None or size < _FEWEST_ELIMINATED:
        return None
    if np.count_nonzero(hessian) < size**2 / _COLUMNS_PER_DENSE_ROW:
        return None
    is_kept = _touched(program, places)
    count = size - int(is_kept.sum())
    if count < _FEWEST_ELIMINATED or (step.transform.ndim == 2 and is_kept.any()):
        return None
    order = np.argsort(is_kept, kind="stable")
    ordered = hessian[np.ix_(order, order)]
    root, failed = scipy.linalg.lapack.dpotrf(ordered, lower=True)
    if failed or (np.diagonal(root) ** 2 < _SMALLEST_PIVOT * np.diagonal(hessian).max()).any():
        return None
    inverse = scipy.linalg.lapack.dtrtri(root[:count, :count], lower=True)[0]
    complement = root[count:, count:] @ root[count:, count:].T
    units = np.diagonal(complement) ** -0.5
    change = scipy.linalg.block_diag(inverse.T, np.diag(units))
    change[:count, count:] = -(inverse.T @ root[count:, :count].T) * units
    change = change[np.argsort(order)]
    simple = scipy.linalg.block_diag(np.eye(count), complement * np.outer(units, units))
    transform = step.transform
    transform = transform[:, None] * change if transform.ndim == 1 else transform @ change
    return Step(step.origin, transform, simple, step.gradient @ change), change


def _touched(program: ConicProgram, places: Ints) -> Bools:
    """The columns that are in a quadratic term, or in any row but the few densest."""
    rows = sp.csr_array(program.A[:, places])
    sparsest = np.argsort(-np.diff(rows.indptr))[places.size // _COLUMNS_PER_DENSE_ROW :]
    touched = np.diff(program.P.indptr)[places] > 0
    touched[rows[sparsest].indices] = True
    return np.asarray(touched)

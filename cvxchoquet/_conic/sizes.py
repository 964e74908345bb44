"""Guesses of how large each column is, to scale a program by."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsmr

from cvxchoquet._conic.program import ConicProgram, column_of_each_entry, largest_in_rows
from cvxchoquet._conic.radii import MISMATCH, moves_of, ordinary_size
from cvxchoquet._input.types import Floats

# The weight of the objective and of slack bounds in the fit: they only settle what is left open.
_LIGHT = 3e-2
# A variable below this share of its smallest guessed size counts as 0.
_LEAST_RADIUS = 1e-6
# An answer shrinks a size by this much at most. Below that, the solver has not resolved it.
_SMALLEST_RATIO = 1e-12
# The logarithm of the largest size, whose fourth power must not overflow.
_LARGEST_LOG = 150.0


def reaching_sizes(program: ConicProgram, sizes: Floats, center: Floats | None) -> Floats:
    """Sizes at which each linear row can be met from the center; the same array if these do.

    An outlier's row is far off, even where the optimum does not follow it.
    """
    cones, norms = program.cones, largest_in_rows(program.A, sizes)
    violations = -program.b if center is None else -program.slack(center)
    violations[: cones.zero], violations[cones.linear :] = np.abs(violations[: cones.zero]), 0
    far = (violations > MISMATCH * norms) & (norms > 0)
    if not far.any():
        return sizes
    factor = (violations[far] / norms[far]).max()
    return fitted_sizes(program, np.where(program.columns.declared, factor * sizes, 0))


def guesses(program: ConicProgram, known: Floats) -> tuple[list[Floats], Floats]:
    """Sizes to try in turn: the fitted ones, and the user's own units, as plain CVXPY has them.

    The latter go first if no choice of units brings the entries of each row near each other.
    Also the least radii, below which the columns count as 0.
    """
    if known.all():
        return [known], known
    fitted, A, columns = fitted_sizes(program, known), program.A, column_of_each_entry(program.A)
    is_tiny = np.abs(A.data) * fitted[columns] < largest_in_rows(A, fitted)[A.indices] / MISMATCH**2
    is_tiny &= (A.data != 0) & (program.columns.declared & (known == 0))[columns]
    least = np.where(known > 0, known, _LEAST_RADIUS * np.minimum(fitted, 1))
    return [fitted, np.where(known > 0, known, 1)][:: -1 if is_tiny.any() else 1], least


def observed_sizes(program: ConicProgram, sizes: Floats, x: Floats, ratios: Floats) -> Floats:
    """The sizes that an answer shows, whose radii are so many times the expected ones."""
    parts = program.columns.split(np.abs(x))
    seen = np.concatenate([np.maximum(part, ordinary_size(part, program)) for part in parts])
    return np.where(program.curved_auxiliaries, seen.clip(_SMALLEST_RATIO * sizes), ratios * sizes)


def fitted_sizes(program: ConicProgram, known: Floats) -> Floats:
    """The sizes that are not `known`: for auxiliary columns, what their rows can move by.

    For declared ones, by geometric scaling (Curtis and Reid, 1972): least squares on
    ``log |a_ij| + log size_j = log row_i``. So the units do not change the scaled program.
    """
    free, sizes = program.columns.declared & (known == 0), known.copy()
    if free.any():
        # The gradient gives more rows. The constants and known columns are one column of size 1.
        A, b = sp.vstack([program.A, program.P], "csc"), np.r_[program.b, program.c]
        reach, is_light = largest_in_rows(A, known), np.arange(b.size) >= program.b.size
        is_slack = ((b > 0) & (reach == 0))[rows := program.cones.inequalities]
        is_light[rows], b[rows] = is_slack, b[rows].clip(max=MISMATCH)
        table = sp.hstack([A[:, free], np.where(reach > 0, reach, b)[:, None]], "coo")
        table.eliminate_zeros()
        weights = np.where(is_light[table.row], _LIGHT, 1)
        columns = sp.eye_array(table.shape[1], free.sum(), format="csr")[table.col]
        design = sp.hstack([columns, -sp.eye_array(b.size, format="csr")[table.row]])
        logs = lsmr(design * weights[:, None], -weights * np.log(abs(table.data)), maxiter=300)[0]
        sizes[free] = np.exp(np.clip(logs[: free.sum()], -_LARGEST_LOG, _LARGEST_LOG))
    moves = moves_of(program, sizes, 0 * sizes)
    return np.where(moves > 0, moves, 1)

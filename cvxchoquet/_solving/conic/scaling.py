"""Equilibration: scaling a conic program so that its columns and rows are of size about 1.

The solvers' own equilibration is not enough. It is limited to a factor of 10^4, uses one factor for
all rows of a cone, and leaves the tolerances in the original units.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsmr

from cvxchoquet._cvxpy.conic_form import (
    SAME_SCALE_RATIO,
    ConicProgram,
    Point,
    column_of_each_entry,
    largest_in_rows,
    scaled,
)
from cvxchoquet._input.types import Floats, Matrix
from cvxchoquet._solving.conic.gap import propagated_deltas, robust_max

# The least-squares weight of the objective and of bounds that 0 satisfies. It is small, so that
# they only determine the sizes that the other rows leave open.
_SECONDARY_WEIGHT = 3e-2
# A column's minimum radius, as a fraction of the smaller of its two guessed sizes.
_MIN_RADIUS_FRACTION = 1e-6
# The smallest factor by which an answer multiplies the size of a column in a nonlinear cone. The
# solver has not resolved smaller values.
_MIN_SIZE_RATIO = 1e-12
# The bound on the absolute logarithm of a size, so that its fourth power does not overflow.
_MAX_LOG_SIZE = 150.0
# The weight of the linear costs in the unit of a quadratic objective. At full weight, a large
# penalty would push the curvature below the solvers' tolerances.
_LINEAR_COST_WEIGHT = 1e-3


def sizes_for_far_rows(program: ConicProgram, sizes: Floats, center: Floats | None) -> Floats:
    """Column sizes that are large enough to satisfy every linear row, starting from the center.

    If the given sizes are within `SAME_SCALE_RATIO` of that, the same array is returned. An
    outlier's row is violated by far more, even if the optimum does not follow the outlier.
    """
    cones, norms = program.cones, largest_in_rows(program.A, sizes)
    violations = -program.b if center is None else -program.slack(center)
    violations[: cones.zero], violations[cones.linear :] = np.abs(violations[: cones.zero]), 0
    far = (violations > SAME_SCALE_RATIO * norms) & (norms > 0)
    if not far.any():
        return sizes
    factor = (violations[far] / norms[far]).max()
    return fitted_sizes(program, np.where(program.columns.declared, factor * sizes, 0))


def guesses(program: ConicProgram, known: Floats) -> tuple[list[Floats], Floats]:
    """The column sizes to try in turn, and the minimum radii.

    `known` has the sizes that are known, and 0 elsewhere. One guess is `fitted_sizes`, and the
    other is 1, which leaves the columns in the user's units. The latter comes first if some entries
    stay far below the others of their row under the fitted sizes.
    """
    if known.all():
        return [known], known
    fitted, A, columns = fitted_sizes(program, known), program.A, column_of_each_entry(program.A)
    is_tiny = (
        np.abs(A.data) * fitted[columns]
        < largest_in_rows(A, fitted)[A.indices] / SAME_SCALE_RATIO**2
    )
    is_tiny &= (A.data != 0) & (program.columns.declared & (known == 0))[columns]
    least = np.where(known > 0, known, _MIN_RADIUS_FRACTION * np.minimum(fitted, 1))
    return [fitted, np.where(known > 0, known, 1)][:: -1 if is_tiny.any() else 1], least


def observed_sizes(program: ConicProgram, sizes: Floats, x: Floats, ratios: Floats) -> Floats:
    """New column sizes after a solve, from the old `sizes` and the unscaled solution x.

    Auxiliary columns in nonlinear cones take their size from x. The others are multiplied by
    `ratios`, which are their radii in the scaled program.
    """
    parts = program.columns.split(np.abs(x))
    seen = np.concatenate([np.maximum(part, robust_max(part, program)) for part in parts])
    return np.where(
        program.nonlinear_auxiliaries, seen.clip(_MIN_SIZE_RATIO * sizes), ratios * sizes
    )


def fitted_sizes(program: ConicProgram, known: Floats) -> Floats:
    """Estimate the column sizes for which `known` is 0.

    Declared columns get them by geometric (Curtis-Reid) scaling, which is the least-squares
    solution of

        log |A[i, j]| + log size[j] = log row_size[i]

    over the nonzero entries. So the scaled program does not depend on the units of the data.
    Auxiliary columns get their `propagated_deltas`.
    """
    free, sizes = program.columns.declared & (known == 0), known.copy()
    if free.any():
        # The gradient Px + c adds more rows. The constants and the known columns together act as
        # one column of size 1.
        A, b = sp.vstack([program.A, program.P], "csc"), np.r_[program.b, program.c]
        known_terms, is_secondary = largest_in_rows(A, known), np.arange(b.size) >= program.b.size
        is_slack = ((b > 0) & (known_terms == 0))[rows := program.cones.inequalities]
        is_secondary[rows], b[rows] = is_slack, b[rows].clip(max=SAME_SCALE_RATIO)
        table = sp.hstack([A[:, free], np.where(known_terms > 0, known_terms, b)[:, None]], "coo")
        table.eliminate_zeros()
        weights = np.where(is_secondary[table.row], _SECONDARY_WEIGHT, 1)
        columns = sp.eye_array(table.shape[1], free.sum(), format="csr")[table.col]
        design = sp.hstack([columns, -sp.eye_array(b.size, format="csr")[table.row]])
        logs = lsmr(design * weights[:, None], -weights * np.log(abs(table.data)), maxiter=300)[0]
        sizes[free] = np.exp(np.clip(logs[: free.sum()], -_MAX_LOG_SIZE, _MAX_LOG_SIZE))
    deltas = propagated_deltas(program, sizes, 0 * sizes)
    return np.where(deltas > 0, deltas, 1)


class ProgramScaling:
    """A scaled copy of a program, in `program`, and the map back to the original.

    The scaled variable u satisfies ``x = center + sizes * u``, except that integer columns are
    neither shifted nor scaled. Each row is divided by its largest entry, as far as the cones allow.
    """

    def __init__(self, program: ConicProgram, sizes: Floats, center: Floats | None = None) -> None:
        cones, integer = program.cones, program.columns.integer
        self.sizes = sizes
        self._columns = np.where(integer, 1.0, sizes)
        self._center = np.zeros(sizes.size) if center is None else np.where(integer, 0, center)
        moved = program if center is None else program.centered(self._center)
        entries = largest_in_rows(program.A, sizes)
        # A row whose slack exceeds its entries is far from active, and is divided by its slack.
        rows = np.maximum(entries, moved.b)
        self._shift: Matrix | None = None
        if not cones.is_polyhedral:
            nonlinear = slice(cones.linear, None)
            constants = np.abs(program.b[nonlinear])
            rows[nonlinear] = np.maximum(entries[nonlinear], constants)
        rows[: cones.zero] = entries[: cones.zero]
        rows = np.where(rows > 0, rows, np.abs(moved.b))
        if not cones.is_polyhedral:
            rows = self._cone_preserving(program, rows)
        self._rows = 1 / np.where(rows > 0, rows, 1)
        A, b = scaled(moved.A, self._rows, self._columns), self._rows * moved.b
        if self._shift is not None:
            A, b = sp.csc_array(self._shift @ A), self._shift @ b
        P, c = self.objective_of(moved)
        self.program = replace(moved, P=P, c=c, A=A, b=b)

    def objective_of(self, program: ConicProgram) -> tuple[Matrix, Floats]:
        """P and c of another program with the same columns, scaled but not shifted."""
        return scaled(program.P, self._columns, self._columns), self._columns * program.c

    def original(self, point: Point) -> Point:
        """Map a primal-dual point of the scaled program to the original one."""
        z = point.z if self._shift is None else self._shift.T @ point.z
        return Point(self._center + self._columns * point.x, self._rows * z)

    def scaled_duals(self, z: Floats) -> Floats:
        """Map the duals of the original program to the scaled one. It must be polyhedral."""
        return np.asarray(z / self._rows)

    def _cone_preserving(self, program: ConicProgram, rows: Floats) -> Floats:
        """Adjust the row divisors so that the scaling maps each cone onto itself."""
        cones = program.cones
        rows = np.where(rows > 0, rows, cones.sum(rows))
        first = cones.nonlinear_starts[2]  # a tiny y must not set the scale of an exponential cone
        rows[first + 1] = np.maximum(rows[first + 1], rows[first] / SAME_SCALE_RATIO)
        logs = cones.cone_preserving_logs(np.log(np.where(rows > 0, rows, 1)))
        if cones.exponential:  # y exp(x / y) <= z keeps its form when x is shifted and z scaled
            shifts = logs[first + 1] - logs[first + 2], (first, first + 1)
            self._shift = sp.eye_array(rows.size) + sp.csr_array(shifts, shape=(rows.size,) * 2)
        return np.asarray(np.exp(logs))


def objective_unit(program: ConicProgram) -> float:
    """The number by which to divide a scaled program's objective, so that it is about 1."""
    curvature, slope = program.P.diagonal().max(), np.abs(program.c).max()
    return float(max(curvature, _LINEAR_COST_WEIGHT * slope) if curvature else slope) or 1.0

"""A program in units in which its columns and rows are about 1.

The solvers' own scaling stops at a factor of 10^4, keeps one factor for all rows of a cone, and
leaves their tolerances in the original units.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from cvxchoquet._conic.program import ConicProgram, Point, largest_in_rows, scaled
from cvxchoquet._conic.radii import MISMATCH
from cvxchoquet._input.types import Floats, Matrix

# A linear term sets the objective's unit only by this share of its size. In full, a large
# penalty would push the curvature below the solvers' tolerances.
_SLOPE_SHARE = 1e-3


class Scaling:
    """Counts each column in its size, but for integers, and each row in its largest entry.

    Steps are counted from the `center`.
    """

    def __init__(self, program: ConicProgram, sizes: Floats, center: Floats | None = None) -> None:
        cones, integer = program.cones, program.columns.integer
        self.sizes = sizes
        self._columns = np.where(integer, 1.0, sizes)
        self._center = np.zeros(sizes.size) if center is None else np.where(integer, 0, center)
        moved = program if center is None else program.centered(self._center)
        entries = largest_in_rows(program.A, sizes)
        # A row that cannot bind is counted in its slack.
        rows = np.maximum(entries, moved.b)
        self._shift: Matrix | None = None
        if not cones.is_polyhedral:
            curved = slice(cones.linear, None)
            constants = np.abs(program.b[curved])
            rows[curved] = np.maximum(entries[curved], constants)
        rows[: cones.zero] = entries[: cones.zero]
        rows = np.where(rows > 0, rows, np.abs(moved.b))
        if not cones.is_polyhedral:
            rows = self._keep_cones(program, rows)
        self._rows = 1 / np.where(rows > 0, rows, 1)
        A, b = scaled(moved.A, self._rows, self._columns), self._rows * moved.b
        if self._shift is not None:
            A, b = sp.csc_array(self._shift @ A), self._shift @ b
        P, c = self.objective_of(moved)
        self.program = replace(moved, P=P, c=c, A=A, b=b)

    def objective_of(self, program: ConicProgram) -> tuple[Matrix, Floats]:
        return scaled(program.P, self._columns, self._columns), self._columns * program.c

    def original(self, point: Point) -> Point:
        z = point.z if self._shift is None else self._shift.T @ point.z
        return Point(self._center + self._columns * point.x, self._rows * z)

    def own_duals(self, z: Floats) -> Floats:
        """Those of a polyhedral program, from its original ones."""
        return np.asarray(z / self._rows)

    def _keep_cones(self, program: ConicProgram, rows: Floats) -> Floats:
        """Row sizes near these that map each cone to itself."""
        cones = program.cones
        rows = np.where(rows > 0, rows, cones.sum(rows))
        first = cones.curved_starts[2]  # a tiny y of an exponential cone has no say
        rows[first + 1] = np.maximum(rows[first + 1], rows[first] / MISMATCH)
        logs = cones.balanced(np.log(np.where(rows > 0, rows, 1)))
        if cones.exponential:  # y exp(x / y) <= z keeps its form when x is shifted and z scaled
            shifts = logs[first + 1] - logs[first + 2], (first, first + 1)
            self._shift = sp.eye_array(rows.size) + sp.csr_array(shifts, shape=(rows.size,) * 2)
        return np.asarray(np.exp(logs))


def objective_unit(program: ConicProgram) -> float:
    """For a scaled program."""
    curvature, slope = program.P.diagonal().max(), np.abs(program.c).max()
    return float(max(curvature, _SLOPE_SHARE * slope) if curvature else slope) or 1.0

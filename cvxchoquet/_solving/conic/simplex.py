"""Minimizing many linear objectives over one polyhedron, by HiGHS's warm-started simplex method."""

from dataclasses import replace

import highspy
import numpy as np

from cvxchoquet._cvxpy.conic_form import ConicProgram, Point
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.conic.gap import deltas_and_radii, measure_errors
from cvxchoquet._solving.conic.scaling import ProgramScaling, guesses

# The options of HiGHS. Presolve is off, so that each solve starts from the last basis.
_OPTIONS: dict[str, bool | float | str] = {
    "output_flag": False,
    "solver": "simplex",
    "presolve": "off",
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
    "small_matrix_value": 1e-12,
}
# The largest relative gap, and the largest scaled violation, of an accepted solution.
_MAX_ERROR = 1e-9
# The radii are computed again once a solution's size has changed by this factor.
_MAX_SIZE_DRIFT = 4.0


class Simplex:
    """Holds the constraints of a polyhedral program without integers. Its objective is ignored."""

    def __init__(self, program: ConicProgram) -> None:
        sizes, self._min_radii = guesses(program, np.zeros(program.c.size))
        self._program, self._scaling = program, ProgramScaling(program, sizes[0])
        self._size, self._radii = 0.0, np.zeros(0)
        own, lp = self._scaling.program, highspy.HighsLp()
        free = np.full(own.c.size, np.inf)
        lp.num_row_, lp.num_col_ = own.A.shape
        lp.col_cost_, lp.col_lower_, lp.col_upper_ = np.zeros(free.size), -free, free
        lp.row_lower_ = np.where(np.arange(own.b.size) < own.cones.zero, own.b, -np.inf)
        lp.row_upper_ = own.b
        matrix = lp.a_matrix_
        matrix.start_, matrix.index_, matrix.value_ = own.A.indptr, own.A.indices, own.A.data
        self._highs = highspy.Highs()
        for name, value in _OPTIONS.items():
            self._highs.setOptionValue(name, value)
        self._highs.passModel(lp)

    def minimizer(self, cost: Floats) -> Floats | None:
        """A minimizer of ``cost @ x``, or None if HiGHS finds none that passes the gap check."""
        cost = cost * self._scaling.sizes
        cost /= np.abs(cost).max() or 1
        self._highs.changeColsCost(cost.size, np.arange(cost.size, dtype=np.int32), cost)
        self._highs.run()
        if self._highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        solution, own = self._highs.getSolution(), replace(self._scaling.program, c=cost)
        x, z = np.array(solution.col_value), -np.array(solution.row_dual)
        z[own.cones.zero :] = np.maximum(z[own.cones.zero :], 0)
        point, sizes = self._scaling.original(Point(x, z)), self._scaling.sizes
        if (
            not self._size / _MAX_SIZE_DRIFT
            < (size := np.abs(point.x).max())
            < _MAX_SIZE_DRIFT * self._size
        ):
            self._size = size
            self._radii = np.divide(deltas_and_radii(self._program, point, self._min_radii), sizes)
        deltas, radii = np.maximum(self._radii, np.abs(x))
        errors = measure_errors(own, Point(x, z), radii, deltas)
        is_accurate = (
            errors.gap <= _MAX_ERROR * np.abs(cost) @ deltas and errors.violation <= _MAX_ERROR
        )
        return point.x if is_accurate else None

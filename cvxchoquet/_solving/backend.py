"""One well-scaled program on one solver, with each of its settings in turn until one succeeds."""

import time
from dataclasses import replace

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._conic.program import ConicProgram, Point
from cvxchoquet._errors import (
    LimitReachedError,
    RefusedOptionsError,
    SolverFailedError,
    UnsuitableSolverError,
)
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.drivers import clarabel, osqp, other
from cvxchoquet._solving.drivers.base import Call, Result
from cvxchoquet._solving.solvers import Solver

# Along a direction in which a scaled objective falls for ever, its slope changes less than this.
_STRAIGHT = 1e-4
_REMEDIES = "a ridge (alpha > 0), scaled features or a smaller k"


def run(
    program: ConicProgram, unit: float, solver: Solver, proximal: Floats | None = None
) -> Result:
    """Solve with the objective counted in this unit. Only the user's own limit raises.

    `proximal` has the weights of the columns' squares in a further term, which no gap counts.
    """
    cones, program = program.cones, program.times(1 / unit)
    if proximal is not None and proximal.any() and (program.P.nnz or solver.name == "CLARABEL"):
        each = np.arange(proximal.size + 1)
        program = replace(program, P=program.P + sp.csc_array((2 * proximal, each[:-1], each)))
    if cones.second_order.size:
        unrotate = cones.rotation(0.5)
        program = replace(program, A=sp.csc_array(unrotate @ program.A), b=unrotate @ program.b)
    for settings in solver.attempts():
        call = Call(solver.name, settings, solver.logs, solver.progress.tick)
        start, result = time.perf_counter(), _drive(program, call, solver)
        if result.outcome == cp.USER_LIMIT and solver.is_at_limit(time.perf_counter() - start):
            raise LimitReachedError(
                f"{solver.name} stopped with the status {result.status!r}, short of an optimum. "
                f"Raise the limit that you set, or try {_REMEDIES}.",
                result.status,
            )
        if _is_conclusive(result, program):
            break
    if result.point is None or not all(np.isfinite(part).all() for part in result.point):
        return result._replace(point=None)
    z = unit * result.point.z
    z[cones.inequalities] = np.maximum(z[cones.inequalities], 0)
    return result._replace(
        point=Point(result.point.x, unrotate @ z if cones.second_order.size else z)
    )


def failure(solver: Solver, status: str) -> SolverFailedError:
    return SolverFailedError(
        f"{solver.name} stopped with the status {status!r}, short of an optimum. Try {_REMEDIES}.",
        status,
    )


def _is_conclusive(result: Result, program: ConicProgram) -> bool:
    """After an unstable factorization, Clarabel may offer a curved ray as proof of no minimum."""
    if result.outcome == cp.UNBOUNDED and result.point is not None:
        ray = result.point.x
        return bool(np.abs(program.P @ ray).max() <= _STRAIGHT * np.abs(ray).max())
    return result.outcome not in (cp.USER_LIMIT, cp.SOLVER_ERROR)


def _drive(program: ConicProgram, call: Call, solver: Solver) -> Result:
    try:
        if solver.name not in ("CLARABEL", "OSQP"):
            return other.solve(program, call)
        if program.columns.integer.any() or not (
            solver.name == "CLARABEL" or program.cones.is_polyhedral
        ):
            raise UnsuitableSolverError(f"{solver.name} cannot take the problem.", "unsupported")
        return (clarabel.solve if solver.name == "CLARABEL" else osqp.solve)(program, call)
    except RefusedOptionsError as error:
        if not solver.options:
            return Result(cp.SOLVER_ERROR, cp.SOLVER_ERROR)
        raise ValueError(
            f"{solver.name} refused the options {listing(solver.options)}: {error}"
        ) from error

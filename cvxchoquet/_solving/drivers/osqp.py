"""OSQP, in stretches of iterations between which Python can handle signals."""

import signal
import time

import cvxpy as cp
import numpy as np
import osqp
import scipy.sparse as sp

from cvxchoquet._conic.program import ConicProgram, Point
from cvxchoquet._errors import RefusedOptionsError
from cvxchoquet._signals import caught_signals
from cvxchoquet._solving.drivers.base import Call, Result

# A stretch visits about so many entries of the data, which takes under a second.
_ENTRIES_PER_STRETCH, _SHORTEST_STRETCH = 2e7, 100
# OSQP takes numbers from here on as infinite, and would refuse such rows.
_INFINITY = 1e30
_OUTCOMES = {
    "solved": cp.OPTIMAL,
    "primal infeasible": cp.INFEASIBLE,
    "dual infeasible": cp.UNBOUNDED,
    "problem non convex": cp.SOLVER_ERROR,
}


def solve(program: ConicProgram, call: Call) -> Result:
    if (program.b < -_INFINITY).any() or (program.b[: program.cones.zero] > _INFINITY).any():
        return Result(cp.SOLVER_ERROR, "numbers out of range", None)
    # With no active row it prints "Polishing not needed", even when it is quiet. So one is added.
    P = sp.block_diag([sp.triu(program.P), sp.csc_array((1, 1))])
    A, upper = sp.block_diag([program.A, sp.eye_array(1)]), np.append(program.b, 0)
    lower = upper.copy()
    lower[program.cones.inequalities] = -np.inf
    solver, settings = osqp.OSQP(), {**call.settings, "verbose": call.verbose}
    with caught_signals():  # so that none passes for a refusal
        try:
            solver.setup(
                sp.csc_matrix(P),
                np.append(program.c, 0),
                sp.csc_matrix(A),
                lower,
                upper,
                **settings,
            )
        except (ValueError, TypeError, osqp.OSQPException) as error:
            raise RefusedOptionsError(str(error)) from error
    left, deadline = settings["max_iter"], time.perf_counter() + settings.get("time_limit", np.inf)
    stretch = _SHORTEST_STRETCH * (
        1 + int(_ENTRIES_PER_STRETCH / (P.nnz + A.nnz) / _SHORTEST_STRETCH)
    )
    while True:
        solver.update_settings(max_iter=min(stretch, left))
        found = solver.solve(raise_error=False)
        left, status = left - stretch, found.info.status
        if status == "interrupted":  # it has caught Ctrl-C itself
            signal.raise_signal(signal.SIGINT)
        elif status in _OUTCOMES or left <= 0 or time.perf_counter() > deadline:
            point = Point(np.array(found.x[:-1], float), np.array(found.y[:-1], float))
            return Result(_OUTCOMES.get(status, cp.USER_LIMIT), status, point)
        call.tick(f"OSQP iteration {settings['max_iter'] - left:,}")

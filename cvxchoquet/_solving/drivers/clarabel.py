"""Clarabel, with settings that suit the size of the problem, progress, and signals."""

from typing import Any

import clarabel
import cvxpy as cp
import numpy as np

from cvxchoquet._conic.cones import Cones
from cvxchoquet._conic.program import ConicProgram, Point
from cvxchoquet._errors import RefusedOptionsError
from cvxchoquet._signals import caught_signals
from cvxchoquet._solving.drivers.base import Call, Result

# Up to these a solve is too short to need a callback, and the simplest factorization is fastest.
_SMALL_ENTRIES, _SMALL_COLUMNS = 50_000, 600
_OUTCOMES = {
    "Solved": cp.OPTIMAL,
    "AlmostSolved": cp.OPTIMAL,
    "PrimalInfeasible": cp.INFEASIBLE,
    "DualInfeasible": cp.UNBOUNDED,
    "MaxIterations": cp.USER_LIMIT,
    "MaxTime": cp.USER_LIMIT,
}


def solve(program: ConicProgram, call: Call) -> Result:
    P, A = program.P, program.A
    is_small = program.c.size <= _SMALL_COLUMNS and P.nnz + A.nnz <= _SMALL_ENTRIES
    # Refinement takes up to a third of the time, and scaled QPs rarely need it.
    defaults: dict[str, Any] = {"iterative_refinement_enable": not program.cones.is_polyhedral}
    defaults |= {"direct_solve_method": "qdldl"} if is_small else {}
    settings = clarabel.DefaultSettings()
    try:
        for name, value in {**defaults, **call.settings, "verbose": call.verbose}.items():
            if name != "accept_unknown":  # CVXPY's own; every answer is measured anyway
                setattr(settings, name, value)
        data = (
            P if P.has_sorted_indices else P.sorted_indices(),  # it takes the upper triangle
            program.c,
            A if A.has_sorted_indices else A.sorted_indices(),
            program.b,
        )
        solver = clarabel.DefaultSolver(*data, _cones(program.cones), settings)
    except Exception as error:
        if type(error) not in (AttributeError, TypeError, OverflowError, Exception):
            raise  # it is not Clarabel's, but perhaps a timeout's
        raise RefusedOptionsError(str(error)) from error
    if is_small:
        found = solver.solve()
    else:
        # Without a callback Python is deaf until the end, and Clarabel swallows what that raises.
        with caught_signals(at_once=False) as raised:

            def should_stop(info: Any) -> bool:
                call.tick(f"Clarabel iteration {info.iterations}, gap {info.gap_rel:.0e}")
                return bool(raised)

            solver.set_termination_callback(should_stop)
            found = solver.solve()
    status = str(found.status)
    outcome = _OUTCOMES.get(status, cp.SOLVER_ERROR)
    at_limit = found.iterations >= settings.max_iter or found.solve_time >= settings.time_limit
    if at_limit and status.startswith("Almost"):
        outcome = cp.USER_LIMIT
    return Result(outcome, status, Point(np.array(found.x), np.array(found.z)))


def _cones(cones: Cones) -> list[Any]:
    return [
        clarabel.ZeroConeT(cones.zero),
        clarabel.NonnegativeConeT(cones.nonneg),
        *map(clarabel.SecondOrderConeT, cones.second_order.tolist()),
        *map(clarabel.PSDTriangleConeT, cones.semidefinite.tolist()),
        *[clarabel.ExponentialConeT()] * cones.exponential,
        *map(clarabel.PowerConeT, cones.power.tolist()),
    ]

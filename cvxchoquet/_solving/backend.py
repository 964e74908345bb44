"""One call to a solver through CVXPY, with every outcome but an optimum turned into an error."""

from typing import Any

import cvxpy as cp

from cvxchoquet._cvxpy.equilibration import Units
from cvxchoquet._cvxpy.rescaled import RescaledProblem
from cvxchoquet._errors import (
    InfeasibleError,
    SolverFailedError,
    UnboundedError,
    UnsuitableSolverError,
)
from cvxchoquet._input.arguments import listing
from cvxchoquet._solving.solvers import Solver


def declare(
    objective: cp.Expression, constraints: list[cp.Constraint], solver: Solver, units: Units
) -> RescaledProblem:
    if solver.name == "OSQP" or not (constraints or solver.name == "CLARABEL"):
        # With no active constraint OSQP prints "Polishing not needed", even when it is quiet,
        # and with none at all SCS refuses to start.
        constraints = [*constraints, cp.Variable() == 0]
    return RescaledProblem(objective, constraints, units, solver.progress.tick)


def solve(problem: RescaledProblem, solver: Solver) -> None:
    """Set the variables to an optimum, or raise."""
    for settings in solver.attempts():
        _attempt(problem, solver, settings)
        if problem.outcome == cp.OPTIMAL:
            return
        if problem.outcome == cp.INFEASIBLE:
            raise InfeasibleError(problem.own_status)
        if problem.outcome == cp.UNBOUNDED:
            raise UnboundedError(problem.own_status)
        if problem.own_status == "interrupted":  # OSQP catches Ctrl-C itself
            raise KeyboardInterrupt
        if "time" in problem.own_status.lower():
            break
    other = "OSQP" if solver.name == "CLARABEL" else "CLARABEL"
    advice = "Raise the limit that you set, or try" if solver.limited else "Try"
    raise SolverFailedError(
        f"{solver.name} stopped with the status {problem.own_status!r}, short of an optimum. "
        f"{advice} solver={other!r}, a ridge (alpha > 0), scaled features or a smaller k.",
        problem.own_status,
    )


def _attempt(problem: RescaledProblem, solver: Solver, settings: dict[str, Any]) -> None:
    try:
        problem.attempt(solver.name, settings, solver.options)
    except Exception as error:
        if not problem.compiled and isinstance(error, cp.SolverError):
            raise UnsuitableSolverError(str(error), "unsupported") from error
        if not problem.compiled:
            raise
        if solver.options:
            raise ValueError(
                f"{solver.name} refused the options {listing(solver.options)}: {error}"
            ) from error
        raise SolverFailedError(
            f"{solver.name} failed: {error}. Try another solver.", cp.SOLVER_ERROR
        ) from error

"""One call to a solver through CVXPY, with every outcome but an optimum turned into an error."""

import copy
from typing import Any

import cvxpy as cp
import numpy as np

from cvxchoquet._errors import (
    InfeasibleError,
    SolverFailedError,
    UnboundedError,
    UnsuitableSolverError,
)
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.clarabel_driver import ClarabelDriver
from cvxchoquet._solving.equilibration import Units, equilibrate
from cvxchoquet._solving.solvers import Solver


def minimize(
    objective: cp.Expression, constraints: list[cp.Constraint], solver: Solver, units: Units
) -> None:
    """Set the variables to an optimum, or raise."""
    if solver.name == "OSQP" or not (constraints or solver.name == "CLARABEL"):
        # With no active constraint OSQP prints "Polishing not needed", even when it is quiet,
        # and with none at all SCS refuses to start.
        constraints = [*constraints, cp.Variable() == 0]
    problem = _RescaledProblem(objective, constraints, solver, units)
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


def _attempt(problem: "_RescaledProblem", solver: Solver, settings: dict[str, Any]) -> None:
    # A warm start would carry one attempt's settings into the next.
    defaults = {"ignore_dpp": bool(problem.parameters()), "warm_start": False}
    problem.compiled = False
    try:
        cp.Problem.solve(problem, solver=solver.name, **(defaults | settings))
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


class _RescaledProblem(cp.Problem):
    """Hands the solver equilibrated data, and takes values from an optimum alone.

    CVXPY itself keeps values from a solver that hit a limit, and only warns.
    """

    def __init__(
        self, objective: cp.Expression, constraints: list[Any], solver: Solver, units: Units
    ) -> None:
        super().__init__(cp.Minimize(objective), constraints)
        self._chosen, self._units = solver, units
        self._columns: Floats | None = None
        self.compiled, self.outcome, self.own_status = False, "", ""

    def get_problem_data(self, *args: Any, **kwargs: Any) -> Any:
        data, chain, inverse = super().get_problem_data(*args, **kwargs)
        name = chain.solver.name()
        if name in ("CLARABEL", "OSQP"):
            self._columns = equilibrate(data, self._units)
        if name == "CLARABEL":
            chain = copy.copy(chain)
            chain.solver = ClarabelDriver(self._chosen.progress)
        self.compiled = True
        return data, chain, inverse

    def unpack_results(self, solution: Any, chain: Any, inverse_data: Any) -> None:
        tuned = self._columns is not None
        raw = _Unscaled(solution, self._columns) if tuned else solution
        result = chain.invert(raw, inverse_data)
        self.outcome, self.own_status = result.status, _own_status(solution) or result.status
        if result.status == cp.OPTIMAL_INACCURATE and tuned and not self._at_limit(result):
            self.outcome = cp.OPTIMAL  # within the reduced tolerances, which are set tightly
        if self.outcome == cp.OPTIMAL:
            for variable in self.variables():
                variable.save_value(result.primal_vars[variable.id])

    def _at_limit(self, result: Any) -> bool:
        options = self._chosen.options
        return bool(
            result.attr.get("num_iters", 0) >= options.get("max_iter", np.inf)
            or result.attr.get("solve_time", 0) >= options.get("time_limit", np.inf)
        )


class _Unscaled:
    """A solver's result with the primal values back in CVXPY's units."""

    def __init__(self, result: Any, columns: Any) -> None:
        self._result = result
        self.x = columns * np.asarray(result.x, dtype=np.float64)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._result, name)


def _own_status(solution: Any) -> str:
    if isinstance(solution, dict):
        return str(solution.get("info", {}).get("status", "")) if "x" in solution else ""
    return str(getattr(getattr(solution, "info", solution), "status", ""))

"""A CVXPY problem whose data are equilibrated on their way to the solver."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.clarabel_driver import ClarabelDriver
from cvxchoquet._cvxpy.equilibration import Units, equilibrate
from cvxchoquet._cvxpy.values import store
from cvxchoquet._input.types import Floats


class RescaledProblem(cp.Problem):
    """Hands the solver equilibrated data, and takes values from an optimum alone.

    CVXPY itself keeps values from a solver that hit a limit, and only warns.
    """

    def __init__(
        self,
        objective: cp.Expression,
        constraints: list[Any],
        units: Units,
        tick: Callable[[str], None],
    ) -> None:
        super().__init__(cp.Minimize(objective), constraints)
        self._units, self._tick = units, tick
        self._limits: Mapping[str, Any] = {}
        self._columns: Floats | None = None
        self.compiled, self.outcome, self.own_status = False, "", ""

    def attempt(self, solver: str, settings: Mapping[str, Any], limits: Mapping[str, Any]) -> None:
        """Solve, and set `outcome`. An answer that ran into one of the `limits` is no optimum."""
        # A warm start would carry one attempt's settings into the next.
        defaults = {"ignore_dpp": bool(self.parameters()), "warm_start": False}
        self.compiled, self._limits = False, limits
        cp.Problem.solve(self, solver=solver, **(defaults | dict(settings)))

    def get_problem_data(self, *args: Any, **kwargs: Any) -> Any:
        data, chain, inverse = super().get_problem_data(*args, **kwargs)
        name = chain.solver.name()
        if name in ("CLARABEL", "OSQP"):
            self._columns = equilibrate(data, self._units)
        if name == "CLARABEL":
            chain = copy.copy(chain)
            chain.solver = ClarabelDriver(self._tick)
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
                store(variable, result.primal_vars[variable.id])

    def _at_limit(self, result: Any) -> bool:
        return bool(
            result.attr.get("num_iters", 0) >= self._limits.get("max_iter", np.inf)
            or result.attr.get("solve_time", 0) >= self._limits.get("time_limit", np.inf)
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

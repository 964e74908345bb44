"""A CVXPY problem whose data are equilibrated on their way to the solver."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.clarabel_driver import ClarabelDriver
from cvxchoquet._cvxpy.equilibration import Factors, Units, equilibrate
from cvxchoquet._cvxpy.quadratic_step import QuadraticStep
from cvxchoquet._cvxpy.values import Duals, store

# The solvers whose data are read and rewritten here.
RESCALED_SOLVERS = ("CLARABEL", "OSQP")
# A row is surely slack if its dual is below this share of its slack.
_SLACK = 1e-4


class RescaledProblem(cp.Problem):
    """Hands the solver equilibrated data, and takes values from an optimum alone.

    CVXPY itself keeps values from a solver that hit a limit, and only warns. It compiles a
    problem once, so to solve this one again with another `step` costs little.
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
        self.step: QuadraticStep | None = None
        self._limits: Mapping[str, Any] = {}
        self._factors: Factors | None = None
        self._raw_duals: Mapping[int, Any] = {}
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
        if name in RESCALED_SOLVERS:
            if self.step:
                self.step.apply(data)
            self._factors = equilibrate(data, self._units)
        if name == "CLARABEL":
            chain = copy.copy(chain)
            chain.solver = ClarabelDriver(self._tick)
        self.compiled = True
        return data, chain, inverse

    def unpack_results(self, solution: Any, chain: Any, inverse_data: Any) -> None:
        equilibrated = self._factors is not None
        raw = solution if self._factors is None else _Unscaled(solution, self._factors)
        result = chain.invert(raw, inverse_data)
        self.outcome, self.own_status = result.status, _own_status(solution) or result.status
        if result.status == cp.OPTIMAL_INACCURATE and equilibrated and not self._at_limit(result):
            self.outcome = cp.OPTIMAL  # the settings of both make that accurate enough
        if self.outcome == cp.OPTIMAL:
            for variable in self.variables():
                store(variable, result.primal_vars[variable.id])
            self._raw_duals = {} if self.is_mixed_integer() else result.dual_vars or {}

    def duals(self, constraints: Mapping[int, cp.Constraint]) -> Duals:
        """The real duals of these constraints of the problem, each under its key."""
        found = {}
        for key, constraint in constraints.items():
            raw = self._raw_duals.get(constraint.id)
            if raw is not None and np.isrealobj(raw):
                constraint.save_dual_value(raw)  # which gives it the shapes of the arguments
                parts = [variable.value for variable in constraint.dual_variables]
                if all(part is not None and np.isfinite(part).all() for part in parts):
                    found[key] = [np.asarray(part, dtype=np.float64) for part in parts]
        return found

    def _at_limit(self, result: Any) -> bool:
        return bool(
            result.attr.get("num_iters", 0) >= self._limits.get("max_iter", np.inf)
            or result.attr.get("solve_time", 0) >= self._limits.get("time_limit", np.inf)
        )


class _Unscaled:
    """A solver's result back in CVXPY's units. Clarabel's duals are `z`, and OSQP's are `y`."""

    def __init__(self, result: Any, factors: Factors) -> None:
        self._result = result
        self.x = factors.primal * np.asarray(result.x, dtype=np.float64)
        if hasattr(result, "z"):
            duals, linear = np.array(result.z), factors.inequalities
            # An interior-point method leaves a trace on slack rows, whose duals are exactly 0.
            duals[linear] *= duals[linear] > _SLACK * np.array(result.s)[linear]
            self.z = factors.dual * duals
        else:
            self.y = factors.dual * np.asarray(result.y, dtype=np.float64)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._result, name)


def _own_status(solution: Any) -> str:
    if isinstance(solution, dict):
        return str(solution.get("info", {}).get("status", "")) if "x" in solution else ""
    return str(getattr(getattr(solution, "info", solution), "status", ""))

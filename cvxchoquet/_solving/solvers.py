"""The choice of solver, its settings, and progress messages."""

import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import cvxpy as cp
from tqdm import tqdm

from cvxchoquet._cvxpy.compiled import COMPILER_OPTIONS
from cvxchoquet._input.arguments import listing


def _clarabel(target: float, reduced_target: float, **more: Any) -> dict[str, Any]:
    """Clarabel's tolerances: the target, and the one accepted if it cannot reach that."""
    tolerances = ("tol_gap_abs", "tol_gap_rel", "tol_feas")
    reduced = [f"reduced_{name}" for name in tolerances]
    return dict.fromkeys(tolerances, target) | dict.fromkeys(reduced, reduced_target) | more


# Clarabel's iterative refinement of its linear solves, which a retry always switches on.
_ITERATIVE_REFINEMENT = {"iterative_refinement_enable": True}
# The settings to try in turn for each solver: high accuracy first, and lower only if that fails.
_ATTEMPTS: dict[str, list[dict[str, Any]]] = {
    "CLARABEL": [
        _clarabel(1e-12, 1e-8),
        _clarabel(
            1e-10,
            1e-7,
            max_step_fraction=0.9,
            static_regularization_constant=1e-6,
            **_ITERATIVE_REFINEMENT,
        ),
        _clarabel(
            1e-8,
            1e-6,
            max_step_fraction=0.7,
            equilibrate_enable=False,
            max_iter=500,
            **_ITERATIVE_REFINEMENT,
        ),
    ],
    "OSQP": [
        {
            "eps_abs": 1e-9,
            "eps_rel": 1e-9,
            "max_iter": 10_000,
            "polishing": True,
            "scaling": 0,  # the data are already scaled, and OSQP's scaling stalls near an optimum
            # At the default of 1e-4, OSQP takes flat directions for unboundedness, and thin
            # feasible sets for infeasibility.
            "eps_dual_inf": 1e-14,
            "eps_prim_inf": 1e-7,
        }
    ],
    "SCS": [{"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iters": 10_000}],
    # A relative gap would depend on the objective's constant term. The QP solver of HiGHS can
    # cycle, so it gets an iteration limit.
    "HIGHS": [
        {"mip_rel_gap": 0.0, "mip_feasibility_tolerance": 1e-9, "qp_iteration_limit": 20_000}
    ],
    "SCIPY": [{"method": "highs", "mip_rel_gap": 0.0}],
}
# The option under which CVXPY expects the settings of these solvers.
_NESTED_OPTION = {"HIGHS": "highs_options", "SCIPY": "scipy_options"}
# The settings that switch presolve off.
_NO_PRESOLVE: dict[str, dict[str, Any]] = {
    "HIGHS": {"presolve": "off"},
    "SCIPY": {"presolve": False},
}
# An option is a limit on iterations, nodes or time if its name contains one of these.
_LIMIT_KEYWORDS = ("max_iter", "maxiter", "limit", "max_time", "max_nodes")
# The options of `cvxpy.Problem.solve` that are not passed on to the solver.
_CVXPY_OPTIONS = ("solver_verbose", "warm_start", "bibtex", "qcp", *COMPILER_OPTIONS)


class Progress:
    """Prints messages with the elapsed time, if `verbose` is set."""

    def __init__(self, verbose: bool = False) -> None:
        self._verbose = verbose
        self._start = self._last = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    def say(self, message: str) -> None:
        if self._verbose:
            self._last = time.perf_counter()
            print(f"[cvxchoquet {self.seconds:6.1f} s] {message}", flush=True)

    def tick(self, message: str) -> None:
        """Print the message only if nothing has been printed for a second."""
        if self._verbose and time.perf_counter() - self._last > 1:
            self.say(message)


def progress_bar(label: str, steps: int, verbose: bool) -> Any:
    return tqdm(
        total=steps,
        desc=label,
        bar_format="[{bar:20}] {desc}{postfix}",
        ascii=".#",
        file=sys.stdout,
        disable=not verbose,
    )


@dataclass(frozen=True)
class Solver:
    """An installed solver and the user's options, which override the package's settings."""

    name: str = "CLARABEL"
    options: Mapping[str, Any] = field(default_factory=dict)
    progress: Progress = field(default_factory=Progress)

    @classmethod
    def checked(cls, name: object, options: Mapping[str, Any], progress: Progress) -> "Solver":
        if not isinstance(name, str) or name.upper() not in installed_solvers():
            raise ValueError(
                f"Unknown or uninstalled solver {name!r}. "
                f"The installed solvers are {listing(installed_solvers())}."
            )
        return cls(name.upper(), dict(options), progress)

    def is_at_limit(self, seconds: float) -> bool:
        """Whether a solve that hit a limit after this many seconds hit one that the user set.

        That holds for any user limit on iterations or nodes, since it replaces the default one. A
        time limit counts only if that much time has passed.
        """
        limits = {str(name).lower(): value for name, value in self._settings.items()}
        return any(
            seconds >= value > 0 if "time" in name else True
            for name, value in limits.items()
            if any(word in name for word in _LIMIT_KEYWORDS)
        )

    @property
    def logs(self) -> bool:
        """Whether the user asked for the solver's own log."""
        return bool(self.options.get("solver_verbose"))

    def attempts(self) -> list[dict[str, Any]]:
        """The settings to try in turn, each merged with the user's."""
        merged = [{**settings, **self._settings} for settings in _ATTEMPTS.get(self.name, [{}])]
        return (
            [{_NESTED_OPTION[self.name]: each} for each in merged]
            if self.name in _NESTED_OPTION
            else merged
        )

    def auxiliary(self) -> "Solver":
        """Clarabel without the user's settings: for refinement, tie-breaks, repairs, conflicts."""
        own = {name: value for name, value in self.options.items() if name in _CVXPY_OPTIONS}
        return Solver(options=own, progress=self.progress)

    def without_presolve(self) -> "Solver":
        """The same solver with presolve switched off, unless the user set that option."""
        return replace(self, options={**_NO_PRESOLVE.get(self.name, {}), **self.options})

    @property
    def _settings(self) -> dict[str, Any]:
        """The user's options for the solver itself, whether given directly or nested."""
        nested = _NESTED_OPTION.get(self.name)
        own = {name: v for name, v in self.options.items() if name not in (nested, *_CVXPY_OPTIONS)}
        return {**own, **self.options.get(nested or "", {})}


@cache
def installed_solvers() -> list[str]:
    return sorted(cp.installed_solvers(), key=lambda name: (name != "CLARABEL", name))

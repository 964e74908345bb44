"""The choice of solver, and the settings that each is tried with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import cvxpy as cp

from cvxchoquet._input.arguments import listing
from cvxchoquet._solving.progress import Progress


def _clarabel(aim: float, accept: float, **more: Any) -> dict[str, Any]:
    tolerances = ("tol_gap_abs", "tol_gap_rel", "tol_feas")
    reduced = [f"reduced_{name}" for name in tolerances]
    return dict.fromkeys(tolerances, aim) | dict.fromkeys(reduced, accept) | more


def _osqp(tolerance: float, max_iter: int, **more: Any) -> dict[str, Any]:
    return {
        "eps_abs": tolerance,
        "eps_rel": tolerance,
        "max_iter": max_iter,
        "polishing": True,
        "scaling": 0,  # the data arrive scaled, and OSQP's own scaling stalls it near an optimum
        # At the default 1e-4, flat directions and thin regions pass for proofs of no optimum.
        "eps_dual_inf": 1e-14,
        "eps_prim_inf": 1e-7,
    } | more


_REFINED = {"iterative_refinement_enable": True}
# Each solver is asked for high accuracy first, and for less only if it cannot deliver that.
_ATTEMPTS: dict[str, list[dict[str, Any]]] = {
    "CLARABEL": [
        _clarabel(1e-12, 1e-8),
        _clarabel(
            1e-9, 1e-7, max_step_fraction=0.9, static_regularization_constant=1e-6, **_REFINED
        ),
        _clarabel(
            1e-8, 1e-6, max_step_fraction=0.7, equilibrate_enable=False, max_iter=500, **_REFINED
        ),
    ],
    "OSQP": [
        _osqp(1e-9, 10_000),
        _osqp(1e-7, 50_000, adaptive_rho_interval=1_000, adaptive_rho_tolerance=2),
        _osqp(1e-5, 400_000, adaptive_rho_interval=300, alpha=1.0),
    ],
    "SCS": [{"eps_abs": 1e-9, "eps_rel": 1e-9}, {"eps_abs": 1e-6, "eps_rel": 1e-6}],
}
_LIMITS = ("max_iter", "max_iters", "time_limit", "time_limit_secs")


@dataclass(frozen=True)
class Solver:
    """An installed solver with the user's options, which rule over the package's settings."""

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

    @property
    def limited(self) -> bool:
        """Whether the user set an iteration or time limit."""
        return any(limit in self.options for limit in _LIMITS)

    def attempts(self) -> list[dict[str, Any]]:
        return [{**settings, **self.options} for settings in _ATTEMPTS.get(self.name, [{}])]

    def auxiliary(self) -> "Solver":
        """The solver for tie-breaks, repairs and conflicts."""
        return Solver(progress=self.progress)


@cache
def installed_solvers() -> list[str]:
    return sorted(cp.installed_solvers(), key=lambda name: (name != "CLARABEL", name))

"""Single steps of CVXPY's compilation."""

import copy
from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.reductions.dcp2cone.dcp2cone import Dcp2Cone

from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._errors import RefusedOptionsError, UnsuitableSolverError
from cvxchoquet._signals import caught_signals


def conic_form(constraint: cp.Constraint) -> list[cp.Constraint]:
    """Constraints with affine arguments that mean the same, with auxiliary variables.

    The last has the dual of the given one.
    """
    if all(arg.is_affine() for arg in constraint.args):
        return [constraint]
    return list(Dcp2Cone().apply(cp.Problem(cp.Minimize(0), [constraint]))[0].constraints)


def integer_form(constraint: cp.FiniteSet) -> list[cp.Constraint]:
    """The same as linear constraints on boolean variables."""
    entries, members = cp.vec(constraint.expre, order="F"), value_of(constraint.vec)
    chosen = cp.Variable((entries.size, members.size), boolean=True)
    return [cp.sum(chosen, axis=1) == 1, entries == chosen @ members]


@caught_signals()  # so that none passes for the backend's failure
def problem_data(problem: cp.Problem, solver: Any, backend: str | None = None, **more: Any) -> Any:
    """`get_problem_data`, with Parameters at their current values.

    The backend that CVXPY 1.10 prefers fails on some atoms, such as `broadcast_to`.
    """
    more["ignore_dpp"] = bool(problem.parameters())
    try:
        return problem.get_problem_data(solver, canon_backend=backend, **more)
    except (ValueError, NotImplementedError):
        fresh = cp.Problem(problem.objective, problem.constraints)  # the first keeps its chain
        return fresh.get_problem_data(solver, canon_backend=backend or "SCIPY", **more)


def can_take(solver: str, objective: cp.Expression, constraints: list[cp.Constraint]) -> bool:
    """Asks for the solving chain alone, which compiles nothing."""
    problem = cp.Problem(cp.Minimize(objective), constraints)
    try:
        problem._construct_chain(solver=solver, ignore_dpp=True)  # noqa: SLF001
    except cp.SolverError:
        return False
    return True


def solve_quietly(
    problem: cp.Problem, solver: str, verbose: bool, settings: Mapping[str, Any]
) -> tuple[str, str]:
    """CVXPY's status and the solver's own, without the warnings and errors that `solve` adds."""
    settings = copy.deepcopy(dict(settings))  # some interfaces change them
    try:
        data, chain, inverse = problem.get_problem_data(solver, solver_opts=settings)
    except cp.SolverError as error:
        raise UnsuitableSolverError(str(error), "unsupported") from error
    try:
        raw = chain.solve_via_data(problem, data, False, verbose, settings)
    except (cp.SolverError, ValueError, TypeError) as error:
        raise RefusedOptionsError(str(error)) from error
    solution = chain.invert(raw, inverse)
    if solver == cp.SCIPY and raw["status"] == 1:  # without a point, CVXPY calls that an error
        return cp.USER_LIMIT, str(raw["message"])
    if solution.status in cp.settings.SOLUTION_PRESENT and solution.primal_vars:
        with np.errstate(all="ignore"):  # it evaluates the objective, at whatever point
            problem.unpack(solution)
    info = raw.get("info") if isinstance(raw, dict) else None
    return solution.status, str(info.get("status") if isinstance(info, dict) else solution.status)

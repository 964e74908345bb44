"""The ways to an optimum: the problem as declared, one QP, or a sequence of QPs."""

from collections.abc import Callable
from contextlib import suppress

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.trees import total_of
from cvxchoquet._cvxpy.values import Snapshot, is_discrete, store
from cvxchoquet._errors import InfeasibleError, SolverFailedError, UnboundedError
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.prepare.change_of_variables import PROXIMAL_WEIGHT, ChangeOfVariables
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.prepare.objective import SplitObjective
from cvxchoquet._solving.prepare.preconditioner import Preconditioner, precondition
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.routes.dominant_terms import solve_with_dominant_terms
from cvxchoquet._solving.routes.newton import check_separation, descend, warn_of_separation
from cvxchoquet._solving.solvers import Solver

# A preconditioner is chosen anew if the answer's size is off the expected one by this factor.
_MAX_SIZE_MISMATCH = 300.0


def find_optimum(
    program: Program, feasible_set: FeasibleSet, solver: Solver, shortcuts: bool, warm_start: bool
) -> Preconditioner:
    """Set the variables to an optimum, and return the coordinates in which it was found."""
    split = SplitObjective(program.objective(), solver.progress)
    layout = split.layout
    unconstrained = not (
        feasible_set.constraints or split.rest or any(v.domain for v in layout.variables)
    )
    variables = program.variables()
    discrete = any(map(is_discrete, variables))
    summarize = shortcuts and bool(split.losses) and (split.is_quadratic or not discrete)
    known = all(variable.value is not None for variable in layout.variables)
    start = layout.read() if warm_start and known and not split.is_quadratic else None

    def solve_in(preconditioner: Preconditioner, origin: Floats) -> bool:
        """Tell whether the optimum is finite."""
        if summarize and not split.is_quadratic:
            return descend(program, preconditioner, feasible_set, solver, origin)
        _solve_once(preconditioner, feasible_set, solver, origin, summarize)
        return True

    def solve(preconditioner: Preconditioner) -> Preconditioner:
        if not solve_in(preconditioner, preconditioner.start if start is None else start):
            warn_of_separation()
        elif not (summarize or split.is_quadratic):
            check_separation(program, preconditioner, feasible_set, solver)
        elif not unconstrained:
            return _resolve_if_misscaled(preconditioner, solve_in, variables)
        return preconditioner

    for variable in variables:
        if variable.id not in layout.places:  # one in terms of weight zero alone stays there
            store(variable, variable.project(np.zeros(variable.shape)))
    return solve_with_dominant_terms(precondition(split, unconstrained), solve, variables)


def _resolve_if_misscaled(
    preconditioner: Preconditioner,
    solve_in: Callable[[Preconditioner, Floats], bool],
    variables: list[cp.Variable],
) -> Preconditioner:
    """Solve again if the answer's size shows that the preconditioner resolved it poorly."""
    split = preconditioner.split
    for _ in range(3):
        ratio = _size_ratio(preconditioner)
        if ratio == 0 or 1 / _MAX_SIZE_MISMATCH < ratio < _MAX_SIZE_MISMATCH:
            break
        sizes = {key: size * max(ratio, 1e-9) for key, size in preconditioner.typical.items()}
        closer = precondition(split, False, sizes)
        if ratio > 1:
            solve_in(closer, split.layout.read())
            preconditioner = closer
            continue
        # A small answer may be a true zero, which no preconditioner fits and the first one found.
        first = Snapshot(variables)
        with suppress(InfeasibleError, UnboundedError, SolverFailedError):
            solve_in(closer, split.layout.read())
            return closer if _size_ratio(closer) > 1 / _MAX_SIZE_MISMATCH else preconditioner
        first.restore()
        break
    return preconditioner


def _size_ratio(preconditioner: Preconditioner) -> float:
    layout = preconditioner.split.layout
    found = np.abs(layout.read())
    ratios = [
        found[layout.places[key]].max() / size for key, size in preconditioner.typical.items()
    ]
    return float(max(ratios, default=1))


def _solve_once(
    preconditioner: Preconditioner,
    feasible_set: FeasibleSet,
    solver: Solver,
    origin: Floats,
    summarize: bool,
) -> None:
    split, change = preconditioner.split, ChangeOfVariables.within(preconditioner, origin)
    # A proximal term would hide an objective that falls for ever, and LP solvers cannot take it.
    proximal = PROXIMAL_WEIGHT * (split.is_bounded and (summarize or solver.name == "CLARABEL"))
    terms = [
        change.rewrite(p.weighted()) / preconditioner.scale
        for p in (split.rest if summarize else split.parts)
    ]
    if summarize:
        model = preconditioner.expand(origin, split.losses, curvature=bool(split.nonsmooth))
        hessian = model.hessian if split.nonsmooth else preconditioner.hessian
        terms.append(change.quadratic(hessian, model.gradient, proximal))
    elif proximal and split.layout.size:
        terms.append(proximal * cp.sum_squares(change.u))
    objective = total_of(terms)
    solver.progress.say(f"solving with {solver.name}")
    feasible_set.minimize(objective, solver, change)

"""The stages of one solve, from a `Program` to a verified optimum.

1. Split the program into parts that share no variable.
2. Find an optimum of each part by the first route that accepts it and converges.
3. Check the gap and the constraints, and fall back to a plain CVXPY solve if that fails.
4. Break ties, and set the masses that a penalty has removed to exactly 0.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.atoms import check_lazy_matrices
from cvxchoquet._cvxpy.trees import Summand
from cvxchoquet._cvxpy.values import Duals, Snapshot, is_discrete, store_projected
from cvxchoquet._errors import (
    SOLVE_ERRORS,
    HeavyRowsError,
    InfeasibleError,
    LimitReachedError,
    SolverFailedError,
    TooLargeError,
    UnsuitableSolverError,
    warn,
)
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.hints import fuzzy_measures_in
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.prepare.objective import SplitObjective
from cvxchoquet._solving.prepare.preconditioner import Preconditioner, precondition
from cvxchoquet._solving.program import Program, independent_programs, remove_rounding
from cvxchoquet._solving.routes.base import NotConvergedError, Optimum, Route
from cvxchoquet._solving.routes.direct import DirectRoute, QuadraticRoute
from cvxchoquet._solving.routes.kinks import KinkRoute, WideKinkRoute
from cvxchoquet._solving.routes.mixture.route import solve_as_mixture
from cvxchoquet._solving.routes.newton import NewtonRoute
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.subproblem import ensure_optimal, objective_mismatch
from cvxchoquet._solving.tolerances import GAP_TOLERANCE, MAX_WEIGHT_RATIO
from cvxchoquet._solving.verify.diagnosis import explained
from cvxchoquet._solving.verify.feasibility import ensure_feasible, is_feasible
from cvxchoquet._solving.verify.plain import is_small, solve_plain, solve_plain_if_better
from cvxchoquet._solving.verify.tiebreak import (
    break_ties,
    clear_removed_masses,
    objective_value,
    relative_increase_since,
)

# The routes in the order in which they are tried, fastest first. The last accepts every problem.
ROUTES: tuple[type[Route], ...] = (
    KinkRoute,
    QuadraticRoute,
    NewtonRoute,
    WideKinkRoute,
    DirectRoute,
)

# A solve is repeated if the solution's size differs from the expected size by this factor.
_MAX_SIZE_MISMATCH = 300.0
# The smallest factor by which one repetition multiplies the expected size. A solution that is
# smaller still is rounding error.
_MIN_SIZE_RATIO = 1e-9
# The most repetitions of a solve with new expected sizes.
_MAX_RESCALINGS = 3
# If an input's spread is this many times below the median, the gradient in its coefficient may be
# below the solver's tolerance.
_MAX_DISPARITY = 1e5
# If an input's spread is this many times below the median, it may be only rounding error.
_ROUNDING_DISPARITY = 1e13
# A relative increase of the objective above this is not explained by the solver's accuracy.
_OBJECTIVE_RTOL = 1e-6


class Certificate(NamedTuple):
    """The relative gap, and the duals of the declared constraints from before the tie-break."""

    gap: float
    duals: Duals


def optimize(
    program: Program, solver: Solver, shortcuts: bool, warm_start: bool = False
) -> Certificate:
    """Set the variables to a verified optimum, or raise an error that names the cause."""
    gap, duals = 0.0, Duals()
    with explained(program, solver, shortcuts):
        for part in independent_programs(program):
            certificate = _optimize_part(part, solver, shortcuts, warm_start)
            gap, duals = max(gap, certificate.gap), duals | certificate.duals
    return Certificate(gap, duals)


def _optimize_part(program: Program, solver: Solver, shortcuts: bool, warm: bool) -> Certificate:
    if shortcuts and (found := solve_as_mixture(program, solver)):
        return Certificate(found.gap, _declared_duals(program, found.duals))
    feasible_set = FeasibleSet(program.all_constraints(), shortcuts)
    relaxations: Iterable[list[Summand]]
    try:
        optimum, gap = _certified_optimum(program, feasible_set, solver, shortcuts, warm)
    except (HeavyRowsError, LimitReachedError, UnsuitableSolverError):
        raise
    except (SolverFailedError, InfeasibleError) as error:
        # A claim of infeasibility may be an artifact of scaling, which a plain solve disproves.
        if isinstance(error, InfeasibleError) and not is_small(program):
            raise
        if (plain := solve_plain(program, solver)) is None:
            raise
        preconditioner = precondition(SplitObjective(program.objective, solver.progress), False)
        (gap, duals), relaxations = plain, ()
    else:
        plain = None if optimum.diverges else solve_plain_if_better(program, solver)
        gap, duals = plain or (gap, optimum.duals)
        preconditioner, relaxations = optimum.preconditioner, () if plain else optimum.relaxations
    duals = _declared_duals(program, duals)
    if break_ties(program, preconditioner, feasible_set, solver, relaxations):
        ensure_feasible(program, feasible_set, solver, preconditioner.typical)
    clear_removed_masses(program, preconditioner)
    return Certificate(gap, duals)


def _certified_optimum(
    program: Program, feasible_set: FeasibleSet, solver: Solver, shortcuts: bool, warm: bool
) -> tuple[Optimum, float]:
    """Find an optimum and restore feasibility. The gap includes the cost of that repair."""
    optimum = find_optimum(program, feasible_set, solver, shortcuts, warm)
    preconditioner, gap = optimum.preconditioner, optimum.solution.gap
    ensure_optimal(gap, solver)
    solved = Snapshot(program.variables)
    ensure_feasible(program, feasible_set, solver, preconditioner.typical)
    if preconditioner.split.all_losses:
        gap += relative_increase_since(solved, preconditioner)
    elif preconditioner.split.parts:  # without losses, the solver got the whole objective
        *_, value, size = optimum.solution
        gap = max(gap, objective_mismatch(preconditioner.split.objective(), value, size))
    ensure_optimal(gap, solver)
    return optimum, gap


def _declared_duals(program: Program, duals: Duals) -> Duals:
    """Map duals back through the rewrites, to the constraints as they were declared."""
    for invert in program.inversions:
        duals = invert(duals)
    return duals


def find_optimum(
    program: Program, feasible_set: FeasibleSet, solver: Solver, shortcuts: bool, warm_start: bool
) -> Optimum:
    """Set the variables to an optimum, by the first route that accepts it and converges."""
    split = SplitObjective(program.objective, solver.progress)
    if any(loss.weight_ratio > MAX_WEIGHT_RATIO for loss in split.all_losses):
        raise HeavyRowsError(
            f"Some rows weigh over {MAX_WEIGHT_RATIO:.0e} times as much as all others, whose "
            "part in the optimum is then lost in rounding. To fit a row exactly, use a constraint.",
            "not certified",
        )
    layout, variables = split.layout, program.variables
    unconstrained = split.is_unconstrained(feasible_set.constraints)
    if shortcuts and not any(map(is_discrete, variables)):
        split = split.sampled_if_faster(unconstrained)
    routes = [
        kind(program, feasible_set, solver) for kind in ROUTES if shortcuts or not kind.is_shortcut
    ]
    routes = [route for route in routes if route.accepts(split)]
    handled = {id(part) for part in routes[0].replaced_terms(split)}
    # Check the size limits before any pass over the data.
    check_lazy_matrices(part.expression for part in split.rest if id(part) not in handled)
    known = all(variable.value is not None for variable in layout.variables)
    is_iterative = split.hessian_rows or not split.is_quadratic
    start = layout.read() if warm_start and known and is_iterative else None

    for variable in variables:
        # A variable that only has terms of weight 0 stays at 0.
        if variable.id not in layout.places:
            store_projected(variable, np.zeros(variable.shape))
    route, optimum = _first_converging(routes, precondition(split, unconstrained), start)
    if not (optimum.diverges or unconstrained):
        optimum = _retry_if_misscaled(route, optimum, variables)
        optimum = _retry_if_units_differ(route, optimum, variables)
    if optimum.diverges:
        cause = next(filter(None, (loss.profile.divergence for loss in split.losses)))
        warn(f"{cause} Add a ridge (alpha > 0), or raise it.")
    return optimum


def _first_converging(
    routes: list[Route], preconditioner: Preconditioner, start: Floats | None
) -> tuple[Route, Optimum]:
    """Try the routes in order, and return the first that converges with its optimum."""
    route, *others = routes
    try:
        return route, route.solve(preconditioner, start)
    except NotConvergedError:
        route.solver.progress.say("no convergence: taking the next route")
        reached = _scaled_objective(preconditioner)
        with suppress(UnsuitableSolverError, TooLargeError):
            found = _first_converging(others, preconditioner, None)
            # A route gives up at a feasible point, so a true optimum cannot be worse than it.
            if not _scaled_objective(preconditioner) > reached + _OBJECTIVE_RTOL * max(
                abs(reached), 1
            ):
                return found
        raise


def _scaled_objective(preconditioner: Preconditioner) -> float:
    return objective_value(preconditioner) / preconditioner.scale


def _retry_if_misscaled(route: Route, optimum: Optimum, variables: list[cp.Variable]) -> Optimum:
    """Solve again if the solution is much larger or smaller than the preconditioner assumed."""
    split = optimum.preconditioner.split
    for _ in range(_MAX_RESCALINGS):
        ratio, typical = optimum.preconditioner.size_ratio(), optimum.preconditioner.typical
        if ratio == 0 or 1 / _MAX_SIZE_MISMATCH < ratio < _MAX_SIZE_MISMATCH:
            break
        sizes = {key: size * max(ratio, _MIN_SIZE_RATIO) for key, size in typical.items()}
        rescaled = precondition(split, False, sizes)
        # A small solution may be exactly 0, which no rescaling matches. So keep the first one too.
        first, is_certified = Snapshot(variables), optimum.solution.gap <= GAP_TOLERANCE
        before = optimum.preconditioner
        lowest = _scaled_objective(before) if is_certified and ratio > 1 else np.inf
        try:
            second = route.solve(rescaled, split.layout.read())
        except SOLVE_ERRORS:
            second = None
        if (
            second is None
            or second.solution.gap > max(optimum.solution.gap, GAP_TOLERANCE)
            # Drift in the null space looks like a large solution, but rescaling to it harms.
            or _scaled_objective(before)
            > lowest + _OBJECTIVE_RTOL * max(abs(lowest), before.reducible_loss() or 1)
        ):
            first.restore()
            break
        if ratio < 1 and rescaled.size_ratio() <= 1 / _MAX_SIZE_MISMATCH and is_certified:
            break  # the solution is 0: keep the new values, but the first preconditioner
        optimum = second
    return optimum


def _retry_if_units_differ(route: Route, optimum: Optimum, variables: list[cp.Variable]) -> Optimum:
    """Solve again, allowing far larger coefficients, if an input has a tiny spread.

    The gap only covers coefficients of the typical size, while such an input needs a much larger
    one. A capacity that is monotone with a fixed total is bounded, and so is exempt. The second
    solution is kept only if it is feasible and has a lower objective.
    """
    preconditioner, split = optimum.preconditioner, optimum.preconditioner.split
    found = (pair for loss in split.all_losses for pair in loss.disparities.items())
    large = {key: disparity for key, disparity in found if disparity > _MAX_DISPARITY}
    if not (large and (free := large.keys() - fuzzy_measures_in(route.feasible_set.constraints))):
        return optimum
    disparity = max(map(large.__getitem__, free))
    first = Snapshot(variables)
    lower = _scaled_objective(preconditioner) - GAP_TOLERANCE * (
        preconditioner.reducible_loss() or 1
    )
    with suppress(*SOLVE_ERRORS):
        second = route.solve(precondition(split, False, max_growth=disparity), None)
        if _scaled_objective(preconditioner) >= lower:
            first.restore()
            return optimum
        solved = Snapshot(variables)
        remove_rounding(route.program)
        is_better = _scaled_objective(preconditioner) < lower and is_feasible(route.program)
        if is_better and disparity < _ROUNDING_DISPARITY:
            solved.restore()  # the caller repeats the repair, and adds its cost to the gap
            return second
    warn(
        f"An input varies {disparity:.0e} times less than most, so it may go unused. Put the "
        "inputs on one scale, or drop it if it is constant but for rounding."
    )
    first.restore()
    return optimum

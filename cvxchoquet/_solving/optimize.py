"""One solve, stage by stage."""

from collections.abc import Iterable
from typing import NamedTuple

from cvxchoquet._cvxpy.summands import Summand
from cvxchoquet._cvxpy.values import Duals, Snapshot
from cvxchoquet._errors import (
    HeavyRowsError,
    LimitReachedError,
    SolverFailedError,
    UnsuitableSolverError,
)
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.prepare.independent import independent_programs
from cvxchoquet._solving.prepare.objective import SplitObjective
from cvxchoquet._solving.prepare.preconditioner import precondition
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.routes.base import Optimum
from cvxchoquet._solving.routes.dispatch import find_optimum
from cvxchoquet._solving.routes.mixture.route import solve_as_mixture
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.subproblem import ensure_optimal, understatement
from cvxchoquet._solving.verify.diagnosis import explained
from cvxchoquet._solving.verify.feasibility import ensure_feasible
from cvxchoquet._solving.verify.objective import rise_since
from cvxchoquet._solving.verify.rival import better_optimum, plain_optimum
from cvxchoquet._solving.verify.tiebreak import break_ties
from cvxchoquet._solving.verify.zeros import clear_removed_masses


class Certificate(NamedTuple):
    """The duals are those of the declared constraints, read before the tie-break."""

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
        return Certificate(found.gap, _declared(program, found.duals))
    feasible_set = FeasibleSet(program.all_constraints(), shortcuts)
    relaxations: Iterable[list[Summand]]
    try:
        optimum, gap = _certified(program, feasible_set, solver, shortcuts, warm)
    except (HeavyRowsError, LimitReachedError, UnsuitableSolverError):
        raise
    except SolverFailedError:
        if (plain := plain_optimum(program, solver)) is None:
            raise
        preconditioner = precondition(SplitObjective(program.objective, solver.progress), False)
        (gap, duals), relaxations = plain, ()
    else:
        plain = None if optimum.diverges else better_optimum(program, solver)
        gap, duals = plain or (gap, optimum.duals)
        preconditioner, relaxations = optimum.preconditioner, () if plain else optimum.relaxations
    duals = _declared(program, duals)
    if break_ties(program, preconditioner, feasible_set, solver, relaxations):
        ensure_feasible(program, feasible_set, solver, preconditioner.typical)
    clear_removed_masses(program, preconditioner)
    return Certificate(gap, duals)


def _certified(
    program: Program, feasible_set: FeasibleSet, solver: Solver, shortcuts: bool, warm: bool
) -> tuple[Optimum, float]:
    """A route's optimum, made feasible, and its gap with what that repair has cost."""
    optimum = find_optimum(program, feasible_set, solver, shortcuts, warm)
    preconditioner, gap = optimum.preconditioner, optimum.solution.gap
    ensure_optimal(gap, solver)
    solved = Snapshot(program.variables)
    ensure_feasible(program, feasible_set, solver, preconditioner.typical)
    if preconditioner.split.all_losses:
        gap += rise_since(solved, preconditioner)
    elif preconditioner.split.parts:  # then the solver got the whole objective
        *_, value, size = optimum.solution
        gap = max(gap, understatement(preconditioner.split.objective(), value, size))
    ensure_optimal(gap, solver)
    return optimum, gap


def _declared(program: Program, duals: Duals) -> Duals:
    for invert in program.inversions:
        duals = invert(duals)
    return duals

"""One solve, stage by stage."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from cvxchoquet._cvxpy.summands import summands
from cvxchoquet._cvxpy.trees import hint_of, total_of, without_hint
from cvxchoquet._cvxpy.values import Duals, Snapshot, is_discrete
from cvxchoquet._errors import (
    SOLVE_ERRORS,
    HeavyRowsError,
    LimitReachedError,
    SolverFailedError,
    TooLargeError,
    UnsuitableSolverError,
)
from cvxchoquet._modeling.losses.checked import RowLoss
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.prepare.independent import independent_programs
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.routes.dispatch import find_optimum
from cvxchoquet._solving.routes.mixture.route import solve_as_mixture
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.subproblem import ensure_optimal, understatement
from cvxchoquet._solving.verify.diagnosis import explained
from cvxchoquet._solving.verify.feasibility import ensure_feasible
from cvxchoquet._solving.verify.objective import rise_since
from cvxchoquet._solving.verify.tiebreak import break_ties
from cvxchoquet._solving.verify.zeros import clear_removed_masses


class Certificate(NamedTuple):
    """The duals are those of the declared constraints, read before the tie-break."""

    gap: float
    duals: Duals


def optimize(
    program: Program, solver: Solver, shortcuts: bool, warm_start: bool = False
) -> Certificate:
    """Set the variables to a verified optimum, or raise an error that names the cause.

    The routes take their coordinates from the rows of the losses. If they fail, Clarabel gets the
    losses as any other expression, as it does from plain CVXPY.
    """
    try:
        return _optimize(program, solver, shortcuts, warm_start)
    except (HeavyRowsError, LimitReachedError, UnsuitableSolverError):
        raise
    except SolverFailedError:
        parts = list(summands(program.objective))
        second = solver if any(map(is_discrete, program.variables)) else solver.auxiliary()
        has_loss = any(isinstance(hint_of(part.expression), RowLoss) for part in parts)
        if has_loss or second.name != solver.name:
            solver.progress.say("no certified answer: solving the problem as it was declared")
            plain = total_of(weight * without_hint(term) for weight, term in parts)
            second = replace(second, aim_share=0.01)  # which leaves less to be repaired
            with suppress(*SOLVE_ERRORS, TooLargeError):
                return _optimize(replace(program, terms={"plain": plain}), second, shortcuts, False)
        raise


def _optimize(program: Program, solver: Solver, shortcuts: bool, warm_start: bool) -> Certificate:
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
    optimum = find_optimum(program, feasible_set, solver, shortcuts, warm)
    preconditioner, duals, gap = optimum.preconditioner, optimum.duals, optimum.solution.gap
    ensure_optimal(gap, solver)
    solved = Snapshot(program.variables)
    ensure_feasible(program, feasible_set, solver, preconditioner.typical)
    if preconditioner.split.all_losses:
        gap += rise_since(solved, preconditioner)
    elif preconditioner.split.parts:  # then the solver got the whole objective
        *_, value, size = optimum.solution
        gap = max(gap, understatement(preconditioner.split.objective(), value, size))
    ensure_optimal(gap, solver)
    duals = _declared(program, duals)
    if break_ties(program, preconditioner, feasible_set, solver, optimum.relaxations):
        ensure_feasible(program, feasible_set, solver, preconditioner.typical)
    clear_removed_masses(program, preconditioner)
    return Certificate(gap, duals)


def _declared(program: Program, duals: Duals) -> Duals:
    for invert in program.inversions:
        duals = invert(duals)
    return duals

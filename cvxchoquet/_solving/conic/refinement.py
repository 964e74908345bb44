"""Solving a `ConicProgram` until its measured gap is small enough.

`solve_refined` is iterative refinement for continuous programs. `solve_with_integers` uses it to
check a mixed-integer solver's answer, and `minimize_among_optima` to break ties.
"""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import scipy.linalg
import scipy.sparse as sp

from cvxchoquet._cvxpy.conic_form import SAME_SCALE_RATIO, ConicProgram, Point, scaled
from cvxchoquet._errors import InfeasibleError, SolverFailedError, UnboundedError
from cvxchoquet._input.types import Bools, Floats, Matrix
from cvxchoquet._solving.conic import drivers
from cvxchoquet._solving.conic.answer import Answer, Estimates, polished, refine_in_stages
from cvxchoquet._solving.conic.drivers import Result
from cvxchoquet._solving.conic.gap import deltas_and_radii, gap_scales, measure_errors
from cvxchoquet._solving.conic.scaling import (
    ProgramScaling,
    objective_unit,
    observed_sizes,
    sizes_for_far_rows,
)
from cvxchoquet._solving.conic.steps import merged
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.tolerances import GAP_TOLERANCE, TARGET_ACCURACY

# The most solves for one guess of the columns' sizes.
_MAX_ROUNDS = 5
# A program with more declared columns is refined only to `_LARGE_TARGET`. Another solve is
# expensive for it, and the gap, as a sum over the columns, is pessimistic.
_MANY_COLUMNS = 1_000
# The target gap for such a program.
_LARGE_TARGET = 0.8 * GAP_TOLERANCE
# The weight of a proximal term that stops drift in the null space. Its bias is negligible.
_PROXIMAL_WEIGHT = 1e-10

# The objective's unit in a mixed-integer solve, as a fraction of its finest scale.
_INTEGER_UNIT_FRACTION = 1e-3
# The absolute gap at which mixed-integer solvers stop, in that unit.
_SOLVER_ABSOLUTE_GAP = 1e-6
# With a larger cost, in that unit, a mixed-integer solve is repeated without presolve.
_MAX_SAFE_COST = 1e7
# With a smaller nonzero constraint coefficient, it is also repeated without presolve.
_MIN_SAFE_ENTRY = 1e-6

# A smaller eigenvalue of a Hessian with unit diagonal is rounding error.
_ZERO_EIGENVALUE = 1e-11
# A cone is treated as active at every optimum if its dual is above this multiple of its slack.
_ACTIVE_RATIO = 1e-2
# So is a nonlinear cone whose dual is above this multiple of the absolute gap, since by
# complementarity its slack is then near the boundary.
_ACTIVE_DUAL_PER_GAP = 1e4
# The most coupled columns for which ``P d = 0`` is imposed by dense equalities, which beyond that
# would dominate the time of a fit. It is just above the full model on 10 criteria.
_MAX_DENSE_EQUALITIES = 1_100
# With more, ``d'P d`` is a penalty, of this weight relative to the tie-break.
_PENALTY_WEIGHT = 1e8
# From this many columns, those linked by equalities are merged before a tie-break. The active
# monotonicity rows of a lattice leave few distinct values.
_MIN_COLUMNS_TO_MERGE = 200


def solve_refined(program: ConicProgram, estimates: Estimates, solver: Solver) -> Answer:
    """Solve by iterative refinement, and return the best answer. The caller must check its gap.

    For each guess of the columns' sizes, these steps are repeated for a few rounds, or until a
    certified gap no longer halves:

    1. Scale the program around the current center, and solve it.
    2. Measure the gap, and return if it meets the target.
    3. If the scaling was about right, try `refine_in_stages`.
    4. Move the center to the answer, and take the new sizes from it.

    If another solver fails or misses the target, Clarabel takes over.
    """
    # A proximal term would hide unboundedness, so it is used only for a bounded objective.
    proximal = _PROXIMAL_WEIGHT * (columns := program.columns).prescaled * estimates.is_bounded
    answers: list[Answer] = []
    outcomes: list[Result] = []
    for sizes in estimates.guesses:
        center, before, is_unscaled = None, np.inf, (sizes == 1)[~columns.prescaled].all()
        for _ in range(_MAX_ROUNDS):
            if center is not None or not is_unscaled:
                center = _center_near_far_rows(program, sizes, center, solver)
            scaling = ProgramScaling(program, sizes, center)
            unit = estimates.unit or objective_unit(scaling.program)
            result = drivers.run(scaling.program, unit, solver, proximal)
            if solver.name != "CLARABEL" and result.outcome != cp.OPTIMAL:
                solver = _switch_to_clarabel(solver, f"stopped with the status {result.status!r}")
                result = drivers.run(scaling.program, unit, solver, proximal)
            outcomes.append(result)
            if result.point is None or result.outcome in (cp.INFEASIBLE, cp.UNBOUNDED):
                break
            answer = measured_answer(program, estimates, scaling, result.point, solver, unit)
            is_misscaled = np.abs(np.log(columns.largest(answer.radii))) > np.log(SAME_SCALE_RATIO)
            if is_refined := answer.finest_gap > _target(program):
                solver = _switch_to_clarabel(solver, f"left a gap of {answer.finest_gap:.0e}")
                if not is_misscaled[columns.declared].any():
                    answer = refine_in_stages(replace(answer, solver=solver))
            center = answer.original().x
            changes = (
                program.objective_change(a.original().x, center) / a.scales.required
                for a in answers
            )
            if any(
                a.gap <= GAP_TOLERANCE < change for a, change in zip(answers, changes, strict=True)
            ):
                break  # an earlier certified answer has a lower objective
            # In a badly scaled nonlinear cone, the variables have only half the digits of the gap.
            # So the first answer is not accepted then.
            is_coarse = not answers and is_misscaled[program.nonlinear_auxiliaries].any()
            if answer.finest_gap <= _target(program) and not is_coarse:
                answer = polished(answer, always=is_refined or bool(answers))
                if answer.gap <= GAP_TOLERANCE:
                    return answer
            answers.append(answer)
            if answer.errors.gap > before / 2:
                break
            before = answer.errors.gap if answer.gap <= GAP_TOLERANCE else np.inf
            sizes = observed_sizes(program, sizes, center, np.maximum(answer.radii, answer.deltas))
        if any((one.gap if is_unscaled else one.finest_gap) <= GAP_TOLERANCE for one in answers):
            break
    return _best(answers, outcomes[0], estimates.is_bounded, solver)


def answer_if_optimal(
    program: ConicProgram, estimates: Estimates, solver: Solver, guess: Point
) -> Answer | None:
    """A given point as an answer to a polyhedral program, or None if it misses the target gap."""
    scaling = ProgramScaling(program, estimates.guesses[0], guess.x)
    point, unit = Point(0 * guess.x, scaling.scaled_duals(guess.z)), objective_unit(scaling.program)
    answer = measured_answer(program, estimates, scaling, point, solver, estimates.unit or unit)
    return answer if answer.finest_gap <= _target(program) else None


def measured_answer(
    program: ConicProgram,
    estimates: Estimates,
    scaling: ProgramScaling,
    point: Point,
    solver: Solver,
    unit: float,
) -> Answer:
    """Measure a point of the scaled program.

    The radii come from the unscaled program, so that a bad scaling cannot hide a gap.
    """
    original = scaling.original(point)
    deltas, radii = deltas_and_radii(program, original, estimates.min_radii)
    scales = gap_scales(
        program, original.x, deltas, estimates.reducible_loss, estimates.has_constants
    )
    radii, deltas = radii / scaling.sizes, deltas / scaling.sizes
    errors = measure_errors(scaling.program, point, radii, deltas)
    return Answer(scaling, point, radii, deltas, errors, scales, solver, unit)


def _target(program: ConicProgram) -> float:
    return _LARGE_TARGET if program.columns.declared.sum() > _MANY_COLUMNS else TARGET_ACCURACY


def _center_near_far_rows(
    program: ConicProgram, sizes: Floats, center: Floats | None, solver: Solver
) -> Floats | None:
    """Move the center until no linear row is violated by far more than the columns' sizes.

    Each round solves the program at larger sizes, with a proximal term on the declared columns that
    keeps them from moving more than they must.
    """
    for _ in range(_MAX_ROUNDS - 1):
        enlarged = sizes_for_far_rows(program, sizes, center)
        if enlarged is sizes:
            break
        own = (scaling := ProgramScaling(program, enlarged, center)).program
        weights = np.where(program.columns.declared, enlarged / sizes, 0)
        result = drivers.run(own, objective_unit(own), solver.auxiliary(), weights)
        if result.point is None or result.outcome in (cp.INFEASIBLE, cp.UNBOUNDED):
            break
        center = scaling.original(result.point).x
    return center


def _best(answers: list[Answer], first: Result, is_bounded: bool, solver: Solver) -> Answer:
    """Choose the best answer, or raise the error that the `first` solve indicates.

    Certified answers come first, then those whose gap is below the finest scale, and then those
    with the smallest absolute gap.
    """
    answers.sort(
        key=lambda a: (a.gap > GAP_TOLERANCE, a.finest_gap > 1, a.errors.gap + a.violation_gain)
    )
    for answer in answers:
        if (
            answer.gap <= GAP_TOLERANCE
            and (answer := polished(answer, always=True)).gap <= GAP_TOLERANCE
        ):
            return answer
    if answers and (answers[0].gap <= GAP_TOLERANCE or first.outcome == cp.OPTIMAL):
        return polished(answers[0], always=True)
    if first.outcome == cp.INFEASIBLE:
        raise InfeasibleError(first.status)
    if first.outcome == cp.UNBOUNDED and not is_bounded:
        raise UnboundedError(first.status)
    raise drivers.failure(solver, first.status)


def _switch_to_clarabel(solver: Solver, why: str) -> Solver:
    solver.progress.say(f"{solver.name} {why}: refining with CLARABEL")
    return solver.auxiliary()


def solve_with_integers(program: ConicProgram, estimates: Estimates, solver: Solver) -> Answer:
    """Solve a mixed-integer program, scaled and centered by its continuous relaxation.

    The optimality of the integers rests on the solver's own search. The gap covers the continuous
    columns, and the difference between the solver's objective and the true one for those integers.
    """
    sizes, center = estimates.guesses[0], None
    try:  # the relaxation shows where to center
        relaxed = replace(program, columns=program.columns.relaxed())
        answer = solve_refined(relaxed, estimates, solver.auxiliary())
    except UnboundedError:  # the program is then unbounded too, unless it is infeasible
        constraints = replace(program, P=sp.csc_array(program.P.shape), c=np.zeros(sizes.size))
        solve_with_integers(constraints, estimates, solver)
        raise
    except SolverFailedError:
        pass
    else:
        sizes, center = answer.scaling.sizes * answer.deltas, answer.original().x
    estimates = replace(estimates, guesses=[sizes, *estimates.guesses])
    scaling = ProgramScaling(program, sizes, center)
    scales = gap_scales(
        scaling.program, 0 * sizes, np.ones(sizes.size), estimates.reducible_loss, False
    )
    finest = max(scales.finest, GAP_TOLERANCE * scales.required)
    unit = _INTEGER_UNIT_FRACTION * finest if finest < np.inf else 1.0
    answer = _solve_and_check_integers(program, estimates, scaling, unit, solver)
    if answer.gap > GAP_TOLERANCE:
        scaling = ProgramScaling(program, answer.scaling.sizes, answer.original().x)
        unit = min(unit, _INTEGER_UNIT_FRACTION * answer.scales.required)
        answer = _solve_and_check_integers(program, estimates, scaling, unit, solver)
    largest, entries = np.abs(scaling.program.c).max(), np.abs(scaling.program.A.data)
    if largest > _MAX_SAFE_COST * unit or ((entries > 0) & (entries < _MIN_SAFE_ENTRY)).any():
        other = _solve_and_check_integers(
            program,
            estimates,
            scaling,
            largest * _INTEGER_UNIT_FRACTION or 1,
            solver.without_presolve(),
        )
        x, other_x = answer.original().x, other.original().x
        if (np.round(x) != np.round(other_x))[program.columns.integer].any():
            return (
                other
                if program.objective_change(other_x, x) > GAP_TOLERANCE * answer.scales.required
                else answer
            )
    return answer


def _solve_and_check_integers(
    program: ConicProgram,
    estimates: Estimates,
    scaling: ProgramScaling,
    unit: float,
    solver: Solver,
) -> Answer:
    """Run the mixed-integer solver, fix its rounded integers, and solve for the other columns."""
    result = drivers.run(scaling.program, unit, solver)
    if result.outcome in (cp.INFEASIBLE, cp.settings.INFEASIBLE_OR_UNBOUNDED):
        raise InfeasibleError(result.status)
    if result.outcome != cp.OPTIMAL or result.point is None:
        raise drivers.failure(solver, result.status)
    claimed = scaling.original(result.point).x
    rest = _with_fixed_columns(program, program.columns.integer, np.round(claimed))
    try:
        answer = solve_refined(rest, estimates, solver.auxiliary())
    except InfeasibleError:
        raise SolverFailedError(
            f"{solver.name}'s optimum needs integers that are a little off whole numbers, as a "
            "very large factor on one allows. Make that factor smaller, or use solver='HIGHS'.",
            "not certified",
        ) from None
    x, z = answer.original()
    # The primal and the dual objective both estimate the optimum, and the closer one counts. A row
    # with a very large dual can separate them by the rounding error of its slack.
    change = program.objective_change(x, claimed)
    mismatch = (
        min(abs(change), abs(change + float(z @ rest.slack(x)))) + _SOLVER_ABSOLUTE_GAP * unit
    )
    return replace(answer, prior_gap=max(answer.prior_gap, mismatch / answer.scales.required))


def _with_fixed_columns(program: ConicProgram, chosen: Bools, x: Floats) -> ConicProgram:
    """Fix the chosen columns at their values in x, and drop all integrality.

    Their values are substituted into the rows, and one leading equality is added for each.
    """
    values = np.where(chosen, x, 0)
    A = scaled(program.A, np.ones(program.b.size), np.where(chosen, 0.0, 1.0))
    rest = replace(program, A=A, b=program.slack(values), columns=program.columns.relaxed())
    return rest.with_leading_equalities(
        sp.eye_array(x.size, format="csr")[np.flatnonzero(chosen)], x[chosen]
    )


def minimize_among_optima(
    answer: Answer, objectives: list[ConicProgram], solver: Solver
) -> tuple[Floats, float]:
    """Minimize the objectives lexicographically over the optima. Return x and the largest gap.

    A feasible point x + d is optimal if ``P d = 0`` and the constraints with nonzero duals at x
    stay active. Imposing these as equalities gives the set of optima, over which the next objective
    is minimized.
    """
    scaling, x = answer.scaling, answer.point.x
    centered, tight = scaling.program.centered(x), answer.tight_rows(_ACTIVE_RATIO)
    cones = centered.cones  # an active nonlinear cone can have a nonzero slack, on its boundary
    has_large_dual = cones.sum(np.abs(answer.point.z)) > _ACTIVE_DUAL_PER_GAP * answer.errors.gap
    tight[cones.linear :] |= has_large_dual[cones.linear :]
    # Move the slack into the cones, so that d = 0 is feasible despite rounding error.
    b = np.where(tight, 0, centered.cones.nearby_point(centered.b))
    optima = replace(centered, b=b).with_equalities(tight)[0]
    here = scaling.original(answer.point).x
    goals = [scaling.objective_of(objective.centered(here)) for objective in objectives]
    matrix = sp.eye_array(x.size, format="csr")
    if x.size >= _MIN_COLUMNS_TO_MERGE and cones.is_polyhedral:
        optima, matrix = merged(optima)
        goals = [(sp.csc_array(matrix.T @ P @ matrix), matrix.T @ c) for P, c in goals]
    equalities, curvature = _range_constraints(optima.P)
    optima = optima.with_leading_equalities(equalities, np.zeros(equalities.shape[0]))
    first, *others = (replace(optima, P=P, c=c) for P, c in goals)
    unit = objective_unit(first)
    first = replace(first, P=first.P + _PENALTY_WEIGHT * unit * curvature)
    # A short step d does not mean that the sizes are wrong, so the columns count as prescaled.
    first = replace(first, columns=replace(first.columns, prescaled=first.columns.declared))
    ones = np.ones(first.c.size)
    found = solve_refined(first, Estimates([ones], ones, unit=unit, has_constants=False), solver)
    step, gap = (
        minimize_among_optima(found, others, solver) if others else (found.original().x, 0.0)
    )
    return scaling.original(Point(x + matrix @ step, answer.point.z)).x, max(gap, found.gap)


def _range_constraints(hessian: Matrix) -> tuple[Matrix, Matrix]:
    """A matrix E and a penalty matrix Q such that ``hessian @ d = 0`` means E d = 0 and Q d = 0.

    The rows of E are a basis of the Hessian's range, and Q is 0. But if too many columns are
    coupled, their block of the Hessian is returned in Q instead, normalized by its largest entry.
    """
    diagonal = hessian.diagonal()
    # An input that is almost 0 gives a curvature that is only rounding error beside the others.
    diagonal[diagonal < np.finfo(float).eps * diagonal.max()] = 0
    each, none = sp.eye_array(diagonal.size, format="csr"), sp.csc_array(hessian.shape)
    is_coupled = ((hessian != 0).sum(axis=0) > 1) & (diagonal > 0)
    alone, coupled = each[np.flatnonzero((diagonal > 0) & ~is_coupled)], np.flatnonzero(is_coupled)
    if not coupled.size:
        return alone, none
    if coupled.size > _MAX_DENSE_EQUALITIES:
        kept = sp.diags_array(1.0 * is_coupled)
        return alone, sp.csc_array(kept @ hessian @ kept) / diagonal[coupled].max()
    roots = np.sqrt(diagonal[coupled])
    block = hessian[coupled][:, coupled].toarray() / np.outer(roots, roots)
    eigenvalues, eigenvectors = scipy.linalg.eigh(block, driver="evd")
    rows = np.linalg.qr(roots[:, None] * eigenvectors[:, eigenvalues > _ZERO_EIGENVALUE])[0].T
    return sp.vstack([alone, sp.csr_array(rows) @ each[coupled]]), none

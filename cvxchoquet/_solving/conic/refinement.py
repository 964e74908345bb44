"""Solving a `ConicProgram` to a measured gap, by iterative refinement."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import scipy.linalg
import scipy.sparse as sp

from cvxchoquet._cvxpy.conic_form import MISMATCH, ConicProgram, Point, scaled
from cvxchoquet._errors import InfeasibleError, SolverFailedError, UnboundedError
from cvxchoquet._input.types import Bools, Floats, Matrix
from cvxchoquet._solving.conic import drivers
from cvxchoquet._solving.conic.answer import (
    Answer,
    Expectations,
    polished,
    through_levels,
)
from cvxchoquet._solving.conic.drivers import Result
from cvxchoquet._solving.conic.gap import changeable_parts, measure, radii_at
from cvxchoquet._solving.conic.scaling import (
    Scaling,
    objective_unit,
    observed_sizes,
    reaching_sizes,
)
from cvxchoquet._solving.conic.steps import merged
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.tolerances import GAP_TOLERANCE, TARGET_ACCURACY

_MAX_ROUNDS = 5
# With so many unknowns a second solve is dear, and the gap, a sum over them, is pessimistic.
_LARGE, _LARGE_AIM = 1_000, 0.8 * GAP_TOLERANCE
# A proximal term keeps a solver from drifting along the null space, and is far too light to bias.
_PROXIMAL_WEIGHT = 1e-10


def solve_refined(program: ConicProgram, expected: Expectations, solver: Solver) -> Answer:
    """The best answer from any of the guesses. Its gap may yet be too large."""
    # It would hide an objective that falls for ever.
    proximal = _PROXIMAL_WEIGHT * (columns := program.columns).anchored * expected.is_bounded
    answers: list[Answer] = []
    outcomes: list[Result] = []
    for sizes in expected.guesses:
        center, before, is_plain = None, np.inf, (sizes == 1)[~columns.anchored].all()
        for _ in range(_MAX_ROUNDS):
            if center is not None or not is_plain:
                center = _meeting_far_rows(program, sizes, center, solver)
            scaling = Scaling(program, sizes, center)
            unit = expected.unit or objective_unit(scaling.program)
            result = drivers.run(scaling.program, unit, solver, proximal)
            if solver.name != "CLARABEL" and result.outcome != cp.OPTIMAL:
                solver = _handed_over(solver, f"stopped with the status {result.status!r}")
                result = drivers.run(scaling.program, unit, solver, proximal)
            outcomes.append(result)
            if result.point is None or result.outcome in (cp.INFEASIBLE, cp.UNBOUNDED):
                break
            answer = measured(program, expected, scaling, result.point, solver, unit)
            is_off = np.abs(np.log(columns.largest(answer.radii))) > np.log(MISMATCH)
            if is_refined := answer.shortfall > _aim(program):
                solver = _handed_over(solver, f"left a gap of {answer.shortfall:.0e}")
                if not is_off[columns.declared].any():
                    answer = through_levels(replace(answer, solver=solver))
            center = answer.original().x
            rises = (program.rise(a.original().x, center) / a.parts.required for a in answers)
            if any(a.gap <= GAP_TOLERANCE < rise for a, rise in zip(answers, rises, strict=True)):
                break  # a lower answer disproves this one
            # In a curved cone of the wrong size, the variables have only half the gap's digits.
            is_coarse = not answers and is_off[program.curved_auxiliaries].any()
            if answer.shortfall <= _aim(program) and not is_coarse:
                answer = polished(answer, always=is_refined or bool(answers))
                if answer.gap <= GAP_TOLERANCE:
                    return answer
            answers.append(answer)
            if answer.errors.gap > before / 2:
                break
            before = answer.errors.gap if answer.gap <= GAP_TOLERANCE else np.inf
            sizes = observed_sizes(program, sizes, center, np.maximum(answer.radii, answer.moves))
        if any((one.gap if is_plain else one.shortfall) <= GAP_TOLERANCE for one in answers):
            break
    return _best(answers, outcomes[0], expected.is_bounded, solver)


def confirmed(
    program: ConicProgram, expected: Expectations, solver: Solver, guess: Point
) -> Answer | None:
    """The guess as an answer to a polyhedral program, if it is measured to be one."""
    scaling = Scaling(program, expected.guesses[0], guess.x)
    point, unit = Point(0 * guess.x, scaling.own_duals(guess.z)), objective_unit(scaling.program)
    answer = measured(program, expected, scaling, point, solver, expected.unit or unit)
    return answer if answer.shortfall <= _aim(program) else None


def measured(
    program: ConicProgram,
    expected: Expectations,
    scaling: Scaling,
    point: Point,
    solver: Solver,
    unit: float,
) -> Answer:
    """A point of the scaled program, with its errors within the radii of the unscaled one."""
    original = scaling.original(point)
    moves, radii = radii_at(program, original, expected.least_radii)
    parts = changeable_parts(program, original.x, moves, expected.part, expected.has_value)
    radii, moves = radii / scaling.sizes, moves / scaling.sizes
    errors = measure(scaling.program, point, radii, moves)
    return Answer(scaling, point, radii, moves, errors, parts, solver, unit)


def _aim(program: ConicProgram) -> float:
    return _LARGE_AIM if program.columns.declared.sum() > _LARGE else TARGET_ACCURACY


def _meeting_far_rows(
    program: ConicProgram, sizes: Floats, center: Floats | None, solver: Solver
) -> Floats | None:
    """A center from which no row is far, with the declared columns moved as little as need be."""
    for _ in range(_MAX_ROUNDS - 1):
        reaching = reaching_sizes(program, sizes, center)
        if reaching is sizes:
            break
        own = (scaling := Scaling(program, reaching, center)).program
        weights = np.where(program.columns.declared, reaching / sizes, 0)
        result = drivers.run(own, objective_unit(own), solver.auxiliary(), weights)
        if result.point is None or result.outcome in (cp.INFEASIBLE, cp.UNBOUNDED):
            break
        center = scaling.original(result.point).x
    return center


def _best(answers: list[Answer], first: Result, is_bounded: bool, solver: Solver) -> Answer:
    """A certified one; if possible, one that tells its value from 0; then the least gap."""
    answers.sort(key=lambda a: (a.gap > GAP_TOLERANCE, a.shortfall > 1, a.errors.gap + a.gained))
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


def _handed_over(solver: Solver, why: str) -> Solver:
    solver.progress.say(f"{solver.name} {why}: refining with CLARABEL")
    return solver.auxiliary()


# The objective's unit as a share of its finest part: the solvers' gaps are absolute, and 1e-6.
_UNIT_SHARE = 1e-3
# Costs above this strain the solvers' arithmetic, as tiny entries do their presolve.
_LARGEST_SAFE_COST = 1e7
_MIN_SAFE_ENTRY = 1e-6
_SOLVER_ABSOLUTE_GAP = 1e-6


def solve_with_integers(program: ConicProgram, expected: Expectations, solver: Solver) -> Answer:
    """The gap counts how far the solver's objective is from the true one for its integers."""
    sizes, center = expected.guesses[0], None
    try:  # the relaxation shows where to center
        relaxed = replace(program, columns=program.columns.relaxed())
        answer = solve_refined(relaxed, expected, solver.auxiliary())
    except UnboundedError:  # then so is the program, unless it is infeasible
        constraints = replace(program, P=sp.csc_array(program.P.shape), c=np.zeros(sizes.size))
        solve_with_integers(constraints, expected, solver)
        raise
    except SolverFailedError:
        pass
    else:
        sizes, center = answer.scaling.sizes * answer.moves, answer.original().x
    expected = replace(expected, guesses=[sizes, *expected.guesses])
    scaling = Scaling(program, sizes, center)
    parts = changeable_parts(scaling.program, 0 * sizes, np.ones(sizes.size), expected.part, False)
    finest = max(parts.finest, GAP_TOLERANCE * parts.required)
    unit = _UNIT_SHARE * finest if finest < np.inf else 1.0
    answer = _checked(program, expected, scaling, unit, solver)
    if answer.gap > GAP_TOLERANCE:
        scaling = Scaling(program, answer.scaling.sizes, answer.original().x)
        unit = min(unit, _UNIT_SHARE * answer.parts.required)
        answer = _checked(program, expected, scaling, unit, solver)
    largest, entries = np.abs(scaling.program.c).max(), np.abs(scaling.program.A.data)
    if largest > _LARGEST_SAFE_COST * unit or ((entries > 0) & (entries < _MIN_SAFE_ENTRY)).any():
        other = _checked(program, expected, scaling, largest * _UNIT_SHARE or 1, solver.unreduced())
        x, rival = answer.original().x, other.original().x
        if (np.round(x) != np.round(rival))[program.columns.integer].any():
            return (
                other if program.rise(rival, x) > GAP_TOLERANCE * answer.parts.required else answer
            )
    return answer


def _checked(
    program: ConicProgram, expected: Expectations, scaling: Scaling, unit: float, solver: Solver
) -> Answer:
    result = drivers.run(scaling.program, unit, solver)
    if result.outcome in (cp.INFEASIBLE, cp.settings.INFEASIBLE_OR_UNBOUNDED):
        raise InfeasibleError(result.status)
    if result.outcome != cp.OPTIMAL or result.point is None:
        raise drivers.failure(solver, result.status)
    claimed = scaling.original(result.point).x
    rest = fixed(program, program.columns.integer, np.round(claimed))
    try:
        answer = solve_refined(rest, expected, solver.auxiliary())
    except InfeasibleError:
        raise SolverFailedError(
            f"{solver.name}'s optimum needs integers that are a little off whole numbers, as a "
            "very large factor on one allows. Make that factor smaller, or use solver='HIGHS'.",
            "not certified",
        ) from None
    x, z = answer.original()
    # The answer's value and its dual bound both stand for the optimum. A heavy row can set them
    # apart by the last digits of its slack.
    rise = program.rise(x, claimed)
    missed = min(abs(rise), abs(rise + float(z @ rest.slack(x)))) + _SOLVER_ABSOLUTE_GAP * unit
    return replace(answer, settled=max(answer.settled, missed / answer.parts.required))


def fixed(program: ConicProgram, chosen: Bools, x: Floats) -> ConicProgram:
    """With these columns at their values in x, as continuous ones that no other row depends on."""
    values = np.where(chosen, x, 0)
    A = scaled(program.A, np.ones(program.b.size), np.where(chosen, 0.0, 1.0))
    rest = replace(program, A=A, b=program.slack(values), columns=program.columns.relaxed())
    return rest.where(sp.eye_array(x.size, format="csr")[np.flatnonzero(chosen)], x[chosen])


# Curvature below this share of the columns' own is the rounding of a sum over rows.
_FLAT = 1e-11
# A cone is tight at every optimum if its dual is above this share of its slack.
_TIGHT = 1e-2
# A dual of this many times the gap puts its cone that near the boundary.
_LOADED = 1e4
# Just above the full model on 10 criteria. Past it, dense equalities would dominate the fit,
# and the curvature is kept instead, at this many times the weight of the next objective.
_MOST_FOR_EQUALITIES, _HOLDING_WEIGHT = 1_100, 1e8
# The tight edges of a lattice leave few of its values apart. With so many, merging them pays.
_MERGED_FROM = 200


def among_optima(
    answer: Answer, objectives: list[ConicProgram], solver: Solver
) -> tuple[Floats, float]:
    """Minimize each objective in turn among the optima before it. Also the worst gap.

    All optima have the tight cones of the answer, and the same product with the Hessian.
    """
    scaling, x = answer.scaling, answer.point.x
    centered, tight = scaling.program.centered(x), answer.tight_rows(_TIGHT)
    cones = centered.cones  # a curved cone is tight on its boundary too, where its slack is not 0
    is_loaded = cones.sum(np.abs(answer.point.z)) > _LOADED * answer.errors.gap
    tight[cones.linear :] |= is_loaded[cones.linear :]
    # The answer itself must stay feasible, whatever rounding has left in its slack.
    b = np.where(tight, 0, centered.cones.nearby_point(centered.b))
    optima = replace(centered, b=b).with_equalities(tight)[0]
    here = scaling.original(answer.point).x
    goals = [scaling.objective_of(objective.centered(here)) for objective in objectives]
    matrix = sp.eye_array(x.size, format="csr")
    if x.size >= _MERGED_FROM and cones.is_polyhedral:
        optima, matrix = merged(optima)
        goals = [(sp.csc_array(matrix.T @ P @ matrix), matrix.T @ c) for P, c in goals]
    equalities, curvature = _held_by(optima.P)
    optima = optima.where(equalities, np.zeros(equalities.shape[0]))
    first, *others = (replace(optima, P=P, c=c) for P, c in goals)
    unit = objective_unit(first)
    first = replace(first, P=first.P + _HOLDING_WEIGHT * unit * curvature)
    # Steps may be short without any size being misjudged.
    first = replace(first, columns=replace(first.columns, anchored=first.columns.declared))
    ones = np.ones(first.c.size)
    found = solve_refined(first, Expectations([ones], ones, unit=unit, has_value=False), solver)
    step, gap = among_optima(found, others, solver) if others else (found.original().x, 0.0)
    return scaling.original(Point(x + matrix @ step, answer.point.z)).x, max(gap, found.gap)


def _held_by(hessian: Matrix) -> tuple[Matrix, Matrix]:
    """Rows that a step must be orthogonal to; or, if they are too many, a Hessian to keep."""
    diagonal = hessian.diagonal()
    # An input that is all but 0 leaves curvature that is only rounding beside the others'.
    diagonal[diagonal < np.finfo(float).eps * diagonal.max()] = 0
    each, none = sp.eye_array(diagonal.size, format="csr"), sp.csc_array(hessian.shape)
    is_coupled = ((hessian != 0).sum(axis=0) > 1) & (diagonal > 0)
    alone, coupled = each[np.flatnonzero((diagonal > 0) & ~is_coupled)], np.flatnonzero(is_coupled)
    if not coupled.size:
        return alone, none
    if coupled.size > _MOST_FOR_EQUALITIES:
        kept = sp.diags_array(1.0 * is_coupled)
        return alone, sp.csc_array(kept @ hessian @ kept) / diagonal[coupled].max()
    roots = np.sqrt(diagonal[coupled])
    block = hessian[coupled][:, coupled].toarray() / np.outer(roots, roots)
    eigenvalues, eigenvectors = scipy.linalg.eigh(block, driver="evd")
    rows = np.linalg.qr(roots[:, None] * eigenvectors[:, eigenvalues > _FLAT])[0].T
    return sp.vstack([alone, sp.csr_array(rows) @ each[coupled]]), none

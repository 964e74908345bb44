"""Iterative refinement: measure an answer, center on it, rescale to what is left, solve again."""

from dataclasses import replace

import cvxpy as cp
import numpy as np

from cvxchoquet._conic.gap import changeable_parts, measure
from cvxchoquet._conic.program import ConicProgram, Point
from cvxchoquet._conic.scaling import Scaling, objective_unit
from cvxchoquet._conic.sizes import is_misjudged, observed_sizes, outgrows_cones, reaching_sizes
from cvxchoquet._errors import InfeasibleError, UnboundedError
from cvxchoquet._input.types import Floats
from cvxchoquet._solving import backend
from cvxchoquet._solving.certify.answer import AIM, TOLERANCE, Answer, Expectations
from cvxchoquet._solving.certify.levels import through_levels
from cvxchoquet._solving.certify.polishing import polished
from cvxchoquet._solving.drivers.base import Result
from cvxchoquet._solving.solvers import Solver

_MAX_RESCALINGS = 4
# With so many unknowns a second solve is dear, and the gap, a sum over them, is pessimistic.
_LARGE, _LARGE_AIM = 1_000, 0.8 * TOLERANCE
# A value of this many times the gap is not 0. It can lower what is required to this share.
_NOT_ZERO, _LEAST_REQUIRED = 30.0, 1e-5
# Beside a number that is so many times its size, a column keeps two digits.
_DOUBLE_RANGE = 1e14
# A proximal term keeps a solver from drifting along the null space, and is far too light to bias.
_PROXIMAL_WEIGHT = 1e-10


def solve_refined(program: ConicProgram, expected: Expectations, solver: Solver) -> Answer:
    """The best answer that can be had. Its gap may yet be too large."""
    sizes, center = expected.sizes, None
    # It would hide an objective that falls for ever.
    proximal = _PROXIMAL_WEIGHT * program.columns.anchored * expected.is_bounded
    aim = _aim(program)
    answers: list[Answer] = []
    outcomes: list[Result] = []
    while len(outcomes) <= _MAX_RESCALINGS:
        center = _meeting_far_rows(program, expected, sizes, center, solver)
        scaling = Scaling(program, sizes, center, expected.least_rows)
        unit = expected.unit or objective_unit(scaling.program)
        result = backend.run(scaling.program, unit, solver, proximal)
        if solver.name != "CLARABEL" and result.outcome != cp.OPTIMAL:
            solver = _handed_over(solver, f"stopped with the status {result.status!r}")
            continue
        outcomes.append(result)
        if result.point is None or result.outcome in (cp.INFEASIBLE, cp.UNBOUNDED):
            center = None if outcomes[1:] else _unscaled_answer(program, solver)
            if center is None:
                break
            sizes = observed_sizes(program, sizes, center)
            continue
        center = scaling.original(result.point).x
        answer = _measured(program, expected, scaling, result.point, solver, unit)
        if outgrows_cones(program, sizes, center) or (
            not answers and is_misjudged(program, sizes, center)
        ):
            solver = _handed_over(solver, "found other sizes than expected")
            answers.append(replace(answer, settled=max(answer.settled, 2 * AIM)))
        elif answer.shortfall <= aim:
            return polished(answer, always=bool(answers))
        else:
            solver = _handed_over(solver, f"left a gap of {answer.shortfall:.0e}")
            answer = through_levels(replace(answer, solver=solver))
            stalls = any(
                old.gap <= TOLERANCE and answer.errors.gap > old.errors.gap / 2 for old in answers
            )
            answers.append(answer)
            if answer.shortfall <= AIM or stalls:
                break
            center = scaling.original(answer.point).x
        sizes = observed_sizes(program, sizes, center)
    return _best(answers, outcomes[0], expected, solver)


def confirmed(
    program: ConicProgram, expected: Expectations, solver: Solver, guess: Point
) -> Answer | None:
    """The guess as an answer to a polyhedral program, if it is measured to be one."""
    scaling = Scaling(program, expected.sizes, guess.x, expected.least_rows)
    point, unit = Point(0 * guess.x, scaling.own_duals(guess.z)), objective_unit(scaling.program)
    answer = _measured(program, expected, scaling, point, solver, expected.unit or unit)
    return answer if answer.shortfall <= _aim(program) else None


def _aim(program: ConicProgram) -> float:
    return _LARGE_AIM if program.columns.declared.sum() > _LARGE else AIM


def _meeting_far_rows(
    program: ConicProgram,
    expected: Expectations,
    sizes: Floats,
    center: Floats | None,
    solver: Solver,
) -> Floats | None:
    """A center from which no row is far, with the declared columns moved as little as need be."""
    for _ in range(_MAX_RESCALINGS):
        reaching = reaching_sizes(program, sizes, center, expected.least_rows)
        if reaching is sizes:
            break
        scaling = Scaling(program, reaching, center, expected.least_rows)
        weights = np.where(program.columns.declared, reaching / sizes, 0)
        own = scaling.program
        result = backend.run(own, objective_unit(own), solver.auxiliary(), weights)
        if result.point is None or result.outcome in (cp.INFEASIBLE, cp.UNBOUNDED):
            break
        center = scaling.original(result.point).x
    return center


def _best(answers: list[Answer], first: Result, expected: Expectations, solver: Solver) -> Answer:
    best = min(
        answers,
        key=lambda one: (max(one.gap, TOLERANCE), one.errors.gap + one.gained),
        default=None,
    )
    if best is not None and (best.gap <= TOLERANCE or first.outcome == cp.OPTIMAL):
        return polished(best, always=True)
    if first.outcome == cp.INFEASIBLE:
        raise InfeasibleError(first.status)
    if first.outcome == cp.UNBOUNDED and not expected.is_bounded:
        raise UnboundedError(first.status)
    raise backend.failure(solver, first.status)


def _handed_over(solver: Solver, why: str) -> Solver:
    solver.progress.say(f"{solver.name} {why}: refining with CLARABEL")
    return solver.auxiliary()


def _unscaled_answer(program: ConicProgram, solver: Solver) -> Floats | None:
    """What plain CVXPY would find, in case the scaling is at fault."""
    if program.cones.is_polyhedral and not (program.P.nnz or program.c.any()):
        return None
    result = backend.run(program, 1.0, solver.auxiliary())
    return result.point.x if result.point is not None and result.outcome == cp.OPTIMAL else None


def _measured(
    program: ConicProgram,
    expected: Expectations,
    scaling: Scaling,
    point: Point,
    solver: Solver,
    unit: float,
) -> Answer:
    x, own = scaling.original(point).x, scaling.program
    values = np.abs(program.c * x) + np.abs(x * (program.P @ x)) / 2 if expected.has_value else None
    parts = changeable_parts(own, point.x, values, expected.part)
    radii = np.where(program.columns.declared, np.maximum(np.abs(point.x), 1), 1)
    # What is in a curved cone moves in proportion to its value.
    radii = np.where(program.curved_auxiliaries, np.maximum(np.abs(x) / scaling.sizes, 1), radii)
    errors = measure(own, point, radii)
    # Unless the fit is exact, the gap must be small beside its value too.
    if expected.part is None and parts.value > _NOT_ZERO * errors.gap:
        required = min(parts.required, max(parts.value, _LEAST_REQUIRED * parts.required))
        parts = parts._replace(required=required)
    answer = Answer(scaling, point, errors, parts, solver, unit)
    # The package's own losses are sound at any distance; others show no more than the numbers do.
    if expected.part is None and (np.abs(x) > _DOUBLE_RANGE * expected.sizes).any():
        return replace(answer, settled=1.0)
    return answer

"""Iterative refinement: measure an answer, center on it, rescale to what is left, solve again."""

from dataclasses import replace

import cvxpy as cp
import numpy as np

from cvxchoquet._conic.gap import changeable_parts, measure
from cvxchoquet._conic.program import ConicProgram, Point
from cvxchoquet._conic.radii import MISMATCH, radii_at
from cvxchoquet._conic.scaling import Scaling, objective_unit
from cvxchoquet._conic.sizes import observed_sizes, reaching_sizes
from cvxchoquet._errors import InfeasibleError, UnboundedError
from cvxchoquet._input.types import Floats
from cvxchoquet._solving import backend
from cvxchoquet._solving.certify.answer import AIM, TOLERANCE, Answer, Expectations
from cvxchoquet._solving.certify.levels import through_levels
from cvxchoquet._solving.certify.polishing import polished
from cvxchoquet._solving.drivers.base import Result
from cvxchoquet._solving.solvers import Solver

_MAX_ROUNDS = 5
# With so many unknowns a second solve is dear, and the gap, a sum over them, is pessimistic.
_LARGE, _LARGE_AIM = 1_000, 0.8 * TOLERANCE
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
            result = backend.run(scaling.program, unit, solver, proximal)
            if solver.name != "CLARABEL" and result.outcome != cp.OPTIMAL:
                solver = _handed_over(solver, f"stopped with the status {result.status!r}")
                result = backend.run(scaling.program, unit, solver, proximal)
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
            if any(a.gap <= TOLERANCE < rise for a, rise in zip(answers, rises, strict=True)):
                break  # a lower answer disproves this one
            # In a curved cone of the wrong size, the variables have only half the gap's digits.
            is_coarse = not answers and is_off[program.curved_auxiliaries].any()
            if answer.shortfall <= _aim(program) and not is_coarse:
                answer = polished(answer, always=is_refined or bool(answers))
                if answer.gap <= TOLERANCE:
                    return answer
            answers.append(answer)
            if answer.errors.gap > before / 2:
                break
            before = answer.errors.gap if answer.gap <= TOLERANCE else np.inf
            sizes = observed_sizes(program, sizes, center, np.maximum(answer.radii, answer.moves))
        if any((one.gap if is_plain else one.shortfall) <= TOLERANCE for one in answers):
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
    return _LARGE_AIM if program.columns.declared.sum() > _LARGE else AIM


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
        result = backend.run(own, objective_unit(own), solver.auxiliary(), weights)
        if result.point is None or result.outcome in (cp.INFEASIBLE, cp.UNBOUNDED):
            break
        center = scaling.original(result.point).x
    return center


def _best(answers: list[Answer], first: Result, is_bounded: bool, solver: Solver) -> Answer:
    """A certified one; if possible, one that tells its value from 0; then the least gap."""
    answers.sort(key=lambda a: (a.gap > TOLERANCE, a.shortfall > 1, a.errors.gap + a.gained))
    for answer in answers:
        if answer.gap <= TOLERANCE and (answer := polished(answer, always=True)).gap <= TOLERANCE:
            return answer
    if answers and (answers[0].gap <= TOLERANCE or first.outcome == cp.OPTIMAL):
        return polished(answers[0], always=True)
    if first.outcome == cp.INFEASIBLE:
        raise InfeasibleError(first.status)
    if first.outcome == cp.UNBOUNDED and not is_bounded:
        raise UnboundedError(first.status)
    raise backend.failure(solver, first.status)


def _handed_over(solver: Solver, why: str) -> Solver:
    solver.progress.say(f"{solver.name} {why}: refining with CLARABEL")
    return solver.auxiliary()

"""Light terms that heavy ones drown in a solver's tolerance.

The rows that carry the heavy forces are held, so that those forces cancel. What is left is a
program of the light terms, which may again have heavy ones.
"""

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from cvxchoquet._conic.gap import measure
from cvxchoquet._conic.program import ConicProgram, Point
from cvxchoquet._conic.scaling import Scaling
from cvxchoquet._input.types import Bools, Floats
from cvxchoquet._solving import backend
from cvxchoquet._solving.certify.answer import AIM, Answer
from cvxchoquet._solving.certify.polishing import ROW_ROUNDING

# Each gains about eight digits.
_MAX_LEVELS = 12
# In multiples of the gap: the objective's unit in the next solve, and a force that is resolved.
_NEXT_UNIT, _RESOLVED = 1e3, 1e5
# A row is surely tight if its dual is this many times its slack.
_TIGHT = 1e3
# A force or curvature is heavy from this many times the objective's unit.
_HEAVY = 1e2
# A curved cone is at its apex if its slack is below this.
_APEX = 1e-8
# It keeps the solver from drifting where the light terms are flat too.
_PROXIMAL_WEIGHT = 1e-8


@dataclass(frozen=True)
class _Level:
    """An answer, and the program in the step from it, less the forces of the `held` rows.

    It is updated and not formed anew, which would bring back the rounding of the heavy terms.
    `forces` are the duals that have not been cancelled.
    """

    answer: Answer
    program: ConicProgram
    held: Bools
    frozen: Bools
    forces: Floats


def through_levels(answer: Answer) -> Answer:
    """Refine for as long as it pays."""
    program, (x, z) = answer.scaling.program, answer.point
    equalities = np.arange(z.size) < program.cones.zero
    level = _Level(answer, program.centered(x), equalities, np.zeros(z.size, dtype=bool), z)
    for _ in range(_MAX_LEVELS):
        if level.answer.shortfall <= AIM or not np.isfinite(level.answer.gap):
            break
        heavy = level.held | _heavy_rows(level)
        for held in [heavy, level.held][: 1 + (heavy != level.held).any()]:
            found = _next(level, held)
            if found is not None and _is_better(found.answer, old := level.answer):
                # Rounding would choose among the optima, as in an exact fit.
                if old.gap <= AIM and found.answer.rounding > old.parts.finest / _HEAVY:
                    return replace(old, parts=old.parts._replace(finest=old.parts.required))
                level = found
                break
        else:
            break
    return level.answer


def _is_better(new: Answer, old: Answer) -> bool:
    return new.shortfall < old.shortfall / 3 and new.errors.violation <= max(
        old.errors.violation, AIM
    )


def _next_unit(answer: Answer) -> float:
    return min(max(answer.parts.finest, _NEXT_UNIT * answer.errors.gap), answer.unit)


def _heavy_rows(level: _Level) -> Bools:
    """The cones whose forces are both resolved and too heavy to stay."""
    answer, cones = level.answer, level.program.cones
    forces, slack = cones.sum(np.abs(level.forces)), cones.sum(np.abs(level.program.b))
    heavy = forces > max(_RESOLVED * answer.errors.gap, _HEAVY * _next_unit(answer))
    is_tight = forces / answer.unit > _TIGHT * slack
    # A curved cone is held where it is, so the terms of its own level must have converged.
    converged = max(answer.errors.gap / answer.parts.value, answer.errors.violation) <= AIM
    is_linear = np.arange(slack.size) < cones.linear
    return np.asarray(heavy & np.where(is_linear, is_tight, converged | (slack < _APEX)))


def _next(level: _Level, held: Bools) -> _Level | None:
    answer, before, unit = level.answer, level.program, _next_unit(level.answer)
    cones, cancelled = before.cones, np.where(held, level.forces, 0)
    is_linear = np.arange(held.size) < cones.linear
    on_boundary = held & ~level.held & ~is_linear & (cones.sum(np.abs(before.b)) >= _APEX)
    frozen = level.frozen | on_boundary
    # With a curved cone held where it is, the other rows cannot be sure to reach a slack of 0.
    b = np.where(held, 0, cones.nearby_point(before.b)) if frozen.any() else before.b
    program = replace(before, c=before.c + before.A.T @ cancelled, b=b)

    restricted, order = program.with_equalities(held)
    curvatures = np.maximum(program.P.diagonal(), _HEAVY * unit)
    scaling = Scaling(restricted, np.sqrt(_HEAVY * unit / curvatures))
    result = backend.run(
        scaling.program,
        unit,
        answer.solver,
        np.where(program.columns.declared, _PROXIMAL_WEIGHT, 0),
    )
    if result.point is None or result.outcome in (cp.INFEASIBLE, cp.UNBOUNDED):
        return None
    step, forces = scaling.original(result.point), np.zeros(held.size)
    errors, forces[order] = measure(restricted, step, answer.radii, answer.moves), step.z

    # A held row that would rather come loose was held in error.
    duals = np.where(held, answer.point.z, 0)
    loosening = cones.sum(np.where(is_linear, -forces, 2 * np.abs(forces)) - np.abs(duals))
    loosening[: cones.zero] = 0
    missed = np.maximum(loosening, 0)[held & ~frozen].sum()
    off = np.maximum(np.abs(program.slack(step.x)) - ROW_ROUNDING, 0)
    moves = np.abs(step.x)
    terms = np.abs(before.c) + abs(before.P) @ moves + abs(before.A).T @ np.abs(cancelled)
    settled = max(answer.errors.gap / answer.parts.value, answer.errors.violation)
    refined = replace(
        answer,
        point=Point(answer.point.x + step.x, duals + forces),
        errors=errors._replace(gap=errors.gap + missed, excess=errors.excess + missed),
        unit=unit,
        gained=0.0 if frozen.any() else float(np.abs(duals) @ off),
        settled=max(answer.settled, settled * on_boundary.any()),
        rounding=max(answer.rounding, np.finfo(float).eps * terms @ moves),
    )
    return _Level(refined, program.centered(step.x), held, frozen, forces)

"""An answer to a conic program, and its repair.

The rows that carry the heavy forces are held, so that those forces cancel. What is left is a
program of the light terms, which may again have heavy ones.
"""

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._cvxpy.conic_form import Cones, ConicProgram, Point, largest_in_rows
from cvxchoquet._input.types import Bools, Floats
from cvxchoquet._solving.conic import drivers
from cvxchoquet._solving.conic.gap import Errors, Parts, measure
from cvxchoquet._solving.conic.scaling import Scaling
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.tolerances import TARGET_ACCURACY

# A row is surely slack if its dual is below this share of its slack.
_SLACK = 1e-4


@dataclass(frozen=True)
class Expectations:
    """What is known before a solve.

    Attributes
    ----------
    guesses, least_radii
        The columns' sizes, to be tried in turn; and those below which they count as 0.
    part
        What the variables can change of the losses, if the objective has any.
    is_bounded
        Whether the objective cannot fall for ever.
    unit
        The objective's, if not that of its largest entry.
    has_value
        Whether the objective still has its constants, so that its value means something.
    """

    guesses: list[Floats]
    least_radii: Floats
    part: float | None = None
    is_bounded: bool = False
    unit: float | None = None
    has_value: bool = True


@dataclass(frozen=True)
class Answer:
    """A point of `scaling.program`, with its errors.

    Attributes
    ----------
    solver, unit
        Those of the last solve. The unit is the objective's.
    settled
        The relative gap of the heavy terms that were held.
    rounding
        How much the cancelling of heavy forces may have changed the objective.
    gained
        What those forces have gained from violations of the held rows.
    """

    scaling: Scaling
    point: Point
    radii: Floats
    moves: Floats
    errors: Errors
    parts: Parts
    solver: Solver
    unit: float
    settled: float = 0.0
    rounding: float = 0.0
    gained: float = 0.0

    @property
    def gap(self) -> float:
        """Relative. A change of the slopes moves the optimum a little, so it counts squared."""
        required = self.parts.required
        own = self.errors.excess / required + (self.rounding / required) ** 2
        own += self.gained / max(self.parts.value, required)
        return max(own, self.settled, self.errors.violation) if np.isfinite(own) else np.inf

    @property
    def shortfall(self) -> float:
        """The gap relative to the finest term."""
        return max(self.gap, self.errors.gap / self.parts.finest, self.gained / self.parts.value)

    def tight_rows(self, share: float) -> Bools:
        """The equalities, and the cones whose dual is above this share of their slack."""
        program = self.scaling.program
        cones, slack = program.cones, np.abs(program.slack(self.point.x))
        tight = cones.sum(np.abs(self.point.z)) / self.unit > share * cones.sum(slack)
        tight[: cones.zero] = True
        return np.asarray(tight)

    def original(self) -> Point:
        """An interior-point method leaves a trace on slack rows, whose duals are exactly 0."""
        slack = ~self.tight_rows(_SLACK)
        slack[self.scaling.program.cones.linear :] = False
        return self.scaling.original(Point(self.point.x, np.where(slack, 0, self.point.z)))


# That of a scaled row.
ROW_ROUNDING = 1e-15
# Rows within so many times the worst violation may come into play.
_NEAR = 1e4


def polished(answer: Answer, always: bool) -> Answer:
    """Project on the linear rows, if a violation is large beside some row's auxiliary columns."""
    program, (x, z) = answer.scaling.program, answer.point
    cones, slack = program.cones, program.slack(x)[: program.cones.linear]
    violations = np.concatenate([np.abs(slack[: cones.zero]), -slack[cones.zero :]])
    worst = violations.max(initial=0)
    if not ROW_ROUNDING < worst <= TARGET_ACCURACY:
        return answer
    own = largest_in_rows(program.A, np.where(program.columns.declared, 0.0, 1.0))[: cones.linear]
    if not (always or worst > TARGET_ACCURACY * own[own > 0].min(initial=1)):
        return answer
    rows = np.flatnonzero(violations > -_NEAR * worst)
    # Rows that depend on each other may disagree in their last digit.
    margins = np.where(rows < cones.zero, 0, np.finfo(float).eps / 2)
    near = replace(
        program,
        P=sp.eye_array(x.size, format="csc"),
        c=np.zeros(x.size),
        A=sp.csc_array(program.A[rows]),
        b=slack[rows] + margins,
        cones=Cones(cones.zero, rows.size - cones.zero),
    )
    scaling = Scaling(near, np.full(x.size, worst))
    result = drivers.run(scaling.program, worst**2, answer.solver.auxiliary())
    if result.point is None or result.outcome != cp.OPTIMAL or np.abs(result.point.x).max() > _NEAR:
        return answer
    point = Point(x + scaling.original(result.point).x, z)
    violation = measure(program, point, answer.radii, answer.moves).violation
    return replace(answer, point=point, errors=answer.errors._replace(violation=violation))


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
        if level.answer.shortfall <= TARGET_ACCURACY or not np.isfinite(level.answer.gap):
            break
        heavy = level.held | _heavy_rows(level)
        for held in [heavy, level.held][: 1 + (heavy != level.held).any()]:
            found = _next(level, held)
            if found is not None and _is_better(found.answer, old := level.answer):
                # Rounding would choose among the optima, as in an exact fit.
                if old.gap <= TARGET_ACCURACY and found.answer.rounding > old.parts.finest / _HEAVY:
                    return replace(old, parts=old.parts._replace(finest=old.parts.required))
                level = found
                break
        else:
            break
    return level.answer


def _is_better(new: Answer, old: Answer) -> bool:
    return new.shortfall < old.shortfall / 3 and new.errors.violation <= max(
        old.errors.violation, TARGET_ACCURACY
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
    converged = (
        max(answer.errors.gap / answer.parts.value, answer.errors.violation) <= TARGET_ACCURACY
    )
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
    result = drivers.run(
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

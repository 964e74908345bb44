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
from cvxchoquet._solving.conic.gap import Errors, GapScales, measure_errors
from cvxchoquet._solving.conic.scaling import Scaling
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.tolerances import TARGET_ACCURACY

# A row is treated as inactive if its dual is at most this multiple of its slack.
_INACTIVE_RATIO = 1e-4
# A row is treated as active if its dual is above this multiple of its slack.
_ACTIVE_RATIO = 1e3
# The rounding error in the slack of a scaled row.
_ROW_ROUNDING = 1e-15
# The longest polishing step, in multiples of the worst violation. Rows with a larger slack are left
# out of the projection.
_POLISH_RADIUS = 1e4
# The most refinement stages. Each gains about eight digits.
_MAX_STAGES = 12
# The objective's unit in the next stage, as a multiple of the current absolute gap.
_UNIT_PER_GAP = 1e3
# A dual is accurate enough to fix its row if it is above this multiple of the absolute gap.
_MIN_DUAL_PER_GAP = 1e5
# A dual or a curvature is large if it is above this multiple of the objective's unit.
_LARGE_PER_UNIT = 1e2
# A nonlinear cone is at its apex if the 1-norm of its slack is below this.
_APEX_TOLERANCE = 1e-8
# The weight of a proximal term, which stops drift in directions where the objective is flat.
_PROXIMAL_WEIGHT = 1e-8


@dataclass(frozen=True)
class Estimates:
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
    min_radii: Floats
    reducible_loss: float | None = None
    is_bounded: bool = False
    unit: float | None = None
    has_constants: bool = True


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
    deltas: Floats
    errors: Errors
    scales: GapScales
    solver: Solver
    unit: float
    prior_gap: float = 0.0
    rounding: float = 0.0
    violation_gain: float = 0.0

    @property
    def gap(self) -> float:
        """Relative. A change of the slopes moves the optimum a little, so it counts squared."""
        required = self.scales.required
        own = self.errors.suboptimality / required + (self.rounding / required) ** 2
        own += self.violation_gain / max(self.scales.value, required)
        return max(own, self.prior_gap, self.errors.violation) if np.isfinite(own) else np.inf

    @property
    def finest_gap(self) -> float:
        """The gap relative to the finest term."""
        return max(
            self.gap, self.errors.gap / self.scales.finest, self.violation_gain / self.scales.value
        )

    def tight_rows(self, ratio: float) -> Bools:
        """The equalities, and the cones whose dual is above this share of their slack."""
        program = self.scaling.program
        cones, slack = program.cones, np.abs(program.slack(self.point.x))
        tight = cones.sum(np.abs(self.point.z)) / self.unit > ratio * cones.sum(slack)
        tight[: cones.zero] = True
        return np.asarray(tight)

    def original(self) -> Point:
        """An interior-point method leaves a trace on slack rows, whose duals are exactly 0."""
        slack = ~self.tight_rows(_INACTIVE_RATIO)
        slack[self.scaling.program.cones.linear :] = False
        return self.scaling.original(Point(self.point.x, np.where(slack, 0, self.point.z)))


def polished(answer: Answer, always: bool) -> Answer:
    """Project on the linear rows, if a violation is large beside some row's auxiliary columns."""
    program, (x, z) = answer.scaling.program, answer.point
    cones, slack = program.cones, program.slack(x)[: program.cones.linear]
    violations = np.concatenate([np.abs(slack[: cones.zero]), -slack[cones.zero :]])
    worst = violations.max(initial=0)
    if not _ROW_ROUNDING < worst <= TARGET_ACCURACY:
        return answer
    own = largest_in_rows(program.A, np.where(program.columns.declared, 0.0, 1.0))[: cones.linear]
    if not (always or worst > TARGET_ACCURACY * own[own > 0].min(initial=1)):
        return answer
    rows = np.flatnonzero(violations > -_POLISH_RADIUS * worst)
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
    if (
        result.point is None
        or result.outcome != cp.OPTIMAL
        or np.abs(result.point.x).max() > _POLISH_RADIUS
    ):
        return answer
    point = Point(x + scaling.original(result.point).x, z)
    violation = measure_errors(program, point, answer.radii, answer.deltas).violation
    return replace(answer, point=point, errors=answer.errors._replace(violation=violation))


@dataclass(frozen=True)
class _Stage:
    """An answer, and the program in the step from it, less the forces of the `held` rows.

    It is updated and not formed anew, which would bring back the rounding of the heavy terms.
    `forces` are the duals that have not been cancelled.
    """

    answer: Answer
    program: ConicProgram
    fixed: Bools
    pinned: Bools
    duals: Floats


def refine_in_stages(answer: Answer) -> Answer:
    """Refine for as long as it pays."""
    program, (x, z) = answer.scaling.program, answer.point
    equalities = np.arange(z.size) < program.cones.zero
    stage = _Stage(answer, program.centered(x), equalities, np.zeros(z.size, dtype=bool), z)
    for _ in range(_MAX_STAGES):
        if stage.answer.finest_gap <= TARGET_ACCURACY or not np.isfinite(stage.answer.gap):
            break
        large = stage.fixed | _rows_to_fix(stage)
        for fixed in [large, stage.fixed][: 1 + (large != stage.fixed).any()]:
            found = _next_stage(stage, fixed)
            if found is not None and _is_better(found.answer, old := stage.answer):
                # Rounding would choose among the optima, as in an exact fit.
                if (
                    old.gap <= TARGET_ACCURACY
                    and found.answer.rounding > old.scales.finest / _LARGE_PER_UNIT
                ):
                    return replace(old, scales=old.scales._replace(finest=old.scales.required))
                stage = found
                break
        else:
            break
    return stage.answer


def _is_better(new: Answer, old: Answer) -> bool:
    return new.finest_gap < old.finest_gap / 3 and new.errors.violation <= max(
        old.errors.violation, TARGET_ACCURACY
    )


def _next_unit(answer: Answer) -> float:
    return min(max(answer.scales.finest, _UNIT_PER_GAP * answer.errors.gap), answer.unit)


def _rows_to_fix(stage: _Stage) -> Bools:
    """The cones whose forces are both resolved and too heavy to stay."""
    answer, cones = stage.answer, stage.program.cones
    duals, slack = cones.sum(np.abs(stage.duals)), cones.sum(np.abs(stage.program.b))
    large = duals > max(_MIN_DUAL_PER_GAP * answer.errors.gap, _LARGE_PER_UNIT * _next_unit(answer))
    is_tight = duals / answer.unit > _ACTIVE_RATIO * slack
    # A curved cone is held where it is, so the terms of its own level must have converged.
    converged = (
        max(answer.errors.gap / answer.scales.value, answer.errors.violation) <= TARGET_ACCURACY
    )
    is_linear = np.arange(slack.size) < cones.linear
    return np.asarray(large & np.where(is_linear, is_tight, converged | (slack < _APEX_TOLERANCE)))


def _next_stage(stage: _Stage, fixed: Bools) -> _Stage | None:
    answer, before, unit = stage.answer, stage.program, _next_unit(stage.answer)
    cones, cancelled = before.cones, np.where(fixed, stage.duals, 0)
    is_linear = np.arange(fixed.size) < cones.linear
    on_boundary = (
        fixed & ~stage.fixed & ~is_linear & (cones.sum(np.abs(before.b)) >= _APEX_TOLERANCE)
    )
    pinned = stage.pinned | on_boundary
    # With a curved cone held where it is, the other rows cannot be sure to reach a slack of 0.
    b = np.where(fixed, 0, cones.nearby_point(before.b)) if pinned.any() else before.b
    program = replace(before, c=before.c + before.A.T @ cancelled, b=b)

    restricted, order = program.with_equalities(fixed)
    curvatures = np.maximum(program.P.diagonal(), _LARGE_PER_UNIT * unit)
    scaling = Scaling(restricted, np.sqrt(_LARGE_PER_UNIT * unit / curvatures))
    result = drivers.run(
        scaling.program,
        unit,
        answer.solver,
        np.where(program.columns.declared, _PROXIMAL_WEIGHT, 0),
    )
    if result.point is None or result.outcome in (cp.INFEASIBLE, cp.UNBOUNDED):
        return None
    step, duals = scaling.original(result.point), np.zeros(fixed.size)
    errors, duals[order] = measure_errors(restricted, step, answer.radii, answer.deltas), step.z

    # A held row that would rather come loose was held in error.
    fixed_duals = np.where(fixed, answer.point.z, 0)
    wrong_sign = cones.sum(np.where(is_linear, -duals, 2 * np.abs(duals)) - np.abs(fixed_duals))
    wrong_sign[: cones.zero] = 0
    sign_error = np.maximum(wrong_sign, 0)[fixed & ~pinned].sum()
    residuals = np.maximum(np.abs(program.slack(step.x)) - _ROW_ROUNDING, 0)
    deltas = np.abs(step.x)
    terms = np.abs(before.c) + abs(before.P) @ deltas + abs(before.A).T @ np.abs(cancelled)
    current_gap = max(answer.errors.gap / answer.scales.value, answer.errors.violation)
    refined = replace(
        answer,
        point=Point(answer.point.x + step.x, fixed_duals + duals),
        errors=errors._replace(
            gap=errors.gap + sign_error, suboptimality=errors.suboptimality + sign_error
        ),
        unit=unit,
        violation_gain=0.0 if pinned.any() else float(np.abs(fixed_duals) @ residuals),
        prior_gap=max(answer.prior_gap, current_gap * on_boundary.any()),
        rounding=max(answer.rounding, np.finfo(float).eps * terms @ deltas),
    )
    return _Stage(refined, program.centered(step.x), fixed, pinned, duals)

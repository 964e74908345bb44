"""An approximate solution of a conic program with its error bounds, and two ways to improve it.

`polished` removes small violations of the linear constraints by a projection.

`refine_in_stages` handles objectives whose terms differ by many orders of magnitude, where one
solve resolves only the largest. Constraints with large duals are fixed as equalities, and their
Lagrangian term is added to the objective: c becomes ``c + A'z``, with z zero on the other rows.
This cancels the large part of the gradient and does not move the optimum. The program that remains
is solved at a smaller scale, and may need another such stage.
"""

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._cvxpy.conic_form import Cones, ConicProgram, Point, largest_in_rows
from cvxchoquet._input.types import Bools, Floats
from cvxchoquet._solving.conic import drivers
from cvxchoquet._solving.conic.gap import Errors, GapScales, measure_errors
from cvxchoquet._solving.conic.scaling import ProgramScaling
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
    """What is known or estimated about a program before it is solved.

    Attributes
    ----------
    guesses
        Estimates of the columns' sizes, to be tried in turn for scaling.
    min_radii
        For each column, the smallest radius over which the gap must hold.
    reducible_loss
        In the objective's units, or None if it has no losses.
    is_bounded
        Whether the objective is known to be bounded below.
    unit
        The number by which the objective is divided for the solver. By default, `objective_unit`.
    has_constants
        Whether the objective's value is meaningful. It is not after a shift of the origin has
        dropped its constants.
    """

    guesses: list[Floats]
    min_radii: Floats
    reducible_loss: float | None = None
    is_bounded: bool = False
    unit: float | None = None
    has_constants: bool = True


@dataclass(frozen=True)
class Answer:
    """A primal-dual point of ``scaling.program``, with its error bounds.

    Attributes
    ----------
    radii, deltas
        As from `deltas_and_radii`, but in the scaled columns.
    solver, unit
        The solver and the objective's unit in the last solve.
    prior_gap
        A relative gap that later solves cannot reduce: that of a stage after which nonlinear cones
        were fixed, or that of the choice of integers.
    rounding
        A bound on the objective's rounding error from cancelling large duals.
    violation_gain
        A bound on how much violations of the fixed rows have lowered the objective.
    """

    scaling: ProgramScaling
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
        """The relative gap, or the scaled constraint violation if that is larger.

        `rounding` perturbs the gradient, which has only a second-order effect on the optimal value.
        So it counts squared.
        """
        required = self.scales.required
        own = self.errors.suboptimality / required + (self.rounding / required) ** 2
        own += self.violation_gain / max(self.scales.value, required)
        return max(own, self.prior_gap, self.errors.violation) if np.isfinite(own) else np.inf

    @property
    def finest_gap(self) -> float:
        """The gap relative to the smallest term of the objective. It is at least `gap`."""
        return max(
            self.gap, self.errors.gap / self.scales.finest, self.violation_gain / self.scales.value
        )

    def tight_rows(self, ratio: float) -> Bools:
        """A mask of the equalities, and of the cones whose dual exceeds `ratio` times the slack."""
        program = self.scaling.program
        cones, slack = program.cones, np.abs(program.slack(self.point.x))
        tight = cones.sum(np.abs(self.point.z)) / self.unit > ratio * cones.sum(slack)
        tight[: cones.zero] = True
        return np.asarray(tight)

    def original(self) -> Point:
        """The unscaled point, with the duals of inactive linear rows set to exactly 0.

        An interior-point method leaves small positive duals on those rows.
        """
        slack = ~self.tight_rows(_INACTIVE_RATIO)
        slack[self.scaling.program.cones.linear :] = False
        return self.scaling.original(Point(self.point.x, np.where(slack, 0, self.point.z)))


def polished(answer: Answer, always: bool) -> Answer:
    """Project the point onto the linear constraints, if it violates them slightly.

    Unless `always` is set, this is done only if the worst violation is significant beside the
    auxiliary coefficients of some row. If the projection fails, the answer is returned unchanged.
    """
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
    # Linearly dependent rows may disagree in their last digit, so inequalities get a margin.
    margins = np.where(rows < cones.zero, 0, np.finfo(float).eps / 2)
    near = replace(
        program,
        P=sp.eye_array(x.size, format="csc"),
        c=np.zeros(x.size),
        A=sp.csc_array(program.A[rows]),
        b=slack[rows] + margins,
        cones=Cones(cones.zero, rows.size - cones.zero),
    )
    scaling = ProgramScaling(near, np.full(x.size, worst))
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
    """The state of `refine_in_stages` after one solve.

    Attributes
    ----------
    program
        The scaled program centered at the answer, with the duals of the fixed rows cancelled. It is
        updated from the previous stage, because forming it anew would bring back the rounding error
        of the large terms.
    fixed
        A mask of the rows that are fixed as equalities.
    pinned
        A mask of the fixed rows that belong to a nonlinear cone away from its apex.
    duals
        The part of the duals that has not been cancelled yet.
    """

    answer: Answer
    program: ConicProgram
    fixed: Bools
    pinned: Bools
    duals: Floats


def refine_in_stages(answer: Answer) -> Answer:
    """Refine until the target accuracy is reached, or a stage fails to cut the gap to a third.

    Each stage first tries to fix more rows, and then tries with only those that are already fixed.
    """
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
                # Rounding error would decide among the optima, as in an exact fit, so stop here.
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
    """A mask of the active cones whose duals are accurate, and too large for the next stage."""
    answer, cones = stage.answer, stage.program.cones
    duals, slack = cones.sum(np.abs(stage.duals)), cones.sum(np.abs(stage.program.b))
    large = duals > max(_MIN_DUAL_PER_GAP * answer.errors.gap, _LARGE_PER_UNIT * _next_unit(answer))
    is_tight = duals / answer.unit > _ACTIVE_RATIO * slack
    # A nonlinear cone is fixed at its current slack, so the current stage must have converged.
    converged = (
        max(answer.errors.gap / answer.scales.value, answer.errors.violation) <= TARGET_ACCURACY
    )
    is_linear = np.arange(slack.size) < cones.linear
    return np.asarray(large & np.where(is_linear, is_tight, converged | (slack < _APEX_TOLERANCE)))


def _next_stage(stage: _Stage, fixed: Bools) -> _Stage | None:
    """Solve for a correction with these rows fixed as equalities. None if the solve fails."""
    answer, before, unit = stage.answer, stage.program, _next_unit(stage.answer)
    cones, cancelled = before.cones, np.where(fixed, stage.duals, 0)
    is_linear = np.arange(fixed.size) < cones.linear
    on_boundary = (
        fixed & ~stage.fixed & ~is_linear & (cones.sum(np.abs(before.b)) >= _APEX_TOLERANCE)
    )
    pinned = stage.pinned | on_boundary
    # With a cone pinned, a correction may be unable to remove the violations of other rows. So the
    # slack is moved into the cones, which makes a step of 0 feasible.
    b = np.where(fixed, 0, cones.nearby_point(before.b)) if pinned.any() else before.b
    program = replace(before, c=before.c + before.A.T @ cancelled, b=b)

    restricted, order = program.with_equalities(fixed)
    curvatures = np.maximum(program.P.diagonal(), _LARGE_PER_UNIT * unit)
    scaling = ProgramScaling(restricted, np.sqrt(_LARGE_PER_UNIT * unit / curvatures))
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

    # If the total dual of a fixed row has the wrong sign, fixing it was an error, which is added to
    # the gap.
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

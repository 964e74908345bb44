"""An active-set method for the absolute loss, the quantile loss, and Huber's with a tiny delta.

These losses are linear on both sides of a kink at a residual of 0, and at the optimum only a few
rows are usually near it.

1. `Smoothing` approaches the optimum by Newton's method on smoothed losses of decreasing width.
2. The rows nearest the kink form the active set. The solver minimizes a `Relaxation`, in which
   every other row's loss is replaced by a tangent.
3. The relaxation is a lower bound, so its error at the solution bounds the suboptimality, and is
   added to the gap. If that error is too large, the active set grows and step 2 is repeated.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, Self, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.limits import MAX_MATRIX_ENTRIES
from cvxchoquet._cvxpy.trees import Summand
from cvxchoquet._cvxpy.values import Snapshot, is_discrete, number_of
from cvxchoquet._errors import UnboundedError
from cvxchoquet._input.types import Bools, Floats, Ints, Matrix
from cvxchoquet._modeling.losses.checked import Kink
from cvxchoquet._solving.line_search import backtrack
from cvxchoquet._solving.prepare.loss_term import RowBlock, StackedLoss
from cvxchoquet._solving.prepare.objective import Expansion, SplitObjective
from cvxchoquet._solving.prepare.preconditioner import Preconditioner
from cvxchoquet._solving.program import remove_rounding
from cvxchoquet._solving.routes.base import NotConvergedError, Optimum, Route

# The minimum size of the active set.
_MIN_ACTIVE_ROWS = 200
# The minimum size of the active set, for each unknown.
_ACTIVE_ROWS_PER_UNKNOWN = 2
# The route is used if the data have at least this many times the rows of the active set.
_MIN_ROWS_PER_ACTIVE_ROW = 8
# With fewer rows for each unknown in the quadratic zone of Huber's loss, Newton's method is slow.
_MIN_CURVED_FOR_NEWTON = 1 / 8
# The largest error of the relaxation at its solution, relative to the reducible loss.
_MAX_RELAXATION_ERROR = 1e-7
# The largest part of that error from rows outside the active set. Groups are allowed more, since
# they may hold rows that no smoothing separates.
_MAX_TANGENT_ERROR = 1e-10
# A residual within this fraction of the predictions' spread lies on the kink.
_KINK_TOLERANCE = 1e-6

# Each smoothing stage covers this fraction of the rows of the stage before. A stage ends once a
# step changes the predictions by at most this fraction of its width.
_SHRINK_FACTOR = 1 / 8
# The last stage aims at this fraction of the active set, which leaves room for its error.
_FINAL_SMOOTHED_FRACTION = 1 / 4
# The smallest smoothing width, as a fraction of the predictions' spread.
_MIN_WIDTH = 1e-7
# The most Newton steps in one smoothing stage.
_MAX_STEPS_PER_STAGE = 12
# The most step sizes that a line search tries.
_MAX_TRIALS = 30
# The fraction of the mean curvature that is added to all rows, because those in the quadratic zone
# may not determine every unknown.
_DAMPING = 0.01


@dataclass(frozen=True, eq=False)
class Relaxation:
    """A lower bound on a loss with a kink, which has few nonlinear terms.

    A row outside the active set contributes a tangent of its loss. The active rows are grouped, and
    a group contributes the loss of its weighted mean residual, which is a lower bound by Jensen's
    inequality. Both are exact while the rows stay on one linear piece. Most groups are single rows,
    but duplicate rows or zeros in the target can put most of the data on the kink.

    Attributes
    ----------
    residuals, slopes
        Each row's residual at the reference point, and the slope of its tangent.
    is_near
        A mask of the active set.
    count
        The active rows are split by their residuals into at most this many ranges.
    labels
        Rows with different labels are never in one group, even if they are in the same range.
    """

    loss: StackedLoss
    residuals: Floats
    slopes: Floats
    is_near: Bools
    count: int
    labels: Ints

    @classmethod
    def around(cls, loss: StackedLoss, residuals: Floats, smoothed: Kink, count: int) -> Self:
        """Activate the `count` distinct residuals nearest 0, and all in the smoothed zone."""
        distances, labels = np.abs(residuals), np.zeros(residuals.size, dtype=np.int64)
        is_near = distances <= max(_width_for(distances, count), smoothed.width)
        return cls(loss, residuals, smoothed.slopes(residuals), is_near, count, labels)

    @classmethod
    def row_by_row(cls, loss: StackedLoss, residuals: Floats, is_near: Bools) -> Self:
        """A relaxation with one group for each active row, and tangents of the unsmoothed loss."""
        slopes = cast(Kink, loss.loss.kink).slopes(residuals)
        return cls(loss, residuals, slopes, is_near, 1, np.arange(residuals.size))

    def widened(self, moved: Floats) -> Self:
        """A tighter relaxation, given the residuals `moved` at the solution of this one.

        It activates more rows near the kink, and the first of those that crossed it. Groups are
        split by the sign of the new residuals. Distances to the kink are divided by the leverage,
        so that the few rows of a rare category are included too.
        """
        distances, count = np.abs(self.residuals), 2 * self.count
        relative = distances / np.maximum(self.loss.rows.leverages, np.finfo(float).eps)
        is_near = self.is_near | (relative <= _width_for(relative, count // 2))
        crossed = np.flatnonzero(~is_near & (self.error_by_row(moved) > 0))
        if crossed.size:  # take the rows that cross first on the way to the new solution
            fractions = distances[crossed] / (distances[crossed] + np.abs(moved[crossed]))
            is_near[crossed[fractions <= _width_for(fractions, count // 4)]] = True
        return replace(self, is_near=is_near, count=count, labels=2 * self.labels + (moved > 0))

    @property
    def size(self) -> int:
        """The number of groups."""
        return self._weights.size

    def rest_of(self, split: SplitObjective) -> list[Summand]:
        """The objective's rest with this relaxation in place of the loss, up to a constant."""
        loss, kink, rows, means = self.loss, self._kink, self._rows, self._means
        derivatives = loss.row_weights * self.slopes
        derivatives[rows] = 0
        gradient = sum(block @ derivatives[own] for own, block in loss.rows.blocks())
        design = sum(means[:, own] @ block.T for own, block in loss.rows.blocks_of(rows))
        stacked = cp.hstack([cp.vec(variable, order="F") for variable in split.layout.variables])
        offsets = means @ (loss.rows.constant_at(rows) - loss.loss.y[rows])
        residuals = cp.Constant(sp.csr_array(design)) @ stacked + offsets
        if kink.width:
            losses = loss.loss.methods.expression(residuals, np.zeros(self.size))
        else:
            losses = cp.maximum(kink.lower * residuals, kink.upper * residuals)
        own = Summand(1.0, self._weights @ losses), Summand(1.0, gradient @ stacked)
        return [*(part for part in split.rest if part is not loss.summand), *own]

    def error_by_row(self, residuals: Floats) -> Floats:
        """How far each row's weighted loss is above the relaxation, at these residuals."""
        slopes = self.slopes.copy()
        slopes[self._rows] = self._kink.slopes(self._means @ residuals[self._rows])[self._groups]
        return self.loss.row_weights * self._kink.fenchel_gap(residuals, slopes)

    @property
    def _kink(self) -> Kink:
        return cast(Kink, self.loss.loss.kink)

    @cached_property
    def _rows(self) -> Ints:
        return np.flatnonzero(self.is_near)

    @cached_property
    def _groups(self) -> Ints:
        """The group index of each active row."""
        distinct, ranks = np.unique(self.residuals[self._rows], return_inverse=True)
        runs = ranks * min(self.count, distinct.size) // distinct.size
        return np.unique(self.count * self.labels[self._rows] + runs, return_inverse=True)[1]

    @cached_property
    def _weights(self) -> Floats:
        return np.asarray(np.bincount(self._groups, self.loss.row_weights[self._rows]), float)

    @cached_property
    def _means(self) -> Matrix:
        """The matrix of shape (groups, active rows) that takes each group's weighted mean."""
        totals = np.where(self._weights > 0, self._weights, 1)[self._groups]
        fractions = self.loss.row_weights[self._rows] / totals
        return sp.csc_array((fractions, self._groups, np.arange(self._rows.size + 1)))


class Smoothing:
    """A continuation method: damped Newton steps on the loss, with less smoothing in each stage.

    The kink is replaced by a parabola for residuals within a width of 0, as in Huber's loss. After
    `run`, the variables are at a feasible point, and `residuals` holds the residuals there.
    """

    residuals: Floats

    def __init__(self, route: Route, preconditioner: Preconditioner, loss: StackedLoss) -> None:
        self._route, self._preconditioner, self._loss = route, preconditioner, loss
        self._split = split = preconditioner.split
        self._goal = preconditioner.goal([part for part in split.rest if part is not loss.summand])

    def run(self, final_count: int) -> Kink:
        """Shrink the width until it covers about `final_count` rows, or reaches its minimum.

        Returns the last smoothed loss.
        """
        preconditioner, split, loss = self._preconditioner, self._split, self._loss
        x, losses = preconditioner.start, [*split.losses, loss.surrogate()]
        model = preconditioner.expand(x, losses, curvature=False, stride=split.stride)
        self._solve_model(x, model._replace(hessian=preconditioner.hessian))
        kink = cast(Kink, loss.loss.kink)
        narrowest = max(kink.width, _MIN_WIDTH * loss.robust_spread)
        self._read_rows(split.stride)
        width, count = float(np.median(np.abs(self.residuals))), loss.rows.size // 2
        while True:
            kink = kink._replace(width=max(width, narrowest))
            # A subsample is used as long as enough of its rows are in the quadratic zone.
            is_wide = _SHRINK_FACTOR * count > final_count * split.stride and width > narrowest
            if (stride := split.stride if is_wide else 1) != self._stride:
                self._read_rows(stride)
            self._route.solver.progress.say(f"smoothing the loss over {count:,} rows")
            for _ in range(_MAX_STEPS_PER_STAGE):
                if self._newton_step(kink) <= _SHRINK_FACTOR * kink.width:
                    break
            distances = np.abs(self.residuals)
            within = np.unique(distances[distances <= kink.width]).size * self._stride
            if self._stride == 1 and (within <= 3 * final_count or width <= narrowest):
                return kink
            count = max(int(within * _SHRINK_FACTOR), final_count)
            # If many rows lie on the kink, their residuals stay proportional to the width and
            # would keep it from shrinking. So it is at least halved.
            width = _width_for(distances, count // self._stride + 1)
            width = float(np.clip(width, _SHRINK_FACTOR**2 * kink.width, kink.width / 2))

    def _read_rows(self, stride: int) -> None:
        """Switch to every `stride`-th row, compute the residuals, and reset the gradient."""
        loss, self._stride = self._loss, stride
        self.residuals = loss.rows.at(self._split.layout.read(), stride) - loss.loss.y[::stride]
        self._weights = stride * loss.row_weights[::stride]
        self._derivatives = np.zeros(self.residuals.size)
        self._gradient: Any = 0.0

    def _newton_step(self, kink: Kink) -> float:
        """Take a step that does not raise the objective. Return the RMS change of predictions."""
        preconditioner, layout = self._preconditioner, self._split.layout
        x, here = layout.read(), Snapshot(self._route.program.variables)
        before = self._objective(kink, self.residuals)
        _, gradient, hessian = preconditioner.expand(x, self._split.losses)
        hessian += self._update_derivatives(kink)
        self._solve_model(x, Expansion(0.0, gradient + self._gradient, hessian))
        there = Snapshot(self._route.program.variables)
        move = self._loss.rows.times(layout.read() - x, self._stride)

        def is_acceptable(t: float) -> bool:
            here.blend(there, t)
            return self._objective(kink, self.residuals + t * move) <= before

        if step_size := backtrack(is_acceptable, _MAX_TRIALS):
            move *= step_size
            self.residuals = self.residuals + move
            return float(np.sqrt(np.mean(move**2)))
        here.restore()
        return 0.0

    def _update_derivatives(self, kink: Kink) -> Floats:
        """Update the gradient, and return the damped Hessian.

        Only the rows in the quadratic zone, and those whose derivative has changed, are read.
        """
        derivatives = self._weights * kink.slopes(self.residuals)
        is_near = np.abs(self.residuals) <= kink.width
        rows = np.flatnonzero(is_near | (derivatives != self._derivatives))
        changes = derivatives[rows] - self._derivatives[rows]
        curvatures = kink.curvature * self._weights[rows] * is_near[rows]
        _, change, hessian = self._preconditioner.sum_blocks(
            RowBlock(design, 0.0, changes[own], curvatures[own])
            for own, design in self._loss.rows.blocks_of(self._stride * rows)
        )
        self._derivatives, self._gradient = derivatives, self._gradient + change
        mean = is_near.mean() * kink.curvature / self._loss.profile.curvature
        return np.asarray(hessian + _DAMPING * max(mean, 1) * self._preconditioner.hessian)

    def _objective(self, kink: Kink, residuals: Floats) -> float:
        split = self._split
        smooth = split.expand(split.layout.read(), split.losses, curvature=False).value
        with np.errstate(all="ignore"):
            rest = number_of(self._goal.objective) * self._preconditioner.scale
        return float(np.sum(self._weights * kink.values(residuals))) + smooth + rest

    def _solve_model(self, x: Floats, model: Expansion) -> None:
        route = self._route
        route.feasible_set.minimize(self._goal, route.solver, self._preconditioner.step(x, model))
        if len(self._split.rest) > 1:  # a penalty may be undefined just outside the feasible set
            remove_rounding(route.program)


def _width_for(distances: Floats, count: int) -> float:
    """The `count`-th smallest distinct distance, or the largest if there are fewer."""
    return float(np.unique(distances)[:count][-1])


class KinkRoute(Route):
    """The active-set method, for one long loss with a kink and otherwise only quadratic losses."""

    # The route accepts a loss if its expected number of rows in the quadratic zone, for each
    # unknown, is in this half-open range. That number is 0 for the absolute and quantile losses.
    _curved_rows_range: ClassVar[tuple[float, float]] = (0, _MIN_CURVED_FOR_NEWTON)

    def accepts(self, objective: SplitObjective) -> bool:
        loss = self._longest_kinked(objective)
        return (
            loss is not None
            and loss.rows.size >= _MIN_ROWS_PER_ACTIVE_ROW * _active_set_size(objective)
            and _is_within_limit(objective, loss, _active_set_size(objective))
            and objective.without_derivatives(loss).is_quadratic
            and not any(map(is_discrete, self.program.variables))
        )

    def replaced_terms(self, objective: SplitObjective) -> list[Summand]:
        return [cast(StackedLoss, self._longest_kinked(objective)).summand]

    def solve(self, preconditioner: Preconditioner, start: Floats | None) -> Optimum:
        loss = cast(StackedLoss, self._longest_kinked(preconditioner.split))
        split, kink = preconditioner.split.without_derivatives(loss), cast(Kink, loss.loss.kink)
        preconditioner, count = replace(preconditioner, split=split), _active_set_size(split)
        smoothing = Smoothing(self, preconditioner, loss)
        smoothed = smoothing.run(int(_FINAL_SMOOTHED_FRACTION * count))
        residuals = smoothing.residuals
        if np.unique(residuals[np.abs(residuals) < kink.width]).size > count:
            raise _too_many_near_kink()
        return self._solve_from(Relaxation.around(loss, residuals, smoothed, count), preconditioner)

    def _solve_from(self, relaxation: Relaxation, preconditioner: Preconditioner) -> Optimum:
        """Solve ever tighter relaxations, until one is accurate at its own solution."""
        split, loss = preconditioner.split, relaxation.loss
        x, near = split.layout.read(), Snapshot(self.program.variables)
        model = preconditioner.expand(x, split.losses)
        step = preconditioner.step(x, model)
        damped = replace(step, hessian=model.hessian + _DAMPING**2 * preconditioner.hessian)
        while 2 * relaxation.count <= loss.rows.size and _is_within_limit(
            split, loss, relaxation.size
        ):
            self.solver.progress.say(f"solving with {self.solver.name} on {relaxation.size:,} rows")
            goal = preconditioner.goal(rest := relaxation.rest_of(split))
            try:
                solution = self.feasible_set.minimize(goal, self.solver, step)
            except UnboundedError:
                # This happens if no row of a rare category is active. A damped solve shows which
                # rows would cross the kink.
                self.feasible_set.minimize(goal, self.solver, damped)
                solution = None
            moved = loss.rows.at(split.layout.read()) - loss.loss.y
            if solution:
                errors = (
                    relaxation.error_by_row(moved)
                    / preconditioner.scale
                    / (preconditioner.reducible_loss() or 1)
                )
                gap, tangent_error = float(errors.sum()), errors[~relaxation.is_near].sum()
                if gap <= _MAX_RELAXATION_ERROR and tangent_error <= _MAX_TANGENT_ERROR:
                    solution = solution._replace(gap=solution.gap + gap)
                    relaxations = chain(
                        _relaxation_at_optimum(split, loss, moved, relaxation.size), [rest]
                    )
                    return Optimum(preconditioner, solution, relaxations=relaxations)
            relaxation = relaxation.widened(moved)
        near.restore()
        raise _too_many_near_kink()

    def _longest_kinked(self, split: SplitObjective) -> StackedLoss | None:
        """The loss with the most rows among those that this route accepts."""
        low, high = (limit * split.layout.size for limit in self._curved_rows_range)
        kinked = (
            loss
            for loss in split.all_losses
            if (kink := loss.loss.kink)
            and low <= loss.rows.size * kink.width / loss.robust_spread < high
        )
        return max(kinked, key=lambda loss: loss.rows.size, default=None)


class WideKinkRoute(KinkRoute):
    """The same method for a wider Huber loss, tried only if Newton's method does not converge."""

    _curved_rows_range = (_MIN_CURVED_FOR_NEWTON, 1)


def _too_many_near_kink() -> NotConvergedError:
    return NotConvergedError(
        "Too many rows lie near the loss's kink to leave any out. Try a wide HuberLoss.",
        "not converged",
    )


def _relaxation_at_optimum(
    split: SplitObjective, loss: StackedLoss, residuals: Floats, most: int
) -> Iterator[list[Summand]]:
    """A small relaxation for the tie-break, in which only the rows on the kink are active.

    It suffices if the optimum is unique. It is yielded only if it has fewer than `most` rows.
    """
    kink = cast(Kink, loss.loss.kink)
    is_on = np.abs(residuals) <= kink.width + _KINK_TOLERANCE * loss.robust_spread
    if 0 < is_on.sum() < most:
        yield Relaxation.row_by_row(loss, residuals, is_on).rest_of(split)


def _is_within_limit(split: SplitObjective, loss: StackedLoss, rows: int) -> bool:
    return loss.rows.is_sparse or rows * split.layout.size <= MAX_MATRIX_ENTRIES


def _active_set_size(split: SplitObjective) -> int:
    return max(_MIN_ACTIVE_ROWS, _ACTIVE_ROWS_PER_UNKNOWN * split.layout.size)

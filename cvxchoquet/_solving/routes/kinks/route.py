"""Smoothing finds the rows near the kink, and a relaxation around them gives the optimum.

The objective is at most what the relaxation misses above the optimum.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import ClassVar, cast

import numpy as np

from cvxchoquet._capacity.limits import MAX_MATRIX_ENTRIES
from cvxchoquet._cvxpy.summands import Summand
from cvxchoquet._cvxpy.values import Snapshot, is_discrete
from cvxchoquet._errors import UnboundedError
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.losses.kink import Kink
from cvxchoquet._solving.prepare.loss_term import LossTerm
from cvxchoquet._solving.prepare.objective import SplitObjective
from cvxchoquet._solving.prepare.preconditioner import Preconditioner
from cvxchoquet._solving.routes.base import NotConvergedError, Optimum, Route
from cvxchoquet._solving.routes.kinks.relaxation import Relaxation
from cvxchoquet._solving.routes.kinks.smoothing import DAMPING, Smoothing

# The solver gets at least so many rows, and so many an unknown. It pays from some times as many.
_LEAST_ROWS, _ROWS_PER_UNKNOWN, _PAYS_FROM = 200, 2, 8
# The last smoothing is over this share of them, which leaves the others room for its error.
_SMOOTHED_SHARE = 1 / 4
# With fewer curved rows an unknown than this, Newton's method makes little headway.
_FEW_CURVED = 1 / 8
# As shares of what a fit can remove. A group may hold rows that no smoothing tells apart.
_MISSED, _MISSED_BY_TANGENTS = 1e-7, 1e-10
# As a share of the predictions' spread.
_ON_KINK = 1e-6


class KinkRoute(Route):
    # Huber's loss is taken if it is expected to curve on so many rows an unknown.
    _curved_rows: ClassVar[tuple[float, float]] = (0, _FEW_CURVED)

    def accepts(self, objective: SplitObjective) -> bool:
        loss = self._longest_kinked(objective)
        return (
            loss is not None
            and loss.rows.size >= _PAYS_FROM * _exact_count(objective)
            and _is_within_limit(objective, loss, _exact_count(objective))
            and objective.without_derivatives(loss).is_quadratic
            and not any(map(is_discrete, self.program.variables))
        )

    def handles(self, objective: SplitObjective) -> list[Summand]:
        return [cast(LossTerm, self._longest_kinked(objective)).summand]

    def solve(self, preconditioner: Preconditioner, start: Floats | None) -> Optimum:
        loss = cast(LossTerm, self._longest_kinked(preconditioner.split))
        split, kink = preconditioner.split.without_derivatives(loss), cast(Kink, loss.loss.kink)
        preconditioner, count = replace(preconditioner, split=split), _exact_count(split)
        smoothing = Smoothing(self, preconditioner, loss)
        smoothed = smoothing.run(int(_SMOOTHED_SHARE * count))
        residuals = smoothing.residuals
        if np.unique(residuals[np.abs(residuals) < kink.width]).size > count:
            raise _crowded()
        return self._solve_from(Relaxation.around(loss, residuals, smoothed, count), preconditioner)

    def _solve_from(self, relaxation: Relaxation, preconditioner: Preconditioner) -> Optimum:
        split, loss = preconditioner.split, relaxation.loss
        x, near = split.layout.read(), Snapshot(self.program.variables)
        model = preconditioner.expand(x, split.losses)
        step = preconditioner.step(x, model)
        damped = replace(step, hessian=model.hessian + DAMPING**2 * preconditioner.hessian)
        while 2 * relaxation.count <= loss.rows.size and _is_within_limit(
            split, loss, relaxation.size
        ):
            self.solver.progress.say(f"solving with {self.solver.name} on {relaxation.size:,} rows")
            goal = preconditioner.goal(rest := relaxation.rest_of(split))
            try:
                solution = self.feasible_set.minimize(goal, self.solver, step)
            except UnboundedError:  # as when no row of a rare level is near: see which would cross
                self.feasible_set.minimize(goal, self.solver, damped)
                solution = None
            moved = loss.rows.at(split.layout.read()) - loss.loss.y
            if solution:
                missed = (
                    relaxation.missed(moved) / preconditioner.scale / (preconditioner.part() or 1)
                )
                gap, by_tangents = float(missed.sum()), missed[~relaxation.is_near].sum()
                if gap <= _MISSED and by_tangents <= _MISSED_BY_TANGENTS:
                    solution = solution._replace(gap=solution.gap + gap)
                    relaxations = chain(_at_optimum(split, loss, moved, relaxation.size), [rest])
                    return Optimum(preconditioner, solution, relaxations=relaxations)
            relaxation = relaxation.widened(moved)
        near.restore()
        raise _crowded()

    def _longest_kinked(self, split: SplitObjective) -> LossTerm | None:
        low, high = (share * split.layout.size for share in self._curved_rows)
        kinked = (
            loss
            for loss in split.all_losses
            if (kink := loss.loss.kink)
            and low <= loss.rows.size * kink.width / loss.ordinary_spread < high
        )
        return max(kinked, key=lambda loss: loss.rows.size, default=None)


class WideKinkRoute(KinkRoute):
    """For a Huber loss on which Newton's method is the quicker, if it converges."""

    _curved_rows = (_FEW_CURVED, 1)


def _crowded() -> NotConvergedError:
    return NotConvergedError(
        "Too many rows lie near the loss's kink to leave any out. Try a wide HuberLoss.",
        "not converged",
    )


def _at_optimum(
    split: SplitObjective, loss: LossTerm, residuals: Floats, most: int
) -> Iterator[list[Summand]]:
    """Unless there is a real tie, the rows on the kink are all that a tie-break needs."""
    kink = cast(Kink, loss.loss.kink)
    is_on = np.abs(residuals) <= kink.width + _ON_KINK * loss.ordinary_spread
    if 0 < is_on.sum() < most:
        yield Relaxation.row_by_row(loss, residuals, is_on).rest_of(split)


def _is_within_limit(split: SplitObjective, loss: LossTerm, rows: int) -> bool:
    return loss.rows.is_sparse or rows * split.layout.size <= MAX_MATRIX_ENTRIES


def _exact_count(split: SplitObjective) -> int:
    return max(_LEAST_ROWS, _ROWS_PER_UNKNOWN * split.layout.size)

"""The absolute, the quantile and a narrow Huber loss, with the solver seeing few rows.

Smoothing finds the rows that lie near the kink. Those go to the solver as they are, and each other
row as a tangent of its loss. So the objective is at most what the tangents miss above the optimum.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.limits import MAX_MATRIX_ENTRIES
from cvxchoquet._cvxpy.summands import Summand
from cvxchoquet._cvxpy.values import Snapshot, is_discrete
from cvxchoquet._errors import UnboundedError
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.losses.kink import Kink
from cvxchoquet._solving.prepare.loss_term import LossTerm
from cvxchoquet._solving.prepare.objective import SplitObjective
from cvxchoquet._solving.prepare.preconditioner import Preconditioner
from cvxchoquet._solving.routes.base import NotConvergedError, Optimum, Route
from cvxchoquet._solving.routes.kinks.smoothing import Smoothing

# The solver gets at least so many rows, and so many an unknown. It pays from some times as many.
_LEAST_ROWS, _ROWS_PER_UNKNOWN, _PAYS_FROM = 200, 2, 8
# The last smoothing is over this share of them, which leaves the others room for its error.
_SMOOTHED_SHARE = 1 / 4
_MAX_ROUNDS = 10
# As a share of what a fit can remove.
_MISSED = 1e-9
# As a share of the predictions' spread.
_ON_KINK = 1e-6


class KinkRoute(Route):
    def accepts(self, objective: SplitObjective) -> bool:
        loss = _longest_kinked(objective)
        return (
            loss is not None
            and loss.rows.size >= _PAYS_FROM * _exact_count(objective)
            and _is_within_limit(objective, loss, _exact_count(objective))
            and objective.without_derivatives(loss).is_quadratic
            and not any(map(is_discrete, self.program.variables))
        )

    def handles(self, objective: SplitObjective) -> list[Summand]:
        return [cast(LossTerm, _longest_kinked(objective)).summand]

    def solve(self, preconditioner: Preconditioner, start: Floats | None) -> Optimum:
        loss = cast(LossTerm, _longest_kinked(preconditioner.split))
        split, kink = preconditioner.split.without_derivatives(loss), cast(Kink, loss.loss.kink)
        preconditioner, count = replace(preconditioner, split=split), _exact_count(split)
        smoothing = Smoothing(self, preconditioner, loss)
        slopes = smoothing.run(int(_SMOOTHED_SHARE * count)).slopes(smoothing.residuals)
        x, distances = split.layout.read(), np.abs(smoothing.residuals)
        near, exact = Snapshot(self.program.variables), _least(distances, count)
        if np.count_nonzero(distances < kink.width) > split.layout.size:
            raise NotConvergedError("The loss curves on enough rows for Newton.", "not converged")
        model = preconditioner.expand(x, split.losses)
        for _ in range(_MAX_ROUNDS):
            self.solver.progress.say(f"solving with {self.solver.name} on {exact.size:,} rows")
            rest = _relaxation(split, loss, slopes, exact)
            goal = preconditioner.goal(rest)
            try:
                step = preconditioner.step(x, model)
                solution = self.feasible_set.minimize(goal, self.solver, step)
            except UnboundedError:
                near.restore()
            else:
                moved = loss.rows.at(split.layout.read()) - loss.loss.y
                missed = loss.row_weights * kink.above_tangents(moved, slopes)
                missed[exact] = 0
                gap = float(missed.sum()) / preconditioner.scale / (goal.part or 1.0)
                if gap <= _MISSED:
                    solution = solution._replace(gap=solution.gap + gap)
                    relaxations = chain(_at_optimum(split, loss, moved, exact.size), [rest])
                    return Optimum(preconditioner, solution, relaxations=relaxations)
                crossed = np.flatnonzero(missed)
                exact = np.union1d(exact, crossed[_least(distances[crossed], count)])
            count *= 2
            exact = np.union1d(exact, _least(distances, count))
            if 2 * exact.size > distances.size or not _is_within_limit(split, loss, exact.size):
                break
        near.restore()
        raise NotConvergedError(
            "Too many rows lie near the loss's kink to leave any out. Try a wide HuberLoss.",
            "not converged",
        )


def _relaxation(
    split: SplitObjective, loss: LossTerm, slopes: Floats, exact: Ints
) -> list[Summand]:
    """The `rest`, with tangents without their constants for all but the `exact` rows."""
    forces, kink = loss.row_weights * slopes, cast(Kink, loss.loss.kink)
    forces[exact] = 0
    gradient = sum(block @ forces[rows] for rows, block in loss.rows.blocks())
    design = sp.vstack([sp.csr_array(block.T) for _, block in loss.rows.blocks_of(exact)], "csr")
    stacked = cp.hstack([cp.vec(variable, order="F") for variable in split.layout.variables])
    residuals = cp.Constant(design) @ stacked + (loss.rows.constant_at(exact) - loss.loss.y[exact])
    if kink.width:
        losses = loss.loss.methods.expression(residuals, np.zeros(exact.size))
    else:
        losses = cp.maximum(kink.lower * residuals, kink.upper * residuals)
    own = Summand(1.0, loss.row_weights[exact] @ losses), Summand(1.0, gradient @ stacked)
    return [*(part for part in split.rest if part is not loss.summand), *own]


def _at_optimum(
    split: SplitObjective, loss: LossTerm, residuals: Floats, most: int
) -> Iterator[list[Summand]]:
    """Unless there is a real tie, the rows on the kink are all that a tie-break needs."""
    kink = cast(Kink, loss.loss.kink)
    exact = np.flatnonzero(np.abs(residuals) <= kink.width + _ON_KINK * loss.ordinary_spread)
    if 0 < exact.size < most:
        yield _relaxation(split, loss, kink.slopes(residuals), exact)


def _is_within_limit(split: SplitObjective, loss: LossTerm, rows: int) -> bool:
    return loss.rows.is_sparse or rows * split.layout.size <= MAX_MATRIX_ENTRIES


def _longest_kinked(split: SplitObjective) -> LossTerm | None:
    """Newton's method is the quicker if it can expect a curved row for each unknown."""
    kinked = (
        loss
        for loss in split.all_losses
        if (kink := loss.loss.kink)
        and loss.rows.size * kink.width < split.layout.size * loss.ordinary_spread
    )
    return max(kinked, key=lambda loss: loss.rows.size, default=None)


def _exact_count(split: SplitObjective) -> int:
    return max(_LEAST_ROWS, _ROWS_PER_UNKNOWN * split.layout.size)


def _least(values: Floats, count: int) -> Ints:
    """Their places, in order."""
    if count >= values.size:
        return np.arange(values.size)
    return np.sort(np.argpartition(values, count)[:count])

"""The absolute and the quantile loss, with the solver seeing few rows.

Newton steps on ever less smoothed losses find the rows that lie near the kink. Those go to the
solver as they are, and each other row as a line below its loss. So the objective is at most what
the lines miss above the optimum.
"""

from dataclasses import dataclass
from typing import Any, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._cvxpy.summands import Summand
from cvxchoquet._cvxpy.values import Snapshot, is_discrete, number_of
from cvxchoquet._errors import UnboundedError
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._solving.prepare.loss_term import LossTerm
from cvxchoquet._solving.prepare.objective import SplitObjective
from cvxchoquet._solving.prepare.preconditioner import Preconditioner
from cvxchoquet._solving.rounding import remove_rounding
from cvxchoquet._solving.routes.base import NotConvergedError, Optimum, Route
from cvxchoquet._solving.subproblem import Goal

# The solver gets at least so many rows, and so many an unknown. It pays from some times as many.
_LEAST_ROWS, _ROWS_PER_UNKNOWN, _PAYS_FROM = 300, 3, 8
# Each stage smooths over this share of the rows of the one before.
_SHRINKING = 1 / 8
_STEPS_PER_STAGE, _MAX_HALVINGS, _MAX_ROUNDS = 12, 30, 10
# The share of the mean curvature that all rows get, as the smoothed ones may not span everything.
_DAMPING = 0.01
# As shares of the predictions' spread and of what a fit can remove.
_NARROWEST, _MISSED = 1e-9, 1e-9


class KinkRoute(Route):
    def accepts(self, objective: SplitObjective) -> bool:
        found = _longest_kinked(objective)
        return (
            found is not None
            and found[1].rows.size >= _PAYS_FROM * _exact_count(objective)
            and objective.is_quadratic
            and not any(map(is_discrete, self.program.variables))
        )

    def handles(self, objective: SplitObjective) -> list[Summand]:
        return [cast(tuple[Summand, LossTerm], _longest_kinked(objective))[0]]

    def solve(self, preconditioner: Preconditioner, start: Floats | None) -> Optimum:
        split = preconditioner.split
        part, loss = cast(tuple[Summand, LossTerm], _longest_kinked(split))
        others = [other for other in split.rest if other is not part]
        smoothed = self._approach(preconditioner, loss, preconditioner.goal(others))
        x, count = split.layout.read(), _exact_count(split)
        near = Snapshot(self.program.variables)
        residuals = loss.rows.at(x) - loss.loss.y
        slopes, exact = smoothed.slopes(residuals), _least(np.abs(residuals), count)
        model = preconditioner.expand(x, split.losses)
        for _ in range(_MAX_ROUNDS):
            self.solver.progress.say(f"solving with {self.solver.name} on {exact.size:,} rows")
            rest = [*others, *_relaxation(split, smoothed, slopes, exact)]
            goal = preconditioner.goal(rest)
            try:
                step = preconditioner.step(x, model)
                solution = self.feasible_set.minimize(goal, self.solver, step)
            except UnboundedError:
                near.restore()
            else:
                moved = loss.rows.at(split.layout.read()) - loss.loss.y
                missed = smoothed.above_lines(moved, slopes)
                missed[exact] = 0
                gap = float(missed.sum()) / preconditioner.scale / (goal.part or 1.0)
                if gap <= _MISSED:
                    solution = solution._replace(gap=solution.gap + gap)
                    return Optimum(preconditioner, solution, relaxed_rest=rest)
                crossed = np.flatnonzero(missed)
                exact = np.union1d(exact, crossed[_least(np.abs(residuals[crossed]), count)])
            count *= 2
            exact = np.union1d(exact, _least(np.abs(residuals), count))
            if 2 * exact.size > residuals.size:
                break
        near.restore()
        raise NotConvergedError(
            "Too many rows lie near the loss's kink to leave any out. Try HuberLoss.",
            "not converged",
        )

    def _approach(self, preconditioner: Preconditioner, loss: LossTerm, goal: Goal) -> "_Smoothed":
        """Leave the variables at a feasible point near the optimum."""
        split, x = preconditioner.split, preconditioner.start
        model = preconditioner.expand(x, [*split.losses, loss.surrogate()], curvature=False)
        self._step(preconditioner, goal, x, model._replace(hessian=preconditioner.hessian))
        residuals = loss.rows.at(split.layout.read()) - loss.loss.y
        count, last = residuals.size // 2, _exact_count(split)
        while True:
            width = np.partition(np.abs(residuals), count)[count]
            smoothed = _Smoothed(loss, max(width, _NARROWEST * loss.ordinary_spread))
            self.solver.progress.say(f"smoothing the loss over {count:,} rows")
            for _ in range(_STEPS_PER_STAGE):
                move = self._descend(preconditioner, goal, smoothed, residuals)
                residuals += move
                if np.sqrt(np.mean(move**2)) <= _SHRINKING * smoothed.width:
                    break
            if count <= last:
                return smoothed
            count = max(int(count * _SHRINKING), last)

    def _descend(
        self, preconditioner: Preconditioner, goal: Goal, smoothed: "_Smoothed", residuals: Floats
    ) -> Floats:
        """One Newton step with a line search, and how it moved the predictions."""
        split, loss = preconditioner.split, smoothed.loss
        x, here = split.layout.read(), Snapshot(self.program.variables)

        def objective(residuals: Floats) -> float:
            smooth = split.expand(split.layout.read(), split.losses, curvature=False).value
            with np.errstate(all="ignore"):
                rest = number_of(goal.objective) * preconditioner.scale
            return smoothed.total(residuals) + smooth + rest

        before = objective(residuals)
        model = preconditioner.expand(x, [*split.losses, smoothed.term()])
        mean = np.mean(np.abs(residuals) <= smoothed.width) * smoothed.curvature
        damping = _DAMPING * max(mean / loss.profile.curvature, 1) * preconditioner.hessian
        self._step(preconditioner, goal, x, model._replace(hessian=model.hessian + damping))
        there, move = Snapshot(self.program.variables), loss.rows.times(split.layout.read() - x)
        for halvings in range(_MAX_HALVINGS):
            here.blend(there, 0.5**halvings)
            if objective(residuals + 0.5**halvings * move) <= before:
                return np.asarray(0.5**halvings * move)
        here.restore()
        return 0 * move

    def _step(self, preconditioner: Preconditioner, goal: Goal, x: Floats, model: Any) -> None:
        self.feasible_set.minimize(goal, self.solver, preconditioner.step(x, model))
        if len(preconditioner.split.rest) > 1:  # a penalty may be undefined just outside
            remove_rounding(self.program)


@dataclass(frozen=True)
class _Smoothed:
    """A kinked loss, with a parabola where the prediction is within `width` of y."""

    loss: LossTerm
    width: float

    @property
    def ends(self) -> tuple[float, float]:
        return cast(tuple[float, float], self.loss.loss.kink)

    @property
    def weights(self) -> Any:
        own = self.loss.loss.weights
        return self.loss.weight * (1.0 if own is None else own)

    @property
    def curvature(self) -> float:
        return (self.ends[1] - self.ends[0]) / (2 * self.width)

    def slopes(self, residuals: Floats) -> Floats:
        return np.asarray((np.mean(self.ends) + self.curvature * residuals).clip(*self.ends))

    def total(self, residuals: Floats) -> float:
        """Up to a constant."""
        inner = residuals.clip(-self.width, self.width)
        values = residuals * self.slopes(residuals) - self.curvature / 2 * inner**2
        return float(np.sum(self.weights * values))

    def above_lines(self, residuals: Floats, slopes: Floats) -> Floats:
        """How far each row's own loss is above the line through the kink with this slope."""
        own = np.where(residuals > 0, self.ends[1], self.ends[0])
        return np.asarray(self.weights * (own - slopes) * residuals)

    def term(self) -> LossTerm:
        """For its derivatives alone."""

        def derivatives(prediction: Floats, y: Floats) -> tuple[Floats, Any]:
            residuals = prediction - y
            return self.slopes(residuals), self.curvature * (np.abs(residuals) <= self.width)

        return self.loss.with_derivatives(derivatives)


def _relaxation(
    split: SplitObjective, smoothed: _Smoothed, slopes: Floats, exact: Ints
) -> list[Summand]:
    """The loss of the `exact` rows, and the others' lines without their constants."""
    loss, weights = smoothed.loss, np.broadcast_to(smoothed.weights, slopes.shape)
    forces, gradient, blocks = weights * slopes, np.zeros(split.layout.size), []
    forces[exact] = 0
    for rows, block in loss.rows.blocks():
        gradient += block @ forces[rows]
        own = exact[slice(*np.searchsorted(exact, [rows.start, rows.stop]))] - rows.start
        blocks.append(sp.csr_array(block[:, own].T))
    stacked = cp.hstack([cp.vec(variable, order="F") for variable in split.layout.variables])
    offsets = np.broadcast_to(loss.rows.constant, slopes.shape)[exact] - loss.loss.y[exact]
    residuals = cp.Constant(sp.vstack(blocks, "csr")) @ stacked + offsets
    losses = cp.maximum(smoothed.ends[0] * residuals, smoothed.ends[1] * residuals)
    return [Summand(1.0, weights[exact] @ losses), Summand(1.0, gradient @ stacked)]


def _longest_kinked(split: SplitObjective) -> tuple[Summand, LossTerm] | None:
    kinked = (pair for pair in split.nonsmooth if pair[1].loss.kink)
    return max(kinked, key=lambda pair: pair[1].rows.size, default=None)


def _exact_count(split: SplitObjective) -> int:
    return max(_LEAST_ROWS, _ROWS_PER_UNKNOWN * split.layout.size)


def _least(values: Floats, count: int) -> Ints:
    """Their places, in order."""
    if count >= values.size:
        return np.arange(values.size)
    return np.sort(np.argpartition(values, count)[:count])

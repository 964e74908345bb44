"""Newton steps on ever less smoothed copies of a loss with a kink, which end near its optimum."""

from typing import Any, cast

import numpy as np

from cvxchoquet._cvxpy.values import Snapshot, number_of
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.losses.kink import Kink
from cvxchoquet._solving.prepare.loss_term import LossTerm
from cvxchoquet._solving.prepare.objective import Expansion, RowBlock
from cvxchoquet._solving.prepare.preconditioner import Preconditioner
from cvxchoquet._solving.rounding import remove_rounding
from cvxchoquet._solving.routes.base import Route

# Each stage smooths over this share of the rows of the one before.
_SHRINKING = 1 / 8
_STEPS_PER_STAGE, _MAX_HALVINGS = 12, 30
# The share of the mean curvature that all rows get, as the smoothed ones may not span everything.
DAMPING = 0.01
# As a share of the predictions' spread.
_NARROWEST = 1e-7


class Smoothing:
    """Leaves the variables at feasible points, at which the loss has the `residuals`."""

    residuals: Floats

    def __init__(self, route: Route, preconditioner: Preconditioner, loss: LossTerm) -> None:
        self._route, self._preconditioner, self._loss = route, preconditioner, loss
        self._split = split = preconditioner.split
        self._goal = preconditioner.goal([part for part in split.rest if part is not loss.summand])

    def run(self, last: int) -> Kink:
        """Smooth over ever fewer rows, down to so many or to the loss's own width."""
        preconditioner, split, loss = self._preconditioner, self._split, self._loss
        x, losses = preconditioner.start, [*split.losses, loss.surrogate()]
        model = preconditioner.expand(x, losses, curvature=False, stride=split.stride)
        self._step(x, model._replace(hessian=preconditioner.hessian))
        kink = cast(Kink, loss.loss.kink)
        narrowest = max(kink.width, _NARROWEST * loss.ordinary_spread)
        self._read_rows(split.stride)
        width, count = float(np.median(np.abs(self.residuals))), loss.rows.size // 2
        while True:
            kink = kink._replace(width=max(width, narrowest))
            # A sample stands for all rows while it has enough of the smoothed ones.
            is_wide = _SHRINKING * count > last * split.stride and width > narrowest
            if (stride := split.stride if is_wide else 1) != self._stride:
                self._read_rows(stride)
            self._route.solver.progress.say(f"smoothing the loss over {count:,} rows")
            for _ in range(_STEPS_PER_STAGE):
                if self._descend(kink) <= _SHRINKING * kink.width:
                    break
            distances = np.abs(self.residuals)
            within = np.unique(distances[distances <= kink.width]).size * self._stride
            if self._stride == 1 and (within <= 3 * last or width <= narrowest):
                return kink
            count = max(int(within * _SHRINKING), last)
            # Where many rows are on the kink, they keep a share of any width from it.
            width = width_for(distances, count // self._stride + 1)
            width = float(np.clip(width, _SHRINKING**2 * kink.width, kink.width / 2))

    def _read_rows(self, stride: int) -> None:
        loss, self._stride = self._loss, stride
        self.residuals = loss.rows.at(self._split.layout.read(), stride) - loss.loss.y[::stride]
        self._weights = stride * loss.row_weights[::stride]
        self._forces = np.zeros(self.residuals.size)
        self._gradient: Any = 0.0

    def _descend(self, kink: Kink) -> float:
        """One Newton step with a line search, and how far it moved a typical prediction."""
        preconditioner, layout = self._preconditioner, self._split.layout
        x, here = layout.read(), Snapshot(self._route.program.variables)
        before = self._objective(kink, self.residuals)
        _, gradient, hessian = preconditioner.expand(x, self._split.losses)
        hessian += self._update_derivatives(kink)
        self._step(x, Expansion(0.0, gradient + self._gradient, hessian))
        there = Snapshot(self._route.program.variables)
        move = self._loss.rows.times(layout.read() - x, self._stride)
        for halvings in range(_MAX_HALVINGS):
            here.blend(there, 0.5**halvings)
            if self._objective(kink, moved := self.residuals + move) <= before:
                self.residuals = moved
                return float(np.sqrt(np.mean(move**2)))
            move /= 2
        here.restore()
        return 0.0

    def _update_derivatives(self, kink: Kink) -> Floats:
        """Give the damped Hessian. Only the rows that are near the kink or crossed it are read."""
        forces = self._weights * kink.slopes(self.residuals)
        is_near = np.abs(self.residuals) <= kink.width
        rows = np.flatnonzero(is_near | (forces != self._forces))
        changes = forces[rows] - self._forces[rows]
        curvatures = kink.curvature * self._weights[rows] * is_near[rows]
        _, change, hessian = self._preconditioner.summed(
            RowBlock(design, 0.0, changes[own], curvatures[own])
            for own, design in self._loss.rows.blocks_of(self._stride * rows)
        )
        self._forces, self._gradient = forces, self._gradient + change
        mean = is_near.mean() * kink.curvature / self._loss.profile.curvature
        return np.asarray(hessian + DAMPING * max(mean, 1) * self._preconditioner.hessian)

    def _objective(self, kink: Kink, residuals: Floats) -> float:
        split = self._split
        smooth = split.expand(split.layout.read(), split.losses, curvature=False).value
        with np.errstate(all="ignore"):
            rest = number_of(self._goal.objective) * self._preconditioner.scale
        return float(np.sum(self._weights * kink.values(residuals))) + smooth + rest

    def _step(self, x: Floats, model: Expansion) -> None:
        route = self._route
        route.feasible_set.minimize(self._goal, route.solver, self._preconditioner.step(x, model))
        if len(self._split.rest) > 1:  # a penalty may be undefined just outside
            remove_rounding(route.program)


def width_for(distances: Floats, count: int) -> float:
    """The distance within which so many rows lie. Copies of a row count as one."""
    return float(np.unique(distances)[:count][-1])

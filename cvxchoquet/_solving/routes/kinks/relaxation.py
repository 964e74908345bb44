"""A lower bound on a loss with a kink, in few rows, that is exact near one point."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._cvxpy.summands import Summand
from cvxchoquet._input.types import Bools, Floats, Ints, Matrix
from cvxchoquet._modeling.losses.kink import Kink
from cvxchoquet._solving.prepare.loss_term import LossTerm
from cvxchoquet._solving.prepare.objective import SplitObjective
from cvxchoquet._solving.routes.kinks.smoothing import width_for


@dataclass(frozen=True, eq=False)
class Relaxation:
    """Each group of the near rows counts as its mean row, and each other row as a tangent.

    Both are below the loss, and meet it while their rows keep to one side of the kink. A group is
    one row as a rule, but copies of a row, or the zeros of a target, can be most of a table.

    Attributes
    ----------
    residuals, slopes
        Each row's, at the point.
    count
        The near rows are cut into up to so many runs of like residuals.
    kinds
        Rows of different kinds are in different groups.
    """

    loss: LossTerm
    residuals: Floats
    slopes: Floats
    is_near: Bools
    count: int
    kinds: Ints

    @classmethod
    def around(cls, loss: LossTerm, residuals: Floats, smoothed: Kink, count: int) -> Self:
        distances, kinds = np.abs(residuals), np.zeros(residuals.size, dtype=np.int64)
        is_near = distances <= max(width_for(distances, count), smoothed.width)
        return cls(loss, residuals, smoothed.slopes(residuals), is_near, count, kinds)

    @classmethod
    def row_by_row(cls, loss: LossTerm, residuals: Floats, is_near: Bools) -> Self:
        """Without groups, and with the loss's own tangents."""
        slopes = cast(Kink, loss.loss.kink).slopes(residuals)
        return cls(loss, residuals, slopes, is_near, 1, np.arange(residuals.size))

    def widened(self, moved: Floats) -> Self:
        """With more rows, those that crossed among them, and with groups split by these sides.

        Rows of high leverage count as nearer: those of a rare level lie far apart.
        """
        distances, count = np.abs(self.residuals), 2 * self.count
        relative = distances / np.maximum(self.loss.rows.leverages, np.finfo(float).eps)
        is_near = self.is_near | (relative <= width_for(relative, count // 2))
        crossed = np.flatnonzero(~is_near & (self.missed(moved) > 0))
        if crossed.size:  # the first on the way are those that would have stopped it
            shares = distances[crossed] / (distances[crossed] + np.abs(moved[crossed]))
            is_near[crossed[shares <= width_for(shares, count // 4)]] = True
        return replace(self, is_near=is_near, count=count, kinds=2 * self.kinds + (moved > 0))

    @property
    def size(self) -> int:
        return self._weights.size

    def rest_of(self, split: SplitObjective) -> list[Summand]:
        """The objective's `rest`, with this in place of the loss, and without its constants."""
        loss, kink, rows, means = self.loss, self._kink, self._rows, self._means
        forces = loss.row_weights * self.slopes
        forces[rows] = 0
        gradient = sum(block @ forces[own] for own, block in loss.rows.blocks())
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

    def missed(self, residuals: Floats) -> Floats:
        """How far the loss is above it, by row."""
        slopes = self.slopes.copy()
        slopes[self._rows] = self._kink.slopes(self._means @ residuals[self._rows])[self._groups]
        return self.loss.row_weights * self._kink.above_tangents(residuals, slopes)

    @property
    def _kink(self) -> Kink:
        return cast(Kink, self.loss.loss.kink)

    @cached_property
    def _rows(self) -> Ints:
        return np.flatnonzero(self.is_near)

    @cached_property
    def _groups(self) -> Ints:
        distinct, ranks = np.unique(self.residuals[self._rows], return_inverse=True)
        runs = ranks * min(self.count, distinct.size) // distinct.size
        return np.unique(self.count * self.kinds[self._rows] + runs, return_inverse=True)[1]

    @cached_property
    def _weights(self) -> Floats:
        return np.asarray(np.bincount(self._groups, self.loss.row_weights[self._rows]), float)

    @cached_property
    def _means(self) -> Matrix:
        """Groups by rows."""
        totals = np.where(self._weights > 0, self._weights, 1)[self._groups]
        shares = self.loss.row_weights[self._rows] / totals
        return sp.csc_array((shares, self._groups, np.arange(self._rows.size + 1)))

"""The shape of the absolute, the quantile and Huber's loss."""

from typing import Any, NamedTuple

import numpy as np

from cvxchoquet._input.types import Floats


class Kink(NamedTuple):
    """A loss of the prediction less y: lines of two slopes, and a parabola within `width` of 0."""

    lower: float
    upper: float
    width: float = 0.0

    @property
    def curvature(self) -> float:
        return (self.upper - self.lower) / (2 * self.width)

    def slopes(self, residuals: Floats) -> Floats:
        if not self.width:
            return np.where(residuals > 0, self.upper, self.lower)
        return np.asarray((self._middle + self.curvature * residuals).clip(self.lower, self.upper))

    def values(self, residuals: Floats) -> Floats:
        slopes = self.slopes(residuals)
        return np.asarray(slopes * residuals - (slopes - self._middle) * self._at(slopes) / 2)

    def above_tangents(self, residuals: Floats, slopes: Floats) -> Floats:
        """How far the loss is above its tangents of these slopes."""
        own = self.slopes(residuals)
        return np.asarray((own - slopes) * (residuals - self._at((own + slopes) / 2)))

    @property
    def _middle(self) -> float:
        return (self.lower + self.upper) / 2

    def _at(self, slopes: Floats) -> Any:
        """The residuals nearest 0 that have these slopes."""
        return (slopes - self._middle) / self.curvature if self.width else 0.0

"""Checks that a loss is what it claims to be."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np

from cvxchoquet._input.types import Bools, Floats
from cvxchoquet._modeling.losses.profile import Profile, RowValues

# Steps of the finite differences, in units of the predictions' spread. One that agrees is
# enough: long ones suffer from curvature, and short ones from rounding.
_STEPS = (1e-3, 1e-5, 1e-7)
# A wrong first derivative moves the optimum. A wrong second one only slows the way there.
_FIRST_TOLERANCE, _SECOND_TOLERANCE = 1e-5, 1e-3
# Two formulas for one value may differ by this share of it.
_VALUE_TOLERANCE = 1e-7
_ROUNDING = 8 * np.finfo(float).eps

Derivatives: TypeAlias = Callable[[Floats, Floats], tuple[Floats, Floats]]


def check_shape(losses: object, rows: int, demand: str) -> None:
    if not isinstance(losses, cp.Expression) or losses.shape != (rows,):
        found = (
            f"shape {losses.shape}" if isinstance(losses, cp.Expression) else type(losses).__name__
        )
        raise ValueError(
            f"{demand} must return a CVXPY expression with one entry a row, of shape ({rows},), "
            f"as cp.huber(r, 2) does for residuals r; got {found}. Do not sum over the rows."
        )


def check_rows_are_separate(name: str, exact: Callable[[Floats], Floats], rows: int) -> None:
    """Changes the first row's prediction, at a point that is in most losses' domain."""
    before, after = (exact(np.array([first, *np.ones(rows - 1)]))[1:] for first in (1.0, 0.5))
    if not np.allclose(before, after, rtol=_VALUE_TOLERANCE, atol=0):
        raise ValueError(
            f"In {name}.expression, a row's loss depends on other rows' predictions. In CVXPY, "
            "y * prediction is an inner product: write cp.multiply(y, prediction)."
        )


def as_row_numbers(found: Any, rows: int, what: str) -> Floats:
    """What a method returned as floats: one for each row, or one for all."""
    numbers = np.asarray(found)
    if numbers.dtype.kind not in "biuf" or numbers.shape not in ((), (rows,)):
        raise ValueError(
            f"{what} must be a NumPy array of shape ({rows},), with one number a row; "
            f"got {type(found).__name__} of shape {np.shape(found)}."
        )
    return np.asarray(numbers, dtype=np.float64)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Compares a loss's NumPy methods with `exact`, the values of its expression, at some rows."""

    name: str
    exact: Callable[[Floats], Floats]
    profile: Profile
    prediction: Floats
    y: Floats

    def check_value(self, value: RowValues) -> None:
        expected, found = self.exact(self.prediction), value(self.prediction, self.y)
        allowed = _VALUE_TOLERANCE * (np.abs(expected) + self.profile.size)
        wrong = np.isfinite(expected) & ~(np.abs(found - expected) <= allowed)
        self._refuse(wrong, f"{self.name}.value", found, expected)

    def check_derivatives(self, derivatives: Derivatives) -> None:
        first, second, _ = np.broadcast_arrays(*derivatives(self.prediction, self.y), self.y)
        curvature = self.profile.curvature
        allowed = _FIRST_TOLERANCE * (np.abs(first) + curvature * self.profile.spread)
        self._check_slope(self.exact, first, allowed, "first")
        allowed = _SECOND_TOLERANCE * (np.abs(second) + curvature)
        # The product is NaN outside the domain, where the derivatives may be anything.
        self._check_slope(
            lambda p: derivatives(p, self.y)[0] + 0 * self.exact(p), second, allowed, "second"
        )
        # Solving takes the rows in blocks.
        half = self.y <= np.median(self.y)
        alone = derivatives(self.prediction[half], self.y[half])[0]
        if not np.allclose(alone, first[half], atol=_ROUNDING * curvature, equal_nan=True):
            raise ValueError(
                f"{self.name}.derivatives gives a row other numbers among other rows. It must "
                "depend on the row's own prediction and y alone: pass a statistic of y to the "
                "constructor."
            )

    def _check_slope(
        self, function: Callable[[Floats], Floats], slope: Floats, allowed: Floats, order: str
    ) -> None:
        point, estimates = self.prediction, []
        here, wrong = function(point), np.ones(point.size, dtype=bool)
        for share in _STEPS:
            step = share * self.profile.spread
            below, above = function(point - step), function(point + step)
            slack = allowed + _ROUNDING * (np.abs(here) + np.abs(slope * point)) / step
            if share == _STEPS[-1]:  # at a kink, any slope between the two sides' is right
                slack += np.abs(above + below - 2 * here) / (2 * step)
            estimates.append((above - below) / (2 * step))
            wrong &= np.isfinite(estimates[-1]) & ~(np.abs(estimates[-1] - slope) <= slack)
        self._refuse(wrong, f"The {order} of {self.name}.derivatives", slope, estimates[1])

    def _refuse(self, wrong: Bools, what: str, found: Floats, expected: Floats) -> None:
        if wrong.any():
            row = int(np.argmax(wrong))
            raise ValueError(
                f"{what} disagrees with the expression: at prediction={self.prediction[row]:.6g} "
                f"and y={self.y[row]:.6g} it is {found[row]:.6g}, where the expression gives "
                f"{expected[row]:.6g}."
            )

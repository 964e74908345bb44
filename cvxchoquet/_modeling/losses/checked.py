"""A loss as the rest of the package calls it: on given targets, and checked."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeAlias

import cvxpy as cp
import numpy as np
import scipy.linalg

from cvxchoquet._cvxpy.trees import Hint
from cvxchoquet._cvxpy.values import entrywise
from cvxchoquet._input.tables import as_row_numbers
from cvxchoquet._input.types import Bools, Floats
from cvxchoquet._modeling.losses.profile import Profile, RowValues, measure_profile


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


# Before a solve, a user's methods are compared with the expression at this many points.
_CHECKED_POINTS = 400


class LossMethods(Protocol):
    """What is used here of `Loss`."""

    def expression(self, prediction: cp.Expression, y: Floats) -> cp.Expression: ...
    def derivatives(self, prediction: Floats, y: Floats) -> tuple[Floats, Floats]: ...
    def value(self, prediction: Floats, y: Floats) -> Floats: ...
    def inverse_link(self, prediction: Floats) -> Floats: ...
    def start(self, y: Floats) -> Floats | float | None: ...


@dataclass(frozen=True, eq=False)
class CheckedLoss:
    """A loss with the targets and weights of its rows.

    Attributes
    ----------
    is_smooth
        Whether it has derivatives.
    has_domain
        Whether its expression is defined for some predictions only.
    has_own_value
        Whether it has a `value` method in NumPy.
    needs_checking
        Whether a user wrote it.
    known_profile
        Gives the profile in closed form. Without it, the profile is measured.
    kink
        Its shape, if it is straight but for a corner where the prediction is y, rounded or not.
    has_link
        Whether predictions are on another scale than y.
    has_variables
        Whether its expression has some of its own, so that each of its values takes a solve.
    """

    methods: LossMethods
    y: Floats
    weights: Floats | None
    is_smooth: bool
    has_domain: bool = False
    has_own_value: bool = True
    needs_checking: bool = False
    known_profile: Callable[[Floats, Any, float], Profile] | None = None
    kink: Kink | None = None
    has_link: bool = False
    has_variables: bool = False

    def values(self, prediction: Floats, y: Floats) -> Floats:
        """Infinite outside the domain, of which only the expression is sure to know."""
        return self.values_on(y)(prediction)

    def values_on(self, y: Floats) -> Callable[[Floats], Floats]:
        """`values` for many predictions of the same rows, with the expression built only once."""
        if self.has_own_value and not self.has_domain:
            return lambda prediction: self._own_values(prediction, y)
        with _evaluating():
            return self._exact(y)

    def derivatives(self, prediction: Floats, y: Floats) -> tuple[Floats, Floats]:
        """The second may be one number for all rows."""
        with _evaluating():
            pair = self.methods.derivatives(prediction, y)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(f"{self._name}.derivatives must return a pair: (first, second).")
        first, second = (
            as_row_numbers(d, y.size, f"Each of {self._name}.derivatives") for d in pair
        )
        return np.broadcast_to(first, y.shape), second

    def profile(self, offset: Any = 0.0, input_spread: float = np.inf) -> Profile:
        if self.known_profile:
            return self.known_profile(self.y, offset, input_spread)
        return self._measured_profile

    def check_at_random(self) -> None:
        if self.needs_checking:
            extremes = np.array([self.y.max(), self.y.min()])
            with _evaluating():
                check_rows_are_separate(self._name, self._exact(extremes), extremes.size)
            profile, rng = self.profile(), np.random.default_rng(0)
            y = rng.choice(self.y, _CHECKED_POINTS)
            self.check_at(profile.center + profile.spread * rng.uniform(-2, 2, y.size), y, profile)

    def check_at(self, prediction: Floats, y: Floats, profile: Profile) -> None:
        with _evaluating():
            comparison = Comparison(self._name, self._exact(y), profile, prediction, y)
        with np.errstate(all="ignore"):
            if self.has_own_value:
                comparison.check_value(self._own_values)
            if self.is_smooth:
                comparison.check_derivatives(self.derivatives)

    @cached_property
    def _measured_profile(self) -> Profile:
        start, what = self.methods.start(self.y), f"{self._name}.start"
        if start is not None:
            start = np.full(self.y.size, as_row_numbers(start, self.y.size, what))
            if not (np.isfinite(start).all() and np.isfinite(self.values(start, self.y)).all()):
                raise ValueError(f"{what} must be finite, and in the loss's domain.")
        return measure_profile(self.values, self.y, self.weights, start)

    @property
    def _name(self) -> str:
        return type(self.methods).__name__

    def _exact(self, y: Floats) -> Callable[[Floats], Floats]:
        return entrywise(lambda free: self.methods.expression(free, y), y.shape)

    def _own_values(self, prediction: Floats, y: Floats) -> Floats:
        with _evaluating():
            found = self.methods.value(prediction, y)
        found = np.broadcast_to(as_row_numbers(found, y.size, f"{self._name}.value"), y.shape)
        return np.where(np.isnan(found), np.inf, found)


@dataclass(frozen=True, eq=False)
class RowLoss(Hint):
    """A weighted sum over rows of a loss of the prediction `argument`."""

    loss: CheckedLoss


@contextmanager
def _evaluating() -> Iterator[None]:
    """Around a loss's methods, which are also tried at extreme predictions."""
    try:
        with np.errstate(all="ignore"):
            yield
    except Exception as error:
        error.add_note(
            "A loss is evaluated on selections of the rows and at trial predictions, so it must "
            "depend on each row's own prediction and y alone."
        )
        raise


# The standard deviation of a normal distribution, over its median absolute deviation.
_NORMAL = 1.4826
# Predictions are in the unit of y if their spread is within this factor of y's.
_SAME_UNIT = 10.0
# Residuals count as at least this share of y's spread, which keeps Huber's loss quick to solve.
_LEAST_RESIDUAL = 0.01
_SAMPLE_ROWS, _REWEIGHTINGS = 5_000, 12


def spread_and_curvature(loss: CheckedLoss) -> tuple[float, float]:
    """How far predictions vary, and the loss's mean second difference over that distance.

    The solver's profile has both too, but finds them on a grid, and so only roughly.
    """
    profile = loss.profile()
    if profile.is_quadratic or loss.has_variables:
        return profile.spread, profile.curvature
    spread = robust_spread(loss.y, loss.weights)
    is_alike = profile.spread / _SAME_UNIT < spread < profile.spread * _SAME_UNIT
    if spread and (loss.kink or (is_alike and not loss.has_link)):
        values = loss.values_on(loss.y)
        below, here, above = (
            values(np.full(loss.y.size, profile.center + step)) for step in (-spread, 0, spread)
        )
        # The rounding of a far outlier's loss is no curvature.
        rises = np.where(
            np.abs(loss.y - profile.center) < 1e6 * spread, below + above - 2 * here, 0
        )
        if 0 < (curvature := np.average(rises, weights=loss.weights) / spread**2) < np.inf:
            return spread, float(curvature)
    return profile.spread, profile.curvature


def robust_spread(values: Floats, weights: Floats | None) -> float:
    """From the median deviation of those that differ from the median; 0 if none does."""
    deviations = np.abs(values - quantile_of(values, 0.5, weights))
    shares = np.where(deviations > 0, 1.0 if weights is None else weights, 0.0)
    return _NORMAL * quantile_of(deviations, 0.5, shares) if shares.any() else 0.0


def residual_spread(design: Floats, y: Floats, weights: Floats | None) -> float:
    """The `robust_spread` of the residuals of a linear fit by least absolute deviations.

    That is found by iteratively reweighted least squares, from the median.
    """
    rows = slice(None, None, 1 + y.size // _SAMPLE_ROWS)
    design, y, shares = design[rows], y[rows], np.ones(y.size)[rows]
    shares = shares if weights is None else weights[rows]
    residuals, spread = y - quantile_of(y, 0.5, shares), robust_spread(y, shares)
    count = np.unique(np.column_stack([design, y]), axis=0).shape[0]
    if not spread or 2 * (design.shape[1] + 1) > count:
        return spread or 1.0
    design = (design - design.mean(axis=0)) / np.maximum(np.ptp(design, axis=0), 1e-300)
    design, least = np.column_stack([np.ones(y.size), design]), _LEAST_RESIDUAL * spread
    for _ in range(_REWEIGHTINGS):
        roots = np.sqrt(shares / np.maximum(np.abs(residuals), least))
        step = scipy.linalg.lstsq(design * roots[:, None], residuals * roots, 1e-8)[0]
        residuals = residuals - design @ step
    # Such a fit passes through as many rows as it has coefficients.
    level = 0.5 + 0.5 * design.shape[1] / count
    return max(_NORMAL * quantile_of(np.abs(residuals), level, shares), least)


def quantile_of(values: Floats, level: float, weights: Floats | None) -> float:
    """That of repeated rows. The level is taken off a step, on which rounding would decide."""
    return float(np.quantile(values, level - 1e-12, method="inverted_cdf", weights=weights))

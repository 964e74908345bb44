"""A loss bound to its targets, the numerical checks of a user's loss, and robust scale estimates.

The solvers and estimators evaluate a loss through `CheckedLoss`. `MethodCheck` verifies a user's
NumPy methods against the CVXPY expression. The last functions estimate the scales of y and of the
residuals, from which the default penalties and Huber's default delta are derived.
"""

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

# The number of random points at which a user's NumPy methods are compared with the expression.
_CHECKED_POINTS = 400
# Finite-difference steps, relative to the predictions' spread. Agreement at one step is enough,
# because long steps have truncation error and short ones have rounding error.
_DIFFERENCE_STEPS = (1e-3, 1e-5, 1e-7)
# The relative tolerance on a loss's value.
_VALUE_TOLERANCE = 1e-7
# The relative tolerance on the first derivative, in which an error would move the optimum.
_FIRST_DERIVATIVE_TOLERANCE = 1e-5
# The relative tolerance on the second derivative, in which an error only slows convergence.
_SECOND_DERIVATIVE_TOLERANCE = 1e-3
# The relative rounding error that is assumed for one evaluation of a loss or its derivative.
_EVALUATION_ROUNDING = 8 * np.finfo(float).eps

# The ratio of a normal distribution's standard deviation to its median absolute deviation (MAD).
_MAD_TO_STD = 1.4826
# Predictions are taken to be in the units of y if the two spreads are within this factor.
_MAX_SPREAD_RATIO = 10.0
# Rows this many spreads from the center add no curvature: their second differences are rounding.
_MAX_CURVATURE_DISTANCE = 1e6
# The floor on residuals and their spread, relative to the spread of y. It keeps Huber's delta large
# enough for a fast solve.
_MIN_RELATIVE_RESIDUAL = 0.01
# `residual_spread` uses at most this many evenly spaced rows.
_MAX_SAMPLE_ROWS = 5_000
# The number of iterations of reweighted least squares in `residual_spread`.
_IRLS_ITERATIONS = 12

# Maps predictions and targets to each row's first and second derivative.
Derivatives: TypeAlias = Callable[[Floats, Floats], tuple[Floats, Floats]]


class Kink(NamedTuple):
    """The shape of an absolute, quantile or Huber loss, as a function of ``r = prediction - y``.

    The loss is 0 at r = 0. It is linear with the slope `lower` for ``r < -width`` and `upper` for
    ``r > width``, and quadratic in between. With a `width` of 0 it is piecewise linear.
    """

    lower: float
    upper: float
    width: float = 0.0

    @property
    def curvature(self) -> float:
        """The second derivative of the quadratic part. `width` must be positive."""
        return (self.upper - self.lower) / (2 * self.width)

    def slopes(self, residuals: Floats) -> Floats:
        """The derivative at each residual, or the subgradient `lower` where it does not exist."""
        if not self.width:
            return np.where(residuals > 0, self.upper, self.lower)
        return np.asarray((self._middle + self.curvature * residuals).clip(self.lower, self.upper))

    def values(self, residuals: Floats) -> Floats:
        slopes = self.slopes(residuals)
        return np.asarray(slopes * residuals - (slopes - self._middle) * self._at(slopes) / 2)

    def fenchel_gap(self, residuals: Floats, slopes: Floats) -> Floats:
        """``f(r) + f*(s) - s r``: the height of the loss f at r above its tangent of slope s.

        Here ``f*`` is the convex conjugate. This is one row's contribution to the duality gap.
        """
        actual = self.slopes(residuals)
        return np.asarray((actual - slopes) * (residuals - self._at((actual + slopes) / 2)))

    @property
    def _middle(self) -> float:
        return (self.lower + self.upper) / 2

    def _at(self, slopes: Floats) -> Any:
        """The residuals nearest 0 at which the loss has these slopes."""
        return (slopes - self._middle) / self.curvature if self.width else 0.0


class LossMethods(Protocol):
    """The methods of `Loss` that this module calls. Importing `Loss` would be circular."""

    def expression(self, prediction: cp.Expression, y: Floats) -> cp.Expression: ...
    def derivatives(self, prediction: Floats, y: Floats) -> tuple[Floats, Floats]: ...
    def value(self, prediction: Floats, y: Floats) -> Floats: ...
    def inverse_link(self, prediction: Floats) -> Floats: ...
    def start(self, y: Floats) -> Floats | float | None: ...


@dataclass(frozen=True, eq=False)
class CheckedLoss:
    """A loss with the targets and weights of its rows. It validates what the methods return.

    Attributes
    ----------
    is_smooth
        Whether the loss has a `derivatives` method.
    has_domain
        Whether its expression is defined for some predictions only.
    has_own_value
        Whether it has a `value` method in NumPy.
    needs_checking
        Whether a user wrote it, so that its methods must be compared with its expression.
    known_profile
        A function with the signature of `StandardLoss.profile`. If it is None, the profile is
        estimated from the loss's values.
    kink
        The shape of a built-in absolute, quantile or Huber loss; None for any other.
    has_link
        Whether the predictions are on the scale of a link function, and not on that of y.
    has_variables
        Whether its expression has auxiliary variables, so that evaluating it takes a solve.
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
        """The loss of each row, which is infinite outside the domain.

        A loss with a restricted domain is evaluated through its expression, because a user's
        `value` method may return finite numbers outside the domain.
        """
        return self.values_on(y)(prediction)

    def values_on(self, y: Floats) -> Callable[[Floats], Floats]:
        """`values` as a function of the predictions alone, with the expression built only once."""
        if self.has_own_value and not self.has_domain:
            return lambda prediction: self._own_values(prediction, y)
        with _evaluating():
            return self._expression_values(y)

    def derivatives(self, prediction: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Each row's first and second derivative. The second may be one number for all rows."""
        with _evaluating():
            pair = self.methods.derivatives(prediction, y)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(f"{self._name}.derivatives must return a pair: (first, second).")
        first, second = (
            as_row_numbers(d, y.size, f"Each of {self._name}.derivatives") for d in pair
        )
        return np.broadcast_to(first, y.shape), second

    def profile(self, offset: Any = 0.0, input_spread: float = np.inf) -> Profile:
        """The loss's profile on its targets. The arguments are those of `StandardLoss.profile`."""
        if self.known_profile:
            return self.known_profile(self.y, offset, input_spread)
        return self._measured_profile

    def check_at_random(self) -> None:
        """Check a user's loss at seeded random predictions within two spreads of the center."""
        if self.needs_checking:
            extremes = np.array([self.y.max(), self.y.min()])
            with _evaluating():
                exact = self._expression_values(extremes)
                check_rows_are_separate(self._name, exact, extremes.size)
            profile, rng = self.profile(), np.random.default_rng(0)
            y = rng.choice(self.y, _CHECKED_POINTS)
            self.check_at(profile.center + profile.spread * rng.uniform(-2, 2, y.size), y, profile)

    def check_at(self, prediction: Floats, y: Floats, profile: Profile) -> None:
        """Compare the NumPy methods with the expression at these predictions and targets."""
        with _evaluating():
            comparison = MethodCheck(self._name, self._expression_values(y), profile, prediction, y)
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

    def _expression_values(self, y: Floats) -> Callable[[Floats], Floats]:
        return entrywise(lambda prediction: self.methods.expression(prediction, y), y.shape)

    def _own_values(self, prediction: Floats, y: Floats) -> Floats:
        with _evaluating():
            found = self.methods.value(prediction, y)
        found = np.broadcast_to(as_row_numbers(found, y.size, f"{self._name}.value"), y.shape)
        return np.where(np.isnan(found), np.inf, found)


@dataclass(frozen=True, eq=False)
class RowLoss(Hint):
    """Marks a weighted sum over the rows of a loss of the predictions `argument`."""

    loss: CheckedLoss


@contextmanager
def _evaluating() -> Iterator[None]:
    """The context for calling a loss's methods, which are also tried at extreme predictions.

    It silences NumPy's floating-point warnings, and adds an explanatory note to any exception.
    """
    try:
        with np.errstate(all="ignore"):
            yield
    except Exception as error:
        error.add_note(
            "A loss is evaluated on selections of the rows and at trial predictions, so it must "
            "depend on each row's own prediction and y alone."
        )
        raise


def check_shape(losses: object, rows: int, what: str) -> None:
    """Check that `losses`, the result of the function `what`, is an expression of shape (rows,)."""
    if not isinstance(losses, cp.Expression) or losses.shape != (rows,):
        found = (
            f"shape {losses.shape}" if isinstance(losses, cp.Expression) else type(losses).__name__
        )
        raise ValueError(
            f"{what} must return a CVXPY expression with one entry a row, of shape ({rows},), "
            f"as cp.huber(r, 2) does for residuals r; got {found}. Do not sum over the rows."
        )


def check_rows_are_separate(name: str, exact: Callable[[Floats], Floats], rows: int) -> None:
    """Check that changing the first row's prediction leaves the other rows' losses unchanged.

    The predictions tried are 1 and 0.5, which lie in the domain of most losses.
    """
    before, after = (exact(np.array([first, *np.ones(rows - 1)]))[1:] for first in (1.0, 0.5))
    if not np.allclose(before, after, rtol=_VALUE_TOLERANCE, atol=0):
        raise ValueError(
            f"In {name}.expression, a row's loss depends on other rows' predictions. In CVXPY, "
            "y * prediction is an inner product: write cp.multiply(y, prediction)."
        )


@dataclass(frozen=True, eq=False)
class MethodCheck:
    """Compares a loss's NumPy methods with its CVXPY expression, at given predictions and targets.

    `exact` maps predictions to the expression's values. The checks raise `ValueError`.
    """

    name: str
    exact: Callable[[Floats], Floats]
    profile: Profile
    prediction: Floats
    y: Floats

    def check_value(self, value: RowValues) -> None:
        expected, found = self.exact(self.prediction), value(self.prediction, self.y)
        allowed = _VALUE_TOLERANCE * (np.abs(expected) + self.profile.size)
        wrong = np.isfinite(expected) & ~(np.abs(found - expected) <= allowed)
        self._raise_on_mismatch(wrong, f"{self.name}.value", found, expected)

    def check_derivatives(self, derivatives: Derivatives) -> None:
        """Check both derivatives by finite differences, and that rows do not affect each other."""
        first, second, _ = np.broadcast_arrays(*derivatives(self.prediction, self.y), self.y)
        curvature = self.profile.curvature
        allowed = _FIRST_DERIVATIVE_TOLERANCE * (np.abs(first) + curvature * self.profile.spread)
        self._check_slope(self.exact, first, allowed, "first")
        allowed = _SECOND_DERIVATIVE_TOLERANCE * (np.abs(second) + curvature)
        # 0 * exact(p) is NaN outside the domain, which exempts those points from the check.
        self._check_slope(
            lambda p: derivatives(p, self.y)[0] + 0 * self.exact(p), second, allowed, "second"
        )
        # The solvers evaluate blocks of rows, so a subset of the rows must give the same result.
        half = self.y <= np.median(self.y)
        alone = derivatives(self.prediction[half], self.y[half])[0]
        rounding = _EVALUATION_ROUNDING * curvature
        if not np.allclose(alone, first[half], atol=rounding, equal_nan=True):
            raise ValueError(
                f"{self.name}.derivatives gives a row different numbers depending on the other "
                "rows. It must depend on the row's own prediction and y alone: pass a statistic "
                "of y to the constructor."
            )

    def _check_slope(
        self, function: Callable[[Floats], Floats], slope: Floats, allowed: Floats, order: str
    ) -> None:
        """Compare `slope` with the central differences ``(f(p + h) - f(p - h)) / (2 h)``.

        A row fails if it differs by more than `allowed`, plus rounding, at every step h.
        """
        point, estimates = self.prediction, []
        here, wrong = function(point), np.ones(point.size, dtype=bool)
        for relative_step in _DIFFERENCE_STEPS:
            step = relative_step * self.profile.spread
            below, above = function(point - step), function(point + step)
            slack = allowed + _EVALUATION_ROUNDING * (np.abs(here) + np.abs(slope * point)) / step
            if relative_step == _DIFFERENCE_STEPS[-1]:  # accept any subgradient at a kink
                slack += np.abs(above + below - 2 * here) / (2 * step)
            estimates.append((above - below) / (2 * step))
            wrong &= np.isfinite(estimates[-1]) & ~(np.abs(estimates[-1] - slope) <= slack)
        what = f"The {order} of {self.name}.derivatives"
        self._raise_on_mismatch(wrong, what, slope, estimates[1])

    def _raise_on_mismatch(self, wrong: Bools, what: str, found: Floats, expected: Floats) -> None:
        if wrong.any():
            row = int(np.argmax(wrong))
            raise ValueError(
                f"{what} disagrees with the expression: at prediction={self.prediction[row]:.6g} "
                f"and y={self.y[row]:.6g} it is {found[row]:.6g}, where the expression gives "
                f"{expected[row]:.6g}."
            )


def spread_and_curvature(loss: CheckedLoss) -> tuple[float, float]:
    """The spread s of the predictions, and the mean curvature of the loss f over that distance.

    If the predictions are in the units of y, s is the `robust_spread` of y, and the curvature is
    the weighted mean of ``(f(c - s) - 2 f(c) + f(c + s)) / s^2`` at the profile's center c.
    Otherwise, and for a quadratic loss, both are the profile's own, which a grid search may have
    found only roughly.
    """
    profile = loss.profile()
    if profile.is_quadratic or loss.has_variables:
        return profile.spread, profile.curvature
    spread = robust_spread(loss.y, loss.weights)
    low, high = profile.spread / _MAX_SPREAD_RATIO, profile.spread * _MAX_SPREAD_RATIO
    has_units_of_y = low < spread < high
    if spread and (loss.kink or (has_units_of_y and not loss.has_link)):
        values = loss.values_on(loss.y)
        below, here, above = (
            values(np.full(loss.y.size, profile.center + step)) for step in (-spread, 0, spread)
        )
        is_near = np.abs(loss.y - profile.center) < _MAX_CURVATURE_DISTANCE * spread
        second_differences = np.where(is_near, below + above - 2 * here, 0)
        curvature = np.average(second_differences, weights=loss.weights) / spread**2
        if 0 < curvature < np.inf:
            return spread, float(curvature)
    return profile.spread, profile.curvature


def robust_spread(values: Floats, weights: Floats | None) -> float:
    """The weighted median absolute deviation, scaled to a normal standard deviation.

    Values equal to the median are left out, so the result is 0 only if all values are equal.
    """
    deviations = np.abs(values - quantile_of(values, 0.5, weights))
    nonzero_weights = np.where(deviations > 0, 1.0 if weights is None else weights, 0.0)
    if not nonzero_weights.any():
        return 0.0
    return _MAD_TO_STD * quantile_of(deviations, 0.5, nonzero_weights)


def residual_spread(design: Floats, y: Floats, weights: Floats | None) -> float:
    """A robust standard deviation of the residuals r of a least absolute deviations fit.

    The fit is linear in `design`, of shape (n_rows, n_features), with an intercept. It starts from
    the median of y, and iterates least squares with the weights ``w / max(|r|, floor)``. With too
    few distinct rows for a fit, the result is the `robust_spread` of y, or 1 if y is constant.
    """
    rows = slice(None, None, 1 + y.size // _MAX_SAMPLE_ROWS)
    design, y, row_weights = design[rows], y[rows], np.ones(y.size)[rows]
    row_weights = row_weights if weights is None else weights[rows]
    residuals, spread = y - quantile_of(y, 0.5, row_weights), robust_spread(y, row_weights)
    n_distinct = np.unique(np.column_stack([design, y]), axis=0).shape[0]
    if not spread or 2 * (design.shape[1] + 1) > n_distinct:
        return spread or 1.0
    design = (design - design.mean(axis=0)) / np.maximum(np.ptp(design, axis=0), 1e-300)
    design, floor = np.column_stack([np.ones(y.size), design]), _MIN_RELATIVE_RESIDUAL * spread
    for _ in range(_IRLS_ITERATIONS):
        root_weights = np.sqrt(row_weights / np.maximum(np.abs(residuals), floor))
        step = scipy.linalg.lstsq(design * root_weights[:, None], residuals * root_weights, 1e-8)[0]
        residuals = residuals - design @ step
    # The fit interpolates as many rows as it has coefficients. Take the median of the others.
    probability = 0.5 + 0.5 * design.shape[1] / n_distinct
    return max(_MAD_TO_STD * quantile_of(np.abs(residuals), probability, row_weights), floor)


def quantile_of(values: Floats, probability: float, weights: Floats | None) -> float:
    """The weighted quantile, in which an integer weight acts like repeating the row.

    The probability is lowered by 1e-12, so that rounding does not decide the result where it falls
    exactly on a step of the empirical distribution function.
    """
    return float(np.quantile(values, probability - 1e-12, method="inverted_cdf", weights=weights))

"""A quadratic approximation of a loss on given targets, and the scales that follow from it.

The solvers use this `Profile` for their starting point, and to scale variables and tolerances.
`residual_profile` derives it for a loss of the residuals. `measure_profile` estimates it for any
loss from function values alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from cvxchoquet._cvxpy.conic_form import has_bulk
from cvxchoquet._input.types import Floats, Matrix

# The loss of each row, from its prediction and its target. It is infinite outside the domain.
RowValues: TypeAlias = Callable[[Floats, Floats], Floats]

# The median in the outlier test, and the spreads of a matrix, use at most this many rows.
_MAX_SAMPLE_ROWS = 2_000
# The number of quantiles that represent the targets when a profile is estimated.
_N_QUANTILES = 48
# The distances at which a loss is evaluated. They cover any units that the data are likely to have.
_TRIAL_DISTANCES = np.logspace(-15, 15, 91)
# A difference below this fraction of a value is treated as rounding error.
_RELATIVE_ROUNDING = 1e-13
# The cap on `Profile.size`, as a multiple of the mean decrease that a fit can achieve. Without it,
# a steep loss would get so large a size that all progress would be within the solvers' tolerances.
_MAX_SIZE_RATIO = 10.0
# The finite-difference step for slopes, as a fraction of the step for the curvature.
_SLOPE_STEP_FRACTION = 1e-3
# The largest distance of a working response from the center, in spreads. Under a steep loss, the
# Newton step greatly overestimates the distance to a row's minimizer.
_MAX_RESPONSE_DISTANCE = 1e3
# A value is an outlier if it is more than this many median absolute deviations from the median.
_OUTLIER_THRESHOLD = 100.0
# Outliers are influential if they move the best constant prediction by at least this many spreads.
_MIN_INFLUENTIAL_SHIFT = 100.0
# In the test of their influence, outliers are clipped to this many spreads from the median.
_MAX_OUTLIER_DISTANCE = 1e8
# A loss f counts as growing linearly if f(10 r) is below this multiple of 10 f(r).
_MAX_LINEAR_GROWTH = 1.5
# The ratio of consecutive sorted weights above which the larger ones count as extreme.
_EXTREME_WEIGHT_RATIO = 1e3
# The warning for a fit whose predictions diverge.
_DIVERGENCE_MESSAGE = (
    "The loss has no minimum: it keeps falling as some predictions go to infinity, as when all "
    "counts in a part of the table are 0. Those predictions are arbitrarily extreme."
)


@dataclass(frozen=True, eq=False)
class Profile:
    """The quadratic surrogate ``curvature / 2 * (prediction - response)^2`` of a loss.

    Attributes
    ----------
    center
        A good constant prediction.
    response
        The working response, of shape (n_rows,): the minimizer of each row's surrogate.
    spread
        The scale on which the predictions are expected to vary.
    curvature
        A typical second derivative of one row's loss.
    size
        The typical amount by which a fit can reduce one row's loss.
    divergence
        The warning to give if the predictions diverge to infinity; None if they cannot.
    is_quadratic
        Whether the surrogate equals the loss.
    is_self_concordant
        Whether the loss is self-concordant in the generalized sense, as the logistic loss is. Its
        curvature then changes so slowly that Newton's method needs no damping of the Hessian, and
        that a small Newton decrement proves convergence.
    is_barrier
        Whether the loss is finite only for positive predictions, and accompanies another loss that
        holds the data rows. See `WidthBarrier`.
    inlier_fraction
        The ratio of the `size` without outliers to the `size` with them, at most 1.
    """

    center: float
    response: Floats
    spread: float
    curvature: float
    size: float
    divergence: str | None = None
    is_quadratic: bool = False
    is_self_concordant: bool = False
    is_barrier: bool = False
    inlier_fraction: float = 1.0


def residual_profile(
    y: Floats, offset: Any, input_spread: float, rise: Callable[[float], float]
) -> Profile:
    """The profile of a loss of the residual that increases by ``rise(r)`` from 0 to a residual r.

    The spread s is the standard deviation of ``y - offset``, and the curvature ``2 rise(s) / s^2``.
    If the loss grows only linearly, outliers have bounded influence, and are replaced first.
    """
    residuals = y - offset
    inliers = _without_outliers(residuals)
    spread = ordinary = spread_of(inliers, input_spread)
    if inliers is not residuals:
        spread = spread_of(residuals, input_spread)
        if rise(10 * spread) < _MAX_LINEAR_GROWTH * 10 * rise(spread):
            y, spread = inliers + offset, ordinary
    size = rise(spread)
    share = min(rise(ordinary) / size, 1) if spread > ordinary else 1
    return Profile(float(y.mean()), y, spread, 2 * size / spread**2, size, inlier_fraction=share)


def measure_profile(
    values: RowValues, y: Floats, weights: Floats | None, start: Floats | None
) -> Profile:
    """The profile of any loss, estimated from its values alone.

    `start` holds the user's starting predictions, if any. Without them, outliers in y are ignored
    if they barely move the best constant prediction.
    """
    weights = cap_extreme_weights(weights)
    inliers = _without_outliers(y)
    if inliers is y:
        return _estimate_profile(values, y, weights, start)
    ordinary = _estimate_profile(values, inliers, weights, start)
    if start is None:
        # Clip the outliers, or the rounding error of their losses would exceed the other losses.
        radius = _MAX_OUTLIER_DISTANCE * spread_of(inliers)
        clipped_y = inliers + np.clip(y - inliers, -radius, radius)
        clipped = _estimate_profile(values, clipped_y, weights, None)
        if abs(clipped.center - ordinary.center) < _MIN_INFLUENTIAL_SHIFT * ordinary.spread:
            return ordinary
    whole = _estimate_profile(values, y, weights, start)
    return replace(whole, inlier_fraction=min(ordinary.size / whole.size, 1))


def _estimate_profile(
    values: RowValues, y: Floats, weights: Floats | None, start: Floats | None
) -> Profile:
    """Estimate a profile on quantiles of y, with no special treatment of outliers.

    1. The center is the best constant prediction.
    2. The spread is the typical distance from the center to the rows' own minimizers.
    3. The curvature is a central second difference over at most that distance.
    4. The working response is `start`, or else one Newton step from the center for each row:
       ``center - (slope - mean slope) / curvature``.
    5. The predictions can diverge if the loss of the smallest or the largest target is lower at an
       extreme prediction than at the center.
    """
    probabilities = (np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES
    sample = np.quantile(y, probabilities, method="inverted_cdf", weights=weights)
    if np.ptp(sample) == 0:  # nearly all targets are equal, so include the few that differ
        sample[[0, -1]] = y.min(), y.max()

    def table(predictions: Any, targets: Floats = sample) -> Floats:
        """The loss of each prediction (rows) against each target (columns)."""
        pairs = np.broadcast_arrays(np.reshape(predictions, (-1, 1)), targets)
        return values(pairs[0].ravel(), pairs[1].ravel()).reshape(-1, targets.size)

    with np.errstate(all="ignore"):
        guess = 0.0 if start is None else float(np.average(start, weights=weights))
        # Add the two extreme targets, as one row each: under a steep loss they dominate the sum.
        targets = np.array([*sample, y.min(), y.max()])
        counts = np.array([*np.full(_N_QUANTILES, y.size / _N_QUANTILES), 1, 1])
        center = _best_constant(lambda points: table(points, targets), targets, counts, guess)
        spread, decrease = _distance_to_minima(table, center)
        step, curvature = _secant_curvature(table, center, spread)
        curvature = min(curvature, 2 * _MAX_SIZE_RATIO * decrease / spread**2)
        if start is None:
            step *= _SLOPE_STEP_FRACTION
            above, below = (values(np.full(y.size, center + s), y) for s in (step, -step))
            slopes = np.nan_to_num((above - below) / (2 * step), posinf=0, neginf=0)
            newton_steps = (np.average(slopes, weights=weights) - slopes) / curvature
            radius = _MAX_RESPONSE_DISTANCE * spread
            start = center + np.clip(newton_steps, -radius, radius)
        extreme_predictions = center + _TRIAL_DISTANCES[-1] * np.array([0, -1, 1])
        far = table(extreme_predictions, np.array([y.min(), y.max()]))
    divergence = _DIVERGENCE_MESSAGE if (far[1:] < far[0]).any() else None
    return Profile(center, start, spread, curvature, curvature * spread**2 / 2, divergence)


def _best_constant(
    table: Callable[[Any], Floats], sample: Floats, counts: Floats, guess: float
) -> float:
    """The constant prediction that minimizes the mean loss, by repeatedly refined grid search.

    If the minimum is at an end of the first grid, the result is `guess`. If the loss is infinite
    there, it is the point in the domain whose magnitude is nearest 1.
    """
    grid = np.unique([*-_TRIAL_DISTANCES, 0, *_TRIAL_DISTANCES, *sample, guess])
    by_row = table(grid)
    losses, impossible = by_row @ counts, sample[~np.isfinite(by_row).any(axis=0)]
    if impossible.size:
        raise ValueError(f"The loss is infinite or undefined for y={impossible[0]:g}.")
    if not np.isfinite(losses).any():
        raise ValueError(
            "The loss is infinite or undefined at every constant prediction that was tried. "
            "Give the loss a start method."
        )
    if losses.min() in (losses[0], losses[-1]):
        usable = grid[np.isfinite(losses)]
        return guess if guess in usable else float(usable[np.abs(np.abs(usable) - 1).argmin()])
    for _ in range(6):
        best = int(losses.argmin())
        around = grid[[max(best - 1, 0), min(best + 1, grid.size - 1)]]
        grid = np.unique([*np.linspace(around[0], around[1], 24), grid[best]])
        losses = table(grid) @ counts
    return float(grid[losses.argmin()])


def _distance_to_minima(table: Callable[[Any], Floats], center: float) -> tuple[float, float]:
    """The typical distance from the center to the rows' minimizers, and the mean decrease in loss.

    The distance is twice that at which half of the mean decrease is reached. For the squared loss,
    the two results are roughly the standard deviation and the variance of y. If no row has a
    positive, bounded decrease, the second result is infinite.
    """
    here = table(center)
    nearby = np.minimum(table(center - _TRIAL_DISTANCES), table(center + _TRIAL_DISTANCES))
    decreases = np.maximum.accumulate(np.maximum(here - nearby, 0))
    # Count the rows whose loss decreases by more than rounding, and is bounded below.
    is_positive = decreases[-1] > _RELATIVE_ROUNDING * np.abs(here[0])
    is_bounded = decreases[-1] < 1.5 * decreases[-3]
    counted = is_positive & is_bounded
    if not counted.any():
        return min(abs(center), 1.0) or 1.0, np.inf
    mean_decrease = decreases[:, counted].mean(axis=1)
    # Use half of the decrease, because the infimum may be approached only at infinity.
    half_way = _TRIAL_DISTANCES[np.argmax(mean_decrease >= mean_decrease[-1] / 2)]
    return float(2 * half_way), float(mean_decrease[-1])


def _secant_curvature(
    table: Callable[[Any], Floats], center: float, spread: float
) -> tuple[float, float]:
    """A step h, and the mean of ``(f(c - h) - 2 f(c) + f(c + h)) / h^2`` at the center c.

    The step starts at `spread`, and is divided by 4 until that mean is positive and finite.
    """
    steps = spread * 0.25 ** np.arange(12)
    second_differences = table(center - steps) + table(center + steps) - 2 * table(center)
    for step, difference in zip(steps, second_differences.mean(axis=1), strict=True):
        if 0 < difference < np.inf:
            return float(step), float(difference / step**2)
    return spread, 2 / spread


def row_minima(values: RowValues, y: Floats, profile: Profile) -> Floats:
    """The minimum of each row's loss over its prediction, by compass search with halving steps."""
    targets, inverse = np.unique(y, return_inverse=True)
    best = np.full(targets.size, profile.center)
    lowest = values(best, targets)
    for length in profile.spread * 2.0 ** np.arange(30, -20, -1):
        for trial in (best - length, best + length):
            found = values(trial, targets)
            best, lowest = np.where(found < lowest, trial, best), np.minimum(found, lowest)
    return lowest[inverse]


def spread_of(values: Floats, cap_if_constant: float = np.inf) -> float:
    """`spreads_of` for a single vector."""
    return spreads_of(values, cap_if_constant).item()


def spreads_of(series: Matrix, cap_if_constant: float = np.inf) -> Floats:
    """The standard deviations along the last axis, ascending, without those of constant series.

    If every series is constant, the result has one entry: the largest magnitude, at most
    `cap_if_constant`. If they are all 0, that entry is the cap, or 1 if the cap is infinite.
    """
    series = series[..., :: 1 + series.shape[-1] // _MAX_SAMPLE_ROWS] if series.ndim > 1 else series
    series = series.toarray() if sp.issparse(series) else series
    deviations, sizes = series.std(axis=-1, keepdims=True), np.abs(series[..., :1])
    varying = np.sort(deviations[deviations > _RELATIVE_ROUNDING * sizes])
    if varying.size:
        return varying
    size = min(sizes.max() or np.inf, cap_if_constant)
    return np.array([size if size < np.inf else 1.0])


def _without_outliers(values: Floats) -> Floats:
    """The values with outliers replaced by the median; the same array object if there are none.

    No value counts as an outlier unless most non-zero deviations are of one magnitude (`has_bulk`).
    """
    sample = values[:: 1 + values.size // _MAX_SAMPLE_ROWS]
    median = np.sort(sample)[sample.size // 2]
    deviations = np.sort(np.abs(sample - median))
    deviations = deviations[deviations > _RELATIVE_ROUNDING * abs(median)]
    radius = np.inf
    if has_bulk(deviations):
        radius = _OUTLIER_THRESHOLD * deviations[(deviations.size - 1) // 2]
    inside = median - radius <= values.min() and values.max() <= median + radius
    return values if inside else np.where(np.abs(values - median) <= radius, values, median)


def cap_extreme_weights(weights: Floats | None) -> Floats | None:
    """The weights, with a minority of extreme ones capped at the largest ordinary weight.

    The extreme weights are those after the first jump by `_EXTREME_WEIGHT_RATIO` in the upper half
    of the sorted weights. Nothing is capped unless most weights are of one magnitude (`has_bulk`).
    """
    if weights is None or weights.max() <= _EXTREME_WEIGHT_RATIO * weights.min():
        return weights
    ordered = np.sort(weights[weights > 0])
    upper = ordered[(ordered.size - 1) // 2 :]
    jumps = np.flatnonzero(upper[1:] > _EXTREME_WEIGHT_RATIO * upper[:-1])
    return np.minimum(weights, upper[jumps[0]]) if jumps.size and has_bulk(ordered) else weights

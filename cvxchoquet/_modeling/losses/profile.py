"""The shape and the scales of a loss, which tell the solver its units and where to start."""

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
    """A loss resembles its quadratic surrogate ``curvature / 2 * (prediction - response)^2``.

    Attributes
    ----------
    center
        A good constant prediction.
    response
        The working response: for each row, roughly the prediction that it asks for.
    spread
        How far predictions are expected to vary.
    curvature, size
        A typical second derivative, and the part of a row's loss that a fit can remove.
    divergence
        What to tell the user if predictions run off to infinity; None if they cannot.
    is_quadratic
        Whether the surrogate is the loss itself.
    is_self_concordant
        In the generalized sense, as the logistic loss is: the curvature changes so slowly that
        Newton's method needs no damping, and that a small Newton decrement proves convergence.
    is_barrier
        Whether it is finite only for positive predictions, and stands beside a loss of many rows.
    ordinary_share
        The share of `size` that is left without outliers.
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
    ordinary_share: float = 1.0


def residual_profile(
    y: Floats, offset: Any, input_spread: float, rise: Callable[[float], float]
) -> Profile:
    """The profile of a loss of the residuals, which rises so much at a residual of that size."""
    residuals = y - offset
    inliers = _without_outliers(residuals)
    spread = ordinary = spread_of(inliers, input_spread)
    if inliers is not residuals:
        spread = spread_of(residuals, input_spread)
        if rise(10 * spread) < _MAX_LINEAR_GROWTH * 10 * rise(spread):
            y, spread = inliers + offset, ordinary
    size = rise(spread)
    share = min(rise(ordinary) / size, 1) if spread > ordinary else 1
    return Profile(float(y.mean()), y, spread, 2 * size / spread**2, size, ordinary_share=share)


def measure_profile(
    values: RowValues, y: Floats, weights: Floats | None, start: Floats | None
) -> Profile:
    """The profile of any loss, from its values alone."""
    weights = without_heavy_rows(weights)
    inliers = _without_outliers(y)
    if inliers is y:
        return _estimate_profile(values, y, weights, start)
    ordinary = _estimate_profile(values, inliers, weights, start)
    if start is None:
        # Nearer than they may be, or their rounding would hide the other rows.
        radius = _MAX_OUTLIER_DISTANCE * spread_of(inliers)
        clipped_y = inliers + np.clip(y - inliers, -radius, radius)
        clipped = _estimate_profile(values, clipped_y, weights, None)
        if abs(clipped.center - ordinary.center) < _MIN_INFLUENTIAL_SHIFT * ordinary.spread:
            return ordinary
    whole = _estimate_profile(values, y, weights, start)
    return replace(whole, ordinary_share=min(ordinary.size / whole.size, 1))


def _estimate_profile(
    values: RowValues, y: Floats, weights: Floats | None, start: Floats | None
) -> Profile:
    probabilities = (np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES
    sample = np.quantile(y, probabilities, method="inverted_cdf", weights=weights)
    if np.ptp(sample) == 0:  # the rows that differ are rare, but all that there is to fit
        sample[[0, -1]] = y.min(), y.max()

    def table(predictions: Any, targets: Floats = sample) -> Floats:
        """The loss of each prediction (rows) against each target (columns)."""
        pairs = np.broadcast_arrays(np.reshape(predictions, (-1, 1)), targets)
        return values(pairs[0].ravel(), pairs[1].ravel()).reshape(-1, targets.size)

    with np.errstate(all="ignore"):
        guess = 0.0 if start is None else float(np.average(start, weights=weights))
        # The extreme rows count too, as the one row each is: under a steep loss they decide.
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
    """The minimum of the mean loss, by ever finer grids; the guess if it has none."""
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
    """How far from the center the rows' own minima lie, and a row's mean gain there, if known.

    For a squared loss these are about a standard deviation and the variance.
    """
    here = table(center)
    nearby = np.minimum(table(center - _TRIAL_DISTANCES), table(center + _TRIAL_DISTANCES))
    decreases = np.maximum.accumulate(np.maximum(here - nearby, 0))
    # A row counts if it has something to gain, and not without limit.
    is_positive = decreases[-1] > _RELATIVE_ROUNDING * np.abs(here[0])
    is_bounded = decreases[-1] < 1.5 * decreases[-3]
    counted = is_positive & is_bounded
    if not counted.any():
        return min(abs(center), 1.0) or 1.0, np.inf
    mean_decrease = decreases[:, counted].mean(axis=1)
    # Half the gain, as a minimum may lie at infinity.
    half_way = _TRIAL_DISTANCES[np.argmax(mean_decrease >= mean_decrease[-1] / 2)]
    return float(2 * half_way), float(mean_decrease[-1])


def _secant_curvature(
    table: Callable[[Any], Floats], center: float, spread: float
) -> tuple[float, float]:
    """The longest step up to `spread` that stays in the domain, and the curvature over it."""
    steps = spread * 0.25 ** np.arange(12)
    second_differences = table(center - steps) + table(center + steps) - 2 * table(center)
    for step, difference in zip(steps, second_differences.mean(axis=1), strict=True):
        if 0 < difference < np.inf:
            return float(step), float(difference / step**2)
    return spread, 2 / spread


def row_minima(values: RowValues, y: Floats, profile: Profile) -> Floats:
    """The least loss that any prediction gives each row, by compass search."""
    targets, inverse = np.unique(y, return_inverse=True)
    best = np.full(targets.size, profile.center)
    lowest = values(best, targets)
    for length in profile.spread * 2.0 ** np.arange(30, -20, -1):
        for trial in (best - length, best + length):
            found = values(trial, targets)
            best, lowest = np.where(found < lowest, trial, best), np.minimum(found, lowest)
    return lowest[inverse]


def spread_of(values: Floats, cap_if_constant: float = np.inf) -> float:
    return spreads_of(values, cap_if_constant).item()


def spreads_of(series: Matrix, cap_if_constant: float = np.inf) -> Floats:
    """The standard deviations of the series that vary, ascending; failing that, their size."""
    series = series[..., :: 1 + series.shape[-1] // _MAX_SAMPLE_ROWS] if series.ndim > 1 else series
    series = series.toarray() if sp.issparse(series) else series
    deviations, sizes = series.std(axis=-1, keepdims=True), np.abs(series[..., :1])
    varying = np.sort(deviations[deviations > _RELATIVE_ROUNDING * sizes])
    if varying.size:
        return varying
    size = min(sizes.max() or np.inf, cap_if_constant)
    return np.array([size if size < np.inf else 1.0])


def _without_outliers(values: Floats) -> Floats:
    """With the median in their place; the same array if there are none."""
    sample = values[:: 1 + values.size // _MAX_SAMPLE_ROWS]
    median = np.sort(sample)[sample.size // 2]
    deviations = np.sort(np.abs(sample - median))
    deviations = deviations[deviations > _RELATIVE_ROUNDING * abs(median)]
    radius = np.inf
    if has_bulk(deviations):
        radius = _OUTLIER_THRESHOLD * deviations[(deviations.size - 1) // 2]
    inside = median - radius <= values.min() and values.max() <= median + radius
    return values if inside else np.where(np.abs(values - median) <= radius, values, median)


def without_heavy_rows(weights: Floats | None) -> Floats | None:
    if weights is None or weights.max() <= _EXTREME_WEIGHT_RATIO * weights.min():
        return weights
    ordered = np.sort(weights[weights > 0])
    upper = ordered[(ordered.size - 1) // 2 :]
    jumps = np.flatnonzero(upper[1:] > _EXTREME_WEIGHT_RATIO * upper[:-1])
    return np.minimum(weights, upper[jumps[0]]) if jumps.size and has_bulk(ordered) else weights

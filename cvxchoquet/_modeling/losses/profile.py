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

_SAMPLE_ROWS = 2_000
# The targets are represented by this many quantiles.
_QUANTILES = 48
# The lengths at which a loss is tried: every unit that a table is likely to be in.
_LENGTHS = np.logspace(-15, 15, 91)
# Differences below this share of a value are rounding.
_ROUNDING = 1e-13
# A steep loss rises far more over a step than a fit could gain. Its size is held to this many
# times that gain, or all progress would lie within the solvers' tolerances.
_LARGEST_SIZE = 10.0
# Slopes are taken over this share of the step over which the curvature is.
_SLOPE_STEP = 1e-3
# In spreads. Under a steep loss, a slope far overstates the way to a row's minimum.
_LONGEST_MOVE = 1e3
# An outlier is so many median deviations from the median.
_OUTLYING = 100.0
# Outliers that do not sway a fit from so many spreads away never will.
_FAR = 1e8
# A loss grows linearly if it grows by less than this many times as much as the residual.
_LINEAR = 1.5
# Rows are heavy if their weights are this many times the next, and they are a minority.
_HEAVY = 1e3
_DIVERGENCE = (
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
        if rise(10 * spread) < _LINEAR * 10 * rise(spread):  # outliers do not sway such a fit
            y, spread = inliers + offset, ordinary
    size = rise(spread)
    share = min(rise(ordinary) / size, 1) if spread > ordinary else 1
    return Profile(float(y.mean()), y, spread, 2 * size / spread**2, size, ordinary_share=share)


def _without_outliers(values: Floats) -> Floats:
    """With the median in their place; the same array if there are none."""
    sample = values[:: 1 + values.size // _SAMPLE_ROWS]
    median = np.sort(sample)[sample.size // 2]
    deviations = np.sort(np.abs(sample - median))
    deviations = deviations[deviations > _ROUNDING * abs(median)]
    reach = _OUTLYING * deviations[(deviations.size - 1) // 2] if has_bulk(deviations) else np.inf
    inside = median - reach <= values.min() and values.max() <= median + reach
    return values if inside else np.where(np.abs(values - median) <= reach, values, median)


def measure_profile(
    values: RowValues, y: Floats, weights: Floats | None, start: Floats | None
) -> Profile:
    """The profile of any loss, from its values alone."""
    weights = without_heavy_rows(weights)
    inliers = _without_outliers(y)
    if inliers is y:
        return _measure(values, y, weights, start)
    ordinary = _measure(values, inliers, weights, start)
    if start is None:
        # Nearer than they may be, or their rounding would hide the other rows.
        reach = _FAR * spread_of(inliers)
        swayed = _measure(values, inliers + np.clip(y - inliers, -reach, reach), weights, None)
        if abs(swayed.center - ordinary.center) < _OUTLYING * ordinary.spread:
            return ordinary
    whole = _measure(values, y, weights, start)
    return replace(whole, ordinary_share=min(ordinary.size / whole.size, 1))


def _measure(values: RowValues, y: Floats, weights: Floats | None, start: Floats | None) -> Profile:
    shares = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    sample = np.quantile(y, shares, method="inverted_cdf", weights=weights)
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
        counts = np.array([*np.full(_QUANTILES, y.size / _QUANTILES), 1, 1])
        center = _best_constant(lambda points: table(points, targets), targets, counts, guess)
        spread, gain = _distance_to_minima(table, center)
        step, curvature = _secant_curvature(table, center, spread)
        curvature = min(curvature, 2 * _LARGEST_SIZE * gain / spread**2)
        if start is None:
            step *= _SLOPE_STEP
            above, below = (values(np.full(y.size, center + s), y) for s in (step, -step))
            slopes = np.nan_to_num((above - below) / (2 * step), posinf=0, neginf=0)
            moves = (np.average(slopes, weights=weights) - slopes) / curvature
            start = center + np.clip(moves, -_LONGEST_MOVE * spread, _LONGEST_MOVE * spread)
        far = table(center + _LENGTHS[-1] * np.array([0, -1, 1]), np.array([y.min(), y.max()]))
    divergence = _DIVERGENCE if (far[1:] < far[0]).any() else None
    return Profile(center, start, spread, curvature, curvature * spread**2 / 2, divergence)


def row_minima(values: RowValues, y: Floats, profile: Profile) -> Floats:
    """The least loss that any prediction gives each row, by compass search."""
    targets, places = np.unique(y, return_inverse=True)
    best = np.full(targets.size, profile.center)
    lowest = values(best, targets)
    for length in profile.spread * 2.0 ** np.arange(30, -20, -1):
        for trial in (best - length, best + length):
            found = values(trial, targets)
            best, lowest = np.where(found < lowest, trial, best), np.minimum(found, lowest)
    return lowest[places]


def spread_of(values: Floats, most_if_constant: float = np.inf) -> float:
    return spreads_of(values, most_if_constant).item()


def spreads_of(series: Matrix, most_if_constant: float = np.inf) -> Floats:
    """The standard deviations of the series that vary, ascending; failing that, their size."""
    series = series[..., :: 1 + series.shape[-1] // _SAMPLE_ROWS] if series.ndim > 1 else series
    series = series.toarray() if sp.issparse(series) else series
    count, sizes = series.shape[-1], np.abs(series[..., :1])
    centered = series - series.sum(axis=-1, keepdims=True) / count
    deviations = np.sqrt((centered * centered).sum(axis=-1, keepdims=True) / count)
    varying = np.sort(deviations[deviations > 1e-13 * sizes])
    if varying.size:
        return varying
    size = min(sizes.max() or np.inf, most_if_constant)
    return np.array([size if size < np.inf else 1.0])


def _best_constant(
    table: Callable[[Any], Floats], sample: Floats, counts: Floats, guess: float
) -> float:
    """The minimum of the mean loss, by ever finer grids; the guess if it has none."""
    grid = np.unique([*-_LENGTHS, 0, *_LENGTHS, *sample, guess])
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
    nearby = np.minimum(table(center - _LENGTHS), table(center + _LENGTHS))
    gains = np.maximum.accumulate(np.maximum(here - nearby, 0))
    # A row counts if it has something to gain, and not without limit.
    counted = (gains[-1] > _ROUNDING * np.abs(here[0])) & (gains[-1] < 1.5 * gains[-3])
    if not counted.any():
        return min(abs(center), 1.0) or 1.0, np.inf
    gain = gains[:, counted].mean(axis=1)
    # Half the gain, as a minimum may lie at infinity.
    return float(2 * _LENGTHS[np.argmax(gain >= gain[-1] / 2)]), float(gain[-1])


def _secant_curvature(
    table: Callable[[Any], Floats], center: float, spread: float
) -> tuple[float, float]:
    """The longest step up to `spread` that stays in the domain, and the curvature over it."""
    steps = spread * 0.25 ** np.arange(12)
    rises = (table(center - steps) + table(center + steps) - 2 * table(center)).mean(axis=1)
    for step, rise in zip(steps, rises, strict=True):
        if 0 < rise < np.inf:
            return float(step), float(rise / step**2)
    return spread, 2 / spread


def without_heavy_rows(weights: Floats | None) -> Floats | None:
    if weights is None or weights.max() <= _HEAVY * weights.min():
        return weights
    ordered = np.sort(weights[weights > 0])
    upper = ordered[(ordered.size - 1) // 2 :]
    jumps = np.flatnonzero(upper[1:] > _HEAVY * upper[:-1])
    return np.minimum(weights, upper[jumps[0]]) if jumps.size and has_bulk(ordered) else weights

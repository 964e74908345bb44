"""The scales from which defaults are taken, so that none depends on the unit of y."""

import numpy as np
import scipy.linalg

from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.losses.checked import CheckedLoss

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

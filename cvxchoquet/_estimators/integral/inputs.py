"""Fitting the scaling that puts the criteria on a common scale."""

import numpy as np

from cvxchoquet._fitted.scaling import Scaling
from cvxchoquet._fitted.ties import is_constant, mid_ranks, tie_groups
from cvxchoquet._input.types import Floats, Ints

SCALINGS = ("standard", "minmax", "quantile", None)

# Quantile scaling keeps about this many knots, so a rank's error is about 1 / this at most.
_MAX_KNOTS = 10_000


def fit_scaling(
    method: str | None,
    values: Floats,
    weights: Floats | None,
    directions: Ints,
    medians: Floats | None = None,
) -> Scaling:
    """`values` is rows by criteria, with any missing ones replaced by the `medians`."""
    center, width, quantiles = np.zeros(directions.size), np.ones(directions.size), []
    for i in range(directions.size) if method else ():
        column = values[:, i] * directions[i]
        if method == "quantile":
            quantiles.append(_knots_and_ranks(column, weights))
            continue
        low, high = column.min(), column.max()
        center[i] = low
        if is_constant(low, high):
            continue  # dividing by the width would turn its rounding errors into a signal
        if method == "minmax":
            width[i] = high - low
        else:
            center[i] = np.average(column, weights=weights)
            deviations = (column - center[i]) / (high - low)
            width[i] = (high - low) * np.sqrt(np.average(deviations**2, weights=weights))
    knots, ranks = [pair[0] for pair in quantiles], [pair[1] for pair in quantiles]
    return Scaling(directions, center, width, knots, ranks, medians, method == "standard")


def mean_variance(inputs: Floats, weights: Floats | None) -> float:
    """The mean of the columns' variances, or 1 if that is 0. A ridge's effect is relative to it."""
    deviations = inputs - np.average(inputs, axis=0, weights=weights)
    return float(np.average(deviations**2, axis=0, weights=weights).mean()) or 1.0


def _knots_and_ranks(column: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    if weights is None:
        values, masses = np.unique(column, return_counts=True)
    else:
        values, positions = np.unique(column, return_inverse=True)
        masses = np.bincount(positions, weights)
    groups = tie_groups(values)
    ranks = mid_ranks(np.bincount(groups, masses))
    kept = np.arange(ranks.size) if ranks.size <= _MAX_KNOTS else _thinned(ranks)
    if ranks.size == values.size:
        return values[kept], ranks[kept]
    # Both ends of a group of ties are knots, so that the whole group has one rank.
    ends = np.union1d(np.searchsorted(groups, kept), np.searchsorted(groups, kept, "right") - 1)
    return values[ends], ranks[groups[ends]]


def _thinned(ranks: Floats) -> Ints:
    """The positions of evenly spaced ranks, and of both sides of each large jump."""
    above = np.searchsorted(ranks, np.linspace(0, 1, _MAX_KNOTS)).clip(1, ranks.size - 1)
    jumps = above[ranks[above] - ranks[above - 1] > 1 / _MAX_KNOTS]
    return np.unique(np.concatenate([[0], above, jumps - 1]))

"""Partial dependence: the mean prediction, with some columns set to given values."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats

# A tail is this fraction of the rows, at either end of a column.
_TAIL_FRACTION = 0.01
# A tail is cut if it is longer than this many times the range between the tails.
_MAX_TAIL_LENGTH = 0.5
# The same limit for a discrete column, such as a rating.
_MAX_DISCRETE_TAIL_LENGTH = 4
# For that limit, a column is discrete if it has at most this many distinct values.
_MAX_DISCRETE_VALUES = 12


class FeatureGrid(NamedTuple):
    """The values at which a column's partial dependence is evaluated, as the schema reads them.

    Attributes
    ----------
    points
        Numbers in ascending order, or levels from the most frequent down. NaN is not included.
    shares
        For each point, the fraction of all rows to which it is the nearest.
    missing_share
        The fraction of all rows in which the column is NaN.
    hidden
        The number of rows that lie beyond the outer points, or whose level is left out.
    is_discrete
        Whether the points are shown as categories.
    """

    points: Floats
    shares: Floats
    missing_share: float
    hidden: int
    is_discrete: bool

    @property
    def points_with_missing(self) -> Floats:
        return np.append(self.points, [np.nan] if self.missing_share > 0 else [])

    @property
    def shares_with_missing(self) -> Floats:
        return np.append(self.shares, [self.missing_share] if self.missing_share > 0 else [])


def grid_of(
    schema: Schema, name: Hashable, rows: Floats, max_points: int, max_levels: int
) -> FeatureGrid:
    """A column's grid, with at most `max_points` numbers or `max_levels` levels."""
    column = schema.values(rows, name)
    known, missing_share = column[np.isfinite(column)], float(np.isnan(column).mean())
    points, counts = np.unique(known, return_counts=True)
    if name in schema.levels:
        kept = np.argsort(-counts, kind="stable")[:max_levels]
        hidden = column.size - int(counts[kept].sum())
        return FeatureGrid(points[kept], counts[kept] / column.size, 0.0, hidden, True)
    if points.size <= (max_levels if name in schema.categories else 2):
        return FeatureGrid(
            points, counts / column.size, missing_share, int(np.isinf(column).sum()), True
        )
    low, high = usual_range(known)
    points = points[(points >= low) & (points <= high)]
    if points.size > max_points:  # half quantiles, half evenly spaced
        ranks = np.linspace(0, 1, max_points // 2)
        dense = np.quantile(known.clip(low, high), ranks, method="nearest")
        points = np.union1d(dense, np.linspace(low, high, max_points // 2))
    counts = np.bincount(np.searchsorted((points[1:] + points[:-1]) / 2, known), None, points.size)
    hidden = int(np.count_nonzero((column < low) | (column > high)))
    return FeatureGrid(points, counts / column.size, missing_share, hidden, False)


def usual_range(values: Floats) -> tuple[float, float]:
    """The range of the values, without a tail that is long compared with the rest."""
    low = np.quantile(values, _TAIL_FRACTION, method="lower")
    high = np.quantile(values, 1 - _TAIL_FRACTION, method="higher")
    max_length = (
        _MAX_TAIL_LENGTH
        if np.unique(values).size > _MAX_DISCRETE_VALUES
        else _MAX_DISCRETE_TAIL_LENGTH
    )
    limit = max_length * (high - low) or np.inf
    least, most = values.min(), values.max()
    start = low if low - least > limit else least
    end = high if most - high > limit else most
    return float(start), float(end)


def partial_dependence(
    model: FittedModel, rows: Floats, positions: Sequence[int], grids: Sequence[FeatureGrid]
) -> Floats:
    """The mean linear predictor over `rows`, with some columns set to grid points.

    The result has an axis for each grid, along its `points_with_missing`, and a last one for
    three or more unordered classes. It is centered, so that its mean is 0 when weighted by the
    grids' shares.
    """
    points = np.stack(
        np.meshgrid(*(grid.points_with_missing for grid in grids), indexing="ij"), axis=-1
    )
    mixed = np.tile(rows, (points[..., 0].size, 1))
    mixed[:, positions] = np.repeat(points.reshape(-1, len(positions)), len(rows), axis=0)
    reduced = model.with_blocks([block.restricted_to(positions) for block in model.blocks])
    linear = reduced.linear_predictor(mixed).reshape(*points.shape[:-1], len(rows), -1)
    means = model.link.contrasted(linear.mean(axis=-2))
    center = means
    for grid in grids:
        center = np.average(center, axis=0, weights=grid.shares_with_missing)
    return np.asarray(means - center)

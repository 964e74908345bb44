"""Partial dependence: the mean prediction, with some columns set to given values."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats

# This share of the rows at either end is left out, if it is so many times as long as the rest.
_TAIL, _STRETCH = 0.01, 0.5
# A scale of few steps, such as a rating, is cut only if its tail is much longer still.
_FEW_STEPS, _STRETCH_OF_STEPS = 12, 4


class Grid(NamedTuple):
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
    gap_share: float
    hidden: int
    is_discrete: bool

    @property
    def with_gap(self) -> Floats:
        return np.append(self.points, [np.nan] * (self.gap_share > 0))

    @property
    def shares_with_gap(self) -> Floats:
        return np.append(self.shares, [self.gap_share] * (self.gap_share > 0))


def grid_of(schema: Schema, name: Hashable, rows: Floats, numbers: int, levels: int) -> Grid:
    """A column's grid, with at most `max_points` numbers or `max_levels` levels."""
    column = schema.values(rows, name)
    known, gap_share = column[np.isfinite(column)], float(np.isnan(column).mean())
    points, counts = np.unique(known, return_counts=True)
    if name in schema.levels:
        kept = np.argsort(-counts, kind="stable")[:levels]
        hidden = column.size - int(counts[kept].sum())
        return Grid(points[kept], counts[kept] / column.size, 0.0, hidden, True)
    if points.size <= (levels if name in schema.categories else 2):
        return Grid(points, counts / column.size, gap_share, int(np.isinf(column).sum()), True)
    low, high = usual_range(known)
    points = points[(points >= low) & (points <= high)]
    if points.size > numbers:  # half quantiles, half evenly spaced
        ranks = np.linspace(0, 1, numbers // 2)
        dense = np.quantile(known.clip(low, high), ranks, method="nearest")
        points = np.union1d(dense, np.linspace(low, high, numbers // 2))
    counts = np.bincount(np.searchsorted((points[1:] + points[:-1]) / 2, known), None, points.size)
    hidden = int(np.count_nonzero((column < low) | (column > high)))
    return Grid(points, counts / column.size, gap_share, hidden, False)


def usual_range(values: Floats) -> tuple[float, float]:
    """The range of the values, without a tail that is long compared with the rest."""
    low, high = (
        np.quantile(values, _TAIL, method="lower"),
        np.quantile(values, 1 - _TAIL, method="higher"),
    )
    stretch = _STRETCH if np.unique(values).size > _FEW_STEPS else _STRETCH_OF_STEPS
    slack = stretch * (high - low) or np.inf
    least, most = values.min(), values.max()
    return float(low if low - least > slack else least), float(
        high if most - high > slack else most
    )


def partial_dependence(
    model: FittedModel, rows: Floats, places: Sequence[int], grids: Sequence[Grid]
) -> Floats:
    """The mean linear predictor over `rows`, with some columns set to grid points.

    The result has an axis for each grid, along its `points_with_missing`. It is centered, so that
    its mean is 0 when weighted by the grids' shares.
    """
    points = np.stack(np.meshgrid(*(grid.with_gap for grid in grids), indexing="ij"), axis=-1)
    mixed = np.tile(rows, (points[..., 0].size, 1))
    mixed[:, places] = np.repeat(points.reshape(-1, len(places)), len(rows), axis=0)
    reduced = model.with_blocks([block.restricted_to(places) for block in model.blocks])
    means = reduced.linear_predictor(mixed)[:, 0].reshape(*points.shape[:-1], -1).mean(axis=-1)
    center = means
    for grid in grids:
        center = np.average(center, axis=0, weights=grid.shares_with_gap)
    return np.asarray(means - center)

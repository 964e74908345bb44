"""Which rows are independent observations.

A weight says how much a row matters, and not how much it tells: exposures, survey weights, class
weights and copies all make a row heavier and no less noisy. So rows with the same features and
target are merged, and count as several observations only where they can coincide by chance.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from cvxchoquet._input.types import Floats, Ints

# Rows are expected to coincide if they fill this share of the combinations of their values.
_MIN_FILLED_FRACTION = 0.1
# A table is sparse if over this share of its cells have one target only. Otherwise its cells are
# large, so a fit that believes their counts cannot go far wrong.
_MAX_PURE_CELL_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class Observations:
    """The distinct rows of a table. A cell is the set of those with the same features.

    Attributes
    ----------
    rows
        The first row of the table that each stands for.
    weights
        Their summed weights.
    counts
        The most independent observations that each can be.
    clusters
        Numbers that are equal where errors may be correlated: in a group, or in the cell of a
        sparse table, whose counts may be those of copies. None if there are neither.
    has_groups
        Whether the rows of a cluster may differ in their features.
    """

    rows: Ints
    weights: Floats
    counts: Floats
    clusters: Ints | None
    has_groups: bool

    @classmethod
    def of(cls, columns: Any, y: Any, weights: Floats, groups: Any = None) -> Self:
        cells = row_numbers(columns)
        distinct = row_numbers([cells, y] if groups is None else [cells, y, groups])
        rows = np.unique(distinct, return_index=True)[1]
        totals = np.bincount(distinct, weights).astype(np.float64)
        counts, clusters = np.ones(rows.size), None
        if _may_coincide(columns, y, weights, cells):
            cell_sizes = np.bincount(cells[rows])
            counts = 1 / np.bincount(
                distinct, (weights / totals[distinct]) ** 2
            )  # Kish's sample size
            counts /= _replication_factors(distinct, y) if cell_sizes.max() > 1 else 1
            if rows.size == len(y) and _is_mostly_mixed(cells, y, weights):  # a table of counts
                counts = totals / _weight_of_one(totals)
            if np.mean(cell_sizes == 1) > _MAX_PURE_CELL_FRACTION:
                # If many cells lack a target, then the rarest that occur do so only once.
                counts, clusters = (
                    counts / (counts.min() if cell_sizes.max() > 1 else 1),
                    cells[rows],
                )
        clusters = clusters if groups is None else row_numbers([groups])[rows]
        return cls(rows, totals, counts, clusters, groups is not None)

    def take(self, kept: Ints) -> Self:
        return replace(
            self,
            rows=self.rows[kept],
            weights=self.weights[kept],
            counts=self.counts[kept],
            clusters=None if self.clusters is None else row_numbers([self.clusters[kept]]),
        )

    @property
    def weight_scale(self) -> float:
        """Times this, the weights sum to the number of observations."""
        return float(self.counts.sum() / self.weights.sum())

    @cached_property
    def max_design_effect(self) -> float:
        """The design effect of clusters whose errors are all alike."""
        if self.clusters is None:
            return 1.0
        sizes = np.bincount(self.clusters, self.counts)
        return float(sizes @ sizes / sizes.sum())

    def weight_design_effect(self, scores: Floats) -> float:
        """The variance of the summed scores, over what it would be if weights were counts."""
        squares = self.weights * scores**2
        each = self.weight_scale * self.weights / self.counts
        return float(squares @ each / squares.sum()) if squares.any() else 1.0


def sampling_units(columns: Any, y: Any, weights: Floats) -> Ints:
    """A number for each row, which its copies share. They are held out, or drawn, together."""
    cells = row_numbers(columns)
    distinct = row_numbers([cells, y])
    if distinct.max() == cells.max() or not _may_coincide(columns, y, weights, cells):
        return distinct
    order = np.argsort(distinct, kind="stable")
    repeats = np.argsort(order) - np.searchsorted(distinct[order], distinct)  # its earlier equals
    return row_numbers([distinct, repeats // _replication_factors(distinct, y)[distinct]])


def row_numbers(columns: Iterable[Any]) -> Ints:
    """Equal rows get one number, in the order of their first appearance."""
    numbers: Any = 0
    for column in columns:
        codes = _codes(column)
        _, first, numbers = np.unique(
            numbers * (codes.max() + 1) + codes, return_index=True, return_inverse=True
        )
        if first.size == numbers.size:
            return np.arange(first.size)
    return np.asarray(np.argsort(np.argsort(first))[numbers])


def _codes(column: Any) -> Ints:
    sortable = column.astype(str) if column.dtype == object else column
    return np.unique(sortable, return_inverse=True)[1]


def _may_coincide(columns: Any, y: Any, weights: Floats, cells: Ints) -> bool:
    """Whether rows with the same features and target are to be expected without copying."""
    count = cells.max() + 1
    if count == cells.size:
        return False
    if _is_mostly_mixed(cells, y, weights):  # then equal targets are chance only if there are few
        return bool(2 * (_codes(y).max() + 1) <= row_numbers([cells, y]).max() + 1)
    sizes = np.array([_codes(column).max() + 1 for column in columns])
    return bool(
        2 * sizes.max() <= count and np.log(count / _MIN_FILLED_FRACTION) >= np.log(sizes).sum()
    )


def _is_mostly_mixed(cells: Ints, y: Any, weights: Floats) -> bool:
    """Whether most rows have a twin with another target, which no copy has."""
    first = np.unique(cells, return_index=True)[1]
    is_mixed = np.bincount(cells, y[first][cells] != y) > 0
    return bool(2 * weights[is_mixed[cells]].sum() > weights.sum())


def _replication_factors(distinct: Ints, y: Any) -> Ints:
    """For each distinct row, the common factor of the repeats of all that have its target.

    Chance leaves none, but copying a table or a class does.
    """
    targets = _codes(y)[np.unique(distinct, return_index=True)[1]]
    factors = np.zeros(targets.max() + 1, np.int64)
    np.gcd.at(factors, targets, np.bincount(distinct))
    return factors[targets]


def _weight_of_one(weights: Floats) -> float:
    """The weight of one observation, if the weights are counts in any unit."""
    if (weights == weights.round()).all():
        return 1.0
    steps = np.diff(np.sort(weights), prepend=0)
    return float(steps[steps > 1e-9 * weights.max()].min().clip(max=weights.min()))

"""The effective number of independent observations in weighted or repeated rows.

A weight gives a row's importance, and not its precision: exposures, survey weights, class weights
and copies all raise a row's weight without reducing its noise. So rows with the same features and
target are merged, and count as several observations only if they can coincide by chance.

A *cell* is the set of rows with the same features. It is *mixed* if their targets differ.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from cvxchoquet._input.types import Floats, Ints

# Rows can coincide by chance if the cells fill this fraction of all combinations of the values.
_MIN_FILLED_FRACTION = 0.1
# The same if no cell is mixed. Repeats are then copies, unless the target has no noise.
_MIN_PURE_FILLED_FRACTION = 0.5
# If over this fraction of the cells have only one target value, the cells are treated as clusters,
# because their counts may come from copying. Otherwise the cells are large, and wrong counts would
# change the fit little.
_MAX_PURE_CELL_FRACTION = 0.1
# Fewer repeat counts than this too often have a common divisor by chance.
_MIN_COUNTS_FOR_DIVISOR = 4


@dataclass(frozen=True, eq=False)
class Observations:
    """The distinct rows of the training data, by features, target and group.

    Attributes
    ----------
    rows : shape (n_distinct,)
        The index of each one's first occurrence.
    weights : shape (n_distinct,)
        The summed weight of its occurrences.
    counts : shape (n_distinct,)
        The largest number of independent observations that it can represent.
    clusters : shape (n_distinct,), or None
        The number of its cluster, within which errors may be correlated. The clusters are the
        user's groups, or else the cells if their counts may come from copying.
    has_groups
        Whether the clusters are the user's groups.
    """

    rows: Ints
    weights: Floats
    counts: Floats
    clusters: Ints | None
    has_groups: bool

    @classmethod
    def of(cls, columns: Any, y: Any, weights: Floats, groups: Any = None) -> Self:
        """Merge equal rows. `columns` is X transposed, and the weights must be positive."""
        cells = row_numbers(columns)
        distinct = row_numbers([cells, y] if groups is None else [cells, y, groups])
        rows = np.unique(distinct, return_index=True)[1]
        totals = np.bincount(distinct, weights).astype(np.float64)
        counts, clusters = np.ones(rows.size), None
        if _may_coincide(columns, y, weights, cells):
            cell_sizes = np.bincount(cells[rows])
            counts = 1 / np.bincount(distinct, (weights / totals[distinct]) ** 2)  # Kish's formula
            counts /= _replication_factors(cells, distinct, y) if cell_sizes.max() > 1 else 1
            if (
                rows.size == len(y) and _mixed_fraction(cells, y, weights) > 0.5
            ):  # a frequency table
                counts = totals / _weight_of_one(totals)
            if np.mean(cell_sizes == 1) > _MAX_PURE_CELL_FRACTION:
                # If many cells lack some target value, the rarest row is taken to occur once.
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
        """The factor that makes the weights sum to the number of observations."""
        return float(self.counts.sum() / self.weights.sum())

    @cached_property
    def max_design_effect(self) -> float:
        """The design effect if the errors within each cluster were perfectly correlated."""
        if self.clusters is None:
            return 1.0
        sizes = np.bincount(self.clusters, self.counts)
        return float(sizes @ sizes / sizes.sum())

    def weight_design_effect(self, scores: Floats) -> float:
        """The variance of the weighted sum of scores, relative to that with frequency weights."""
        squares = self.weights * scores**2
        each = self.weight_scale * self.weights / self.counts
        return float(squares @ each / squares.sum()) if squares.any() else 1.0


def sampling_units(columns: Any, y: Any, weights: Floats) -> Ints:
    """Number the rows so that copies share a number, and can be held out or resampled together.

    Rows that are equal by chance get different numbers.
    """
    cells = row_numbers(columns)
    distinct = row_numbers([cells, y])
    if distinct.max() == cells.max() or not _may_coincide(columns, y, weights, cells):
        return distinct
    order = np.argsort(distinct, kind="stable")
    repeats = np.argsort(order) - np.searchsorted(distinct[order], distinct)  # earlier equal rows
    return row_numbers([distinct, repeats // _replication_factors(cells, distinct, y)[distinct]])


def row_numbers(columns: Iterable[Any]) -> Ints:
    """Number the distinct rows in order of first appearance, and return each row's number."""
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
    """Whether rows with the same features and target are likely to occur without copying."""
    count = cells.max() + 1
    if count == cells.size:
        return False
    # With two target values, two rows of a cell agree by chance at least half of the time.
    targets, mixed = _codes(y), _mixed_fraction(cells, y, weights)
    if mixed > (0.25 if targets.max() == 1 else 0.5):
        return _are_targets_shared(cells, targets, weights)
    sizes = np.array([_codes(column).max() + 1 for column in columns])
    fraction = _MIN_FILLED_FRACTION if mixed else _MIN_PURE_FILLED_FRACTION
    return bool(2 * sizes.max() <= count and np.log(count / fraction) >= np.log(sizes).sum())


def _are_targets_shared(cells: Ints, targets: Ints, weights: Floats) -> bool:
    """Whether cells commonly share their target values, as counts do and measurements do not."""
    first = np.unique(row_numbers([cells, targets]), return_index=True)[1]
    cells_of_target = np.bincount(targets[first])
    is_shared = cells_of_target[targets] > 1
    return bool(cells_of_target.mean() >= 2 or 2 * weights[is_shared].sum() > weights.sum())


def _mixed_fraction(cells: Ints, y: Any, weights: Floats) -> float:
    """The fraction of the weight that is in mixed cells, which copying cannot produce."""
    first = np.unique(cells, return_index=True)[1]
    is_mixed = np.bincount(cells, y[first][cells] != y) > 0
    return float(weights[is_mixed[cells]].sum() / weights.sum())


def _replication_factors(cells: Ints, distinct: Ints, y: Any) -> Ints:
    """For each distinct row, the greatest common divisor of the repeat counts of its target value.

    This is almost always 1 for chance repeats. It is m if the data or a class were copied m times.
    If cells are large and share their targets, one with few counts gets the divisor of all counts.
    """
    targets = _codes(y)[np.unique(distinct, return_index=True)[1]]
    factors = np.zeros(targets.max() + 1, np.int64)
    np.gcd.at(factors, targets, np.bincount(distinct))
    ones = np.ones(cells.size)
    if _mixed_fraction(cells, y, ones) > 0.5 and _are_targets_shared(cells, _codes(y), ones):
        factors[np.bincount(targets) < _MIN_COUNTS_FOR_DIVISOR] = np.gcd.reduce(factors)
    return factors[targets]


def _weight_of_one(weights: Floats) -> float:
    """The weight of one observation, assuming that the weights are multiples of it."""
    if (weights == weights.round()).all():
        return 1.0
    steps = np.diff(np.sort(weights), prepend=0)
    return float(steps[steps > 1e-9 * weights.max()].min().clip(max=weights.min()))

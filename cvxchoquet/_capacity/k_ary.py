"""k-ary capacities: tables of values on a grid, interpolated by the Choquet integral.

Within a cell of the grid, let the fractions of a row along the k axes be sorted, with
``1 = t_0 >= t_1 >= ... >= t_k >= t_(k+1) = 0``. Let c_0 be the cell's lowest corner, and c_j the
corner after a step along each of the first j axes in that order. The table's value is then
``sum_j (t_j - t_(j+1)) * values[c_j]``.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from math import prod
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._input.records import Record, require, require_ascending, require_size
from cvxchoquet._input.types import Bools, Floats, Ints, Matrix

# The most axes of one table.
MAX_AXES = 5


class Location(NamedTuple):
    """Each entry lies a fraction of the way from one grid position on an axis to the next."""

    positions: Ints
    fractions: Floats
    is_known: Bools


class Axis(Record, frozen=True):
    """The grid positions of one column: its ascending `knots`, and then `labels` unordered ones.

    With knots, the only unordered position is that of a missing value. Without, an entry is the
    number of its position. Beyond the outer knots a table is constant, unless the axis `extends`
    its outer cells linearly.
    """

    feature: int
    knots: Floats
    labels: int = 0
    extends: bool = False

    @property
    def size(self) -> int:
        return self.knots.size + self.labels

    def locate(self, column: Floats) -> Location:
        """An entry is not known if it has no position, as a level that training did not have."""
        knots, fractions = self.knots, np.zeros(column.size)
        if not knots.size:
            return Location(column.astype(np.intp).clip(0), fractions, column >= 0)
        is_number, is_missing = np.isfinite(column), np.isnan(column) & bool(self.labels)
        numbers = np.where(is_number, column, knots[0])
        numbers = numbers if self.extends else numbers.clip(knots[0], knots[-1])
        positions = np.searchsorted(knots[1:-1], numbers, "right")
        if knots.size > 1:
            fractions = (numbers - knots[positions]) / np.diff(knots)[positions]
        positions[is_missing] = knots.size
        return Location(positions, fractions, is_number | is_missing)


class GridTable(Record, frozen=True):
    """A k-ary capacity: a value for each grid point, with the last axis running fastest."""

    axes: tuple[Axis, ...]
    values: Floats

    def __post_init__(self) -> None:
        features = [axis.feature for axis in self.axes]
        require(0 < len(features) <= MAX_AXES, f"axes must have 1 to {MAX_AXES} entries")
        require(features == sorted(set(features)), "axes must be distinct columns, in their order")
        for axis in self.axes:
            require_ascending(axis.knots, "knots")
        extended = any(axis.extends and axis.knots.size > 1 for axis in self.axes)
        require(len(features) == 1 or not extended, "only a table of one axis may extend it")
        require_size(self.values, prod(shape_of(self.axes)), "values")

    def at(self, *columns: Floats) -> Floats:
        """The interpolated values, for a column of entries on each axis."""
        return np.asarray(weights_at(self.axes, columns) @ self.values)


def shape_of(axes: Sequence[Axis]) -> tuple[int, ...]:
    return tuple(axis.size for axis in axes)


class Points:
    """Rows, with a cache of their locations on each axis."""

    def __init__(self, rows: Floats) -> None:
        self._rows = rows
        self._locations: dict[Axis, Location] = {}

    def weights(self, axes: Sequence[Axis]) -> Matrix:
        """The sparse matrix, rows by grid points, that interpolates a table on these axes.

        Each row stores its k + 1 corners in order. Their weights are 0 if an entry is not known.
        """
        shape, locations = shape_of(axes), list(map(self._located, axes))
        weights = np.empty((len(self._rows), len(axes) + 1))
        corners = np.empty(weights.shape, np.int32)
        for j, (corner, weight) in enumerate(cell_corners(locations, strides_of(axes))):
            corners[:, j], weights[:, j] = corner, weight
        for location in locations:
            weights[np.flatnonzero(~location.is_known)] = 0
        starts = np.arange(0, weights.size + 1, len(axes) + 1, dtype=np.int32)
        return sp.csr_array((weights.ravel(), corners.ravel(), starts), (len(weights), prod(shape)))

    def _located(self, axis: Axis) -> Location:
        if axis not in self._locations:
            self._locations[axis] = axis.locate(self._rows[:, axis.feature])
        return self._locations[axis]


def weights_at(axes: Sequence[Axis], columns: Sequence[Floats]) -> Matrix:
    """`Points.weights` for a column of entries on each axis, where there are no whole rows."""
    own = [Axis(i, axis.knots, axis.labels, axis.extends) for i, axis in enumerate(axes)]
    return Points(np.column_stack([column.ravel() for column in columns])).weights(own)


def reach_of(knots: Floats) -> float:
    """A distance beyond the knots that is positive, and is not lost to rounding."""
    return float(max(np.ptp(knots), np.abs(knots).max())) or 1.0


def strides_of(axes: Sequence[Axis]) -> list[int]:
    """For each axis, how far apart the values of its neighbouring positions are stored."""
    return [prod(shape_of(axes[i + 1 :])) for i in range(len(axes))]


def cell_corners(locations: Sequence[Location], strides: Any) -> Iterator[tuple[Ints, Floats]]:
    """The corners c_j and their weights ``t_j - t_(j+1)``, given a location on each axis."""
    pairs = list(zip(locations, strides, strict=True))
    corner: Any = sum(stride * location.positions for location, stride in pairs)
    fractions = [location.fractions for location in locations]
    # With a fraction of 0 there may be no next position, and its weight would be 0.
    steps = [stride * (location.fractions != 0) for location, stride in pairs]
    for end in range(len(pairs) - 1, 0, -1):  # a bubble sort, since axes are few and rows many
        for i in range(end):
            swap = fractions[i] < fractions[i + 1]
            for x in (fractions, steps):
                x[i], x[i + 1] = np.where(swap, x[i + 1], x[i]), np.where(swap, x[i], x[i + 1])
    previous: Any = 1.0
    for fraction, step in zip(fractions, steps, strict=True):
        yield corner, previous - fraction
        corner, previous = corner + step, fraction
    yield corner, previous


def capacity_map(axes: Sequence[Axis], low: Floats, high: Floats, basis: Basis) -> Matrix:
    """From a table's values to the capacity ``A -> f(high on A, low elsewhere) - f(low)``."""
    features = [axis.feature for axis in axes]
    subsets = [s for size in range(len(axes) + 1) for s in combinations(features, size)]
    corners = np.array([np.where(np.isin(range(low.size), s), high, low) for s in subsets])
    signs = [[(-1) ** (len(s) - len(t)) * (set(t) <= set(s)) for t in subsets] for s in subsets[1:]]
    places = [basis.subsets.index(np.array(subset)) for subset in subsets[1:]]
    masses = sp.csr_array(
        (np.ones(len(places)), (places, range(len(places)))), (basis.size, len(places))
    )
    if basis.sparse_design:
        masses = sp.csr_array(np.apply_along_axis(basis.from_masses, 0, masses.toarray()))
    return masses @ (sp.csr_array(signs, dtype=np.float64) @ Points(corners).weights(axes))


def varies_with(axes: Sequence[Axis], feature: int) -> bool:
    return any(axis.feature == feature and axis.knots.size > 1 for axis in axes)

"""k-ary capacities: values on a grid, their Choquet integral, and its Shapley values.

As a time runs from 0 to 1, a row walks from its cell's lowest corner to the highest, and the
table's value is the mean along the way. Present and absent features walk at the same time, so the
background is averaged once for each corner of the present ones, whatever the number of rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import prod
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.attribution import shapley_matrix, slices
from cvxchoquet._capacity.basis import Basis
from cvxchoquet._input.types import Bools, Floats, Ints, Matrix


class Location(NamedTuple):
    """Each entry lies a fraction of the way from one place on an axis to the next."""

    places: Ints
    fractions: Floats
    is_known: Bools


@dataclass(frozen=True, eq=False)
class Axis:
    """The places of one feature in a grid: its ascending `knots`, then its `labels` unordered ones.

    Beside knots, the only unordered place is that of a gap. Without knots, an entry is the number
    of its place. Beyond the outer knots an axis is flat, unless it `extends` its outer cells.
    """

    feature: int
    knots: Floats
    labels: int = 0
    extends: bool = False

    @property
    def size(self) -> int:
        return self.knots.size + self.labels

    def locate(self, column: Floats) -> Location:
        """An entry that has no place, such as a gap where training had none, is not known."""
        knots, fractions = self.knots, np.zeros(column.size)
        if not knots.size:
            return Location(column.astype(np.intp).clip(0), fractions, column >= 0)
        is_number, is_gap = np.isfinite(column), np.isnan(column) & bool(self.labels)
        numbers = np.where(is_number, column, knots[0])
        numbers = numbers if self.extends else numbers.clip(knots[0], knots[-1])
        places = np.searchsorted(knots[1:-1], numbers, "right")
        if knots.size > 1:
            fractions = (numbers - knots[places]) / np.diff(knots)[places]
        places[is_gap] = knots.size
        return Location(places, fractions, is_number | is_gap)


class GridTable(NamedTuple):
    """A k-ary capacity: a value for each grid point, with the last axis running fastest."""

    axes: tuple[Axis, ...]
    values: Floats


def shape_of(axes: Sequence[Axis]) -> tuple[int, ...]:
    return tuple(axis.size for axis in axes)


class Points:
    """Rows, which are located on each axis once."""

    def __init__(self, rows: Floats) -> None:
        self._rows = rows
        self._locations: dict[Axis, Location] = {}

    def weights(self, axes: Sequence[Axis]) -> Matrix:
        """Rows by grid points: the weights of the Choquet integral within each row's cell.

        The path from the cell's lowest corner raises the features by descending fraction.
        A row with an entry that is not known has no weights.
        """
        shape, located = shape_of(axes), list(map(self._located, axes))
        strides = [prod(shape[i + 1 :]) for i in range(len(axes))]
        fractions = [location.fractions for location in located]
        steps = [
            stride * (fraction != 0) for stride, fraction in zip(strides, fractions, strict=True)
        ]
        for end in range(len(axes) - 1, 0, -1):  # a sorting network: axes are few, and rows many
            for i in range(end):
                swap = fractions[i] < fractions[i + 1]
                for x in (fractions, steps):
                    x[i], x[i + 1] = np.where(swap, x[i + 1], x[i]), np.where(swap, x[i], x[i + 1])
        weights = np.ones((len(self._rows), len(axes) + 1))
        corners = np.empty(weights.shape, np.int32)
        corners[:, 0] = sum(
            s * location.places for s, location in zip(strides, located, strict=True)
        )
        for i, (fraction, step) in enumerate(zip(fractions, steps, strict=True)):
            weights[:, i] -= fraction
            weights[:, i + 1], corners[:, i + 1] = fraction, corners[:, i] + step
        for location in located:
            weights[np.flatnonzero(~location.is_known)] = 0
        starts = np.arange(0, weights.size + 1, len(axes) + 1, dtype=np.int32)
        return sp.csr_array((weights.ravel(), corners.ravel(), starts), (len(weights), prod(shape)))

    def _located(self, axis: Axis) -> Location:
        if axis not in self._locations:
            self._locations[axis] = axis.locate(self._rows[:, axis.feature])
        return self._locations[axis]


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


def rises(axes: Sequence[Axis], values: Floats, feature: int) -> tuple[Floats, Floats]:
    """A feature's knots, and the rises between them: intervals by the other axes' places.

    `values` has a row for each grid point. Its further dimensions are kept.
    """
    [(place, axis)] = [pair for pair in enumerate(axes) if pair[1].feature == feature]
    table = np.moveaxis(values.reshape(*shape_of(axes), *values.shape[1:]), place, 0)
    table = table.reshape(axis.size, -1, *values.shape[1:])
    return axis.knots, np.diff(table[: axis.knots.size], axis=0)


def interval_shares(knots: Floats, finer: Floats) -> Matrix:
    """The intervals of `finer` knots by those of some of them: what share of its own each is."""
    places = np.searchsorted(knots, finer[:-1], "right") - 1
    inside = np.flatnonzero((places >= 0) & (places < knots.size - 1))
    shares = np.diff(finer)[inside] / np.diff(knots)[places[inside]]
    return sp.csr_array((shares, (inside, places[inside])), (finer.size - 1, knots.size - 1))


_HELD_ENTRIES = 2**21


def table_shapley_values(tables: Sequence[GridTable], rows: Floats, background: Floats) -> Floats:
    """For the sum of the tables."""
    result, present, absent = np.zeros(rows.shape, order="F"), Points(rows), Points(background)
    for table in tables:
        size = len(table.axes)
        worth = np.empty((2**size, len(rows)))
        worth[0] = np.mean(absent.weights(table.axes) @ table.values)
        worth[-1] = present.weights(table.axes) @ table.values
        for coalition in range(1, 2**size - 1):
            inside = [i for i in range(size) if coalition >> i & 1]
            worth[coalition] = _mixed_worth(table, inside, present, absent)
        result[:, [axis.feature for axis in table.axes]] += (shapley_matrix(size) @ worth).T
    return result


def _mixed_worth(table: GridTable, inside: list[int], present: Points, absent: Points) -> Floats:
    outside = [i for i in range(len(table.axes)) if i not in inside]
    own, others = ([table.axes[i] for i in part] for part in (inside, outside))
    values = table.values.reshape(shape_of(table.axes)).transpose(*outside, *inside)
    values = values.reshape(prod(shape_of(others)), -1)
    walks, background = _walks(present.weights(own)), absent.weights(others)
    count = background.shape[0]
    parts = slices(count, _HELD_ENTRIES // (values.shape[1] * len(others)))
    return np.asarray(
        sum(_summed_along(*walks, *_profile(background[part], values)) for part in parts) / count
    )


def _walks(weights: Matrix) -> tuple[Ints, Floats]:
    """Steps by rows: the corner, and the time at which it is left. Unknown rows take no time."""
    shape = weights.shape[0], -1
    return weights.indices.reshape(shape).T, np.cumsum(weights.data.reshape(shape).T, axis=0)


def _profile(background: Matrix, values: Floats) -> tuple[Floats, Floats]:
    """The times at which a background row moves, and from each on, the rows' summed `values`."""
    corners, ends = _walks(background)
    moves = np.vstack([np.zeros_like(ends[:1]), ends])
    times, places = np.unique(moves, return_inverse=True)
    places, shape = places.reshape(moves.shape), (times.size, len(values))
    arrivals, departures = (
        sp.csr_array((np.ones(corners.size), (when.ravel(), corners.ravel())), shape)
        for when in (places[:-1], places[1:])
    )
    return times, np.cumsum((arrivals - departures) @ values, axis=0)


def _summed_along(corners: Ints, ends: Floats, times: Floats, rates: Floats) -> Floats:
    """Each walk's integral of the `rates`, which are times by corners."""
    totals = np.zeros(rates.shape)
    np.cumsum(rates[:-1] * np.diff(times)[:, None], axis=0, out=totals[1:])
    places = np.searchsorted(times, ends, "right") - 1
    since, places = ends - times[places], places * rates.shape[1]

    def until(steps: slice, at: Ints) -> Floats:
        entries = places[steps] + at
        return np.asarray((totals.take(entries) + rates.take(entries) * since[steps]).sum(axis=0))

    return until(slice(None), corners) - until(slice(-1), corners[1:])

"""Sums of k-ary tables: their values, and their Shapley values, row by row."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.attribution import shapley_matrix, slices
from cvxchoquet._capacity.k_ary import (
    Axis,
    GridTable,
    Location,
    Points,
    cell_corners,
    shape_of,
    strides_of,
)
from cvxchoquet._input.types import Floats, Ints, Matrix

# Rows are evaluated in chunks, so that an array of rows by tables stays in the processor's cache.
_CHUNK_ENTRIES = 2**15
# The largest array that a chunk of background rows may need.
_BACKGROUND_ENTRIES = 2**21


class TableSum:
    """Evaluates all tables with the same number of axes together, which is fast for few rows."""

    def __init__(self, tables: Sequence[GridTable]) -> None:
        self._tables = tables
        self._axes = _AxisStack([axis for table in tables for axis in table.axes])
        orders = sorted({len(table.axes) for table in tables})
        groups = ([table for table in tables if len(table.axes) == k] for k in orders)
        self._stacks = [_TableStack.of(group, self._axes) for group in groups]

    def values(self, rows: Floats) -> Floats:
        result = np.zeros(len(rows))
        for chunk in self._chunks(rows):
            located = self._axes.locate(rows[chunk])
            for stack in self._stacks:
                result[chunk] += stack.interpolate(stack.locations(located)).sum(axis=1)
        return result

    def weights(self, rows: Floats) -> Matrix:
        """The sparse matrix that maps the tables' values, one after the other, to `values`."""
        starts = np.cumsum([0, *(table.values.size for table in self._tables)])
        orders = np.array([len(table.axes) for table in self._tables])
        data = np.empty((len(rows), np.sum(orders + 1)))
        indices = np.empty(data.shape, np.int32)
        for chunk in self._chunks(rows):
            located, stop = self._axes.locate(rows[chunk]), 0
            for stack in self._stacks:
                locations, firsts = stack.locations(located), starts[:-1][orders == len(stack.axes)]
                is_known = np.all([location.is_known for location in locations], axis=0)
                for corners, weights in cell_corners(locations, stack.strides):
                    own = chunk, slice(stop, stop := stop + firsts.size)
                    indices[own], data[own] = firsts + corners, weights * is_known
        pointers = np.arange(0, data.size + 1, data.shape[1], dtype=np.int32)
        return sp.csr_array((data.ravel(), indices.ravel(), pointers), (len(rows), starts[-1]))

    def shapley_values(self, rows: Floats, background: Floats) -> Floats:
        """Of shape (n, d). A table is a game whose players are its own features.

        A coalition's worth is the table's mean value when the coalition's features come from the
        row, and the others from each background row.
        """
        if len(background) > 1:
            return _averaged_shapley_values(self._tables, rows, background)
        result = np.zeros(rows.shape)
        for stack in self._stacks:
            absent, k = stack.locations(self._axes.locate(background)), len(stack.axes)
            for chunk in self._chunks(rows):
                present = stack.locations(self._axes.locate(rows[chunk]))
                worth = np.empty((2**k, *present[0].fractions.shape))
                for coalition in range(2**k):
                    mixed = [(present if coalition >> i & 1 else absent)[i] for i in range(k)]
                    worth[coalition] = stack.interpolate(mixed)
                shares = np.tensordot(shapley_matrix(k), worth, 1)  # axes by rows by tables
                for features, share in zip(self._axes.features[stack.axes], shares, strict=True):
                    places = features + rows.shape[1] * np.arange(len(share))[:, None]
                    sums = np.bincount(places.ravel(), share.ravel(), rows[chunk].size)
                    result[chunk] += sums.reshape(len(share), -1)
        return result

    def _chunks(self, rows: Floats) -> list[slice]:
        count = len(self._tables)
        return list(slices(len(rows), _CHUNK_ENTRIES // count)) if count else []


class _AxisStack:
    """`Axis.locate` for many axes, with one binary search for each feature and not for each axis.

    The knots of a feature's axes are merged into one list, which cuts the numbers into intervals.
    One more interval holds the missing values, and one the infinite ones. For each axis and
    interval, the location is ``position + (x - start) / width``, with x clipped to the axis.
    """

    def __init__(self, axes: Sequence[Axis]) -> None:
        distinct = {self._key(axis): axis for axis in axes}
        self._numbers = {key: number for number, key in enumerate(distinct)}
        axes = list(distinct.values())
        self.features = np.array([axis.feature for axis in axes], dtype=np.intp)
        knots = [axis.knots if axis.knots.size else np.arange(axis.labels + 0.0) for axis in axes]
        self._merged = {
            feature: np.unique(np.concatenate([knots[i] for i in np.flatnonzero(is_own)]))
            for feature in np.unique(self.features).tolist()
            for is_own in [self.features == feature]
        }
        pairs = list(zip(axes, knots, strict=True))
        parts = [self._lookup(axis, own) for axis, own in pairs]
        self._offsets = np.cumsum([0, *(part.shape[1] for part in parts)])[:-1]
        positions, is_known, self._starts, self._widths = np.hstack([np.zeros((4, 0)), *parts])
        self._positions, self._is_known = positions.astype(np.intp), is_known > 0
        self._lows = np.array([-np.inf if a.extends else own[0] for a, own in pairs])
        self._highs = np.array([np.inf if a.extends else own[-1] for a, own in pairs])

    def number_of(self, axis: Axis) -> int:
        return self._numbers[self._key(axis)]

    def locate(self, rows: Floats) -> Location:
        """Each array is rows by axes."""
        intervals, is_finite = np.zeros(rows.shape, np.intp), np.isfinite(rows)
        for feature, knots in self._merged.items():
            intervals[:, feature] = knots.searchsorted(rows[:, feature], "right")
        intervals = np.where(is_finite, intervals + 2, np.isnan(rows))
        cells = intervals.take(self.features, axis=1) + self._offsets
        numbers = np.where(is_finite, rows, 0).take(self.features, axis=1)
        numbers = np.minimum(np.maximum(numbers, self._lows), self._highs)
        fractions = (numbers - self._starts.take(cells)) / self._widths.take(cells)
        return Location(self._positions.take(cells), fractions, self._is_known.take(cells))

    def _lookup(self, axis: Axis, knots: Floats) -> Floats:
        """The position, whether it is known, the start and the width, for each interval."""
        merged = self._merged[axis.feature]
        below = np.nextafter(merged[0], -np.inf)
        special = [np.inf, np.nan] if axis.knots.size else [-1, -1]
        positions, _, is_known = axis.locate(np.concatenate([special, [below], merged]))
        widths = np.full(knots.size + 1, np.inf)  # an infinite width gives the fraction 0
        if axis.knots.size:
            widths[: knots.size - 1] = np.diff(knots)
        widths = np.concatenate([[np.inf, np.inf], widths[positions[2:]]])
        return np.array([positions, is_known, np.append(knots, 0)[positions], widths])

    @staticmethod
    def _key(axis: Axis) -> tuple[int, bytes, int, bool]:
        return axis.feature, axis.knots.tobytes(), axis.labels, axis.extends


class _TableStack(NamedTuple):
    """Tables with k axes each. `axes` and `strides` are k by tables.

    `values` concatenates the tables' values, and `offsets` says where each table starts.
    """

    axes: Ints
    strides: Ints
    offsets: Ints
    values: Floats

    @classmethod
    def of(cls, tables: Sequence[GridTable], axes: _AxisStack) -> Self:
        return cls(
            np.array([list(map(axes.number_of, table.axes)) for table in tables]).T,
            np.array([strides_of(table.axes) for table in tables]).T,
            np.cumsum([0, *(table.values.size for table in tables[:-1])]),
            np.concatenate([table.values for table in tables]),
        )

    def locations(self, located: Location) -> list[Location]:
        """For each of the k axes, arrays of rows by tables."""
        return [Location(*(part.take(own, axis=1) for part in located)) for own in self.axes]

    def interpolate(self, locations: Sequence[Location]) -> Floats:
        """Rows by tables. A table is 0 where an entry has no grid position, as for a new level."""
        corners = cell_corners(locations, self.strides)
        result: Any = sum(weight * self.values.take(self.offsets + at) for at, weight in corners)
        for location in locations:
            result = result * location.is_known
        return np.asarray(result)


def _averaged_shapley_values(
    tables: Sequence[GridTable], rows: Floats, background: Floats
) -> Floats:
    """`TableSum.shapley_values` for many background rows, without a loop over pairs of rows.

    A table's value is ``integral from 0 to 1 of values[c(t)] dt``, where the corner c(t) has taken
    its step on each axis whose fraction is above 1 - t. In a mixed row, the row gives one part of
    c(t) and the background the other. So the background's part is summed first, as a step function
    of t for each grid point of the coalition's axes. Each row then integrates those functions.
    """
    result, present, absent = np.zeros(rows.shape, order="F"), Points(rows), Points(background)
    for table in tables:
        k = len(table.axes)
        worth = np.empty((2**k, len(rows)))
        worth[0] = np.mean(absent.weights(table.axes) @ table.values)
        worth[-1] = present.weights(table.axes) @ table.values
        for coalition in range(1, 2**k - 1):
            members = [i for i in range(k) if coalition >> i & 1]
            worth[coalition] = _worth(table, members, present, absent)
        result[:, [axis.feature for axis in table.axes]] += (shapley_matrix(k) @ worth).T
    return result


def _worth(table: GridTable, members: list[int], present: Points, absent: Points) -> Floats:
    outside = [i for i in range(len(table.axes)) if i not in members]
    own, others = ([table.axes[i] for i in part] for part in (members, outside))
    values = table.values.reshape(shape_of(table.axes)).transpose(*outside, *members)
    values = values.reshape(prod(shape_of(others)), -1)
    paths, background = _paths(present.weights(own)), absent.weights(others)
    count = background.shape[0]
    chunks = slices(count, _BACKGROUND_ENTRIES // (values.shape[1] * len(others)))
    sums = (_integrals(*paths, *_step_functions(background[chunk], values)) for chunk in chunks)
    return np.asarray(sum(sums) / count)


def _paths(weights: Matrix) -> tuple[Ints, Floats]:
    """Each row's corners, and the t at which each one ends. Both are corners by rows."""
    shape = weights.shape[0], -1
    return weights.indices.reshape(shape).T, np.cumsum(weights.data.reshape(shape).T, axis=0)


def _step_functions(background: Matrix, values: Floats) -> tuple[Floats, Floats]:
    """The t at which any background row changes corner, and the summed values after each t."""
    corners, ends = _paths(background)
    changes = np.vstack([np.zeros_like(ends[:1]), ends])
    breaks, numbers = np.unique(changes, return_inverse=True)
    numbers, shape = numbers.reshape(changes.shape), (breaks.size, len(values))
    entered, left = (
        sp.csr_array((np.ones(corners.size), (when.ravel(), corners.ravel())), shape)
        for when in (numbers[:-1], numbers[1:])
    )
    return breaks, np.cumsum((entered - left) @ values, axis=0)


def _integrals(corners: Ints, ends: Floats, breaks: Floats, heights: Floats) -> Floats:
    """Each row's integral of the step functions, whose `heights` are breaks by grid points."""
    totals = np.zeros(heights.shape)
    np.cumsum(heights[:-1] * np.diff(breaks)[:, None], axis=0, out=totals[1:])
    last = np.searchsorted(breaks, ends, "right") - 1
    beyond, offsets = ends - breaks[last], last * heights.shape[1]

    def up_to(which: slice, at: Ints) -> Floats:
        entries = offsets[which] + at
        return np.asarray((totals.take(entries) + heights.take(entries) * beyond[which]).sum(0))

    return up_to(slice(None), corners) - up_to(slice(-1), corners[1:])

"""Shapley values of a table, row by row. Absent features take a background row's values.

As a time runs from 0 to 1, a row walks from its cell's lowest corner to the highest, and the
table's value is the mean along the way. Present and absent features walk at the same time, so the
background is averaged once for each corner of the present ones, whatever the number of rows.
"""

from collections.abc import Sequence
from math import prod

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.attribution import shapley_matrix, slices
from cvxchoquet._capacity.grid import GridTable, Points, shape_of
from cvxchoquet._input.types import Floats, Ints, Matrix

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

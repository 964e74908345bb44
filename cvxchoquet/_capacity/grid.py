"""k-ary capacities: values on a grid, and their Choquet integral, which interpolates them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import prod
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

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

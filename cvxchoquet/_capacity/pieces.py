"""The values that a table, or its slope, takes at the vertices of a region.

They are rows of a sparse matrix, which multiplies the coefficients of all tables. `extremes` bounds
sums of such pieces.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.k_ary import Axis, reach_of, weights_at
from cvxchoquet._input.types import Floats, Matrix

# An entry below this fraction of the terms that it sums is rounding error, and is set to 0.
_ROUNDING = 1e-12
# A fraction of a cell within this of 0 or 1 lies on a knot.
_MIN_FRACTION = 1e-12


class Domain(NamedTuple):
    """A feature's values: the numbers from `low` to `high`, if there are any, and the `codes`.

    A code is a level's position, or stands for a missing or a new value, as in the schema's rows.
    """

    low: float
    high: float
    codes: Floats


class Source(NamedTuple):
    """A table whose values are ``basis @ coefficients[start : start + basis.shape[1]]``."""

    axes: tuple[Axis, ...]
    basis: Floats
    start: int


class Probe(NamedTuple):
    """One axis of a `Piece`, whose positions are its `points` and then its `codes`.

    A piece of the kind "value" is interpolated between points, and its messages have these `knots`.
    The kind "cell" is a slope in this feature, with a position between each two points. The kind
    "edge" is a slope in another feature, which between points has the value of either one.
    """

    feature: int
    kind: Literal["value", "cell", "edge"]
    points: Floats
    knots: Floats
    codes: Floats

    @property
    def size(self) -> int:
        return self.points.size - 1 if self.kind == "cell" else self.points.size + self.codes.size


class Piece(NamedTuple):
    """A summand. `values` has a row for each combination of positions, the last axis fastest."""

    probes: tuple[Probe, ...]
    values: Matrix

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(probe.size for probe in self.probes)

    def with_first(self, feature: int) -> "Piece":
        """The piece with this feature's axis in front."""
        order = sorted(range(len(self.probes)), key=lambda i: self.probes[i].feature != feature)
        rows = np.arange(prod(self.shape)).reshape(self.shape).transpose(order).ravel()
        return Piece(tuple(self.probes[i] for i in order), self.values[rows])


def piece_of(
    source: Source,
    copies: Sequence[tuple[float, Mapping[int, float]]],
    slope: int | None,
    domains: Mapping[int, Domain],
    width: int,
) -> Piece:
    """A weighted sum of `copies` of one table, or of its `slope` in a feature, on finite domains.

    Each copy has a weight, and fixes the same features at values of its own. The matrix has `width`
    columns.
    """
    axes, sums, sizes = source.axes, [], []
    probes = _probes(axes, [fixed for _, fixed in copies], slope, domains)
    for weight, fixed in copies:
        entries = {probe.feature: np.append(probe.points, probe.codes) for probe in probes}
        entries |= {feature: np.array([value]) for feature, value in fixed.items()}
        steps = [sp.eye_array(entries[axis.feature].size) for axis in axes]
        for index, axis in enumerate(axes):
            if axis.feature == slope:
                if slope in fixed:
                    entries[slope] = _covering(axis.knots, fixed[slope], fixed[slope], True)
                steps[index] = _differences(entries[slope])
        operator = reduce(sp.kron, steps, sp.csr_array([[weight]])).tocsr()
        weights = _grid_weights(axes, entries)
        sums.append(operator @ weights)
        sizes.append(abs(operator) @ abs(weights).sum(axis=1))
    values = sum(sums) @ source.basis
    values[np.abs(values) <= _ROUNDING * np.outer(sum(sizes), np.abs(source.basis).max(axis=0))] = 0
    return Piece(probes, placed(values, source.start, width))


def placed(matrix: Matrix, start: int, width: int) -> Matrix:
    """The matrix as the columns from `start` on of a wider one."""
    own = sp.csr_array(matrix)
    return sp.csr_array((own.data, own.indices + start, own.indptr), (own.shape[0], width))


def _probes(
    axes: Sequence[Axis],
    copies: Sequence[Mapping[int, float]],
    slope: int | None,
    domains: Mapping[int, Domain],
) -> tuple[Probe, ...]:
    """The axes that are not fixed.

    Fixing a feature at a fraction of its cell gives a table again, if every cell of the other axes
    is split at that fraction. The ends of a domain add vertices in the same way.
    """
    free, probes = [axis for axis in axes if axis.feature not in copies[0]], []
    splits = _fractions((a, own[a.feature]) for own in copies for a in axes if a.feature in own)
    for axis in free:
        (low, high, codes), knots = domains[axis.feature], _split(axis.knots, splits)
        kind: Any = "value"
        if not knots.size:
            points = knots
        elif slope is None:
            ends = _fractions(
                (a, end) for a in free if a is not axis for end in domains[a.feature][:2]
            )
            points = _split(axis.knots, np.union1d(splits, ends))
            points = np.unique(
                np.append(points, [low, high] if axis.extends else []).clip(low, high)
            )
        else:
            kind = "cell" if axis.feature == slope else "edge"
            points = knots = _covering(knots, low, high, with_outer=kind == "cell")
        probes.append(Probe(axis.feature, kind, points, knots, codes))
    return tuple(probes)


def _grid_weights(axes: Sequence[Axis], entries: Mapping[int, Floats]) -> Matrix:
    """The matrix that interpolates a table at all combinations of its features' entries."""
    if not axes:
        return sp.csr_array([[1.0]])
    return weights_at(axes, np.meshgrid(*(entries[axis.feature] for axis in axes), indexing="ij"))


def _fractions(entries: Iterable[tuple[Axis, float]]) -> Floats:
    """The distinct fractions of their cells at which these entries lie, without 0 and 1."""
    found = np.unique(
        [axis.locate(np.array([value])).fractions for axis, value in entries if axis.knots.size]
    )
    return found[(found > _MIN_FRACTION) & (found < 1 - _MIN_FRACTION)]


def _split(knots: Floats, fractions: Floats) -> Floats:
    """The knots, with each cell split at these fractions."""
    return np.union1d(knots, knots[:-1] + np.outer(fractions, np.diff(knots)))


def _covering(knots: Floats, low: float, high: float, with_outer: bool) -> Floats:
    """The ends of the fewest cells that cover an interval. There may be outer cells on both sides.

    With those, a single number gets the cell on its right.
    """
    if with_outer:
        reach = reach_of(knots)
        knots = np.concatenate(
            [[min(low, knots[0]) - reach], knots, [max(high, knots[-1]) + reach]]
        )
    first, last = max(int(knots.searchsorted(low, "right")) - 1, 0), int(knots.searchsorted(high))
    return knots[first : max(last, first + with_outer) + 1]


def _differences(points: Floats) -> Matrix:
    """The matrix from values at the points to the slopes between them."""
    steps = 1 / np.diff(points)
    return sp.diags_array([-steps, steps], offsets=[0, 1], shape=(steps.size, points.size))

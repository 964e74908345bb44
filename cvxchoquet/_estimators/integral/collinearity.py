"""Removal of rounding error from collinear training inputs, so that a fit cannot exploit it.

Scaling magnifies the rounding error of raw values. The solver can detect an exact linear dependence
between columns, but treats an approximate one as real variation, and may fit it with huge
coefficients. So constants, repeated values and affine relations that hold to within rounding error
are made exact here. A QR decomposition of a sample of the rows finds candidates for the relations,
which are then verified on all rows.

Predictions need no such step: with moderate coefficients, their error stays at rounding size.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from cvxchoquet._fitted.scaling import Scaling
from cvxchoquet._fitted.ties import (
    DOUBLE_ROUNDING,
    SINGLE_ROUNDING,
    WIDEST_TIE,
    is_constant,
    relative_rounding,
)
from cvxchoquet._input.types import Bools, Floats, Ints

# What holds in all rows holds in a sample, so ordinary data cost only a look at that.
_SAMPLE_ROWS = 1024
# Predictions use a copy's own ranks, so the fit must see nearly those.
_LARGEST_RANK_CHANGE = 0.05
# Columns that agree to this share of their spread are related, even if an earlier scaling has
# hidden the size of the numbers that were rounded.
_AGREEMENT = 5e-10
# However coarse the numbers, a relation misses by no more than this share of a column's range.
_LARGEST_MISS = 0.02
# The solver takes a relation that holds to this share of a column's range for an exact one.
_EXACT = 1e-14
# The shifts and slopes of a copy and of a mirror image, on the scales that scalings give.
_PLAIN = ((0, 1), (0, -1), (1, -1))


@dataclass(frozen=True, eq=False)
class Columns:
    """Columns with a bound on their rounding error, ``relative * abs(value) + absolute``.

    Attributes
    ----------
    values : shape (n, d)
    sampled : shape (m, d)
        A sample of the rows, which includes each column's minimum and maximum.
    ascending : shape (m, d)
        The sample, with each column sorted.
    relative, absolute : shape (d,)
    span : shape (d,)
        Each column's range, or 0 if it is constant up to rounding.
    """

    values: Floats
    seen: Floats
    ascending: Floats
    relative: Floats
    absolute: Floats
    span: Floats

    @classmethod
    def of(cls, values: Floats, raw: Floats, sample: Bools, offset: Floats | float) -> Self:
        """`raw` holds the values before scaling, and `offset` is ``abs(center) / width``."""
        rows = np.flatnonzero(sample)
        raw, seen = np.asfortranarray(raw[rows]), np.asfortranarray(values[rows])
        with np.errstate(over="ignore"):
            double = (raw.astype(np.float32) != raw).sum(axis=0)
        # A few doubles are float32 values by chance, so single precision needs over 1 in 11.
        single = rows.size - double
        if single.any():
            single = (relative_rounding(raw) == SINGLE_ROUNDING).sum(axis=0)
        relative = np.where(10 * single > double, SINGLE_ROUNDING, DOUBLE_ROUNDING)
        ascending, quarter = np.sort(seen, axis=0), rows.size // 4
        spread = (ascending[-1 - quarter] - ascending[quarter]) / 2  # half the interquartile range
        absolute = relative * (2 * offset + spread) + _AGREEMENT * spread
        varies = ~is_constant(raw.min(axis=0), raw.max(axis=0))
        span = varies * (ascending[-1] - ascending[0])
        return cls(values, seen, ascending, relative, absolute, span)

    def slack(self, values: Floats, which: int | list[int] | slice) -> Floats:
        """A bound on the rounding error of `values`, which belong to the columns `which`."""
        error = self.relative[which] * np.abs(values) + self.absolute[which]
        return np.asarray(np.minimum(error, _LARGEST_MISS * self.span[which]))

    @cached_property
    def largest_slack(self) -> Floats:
        """The largest error bound in each column."""
        sizes = np.maximum(-self.ascending[0], self.ascending[-1])
        return self.slack(sizes, slice(None))

    @cached_property
    def order(self) -> list[int]:
        """The indices of the non-constant columns, from the most precise to the least."""
        varying = np.flatnonzero(self.span)
        errors = self.slack(self.seen, slice(None)).sum(axis=0)[varying] / self.span[varying]
        return list(varying[np.argsort(errors, kind="stable")].tolist())


@dataclass(frozen=True, eq=False)
class Relation:
    """The relation ``x[position] = intercept + (x[others] - centers) @ slopes``."""

    position: int
    others: list[int]
    level: float
    slopes: Floats
    centers: Floats

    @classmethod
    def plain(cls, position: int, other: int, shift: float, slope: float) -> Self:
        return cls(position, [other], shift, np.array([slope], np.float64), np.zeros(1))

    def at(self, rows: Floats) -> Floats:
        return self.level + (rows[:, self.others] - self.centers) @ self.slopes

    def holds(self, columns: Columns, rows: Floats) -> bool:
        """Whether the residual in every row is within the propagated rounding error."""
        target = rows[:, self.position]
        carried = columns.slack(rows[:, self.others], self.others) @ np.abs(self.slopes)
        slack = columns.slack(target, self.position) + carried
        largest = _LARGEST_MISS * columns.span[self.position]
        return bool((np.abs(self.at(rows) - target) <= np.minimum(slack, largest)).all())


def relations_in(columns: Columns) -> Iterator[Relation]:
    """Yield a relation for each column that is an affine function of more precise ones."""
    explained = set()
    for position, earlier in _suspects(columns):
        # Try exact copies first. With a fitted slope of 1 + 1e-11, the minimum of a column and its
        # copy would be slightly nonlinear in the column.
        relation = _plain(columns, position, earlier) or _general(
            columns, position, [other for other in earlier if other not in explained]
        )
        if relation:
            explained.add(position)
            yield relation


def copies_in(columns: Columns) -> Iterator[tuple[int, int, float]]:
    """Yield (copy, original, slope) for each affine function of one more precise column."""
    for position, earlier in _suspects(columns):
        for other in _look_alikes(columns, position, earlier):
            relation = _fitted(columns, columns.seen, position, [other])
            if relation.holds(columns, columns.seen) and relation.holds(columns, columns.values):
                yield position, other, relation.slopes.item()
                break


def _plain(columns: Columns, position: int, others: list[int]) -> Relation | None:
    """A relation by which the column is a copy or a reflection of another, if there is one."""
    for other, line in product(_look_alikes(columns, position, others), _PLAIN):
        relation = Relation.plain(position, other, *line)
        if relation.holds(columns, columns.seen) and relation.holds(columns, columns.values):
            return relation
    return None


def _general(columns: Columns, position: int, others: list[int]) -> Relation | None:
    """A least-squares relation that holds up to rounding, unless it is exact already."""
    relation = _fitted(columns, columns.seen, position, others)
    miss = np.abs(relation.at(columns.seen) - columns.seen[:, position]).max()
    if miss <= _EXACT * columns.span[position] or not relation.holds(columns, columns.seen):
        return None
    relation = _fitted(columns, columns.values, position, others)
    return relation if relation.holds(columns, columns.values) else None


def _suspects(columns: Columns) -> list[tuple[int, list[int]]]:
    """The columns that may depend on more precise ones, each with the list of those.

    In the QR decomposition of the centered sample, ``abs(R[i, i])`` is the norm of column i's
    residual on the earlier columns. A candidate's is at most 10 times their summed error bounds.
    """
    order = columns.order
    if len(order) < 2:
        return []
    centered, remainders = _centered(columns, order), np.zeros(len(order))
    lengths = np.linalg.norm(centered, axis=0)
    diagonal = np.diagonal(np.linalg.qr(centered, mode="raw")[0])
    remainders[: diagonal.size] = np.abs(diagonal)
    errors = columns.largest_slack[order] / columns.span[order] * len(centered) ** 0.5 / lengths
    small = np.flatnonzero(remainders / lengths <= 10 * np.cumsum(errors)).tolist()
    return [(order[i], order[:i]) for i in small if i]


def _look_alikes(columns: Columns, position: int, others: list[int]) -> list[int]:
    """Those of `others` whose absolute correlation with the column exceeds 0.99."""
    seen = _centered(columns, [position, *others])
    seen /= np.linalg.norm(seen, axis=0)
    return [others[i] for i in np.flatnonzero(np.abs(seen[:, 0] @ seen[:, 1:]) > 0.99)]


def _centered(columns: Columns, which: list[int]) -> Floats:
    seen = columns.seen[:, which]
    return np.asarray((seen - seen.mean(axis=0)) / columns.span[which])


def _fitted(columns: Columns, rows: Floats, position: int, others: list[int]) -> Relation:
    """Weighted least squares, in which rows with a large rounding error count for less."""
    target, span = rows[:, position], columns.span[others]
    level, centers = np.median(columns.seen[:, position]), np.median(columns.seen[:, others], 0)
    errors = columns.slack(target, position) / columns.span[position]
    typical = np.median(errors) or errors.max()
    weights = typical / np.maximum(errors, typical)
    design = np.column_stack([(rows[:, others] - centers) / span, np.ones(target.size)])
    design *= weights[:, None]
    lengths = np.linalg.norm(design, axis=0)
    solution = np.linalg.lstsq(design / lengths, (target - level) * weights, rcond=100 * _EXACT)[0]
    solution /= lengths
    return Relation(position, others, level + solution[-1], solution[:-1] / span, centers)


def training_inputs(scaling: Scaling, rows: Floats) -> Floats:
    """The scaled rows, with constants, repeated values and relations between columns made exact."""
    inputs = scaling.apply(rows)
    sample = np.zeros(len(rows), dtype=bool)
    sample[:: 1 + len(rows) // _SAMPLE_ROWS] = True
    sample[inputs.argmin(axis=0)] = sample[inputs.argmax(axis=0)] = True
    if scaling.knots:
        _copy_ranks(inputs, Columns.of(rows, rows, sample, 0.0), scaling.directions)
        return inputs
    columns = Columns.of(inputs, rows, sample, np.abs(scaling.center) / scaling.width)
    relations = list(relations_in(columns))  # before any value is moved
    for constant in np.flatnonzero(columns.span == 0):
        inputs[:, constant] = inputs[:, constant].min()
    _share_repeated_values(columns)
    for relation in relations:
        inputs[:, relation.position] = relation.at(inputs)
    return inputs


def _copy_ranks(ranks: Floats, raw: Columns, directions: Ints) -> None:
    """Give each copy of a column the ranks of its original, in place.

    Rounding can tie two values in the copy only, which changes its ranks by far more than the
    rounding error.
    """
    for copy, original, slope in copies_in(raw):
        is_rising = slope * directions[copy] * directions[original] > 0
        exact = ranks[:, original] if is_rising else 1 - ranks[:, original]
        if np.abs(exact - ranks[:, copy]).max() <= _LARGEST_RANK_CHANGE:
            ranks[:, copy] = exact


def _share_repeated_values(columns: Columns) -> None:
    """Replace values that repeat up to rounding by one float, in place.

    The columns are visited from the most precise to the least. Each adds its repeated values to
    `anchors`, and its entries are set to the nearest anchor if that is within their error bound.
    """
    anchors = np.zeros(0)
    if (np.diff(columns.ascending, axis=0) > columns.largest_slack).all():
        return

    def slack(values: Floats, position: int) -> Floats:
        return columns.slack(values, position).clip(max=WIDEST_TIE * columns.span[position])

    def snapped(values: Floats, position: int) -> Floats:
        if not anchors.size:
            return values
        nearest = anchors[np.searchsorted(anchors[:-1] / 2 + anchors[1:] / 2, values)]
        return np.where(np.abs(nearest - values) <= slack(values, position), nearest, values)

    for position in columns.order:
        seen = columns.ascending[:, position]
        known = snapped(seen, position)
        repeats = np.diff(known) <= slack(known[1:], position)
        if repeats.any():
            firsts = repeats & ~np.concatenate([[False], repeats[:-1]])
            anchors = np.union1d(anchors, known[:-1][firsts])
        if (snapped(seen, position) != seen).any():
            columns.values[:, position] = snapped(columns.values[:, position], position)

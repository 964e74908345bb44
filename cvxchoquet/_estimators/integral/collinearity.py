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
    MAX_TIE_FRACTION,
    SINGLE_ROUNDING,
    is_constant,
    relative_rounding,
)
from cvxchoquet._input.types import Bools, Floats, Ints

# The size of the sample in which relations are sought. Data without any need no pass over all rows.
_SAMPLE_ROWS = 1024
# The most by which a copy's ranks may be changed, since predictions use the unchanged ones.
_MAX_RANK_CHANGE = 0.05
# The minimum error bound, as a fraction of a column's spread. The data may have been centered
# before, in which case their magnitude understates their rounding error.
_MIN_ERROR_FRACTION = 5e-10
# The maximum error bound, as a fraction of a column's range.
_MAX_ERROR_FRACTION = 0.02
# The solver treats a relation as exact if its residuals are within this fraction of the range.
_EXACT_RTOL = 1e-14
# The (intercept, slope) of a copy, of a reflection about 0, and of a reflection within [0, 1].
_COPY_COEFFICIENTS = ((0, 1), (0, -1), (1, -1))


@dataclass(frozen=True, eq=False)
class RoundedColumns:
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
    sampled: Floats
    ascending: Floats
    relative: Floats
    absolute: Floats
    span: Floats

    @classmethod
    def of(cls, values: Floats, raw: Floats, sample: Bools, offset: Floats | float) -> Self:
        """`raw` holds the values before scaling, and `offset` is ``abs(center) / width``."""
        rows = np.flatnonzero(sample)
        raw, sampled = np.asfortranarray(raw[rows]), np.asfortranarray(values[rows])
        with np.errstate(over="ignore"):
            double = (raw.astype(np.float32) != raw).sum(axis=0)
        # A few doubles are float32 values by chance, so single precision needs over 1 in 11.
        single = rows.size - double
        if single.any():
            single = (relative_rounding(raw) == SINGLE_ROUNDING).sum(axis=0)
        relative = np.where(10 * single > double, SINGLE_ROUNDING, DOUBLE_ROUNDING)
        ascending, quarter = np.sort(sampled, axis=0), rows.size // 4
        spread = (ascending[-1 - quarter] - ascending[quarter]) / 2  # half the interquartile range
        absolute = relative * (2 * offset + spread) + _MIN_ERROR_FRACTION * spread
        varies = ~is_constant(raw.min(axis=0), raw.max(axis=0))
        span = varies * (ascending[-1] - ascending[0])
        return cls(values, sampled, ascending, relative, absolute, span)

    def error_bound(self, values: Floats, which: int | list[int] | slice) -> Floats:
        """A bound on the rounding error of `values`, which belong to the columns `which`."""
        error = self.relative[which] * np.abs(values) + self.absolute[which]
        return np.asarray(np.minimum(error, _MAX_ERROR_FRACTION * self.span[which]))

    @cached_property
    def max_error_bound(self) -> Floats:
        """The largest error bound in each column."""
        sizes = np.maximum(-self.ascending[0], self.ascending[-1])
        return self.error_bound(sizes, slice(None))

    @cached_property
    def order(self) -> list[int]:
        """The indices of the non-constant columns, from the most precise to the least."""
        varying = np.flatnonzero(self.span)
        errors = (
            self.error_bound(self.sampled, slice(None)).sum(axis=0)[varying] / self.span[varying]
        )
        return list(varying[np.argsort(errors, kind="stable")].tolist())


@dataclass(frozen=True, eq=False)
class Relation:
    """The relation ``x[position] = intercept + (x[others] - centers) @ slopes``."""

    position: int
    others: list[int]
    intercept: float
    slopes: Floats
    centers: Floats

    @classmethod
    def of_one_column(cls, position: int, other: int, shift: float, slope: float) -> Self:
        return cls(position, [other], shift, np.array([slope], np.float64), np.zeros(1))

    def at(self, rows: Floats) -> Floats:
        return self.intercept + (rows[:, self.others] - self.centers) @ self.slopes

    def holds(self, columns: RoundedColumns, rows: Floats) -> bool:
        """Whether the residual in every row is within the propagated rounding error."""
        target = rows[:, self.position]
        propagated = columns.error_bound(rows[:, self.others], self.others) @ np.abs(self.slopes)
        error_bound = columns.error_bound(target, self.position) + propagated
        largest = _MAX_ERROR_FRACTION * columns.span[self.position]
        return bool((np.abs(self.at(rows) - target) <= np.minimum(error_bound, largest)).all())


def relations_in(columns: RoundedColumns) -> Iterator[Relation]:
    """Yield a relation for each column that is an affine function of more precise ones."""
    explained = set()
    for position, earlier in _candidates(columns):
        # Try exact copies first. With a fitted slope of 1 + 1e-11, the minimum of a column and its
        # copy would be slightly nonlinear in the column.
        relation = _copy_relation(columns, position, earlier) or _affine_relation(
            columns, position, [other for other in earlier if other not in explained]
        )
        if relation:
            explained.add(position)
            yield relation


def copies_in(columns: RoundedColumns) -> Iterator[tuple[int, int, float]]:
    """Yield (copy, original, slope) for each affine function of one more precise column."""
    for position, earlier in _candidates(columns):
        for other in _correlated(columns, position, earlier):
            relation = _least_squares(columns, columns.sampled, position, [other])
            if relation.holds(columns, columns.sampled) and relation.holds(columns, columns.values):
                yield position, other, relation.slopes.item()
                break


def _copy_relation(columns: RoundedColumns, position: int, others: list[int]) -> Relation | None:
    """A relation by which the column is a copy or a reflection of another, if there is one."""
    for other, line in product(_correlated(columns, position, others), _COPY_COEFFICIENTS):
        relation = Relation.of_one_column(position, other, *line)
        if relation.holds(columns, columns.sampled) and relation.holds(columns, columns.values):
            return relation
    return None


def _affine_relation(columns: RoundedColumns, position: int, others: list[int]) -> Relation | None:
    """A least-squares relation that holds up to rounding, unless it is exact already."""
    relation = _least_squares(columns, columns.sampled, position, others)
    residual = np.abs(relation.at(columns.sampled) - columns.sampled[:, position]).max()
    if residual <= _EXACT_RTOL * columns.span[position] or not relation.holds(
        columns, columns.sampled
    ):
        return None
    relation = _least_squares(columns, columns.values, position, others)
    return relation if relation.holds(columns, columns.values) else None


def _candidates(columns: RoundedColumns) -> list[tuple[int, list[int]]]:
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
    errors = columns.max_error_bound[order] / columns.span[order] * len(centered) ** 0.5 / lengths
    small = np.flatnonzero(remainders / lengths <= 10 * np.cumsum(errors)).tolist()
    return [(order[i], order[:i]) for i in small if i]


def _correlated(columns: RoundedColumns, position: int, others: list[int]) -> list[int]:
    """Those of `others` whose absolute correlation with the column exceeds 0.99."""
    sampled = _centered(columns, [position, *others])
    sampled /= np.linalg.norm(sampled, axis=0)
    return [others[i] for i in np.flatnonzero(np.abs(sampled[:, 0] @ sampled[:, 1:]) > 0.99)]


def _centered(columns: RoundedColumns, which: list[int]) -> Floats:
    sampled = columns.sampled[:, which]
    return np.asarray((sampled - sampled.mean(axis=0)) / columns.span[which])


def _least_squares(
    columns: RoundedColumns, rows: Floats, position: int, others: list[int]
) -> Relation:
    """Weighted least squares, in which rows with a large rounding error count for less."""
    target, span = rows[:, position], columns.span[others]
    intercept, centers = (
        np.median(columns.sampled[:, position]),
        np.median(columns.sampled[:, others], 0),
    )
    errors = columns.error_bound(target, position) / columns.span[position]
    typical = np.median(errors) or errors.max()
    weights = typical / np.maximum(errors, typical)
    design = np.column_stack([(rows[:, others] - centers) / span, np.ones(target.size)])
    design *= weights[:, None]
    lengths = np.linalg.norm(design, axis=0)
    solution = np.linalg.lstsq(
        design / lengths, (target - intercept) * weights, rcond=100 * _EXACT_RTOL
    )[0]
    solution /= lengths
    return Relation(position, others, intercept + solution[-1], solution[:-1] / span, centers)


def training_inputs(scaling: Scaling, rows: Floats) -> Floats:
    """The scaled rows, with constants, repeated values and relations between columns made exact."""
    inputs = scaling.apply(rows)
    sample = np.zeros(len(rows), dtype=bool)
    sample[:: 1 + len(rows) // _SAMPLE_ROWS] = True
    sample[inputs.argmin(axis=0)] = sample[inputs.argmax(axis=0)] = True
    if scaling.knots:
        _copy_ranks(inputs, RoundedColumns.of(rows, rows, sample, 0.0), scaling.directions)
        return inputs
    columns = RoundedColumns.of(inputs, rows, sample, np.abs(scaling.center) / scaling.width)
    relations = list(relations_in(columns))  # before any value is moved
    for constant in np.flatnonzero(columns.span == 0):
        inputs[:, constant] = inputs[:, constant].min()
    _merge_repeated_values(columns)
    for relation in relations:
        inputs[:, relation.position] = relation.at(inputs)
    return inputs


def _copy_ranks(ranks: Floats, raw: RoundedColumns, directions: Ints) -> None:
    """Give each copy of a column the ranks of its original, in place.

    Rounding can tie two values in the copy only, which changes its ranks by far more than the
    rounding error.
    """
    for copy, original, slope in copies_in(raw):
        is_rising = slope * directions[copy] * directions[original] > 0
        exact = ranks[:, original] if is_rising else 1 - ranks[:, original]
        if np.abs(exact - ranks[:, copy]).max() <= _MAX_RANK_CHANGE:
            ranks[:, copy] = exact


def _merge_repeated_values(columns: RoundedColumns) -> None:
    """Replace values that repeat up to rounding by one float, in place.

    The columns are visited from the most precise to the least. Each adds its repeated values to
    `anchors`, and its entries are set to the nearest anchor if that is within their error bound.
    """
    anchors = np.zeros(0)
    if (np.diff(columns.ascending, axis=0) > columns.max_error_bound).all():
        return

    def error_bound(values: Floats, position: int) -> Floats:
        return columns.error_bound(values, position).clip(
            max=MAX_TIE_FRACTION * columns.span[position]
        )

    def snapped(values: Floats, position: int) -> Floats:
        if not anchors.size:
            return values
        nearest = anchors[np.searchsorted(anchors[:-1] / 2 + anchors[1:] / 2, values)]
        return np.where(np.abs(nearest - values) <= error_bound(values, position), nearest, values)

    for position in columns.order:
        sampled = columns.ascending[:, position]
        known = snapped(sampled, position)
        repeats = np.diff(known) <= error_bound(known[1:], position)
        if repeats.any():
            firsts = repeats & ~np.concatenate([[False], repeats[:-1]])
            anchors = np.union1d(anchors, known[:-1][firsts])
        if (snapped(sampled, position) != sampled).any():
            columns.values[:, position] = snapped(columns.values[:, position], position)

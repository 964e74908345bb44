"""The map from the criteria's raw values to the integral's inputs, which share one scale."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from cvxchoquet._capacity.attribution import slices
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._fitted.ties import (
    CANCELLATION_RTOL,
    DOUBLE_ROUNDING,
    MAX_TIE_FRACTION,
    SINGLE_ROUNDING,
    relative_rounding,
    with_exact_ties,
)
from cvxchoquet._input.records import Record, require, require_ascending, require_size
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Ints, Table

# Rows are transposed in chunks of this size, which stay in the processor's cache.
_TRANSPOSED_ROWS = 2**12
# Rows are sorted for interpolation in chunks of this size.
_SORTED_ROWS = 2**16
# Sorting saves time from this many rows on, if there are a tenth as many knots.
_MIN_SORTED_ROWS = 10_000
# The relative error of a raw value that is computed back from its input.
_INVERSION_ERROR = 1e-13


class Scaling(Record, frozen=True):
    """The map to the common scale. Each array has an entry for each criterion.

    A missing value is replaced by its median, if there are `medians`. The input is then
    ``(direction * x - center) / width``. With quantile scaling, that is interpolated from the
    `knots` to their `ranks`; otherwise those lists are empty. If it `is_standard`, the input 0
    is the training mean. With a `log_shift`, that is added last, and the logarithm is taken.
    """

    directions: Ints
    center: Floats
    width: Floats
    knots: list[Floats] = []  # noqa: RUF012
    ranks: list[Floats] = []  # noqa: RUF012
    medians: Floats | None = None
    is_standard: bool = False
    log_shift: float | None = None

    def __post_init__(self) -> None:
        d = self.directions.size
        require((np.abs(self.directions) == 1).all(), "directions must be 1 or -1")
        require(self.log_shift is None or self.log_shift > 0, "log_shift must be positive")
        require((self.width > 0).all(), "width must be positive")
        for field in ("center", "width", "medians"):
            if (values := getattr(self, field)) is not None:
                require_size(values, d, field)
        require(len(self.knots) == len(self.ranks) in (0, d), f"knots and ranks need {d} lists")
        for knots, ranks in zip(self.knots, self.ranks, strict=True):
            require_ascending(knots, "knots")
            require_size(ranks, knots.size or 1, "ranks")
            require((np.diff(ranks, prepend=0, append=1) >= 0).all(), "ranks must rise from 0 to 1")
        for array in (self.directions, self.center, self.width, *self.knots, *self.ranks):
            array.flags.writeable = False  # `scaler_` hands them to users

    def apply(self, rows: Floats) -> Floats:
        """A new array of inputs. The last axis of `rows` must hold only the criteria."""
        inputs = np.empty(rows.shape, order="F")
        for chunk in slices(len(rows), _TRANSPOSED_ROWS):
            inputs[chunk] = rows[chunk]
        if self.medians is not None:
            np.copyto(inputs, self.medians, where=np.isnan(inputs))
        inputs *= self.directions
        inputs -= self.center
        inputs /= self.width
        for i, (knots, ranks) in enumerate(zip(self.knots, self.ranks, strict=True)):
            inputs[..., i] = _interpolated(inputs[..., i], knots, ranks)
        return inputs if self.log_shift is None else np.log(inputs + self.log_shift)

    def tied(self, inputs: Floats) -> Floats:
        """The inputs, with the entries of a row made equal where they differ only by rounding.

        The integral is continuous and does not need this. A function of a row's order does.
        """
        is_scaled = (self.center != 0) | (self.width != 1) | bool(self.knots)
        ascending = np.sort(inputs, axis=1)
        sizes, steps = np.maximum(-ascending[:, :1], ascending[:, -1:]), np.diff(ascending, axis=1)
        widest = MAX_TIE_FRACTION * is_scaled.any() + SINGLE_ROUNDING * sizes
        near = np.flatnonzero(((steps > 0) & (steps <= widest)).any(axis=1))
        if not near.size:
            return inputs
        narrowest = CANCELLATION_RTOL * is_scaled + DOUBLE_ROUNDING * sizes[near]
        tolerances = np.clip(self._rounding_errors(inputs[near]), narrowest, widest[near])
        result = inputs.copy()
        result[near] = with_exact_ties(inputs[near], tolerances)
        return result

    def jointly_tied(self, first: Floats, second: Floats) -> list[Floats]:
        """`tied` for pairs of rows, so that a row with entries from both has exact ties too."""
        center, width = np.tile(self.center, 2), np.tile(self.width, 2)
        doubled = Scaling(
            np.tile(self.directions, 2), center, width, 2 * self.knots, 2 * self.ranks
        )
        return np.hsplit(doubled.tied(np.hstack([first, second])), 2)

    def _rounding_errors(self, inputs: Floats) -> Floats:
        """How far the rounding of the raw values can have moved each input."""
        raw = inputs * self.width + self.center
        quantiles = list(enumerate(zip(self.knots, self.ranks, strict=True)))
        for i, (knots, ranks) in quantiles:
            raw[:, i] = np.interp(inputs[:, i], ranks, knots)
        sizes = np.abs(raw) + np.abs(self.center)
        errors = relative_rounding(raw, _INVERSION_ERROR * sizes) * sizes / self.width
        for i, (knots, ranks) in quantiles:
            ends = np.interp(raw[:, i] + np.outer([-1, 1], errors[:, i]), knots, ranks)
            errors[:, i] = np.abs(ends - inputs[:, i]).max(axis=0)
        return np.asarray(errors)


class Scaler:
    """A `Scaling` with the schema of its table. It is an estimator's `scaler_`."""

    def __init__(self, schema: Schema, scaling: Scaling) -> None:
        self.schema, self.scaling = schema, scaling
        self.criteria, self.categories = Criteria(schema.criteria), schema.categories
        self.directions, self.center, self.width = scaling.directions, scaling.center, scaling.width
        self.knots = list(zip(scaling.knots, scaling.ranks, strict=True))
        self.apply = scaling.apply

    def transform(self, X: Table) -> Floats:
        """The integral's inputs for raw rows of shape (..., d), directions included.

        Rows with names need not have the covariates.
        """
        schema = self.schema
        if len(schema.criteria) < len(schema.names) and schema.matches_by_name(X):
            criteria = [schema.columns[i] for i in schema.positions("criterion")]
            schema = Schema(criteria, schema.missing)
        return self.apply(select_columns(schema.read(X), schema.positions("criterion")))

    def __reduce__(self) -> tuple[Any, ...]:
        return Scaler, (self.schema, self.scaling)


def select_columns(rows: Floats, positions: list[int]) -> Floats:
    """The columns at the ascending `positions`. If those are all columns, no copy is made."""
    return rows if len(positions) == rows.shape[-1] else rows[..., positions]


def reversed_criteria(scaler: Scaler) -> list[Hashable]:
    return [scaler.criteria.names[i] for i in np.flatnonzero(scaler.directions < 0)]


def _interpolated(column: Floats, knots: Floats, ranks: Floats) -> Floats:
    """`numpy.interp`, on roughly sorted chunks, as it starts each search from the last result."""
    span = knots[-1] - knots[0]
    is_large = min(column.size, 10 * knots.size) >= _MIN_SORTED_ROWS
    if column.ndim != 1 or not is_large or not 0 < span < np.inf:
        return np.asarray(np.interp(column, knots, ranks))
    result = np.empty(column.size)
    for chunk in slices(column.size, _SORTED_ROWS):
        part = column[chunk]
        bins = (part.clip(knots[0], knots[-1]) - knots[0]) / span * (2**16 - 1)
        order = np.argsort(bins.astype(np.uint16), kind="stable")  # a radix sort
        result[chunk.start + order] = np.interp(part[order], knots, ranks)
    return result

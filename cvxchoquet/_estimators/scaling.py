"""Scaling: from raw features to inputs that can be compared with each other."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._estimators.ties import (
    CANCELLATION,
    DOUBLE_ROUNDING,
    SINGLE_ROUNDING,
    WIDEST_TIE,
    is_constant,
    relative_rounding,
    tie_groups,
    with_exact_ties,
)
from cvxchoquet._input.arguments import check_choice
from cvxchoquet._input.names import by_name, column_names, only_counts
from cvxchoquet._input.table_schema import Labels, Schema
from cvxchoquet._input.types import Floats, Ints, Table

_MAX_KNOTS, _CACHED_ROWS = 10_000, 2**16
# The relative error of a raw value that is worked out from its input.
_RECOVERY = 1e-13


@dataclass(frozen=True, eq=False)
class Scaler:
    """A fitted map from raw rows to the integral's inputs.

    A feature is multiplied by its direction. It is then interpolated between its `knots`,
    if there are any; otherwise it is less its `center` and over its `width`.
    """

    criteria: Criteria
    schema: Schema
    directions: Ints
    center: Floats
    width: Floats
    knots: list[tuple[Floats, Floats]]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "schema" not in state:  # a pickle of an earlier release
            state = state | {"schema": Schema(state["criteria"].names, state["categories"])}
        vars(self).update(state)

    @property
    def categories(self) -> Labels:
        """The labels of each ordered categorical, lowest first."""
        return self.schema.categories

    def transform(self, X: Table) -> Floats:
        """The integral's inputs for raw rows of shape (..., d), directions included.

        Rows with names need not have the covariates.
        """
        schema, named = self.schema, by_name(X)
        names = column_names(X) if named is None else tuple(named)
        if schema.covariates and names and not only_counts(names) and not only_counts(schema.names):
            schema = schema.without_covariates()
        return self.apply(schema.criteria_in(schema.read(X)))

    def apply(self, rows: Floats) -> Floats:
        """`transform` for the criteria's columns, checked. The result is always a fresh array."""
        inputs = np.empty(rows.shape, order="F")
        for start in range(0, len(rows), 2**12):  # blocks keep the transposition in the cache
            inputs[start : start + 2**12] = rows[start : start + 2**12]
        inputs *= self.directions
        inputs -= self.center
        inputs /= self.width
        for position, (values, ranks) in enumerate(self.knots):
            inputs[..., position] = _interpolated(inputs[..., position], values, ranks)
        return inputs


def _interpolated(column: Floats, values: Floats, ranks: Floats) -> Floats:
    """NumPy's search starts from its last place, so it is far quicker on nearly sorted rows."""
    span = values[-1] - values[0]
    if column.ndim != 1 or min(column.size, 10 * values.size) < _MAX_KNOTS or not 0 < span < np.inf:
        return np.asarray(np.interp(column, values, ranks))
    result = np.empty(column.size)
    for start in range(0, column.size, _CACHED_ROWS):
        part = column[start : start + _CACHED_ROWS]
        bins = (part.clip(values[0], values[-1]) - values[0]) / span * (2**16 - 1)
        order = np.argsort(bins.astype(np.uint16), kind="stable")  # a radix sort
        result[start + order] = np.interp(part[order], values, ranks)
    return result


def reversed_criteria(scaler: Scaler) -> list[Hashable]:
    named = zip(scaler.criteria.names, scaler.directions, strict=True)
    return [name for name, direction in named if direction < 0]


def tied_inputs(scaler: Scaler, inputs: Floats) -> Floats:
    """Scaled rows whose entries are equal where rounding alone set them apart.

    The integral does not need this, as it is continuous. What goes by the order of a row does.
    """
    is_scaled = (scaler.center != 0) | (scaler.width != 1) | bool(scaler.knots)
    ascending = np.sort(inputs, axis=1)
    sizes, gaps = np.maximum(-ascending[:, :1], ascending[:, -1:]), np.diff(ascending, axis=1)
    widest = WIDEST_TIE * is_scaled.any() + SINGLE_ROUNDING * sizes
    near = np.flatnonzero(((gaps > 0) & (gaps <= widest)).any(axis=1))
    if not near.size:
        return inputs
    least = CANCELLATION * is_scaled + DOUBLE_ROUNDING * sizes[near]
    result = inputs.copy()
    slack = np.clip(_rounding_of(scaler, inputs[near]), least, widest[near])
    result[near] = with_exact_ties(inputs[near], slack)
    return result


def jointly_tied(scaler: Scaler, first: Floats, second: Floats) -> list[Floats]:
    """`tied_inputs` for pairs of rows, so that any mixture of a pair has exact ties too."""
    center, width = np.tile(scaler.center, 2), np.tile(scaler.width, 2)
    doubled = replace(scaler, center=center, width=width, knots=2 * scaler.knots)
    return np.hsplit(tied_inputs(doubled, np.hstack([first, second])), 2)


def _rounding_of(scaler: Scaler, inputs: Floats) -> Floats:
    """How far the rounding of the raw values can have moved each input."""
    raw = inputs * scaler.width + scaler.center
    for position, (values, ranks) in enumerate(scaler.knots):
        raw[:, position] = np.interp(inputs[:, position], ranks, values)
    sizes = np.abs(raw) + np.abs(scaler.center)
    errors = relative_rounding(raw, _RECOVERY * sizes) * sizes / scaler.width
    for position, (values, ranks) in enumerate(scaler.knots):
        ends = raw[:, position] + np.outer([-1, 1], errors[:, position])
        errors[:, position] = np.abs(np.interp(ends, values, ranks) - inputs[:, position]).max(
            axis=0
        )
    return np.asarray(errors)


def fit_scaler(
    scaling: str | None, rows: Floats, weights: Floats | None, directions: Ints, schema: Schema
) -> Scaler:
    """`rows` hold the criteria's columns."""
    criteria = Criteria(schema.criteria)
    check_choice(scaling, "scaling", ("standard", "minmax", "quantile", None))
    center, width, knots = np.zeros(len(criteria)), np.ones(len(criteria)), []
    for position in range(len(criteria)) if scaling else ():
        column = rows[:, position] * directions[position]
        if scaling == "quantile":
            knots.append(_knots(column, weights))
            continue
        low, high = column.min(), column.max()
        center[position] = low
        if is_constant(low, high):
            continue  # constant up to rounding, which must not be blown up into a signal
        if scaling == "minmax":
            width[position] = high - low
        else:
            center[position] = np.average(column, weights=weights)
            deviations = (column - center[position]) / (high - low)
            width[position] = (high - low) * np.sqrt(np.average(deviations**2, weights=weights))
    return Scaler(criteria, schema, directions, center, width, knots)


def mean_variance(inputs: Floats, weights: Floats | None) -> float:
    """The inputs' spread, with which a ridge competes; 1 if they are constant."""
    deviations = inputs - np.average(inputs, axis=0, weights=weights)
    return float(np.average(deviations**2, axis=0, weights=weights).mean()) or 1.0


def mid_ranks(masses: Floats | Ints) -> Floats:
    """For each of the sorted groups, the share of weight below it plus half its own."""
    cumulative = np.cumsum(masses)
    return np.asarray((cumulative - masses / 2) / cumulative[-1])


def _knots(column: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """Mid-ranks, thinned so that no rank is off by more than about 1 / _MAX_KNOTS."""
    if weights is None:
        values, masses = np.unique(column, return_counts=True)
    else:
        values, places = np.unique(column, return_inverse=True)
        masses = np.bincount(places, weights)
    groups = tie_groups(values)
    ranks = mid_ranks(np.bincount(groups, masses))
    kept = np.arange(ranks.size) if ranks.size <= _MAX_KNOTS else _thinned(ranks)
    if ranks.size == values.size:
        return values[kept], ranks[kept]
    # Both ends of a group of ties are knots, so that all of it has one rank.
    ends = np.union1d(np.searchsorted(groups, kept), np.searchsorted(groups, kept, "right") - 1)
    return values[ends], ranks[groups[ends]]


def _thinned(ranks: Floats) -> Ints:
    above = np.searchsorted(ranks, np.linspace(0, 1, _MAX_KNOTS)).clip(1, ranks.size - 1)
    jumps = above[ranks[above] - ranks[above - 1] > 1 / _MAX_KNOTS]  # beside heavy ties
    return np.unique(np.concatenate([[0], above, jumps - 1]))

"""The model's terms: each a table whose values are a weighted sum of products of modes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from typing import NamedTuple

import numpy as np

from cvxchoquet._capacity.k_ary import Axis, Points, shape_of
from cvxchoquet._estimators.additive.features import Feature, Modes, descending
from cvxchoquet._estimators.additive.tuning import TUNING
from cvxchoquet._input.types import Floats

# That of an eigenvector, as a share of its largest entry.
_BASIS_RTOL = 1e-12


class Key(NamedTuple):
    """Names a term by the positions of its features. Of `order` 0 are the linear terms."""

    order: int
    features: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Term:
    """`basis` is grid points by columns."""

    key: Key
    axes: tuple[Axis, ...]
    basis: Floats

    @property
    def size(self) -> int:
        return int(self.basis.shape[1])

    def without_rounding(self, rows: Floats) -> Floats:
        """Differences of the basis's rows, with 0 for rounding, which would mislead the scaling."""
        return np.where(np.abs(rows) > _BASIS_RTOL * np.abs(self.basis).max(axis=0), rows, 0.0)


class TensorModes:
    """The products of the features' modes, with their variances."""

    def __init__(self, key: Key, features: Sequence[Feature], knots: int | None = None) -> None:
        self.key = key
        self._modes: list[Modes] = [
            features[i].smooth(knots or TUNING.max_knots[key.order - 1])
            if key.order
            else features[i].linear()
            for i in key.features
        ]

    @property
    def grid_points(self) -> int:
        return prod(shape_of([modes.axis for modes in self._modes]))

    @cached_property
    def _products(self) -> Floats:
        return reduce(np.multiply.outer, [modes.variances for modes in self._modes])

    @property
    def variances(self) -> Floats:
        return self._products.ravel()

    def term(self, columns: int | None = None) -> Term:
        kept = np.unravel_index(descending(self._products.ravel())[:columns], self._products.shape)
        basis = np.ones((1, kept[0].size))
        for modes, picks in zip(self._modes, kept, strict=True):
            basis = (basis[:, None] * modes.values[:, picks]).reshape(-1, picks.size)
        return Term(self.key, tuple(modes.axis for modes in self._modes), basis)


def allocate_columns(
    features: Sequence[Feature],
    signals: Mapping[Key, float],
    budget: int,
    required: Collection[Key],
) -> list[Term]:
    """Terms with the columns that the data can tell the most about.

    A term's signal is its prior variance over the variance with which the data would measure
    one standardized column. So strong terms get many columns and fine grids, and weak ones none
    unless they are to be `kept`. Linear terms get all of theirs, and tables share the `budget`.
    """
    terms = [TensorModes(key, features).term() for key in signals if not key.order]
    tables = [key for key in signals if key.order]
    by_table = [signals[key] * TensorModes(key, features).variances for key in tables]
    table_of_column = np.repeat(np.arange(len(tables)), [part.size for part in by_table])
    column_signals = np.concatenate([[], *by_table])
    best = descending(column_signals)[:budget]
    counts = np.bincount(
        table_of_column[best[column_signals[best] > TUNING.min_column_signal]],
        minlength=len(tables),
    )
    for key, count in zip(tables, counts.tolist(), strict=True):
        if columns := max(count, TUNING.min_listed_columns * (key in required)):
            terms.append(TensorModes(key, features, _knots_for(columns, key.order)).term(columns))
    return terms


def design_of(terms: Sequence[Term], rows: Floats) -> Floats:
    """Rows by the columns of all terms."""
    points, design = Points(rows), np.empty((len(rows), sum(term.size for term in terms)))
    for term, columns in zip(terms, columns_of(terms), strict=True):
        design[:, columns] = points.weights(term.axes) @ term.basis
    return design


def columns_of(terms: Sequence[Term]) -> list[slice]:
    stops = np.cumsum([term.size for term in terms], dtype=np.int64).tolist()
    return [slice(stop - term.size, stop) for term, stop in zip(terms, stops, strict=True)]


def _knots_for(columns: int, order: int) -> int:
    wanted = min(TUNING.knots_per_mode * columns ** (1 / order), TUNING.max_knots[order - 1])
    return next(count for count in TUNING.knot_counts if count >= wanted)

"""The model's terms: tables whose bases are truncated tensor products of the features' modes."""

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

# The rounding error in a column of a basis, relative to the column's largest entry.
_BASIS_RTOL = 1e-12


class Key(NamedTuple):
    """Identifies a term. `order` is 0 for a linear term, and otherwise the number of `features`.

    The features are given by their positions in X, in ascending order.
    """

    order: int
    features: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Term:
    """A table whose values are ``basis @ coefficients``. `basis` is (n_grid_points, n_columns)."""

    key: Key
    axes: tuple[Axis, ...]
    basis: Floats

    @property
    def size(self) -> int:
        return int(self.basis.shape[1])

    def without_rounding(self, rows: Floats) -> Floats:
        """Differences of the basis's rows, with the entries that are only rounding error set to 0.

        Such entries would distort the scaling of a constraint.
        """
        return np.where(np.abs(rows) > _BASIS_RTOL * np.abs(self.basis).max(axis=0), rows, 0.0)


class TensorModes:
    """All products of one mode from each of a term's features.

    The variance of a product is taken to be the product of the modes' variances, as it is for
    independent features.
    """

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
        """The term with this many of the products of largest variance; by default with all."""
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
    """Build the terms, giving the `budget` of columns to those with the largest signals.

    A column's signal is its term's entry in `signals` times the column's variance. So a strong
    table gets many columns and a fine grid. A weak table is dropped, unless it is `required`.
    Linear terms get all their columns, which do not count towards the budget.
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
    """The design matrix of all terms, of shape (n_rows, n_columns)."""
    points, design = Points(rows), np.empty((len(rows), sum(term.size for term in terms)))
    for term, columns in zip(terms, columns_of(terms), strict=True):
        design[:, columns] = points.weights(term.axes) @ term.basis
    return design


def columns_of(terms: Sequence[Term]) -> list[slice]:
    """Each term's slice of the design matrix's columns."""
    stops = np.cumsum([term.size for term in terms], dtype=np.int64).tolist()
    return [slice(stop - term.size, stop) for term, stop in zip(terms, stops, strict=True)]


def _knots_for(columns: int, order: int) -> int:
    """The number of knots on each axis of a table with this many columns and features."""
    wanted = min(TUNING.knots_per_mode * columns ** (1 / order), TUNING.max_knots[order - 1])
    return next(count for count in TUNING.knot_counts if count >= wanted)

"""The model's terms: tables whose bases are truncated tensor products of the features' modes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import NamedTuple

import numpy as np

from cvxchoquet._capacity.k_ary import Axis, Points, shape_of
from cvxchoquet._estimators.additive.features import Feature, Modes, descending
from cvxchoquet._estimators.additive.tuning import TUNING
from cvxchoquet._input.types import Floats, Ints

# The rounding error in a column of a basis, relative to the column's largest entry.
_BASIS_RTOL = 1e-12


class Key(NamedTuple):
    """Identifies a term. `order` is 0 for a linear term, and otherwise the number of `features`.

    The features are given by their positions in X, in ascending order.
    """

    order: int
    features: tuple[int, ...]


class TermPrior(NamedTuple):
    """A column's coefficient has the prior variance ``variance * decay^(exponent - 1)``."""

    variance: float
    exponent: float


@dataclass(frozen=True, eq=False)
class Term:
    """A table whose values are ``basis @ coefficients``. `basis` is (n_grid_points, n_columns).

    `decays` has, for each column, the product of its modes' `Modes.decays`.
    """

    key: Key
    axes: tuple[Axis, ...]
    basis: Floats
    decays: Floats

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

    def __init__(self, key: Key, features: Sequence[Feature], knots: Sequence[int] = ()) -> None:
        self.key, counts = key, knots or [TUNING.max_knots[key.order - 1]] * len(key.features)
        self._modes: list[Modes] = [
            features[i].smooth(count, key.order) if key.order else features[i].linear()
            for i, count in zip(key.features, counts, strict=True)
        ]

    @property
    def grid_points(self) -> int:
        return prod(shape_of([modes.axis for modes in self._modes]))

    def variances(self, exponent: float) -> Floats:
        """The products' variances over the rows under this exponent, with an axis a feature."""
        each = [modes.variances * modes.decays ** (exponent - 1) for modes in self._modes]
        return reduce(np.multiply.outer, each)

    def leading(self, exponent: float, columns: int | None) -> tuple[Ints, ...]:
        """For this many products of largest variance, the index of each feature's mode."""
        variances = self.variances(exponent)
        return np.unravel_index(descending(variances.ravel())[:columns], variances.shape)

    def term(self, exponent: float = 1.0, columns: int | None = None) -> Term:
        """The term with this many of the leading products; by default with all."""
        kept = self.leading(exponent, columns)
        basis, decays = np.ones((1, kept[0].size)), np.ones(kept[0].size)
        for modes, picks in zip(self._modes, kept, strict=True):
            basis = (basis[:, None] * modes.values[:, picks]).reshape(-1, picks.size)
            decays *= modes.decays[picks]
        return Term(self.key, tuple(modes.axis for modes in self._modes), basis, decays)


def allocate_columns(
    features: Sequence[Feature],
    priors: Mapping[Key, TermPrior],
    threshold: float,
    budget: int,
    required: Collection[Key],
) -> list[Term]:
    """Build the terms, giving the `budget` of columns to those of largest prior variance.

    The variance of a column's effect must exceed the `threshold`. So a strong table gets many
    columns and a fine grid. A weak table is dropped, unless it is `required`. Linear terms get all
    their columns, which do not count towards the budget.
    """
    terms = [TensorModes(key, features).term() for key in priors if not key.order]
    tables = [(TensorModes(key, features), prior) for key, prior in priors.items() if key.order]
    by_table = [p.variance * modes.variances(p.exponent).ravel() for modes, p in tables]
    table_of_column = np.repeat(np.arange(len(tables)), [part.size for part in by_table])
    variances = np.concatenate([[], *by_table])
    best = descending(variances)[:budget]
    counts = np.bincount(table_of_column[best[variances[best] > threshold]], minlength=len(tables))
    for (modes, (_, exponent)), count in zip(tables, counts.tolist(), strict=True):
        key = modes.key
        if columns := max(count, TUNING.min_listed_columns * (key in required)):
            knots = [_knots_for(i.max() + 1, key.order) for i in modes.leading(exponent, columns)]
            terms.append(TensorModes(key, features, knots).term(exponent, columns))
    return terms


def design_of(terms: Sequence[Term], rows: Floats, dtype: str = "d") -> Floats:
    """The design matrix of all terms, of shape (n_rows, n_columns)."""
    points, design = Points(rows), np.empty((len(rows), sum(term.size for term in terms)), dtype)
    for term, columns in zip(terms, columns_of(terms), strict=True):
        weights = points.weights(term.axes).astype(dtype, copy=False)
        design[:, columns] = weights @ term.basis.astype(dtype, copy=False)
    return design


def columns_of(terms: Sequence[Term]) -> list[slice]:
    """Each term's slice of the design matrix's columns."""
    stops = np.cumsum([term.size for term in terms], dtype=np.int64).tolist()
    return [slice(stop - term.size, stop) for term, stop in zip(terms, stops, strict=True)]


def _knots_for(modes: int, order: int) -> int:
    """The number of knots on an axis with this many modes, in a table of this order."""
    wanted = min(TUNING.base_knots + modes, TUNING.max_knots[order - 1])
    return next(count for count in TUNING.knot_counts if count >= wanted)

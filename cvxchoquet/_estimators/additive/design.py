"""The additive model's design matrix, which is dense but has sparse factors.

A term's columns are ``W @ basis``, where a row of the interpolation weights W has k + 1 entries for
a table of k features. So a product with the design costs far less than the design has entries.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from cvxchoquet._capacity.attribution import slices
from cvxchoquet._capacity.k_ary import GridTable
from cvxchoquet._capacity.operators import Design, reciprocals
from cvxchoquet._capacity.table_sums import TableSum
from cvxchoquet._estimators.additive.stages import Prior
from cvxchoquet._estimators.additive.terms import columns_of, design_of
from cvxchoquet._input.types import Floats, Ints, Matrix

# The rows whose weights are computed, and stored, as one matrix.
_BLOCK_ROWS = 2**15
# The most interpolation weights that are stored, at 12 bytes each. Others are computed again.
_MAX_STORED_WEIGHTS = 150_000_000


class TableDesign(Design):
    """The centered design matrix of the terms, computed on demand for the rows requested.

    If it `is_reused`, it stores the interpolation weights of its first product.
    """

    is_sparse = False
    advice = (
        "Use fewer rows. Problem.solve does without this matrix only for losses with derivatives, "
        "the absolute and quantile losses, and sums and means of predictions."
    )

    def __init__(self, prior: Prior, rows: Floats, is_reused: bool = False) -> None:
        self._prior, self._rows, self.rows = prior, np.array(rows, order="F"), len(rows)
        self.purpose = f"Giving the solver all {self.rows:,} rows"
        self._terms, self._columns = prior.terms, columns_of(prior.terms)
        self._width = sum(len(term.axes) + 1 for term in prior.terms)
        self._grid_sizes = np.array([len(term.basis) for term in prior.terms])
        self._stored_rows = is_reused * _MAX_STORED_WEIGHTS // self._width
        self._stored: dict[int, Matrix] = {}

    @property
    def entries(self) -> int:
        return self.rows * self._prior.means.size

    @property
    def cost(self) -> int:
        return self.rows * self._width

    def design(self, rows: slice | Ints) -> Floats:
        design = design_of(self._terms, self._rows[rows])
        design -= self._prior.means
        return design.T

    def apply(self, coefficients: Floats) -> Floats:
        pairs = zip(self._terms, self._columns, strict=True)
        values = np.concatenate([term.basis @ coefficients[own] for term, own in pairs])
        return self._interpolated(values) - self._prior.means @ coefficients

    def adjoint(self, values: Floats) -> Floats:
        sums = np.split(self._grid_sums(values), np.cumsum(self._grid_sizes)[:-1])
        parts = [own @ term.basis for own, term in zip(sums, self._terms, strict=True)]
        return np.asarray(np.concatenate(parts) - self._prior.means * values.sum())

    def leverages(self, weights: Floats) -> Floats:
        """A term's columns are shared evenly by its grid points, and those by their rows."""
        shares = [term.size for term in self._terms] / self._grid_sizes
        return self._interpolated(
            shares.repeat(self._grid_sizes) * reciprocals(self._grid_sums(weights))
        )

    def spreads(self, measure: Callable[[Floats], Floats]) -> Floats:
        return np.array([self._prior.unit])

    @cached_property
    def _grids(self) -> TableSum:
        return TableSum([GridTable(term.axes, np.zeros(len(term.basis))) for term in self._terms])

    def _interpolated(self, values: Floats) -> Floats:
        """The sum of the tables at each row, given their values at all grid points."""
        return np.concatenate([weights @ values for _, weights in self._weights()])

    def _grid_sums(self, values: Floats) -> Floats:
        """The adjoint of `_interpolated`."""
        return np.asarray(sum(weights.T @ values[rows] for rows, weights in self._weights()))

    def _weights(self) -> Iterator[tuple[slice, Matrix]]:
        """Blocks of rows, each with the weights of all terms side by side."""
        for rows in slices(self.rows, _BLOCK_ROWS):
            if (weights := self._stored.get(rows.start)) is None:
                weights = self._grids.weights(self._rows[rows])
                if rows.start < self._stored_rows:
                    self._stored[rows.start] = weights
            yield rows, weights

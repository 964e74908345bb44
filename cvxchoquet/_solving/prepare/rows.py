"""Affine expressions as matrices over one stacked vector of variables."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.operators import MOST_DENSE_ENTRIES, Design, row_blocks
from cvxchoquet._cvxpy.affine import AffineParts
from cvxchoquet._cvxpy.layout import Layout
from cvxchoquet._input.types import Floats, Ints, Matrix

# With so few, a dense matrix takes little more memory, and is far quicker to slice into blocks.
_FEW_COEFFICIENTS = 8


class AffineRows:
    """A vector expression as a constant plus a matrix, which is formed in blocks of rows."""

    def __init__(self, expression: cp.Expression, layout: Layout) -> None:
        self.size, self._layout = expression.size, layout
        parts = AffineParts(expression)
        self.constant, self.maps = parts.constant, parts.maps
        self.is_sparse = self.size * layout.size > MOST_DENSE_ENTRIES and all(
            linear.is_sparse for *_, linear in self.maps if isinstance(linear, Design)
        )
        self._maps = [(key, sign, self._as_sliced(linear)) for key, sign, linear in self.maps]

    def blocks(self, stride: int = 1) -> Iterator[tuple[slice, Matrix]]:
        """Coefficients by rows, a block at a time. The caller must not write to them."""
        count = -(-self.size // stride)
        for block in row_blocks(count, self._layout.size, self.is_sparse):
            rows = slice(block.start * stride, block.stop * stride, stride)
            yield rows, self._block(rows, block.stop - block.start)

    def blocks_of(self, rows: Ints) -> Iterator[tuple[slice, Matrix]]:
        """The same for these rows, which ascend. The slices are of them."""
        for block in row_blocks(rows.size, self._layout.size, self.is_sparse):
            yield block, self._block(rows[block], block.stop - block.start)

    def matrix(self) -> Matrix:
        """Coefficients by rows."""
        return self._block(slice(None), self.size)

    def times(self, x: Floats, stride: int = 1) -> Floats:
        """The linear part at x."""
        if stride > 1:
            return np.concatenate([block.T @ x for _, block in self.blocks(stride)])
        found = np.zeros(self.size)
        for key, sign, linear in self._maps:
            own = sign * x[self._layout.places[key]]
            found += linear.apply(own) if isinstance(linear, Design) else own @ linear
        return found

    def at(self, x: Floats, stride: int = 1) -> Floats:
        return np.asarray(self.times(x, stride) + self.constant_at(np.s_[::stride]))

    @cached_property
    def leverages(self) -> Floats:
        """Each row's, if the columns were orthogonal."""
        squares = sum((block * block).sum(axis=1) for _, block in self.blocks())
        shares = 1 / np.where(squares, squares, 1)
        return np.concatenate([(block * block).T @ shares for _, block in self.blocks()])

    def constant_at(self, rows: slice | Ints) -> Any:
        return self.constant[rows] if np.size(self.constant) > 1 else self.constant

    def _as_sliced(self, linear: Any) -> Any:
        is_narrow = sp.issparse(linear) and linear.shape[0] <= _FEW_COEFFICIENTS
        return linear.toarray() if is_narrow and not self.is_sparse else linear

    def _block(self, rows: slice | Ints, count: int) -> Matrix:
        found: dict[int, Matrix] = {}
        for key, sign, linear in self._maps:
            part = self._part(linear, rows, count)
            part = part if sign == 1 else sign * part
            found[key] = found[key] + part if key in found else part
        empty = sp.csc_array if self.is_sparse else np.zeros
        parts = [
            found[v.id] if v.id in found else empty((v.size, count)) for v in self._layout.variables
        ]
        if len(parts) == 1:
            return parts[0]
        return sp.vstack(parts, "csc") if self.is_sparse else np.concatenate(parts)

    def _part(self, linear: Any, rows: slice | Ints, count: int) -> Matrix:
        if isinstance(linear, Design):
            part = linear.design(rows)
        elif linear.shape[1] == 1:
            part = np.repeat(linear, count, axis=1)
        else:
            part = linear if count == self.size else linear[:, rows]
        if self.is_sparse:
            return part if sp.issparse(part) else sp.csc_array(part)
        return part.toarray() if sp.issparse(part) else part

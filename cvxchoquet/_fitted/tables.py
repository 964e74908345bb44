"""The fitted additive model's sum of tables."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._capacity.capacity import Capacity, capacity_from
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.k_ary import Axis, GridTable, capacity_map
from cvxchoquet._capacity.reading import stored_basis
from cvxchoquet._capacity.table_sums import TableSum
from cvxchoquet._fitted.blocks import Block
from cvxchoquet._input.names import Names
from cvxchoquet._input.records import require, require_size
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats


class Tables(Block, frozen=True, tag="tables"):
    """The sum of the `tables`, less its `mean` over the training rows.

    `lows` and `highs` have the least and the largest number of each column in training.
    """

    tables: list[GridTable]
    mean: float
    lows: Floats | None = None
    highs: Floats | None = None

    @cached_property
    def _sum(self) -> TableSum:
        return TableSum(self.tables)

    def capacity_between(self, names: Names, low: Floats, high: Floats) -> Capacity:
        basis = basis_between((table.axes for table in self.tables), len(names))
        parts = (capacity_map(table.axes, low, high, basis) @ table.values for table in self.tables)
        return capacity_from(Criteria(names), basis, sum(parts, np.zeros(basis.size)))

    def predict(self, rows: Floats) -> Floats:
        return self._sum.values(rows) - self.mean

    def add_shapley_values(self, result: Floats, rows: Floats, background: Floats) -> None:
        result += self._sum.shapley_values(rows, background)

    def check(self, schema: Schema) -> None:
        if self.lows is not None or self.highs is not None:
            for ends in (self.lows, self.highs):
                require_size([] if ends is None else ends, len(schema.columns), "lows or highs")
        for axis in (axis for table in self.tables for axis in table.axes):
            require(0 <= axis.feature < len(schema.columns), f"there is no column {axis.feature}")
            column = schema.columns[axis.feature]
            if column.kind == "levels":
                fits = not axis.knots.size and axis.labels == len(column.labels) > 0
            else:
                fits = axis.knots.size > 0 and axis.labels in (0, 1)
            require(fits, f"the knots and labels of an axis do not fit the column {column.name!r}")

    def ranges(self, schema: Schema) -> Floats:
        """Each column's `lows` and `highs`. Older files have only the knots to tell them."""
        if self.lows is not None and self.highs is not None:
            return np.column_stack([self.lows, self.highs])
        found = np.zeros((len(schema.columns), 2))
        axes = (axis for table in self.tables for axis in table.axes if axis.knots.size)
        for axis in sorted(axes, key=lambda axis: axis.knots.size):
            found[axis.feature] = axis.knots[[0, -1]]
        return found

    def restricted_to(self, columns: Collection[int]) -> Self:
        tables = [t for t in self.tables if any(axis.feature in columns for axis in t.axes)]
        return msgspec.structs.replace(self, tables=tables)


def terms_of(blocks: Iterable[Tables], names: Names) -> list[Names]:
    """The distinct sets of features that have a table, the smallest first."""
    sets = {tuple(axis.feature for axis in t.axes) for block in blocks for t in block.tables}
    return [tuple(names[i] for i in one) for one in sorted(sets, key=lambda s: (len(s), s))]


def basis_between(grids: Iterable[Sequence[Axis]], d: int) -> Basis:
    """The basis of `capacity_between`. Its k is the largest number of axes of a table."""
    return stored_basis(d, max(map(len, grids), default=1))

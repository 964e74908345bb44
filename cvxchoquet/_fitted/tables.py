"""The fitted additive model's sum of tables."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._capacity.capacity import Capacity, capacity_from
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.k_ary import (
    Axis,
    GridTable,
    capacity_map,
    is_linear,
    merged_knots,
    rise_refinement,
    rises,
    varies_with,
)
from cvxchoquet._capacity.reading import stored_basis
from cvxchoquet._capacity.table_sums import TableSum
from cvxchoquet._fitted.blocks import Block, Signs
from cvxchoquet._input.names import Names
from cvxchoquet._input.records import require
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats


class Tables(Block, frozen=True, tag="tables"):
    """The sum of the `tables`, less its `mean` over the training rows."""

    tables: list[GridTable]
    mean: float

    @cached_property
    def _sum(self) -> TableSum:
        return TableSum(self.tables)

    def terms(self, names: Names) -> list[Names]:
        """The distinct sets of features that have a table, the smallest first."""
        sets = {tuple(axis.feature for axis in table.axes) for table in self.tables}
        return [tuple(names[i] for i in one) for one in sorted(sets, key=lambda s: (len(s), s))]

    def capacity_between(self, names: Names, low: Floats, high: Floats) -> Capacity:
        basis = basis_between((table.axes for table in self.tables), len(names))
        parts = (capacity_map(table.axes, low, high, basis) @ table.values for table in self.tables)
        return capacity_from(Criteria(names), basis, sum(parts, np.zeros(basis.size)))

    def predict(self, rows: Floats) -> Floats:
        return self._sum.values(rows) - self.mean

    def add_shapley_values(self, result: Floats, rows: Floats, background: Floats) -> None:
        result += self._sum.shapley_values(rows, background)

    def check(self, schema: Schema) -> None:
        for axis in (axis for table in self.tables for axis in table.axes):
            require(0 <= axis.feature < len(schema.columns), f"there is no column {axis.feature}")
            column = schema.columns[axis.feature]
            if column.kind == "levels":
                fits = not axis.knots.size and axis.labels == len(column.labels) > 0
            else:
                fits = axis.knots.size > 0 and axis.labels in (0, 1)
            require(fits, f"the knots and labels of an axis do not fit the column {column.name!r}")

    def least_slopes(self, signs: Signs) -> dict[int, float]:
        """The bounds are relative to the largest absolute value in any table."""
        size = max((np.abs(table.values).max() for table in self.tables), default=0) or 1
        result = {}
        for feature, sign in signs.items():
            own = [table for table in self.tables if varies_with(table.axes, feature)]
            linear = [sign * (t.values[1] - t.values[0]) for t in own if is_linear(t.axes)]
            least = min([*linear, *least_rises(own, feature, sign)[1]], default=0)
            result[feature] = float(least / size)
        return result

    def restricted_to(self, columns: Collection[int]) -> Self:
        tables = [t for t in self.tables if any(axis.feature in columns for axis in t.axes)]
        return msgspec.structs.replace(self, tables=tables)


def least_rises(tables: Sequence[GridTable], feature: int, sign: int) -> tuple[Floats, Floats]:
    """A feature's merged knots, and for each interval a lower bound on `sign` times the rise.

    The bound adds each table's least rise over the grid points of its other axes. All the tables
    must vary with the feature.
    """
    merged = merged_knots((table.axes for table in tables), feature)
    least = np.zeros(max(merged.size - 1, 0))
    for table in tables if merged.size else ():
        knots, steps = rises(table.axes, sign * table.values, feature)
        least += rise_refinement(table.axes, knots, merged) @ steps.min(axis=1)
    return merged, least


def basis_between(grids: Iterable[Sequence[Axis]], d: int) -> Basis:
    """The basis of `capacity_between`. Its k is the largest number of axes of a table."""
    return stored_basis(d, max(map(len, grids), default=1))

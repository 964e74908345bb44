"""Blocks, the summands of a linear predictor: their interface, and the simple ones."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Self, TypeAlias

import numpy as np

from cvxchoquet._input.records import Record, require, require_size
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.tables import with_median
from cvxchoquet._input.types import Floats

# 1 or -1, by the position of a column.
Signs: TypeAlias = Mapping[int, int]


class Block(Record, frozen=True, kw_only=True, tag_field="block"):
    """One summand of one `output` of the linear predictor.

    `rows` and `background` are as the schema reads them, of shape (n, d). Columns are referred to
    by position. A subclass gives a `tag`, which is its name in files.
    """

    output: int = 0

    @abstractmethod
    def predict(self, rows: Floats) -> Floats | float:
        """Its value for each row."""

    @abstractmethod
    def add_shapley_values(self, result: Floats, rows: Floats, background: Floats) -> None:
        """Add the block's Shapley values against `background` to `result`, of shape (n, d)."""

    def check(self, schema: Schema) -> None:
        """Raise a ValueError if the block is inconsistent with the schema."""

    def least_slopes(self, signs: Signs) -> dict[int, float]:
        """Lower bounds on ``sign * slope``, by column, from which the summary reads monotonicity.

        A column on which the block does not depend may be left out. The bounds have no unit: only
        their signs, and whether they are near 0, matter.
        """
        return {}

    def restricted_to(self, columns: Collection[int]) -> Self:
        """The block, less any parts that are constant in all these columns. It may keep them."""
        return self


class Intercept(Block, frozen=True, tag="intercept"):
    value: float

    def predict(self, rows: Floats) -> float:
        return self.value

    def add_shapley_values(self, result: Floats, rows: Floats, background: Floats) -> None:
        pass


class ColumnBlock(Block, frozen=True):
    """A function of one column."""

    column: int

    @abstractmethod
    def predict(self, rows: Floats) -> Floats: ...

    def add_shapley_values(self, result: Floats, rows: Floats, background: Floats) -> None:
        result[:, self.column] += self.predict(rows) - self.predict(background).mean()

    def check(self, schema: Schema) -> None:
        require(0 <= self.column < len(schema.columns), f"there is no column {self.column}")

    def label(self, schema: Schema) -> object:
        """What a plot calls it."""
        return schema.names[self.column]


class Slope(ColumnBlock, frozen=True, tag="slope"):
    """``slope * (x - center)``, where a missing x counts as the `median`."""

    slope: float
    center: float
    median: float | None = None

    def predict(self, rows: Floats) -> Floats:
        return self.slope * (with_median(rows[:, self.column], self.median) - self.center)

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(self.median is not None or schema.missing != "learn", "a slope lacks its median")

    def least_slopes(self, signs: Signs) -> dict[int, float]:
        sign = signs.get(self.column)
        return {} if sign is None else {self.column: sign * float(np.sign(self.slope))}


class LevelEffects(ColumnBlock, frozen=True, tag="level_effects"):
    """An effect for each level of a column, or None if the level had no training row.

    Those levels, and new ones, get the effect `unseen`.
    """

    effects: list[float | None]
    unseen: float

    def predict(self, rows: Floats) -> Floats:
        table = np.array([self.unseen if e is None else e for e in [*self.effects, None]])
        return np.asarray(table[rows[:, self.column].astype(np.intp)])

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require_size(self.effects, len(schema.columns[self.column].labels), "effects")


class MissingOffset(ColumnBlock, frozen=True, tag="missing_offset"):
    """A constant that is added where a column's number is missing."""

    offset: float

    def predict(self, rows: Floats) -> Floats:
        return np.asarray(self.offset * np.isnan(rows[:, self.column]))

    def label(self, schema: Schema) -> object:
        return f"{schema.names[self.column]} is missing"

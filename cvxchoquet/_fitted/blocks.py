"""The summands of a fitted linear predictor: their interface, and those of a single column."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Self, TypeAlias

import numpy as np

from cvxchoquet._input.records import Record, require, require_size
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats

# 1 or -1, by the position of a column.
Signs: TypeAlias = Mapping[int, int]


class Block(Record, frozen=True, kw_only=True, tag_field="block"):
    """One summand of one `output` of the linear predictor.

    `rows` and `background` are as the schema reads them, of shape (n, d). Columns are known by
    their positions. A subclass gives a `tag`, which is its name in files.
    """

    output: int = 0

    @abstractmethod
    def predict(self, rows: Floats) -> Floats | float:
        """Its value for each row."""

    @abstractmethod
    def add_shapley_values(self, result: Floats, rows: Floats, background: Floats) -> None:
        """Add each column's share of its value, less its mean over the background, to `result`."""

    def check(self, schema: Schema) -> None:
        """Raise a ValueError if it does not fit these columns."""

    def least_slopes(self, signs: Signs) -> dict[int, float]:
        """For those of the columns that it depends on, a lower bound on the slope times the sign.

        The bounds are relative: only their signs, and whether they are near 0, have a meaning.
        """
        return {}

    def restricted_to(self, columns: Collection[int]) -> Self:
        """The block, possibly without parts that depend on none of these columns."""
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
        values = rows[:, self.column]
        values = values if self.median is None else np.nan_to_num(values, nan=self.median)
        return self.slope * (values - self.center)

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(self.median is not None or schema.missing != "learn", "a slope lacks its median")

    def least_slopes(self, signs: Signs) -> dict[int, float]:
        sign = signs.get(self.column)
        return {} if sign is None else {self.column: sign * float(np.sign(self.slope))}


class LevelEffects(ColumnBlock, frozen=True, tag="level_effects"):
    """An effect for each of a column's levels. It is None for one that had no training row.

    Such a level, and a new one, get the effect `unseen`.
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

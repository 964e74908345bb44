"""`FittedModel`, the result of a fit."""

from functools import cached_property
from typing import Any, Self, TypeAlias, TypeVar

import msgspec
import numpy as np

from cvxchoquet._capacity.attribution import slices
from cvxchoquet._fitted.blocks import Block, Intercept, LevelEffects, MissingOffset, Signs, Slope
from cvxchoquet._fitted.integral import Integral
from cvxchoquet._fitted.links import CumulativeLogit, Identity, Log, Softmax, UserLink
from cvxchoquet._fitted.report import Report
from cvxchoquet._fitted.tables import Tables
from cvxchoquet._input.records import Record, require, require_size
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Ints

# The blocks and links that can be stored.
AnyBlock: TypeAlias = Integral | Tables | Intercept | Slope | LevelEffects | MissingOffset
AnyLink: TypeAlias = Identity | Log | CumulativeLogit | Softmax | UserLink

BlockT = TypeVar("BlockT", bound=Block)

# Rows are predicted in chunks of this size, which bounds the memory.
_CHUNK_ROWS = 2**16
# A Shapley value below this fraction of its row's sum of absolute values is rounding error.
_SHAPLEY_ROUNDING = 1e-13


class SearchResults(Record, frozen=True):
    """The candidates that a search scored, with an entry for each in every array."""

    best_index: int
    k: Ints
    levels: Ints
    alpha: Floats
    mean_test_score: Floats
    std_test_score: Floats
    penalty_weight: Floats | None = None

    def __post_init__(self) -> None:
        require(0 <= self.best_index < self.k.size, "best_index is out of range")
        for name, column in self.table().items():
            require_size(column, self.k.size, name)

    def table(self) -> dict[str, Any]:
        names = ("k", "levels", "alpha", "penalty_weight", "mean_test_score", "std_test_score")
        return {name: c.copy() for name in names if (c := getattr(self, name)) is not None}

    def best_parameters(self) -> dict[str, Any]:
        columns = self.table().items()
        return {name: c[self.best_index].item() for name, c in columns if "test_score" not in name}


class FittedModel(Record, frozen=True):
    """The `schema` reads rows, the `blocks` sum to the linear predictor, and the `link` predicts.

    Attributes
    ----------
    typical_row
        The training medians and modes. None in a search's folds, and in files of format 1 to 4.
    held_monotone
        For each constraint that makes the model monotone, a sign or 0 for each column. With several
        outputs, the signs of each follow those of the last.
    search
        The cross-validation results, or None if no search chose the parameters.
    rules
        The names of the constraints that hold at every input.
    """

    schema: Schema
    blocks: list[AnyBlock]
    link: AnyLink
    report: Report
    typical_row: Floats | None = None
    held_monotone: dict[str, Ints] = {}  # noqa: RUF012
    search: SearchResults | None = None
    rules: list[str] = []  # noqa: RUF012

    def __post_init__(self) -> None:
        columns, outputs = self.schema.columns, {block.output for block in self.blocks}
        require(outputs == set(range(self.outputs)), "each output of the link needs a block")
        for block in self.blocks:
            block.check(self.schema)
        for name, signs in self.held_monotone.items():
            require_size(signs, self.outputs * len(columns), f"held_monotone of {name!r}")
            require((np.abs(signs) <= 1).all(), "held_monotone must hold -1, 0 or 1")
        if self.typical_row is not None:
            require_size(self.typical_row, len(columns), "typical_row")
            for column, entry in zip(columns, self.typical_row.tolist(), strict=True):
                is_valid = column.kind != "levels" or entry in range(len(column.labels))
                require(is_valid, f"typical_row must hold a level's position for {column.name!r}")

    @cached_property
    def outputs(self) -> int:
        return len(self.link.contrasts)

    @property
    def held_signs(self) -> Ints:
        """The signs that `held_monotone` has for any constraint, as outputs by columns."""
        zeros = np.zeros(self.outputs * len(self.schema.columns), np.int64)
        return np.asarray(np.sign(sum(self.held_monotone.values(), zeros))).reshape(
            self.outputs, -1
        )

    def blocks_of(self, kind: type[BlockT]) -> list[BlockT]:
        return [block for block in self.blocks if isinstance(block, kind)]

    def with_blocks(self, blocks: list[Any]) -> Self:
        return msgspec.structs.replace(self, blocks=blocks)

    def linear_predictor(self, rows: Floats) -> Floats:
        """Of shape (n, outputs), for rows of shape (n, d) that the schema has read."""
        result = np.zeros((len(rows), self.outputs))
        for chunk in slices(len(rows), _CHUNK_ROWS):
            for block in self.blocks:
                result[chunk, block.output] += block.predict(rows[chunk])
        return result

    def shapley_values(self, rows: Floats, background: Floats) -> Floats:
        """Shapley values of shape (n, d, outputs), averaged over the background rows.

        They sum to the linear predictor, less its mean over the background. An entry that equals
        that of every background row gets exactly 0.
        """
        result = np.zeros((*rows.shape, self.outputs))
        for block in self.blocks:
            block.add_shapley_values(result[:, :, block.output], rows, background)
        sizes = np.abs(result)
        result[sizes <= _SHAPLEY_ROUNDING * sizes.sum(axis=1, keepdims=True)] = 0
        is_constant = _equal(background, background[0]).all(axis=0)
        result[_equal(rows, background[0]) & is_constant] = 0
        return result

    def least_slopes(self, signs: Signs) -> dict[int, float]:
        """For each column in `signs`, the minimum of the blocks' `least_slopes`."""
        bounds = [block.least_slopes(signs) for block in self.blocks]
        return {i: min((own[i] for own in bounds if i in own), default=0.0) for i in signs}


def _equal(rows: Floats, row: Floats) -> Any:
    return (rows == row) | (np.isnan(rows) & np.isnan(row))

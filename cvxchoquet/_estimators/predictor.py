"""A model's predictor: a sum of blocks, and a link."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.trees import total_of
from cvxchoquet._estimators.blocks.base import Block, FittedBlock, Signs
from cvxchoquet._estimators.scaled_rows import RawRows, Rows
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.losses.base import Loss

# Rows are scaled and predicted so many at a time, which bounds the memory.
_CHUNK_ROWS = 2**16


@dataclass(frozen=True, eq=False)
class FittedPredictor:
    """`link` is the loss whose `inverse_link` applies, if there is one."""

    schema: Schema
    blocks: Sequence[FittedBlock[Any]]
    link: Loss | None

    def rows(self, raw: Floats) -> Rows:
        return RawRows(raw)

    def at(self, rows: Rows) -> Floats:
        """The linear predictor."""
        return np.asarray(sum(block.predict(rows) for block in self.blocks))

    def at_raw(self, raw: Floats) -> Floats:
        chunks = (raw[start : start + _CHUNK_ROWS] for start in range(0, len(raw), _CHUNK_ROWS))
        return np.concatenate([self.at(self.rows(chunk)) for chunk in chunks])

    def shapley_values(self, raw: Floats, background: Floats) -> Floats:
        """Rows by columns. Absent columns take the values of the background rows, averaged."""
        rows, others = self.rows(raw), self.rows(background)
        return np.asarray(sum(block.shapley_values(rows, others) for block in self.blocks))

    def least_slopes(self, signs: Signs) -> dict[Hashable, float]:
        """As `FittedBlock.least_slopes`, for columns with an order."""
        found = [block.least_slopes(self.schema, signs) for block in self.blocks]
        return {name: min(own[name] for own in found if name in own) for name in signs}

    def with_blocks(self, blocks: Sequence[FittedBlock[Any]]) -> "FittedPredictor":
        return FittedPredictor(self.schema, blocks, self.link)

    def attributes(self) -> dict[str, Any]:
        """The estimator's fitted attributes that hold it."""
        names = self.schema.names
        found = self._column_attributes() | {"n_features_in_": len(names), "_link_": self.link}
        if all(isinstance(name, str) for name in names):
            found["feature_names_in_"] = np.array(names, dtype=object)
        for block in self.blocks:
            found |= block.attributes()
        return found

    def _column_attributes(self) -> dict[str, Any]:
        return {"_schema_": self.schema}


@dataclass(frozen=True, eq=False)
class Predictor:
    schema: Schema
    blocks: Sequence[Block[Any]]
    link: Loss | None

    @property
    def variables(self) -> dict[str, cp.Variable]:
        return {name: v for block in self.blocks for name, v in block.variables.items()}

    @property
    def unknowns(self) -> list[cp.Variable]:
        return [unknown for block in self.blocks for unknown in block.unknowns]

    def rows(self, raw: Floats) -> Rows:
        return RawRows(raw)

    def at(self, rows: Rows) -> cp.Expression:
        """The linear predictor."""
        return total_of(chain.from_iterable(block.expressions(rows) for block in self.blocks))

    def fitted(self) -> FittedPredictor:
        return FittedPredictor(self.schema, [block.fitted() for block in self.blocks], self.link)

    def averages_bands(self, term: cp.Expression) -> bool:
        """Whether the term is averaged over bands, where predictions are summed."""
        return False

"""A model's predictor: a common scale, a sum of blocks, and a link."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.trees import total_of
from cvxchoquet._cvxpy.values import number_of, store, value_of
from cvxchoquet._estimators.blocks.base import Block, FittedBlock
from cvxchoquet._estimators.blocks.integral import Integral
from cvxchoquet._estimators.blocks.linear import LinearBlock
from cvxchoquet._estimators.scaled_rows import ScaledRows
from cvxchoquet._estimators.scaling import Scaler
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.losses.base import Loss

# Rows are scaled and predicted so many at a time, which bounds the memory.
_CHUNK_ROWS = 2**16


@dataclass(frozen=True, eq=False)
class FittedPredictor:
    """`link` is the loss whose `inverse_link` applies, if there is one."""

    scaler: Scaler
    blocks: Sequence[FittedBlock]
    link: Loss | None

    @property
    def integral(self) -> FittedBlock:
        return self.blocks[0]

    def at(self, rows: ScaledRows) -> Floats:
        """The linear predictor."""
        return np.asarray(sum(block.predict(rows) for block in self.blocks))

    def at_raw(self, raw: Floats) -> Floats:
        chunks = (raw[start : start + _CHUNK_ROWS] for start in range(0, len(raw), _CHUNK_ROWS))
        return np.concatenate([self.at(ScaledRows.of(self.scaler, chunk)) for chunk in chunks])

    def contributions(self, inputs: Floats, baseline: Floats) -> Floats:
        return np.asarray(sum(block.contributions(inputs, baseline) for block in self.blocks))

    def attributes(self) -> dict[str, Any]:
        """The estimator's fitted attributes that hold it."""
        names = self.scaler.schema.names
        found = {
            "scaler_": self.scaler,
            "directions_": self.scaler.directions.copy(),
            "n_features_in_": len(names),
            "_link_": self.link,
        }
        if all(isinstance(name, str) for name in names):
            found["feature_names_in_"] = np.array(names, dtype=object)
        for block in self.blocks:
            found |= block.attributes()
        return found


@dataclass(frozen=True, eq=False)
class Predictor:
    scaler: Scaler
    integral: Integral
    others: Sequence[Block] = ()
    link: Loss | None = None

    @property
    def blocks(self) -> list[Block]:
        return [self.integral, *self.others]

    @property
    def variables(self) -> dict[str, cp.Variable]:
        return {name: v for block in self.blocks for name, v in block.variables.items()}

    @property
    def unknowns(self) -> list[cp.Variable]:
        return [unknown for block in self.blocks for unknown in block.unknowns]

    @property
    def linear_blocks(self) -> list[LinearBlock]:
        return [block for block in self.others if isinstance(block, LinearBlock) and block.unknowns]

    def at(self, rows: ScaledRows) -> cp.Expression:
        """The linear predictor."""
        return total_of(chain.from_iterable(block.expressions(rows) for block in self.blocks))

    def fitted(self) -> FittedPredictor:
        return FittedPredictor(self.scaler, [block.fitted() for block in self.blocks], self.link)

    def start_from(self, fit: FittedPredictor) -> None:
        """Set the unknowns to a fit of a model that is no larger."""
        for block, fitted in zip(self.blocks, fit.blocks, strict=True):
            block.start_from(fitted)
        intercept = self.variables.get("intercept")
        if intercept is not None:  # more bands shift the integral by their edges
            origin = ScaledRows.level(self.scaler, 0.0)
            shift = fit.at(origin).item() - number_of(self.at(origin))
            store(intercept, value_of(intercept) + shift)

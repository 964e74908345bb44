"""The ridge paper's bias models: which deviations from the intercept apply to each row."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.lattice import masks_in
from cvxchoquet._cvxpy.values import store, value_of
from cvxchoquet._errors import TooLargeError
from cvxchoquet._estimators.blocks.base import Block, FittedBlock, Signs
from cvxchoquet._estimators.blocks.bias_attribution import bias_shapley_values
from cvxchoquet._estimators.scaled_rows import ScaledRows
from cvxchoquet._input.arguments import check_choice
from cvxchoquet._input.fields import Fields
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Matrix

_MAX_CHAIN_CRITERIA = 12


@dataclass(frozen=True, eq=False)
class FittedBias(FittedBlock[ScaledRows]):
    """`model` is "max", "chain", or None if there are no deviations."""

    model: str | None
    deviations: Floats

    @classmethod
    def of_size(cls, deviations: Floats, d: int) -> Self:
        """For files and old pickles, in which the number of deviations names the model."""
        return cls({0: None, d: "max", 2**d: "chain"}[deviations.size], deviations)

    def predict(self, rows: ScaledRows) -> Floats | float:
        return np.asarray(_design(self.model, rows.tied) @ self.deviations) if self.model else 0.0

    def shapley_values(self, rows: ScaledRows, background: ScaledRows) -> Floats | float:
        if not self.model:
            return 0.0
        return rows.by_column(bias_shapley_values(self.model, self.deviations, rows, background))

    def least_slopes(self, schema: Schema, signs: Signs) -> dict[Hashable, float]:
        return dict.fromkeys(signs.keys() & schema.criteria, -np.inf) if self.model else {}

    def attributes(self) -> dict[str, Any]:
        return {"bias_": self.deviations, "_bias_model_": self.model}

    @classmethod
    def from_attributes(cls, model: Any) -> Self:
        return cls(model._bias_model_, model.bias_)

    def write(self, schema: Schema) -> dict[str, Any]:
        return {"bias": self.deviations.tolist()}

    @classmethod
    def read(cls, fields: Fields, schema: Schema) -> Self:
        try:
            return cls.of_size(fields.numbers("bias"), len(schema.criteria))
        except KeyError:
            raise fields.fault("bias", "must have 0, d or 2^d entries") from None


class Bias(Block[ScaledRows]):
    def __init__(self, bias: str | None, d: int) -> None:
        size = _size(bias, d)
        self._model = bias if size else None
        self.variables = {"bias": cp.Variable(size, name="bias")} if size else {}

    def expressions(self, rows: ScaledRows) -> list[cp.Expression]:
        return [cp.Constant(_design(self._model, rows.tied)) @ v for v in self.unknowns]

    def tiebreaks(self) -> list[cp.Expression]:
        return [cp.sum_squares(variable) for variable in self.unknowns]

    def fitted(self) -> FittedBias:
        return FittedBias(self._model, np.concatenate([[], *map(value_of, self.unknowns)]))

    def start_from(self, fitted: FittedBias) -> None:
        for variable in self.unknowns:
            store(variable, fitted.deviations)


def _size(bias: str | None, d: int) -> int:
    check_choice(bias, "bias", ("single", "max", "chain", None))
    if bias == "chain" and d > _MAX_CHAIN_CRITERIA:
        raise TooLargeError(
            f"bias='chain' has 2^{d} terms for {d} features; the limit is "
            f"{_MAX_CHAIN_CRITERIA} features. bias='max' fits."
        )
    return 2**d if bias == "chain" else d if bias == "max" else 0


def _design(bias: str | None, inputs: Floats) -> Matrix:
    """Rows by deviations, for "max" or "chain". Ties are treated alike in any column order."""
    rows, d = inputs.shape
    if bias == "max":
        largest = inputs == inputs.max(axis=1, keepdims=True)
        return sp.csr_array(largest / largest.sum(axis=1, keepdims=True))
    bits = 1 << np.arange(d)
    level_sets = [(inputs >= level[:, None]) @ bits for level in inputs.T]
    masks = np.column_stack([np.zeros(rows, dtype=np.int64), *level_sets])
    places = np.argsort(masks_in("cardinality", d))[masks]
    entries = (np.ones(places.size), (np.repeat(np.arange(rows), d + 1), places.ravel()))
    return sp.csr_array(entries, shape=(rows, 2**d)).minimum(1)

"""Rows in the forms that a model's blocks need."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from cvxchoquet._estimators.scaling import Scaler, tied_inputs
from cvxchoquet._input.types import Floats, Ints


@dataclass(frozen=True, eq=False)
class RawRows:
    """As the schema has read them."""

    raw: Floats

    def take(self, rows: Ints) -> Self:
        return type(self)(self.raw[rows])


@dataclass(frozen=True, eq=False)
class ScaledRows:
    """`inputs` are the criteria on the common scale, and `raw` is what the schema has read.

    Without `raw`, they are points of the common scale, with average covariates and no gaps.
    """

    scaler: Scaler
    inputs: Floats
    raw: Floats | None = None

    @classmethod
    def of(cls, scaler: Scaler, raw: Floats) -> Self:
        return cls(scaler, scaler.apply(scaler.schema.criteria_in(raw)), raw)

    @classmethod
    def level(cls, scaler: Scaler, value: float) -> Self:
        """The point at which all inputs have this value."""
        return cls(scaler, np.full((1, len(scaler.criteria)), value))

    @cached_property
    def tied(self) -> Floats:
        """The inputs with exact ties, for a block that jumps where they cross."""
        return tied_inputs(self.scaler, self.inputs)

    def by_column(self, by_criterion: Floats) -> Floats:
        """Numbers for these rows' criteria, with zeros in the places of the covariates."""
        schema = self.scaler.schema
        result = np.zeros((len(by_criterion), len(schema.names)))
        result[:, [name not in schema.covariates for name in schema.names]] = by_criterion
        return result

    def take(self, rows: Ints) -> Self:
        inputs = self.inputs.T.take(rows, axis=1).T  # which keeps each column contiguous
        raw = None if self.raw is None or self.scaler.schema.is_plain else self.raw[rows]
        return type(self)(self.scaler, inputs, raw)


Rows: TypeAlias = RawRows | ScaledRows

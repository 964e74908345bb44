"""A constant that is added to every prediction."""

from dataclasses import dataclass
from typing import Any, Self

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.values import number_of, store
from cvxchoquet._estimators.blocks.base import Block, FittedBlock
from cvxchoquet._estimators.scaled_rows import Rows
from cvxchoquet._input.fields import Fields
from cvxchoquet._input.table_schema import Schema


@dataclass(frozen=True)
class FittedIntercept(FittedBlock[Rows]):
    value: float

    def predict(self, rows: Rows) -> float:
        return self.value

    def shapley_values(self, rows: Rows, background: Rows) -> float:
        return 0.0

    def attributes(self) -> dict[str, Any]:
        return {"intercept_": self.value}

    @classmethod
    def from_attributes(cls, model: Any) -> Self:
        return cls(model.intercept_)

    def write(self, schema: Schema) -> dict[str, Any]:
        return {"intercept": self.value}

    @classmethod
    def read(cls, fields: Fields, schema: Schema) -> Self:
        return cls(fields.number("intercept"))


class Intercept(Block[Rows]):
    """It is 0 unless it is `free`."""

    def __init__(self, free: bool = True) -> None:
        self.variables = {"intercept": cp.Variable(name="intercept")} if free else {}

    def expressions(self, rows: Rows) -> list[cp.Expression]:
        return [*self.unknowns]

    def fitted(self) -> FittedIntercept:
        return FittedIntercept(sum(map(number_of, self.unknowns), 0.0))

    def start_from(self, fitted: FittedIntercept) -> None:
        for variable in self.unknowns:
            store(variable, np.array(fitted.value))

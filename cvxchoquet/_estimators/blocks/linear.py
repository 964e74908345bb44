"""What the blocks share that are linear in raw columns."""

from abc import abstractmethod
from collections.abc import Hashable

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._estimators.blocks.base import Block, FittedBlock
from cvxchoquet._estimators.scaled_rows import ScaledRows
from cvxchoquet._input.types import Floats, Matrix
from cvxchoquet._modeling.hints import sum_of_squares


class FittedLinearBlock(FittedBlock[ScaledRows]):
    @abstractmethod
    def by_column(self, rows: ScaledRows) -> dict[Hashable, Floats]:
        """Its part of the prediction, by the name of each column that it reads."""

    def effects(self, rows: ScaledRows) -> dict[Hashable, Floats]:
        return self.by_column(rows)

    def predict(self, rows: ScaledRows) -> Floats | float:
        return sum(self.by_column(rows).values(), 0.0)

    def shapley_values(self, rows: ScaledRows, background: ScaledRows) -> Floats:
        names, usual = rows.scaler.schema.names, self.by_column(background)
        result = np.zeros((len(rows.inputs), len(names)))
        for name, effect in self.by_column(rows).items():
            result[:, names.index(name)] = effect - usual[name].mean()
        return result


class LinearBlock(Block[ScaledRows]):
    """A sparse design times one variable, whose entries are in the units of the prediction."""

    def __init__(self, name: str, size: int) -> None:
        self.variables = {name: cp.Variable(size, name=name)} if size else {}

    @abstractmethod
    def design(self, raw: Floats) -> Matrix:
        """Rows by coefficients. It is asked for only if there are any."""

    def expressions(self, rows: ScaledRows) -> list[cp.Expression]:
        raw = rows.raw
        return [] if raw is None else [cp.Constant(self.design(raw)) @ v for v in self.unknowns]

    def tiebreaks(self) -> list[cp.Expression]:
        return [sum_of_squares(variable) for variable in self.unknowns]

    def _values(self) -> Floats:
        return np.concatenate([[], *map(value_of, self.unknowns)])

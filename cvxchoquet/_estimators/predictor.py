"""A model in CVXPY variables: a sum of blocks, and a family."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.trees import total_of
from cvxchoquet._cvxpy.values import number_of, store, value_of
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._fitted.blocks import Intercept, Slope
from cvxchoquet._fitted.model import AnyBlock, FittedModel
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.families.base import Family, LossTerm
from cvxchoquet._solving.program import Rewrite

# By output, expressions whose sum is a block's value for each row.
Summands: TypeAlias = dict[int, list[cp.Expression]]


class BlockVariable(ABC):
    """A summand of the linear predictor that is still to be fitted.

    `rows` are as the schema reads them, of shape (n, d).

    Attributes
    ----------
    variables
        The variables, by name, that users can constrain through `problem.variables`.
    output
        The output of the linear predictor to which it adds.
    """

    variables: dict[str, cp.Variable]
    output = 0

    @property
    def unknowns(self) -> list[cp.Variable]:
        """The variables that are solved for: `variables`, unless `rewrites` replace those."""
        return list(self.variables.values())

    @abstractmethod
    def expressions(self, rows: Floats) -> list[cp.Expression]:
        """Expressions whose sum is the block's value for each row."""

    def training_expressions(self, rows: Floats, selection: Ints | None) -> list[cp.Expression]:
        """`expressions` at ``rows[selection]``. An override may use cached training inputs."""
        return self.expressions(rows if selection is None else rows[selection])

    def by_output(self, rows: Floats, selection: Ints | None, is_training: bool) -> Summands:
        """Its expressions for each output. A block of several outputs overrides this."""
        own = self.training_expressions(rows, selection) if is_training else self.expressions(rows)
        return {self.output: own}

    @abstractmethod
    def fitted(self) -> Sequence[AnyBlock]:
        """The blocks at the current values of the variables."""

    def start_from(self, model: FittedModel) -> None:  # noqa: B027
        """Warm-start from a model of the same or a smaller size, fitted to the same rows."""

    def rewrites(self) -> list[Rewrite]:
        """The rewrites that replace its `variables` by its `unknowns`."""
        return []

    def tiebreaks(self) -> list[cp.Expression]:
        """Terms that make its unknowns unique, after the problem's own tie-break."""
        return []


class InterceptVariable(BlockVariable):
    """The intercept. It is 0 unless `is_free`."""

    def __init__(self, is_free: bool = True) -> None:
        self.variables = {"intercept": cp.Variable(name="intercept")} if is_free else {}

    def expressions(self, rows: Floats) -> list[cp.Expression]:
        return [*self.unknowns]

    def fitted(self) -> list[Intercept]:
        return [Intercept(sum(map(number_of, self.unknowns), 0.0))]

    def start_from(self, model: FittedModel) -> None:
        for variable in self.unknowns:
            store(variable, np.array(model.blocks_of(Intercept)[0].value))


class ClassIntercepts(InterceptVariable):
    """An intercept for each of several outputs."""

    def __init__(self, outputs: int) -> None:
        self.variables = {"intercept": cp.Variable(outputs, name="intercept")}

    def by_output(self, rows: Floats, selection: Ints | None, is_training: bool) -> Summands:
        [variable] = self.unknowns
        return {c: [cp.Constant(unit) @ variable] for c, unit in enumerate(np.eye(variable.size))}

    def fitted(self) -> list[Intercept]:
        values = value_of(self.unknowns[0]).tolist()
        return [Intercept(value, output=c) for c, value in enumerate(values)]


class OffsetVariable(BlockVariable):
    """The offset column, if the data have one. It has no unknowns."""

    def __init__(self, data: TrainingData) -> None:
        self.variables = {}
        self._blocks = [
            Slope(i, data.offset_sign, 0.0, 0.0) for i in data.schema.positions("offset")
        ]

    def expressions(self, rows: Floats) -> list[cp.Expression]:
        return [cp.Constant(block.predict(rows)) for block in self._blocks]

    def fitted(self) -> list[Slope]:
        return self._blocks


@dataclass(frozen=True, eq=False)
class Predictor:
    """The counterpart of `FittedModel` whose coefficients are still CVXPY variables."""

    schema: Schema
    blocks: Sequence[BlockVariable]
    family: Family

    @property
    def variables(self) -> dict[str, cp.Variable]:
        own = {name: v for block in self.blocks for name, v in block.variables.items()}
        return own | self.family.variables

    @property
    def unknowns(self) -> list[cp.Variable]:
        own = [unknown for block in self.blocks for unknown in block.unknowns]
        return [*own, *self.family.variables.values()]

    def expressions(
        self, rows: Floats, selection: Ints | None = None, is_training: bool = False
    ) -> list[list[cp.Expression]]:
        """The summands of each output of the linear predictor."""
        found: Summands = {}
        for block in self.blocks:
            for output, parts in block.by_output(rows, selection, is_training).items():
                found.setdefault(output, []).extend(parts)
        return [found[output] for output in range(len(found))]

    def loss(self, rows: Floats) -> LossTerm:
        """The family's loss on the training rows."""
        return self.family.term(
            lambda chosen: [*map(total_of, self.expressions(rows, chosen, True))]
        )

    def fitted_blocks(self) -> list[AnyBlock]:
        return [fitted for block in self.blocks for fitted in block.fitted()]

    def start_from(self, model: FittedModel) -> None:
        for block in self.blocks:
            block.start_from(model)
        self.family.start_from(model.link)

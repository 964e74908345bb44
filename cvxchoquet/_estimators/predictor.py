"""A model in CVXPY variables: a sum of blocks, and a family."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.trees import total_of
from cvxchoquet._cvxpy.values import number_of, store
from cvxchoquet._fitted.blocks import Intercept
from cvxchoquet._fitted.model import AnyBlock, FittedModel
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.families.base import Family, LossTerm
from cvxchoquet._solving.program import Rewrite


class BlockVariable(ABC):
    """A summand of the linear predictor that is still to be fitted.

    `rows` are as the schema reads them, of shape (n, d).

    Attributes
    ----------
    variables
        The variables, by name, that users can constrain through `problem.variables`.
    """

    variables: dict[str, cp.Variable]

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

    def expressions(self, rows: Floats) -> list[cp.Expression]:
        """The summands of the linear predictor."""
        return [part for block in self.blocks for part in block.expressions(rows)]

    def loss(self, rows: Floats) -> LossTerm:
        """The family's loss on the training rows."""

        def linear_predictor(selection: Ints | None) -> cp.Expression:
            parts = (block.training_expressions(rows, selection) for block in self.blocks)
            return total_of(expression for part in parts for expression in part)

        return self.family.term(linear_predictor)

    def fitted_blocks(self) -> list[AnyBlock]:
        return [fitted for block in self.blocks for fitted in block.fitted()]

    def start_from(self, model: FittedModel) -> None:
        for block in self.blocks:
            block.start_from(model)
        self.family.start_from(model.link)

"""A predictor whose first block is an integral of inputs on a common scale."""

from collections.abc import Hashable, Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from cvxchoquet._capacity.capacity import Capacity, with_reversed
from cvxchoquet._cvxpy.trees import mentions
from cvxchoquet._cvxpy.values import number_of, store, value_of
from cvxchoquet._estimators.blocks.base import Block, FittedBlock, Signs
from cvxchoquet._estimators.blocks.integral import Integral
from cvxchoquet._estimators.blocks.linear import LinearBlock
from cvxchoquet._estimators.predictor import FittedPredictor, Predictor
from cvxchoquet._estimators.scaled_rows import ScaledRows
from cvxchoquet._estimators.scaling import Scaler, reversed_criteria
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.losses.base import Loss


class FittedIntegralPredictor(FittedPredictor):
    def __init__(
        self, scaler: Scaler, blocks: Sequence[FittedBlock[ScaledRows]], link: Loss | None
    ) -> None:
        super().__init__(scaler.schema, blocks, link)
        self.scaler, self.integral = scaler, blocks[0]

    @property
    def capacity(self) -> Capacity:
        """It shows which criteria are reversed."""
        own = self.integral.attributes()["capacity_"]
        return with_reversed(own, reversed_criteria(self.scaler))

    def rows(self, raw: Floats) -> ScaledRows:
        return ScaledRows.of(self.scaler, raw)

    def contributions(self, inputs: Floats, baseline: Floats) -> Floats:
        """The integral's Shapley values, by criterion, from one point of the common scale."""
        rows, origin = ScaledRows(self.scaler, inputs), ScaledRows(self.scaler, baseline[None])
        is_criterion = [name not in self.schema.covariates for name in self.schema.names]
        return np.asarray(self.integral.shapley_values(rows, origin))[:, is_criterion]

    def with_blocks(self, blocks: Sequence[FittedBlock[Any]]) -> "FittedIntegralPredictor":
        return FittedIntegralPredictor(self.scaler, blocks, self.link)

    def least_slopes(self, signs: Signs) -> dict[Hashable, float]:
        flipped = reversed_criteria(self.scaler)
        return super().least_slopes({n: -s if n in flipped else s for n, s in signs.items()})

    def attributes(self) -> dict[str, Any]:
        found, flipped = super().attributes(), reversed_criteria(self.scaler)
        levels = [with_reversed(level, flipped) for level in found["level_capacities_"]]
        return found | {"capacity_": self.capacity, "level_capacities_": levels}

    def _column_attributes(self) -> dict[str, Any]:
        return {"scaler_": self.scaler, "directions_": self.scaler.directions.copy()}


class IntegralPredictor(Predictor):
    def __init__(
        self,
        scaler: Scaler,
        integral: Integral,
        others: Sequence[Block[ScaledRows]] = (),
        link: Loss | None = None,
    ) -> None:
        super().__init__(scaler.schema, [integral, *others], link)
        self.scaler, self.integral = scaler, integral

    @property
    def linear_blocks(self) -> list[LinearBlock]:
        return [block for block in self.blocks if isinstance(block, LinearBlock) and block.unknowns]

    def rows(self, raw: Floats) -> ScaledRows:
        return ScaledRows.of(self.scaler, raw)

    def fitted(self) -> FittedIntegralPredictor:
        return FittedIntegralPredictor(self.scaler, super().fitted().blocks, self.link)

    def averages_bands(self, term: cp.Expression) -> bool:
        return len(self.integral.levels) > 1 and mentions(term, self.integral.stated.coefficients)

    def start_from(self, fit: FittedPredictor) -> None:
        """Set the unknowns to a fit of a model that is no larger."""
        for block, fitted in zip(self.blocks, fit.blocks, strict=True):
            block.start_from(fitted)
        intercept = self.variables.get("intercept")
        if intercept is not None:  # more bands shift the integral by their edges
            origin = ScaledRows.level(self.scaler, 0.0)
            shift = fit.at(origin).item() - number_of(self.at(origin))
            store(intercept, value_of(intercept) + shift)

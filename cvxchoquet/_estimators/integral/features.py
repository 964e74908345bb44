"""What a fit learns of the columns before its problem is declared."""

from dataclasses import dataclass
from typing import Any, Self

from cvxchoquet._estimators.blocks.covariates import Covariates
from cvxchoquet._estimators.blocks.gaps import Gaps
from cvxchoquet._estimators.blocks.linear import LinearBlock
from cvxchoquet._estimators.integral.collinearity import training_inputs
from cvxchoquet._estimators.integral.directions import joint_directions
from cvxchoquet._estimators.scaled_rows import ScaledRows
from cvxchoquet._estimators.scaling import fit_scaler
from cvxchoquet._estimators.training import TrainingData


@dataclass(frozen=True, eq=False)
class Features:
    """The training rows on the common scale, and the blocks of their covariates and gaps."""

    rows: ScaledRows
    blocks: list[LinearBlock]

    @classmethod
    def fit(
        cls, data: TrainingData, scaling: str | None, directions: list[Any], has_intercept: bool
    ) -> Self:
        raw, weights = data.rows, data.weights
        schema = data.schema.with_medians(raw, weights)
        blocks = [Covariates(schema, raw, weights, has_intercept), Gaps(schema, raw)]
        criteria = schema.criteria_in(raw)
        others = [block.design(raw) for block in blocks if block.unknowns and "auto" in directions]
        signs = joint_directions(directions, criteria, others, data.y, weights)
        scaler = fit_scaler(scaling, criteria, weights, signs, schema)
        return cls(ScaledRows(scaler, training_inputs(scaler, criteria), raw), blocks)

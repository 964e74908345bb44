"""The bases of the estimators that learn one capacity on a common scale."""

from collections.abc import Hashable
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.basis import Basis, check_copies, chosen_basis, learned_basis
from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._estimators.base import Estimator, fitted_model, rows_of
from cvxchoquet._estimators.integral.collinearity import training_inputs
from cvxchoquet._estimators.integral.covariates import (
    CovariateVariable,
    MissingVariable,
)
from cvxchoquet._estimators.integral.directions import joint_directions, stated_directions
from cvxchoquet._estimators.integral.inputs import SCALINGS, fit_scaling
from cvxchoquet._estimators.integral.problems import Penalty, Statements
from cvxchoquet._estimators.parameters import Check, function_of, one_of, optional
from cvxchoquet._estimators.predictor import BlockVariable, OffsetVariable
from cvxchoquet._estimators.training import TrainingData, read_training
from cvxchoquet._fitted.blocks import Intercept, LevelEffects, MissingOffset, Slope
from cvxchoquet._fitted.integral import Integral
from cvxchoquet._fitted.scaling import Scaler
from cvxchoquet._input.arguments import check_non_negative
from cvxchoquet._input.names import Names
from cvxchoquet._input.table_schema import Schema, roles_of
from cvxchoquet._input.types import Floats, Ints, Table
from cvxchoquet._inspection.coverage import Coverage


class IntegralEstimator(Estimator):
    """An estimator whose model has one `Integral`."""

    interactions: Any
    penalty: Penalty | None
    penalty_weight: float
    constraints: Statements

    _checks: ClassVar[dict[str, Check]] = {
        "penalty": optional(function_of("mu, such as cvxchoquet.lasso")),
        "penalty_weight": check_non_negative,
    }

    @property
    def capacity_(self) -> Capacity:
        return integral_of(self).capacity

    @property
    def level_capacities_(self) -> list[Capacity]:
        return list(integral_of(self).band_capacities)

    @property
    def level_edges_(self) -> Floats:
        return integral_of(self).edges

    @property
    def scaler_(self) -> Scaler:
        return Scaler(fitted_model(self).schema, integral_of(self).scaling)

    @property
    def directions_(self) -> Ints:
        return integral_of(self).scaling.directions.copy()

    def contributions(self, X: Table, baseline: Table = None) -> Floats:
        """Each criterion's exact Shapley contribution to each row's integral.

        A row's contributions add up to its integral less the baseline's, times a classifier's
        `precision_`. Unlike `explain`, they leave out the bias and the effects of covariates and
        missing values. A missing criterion counts as its training median.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)
        baseline : one raw row, optional
            The row to compare with. By default the training means under ``scaling="standard"``,
            and otherwise the medians.

        Returns
        -------
        ndarray of shape (n, number of criteria)
            Columns in the order of ``capacity_.criteria``.
        """
        return integral_of(self).contributions(inputs_of(self, X), baseline_of(self, baseline))

    def coverage(self, X: Table) -> Coverage:
        """Which subsets' values these rows' integrals use. Pass the training rows.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)

        Returns
        -------
        Coverage
        """
        return Coverage(self.scaler_, inputs_of(self, X))

    def _basis(self, data: TrainingData, k: int | None, levels: int) -> Basis:
        """The basis of each band's capacity, after a size check. `interactions` replaces k."""
        if self.interactions is None:
            return learned_basis(len(data.schema.criteria), k, levels)
        basis = chosen_basis(Criteria(data.schema.criteria), self.interactions, "interactions")
        check_copies(basis, levels)
        return basis


class ScalingEstimator(IntegralEstimator):
    """An `IntegralEstimator` with scaling, an intercept, covariates and missing values."""

    scaling: str | None
    directions: Any
    covariates: Any
    missing: Any
    offset: Any
    exposure: Any = None

    # The direction of a criterion that a mapping of `directions` leaves out.
    _default_direction: ClassVar[int | str] = 1
    _checks: ClassVar[dict[str, Check]] = {
        "scaling": one_of(*SCALINGS),
        "missing": one_of("error", "learn"),
    }

    @property
    def intercept_(self) -> float:
        return fitted_model(self).blocks_of(Intercept)[0].value

    @property
    def covariate_effects_(self) -> dict[Hashable, Any]:
        model, effects = fitted_model(self), dict[Hashable, Any]()
        for block in model.blocks:
            if isinstance(block, Slope) and model.schema.columns[block.column].role != "offset":
                effects[model.schema.names[block.column]] = block.slope
            elif isinstance(block, LevelEffects):
                column = model.schema.columns[block.column]
                pairs = zip(column.labels, block.effects, strict=True)
                effects[column.name] = {level: e for level, e in pairs if e is not None}
        return effects

    @property
    def missing_effects_(self) -> dict[Hashable, float]:
        model = fitted_model(self)
        return {model.schema.names[b.column]: b.offset for b in model.blocks_of(MissingOffset)}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "learn"
        return tags

    def _read(self, X: Table, y: Table, sample_weight: Table) -> TrainingData:
        def schema_of(table: Table, names: Names) -> Schema:
            roles = roles_of(names, "criterion", self.covariates, self.offset, self.exposure)
            return Schema.of(table, roles, self.missing)

        data = read_training(X, y, sample_weight, schema_of, self._ordering())
        if self.missing == "learn":
            data.schema.check_observed(self._weighted(data).drop_zero_weights().rows)
        return data

    def _scale(
        self, data: TrainingData, has_intercept: bool = True
    ) -> tuple[Scaler, Floats, list[BlockVariable]]:
        """The scaler, the training rows on the common scale, and the blocks beside the integral."""
        stated = stated_directions(self.directions, self._default_direction, data.schema)
        blocks = [CovariateVariable(data, has_intercept), MissingVariable(data)]
        columns, values, medians = data.schema.positions("criterion"), data.rows, None
        if data.medians:
            medians = np.array([data.medians[i] for i in columns])
        if data.medians or len(columns) < values.shape[1]:
            values = np.array([data.filled(i) for i in columns]).T
        others = [b.design(data.rows) for b in blocks if b.unknowns and "auto" in stated]
        if data.offsets is not None:
            others.append(sp.csr_array(data.offsets[:, None]))
        directions = joint_directions(stated, values, others, data.y, data.weights)
        scaling = fit_scaling(self.scaling, values, data.weights, directions, medians)
        inputs = training_inputs(scaling, values)
        return Scaler(data.schema, scaling), inputs, [*blocks, OffsetVariable(data)]


def integral_of(estimator: Any) -> Integral:
    if not isinstance(estimator, IntegralEstimator):
        raise TypeError(
            f"This needs a model that is one integral, which {type(estimator).__name__} is not. "
            "Every model has explain(X), for plot.explanation, and plot.shapes."
        )
    return fitted_model(estimator).blocks_of(Integral)[0]


def inputs_of(estimator: IntegralEstimator, X: Table) -> Floats:
    return integral_of(estimator).inputs(rows_of(estimator, X))


def baseline_of(estimator: IntegralEstimator, baseline: Table) -> Floats:
    """On the common scale, of shape (1, criteria). Without a typical row, the default is 0."""
    integral, typical = integral_of(estimator), fitted_model(estimator).typical_row
    if baseline is not None:
        inputs = estimator.scaler_.transform(baseline)
    elif typical is None or integral.scaling.is_standard:
        inputs = np.zeros(len(integral.columns))
    else:
        inputs = integral.inputs(typical[None])
    if inputs.size != len(integral.columns):
        raise ValueError(f"baseline must be one row, got shape {inputs.shape}.")
    return inputs.reshape(1, -1)

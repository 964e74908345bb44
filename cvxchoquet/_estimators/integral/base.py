"""What the estimators share that learn one capacity on a common scale."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from cvxchoquet._capacity.basis import Basis, check_copies, chosen_basis, learned_basis
from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._estimators.base import Model, rows_of
from cvxchoquet._estimators.composition import (
    Penalty,
    Statement,
    Statements,
    add_constraints,
    add_penalty,
    add_ridges,
)
from cvxchoquet._estimators.coverage import Coverage
from cvxchoquet._estimators.data_term import DataTerm
from cvxchoquet._estimators.integral.directions import stated_directions
from cvxchoquet._estimators.integral.features import Features
from cvxchoquet._estimators.integral.problems import IntegralProblem
from cvxchoquet._estimators.integral_predictor import FittedIntegralPredictor, IntegralPredictor
from cvxchoquet._estimators.model_problem import ModelProblem, Origin
from cvxchoquet._estimators.scaled_rows import ScaledRows
from cvxchoquet._estimators.scaling import Scaler
from cvxchoquet._estimators.training import TrainingData, read_training
from cvxchoquet._input.arguments import check_count
from cvxchoquet._input.table_schema import Schema, check_missing
from cvxchoquet._input.types import Floats, Table


class ChoquetModel(Model):
    """A fitted sum of Choquet integrals."""

    penalty: Penalty | None
    penalty_weight: float
    constraints: Statements

    capacity_: Capacity
    level_capacities_: list[Capacity]
    level_edges_: Floats
    scaler_: Scaler

    # Defaults for the pickles that lack them.
    interactions: Any = None
    covariates: Any = None
    missing: str = "error"

    _default_direction: ClassVar[int | str] = 1
    _takes_missing: ClassVar[bool] = True

    def contributions(self, X: Table, baseline: Table = None) -> Floats:
        """Each criterion's exact Shapley contribution to each row's integral.

        A row's contributions add up to its prediction before any link, less the integral at the
        baseline, less the row's bias and the effects of its covariates and gaps. For a classifier,
        that is the logit of a grade above ``grades_[0]``. A missing criterion contributes as its
        training median does.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)
        baseline : one raw row, optional
            Where absent criteria sit. By default at their training means under
            ``scaling="standard"``, and otherwise at their medians.

        Returns
        -------
        ndarray of shape (n, number of criteria)
            Columns in the order of ``capacity_.criteria``.
        """
        inputs = inputs_of(self, X)
        return predictor_of(self).contributions(inputs, baseline_of(self, baseline))

    def coverage(self, X: Table) -> Coverage:
        """Which subsets these rows reach. The model keeps no rows: pass the training ones.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)

        Returns
        -------
        Coverage
        """
        inputs = inputs_of(self, X)
        return Coverage(self.scaler_, inputs)

    def _predictor(self) -> FittedIntegralPredictor:
        return FittedIntegralPredictor(self.scaler_, self._blocks(), self._link_)

    def _read(self, X: Table, y: Table, sample_weight: Table) -> TrainingData:
        missing = check_missing(self.missing) if self._takes_missing else None
        schema_of = partial(Schema.of, covariates=self.covariates, missing=missing)
        data = read_training(X, y, sample_weight, schema_of, self._ordering())
        if missing == "learn":
            data.schema.check_observed(self._weighted(data).weighty().rows)
        return data

    def _basis(self, data: TrainingData, k: int | None, levels: int) -> Basis:
        """That of each level's capacity, within the size limits. `interactions` replaces k."""
        levels = check_count(levels, "levels")
        if self.interactions is None:
            return learned_basis(len(data.criteria), k, levels)
        basis = chosen_basis(data.criteria, self.interactions, "interactions")
        check_copies(basis, levels)
        return basis

    def _features(
        self, data: TrainingData, scaling: str | None, directions: Any, has_intercept: bool = True
    ) -> Features:
        stated = stated_directions(directions, self._default_direction, data.schema)
        return Features.fit(data, scaling, stated, has_intercept)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "learn"
        return tags


class DeclaredModel(ChoquetModel):
    """A model with given k and alpha, and so with one problem."""

    k: int | None
    alpha: float | str

    @abstractmethod
    def _declare(self, data: TrainingData, origin: Origin) -> ModelProblem:
        """The problem for rows of positive weight."""

    def _problem(self, data: TrainingData, origin: Origin) -> ModelProblem:
        return self._edited(self._declare, data, origin)

    def _compose(
        self,
        problem: IntegralProblem,
        predictor: IntegralPredictor,
        term: DataTerm[ScaledRows],
        built_in: Mapping[str, Statement],
    ) -> IntegralProblem:
        add_constraints(problem, built_in, self.constraints)
        add_ridges(problem, predictor, term, self.alpha)
        add_penalty(problem, self.penalty, self.penalty_weight)
        return problem


def predictor_of(model: ChoquetModel) -> FittedIntegralPredictor:
    if not isinstance(model, ChoquetModel):
        raise TypeError(
            f"This needs a model with one capacity_, which {type(model).__name__} is not. "
            "Every model has explain(X), for plot.explanation, and plot.shapes."
        )
    check_is_fitted(model)
    return model._predictor()  # noqa: SLF001


def inputs_of(model: ChoquetModel, X: Table) -> Floats:
    return predictor_of(model).rows(rows_of(model, X)).inputs


def baseline_of(model: ChoquetModel, baseline: Table) -> Floats:
    """One raw row on the common scale. An earlier format has no typical row, and keeps 0."""
    d, typical = len(model.scaler_.criteria), vars(model).get("_typical_row_")
    if baseline is not None:
        origin = model.scaler_.transform(baseline)
    elif typical is None or getattr(model, "scaling", None) == "standard":
        origin = np.zeros(d)
    else:
        origin = predictor_of(model).rows(typical[None]).inputs
    if origin.size != d:
        raise ValueError(f"baseline must be one row, got shape {origin.shape}.")
    return origin.ravel()

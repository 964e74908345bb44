"""What all estimators share: fitting a declared problem, and reading the fitted model."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from cvxchoquet._estimators.parameters import (
    Check,
    check_dict,
    function_of,
    optional,
    refuse_unsaved,
)
from cvxchoquet._estimators.problem import Edit, FitContext, ModelProblem, edited
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._fitted.report import Report
from cvxchoquet._input.arguments import check_flag
from cvxchoquet._input.names import are_default_names, column_names
from cvxchoquet._input.tables import as_matrix
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._inspection.explanation import Explanation, explain
from cvxchoquet._inspection.rows import typical_row
from cvxchoquet._inspection.summary import summarize
from cvxchoquet._modeling.families.base import Family
from cvxchoquet._solving.problem import Contents


class Estimator(BaseEstimator, ABC):  # type: ignore[misc]
    """The base of all estimators. Its state is its parameters and, after a fit, a `FittedModel`.

    The fitted attributes are properties that read that model, so later changes to the parameters
    do not affect them.
    """

    edit: Edit | None
    solver: str
    solver_options: Mapping[str, Any] | None
    verbose: bool

    _model_: FittedModel

    # A classifier's limit on classes that have no order.
    _max_classes: ClassVar[int] = 2
    # The checks that need no data, by parameter. A subclass adds those of its own parameters.
    _checks: ClassVar[dict[str, Check]] = {
        "edit": optional(function_of("(problem, X, y)")),
        "solver_options": optional(check_dict),
        "verbose": check_flag,
    }

    @property
    def report_(self) -> Report:
        return fitted_model(self).report

    @property
    def n_features_in_(self) -> int:
        return len(fitted_model(self).schema.input_names)

    @property
    def feature_names_in_(self) -> Any:
        names = fitted_model(self).schema.input_names
        if not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ exists only if all columns are named by text.")
        return np.array(names, dtype=object)

    def fit(self, X: Table, y: Table, sample_weight: Table = None) -> Self:
        """Solve the model's problem for these data. After an error the model is unfitted.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)
            A DataFrame's column names become the criteria.
        y : array-like of shape (n,)
        sample_weight : array-like of shape (n,), optional
            Non-negative. A weight of 2 counts as two copies of the row.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight=sample_weight)

    def problem(self, X: Table, y: Table, sample_weight: Table = None) -> ModelProblem:
        """The problem that `fit` would solve, open for editing. The estimator is not changed.

        `edit` has been applied to it. `fit` calls this method, so a subclass may override it.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        Problem
            With `capacity`, `variables`, `prediction` and `to_estimator`, and the terms
            ``"loss"``, ``"ridge"`` and, where they apply, ``"covariate ridge"`` and ``"penalty"``.
        """
        context = self._new_context()
        return self._problem(self._read(X, y, sample_weight), context)

    def linear_predictor(self, X: Table) -> Floats:
        """The model's output before any link. This is what `explain` divides among the columns.

        For two classes it is the logit of ``classes_[1]``, and for grades that of a grade above
        the worst. Unordered classes have a logit each, and these sum to 0. It includes an offset,
        but not an exposure.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)
            Raw rows. DataFrames are matched by column name.

        Returns
        -------
        ndarray of shape (n,), or (n, number of classes) for three or more unordered classes
        """
        return fitted_model(self).link.reported(self._linear_predictor(X))

    def explain(self, X: Table, background: Table = None) -> Explanation:
        """Each column's exact Shapley value in each row's prediction.

        The values add up to `linear_predictor`, less its mean over the background. Covariates,
        biases and missing values are included.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d), or one row
        background : one or more raw rows, optional
            The rows to compare with. The result is the mean of the Shapley values against each.
            By default one typical row: the medians and modes of the training data.

        Returns
        -------
        Explanation
        """
        return explain(fitted_model(self), X, background)

    def summary(self, X: Table = None, y: Table = None, sample_weight: Table = None) -> str:
        """The link, features, interactions, constraints and solve, on one page.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d), optional
            The rows on which importances and interactions are measured, such as the training
            rows. Without them, only the indices of the model's capacity are shown, if it has one.
        y : array-like of shape (n,), optional
            Their targets. The page then has the deviance, and actual over expected totals.
        sample_weight : array-like of shape (n,), optional
            The rows' weights in those two figures.

        Returns
        -------
        str
            To print. A notebook shows it as HTML, which its ``to_html()`` gives.
        """
        return summarize(type(self).__name__, fitted_model(self), X, y, sample_weight)

    def __sklearn_is_fitted__(self) -> bool:
        return "_model_" in vars(self)

    def _fit(self, X: Table, y: Table, **columns: Table) -> Self:
        refuse_unsaved(vars(self))
        self.__dict__.pop("_model_", None)
        # A user's override of `problem` need not accept the arguments that were not given.
        problem = self.problem(X, y, **{name: c for name, c in columns.items() if c is not None})
        self._solve(problem)
        self._model_ = fitted_model(problem.to_estimator())
        return self

    def _new_context(self) -> FitContext:
        """Check the parameters, and make the shallow copy of the estimator that gets the fit."""
        refuse_unsaved(vars(self))
        for kind in type(self).__mro__:
            for name, check in vars(kind).get("_checks", {}).items():
                check(getattr(self, name), name)
        unfitted = copy.copy(self)
        unfitted.__dict__.pop("_model_", None)
        return FitContext(unfitted)

    @abstractmethod
    def _read(self, X: Table, y: Table, sample_weight: Table) -> TrainingData: ...

    @abstractmethod
    def _family(self, data: TrainingData) -> Family:
        """The family for `data`, which has only rows of positive weight."""

    @abstractmethod
    def _problem(self, data: TrainingData, context: FitContext) -> ModelProblem: ...

    def _ordering(self) -> Any:
        """A classifier's `ordered` parameter, or None for a regressor."""
        return None

    def _weighted(self, data: TrainingData) -> TrainingData:
        """The data, with any class weights multiplied into its weights."""
        return data

    def _solve(self, problem: ModelProblem) -> None:
        solve_for(self, problem, verbose=self.verbose)

    def _linear_predictor(self, X: Table) -> Floats:
        """Of shape (n, outputs)."""
        return fitted_model(self).linear_predictor(rows_of(self, X))


class DeclaredEstimator(Estimator):
    """An estimator that declares one problem, unlike a search, which declares many."""

    @abstractmethod
    def _declare(self, data: TrainingData, context: FitContext) -> ModelProblem:
        """The problem for rows of positive weight, before the user's `edit`."""

    def _problem(self, data: TrainingData, context: FitContext) -> ModelProblem:
        if not context.is_for_scoring:
            given = data.drop_zero_weights()  # class weights do not make a row more typical
            context.typical_row = typical_row(given.schema, given.rows, given.weights)
        data = self._weighted(data).drop_zero_weights()
        problem = self._declare(data, context)
        if self.edit is not None:
            problem = edited(problem, self.edit, *data.as_given())
        context.contents = Contents.of(problem)
        return problem


# Internal accessors. They are functions, since methods would be part of the public interface.


def problem_of(estimator: Estimator, data: TrainingData, context: FitContext) -> ModelProblem:
    return estimator._problem(data, context)  # noqa: SLF001


def fitted_model(estimator: Estimator) -> FittedModel:
    if not isinstance(estimator, Estimator):
        is_pipeline = hasattr(estimator, "steps")
        advice = " Pass its last step, and rows as that gets them." if is_pipeline else ""
        raise TypeError(
            f"Expected an estimator of cvxchoquet, got {type(estimator).__name__}.{advice}"
        )
    check_is_fitted(estimator)
    return estimator._model_


def with_model(estimator: Any, model: FittedModel) -> Any:
    """A copy of the estimator that holds this fitted model."""
    result = copy.copy(estimator)
    vars(result)["_model_"] = model
    return result


def rows_of(estimator: Estimator, X: Table) -> Floats:
    """A table as the fitted model's schema reads it, of shape (n, d)."""
    schema = fitted_model(estimator).schema
    (X, (_, d)), names = as_matrix(schema.flattened(X)), schema.input_names
    if d != len(names) and (are_default_names(names) or column_names(X) is None):
        raise ValueError(
            f"X has {d} features, but {type(estimator).__name__} is expecting "
            f"{len(names)} features as input."
        )
    return schema.read(X)


def solve_for(estimator: Estimator, problem: ModelProblem, **defaults: Any) -> None:
    """Solve with the estimator's solver and options."""
    problem.solve(estimator.solver, **{**defaults, **(estimator.solver_options or {})})

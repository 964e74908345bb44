"""What all estimators share: fitting a declared problem, and reading the result."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from cvxchoquet._capacity.basis import resolve_k
from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.limits import check_learned
from cvxchoquet._estimators.blocks.base import FittedBlock
from cvxchoquet._estimators.composition import (
    Edit,
    Penalty,
    Statement,
    Statements,
    add_constraints,
    add_penalty,
    add_ridges,
    apply_edit,
)
from cvxchoquet._estimators.coverage import Coverage
from cvxchoquet._estimators.data_term import DataTerm
from cvxchoquet._estimators.directions import stated_directions
from cvxchoquet._estimators.features import Features
from cvxchoquet._estimators.model_problem import ModelProblem, Origin
from cvxchoquet._estimators.predictor import FittedPredictor, Predictor
from cvxchoquet._estimators.scaled_rows import ScaledRows
from cvxchoquet._estimators.scaling import Scaler
from cvxchoquet._estimators.training import TrainingData, read_training
from cvxchoquet._estimators.unsaved import refuse_unsaved
from cvxchoquet._input.arguments import check_count
from cvxchoquet._input.names import column_names, only_counts
from cvxchoquet._input.schema import check_missing
from cvxchoquet._input.tables import as_matrix
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._modeling.losses.base import Loss
from cvxchoquet._solving.problem import Contents
from cvxchoquet._solving.report import Report


class ChoquetModel(BaseEstimator, ABC):  # type: ignore[misc]
    """A fitted sum of Choquet integrals. No CVXPY object is kept, as they do not pickle."""

    penalty: Penalty | None
    penalty_weight: float
    constraints: Statements
    solver: str
    solver_options: Mapping[str, Any] | None
    verbose: bool

    capacity_: Capacity
    level_capacities_: list[Capacity]
    level_edges_: Floats
    scaler_: Scaler
    report_: Report

    # Defaults for the pickles that lack them.
    edit: Edit | None = None
    covariates: Any = None
    missing: str = "error"
    _link_: Loss | None = None

    _fitted_blocks: ClassVar[tuple[type[FittedBlock], ...]]
    _default_direction: ClassVar[int | str] = 1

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

        `edit` has been applied to it. `fit` calls this method, so an override of it counts.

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
        origin = self._origin()
        return self._problem(self._read(X, y, sample_weight), origin)

    def contributions(self, X: Table, baseline: Table = None) -> Floats:
        """Each criterion's exact Shapley contribution to each row's prediction.

        A row's contributions add up to its prediction before any link, less the integral at the
        baseline, less the row's bias and the effects of its covariates and gaps. For a classifier,
        that is the logit of a grade above ``grades_[0]``. A missing criterion contributes as its
        training median does.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)
        baseline : one raw row, optional
            Where absent criteria sit. By default at 0 on the common scale: the mean for
            ``scaling="standard"``, the worst end for ``"minmax"`` and ``"quantile"``.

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

    def _fit(self, X: Table, y: Table, **columns: Table) -> Self:
        refuse_unsaved(vars(self))
        _forget(self)
        # An override of `problem` need not take those that are not given.
        problem = self.problem(X, y, **{name: c for name, c in columns.items() if c is not None})
        self._solve(problem)
        self.__dict__.update(_fitted_attributes(problem.to_estimator()))
        return self

    def _origin(self) -> Origin:
        refuse_unsaved(vars(self))
        return Origin(_forget(copy.copy(self)))

    @abstractmethod
    def _problem(self, data: TrainingData, origin: Origin) -> ModelProblem: ...

    def _ordering(self) -> Any:
        """A classifier's `ordered`. With None, y holds numbers."""
        return None

    def _weighted(self, data: TrainingData) -> TrainingData:
        """The data with the weights that the loss gets."""
        return data

    def _solve(self, problem: ModelProblem) -> None:
        solve_for(self, problem, verbose=self.verbose)

    def _read(self, X: Table, y: Table, sample_weight: Table) -> TrainingData:
        missing = check_missing(self.missing) if "missing" in self._get_param_names() else None
        data = read_training(X, y, sample_weight, self.covariates, missing, self._ordering())
        if missing == "learn":
            data.schema.check_observed(self._weighted(data).weighty().rows)
        return data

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
    alpha: float

    @abstractmethod
    def _declare(self, data: TrainingData, origin: Origin) -> ModelProblem:
        """The problem for rows of positive weight."""

    def _problem(self, data: TrainingData, origin: Origin) -> ModelProblem:
        data = self._weighted(data).weighty()
        problem = self._declare(data, origin)
        if self.edit is not None:
            apply_edit(problem, self.edit, *data.as_given())
        origin.contents = Contents.of(problem)
        return problem

    def _check_size(self, data: TrainingData, levels: int) -> None:
        d = len(data.criteria)
        check_learned(d, resolve_k(self.k, d), check_count(levels, "levels"))

    def _compose(
        self,
        problem: ModelProblem,
        predictor: Predictor,
        term: DataTerm,
        built_in: Mapping[str, Statement],
    ) -> ModelProblem:
        add_constraints(problem, built_in, self.constraints)
        add_ridges(problem, predictor, term, self.alpha)
        add_penalty(problem, self.penalty, self.penalty_weight)
        return problem


# The ways into an estimator for the package's own code, which keep the public classes small.


def problem_of(model: ChoquetModel, data: TrainingData, origin: Origin) -> ModelProblem:
    return model._problem(data, origin)  # noqa: SLF001


def fitted_blocks_of(model: ChoquetModel) -> tuple[type[FittedBlock], ...]:
    return model._fitted_blocks  # noqa: SLF001


def predictor_of(model: ChoquetModel) -> FittedPredictor:
    """From the fitted attributes alone: the parameters may have been changed since the fit."""
    check_is_fitted(model)
    blocks = [kind.from_attributes(model) for kind in fitted_blocks_of(model)]
    return FittedPredictor(model.scaler_, blocks, model._link_)


def rows_of(model: ChoquetModel, X: Table) -> Floats:
    """Raw rows for a fitted model, checked."""
    check_is_fitted(model)
    X, (_, d) = as_matrix(X)
    schema = model.scaler_.schema
    if d != model.n_features_in_ and (only_counts(schema.names) or column_names(X) is None):
        raise ValueError(
            f"X has {d} features, but {type(model).__name__} is expecting "
            f"{model.n_features_in_} features as input."
        )
    return schema.read(X)


def inputs_of(model: ChoquetModel, X: Table) -> Floats:
    rows = rows_of(model, X)
    return ScaledRows.of(model.scaler_, rows).inputs


def baseline_of(model: ChoquetModel, baseline: Table) -> Floats:
    """One raw row on the common scale; by default zeros."""
    d = len(model.scaler_.criteria)
    origin = np.zeros(d) if baseline is None else model.scaler_.transform(baseline)
    if origin.size != d:
        raise ValueError(f"baseline must be one row, got shape {origin.shape}.")
    return origin.ravel()


def linear_predictor(model: ChoquetModel, X: Table) -> Floats:
    return predictor_of(model).at_raw(rows_of(model, X))


def solve_for(model: ChoquetModel, problem: ModelProblem, **defaults: Any) -> None:
    """Solve with the model's solver and options."""
    if not isinstance(model.solver_options, Mapping | None):
        raise ValueError(f"solver_options must be a dict, got {model.solver_options!r}.")
    problem.solve(model.solver, **{**defaults, **(model.solver_options or {})})


def _fitted_attributes(model: ChoquetModel) -> dict[str, Any]:
    named = vars(model).items()
    return {name: value for name, value in named if name.endswith("_") and not name.endswith("__")}


def _forget(model: ChoquetModel) -> ChoquetModel:
    for name in _fitted_attributes(model):
        delattr(model, name)
    return model

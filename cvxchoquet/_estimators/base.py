"""What all estimators share: fitting a declared problem, and reading the result."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from cvxchoquet._estimators.blocks.base import FittedBlock
from cvxchoquet._estimators.composition import (
    Edit,
    apply_edit,
)
from cvxchoquet._estimators.model_problem import ModelProblem, Origin
from cvxchoquet._estimators.predictor import FittedPredictor
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._estimators.unsaved import refuse_unsaved
from cvxchoquet._input.names import column_names, only_counts
from cvxchoquet._input.tables import as_matrix
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._modeling.losses.base import Loss
from cvxchoquet._solving.problem import Contents
from cvxchoquet._solving.report import Report


class Model(BaseEstimator, ABC):  # type: ignore[misc]
    """A fitted sum of blocks. No CVXPY object is kept, as they do not pickle."""

    solver: str
    solver_options: Mapping[str, Any] | None
    verbose: bool

    report_: Report

    # Defaults for the pickles that lack them.
    edit: Edit | None = None
    _link_: Loss | None = None

    _fitted_blocks: ClassVar[tuple[type[FittedBlock[Any]], ...]]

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

    @abstractmethod
    def _read(self, X: Table, y: Table, sample_weight: Table) -> TrainingData: ...

    @abstractmethod
    def _predictor(self) -> FittedPredictor:
        """From the fitted attributes alone: the parameters may have been changed since the fit."""

    def _blocks(self) -> list[FittedBlock[Any]]:
        return [kind.from_attributes(self) for kind in self._fitted_blocks]

    def _edited(
        self,
        declare: Callable[[TrainingData, Origin], ModelProblem],
        data: TrainingData,
        origin: Origin,
    ) -> ModelProblem:
        """The problem that is declared for the rows of positive weight, after the user's edit."""
        data = self._weighted(data).weighty()
        problem = declare(data, origin)
        if self.edit is not None:
            apply_edit(problem, self.edit, *data.as_given())
        origin.contents = Contents.of(problem)
        return problem


# The ways into an estimator for the package's own code, which keep the public classes small.


def problem_of(model: Model, data: TrainingData, origin: Origin) -> ModelProblem:
    return model._problem(data, origin)  # noqa: SLF001


def fitted_blocks_of(model: Model) -> tuple[type[FittedBlock[Any]], ...]:
    return model._fitted_blocks  # noqa: SLF001


def fitted_predictor(model: Model) -> FittedPredictor:
    check_is_fitted(model)
    return model._predictor()  # noqa: SLF001


def rows_of(model: Model, X: Table) -> Floats:
    """Raw rows for a fitted model, checked."""
    schema = fitted_predictor(model).schema
    X, (_, d) = as_matrix(X)
    if d != model.n_features_in_ and (only_counts(schema.names) or column_names(X) is None):
        raise ValueError(
            f"X has {d} features, but {type(model).__name__} is expecting "
            f"{model.n_features_in_} features as input."
        )
    return schema.read(X)


def linear_predictor(model: Model, X: Table) -> Floats:
    return fitted_predictor(model).at_raw(rows_of(model, X))


def solve_for(model: Model, problem: ModelProblem, **defaults: Any) -> None:
    """Solve with the model's solver and options."""
    if not isinstance(model.solver_options, Mapping | None):
        raise ValueError(f"solver_options must be a dict, got {model.solver_options!r}.")
    problem.solve(model.solver, **{**defaults, **(model.solver_options or {})})


def _fitted_attributes(model: Model) -> dict[str, Any]:
    named = vars(model).items()
    return {name: value for name, value in named if name.endswith("_") and not name.endswith("__")}


def _forget(model: Model) -> Model:
    for name in _fitted_attributes(model):
        delattr(model, name)
    return model

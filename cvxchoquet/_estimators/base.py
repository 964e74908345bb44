"""What all estimators share: fitting a declared problem, and reading the result."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from cvxchoquet._estimators.blocks.base import FittedBlock
from cvxchoquet._estimators.composition import (
    Edit,
    apply_edit,
)
from cvxchoquet._estimators.explaining.explanation import Explanation
from cvxchoquet._estimators.explaining.rows import as_given, read_some_rows, row_labels, typical_row
from cvxchoquet._estimators.explaining.summary import Fit, summarize
from cvxchoquet._estimators.explaining.values import shapley_values
from cvxchoquet._estimators.model_problem import ModelProblem, Origin
from cvxchoquet._estimators.predictor import FittedPredictor
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._estimators.unsaved import refuse_unsaved
from cvxchoquet._input.names import column_names, only_counts
from cvxchoquet._input.tables import as_matrix
from cvxchoquet._input.types import Floats, Ints, Table
from cvxchoquet._modeling.losses.base import Loss
from cvxchoquet._solving.problem import Contents
from cvxchoquet._solving.report import Report


class Output(NamedTuple):
    """The name of the predictor's sum; and that of `sign` times it, which the model reports."""

    name: str
    reported: str
    sign: int


class Model(BaseEstimator, ABC):  # type: ignore[misc]
    """A fitted sum of blocks. No CVXPY object is kept, as they do not pickle."""

    solver: str
    solver_options: Mapping[str, Any] | None
    verbose: bool

    report_: Report

    # Defaults for the pickles that lack them.
    edit: Edit | None = None
    _link_: Loss | None = None
    _typical_row_: Floats | None = None
    _held_signs_: Mapping[str, Ints] = MappingProxyType({})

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

    def linear_predictor(self, X: Table) -> Floats:
        """The model's sum before any link, to which `explain` adds up.

        For two classes it is the logit of ``classes_[1]``, and for more that of a grade above
        the worst.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)
            Raw rows. DataFrames are matched by column name.

        Returns
        -------
        ndarray of shape (n,)
        """
        return sum_of_blocks(self, X) * self._output().sign

    def explain(self, X: Table, background: Table = None) -> Explanation:
        """Each column's exact Shapley value in each row's prediction.

        The values add up to `linear_predictor`, less its mean over the background. Covariates,
        biases and gaps are included.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d), or one row
        background : one or more raw rows, optional
            Absent columns take these rows' values, averaged. By default one typical row:
            the medians and modes of the training data.

        Returns
        -------
        Explanation
        """
        predictor, output = fitted_predictor(self), self._output()
        schema, rows = predictor.schema, read_some_rows(predictor.schema, X, "X")
        if background is not None:
            others = read_some_rows(schema, background, "background")
        elif self._typical_row_ is not None:
            others = self._typical_row_[None]
        else:
            raise ValueError(
                "This model is from a file or pickle of an earlier format, which has no typical "
                "row. Pass background, such as the training rows."
            )
        values, base = shapley_values(predictor, rows, others)
        return Explanation(
            output.sign * values + 0.0,  # without -0.0
            np.full(len(rows), output.sign * base),
            as_given(schema, X, rows),
            list(schema.names),
            output.reported,
            row_labels(X),
        )

    def summary(self, X: Table = None) -> str:
        """The features, interactions, constraints and solve, on one page.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d), optional
            The rows on which importances and interactions are measured, such as the training
            rows. Without them there are only a capacity's own indices, if the model has one.

        Returns
        -------
        str
            To print. A notebook shows it as HTML, which its ``to_html()`` gives.
        """
        predictor, (output, explained, _) = fitted_predictor(self), self._output()
        fit = Fit(self, predictor, output, explained, self._typical_row_, self._held_signs_)
        return summarize(fit, X)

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

    def _output(self) -> Output:
        name = "prediction" if self._link_ is None else "linear predictor"
        return Output(name, name, 1)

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
        if not origin.rough:
            given = data.weighty()  # class weights do not make a row more typical
            origin.attributes["_typical_row_"] = typical_row(
                given.schema, given.rows, given.weights
            )
        data = origin.data = self._weighted(data).weighty()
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
    if not isinstance(model, Model):
        advice = " Pass its last step, and rows as that gets them." * hasattr(model, "steps")
        raise TypeError(f"Expected an estimator of cvxchoquet, got {type(model).__name__}.{advice}")
    check_is_fitted(model)
    return model._predictor()  # noqa: SLF001


def output_of(model: Model) -> Output:
    return model._output()  # noqa: SLF001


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


def sum_of_blocks(model: Model, X: Table) -> Floats:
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

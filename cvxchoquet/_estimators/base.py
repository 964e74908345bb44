"""What all estimators share: fitting a declared problem, and reading the result."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from cvxchoquet._capacity.attribution import shapley_contributions
from cvxchoquet._capacity.basis import resolve_k
from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.limits import check_learned
from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._estimators.composition import Penalty, Statements
from cvxchoquet._estimators.coverage import Coverage
from cvxchoquet._estimators.levels import Bands
from cvxchoquet._estimators.model_problem import ModelProblem
from cvxchoquet._estimators.scaling import Scaler, fit_scaler, resolve_directions
from cvxchoquet._estimators.training import TrainingData, read_training
from cvxchoquet._estimators.unsaved import refuse_unsaved
from cvxchoquet._input.arguments import check_count
from cvxchoquet._input.frames import is_frame
from cvxchoquet._input.tables import as_matrix, read_rows
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._solving.report import Report

_BLOCK_ROWS = 2**16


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
        refuse_unsaved(self.get_params(deep=False))
        self._forget()
        try:
            self._fit(read_training(X, y, sample_weight, is_classifier(self)))
        except BaseException:
            self._forget()
            raise
        return self

    def problem(self, X: Table, y: Table, sample_weight: Table = None) -> ModelProblem:
        """The problem that `fit` would solve, open for editing. The estimator is not changed.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        Problem
            With `capacity`, `variables` and `prediction`, and the terms ``"loss"``,
            ``"ridge"`` and, if there is one, ``"penalty"``.
        """
        refuse_unsaved(self.get_params(deep=False))
        return self._declare(read_training(X, y, sample_weight, is_classifier(self)))

    def contributions(self, X: Table, baseline: Table = None) -> Floats:
        """Each criterion's exact Shapley contribution to each row's prediction.

        A row's contributions add up to its prediction (the logit, for the classifier),
        less the integral at the baseline, less the row's bias.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)
        baseline : one raw row, optional
            Where absent criteria sit. By default at 0 on the common scale: the mean for
            ``scaling="standard"``, the worst end for ``"minmax"`` and ``"quantile"``.

        Returns
        -------
        ndarray of shape (n, d)
            Columns in the order of ``capacity_.criteria``.
        """
        inputs = self._inputs(X)
        origin = np.zeros(inputs.shape[1]) if baseline is None else self.scaler_.transform(baseline)
        if origin.size != inputs.shape[1]:
            raise ValueError(f"baseline must be one row, got shape {origin.shape}.")
        bands = self._bands()
        parts = zip(
            self.level_capacities_, bands.clip(inputs), bands.clip(origin.ravel()), strict=True
        )
        return np.asarray(self._gain() * sum(shapley_contributions(*part) for part in parts))

    def coverage(self, X: Table) -> Coverage:
        """Which subsets these rows reach. The model keeps no rows: pass the training ones.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)

        Returns
        -------
        Coverage
        """
        inputs = self._inputs(X)
        return Coverage(self.scaler_, inputs)

    @abstractmethod
    def _declare(self, data: TrainingData) -> ModelProblem: ...

    @abstractmethod
    def _fit(self, data: TrainingData) -> None: ...

    def _bands(self) -> Bands:
        count = len(self.level_capacities_)
        return Bands(self.level_edges_, np.full(count, 1 / count))

    def _gain(self) -> float:
        """The factor from the integral to the output."""
        return 1.0

    def _inputs(self, X: Table) -> Floats:
        rows = self._rows(X)
        return self.scaler_.apply(rows)

    def _rows(self, X: Table) -> Floats:
        check_is_fitted(self)
        X, (_, d) = as_matrix(X)
        scaler = self.scaler_
        if d != self.n_features_in_ and (scaler.criteria.unnamed or not is_frame(X)):
            raise ValueError(
                f"X has {d} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return read_rows(X, scaler.criteria.names, categories=scaler.categories)

    def _output(self, X: Table) -> Floats:
        rows = self._rows(X)
        blocks = (rows[start : start + _BLOCK_ROWS] for start in range(0, len(rows), _BLOCK_ROWS))
        return np.concatenate([self._scaled_output(self.scaler_.apply(block)) for block in blocks])

    def _scaled_output(self, inputs: Floats) -> Floats:
        return np.asarray(self._integrals(inputs) + self._bias(inputs))

    def _integrals(self, inputs: Floats) -> Floats:
        parts = zip(self.level_capacities_, self._bands().clip(inputs), strict=True)
        integral = sum(coordinates_of(capacity).integral(clipped) for capacity, clipped in parts)
        return np.asarray(self._gain() * integral)

    def _bias(self, inputs: Floats) -> Any:
        return getattr(self, "intercept_", 0.0)

    def _fitted_names(self) -> list[str]:
        return [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]

    def _forget(self) -> None:
        for name in self._fitted_names():
            delattr(self, name)

    def _describe_features(self, scaler: Scaler) -> None:
        names = scaler.criteria.names
        self.scaler_, self.directions_ = scaler, scaler.directions.copy()
        self.n_features_in_ = len(names)
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)


class DeclaredModel(ChoquetModel):
    """A model with given k and alpha, and so with one problem."""

    k: int | None
    alpha: float
    _default_direction: ClassVar[int | str] = 1

    def _fit(self, data: TrainingData) -> None:
        problem = self._declare(data)
        self._adopt(problem, self._solve(problem), data)

    def _solve(self, problem: ModelProblem, **more: Any) -> Report:
        if not isinstance(self.solver_options, Mapping | None):
            raise ValueError(f"solver_options must be a dict, got {self.solver_options!r}.")
        return problem.solve(
            self.solver, **{"verbose": self.verbose, **more, **(self.solver_options or {})}
        )

    def _adopt(self, problem: ModelProblem, report: Report, data: TrainingData) -> None:
        """Take the fitted attributes from a solved problem."""
        self._describe_features(problem._scaler)
        self.capacity_ = coordinates_of(problem.capacity).solved()
        self.level_capacities_ = [level.solved() for level in problem._levels]
        self.level_edges_ = problem._bands.edges
        self.report_ = report

    def _prepare(
        self, data: TrainingData, scaling: str | None, directions: Any, levels: int
    ) -> tuple[Scaler, Bands, Floats]:
        """Learn the common scale, and put the rows on it."""
        d = len(data.criteria)
        check_learned(d, resolve_k(self.k, d), check_count(levels, "levels"))
        signs = resolve_directions(
            directions, self._default_direction, data.criteria, data.rows, data.y, data.weights
        )
        scaler = fit_scaler(scaling, data.rows, data.weights, signs, data.criteria, data.categories)
        inputs = scaler.apply(data.rows)
        return scaler, Bands.fit(levels, inputs, data.weights), inputs

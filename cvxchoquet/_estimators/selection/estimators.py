"""Estimators that choose k, the number of bands and alpha by cross-validation."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.utils.parallel import Parallel

from cvxchoquet._capacity.basis import resolve_k
from cvxchoquet._capacity.limits import MAX_SEARCH_VALUES, bounded_list, count_subsets
from cvxchoquet._estimators.base import DeclaredEstimator, fitted_model, problem_of, solve_for
from cvxchoquet._estimators.integral.base import ScalingEstimator
from cvxchoquet._estimators.integral.classifier import (
    ChoquisticClassification,
    ChoquisticClassifier,
)
from cvxchoquet._estimators.integral.inputs import mean_variance
from cvxchoquet._estimators.integral.problems import Penalty, Statements
from cvxchoquet._estimators.integral.regressors import ChoquetRegression, ChoquetRegressor
from cvxchoquet._estimators.parameters import Check
from cvxchoquet._estimators.problem import Edit, FitContext, ModelProblem
from cvxchoquet._estimators.selection.folds import make_folds
from cvxchoquet._estimators.selection.scoring import FamilyScoring, ScorerScoring, Scoring
from cvxchoquet._estimators.selection.search import Grid, Search
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._fitted.model import SearchResults
from cvxchoquet._input.arguments import check_count, check_non_negative, is_collection
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._modeling.families.base import Family
from cvxchoquet._modeling.families.regression import RegressionFamily
from cvxchoquet._modeling.losses.built_in import LossLike

# A default alpha is weak if its relative value times the number of distinct rows is below this.
_WEAK_ALPHA_LIMIT = 2.0


class SearchEstimator(ScalingEstimator):
    """A hyperparameter search, followed by a fit of the best candidate to all rows."""

    ks: Iterable[int | None]
    levels: Iterable[int]
    alphas: Iterable[float] | None
    max_coefficients: int
    cv: Any
    scoring: Any
    n_jobs: int | None
    penalty_weights: Iterable[float] | None

    _plain_class: ClassVar[type[DeclaredEstimator]]
    _default_folds: ClassVar[int]
    _checks: ClassVar[dict[str, Check]] = {"max_coefficients": check_count}

    @property
    def cv_results_(self) -> dict[str, Any]:
        return self._results.table()

    @property
    def best_index_(self) -> int:
        return self._results.best_index

    @property
    def best_score_(self) -> float:
        return float(self._results.mean_test_score[self.best_index_])

    @property
    def best_params_(self) -> dict[str, Any]:
        """What the search chose, as arguments of the plain estimator."""
        return self._results.best_parameters()

    @property
    def k_(self) -> int:
        return int(self.best_params_["k"])

    @property
    def levels_(self) -> int:
        return int(self.best_params_["levels"])

    @property
    def alpha_(self) -> float:
        return float(self.best_params_["alpha"])

    @property
    def penalty_weight_(self) -> float:
        if "penalty_weight" not in self.best_params_:
            raise AttributeError("penalty_weight_ exists only after a search of penalty_weights.")
        return float(self.best_params_["penalty_weight"])

    def fit(self, X: Table, y: Table, sample_weight: Table = None, groups: Table = None) -> Self:
        """Search, and fit the winner to all rows. After an error the model is unfitted.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)
        y : array-like of shape (n,)
        sample_weight : array-like of shape (n,), optional
            Non-negative. A row is held out with all its weight, and with its copies.
        groups : array-like of shape (n,), optional
            A label for each row. Rows with one label are held out together.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight=sample_weight, groups=groups)

    def problem(
        self, X: Table, y: Table, sample_weight: Table = None, groups: Table = None
    ) -> ModelProblem:
        """Search, and give the winner's problem, open for editing. The estimator is not changed.

        Parameters
        ----------
        X, y, sample_weight, groups
            As in `fit`.

        Returns
        -------
        Problem
        """
        context = self._new_context()
        return self._problem(self._read(X, y, sample_weight).with_groups(groups), context)

    @property
    def _results(self) -> SearchResults:
        return cast(SearchResults, fitted_model(self).search)

    def _problem(self, data: TrainingData, context: FitContext) -> ModelProblem:
        family = self._family(self._weighted(data).drop_zero_weights())
        template = self._template(family)
        context.search = self._search(data, family, template)
        context.has_default_alphas = self.alphas is None
        return problem_of(template.set_params(**context.search.best_parameters()), data, context)

    def _solve(self, problem: ModelProblem) -> None:
        solve_for(self, problem)  # quietly: `verbose` applies only to the search

    def _search(
        self, data: TrainingData, family: Family, template: DeclaredEstimator
    ) -> SearchResults:
        grid = self._grid(data, family)
        closed_form = self._has_closed_form(data) and grid.alphas[0] > 0
        folds = None if closed_form else make_folds(self.cv, self._default_folds, data)
        scoring: Scoring = FamilyScoring(family.by_output()[0], self._weighted(data))
        if self.scoring is not None:
            scoring = ScorerScoring(self.scoring, data)
        with Parallel(self.n_jobs if folds else 1) as parallel:
            search = Search(template, data, grid, folds, scoring, parallel, bool(self.verbose))
            best = search.run(self.max_coefficients)
        tried = [grid.parameters(candidate) for candidate in search.scores]
        columns = {name: np.array([one[name] for one in tried]) for name in tried[0]}
        columns["mean_test_score"], columns["std_test_score"] = np.array(
            [*search.scores.values()]
        ).T
        return SearchResults(list(search.scores).index(best), **columns)

    def _grid(self, data: TrainingData, family: Family) -> Grid:
        ks = _ascending(self.ks, "ks", lambda k, _: resolve_k(k, len(data.schema.criteria)))
        levels = _ascending(self.levels, "levels", check_count)
        first = self._basis(data, ks[0], levels[0])
        sizes = {first.k: first.size}
        if self.interactions is None:
            sizes = {k: count_subsets(first.d, k) for k in ks}
        weights = []
        if self.penalty_weights is not None:
            weights = _ascending(self.penalty_weights, "penalty_weights", check_non_negative)
            if self.penalty is None:
                raise ValueError("penalty_weights is given, but there is no penalty to weigh.")
        if self.alphas is not None:
            alphas = np.array(_ascending(self.alphas, "alphas", check_non_negative))
            return Grid(sizes, levels, alphas, weights)
        data = data.drop_zero_weights()
        relative = self._relative_alphas(data)
        alphas = relative * self._alpha_unit(data) * family.relative_curvature()
        weak_alphas = int(np.sum(relative < _WEAK_ALPHA_LIMIT / (data.units.max() + 1)))
        return Grid(sizes, levels, alphas, weights, weak_alphas)

    def _template(self, family: Family) -> DeclaredEstimator:
        """The plain estimator, with the parameters that the search does not choose."""
        shared = self._plain_class().get_params().keys() - {"k", "alpha", "levels", "verbose"}
        parameters = {name: getattr(self, name) for name in shared}
        # Fix the loss on all rows. If it adapted to each fold, scores would not be comparable.
        if isinstance(family, RegressionFamily):
            parameters["loss"] = family.loss
        return self._plain_class(**parameters)

    def _alpha_unit(self, data: TrainingData) -> float:
        """The scale of the default alphas: the inputs' variance times a typical row weight."""
        variance = mean_variance(self._scale(data)[1], data.weights)
        # Round to a power of 10, so that small integer weights give the same grid as repeated rows.
        weight = data.row_weights.sum() / data.exposure_unit / (data.units.max() + 1)
        return variance * data.exposure_unit * 10.0 ** math.floor(math.log10(2 * weight))

    def _relative_alphas(self, data: TrainingData) -> Floats:
        return np.logspace(-3, 3, 7)

    def _has_closed_form(self, data: TrainingData) -> bool:
        """Whether the search can score by closed-form leave-one-out."""
        return False


class ChoquetRegressorCV(ChoquetRegression, SearchEstimator):
    """`ChoquetRegressor` with `k`, `levels` and `alpha` chosen from the training data.

    The search starts from the smallest model and raises `k` or `levels`, whichever helps
    more, while the score improves; the first step must gain more than chance explains. With the
    squared loss, and without constraints, a penalty, `edit`, `cv`, `scoring` or groups, it scores
    by closed-form leave-one-out.

    Parameters
    ----------
    ks : sequence of int or None, default=(1, 2, 3, 4)
    interactions : list of tuples of names, optional
        In place of `ks`: every candidate has mass on these subsets and their subsets alone.
    levels : sequence of int, default=(1, 8)
    alphas : sequence of float, optional
        By default a logarithmic grid, times the variance of the scaled inputs and the loss's
        curvature. A `QuantileLoss` is then calibrated to its quantile on new rows.
    penalty_weights : sequence of float, optional
        The values of `penalty_weight` to choose from. All are tried for each `k` and `levels`.
    max_coefficients : int, default=1000
        Do not grow the model beyond this size.
    cv : int, splitter or list of splits, optional
        By default leave-one-out where it has a closed form, and otherwise 5 folds.
        A count of folds is shuffled with a fixed seed.
    scoring : str or callable, optional
        A scikit-learn scorer. By default the negated mean of `loss` over the held-out rows.
    n_jobs : int, optional
        The number of folds that joblib fits at once.
    verbose : bool, default=False
        Show a progress bar for each candidate.
    bias, scaling, directions, covariates, missing, exposure, offset, loss, penalty, \
penalty_weight, constraints, edit, solver, solver_options
        As in `ChoquetRegressor`. `edit` is applied in each fold, to that fold's training rows.

    Attributes
    ----------
    k_, levels_ : int
    alpha_ : float
    best_params_ : dict
        ``k``, ``levels``, ``alpha`` and, with `penalty_weights`, ``penalty_weight``.
    cv_results_ : dict of arrays
        Those parameters, ``mean_test_score`` and ``std_test_score`` of each candidate that was
        scored. A larger model may have scored better than the winner, but not by enough.
    best_index_ : int
    best_score_ : float
    capacity_, intercept_, bias_, level_capacities_, level_edges_, scaler_, directions_, report_
        Those of the final fit on all rows, like all others of `ChoquetRegressor`.
    """

    _plain_class = ChoquetRegressor
    _default_folds = 5

    def __init__(
        self,
        *,
        ks: Iterable[int | None] = (1, 2, 3, 4),
        interactions: Iterable[Iterable[Hashable]] | None = None,
        levels: Iterable[int] = (1, 8),
        alphas: Iterable[float] | None = None,
        penalty_weights: Iterable[float] | None = None,
        max_coefficients: int = 1000,
        cv: Any = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        bias: str | None = "single",
        scaling: str | None = "standard",
        directions: Any = 1,
        covariates: Iterable[Hashable] | None = None,
        missing: str = "error",
        exposure: Hashable = None,
        offset: Hashable = None,
        loss: LossLike = "squared",
        penalty: Penalty | None = None,
        penalty_weight: float = 1.0,
        constraints: Statements = None,
        edit: Edit | None = None,
        solver: str = "CLARABEL",
        solver_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.ks = ks
        self.interactions = interactions
        self.levels = levels
        self.alphas = alphas
        self.penalty_weights = penalty_weights
        self.max_coefficients = max_coefficients
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.bias = bias
        self.scaling = scaling
        self.directions = directions
        self.covariates = covariates
        self.missing = missing
        self.exposure = exposure
        self.offset = offset
        self.loss = loss
        self.penalty = penalty
        self.penalty_weight = penalty_weight
        self.constraints = constraints
        self.edit = edit
        self.solver = solver
        self.solver_options = solver_options

    def _relative_alphas(self, data: TrainingData) -> Floats:
        return np.logspace(-3, 4, 22) if self._has_closed_form(data) else np.logspace(-2, 4, 7)

    def _has_closed_form(self, data: TrainingData) -> bool:
        plain = self.cv is None and self.scoring is None and self.penalty is None
        plain = plain and data.groups is None
        return plain and self.loss == "squared" and not self.constraints and self.edit is None


class ChoquisticClassifierCV(ChoquisticClassification, SearchEstimator):
    """`ChoquisticClassifier` with `k`, `levels` and `alpha` chosen from the training data.

    The search starts from the smallest model and raises `k` or `levels`, whichever helps
    more, while the cross-validated score improves; the first step must gain more than chance
    explains.

    Parameters
    ----------
    ks : sequence of int or None, default=(1, 2, 3, 4)
    interactions : list of tuples of names, optional
        In place of `ks`: every candidate has mass on these subsets and their subsets alone.
    levels : sequence of int, default=(1, 3)
    alphas : sequence of float, optional
        By default a logarithmic grid, times the variance of the scaled inputs.
    penalty_weights : sequence of float, optional
        The values of `penalty_weight` to choose from. All are tried for each `k` and `levels`.
    max_coefficients : int, default=500
        Do not grow the model beyond this size.
    cv : int, splitter or list of splits, optional
        By default 4 stratified folds. A count of folds is shuffled with a fixed seed.
    scoring : str or callable, optional
        A scikit-learn scorer. By default the negated log loss.
    n_jobs : int, optional
        The number of folds that joblib fits at once.
    verbose : bool, default=False
        Show a progress bar for each candidate.
    scaling, directions, ordered, covariates, missing, offset, class_weight, bounded_threshold, \
penalty, penalty_weight, constraints, edit, solver, solver_options
        As in `ChoquisticClassifier`. `edit` is applied in each fold, to that fold's training rows.

    Attributes
    ----------
    k_, levels_ : int
    alpha_ : float
    best_params_ : dict
        ``k``, ``levels``, ``alpha`` and, with `penalty_weights`, ``penalty_weight``.
    cv_results_ : dict of arrays
        Those parameters, ``mean_test_score`` and ``std_test_score`` of each candidate that was
        scored. A larger model may have scored better than the winner, but not by enough.
    best_index_ : int
    best_score_ : float
    capacity_, precision_, thresholds_, classes_, grades_, level_capacities_, level_edges_, report_
        Those of the final fit on all rows, like all others of `ChoquisticClassifier`.
    """

    _plain_class = ChoquisticClassifier
    _default_folds = 4

    def __init__(
        self,
        *,
        ks: Iterable[int | None] = (1, 2, 3, 4),
        interactions: Iterable[Iterable[Hashable]] | None = None,
        levels: Iterable[int] = (1, 3),
        alphas: Iterable[float] | None = None,
        penalty_weights: Iterable[float] | None = None,
        max_coefficients: int = 500,
        cv: Any = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        scaling: str | None = "quantile",
        directions: Any = "auto",
        ordered: bool | Iterable[Hashable] = False,
        covariates: Iterable[Hashable] | None = None,
        missing: str = "error",
        offset: Hashable = None,
        class_weight: str | Mapping[Any, float] | None = None,
        bounded_threshold: bool = False,
        penalty: Penalty | None = None,
        penalty_weight: float = 1.0,
        constraints: Statements = None,
        edit: Edit | None = None,
        solver: str = "CLARABEL",
        solver_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.ks = ks
        self.interactions = interactions
        self.levels = levels
        self.alphas = alphas
        self.penalty_weights = penalty_weights
        self.max_coefficients = max_coefficients
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.scaling = scaling
        self.directions = directions
        self.ordered = ordered
        self.covariates = covariates
        self.missing = missing
        self.offset = offset
        self.class_weight = class_weight
        self.bounded_threshold = bounded_threshold
        self.penalty = penalty
        self.penalty_weight = penalty_weight
        self.constraints = constraints
        self.edit = edit
        self.solver = solver
        self.solver_options = solver_options


def _ascending(values: Any, name: str, check: Callable[[Any, str], Any]) -> list[Any]:
    values = bounded_list(values, MAX_SEARCH_VALUES, name) if is_collection(values) else [values]
    grid = sorted({check(value, name) for value in values})
    if not grid:
        raise ValueError(f"{name} is empty: at least one value is needed.")
    return grid

"""`ChoquetRegressor` and `FuzzyMeasureRegressor`."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from cvxchoquet._estimators.base import DeclaredEstimator
from cvxchoquet._estimators.integral.bands import Bands
from cvxchoquet._estimators.integral.base import IntegralEstimator, ScalingEstimator, integral_of
from cvxchoquet._estimators.integral.collinearity import training_inputs
from cvxchoquet._estimators.integral.inputs import fit_scaling
from cvxchoquet._estimators.integral.problems import (
    IntegralProblem,
    Penalty,
    Statements,
    with_constraints_and_penalties,
)
from cvxchoquet._estimators.integral.variables import IntegralVariable
from cvxchoquet._estimators.parameters import Check, check_alpha, is_auto, one_of
from cvxchoquet._estimators.predictor import InterceptVariable, Predictor
from cvxchoquet._estimators.problem import Edit, FitContext
from cvxchoquet._estimators.regression import Regression, calibrated
from cvxchoquet._estimators.training import TrainingData, read_training
from cvxchoquet._fitted.scaling import Scaler
from cvxchoquet._input.arguments import check_count
from cvxchoquet._input.names import Names
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._modeling.constraints import monotone
from cvxchoquet._modeling.families.base import Family
from cvxchoquet._modeling.losses.built_in import LossLike


class ChoquetRegression(Regression, ScalingEstimator):
    """The common base of `ChoquetRegressor` and `ChoquetRegressorCV`."""

    bias: str | None

    _checks: ClassVar[dict[str, Check]] = {"bias": one_of("single", "max", "chain", None)}

    @property
    def bias_(self) -> Floats:
        bias = integral_of(self).bias
        return np.zeros(0) if bias is None else bias.deviations.copy()


class ChoquetRegressor(ChoquetRegression, DeclaredEstimator):
    """Choquet integral ridge regression: a bias plus the integral under any set function.

    Parameters
    ----------
    k : int or None, default=2
        The size of the largest interactions. None is the full model.
    interactions : list of tuples of names, optional
        In place of `k`, which is then not used: only the single criteria, these subsets and
        their subsets carry Möbius mass. Positions, if X has no names.
    alpha : float or "auto", default="auto"
        The weight of `ridge`. It is d! times the ridge paper's lambda. ``"auto"`` is 1 under the
        squared loss, and follows the curvature of any other, so that the unit of y does not
        matter. It also corrects a `QuantileLoss`, so that its coverage holds on new rows.
    levels : int, default=1
        Cut the common scale into this many bands, each with a capacity of its own.
    bias : {"single", "max", "chain", None}, default="single"
        ``"single"`` is one intercept, and None is no intercept. ``"max"`` adds a deviation for the
        criterion with the largest input, and ``"chain"`` one for each level set of the row. Both
        jump where inputs cross, so they are never monotone, and ``"chain"`` overfits on few rows.
    scaling : {"standard", "minmax", "quantile", None}, default="standard"
        How features are put on a common scale, after the directions.
    directions : 1, -1, "auto", sequence or mapping by name, default=1
        -1 flips a criterion, and ``"auto"`` takes the signs of a joint linear model on ranks.
        Directions only orient the criteria, and **enforce nothing**: for predictions that never
        move against them, pass ``constraints=[cvxchoquet.monotone]``.
    covariates : list of names, optional
        Columns that are not criteria, but enter linearly beside the integral; positions, if X has
        no names. Text and unordered categories get an effect for each level. `alpha` shrinks
        these effects as it does the criteria's.
    missing : {"error", "learn"}, default="error"
        With ``"learn"``, a missing number counts as its column's training median and adds an
        offset of its own, and a missing category of a covariate is one more level.
    exposure : name, optional
        A column of X, such as the days insured, that is then no feature. The model fits y divided
        by it, with it as a weight, and `predict` gives that rate times the exposure.
    offset : name, optional
        A column of X that is added to `linear_predictor` as it is.
    loss : {"squared", "absolute", "poisson", "gamma"}, Loss or callable, default="squared"
        A `Loss`, such as ``TweedieLoss(1.5)`` or your own, or a function that maps the
        residuals, y less the prediction, to one loss per row.
    penalty : callable, optional
        A function of `mu` that returns a convex expression.
    penalty_weight : float, default=1.0
    constraints : list of callables, or mapping from names to them, optional
        Each maps `mu` to one or several constraints.
    edit : callable, optional
        A function ``(problem, X, y)`` that changes the declared problem in place before each
        solve. X and y are that fit's rows of positive weight, in the types that were given.
    solver : str, default="CLARABEL"
    solver_options : dict, optional
        Keyword arguments of `Problem.solve`.
    verbose : bool, default=False
        Print progress.

    Attributes
    ----------
    capacity_ : Capacity
        With several bands, their average, weighted by their shares of the training inputs.
    intercept_ : float
    bias_ : ndarray
        Deviations from the intercept: one per criterion for ``"max"``, one per subset in
        cardinality order for ``"chain"``, and otherwise none.
    covariate_effects_ : dict
        For a numeric covariate, its slope in raw units, counted from its training mean. For a
        categorical one, {level: effect}, with None for missing. An unseen level has the average.
    missing_effects_ : dict
        The offset of each numeric column that had missing values in training.
    level_capacities_ : list of Capacity
    level_edges_ : ndarray
        The bands' edges on the common scale, from -inf to inf.
    scaler_ : object
        ``scaler_.transform(X)`` gives the integral's inputs, directions included.
    directions_ : ndarray
    report_ : Report
    """

    _checks: ClassVar[dict[str, Check]] = {"alpha": check_alpha, "levels": check_count}

    def __init__(
        self,
        *,
        k: int | None = 2,
        interactions: Iterable[Iterable[Hashable]] | None = None,
        alpha: float | str = "auto",
        levels: int = 1,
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
        verbose: bool = False,
    ) -> None:
        self.k = k
        self.interactions = interactions
        self.alpha = alpha
        self.levels = levels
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
        self.verbose = verbose

    def _declare(self, data: TrainingData, context: FitContext) -> IntegralProblem:
        return self._declare_with(data, context, self._family(data))

    def _declare_with(
        self, data: TrainingData, context: FitContext, family: Family
    ) -> IntegralProblem:
        basis, has_intercept = self._basis(data, self.k, self.levels), self.bias is not None
        scaler, inputs, linear_blocks = self._scale(data, has_intercept)
        bands = Bands.fit(self.levels, inputs, data.weights, self.scaling == "quantile")
        integral = IntegralVariable(scaler, inputs, basis, bands, self.bias)
        blocks = [integral, InterceptVariable(has_intercept), *linear_blocks]
        is_default = context.has_default_alphas or is_auto(self.alpha)
        if has_intercept and is_default and not context.is_for_scoring:
            unknowns = sum(variable.size for block in blocks for variable in block.unknowns)
            family = calibrated(self, family, unknowns, data, self._declare_with)
        problem = IntegralProblem(Predictor(data.schema, blocks, family), data, context)
        return with_constraints_and_penalties(problem, self, {})


class FuzzyMeasureRegressor(Regression, IntegralEstimator, DeclaredEstimator):
    """The Choquet integral of the inputs as given, under a monotone, normalized capacity.

    Predictions lie between a row's smallest and largest input, so the features and y must
    share one scale, as the scores of sources to be fused do.

    Parameters
    ----------
    k : int or None, default=2
        The size of the largest interactions. None is the full model.
    interactions : list of tuples of names, optional
        In place of `k`, which is then not used: only the single criteria, these subsets and
        their subsets carry Möbius mass. Positions, if X has no names.
    alpha : float or "auto", default=0.0
        The weight of `ridge`, which pulls towards the plain mean. See `ChoquetRegressor`.
    loss : {"squared", "absolute", "poisson", "gamma"}, Loss or callable, default="squared"
        A `Loss`, such as ``TweedieLoss(1.5)`` or your own, or a function that maps the
        residuals, y less the prediction, to one loss per row.
    penalty : callable, optional
        A function of `mu` that returns a convex expression.
    penalty_weight : float, default=1.0
    constraints : list of callables, or mapping from names to them, optional
        Each maps `mu` to one or several constraints. An entry named ``"monotone"`` or
        ``"normalized"`` replaces that built-in constraint, or removes it if the entry is None.
    edit : callable, optional
        A function ``(problem, X, y)`` that changes the declared problem in place before each
        solve. X and y are that fit's rows of positive weight, in the types that were given.
    solver : str, default="CLARABEL"
    solver_options : dict, optional
        Keyword arguments of `Problem.solve`.
    verbose : bool, default=False
        Print progress.

    Attributes
    ----------
    capacity_ : Capacity
    report_ : Report
    """

    _checks: ClassVar[dict[str, Check]] = {"alpha": check_alpha}

    def __init__(
        self,
        *,
        k: int | None = 2,
        interactions: Iterable[Iterable[Hashable]] | None = None,
        alpha: float | str = 0.0,
        loss: LossLike = "squared",
        penalty: Penalty | None = None,
        penalty_weight: float = 1.0,
        constraints: Statements = None,
        edit: Edit | None = None,
        solver: str = "CLARABEL",
        solver_options: Mapping[str, Any] | None = None,
        verbose: bool = False,
    ) -> None:
        self.k = k
        self.interactions = interactions
        self.alpha = alpha
        self.loss = loss
        self.penalty = penalty
        self.penalty_weight = penalty_weight
        self.constraints = constraints
        self.edit = edit
        self.solver = solver
        self.solver_options = solver_options
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # it cannot leave the range of its inputs
        return tags

    def _read(self, X: Table, y: Table, sample_weight: Table) -> TrainingData:
        def schema_of(table: Table, names: Names) -> Schema:
            return Schema.of(table, dict.fromkeys(names, "criterion"), missing=None)

        return read_training(X, y, sample_weight, schema_of, ordered=None)

    def _declare(self, data: TrainingData, context: FitContext) -> IntegralProblem:
        family, basis = self._family(data), self._basis(data, self.k, levels=1)
        identity = fit_scaling(None, data.rows, None, np.ones(basis.d, np.int64))
        scaler, inputs = Scaler(data.schema, identity), training_inputs(identity, data.rows)
        integral = IntegralVariable(scaler, inputs, basis, Bands.single())
        problem = IntegralProblem(Predictor(data.schema, [integral], family), data, context)
        built_in = {"monotone": monotone, "normalized": lambda mu: mu.total == 1}
        return with_constraints_and_penalties(problem, self, built_in)

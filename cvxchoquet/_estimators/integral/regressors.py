"""The two regression models."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from cvxchoquet._estimators.blocks.base import Block, FittedBlock
from cvxchoquet._estimators.blocks.bias import Bias, FittedBias
from cvxchoquet._estimators.blocks.covariates import FittedCovariates
from cvxchoquet._estimators.blocks.gaps import FittedGaps
from cvxchoquet._estimators.blocks.integral import FittedIntegral, Integral
from cvxchoquet._estimators.blocks.intercept import FittedIntercept, Intercept
from cvxchoquet._estimators.composition import Edit, Penalty, Statements, is_auto
from cvxchoquet._estimators.data_term import DataTerm
from cvxchoquet._estimators.integral.bands import Bands
from cvxchoquet._estimators.integral.base import ChoquetModel, DeclaredModel
from cvxchoquet._estimators.integral.problems import IntegralProblem
from cvxchoquet._estimators.integral_predictor import IntegralPredictor
from cvxchoquet._estimators.model_problem import Origin
from cvxchoquet._estimators.quantiles import quantile_margin
from cvxchoquet._estimators.regression import Regression
from cvxchoquet._estimators.scaled_rows import ScaledRows
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._modeling.constraints import monotone
from cvxchoquet._modeling.losses.base import Loss, link_of, loss_term
from cvxchoquet._modeling.losses.built_in import LossLike


class IntegralRegression(Regression, ChoquetModel):
    _fitted_blocks: ClassVar[tuple[type[FittedBlock[Any]], ...]] = (
        FittedIntegral,
        FittedIntercept,
        FittedBias,
        FittedCovariates,
        FittedGaps,
    )

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "bias_" in state and "_bias_model_" not in state:  # a pickle of an earlier release
            state = state | FittedBias.of_size(state["bias_"], state["n_features_in_"]).attributes()
        super().__setstate__(state)


class ChoquetRegressor(IntegralRegression, DeclaredModel):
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
        matter. It also makes a `QuantileLoss` cover new rows as often as its level says.
    levels : int, default=1
        Cut the common scale into this many bands, each with a capacity of its own.
    bias : {"single", "max", "chain", None}, default="single"
        One intercept; also a deviation for the largest input; also one for each level set
        of the row; or nothing. ``"max"`` and ``"chain"`` jump where inputs cross, so they are
        never monotone, and ``"chain"`` overfits on few rows.
    scaling : {"standard", "minmax", "quantile", None}, default="standard"
        How features are put on a common scale, after the directions.
    directions : 1, -1, "auto", sequence or mapping by name, default=1
        -1 flips a criterion, and ``"auto"`` takes the signs of a joint linear model on ranks.
        Directions only orient the criteria, and **enforce nothing**: for predictions that never
        move against them, pass ``constraints=[cvxchoquet.monotone]``.
    covariates : list of names, optional
        Columns that are no criteria, and enter linearly beside the integral; positions, if X has
        no names. Text and unordered categories get an effect for each level. `alpha` shrinks
        these effects as it does the criteria's.
    missing : {"error", "learn"}, default="error"
        With ``"learn"``, a missing number counts as its column's training median and adds an
        offset of its own, and a gap in a categorical covariate is one more level.
    loss : {"squared", "absolute", "poisson"}, Loss or callable, default="squared"
        A `Loss`, such as ``HuberLoss(delta)`` or your own, or a function that maps the
        residuals, y less the prediction, to one loss a row.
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
        With several levels, their average, each by its share of the training inputs.
    intercept_ : float
    bias_ : ndarray
        Deviations from the intercept: one a criterion for ``"max"``, one a subset in
        cardinality order for ``"chain"``, and otherwise none.
    covariate_effects_ : dict
        For a numeric covariate, its slope in raw units, counted from its training mean. For a
        categorical one, {level: effect}, with None for a gap. An unseen level has the average.
    missing_effects_ : dict
        The offset of each numeric column that had gaps in training.
    level_capacities_ : list of Capacity
    level_edges_ : ndarray
        The bands' edges on the common scale, from -inf to inf.
    scaler_ : object
        ``scaler_.transform(X)`` gives the integral's inputs, directions included.
    directions_ : ndarray
    report_ : Report
    """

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
        self.loss = loss
        self.penalty = penalty
        self.penalty_weight = penalty_weight
        self.constraints = constraints
        self.edit = edit
        self.solver = solver
        self.solver_options = solver_options
        self.verbose = verbose

    def _declare(self, data: TrainingData, origin: Origin) -> IntegralProblem:
        loss = self._loss(data)
        intercept, bias = Intercept(self.bias is not None), Bias(self.bias, len(data.criteria))
        basis = self._basis(data, self.k, self.levels)
        features = self._features(data, self.scaling, self.directions, self.bias is not None)
        rows = features.rows
        integral = Integral(data.criteria, basis, Bands.fit(self.levels, rows, data.weights))
        others: list[Block[ScaledRows]] = [intercept, bias, *features.blocks]
        predictor = IntegralPredictor(rows.scaler, integral, others, link_of(loss))
        margin = 0.0
        if intercept.unknowns and not origin.rough and (origin.is_searched or is_auto(self.alpha)):
            unknowns = sum(variable.size for variable in predictor.unknowns)
            margin = quantile_margin(self, loss, unknowns, data, self._declare)
        term = _data_term(loss, predictor, rows, replace(data, y=data.y + margin))
        return self._compose(IntegralProblem(predictor, term, origin), predictor, term, {})


class FuzzyMeasureRegressor(IntegralRegression, DeclaredModel):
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
    loss : {"squared", "absolute", "poisson"}, Loss or callable, default="squared"
        A `Loss`, such as ``HuberLoss(delta)`` or your own, or a function that maps the
        residuals, y less the prediction, to one loss a row.
    penalty : callable, optional
        A function of `mu` that returns a convex expression.
    penalty_weight : float, default=1.0
    constraints : list of callables, or mapping from names to them, optional
        Each maps `mu` to one or several constraints. They are merged over the built-in
        ``"monotone"`` and ``"normalized"``: those names swap, or with None drop.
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

    _fitted_blocks = (FittedIntegral,)
    _takes_missing = False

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

    def _declare(self, data: TrainingData, origin: Origin) -> IntegralProblem:
        loss = self._loss(data)
        basis = self._basis(data, self.k, levels=1)
        rows = self._features(data, scaling=None, directions=1).rows
        integral = Integral(data.criteria, basis, Bands.single())
        predictor = IntegralPredictor(rows.scaler, integral, link=link_of(loss))
        term = _data_term(loss, predictor, rows, data)
        built_in = {"monotone": monotone, "normalized": lambda mu: mu.total == 1}
        return self._compose(IntegralProblem(predictor, term, origin), predictor, term, built_in)


def _data_term(
    loss: Loss, predictor: IntegralPredictor, rows: ScaledRows, data: TrainingData
) -> DataTerm[ScaledRows]:
    return DataTerm(loss_term(loss, predictor.at(rows), data.y, data.weights), rows, data.weights)

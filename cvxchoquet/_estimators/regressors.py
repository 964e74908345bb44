"""The two regression models."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._estimators.base import ChoquetModel, DeclaredModel
from cvxchoquet._estimators.blocks.bias import bias_design, bias_size
from cvxchoquet._estimators.composition import Penalty, Statements, add_constraints, add_penalties
from cvxchoquet._estimators.model_problem import ModelProblem
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._modeling.constraints import monotone
from cvxchoquet._modeling.losses.base import loss_term
from cvxchoquet._modeling.losses.built_in import LossLike, as_loss
from cvxchoquet._solving.report import Report


class Regression(RegressorMixin, ChoquetModel):  # type: ignore[misc]
    """Prediction for the regressors."""

    def predict(self, X: Table) -> Floats:
        """The bias plus the integral of each row.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)
            Raw rows. DataFrames are matched by column name.

        Returns
        -------
        ndarray of shape (n,)
        """
        return self._output(X)

    def _bias(self, inputs: Floats) -> Any:
        deviations = getattr(self, "bias_", np.zeros(0))
        if not deviations.size:
            return super()._bias(inputs)
        # From the fitted state: the parameter may have been changed since.
        model = "max" if deviations.size == inputs.shape[1] else "chain"
        return self.intercept_ + bias_design(model, inputs) @ deviations


class ChoquetRegressor(Regression, DeclaredModel):
    """Choquet integral ridge regression: a bias plus the integral under any set function.

    Parameters
    ----------
    k : int or None, default=2
        The size of the largest interactions. None is the full model.
    alpha : float, default=1.0
        The weight of `ridge`. It is d! times the ridge paper's lambda.
    levels : int, default=1
        Cut the common scale into this many bands, each with a capacity of its own.
    bias : {"single", "max", "chain", None}, default="single"
        One intercept; also a deviation for the largest input; also one for each level set
        of the row; or nothing. ``"max"`` and ``"chain"`` jump where inputs cross, so they are
        never monotone, and ``"chain"`` overfits on few rows.
    scaling : {"standard", "minmax", "quantile", None}, default="standard"
        How features are put on a common scale, after the directions.
    directions : 1, -1, "auto", sequence or mapping by name, default=1
        -1 flips a feature. ``"auto"`` is the sign of its rank correlation with y.
    loss : {"squared", "absolute"} or callable, default="squared"
        A callable maps the residuals, y less the prediction, to one loss a row.
    penalty : callable, optional
        A function of `mu` that returns a convex expression.
    penalty_weight : float, default=1.0
    constraints : list of callables, or mapping from names to them, optional
        Each maps `mu` to one or several constraints.
    solver : str, default="CLARABEL"
    solver_options : dict, optional
        Keyword arguments of `Problem.solve`.
    verbose : bool, default=False
        Print progress.

    Attributes
    ----------
    capacity_ : Capacity
        With several levels, their width-weighted average.
    intercept_ : float
    bias_ : ndarray
        Deviations from the intercept: one a criterion for ``"max"``, one a subset in
        cardinality order for ``"chain"``, and otherwise none.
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
        alpha: float = 1.0,
        levels: int = 1,
        bias: str | None = "single",
        scaling: str | None = "standard",
        directions: Any = 1,
        loss: LossLike = "squared",
        penalty: Penalty | None = None,
        penalty_weight: float = 1.0,
        constraints: Statements = None,
        solver: str = "CLARABEL",
        solver_options: Mapping[str, Any] | None = None,
        verbose: bool = False,
    ) -> None:
        self.k = k
        self.alpha = alpha
        self.levels = levels
        self.bias = bias
        self.scaling = scaling
        self.directions = directions
        self.loss = loss
        self.penalty = penalty
        self.penalty_weight = penalty_weight
        self.constraints = constraints
        self.solver = solver
        self.solver_options = solver_options
        self.verbose = verbose

    def _declare(self, data: TrainingData) -> ModelProblem:
        data = data.weighty()
        bias_size(self.bias, len(data.criteria))
        scaler, bands, inputs = self._prepare(data, self.scaling, self.directions, self.levels)
        problem = ModelProblem(scaler, bands, self.k, self.bias)
        problem.objective["loss"] = loss_term(
            as_loss(self.loss), problem._output(inputs), data.y, data.weights
        )
        add_constraints(problem, {}, self.constraints)
        add_penalties(problem, self.alpha, self.penalty, self.penalty_weight)
        return problem

    def _adopt(self, problem: ModelProblem, report: Report, data: TrainingData) -> None:
        super()._adopt(problem, report, data)
        values = {name: value_of(variable) for name, variable in problem.variables.items()}
        self.intercept_ = float(values.get("intercept", 0.0))
        self.bias_ = np.array(values.get("bias", []), dtype=np.float64)


class FuzzyMeasureRegressor(Regression, DeclaredModel):
    """The Choquet integral of the inputs as given, under a monotone, normalized capacity.

    Predictions lie between a row's smallest and largest input, so the features and y must
    share one scale, as the scores of sources to be fused do.

    Parameters
    ----------
    k : int or None, default=2
        The size of the largest interactions. None is the full model.
    alpha : float, default=0.0
        The weight of `ridge`, which pulls towards the plain mean.
    loss : {"squared", "absolute"} or callable, default="squared"
        A callable maps the residuals, y less the prediction, to one loss a row.
    penalty : callable, optional
        A function of `mu` that returns a convex expression.
    penalty_weight : float, default=1.0
    constraints : list of callables, or mapping from names to them, optional
        Each maps `mu` to one or several constraints. They are merged over the built-in
        ``"monotone"`` and ``"normalized"``: those names swap, or with None drop.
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

    def __init__(
        self,
        *,
        k: int | None = 2,
        alpha: float = 0.0,
        loss: LossLike = "squared",
        penalty: Penalty | None = None,
        penalty_weight: float = 1.0,
        constraints: Statements = None,
        solver: str = "CLARABEL",
        solver_options: Mapping[str, Any] | None = None,
        verbose: bool = False,
    ) -> None:
        self.k = k
        self.alpha = alpha
        self.loss = loss
        self.penalty = penalty
        self.penalty_weight = penalty_weight
        self.constraints = constraints
        self.solver = solver
        self.solver_options = solver_options
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # it cannot leave the range of its inputs
        return tags

    def _declare(self, data: TrainingData) -> ModelProblem:
        data = data.weighty()
        scaler, bands, inputs = self._prepare(data, scaling=None, directions=1, levels=1)
        problem = ModelProblem(scaler, bands, self.k, bias=None)
        problem.objective["loss"] = loss_term(
            as_loss(self.loss), problem._output(inputs), data.y, data.weights
        )
        built_in = {"monotone": monotone, "normalized": lambda mu: mu.total == 1}
        add_constraints(problem, built_in, self.constraints)
        add_penalties(problem, self.alpha, self.penalty, self.penalty_weight)
        return problem

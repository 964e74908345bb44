"""Choquistic regression."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, ClassVar, cast

import numpy as np

from cvxchoquet._cvxpy.trees import total_of
from cvxchoquet._estimators.base import DeclaredEstimator
from cvxchoquet._estimators.classification import (
    Classification,
)
from cvxchoquet._estimators.integral.bands import Bands
from cvxchoquet._estimators.integral.base import ScalingEstimator, integral_of
from cvxchoquet._estimators.integral.problems import (
    ChoquisticProblem,
    IntegralProblem,
    Penalty,
    Statement,
    Statements,
    with_constraints_and_penalties,
)
from cvxchoquet._estimators.integral.variables import NormalizedIntegralVariable
from cvxchoquet._estimators.parameters import Check, check_alpha
from cvxchoquet._estimators.predictor import InterceptVariable, Predictor
from cvxchoquet._estimators.problem import Edit, FitContext
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._fitted.links import CumulativeLogit
from cvxchoquet._input.arguments import check_count, check_flag
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.constraints import monotone
from cvxchoquet._modeling.families.ordinal import OrdinalFamily


class ChoquisticClassification(Classification, ScalingEstimator):
    """The common base of `ChoquisticClassifier` and `ChoquisticClassifierCV`."""

    _default_direction = "auto"
    _checks: ClassVar[dict[str, Check]] = {"bounded_threshold": check_flag}

    @property
    def precision_(self) -> float:
        return integral_of(self).precision

    @property
    def thresholds_(self) -> Floats:
        """For each c, the integral at which P(y > grade c) is 1/2; NaN if the precision is 0."""
        return (cast(CumulativeLogit, self._link).cutpoints - self.intercept_) / (
            self.precision_ or np.nan
        )

    @property
    def threshold_(self) -> float:
        """The integral at which both classes are equally likely; NaN if the precision is 0."""
        if self.thresholds_.size > 1:
            raise AttributeError("With more than two grades, there are several: see thresholds_.")
        return self.thresholds_.item()


class ChoquisticClassifier(ChoquisticClassification, DeclaredEstimator):
    """Choquistic regression: P(y) = sigmoid(precision (C(x) - threshold)), monotone in x.

    With `ordered`, y holds grades, and P(y > grade c) has that form with a threshold for each c.

    Parameters
    ----------
    k : int or None, default=2
        The size of the largest interactions. None is the full model.
    interactions : list of tuples of names, optional
        In place of `k`, which is then not used: only the single criteria, these subsets and
        their subsets carry Möbius mass. Positions, if X has no names.
    alpha : float, default=0.01
        The weight of `ridge`, which acts on the capacity times the precision.
    levels : int, default=1
        Cut the common scale into this many bands, each with a capacity of its own.
    scaling : {"quantile", "minmax", "standard", None}, default="quantile"
        How features are put on a common scale, after the directions.
    directions : 1, -1, "auto", sequence or mapping by name, default="auto"
        1 if larger values make ``classes_[1]`` or better grades more likely, and -1 if less.
        ``"auto"`` takes the signs of a joint linear model on ranks.
    ordered : bool or list, default=False
        Whether y holds grades. True takes the order of numbers or of an ordered categorical.
        A list gives it, from worst to best.
    covariates : list of names, optional
        Columns that are not criteria, but enter linearly beside the integral; positions, if X has
        no names. Text and unordered categories get an effect for each level. `alpha` shrinks
        these effects as it does the criteria's.
    missing : {"error", "learn"}, default="error"
        With ``"learn"``, a missing number counts as its column's training median and adds an
        offset of its own, and a missing category of a covariate is one more level.
    offset : name, optional
        A column of X that is added to `linear_predictor` as it is. y must have two classes.
    class_weight : "balanced" or mapping from classes to weights, optional
        Multiplies the sample weights.
    bounded_threshold : bool, default=False
        Keep the thresholds in [0, 1], as the constraint ``"threshold"``. With inputs in [0, 1]
        this forces P >= 0.5 where all inputs are 1, which fits rare positives badly.
    penalty : callable, optional
        A function of `mu` that returns a convex expression. It acts on the capacity times
        the precision, so write a target as ``0.3 * mu.total``.
    penalty_weight : float, default=1.0
    constraints : list of callables, or mapping from names to them, optional
        Each maps the normalized `mu` to one or several constraints. An entry named ``"monotone"``
        replaces that built-in constraint, or removes it if the entry is None.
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
        Normalized. With several bands, their average, weighted by their shares of the inputs.
    precision_ : float
    thresholds_ : ndarray
        Ascending, one for each grade but the best. With two classes, use `threshold_`.
    intercept_ : float
        ``-precision_ * thresholds_[0]``.
    classes_ : ndarray
        Sorted.
    grades_ : ndarray
        The classes from worst to best.
    covariate_effects_ : dict
        For a numeric covariate, its slope in raw units, counted from its training mean. For a
        categorical one, {level: effect}, with None for missing. An unseen level has the average.
    missing_effects_ : dict
        The offset of each numeric column that had missing values in training.
    level_capacities_ : list of Capacity
        One for each band. Their totals tell how steep the model is there. Constraints hold for
        each one divided by its total.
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
        alpha: float = 0.01,
        levels: int = 1,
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
        verbose: bool = False,
    ) -> None:
        self.k = k
        self.interactions = interactions
        self.alpha = alpha
        self.levels = levels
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
        self.verbose = verbose

    def _declare(self, data: TrainingData, context: FitContext) -> IntegralProblem:
        family = cast(OrdinalFamily, self._family(data))
        basis = self._basis(data, self.k, self.levels)
        scaler, inputs, linear_blocks = self._scale(data)
        bands = Bands.fit(self.levels, inputs, data.weights, self.scaling == "quantile")
        integral = NormalizedIntegralVariable(scaler, inputs, basis, bands)
        intercept = InterceptVariable()
        predictor = Predictor(data.schema, [integral, intercept, *linear_blocks], family)
        built_in: dict[str, Statement] = {"monotone": monotone}
        if self.bounded_threshold:
            # The thresholds lie in [0, 1] if their logits change sign between these two inputs.
            at_zero, at_one = (
                total_of([*integral.at_inputs(np.full((1, basis.d), x)), *intercept.unknowns])
                for x in (0.0, 1.0)
            )
            best = family.logits(at_one, np.array([family.best - 1]))
            built_in["threshold"] = lambda _: [at_zero <= 0, best >= 0]
        return with_constraints_and_penalties(
            ChoquisticProblem(predictor, data, context), self, built_in
        )

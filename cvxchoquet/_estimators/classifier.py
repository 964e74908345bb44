"""Choquistic regression."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from cvxchoquet._errors import UnknownNameError
from cvxchoquet._estimators.base import ChoquetModel, DeclaredModel, linear_predictor
from cvxchoquet._estimators.blocks.covariates import FittedCovariates
from cvxchoquet._estimators.blocks.gaps import FittedGaps
from cvxchoquet._estimators.blocks.intercept import FittedIntercept, Intercept
from cvxchoquet._estimators.blocks.scaled_integral import FittedScaledIntegral, ScaledIntegral
from cvxchoquet._estimators.choquistic_problem import ChoquisticProblem
from cvxchoquet._estimators.composition import (
    Edit,
    Penalty,
    Statement,
    Statements,
)
from cvxchoquet._estimators.data_term import DataTerm
from cvxchoquet._estimators.levels import Bands
from cvxchoquet._estimators.model_problem import ModelProblem, Origin
from cvxchoquet._estimators.predictor import Predictor
from cvxchoquet._estimators.scaled_rows import ScaledRows
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._input.arguments import check_flag, check_non_negative, listing
from cvxchoquet._input.labels import label_array, readable_classes
from cvxchoquet._input.names import by_name, check_same_rows
from cvxchoquet._input.tables import read_weights
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._modeling.constraints import monotone
from cvxchoquet._modeling.losses.base import Loss, loss_term
from cvxchoquet._modeling.losses.standard import LogisticLoss


class Classification(ClassifierMixin, ChoquetModel):  # type: ignore[misc]
    """Prediction for the classifiers."""

    classes_: Any
    precision_: float
    intercept_: float
    class_weight: str | Mapping[Any, float] | None

    _fitted_blocks = (FittedScaledIntegral, FittedIntercept, FittedCovariates, FittedGaps)
    _default_direction = "auto"

    @property
    def threshold_(self) -> float:
        """The integral at which both classes are equally likely; NaN if the precision is 0."""
        return -self.intercept_ / self.precision_ if self.precision_ else np.nan

    def decision_function(self, X: Table) -> Floats:
        """The logit of ``classes_[1]``.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)
            Raw rows. DataFrames are matched by column name.

        Returns
        -------
        ndarray of shape (n,)
        """
        return linear_predictor(self, X)

    def predict_proba(self, X: Table) -> Floats:
        """The probability of each class.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)

        Returns
        -------
        ndarray of shape (n, 2)
            Columns in the order of `classes_`.
        """
        return np.asarray(expit(np.outer(linear_predictor(self, X), [-1, 1])))

    def predict(self, X: Table) -> Any:
        """The likelier class.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)

        Returns
        -------
        ndarray of shape (n,)
        """
        positive = linear_predictor(self, X) > 0
        return self.classes_[positive.astype(int)]

    def score(self, X: Table, y: Table, sample_weight: Table = None) -> float:
        """The share of the rows whose class is predicted.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        float
        """
        predicted = self.predict(X)
        labels, weights = (
            label_array(y, predicted.size),
            read_weights(sample_weight, predicted.size),
        )
        check_same_rows({"X": X, "y": y, "sample_weight": sample_weight})
        if readable_classes(self.classes_) is self.classes_:
            return float(accuracy_score(labels, predicted, sample_weight=weights))
        if not np.isin(labels, self.classes_).any():
            raise ValueError(f"y holds none of the classes {listing(self.classes_)}.")
        return float(np.average(labels == predicted, weights=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _loss(self) -> Loss:
        return LogisticLoss()

    def _weighted(self, data: TrainingData) -> TrainingData:
        return _with_class_weights(data, self.class_weight)


class ChoquisticClassifier(Classification, DeclaredModel):
    """Choquistic regression: P(y) = sigmoid(precision (C(x) - threshold)), monotone in x.

    Parameters
    ----------
    k : int or None, default=2
        The size of the largest interactions. None is the full model.
    alpha : float, default=0.01
        The weight of `ridge`, which acts on the capacity times the precision.
    levels : int, default=1
        Cut the common scale into this many bands, each with a capacity of its own.
    scaling : {"quantile", "minmax", "standard", None}, default="quantile"
        How features are put on a common scale, after the directions.
    directions : 1, -1, "auto", sequence or mapping by name, default="auto"
        Whether a feature speaks for ``classes_[1]`` or against it. ``"auto"`` takes the signs
        of a joint linear model on ranks.
    covariates : list of names, optional
        Columns that are no criteria, and enter linearly beside the integral; positions, if X has
        no names. Text and unordered categories get an effect for each level. `alpha` shrinks
        these effects as it does the criteria's.
    missing : {"error", "learn"}, default="error"
        With ``"learn"``, a missing number counts as its column's training median and adds an
        offset of its own, and a gap in a categorical covariate is one more level.
    class_weight : "balanced" or mapping from classes to weights, optional
        Multiplies the sample weights.
    bounded_threshold : bool, default=False
        Keep the threshold in [0, 1], as the constraint ``"threshold"``. With inputs in [0, 1]
        this forces P >= 0.5 at the best corner, which fits rare positives badly.
    penalty : callable, optional
        A function of `mu` that returns a convex expression. It acts on the capacity times
        the precision, so write a target as ``0.3 * mu.total``.
    penalty_weight : float, default=1.0
    constraints : list of callables, or mapping from names to them, optional
        Each maps the normalized `mu` to one or several constraints. They are merged over the
        built-in ``"monotone"``: that name swaps, or with None drops.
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
        Normalized. With several levels, their average, each by its share of the training inputs.
    precision_, threshold_ : float
    intercept_ : float
        ``-precision_ * threshold_``.
    classes_ : ndarray of shape (2,)
    covariate_effects_ : dict
        For a numeric covariate, its slope in raw units, counted from its training mean. For a
        categorical one, {level: effect}, with None for a gap. An unseen level has the average.
    missing_effects_ : dict
        The offset of each numeric column that had gaps in training.
    level_capacities_ : list of Capacity
        Their totals tell how steep the model is in each band. Constraints hold for each
        one normalized.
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
        alpha: float = 0.01,
        levels: int = 1,
        scaling: str | None = "quantile",
        directions: Any = "auto",
        covariates: Iterable[Hashable] | None = None,
        missing: str = "error",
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
        self.alpha = alpha
        self.levels = levels
        self.scaling = scaling
        self.directions = directions
        self.covariates = covariates
        self.missing = missing
        self.class_weight = class_weight
        self.bounded_threshold = bounded_threshold
        self.penalty = penalty
        self.penalty_weight = penalty_weight
        self.constraints = constraints
        self.edit = edit
        self.solver = solver
        self.solver_options = solver_options
        self.verbose = verbose

    def _declare(self, data: TrainingData, origin: Origin) -> ModelProblem:
        check_two_classes(data)
        origin.attributes["classes_"] = data.classes
        self._check_size(data, self.levels)
        features = self._features(data, self.scaling, self.directions)
        rows = features.rows
        bands, span = Bands.fit(self.levels, rows, data.weights), np.ptp(rows.inputs, axis=0).max()
        integral = ScaledIntegral(data.criteria, self.k, bands, float(span))
        predictor = Predictor(rows.scaler, integral, [Intercept(), *features.blocks])
        term = DataTerm(
            loss_term(self._loss(), predictor.at(rows), data.y, data.weights), rows, data.weights
        )
        built_in: dict[str, Statement] = {"monotone": monotone}
        if check_flag(self.bounded_threshold, "bounded_threshold"):
            # 0 <= threshold <= 1 says that the logit changes sign between these corners.
            at_zero, at_one = (predictor.at(ScaledRows.level(rows.scaler, x)) for x in (0.0, 1.0))
            built_in["threshold"] = lambda _: [at_zero <= 0, at_one >= 0]
        return self._compose(ChoquisticProblem(predictor, term, origin), predictor, term, built_in)


def _with_class_weights(data: TrainingData, class_weight: Any) -> TrainingData:
    if class_weight is None:
        return data
    weights = np.ones(data.y.size) if data.weights is None else data.weights
    positive, classes = (data.y > 0).astype(int), data.classes.tolist()
    by_class = by_name(class_weight)
    if by_class is not None:
        unknown = [label for label in by_class if label not in classes]
        if unknown:
            raise UnknownNameError(
                f"class_weight names {listing(unknown)}, but the classes are {listing(classes)}."
            )
        given = [by_class.get(label, 1.0) for label in (classes[0], classes[-1])]
        factors = np.array([check_non_negative(factor, "class_weight") for factor in given])
    elif class_weight == "balanced":
        check_two_classes(data.weighty())
        factors = weights.sum() / (2 * np.bincount(positive, weights))
    else:
        raise ValueError(f"class_weight must be 'balanced', a dict or None, got {class_weight!r}.")
    return replace(data, weights=weights * factors[positive])


def check_two_classes(data: TrainingData) -> None:
    if not (data.y > 0).any() or not (data.y < 0).any():
        raise ValueError(
            "y has only one class among the rows with positive weight, but two are needed. "
            "(For more than two, use OneVsRestClassifier.)"
        )

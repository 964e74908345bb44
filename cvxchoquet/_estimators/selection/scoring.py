"""How a search scores a fit on held-out rows."""

import copy
from abc import ABC, abstractmethod
from contextlib import nullcontext
from inspect import signature
from typing import Any, cast

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer

from cvxchoquet._errors import FILTERS_LOCK, warn
from cvxchoquet._estimators.blocks.cutpoints import FittedCutpoints
from cvxchoquet._estimators.classification import class_attributes, grade_positions
from cvxchoquet._estimators.integral.base import ChoquetModel, predictor_of
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._input.labels import Classes, readable_classes
from cvxchoquet._input.tables import as_matrix, take_rows
from cvxchoquet._input.types import Floats, Ints, Table
from cvxchoquet._modeling.losses.base import Loss, checked
from cvxchoquet._modeling.losses.checked import spread_and_curvature
from cvxchoquet._modeling.losses.profile import row_minima

# A target is an outlier from so many robust standard deviations on.
_OUTLYING = 5.0


class InfiniteLossError(ValueError):
    """A fit has no finite score. A stronger ridge may give it one."""


class Scoring(ABC):
    @abstractmethod
    def score(self, model: ChoquetModel, rows: Ints) -> float:
        """Higher is better."""

    def perfect(self, rows: Ints) -> float:
        """The best that any predictions could score."""
        return 0.0

    def distance(self, score: float, perfect: float) -> float:
        """What an improvement on this score is a share of."""
        return abs(perfect - score)

    def curvature_unit(self) -> float:
        """The loss's curvature over that of the squared loss."""
        return 1.0


class LossScoring(Scoring):
    """The negated mean of the model's own loss."""

    def __init__(self, loss: Loss, data: TrainingData) -> None:
        used = data.weighty()
        self._data, self._loss = data, checked(loss, used.y, used.weights)
        self._spread, self._curvature = spread_and_curvature(self._loss)

    def score(self, model: ChoquetModel, rows: Ints) -> float:
        test = self._data.take(rows)
        losses = self._loss.values(predictor_of(model).at_raw(test.rows), test.y)
        if not np.isfinite(losses).all():
            raise InfiniteLossError(
                f"The prediction for the held-out row {rows[np.argmax(losses)]} lies outside "
                "the loss's domain, or overflows it. Use a loss with a link, larger alphas, "
                "scaling='quantile' or another scoring."
            )
        return -float(np.average(losses, weights=test.weights))

    def perfect(self, rows: Ints) -> float:
        """A loss may hold any constant, and under a robust one no fit follows an outlier."""
        test = self._data.take(rows).weighty()
        if self._loss.kink:
            center, reach = self._loss.profile().center, _OUTLYING * self._spread
            losses = self._loss.values(test.y.clip(center - reach, center + reach), test.y)
        elif self._loss.known_profile:
            return 0.0
        else:
            losses = row_minima(self._loss.values, test.y, self._loss.profile())
        return -float(np.average(losses, weights=test.weights))

    def curvature_unit(self) -> float:
        return self._curvature / 2


class LikelihoodScoring(Scoring):
    """The mean log-likelihood. A grade that a fit has not seen counts as the nearest it has."""

    def __init__(self, data: TrainingData) -> None:
        self._data = data

    def score(self, model: ChoquetModel, rows: Ints) -> float:
        test = self._data.take(rows).weighty()
        seen = _places_of_grades(model, cast(Classes, test.classes))
        nearest = np.searchsorted((seen[1:] + seen[:-1]) / 2, test.y)
        logits = predictor_of(model).at_raw(test.rows)
        found = FittedCutpoints.from_attributes(model).log_likelihoods(logits, nearest)
        return float(np.average(found, weights=test.weights))


class ScorerScoring(Scoring):
    """A scikit-learn scorer, or the name of one."""

    def __init__(self, scoring: Any, data: TrainingData) -> None:
        self._scorer, self._data = get_scorer(scoring), data
        self._reaches_one = isinstance(scoring, str) and not scoring.startswith("neg_")
        self._takes_weights = data.weights is not None and _takes_weights(self._scorer)
        classes = data.classes
        has_grades = classes is not None and classes.order.size > 2 and isinstance(scoring, str)
        # Text has no distances, which an error such as the absolute one needs.
        self._by_places = has_grades and not _are_numbers(cast(Classes, classes))
        # A user's function may wait for threads of its own that need the lock.
        self._guard = FILTERS_LOCK if isinstance(scoring, str) else nullcontext()

    def score(self, model: ChoquetModel, rows: Ints) -> float:
        with self._guard:
            return self._score(model, rows)

    def distance(self, score: float, perfect: float) -> float:
        """Scorers are negated errors, or reach 1. Of a function, only its value tells which."""
        return abs(1 - score if self._reaches_one or 0 < score <= 1 else score)

    def _score(self, model: ChoquetModel, rows: Ints) -> float:
        data = self._data
        X, y = as_matrix(take_rows(data.source[0], rows))[0], data.y[rows]
        if data.classes is not None:
            model, labels = copy.copy(model), readable_classes(data.classes.labels)
            if self._by_places:
                seen = _places_of_grades(model, data.classes)
                model.__dict__.update(class_attributes(np.arange(labels.size), seen))
            else:
                model.classes_, y = labels, data.classes.of(y)
        weights = None if data.weights is None else data.weights[rows]
        try:
            return self._call(model, X, y, weights)
        except ValueError:
            if data.classes is None or not 2 <= np.unique(y).size < model.classes_.size:
                raise
        # Scorers of probabilities need every class among the rows.
        return self._call(_GivenGrades(model, np.unique(y)), X, y, weights)

    def _call(self, model: Any, X: Table, y: Any, weights: Floats | None) -> float:
        if weights is None or not self._takes_weights:
            return float(self._scorer(model, X, y))
        return float(self._scorer(model, X, y, sample_weight=weights))


class _GivenGrades(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A model's probabilities, given that the grade is one of some."""

    def __init__(self, model: Any, grades: Any) -> None:
        self.model, self.grades, self.classes_ = model, grades, grades

    def predict(self, X: Table) -> Any:
        return self.model.predict(X)

    def predict_proba(self, X: Table) -> Floats:
        kept = self.model.predict_proba(X)[:, np.isin(self.model.classes_, self.classes_)]
        kept += np.finfo(float).tiny
        return np.asarray(kept / kept.sum(axis=1, keepdims=True))


def _takes_weights(scorer: Any) -> bool:
    """By its metadata request if routing is on, and otherwise as in scikit-learn's searches."""
    if get_config()["enable_metadata_routing"] and hasattr(scorer, "get_metadata_routing"):
        request = scorer.get_metadata_routing().score.requests.get("sample_weight")
        if request is not None:
            return bool(request)
    parameters = signature(getattr(scorer, "_score_func", scorer)).parameters
    if "sample_weight" in parameters or any(p.kind == p.VAR_KEYWORD for p in parameters.values()):
        return True
    warn("scoring takes no sample_weight, so the held-out rows are scored without their weights.")
    return False


def _places_of_grades(model: ChoquetModel, classes: Classes) -> Ints:
    """Where the grades of a fold's fit stand in the order of all."""
    return np.argsort(classes.order)[grade_positions(model)]


def _are_numbers(classes: Classes) -> bool:
    labels = classes.labels
    return labels.dtype.kind in "iuf" and readable_classes(labels) is labels

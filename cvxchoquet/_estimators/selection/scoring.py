"""Scoring a fit on held-out rows, by the model's own loss or by a scikit-learn scorer."""

from abc import ABC, abstractmethod
from inspect import signature
from typing import Any, cast

import msgspec
import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer

from cvxchoquet._errors import warn
from cvxchoquet._estimators.base import Estimator, fitted_model, with_model
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._fitted.links import CumulativeLogit
from cvxchoquet._input.labels import Classes, sklearn_classes
from cvxchoquet._input.tables import as_matrix, take_rows
from cvxchoquet._input.types import Floats, Ints, Table
from cvxchoquet._modeling.families.base import ScalarFamily


class InfiniteLossError(ValueError):
    """A fit has no finite score. A stronger ridge may give it one."""


class Scoring(ABC):
    @abstractmethod
    def score(self, estimator: Estimator, rows: Ints) -> float:
        """The score on the rows with these indices. Higher is better."""

    def perfect(self, rows: Ints) -> float:
        """The best score that any predictions could reach on these rows."""
        return 0.0

    def distance(self, score: float, perfect: float) -> float:
        """The distance from a perfect score, relative to which improvements are measured."""
        return abs(perfect - score)


class FamilyScoring(Scoring):
    """The negated mean of the loss that the model minimizes."""

    def __init__(self, family: ScalarFamily, data: TrainingData) -> None:
        self._family, self._data = family, data

    def score(self, estimator: Estimator, rows: Ints) -> float:
        model, test = fitted_model(estimator), self._data.take(rows)
        losses = self._family.losses(model.link, model.linear_predictor(test.rows), test.y)
        if not np.isfinite(losses).all():
            raise InfiniteLossError(
                f"The prediction for the held-out row {rows[np.argmax(losses)]} lies outside "
                "the loss's domain, or overflows it. Use a loss with a link, larger alphas, "
                "scaling='quantile' or another scoring."
            )
        return -float(np.average(losses, weights=test.weights))

    def perfect(self, rows: Ints) -> float:
        test = self._data.take(rows)
        return -float(np.average(self._family.least_losses(test.y), weights=test.weights))


class ScorerScoring(Scoring):
    """Scoring by a scikit-learn scorer, or by the name of one.

    If a held-out fold lacks a grade, a scorer of probabilities gets those of the other grades,
    normalized to sum to 1.
    """

    def __init__(self, scoring: Any, data: TrainingData) -> None:
        self._scorer, self._data = get_scorer(scoring), data
        self._reaches_one = isinstance(scoring, str) and not scoring.startswith("neg_")
        self._takes_weights = data.sample_weights is not None and _takes_weights(self._scorer)
        classes = data.classes
        has_grades = classes is not None and classes.order.size > 2 and isinstance(scoring, str)
        # Metrics such as the absolute error need numbers, so other grades are scored by position.
        self._by_position = has_grades and not _are_numbers(cast(Classes, classes))

    def distance(self, score: float, perfect: float) -> float:
        """The distance from 1 for a score such as accuracy, and from 0 for a negated error.

        The kind follows from the scorer's name, or else from whether the score lies in (0, 1].
        """
        return abs(1 - score if self._reaches_one or 0 < score <= 1 else score)

    def score(self, estimator: Estimator, rows: Ints) -> float:
        data = self._data
        X, y = as_matrix(take_rows(data.source[0], rows))[0], data.y[rows]
        if data.classes is not None:
            estimator = self._with_readable_classes(estimator, data.classes)
            y = y if self._by_position else data.classes.of(y)
        weights = None if data.sample_weights is None else data.sample_weights[rows]
        if data.exposures is not None:
            y = y * data.exposures[rows]
        try:
            return self._call(estimator, X, y, weights)
        except ValueError:
            if data.classes is None or not 2 <= np.unique(y).size < estimator.classes_.size:
                raise
        # Scorers of probabilities fail if a class is absent from y, so retry without such classes.
        return self._call(_ConditionalOnGrades(estimator, np.unique(y)), X, y, weights)

    def _with_readable_classes(self, estimator: Estimator, classes: Classes) -> Any:
        model = fitted_model(estimator)
        link = cast(CumulativeLogit, model.link)
        labels, grades = sklearn_classes(classes.labels), link.grades
        if self._by_position:
            labels, grades = np.arange(labels.size), np.argsort(classes.order)[grades]
        link = CumulativeLogit.of(labels, grades, link.cutpoints)
        return with_model(estimator, msgspec.structs.replace(model, link=link))

    def _call(self, model: Any, X: Table, y: Any, weights: Floats | None) -> float:
        if weights is None or not self._takes_weights:
            return float(self._scorer(model, X, y))
        return float(self._scorer(model, X, y, sample_weight=weights))


class _ConditionalOnGrades(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier whose probabilities are conditional on the grade being one of `grades`."""

    def __init__(self, model: Any, grades: Any) -> None:
        self.model, self.grades, self.classes_ = model, grades, grades

    def predict(self, X: Table) -> Any:
        return self.model.predict(X)

    def predict_proba(self, X: Table) -> Floats:
        kept = self.model.predict_proba(X)[:, np.isin(self.model.classes_, self.classes_)]
        kept += np.finfo(float).tiny
        return np.asarray(kept / kept.sum(axis=1, keepdims=True))


def _takes_weights(scorer: Any) -> bool:
    """Whether to pass `sample_weight` to the scorer.

    Its metadata request decides, if routing is enabled and it has one. Otherwise its signature
    does.
    """
    if get_config()["enable_metadata_routing"] and hasattr(scorer, "get_metadata_routing"):
        request = scorer.get_metadata_routing().score.requests.get("sample_weight")
        if request is not None:
            return bool(request)
    parameters = signature(getattr(scorer, "_score_func", scorer)).parameters
    if "sample_weight" in parameters or any(p.kind == p.VAR_KEYWORD for p in parameters.values()):
        return True
    warn("scoring takes no sample_weight, so the held-out rows are scored without their weights.")
    return False


def _are_numbers(classes: Classes) -> bool:
    labels = classes.labels
    return labels.dtype.kind in "iuf" and sklearn_classes(labels) is labels

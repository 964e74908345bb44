"""How a search scores a fit on held-out rows."""

import copy
import math
from abc import ABC, abstractmethod
from contextlib import nullcontext
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer

from cvxchoquet._errors import FILTERS_LOCK
from cvxchoquet._estimators.base import ChoquetModel, predictor_of
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._input.labels import readable_classes
from cvxchoquet._input.tables import as_matrix, take_rows
from cvxchoquet._input.types import Ints
from cvxchoquet._modeling.losses.base import Loss, checked
from cvxchoquet._modeling.losses.profile import row_minima


class InfiniteLossError(ValueError):
    """A fit has no finite score. A stronger ridge may give it one."""


class Scoring(ABC):
    @abstractmethod
    def score(self, model: ChoquetModel, rows: Ints) -> float:
        """Higher is better."""

    def reference(self, rows: Ints) -> float:
        """The score from which an improvement's relative size is counted."""
        return 0.0


class LossScoring(Scoring):
    """The negated mean of the model's own loss."""

    def __init__(self, loss: Loss, data: TrainingData) -> None:
        used = data.weighty()
        self._data, self._loss = data, checked(loss, used.y, used.weights)
        self._profile = None if self._loss.known_profile else self._loss.profile()

    def score(self, model: ChoquetModel, rows: Ints) -> float:
        rows = rows if self._data.weights is None else rows[self._data.weights[rows] > 0]
        test = self._data.take(rows)
        losses = self._loss.values(predictor_of(model).at_raw(test.rows), test.y)
        if not np.isfinite(losses).all():
            raise InfiniteLossError(
                f"The prediction for the held-out row {rows[np.argmax(losses)]} lies outside "
                "the loss's domain, or overflows it. Use a loss with a link, larger alphas, "
                "scaling='quantile' or another scoring."
            )
        return -float(np.average(losses, weights=test.weights))

    def reference(self, rows: Ints) -> float:
        """The best that any predictions could score, as a loss may hold any constant."""
        if self._profile is None:
            return 0.0
        test = self._data.take(rows).weighty()
        return -float(
            np.average(row_minima(self._loss.values, test.y, self._profile), weights=test.weights)
        )

    def curvature_unit(self) -> float:
        """The loss's curvature over that of the squared loss, in whole decades."""
        return (
            1.0 if self._profile is None else 10.0 ** round(math.log10(self._profile.curvature / 2))
        )


class ScorerScoring(Scoring):
    """A scikit-learn scorer, or the name of one."""

    def __init__(self, scoring: Any, data: TrainingData) -> None:
        self._scorer, self._data = get_scorer(scoring), data
        # A user's function may wait for threads of its own that need the lock.
        self._guard = FILTERS_LOCK if isinstance(scoring, str) else nullcontext()

    def score(self, model: ChoquetModel, rows: Ints) -> float:
        with self._guard:
            return self._score(model, rows)

    def _score(self, model: ChoquetModel, rows: Ints) -> float:
        data = self._data
        X, y = as_matrix(take_rows(data.source[0], rows))[0], data.y[rows]
        if data.classes is not None:
            model = copy.copy(model)
            model.classes_ = readable_classes(data.classes)
            y = model.classes_[(y > 0).astype(int)]
        if data.weights is None:
            return float(self._scorer(model, X, y))
        try:
            return float(self._scorer(model, X, y, sample_weight=data.weights[rows]))
        except TypeError as error:
            error.add_note("With sample weights, scoring must take the keyword sample_weight.")
            raise

"""What the classifiers share: their predictions, and the weights of classes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from cvxchoquet._errors import UnknownNameError
from cvxchoquet._estimators.base import ChoquetModel, linear_predictor
from cvxchoquet._estimators.blocks.covariates import FittedCovariates
from cvxchoquet._estimators.blocks.gaps import FittedGaps
from cvxchoquet._estimators.blocks.intercept import FittedIntercept
from cvxchoquet._estimators.blocks.scaled_integral import FittedScaledIntegral
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._input.arguments import check_non_negative, listing
from cvxchoquet._input.labels import label_array, readable_classes
from cvxchoquet._input.names import by_name, check_same_rows
from cvxchoquet._input.tables import read_weights
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._modeling.losses.base import Loss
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

"""What the classifiers share: their predictions, and the weights of classes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from cvxchoquet._errors import UnknownNameError
from cvxchoquet._estimators.base import Estimator, fitted_model
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._fitted.links import ClassLink, Softmax
from cvxchoquet._input.arguments import check_non_negative, listing
from cvxchoquet._input.labels import is_ordinal, label_array, sklearn_classes
from cvxchoquet._input.names import by_name, check_same_rows
from cvxchoquet._input.tables import read_weights
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._modeling.families.base import Family
from cvxchoquet._modeling.families.ordinal import OrdinalFamily, check_two_classes
from cvxchoquet._modeling.families.softmax import SoftmaxFamily


class Classification(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Prediction for the classifiers."""

    ordered: Any = False
    class_weight: str | Mapping[Any, float] | None

    @property
    def classes_(self) -> Any:
        return self._link.classes

    @property
    def grades_(self) -> Any:
        """The classes from worst to best, without any whose rows all had weight zero."""
        if isinstance(self._link, Softmax):
            raise AttributeError("grades_ exists only if the classes have an order.")
        return self._link.classes[self._link.grades]

    def decision_function(self, X: Table) -> Floats:
        """The logit of ``classes_[1]``; with more classes, a score for each.

        For unordered classes, that is `linear_predictor`. For grades, it is the distance from
        `linear_predictor` to the grade's nearer cutpoint, which is positive for the grade that
        `predict` gives, and negative for the others.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)
            Raw rows. DataFrames are matched by column name.

        Returns
        -------
        ndarray of shape (n,), or (n, number of classes)
        """
        if self.classes_.size <= 2:
            return self.linear_predictor(X)
        return self._link.scores(self._linear_predictor(X))

    def predict_proba(self, X: Table) -> Floats:
        """The probability of each class.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)

        Returns
        -------
        ndarray of shape (n, number of classes)
            Columns in the order of `classes_`.
        """
        return self._link.probabilities(self._linear_predictor(X))

    def predict(self, X: Table) -> Any:
        """The most probable class, or for three or more grades the median one.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)

        Returns
        -------
        ndarray of shape (n,)
        """
        return self._link.predict(self._linear_predictor(X))

    def score(self, X: Table, y: Table, sample_weight: Table = None) -> float:
        """The accuracy: the weighted fraction of the rows whose class is predicted correctly.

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
        if sklearn_classes(self.classes_) is self.classes_:
            return float(accuracy_score(labels, predicted, sample_weight=weights))
        if not np.isin(labels, self.classes_).any():
            raise ValueError(f"y holds none of the classes {listing(self.classes_)}.")
        return float(np.average(labels == predicted, weights=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = is_ordinal(self.ordered) or self._max_classes > 2
        return tags

    @property
    def _link(self) -> ClassLink:
        return cast(ClassLink, fitted_model(self).link)

    def _ordering(self) -> Any:
        return False if self.ordered is None else self.ordered

    def _family(self, data: TrainingData) -> Family:
        assert data.classes is not None
        if data.classes.is_unordered:
            return SoftmaxFamily(data.classes, data.y, data.weights)
        return OrdinalFamily(data.classes, data.y, data.weights, data.offsets)

    def _weighted(self, data: TrainingData) -> TrainingData:
        return _with_class_weights(data, self.class_weight)


def _with_class_weights(data: TrainingData, class_weight: Any) -> TrainingData:
    """The data, with each row's weight multiplied by the weight of its class."""
    if class_weight is None or data.classes is None:
        return data
    weights = data.row_weights
    grades, classes = data.y.astype(np.intp), data.classes.labels.tolist()
    by_class = by_name(class_weight)
    if by_class is not None:
        unknown = [label for label in by_class if label not in [*classes, *data.classes.stated]]
        # As in scikit-learn, extra keys are allowed if every class is named: a fold may lack one.
        if unknown and not all(label in by_class for label in classes):
            raise UnknownNameError(
                f"class_weight names {listing(unknown)}, but the classes are {listing(classes)}."
            )
        given = [by_class.get(classes[position], 1.0) for position in data.classes.order]
        factors = np.array([check_non_negative(factor, "class_weight") for factor in given])
    elif class_weight == "balanced":
        check_two_classes(data.drop_zero_weights().y)
        masses = np.bincount(grades, weights)
        factors = weights.sum() / (np.count_nonzero(masses) * np.where(masses, masses, np.inf))
    else:
        raise ValueError(f"class_weight must be 'balanced', a dict or None, got {class_weight!r}.")
    return replace(data, weights=weights * factors[grades])

"""What the classifiers share: their predictions, and the weights of classes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from cvxchoquet._errors import UnknownNameError
from cvxchoquet._estimators.base import Model, Output, sum_of_blocks
from cvxchoquet._estimators.blocks.cutpoints import Cutpoints, FittedCutpoints
from cvxchoquet._estimators.model_problem import Origin
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._input.arguments import check_non_negative, listing
from cvxchoquet._input.labels import Classes, is_ordinal, label_array, readable_classes
from cvxchoquet._input.names import by_name, check_same_rows
from cvxchoquet._input.tables import read_weights
from cvxchoquet._input.types import Floats, Ints, Table

# The score of a class whose rows all had weight zero: the logit of the least positive double.
_ABSENT = -745.0


class Classification(ClassifierMixin, Model):  # type: ignore[misc]
    """Prediction for the classifiers."""

    classes_: Any
    class_weight: str | Mapping[Any, float] | None

    # Defaults for the pickles that lack them.
    ordered: Any = False
    _grade_positions_: Ints = np.arange(2)

    @property
    def grades_(self) -> Any:
        """The classes from worst to best, but for any whose rows all had weight zero."""
        return self.classes_[self._grade_positions_]

    def decision_function(self, X: Table) -> Floats:
        """The logit of ``classes_[1]``; with more classes, a score for each.

        That score is how far `linear_predictor` lies inside the grade's interval. It rises with
        the grade's probability, and is positive for the grade that `predict` gives.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)
            Raw rows. DataFrames are matched by column name.

        Returns
        -------
        ndarray of shape (n,), or (n, number of classes)
        """
        logits = self.linear_predictor(X)
        if self.classes_.size <= 2:
            return logits
        margins = FittedCutpoints.from_attributes(self).margins(logits)
        found = np.full((logits.size, self.classes_.size), _ABSENT)
        found[:, self._grade_positions_] = margins
        return found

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
        logits = sum_of_blocks(self, X)
        found = np.zeros((logits.size, self.classes_.size))
        found[:, self._grade_positions_] = FittedCutpoints.from_attributes(self).probabilities(
            logits
        )
        return found

    def predict(self, X: Table) -> Any:
        """The median grade, which of two classes is the likelier.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)

        Returns
        -------
        ndarray of shape (n,)
        """
        logits = sum_of_blocks(self, X)
        return self.grades_[FittedCutpoints.from_attributes(self).medians(logits)]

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
        tags.classifier_tags.multi_class = is_ordinal(self.ordered)
        return tags

    def _output(self) -> Output:
        if self.classes_.size > 2:
            name = f"logit of a grade above {self.grades_[0]}"
            return Output(name, name, 1)
        sign = -1 if self._grade_positions_[0] else 1
        return Output(f"logit of {self.grades_[1]}", f"logit of {self.classes_[1]}", sign)

    def _ordering(self) -> Any:
        return False if self.ordered is None else self.ordered

    def _grades(self, data: TrainingData, origin: Origin) -> tuple[Ints, Cutpoints]:
        """Each row's place among the grades that occur, and the cutpoints between those."""
        check_two_classes(data)
        classes, places = cast(Classes, data.classes), data.y.astype(np.intp)
        is_present = np.bincount(places, minlength=classes.order.size) > 0
        origin.attributes |= class_attributes(classes.labels, classes.order[is_present])
        return (np.cumsum(is_present) - 1)[places], Cutpoints(int(is_present.sum()))

    def _weighted(self, data: TrainingData) -> TrainingData:
        return _with_class_weights(data, self.class_weight)


def _with_class_weights(data: TrainingData, class_weight: Any) -> TrainingData:
    if class_weight is None or data.classes is None:
        return data
    weights = np.ones(data.y.size) if data.weights is None else data.weights
    places, classes = data.y.astype(np.intp), data.classes.labels.tolist()
    by_class = by_name(class_weight)
    if by_class is not None:
        unknown = [label for label in by_class if label not in [*classes, *data.classes.stated]]
        # As in scikit-learn, spare keys are no slip if every class is named: a fold may lack one.
        if unknown and not all(label in by_class for label in classes):
            raise UnknownNameError(
                f"class_weight names {listing(unknown)}, but the classes are {listing(classes)}."
            )
        given = [by_class.get(classes[position], 1.0) for position in data.classes.order]
        factors = np.array([check_non_negative(factor, "class_weight") for factor in given])
    elif class_weight == "balanced":
        check_two_classes(data.weighty())
        masses = np.bincount(places, weights)
        factors = weights.sum() / (np.count_nonzero(masses) * np.where(masses, masses, np.inf))
    else:
        raise ValueError(f"class_weight must be 'balanced', a dict or None, got {class_weight!r}.")
    return replace(data, weights=weights * factors[places])


def check_two_classes(data: TrainingData) -> None:
    if not data.y.size or data.y.min() == data.y.max():
        raise ValueError(
            "y has only one class among the rows with positive weight, but two are needed."
        )


def grade_positions(model: Any) -> Ints:
    """Where a classifier's `grades_` stand in its `classes_`."""
    positions: Ints = model._grade_positions_
    return positions


def class_attributes(labels: Any, grade_positions: Ints) -> dict[str, Any]:
    return {"classes_": labels, "_grade_positions_": grade_positions}

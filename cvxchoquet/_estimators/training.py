"""Checked training data, and checked rows to predict."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from cvxchoquet._capacity.arguments import listing
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.tables import (
    as_array,
    column_names,
    is_missing,
    order_of,
    ordered_categories,
    read_rows,
    read_vector,
    read_weights,
)
from cvxchoquet._capacity.types import Floats, Table
from cvxchoquet._errors import warn


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Finite rows. For a classifier, `y` holds signs. `source` is all of X and y as given."""

    criteria: Criteria
    categories: dict[Hashable, list[Hashable]]
    rows: Floats
    y: Floats
    weights: Floats | None
    classes: Any
    source: tuple[Table, Table]

    def take(self, keep: Any) -> "TrainingData":
        weights = None if self.weights is None else self.weights[keep]
        return replace(self, rows=self.rows[keep], y=self.y[keep], weights=weights)

    def weighty(self) -> "TrainingData":
        """Without the rows of weight zero, which must count for as little as absent ones."""
        return self if self.weights is None or self.weights.all() else self.take(self.weights > 0)


def read_training(X: Table, y: Table, sample_weight: Table, classify: bool) -> TrainingData:
    """Rows of weight zero are still there: see `TrainingData.weighty`."""
    names = column_names(X)
    X, (count, d) = as_matrix(X)
    criteria, categories = Criteria(d if names is None else names), ordered_categories(X)
    rows = read_rows(X, criteria, categories=categories)
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    shape = np.shape(y) if hasattr(y, "shape") else as_array(y, "y").shape
    if len(shape) == 2 and shape[1] == 1:
        column_or_1d(np.zeros(shape), warn=True)  # scikit-learn's warning about column vectors
    weights = read_weights(sample_weight, count)
    classes, targets = _read_labels(y, count) if classify else (None, read_vector(y, "y", count))
    return TrainingData(criteria, categories, rows, targets, weights, classes, (X, y))


def as_matrix(X: Table) -> tuple[Table, tuple[int, int]]:
    """X as a DataFrame or array with at least one row and column, and its shape."""
    X = X if hasattr(X, "columns") else as_array(X, "X")
    shape = tuple(X.shape)
    if len(shape) != 2:
        raise ValueError(
            f"X must be two-dimensional, got shape {shape}. Reshape your data with "
            "X.reshape(1, -1) for a single row, or X.reshape(-1, 1) for a single feature."
        )
    if 0 in shape:
        missing = "sample(s)" if shape[0] == 0 else "feature(s)"
        raise ValueError(f"X has 0 {missing} (shape={shape}) while a minimum of 1 is required.")
    return X, shape


def _read_labels(y: Table, count: int) -> tuple[Any, Floats]:
    labels = as_array(y, "y")
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.shape != (count,):
        raise ValueError(f"y must have one label for each of {count} rows, got {labels.shape}.")
    if labels.dtype.kind == "O":
        missing = [row for row, label in enumerate(labels) if is_missing(label)]
        if missing:
            raise ValueError(f"y contains NaN (a missing label) at row {missing[0]}.")
        if len({isinstance(label, str) for label in labels}) > 1:
            raise ValueError("y mixes text and numbers. Use labels of one type.")
        labels = labels if isinstance(labels[0], str) else np.array(labels.tolist())
    if labels.dtype.kind in "fc":
        read_vector(labels, "y")
    classes = np.unique(labels)
    if type_of_target(classes) == "continuous":
        raise ValueError("Unknown label type: y is continuous. Use ChoquetRegressor.")
    if classes.size > 2:
        raise ValueError(
            f"Only binary classification is supported, but y has {classes.size} classes: "
            f"{listing(classes.tolist(), 5)}. Wrap the model in OneVsRestClassifier."
        )
    order = [label for label in order_of(y) or [] if label in classes.tolist()]
    if order not in ([], classes.tolist()) and len(order) == 2:
        warn(
            f"y is ordered {listing(order)}, but classes are sorted as in scikit-learn, so the "
            f"positive class, which directions refer to, is {order[0]!r}. Pass y == {order[1]!r}."
        )
    return classes, np.where(labels == classes[-1], 1.0, -1.0)

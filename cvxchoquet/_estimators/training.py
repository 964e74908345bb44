"""Checked training data."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._input.frames import columns_of
from cvxchoquet._input.labels import read_labels
from cvxchoquet._input.tables import (
    as_array,
    as_matrix,
    ordered_categories,
    read_rows,
    read_vector,
    read_weights,
)
from cvxchoquet._input.types import Floats, Table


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
    names = columns_of(X)
    X, (count, d) = as_matrix(X)
    criteria, categories = Criteria(d if names is None else names), ordered_categories(X)
    rows = read_rows(X, criteria.names, categories=categories)
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    shape = np.shape(y) if hasattr(y, "shape") else as_array(y, "y").shape
    if len(shape) == 2 and shape[1] == 1:
        column_or_1d(np.zeros(shape), warn=True)  # scikit-learn's warning about column vectors
    weights = read_weights(sample_weight, count)
    classes, targets = read_labels(y, count) if classify else (None, read_vector(y, "y", count))
    return TrainingData(criteria, categories, rows, targets, weights, classes, (X, y))

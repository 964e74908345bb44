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
    take_rows,
)
from cvxchoquet._input.types import Floats, Ints, Table


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Finite rows. For a classifier, `y` holds signs.

    Attributes
    ----------
    source
        All of X and y, as the user gave them.
    kept
        Which of the source's rows these are; None for all.
    """

    criteria: Criteria
    categories: dict[Hashable, list[Hashable]]
    rows: Floats
    y: Floats
    weights: Floats | None
    classes: Any
    source: tuple[Table, Table]
    kept: Ints | None = None

    def take(self, keep: Ints) -> "TrainingData":
        weights = None if self.weights is None else self.weights[keep]
        kept = keep if self.kept is None else self.kept[keep]
        return replace(self, rows=self.rows[keep], y=self.y[keep], weights=weights, kept=kept)

    def as_given(self) -> tuple[Table, Table]:
        """These rows of X and y, in the user's types."""
        X, y = self.source
        return (X, y) if self.kept is None else (take_rows(X, self.kept), take_rows(y, self.kept))

    def weighty(self) -> "TrainingData":
        """Without the rows of weight zero, which must count for as little as absent ones."""
        if self.weights is None or self.weights.all():
            return self
        return self.take(np.flatnonzero(self.weights))


def read_training(X: Table, y: Table, sample_weight: Table, classify: bool) -> TrainingData:
    """Rows of weight zero are still there: see `TrainingData.weighty`."""
    names, source = columns_of(X), (X, y)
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
    return TrainingData(criteria, categories, rows, targets, weights, classes, source)

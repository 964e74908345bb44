"""The labels of a classifier."""

from typing import Any

import numpy as np
from sklearn.utils.multiclass import type_of_target

from cvxchoquet._errors import warn
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.frames import is_missing, order_of
from cvxchoquet._input.tables import as_array, read_vector
from cvxchoquet._input.types import Floats, Table


def read_labels(y: Table, count: int) -> tuple[Any, Floats]:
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

"""The labels of a classifier."""

from typing import Any

import numpy as np
from sklearn.utils.multiclass import type_of_target

from cvxchoquet._errors import FILTERS_LOCK, warn
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.frames import entries_of, is_missing, order_of
from cvxchoquet._input.tables import read_vector, single_column
from cvxchoquet._input.types import Floats, Table


def label_array(y: Table, count: int) -> Any:
    """One label a row, in a type of NumPy's own where there is one."""
    labels = entries_of(single_column(y, "y"))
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
    return labels


def read_labels(y: Table, count: int) -> tuple[Any, Floats]:
    """The classes, and each row's as a sign."""
    labels = label_array(y, count)
    classes = np.unique(labels)
    with FILTERS_LOCK:
        target_type = type_of_target(classes)
    if target_type == "continuous":
        raise ValueError("Unknown label type: y is continuous. Use ChoquetRegressor.")
    if classes.size > 2:
        raise ValueError(
            f"Only binary classification is supported, but y has {classes.size} classes: "
            f"{listing(classes.tolist(), 5)}. Wrap the model in OneVsRestClassifier."
        )
    order = [label for label in order_of(single_column(y, "y")) or [] if label in classes.tolist()]
    if order not in ([], classes.tolist()) and len(order) == 2:
        warn(
            f"y is ordered {listing(order)}, but classes are sorted as in scikit-learn, so the "
            f"positive class, which directions refer to, is {order[0]!r}. Pass y == {order[1]!r}."
        )
    return classes, np.where(labels == classes[-1], 1.0, -1.0)


def readable_classes(classes: Any) -> Any:
    """The classes, or 0 and 1 for those that scikit-learn refuses, such as intervals."""
    is_known = classes.dtype != object or isinstance(classes[0], str)
    return classes if is_known else np.arange(classes.size)

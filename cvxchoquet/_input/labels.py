"""Reading a classifier's target: its classes, and their order if they are grades."""

from collections.abc import Hashable, Iterator, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from cvxchoquet._errors import TooLargeError, warn
from cvxchoquet._input.arguments import check_flag, is_collection, listing, refuse_duplicates
from cvxchoquet._input.frames import entries_of, is_missing, order_of, plain_label
from cvxchoquet._input.tables import read_vector, single_column
from cvxchoquet._input.types import Floats, Ints, Table


class Classes(NamedTuple):
    """The classes of a target.

    Attributes
    ----------
    labels
        The distinct labels, sorted.
    order
        Indices into `labels`, from the worst class to the best.
    stated
        The grades that the user listed, whether or not they occur.
    is_unordered
        Whether there are three or more classes, and `order` has no meaning.
    """

    labels: Any
    order: Ints
    stated: list[Hashable]
    is_unordered: bool = False

    def of(self, positions: Floats) -> Any:
        """The labels at these positions in the order, encoded by `sklearn_classes`."""
        return sklearn_classes(self.labels)[self.order[positions.astype(np.intp)]]


def label_array(y: Table, count: int, name: str = "y") -> Any:
    """The labels, of shape (count,). Numbers in an object array get a numeric dtype."""
    labels = entries_of(single_column(y, name))
    if labels.shape != (count,):
        raise ValueError(
            f"{name} must have one label for each of {count} rows, got {labels.shape}."
        )
    if labels.dtype.kind == "O":
        missing = [row for row, label in enumerate(labels) if is_missing(label)]
        if missing:
            raise ValueError(f"{name} contains NaN (a missing label) at row {missing[0]}.")
        if len({isinstance(label, str) for label in labels}) > 1:
            raise ValueError(f"{name} mixes text and numbers. Use labels of one type.")
        labels = labels if isinstance(labels[0], str) else np.array(labels.tolist())
    if labels.dtype.kind in "fc":
        read_vector(labels, name)
    return labels


def read_labels(y: Table, count: int, ordered: Any, max_classes: int) -> tuple[Classes, Floats]:
    """The classes, and the position of each row's class in their order.

    `max_classes` is the model's limit on classes that have no order.
    """
    classes, indices = np.unique(label_array(y, count), return_inverse=True)
    own = order_of(single_column(y, "y"))
    # Fractions such as 2.5 can be grades: if listed, categorical, or on two rows each on average.
    are_grades = is_collection(ordered) or (ordered and (own or classes.size <= count / 2))
    if classes.dtype.kind == "f" and not (_are_whole(classes) or are_grades):
        raise ValueError("Unknown label type: y is continuous. Use ChoquetRegressor.")
    if is_collection(ordered):
        stated = given_order(ordered)
        order = _order_by(stated, classes)
    elif check_flag(ordered, "ordered"):
        stated = own or []
        order = _order_by(stated, classes) if stated else _numeric_order(classes)
    else:
        _check_unordered(classes, np.bincount(indices), own or [], max_classes)
        stated, order = [], np.arange(classes.size)
    found = Classes(classes, order, stated, classes.size > 2 and not is_ordinal(ordered))
    return found, np.argsort(order)[indices].astype(np.float64)


def is_ordinal(ordered: Any) -> bool:
    return is_collection(ordered) or bool(ordered)


def given_order(ordered: Any) -> list[Hashable]:
    if isinstance(ordered, Set | Mapping | Iterator):
        raise ValueError(
            f"ordered must be True, False or a list of grades from worst to best; got {ordered!r}."
        )
    grades = [_plain(grade) for grade in ordered]
    refuse_duplicates(grades, "grades in ordered")
    return grades


def sklearn_classes(classes: Any) -> Any:
    """The classes, or their indices if scikit-learn rejects them (intervals, fractions)."""
    kind = classes.dtype.kind
    is_known = _are_whole(classes) if kind == "f" else kind != "O" or isinstance(classes[0], str)
    return classes if is_known else np.arange(classes.size)


def _order_by(grades: list[Hashable], classes: Any) -> Ints:
    """The indices that sort `classes` into the order of `grades`."""
    positions = {grade: position for position, grade in enumerate(grades)}
    labels = [_plain(label) for label in classes]
    unknown = [label for label in labels if label not in positions]
    if unknown:
        advice = (
            " If a tool such as cross_val_predict has recoded y, give it each grade's position in "
            "the order instead, and pass ordered=True."
            if labels == list(range(len(labels)))
            else ""
        )
        raise ValueError(
            f"y holds {listing(unknown, 5)}, but ordered lists only the grades {listing(grades)}."
            + advice
        )
    return np.argsort([positions[label] for label in labels])


def _numeric_order(classes: Any) -> Ints:
    if classes.dtype.kind not in "biuf":
        raise ValueError(
            f"The grades {listing(classes.tolist(), 5)} have no order of their own. List them from "
            "worst to best, as ordered=[...], or make y an ordered categorical."
        )
    return np.arange(classes.size)


def _check_unordered(classes: Any, counts: Ints, own_order: list[Hashable], limit: int) -> None:
    named = f"y has {classes.size} classes: {listing(classes.tolist(), 5)}"
    advice = "If they are grades, pass ordered=True, or list them from worst to best."
    if classes.size > limit == 2:
        raise ValueError(
            f"Only binary classification is supported without an order, but {named}. {advice} "
            "Otherwise use ChoquetGAMClassifier."
        )
    if classes.size > limit:
        raise TooLargeError(f"{named}. The limit is {limit}. {advice} Otherwise merge some.")
    if classes.size > 2 and counts.min() == 1:
        raise ValueError(
            f"y has only one row of the class {listing(classes[counts == 1].tolist(), 5)}, from "
            "which nothing can be learned. Correct its label, merge it with another, or drop it."
        )
    order = [label for label in own_order if label in classes.tolist()]
    if order != classes.tolist() and classes.size == len(order) == 2:
        warn(
            f"y is ordered {listing(order)}, but classes are sorted as in scikit-learn, so the "
            f"positive class, which directions refer to, is {order[0]!r}. Pass ordered=True."
        )


def _are_whole(numbers: Floats) -> bool:
    return bool((numbers == numbers.round()).all())


def _plain(label: Any) -> Hashable:
    return plain_label(label.item() if isinstance(label, np.generic) else label)

"""Reading classifiers' probabilities, which have an axis of classes and one of sources.

A *flat* table has all classes of the first source, then those of the second, and so on. That is the
order of scikit-learn's `StackingClassifier`, which for two classes keeps only the second one.
"""

import numpy as np

from cvxchoquet._input.frames import is_frame
from cvxchoquet._input.names import holds_named_rows
from cvxchoquet._input.tables import as_array
from cvxchoquet._input.types import Floats, Table

# From 0 to 1, with room for the rounding error of single precision.
SCORE_RANGE = -1e-6, 1 + 1e-6
# Probabilities that were rounded for a file sum to 1 within this, on average over the rows.
_SUM_TOLERANCE = 0.02


def checked_scores(values: Floats, where: str) -> Floats:
    if (is_outside := (values < SCORE_RANGE[0]) | (values > SCORE_RANGE[1])).any():
        row = int(is_outside.argmax())
        raise ValueError(
            f"{where} holds {values[row]:g} at row {row}, but scores must be probabilities from "
            "0 to 1. In a StackingClassifier, use stack_method='predict_proba' and no passthrough."
        )
    return values


def score_axes(table: Table) -> tuple[int, int] | None:
    """The numbers of classes and of sources, or None if the table is flat."""
    if is_frame(table) or holds_named_rows(table):
        return None
    shape = as_array(table, "X").shape
    return shape[1:] if len(shape) == 3 else None


def flat_scores(table: Table, expected: tuple[int, int] | None = None) -> Table:
    """A flat table, from an array of rows by classes by sources. Other tables are unchanged."""
    if (axes := score_axes(table)) is None:
        return table
    array = as_array(table, "X")
    if expected not in (None, axes):
        raise ValueError(
            f"X must have the shape (rows, classes, sources), here with {expected}; "
            f"got {array.shape}."
        )
    return array.transpose(0, 2, 1).reshape(len(array), axes[0] * axes[1])


def columns_per_source(rows: Floats, classes: int, sources: int | None) -> int:
    """How many columns a source has in a flat table: one a class, or just one for two classes."""
    count = rows.shape[1]
    options = [n for n in {classes, 1 if classes == 2 else classes} if not count % n]
    options = [n for n in options if sources in (None, count // n)]
    if not options:
        each = "each source" if sources is None else f"each of the {sources} sources"
        raise ValueError(
            f"X has {count} feature(s), but y has {classes} classes, and {each} needs a column "
            "for every class."
        )
    if count % classes:
        return 1
    is_by_source = _sum_to_one(rows.reshape(len(rows), -1, classes).sum(axis=2))
    if not is_by_source and _sum_to_one(rows.reshape(len(rows), classes, -1).sum(axis=1)):
        raise ValueError(
            "The columns of X seem to be grouped by class, but must be grouped by source. Pass an "
            "array of shape (rows, classes, sources), and do not flatten it."
        )
    return max(options) if is_by_source else min(options)


def _sum_to_one(sums: Floats) -> bool:
    return bool(np.abs(sums - 1).mean() < _SUM_TOLERANCE)

"""Reading and validating the training data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.limits import check_grades
from cvxchoquet._estimators.observations import Observations, row_numbers, sampling_units
from cvxchoquet._input.frames import as_column, is_indexed_series
from cvxchoquet._input.labels import Classes, label_array, read_labels, sklearn_classes
from cvxchoquet._input.names import Names, check_same_rows, column_names
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.tables import (
    as_array,
    as_matrix,
    median_of,
    read_vector,
    read_weights,
    take_rows,
    with_median,
)
from cvxchoquet._input.types import Floats, Ints, Table


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The training rows, encoded by the schema. For a classifier, `y` holds indices of grades.

    With an exposure, `y` is a rate: the target divided by it.

    Attributes
    ----------
    weights
        The product of the sample weights, the exposures and any class weights.
    sample_weights, exposures
        As the user gave them, or None.
    source
        The whole of X as the user gave it, and the whole of y in a type that a splitter accepts.
    given_y
        The whole of y as the user gave it.
    kept
        The indices of these rows in the source, or None if they are all of its rows.
    groups
        A label for each row of the source, or None if the rows are not grouped.
    """

    schema: Schema
    rows: Floats
    y: Floats
    weights: Floats | None
    classes: Classes | None
    source: tuple[Table, Table]
    given_y: Table
    kept: Ints | None = None
    groups: Any = None
    sample_weights: Floats | None = None
    exposures: Floats | None = None

    def take(self, keep: Ints | slice) -> "TrainingData":
        names = ("rows", "y", "weights", "sample_weights", "exposures")
        parts = {name: own[keep] for name in names if (own := getattr(self, name)) is not None}
        kept = (np.arange(self.y.size) if self.kept is None else self.kept)[keep]
        return replace(self, kept=kept, **parts)

    def with_groups(self, groups: Table) -> "TrainingData":
        if groups is None:
            return self
        check_same_rows({"X": self.source[0], "y": self.given_y, "groups": groups})
        return replace(self, groups=label_array(groups, self.y.size, "groups"))

    @property
    def kept_groups(self) -> Any:
        return self.groups if self.groups is None or self.kept is None else self.groups[self.kept]

    @property
    def row_weights(self) -> Floats:
        """`weights`, or ones if there are none."""
        return np.ones(self.y.size) if self.weights is None else self.weights

    @property
    def weights_without_exposures(self) -> Floats:
        if self.exposures is None:
            return self.row_weights
        return np.ones(self.y.size) if self.sample_weights is None else self.sample_weights

    @property
    def offsets(self) -> Floats | None:
        """What the offset adds to the sum of the blocks, or None if there is none."""
        positions = self.schema.positions("offset")
        return self.offset_sign * self.rows[:, positions[0]] if positions else None

    @property
    def offset_sign(self) -> float:
        """-1 if the order of two classes is reversed, since the offset is for ``classes_[1]``."""
        return -1.0 if self.classes is not None and self.classes.order[0] else 1.0

    @property
    def exposure_unit(self) -> float:
        """The mean exposure, or 1. Defaults are relative to it, so that its unit has no effect."""
        exposures = self.exposures
        return 1.0 if exposures is None else np.average(exposures, weights=self.sample_weights)

    def observations(self) -> Observations:
        """The distinct rows. An exposure tells rows apart, and is never taken for a count."""
        found = Observations.of(*self._identities(), self.kept_groups)
        if self.exposures is None:
            return found
        return replace(found, weights=found.weights * self.exposures[found.rows])

    def _identities(self) -> tuple[Any, Floats, Floats]:
        """The columns, targets and weights by which copies of a row are recognized."""
        columns = self.rows.T if self.exposures is None else [*self.rows.T, self.exposures]
        return columns, self.y, self.weights_without_exposures

    @cached_property
    def units(self) -> Ints:
        """A number for each row, which is the same for rows that must be held out together."""
        if self.groups is not None:
            return row_numbers([self.kept_groups])
        return sampling_units(*self._identities())

    @cached_property
    def copies_per_row(self) -> float:
        """The mean, over the rows, of how often a row occurs other than by chance."""
        sizes = np.bincount(replace(self, groups=None).units)
        return float(sizes @ sizes / sizes.sum())

    @cached_property
    def medians(self) -> dict[int, float]:
        """The median that replaces missing values, by position. Empty if they are not allowed."""
        columns = enumerate(self.schema.columns) if self.schema.missing == "learn" else ()
        return {
            i: median_of(self.rows[:, i], self.weights) for i, c in columns if c.kind != "levels"
        }

    def filled(self, column: int) -> Floats:
        """One column, with its missing values replaced by the median."""
        return with_median(self.rows[:, column], self.medians.get(column))

    def as_given(self) -> tuple[Table, Table]:
        """These rows of X and y, in the user's types."""
        X, y = self.source[0], self.given_y
        return (X, y) if self.kept is None else (take_rows(X, self.kept), take_rows(y, self.kept))

    def drop_zero_weights(self) -> "TrainingData":
        """Drop the rows of weight 0, which must not affect a fit, not even through its scaling."""
        if self.weights is None or self.weights.all():
            return self
        return self.take(np.flatnonzero(self.weights))


def read_training(
    X: Table,
    y: Table,
    sample_weight: Table,
    schema_of: Callable[[Table, Names], Schema],
    ordered: Any,
    max_classes: int = 2,
) -> TrainingData:
    """Validate and encode the data. `ordered` is None for a regressor. Rows of weight 0 remain."""
    table, (count, d) = as_matrix(X)
    schema = schema_of(table, Criteria(column_names(table) or d).names)
    rows = schema.read(table)
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    weights = read_weights(sample_weight, count)
    if ordered is not None:
        classes, targets = read_labels(y, count, ordered, max_classes)
        check_grades(0 if classes.is_unordered else classes.order.size)
    else:
        classes, targets = None, read_vector(y, "y", count, grades=True)
    column = as_column(y)
    if len((column if hasattr(column, "shape") else as_array(y, "y")).shape) == 2:
        column_or_1d(targets[:, None], warn=True)  # scikit-learn's warning that y is 2-D
    check_same_rows({"X": X, "y": y, "sample_weight": sample_weight})
    source = (X, _for_splitters(y, targets, classes))
    if classes is not None and classes.order.size > 2 and schema.positions("offset"):
        raise ValueError(f"offset needs two classes, but y has {classes.order.size}.")
    data = TrainingData(schema, rows, targets, weights, classes, source, y, sample_weights=weights)
    exposures = schema.exposures(table)
    return data if exposures is None else _as_rates(data, exposures)


def _as_rates(data: TrainingData, exposures: Floats) -> TrainingData:
    assert data.schema.exposure is not None
    what, weights = f"The exposure {data.schema.exposure.name!r}", exposures * data.row_weights
    if (is_wrong := (exposures == 0) & (data.y * data.row_weights != 0)).any():
        row = int(is_wrong.argmax())
        raise ValueError(f"{what} is 0 at row {row}, where y is {data.y[row]:g}. Both must be 0.")
    if not weights.any():
        raise ValueError(f"{what} is 0 in all rows.")
    rates = data.y / np.where(exposures, exposures, 1)
    return replace(data, y=rates, weights=weights, exposures=exposures)


def _for_splitters(y: Table, targets: Floats, classes: Classes | None) -> Table:
    """The target in a type that scikit-learn accepts, as the user's own Series where possible."""
    is_readable = classes is None or sklearn_classes(classes.labels) is classes.labels
    if is_indexed_series(y) and y.dtype.kind in "biuf" and is_readable:
        return y
    return targets if classes is None else classes.of(targets)

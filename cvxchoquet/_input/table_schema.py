"""The schema of a table: the columns that a model reads, and their conversion to floats."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from cvxchoquet._errors import UnknownNameError, warn
from cvxchoquet._input.arguments import is_collection, listing, refuse_duplicates
from cvxchoquet._input.columns import (
    MissingValueError,
    UnorderedError,
    all_numbers,
    as_time,
    read_column,
    read_days,
    time_kind,
)
from cvxchoquet._input.frames import entries_of, is_missing, order_of, plain_label
from cvxchoquet._input.names import Names, are_default_names, by_name, column_names
from cvxchoquet._input.nominal import as_level, is_nominal, levels_of, read_levels
from cvxchoquet._input.records import Record, require
from cvxchoquet._input.scores import checked_scores, flat_scores
from cvxchoquet._input.tables import SplitTable, split_columns
from cvxchoquet._input.types import Floats, Table

Labels: TypeAlias = Mapping[Hashable, list[Hashable]]
Role: TypeAlias = Literal["criterion", "covariate", "feature", "offset", "score"]
Kind: TypeAlias = Literal["numbers", "ordered", "levels", "dates", "durations"]
Missing: TypeAlias = Literal["error", "learn"] | None


class Column(Record, frozen=True):
    """One column of a table.

    Attributes
    ----------
    role
        A criterion enters an integral, a covariate enters linearly beside it, and a feature
        belongs to an additive model. An offset is added to the linear predictor. A score is one
        source's probability of one class.
    kind
        Numbers are read as they are, and dates and durations as days. An ordered label or a level
        is read as its position in `labels`. A new level is read as -1, and a new ordered label of
        a feature as infinity.
    labels
        Ordered labels ascend. Among levels, None stands for a missing value, and comes last.
    """

    name: Hashable
    role: Role
    kind: Kind = "numbers"
    labels: list[Hashable] = []  # noqa: RUF012

    def __post_init__(self) -> None:
        refuse_duplicates(self.labels, f"labels of {self.name!r}")
        present = self.labels[:-1] if self.kind == "levels" else self.labels
        require(None not in present, "of the labels, only the last level may be null")

    @classmethod
    def of(cls, name: Hashable, role: Role, values: Table) -> Self:
        """Infer the column's kind and labels from its training values."""
        if role in ("offset", "score"):
            return cls(name, role)
        is_empty = role == "feature" and all(map(is_missing, entries_of(values)))
        if is_empty or (role != "criterion" and is_nominal(values)):
            return cls(name, role, "levels", levels_of(values, column_name(name)))
        if role == "feature" and (kind := time_kind(values)):
            return cls(name, role, kind)
        order = order_of(values)
        return cls(name, role) if order is None else cls(name, role, "ordered", order)

    def read(self, values: Table, where: str, allows_missing: bool) -> Floats:
        """The values as floats. `where` names the column in error messages."""
        if self.role == "offset":
            return _read_complete(values, f"The offset {self.name!r}")
        if self.role == "score":
            return checked_scores(read_column(values, where, None), where)
        if self.kind == "levels":
            if self.role == "feature" and self.labels == [None]:  # all missing in training
                return np.zeros(len(values))
            return read_levels(values, where, self.labels, allows_missing)
        if self.kind in ("dates", "durations"):
            return read_days(values, where, self.kind)
        if self.kind == "ordered":
            return self._read_ordered(values, where, allows_missing)
        if not all_numbers(order_of(values) or []):
            raise ValueError(f"{where} is categorical, but held numbers in training.")
        return read_column(values, where, None, allows_missing)

    def code(self, value: Any) -> float:
        """One raw value as `read` gives it. A label must be known, and None is a missing value."""
        if is_collection(value):
            raise ValueError(f"{self.name!r} needs one value here, got {value!r}.")
        if is_missing(value):
            if self.kind != "levels" and self.role != "offset":
                return np.nan  # always the same object, so that keys with it are equal
        elif self.labels and {plain_label(value), as_level(value)}.isdisjoint(self.labels):
            raise UnknownNameError(
                f"{self.name!r} has no level {value!r}. Its levels are {listing(self.labels)}."
            )
        return float(self.read(np.array([value], object), f"The value of {self.name!r}", True)[0])

    def raw(self, code: float) -> Any:
        """A value that `read` turns into this number. A missing or new one is None."""
        if self.labels:
            return self.labels[int(code)] if code in range(len(self.labels)) else None
        if np.isnan(code) or self.kind == "numbers":
            return None if np.isnan(code) else float(code)
        return as_time(code, self.kind)

    def _read_ordered(self, values: Table, where: str, allows_missing: bool) -> Floats:
        labels, has_numbers = self.labels, _holds_numbers(values)
        if self.role == "feature" and has_numbers == all_numbers(labels):
            return self._read_with_new_labels(values, where)
        if all_numbers(labels) or not has_numbers:
            return read_column(values, where, labels, allows_missing)
        positions = read_column(values, where, None, allows_missing)  # codes in place of labels
        outside = positions[(positions < 0) | (positions > len(labels) - 1)]
        if self.role == "feature" and outside.size:
            raise ValueError(
                f"{where} holds {outside[0]:g}. Give the labels {listing(labels)}, or their "
                f"positions from 0 to {len(labels) - 1}."
            )
        return positions

    def _read_with_new_labels(self, values: Table, where: str) -> Floats:
        known = {label: position for position, label in enumerate(self.labels)}
        entries = [None if is_missing(e) else plain_label(e) for e in entries_of(values).tolist()]
        entries = [e if e in known or as_level(e) is not None else None for e in entries]
        if new := [e for e in dict.fromkeys(entries) if e is not None and e not in known]:
            warn(
                f"{where} holds {listing(new, 5)}, outside its ordered categories "
                f"{listing(known)}. Such rows get the average effect."
            )
        return np.array([np.nan if e is None else known.get(e, np.inf) for e in entries], float)


class Exposure(Record, frozen=True):
    """The column of X that multiplies a regressor's prediction, and its position there."""

    name: Hashable
    position: int


class Schema(Record, frozen=True):
    """Converts a table to *rows*, which are floats of shape (..., number of columns).

    If `missing` is "learn", a missing number is read as NaN. Otherwise it is an error. `missing` is
    None for a model without that parameter, so that error messages do not recommend it.

    An `exposure` is none of the `columns`, and so is not in the rows.

    If there are `scored_classes`, a table may also be an array of rows by classes by sources.
    """

    columns: list[Column]
    missing: Missing = None
    exposure: Exposure | None = None
    scored_classes: int = 0

    def __post_init__(self) -> None:
        require(self.columns, "columns is empty")
        position = self.exposure.position if self.exposure else 0
        require(0 <= position <= len(self.columns), "the exposure's position is out of range")
        refuse_duplicates(self.input_names, "columns")

    @classmethod
    def of(cls, table: Table, roles: Mapping[Hashable, Role | None], missing: Missing) -> Self:
        """The schema of a training table.

        `roles` has the names of its columns, in order. The exposure's role is None.
        """
        pairs = zip(roles.items(), split_columns(table, tuple(roles), "X").columns, strict=True)
        exposures = (Exposure(name, i) for i, name in enumerate(roles) if not roles[name])
        columns = [Column.of(name, role, values) for (name, role), values in pairs if role]
        return cls(columns, missing, next(exposures, None))

    @cached_property
    def input_names(self) -> Names:
        """The names of all columns of X, including the exposure."""
        if (exposure := self.exposure) is None:
            return self.names
        return (*self.names[: exposure.position], exposure.name, *self.names[exposure.position :])

    @cached_property
    def names(self) -> Names:
        return tuple(column.name for column in self.columns)

    @cached_property
    def numeric(self) -> Names:
        """The names of all columns but the nominal ones."""
        return tuple(column.name for column in self.columns if column.kind != "levels")

    @cached_property
    def criteria(self) -> Names:
        return tuple(column.name for column in self.columns if column.role == "criterion")

    @cached_property
    def covariates(self) -> Names:
        return tuple(column.name for column in self.columns if column.role == "covariate")

    @cached_property
    def levels(self) -> Labels:
        """The levels of each nominal column."""
        return {column.name: column.labels for column in self.columns if column.kind == "levels"}

    @cached_property
    def categories(self) -> Labels:
        """The labels of each ordered categorical."""
        return {column.name: column.labels for column in self.columns if column.kind == "ordered"}

    @cached_property
    def times(self) -> dict[Hashable, Kind]:
        """The kind of each column of dates or durations."""
        return {c.name: c.kind for c in self.columns if c.kind in ("dates", "durations")}

    @cached_property
    def _takes_any_numbers(self) -> bool:
        return all(c.kind == "numbers" and c.role not in ("offset", "score") for c in self.columns)

    def positions(self, role: Role) -> list[int]:
        return [position for position, column in enumerate(self.columns) if column.role == role]

    def values(self, rows: Floats, name: Hashable) -> Floats:
        """The named column of `rows`, which is a result of `read`."""
        return rows[..., self.names.index(name)]

    def split(self, table: Table) -> SplitTable:
        """The table's `columns`. If they are matched by name, it need not have the exposure."""
        if self.exposure is None or self.matches_by_name(table):
            return split_columns(self.flattened(table), self.names, "X")
        keys, columns, shape, _ = split_columns(table, self.input_names, "X")
        at = self.exposure.position
        del columns[at]
        return SplitTable(keys[:at] + keys[at + 1 :], columns, (*shape[:-1], len(columns)))

    def flattened(self, table: Table) -> Table:
        """The table, with any axes of classes and sources merged."""
        count = self.scored_classes
        return flat_scores(table, (count, len(self.columns) // count)) if count else table

    def matches_by_name(self, table: Table) -> bool:
        names = column_names(table) if (named := by_name(table)) is None else tuple(named)
        return not (are_default_names(names or ()) or are_default_names(self.input_names))

    def exposures(self, table: Table) -> Floats | None:
        """Each row's exposure, or None if the model has none."""
        if self.exposure is None:
            return None
        what = f"The exposure {self.exposure.name!r}"
        column = split_columns(table, self.input_names, "X").columns[self.exposure.position]
        if ((exposures := _read_complete(column, what)) < 0).any():
            raise ValueError(f"{what} is negative at row {np.argmax(exposures < 0)}.")
        return exposures

    def read(self, table: Table) -> Floats:
        """The table as rows. The result may share memory with `table`."""
        split, allows_missing = self.split(table), self.missing == "learn"
        if self._takes_any_numbers and (numbers := split.as_floats(allows_missing)) is not None:
            return numbers
        try:
            return split.joined(
                column.read(values, column_name(key), allows_missing)
                for column, key, values in zip(self.columns, split.keys, split.columns, strict=True)
            )
        except MissingValueError as error:
            advice = " Fill or drop such rows, or fit with missing='learn'." if self.missing else ""
            raise MissingValueError(f"{error}{advice}") from None
        except UnorderedError as error:
            raise UnorderedError(f"{error}{self._advice_on_text(split.columns)}") from None

    def check_observed(self, rows: Floats) -> None:
        """Refuse a column whose values are all missing."""
        for column, values in zip(self.columns, rows.T, strict=True):
            labels = column.labels
            if (values == labels.index(None) if None in labels else np.isnan(values)).all():
                raise ValueError(
                    f"{column_name(column.name)} is entirely missing in the rows to fit. Drop it."
                )

    def _advice_on_text(self, table: list[Table]) -> str:
        if not self.criteria:
            return " It held numbers in training."
        wanted = [
            column.name
            for column, values in zip(self.columns, table, strict=True)
            if column.role == "covariate"
            or (column.role == "criterion" and column.kind != "ordered" and is_nominal(values))
        ]
        if not self.missing or len(wanted) == len(self.covariates):
            return ""
        return f" For one effect per level, fit with covariates=[{listing(wanted)}]."


def roles_of(
    names: Names, default: Role, covariates: Any = None, offset: Any = None, exposure: Any = None
) -> dict[Hashable, Role | None]:
    """Each column's role for `Schema.of`, from an estimator's parameters."""
    covariates = [] if covariates is None else covariates
    is_one_name = not is_collection(covariates) or (
        isinstance(covariates, tuple) and covariates in names
    )
    if not is_one_name and iter(covariates) is covariates:
        raise ValueError("covariates is an iterator, which one fit would exhaust. Pass a list.")
    named: list[tuple[Any, str, Role | None]] = [
        *(
            (name, "covariates", "covariate")
            for name in ([covariates] if is_one_name else covariates)
        ),
        (offset, "offset", "offset"),
        (exposure, "exposure", None),
    ]
    found: dict[Hashable, Role | None] = {}
    for name, parameter, role in named:
        if name is None and role != "covariate":
            continue
        if is_collection(name) and not isinstance(name, tuple):
            raise ValueError(f"{parameter} takes a name of a column of X, not the column's values.")
        if isinstance(name, bool | np.bool_) or name not in names:
            how = "no names, so give positions:" if are_default_names(names) else "the columns"
            raise UnknownNameError(f"{parameter} names {name!r}, but X has {how} {listing(names)}.")
        refuse_duplicates([*found, name], "columns in covariates, offset and exposure")
        found[name] = role
    if len(found) == len(names):
        raise ValueError(
            f"No {'features' if default == 'feature' else 'criteria'} are left, as covariates, "
            "offset and exposure name every column of X. The model needs at least one."
        )
    return {name: found.get(name, default) for name in names}


def column_name(name: Hashable) -> str:
    return f"Column {name!r} of X"


def _read_complete(values: Table, what: str) -> Floats:
    """Numbers that may not be missing, whatever the model does with other missing values."""
    numbers = read_column(values, what, None, allows_missing=True)
    if np.isnan(numbers).any():
        raise ValueError(f"{what} is missing (NaN) at row {np.isnan(numbers).argmax()}.")
    return numbers


def _holds_numbers(values: Table) -> bool:
    entries = entries_of(values)
    if entries.dtype.kind in "biuf":
        return True
    return all_numbers([entry for entry in entries.tolist() if not is_missing(entry)])

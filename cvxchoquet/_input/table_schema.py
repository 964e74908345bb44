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
    read_column,
    read_days,
    time_kind,
)
from cvxchoquet._input.frames import entries_of, is_missing, order_of, plain_label
from cvxchoquet._input.names import Names, are_default_names
from cvxchoquet._input.nominal import as_level, is_nominal, levels_of, read_levels
from cvxchoquet._input.records import Record, require
from cvxchoquet._input.tables import split_columns
from cvxchoquet._input.types import Floats, Table

Labels: TypeAlias = Mapping[Hashable, list[Hashable]]
Role: TypeAlias = Literal["criterion", "covariate", "feature"]
Kind: TypeAlias = Literal["numbers", "ordered", "levels", "dates", "durations"]
Missing: TypeAlias = Literal["error", "learn"] | None


class Column(Record, frozen=True):
    """One column of a table.

    Attributes
    ----------
    role
        A criterion enters an integral, a covariate enters linearly beside it, and a feature
        belongs to an additive model.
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
        is_empty = role == "feature" and all(map(is_missing, entries_of(values)))
        if is_empty or (role != "criterion" and is_nominal(values)):
            return cls(name, role, "levels", levels_of(values, column_name(name)))
        if role == "feature" and (kind := time_kind(values)):
            return cls(name, role, kind)
        order = order_of(values)
        return cls(name, role) if order is None else cls(name, role, "ordered", order)

    def read(self, values: Table, where: str, allows_missing: bool) -> Floats:
        """The values as floats. `where` names the column in error messages."""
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


class Schema(Record, frozen=True):
    """Converts a table to *rows*, which are floats of shape (..., number of columns).

    If `missing` is "learn", a missing number is read as NaN. Otherwise it is an error. `missing` is
    None for a model without that parameter, so that error messages do not recommend it.
    """

    columns: list[Column]
    missing: Missing = None

    def __post_init__(self) -> None:
        require(self.columns, "columns is empty")
        refuse_duplicates(self.names, "columns")

    @classmethod
    def of(cls, table: Table, roles: Mapping[Hashable, Role], missing: Missing) -> Self:
        """The schema of a training table. `roles` has the names of its columns, in order."""
        pairs = zip(roles.items(), split_columns(table, tuple(roles), "X").columns, strict=True)
        return cls([Column.of(name, role, values) for (name, role), values in pairs], missing)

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

    def positions(self, role: Role) -> list[int]:
        return [position for position, column in enumerate(self.columns) if column.role == role]

    def values(self, rows: Floats, name: Hashable) -> Floats:
        """The named column of `rows`, which is a result of `read`."""
        return rows[..., self.names.index(name)]

    def read(self, table: Table) -> Floats:
        """The table as rows. The result may share memory with `table`."""
        split, allows_missing = split_columns(table, self.names, "X"), self.missing == "learn"
        is_numeric = not (self.categories or self.levels or self.times)
        if is_numeric and (numbers := split.as_floats(allows_missing)) is not None:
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
            if column.role == "covariate" or (column.kind != "ordered" and is_nominal(values))
        ]
        if not self.missing or len(wanted) == len(self.covariates):
            return ""
        return f" For one effect per level, fit with covariates=[{listing(wanted)}]."


def roles_with_covariates(names: Names, covariates: Any) -> dict[Hashable, Role]:
    """Each column's role: covariate if `covariates` names it, otherwise criterion."""
    covariates = [] if covariates is None else covariates
    is_one_name = not is_collection(covariates) or (
        isinstance(covariates, tuple) and covariates in names
    )
    if not is_one_name and iter(covariates) is covariates:
        raise ValueError("covariates is an iterator, which one fit would exhaust. Pass a list.")
    given = [covariates] if is_one_name else list(covariates)
    unknown = [name for name in given if isinstance(name, bool | np.bool_) or name not in names]
    if unknown:
        how = "has no names, so give positions:" if are_default_names(names) else "has the columns"
        raise UnknownNameError(
            f"covariates names {listing(unknown)}, but X {how} {listing(names)}."
        )
    refuse_duplicates(given, "covariates")
    if len(given) == len(names):
        raise ValueError(
            "No criteria are left, as covariates names every column of X. "
            "The integral needs at least one."
        )
    return {name: "covariate" if name in given else "criterion" for name in names}


def column_name(name: Hashable) -> str:
    return f"Column {name!r} of X"


def _holds_numbers(values: Table) -> bool:
    entries = entries_of(values)
    if entries.dtype.kind in "biuf":
        return True
    return all_numbers([entry for entry in entries.tolist() if not is_missing(entry)])

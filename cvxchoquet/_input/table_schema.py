"""The columns that a model reads: criteria and covariates, their categories, and their gaps."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from cvxchoquet._errors import UnknownNameError, warn
from cvxchoquet._input.arguments import check_choice, is_collection, listing, refuse_duplicates
from cvxchoquet._input.columns import (
    DATES,
    DURATIONS,
    MissingValueError,
    UnorderedError,
    all_numbers,
    read_column,
    read_days,
    time_kind,
)
from cvxchoquet._input.frames import columns_of, entries_of, is_missing, order_of, plain_label
from cvxchoquet._input.medians import column_medians
from cvxchoquet._input.names import Names, only_counts
from cvxchoquet._input.nominal import as_level, is_nominal, levels_of, read_levels
from cvxchoquet._input.tables import split_columns
from cvxchoquet._input.types import Floats, Table

Labels = Mapping[Hashable, list[Hashable]]


@dataclass(frozen=True, eq=False)
class Schema:
    """Reads a table as floats, one for each of its `names`.

    Attributes
    ----------
    categories
        The labels of each ordered categorical, lowest first. An entry is read as its place.
    levels
        The same for each covariate without an order. None is the level of a gap, and an entry
        that is no level is read as -1.
    missing
        With "learn", other gaps are read as NaN. None is for a model that lacks the options.
    medians
        What fills those gaps, by column.
    dates, durations
        The columns that are read as numbers of days.
    """

    names: Names
    categories: Labels = field(default_factory=dict)
    covariates: Names = ()
    levels: Labels = field(default_factory=dict)
    missing: str | None = None
    medians: Mapping[Hashable, float] = field(default_factory=dict)
    dates: Names = ()
    durations: Names = ()

    @classmethod
    def of(cls, table: Table, names: Names, covariates: Any, missing: str | None) -> Self:
        """What a training table shows, but for the medians."""
        chosen, levels = chosen_covariates(covariates, names), {}
        if chosen:
            columns = dict(zip(names, split_columns(table, names, "X").columns, strict=True))
            nominal = [name for name in chosen if is_nominal(columns[name])]
            levels = {name: levels_of(columns[name], column_name(name)) for name in nominal}
        return cls(names, categories_of(table), chosen, levels, missing)

    @cached_property
    def criteria(self) -> Names:
        return tuple(name for name in self.names if name not in self.covariates)

    @property
    def numeric(self) -> Names:
        return tuple(name for name in self.names if name not in self.levels)

    @property
    def times(self) -> dict[Hashable, str]:
        """The kind of each column of dates or durations."""
        return dict.fromkeys(self.dates, DATES) | dict.fromkeys(self.durations, DURATIONS)

    @property
    def is_plain(self) -> bool:
        """Whether the rows are just the criteria's values."""
        return not self.covariates and self.missing != "learn"

    def read(self, table: Table) -> Floats:
        """The result may share memory with `table`."""
        split = split_columns(table, self.names, "X")
        is_numeric = not (self.categories or self.levels or self.dates or self.durations)
        if is_numeric and (numbers := split.finite()) is not None:
            return numbers
        named = zip(self.names, split.keys, split.columns, strict=True)
        try:
            return split.joined(
                self._read(name, column_name(key), part) for name, key, part in named
            )
        except MissingValueError as error:
            advice = " Fill or drop such rows, or fit with missing='learn'." * bool(self.missing)
            raise MissingValueError(f"{error}{advice}") from None
        except UnorderedError as error:
            columns = zip(self.names, split.columns, strict=True)
            raise UnorderedError(f"{error}{self._advice_on_text(dict(columns))}") from None

    def without_covariates(self) -> Self:
        return replace(self, names=self.criteria, covariates=(), levels={})

    def with_medians(self, rows: Floats, weights: Floats | None) -> Self:
        if self.missing != "learn":
            return self
        found = dict(zip(self.names, column_medians(rows, weights).tolist(), strict=True))
        return replace(self, medians={name: found[name] for name in self.numeric})

    def column(self, rows: Floats, name: Hashable) -> Floats:
        """As it was read, with its gaps."""
        return rows[..., self.names.index(name)]

    def filled(self, rows: Floats, name: Hashable) -> Floats:
        column = self.column(rows, name)
        return np.nan_to_num(column, nan=self.medians[name]) if name in self.medians else column

    def criteria_in(self, rows: Floats) -> Floats:
        if self.is_plain:
            return rows
        return np.moveaxis(np.stack([self.filled(rows, name) for name in self.criteria]), 0, -1)

    def check_observed(self, rows: Floats) -> None:
        for name in () if self.missing != "learn" else self.names:
            column, levels = self.column(rows, name), self.levels.get(name, [])
            if (column == levels.index(None) if None in levels else np.isnan(column)).all():
                raise ValueError(
                    f"{column_name(name)} is entirely missing in the rows to fit. Drop it."
                )

    def _read(self, name: Hashable, where: str, column: Table) -> Floats:
        allows_gaps = self.missing == "learn"
        if name in self.levels:
            return read_levels(column, where, self.levels[name], allows_gaps)
        labels = self.categories.get(name)
        if labels and not all_numbers(labels) and holds_numbers(column):
            labels = None  # numbers in place of words are places in the order
        elif labels is None and not all_numbers(order_of(column) or []):
            raise ValueError(f"{where} is categorical, but held numbers in training.")
        return read_column(column, where, labels, allows_gaps)

    def _advice_on_text(self, columns: Mapping[Hashable, Table]) -> str:
        nominal = [
            n for n, part in columns.items() if is_nominal(part) and n not in self.categories
        ]
        wanted = [name for name in self.names if name in self.covariates or name in nominal]
        if not self.missing or len(wanted) == len(self.covariates):
            return ""
        return f" For an effect a level, fit with covariates=[{listing(wanted)}]."


def categories_of(table: Table) -> Labels:
    orders = {name: order_of(column) for name, column in (columns_of(table) or {}).items()}
    return {name: labels for name, labels in orders.items() if labels is not None}


def check_missing(missing: Any) -> str:
    check_choice(missing, "missing", ("error", "learn"))
    return str(missing)


def chosen_covariates(covariates: Any, names: Names) -> Names:
    """The covariates in the order of the columns."""
    if covariates is None:
        return ()
    is_one = not is_collection(covariates) or (
        isinstance(covariates, tuple) and covariates in names
    )
    if not is_one and iter(covariates) is covariates:
        raise ValueError("covariates is an iterator, which one fit would spend. Pass a list.")
    given = [covariates] if is_one else list(covariates)
    unknown = [name for name in given if isinstance(name, bool | np.bool_) or name not in names]
    if unknown:
        how = "has no names, so give positions:" if only_counts(names) else "has the columns"
        raise UnknownNameError(
            f"covariates names {listing(unknown)}, but X {how} {listing(names)}."
        )
    refuse_duplicates(given, "covariates")
    if len(given) == len(names):
        raise ValueError(
            "No criteria are left, as covariates names every column of X. "
            "The integral needs at least one."
        )
    return tuple(name for name in names if name in given)


def holds_numbers(column: Table) -> bool:
    return all_numbers([entry for entry in entries_of(column).tolist() if not is_missing(entry)])


def column_name(name: Hashable) -> str:
    return f"Column {name!r} of X"


class RawSchema(Schema):
    """Any column may have levels or gaps. A new label of an ordered column is read as infinity."""

    @classmethod
    def of_table(cls, table: Table, names: Names) -> Self:
        columns = dict(zip(names, split_columns(table, names, "X").columns, strict=True))
        levels = {
            name: levels_of(column, column_name(name))
            for name, column in columns.items()
            if is_nominal(column) or all(map(is_missing, entries_of(column)))
        }
        kinds = {name: time_kind(column) for name, column in columns.items() if name not in levels}
        categories = {n: c for n, c in categories_of(table).items() if kinds.get(n, "") is None}
        return cls.of_parts(names, categories, levels, kinds)

    @classmethod
    def of_parts(
        cls, names: Names, categories: Labels, levels: Labels, kinds: Mapping[Hashable, str | None]
    ) -> Self:
        """`kinds` tells the columns of dates and of durations."""
        dates, durations = (tuple(n for n in kinds if kinds[n] == k) for k in (DATES, DURATIONS))
        return cls(names, categories, (), levels, "learn", dates=dates, durations=durations)

    def _read(self, name: Hashable, where: str, column: Table) -> Floats:
        if self.levels.get(name) == [None]:  # it was empty, and so has no type to hold to
            return np.zeros(len(column))
        if name in self.times:
            return read_days(column, where, self.times[name])
        labels = self.categories.get(name)
        if not labels or all_numbers(labels) != holds_numbers(column):
            numbers = super()._read(name, where, column)
            if labels and (outside := numbers[(numbers < 0) | (numbers > len(labels) - 1)]).size:
                raise ValueError(
                    f"{where} holds {outside[0]:g}. Give the labels {listing(labels)}, or their "
                    f"places from 0 to {len(labels) - 1}."
                )
            return numbers
        places = {label: place for place, label in enumerate(labels)}
        entries = [None if is_missing(e) else plain_label(e) for e in entries_of(column).tolist()]
        entries = [e if e in places or as_level(e) is not None else None for e in entries]
        if unseen := [e for e in dict.fromkeys(entries) if e is not None and e not in places]:
            warn(
                f"{where} holds {listing(unseen, 5)}, with no place in its order "
                f"{listing(labels)}. Such rows get the average effect."
            )
        return np.array([np.nan if e is None else places.get(e, np.inf) for e in entries], float)

    def _advice_on_text(self, columns: Mapping[Hashable, Table]) -> str:
        return " It held numbers in training."

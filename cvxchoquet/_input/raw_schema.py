"""The columns of a model that takes every table as it comes."""

from collections.abc import Hashable, Mapping
from typing import Self

import numpy as np

from cvxchoquet._errors import warn
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.columns import all_numbers
from cvxchoquet._input.frames import entries_of, is_missing, plain_label
from cvxchoquet._input.names import Names
from cvxchoquet._input.nominal import as_level, is_nominal, levels_of
from cvxchoquet._input.schema import Labels, Schema, categories_of, column_name, holds_numbers
from cvxchoquet._input.tables import split_columns
from cvxchoquet._input.times import DATES, DURATIONS, read_days, time_kind
from cvxchoquet._input.types import Floats, Table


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

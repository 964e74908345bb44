"""Reading, sampling and displaying the rows on which a model is inspected."""

from collections.abc import Hashable
from typing import Any

import msgspec
import numpy as np

from cvxchoquet._input.columns import time_text
from cvxchoquet._input.frames import as_objects, entries_of, index_of, is_frame, is_missing
from cvxchoquet._input.table_schema import Column, Schema
from cvxchoquet._input.tables import median_of
from cvxchoquet._input.types import Floats, Table


def read_some_rows(schema: Schema, table: Table, what: str) -> Floats:
    """A table, or one row, as a matrix with at least one row."""
    if getattr(table, "shape", ())[:1] == (0,) or (isinstance(table, list | tuple) and not table):
        raise ValueError(f"{what} is empty: at least one row is needed.")
    try:
        rows = schema.read(table)
    except (TypeError, ValueError) as error:
        if what != "X":
            error.add_note(f"Here, X stands for {what}.")
        raise
    if rows.ndim > 2 or not rows.size:
        raise ValueError(f"{what} must be one or more rows, got shape {rows.shape}.")
    return np.atleast_2d(rows)


def read_many_rows(schema: Schema, table: Table) -> Floats:
    rows = read_some_rows(schema, table, "X")
    if len(rows) < 2:
        raise ValueError("X has one row, but must show how features vary. Pass the training rows.")
    return rows


def as_given(schema: Schema, table: Table, rows: Floats) -> Any:
    """A copy of `rows` for display, with the labels of `table` in place of their codes."""
    if not (schema.levels or schema.categories or schema.times):
        return rows.copy()
    labelled = schema.levels.keys() | with_flags(schema, table).categories.keys()
    shown, columns = rows.astype(object), schema.split(table).columns
    for position, name in enumerate(schema.names):
        if name in labelled:
            entries = as_objects(entries_of(columns[position])).tolist()
            missing = set(filter(is_missing, set(entries)))
            shown[:, position] = [np.nan if entry in missing else entry for entry in entries]
        elif name in schema.times:
            days = rows[:, position].tolist()
            shown[:, position] = [d if np.isnan(d) else entry_text(schema, name, d) for d in days]
    return shown


def with_flags(schema: Schema, table: Table) -> Schema:
    """A schema for display, in which boolean columns have the labels False and True."""

    def labelled(column: Column, values: Table) -> Column:
        if column.kind == "numbers":
            first = next((entry for entry in entries_of(values) if not is_missing(entry)), None)
            if isinstance(first, bool | np.bool_):
                return Column(column.name, column.role, "ordered", [False, True])
        return column

    columns = list(map(labelled, schema.columns, schema.split(table).columns))
    return msgspec.structs.replace(schema, columns=columns)


def row_labels(table: Table) -> Any:
    return index_of(table) if is_frame(table) else None  # a Series' index names columns


def typical_row(schema: Schema, rows: Floats, weights: Floats | None) -> Floats:
    """The mode of each nominal column, and the median of each other, ignoring missing values.

    For an ordered categorical or a 0/1 column, a median between two values is rounded down.
    """
    typical = np.array([median_of(column, weights) for column in rows.T])
    for position, (name, column) in enumerate(zip(schema.names, rows.T, strict=True)):
        median = typical[position]
        if name in schema.levels:
            typical[position] = _mode(column, weights, schema.levels[name])
        elif name in schema.categories or (median == 0.5 and _is_flag(column)):
            typical[position] = column[column <= median].max(initial=0)
    return typical


def _is_flag(column: Floats) -> bool:
    return bool(((column == 0) | (column == 1) | np.isnan(column)).all())


def sample_of(rows: Floats, most: int) -> Floats:
    """At most `most` rows, sampled with a fixed seed."""
    if len(rows) <= most:
        return rows
    return rows[np.random.default_rng(0).choice(len(rows), most, replace=False)]


def entry_text(schema: Schema, name: Hashable, code: float) -> str:
    """The text to display for `code`, which is an entry as the schema reads it."""
    if name in schema.times and not np.isnan(code):
        return time_text(code, schema.times[name])
    labels = schema.levels.get(name) or schema.categories.get(name)
    if labels and code in range(len(labels)):
        return value_text(labels[int(code)])
    return "unseen" if labels and not np.isnan(code) else value_text(code)


def value_text(value: Any) -> str:
    if is_missing(value):
        return "missing"
    return f"{value:z.7g}" if isinstance(value, float) else str(value)


def _mode(codes: Floats, weights: Floats | None, levels: list[Any]) -> int:
    """The code of the first level with the largest weight. Missing counts only if all rows are."""
    masses = np.bincount(codes.astype(np.intp) + 1, weights, len(levels) + 1)[1:]
    stated = np.where([level is None for level in levels], 0, masses)
    masses = stated if stated.any() else masses
    return int(np.argmax(masses >= masses.max() * (1 - 1e-12)))

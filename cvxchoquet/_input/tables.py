"""The one place where users' arrays and DataFrames become finite floats."""

from collections.abc import Hashable, Mapping, Sequence
from numbers import Number
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np
import scipy.sparse as sp

from cvxchoquet._input.arguments import listing
from cvxchoquet._input.frames import (
    as_column,
    columns_of,
    entries_of,
    is_categorical,
    is_frame,
    is_indexed_series,
    is_lazy,
    is_missing,
    order_of,
    plain_label,
    whole_table,
)
from cvxchoquet._input.types import Floats, Ints, Table

Names: TypeAlias = tuple[Hashable, ...]
Categories: TypeAlias = Mapping[Hashable, Sequence[Hashable]]


class NotNumericError(TypeError, ValueError):
    """An entry that is not a number."""


def ordered_categories(table: Table) -> dict[Hashable, list[Hashable]]:
    """The labels, lowest first, of each ordered categorical column."""
    found = {name: order_of(column) for name, column in (columns_of(table) or {}).items()}
    return {name: labels for name, labels in found.items() if labels is not None}


def read_rows(
    table: Table, criteria: Names, what: str = "X", categories: Categories | None = None
) -> Floats:
    """Floats whose last axis follows `criteria`. The result may share memory with `table`.

    `categories` holds the orders seen in training, which then rule over the table's own.
    """
    if isinstance(table, Mapping) or _is_labelled_row(table, criteria):
        row = dict(table.items())
        keys = _matching(list(row), criteria, what)
        return read_rows(np.array([row[key] for key in keys], object).T, criteria, what, categories)
    by_name = columns_of(table)
    if by_name is not None:
        keys = _matching(list(by_name), criteria, what)
        columns = [by_name[key] for key in keys]
        shape: tuple[int, ...] = (len(columns[0]), len(criteria))
    else:
        array = as_array(table, what)
        shape, keys = array.shape, list(criteria)
        if shape[-1:] != (len(criteria),):
            raise ValueError(
                f"{what} must have one entry for each of the {len(criteria)} criteria "
                f"along its last axis, got shape {shape}."
            )
        if array.dtype.kind in "biuf" and not categories and np.isfinite(array).all():
            return np.asarray(array, dtype=np.float64)
        columns = list(array.reshape(-1, len(criteria)).T)
    result = np.empty((len(columns[0]), len(criteria)), order="F")
    for position, (column, key) in enumerate(zip(columns, keys, strict=True)):
        where = f"Column {key!r} of {what}"
        if categories is None:
            result[:, position] = _read_column(column, where, order_of(column))
            continue
        labels = categories.get(criteria[position])
        if labels and not _all_numbers(labels) and _all_numbers(entries_of(column).tolist()):
            labels = None  # numbers in place of words are places in the order
        elif labels is None and not _all_numbers(order_of(column) or []):
            raise ValueError(f"{where} is categorical, but held numbers in training.")
        result[:, position] = _read_column(column, where, labels)
    return result.reshape(shape)


def as_matrix(X: Table) -> tuple[Table, tuple[int, int]]:
    """X as a DataFrame or array with at least one row and column, and its shape."""
    X = X if is_frame(X) else as_array(X, "X")
    shape = tuple(X.shape)
    if len(shape) != 2:
        raise ValueError(
            f"X must be two-dimensional, got shape {shape}. Reshape your data with "
            "X.reshape(1, -1) for a single row, or X.reshape(-1, 1) for a single feature."
        )
    if 0 in shape:
        missing = "sample(s)" if shape[0] == 0 else "feature(s)"
        raise ValueError(f"X has 0 {missing} (shape={shape}) while a minimum of 1 is required.")
    return X, shape


def read_vector(vector: Table, what: str, length: int | None = None) -> Floats:
    """A fresh one-dimensional array of finite floats."""
    columns = list((columns_of(vector) or {}).values())
    vector = columns[0] if len(columns) == 1 else as_column(vector)
    labels = order_of(vector)
    if labels is None:
        vector = as_array(entries_of(vector) if isinstance(vector, nw.Series) else vector, what)
        if vector.ndim == 2 and vector.shape[1] == 1:
            vector = vector[:, 0]
        if vector.ndim != 1:
            raise ValueError(f"{what} must be one-dimensional, got shape {vector.shape}.")
    if length is not None and len(vector) != length:
        raise ValueError(f"{what} has {len(vector)} entries, but there are {length} rows.")
    return _read_column(vector, what, labels)


def read_weights(weights: Table | None, length: int) -> Floats | None:
    if weights is None:
        return None
    if isinstance(weights, Number):
        weights = np.full(length, weights)
    result = read_vector(weights, "sample_weight", length)
    if (result < 0).any():
        raise ValueError(f"sample_weight is negative at row {np.argmax(result < 0)}.")
    if not result.any():
        raise ValueError("sample_weight is zero for all rows: some weight must be positive.")
    return result


def take_rows(table: Table, rows: Ints) -> Table:
    """These rows of a table or a column, in its own type. Other array-likes become arrays."""
    frame = nw.from_native(
        whole_table(table), eager_only=True, allow_series=True, pass_through=True
    )
    if isinstance(frame, nw.DataFrame | nw.Series):
        return frame[rows].to_native()
    if isinstance(table, list | tuple):
        return [table[row] for row in rows]
    return (table if is_categorical(as_column(table)) else np.asarray(table))[rows]


def as_array(data: Table, what: str) -> Any:
    if is_lazy(data):
        raise TypeError(f"{what} is a lazy frame. Collect it into a data frame first.")
    if sp.issparse(data):
        raise TypeError(f"{what} is sparse, which is not supported. Pass {what}.toarray().")
    if np.ma.is_masked(data):
        raise ValueError(f"{what} has masked entries. Fill or drop them.")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{what} must have rows of equal length.") from error
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        return np.asarray(data, dtype=object)  # or one word would turn the numbers into text
    return array


def _is_labelled_row(table: Table, criteria: Names) -> bool:
    """A pandas Series is one row, and its index names the criteria unless it only counts."""
    return is_indexed_series(table) and (
        _only_counts(criteria) or not _only_counts(tuple(table.index))
    )


def _only_counts(names: Names) -> bool:
    return names == tuple(range(len(names)))


def _matching(names: list[Hashable], criteria: Names, what: str) -> list[Hashable]:
    present = set(names)
    missing = [name for name in criteria if name not in present]
    if not missing:
        return list(criteria)
    if not _only_counts(criteria):
        raise ValueError(
            f"{what} lacks the columns {listing(missing)}. Its columns are {listing(names)}."
        )
    if len(names) != len(criteria):
        raise ValueError(f"{what} has {len(names)} columns for {len(criteria)} criteria.")
    return names


def _all_numbers(entries: Sequence[object]) -> bool:
    return all(isinstance(entry, Number) for entry in entries)


def _read_column(column: Table, where: str, labels: Sequence[Hashable] | None) -> Floats:
    if labels is None and is_categorical(column) and not order_of(column):
        raise ValueError(
            f"{where} is an unordered categorical. Give its categories an order, "
            "or encode it as numbers."
        )
    array = entries_of(column)
    if array.dtype.kind == "c":
        raise ValueError(f"{where} is complex. Complex data not supported.")
    if array.dtype.kind in "mM":
        raise NotNumericError(f"{where} holds dates or durations. Convert them to numbers.")
    if labels is not None:
        places = {label: place for place, label in enumerate(labels)}
        array = np.array([_place(entry, places, where) for entry in array.tolist()])
    elif array.dtype.kind not in "biuf":
        array = np.array([_number(entry, where) for entry in array.tolist()])
    result: Floats = array.astype(np.float64)
    finite = np.isfinite(result)
    if not finite.all():
        row = int(np.argmin(finite))
        found = "NaN (a missing value)" if np.isnan(result[row]) else "infinity"
        raise ValueError(f"{where} contains {found} at row {row}.")
    return result


def _place(entry: Hashable, places: Mapping[Hashable, int], where: str) -> float:
    if is_missing(entry):
        return np.nan
    entry = plain_label(entry)
    if entry not in places:
        raise ValueError(f"{where} holds {entry!r}, but its categories are {listing(places)}.")
    return places[entry]


def _number(entry: Any, where: str) -> float:
    if isinstance(entry, str | bytes):
        raise NotNumericError(
            f"{where} holds text, such as {entry!r}. Convert it to numbers "
            "or to an ordered categorical."
        )
    try:
        return np.nan if is_missing(entry) else float(entry)
    except (TypeError, ValueError) as error:
        raise NotNumericError(f"{where} holds {entry!r}: {error}.") from error

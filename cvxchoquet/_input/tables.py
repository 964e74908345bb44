"""The one place where users' arrays and DataFrames become finite floats.

pandas and polars are recognized by their attributes, so neither has to be installed.
"""

from collections.abc import Hashable, Mapping, Sequence
from numbers import Number
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from cvxchoquet._input.arguments import listing, refuse_duplicates
from cvxchoquet._input.types import Floats, Table

Names: TypeAlias = tuple[Hashable, ...]
Categories: TypeAlias = Mapping[Hashable, Sequence[Hashable]]


class NotNumericError(TypeError, ValueError):
    """An entry that is not a number."""


def column_names(table: Table) -> list[Hashable] | None:
    """A DataFrame's column names; None for anything else."""
    if not hasattr(table, "columns"):
        return None
    names = list(getattr(table, "column_names", None) or table.columns)
    refuse_duplicates(names, "column names")
    return names


def ordered_categories(table: Table) -> dict[Hashable, list[Hashable]]:
    """The labels, lowest first, of each ordered categorical column."""
    found = {name: order_of(table[name]) for name in column_names(table) or []}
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
    names = column_names(table)
    if names is not None:
        keys = _matching(names, criteria, what)
        columns = [table[key] for key in keys]
        shape: tuple[int, ...] = (len(table), len(criteria))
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
        if labels and not _all_numbers(labels) and _all_numbers(np.asarray(column).tolist()):
            labels = None  # numbers in place of words are places in the order
        elif labels is None and not _all_numbers(order_of(column) or []):
            raise ValueError(f"{where} is categorical, but held numbers in training.")
        result[:, position] = _read_column(column, where, labels)
    return result.reshape(shape)


def as_matrix(X: Table) -> tuple[Table, tuple[int, int]]:
    """X as a DataFrame or array with at least one row and column, and its shape."""
    X = X if hasattr(X, "columns") else as_array(X, "X")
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
    if len(column_names(vector) or []) == 1:
        vector = vector[vector.columns[0]]
    labels = order_of(vector)
    if labels is None:
        vector = as_array(vector, what)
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


def as_array(data: Table, what: str) -> Any:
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


def is_missing(entry: object) -> bool:
    return entry is None or type(entry).__name__ in ("NAType", "NaTType") or entry != entry


def _is_labelled_row(table: Table, criteria: Names) -> bool:
    """A pandas Series is one row, and its index names the criteria unless it only counts."""
    is_series = hasattr(table, "iloc") and table.ndim == 1
    return is_series and (_only_counts(criteria) or not _only_counts(tuple(table.index)))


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


def order_of(column: Table) -> list[Hashable] | None:
    dtype: Any = getattr(column, "dtype", None)
    if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum":
        return [_plain(label) for label in dtype.categories.to_list()]
    return None


def _plain(label: Hashable) -> Hashable:
    """Labels such as intervals are known by their text, which a file can hold."""
    return label if isinstance(label, str | int | float | np.number) else str(label)


def _read_column(column: Table, where: str, labels: Sequence[Hashable] | None) -> Floats:
    dtype = getattr(column, "dtype", None)
    if labels is None and type(dtype).__name__.startswith("Categorical") and not order_of(column):
        raise ValueError(
            f"{where} is an unordered categorical. Give its categories an order, "
            "or encode it as numbers."
        )
    array = np.asarray(column)
    if array.dtype.kind == "c":
        raise ValueError(f"{where} is complex. Complex data not supported.")
    if array.dtype.kind in "mM":
        raise NotNumericError(f"{where} holds dates or durations. Convert them to numbers.")
    if labels is not None:
        places = {label: place for place, label in enumerate(labels)}
        array = np.array([_place(entry, places, where) for entry in array.tolist()])
    elif array.dtype.kind not in "biuf":
        array = np.array([_number(entry, where) for entry in array.tolist()])
    result = array.astype(np.float64)
    finite = np.isfinite(result)
    if not finite.all():
        row = int(np.argmin(finite))
        found = "NaN (a missing value)" if np.isnan(result[row]) else "infinity"
        raise ValueError(f"{where} contains {found} at row {row}.")
    return result


def _place(entry: Hashable, places: Mapping[Hashable, int], where: str) -> float:
    if is_missing(entry):
        return np.nan
    entry = _plain(entry)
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

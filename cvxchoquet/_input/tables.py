"""Conversion of arrays, data frames and lists of rows to floats.

The argument `what` names the input in error messages.
"""

from collections.abc import Iterable, Mapping
from numbers import Number
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import scipy.sparse as sp

from cvxchoquet._input.arguments import is_collection, refuse_expression
from cvxchoquet._input.columns import labels_as_numbers, read_column
from cvxchoquet._input.frames import (
    as_column,
    as_objects,
    batch_as_table,
    columns_of,
    entries_of,
    is_categorical,
    is_frame,
    is_indexed_series,
    is_lazy,
    is_struct_column,
    names_of,
    order_of,
)
from cvxchoquet._input.names import (
    Names,
    by_name,
    check_same_rows,
    holds_named_rows,
    match_names,
)
from cvxchoquet._input.types import Floats, Ints, Table


class SplitTable(NamedTuple):
    """A table's columns, in a requested order.

    `keys` are the table's own names for them, and `shape` is (..., number of columns). `array` is
    the whole table, unless that was a data frame.
    """

    keys: Names
    columns: list[Table]
    shape: tuple[int, ...]
    array: Any = None

    def as_floats(self, allows_missing: bool = False) -> Floats | None:
        """The whole table, if it is an array of valid numbers, and otherwise None."""
        array = self.array
        if array is None or array.dtype.kind not in "biuf":
            return None
        is_valid = not np.isinf(array).any() if allows_missing else np.isfinite(array).all()
        return np.asarray(array, dtype=np.float64) if is_valid else None

    def joined(self, columns: Iterable[Floats]) -> Floats:
        result = np.empty((len(self.columns[0]), len(self.columns)), order="F")
        for position, column in enumerate(columns):
            result[:, position] = column
        return result.reshape(self.shape)


def split_columns(table: Table, names: Names, what: str) -> SplitTable:
    frame = columns_of(table, names)
    if frame is not None:
        keys = match_names(tuple(frame), names, what)
        return SplitTable(keys, [frame[key] for key in keys], (len(frame[keys[0]]), len(names)))
    array = as_array(_in_order(table, names, what, {}), what)
    if array.shape[-1:] != (len(names),):
        raise ValueError(
            f"{what} must have one entry for each of the {len(names)} criteria "
            f"along its last axis, got shape {array.shape}."
        )
    return SplitTable(names, list(array.reshape(-1, len(names)).T), array.shape, array)


def read_rows(table: Table, criteria: Names, what: str = "X") -> Floats:
    """Finite floats whose last axis follows `criteria`. They may share memory with `table`."""
    split = split_columns(table, criteria, what)
    if (numbers := split.as_floats()) is not None:
        return numbers
    return split.joined(
        read_column(column, f"Column {key!r} of {what}", order_of(column))
        for key, column in zip(split.keys, split.columns, strict=True)
    )


def as_matrix(X: Table) -> tuple[Table, tuple[int, int]]:
    """Check that X is a non-empty matrix, and return it with its shape.

    X is converted to an array unless it has column names.
    """
    if isinstance(X, Mapping) and not sp.issparse(X):
        raise TypeError("X is a mapping. Pass a DataFrame, or [X] if it is one row.")
    shape: tuple[int, ...]
    if is_frame(X):
        shape = (X.shape[0], len(names_of(X)))
    elif isinstance(X, np.ndarray) and X.dtype.names:
        shape = (*X.shape, len(X.dtype.names))
    elif holds_named_rows(X):
        first = by_name(X[0])
        if is_frame(X[0]):
            raise TypeError("X is a list of data frames. Concatenate them into one.")
        shape = (len(X), np.size(X[0]) if first is None else len(first))
    else:
        X = as_array(X, "X")
        shape = X.shape
    if len(shape) != 2:
        raise ValueError(
            f"X must be two-dimensional, got shape {shape}. Reshape your data with "
            "X.reshape(1, -1) for a single row, or X.reshape(-1, 1) for a single feature."
        )
    if 0 in shape:
        missing = "sample(s)" if shape[0] == 0 else "feature(s)"
        raise ValueError(f"X has 0 {missing} (shape={shape}) while a minimum of 1 is required.")
    return X, (shape[0], shape[1])


def single_column(vector: Table, what: str) -> Table:
    """A narwhals Series for a Series or a one-column frame; otherwise an array."""
    columns = list((columns_of(vector) or {}).values())
    vector = columns[0] if len(columns) == 1 else as_column(vector)
    if isinstance(vector, nw.Series):
        return vector
    array = as_array(vector, what)
    return array[:, 0] if array.shape[1:] == (1,) else array


def read_vector(
    vector: Table, what: str, length: int | None = None, *, grades: bool = False
) -> Floats:
    """A new one-dimensional array of finite floats.

    With `grades`, non-numeric ordered categories are read as their positions in the order.
    """
    vector, labels = single_column(vector, what), None
    if len(vector.shape) != 1:
        raise ValueError(f"{what} must be one-dimensional, got shape {vector.shape}.")
    if length is not None and len(vector) != length:
        raise ValueError(f"{what} has {len(vector)} entries, but there are {length} rows.")
    if is_categorical(vector):
        numbers = labels_as_numbers(vector)
        if numbers is None and not grades:
            raise ValueError(f"{what} has categories that are not numbers. Map them to numbers.")
        vector, labels = (vector, order_of(vector)) if numbers is None else (numbers, None)
    return read_column(vector, what, labels)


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
        batch_as_table(table), eager_only=True, allow_series=True, pass_through=True
    )
    if isinstance(frame, nw.DataFrame | nw.Series):
        return frame[rows].to_native()
    if isinstance(table, list | tuple):
        return [table[row] for row in rows]
    return (table if is_categorical(as_column(table)) else np.asarray(table))[rows]


def as_array(data: Table, what: str) -> Any:
    refuse_expression(data, what)
    if is_lazy(data):
        raise TypeError(f"{what} is a lazy frame. Collect it first, as with .collect().")
    if is_struct_column(data):
        raise TypeError(f"{what} is a column of structs. Unnest it into a data frame first.")
    if sp.issparse(data):
        raise TypeError(f"{what} is sparse, which is not supported. Pass {what}.toarray().")
    if np.ma.is_masked(data):
        raise ValueError(f"{what} has masked entries. Fill or drop them.")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{what} must have rows of equal length.") from error
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        return np.asarray(data, dtype=object)  # or one string would turn all numbers into text
    return array


def _in_order(table: Table, criteria: Names, what: str, known: dict[Names, Names]) -> Any:
    """The table without names, with its last axis in the order of `criteria`.

    `known` caches the results of `matching`, since most rows have the same names.
    """
    named = by_name(table)
    if isinstance(table, tuple) and named and all(map(is_collection, table)):
        named = None if named.keys().isdisjoint(criteria) else named  # its fields may name rows
    if named is None:
        if not holds_named_rows(table):
            return table
        return [_in_order(item, criteria, what, known) for item in table]
    names = tuple(named)
    if names not in known:
        known[names] = match_names(names, criteria, what, is_indexed_series(table))
    entries = [named[name] for name in known[names]]
    if not any(map(is_collection, entries)):
        return entries
    check_same_rows({f"{what}[{name!r}]": named[name] for name in known[names]})
    columns = [as_objects(entries_of(as_column(entry))) for entry in entries]
    if len({column.shape for column in columns}) > 1:
        raise ValueError(f"{what} must have columns of equal length.")
    return np.stack(columns, axis=-1)


def as_row_numbers(found: Any, rows: int, what: str) -> Floats:
    """Check that a method returned a scalar or one number per row, and return floats."""
    numbers = np.asarray(found)
    if numbers.dtype.kind not in "biuf" or numbers.shape not in ((), (rows,)):
        raise ValueError(
            f"{what} must be a NumPy array of shape ({rows},), with one number a row; "
            f"got {type(found).__name__} of shape {np.shape(found)}."
        )
    return np.asarray(numbers, dtype=np.float64)


def median_of(values: Floats, weights: Floats | None) -> float:
    """The median of the non-NaN values, or 0 if there are none. Weights act as frequencies."""
    known = ~np.isnan(values)
    if not known.any():
        return 0.0
    if weights is None:
        return float(np.median(values[known]))
    # If the weights split evenly, these two quantiles are the two middle values.
    quantiles = 0.5 - 1e-12, 0.5 + 1e-12
    middle = np.quantile(values[known], quantiles, method="inverted_cdf", weights=weights[known])
    return float(middle.mean())


def with_median(values: Floats, median: float | None) -> Floats:
    """The values, with the median in place of missing ones. None leaves them as they are."""
    return values if median is None else np.nan_to_num(values, nan=median)

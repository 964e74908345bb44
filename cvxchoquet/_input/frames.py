"""Access to the data frames and columns of pandas, polars and Arrow, through narwhals."""

from collections.abc import Collection, Hashable
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.exceptions import DuplicateError

from cvxchoquet._input.arguments import refuse_duplicates
from cvxchoquet._input.types import Table


def is_frame(table: Table) -> bool:
    return not _is_plain(table) and bool(nw.dependencies.is_into_dataframe(batch_as_table(table)))


def is_lazy(table: Table) -> bool:
    return not _is_plain(table) and isinstance(
        nw.from_native(table, pass_through=True), nw.LazyFrame
    )


def is_indexed_series(item: object) -> bool:
    """Whether the item is a Series with an index, as in pandas."""
    if _is_plain(item):
        return False
    return bool(nw.dependencies.is_pandas_like_series(nw.to_native(item, pass_through=True)))


def is_struct_column(item: Table) -> bool:
    column = as_column(item)
    return isinstance(column, nw.Series) and column.dtype == nw.Struct


def index_of(item: Table) -> Any:
    """The index of a pandas DataFrame or Series; None for anything else."""
    if _is_plain(item):
        return None
    item = nw.to_native(item, pass_through=True)
    is_indexed = is_indexed_series(item) or nw.dependencies.is_pandas_like_dataframe(item)
    return item.index if is_indexed else None


def names_of(table: Table) -> list[Hashable]:
    """The names of a data frame's columns."""
    # Arrow and Parquet store an unnamed pandas index as a column, which is not a feature.
    return [name for name in _frame(table).columns if not str(name).startswith("__index_level_")]


def columns_of(table: Table, wanted: Collection[Hashable] = ()) -> dict[Hashable, Any] | None:
    """A data frame's columns by name; None if `table` is not a data frame.

    A column that stores a pandas index is included only if its name is in `wanted`.
    """
    if not is_frame(table):
        return None
    frame = _frame(table)
    names, native = {*names_of(frame), *wanted}, frame.to_native()
    return {name: _frame_column(native[name]) for name in frame.columns if name in names}


def as_column(vector: Table) -> Any:
    """A narwhals Series for any library's column. Anything else is left as it is."""
    if _is_plain(vector):
        return vector
    native = nw.to_native(vector, pass_through=True)
    pandas, arrow = nw.dependencies.get_pandas(), nw.dependencies.get_pyarrow()
    # Unwrap an Arrow-backed pandas column, or narwhals overlooks its order and missing values.
    if arrow and hasattr(getattr(native, "dtype", None), "pyarrow_dtype"):
        vector = arrow.array(native)
    if pandas and isinstance(vector, pandas.Index | pandas.api.extensions.ExtensionArray):
        vector = pandas.Series(vector)
    if arrow and isinstance(vector, arrow.Array):
        vector = arrow.chunked_array([vector])
    return nw.from_native(vector, series_only=True, pass_through=True)


def is_categorical(column: Any) -> bool:
    if not isinstance(column, nw.Series) or column.dtype not in (nw.Categorical, nw.Enum):
        return False
    # In Arrow, a dictionary without an order is only a way to store a column.
    return not column.implementation.is_pyarrow() or nw.is_ordered_categorical(column)


def order_of(vector: Table) -> list[Hashable] | None:
    """The labels of an ordered categorical, lowest first; None for any other column."""
    column = as_column(vector)
    if not is_categorical(column):
        return None
    if column.dtype == nw.Enum:
        return [plain_label(label) for label in column.dtype.categories]
    # Older polars reports a Categorical as ordered, but that is only the order of appearance.
    if column.implementation.is_polars() or not nw.is_ordered_categorical(column):
        return None
    return [plain_label(label) for label in _decoded(column.to_arrow().dictionary).tolist()]


def entries_of(column: Any) -> Any:
    """The entries as a NumPy array. For a categorical they are labels, not codes."""
    if not isinstance(column, nw.Series):
        return np.asarray(column)
    native = column.to_native()
    # Categoricals are decoded here. With a missing entry, the libraries' own conversions change
    # the type of the labels, or replace that entry by a label.
    if column.implementation.is_pyarrow() and column.dtype == nw.Categorical:
        coded = column.to_arrow()
        codes = coded.indices.cast("int64").fill_null(-1).to_numpy()
        return _by_codes(_decoded(coded.dictionary), codes)
    if column.implementation.is_pandas() and hasattr(native, "cat"):
        return _by_codes(native.cat.categories.to_numpy(), native.cat.codes.to_numpy())
    if column.dtype in (nw.Int128, nw.UInt128):  # NumPy has no such type
        column = column.cast(nw.Float64)
    return column.to_numpy()


def as_objects(entries: Any) -> Any:
    """An object array. ``astype(object)`` would turn nanosecond times into integers."""
    is_time = entries.dtype.kind in "mM"
    return np.array(list(entries), dtype=object) if is_time else entries.astype(object)


def is_missing(entry: object) -> bool:
    pandas = nw.dependencies.get_pandas()
    return entry is None or (pandas is not None and entry is pandas.NA) or entry != entry


def plain_label(label: Hashable) -> Hashable:
    """Strings and numbers unchanged; other labels, such as intervals, as text for saving."""
    return label if isinstance(label, str | int | float | np.number) else str(label)


def batch_as_table(table: Table) -> Table:
    """Convert an Arrow RecordBatch, which narwhals does not accept, to an Arrow Table."""
    arrow = nw.dependencies.get_pyarrow()
    return arrow.table(table) if arrow and isinstance(table, arrow.RecordBatch) else table


def _frame_column(column: Any) -> Any:
    """A column of NumPy's own numbers becomes an array, which is far quicker to inspect."""
    dtype = getattr(column, "dtype", None)
    is_plain = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    return column.to_numpy() if is_plain else as_column(column)


def _by_codes(labels: Any, codes: Any) -> Any:
    """``labels[codes]``, where the code -1 gives a missing value."""
    if (codes < 0).any():
        has_missing_value = labels.dtype.kind in "fmM"
        labels = np.append(labels, np.array([None], labels.dtype if has_missing_value else object))
    return labels[codes]


def _decoded(dictionary: Any) -> Any:
    """The labels of an Arrow dictionary. Extension types, such as intervals, need pandas."""
    if getattr(dictionary.type, "extension_name", "").startswith("pandas."):
        return dictionary.to_pandas().to_numpy()
    return dictionary.to_numpy(zero_copy_only=False)


def _frame(table: Table) -> Any:
    try:
        return nw.from_native(batch_as_table(table), eager_only=True)
    except DuplicateError:
        refuse_duplicates(getattr(table, "column_names", table.columns), "column names")
        raise


def _is_plain(table: Table) -> bool:
    """A fast test for common non-frames. The test in narwhals noticeably slows a small fit."""
    return isinstance(table, np.ndarray | int | str | None)

"""What is particular to data frames and their columns, through narwhals."""

from collections.abc import Hashable
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.exceptions import DuplicateError

from cvxchoquet._input.arguments import refuse_duplicates
from cvxchoquet._input.types import Table


def is_frame(table: Table) -> bool:
    return not _is_array(table) and bool(nw.dependencies.is_into_dataframe(whole_table(table)))


def is_lazy(table: Table) -> bool:
    return not _is_array(table) and isinstance(
        nw.from_native(table, pass_through=True), nw.LazyFrame
    )


def is_indexed_series(item: object) -> bool:
    """Whether it is a column that carries labels, as those of pandas do."""
    return bool(nw.dependencies.is_pandas_like_series(item))


def columns_of(table: Table) -> dict[Hashable, Any] | None:
    """A data frame's columns by name; None for anything else."""
    if not is_frame(table):
        return None
    try:
        frame = nw.from_native(whole_table(table), eager_only=True)
    except DuplicateError:
        refuse_duplicates(getattr(table, "column_names", table.columns), "column names")
        raise
    return dict(zip(frame.columns, frame.iter_columns(), strict=True))


def as_column(vector: Table) -> Any:
    """A narwhals Series for any library's column. Anything else is left as it is."""
    if _is_array(vector):
        return vector
    pandas = nw.dependencies.get_pandas()
    if pandas and isinstance(vector, pandas.Categorical | pandas.CategoricalIndex):
        vector = pandas.Series(vector)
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
    # Older polars calls a Categorical ordered, though only by the accident of appearance.
    if column.implementation.is_polars() or not nw.is_ordered_categorical(column):
        return None
    return [plain_label(label) for label in column.to_arrow().dictionary.to_pylist()]


def entries_of(column: Any) -> Any:
    return column.to_numpy() if isinstance(column, nw.Series) else np.asarray(column)


def is_missing(entry: object) -> bool:
    pandas = nw.dependencies.get_pandas()
    return entry is None or (pandas is not None and entry is pandas.NA) or entry != entry


def plain_label(label: Hashable) -> Hashable:
    """Labels such as intervals are known by their text, which a file can hold."""
    return label if isinstance(label, str | int | float | np.number) else str(label)


def whole_table(table: Table) -> Table:
    """An Arrow batch as a table, which is what narwhals takes."""
    arrow = nw.dependencies.get_pyarrow()
    return arrow.table(table) if arrow and isinstance(table, arrow.RecordBatch) else table


def _is_array(table: Table) -> bool:
    """Asked first, as narwhals takes a noticeable share of a small fit to rule out all frames."""
    return isinstance(table, np.ndarray)

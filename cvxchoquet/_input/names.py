"""Finding the column names of any input, and matching them to the criteria."""

from collections.abc import Hashable, Mapping, Sequence
from numbers import Integral, Number
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from cvxchoquet._errors import warn
from cvxchoquet._input.arguments import is_collection, listing, refuse_duplicates
from cvxchoquet._input.frames import columns_of, index_of, is_frame, is_indexed_series, names_of
from cvxchoquet._input.types import Table

Names: TypeAlias = tuple[Hashable, ...]


def by_name(item: Table) -> dict[Hashable, Any] | None:
    """The columns of a table or the entries of a row; None if it has no names."""
    if isinstance(item, np.ndarray | np.void):
        return {name: item[name] for name in item.dtype.names} if item.dtype.names else None
    if isinstance(item, tuple):
        return dict(zip(item._fields, item, strict=True)) if hasattr(item, "_fields") else None
    if is_indexed_series(item):
        if not item.index.is_unique:
            refuse_duplicates(item.index, "labels in the index")
        return dict(item.items())
    # Anything with keys(), such as a database row, except frames and SciPy's sparse DOK format.
    if hasattr(item, "keys") and not (is_frame(item) or sp.issparse(item)):
        return dict(item)
    return columns_of(item)


def holds_named_rows(table: Table) -> bool:
    """Whether `table` is a sequence with named rows, such as dicts, at any depth.

    For speed, only one item of each type is examined.
    """
    is_objects = isinstance(table, np.ndarray) and table.dtype == object and table.ndim == 1
    if not (is_objects or (isinstance(table, Sequence) and is_collection(table))):
        return False
    kinds = dict(zip(map(type, table), table, strict=True)).values()
    return any(by_name(x) is not None or holds_named_rows(x) for x in kinds if not _is_scalar(x))


def column_names(table: Table) -> Names | None:
    """The names along a table's last axis, or None. In a list, the first named row decides."""
    if is_frame(table):
        return tuple(names_of(table))
    items = table if holds_named_rows(table) else [table]
    names = tuple(next(filter(None, map(by_name, items)), ()))
    placeholders = tuple(map(_placeholder, range(len(names))))
    return None if names == placeholders else names


def are_default_names(names: Names) -> bool:
    """Whether the names are 0, 1, 2, ..., as for a table without names."""
    return names == tuple(range(len(names)))


def match_names(
    names: Names, criteria: Names, what: str, allow_default_index: bool = False
) -> Names:
    """For each criterion, the entry of `names` that matches it.

    With `allow_default_index`, the names 0, 1, ... may be the default index of a Series, and are
    matched by position if they do not match by name.
    """
    present = set(names)
    if present.issuperset(criteria):
        return criteria
    # Files and other libraries turn the name 1 into "1".
    spelled = {_spelling(name): name for name in names}
    found = [name if name in present else spelled.get(_spelling(name)) for name in criteria]
    if None not in found and len(set(found)) == len(found):
        return tuple(found)
    allow_default_index = allow_default_index and are_default_names(names)
    if len(names) != len(criteria) and (allow_default_index or are_default_names(criteria)):
        raise ValueError(f"{what} has {len(names)} columns for {len(criteria)} criteria.")
    if allow_default_index or _agree_by_position(names, criteria):
        return names
    if are_default_names(criteria) and all(match is None for match in found):
        warn(
            f"{what} has the names {listing(names, 5)}, but the criteria have none, so it is "
            "matched by position. Name the criteria, as a fit on a DataFrame does, "
            "or pass an array."
        )
        return names
    missing = [name for name, match in zip(criteria, found, strict=True) if match is None]
    raise ValueError(
        f"{what} lacks the columns {listing(missing or criteria)}. Its columns are "
        f"{listing(names)}. Rename them, or pass an array to match by position."
    )


def check_same_rows(parts: Mapping[str, Table]) -> None:
    """Raise or warn if two pandas indexes hold the same labels in different orders.

    Rows are paired by position, so such inputs are probably misaligned.
    """
    indexes = [(what, index_of(part)) for what, part in parts.items() if index_of(part) is not None]
    for position, (what, index) in enumerate(indexes):
        for other, theirs in indexes[:position]:
            if not _is_reordering(index, theirs):
                continue
            message = (
                f"{what} has the index of {other} in another order, but rows are paired by "
                f"position. Reorder it with .loc[{other}.index], or pass an array to keep it."
            )
            # Only warn if one is the default index 0, 1, ..., which may not identify the rows.
            if not any(np.array_equal(i, np.arange(len(i))) for i in (index, theirs)):
                raise ValueError(message)
            warn(message)


def _is_scalar(item: object) -> bool:
    return isinstance(item, Number | str)


def _is_reordering(first: Any, second: Any) -> bool:
    if len(first) != len(second) or first.nlevels != second.nlevels or first.equals(second):
        return False
    return bool(first.isin(second).all() and second.isin(first).all())


def _spelling(name: Hashable) -> Hashable:
    return str(name) if isinstance(name, Integral) else name


def _placeholder(position: int) -> str:
    """The field name that a named tuple substitutes for an invalid identifier."""
    return f"_{position}"


def _agree_by_position(names: Names, criteria: Names) -> bool:
    """Whether the names equal the criteria in order, apart from placeholders."""
    return len(names) == len(criteria) and all(
        name == criterion or _placeholder(position) in (name, criterion)
        for position, (name, criterion) in enumerate(zip(names, criteria, strict=True))
    )

"""Conversion of one column of numbers, ordered labels, dates or durations to floats.

The argument `where` names the column in error messages.
"""

from collections.abc import Hashable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from numbers import Number
from typing import Any, Literal

import numpy as np

from cvxchoquet._input.arguments import is_expression, listing
from cvxchoquet._input.frames import entries_of, is_categorical, is_missing, order_of, plain_label
from cvxchoquet._input.types import Floats, Table

# Dates are counted from this day.
_EPOCH = np.datetime64("1970-01-01")
# The unit in which dates and durations are read.
_DAY = np.timedelta64(1, "D")


class NotNumericError(TypeError, ValueError):
    """An entry that is not a number."""


class UnorderedError(NotNumericError):
    """Text or categories without an order, where numbers or ordered labels are needed."""


class MissingValueError(ValueError):
    """A missing value where none is allowed."""


def read_column(
    column: Table, where: str, labels: Sequence[Hashable] | None, allows_missing: bool = False
) -> Floats:
    """The column as floats. With `labels`, each entry becomes its position in that list."""
    if labels is None and is_categorical(column) and not order_of(column):
        raise UnorderedError(
            f"{where} is an unordered categorical. Give its categories an order, "
            "or encode it as numbers."
        )
    array = entries_of(column)
    if array.dtype.kind == "c":
        raise ValueError(f"{where} is complex. Complex data not supported.")
    if array.dtype.kind in "mM":
        raise NotNumericError(f"{where} holds dates or durations. Convert them to numbers.")
    if labels is not None:
        positions = {label: position for position, label in enumerate(labels)}
        array = np.array([_position(entry, positions, where) for entry in array.tolist()])
    elif array.dtype.kind not in "biuf":
        entries = array.tolist()
        if texts := [entry for entry in entries if isinstance(entry, str | bytes)]:
            example = next((text for text in texts if not spells_number(text)), texts[0])
            raise UnorderedError(
                f"{where} holds text, such as {example!r}. Convert it to numbers "
                "or to an ordered categorical."
            )
        array = np.array([_number(entry, where) for entry in entries])
    result: Floats = array.astype(np.float64)
    refused = np.isinf(result) if allows_missing else ~np.isfinite(result)
    if refused.any():
        row = int(np.argmax(refused))
        if np.isnan(result[row]):
            raise MissingValueError(f"{where} contains NaN (a missing value) at row {row}.")
        raise ValueError(f"{where} contains infinity at row {row}.")
    return result


def labels_as_numbers(column: Any) -> Floats | None:
    """A categorical's entries as floats, or None if one is not a number.

    Text such as "1.5" is parsed, because the categories of polars are always strings.
    """
    entries = entries_of(column)
    if entries.dtype.kind in "biuf":
        return np.asarray(entries, dtype=np.float64)
    try:
        return np.array([np.nan if is_missing(e) else float(e) for e in entries.tolist()])
    except (TypeError, ValueError):
        return None


def all_numbers(entries: Sequence[object]) -> bool:
    return all(isinstance(entry, Number) for entry in entries)


def spells_number(label: Any) -> bool:
    try:
        float(label)
    except ValueError:
        return False
    return True


def _position(entry: Hashable, positions: Mapping[Hashable, int], where: str) -> float:
    if is_missing(entry):
        return np.nan
    entry = plain_label(entry)
    if entry not in positions:
        raise ValueError(f"{where} holds {entry!r}, but its categories are {listing(positions)}.")
    return positions[entry]


def _number(entry: Any, where: str) -> float:
    if is_expression(entry):
        raise NotNumericError(
            f"{where} holds a CVXPY expression. Where expressions are allowed, pass all entries "
            "as one, as cvxpy.hstack joins them."
        )
    try:
        return np.nan if is_missing(entry) else float(entry)
    except (TypeError, ValueError) as error:
        raise NotNumericError(f"{where} holds {entry!r}: {error}.") from error


def time_kind(column: Table) -> Literal["dates", "durations"] | None:
    """Whether the column holds dates or durations, judged by its first non-missing entry."""
    return _kind(next((entry for entry in entries_of(column) if not is_missing(entry)), None))


def read_days(column: Table, where: str, kind: str) -> Floats:
    """Dates as days since 1970-01-01, or durations as days. Missing entries become NaN."""
    entries = entries_of(column)
    if entries.dtype.kind == ("M" if kind == "dates" else "m"):
        return _days(entries)
    for entry in entries:
        if not is_missing(entry) and _kind(entry) != kind:
            raise ValueError(f"{where} holds {entry!r} among {kind}. Convert it to {kind}.")
    return np.array([np.nan if is_missing(e) else _days(_as_numpy_time(e)) for e in entries], float)


def as_time(days: float, kind: str) -> Any:
    """The inverse of `read_days`, to a microsecond."""
    elapsed = np.timedelta64(round(days * 86_400e6), "us")
    return _EPOCH + elapsed if kind == "dates" else elapsed


def time_text(days: float, kind: str) -> str:
    if kind == "durations":
        return f"{days:z.7g} days"
    return str(np.datetime_as_string(np.datetime64(round(days * 86_400), "s"), unit="auto"))


def _kind(entry: object) -> Literal["dates", "durations"] | None:
    if isinstance(entry, date | np.datetime64):
        return "dates"
    return "durations" if isinstance(entry, timedelta | np.timedelta64) else None


def _as_numpy_time(entry: Any) -> Any:
    if isinstance(entry, datetime) and entry.tzinfo:
        entry = entry.astimezone(UTC).replace(tzinfo=None)
    return np.datetime64(entry) if _kind(entry) == "dates" else np.timedelta64(entry)


def _days(times: Any) -> Floats:
    """Times as days. Converting to microseconds first gives the same floats for every time unit."""
    elapsed = times - _EPOCH if times.dtype.kind == "M" else times
    return np.asarray(elapsed.astype("timedelta64[us]") / _DAY)

"""Dates and durations as numbers of days. Dates count from the start of 1970, in UTC."""

from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

from cvxchoquet._input.frames import entries_of, is_missing
from cvxchoquet._input.types import Floats, Table

DATES, DURATIONS = "dates", "durations"
_EPOCH, _DAY = np.datetime64("1970-01-01"), np.timedelta64(1, "D")


def time_kind(column: Table) -> str | None:
    """`DATES` or `DURATIONS`, if its first entry is one."""
    return _kind(next((entry for entry in entries_of(column) if not is_missing(entry)), None))


def read_days(column: Table, where: str, kind: str) -> Floats:
    entries = entries_of(column)
    if entries.dtype.kind == ("M" if kind == DATES else "m"):
        return _days(entries)
    for entry in entries:
        if not is_missing(entry) and _kind(entry) != kind:
            raise ValueError(f"{where} holds {entry!r} among {kind}. Convert it to {kind}.")
    return np.array([np.nan if is_missing(e) else _days(_in_numpy(e)) for e in entries], float)


def time_text(days: float, kind: str) -> str:
    if kind == DURATIONS:
        return f"{days:z.7g} days"
    return str(np.datetime_as_string(np.datetime64(round(days * 86_400), "s"), unit="auto"))


def _kind(entry: object) -> str | None:
    if isinstance(entry, date | np.datetime64):
        return DATES
    return DURATIONS if isinstance(entry, timedelta | np.timedelta64) else None


def _in_numpy(entry: Any) -> Any:
    if isinstance(entry, datetime) and entry.tzinfo:
        entry = entry.astimezone(UTC).replace(tzinfo=None)
    return np.datetime64(entry) if _kind(entry) == DATES else np.timedelta64(entry)


def _days(times: Any) -> Floats:
    """By way of microseconds, so that every resolution gives the same digits."""
    elapsed = times - _EPOCH if times.dtype.kind == "M" else times
    return np.asarray(elapsed.astype("timedelta64[us]") / _DAY)

"""Nominal columns: text and unordered categoricals. Their categories are called levels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from cvxchoquet._errors import warn
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.columns import MissingValueError, NotNumericError, spells_number
from cvxchoquet._input.frames import entries_of, is_categorical, is_missing, order_of, plain_label
from cvxchoquet._input.types import Floats, Table

# Text with at most this many distinct values, on two rows each on average, is always accepted.
_MAX_UNCHECKED_LEVELS = 20
# Text is refused as an identifier if it has more distinct values than this fraction of the rows.
_MAX_DISTINCT_FRACTION = 0.8
# An amount or a date: it begins with a digit, after any sign or symbol, or it ends in a year.
_NUMERAL = re.compile(r"\W*\d.*|.*\d,? (19|20)\d\d")
# A ".0" or a time of 00:00:00, which in a date's or interval's text depends only on its dtype.
_ZEROS = re.compile(r"\.0+(?!\d)|[T ]00:00:00(\.0+)?$")


def is_nominal(column: Table) -> bool:
    if is_categorical(column):
        return not order_of(column)
    entries = entries_of(column)
    return entries.dtype.kind in "OUST" and any(
        isinstance(e, str | bytes) for e in entries.tolist()
    )


def levels_of(column: Table, where: str) -> list[Hashable]:
    """The distinct labels, sorted, followed by None if there are missing values."""
    counts: Counter[Hashable] = Counter()
    for entry, count in Counter(_entries(column, where)).items():
        counts[as_level(entry)] += count
    missing = [None] if counts.pop(None, 0) else []
    if not is_categorical(column):
        _check_are_labels(counts, where)
    levels = sorted(counts, key=lambda level: (isinstance(level, str), level))
    _warn_of_spellings(levels, levels, where)
    return [*levels, *missing]


def read_levels(column: Table, where: str, levels: list[Hashable], allows_missing: bool) -> Floats:
    """Each entry's position in `levels`, or -1 for a level that is not among them."""
    entries, positions = _entries(column, where), {level: i for i, level in enumerate(levels)}
    found = {entry: as_level(entry) for entry in dict.fromkeys(entries)}
    if not allows_missing and None in found.values():
        row = next(row for row, entry in enumerate(entries) if found[entry] is None)
        raise MissingValueError(f"{where} contains NaN (a missing value) at row {row}.")
    if not positions.keys() >= set(found.values()):
        alike = {_without_zeros(level): level for level in levels}
        found = {
            e: v if v in positions else alike.get(_without_zeros(v), v) for e, v in found.items()
        }
    unseen = [level for level in found.values() if level is not None and level not in positions]
    kinds = {isinstance(level, str) for level in levels if level is not None}
    for level in unseen:
        if isinstance(level, str) not in kinds:
            raise ValueError(
                f"{where} holds {level!r}, but its levels are of another type: "
                f"{listing(levels, 5)}. Convert it to theirs."
            )
    if len(unseen) > 1 and not any(
        level in positions for level in found.values() if level is not None
    ):
        warn(
            f"{where} holds {listing(unseen, 5)}, and none of the training levels "
            f"{listing(levels, 5)}. All rows get the average effect. Was it recoded?"
        )
    else:
        _warn_of_spellings(unseen, levels, where)
    codes = {entry: positions.get(level, -1) for entry, level in found.items()}
    return np.fromiter(map(codes.__getitem__, entries), np.float64, len(entries))


def _entries(column: Table, where: str) -> list[Any]:
    array = entries_of(column)
    if array.dtype.kind == "M":
        dates, inverse = np.unique(array, return_inverse=True)
        texts = [None if np.isnat(date) else _ZEROS.sub("", str(date)) for date in dates]
        array = np.array(texts, dtype=object)[inverse]
    entries: list[Any] = array.astype(object).tolist()
    if not all(issubclass(kind, Hashable) for kind in set(map(type, entries))):
        raise NotNumericError(f"{where} holds lists or other objects that are not labels.")
    return entries


def as_level(entry: Any) -> Hashable:
    """The canonical form of a label. Missing values and blank text become None."""
    if is_missing(entry) or (isinstance(entry, str) and not entry.strip()):
        return None
    label = plain_label(entry.item() if isinstance(entry, np.generic) else entry)
    if isinstance(label, str):  # Unicode has composed and decomposed forms of accented letters
        return unicodedata.normalize("NFC", label)
    # In pandas, one missing value turns a column of integers into floats.
    return int(label) if isinstance(label, float) and label.is_integer() else label


def _without_zeros(level: Hashable) -> Hashable:
    """The level without a ".0" or a time of 00:00:00, and None for "NaT".

    The levels of a saved model may contain these.
    """
    return None if level == "NaT" else _ZEROS.sub("", level) if isinstance(level, str) else level


def _check_are_labels(counts: Counter[Hashable], where: str) -> None:
    """Refuse text that appears to hold unparsed numbers or dates, or identifiers."""
    if len(counts) <= min(_MAX_UNCHECKED_LEVELS, counts.total() / 2):
        return
    remedy = "If these are labels, make the column a categorical."
    numerals = [label for label in counts if _NUMERAL.fullmatch(str(label))]
    if 2 * sum(counts[label] for label in numerals) > counts.total():
        example = max(counts, key=lambda label: not spells_number(label))
        raise NotNumericError(
            f"{where} is text, but mostly numbers or dates, among them {example!r}. Convert it, "
            f"as read_csv does with decimal, thousands, na_values and parse_dates. {remedy}"
        )
    if len(counts) > max(_MAX_UNCHECKED_LEVELS, _MAX_DISTINCT_FRACTION * counts.total()):
        raise ValueError(
            f"{where} has {len(counts):,} distinct values in {counts.total():,} rows, as an "
            f"identifier does. Drop it. {remedy}"
        )


def _warn_of_spellings(labels: Iterable[Hashable], levels: list[Hashable], where: str) -> None:
    """Warn if a label differs from a level only in case, spacing or the like."""
    known = {_spelling(level): level for level in levels if isinstance(level, str)}
    for label in labels:
        if isinstance(label, str) and (similar := known.get(_spelling(label), label)) != label:
            warn(
                f"{where} holds {label!r}, which differs from the level {similar!r} only in case, "
                "spaces or the like, but counts as another level. If they are the same, spell "
                "them alike."
            )
            return


def _spelling(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")

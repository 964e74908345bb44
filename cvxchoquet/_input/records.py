"""Typed, immutable records: the form in which models and capacities are saved and pickled."""

from collections.abc import Hashable
from typing import Any

import msgspec
import numpy as np

from cvxchoquet._errors import TooLargeError
from cvxchoquet._input.types import Floats, Ints

# The version of the records' fields. It rises with any change to them after a release.
FORMAT_VERSION = 6

_RECORD_TYPES: dict[str, type["Record"]] = {}


class Record(msgspec.Struct, frozen=True, eq=False, dict=True, forbid_unknown_fields=True):
    """Data whose fields are checked by their annotations when it is read.

    A field may be a number, text, a label (`Hashable`), an array (`Floats` or `Ints`), a record,
    or a list or dict of these. `__post_init__` checks what the annotations cannot say.
    """

    def __init_subclass__(cls) -> None:
        _RECORD_TYPES[cls.__name__] = cls

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_record, (type(self).__name__, FORMAT_VERSION, to_content(self))


def to_content(value: Any) -> Any:
    """A record as nested dicts and lists. Other objects, such as arrays, are left as they are."""
    if isinstance(value, Record):
        config = value.__struct_config__
        tag = {config.tag_field: config.tag} if config.tag else {}
        return tag | to_content(msgspec.structs.asdict(value))
    if isinstance(value, dict):
        return {key: to_content(item) for key, item in value.items()}
    if isinstance(value, list) or (type(value) is tuple and value and isinstance(value[0], Record)):
        return [to_content(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def from_content(content: Any, kind: Any) -> Any:
    """The inverse of `to_content`. A ValueError gives the path of a field that does not fit."""
    try:
        return msgspec.convert(content, kind, dec_hook=_decode)
    except msgspec.ValidationError as error:
        is_too_large = isinstance(error.__cause__, TooLargeError)
        raise (TooLargeError if is_too_large else ValueError)(str(error)) from None


def restore_record(kind: str, version: int, content: Any) -> Any:
    """The function that a pickle calls."""
    check_version(version)
    return from_content(content, _RECORD_TYPES[kind])


def check_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"The format version {version} is newer than this release's {FORMAT_VERSION}. "
            "Upgrade cvxchoquet."
        )


def require(condition: Any, message: str) -> None:
    if not condition:
        raise ValueError(message)


def require_size(values: Any, size: int, field: str) -> None:
    require(len(values) == size, f"{field} has {len(values)} entries where {size} are needed")


def require_ascending(values: Floats, field: str) -> None:
    require((values[1:] > values[:-1]).all(), f"{field} must ascend")


def _decode(kind: Any, value: Any) -> Any:
    if kind is Hashable:  # JSON has lists for tuples
        require(not isinstance(value, list) or value, "Expected a label")
        return tuple(_decode(kind, part) for part in value) if isinstance(value, list) else value
    array = np.asarray(value)
    require(array.ndim == 1 and array.dtype.kind in "iuf", "Expected a list of numbers")
    require(np.isfinite(array).all(), "Expected finite numbers")
    if kind == Ints:
        require(not (array % 1).any(), "Expected whole numbers")
    return array.astype(np.int64 if kind == Ints else np.float64, copy=False)

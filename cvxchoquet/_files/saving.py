"""Writing and reading files."""

import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

from cvxchoquet._capacity.by_formula import formula_of
from cvxchoquet._capacity.capacity import Capacity, FormulaCapacity, with_reversed
from cvxchoquet._capacity.serialization import (
    has_chosen_subsets,
    read_capacity,
    read_formula,
    write_capacity,
    write_formula,
)
from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._errors import TooLargeError
from cvxchoquet._files.models import MODELS, read_model, write_model
from cvxchoquet._input.arguments import listing, refuse_duplicates
from cvxchoquet._input.fields import Fields

# The newest. A file is written in the oldest format that holds it, so that more releases open it.
FORMAT_VERSION = 6
_MAX_BYTES = 256 * 2**20


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Write a capacity or a fitted estimator as JSON.

    An existing file is replaced only by a complete new one. Functions among an estimator's
    parameters are not stored: the loaded model predicts, and asks for them before a refit.

    Parameters
    ----------
    obj : Capacity or fitted estimator of this package
    path : path-like

    Raises
    ------
    ValueError
        If the model needs the `inverse_link` of a loss of your own to predict, or its fitted
        attributes were changed so that they contradict each other.
    """
    is_capacity = type(obj) in (Capacity, FormulaCapacity)
    kind = "Capacity" if is_capacity else type(obj).__name__
    if not is_capacity and MODELS.get(kind) is not type(obj):
        raise TypeError(f"Cannot save a {kind}, only: {listing(['Capacity', *MODELS])}.")
    version, content = _write_capacity(obj) if isinstance(obj, Capacity) else write_model(obj)
    header = {"format": "cvxchoquet", "format_version": version, "kind": kind}
    data = (_layout(header | content) + "\n").encode()
    if len(data) > _MAX_BYTES:
        raise TooLargeError(
            f"The file would have {len(data):,} bytes; the limit is {_MAX_BYTES:,}."
        )
    target = Path(path).resolve()  # write through a link, not over it
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: its folder does not exist.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. No code is run.

    Parameters
    ----------
    path : path-like

    Returns
    -------
    Capacity or fitted estimator

    Raises
    ------
    ValueError
        If the file is damaged, inconsistent, too large, or of a newer format.
    """
    if Path(path).stat().st_size > _MAX_BYTES:
        raise TooLargeError(f"Cannot load {path}: it is larger than {_MAX_BYTES:,} bytes.")
    try:
        # From bytes, json detects UTF-8, -16 and -32, with or without a byte order mark.
        return _read(Fields(json.loads(Path(path).read_bytes(), object_pairs_hook=_unique)))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(
            f"Cannot load {path}: it is not valid JSON, and may be truncated ({error})."
        ) from error
    except ValueError as error:
        kind = TooLargeError if isinstance(error, TooLargeError) else ValueError
        raise kind(f"Cannot load {path}: {str(error).rstrip('.')}.") from error


def _read(fields: Fields) -> Any:
    if "format" not in fields or fields.get("format") != "cvxchoquet":
        raise ValueError("it is not a cvxchoquet file")
    version = fields.get("format_version", int)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version}, which is newer than this release's "
            f"{FORMAT_VERSION}. Upgrade cvxchoquet"
        )
    if version < 1:
        raise fields.fault("format_version", "must be at least 1")
    kind = fields.get("kind", str)
    if kind != "Capacity" and kind not in MODELS:
        raise fields.fault("kind", f"is unknown: {kind!r}")
    return (
        _read_capacity(fields, version) if kind == "Capacity" else read_model(kind, fields, version)
    )


def _write_capacity(capacity: Capacity) -> tuple[int, dict[str, Any]]:
    if (formula := formula_of(capacity)) is not None:
        return 5, write_formula(capacity, formula)
    content, flipped = write_capacity(capacity), sorted(coordinates_of(capacity).criteria.reversed)
    if not flipped and not has_chosen_subsets(capacity):
        return 1, content
    return 5, content | {"reversed": [content["criteria"][i] for i in flipped]}


def _read_capacity(fields: Fields, version: int) -> Capacity:
    if version >= 5 and (by_formula := read_formula(fields)) is not None:
        return by_formula
    capacity = read_capacity(fields)
    if version >= 5:
        return with_reversed(capacity, fields.names("reversed"))
    if has_chosen_subsets(capacity):
        raise fields.fault("format_version", "must be 5 for a capacity on chosen subsets")
    return capacity


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    refuse_duplicates((key for key, _ in pairs), "keys")
    return dict(pairs)


def _layout(value: Any, indent: str = "") -> str:
    """Objects with one field a line, but lists of numbers on one."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{inner}{_layout(key)}: {_layout(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + _layout(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, ensure_ascii=False, allow_nan=False)

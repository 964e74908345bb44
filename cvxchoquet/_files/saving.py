"""Writing and reading files."""

import hashlib
import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from cvxchoquet._capacity.capacity import Capacity, capacity_from_record, record_of
from cvxchoquet._capacity.stored import CapacityRecord
from cvxchoquet._errors import TooLargeError
from cvxchoquet._estimators.additive.estimators import ChoquetGAMClassifier, ChoquetGAMRegressor
from cvxchoquet._estimators.base import Estimator, fitted_model, with_model
from cvxchoquet._estimators.integral.classifier import ChoquisticClassifier
from cvxchoquet._estimators.integral.fusion import FusionClassifier
from cvxchoquet._estimators.integral.regressors import ChoquetRegressor, FuzzyMeasureRegressor
from cvxchoquet._estimators.selection.estimators import ChoquetRegressorCV, ChoquisticClassifierCV
from cvxchoquet._files.migration import migrate_capacity, migrate_model
from cvxchoquet._files.parameters import read_parameter, write_parameters
from cvxchoquet._fitted.links import UserLink
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._input.arguments import listing, refuse_duplicates
from cvxchoquet._input.records import (
    FORMAT_VERSION,
    check_version,
    from_content,
    require,
    to_content,
)
from cvxchoquet._input.types import Floats

_ESTIMATORS: dict[str, type[Estimator]] = {
    kind.__name__: kind
    for kind in (
        ChoquetGAMClassifier,
        ChoquetGAMRegressor,
        ChoquetRegressor,
        ChoquetRegressorCV,
        ChoquisticClassifier,
        ChoquisticClassifierCV,
        FusionClassifier,
        FuzzyMeasureRegressor,
    )
}
_MAX_BYTES = 256 * 2**20
# From this version on, a file holds records and a checksum.
_FIRST_RECORD_FORMAT = 6


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Write a capacity or a fitted estimator as JSON.

    An existing file is replaced atomically. Parameters that are functions are not stored: the
    loaded model predicts, but refuses a refit until you set them again.

    Parameters
    ----------
    obj : Capacity or fitted estimator of this package
    path : path-like

    Raises
    ------
    ValueError
        If the model needs the `inverse_link` of a loss of your own to predict, or has a
        label that JSON cannot hold, such as a date.
    """
    kind = "Capacity" if isinstance(obj, Capacity) else type(obj).__name__
    if kind != "Capacity" and _ESTIMATORS.get(kind) is not type(obj):
        raise TypeError(f"Cannot save a {kind}, only: {listing(['Capacity', *_ESTIMATORS])}.")
    content = {"format": "cvxchoquet", "format_version": FORMAT_VERSION, "kind": kind}
    content |= {"capacity": to_content(record_of(obj))} if kind == "Capacity" else _write(obj)
    data = (_layout(content | {"checksum": _checksum(content)}) + "\n").encode()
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
        If the file is damaged, edited, too large, or of a newer format.
    """
    if Path(path).stat().st_size > _MAX_BYTES:
        raise TooLargeError(f"Cannot load {path}: it is larger than {_MAX_BYTES:,} bytes.")
    data = Path(path).read_bytes()
    try:
        # From bytes, json detects UTF-8, -16 and -32, with or without a byte order mark.
        return _read(json.loads(data, object_pairs_hook=_unique, parse_constant=_refuse_constant))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(
            f"Cannot load {path}: it is not valid JSON, and may be truncated ({error})."
        ) from error
    except (ValueError, TypeError) as error:
        kind = TooLargeError if isinstance(error, TooLargeError) else ValueError
        raise kind(f"Cannot load {path}: {str(error).rstrip('.')}.") from error


def _write(estimator: Estimator) -> dict[str, Any]:
    model = fitted_model(estimator)
    if isinstance(model.link, UserLink):
        raise ValueError(
            f"Cannot save this model: it needs {type(model.link.loss).__name__}.inverse_link to "
            "predict, and a file holds no code. Pickle it, or fit with a loss that has no "
            "inverse_link and apply that function to the predictions yourself."
        )
    duals = {name: _write_dual(dual) for name, dual in model.report.duals.items()}
    return {
        "parameters": write_parameters(estimator.get_params(deep=False)),
        "model": to_content(model) | {"report": vars(model.report) | {"duals": duals}},
    }


def _read(content: Any) -> Any:
    is_ours = isinstance(content, dict) and content.get("format") == "cvxchoquet"
    require(is_ours, "it is not a cvxchoquet file")
    version, kind = content.get("format_version"), content.get("kind")
    require(type(version) is int and version >= 1, "format_version must be a positive integer")
    check_version(version)
    require(kind in ("Capacity", *_ESTIMATORS), f"its kind is unknown: {kind!r}")
    is_old = version < _FIRST_RECORD_FORMAT
    if kind == "Capacity":
        record = (
            migrate_capacity(content) if is_old else _field(content, "capacity", CapacityRecord)
        )
        result = capacity_from_record(record)
    else:
        parameters = _field(content, "parameters", dict)
        if is_old:
            fitted = _field(content, "fitted", dict)
            model = migrate_model(kind, version, fitted, parameters.get("scaling"))
        else:
            model = _field(content, "model", FittedModel)
        model.report.duals.update({name: _read_dual(d) for name, d in model.report.duals.items()})
        result = with_model(_unfitted(kind, parameters), model)
    if not is_old:  # checked last, since the checks above can say where the damage is
        is_intact = content.pop("checksum", None) == _checksum(content)
        require(is_intact, "its checksum does not match, so it was damaged or edited")
    return result


def _field(content: dict[str, Any], name: str, kind: Any) -> Any:
    require(name in content, f"the field {name} is missing")
    try:
        return from_content(content[name], kind)
    except ValueError as error:
        raise type(error)(f"in the field {name}: {error}") from error


def _unfitted(kind: str, parameters: dict[str, Any]) -> Estimator:
    """A parameter that the file's release did not have gets its default."""
    estimator = _ESTIMATORS[kind]()
    known = estimator.get_params(deep=False)
    for name, value in parameters.items():
        require(name in known, f"{name} is not a parameter of {kind}")
        try:
            setattr(estimator, name, read_parameter(value))
        except (ValueError, TypeError) as error:
            raise ValueError(f"in the parameter {name}: {error}") from error
    return estimator


def _write_dual(dual: Any) -> Any:
    if isinstance(dual, np.ndarray):
        return {"shape": dual.shape, "values": dual.ravel()}
    return list(map(_write_dual, dual)) if isinstance(dual, list) else dual


def _read_dual(dual: Any) -> Any:
    if isinstance(dual, dict):
        return _field(dual, "values", Floats).reshape(_field(dual, "shape", list[int]))
    return (
        list(map(_read_dual, dual)) if isinstance(dual, list) else from_content(dual, float | None)
    )


def _checksum(content: dict[str, Any]) -> str:
    """A hash of the content, which does not depend on how the JSON is formatted.

    An editor or JSON tool may reorder keys, and write 1.0 as 1 or -0.0 as 0.
    """

    def number(text: str) -> float:
        return float(text) + 0.0

    parsed = json.loads(json.dumps(content, default=_plain), parse_int=number, parse_float=number)
    return hashlib.sha256(json.dumps(parsed, sort_keys=True).encode()).hexdigest()


def _plain(value: Any) -> Any:
    """The `default` of `json.dumps`: it converts NumPy values, and refuses other objects."""
    if isinstance(value, np.ndarray | np.integer | np.bool_):
        return value.tolist()
    raise ValueError(
        f"Cannot save the label {value!r}: names of criteria, categories and classes "
        "must be text, numbers or tuples of them. Convert them, as with .astype(str), or "
        ".cat.rename_categories(str) to keep an order."
    )


def _refuse_constant(text: str) -> None:
    raise ValueError(f"it holds {text}, but numbers must be finite")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    refuse_duplicates((key for key, _ in pairs), "keys")
    return dict(pairs)


def _layout(value: Any, indent: str = "") -> str:
    """JSON text with one line for each field. A list of numbers stays on one line."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{inner}{_layout(key)}: {_layout(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + _layout(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=_plain)

"""Constructor parameters as JSON. Nothing in them is ever imported or run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cvxchoquet._estimators.unsaved import Unsaved
from cvxchoquet._files.losses import read_loss, write_loss
from cvxchoquet._input.fields import Fields
from cvxchoquet._input.frames import is_indexed_series
from cvxchoquet._modeling.losses.built_in import BUILT_IN


def write_parameter(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | range):
        return [write_parameter(item) for item in value]
    if isinstance(value, tuple) and hasattr(value, "_asdict"):  # its names are what counts
        return write_parameter(value._asdict())
    if isinstance(value, tuple):
        return {"tuple": write_parameter(list(value))}
    if isinstance(value, Mapping) or is_indexed_series(value):
        # Pairs, because keys need not be text, and their order must survive an editor.
        return {"mapping": [write_parameter([key, item]) for key, item in value.items()]}
    if type(value) in BUILT_IN.values():
        return write_loss(value, type(value))
    name = value.name if isinstance(value, Unsaved) else getattr(value, "__name__", None)
    return {"not_saved": name or type(value).__name__}


def read_parameter(value: Any, path: str) -> Any:
    if isinstance(value, list):
        return [read_parameter(item, path) for item in value]
    if not isinstance(value, dict):
        return value
    fields = Fields(value, path)
    if "float" in fields:
        if fields.get("float", str) not in ("inf", "-inf", "nan"):
            raise fields.fault("float", "must be 'inf', '-inf' or 'nan'")
        return float(fields.get("float"))
    if "tuple" in fields:
        return tuple(read_parameter(fields.get("tuple", list), path))
    if "mapping" in fields:
        try:
            return dict(read_parameter(fields.get("mapping", list), path))
        except (TypeError, ValueError) as error:
            raise fields.fault("mapping", "must hold pairs of key and value") from error
    if "loss" in fields:
        return read_loss(fields)
    return Unsaved(fields.get("not_saved", str))

"""Constructor parameters as JSON. Nothing in them is ever imported or run."""

from collections.abc import Mapping, Set
from dataclasses import asdict
from typing import Any

import narwhals as nw
import numpy as np

from cvxchoquet._estimators.parameters import Unsaved
from cvxchoquet._input.frames import as_column, entries_of, is_indexed_series
from cvxchoquet._modeling.losses.built_in import BUILT_IN

# For these, a Series stands for the list of its values. For the others it is a mapping by name.
_LISTS = (
    "ks",
    "levels",
    "alphas",
    "penalty_weights",
    "covariates",
    "ordered",
    "extrapolate",
    "no_interactions",
    "sources",
)


def write_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    given = {n: _as_list(value) if n in _LISTS else value for n, value in parameters.items()}
    if isinstance(given.get("interactions"), list | tuple | Set):
        given["interactions"] = list(map(_as_list, given["interactions"]))
    return {name: _write(value) for name, value in given.items()}


def read_parameter(value: Any) -> Any:
    """Decode one value of `write_parameters`. A malformed one raises ValueError or TypeError."""
    match value:
        case list():
            return list(map(read_parameter, value))
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(read_parameter(items))
        case {"mapping": list(pairs)}:
            return dict(read_parameter(pairs))
        case {"loss": str(name), "arguments": dict(arguments)} if name in BUILT_IN:
            return BUILT_IN[name](**arguments)
        case {"not_saved": str(name)}:
            return Unsaved(name)
        case dict():
            raise ValueError(f"{value!r} is no value")
    return value


def _as_list(value: Any) -> Any:
    column = as_column(value)
    return entries_of(column).tolist() if isinstance(column, nw.Series) else value


def _write(value: Any) -> Any:
    value = value if is_indexed_series(value) else _as_list(value)
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | range | Set):
        return [_write(item) for item in value]
    if isinstance(value, tuple) and hasattr(value, "_asdict"):  # a named tuple acts as a mapping
        return _write(value._asdict())
    if isinstance(value, tuple):
        return {"tuple": _write(list(value))}
    if isinstance(value, Mapping) or is_indexed_series(value):
        # As pairs, because keys need not be text, and an editor may reorder an object's keys.
        return {"mapping": [_write([key, item]) for key, item in value.items()]}
    if type(value) in BUILT_IN.values():
        arguments = {name: None if x is None else float(x) for name, x in asdict(value).items()}
        return {"loss": type(value).__name__, "arguments": arguments}
    name = value.name if isinstance(value, Unsaved) else getattr(value, "__name__", None)
    return {"not_saved": name or type(value).__name__}

"""What stands in a model for a function, object or edit that it could not keep."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Unsaved:
    """The name of something that was left out."""

    name: str

    def __repr__(self) -> str:
        return f"<not saved: {self.name}>"


def refuse_unsaved(parameters: Mapping[str, Any]) -> None:
    lost = {name: value for name, value in sorted(parameters.items()) if _holds_unsaved(value)}
    if lost:
        shown = ", ".join(f"{name}={value!r}" for name, value in lost.items())
        raise ValueError(
            "Functions (callables) are not saved in a file, and to_estimator() keeps no edits that "
            f"were made by hand, so this model lacks {shown}. It can predict, but a refit would "
            "drop that: supply it with set_params first."
        )


def _holds_unsaved(value: object) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(_holds_unsaved, value))
    return isinstance(value, Unsaved)

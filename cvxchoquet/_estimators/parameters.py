"""An estimator's constructor parameters: their checks, and those that a model could not keep."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from cvxchoquet._input.arguments import check_choice, check_non_negative
from cvxchoquet._solving.named import NotAConstraintError

# It gets a parameter's value and name, and raises an error if no fit can use the value.
Check: TypeAlias = Callable[[Any, str], object]


def optional(check: Check) -> Check:
    return lambda value, name: value is None or check(value, name)


def one_of(*choices: str | None) -> Check:
    return lambda value, name: check_choice(value, name, choices)


def function_of(arguments: str) -> Check:
    def check(value: Any, name: str) -> None:
        if not callable(value):
            raise NotAConstraintError(f"{name} must be a function of {arguments}; got {value!r}.")

    return check


def check_dict(value: Any, name: str) -> None:
    if not isinstance(value, Mapping):
        raise ValueError(f"{name} must be a dict, got {value!r}.")


def check_alpha(value: Any, name: str) -> None:
    if not is_auto(value):
        check_non_negative(value, name)


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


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

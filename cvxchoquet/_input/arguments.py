"""Checks of arguments, and helpers for their error messages."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from numbers import Integral, Real


def is_expression(value: object) -> bool:
    """Whether it is a CVXPY expression. This layer does not import CVXPY."""
    return hasattr(type(value), "is_dcp")


def refuse_expression(value: object, name: str) -> None:
    if is_expression(value):
        raise TypeError(
            f"{name} cannot be a CVXPY Parameter or expression here; pass its value. In the terms "
            "of a Problem, a Parameter can be a factor, y, an offset, weights or a margin."
        )


def check_count(value: object, name: str, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}.")
    return int(value)


def check_non_negative(value: object, name: str) -> float:
    refuse_expression(value, name)
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite, non-negative number, got {value!r}.")
    return float(value)


def check_between(value: object, name: str, low: float, high: float) -> None:
    refuse_expression(value, name)
    if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
        raise ValueError(f"{name} must lie strictly between {low} and {high}, got {value!r}.")


def check_flag(value: object, name: str) -> bool:
    if not isinstance(value, Real | bool) and type(value).__name__ != "bool":  # or np.bool
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def check_choice(value: object, name: str, choices: tuple[str | None, ...]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name} must be one of {listing(choices)}, got {value!r}.")


def listing(items: Iterable[object], most: int = 40) -> str:
    """The items' reprs, separated by commas. Those after the first `most` are only counted."""
    shown = [repr(item) for item in items]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def is_collection(key: object) -> bool:
    return isinstance(key, Iterable) and not isinstance(key, str | bytes)


def refuse_duplicates(names: Iterable[Hashable], what: str) -> None:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"Duplicate {what}: {listing(repeated)}. Each must appear once.")

"""Reading and setting the values and attributes of variables."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np

from cvxchoquet._input.types import Floats

# By a constraint's id: its dual, in one part, or in several for a cone with several arguments.
Duals: TypeAlias = dict[int, list[Floats]]

_SIMPLE_ATTRIBUTES = ("nonneg", "nonpos", "pos", "neg", "bounds")
_LAST_DIGITS = 2e-14


def value_of(expression: cp.Expression) -> Floats:
    value = expression.value
    if value is None:
        raise ValueError(f"{expression} has no value.")
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value, dtype=np.float64)


def magnitude_of(value: Any) -> float:
    """The largest entry of a value, which may be sparse or complex. NaN if it holds one."""
    return float(np.abs(value.toarray() if hasattr(value, "toarray") else value).max(initial=0))


def number_of(scalar: cp.Expression) -> float:
    return float(value_of(scalar).item())


def store(variable: cp.Variable, value: Any) -> None:
    """Set a value as a solver does, without the check that it meets the attributes exactly."""
    variable.save_value(value)


def store_projected(variable: cp.Variable, value: Any) -> None:
    """Set the nearest value that meets the attributes, if CVXPY has a formula for it."""
    with suppress(RuntimeError):  # as for a symmetric matrix that is also non-negative
        value = variable.project(value)
    store(variable, value)


def is_plain(variable: cp.Variable) -> bool:
    return all(value is None or value is False for value in variable.attributes.values())


def has_only_bounds(variable: cp.Variable) -> bool:
    """Whether its attributes say no more than the inequalities of its `domain`."""
    return all(
        name in _SIMPLE_ATTRIBUTES or value is None or value is False
        for name, value in variable.attributes.items()
    )


def is_discrete(variable: cp.Variable) -> bool:
    return bool(variable.attributes["integer"] or variable.attributes["boolean"])


class Snapshot:
    """The values of some variables at one moment."""

    def __init__(self, variables: Iterable[cp.Variable]) -> None:
        self.values: list[tuple[cp.Variable, Any]] = [(v, v.value) for v in variables]

    def is_current(self) -> bool:
        return all(variable.value is value for variable, value in self.values)

    def restore(self) -> None:
        for variable, value in self.values:
            variable.save_value(value)

    def blend(self, other: "Snapshot", share: float) -> None:
        """Set the variables that share of the way from here to `other`."""
        for (variable, here), (_, there) in zip(self.values, other.values, strict=True):
            variable.save_value(here + share * (there - here))


def rounding_of(function: Callable[[], float], variables: Iterable[cp.Variable]) -> float:
    """How far a change in the variables' last two digits moves a function of them."""
    exact, rng = Snapshot(filter(has_only_bounds, variables)), np.random.default_rng(0)
    value, changes = function(), []
    for _ in range(3):
        for variable, entries in exact.values:
            change = _LAST_DIGITS * magnitude_of(entries) * rng.uniform(-1, 1, variable.shape)
            store_projected(variable, entries + change)
        changes.append(abs(function() - value))
    exact.restore()
    return max(changes)

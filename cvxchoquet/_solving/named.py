"""The mappings that hold a problem's named terms and constraints, validated on assignment."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from numbers import Real
from typing import Any, TypeVar

import cvxpy as cp
import numpy as np

from cvxchoquet._errors import UnknownNameError
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.frames import is_indexed_series

Item = TypeVar("Item")


class NotAConstraintError(TypeError, ValueError):
    """An object that is not a constraint was given where one is expected."""


class Named(MutableMapping[str, Item]):
    """A mapping from strings to items, which subclasses validate and convert in `_checked`."""

    _noun: str

    def __init__(self, items: Mapping[str, Any] | None) -> None:
        if not isinstance(items, Mapping | None):
            raise TypeError(
                f"Expected a mapping from names to {self._noun}s, got {type(items).__name__}."
            )
        self._items: dict[str, Item] = {}
        self.update(items or {})

    @abstractmethod
    def _checked(self, item: Any, what: str) -> Item: ...

    def __setitem__(self, name: str, item: Any) -> None:
        if not isinstance(name, str):
            raise TypeError(f"The name of a {self._noun} must be a string, got {name!r}.")
        self._items[name] = self._checked(item, f"The {self._noun} {name!r}")

    def __getitem__(self, name: str) -> Item:
        if name not in self._items:
            raise UnknownNameError(
                f"There is no {self._noun} {name!r}. The names are: {listing(self) or 'none'}."
            )
        return self._items[name]

    def __delitem__(self, name: str) -> None:
        self[name]  # raises UnknownNameError
        del self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"<{self._noun}s: {listing(self) or 'none'}>"


class Terms(Named[cp.Expression]):
    _noun = "term"

    def _checked(self, item: Any, what: str) -> cp.Expression:
        return as_term(item, what)


class Constraints(Named[Any]):
    _noun = "constraint"

    def _checked(self, item: Any, what: str) -> Any:
        return item if isinstance(item, cp.Constraint) else as_constraints(item, what)


def as_term(item: Any, what: str) -> cp.Expression:
    """The item as a scalar expression. `what` names it in error messages."""
    if isinstance(item, Real) and not isinstance(item, bool):
        return cp.Constant(float(item))
    if not isinstance(item, cp.Expression):
        raise TypeError(f"{what} must be a CVXPY expression, got {type(item).__name__}.")
    if item.size != 1:
        raise ValueError(f"{what} must be a scalar, but has shape {item.shape}. Use cp.sum.")
    return cp.reshape(item, (), order="F") if item.shape else item


def as_constraints(item: Any, what: str) -> list[cp.Constraint]:
    """A constraint or nested iterables of them as a flat list. `what` names it in errors."""
    if isinstance(item, cp.Constraint):
        return [item]
    if isinstance(item, bool | np.bool_):
        raise NotAConstraintError(
            f"{what} is a plain {item}: it compares numbers, not expressions of a variable."
        )
    if isinstance(item, str | cp.Expression | Mapping) or not isinstance(item, Iterable):
        raise NotAConstraintError(
            f"{what} must be a CVXPY constraint or several, got {type(item).__name__}."
        )
    parts = [constraint for part in item for constraint in as_constraints(part, what)]
    if len(parts) > 1 and is_indexed_series(item) and {c.shape for c in parts} == {(len(parts),)}:
        raise NotAConstraintError(
            f"{what} has a pandas Series on its left, so pandas compared each of its entries with "
            "the whole expression. Write np.asarray(series), or put the expression on the left."
        )
    return parts

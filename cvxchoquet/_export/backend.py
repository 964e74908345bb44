"""The operations in which a model's scoring is written, and which each backend translates."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from cvxchoquet._capacity.k_ary import reach_of
from cvxchoquet._input.table_schema import Column
from cvxchoquet._input.types import Floats, Ints


class Curve(NamedTuple):
    """A piecewise-linear function. With the knots, the others have an entry for each interval.

    In interval i, its value is ``values[i] + slopes[i] * (x - starts[i])``. The first interval is
    below all knots. A missing x gives `missing`.
    """

    knots: Floats
    starts: Floats
    values: Floats
    slopes: Floats
    missing: float

    @classmethod
    def of(cls, function: Callable[[Floats], Any], knots: Floats) -> Self:
        """Tabulate a function that is linear between the knots, and beyond them."""
        knots = np.unique(knots) if len(knots) else np.zeros(1)
        reach = reach_of(knots)
        points = np.concatenate([[knots[0] - reach], knots, [knots[-1] + reach]])
        *values, missing = np.nan_to_num(function(np.append(points, np.nan)))
        slopes, firsts = np.diff(values) / np.diff(points), np.append(0, np.arange(knots.size))
        return cls(knots, knots[firsts], np.array(values)[firsts + 1], slopes, float(missing))


@dataclass(frozen=True, eq=False)
class Value:
    """A matrix of numbers, with a row for each row of the data and so many `columns`.

    Its operators work entry by entry. A single column, a number or a NumPy vector is broadcast.
    """

    backend: "Backend"
    data: Any
    columns: int

    __array_ufunc__ = None  # NumPy's arrays then use the reflected operators

    def __add__(self, other: Any) -> "Value":
        return self.backend.apply("add", self, other)

    def __sub__(self, other: Any) -> "Value":
        return self.backend.apply("subtract", self, other)

    def __rsub__(self, other: Any) -> "Value":
        return self.backend.apply("subtract", other, self)

    def __mul__(self, other: Any) -> "Value":
        return self.backend.apply("multiply", self, other)

    def __truediv__(self, other: Any) -> "Value":
        return self.backend.apply("divide", self, other)

    def __rtruediv__(self, other: Any) -> "Value":
        return self.backend.apply("divide", other, self)

    __radd__, __rmul__ = __add__, __mul__

    def __getitem__(self, columns: Any) -> "Value":
        return self.backend.take(self, np.atleast_1d(np.arange(self.columns)[columns]))

    def clip(self, low: float, high: float) -> "Value":
        result = self if low == -np.inf else self.backend.apply("max", self, low)
        return result if high == np.inf else self.backend.apply("min", result, high)


class Backend(ABC):
    @abstractmethod
    def read(self, columns: Sequence[tuple[str, Column]]) -> Value:
        """The inputs with these names.

        A column with labels is read as the label's position. The number of labels stands for a new
        one, and one more for a missing value. A number that is missing stays so.
        """

    @abstractmethod
    def apply(self, operation: str, *operands: Any) -> Value:
        """An operation on each entry.

        It is add, subtract, multiply, divide, min, max, exp, log, floor (of a non-negative number),
        at_least or above (which give 1 or 0), or missing_unless_zero.
        """

    @abstractmethod
    def reduce(self, operation: str, value: Value) -> Value:
        """One column, by add, min or max over the columns."""

    @abstractmethod
    def take(self, value: Value, columns: Ints) -> Value: ...

    @abstractmethod
    def join(self, values: Sequence[Value]) -> Value:
        """The columns of all, side by side."""

    @abstractmethod
    def look_up(self, arrays: Sequence[Floats], positions: Value) -> Value:
        """Each column's array, at its whole number."""

    @abstractmethod
    def evaluate(self, curves: Sequence[Curve], value: Value) -> Value:
        """Each column's curve."""

    def shared(self, *values: Value) -> list[Value]:
        """The same values, to be computed only once however often they are used."""
        return list(values)


def spellings(column: Column) -> dict[Any, int]:
    """The position of each label, by its text, or by its number if all labels are numbers.

    Text is listed in Unicode's composed and decomposed forms.
    """
    labels: list[Any] = [label for label in column.labels if label is not None]
    if not any(isinstance(label, str) for label in labels):
        return {float(label): position for position, label in enumerate(labels)}
    found = {str(label): position for position, label in enumerate(labels)}
    forms: Any = ("NFC", "NFD") if column.kind == "levels" else ()
    return {unicodedata.normalize(form, t): i for t, i in found.items() for form in forms} | found

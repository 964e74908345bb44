"""An additive model's linear predictor as a function of the raw inputs, to bound at every input."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np

from cvxchoquet._capacity.pieces import Domain
from cvxchoquet._errors import NotConvexError, UnknownNameError
from cvxchoquet._fitted.combination import Combination
from cvxchoquet._input.arguments import is_collection, listing
from cvxchoquet._input.names import by_name
from cvxchoquet._input.table_schema import Column


class Function(ABC):
    """The linear predictor of an additive model, as a function of the raw inputs.

    `problem.function` is one whose coefficients are unknown, and `model.function_` one in numbers.
    Functions can be added, subtracted, shifted and multiplied by numbers.

    A comparison such as ``g <= h``, ``g >= 0`` or ``g == 0`` is about every input, including
    missing values, new levels and numbers beyond the data. In a problem it is a constraint. On a
    fitted model it is True if the bounds show that it holds, to 1e-6. Every bound is sound: it may
    be stricter than needed, but never looser.
    """

    __array_ufunc__ = None  # NumPy's scalars then use the reflected operators
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, combination: Combination) -> None:
        self._own, self._schema = combination, combination.space.schema

    def at(self, values: Mapping[Hashable, Any]) -> Self:
        """The function of the other columns, with these columns fixed.

        Parameters
        ----------
        values : mapping from names to raw values
            None is a missing value.

        Returns
        -------
        Function
        """
        given, columns = self._by_position(values, "at").items(), self._schema.columns
        return self._of(self._own.at({i: columns[i].code(value) for i, value in given}))

    def where(self, region: Mapping[Hashable, Any]) -> Self:
        """The function on a region of the inputs.

        Parameters
        ----------
        region : mapping from names to (low, high) or to lists of levels
            An end of None is open. An interval includes its ends, and no missing values.

        Returns
        -------
        Function
        """
        given, columns = self._by_position(region, "where").items(), self._schema.columns
        return self._of(self._own.within({i: _domain(columns[i], item) for i, item in given}))

    def slope(self, name: Hashable) -> Self:
        """The partial derivative in a column, per raw unit. A missing value has none.

        A date's unit is a day, and an ordered categorical's is one step. Far beyond the data the
        slope is 0, unless the column is extrapolated.

        Parameters
        ----------
        name : name of an ordered column

        Returns
        -------
        Function
        """
        return self._derivative(name, "slope")

    def curvature(self, name: Hashable) -> Self:
        """The jumps of the slope as a column rises. They are at least 0 if the function is convex.

        The model turns flat beyond the data. So these are the jumps within the column's training
        range, unless `where` gives the column other ends.

        Parameters
        ----------
        name : name of an ordered column

        Returns
        -------
        Function
        """
        return self._derivative(name, "curvature")

    def max(self) -> Any:
        """An upper bound on the function at every input.

        Returns
        -------
        cvxpy.Expression or Bound
            Convex in a problem, and a number on a fitted model.
        """
        return self._extreme(1)

    def min(self) -> Any:
        """A lower bound on the function at every input.

        Returns
        -------
        cvxpy.Expression or Bound
            Concave in a problem, and a number on a fitted model.
        """
        return self._extreme(-1)

    def spread(self, name: Hashable) -> Any:
        """An upper bound on how much a change of this column alone can change the function.

        Parameters
        ----------
        name : name of a column

        Returns
        -------
        cvxpy.Expression or Bound
            Convex in a problem, and a number on a fitted model.
        """
        [position] = self._by_position({name: None}, "spread")
        return self._spread(position)

    def __add__(self, other: Any) -> Self:
        return self._of(self._sum(1, other, 1))

    def __sub__(self, other: Any) -> Self:
        return self._of(self._sum(1, other, -1))

    def __rsub__(self, other: Any) -> Self:
        return self._of(self._sum(-1, other, 1))

    def __mul__(self, factor: Any) -> Self:
        if isinstance(factor, Function):
            raise NotConvexError("A product of two functions is not convex in the coefficients.")
        return self._of(self._own.times(_number(factor, "A function's factor")))

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, divisor: Any) -> Self:
        return self * (1 / _number(divisor, "A function's divisor"))

    def __neg__(self) -> Self:
        return self * -1

    def __le__(self, other: Any) -> Any:
        return self._at_most_zero(self._sum(1, other, -1))

    def __ge__(self, other: Any) -> Any:
        return self._at_most_zero(self._sum(-1, other, 1))

    def __eq__(self, other: object) -> Any:
        return self._equal_to_zero(self._sum(1, other, -1))

    def __lt__(self, other: Any) -> Any:
        raise TypeError("Strict inequalities are not allowed. Use <= or >=.")

    __gt__ = __lt__

    def __abs__(self) -> Any:
        raise TypeError("A function has no abs. State both bounds, as in [g <= 1, g >= -1].")

    def __bool__(self) -> bool:
        raise TypeError("A function is neither true nor false. Compare it, as in g <= 0.")

    def __repr__(self) -> str:
        free = (name for i, name in enumerate(self._schema.names) if i not in self._own.fixed)
        return f"Function({listing(free, 8)})"

    @abstractmethod
    def _extreme(self, sign: int) -> Any:
        """`sign` times the bound on the maximum of `sign` times the function."""

    @abstractmethod
    def _spread(self, position: int) -> Any: ...

    @abstractmethod
    def _at_most_zero(self, combination: Combination) -> Any: ...

    @abstractmethod
    def _equal_to_zero(self, combination: Combination) -> Any: ...

    def _scalar(self, value: Any) -> Any:
        return _number(value, "What is added to a function, or compared with it,")

    def _of(self, combination: Combination) -> Self:
        result = copy.copy(self)
        vars(result)["_own"] = combination
        return result

    def _sum(self, sign: int, other: Any, other_sign: int) -> Combination:
        own = self._own.times(sign)
        if isinstance(other, Function):
            return own.plus(vars(other)["_own"].times(other_sign))
        return replace(own, constant=own.constant + other_sign * self._scalar(other))

    def _derivative(self, name: Hashable, kind: str) -> Self:
        [position] = self._by_position({name: None}, kind)
        if name in self._schema.levels:
            raise ValueError(
                f"{name!r} has no {kind}, as its levels have no order. Compare two levels with at, "
                "or make the column an ordered categorical."
            )
        return self._of(self._own.derivative(position, kind == "curvature"))

    def _by_position(self, items: Any, what: str) -> dict[int, Any]:
        if (named := by_name(items)) is None:
            raise TypeError(f"{what} takes a dict by column name, got {items!r}.")
        names = self._schema.names
        if self._schema.exposure and what == "at":  # so that a whole row can be given
            named.pop(self._schema.exposure.name, None)
        if unknown := [name for name in named if name not in names]:
            raise UnknownNameError(
                f"{what} names {listing(unknown)}, but the features are {listing(names)}."
            )
        if fixed := [name for name in named if names.index(name) in self._own.fixed]:
            raise ValueError(f"{what} names {listing(fixed)}, which at has fixed. Call at last.")
        return {names.index(name): item for name, item in named.items()}


def _number(value: Any, what: str) -> float:
    if not (isinstance(value, Real) and np.isfinite(float(value))):
        raise TypeError(f"{what} must be a finite number, got {value!r}.")
    return float(value)


def _domain(column: Column, item: Any) -> Domain:
    if column.kind == "levels":
        levels = item if is_collection(item) else [item]
        return Domain(np.inf, -np.inf, np.unique([column.code(level) for level in levels]))
    if isinstance(item, tuple) and len(item) == 2:
        low, high = (
            infinite
            if end is None or (isinstance(end, float) and end == infinite)
            else column.code(end)
            for end, infinite in zip(item, (-np.inf, np.inf), strict=True)
        )
        if not np.isnan([low, high]).any():
            return Domain(low, high, np.zeros(0))
    elif is_collection(item) and (column.labels or len(item) < 2):
        codes = np.unique([column.code(value) for value in item])
        if (np.diff(codes) == 1).all() and not np.isnan(codes).any():
            return Domain(codes.min(initial=np.inf), codes.max(initial=-np.inf), np.zeros(0))
    listed = ", or a list of adjacent categories" if column.labels else ""
    raise ValueError(
        f"The region of {column.name!r} must be a tuple (low, high){listed}; got {item!r}."
    )

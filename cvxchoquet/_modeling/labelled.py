"""Expressions with an entry for each criterion, which match what they meet by name."""

import operator
from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.atoms import Identity
from cvxchoquet._input.frames import is_frame, is_indexed_series
from cvxchoquet._input.names import Names, by_name, matching


def _matching(operation: Callable[[Any, Any], Any], is_reflected: bool = False) -> Any:
    def method(self: "ByCriterion", other: Any) -> Any:
        # A scalar may also meet a column of a table, whose labels are no criteria.
        is_matched = self.ndim or set(_labels(other)) == set(self.names)
        operands = self.args[0], _in_order(other, self.names) if is_matched else _unlabelled(other)
        result = operation(*(operands[::-1] if is_reflected else operands))
        is_entrywise = operation is not operator.matmul and isinstance(result, cp.Expression)
        if is_matched and is_entrywise and result.shape == (self.shape or (len(self.names),)):
            return ByCriterion(result, self.names)
        return result

    return method


class ByCriterion(Identity):
    """Each axis runs over the criteria, if it has any. Its sums and multiples keep the names."""

    __pandas_priority__ = 5000  # above a DataFrame's, so that pandas leaves the operators to it

    def __init__(self, expression: cp.Expression, names: Names) -> None:
        self.names = names
        super().__init__(expression)

    def get_data(self) -> Any:
        return [self.names]

    def __neg__(self) -> cp.Expression:
        return ByCriterion(-self.args[0], self.names) if self.ndim else -self.args[0]

    __hash__ = Identity.__hash__
    __le__, __ge__, __eq__ = map(_matching, (operator.le, operator.ge, operator.eq))
    __add__, __radd__ = _matching(operator.add), _matching(operator.add, True)
    __sub__, __rsub__ = _matching(operator.sub), _matching(operator.sub, True)
    __mul__, __rmul__ = _matching(operator.mul), _matching(operator.mul, True)
    __matmul__, __rmatmul__ = _matching(operator.matmul), _matching(operator.matmul, True)
    __truediv__ = _matching(operator.truediv)


def _labels(other: Any) -> Names:
    if isinstance(other, cp.Expression):
        return other.names if isinstance(other, ByCriterion) and other.ndim else ()
    return tuple(other.index if is_indexed_series(other) else by_name(other) or ())


def _unlabelled(other: Any) -> Any:
    if isinstance(other, ByCriterion):
        return other.args[0]
    return other.to_numpy() if is_indexed_series(other) else other


def _in_order(other: Any, names: Names) -> Any:
    """Without its names, and in the order of these. What has none stays as it is."""
    if isinstance(other, ByCriterion):
        if not other.ndim or set(other.names) != set(names) or other.names == names:
            return other.args[0]
        places = [other.names.index(name) for name in names]
        return other.args[0][places] if other.ndim == 1 else other.args[0][places][:, places]
    if isinstance(other, cp.Expression) or (named := by_name(other)) is None:
        return other
    may_count = is_indexed_series(other) or is_frame(other)
    keys = matching(tuple(named), names, "What the criteria's values meet", may_count)
    entries = [_in_order((other if is_frame(other) else named)[key], names) for key in keys]
    has_expressions = any(isinstance(entry, cp.Expression) for entry in entries)
    return cp.hstack(entries) if has_expressions else np.array(entries, dtype=np.float64).T

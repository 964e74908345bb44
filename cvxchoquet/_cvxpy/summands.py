"""An objective taken apart into weighted summands."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import cvxpy as cp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.unary_operators import NegExpression

from cvxchoquet._cvxpy.trees import hint_of
from cvxchoquet._cvxpy.values import number_of


class Summand(NamedTuple):
    weight: float
    expression: cp.Expression

    def weighted(self) -> cp.Expression:
        return self.expression if self.weight == 1 else self.weight * self.expression


def is_bounded_below(parts: Iterable[Summand]) -> bool:
    """Whether their signs alone show that the sum cannot fall for ever."""
    return all(part.weighted().is_nonneg() for part in parts)


def summands(expression: Any, weight: float = 1.0) -> Iterator[Summand]:
    """The parts that vary, with Parameters in their weights taken at their current values."""
    args = expression.args
    if weight == 0 or expression.is_constant():
        return
    if hint_of(expression) or any(arg.size != 1 for arg in args if isinstance(arg, cp.Expression)):
        yield Summand(weight, expression)
    elif isinstance(expression, AddExpression):
        for arg in args:
            yield from summands(arg, weight)
    elif isinstance(expression, NegExpression):
        yield from summands(args[0], -weight)
    elif isinstance(expression, DivExpression) and args[1].is_constant():
        yield from summands(args[0], weight / number_of(args[1]))
    elif isinstance(expression, MulExpression) and any(arg.is_constant() for arg in args):
        factor, rest = args if args[0].is_constant() else args[::-1]
        yield from summands(rest, weight * number_of(factor))
    else:
        yield Summand(weight, expression)

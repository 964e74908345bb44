"""Rewriting exponentials, logarithms and powers so that their cones hold numbers near 1.

A cone's rows must share one factor, so equilibration cannot do it afterwards: in the units of
house prices, a solver misses the optimum of ``y * exp(-x)`` and reports success.
"""

from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.elementwise.power import Power

from cvxchoquet._cvxpy.trees import substitute, with_args
from cvxchoquet._cvxpy.values import number_of, value_of


def balanced(
    expression: cp.Expression, variable: cp.Variable, argument: cp.Expression
) -> cp.Expression:
    """The same function of `argument` as of `variable`, whose value must be a typical one."""

    def rewrite(node: Any) -> Any:
        return substitute(node, {variable.id: argument}, balance)

    def balance(node: Any) -> Any:
        if not (type(node) in (cp.exp, cp.log) or isinstance(node, Power)):
            return None
        [inner] = node.args
        if node.is_constant() or node.value is None:
            return None
        typical = value_of(inner)
        if isinstance(node, cp.exp):
            shift = float(typical.mean())
            factor = np.exp(shift)
            return factor * cp.exp(rewrite(inner) - shift) if 0 < factor < np.inf else None
        size = float(np.abs(typical).mean())
        factor = size ** np.float64(number_of(node.p) if isinstance(node, Power) else 1)
        if not 0 < factor < np.inf:
            return None
        scaled = with_args(node, [rewrite(inner) / size])
        return factor * scaled if isinstance(node, Power) else scaled + np.log(size)

    with np.errstate(all="ignore"):
        result: cp.Expression = rewrite(expression)
    return result

"""Rewriting exponentials, logarithms and powers so that their cones hold numbers near 1.

A cone's rows must share one factor, so equilibration cannot do it afterwards: in the units of
house prices, a solver misses the optimum of ``y * exp(-x)`` and reports success.
"""

from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.elementwise.power import Power
from scipy.special import logsumexp

from cvxchoquet._cvxpy.trees import substitute, with_args
from cvxchoquet._cvxpy.values import number_of, store, value_of
from cvxchoquet._input.types import Floats


def balanced(
    expression: cp.Expression,
    variable: cp.Variable,
    argument: cp.Expression,
    center: float,
    spread: float,
) -> cp.Expression:
    """The same function of `argument` as of `variable`, whose entries lie about the center."""

    def at(inner: cp.Expression, point: float) -> Floats:
        store(variable, np.full(variable.shape, point))
        return value_of(inner)

    def rewrite(node: Any) -> Any:
        return substitute(node, {variable.id: argument}, balance)

    def balance(node: Any) -> Any:
        if not (type(node) in (cp.exp, cp.log) or isinstance(node, Power)):
            return None
        [inner] = node.args
        if node.parameters() or [v.id for v in node.variables()] != [variable.id]:
            return None
        if isinstance(node, cp.exp):
            shift = float(logsumexp(at(inner, center)) - np.log(inner.size))
            factor = np.exp(shift)  # the mean entry
            return factor * cp.exp(rewrite(inner) - shift) if 0 < factor < np.inf else None
        sizes = np.abs([at(inner, center + offset) for offset in (-spread, 0, spread)])
        size = float(np.nan_to_num(sizes, posinf=0).mean())
        factor = size ** np.float64(number_of(node.p) if isinstance(node, Power) else 1)
        if not 0 < factor < np.inf:
            return None
        scaled = with_args(node, [rewrite(inner) / size])
        return factor * scaled if isinstance(node, Power) else scaled + np.log(size)

    with np.errstate(all="ignore"):
        result: cp.Expression = rewrite(expression)
    return result

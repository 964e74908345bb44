"""Evaluating an entrywise expression in numbers."""

from collections.abc import Callable

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.values import store, value_of
from cvxchoquet._input.types import Floats


def entrywise(
    function: Callable[[cp.Expression], cp.Expression], shape: tuple[int, ...]
) -> Callable[[Floats], Floats]:
    """An entrywise convex function in numbers, which is infinite outside its domain.

    Any variables of its own are minimized over.
    """
    variable = cp.Variable(shape)
    general = function(variable)
    has_own = any(other is not variable for other in general.variables())
    domain = [part for part in general.domain if part.shape == shape and not has_own]

    def evaluate(point: Floats) -> Floats:
        store(variable, np.asarray(point, dtype=np.float64))
        expression = function(cp.Constant(point)) if has_own else general
        if has_own:
            cp.Problem.solve(cp.Problem(cp.Minimize(cp.sum(expression))), solver=cp.CLARABEL)
        with np.errstate(all="ignore"):
            values = value_of(expression)
            inside = np.all([~np.isnan(values), *(part.residual <= 0 for part in domain)], axis=0)
        return np.where(inside, values, np.inf)

    return evaluate

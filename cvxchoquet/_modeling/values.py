"""The current values of expressions that must have one."""

import cvxpy as cp
import numpy as np

from cvxchoquet._input.types import Floats


def value_of(expression: cp.Expression) -> Floats:
    value = expression.value
    if value is None:
        raise ValueError(f"{expression} has no value.")
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value, dtype=np.float64)


def number_of(scalar: cp.Expression) -> float:
    return float(value_of(scalar).item())

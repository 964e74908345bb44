"""Constraints on a normalized capacity, rewritten for a multiple of it."""

from typing import cast

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.reductions import conic_form
from cvxchoquet._cvxpy.trees import at_zero, hint_of, with_args
from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._modeling.hints import Monotonicity


def homogenize(constraint: cp.Constraint, gamma: cp.Expression) -> list[cp.Constraint]:
    """Constraints on x that hold when x / gamma meets `constraint`, for gamma > 0.

    In conic form every argument is affine, and gamma f(x / gamma) = f(x) + (gamma - 1) f(0).
    Auxiliary variables scale along. Polyhedral constraints stay polyhedral.
    """
    if isinstance(hint_of(constraint), Monotonicity):
        return [constraint]
    conic = conic_form(constraint)
    return [with_args(part, [_scaled(arg, gamma) for arg in part.args]) for part in conic]


def _scaled(affine: cp.Expression, gamma: cp.Expression) -> cp.Expression:
    constant = at_zero(affine)
    if not constant.parameters():
        value = value_of(constant)
        constant = cp.Constant(np.where(np.isinf(value), 0, value))  # infinity needs no scaling
    return cast(cp.Expression, affine + (gamma - 1) * constant)

"""Constraints on a normalized capacity, rewritten for a multiple of it."""

from typing import cast

import cvxpy as cp
import numpy as np
from cvxpy.reductions.dcp2cone.dcp2cone import Dcp2Cone

from cvxchoquet._modeling.hints import Monotonicity, hint_of, substitute, with_args
from cvxchoquet._modeling.values import value_of


def homogenize(constraint: cp.Constraint, gamma: cp.Expression) -> list[cp.Constraint]:
    """Constraints on x that hold when x / gamma meets `constraint`, for gamma > 0.

    In conic form every argument is affine, and gamma f(x / gamma) = f(x) + (gamma - 1) f(0).
    Auxiliary variables scale along. Polyhedral constraints stay polyhedral.
    """
    if isinstance(hint_of(constraint), Monotonicity):
        return [constraint]
    conic = [constraint]
    if not all(arg.is_affine() for arg in constraint.args):
        conic = Dcp2Cone().apply(cp.Problem(cp.Minimize(0), conic))[0].constraints
    return [with_args(part, [_scaled(arg, gamma) for arg in part.args]) for part in conic]


def at_zero(expression: cp.Expression) -> cp.Expression:
    """The expression with every variable at 0. Parameters stay symbolic."""
    zeros = {v.id: cp.Constant(np.zeros(v.shape)) for v in expression.variables()}
    return substitute(expression, zeros)


def _scaled(affine: cp.Expression, gamma: cp.Expression) -> cp.Expression:
    constant = at_zero(affine)
    if not constant.parameters():
        value = value_of(constant)
        constant = cp.Constant(np.where(np.isinf(value), 0, value))  # infinity needs no scaling
    return cast(cp.Expression, affine + (gamma - 1) * constant)

"""Recognizing kinds of expression and constraint."""

import cvxpy as cp
from cvxpy.constraints import Equality, Inequality


def equated_sides(constraint: cp.Constraint) -> list[list[cp.Expression]]:
    """The two sides of an equality, both ways round; nothing for another constraint."""
    return [constraint.args, constraint.args[::-1]] if isinstance(constraint, Equality) else []


def is_polyhedral(constraint: cp.Constraint) -> bool:
    is_entrywise = isinstance(constraint, Equality | Inequality | cp.Zero | cp.NonNeg | cp.NonPos)
    return is_entrywise and all(arg.is_pwl() and arg.is_real() for arg in constraint.args)

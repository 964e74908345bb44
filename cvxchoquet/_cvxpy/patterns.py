"""Recognizing kinds of expression and constraint."""

from typing import cast

import cvxpy as cp
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.constraints import Equality


def equated_sides(constraint: cp.Constraint) -> list[list[cp.Expression]]:
    """The two sides of an equality, both ways round; nothing for another constraint."""
    return [constraint.args, constraint.args[::-1]] if isinstance(constraint, Equality) else []


def argument_of_quadratic(term: cp.Expression) -> cp.Expression | None:
    """For a quadratic form or a sum of squares, what it is strictly convex in."""
    if isinstance(term, QuadForm):
        return cast(cp.Expression, term.args[1] @ term.args[0])
    if isinstance(term, cp.quad_over_lin) and term.args[0].is_affine():
        return term.args[0] if term.args[1].is_constant() else None
    return None

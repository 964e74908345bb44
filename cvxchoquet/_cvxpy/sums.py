"""Sums over rows of a lazy design, as one row of coefficients."""

from typing import Any, cast

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression, multiply
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression

from cvxchoquet._capacity.operators import row_blocks
from cvxchoquet._cvxpy.atoms import is_design_times_variable
from cvxchoquet._cvxpy.trees import Node, hint_of, nodes_of, substitute, total_of
from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._input.types import Floats

# A smaller design costs less to compile than to look for.
_FEWEST_ENTRIES = 100_000


def with_rows_summed(node: Node) -> Node:
    """The same node if it has no plain or weighted sum of a large design's rows."""
    if hint_of(node) or not _has_large_design(node):
        return node
    found = []

    def summed(part: Any) -> cp.Expression | None:
        if hint_of(part):
            return cast(cp.Expression, part)
        if part.shape != () or not isinstance(part, Sum | MulExpression):
            return None
        factors = [arg for arg in part.args if _is_fixed(arg)]
        vectors = [arg for arg in part.args if not _is_fixed(arg)]
        if len(vectors) != 1 or not (vectors[0].is_affine() and _has_large_design(vectors[0])):
            return None
        if any(arg.ndim != 1 for arg in part.args):
            return None
        found.append(part)
        return _dot(value_of(factors[0]) if factors else np.ones(vectors[0].size), vectors[0])

    rewritten = substitute(node, {}, lambda p: summed(p) if isinstance(p, cp.Expression) else None)
    return rewritten if found else node


def _dot(weights: Floats, vector: Any) -> cp.Expression:
    args = vector.args
    if is_design_times_variable(vector):
        design = vector.operator
        blocks = row_blocks(design.rows, args[0].size, design.is_sparse)
        row = sum(design.design(rows) @ weights[rows] for rows in blocks)
        return cast(cp.Expression, cp.Constant(row) @ args[0])
    if all(arg.shape == vector.shape for arg in args):
        if isinstance(vector, AddExpression):
            return total_of(_dot(weights, arg) for arg in args)
        if isinstance(vector, NegExpression):
            return _dot(-weights, args[0])
        if isinstance(vector, DivExpression) and _is_fixed(args[1]):
            return _dot(weights / value_of(args[1]), args[0])
        if isinstance(vector, multiply) and any(map(_is_fixed, args)):
            factor, other = args if _is_fixed(args[0]) else args[::-1]
            return _dot(weights * value_of(factor), other)
    return cast(cp.Expression, cp.Constant(weights) @ vector)


def _is_fixed(expression: cp.Expression) -> bool:
    return expression.is_constant() and expression.is_real() and not expression.parameters()


def _has_large_design(node: Any) -> bool:
    products = filter(is_design_times_variable, nodes_of([node]))
    return any(product.operator.entries >= _FEWEST_ENTRIES for product in products)

"""The sizes of a problem's data, lazy matrices among them."""

from collections.abc import Iterable

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.binary_operators import BinaryOperator

from cvxchoquet._capacity.limits import MAX_MATRIX_ENTRIES, check_entries
from cvxchoquet._capacity.operators import Integrals
from cvxchoquet._conic.radii import has_bulk
from cvxchoquet._cvxpy.atoms import LazyProduct
from cvxchoquet._cvxpy.trees import nodes_of
from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._input.types import Floats


def check_lazy_matrices(parts: Iterable[cp.Expression | cp.Constraint]) -> None:
    """Raise `TooLargeError` if those of these expressions and constraints are too large together.

    A model has one for each level, and each alone may be within the limit.
    """
    operators = [node.operator for node in nodes_of(parts) if isinstance(node, LazyProduct)]
    if not operators:
        return
    largest = max(operators, key=lambda operator: operator.entries)
    purpose, advice = largest.purpose, largest.advice
    if largest.entries <= MAX_MATRIX_ENTRIES:
        purpose += ", with all other levels, terms and constraints,"
        advice = f"Use fewer levels, if there are several. {advice}"
    check_entries(sum(operator.entries for operator in operators), purpose, advice)


def entries_of(parts: Iterable[cp.Expression | cp.Constraint]) -> int:
    """How many numbers a compilation would read."""
    nodes = nodes_of(parts)
    lazy = sum(node.operator.entries for node in nodes if isinstance(node, LazyProduct))
    return int(lazy + sum(node.size for node in nodes if isinstance(node, cp.Constant)))


def units_of(parts: Iterable[cp.Expression | cp.Constraint]) -> Floats:
    """The positive sizes that tell the data's units. A single number that is added tells none.

    They are the largest entry of each vector, each factor and each column of a table, and the
    median of weights if most of them are alike.
    """
    tables, medians = [], []
    for node in nodes_of(parts):
        if isinstance(node, LazyProduct) and isinstance(node.operator, Integrals):
            tables.append(node.operator.columns.T)
        elif isinstance(node, cp.Constant | cp.Parameter) and node.size > 1:
            tables.append(value_of(node))
        elif isinstance(node, BinaryOperator):
            for factor in (value_of(arg) for arg in node.args if arg.is_constant()):
                tables.append(np.atleast_1d(factor))
                if factor.ndim == 1 and has_bulk(weights := np.sort(abs(factor[factor != 0]))):
                    medians.append(np.median(weights))
    units = np.concatenate([medians, *(np.abs(table).max(axis=0).ravel() for table in tables)])
    return np.asarray(units[units > 0])

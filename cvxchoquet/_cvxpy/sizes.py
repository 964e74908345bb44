"""The size limit on all that CVXPY would form of a problem's lazy matrices."""

from collections.abc import Iterable

import cvxpy as cp

from cvxchoquet._capacity.limits import MAX_MATRIX_ENTRIES, check_entries
from cvxchoquet._cvxpy.atoms import LazyProduct
from cvxchoquet._cvxpy.trees import nodes_of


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

"""The results of a solve, as plain data without CVXPY objects."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import cvxpy as cp

from cvxchoquet._cvxpy.trees import hint_of
from cvxchoquet._cvxpy.values import Duals
from cvxchoquet._input.types import Bools
from cvxchoquet._modeling.hints import NoDuals, SummedDual
from cvxchoquet._solving.named import as_constraints


class Preferences(NamedTuple):
    """Relations among n alternatives. Entry (a, b) is about "a is at least as good as b".

    Attributes
    ----------
    necessary : ndarray of bool, shape (n, n)
        It holds for every feasible capacity.
    possible : ndarray of bool, shape (n, n)
        It holds for at least one.
    """

    necessary: Bools
    possible: Bools


def duals_by_name(constraints: Mapping[str, Any], duals: Duals) -> dict[str, Any]:
    """The duals by constraint name, in the structure in which the constraints were given."""

    def of(constraint: cp.Constraint) -> Any:
        if isinstance(hint := hint_of(constraint), NoDuals):  # a rewritten copy may have had them
            return None
        if isinstance(hint, SummedDual) and constraint.id in duals:
            return float(hint.weights @ duals[constraint.id][0]) + 0.0
        # Adding 0.0 turns -0.0 into 0.0.
        parts = [p + 0.0 if p.ndim else float(p) + 0.0 for p in duals.get(constraint.id, [])]
        return parts[0] if len(parts) == 1 else parts or None

    named = {}
    for name, item in constraints.items():
        found = [of(constraint) for constraint in as_constraints(item, name)]
        if any(dual is not None for dual in found):
            named[name] = found if isinstance(item, list) else found[0]
    return named

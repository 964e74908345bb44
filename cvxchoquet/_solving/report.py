"""The results of a solve, as plain data without CVXPY objects."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.values import Duals
from cvxchoquet._input.types import Bools
from cvxchoquet._solving.named import as_constraints


@dataclass(frozen=True)
class Report:
    """The record of a successful solve.

    Attributes
    ----------
    solver : str
    status : str
        Always ``"optimal"``: any other outcome raises an error.
    objective : float
    terms : dict of str to float
        The value of each term, computed from the data and not from the solver's summary.
    violations : dict of str to float
        The worst violation of each constraint.
    seconds : float
    duals : dict of str to float, ndarray or list
        Each constraint's shadow price, in its own shape, and as a list for a list. It is the
        slope of `objective` in t for ``expr >= t``, and minus that slope for ``expr <= t`` and
        ``expr == t``. Monotonicity is left out, and is None in a list with other constraints.
        Problems with integer variables have none.
    gap : float or None
        How far `objective` may be above the optimum, as a share of what the variables can change
        of it. It is measured from the duals, and is at most 1e-6. It is None if a file lacked it.
    """

    solver: str
    status: str
    objective: float
    terms: dict[str, float]
    violations: dict[str, float]
    seconds: float
    duals: dict[str, Any] = field(default_factory=dict)
    gap: float | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and _same(vars(self), vars(other))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({"duals": {}, "gap": None} | state)  # older pickles lack them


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
        # Adding 0.0 turns -0.0 into 0.0.
        parts = [p + 0.0 if p.ndim else float(p) + 0.0 for p in duals.get(constraint.id, [])]
        return parts[0] if len(parts) == 1 else parts or None

    named = {}
    for name, item in constraints.items():
        found = [of(constraint) for constraint in as_constraints(item, name)]
        if any(dual is not None for dual in found):
            named[name] = found if isinstance(item, list) else found[0]
    return named


def _same(first: Any, second: Any) -> bool:
    """Equality of nested dicts and lists that may contain arrays."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(first[k], second[k]) for k in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_same, first, second))
    return np.array_equal(first, second)

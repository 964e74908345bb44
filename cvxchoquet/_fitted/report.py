"""The record of a solve."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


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
        The duality gap: a bound on how far `objective` is above the optimum, relative to how much
        the variables can change the objective. At most 1e-6. None if an old file lacked it.
    is_local : bool
        Whether the optimum is only a local one, as with rules on an estimator's `expected`. The gap
        and the duals are then those of the problem with that function's tangents.
    """

    solver: str
    status: str
    objective: float
    terms: dict[str, float]
    violations: dict[str, float]
    seconds: float
    duals: dict[str, Any] = field(default_factory=dict)
    gap: float | None = None
    is_local: bool = False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and _same(vars(self), vars(other))


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(first[k], second[k]) for k in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_same, first, second))
    return np.array_equal(first, second)

"""Results, as plain data."""

from dataclasses import dataclass
from typing import NamedTuple

from cvxchoquet._input.types import Bools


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
    """

    solver: str
    status: str
    objective: float
    terms: dict[str, float]
    violations: dict[str, float]
    seconds: float


class Preferences(NamedTuple):
    """Relations among n alternatives. Entry (a, b) speaks of "a is at least as good as b".

    Attributes
    ----------
    necessary : ndarray of bool, shape (n, n)
        It holds for every feasible capacity.
    possible : ndarray of bool, shape (n, n)
        It holds for at least one.
    """

    necessary: Bools
    possible: Bools

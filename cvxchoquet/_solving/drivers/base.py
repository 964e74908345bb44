"""What every driver gets and gives."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from cvxchoquet._conic.program import Point


class Call(NamedTuple):
    """`verbose` asks for the solver's own log, and `tick` takes a line of progress."""

    solver: str
    settings: Mapping[str, Any]
    verbose: bool
    tick: Callable[[str], None]


class Result(NamedTuple):
    """`outcome` is one of CVXPY's statuses, and `status` the solver's own word.

    The point is the last iterate, if there is one. Its duals are for the unrotated cones.
    """

    outcome: str
    status: str
    point: Point | None = None

"""The package's exceptions and its warning, and helpers to issue or silence that warning."""

import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class InfeasibleError(ValueError):
    """The constraints cannot all hold.

    Attributes
    ----------
    conflict : list of str
        Names of constraints that clash, and stop clashing if any one is dropped.
    """

    def __init__(self, message: str, conflict: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.conflict = list(conflict)


class UnboundedError(ValueError):
    """The objective can fall without limit."""


class NotConvexError(ValueError):
    """A term or constraint, named in the message, breaks CVXPY's convexity rules."""


class SolverFailedError(RuntimeError):
    """The solver gave no answer that can be trusted.

    Attributes
    ----------
    status : str
        The solver's own status.
    """

    def __init__(self, message: str, status: str = "") -> None:
        super().__init__(message)
        self.status = status


class TooLargeError(ValueError):
    """The request is past the size limits. It is raised before any large allocation."""


class FitWarning(UserWarning):
    """The problem was solved, but the answer may not mean what you expect."""


class UnsuitableSolverError(SolverFailedError, ValueError):
    """The chosen solver cannot take this kind of problem."""


class LimitReachedError(SolverFailedError):
    """The solver stopped at an iteration or time limit that the user set."""


class HeavyRowsError(SolverFailedError):
    """A few rows have such large weights that the other rows are lost to rounding error."""


class RefusedOptionsError(ValueError):
    """A solver rejected the name or the value of an option."""


class UnknownNameError(KeyError, ValueError):
    """A name that is not among the valid ones."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the message in quotes


# The ways in which one call to a solver can end without an optimum.
SOLVE_ERRORS = (InfeasibleError, UnboundedError, SolverFailedError)


_silent = ContextVar("silent", default=False)


@contextmanager
def without_fit_warnings() -> Iterator[None]:
    """Silence `warn` in the current thread only, which the process-wide filters cannot do."""
    token = _silent.set(True)
    try:
        yield
    finally:
        _silent.reset(token)


def are_warnings_shown() -> bool:
    """Whether `warn` is active. If not, checks that can only warn may be skipped."""
    return not _silent.get()


def warn(message: str) -> None:
    """Issue a `FitWarning` that points at the caller's code, not at the package's."""
    if _silent.get():
        return
    stacklevel, frame = 1, sys._getframe()  # noqa: SLF001
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("cvxchoquet"):
        stacklevel, frame = stacklevel + 1, frame.f_back
    warnings.warn(message, FitWarning, stacklevel=stacklevel)

"""Reading arguments of terms that may be numbers or `cvxpy.Parameter`s."""

from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np

from cvxchoquet._errors import NotConvexError
from cvxchoquet._input.tables import read_vector
from cvxchoquet._input.types import Floats

# A vector of numbers, or an expression of Parameters that gives one at each solve.
Data: TypeAlias = Floats | cp.Expression


def checked_parameter(given: cp.Expression, what: str, size: int, entries: str) -> cp.Expression:
    """The expression as a real vector of Parameters. `entries` says what the `size` counts."""
    if given.variables():
        raise TypeError(f"{what} has variables, but must be numbers or a cvxpy.Parameter.")
    if given.shape not in ((size,), (size, 1)) or not given.is_real():
        raise ValueError(
            f"{what} must be a real vector with an entry for each of the {size} {entries}; "
            f"got shape {given.shape}."
        )
    return given if given.ndim == 1 else given[:, 0]


def read_non_negative(given: Any, what: str, size: int, entries: str) -> cp.Expression:
    """Weights, as a constant vector that is known to be non-negative. A scalar is repeated."""
    if not isinstance(given, cp.Expression):
        numbers = read_vector(np.full(size, given) if np.isscalar(given) else given, what)
        if (numbers < 0).any():
            raise ValueError(f"{what} is negative at entry {np.argmax(numbers < 0)}.")
        given = cp.Constant(numbers)
    vector = checked_parameter(given if given.ndim else given * np.ones(size), what, size, entries)
    if not vector.is_nonneg():
        raise NotConvexError(f"{what} could be negative. Declare its Parameter with nonneg=True.")
    return vector

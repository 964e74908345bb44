"""A loss as the rest of the package calls it: on given targets, and with its results checked."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.entrywise import entrywise
from cvxchoquet._cvxpy.trees import Hint
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.losses.kink import Kink
from cvxchoquet._modeling.losses.profile import Profile, measure_profile
from cvxchoquet._modeling.losses.validation import (
    Comparison,
    as_row_numbers,
    check_rows_are_separate,
)

# Before a solve, a user's methods are compared with the expression at this many points.
_CHECKED_POINTS = 400


class LossMethods(Protocol):
    """What is used here of `Loss`."""

    def expression(self, prediction: cp.Expression, y: Floats) -> cp.Expression: ...
    def derivatives(self, prediction: Floats, y: Floats) -> tuple[Floats, Floats]: ...
    def value(self, prediction: Floats, y: Floats) -> Floats: ...
    def inverse_link(self, prediction: Floats) -> Floats: ...
    def start(self, y: Floats) -> Floats | float | None: ...


@dataclass(frozen=True, eq=False)
class CheckedLoss:
    """A loss with the targets and weights of its rows.

    Attributes
    ----------
    is_smooth
        Whether it has derivatives.
    has_domain
        Whether its expression is defined for some predictions only.
    has_own_value
        Whether it has a `value` method in NumPy.
    needs_checking
        Whether a user wrote it.
    known_profile
        Gives the profile in closed form. Without it, the profile is measured.
    kink
        Its shape, if it is straight but for a corner where the prediction is y, rounded or not.
    has_link
        Whether predictions are on another scale than y.
    has_variables
        Whether its expression has some of its own, so that each of its values takes a solve.
    """

    methods: LossMethods
    y: Floats
    weights: Floats | None
    is_smooth: bool
    has_domain: bool = False
    has_own_value: bool = True
    needs_checking: bool = False
    known_profile: Callable[[Floats, Any, float], Profile] | None = None
    kink: Kink | None = None
    has_link: bool = False
    has_variables: bool = False

    def values(self, prediction: Floats, y: Floats) -> Floats:
        """Infinite outside the domain, of which only the expression is sure to know."""
        return self.values_on(y)(prediction)

    def values_on(self, y: Floats) -> Callable[[Floats], Floats]:
        """`values` for many predictions of the same rows, with the expression built only once."""
        if self.has_own_value and not self.has_domain:
            return lambda prediction: self._own_values(prediction, y)
        with _evaluating():
            return self._exact(y)

    def derivatives(self, prediction: Floats, y: Floats) -> tuple[Floats, Floats]:
        """The second may be one number for all rows."""
        with _evaluating():
            pair = self.methods.derivatives(prediction, y)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(f"{self._name}.derivatives must return a pair: (first, second).")
        first, second = (
            as_row_numbers(d, y.size, f"Each of {self._name}.derivatives") for d in pair
        )
        return np.broadcast_to(first, y.shape), second

    def profile(self, offset: Any = 0.0, input_spread: float = np.inf) -> Profile:
        if self.known_profile:
            return self.known_profile(self.y, offset, input_spread)
        return self._measured_profile

    def check_at_random(self) -> None:
        if self.needs_checking:
            extremes = np.array([self.y.max(), self.y.min()])
            with _evaluating():
                check_rows_are_separate(self._name, self._exact(extremes), extremes.size)
            profile, rng = self.profile(), np.random.default_rng(0)
            y = rng.choice(self.y, _CHECKED_POINTS)
            self.check_at(profile.center + profile.spread * rng.uniform(-2, 2, y.size), y, profile)

    def check_at(self, prediction: Floats, y: Floats, profile: Profile) -> None:
        with _evaluating():
            comparison = Comparison(self._name, self._exact(y), profile, prediction, y)
        with np.errstate(all="ignore"):
            if self.has_own_value:
                comparison.check_value(self._own_values)
            if self.is_smooth:
                comparison.check_derivatives(self.derivatives)

    @cached_property
    def _measured_profile(self) -> Profile:
        start, what = self.methods.start(self.y), f"{self._name}.start"
        if start is not None:
            start = np.full(self.y.size, as_row_numbers(start, self.y.size, what))
            if not (np.isfinite(start).all() and np.isfinite(self.values(start, self.y)).all()):
                raise ValueError(f"{what} must be finite, and in the loss's domain.")
        return measure_profile(self.values, self.y, self.weights, start)

    @property
    def _name(self) -> str:
        return type(self.methods).__name__

    def _exact(self, y: Floats) -> Callable[[Floats], Floats]:
        return entrywise(lambda free: self.methods.expression(free, y), y.shape)

    def _own_values(self, prediction: Floats, y: Floats) -> Floats:
        with _evaluating():
            found = self.methods.value(prediction, y)
        found = np.broadcast_to(as_row_numbers(found, y.size, f"{self._name}.value"), y.shape)
        return np.where(np.isnan(found), np.inf, found)


@dataclass(frozen=True, eq=False)
class RowLoss(Hint):
    """A weighted sum over rows of a loss of the prediction `argument`."""

    loss: CheckedLoss


@contextmanager
def _evaluating() -> Iterator[None]:
    """Around a loss's methods, which are also tried at extreme predictions."""
    try:
        with np.errstate(all="ignore"):
            yield
    except Exception as error:
        error.add_note(
            "A loss is evaluated on selections of the rows and at trial predictions, so it must "
            "depend on each row's own prediction and y alone."
        )
        raise

"""Backtracking line search."""

from collections.abc import Callable


def backtrack(is_acceptable: Callable[[float], bool], max_trials: int) -> float:
    """The first step size t in 1, 1/2, 1/4, ... that is acceptable, or 0 after `max_trials`.

    For a function f with gradient g at x and a direction d, the usual test is the Armijo condition

        f(x + t d) <= f(x) + c t g'd + tolerance,

    where c = 0 only requires that f does not increase. The test is left to the caller, because
    the methods differ in how they allow for rounding error.

    `is_acceptable` is called once for each trial, and not again after it returns True. So what it
    has computed last belongs to the step size that is returned, unless that is 0.
    """
    for halvings in range(max_trials):
        if is_acceptable(step_size := 0.5**halvings):
            return step_size
    return 0.0

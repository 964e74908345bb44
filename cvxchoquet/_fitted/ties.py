"""Detection of ties: numbers that differ only by floating-point rounding error.

Ranks and level sets are discontinuous in the inputs, so they must treat such numbers as equal.
"""

from typing import Any

import numpy as np

from cvxchoquet._input.types import Bools, Floats, Ints

# The relative rounding error after a few operations in double precision.
DOUBLE_ROUNDING = 8 * float(np.finfo(np.float64).eps)
# The same in single precision.
SINGLE_ROUNDING = 2 * float(np.finfo(np.float32).eps)
# The error from cancellation in an earlier subtraction, relative to the scale of the results.
CANCELLATION_RTOL = 1e-11
# The maximum width of a tie, as a fraction of the column's range.
MAX_TIE_FRACTION = 1e-3
# The relative error of a sum over many columns, such as proportions that add up to 1.
_SUM_ROUNDING = 1e-14


def relative_rounding(values: Floats, error: Any = 0.0) -> Floats:
    """Each value's relative rounding error, `SINGLE_ROUNDING` or `DOUBLE_ROUNDING`.

    A value is assumed to come from single precision if it is within `error` of a float32. The dtype
    is not used, so that a model does not depend on how its data are stored. Multiples of 1/8,
    including integers, are assumed to be exact and get the smaller error.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        is_single = np.abs(values.astype(np.float32) - values) <= error
        is_exact = np.abs(np.round(8 * values) / 8 - values) <= error
    return np.where(is_single & ~is_exact, SINGLE_ROUNDING, DOUBLE_ROUNDING)


def is_constant(low: Any, high: Any) -> Any:
    """Whether a minimum and a maximum differ only by rounding. Elementwise for arrays."""
    ends = np.array([low, high])
    if (high - low > 2 * SINGLE_ROUNDING * np.abs(ends)).all():  # a fast path for the usual case
        return np.zeros(np.shape(low), dtype=bool)
    share = np.maximum(2 * relative_rounding(ends), _SUM_ROUNDING)
    return high - low <= (share * np.abs(ends)).max(axis=0)


def tie_groups(values: Floats) -> Ints:
    """For distinct, ascending values, the index 0, 1, ... of each one's group of ties."""
    if is_constant(values[0], values[-1]):
        return np.zeros(values.size, dtype=np.int64)
    steps = np.diff(values)
    joined = _joined_by_rounding(values, steps) | _joined_by_isolation(values, steps)
    return np.concatenate([[0], np.cumsum(~joined)]) if joined.any() else np.arange(values.size)


def dense_ranks(column: Floats) -> Ints:
    """Each entry's dense rank, from 0. Entries that differ only by rounding share a rank."""
    values, inverse = np.unique(column, return_inverse=True)
    return tie_groups(values)[inverse]


def with_exact_ties(inputs: Floats, tolerances: Floats) -> Floats:
    """A copy of the inputs, of shape (n, d), with near ties within each row made exact.

    Two neighbours in a sorted row are tied if they differ by at most the larger of their
    `tolerances`. Each run of ties is set to its smallest value.
    """
    order = np.argsort(inputs, axis=1)
    ascending, tolerances = (np.take_along_axis(x, order, axis=1) for x in (inputs, tolerances))
    tied = np.diff(ascending, axis=1) <= np.maximum(tolerances[:, :-1], tolerances[:, 1:])
    for position in range(tied.shape[1]):
        ascending[tied[:, position], position + 1] = ascending[tied[:, position], position]
    result = np.empty_like(inputs)
    np.put_along_axis(result, order, ascending, axis=1)
    return result


def _joined_by_rounding(values: Floats, steps: Floats) -> Bools:
    """For each pair of neighbours, whether they are tied by relative rounding error.

    A run of such pairs counts only if its total width is at most twice that error.
    """
    close = steps <= 2 * SINGLE_ROUNDING * np.abs(values[1:])
    near = np.flatnonzero(close)  # few, even in a long column
    if not near.size:
        return close
    ends = np.array([values[near], values[near + 1]])
    tolerances = (relative_rounding(ends) * np.abs(ends)).max(axis=0)
    tolerances = np.minimum(tolerances, MAX_TIE_FRACTION * (values[-1] - values[0]))
    close[near] = steps[near] <= tolerances
    first, last = _runs(close)
    narrow = values[last] - values[first] <= 2 * tolerances[np.searchsorted(near, first)]
    close[close] = np.repeat(narrow, last - first)  # many small steps are real variation
    return close


def _joined_by_isolation(values: Floats, steps: Floats) -> Bools:
    """For each pair of neighbours, whether they are tied by cancellation error.

    A relative test misses ties such as 0 and 0.1 + 0.2 - 0.3. Here, a run of values is tied if its
    width is negligible compared with the distance to the nearest other value. Its steps must also
    be negligible compared with the column's typical magnitude. Otherwise one huge outlier would
    make all other values a tie.
    """
    if steps.min() > CANCELLATION_RTOL * steps.max():
        return np.zeros(steps.size, dtype=bool)
    sizes = np.abs(values)
    close = steps <= CANCELLATION_RTOL * max(float(np.median(sizes)), min(float(sizes.max()), 1.0))
    first, last = _runs(close)
    outer = np.concatenate([[np.inf], steps, [np.inf]])
    distance = np.minimum(outer[first], outer[last + 1])
    isolated = np.isfinite(distance) & (
        values[last] - values[first] <= CANCELLATION_RTOL * distance
    )
    close[close] = np.repeat(isolated, last - first)
    return close


def _runs(close: Bools) -> tuple[Ints, Ints]:
    """The indices of the first and last value of each run. `close[i]` joins values i and i + 1."""
    changes = np.flatnonzero(np.diff(close, prepend=False, append=False))
    return changes[::2], changes[1::2]


def mid_ranks(masses: Floats | Ints) -> Floats:
    """Mid-ranks in [0, 1]: the fraction of weight below each sorted group, plus half its own."""
    cumulative = np.cumsum(masses)
    return np.asarray((cumulative - masses / 2) / cumulative[-1])

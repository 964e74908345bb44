"""Which numbers differ by rounding alone."""

from typing import Any

import numpy as np

from cvxchoquet._input.types import Bools, Floats, Ints

# The relative error that a few operations leave, in each precision.
DOUBLE_ROUNDING = 8 * float(np.finfo(np.float64).eps)
SINGLE_ROUNDING = 2 * float(np.finfo(np.float32).eps)
# A subtraction leaves the rounding of its larger operands: up to this share of the result's scale.
CANCELLATION = 1e-11
# However coarse the numbers, a tie is no wider than this share of a column's range.
WIDEST_TIE = 1e-3
# The relative error of a sum over many columns, such as that of shares which add up to 1.
_SUM_ROUNDING = 1e-14


def relative_rounding(values: Floats, error: Any = 0.0) -> Floats:
    """That of single precision for values which fit it to within `error`, otherwise of double.

    Values decide and not types, so that a model does not depend on the container of its data.
    Whole numbers and eighths fit either precision because they are exact.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        is_single = np.abs(values.astype(np.float32) - values) <= error
        is_exact = np.abs(np.round(8 * values) / 8 - values) <= error
    return np.where(is_single & ~is_exact, SINGLE_ROUNDING, DOUBLE_ROUNDING)


def is_constant(low: Any, high: Any) -> Any:
    """Whether the values between these ends are all one, for one column or for several."""
    ends = np.array([low, high])
    if (high - low > 2 * SINGLE_ROUNDING * np.abs(ends)).all():  # the usual case, and quick
        return np.zeros(np.shape(low), dtype=bool)
    share = np.maximum(2 * relative_rounding(ends), _SUM_ROUNDING)
    return high - low <= (share * np.abs(ends)).max(axis=0)


def tie_groups(values: Floats) -> Ints:
    """For distinct, ascending values, the number of the group of ties that each belongs to."""
    if is_constant(values[0], values[-1]):
        return np.zeros(values.size, dtype=np.int64)
    gaps = np.diff(values)
    joined = _joined_by_rounding(values, gaps) | _joined_by_isolation(values, gaps)
    return np.concatenate([[0], np.cumsum(~joined)]) if joined.any() else np.arange(values.size)


def places_of(column: Floats) -> Ints:
    """Each entry's place among the column's groups of ties."""
    values, places = np.unique(column, return_inverse=True)
    return tie_groups(values)[places]


def with_exact_ties(inputs: Floats, slack: Floats) -> Floats:
    """Rows whose entries are equal where they were within the slack of one of them."""
    order = np.argsort(inputs, axis=1)
    ascending, slack = (np.take_along_axis(x, order, axis=1) for x in (inputs, slack))
    tied = np.diff(ascending, axis=1) <= np.maximum(slack[:, :-1], slack[:, 1:])
    for place in range(tied.shape[1]):
        ascending[tied[:, place], place + 1] = ascending[tied[:, place], place]
    result = np.empty_like(inputs)
    np.put_along_axis(result, order, ascending, axis=1)
    return result


def _joined_by_rounding(values: Floats, gaps: Floats) -> Bools:
    """For each gap, whether it is in a run that is no wider than the rounding of its values."""
    close = gaps <= 2 * SINGLE_ROUNDING * np.abs(values[1:])
    near = np.flatnonzero(close)  # few, even in a long column
    if not near.size:
        return close
    ends = np.array([values[near], values[near + 1]])
    slack = (relative_rounding(ends) * np.abs(ends)).max(axis=0)
    slack = np.minimum(slack, WIDEST_TIE * (values[-1] - values[0]))
    close[near] = gaps[near] <= slack
    first, last = _runs(close)
    narrow = values[last] - values[first] <= 2 * slack[np.searchsorted(near, first)]
    close[close] = np.repeat(narrow, last - first)  # a long run of small steps is a real spread
    return close


def _joined_by_isolation(values: Floats, gaps: Floats) -> Bools:
    """For each gap, whether it is in a run that is a point from where its neighbours stand.

    Such are 0 and 0.1 + 0.2 - 0.3. The scale does not follow an outlier, from which all is a point.
    """
    if gaps.min() > CANCELLATION * gaps.max():
        return np.zeros(gaps.size, dtype=bool)
    sizes = np.abs(values)
    close = gaps <= CANCELLATION * max(float(np.median(sizes)), min(float(sizes.max()), 1.0))
    first, last = _runs(close)
    outer = np.concatenate([[np.inf], gaps, [np.inf]])
    distance = np.minimum(outer[first], outer[last + 1])
    isolated = np.isfinite(distance) & (values[last] - values[first] <= CANCELLATION * distance)
    close[close] = np.repeat(isolated, last - first)
    return close


def _runs(close: Bools) -> tuple[Ints, Ints]:
    """The places of the first and of the last value of each run of close gaps."""
    changes = np.flatnonzero(np.diff(close, prepend=False, append=False))
    return changes[::2], changes[1::2]


def mid_ranks(masses: Floats | Ints) -> Floats:
    """For each of the sorted groups, the share of weight below it plus half its own."""
    cumulative = np.cumsum(masses)
    return np.asarray((cumulative - masses / 2) / cumulative[-1])

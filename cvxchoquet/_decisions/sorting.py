"""The thresholds between grades that some scores and the examples allow."""

from collections.abc import Iterable

import numpy as np

from cvxchoquet._decisions.statements import Example
from cvxchoquet._input.types import Floats, Ints


def threshold_ranges(
    scores: Floats, examples: Iterable[Example], count: int, ends: tuple[float, float]
) -> tuple[Floats, Floats]:
    """For each row of scores, the least and the largest value of so many thresholds.

    Two thresholds have the same range, or ranges that do not overlap.
    """
    low, high = (np.full((len(scores), count), end) for end in ends)
    for alternative, grade in examples:
        low[:, grade:] = np.maximum(low[:, grade:], scores[:, [alternative]])
        high[:, :grade] = np.minimum(high[:, :grade], scores[:, [alternative]])
    return low, high


def evenly_spaced(low: Floats, high: Floats) -> Floats:
    """The mean of uniform thresholds, for one row of ranges."""
    same = (low[:, None] == low) & (high[:, None] == high)
    return np.asarray(low + (high - low) * np.tril(same).sum(axis=1) / (same.sum(axis=1) + 1))


def grades_of(scores: Floats, thresholds: Floats, examples: Iterable[Example]) -> Ints:
    grades = (scores[..., None] >= thresholds[..., None, :]).sum(axis=-1)
    for alternative, grade in examples:  # one at an end of the scale leaves a threshold no room
        is_level = scores == scores[..., [alternative]]
        grades[is_level] = grade
    return np.asarray(grades)

"""Which rows are independent observations.

A weight is a number of repeats. But a row that is repeated, by its weight, a bootstrap or
oversampling, seems to be free of noise, and a model that believed that would pass through it.
So rows with the same features count as one observation, unless the table is one of counts.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cvxchoquet._input.types import Floats, Ints

# Rows are expected to coincide if they fill this share of the combinations of their values.
_CROWDED = 0.1


@dataclass(frozen=True, eq=False)
class Observations:
    """`weights` are the given ones times `factor`, and sum to the number of observations.

    `clusters` has each row's observation; None where each unit of weight is one.
    """

    weights: Floats
    factor: float
    clusters: Ints | None

    @classmethod
    def of(cls, rows: Floats, y: Floats | Ints, weights: Floats) -> Self:
        codes = np.column_stack([np.unique(column, return_inverse=True)[1] for column in rows.T])
        distinct, clusters = np.unique(codes, axis=0, return_inverse=True)
        clusters = clusters.ravel()
        if _is_crowded(distinct) or _disagrees(clusters, y, weights):
            if (weights == weights.round()).all():
                return cls(weights, 1.0, None)
            clusters = np.arange(y.size)
        factor = float((clusters.max() + 1) / weights.sum())
        return cls(factor * weights, factor, clusters)

    @property
    def count(self) -> int:
        return round(float(self.weights.sum()))

    def totals(self, values: Floats) -> Floats:
        """For each row, the weighted sum over its observation."""
        if self.clusters is None:
            return np.broadcast_to(values, self.weights.shape)
        return np.asarray(np.bincount(self.clusters, self.weights * values)[self.clusters])

    def design_effect(self, scores: Floats) -> float:
        """The variance of the summed scores, over what it would be if weights were counts."""
        plain = float(np.sum(self.weights * scores**2))
        return float(np.sum(self.weights * scores * self.totals(scores))) / plain if plain else 1.0


def _is_crowded(distinct: Ints) -> bool:
    """Whether the features have so few values that rows coincide by chance."""
    count, sizes = len(distinct), distinct.max(axis=0) + 1
    return bool(2 * sizes.max() <= count and np.log(count / _CROWDED) >= np.log(sizes).sum())


def _disagrees(clusters: Ints, y: Floats | Ints, weights: Floats) -> bool:
    """Whether most rows have a twin with another target, which no copy has."""
    one = np.empty(clusters.max() + 1)
    one[clusters] = y
    is_mixed = np.bincount(clusters, one[clusters] != y) > 0
    return bool(2 * weights[is_mixed[clusters]].sum() > weights.sum())

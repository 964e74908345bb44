"""Bands of the common scale, each with a capacity of its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cvxchoquet._estimators.scaled_rows import ScaledRows
from cvxchoquet._estimators.ties import tie_groups
from cvxchoquet._input.types import Floats


@dataclass(frozen=True, eq=False)
class Bands:
    """`edges` runs from -inf to inf. `shares` are the widths in ranks of the training inputs.

    In the inputs' own units, one extreme row would give an outer band nearly all the width.
    """

    edges: Floats
    shares: Floats

    @classmethod
    def single(cls) -> "Bands":
        return cls(np.array([-np.inf, np.inf]), np.ones(1))

    @classmethod
    def fit(cls, levels: int, rows: ScaledRows, weights: Floats | None) -> "Bands":
        """Edges at quantiles of the pooled inputs. Ties can leave fewer bands than `levels`."""
        if levels == 1:
            return cls.single()
        inputs = rows.inputs
        pooled = None if weights is None else np.tile(weights, inputs.shape[1])
        # The nudge settles quantiles that fall on a step, which rounding would otherwise decide.
        cuts = np.arange(1, levels) / levels - 1e-12
        values = inputs.ravel(order="F")
        inner = np.quantile(values, cuts, method="inverted_cdf", weights=pooled)
        points = np.unique([inputs.min(), *inner, inputs.max()])
        points = points[np.unique(tie_groups(points), return_index=True)[1]]
        if points.size < 3:
            return cls.single()
        ranks = points if rows.scaler.knots else _ranks_of(points, values, pooled)
        return cls(np.array([-np.inf, *points[1:-1], np.inf]), np.diff(ranks) / np.ptp(ranks))

    def __len__(self) -> int:
        return self.shares.size

    def clip(self, inputs: Floats) -> Iterator[Floats]:
        """The inputs as each band sees them."""
        return clip_to_bands(inputs, self.edges)


def _ranks_of(points: Floats, values: Floats, weights: Floats | None) -> Floats:
    """The weight of the values below each point, and half of those at it."""
    ends = np.column_stack([points, np.nextafter(points, np.inf)]).ravel()
    below = np.cumsum(np.bincount(np.searchsorted(ends, values, "right"), weights))
    return np.asarray(below[: ends.size].reshape(-1, 2).mean(axis=1))


def clip_to_bands(inputs: Floats, edges: Floats) -> Iterator[Floats]:
    for low, high in pairwise(edges):
        yield np.clip(inputs, low, high) if edges.size > 2 else inputs

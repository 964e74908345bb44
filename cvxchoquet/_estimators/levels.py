"""Bands of the common scale, each with a capacity of its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cvxchoquet._estimators.ties import tie_groups
from cvxchoquet._input.types import Floats


@dataclass(frozen=True, eq=False)
class Bands:
    """`edges` runs from -inf to inf. `shares` are the widths within the training range."""

    edges: Floats
    shares: Floats

    @classmethod
    def single(cls) -> "Bands":
        return cls(np.array([-np.inf, np.inf]), np.ones(1))

    @classmethod
    def fit(cls, levels: int, inputs: Floats, weights: Floats | None) -> "Bands":
        """Edges at quantiles of the pooled inputs. Ties can leave fewer bands than `levels`."""
        if levels == 1:
            return cls.single()
        pooled = None if weights is None else np.tile(weights, inputs.shape[1])
        # The nudge settles quantiles that fall on a step, which rounding would otherwise decide.
        cuts = np.arange(1, levels) / levels - 1e-12
        inner = np.quantile(inputs.ravel(order="F"), cuts, method="inverted_cdf", weights=pooled)
        points = np.unique([inputs.min(), *inner, inputs.max()])
        points = points[np.unique(tie_groups(points), return_index=True)[1]]
        if points.size < 3:
            return cls.single()
        return cls(np.array([-np.inf, *points[1:-1], np.inf]), np.diff(points) / np.ptp(points))

    def __len__(self) -> int:
        return self.shares.size

    def clip(self, inputs: Floats) -> Iterator[Floats]:
        """The inputs as each band sees them."""
        return clip_to_bands(inputs, self.edges)


def clip_to_bands(inputs: Floats, edges: Floats) -> Iterator[Floats]:
    for low, high in pairwise(edges):
        yield np.clip(inputs, low, high) if edges.size > 2 else inputs

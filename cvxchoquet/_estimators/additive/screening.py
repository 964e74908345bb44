"""Which interactions a fit has missed: a score test for each, on a few products of modes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cvxchoquet._capacity.grid import Points
from cvxchoquet._estimators.additive.features import Feature
from cvxchoquet._input.types import Floats

_MODES, _KNOTS = 4, 12
# The prior variances that are tried, as multiples of what the data can just tell.
_SIGNALS = np.logspace(0, 5, 11)


class Candidate(NamedTuple):
    """`gain` is the rise in the log of the marginal likelihood, at the best prior `variance`."""

    gain: float
    variance: float


class Screen:
    """For interactions among the features at these `positions`."""

    def __init__(self, features: Sequence[Feature], positions: list[int], rows: Floats) -> None:
        self.positions, points = sorted(positions), Points(rows)
        self._modes = np.zeros((len(rows), len(positions), _MODES))
        for place, position in enumerate(self.positions):
            modes = features[position].smooth(_KNOTS)
            leading = modes.values[:, :_MODES]
            self._modes[:, place, : leading.shape[1]] = points.weights([modes.axis]) @ leading

    def extensions(
        self, parents: Iterable[tuple[int, ...]], scores: Floats, information: Floats
    ) -> dict[tuple[int, ...], Candidate]:
        """Each parent with each further feature.

        `scores` and `information` are the rows' derivatives of the negative log-likelihood.
        Products of modes are taken as uncorrelated, so a parent's tests are two matrix products.
        """
        count, d, _ = self._modes.shape
        modes, found = self._modes.reshape(count, -1), {}
        squares, variances = modes**2, _SIGNALS / information.sum()
        for parent in parents:
            products = np.ones((count, 1))
            for place in np.searchsorted(self.positions, parent):
                products = (products[:, :, None] * self._modes[:, place, None]).reshape(count, -1)
            sums = ((products.T * scores) @ modes).reshape(-1, d, _MODES, 1)
            signals = ((products.T**2 * information) @ squares).reshape(sums.shape) * variances
            gains = (variances * sums**2 / (1 + signals) - np.log1p(signals)).sum(axis=(0, 2)) / 2
            for position, own in zip(self.positions, gains, strict=True):
                if position not in parent:
                    subset = tuple(sorted([*parent, position]))
                    found[subset] = Candidate(own.max(), variances[own.argmax()])
        return found

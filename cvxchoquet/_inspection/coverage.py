"""Coverage: the subsets of criteria whose values enter the integral of some training row."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._fitted.scaling import Scaler
from cvxchoquet._input.types import Floats, Table


class Coverage:
    """The subsets whose values entered the integral of some row.

    A row reaches each of its level sets {j: x_j >= x_i}, so tied criteria are only reached
    together. With several bands, coverage pools them: a subset counts as reached if it is
    reached in any band.

    Attributes
    ----------
    counts : dict
        From each reached subset, a tuple of names, to the number of rows that reach it,
        in cardinality order.
    fraction : float
        The share of the non-empty subsets that were reached.
    """

    def __init__(self, scaler: Scaler, inputs: Floats) -> None:
        self._scaler = scaler
        self._counts: Counter[bytes] = Counter()
        for block in _blocks(inputs):
            keys, differences = _level_sets(scaler.scaling.tied(block))
            differences[:, -1] = 1  # every row reaches the full set
            self._counts.update(keys[differences > 0].tolist())
        self.counts = _by_name(self._counts, scaler.criteria)
        self.fraction = len(self.counts) / (2 ** len(scaler.criteria) - 1)

    def unreached_share(self, X: Table) -> Floats:
        """How much of each row's integral depends on subsets that were never reached.

        The integral is the smallest input times the total, plus each difference between
        consecutive sorted inputs times the value of the criteria above it. This is the sum of
        the differences that multiply an unreached subset, divided by the sum of all.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d)
            Raw rows.

        Returns
        -------
        ndarray of shape (n,)
            Between 0 and 1; 0 for a row whose inputs are all equal.
        """
        shares = []
        for block in _blocks(np.atleast_2d(self._scaler.transform(X))):
            keys, differences = _level_sets(self._scaler.scaling.tied(block))
            unreached = np.reshape(
                [k not in self._counts for k in keys.ravel().tolist()], keys.shape
            )
            spans = differences.sum(axis=1)
            shares.append((differences * unreached).sum(axis=1) / np.where(spans > 0, spans, 1))
        return np.concatenate(shares)

    def __repr__(self) -> str:
        return f"Coverage({len(self.counts):,} subsets reached, {self.fraction:.1%} of all)"


def _blocks(inputs: Floats) -> list[Floats]:
    return np.array_split(inputs, 1 + inputs.size * inputs.shape[1] // 2**24)


def _level_sets(inputs: Floats) -> tuple[Any, Floats]:
    """Each input's level set as packed bits, and its difference from the next smaller input.

    Both have shape (n, d), with each row's largest input first. The last difference is 0.
    """
    descending = -np.sort(-inputs, axis=1)
    differences = np.abs(np.diff(descending, axis=1, append=descending[:, -1:]))
    packed = np.ascontiguousarray(np.packbits(inputs[:, None, :] >= descending[:, :, None], axis=2))
    return packed.view(f"V{packed.shape[-1]}")[..., 0], differences


def _by_name(counts: Mapping[bytes, int], criteria: Criteria) -> dict[tuple[Hashable, ...], int]:
    members = {key: np.flatnonzero(np.unpackbits(np.frombuffer(key, np.uint8))) for key in counts}
    ordered = sorted(counts, key=lambda key: (members[key].size, members[key].tolist()))
    return {tuple(criteria.names[i] for i in members[key]): counts[key] for key in ordered}

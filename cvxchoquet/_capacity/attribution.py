"""Exact Shapley values of a Choquet integral's predictions, against background rows.

For a row x, the worth of a coalition is the mean integral when its members take their values from x
and the other criteria take theirs from a background row z. In Möbius form the integral is ``sum_A
m(A) min(x[A])``, and Shapley values are linear. So each subset A is a separate game among its own
members. In that game, up to a constant, a non-empty coalition T has the worth

    v_A(T) = integral up to min(x[T]) of m_t(A) P(min(z[A - T]) > t) dt,

where m_t is the mass in the band that contains t, and P is over the background. This is a piecewise
linear function of min(x[T]). For each T, these functions are summed over A with their Shapley
weights and tabulated. A row then needs only table look-ups, and not a pass over the bands or the
background rows.
"""

from collections.abc import Iterator, Sequence
from math import comb

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.subsets import Subsets
from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._input.types import Floats, Ints, Matrix

# Background rows and coalitions are taken in chunks whose tables have about this many entries.
_MAX_TABLE_ENTRIES = 2**23
# Rows are looked up in chunks of this many entries, which stay in the processor's cache.
_MAX_LOOKUP_ENTRIES = 2**17


def shapley_matrix(size: int) -> Floats:
    """The (size, 2^size) matrix from a game's worths, in binary order, to Shapley values."""
    coalitions = np.arange(2**size)
    inside = (coalitions >> np.arange(size)[:, None]) & 1
    weights = np.array([_shapley_weight(others, size) for others in range(size)])
    return np.asarray((2 * inside - 1) * weights[np.bitwise_count(coalitions) - inside])


def slices(count: int, most: int) -> Iterator[slice]:
    """Consecutive slices that cover `count` items, each of length ``max(most, 1)``."""
    step = max(most, 1)
    return (slice(start, start + step) for start in range(0, count, step))


def integral_shapley_values(
    capacities: Sequence[Capacity], inner_edges: Floats, inputs: Floats, background: Floats
) -> Floats:
    """Shapley values, of shape (n, d), of the sum of the bands' integrals.

    Each capacity integrates the inputs clipped to its band. `inner_edges` separate the bands.
    """
    subsets = coordinates_of(capacities[0]).basis.subsets
    masses = np.column_stack([coordinates_of(capacity).masses for capacity in capacities])
    result, inclusion = np.zeros(inputs.shape), subsets.inclusion()
    for part in slices(len(background), _MAX_TABLE_ENTRIES // (len(subsets) * subsets.d)):
        game = _Game(subsets, inclusion, masses, inner_edges, background[part])
        result += game.shapley_values(inputs) * (len(background[part]) / len(background))
    return result


class _Game:
    """The games for one chunk of background rows.

    The knots are the background's values and the bands' edges. They cut the scale into intervals,
    on each of which every worth is linear. The first and last interval are unbounded. `masses` has
    shape (subsets, bands).
    """

    def __init__(
        self,
        subsets: Subsets,
        inclusion: Matrix,
        masses: Floats,
        inner_edges: Floats,
        background: Floats,
    ) -> None:
        self._subsets, self._masses, self._inclusion = subsets, masses, inclusion
        self._knots = np.union1d(background, inner_edges)
        self._starts = np.concatenate([self._knots[:1], self._knots])
        self._bands = np.searchsorted(inner_edges, [-np.inf, *self._knots], "right")
        positions, intervals = np.searchsorted(self._knots, background.T), self._starts.size
        least = np.vstack([positions[members].min(axis=1) for members in subsets.members.values()])
        least += intervals * np.arange(len(subsets))[:, None]
        counts = np.bincount(least.ravel(), minlength=len(subsets) * intervals)
        shares = counts.reshape(-1, intervals) / len(background)
        # (subsets, intervals): the fraction of the background with min(z[A]) above the interval.
        self._above = np.cumsum(shares[:, ::-1], axis=1)[:, ::-1]

    def shapley_values(self, inputs: Floats) -> Floats:
        subsets, columns = self._subsets, np.ascontiguousarray(inputs.T)
        positions = np.searchsorted(self._knots, columns)
        # The empty coalition's worth in the game A enters each member's value times -1 / |A|.
        worth = (self._masses[:, self._bands] * self._above)[:, :-1] @ np.diff(self._starts)
        result = np.tile(-(worth / subsets.sizes) @ subsets.incidence, (len(inputs), 1))
        for size, members in subsets.members.items():
            supersets = np.diff(self._inclusion.indptr)[subsets.of_size(size)].max()
            width = 1 if size == subsets.k else max(supersets, subsets.d)
            for batch in slices(
                len(members), _MAX_TABLE_ENTRIES // (8 * width * self._starts.size)
            ):
                self._add_coalitions(result, members[batch], columns, positions)
        return result

    def _add_coalitions(
        self, result: Floats, coalitions: Ints, columns: Floats, positions: Ints
    ) -> None:
        """Add the terms of these coalitions, which have one size, to the Shapley values.

        A coalition's worth enters its members' values with a positive weight (`gains`), and those
        of the game's other players with a negative weight (`losses`).
        """
        count, intervals = len(coalitions), self._starts.size
        is_member = np.zeros((count, self._subsets.d), bool)
        np.put_along_axis(is_member, coalitions, True, axis=1)
        gain_slopes, non_members, loss_slopes = self._slopes(coalitions)
        gains, losses = self._integrated(gain_slopes), self._integrated(loss_slopes)
        members = sp.csr_array(is_member.T, dtype=np.float64)
        for rows in slices(len(result), _MAX_LOOKUP_ENTRIES // count):
            least = columns[:, rows][coalitions].min(axis=1)
            position = positions[:, rows][coalitions].min(axis=1)
            least -= self._starts[position]
            position += intervals * np.arange(count)[:, None]
            result[rows] += (
                members @ (gains.take(position) + gain_slopes.take(position) * least)
            ).T
            if losses.size:
                layout = position.T.ravel(), np.arange(0, position.size + 1, count)
                for factors, table in ((np.ones(position.shape), losses), (least, loss_slopes)):
                    design = sp.csr_array(
                        (factors.T.ravel(), *layout), (position.shape[1], gains.size)
                    )
                    result[rows, non_members] -= design @ table.reshape(gains.size, -1)

    def _slopes(self, coalitions: Ints) -> tuple[Floats, Ints, Floats]:
        """The slopes of the coalitions' weighted worths, summed over the games that contain them.

        Returns
        -------
        gain_slopes : shape (coalitions, intervals)
            The slopes for each member of a coalition.
        non_members : shape (m,)
            The criteria that are in such a game but outside its coalition.
        loss_slopes : shape (coalitions, intervals, m)
            The slopes for each of those.
        """
        subsets, (count, size) = self._subsets, coalitions.shape
        own = subsets.index(coalitions)
        gains = _shapley_weight(size - 1, size) * self._masses[own][:, self._bands]
        owners, games = self._inclusion[own].nonzero()
        outsiders = subsets.incidence[games] - subsets.incidence[own[owners]]
        non_members, more = np.unique(outsiders.indices), np.diff(outsiders.indptr)
        losses = np.zeros((count * non_members.size, self._starts.size))
        for extra in np.unique(more[more > 0]).tolist():
            kept = np.flatnonzero(more == extra)
            absent = np.sort(outsiders[kept].indices.reshape(-1, extra))
            worth = self._masses[games[kept]][:, self._bands] * self._above[subsets.index(absent)]
            gains += _shapley_weight(size - 1, size + extra) * _scatter_add(
                worth, owners[kept, None], count
            )
            cells = owners[kept, None] * non_members.size + np.searchsorted(non_members, absent)
            losses += _shapley_weight(size, size + extra) * _scatter_add(worth, cells, len(losses))
        by_non_member = losses.reshape(count, non_members.size, self._starts.size)
        return gains, non_members, np.ascontiguousarray(by_non_member.transpose(0, 2, 1))

    def _integrated(self, slopes: Floats) -> Floats:
        """The integral of the slopes from the lowest knot to the start of each interval."""
        widths = np.diff(self._starts).reshape(-1, *[1] * (slopes.ndim - 2))
        values = np.zeros(slopes.shape)
        np.cumsum(slopes[:, :-1] * widths, axis=1, out=values[:, 1:])
        return values


def _scatter_add(rows: Floats, targets: Ints, count: int) -> Floats:
    """A scatter-add into `count` rows: ``rows[i]`` is added to every row in ``targets[i]``."""
    pointers = np.arange(0, targets.size + 1, targets.shape[1])
    spread = sp.csc_array((np.ones(targets.size), targets.ravel(), pointers), (count, len(rows)))
    return np.asarray(spread @ rows)


def _shapley_weight(earlier: int, players: int) -> float:
    """The probability that exactly a given set of `earlier` players precedes a given player."""
    return 1 / (players * comb(players - 1, earlier))

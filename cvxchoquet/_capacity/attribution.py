"""Shapley values of an integral, row by row. Absent criteria take a background row's values.

The integral is a sum of masses times minima, and each minimum is a small game among its own
members. Averaged over the background, the worth of a coalition in such a game is a piecewise
linear function of the coalition's least input. These functions are summed for each coalition
before any row is looked at, so a row costs no more for many levels or background rows.
"""

from collections.abc import Iterator, Sequence
from math import comb

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.subsets import Subsets
from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._input.types import Floats, Ints, Matrix

# The entries of a table that is held, and of one that is to stay in the cache.
_HELD_ENTRIES, _CACHED_ENTRIES = 2**23, 2**17


def shapley_matrix(size: int) -> Floats:
    """Players by coalitions in binary order: the Shapley value as a matrix."""
    coalitions = np.arange(2**size)
    inside = (coalitions >> np.arange(size)[:, None]) & 1
    chance = np.array([_chance(others, size) for others in range(size)])
    return np.asarray((2 * inside - 1) * chance[np.bitwise_count(coalitions) - inside])


def slices(count: int, most: int) -> Iterator[slice]:
    """Runs of at most so many items, though of at least one."""
    step = max(most, 1)
    return (slice(start, start + step) for start in range(0, count, step))


def integral_shapley_values(
    levels: Sequence[Capacity], inner_edges: Floats, inputs: Floats, background: Floats
) -> Floats:
    """For the sum of the `levels`' integrals, each over its band of the inputs."""
    subsets = coordinates_of(levels[0]).basis.subsets
    masses = np.column_stack([coordinates_of(level).masses for level in levels])
    result, inclusion = np.zeros(inputs.shape), subsets.inclusion()
    for part in slices(len(background), _HELD_ENTRIES // (len(subsets) * subsets.d)):
        game = _Game(subsets, inclusion, masses, inner_edges, background[part])
        result += game.shapley_values(inputs) * (len(background[part]) / len(background))
    return result


class _Game:
    """The background's values and the edges cut the scale into intervals, the outer ones open."""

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
        places, intervals = np.searchsorted(self._knots, background.T), self._starts.size
        least = np.vstack([places[members].min(axis=1) for members in subsets.members.values()])
        least += intervals * np.arange(len(subsets))[:, None]
        counts = np.bincount(least.ravel(), minlength=len(subsets) * intervals)
        shares = counts.reshape(-1, intervals) / len(background)
        # Subsets by intervals: the share of the background in which all members lie above.
        self._above = np.cumsum(shares[:, ::-1], axis=1)[:, ::-1]

    def shapley_values(self, inputs: Floats) -> Floats:
        subsets, columns = self._subsets, np.ascontiguousarray(inputs.T)
        places = np.searchsorted(self._knots, columns)
        # Before anyone arrives, each game is worth its minimum in the background.
        worth = (self._masses[:, self._bands] * self._above)[:, :-1] @ np.diff(self._starts)
        result = np.tile(-(worth / subsets.sizes) @ subsets.incidence, (len(inputs), 1))
        for size, members in subsets.members.items():
            supersets = np.diff(self._inclusion.indptr)[subsets.of_size(size)].max()
            width = 1 if size == subsets.k else max(supersets, subsets.d)
            for batch in slices(len(members), _HELD_ENTRIES // (8 * width * self._starts.size)):
                self._add_shares(result, members[batch], columns, places)
        return result

    def _add_shares(self, result: Floats, coalitions: Ints, columns: Floats, places: Ints) -> None:
        """What the coalitions' worth adds to their members, and takes from other criteria."""
        count, intervals = len(coalitions), self._starts.size
        is_member = np.zeros((count, self._subsets.d), bool)
        np.put_along_axis(is_member, coalitions, True, axis=1)
        gain_slopes, losers, loss_slopes = self._slopes(coalitions)
        gains, losses = self._integrated(gain_slopes), self._integrated(loss_slopes)
        members = sp.csr_array(is_member.T, dtype=np.float64)
        for rows in slices(len(result), _CACHED_ENTRIES // count):
            least = columns[:, rows][coalitions].min(axis=1)
            place = places[:, rows][coalitions].min(axis=1)
            least -= self._starts[place]
            place += intervals * np.arange(count)[:, None]
            result[rows] += (members @ (gains.take(place) + gain_slopes.take(place) * least)).T
            if losses.size:
                layout = place.T.ravel(), np.arange(0, place.size + 1, count)
                for factors, table in ((np.ones(place.shape), losses), (least, loss_slopes)):
                    design = sp.csr_array(
                        (factors.T.ravel(), *layout), (place.shape[1], gains.size)
                    )
                    result[rows, losers] -= design @ table.reshape(gains.size, -1)

    def _slopes(self, coalitions: Ints) -> tuple[Floats, Ints, Floats]:
        """Coalitions by intervals: for each member; the others in their games; and by those."""
        subsets, (count, size) = self._subsets, coalitions.shape
        own = subsets.index(coalitions)
        gains = _chance(size - 1, size) * self._masses[own][:, self._bands]
        owners, games = self._inclusion[own].nonzero()
        outsiders = subsets.incidence[games] - subsets.incidence[own[owners]]
        losers, more = np.unique(outsiders.indices), np.diff(outsiders.indptr)
        losses = np.zeros((count * losers.size, self._starts.size))
        for extra in np.unique(more[more > 0]).tolist():
            kept = np.flatnonzero(more == extra)
            absent = np.sort(outsiders[kept].indices.reshape(-1, extra))
            worth = self._masses[games[kept]][:, self._bands] * self._above[subsets.index(absent)]
            gains += _chance(size - 1, size + extra) * _sums(worth, owners[kept, None], count)
            cells = owners[kept, None] * losers.size + np.searchsorted(losers, absent)
            losses += _chance(size, size + extra) * _sums(worth, cells, len(losses))
        by_loser = losses.reshape(count, losers.size, self._starts.size)
        return gains, losers, np.ascontiguousarray(by_loser.transpose(0, 2, 1))

    def _integrated(self, slopes: Floats) -> Floats:
        """The values at the intervals' starts, counted from the lowest knot."""
        widths = np.diff(self._starts).reshape(-1, *[1] * (slopes.ndim - 2))
        values = np.zeros(slopes.shape)
        np.cumsum(slopes[:, :-1] * widths, axis=1, out=values[:, 1:])
        return values


def _sums(rows: Floats, targets: Ints, count: int) -> Floats:
    """`count` sums, where each row is added to all of its targets."""
    pointers = np.arange(0, targets.size + 1, targets.shape[1])
    spread = sp.csc_array((np.ones(targets.size), targets.ravel(), pointers), (count, len(rows)))
    return np.asarray(spread @ rows)


def _chance(earlier: int, players: int) -> float:
    """That a player arrives just after a given set of so many others."""
    return 1 / (players * comb(players - 1, earlier))

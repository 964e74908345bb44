"""The atoms, numbered as the criteria, the pairs' minima and then their maxima."""

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import pdist

from cvxchoquet._input.types import Floats, Ints, Matrix
from cvxchoquet._solving.routes.mixture.products import times

# Distances are summed over so many entries at a time, which fit the processor's cache.
_CACHED_ENTRIES = 2**16


class Atoms:
    """`columns` has the inputs, a row for each criterion."""

    def __init__(self, columns: Floats) -> None:
        self._columns, self.d = np.ascontiguousarray(columns), len(columns)
        first, second = np.triu_indices(self.d, 1)
        self.pairs, own = first.size, np.arange(self.d)
        self.first, self.second = np.r_[own, first, first], np.r_[own, second, second]

    def __len__(self) -> int:
        return self.d + 2 * self.pairs

    def opposite(self, atoms: Ints) -> Ints:
        """The maximum for a minimum, and the other way round. A criterion is its own."""
        return np.where(
            atoms < self.d, atoms, self.d + (atoms - self.d + self.pairs) % (2 * self.pairs)
        )

    def design(self, atoms: Ints) -> Floats:
        """Atoms by rows."""
        design, columns = np.empty((atoms.size, self._columns.shape[1])), self._columns
        for row, atom in zip(design, atoms.tolist(), strict=True):
            combine = np.minimum if atom < self.d + self.pairs else np.maximum
            combine(columns[self.first[atom]], columns[self.second[atom]], out=row)
        return design

    def masses(self, atoms: Ints) -> Matrix:
        """Möbius masses by atoms. A maximum is the sum of the two, less their minimum."""
        places, is_maximum = np.arange(atoms.size), atoms >= self.d + self.pairs
        maxima, own = atoms[is_maximum], np.where(is_maximum, atoms - self.pairs, atoms)
        rows = np.r_[own, self.first[maxima], self.second[maxima]]
        entries = np.r_[np.where(is_maximum, -1.0, 1.0), np.ones(2 * maxima.size)]
        columns = np.r_[places, places[is_maximum], places[is_maximum]]
        return sp.csc_array((entries, (rows, columns)), shape=(self.d + self.pairs, atoms.size))

    def slopes(self, by_mass: Floats) -> Floats:
        """From the slopes of a function in the masses to those in all atoms."""
        minima = slice(self.d, by_mass.size)
        ends = by_mass[self.first[minima]] + by_mass[self.second[minima]]
        return np.concatenate([by_mass, ends - by_mass[minima]])

    def summed(self, forces: Floats) -> Floats:
        """For each mass, the sum over the rows of its minimum times the row's force.

        A minimum is half the sum of the two less their distance.
        """
        own, distances = times(self._columns, forces), np.zeros(self.pairs)
        for sign in (1, -1):
            rows = np.flatnonzero(sign * forces > 0)
            count = 1 + rows.size // max(_CACHED_ENTRIES // self.d, 256)
            for part in np.array_split(rows, count) if rows.size else ():
                scaled = np.take(self._columns, part, axis=1) * forces[part]
                distances += sign * pdist(scaled, "cityblock")
        minima = slice(self.d, self.d + self.pairs)
        ends = own[self.first[minima]] + own[self.second[minima]]
        return np.concatenate([own, (ends - distances) / 2])

    def steepest(self, slopes: Floats, count: int, below: float) -> Ints:
        """Up to so many with a slope below this. They are spread over the criteria.

        A criterion's atoms are much alike, so its first few take most of what all would gain.
        """
        found = np.flatnonzero(slopes < below)
        found = found[np.argsort(slopes[found], kind="stable")[: 20 * count]]
        room = [1 + 3 * count // self.d] * self.d
        chosen: list[int] = []
        ends = zip(
            found.tolist(), self.first[found].tolist(), self.second[found].tolist(), strict=True
        )
        for atom, first, second in ends:
            if room[first] > 0 and room[second] > 0 and len(chosen) < count:
                chosen.append(atom)
                room[first] -= 1
                room[second] -= 1
        return np.array(chosen, dtype=np.int64)

"""The non-empty subsets up to size k, in cardinality order."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from math import comb

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.limits import check_held
from cvxchoquet._input.types import Bools, Ints, Matrix


class Subsets:
    """Subsets of range(d) by size, and within a size as `itertools.combinations` lists them."""

    def __init__(self, d: int, k: int) -> None:
        self.d, self.k = d, k
        self._starts = np.cumsum([0, *(comb(d, size) for size in range(1, k + 1))])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def of_size(self, size: int) -> slice:
        return slice(int(self._starts[size - 1]), int(self._starts[size]))

    @cached_property
    def sizes(self) -> Ints:
        return np.repeat(np.arange(1, self.k + 1), np.diff(self._starts))

    @cached_property
    def members(self) -> dict[int, Ints]:
        """For each size, one row of ascending positions a subset."""
        members = {1: np.arange(self.d)[:, None]}
        for size in range(2, self.k + 1):
            parents = members[size - 1]
            parent, last = np.nonzero(parents[:, -1:] < np.arange(self.d))
            members[size] = np.column_stack([parents[parent], last])
        return members

    @cached_property
    def incidence(self) -> Matrix:
        """A sparse 0/1 matrix: subsets by criteria."""
        columns = np.concatenate([rows.ravel() for rows in self.members.values()])
        pointers = np.concatenate([[0], np.cumsum(self.sizes)])
        return sp.csr_array((np.ones(columns.size), columns, pointers), shape=(len(self), self.d))

    @cached_property
    def masks(self) -> Ints:
        """Each subset's place in binary order. Only for d within the lattice limit."""
        return np.concatenate([(1 << rows).sum(axis=1) for rows in self.members.values()])

    def index(self, members: Ints) -> Ints:
        """The places of subsets of one size, given as rows of ascending positions."""
        size = members.shape[-1]
        later = self._binomials[self.d - 1 - members, np.arange(size, 0, -1)].sum(axis=-1)
        return np.asarray(self._starts[size] - 1 - later)

    def within(self, positions: Sequence[int]) -> Bools:
        return np.asarray(self.overlap(positions) == self.sizes)

    def containing(self, positions: Sequence[int]) -> Bools:
        return np.asarray(self.overlap(positions) == len(positions))

    def overlap(self, positions: Sequence[int]) -> Ints:
        """How many of the given criteria each subset holds."""
        indicator = np.zeros(self.d)
        indicator[list(positions)] = 1
        return np.asarray(self.incidence @ indicator, dtype=np.int64)

    def inclusion(self) -> Matrix:
        """A sparse matrix with a 1 at (S, T) where S is a subset of T."""
        entries = sum(comb(self.d, size) * (2**size - 1) for size in range(1, self.k + 1))
        # Each entry has a row, a column and a value, before and after they are joined.
        check_held(6 * entries, "Relating each subset to its own subsets", "Use a smaller k.")
        rows, columns = [], []
        for size, members in self.members.items():
            place = self.of_size(size)
            for part in range(1, size + 1):
                picks = np.array(list(combinations(range(size), part)))
                rows.append(self.index(members[:, picks]).ravel())
                columns.append(np.repeat(np.arange(place.start, place.stop), len(picks)))
        row, column = np.concatenate(rows), np.concatenate(columns)
        return sp.csr_array((np.ones(row.size), (row, column)), shape=(len(self), len(self)))

    @cached_property
    def _binomials(self) -> Ints:
        return np.array([[comb(n, size) for size in range(self.k + 1)] for n in range(self.d)])

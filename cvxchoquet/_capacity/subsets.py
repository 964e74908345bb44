"""The families of non-empty subsets that can carry Möbius mass, in cardinality order."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import combinations
from math import comb

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from cvxchoquet._capacity.limits import check_memory
from cvxchoquet._input.types import Bools, Ints, Matrix


class Subsets(ABC):
    """A family of non-empty subsets of range(d) that contains all singletons.

    It is closed under taking non-empty subsets. The subsets are sorted by size, and
    lexicographically within a size. `counts` gives their number for each size 1..k.

    Attributes
    ----------
    is_complete
        Whether the family contains every subset of at most k criteria.
    """

    def __init__(self, counts: Sequence[int]) -> None:
        self.d, self.k = counts[0], len(counts)
        self._starts = np.cumsum([0, *counts])
        self.is_complete = all(map(self.has_all, range(1, self.k + 1)))

    @cached_property
    @abstractmethod
    def members(self) -> dict[int, Ints]:
        """For each size, an array of shape (count, size) with each subset's ascending positions."""

    @abstractmethod
    def index(self, members: Ints) -> Ints:
        """The indices of subsets of one size <= k, given as ascending positions on the last axis.

        A subset that is not in the family gets -1.
        """

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return (tuple(row) for rows in self.members.values() for row in rows.tolist())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Subsets) or not np.array_equal(self._starts, other._starts):
            return False
        return self.is_complete or list(self) == list(other)

    def __hash__(self) -> int:
        return hash((self.d, self.k, len(self)))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def of_size(self, size: int) -> slice:
        """The indices of the subsets of this size."""
        return slice(int(self._starts[size - 1]), int(self._starts[size]))

    def has_all(self, size: int) -> bool:
        """Whether the family contains every subset of this size."""
        return int(self._starts[size] - self._starts[size - 1]) == comb(self.d, size)

    @cached_property
    def sizes(self) -> Ints:
        return np.repeat(np.arange(1, self.k + 1), np.diff(self._starts))

    @cached_property
    def incidence(self) -> Matrix:
        """The sparse 0/1 membership matrix, of shape (n_subsets, d)."""
        columns = np.concatenate([rows.ravel() for rows in self.members.values()])
        pointers = np.concatenate([[0], np.cumsum(self.sizes)])
        return sp.csr_array((np.ones(columns.size), columns, pointers), shape=(len(self), self.d))

    @cached_property
    def masks(self) -> Ints:
        """Each subset's bit mask. Use it only for ``d <= MAX_LATTICE_CRITERIA``."""
        return np.concatenate([(1 << rows).sum(axis=1) for rows in self.members.values()])

    def places_in(self, other: "Subsets") -> Ints:
        """The index of each subset in another family on the same criteria, or -1 if absent."""
        indices = np.full(len(self), -1)
        for size in range(1, min(self.k, other.k) + 1):
            indices[self.of_size(size)] = other.index(self.members[size])
        return indices

    def maximal(self) -> list[tuple[int, ...]]:
        """The maximal subsets of two or more criteria, which determine the family."""
        is_outermost = (self.inclusion().sum(axis=1) == 1) & (self.sizes > 1)
        return [subset for subset, keep in zip(self, is_outermost, strict=True) if keep]

    def within(self, positions: Sequence[int]) -> Bools:
        """Whether each subset lies within the given criteria."""
        return np.asarray(self.overlap(positions) == self.sizes)

    def containing(self, positions: Sequence[int]) -> Bools:
        """Whether each subset contains all the given criteria."""
        return np.asarray(self.overlap(positions) == len(positions))

    def overlap(self, positions: Sequence[int]) -> Ints:
        """How many of the given criteria each subset contains."""
        indicator = np.zeros(self.d)
        indicator[list(positions)] = 1
        return np.asarray(self.incidence @ indicator, dtype=np.int64)

    def components(self, used: Bools) -> Ints:
        """A label for each criterion, which is the same for those that `used` subsets connect."""
        incidence = self.incidence[np.flatnonzero(used)]
        return np.asarray(connected_components(incidence.T @ incidence)[1], dtype=np.int64)

    def inclusion(self) -> Matrix:
        """A sparse matrix with a 1 at (S, T) where S is a subset of T."""
        entries = int((2**self.sizes - 1).sum())
        # Each entry takes a row, a column and a value, and is held twice during assembly.
        check_memory(6 * entries, "Relating each subset to its own subsets", "Use a smaller k.")
        rows, columns = [], []
        for size, members in self.members.items():
            span = self.of_size(size)
            for subset_size in range(1, size + 1):
                selections = np.array(list(combinations(range(size), subset_size)))
                rows.append(self.index(members[:, selections]).ravel())
                columns.append(np.repeat(np.arange(span.start, span.stop), len(selections)))
        row, column = np.concatenate(rows), np.concatenate(columns)
        return sp.csr_array((np.ones(row.size), (row, column)), shape=(len(self), len(self)))


class SubsetsUpTo(Subsets):
    """All subsets of at most k criteria."""

    def __init__(self, d: int, k: int) -> None:
        super().__init__([comb(d, size) for size in range(1, k + 1)])

    @cached_property
    def members(self) -> dict[int, Ints]:
        members = {1: np.arange(self.d)[:, None]}
        for size in range(2, self.k + 1):
            parents = members[size - 1]
            parent, last = np.nonzero(parents[:, -1:] < np.arange(self.d))
            members[size] = np.column_stack([parents[parent], last])
        return members

    def index(self, members: Ints) -> Ints:
        """Computed by the combinatorial number system, which counts the subsets that follow."""
        size = members.shape[-1]
        later = self._binomials[self.d - 1 - members, np.arange(size, 0, -1)].sum(axis=-1)
        return np.asarray(self._starts[size] - 1 - later)

    @cached_property
    def _binomials(self) -> Ints:
        return np.array([[comb(n, size) for size in range(self.k + 1)] for n in range(self.d)])


class ChosenSubsets(Subsets):
    """The singletons and the `larger` subsets, which must include their subsets of size >= 2."""

    def __init__(self, d: int, larger: Collection[tuple[int, ...]]) -> None:
        ordered = [*((i,) for i in range(d)), *sorted(sorted(larger), key=len)]
        self._places = {subset: index for index, subset in enumerate(ordered)}
        super().__init__(np.bincount([len(subset) for subset in ordered])[1:].tolist())

    @cached_property
    def members(self) -> dict[int, Ints]:
        ordered = list(self._places)
        return {size: np.array(ordered[self.of_size(size)]) for size in range(1, self.k + 1)}

    def index(self, members: Ints) -> Ints:
        rows = members.reshape(-1, members.shape[-1]).tolist()
        indices = [self._places.get(tuple(row), -1) for row in rows]
        return np.array(indices, dtype=np.int64).reshape(members.shape[:-1])

"""The two coordinate systems of a capacity: Möbius masses for k < d, subset values for k = d."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity import lattice
from cvxchoquet._capacity.limits import check_entries, check_lattice, count_subsets
from cvxchoquet._capacity.subsets import Subsets
from cvxchoquet._input.arguments import check_count
from cvxchoquet._input.types import Floats, Ints, Matrix


class Basis(ABC):
    """How a vector of coefficients stands for a k-additive capacity on d criteria."""

    sparse_design: bool

    def __init__(self, d: int, k: int) -> None:
        self.d, self.k = d, k
        self.subsets = Subsets(d, k)
        self.size = len(self.subsets)

    @abstractmethod
    def masses(self, coefficients: Floats) -> Floats:
        """Möbius masses in the order of `subsets`."""

    @abstractmethod
    def from_masses(self, masses: Floats) -> Floats:
        """The inverse of `masses`."""

    @abstractmethod
    def values(self, coefficients: Floats) -> Floats:
        """All 2^d values in binary order."""

    @abstractmethod
    def through_masses(self, matrix: Matrix) -> Matrix:
        """Rows that act on masses, rewritten to act on coefficients."""

    @abstractmethod
    def value_row(self, positions: Sequence[int]) -> Floats:
        """The row that gives one subset's value."""

    @abstractmethod
    def differences(self, group: Sequence[int], contexts: Ints) -> Matrix:
        """Rows of the difference with respect to `group`: values if it is empty, gains if one."""

    @abstractmethod
    def difference_entries(self, order: int) -> int:
        """The non-zeros of `differences` over all contexts of one group of this size."""

    @abstractmethod
    def design(self, columns: Floats) -> Matrix:
        """Coefficients by rows: the integral's features, from inputs of shape (d, rows)."""

    @property
    @abstractmethod
    def ridge_matrix(self) -> Matrix:
        """The quadratic form of the ridge."""

    @cached_property
    def total_row(self) -> Floats:
        return self.value_row(range(self.d))

    def additive(self, weights: Floats) -> Floats:
        """The coefficients of the additive capacity with these weights."""
        return self.from_masses(np.concatenate([weights, np.zeros(self.size - self.d)]))

    def lowest_gains(self, coefficients: Floats) -> Floats:
        """For each criterion, the least that it adds to any subset."""
        if self.k > 2:
            gains = lattice.gains_by_criterion(self.values(coefficients))
            return np.array([gain.min() for gain in gains])
        masses = self.masses(coefficients)
        pairs = self.subsets.incidence[self.d :]
        return np.asarray(masses[: self.d] + np.minimum(masses[self.d :], 0) @ pairs)


class MoebiusBasis(Basis):
    """Masses of the subsets up to size k, in cardinality order."""

    sparse_design = False

    def masses(self, coefficients: Floats) -> Floats:
        return coefficients

    def from_masses(self, masses: Floats) -> Floats:
        return masses

    def values(self, coefficients: Floats) -> Floats:
        check_lattice(self.d, "Listing every value")
        masses = np.zeros(2**self.d)
        masses[self.subsets.masks] = coefficients
        return lattice.zeta_transform(masses)

    def through_masses(self, matrix: Matrix) -> Matrix:
        return matrix

    def value_row(self, positions: Sequence[int]) -> Floats:
        return self.subsets.within(positions).astype(np.float64)

    def differences(self, group: Sequence[int], contexts: Ints) -> Matrix:
        candidates = np.flatnonzero(self.subsets.containing(group))
        needed = self.subsets.masks[candidates] & ~sum(1 << position for position in group)
        blocks = []
        for chunk in np.array_split(contexts, 1 + contexts.size * candidates.size // 2**22):
            rows, columns = np.nonzero((needed & ~chunk[:, None]) == 0)
            entries = (np.ones(rows.size), (rows, candidates[columns]))
            blocks.append(sp.csr_array(entries, shape=(chunk.size, self.size)))
        return sp.vstack(blocks, "csr") if len(blocks) > 1 else blocks[0]

    def difference_entries(self, order: int) -> int:
        sizes = self.subsets.sizes[self.subsets.containing(range(order))]
        return int(np.sum(2.0 ** (self.d - sizes)))

    def design(self, columns: Floats) -> Floats:
        minima = np.empty((self.size, columns.shape[1]))
        minima[: self.d] = columns
        start = self.d
        # The subsets that extend one parent are adjacent, so each parent is one array operation.
        for parent, last in enumerate(self._parents_last):
            stop = start + self.d - 1 - last
            np.minimum(minima[parent], columns[last + 1 :], out=minima[start:stop])
            start = stop
        return minima

    @property
    def ridge_matrix(self) -> Matrix:
        incidence, sizes = self.subsets.incidence, self.subsets.sizes
        shared = (incidence @ incidence.T).tocoo()
        shared.data /= sizes[shared.row] + sizes[shared.col] - shared.data
        return shared.tocsr()

    @cached_property
    def _parents_last(self) -> list[int]:
        members = self.subsets.members
        return [last for size in range(1, self.k) for last in members[size][:, -1].tolist()]


class ValueBasis(Basis):
    """Values of the non-empty subsets, in binary order."""

    sparse_design = True

    def masses(self, coefficients: Floats) -> Floats:
        """A mass that is only the rounding of the values below it is 0."""
        values = self.values(coefficients)
        masses, size = lattice.moebius_transform(values), np.abs(values).max() or 1.0
        rounding = size * np.sqrt(lattice.zeta_transform((values / size) ** 2))
        masses[np.abs(masses) < 4 * self.d * np.finfo(float).eps * rounding] = 0
        return masses[self.subsets.masks]

    def from_masses(self, masses: Floats) -> Floats:
        padded = np.zeros(2**self.d)
        padded[self.subsets.masks] = masses
        return lattice.zeta_transform(padded)[1:]

    def values(self, coefficients: Floats) -> Floats:
        return np.concatenate([[0.0], coefficients])

    def through_masses(self, matrix: Matrix) -> Matrix:
        return matrix @ self._moebius_matrix

    def value_row(self, positions: Sequence[int]) -> Floats:
        row = np.zeros(2**self.d)
        row[sum(1 << position for position in positions)] = 1
        return row[1:]

    def additive(self, weights: Floats) -> Floats:
        masses = np.zeros(2**self.d)
        masses[1 << np.arange(self.d)] = weights
        return lattice.zeta_transform(masses)[1:]

    def differences(self, group: Sequence[int], contexts: Ints) -> Matrix:
        return lattice.difference_matrix(self.d, group, contexts)[:, 1:]

    def difference_entries(self, order: int) -> int:
        return self.size + 1

    def design(self, columns: Floats) -> Matrix:
        rows = np.ascontiguousarray(columns.T)
        order = np.argsort(rows, axis=1)
        steps = np.diff(np.take_along_axis(rows, order, axis=1), axis=1, prepend=0)
        bits = np.left_shift(1, order, dtype=np.int32)
        level_sets = np.cumsum(bits[:, ::-1], axis=1, dtype=np.int32)
        pointers = np.arange(0, rows.size + 1, self.d, dtype=np.int32)
        entries = (steps[:, ::-1].ravel(), level_sets.ravel() - 1, pointers)
        return sp.csc_array(entries, shape=(self.size, len(rows)))

    @cached_property
    def ridge_matrix(self) -> Matrix:
        return _settled(lattice.mean_ridge_matrix(self.d)[1:, 1:])

    @cached_property
    def _moebius_matrix(self) -> Matrix:
        check_entries(3**self.d, "The Möbius transform", "Use fewer criteria.")
        one_criterion = sp.csr_array([[1.0, 0.0], [-1.0, 1.0]])
        matrix = one_criterion
        for _ in range(self.d - 1):
            matrix = sp.kron(one_criterion, matrix, "csr")
        return _settled(matrix[self.subsets.masks][:, 1:])


def _settled(matrix: Matrix) -> Matrix:
    """Threads share a basis, and SciPy would otherwise sort its matrices in place when used."""
    matrix.sum_duplicates()
    return matrix


def resolve_k(k: int | None, d: int) -> int:
    """None, or anything above d, means every subset."""
    return d if k is None else min(check_count(k, "k"), d)


def basis_for(d: int, k: int) -> Basis:
    """Values make the full model sparse; masses make a k-additive one small."""
    return _shared_basis(d, k) if count_subsets(d, k) < 2**12 else _new_basis(d, k)


def _new_basis(d: int, k: int) -> Basis:
    return ValueBasis(d, k) if k == d else MoebiusBasis(d, k)


_shared_basis = lru_cache(maxsize=16)(_new_basis)

"""Bases in which a capacity is a vector of coefficients, and the linear maps of that vector.

- `MoebiusBasis`: the masses of all subsets of at most k < d criteria (a k-additive capacity).
- `ChosenBasis`: the masses of a family of subsets that the user chose.
- `ValueBasis`: the values of all non-empty subsets (k = d). In this basis the Choquet integral
  and the monotonicity constraints are sparse.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity import lattice
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.limits import (
    MAX_LATTICE_CRITERIA,
    MAX_LEARNED_COEFFICIENTS,
    MAX_LEARNED_PAIRWISE_COEFFICIENTS,
    bounded_list,
    check_entries,
    check_lattice,
    check_learned,
    count_subsets,
)
from cvxchoquet._capacity.neighbours import (
    Clusters,
    Patterns,
    check_neighbours,
    clusters_of,
    gain_patterns,
)
from cvxchoquet._capacity.subsets import ChosenSubsets, Subsets, SubsetsUpTo
from cvxchoquet._errors import TooLargeError, UnknownNameError
from cvxchoquet._input.arguments import check_count, is_collection, refuse_duplicates
from cvxchoquet._input.types import Floats, Ints, Matrix

# The most (context, subset) pairs that `MoebiusBasis.differences` tests in one array operation.
_MAX_CHUNK_ENTRIES = 2**22
# Bases with fewer coefficients than this are cached, together with the matrices that they hold.
_CACHED_BASIS_SIZE_LIMIT = 2**12


class Basis(ABC):
    """A linear parametrization of the capacities whose Möbius mass lies on `subsets`.

    Attributes
    ----------
    size
        The number of coefficients.
    sparse_design
        Whether `design` returns a sparse matrix.
    """

    sparse_design: bool

    def __init__(self, subsets: Subsets) -> None:
        self.subsets, self.d, self.k, self.size = subsets, subsets.d, subsets.k, len(subsets)

    @abstractmethod
    def masses(self, coefficients: Floats) -> Floats:
        """The Möbius masses, in the order of `subsets`."""

    @abstractmethod
    def from_masses(self, masses: Floats) -> Floats:
        """The coefficients of the capacity with these Möbius masses."""

    @abstractmethod
    def values(self, coefficients: Floats) -> Floats:
        """All 2^d values in binary order."""

    @abstractmethod
    def through_masses(self, matrix: Matrix) -> Matrix:
        """Given a matrix A, the matrix B with ``B @ coefficients == A @ masses``."""

    @abstractmethod
    def value_row(self, positions: Sequence[int]) -> Floats:
        """The vector r with ``r @ coefficients == mu(S)``, for the subset S of these positions."""

    @abstractmethod
    def differences(self, group: Sequence[int], contexts: Ints) -> Matrix:
        """The matrix that maps coefficients to the differences with respect to `group`.

        It has one row for each bit mask in `contexts`. An empty group gives values, and a group of
        one criterion gives its gains.
        """

    @abstractmethod
    def difference_entries(self, order: int) -> int:
        """The number of non-zeros in `differences` over all contexts, for a group of this size."""

    @abstractmethod
    def design(self, columns: Floats) -> Matrix:
        """The transposed design matrix D of the Choquet integral: ``D.T @ coefficients``.

        `columns` holds the inputs and has shape (d, n_rows). D has shape (size, n_rows).
        """

    @property
    @abstractmethod
    def ridge_matrix(self) -> Matrix:
        """The sparse matrix G of the ridge penalty ``coefficients @ G @ coefficients``."""

    @cached_property
    def total_row(self) -> Floats:
        """The vector r with ``r @ coefficients == mu(N)``."""
        return self.value_row(range(self.d))

    def additive(self, weights: Floats) -> Floats:
        """The coefficients of the additive capacity with these weights."""
        return self.from_masses(np.concatenate([weights, np.zeros(self.size - self.d)]))

    def gain_counts(self, purpose: str, advice: str) -> list[int]:
        """The length of each array that `gains` yields.

        Past the size limits it raises a `TooLargeError` that quotes `purpose` and `advice`.
        """
        check_lattice(self.d, purpose, advice)
        return [2 ** (self.d - 1)] * self.d

    def gains(self, coefficients: Floats) -> Iterator[Floats]:
        """For each criterion i, ``mu(S + i) - mu(S)`` over its contexts S in binary order."""
        return lattice.gains_by_criterion(self.values(coefficients))

    def gain_rows(self, position: int) -> Matrix:
        """The matrix that maps coefficients to one criterion's `gains`."""
        return self.differences([position], lattice.contexts(self.d, [position]))

    def gain_entries(self, positions: Sequence[int]) -> int:
        """The number of non-zeros in these criteria's `gain_rows`."""
        return len(positions) * self.difference_entries(1)

    @property
    def splits_by_neighbours(self) -> bool:
        """Whether the smallest gains are found from `clusters`, without listing all 2^d subsets."""
        return self.k <= 2 or not self.subsets.is_complete

    @cached_property
    def clusters(self) -> Clusters:
        """The clusters of each criterion's neighbours (see `neighbours`). It needs k >= 2."""
        return clusters_of(self.subsets, 1)

    @property
    def has_lowest_gains(self) -> bool:
        """Whether `lowest_gains` can be computed within the size limits."""
        if not self.splits_by_neighbours:
            return self.d <= MAX_LATTICE_CRITERIA
        return self.k <= 2 or self.clusters.largest < MAX_LATTICE_CRITERIA

    def lowest_gains(self, coefficients: Floats) -> Floats:
        """For each criterion i, ``min_S mu(S + i) - mu(S)``.

        For k = 2 this is ``m(i) + sum_j min(m(i, j), 0)``. On chosen subsets, each cluster of
        linked neighbours contributes the minimum over its patterns instead.
        """
        if not self.splits_by_neighbours:
            return np.array([gain.min() for gain in self.gains(coefficients)])
        masses = self.masses(coefficients)
        lowest = masses[: self.d].copy()
        if self.k > 1:
            lowest += self.clusters.lowest_sums(masses, self.subsets.of_size(2), "Monotonicity")
        return lowest


class MoebiusBasis(Basis):
    """The coefficients are the Möbius masses, in cardinality order.

    The Choquet integral is ``sum_S m(S) min_{i in S} x_i``, so the design matrix is dense.
    """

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
        n_chunks = 1 + contexts.size * candidates.size // _MAX_CHUNK_ENTRIES
        for chunk in np.array_split(contexts, n_chunks):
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
        # A subset's parent is the subset without its last member. Subsets with the same parent
        # are adjacent, so one array operation gives all their minima.
        for parent, last in enumerate(self._parents_last):
            stop = start + self.d - 1 - last
            np.minimum(minima[parent], minima[last + 1 : self.d], out=minima[start:stop])
            start = stop
        return minima

    @property
    def ridge_matrix(self) -> Matrix:
        """Its entry (S, T) is the Jaccard index ``|S & T| / |S | T|``."""
        incidence, sizes = self.subsets.incidence, self.subsets.sizes
        jaccard = (incidence @ incidence.T).tocoo()
        jaccard.data /= sizes[jaccard.row] + sizes[jaccard.col] - jaccard.data
        return jaccard.tocsr()

    @cached_property
    def _parents_last(self) -> list[int]:
        """The last member of each subset of fewer than k criteria, in cardinality order."""
        members = self.subsets.members
        return [last for size in range(1, self.k) for last in members[size][:, -1].tolist()]


class ChosenBasis(MoebiusBasis):
    """The coefficients are the Möbius masses of a family that omits some subsets of size <= k.

    A criterion's gain depends only on which of its neighbours are present, so `gains` lists the
    subsets of the neighbours, and not those of all other criteria.
    """

    def design(self, columns: Floats) -> Floats:
        minima = np.empty((self.size, columns.shape[1]))
        minima[: self.d] = columns
        for size, parents in self._parents.items():
            last = self.subsets.members[size][:, -1]
            np.minimum(minima[parents], minima[last], out=minima[self.subsets.of_size(size)])
        return minima

    def gain_counts(self, purpose: str, advice: str) -> list[int]:
        degrees = [len(patterns.neighbours) for patterns in self._gains]
        check_neighbours(max(degrees), purpose)
        counts = [1 << degree for degree in degrees]
        check_entries(sum(counts), purpose, advice)
        return counts

    def gains(self, coefficients: Floats) -> Iterator[Floats]:
        return (patterns.sums(coefficients) for patterns in self._gains)

    def gain_rows(self, position: int) -> Matrix:
        return self._gains[position].matrix(self.size)

    def gain_entries(self, positions: Sequence[int]) -> int:
        return sum(self._gains[position].entries for position in positions)

    @cached_property
    def _gains(self) -> list[Patterns]:
        return gain_patterns(self.subsets)

    @cached_property
    def _parents(self) -> dict[int, Ints]:
        """For each size from 2, the index of each subset's parent: itself less its last member."""
        members = self.subsets.members
        return {size: self.subsets.index(members[size][:, :-1]) for size in range(2, self.k + 1)}


class ValueBasis(Basis):
    """The coefficients are the values of the non-empty subsets, in binary order.

    With the inputs sorted as ``x_(1) <= ... <= x_(d)`` and ``x_(0) = 0``, the Choquet integral is
    ``sum_i (x_(i) - x_(i-1)) mu({(i), ..., (d)})``, so the design matrix has d entries for each
    row of data.
    """

    sparse_design = True

    def masses(self, coefficients: Floats) -> Floats:
        """The Möbius transform, with masses at the size of its rounding error set to 0.

        The threshold for ``m(S)`` is ``4 d eps sqrt(sum_{T <= S} mu(T)^2)``.
        """
        values = self.values(coefficients)
        masses, largest = lattice.moebius_transform(values), np.abs(values).max() or 1.0
        norms = largest * np.sqrt(lattice.zeta_transform((values / largest) ** 2))
        masses[np.abs(masses) < 4 * self.d * np.finfo(float).eps * norms] = 0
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
        steps = np.sort(rows, axis=1)
        steps[:, 1:] -= steps[:, :-1]
        bits = np.left_shift(1, order, dtype=np.int32)
        upper_sets = np.cumsum(bits[:, ::-1], axis=1, dtype=np.int32)
        pointers = np.arange(0, rows.size + 1, self.d, dtype=np.int32)
        entries = (steps[:, ::-1].ravel(), upper_sets.ravel() - 1, pointers)
        return sp.csc_array(entries, shape=(self.size, len(rows)))

    @cached_property
    def ridge_matrix(self) -> Matrix:
        return _canonical(lattice.mean_ridge_matrix(self.d)[1:, 1:])

    @cached_property
    def _moebius_matrix(self) -> Matrix:
        """The map from values to masses: a Kronecker power of its 2 x 2 form for one criterion."""
        check_entries(3**self.d, "The Möbius transform", "Use fewer criteria.")
        one_criterion = sp.csr_array([[1.0, 0.0], [-1.0, 1.0]])
        matrix = one_criterion
        for _ in range(self.d - 1):
            matrix = sp.kron(one_criterion, matrix, "csr")
        return _canonical(matrix[self.subsets.masks][:, 1:])


def _canonical(matrix: Matrix) -> Matrix:
    """The matrix in SciPy's canonical format, with sorted indices and no duplicates.

    SciPy would otherwise sort it in place on first use, which is unsafe when threads share a basis.
    """
    matrix.sum_duplicates()
    return matrix


def resolve_k(k: int | None, d: int) -> int:
    """The order of additivity as a number: None, or any k above d, means d."""
    return d if k is None else min(check_count(k, "k"), d)


def basis_for(d: int, k: int) -> Basis:
    """The basis of all subsets of at most k criteria: values if k = d, and otherwise masses."""
    is_small = count_subsets(d, k) < _CACHED_BASIS_SIZE_LIMIT
    return _cached_basis(d, k) if is_small else _new_basis(d, k)


def basis_on(d: int, larger: Collection[tuple[int, ...]]) -> Basis:
    """The basis of the singletons and the `larger` subsets, as `ChosenSubsets` takes them.

    If these are all subsets up to some size, the result is that of `basis_for`.
    """
    subsets = ChosenSubsets(d, larger)
    return basis_for(d, subsets.k) if subsets.is_complete else ChosenBasis(subsets)


def _new_basis(d: int, k: int) -> Basis:
    return (ValueBasis if k == d else MoebiusBasis)(SubsetsUpTo(d, k))


_cached_basis = lru_cache(maxsize=16)(_new_basis)


def learned_basis(d: int, k: int | None, copies: int = 1) -> Basis:
    """`basis_for`, after checking the size limit on a model with `copies` unknown capacities."""
    check_learned(d, resolve_k(k, d), copies)
    return basis_for(d, resolve_k(k, d))


def chosen_basis(criteria: Criteria, subsets: Any, what: str) -> Basis:
    """`basis_of_closure` for a user's list of tuples of names. `what` names it in errors."""
    refusal = f"{what} must be a list of tuples of criteria, such as [{criteria.names[:2]!r}]; got"
    if not is_collection(subsets) or iter(subsets) is subsets:  # a fit would exhaust an iterator
        raise ValueError(f"{refusal} {subsets!r}.")
    chosen = []
    for subset in bounded_list(subsets, MAX_LEARNED_PAIRWISE_COEFFICIENTS, what):
        if not is_collection(subset) or iter(subset) is subset:
            raise ValueError(f"{refusal} the entry {subset!r}.")
        try:
            chosen.append(sorted(map(criteria.position, subset)))
        except UnknownNameError as error:
            raise UnknownNameError(f"{what} lists {subset!r}. {error.args[0]}") from None
        refuse_duplicates(subset, f"criteria in {subset!r} of {what}")
    return basis_of_closure(len(criteria), chosen)


def basis_of_closure(d: int, chosen: Iterable[Iterable[int]]) -> Basis:
    """The basis of the singletons, the `chosen` subsets and all their subsets.

    Each subset is given by ascending positions. The size limit is checked as the family grows.
    """
    pending, family = [tuple(subset) for subset in chosen], set()
    k = max(map(len, pending), default=1)
    while pending:
        subset = pending.pop()
        if len(subset) > 1 and subset not in family:
            family.add(subset)
            # The second count rejects a large subset before its own subsets are listed.
            _check_chosen_size(max(d + len(family), 2 ** len(subset) - 1), k, copies=1)
            pending += combinations(subset, len(subset) - 1)
    _check_chosen_size(d + len(family), k, copies=1)
    return basis_on(d, family)


def check_copies(basis: Basis, copies: int) -> None:
    """Check the size limit on a model with `copies` capacities in this basis, one for each band."""
    if basis.subsets.is_complete:
        check_learned(basis.d, basis.k, copies)
    else:
        _check_chosen_size(basis.size, basis.k, copies)


def _check_chosen_size(count: int, k: int, copies: int) -> None:
    limit = MAX_LEARNED_PAIRWISE_COEFFICIENTS if k <= 2 else MAX_LEARNED_COEFFICIENTS
    if count * copies > limit:
        each = f" in {copies} bands" if copies > 1 else ""
        advice = "Choose fewer or smaller subsets."
        if count <= limit:
            advice = f"levels={limit // count} fits."
        raise TooLargeError(
            f"The chosen subsets, with their own subsets and the singletons, have over {limit:,} "
            f"coefficients{each}, which is the limit with k={k}. {advice}"
        )

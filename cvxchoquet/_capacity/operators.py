"""Linear maps of the coefficients that can be applied without forming their matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from math import isqrt

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity import lattice
from cvxchoquet._capacity.basis import Basis
from cvxchoquet._capacity.limits import MAX_HESSIAN_SIDE, MAX_MATRIX_ENTRIES, check_entries
from cvxchoquet._input.types import Floats, Ints, Matrix

# A sparse design matrix of up to this many cells is made dense, which is faster at that size.
MOST_DENSE_ENTRIES = 50_000
# A design matrix with up to this many non-zeros is computed once and kept.
_MAX_CACHED_ENTRIES = 1_000_000
# With k = 2, zero masses are skipped if the coefficients outnumber the non-zeros by this factor.
_MIN_SPARSITY_RATIO = 4


class Operator(ABC):
    """A matrix with `rows` rows that is formed only on request.

    `entries` count towards the size limit. `purpose` and `advice` word the error past it.
    Operators that have the same `key`, if they have one, have the same matrix.
    """

    rows: int
    purpose = advice = ""
    key: Hashable = None

    @property
    def entries(self) -> int:
        return 0

    @abstractmethod
    def apply(self, coefficients: Floats) -> Floats: ...

    @abstractmethod
    def matrix(self) -> Matrix: ...


class Design(Operator):
    """A model's features for rows of data, which can be formed a block of rows at a time."""

    is_sparse: bool

    @abstractmethod
    def design(self, rows: slice | Ints) -> Matrix:
        """Coefficients by rows. The caller must not write to it."""

    @abstractmethod
    def spreads(self, measure: Callable[[Floats], Floats]) -> Floats:
        """How far coefficients of about 1 move the result. `measure` gives those of series."""

    def matrix(self) -> Matrix:
        check_entries(self.entries, self.purpose, self.advice)
        return sp.csr_array(self.design(slice(None)).T)


class Integrals(Design):
    """The Choquet integral of each row. It keeps `inputs`, which must not change afterwards."""

    advice = (
        "Use fewer rows or a smaller k. Problem.solve avoids this matrix only with "
        f"shortcuts: for losses with derivatives up to {MAX_HESSIAN_SIDE:,} unknowns, for the "
        f"absolute and quantile losses up to {isqrt(MAX_MATRIX_ENTRIES // 2):,} or in the full "
        "model, and on a working set."
    )

    def __init__(self, basis: Basis, inputs: Floats) -> None:
        self.basis, self.rows = basis, len(inputs)
        self.is_sparse = basis.sparse_design and self.rows * basis.size > MOST_DENSE_ENTRIES
        self.columns = inputs.T
        self.purpose = f"Giving the solver all {self.rows:,} rows"
        self._whole_design: Matrix | None = None

    @property
    def entries(self) -> int:
        return self.rows * (self.basis.d if self.basis.sparse_design else self.basis.size)

    def design(self, rows: slice | Ints) -> Matrix:
        if self.entries > _MAX_CACHED_ENTRIES:
            return self.basis.design(self.columns[:, rows])
        if self._whole_design is None:
            design = self.basis.design(self.columns)
            is_small = self.basis.sparse_design and not self.is_sparse
            self._whole_design = design.toarray() if is_small else design
        whole = isinstance(rows, slice) and rows.indices(self.rows) == (0, self.rows, 1)
        return self._whole_design if whole else self._whole_design[:, rows]

    def apply(self, coefficients: Floats) -> Floats:
        result, d = np.empty(self.rows), self.basis.d
        is_pairwise, size = self.basis.k == 2 < d, self.basis.size
        if is_pairwise and _MIN_SPARSITY_RATIO * np.count_nonzero(coefficients) < size:
            used = np.flatnonzero(coefficients[d:])
            first, second = self.basis.subsets.members[2][used].T
            for rows in row_blocks(self.rows, min(d + used.size, 256), False):
                block = np.ascontiguousarray(self.columns[:, rows])
                minima = np.minimum(block[first], block[second])
                result[rows] = coefficients[:d] @ block + coefficients[d + used] @ minima
            return result
        for rows in row_blocks(self.rows, self.basis.size, self.is_sparse):
            result[rows] = self.design(rows).T @ coefficients
        return result

    def spreads(self, measure: Callable[[Floats], Floats]) -> Floats:
        return measure(self.columns)


class Values(Operator):
    """The values of all subsets, listed as `masks`."""

    purpose, advice = "Listing every value", "Use a smaller k."

    def __init__(self, basis: Basis, masks: Ints) -> None:
        self.basis, self.rows, self._masks = basis, masks.size, masks

    @property
    def entries(self) -> int:
        return self.basis.difference_entries(0)

    def apply(self, coefficients: Floats) -> Floats:
        return self.basis.values(coefficients)[self._masks]

    def matrix(self) -> Matrix:
        check_entries(self.entries, self.purpose, self.advice)
        return self.basis.differences([], self._masks)


class Gains(Operator):
    """mu(S + i) - mu(S) along the lattice's edges, for each i in turn, or those at `positions`.

    On chosen subsets, edges that agree in the neighbours of i are one.
    """

    def __init__(
        self, basis: Basis, purpose: str, advice: str, positions: Iterable[int] | None = None
    ) -> None:
        counts = basis.gain_counts(purpose, advice)
        self._positions = list(range(basis.d) if positions is None else positions)
        self._counts = [counts[position] for position in self._positions]
        self.basis, self.rows = basis, sum(self._counts)
        self.purpose, self.advice = purpose, advice
        self.key = Gains, basis, *self._positions

    @property
    def entries(self) -> int:
        return self.basis.gain_entries(self._positions)

    def apply(self, coefficients: Floats) -> Floats:
        gains, kept = enumerate(self.basis.gains(coefficients)), set(self._positions)
        return np.concatenate([gain for i, gain in gains if i in kept])

    def matrix(self) -> Matrix:
        d = self.basis.d
        check_entries(self.entries, self.purpose, self.advice)
        if self.basis.sparse_design:
            edges = np.arange(d * 2 ** (d - 1)).reshape(d, -1)[self._positions]
            return lattice.gain_matrix(d)[edges.ravel(), 1:]
        return sp.vstack([self.basis.gain_rows(i) for i in self._positions], "csr")

    def probabilities(self) -> Floats:
        """The share of sort orders that run along each edge."""
        weights = {
            count: lattice.shapley_weights(count.bit_length()) for count in set(self._counts)
        }
        return np.concatenate([weights[count] for count in self._counts])


def row_blocks(rows: int, width: int, sparse: bool) -> Iterator[slice]:
    """Blocks that fit the processor's cache, yet are tall enough for fast matrix products."""
    min_rows = min(4 * width, max(2**23 // width, 2048))
    step = 2**17 if sparse else max(min(2**17 // width, 2**14), min_rows)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))

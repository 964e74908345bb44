"""Linear maps of a capacity's coefficients that can be applied without forming their matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from math import isqrt

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity import lattice
from cvxchoquet._capacity.basis import Basis
from cvxchoquet._capacity.limits import (
    MAX_HESSIAN_SIDE,
    MAX_MATRIX_ENTRIES,
    check_entries,
    check_lattice,
)
from cvxchoquet._capacity.neighbours import component_patterns
from cvxchoquet._input.types import Floats, Ints, Matrix

# A sparse design matrix of up to this many cells is made dense, which is faster at that size.
MAX_DENSE_ENTRIES = 50_000
# A design matrix with up to this many non-zeros is computed once and kept.
_MAX_CACHED_ENTRIES = 1_000_000
# With k = 2, zero masses are skipped if the coefficients outnumber the non-zeros by this factor.
_MIN_SPARSITY_RATIO = 4


class Operator(ABC):
    """A linear map whose matrix is formed only on request.

    Attributes
    ----------
    rows
        The number of rows of the matrix.
    purpose, advice
        The parts of the error message if the matrix exceeds the size limit.
    key
        Operators with the same key, other than None, have the same matrix.
    """

    rows: int
    purpose = advice = ""
    key: Hashable = None

    @property
    def entries(self) -> int:
        """The number of non-zeros that count towards the size limit."""
        return 0

    @abstractmethod
    def apply(self, coefficients: Floats) -> Floats:
        """``matrix() @ coefficients``."""

    @abstractmethod
    def matrix(self) -> Matrix:
        """The sparse matrix, of shape (rows, n_coefficients)."""


class Design(Operator):
    """A model's design matrix, which can be formed for one block of data rows at a time."""

    is_sparse: bool

    @abstractmethod
    def design(self, rows: slice | Ints) -> Matrix:
        """The transposed design matrix of these rows, of shape (n_coefficients, n_selected).

        It may be a cached array, so the caller must not modify it.
        """

    @abstractmethod
    def spreads(self, measure: Callable[[Floats], Floats]) -> Floats:
        """The scales on which the result varies when the coefficients are of order 1, ascending.

        `measure` maps an array of shape (n_series, n_rows) to the spreads of its series.
        """

    @property
    def cost(self) -> int:
        """The number of multiplications in one `apply` or `adjoint`."""
        return self.entries

    def adjoint(self, values: Floats) -> Floats:
        """``matrix().T @ values``."""
        return np.asarray(sum(self.design(rows) @ values[rows] for rows in self._blocks()))

    def leverages(self, weights: Floats) -> Floats:
        """Each row's ``x' inv(G) x``, roughly, where G is the Gram matrix under these weights.

        By default G is replaced by its diagonal.
        """
        squares = sum(self.design(rows) ** 2 @ weights[rows] for rows in self._blocks())
        inverses = reciprocals(np.asarray(squares))
        return np.concatenate([inverses @ self.design(rows) ** 2 for rows in self._blocks()])

    def matrix(self) -> Matrix:
        check_entries(self.entries, self.purpose, self.advice)
        return sp.csr_array(self.design(slice(None)).T)

    def _blocks(self) -> Iterator[slice]:
        return row_blocks(self.rows, max(self.entries // self.rows, 1), self.is_sparse)


class Integrals(Design):
    """The Choquet integral of each row of `inputs`, of shape (n_rows, d).

    The inputs are not copied, and must not be modified afterwards.
    """

    advice = (
        "Use fewer rows or a smaller k. Problem.solve avoids this matrix only with "
        f"shortcuts: for losses with derivatives up to {MAX_HESSIAN_SIDE:,} unknowns, for the "
        f"absolute and quantile losses up to {isqrt(MAX_MATRIX_ENTRIES // 2):,} or in the full "
        "model, and on a working set."
    )

    def __init__(self, basis: Basis, inputs: Floats) -> None:
        self.basis, self.rows = basis, len(inputs)
        self.is_sparse = basis.sparse_design and self.rows * basis.size > MAX_DENSE_ENTRIES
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


class ComposedDesign(Design):
    """The design of coefficients that are a linear function ``inner.T @ x`` of other unknowns x."""

    def __init__(self, outer: Design, inner: Matrix) -> None:
        self._outer, self._inner = outer, sp.csr_array(inner)
        self.rows, self.is_sparse = outer.rows, outer.is_sparse
        self.purpose, self.advice = outer.purpose, outer.advice

    @property
    def entries(self) -> int:
        return self._outer.entries

    def design(self, rows: slice | Ints) -> Matrix:
        product = self._inner @ self._outer.design(rows)
        return product.tocsc() if sp.issparse(product) else product

    def apply(self, coefficients: Floats) -> Floats:
        return self._outer.apply(self._inner.T @ coefficients)

    def spreads(self, measure: Callable[[Floats], Floats]) -> Floats:
        return self._outer.spreads(measure) * (float(abs(self._inner).max()) or 1.0)


class Values(Operator):
    """The values of all subsets, in the order of the bit masks `masks`."""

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


class ComponentValues(Operator):
    """The values of the non-empty subsets within each connected component of a `MoebiusBasis`.

    No mass spans two components, so any other value is a sum of these.
    """

    purpose = "Comparing the values of all subsets"
    advice = "Compare the masses, or the values of some subsets."

    def __init__(self, basis: Basis) -> None:
        every = np.ones(basis.size, dtype=bool)
        sizes = np.bincount(basis.subsets.components(every))
        check_lattice(int(sizes.max()), self.purpose, self.advice)
        self.basis, self.rows = basis, int((2**sizes - 1).sum())
        self._components = component_patterns(basis.subsets, every)

    @property
    def entries(self) -> int:
        return sum(patterns.entries for patterns in self._components)

    def apply(self, coefficients: Floats) -> Floats:
        return np.concatenate([patterns.sums(coefficients)[1:] for patterns in self._components])

    def matrix(self) -> Matrix:
        check_entries(self.entries, self.purpose, self.advice)
        return sp.vstack([part.matrix(self.basis.size)[1:] for part in self._components], "csr")


class Gains(Operator):
    """The gains ``mu(S + i) - mu(S)`` at all contexts S, for each i in `positions` (default all).

    In a `ChosenBasis`, contexts that contain the same neighbours of i share one row.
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
        """For each row, the probability that a random sort order has that context for i."""
        weights = {
            count: lattice.shapley_weights(count.bit_length()) for count in set(self._counts)
        }
        return np.concatenate([weights[count] for count in self._counts])


def reciprocals(sums: Floats) -> Floats:
    """``1 / sums``, and 0 where a sum is 0."""
    return np.asarray(np.divide(1, sums, out=np.zeros(sums.shape), where=sums > 0))


def row_blocks(rows: int, width: int, sparse: bool) -> Iterator[slice]:
    """Slices that partition the rows of a matrix with `width` columns.

    A dense block has about 2^17 entries, so that it fits the processor's cache. Blocks of a wide
    matrix are larger, because matrix products are slow on few rows.
    """
    min_rows = min(4 * width, max(2**23 // width, 2048))
    step = 2**17 if sparse else max(min(2**17 // width, 2**14), min_rows)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))

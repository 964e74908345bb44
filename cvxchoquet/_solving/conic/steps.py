"""Affine changes of variables in a conic program.

- `Step` applies a route's coordinates and quadratic model to a compiled program.
- `decoupled` makes a dense Hessian block diagonal, so that the solver can factor it cheaply.
- `whitening_step` removes cancellation between the columns of rows of data.
- `merged` eliminates the columns that equalities tie to another column.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, depth_first_order

from cvxchoquet._cvxpy.conic_form import Columns, ConicProgram, largest_in_rows, scaled
from cvxchoquet._input.types import Bools, Floats, Ints, Matrix
from cvxchoquet._solving.conic.gap import robust_max

# With fewer columns to eliminate, the solver's own factorizations are as fast.
_MIN_ELIMINATED = 200
# Elimination may make one constraint row dense for this many columns. It also needs a Hessian in
# which at least one entry in this many is nonzero.
_COLUMNS_PER_DENSE_ROW = 8
# The smallest Cholesky pivot for elimination, relative to the Hessian's largest diagonal entry.
_MIN_PIVOT = 1e-6

# A row suffers from cancellation if its value is below this fraction of its largest term.
_CANCELLATION_RATIO = 1e-3
# A row whose value is below this fraction of its largest term is 0, and is not whitened.
_ZERO_ROW_RATIO = 1e-10
# A row with fewer declared entries is a bound or a difference, and not a row of data.
_MIN_DATA_ROW_ENTRIES = 3
# The most entries of the dense matrix that is factored for whitening.
_MAX_WHITENING_ENTRIES = 10_000_000

# After merging columns, an entry below this fraction of its terms is rounding error.
_MERGE_RTOL = 1e-12


@dataclass(frozen=True, eq=False)
class Step:
    """The substitution ``x = origin + transform @ u``, and a quadratic that joins the objective.

    The quadratic is ``u @ hessian @ u / 2 + gradient @ u``. A vector as `transform` or `hessian`
    stands for a diagonal matrix. The transform should make u about 1 in size.
    """

    origin: Floats
    transform: Floats
    hessian: Floats | None = None
    gradient: Floats | None = None

    def end(self, u: Floats) -> Floats:
        """The point x for this u."""
        return self.origin + (
            self.transform * u if self.transform.ndim == 1 else self.transform @ u
        )

    def substituted(self, program: ConicProgram, indices: Ints) -> ConicProgram:
        """The program with u in place of x in these columns, but without the quadratic."""
        size = program.c.size
        origin, diagonal, prescaled = np.zeros(size), np.ones(size), np.zeros(size, dtype=bool)
        origin[indices], prescaled[indices] = self.origin, True
        program = program.centered(origin)
        if self.transform.ndim == 1:
            diagonal[indices] = self.transform
            P, c = scaled(program.P, diagonal, diagonal), diagonal * program.c
            A = scaled(program.A, np.ones(program.b.size), diagonal)
        else:
            whole = _embedded(self.transform, indices, size) + sp.diags_array(1.0 * ~prescaled)
            P = sp.csc_array(whole.T @ program.P @ whole) if program.P.nnz else program.P
            c, A = whole.T @ program.c, sp.csc_array(program.A @ whole)
        return replace(
            program, P=P, c=c, A=A, columns=replace(program.columns, prescaled=prescaled)
        )

    def with_quadratic(self, program: ConicProgram, indices: Ints) -> ConicProgram:
        """Add the quadratic to a program that has u in these columns."""
        P, c = program.P, program.c.copy()
        if self.hessian is not None:
            if self.hessian.ndim == 1:
                own = sp.csc_array((self.hessian, (indices, indices)), shape=P.shape)
            else:
                own = _embedded((self.hessian + self.hessian.T) / 2, indices, c.size)
            P = P + own if P.nnz else own
        if self.gradient is not None:
            c[indices] += self.gradient
        return replace(program, P=P, c=c)


def _embedded(square: Floats, indices: Ints, size: int) -> Matrix:
    """A sparse matrix of shape (size, size), with `square` in these rows and columns."""
    order = np.argsort(indices)
    if (indices[1:] < indices[:-1]).any():
        square = square[np.ix_(order, order)]
    nonzero, counts = square.T != 0, np.zeros(size + 1, dtype=np.int64)
    counts[indices[order] + 1] = nonzero.sum(axis=1)
    rows = np.broadcast_to(indices[order], square.shape)[nonzero]
    return sp.csc_array((square.T[nonzero], rows, np.cumsum(counts)), shape=(size, size))


def decoupled(step: Step, program: ConicProgram, indices: Ints) -> tuple[Step, Floats] | None:
    """An equivalent step with a block diagonal Hessian, or None if that would not save time.

    An interior-point solver factors the Hessian in every iteration. Here a block Cholesky
    factorization is done once instead. With the columns ordered as (eliminated, kept),

        H = [[H11, H12], [H21, H22]]   becomes   [[I, 0], [0, S]],

    where S is the Schur complement ``H22 - H21 inv(H11) H12``, scaled to a unit diagonal. The kept
    columns are only rescaled, so their sparse constraints stay sparse. The second result is the
    matrix that maps the new coordinates to the step's u.
    """
    hessian, size = step.hessian, indices.size
    if hessian is None or hessian.ndim == 1 or step.gradient is None or size < _MIN_ELIMINATED:
        return None
    if np.count_nonzero(hessian) < size**2 / _COLUMNS_PER_DENSE_ROW:
        return None
    is_kept = _kept_columns(program, indices)
    count = size - int(is_kept.sum())
    if count < _MIN_ELIMINATED or (step.transform.ndim == 2 and is_kept.any()):
        return None
    order = np.argsort(is_kept, kind="stable")
    ordered = hessian[np.ix_(order, order)]
    root, failed = scipy.linalg.lapack.dpotrf(ordered, lower=True)
    if failed or (np.diagonal(root) ** 2 < _MIN_PIVOT * np.diagonal(hessian).max()).any():
        return None
    inverse = scipy.linalg.lapack.dtrtri(root[:count, :count], lower=True)[0]
    complement = root[count:, count:] @ root[count:, count:].T
    units = np.diagonal(complement) ** -0.5
    change = scipy.linalg.block_diag(inverse.T, np.diag(units))
    change[:count, count:] = -(inverse.T @ root[count:, :count].T) * units
    change = change[np.argsort(order)]
    block_hessian = scipy.linalg.block_diag(np.eye(count), complement * np.outer(units, units))
    transform = step.transform
    transform = transform[:, None] * change if transform.ndim == 1 else transform @ change
    return Step(step.origin, transform, block_hessian, step.gradient @ change), change


def _kept_columns(program: ConicProgram, indices: Ints) -> Bools:
    """A mask of the columns that appear in P, or in any constraint row but the few densest."""
    rows = sp.csr_array(program.A[:, indices])
    sparsest = np.argsort(-np.diff(rows.indptr))[indices.size // _COLUMNS_PER_DENSE_ROW :]
    touched = np.diff(program.P.indptr)[indices] > 0
    touched[rows[sparsest].indices] = True
    return np.asarray(touched)


def whitening_step(program: ConicProgram, sizes: Floats, x: Floats) -> Step | None:
    """A step from x in which a unit move changes each cancelling row by about its own value.

    Let B hold the rows whose value is far below their terms, each divided by its value, in columns
    scaled by `sizes`. With the QR factorization ``[B; I] = QR``, the transform is
    ``diag(sizes) @ inv(R)``. The result is None if there are no such rows, or too many.
    """
    columns, cones = program.columns, program.cones
    declared = np.flatnonzero(columns.declared)
    parts = columns.split(np.abs(x))
    typical = np.repeat([robust_max(part, program) for part in parts], list(map(len, parts)))
    values = largest_in_rows(program.A, np.where(columns.declared, 0, typical))
    nonlinear = cones.sum(np.abs(program.slack(x))) / np.repeat(cones.lengths, cones.lengths)
    values[cones.linear :] = nonlinear[cones.linear :]
    own = sp.csr_array(program.A[:, declared] @ sp.diags_array(sizes[declared]))
    entries = largest_in_rows(program.A, np.where(columns.declared, sizes, 0))
    cancels = (_ZERO_ROW_RATIO * entries < values) & (values < _CANCELLATION_RATIO * entries)
    rows = np.flatnonzero(cancels & (np.diff(own.indptr) >= _MIN_DATA_ROW_ENTRIES))
    if not rows.size or (rows.size + declared.size) * declared.size > _MAX_WHITENING_ENTRIES:
        return None
    each = np.eye(declared.size)
    root = np.linalg.qr(np.vstack([own[rows].toarray() / values[rows, None], each]), mode="r")
    return Step(x[declared], sizes[declared, None] * scipy.linalg.solve_triangular(root, each))


def merged(program: ConicProgram) -> tuple[ConicProgram, Matrix]:
    """Merge the columns of a polyhedral program that equalities ``a x[i] + b x[j] = 0`` link.

    Returns the program in y, and the matrix with ``x = matrix @ y``. Rows that then always hold are
    dropped.
    """
    matrix, firsts = _merging_matrix(program)
    A, sizes = sp.csr_array(program.A @ matrix), sp.csr_array(abs(program.A) @ abs(matrix))
    A = A.multiply(abs(A) > _MERGE_RTOL * sizes).tocsr()
    A.eliminate_zeros()
    is_equality = np.arange(program.b.size) < program.cones.zero
    is_met = (np.diff(A.indptr) == 0) & np.where(is_equality, program.b == 0, program.b >= 0)
    zero = int((is_equality & ~is_met).sum())
    cones = replace(program.cones, zero=zero, nonneg=int((~is_met).sum()) - zero)
    columns = Columns(*(part[firsts] for part in vars(program.columns).values()))
    P, A = sp.csc_array(matrix.T @ program.P @ matrix), sp.csc_array(A[np.flatnonzero(~is_met)])
    return ConicProgram(P, matrix.T @ program.c, A, program.b[~is_met], cones, columns), matrix


def _merging_matrix(program: ConicProgram) -> tuple[Matrix, Ints]:
    """The matrix of `merged`, and the first column of each connected group.

    The ratios between columns follow a spanning tree of each group. An equality that closes a cycle
    is not used, and stays in the program unless it then always holds.
    """
    size, rows = program.c.size, sp.csr_array(program.A)[: program.cones.zero]
    rows.eliminate_zeros()
    pairs = rows[np.flatnonzero((np.diff(rows.indptr) == 2) & (program.b[: rows.shape[0]] == 0))]
    ends, entries = pairs.indices.reshape(-1, 2), pairs.data.reshape(-1, 2)
    ratios = dict(zip(map(tuple, ends.tolist()), -entries[:, 0] / entries[:, 1], strict=True))
    graph = sp.csr_array((np.ones(len(ends)), tuple(ends.T)), shape=(size, size))
    groups = connected_components(graph, directed=False)[1]
    firsts, factors = np.unique(groups, return_index=True)[1], np.ones(size)
    for first in firsts[np.bincount(groups) > 1].tolist():
        order, parents = depth_first_order(graph, first, directed=False)
        for column, parent in zip(order[1:].tolist(), parents[order[1:]].tolist(), strict=True):
            ratio = ratios.get((parent, column)) or 1 / ratios[column, parent]
            factors[column] = ratio * factors[parent]
    largest = np.zeros(firsts.size)
    np.maximum.at(largest, groups, np.abs(factors))
    return sp.csr_array((factors / largest[groups], (np.arange(size), groups))), firsts

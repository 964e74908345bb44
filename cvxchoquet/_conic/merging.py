"""Columns that equalities in two columns tie together, as one."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, depth_first_order

from cvxchoquet._conic.program import Columns, ConicProgram
from cvxchoquet._input.types import Ints, Matrix

# What is left of a row, as a share of its terms, is rounding below this.
_CANCELLED = 1e-12


def merged(program: ConicProgram) -> tuple[ConicProgram, Matrix]:
    """For a polyhedral program: the same in y, and the matrix for which x is ``matrix @ y``."""
    matrix, firsts = _merging_matrix(program)
    A, sizes = sp.csr_array(program.A @ matrix), sp.csr_array(abs(program.A) @ abs(matrix))
    A = A.multiply(abs(A) > _CANCELLED * sizes).tocsr()
    A.eliminate_zeros()
    is_equality = np.arange(program.b.size) < program.cones.zero
    is_met = (np.diff(A.indptr) == 0) & np.where(is_equality, program.b == 0, program.b >= 0)
    zero = int((is_equality & ~is_met).sum())
    cones = replace(program.cones, zero=zero, nonneg=int((~is_met).sum()) - zero)
    columns = Columns(*(part[firsts] for part in vars(program.columns).values()))
    P, A = sp.csc_array(matrix.T @ program.P @ matrix), sp.csc_array(A[np.flatnonzero(~is_met)])
    return ConicProgram(P, matrix.T @ program.c, A, program.b[~is_met], cones, columns), matrix


def _merging_matrix(program: ConicProgram) -> tuple[Matrix, Ints]:
    """Also each group's first column. The rows that close a circle stay in the program."""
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

"""The standard form that every solve is compiled to."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxchoquet._conic.cones import Cones
from cvxchoquet._input.types import Bools, Floats, Ints, Matrix


class Point(NamedTuple):
    """Values of the columns, and duals of the rows."""

    x: Floats
    z: Floats


@dataclass(frozen=True, eq=False)
class Columns:
    """What is known about a program's columns.

    Attributes
    ----------
    variable
        The number of the CVXPY variable that each belongs to. The numbers rise.
    declared
        Those of the problem's own variables. The others are CVXPY's auxiliary ones.
    anchored
        Those of a `Step`, which are about 1 in size.
    integer, boolean
        Booleans count among the integers too.
    """

    variable: Ints
    declared: Bools
    anchored: Bools
    integer: Bools
    boolean: Bools

    def relaxed(self) -> "Columns":
        return replace(self, integer=self.integer & False, boolean=self.boolean & False)


@dataclass(frozen=True, eq=False)
class ConicProgram:
    """Minimize ``x @ P @ x / 2 + c @ x`` such that ``b - A @ x`` lies in the cones.

    Its matrices, and those that this module's functions take, are stored by columns.
    """

    P: Matrix
    c: Floats
    A: Matrix
    b: Floats
    cones: Cones
    columns: Columns

    @property
    def curved_auxiliaries(self) -> Bools:
        """The auxiliary columns that have an entry in a curved cone."""
        found = np.zeros(self.c.size, dtype=bool)
        if not self.cones.is_polyhedral:
            found[column_of_each_entry(self.A)[self.A.indices >= self.cones.linear]] = True
        return found & ~self.columns.declared

    def slack(self, x: Floats) -> Floats:
        return np.asarray(self.b - self.A @ x)

    def gradient(self, x: Floats) -> Floats:
        return np.asarray(self.P @ x + self.c)

    def pull(self, z: Floats) -> Floats:
        """``A.T @ z``."""
        forces = self.A.data * z[self.A.indices]
        return np.asarray(np.bincount(column_of_each_entry(self.A), forces, self.c.size), float)

    def times(self, factor: float) -> "ConicProgram":
        """With the objective multiplied."""
        return replace(self, P=with_entries(self.P, factor * self.P.data), c=factor * self.c)

    def centered(self, x: Floats) -> "ConicProgram":
        """The same program in the step from x."""
        return replace(self, c=self.gradient(x), b=self.slack(x))

    def with_equalities(self, rows: Bools) -> tuple["ConicProgram", Ints]:
        """These rows, which include all equalities, have no slack. Also the rows' new order."""
        order = np.argsort(~rows, kind="stable")
        A, cones = sp.csc_array(self.A[order]), self.cones.with_equalities(rows)
        return replace(self, A=A, b=self.b[order], cones=cones), order

    def without(self, rows: Ints) -> "ConicProgram":
        """With these linear rows met by every point."""
        kept = np.ones(self.b.size)
        kept[rows] = 0
        A = scaled(self.A, kept, np.ones(self.c.size))
        A.eliminate_zeros()
        b = np.where(kept, self.b, np.arange(kept.size) >= self.cones.zero)
        return replace(self, A=A, b=b)

    def with_inequalities(self, matrix: Matrix) -> "ConicProgram":
        """With ``matrix @ x >= 0``, as the last linear rows."""
        at, count = self.cones.linear, matrix.shape[0]
        A = sp.vstack([self.A[:at], -matrix, self.A[at:]], "csc")
        cones = replace(self.cones, nonneg=self.cones.nonneg + count)
        return replace(self, A=A, b=np.insert(self.b, at, np.zeros(count)), cones=cones)

    def where(self, matrix: Matrix, values: Floats) -> "ConicProgram":
        """With the further equalities ``matrix @ x == values``, which come first."""
        cones = replace(self.cones, zero=self.cones.zero + values.size)
        A, b = sp.vstack([matrix, self.A], "csc"), np.concatenate([values, self.b])
        return replace(self, A=A, b=b, cones=cones)


def by_entry(matrix: Matrix, by_column: Any) -> Any:
    return by_column.repeat(matrix.indptr[1:] - matrix.indptr[:-1])


def column_of_each_entry(matrix: Matrix) -> Ints:
    return np.asarray(by_entry(matrix, np.arange(matrix.shape[1])))


def scaled(matrix: Matrix, rows: Floats, columns: Floats) -> Matrix:
    entries = matrix.data * rows[matrix.indices] * by_entry(matrix, columns)
    return with_entries(matrix, entries)


def with_entries(matrix: Matrix, entries: Floats) -> Matrix:
    """The same pattern. A small program would spend most of its time in SciPy's constructor."""
    other = object.__new__(type(matrix))
    vars(other).update(vars(matrix))
    # SciPy sorts indices in place, so they cannot be shared.
    other.data, other.indices, other.indptr = entries, matrix.indices.copy(), matrix.indptr.copy()
    return other


def with_diagonal_added(matrix: Matrix, diagonal: Floats) -> Matrix:
    places = np.flatnonzero(matrix.indices == column_of_each_entry(matrix))
    if np.count_nonzero(diagonal[matrix.indices[places]]) != np.count_nonzero(diagonal):
        return matrix + sp.diags_array(diagonal, format="csc")
    entries = matrix.data.copy()
    entries[places] += diagonal[matrix.indices[places]]
    return with_entries(matrix, entries)


def largest_in_rows(matrix: Matrix, columns: Floats) -> Floats:
    """Each row's largest entry, with the columns multiplied by these factors."""
    largest = np.zeros(matrix.shape[0])
    entries = np.abs(matrix.data) * by_entry(matrix, columns)
    np.maximum.at(largest, matrix.indices, entries)
    return largest


def upper_triangle(matrix: Matrix) -> Matrix:
    keep = matrix.indices <= column_of_each_entry(matrix)
    starts = np.concatenate([[0], np.cumsum(keep)])[matrix.indptr]
    triangle = with_entries(matrix, matrix.data[keep])
    triangle.indices, triangle.indptr[:] = matrix.indices[keep], starts
    triangle.sort_indices()
    return triangle

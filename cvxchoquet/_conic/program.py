"""The standard form that every solve is compiled to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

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

    def split(self, values: Floats) -> list[Floats]:
        """The values of each variable."""
        return np.split(values, np.flatnonzero(np.diff(self.variable)) + 1)

    def largest(self, values: Floats) -> Floats:
        """For each column, the largest value of its variable."""
        largest = np.zeros(self.variable[-1] + 1)
        np.maximum.at(largest, self.variable, values)
        return largest[self.variable]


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

    @cached_property
    def magnitudes(self) -> Matrix:
        return abs(self.A)

    @cached_property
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

    def rise(self, start: Floats, end: Floats) -> float:
        return float((end - start) @ self.gradient((start + end) / 2))

    def times(self, factor: float) -> "ConicProgram":
        """With the objective multiplied."""
        return replace(self, P=factor * self.P, c=factor * self.c) if factor != 1 else self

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

    def with_inequalities(self, matrix: Matrix, least: Floats | float = 0.0) -> "ConicProgram":
        """With ``matrix @ x >= least``, as the last linear rows."""
        at, count = self.cones.linear, matrix.shape[0]
        A = sp.vstack([self.A[:at], -matrix, self.A[at:]], "csc")
        cones = replace(self.cones, nonneg=self.cones.nonneg + count)
        return replace(self, A=A, b=np.insert(self.b, at, np.zeros(count) - least), cones=cones)

    def where(self, matrix: Matrix, values: Floats) -> "ConicProgram":
        """With the further equalities ``matrix @ x == values``, which come first."""
        cones = replace(self.cones, zero=self.cones.zero + values.size)
        A, b = sp.vstack([matrix, self.A], "csc"), np.concatenate([values, self.b])
        return replace(self, A=A, b=b, cones=cones)


def column_of_each_entry(matrix: Matrix) -> Ints:
    return np.arange(matrix.shape[1]).repeat(np.diff(matrix.indptr))


def scaled(matrix: Matrix, rows: Floats, columns: Floats) -> Matrix:
    entries = matrix.data * rows[matrix.indices] * columns.repeat(np.diff(matrix.indptr))
    return sp.csc_array((entries, matrix.indices, matrix.indptr), matrix.shape, copy=True)


def largest_in_rows(matrix: Matrix, columns: Floats) -> Floats:
    """Each row's largest entry, with the columns multiplied by these factors."""
    largest = np.zeros(matrix.shape[0])
    entries = np.abs(matrix.data) * columns.repeat(np.diff(matrix.indptr))
    np.maximum.at(largest, matrix.indices, entries)
    return largest

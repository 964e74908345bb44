"""The conic standard form to which every problem is compiled, as NumPy and SciPy arrays.

    minimize    x'Px / 2 + c'x
    subject to  s = b - Ax  in  K

K is a product of cones, s is the slack, and the duals z lie in the dual cone of K. A column is an
entry of x, and a row is an entry of s. All matrices are in CSC format.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxchoquet._input.types import Bools, Floats, Ints, Matrix

# Two magnitudes are on the same scale if their ratio is at most this.
SAME_SCALE_RATIO = 1e3
# The smallest number of values that can form a bulk; see `has_bulk`.
MIN_BULK_SIZE = 4


@dataclass(frozen=True, eq=False)
class Cones:
    """The product cone K. Its rows are in the order of the attributes.

    Attributes
    ----------
    zero, nonneg
        The numbers of linear equalities and inequalities.
    second_order
        The length of each second-order cone. It is stored in rotated form, as ``p * q >= |w|^2``
        for the rows (p, q, w). Squares and powers compile to this form, and in it a tiny p is not
        rounded away beside a q of 1.
    semidefinite
        The side of each semidefinite matrix, whose rows are its lower triangle.
    exponential
        The number of exponential cones, ``y * exp(x / y) <= z``.
    power
        The exponent a of each power cone, ``x^a * y^(1 - a) >= |z|``.
    """

    zero: int
    nonneg: int
    second_order: Ints = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    semidefinite: Ints = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    exponential: int = 0
    power: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def linear(self) -> int:
        return self.zero + self.nonneg

    @property
    def inequalities(self) -> slice:
        return slice(self.zero, self.linear)

    @property
    def is_polyhedral(self) -> bool:
        return self.lengths.size == self.linear

    @cached_property
    def lengths(self) -> Ints:
        """The number of rows of each cone, where a linear row is a cone of its own."""
        triangles = self.semidefinite * (self.semidefinite + 1) // 2
        triples = np.full(self.exponential + self.power.size, 3)
        return np.concatenate([np.ones(self.linear, int), self.second_order, triangles, triples])

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def nonlinear_starts(self) -> list[Ints]:
        """The first rows of the second-order, semidefinite, exponential and power cones."""
        counts = [self.second_order.size, self.semidefinite.size, self.exponential]
        return np.split(self.starts[self.linear :], np.cumsum(counts))

    def sum(self, values: Floats) -> Floats:
        """For each row, the sum of the values over the rows of its cone."""
        if self.is_polyhedral:
            return values
        return np.repeat(np.add.reduceat(values, self.starts), self.lengths)

    def with_equalities(self, rows: Bools) -> "Cones":
        """The cones after these rows become equalities. They must include the present ones."""
        kept = [~rows[starts] for starts in self.nonlinear_starts]
        return Cones(
            int(rows.sum()),
            int((~rows[: self.linear]).sum()),
            self.second_order[kept[0]],
            self.semidefinite[kept[1]],
            int(kept[2].sum()),
            self.power[kept[3]],
        )

    def rotation(self, factor: float) -> Matrix:
        """The symmetric matrix that maps (a, b) to ``factor * (a + b, a - b)``.

        It acts on the first two rows of each second-order cone, and leaves all other rows
        unchanged. A factor of 1 converts a slack to the rotated form, and 1/2 converts it back.
        """
        first, diagonal = self.nonlinear_starts[0], np.ones(self.lengths.sum())
        beside = np.zeros(diagonal.size - 1)
        diagonal[first], diagonal[first + 1], beside[first] = factor, -factor, factor
        return sp.diags_array([beside, diagonal, beside], offsets=[-1, 0, 1], format="csc")

    def cone_preserving_logs(self, logs: Floats) -> Floats:
        """Adjust the logarithms of row scale factors so that scaling maps each cone onto itself.

        The rows w of a second-order cone get the geometric mean of the factors of p and q, and
        likewise for power cones and off-diagonal semidefinite entries. In an exponential cone, x
        gets the factor of y. Its z keeps its own, which `Scaling` offsets by shifting x.
        """
        first, second, exponents = np.arange(logs.size), np.arange(logs.size), np.ones(logs.size)
        rotated, triangles, exponential, power = self.nonlinear_starts
        rows = np.arange(self.linear, self.linear + self.second_order.sum())
        start = np.repeat(rotated, self.second_order)
        rows, start = rows[rows > start + 1], start[rows > start + 1]
        first[rows], second[rows], exponents[rows] = start, start + 1, 0.5
        for start, side in zip(triangles, self.semidefinite, strict=True):
            i, j = np.tril_indices(side)
            rows = start + np.arange(i.size)
            first[rows], second[rows], exponents[rows] = rows[i == j][i], rows[i == j][j], 0.5
        first[exponential] = exponential + 1
        first[power + 2], second[power + 2], exponents[power + 2] = power, power + 1, self.power
        return np.asarray(exponents * logs[first] + (1 - exponents) * logs[second])

    def nearby_point(self, slack: Floats) -> Floats:
        """An approximate projection onto K, which is accurate if the cones are well scaled."""
        point = slack.copy()
        point[: self.zero] = 0
        point[self.inequalities] = np.maximum(slack[self.inequalities], 0)
        if self.is_polyhedral:
            return point
        rotated, triangles, exponential, power = self.nonlinear_starts
        with np.errstate(all="ignore"):
            squares = slack**2
            squares[rotated] = squares[rotated + 1] = 0
            p, q = slack[rotated], slack[rotated + 1]
            deficit = (np.sqrt((p - q) ** 2 + 4 * self.sum(squares)[rotated]) - p - q) / 2
            point[[rotated, rotated + 1]] += np.maximum(deficit, 0)

            x, y, z = (slack[exponential + i] for i in range(3))
            y, z = np.maximum(y, np.finfo(float).tiny), np.maximum(z, np.finfo(float).tiny)
            lower = np.maximum(x - y * (np.log(z) - np.log(y)), 0)
            raise_by = np.maximum(y * np.exp(x / y) - z, 0)
            point[exponential] = x - np.where(lower <= raise_by, lower, 0)
            point[exponential + 1] = y
            point[exponential + 2] = z + np.where(lower <= raise_by, 0, raise_by)

        x, y = point[[power, power + 1]] = np.maximum(slack[[power, power + 1]], 0)
        bound = x**self.power * y ** (1 - self.power)
        point[power + 2] = np.clip(slack[power + 2], -bound, bound)
        for start, side in zip(triangles, self.semidefinite, strict=True):
            unpack = psd_unpacking(side)
            rows = slice(start, start + unpack.shape[1])
            lowest = np.linalg.eigvalsh((unpack @ slack[rows]).reshape(side, side))[0]
            point[rows] += max(-lowest, 0) * (unpack.T @ np.eye(side).ravel())
        return point


def psd_unpacking(side: int) -> Matrix:
    """The isometry from the rows of a semidefinite cone to the flattened symmetric matrix."""
    i, j = np.tril_indices(side)
    entries = np.tile(np.where(i == j, 0.5, np.sqrt(0.5)), 2)
    places = np.concatenate([i * side + j, j * side + i]), np.tile(np.arange(i.size), 2)
    return sp.csr_array((entries, places), shape=(side**2, i.size))


class Point(NamedTuple):
    """A primal point x, with an entry for each column, and duals z, with one for each row."""

    x: Floats
    z: Floats


@dataclass(frozen=True, eq=False)
class Columns:
    """Properties of a program's columns, as arrays with an entry for each.

    Attributes
    ----------
    variable
        The index of the CVXPY variable that the column belongs to, in ascending order.
    declared
        Whether that variable is one of the problem's own. The others are auxiliary variables, which
        CVXPY adds for the epigraphs of atoms.
    prescaled
        Whether the column is already scaled to a size of about 1, as those of a `Step` are.
    integer, boolean
        Integrality. A boolean column is also marked as integer.
    """

    variable: Ints
    declared: Bools
    prescaled: Bools
    integer: Bools
    boolean: Bools

    def relaxed(self) -> "Columns":
        """The same columns without integrality."""
        return replace(self, integer=self.integer & False, boolean=self.boolean & False)

    def split(self, values: Floats) -> list[Floats]:
        """Split a vector over the columns into one array for each variable."""
        return np.split(values, np.flatnonzero(np.diff(self.variable)) + 1)

    def largest(self, values: Floats) -> Floats:
        """For each column, the maximum of these non-negative values over its variable."""
        largest = np.zeros(self.variable[-1] + 1)
        np.maximum.at(largest, self.variable, values)
        return largest[self.variable]


@dataclass(frozen=True, eq=False)
class ConicProgram:
    """Minimize ``x @ P @ x / 2 + c @ x`` subject to ``b - A @ x`` lying in the cones."""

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
    def nonlinear_auxiliaries(self) -> Bools:
        """A mask of the auxiliary columns that have an entry in a nonlinear cone."""
        found = np.zeros(self.c.size, dtype=bool)
        if not self.cones.is_polyhedral:
            found[column_of_each_entry(self.A)[self.A.indices >= self.cones.linear]] = True
        return found & ~self.columns.declared

    def slack(self, x: Floats) -> Floats:
        return np.asarray(self.b - self.A @ x)

    def gradient(self, x: Floats) -> Floats:
        return np.asarray(self.P @ x + self.c)

    def objective_change(self, start: Floats, end: Floats) -> float:
        """``f(end) - f(start)``, by the gradient at the midpoint, which avoids cancellation."""
        return float((end - start) @ self.gradient((start + end) / 2))

    def times(self, factor: float) -> "ConicProgram":
        """The program with its objective multiplied by a factor."""
        if factor == 1:
            return self
        return replace(self, P=factor * self.P if self.P.nnz else self.P, c=factor * self.c)

    def centered(self, x: Floats) -> "ConicProgram":
        """The same program with its origin moved to x, up to a constant in the objective."""
        return replace(self, c=self.gradient(x), b=self.slack(x))

    def with_equalities(self, rows: Bools) -> tuple["ConicProgram", Ints]:
        """Turn these rows into equalities, and return the program and its order of rows.

        The mask must include the present equalities, and must not split a cone.
        """
        order = np.argsort(~rows, kind="stable")
        A, cones = sp.csc_array(self.A[order]), self.cones.with_equalities(rows)
        return replace(self, A=A, b=self.b[order], cones=cones), order

    def without_rows(self, rows: Ints) -> "ConicProgram":
        """Replace these linear rows by ones that always hold, so that all indices stay valid."""
        kept = np.ones(self.b.size)
        kept[rows] = 0
        A = scaled(self.A, kept, np.ones(self.c.size))
        A.eliminate_zeros()
        b = np.where(kept, self.b, np.arange(kept.size) >= self.cones.zero)
        return replace(self, A=A, b=b)

    def with_inequalities(self, matrix: Matrix, lower: Floats | float = 0.0) -> "ConicProgram":
        """Add ``matrix @ x >= lower`` after the last linear row."""
        at, count = self.cones.linear, matrix.shape[0]
        A = sp.vstack([self.A[:at], -matrix, self.A[at:]], "csc")
        cones = replace(self.cones, nonneg=self.cones.nonneg + count)
        return replace(self, A=A, b=np.insert(self.b, at, np.zeros(count) - lower), cones=cones)

    def with_leading_equalities(self, matrix: Matrix, values: Floats) -> "ConicProgram":
        """Add ``matrix @ x == values`` before the first row."""
        cones = replace(self.cones, zero=self.cones.zero + values.size)
        A, b = sp.vstack([matrix, self.A], "csc"), np.concatenate([values, self.b])
        return replace(self, A=A, b=b, cones=cones)


def column_of_each_entry(matrix: Matrix) -> Ints:
    """The column index of each stored entry of a CSC matrix."""
    return np.arange(matrix.shape[1]).repeat(np.diff(matrix.indptr))


def scaled(matrix: Matrix, rows: Floats, columns: Floats) -> Matrix:
    """``diag(rows) @ matrix @ diag(columns)``, keeping the CSC matrix's sparsity pattern."""
    entries = matrix.data * rows[matrix.indices] * columns.repeat(np.diff(matrix.indptr))
    return sp.csc_array((entries, matrix.indices, matrix.indptr), matrix.shape, copy=True)


def largest_in_rows(matrix: Matrix, columns: Floats) -> Floats:
    """``max_j |matrix[i, j]| * columns[j]`` for each row i of a CSC matrix."""
    largest = np.zeros(matrix.shape[0])
    entries = np.abs(matrix.data) * columns.repeat(np.diff(matrix.indptr))
    np.maximum.at(largest, matrix.indices, entries)
    return largest


def has_bulk(ordered: Floats) -> bool:
    """Whether at least two thirds of these ascending magnitudes are on the same scale.

    Such a bulk also needs at least `MIN_BULK_SIZE` values. Only if there is one can the values far
    above it be treated as outliers.
    """
    count = max(-(-2 * ordered.size // 3), MIN_BULK_SIZE)
    return bool((ordered[count - 1 :] <= SAME_SCALE_RATIO * ordered[: 1 - count]).any())

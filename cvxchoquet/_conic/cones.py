"""A product of cones, in the order in which CVXPY lays out their rows."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from cvxchoquet._input.types import Bools, Floats, Ints, Matrix


@dataclass(frozen=True, eq=False)
class Cones:
    """Equalities, inequalities, and then the curved cones.

    A second-order cone is held rotated, as ``p * q >= |w|^2`` for its rows (p, q, w). That is how
    squares and powers arise, and it keeps a tiny p apart from a q of 1.

    Attributes
    ----------
    zero, nonneg, exponential
        Counts of cones.
    second_order, semidefinite, power
        Each cone's length, side and exponent.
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
        triangles = self.semidefinite * (self.semidefinite + 1) // 2
        triples = np.full(self.exponential + self.power.size, 3)
        return np.concatenate([np.ones(self.linear, int), self.second_order, triangles, triples])

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def curved_starts(self) -> list[Ints]:
        """The first rows of the second-order, semidefinite, exponential and power cones."""
        counts = [self.second_order.size, self.semidefinite.size, self.exponential]
        return np.split(self.starts[self.linear :], np.cumsum(counts))

    def sum(self, values: Floats) -> Floats:
        """For each row, the sum over its cone."""
        if self.is_polyhedral:
            return values
        return np.repeat(np.add.reduceat(values, self.starts), self.lengths)

    def with_equalities(self, rows: Bools) -> "Cones":
        """The cones with these rows, the equalities among them, as the equalities."""
        kept = [~rows[starts] for starts in self.curved_starts]
        return Cones(
            int(rows.sum()),
            int((~rows[: self.linear]).sum()),
            self.second_order[kept[0]],
            self.semidefinite[kept[1]],
            int(kept[2].sum()),
            self.power[kept[3]],
        )

    def rotation(self, factor: float) -> Matrix:
        """The symmetric map of (a, b) to ``factor * (a + b, a - b)`` in second-order cones."""
        first, diagonal = self.curved_starts[0], np.ones(self.lengths.sum())
        beside = np.zeros(diagonal.size - 1)
        diagonal[first], diagonal[first + 1], beside[first] = factor, -factor, factor
        return sp.diags_array([beside, diagonal, beside], offsets=[-1, 0, 1], format="csc")

    def balanced(self, logs: Floats) -> Floats:
        """Logarithms of row factors near these that map each cone to itself.

        An exponential cone's last row is free at the price of a shift, which `Scaling` makes.
        """
        first, second, shares = np.arange(logs.size), np.arange(logs.size), np.ones(logs.size)
        rotated, triangles, exponential, power = self.curved_starts
        rows = np.arange(self.linear, self.linear + self.second_order.sum())
        start = np.repeat(rotated, self.second_order)
        rows, start = rows[rows > start + 1], start[rows > start + 1]
        first[rows], second[rows], shares[rows] = start, start + 1, 0.5
        for start, side in zip(triangles, self.semidefinite, strict=True):
            i, j = np.tril_indices(side)
            rows = start + np.arange(i.size)
            first[rows], second[rows], shares[rows] = rows[i == j][i], rows[i == j][j], 0.5
        first[exponential] = exponential + 1
        first[power + 2], second[power + 2], shares[power + 2] = power, power + 1, self.power
        return np.asarray(shares * logs[first] + (1 - shares) * logs[second])

    def nearby_point(self, slack: Floats) -> Floats:
        """A point of the cones. It is close to the nearest one if they are well scaled."""
        point = slack.copy()
        point[: self.zero] = 0
        point[self.inequalities] = np.maximum(slack[self.inequalities], 0)
        if self.is_polyhedral:
            return point
        rotated, triangles, exponential, power = self.curved_starts
        with np.errstate(all="ignore"):
            squares = slack**2
            squares[rotated] = squares[rotated + 1] = 0
            p, q = slack[rotated], slack[rotated + 1]
            shortfall = (np.sqrt((p - q) ** 2 + 4 * self.sum(squares)[rotated]) - p - q) / 2
            point[[rotated, rotated + 1]] += np.maximum(shortfall, 0)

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
            unpack = unpacking(side)
            rows = slice(start, start + unpack.shape[1])
            lowest = np.linalg.eigvalsh((unpack @ slack[rows]).reshape(side, side))[0]
            point[rows] += max(-lowest, 0) * (unpack.T @ np.eye(side).ravel())
        return point


def unpacking(side: int) -> Matrix:
    """The isometry from a semidefinite cone's rows to the entries of the symmetric matrix."""
    i, j = np.tril_indices(side)
    entries = np.tile(np.where(i == j, 0.5, np.sqrt(0.5)), 2)
    places = np.concatenate([i * side + j, j * side + i]), np.tile(np.arange(i.size), 2)
    return sp.csr_array((entries, places), shape=(side**2, i.size))

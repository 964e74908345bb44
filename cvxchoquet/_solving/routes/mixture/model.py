"""The atoms, the objective as a function of their weights, and its quadratic model.

The unknowns x are the loss's other variables, which are called free because they have no bounds,
followed by the non-negative weights of the atoms in the working set.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.spatial.distance import pdist

from cvxchoquet._input.types import Floats, Ints, Matrix
from cvxchoquet._modeling.hints import pairwise_root
from cvxchoquet._solving.blas import inner_products, matvec
from cvxchoquet._solving.routes.mixture.structure import Structure

# Pairwise distances are summed over about this many entries at a time, to fit the CPU cache.
_BLOCK_ENTRIES = 2**16
# The weight of the proximal term, relative to each unknown's own curvature.
_PROXIMAL_WEIGHT = 1e-11


class Atoms:
    """All atoms of a table of inputs `columns`, which has the shape (criteria, rows).

    They are numbered with the d criteria first, then the minima of all pairs, and then the maxima.
    `first` and `second` hold the two criteria of each atom.
    """

    def __init__(self, columns: Floats) -> None:
        self._columns, self.d = np.ascontiguousarray(columns), len(columns)
        first, second = np.triu_indices(self.d, 1)
        self.pairs, own = first.size, np.arange(self.d)
        self.first, self.second = np.r_[own, first, first], np.r_[own, second, second]

    def __len__(self) -> int:
        return self.d + 2 * self.pairs

    def opposite(self, atoms: Ints) -> Ints:
        """The maximum of the same pair for a minimum, and vice versa. A criterion is unchanged."""
        return np.where(
            atoms < self.d, atoms, self.d + (atoms - self.d + self.pairs) % (2 * self.pairs)
        )

    def design(self, atoms: Ints) -> Floats:
        """The values of these atoms, in the shape (atoms, rows)."""
        design, columns = np.empty((atoms.size, self._columns.shape[1])), self._columns
        for row, atom in zip(design, atoms.tolist(), strict=True):
            combine = np.minimum if atom < self.d + self.pairs else np.maximum
            combine(columns[self.first[atom]], columns[self.second[atom]], out=row)
        return design

    def masses(self, atoms: Ints) -> Matrix:
        """The Möbius masses of these atoms, in the shape (masses, atoms).

        A maximum has three, since ``max(a, b) = a + b - min(a, b)``.
        """
        places, is_maximum = np.arange(atoms.size), atoms >= self.d + self.pairs
        maxima, own = atoms[is_maximum], np.where(is_maximum, atoms - self.pairs, atoms)
        rows = np.r_[own, self.first[maxima], self.second[maxima]]
        entries = np.r_[np.where(is_maximum, -1.0, 1.0), np.ones(2 * maxima.size)]
        columns = np.r_[places, places[is_maximum], places[is_maximum]]
        return sp.csc_array((entries, (rows, columns)), shape=(self.d + self.pairs, atoms.size))

    def gradient(self, by_mass: Floats) -> Floats:
        """Convert a gradient in the Möbius masses to the gradient in the weights of all atoms."""
        minima = slice(self.d, by_mass.size)
        ends = by_mass[self.first[minima]] + by_mass[self.second[minima]]
        return np.concatenate([by_mass, ends - by_mass[minima]])

    def mass_gradient(self, derivatives: Floats) -> Floats:
        """The gradient of a loss in the masses, given its derivative in each row's prediction.

        For a pair, this is the sum over rows of ``derivative * min(a, b)``. Because
        ``min(a, b) = (a + b - |a - b|) / 2``, all pairs follow from pairwise L1 distances, without
        forming the design.
        """
        own, distances = matvec(self._columns, derivatives), np.zeros(self.pairs)
        for sign in (1, -1):
            rows = np.flatnonzero(sign * derivatives > 0)
            count = 1 + rows.size // max(_BLOCK_ENTRIES // self.d, 256)
            for part in np.array_split(rows, count) if rows.size else ():
                scaled = np.take(self._columns, part, axis=1) * derivatives[part]
                distances += sign * pdist(scaled, "cityblock")
        minima = slice(self.d, self.d + self.pairs)
        ends = own[self.first[minima]] + own[self.second[minima]]
        return np.concatenate([own, (ends - distances) / 2])

    def steepest(self, reduced_costs: Floats, count: int, below: float) -> Ints:
        """Up to `count` atoms with the lowest reduced costs, all of them under `below`.

        Each criterion has a quota, because its atoms are strongly correlated, and the first few
        give most of the decrease that all would.
        """
        found = np.flatnonzero(reduced_costs < below)
        found = found[np.argsort(reduced_costs[found], kind="stable")[: 20 * count]]
        quota = [1 + 3 * count // self.d] * self.d
        chosen: list[int] = []
        ends = zip(
            found.tolist(), self.first[found].tolist(), self.second[found].tolist(), strict=True
        )
        for atom, first, second in ends:
            if quota[first] > 0 and quota[second] > 0 and len(chosen) < count:
                chosen.append(atom)
                quota[first] -= 1
                quota[second] -= 1
        return np.array(chosen, dtype=np.int64)


class Iterate(NamedTuple):
    """A mixture. `x` holds the free unknowns and then the weights of `atoms`, which ascend."""

    atoms: Ints
    x: Floats

    def on(self, atoms: Ints) -> Floats:
        """The vector x for another list of atoms, in any order. New atoms get a weight of 0."""
        free, weights = self.x.size - self.atoms.size, np.zeros(atoms.size)
        _, mine, theirs = np.intersect1d(self.atoms, atoms, return_indices=True)
        weights[theirs] = self.x[free + mine]
        return np.concatenate([self.x[:free], weights])

    @property
    def weights(self) -> Floats:
        return self.x[self.x.size - self.atoms.size :]


def iterate_of(atoms: Ints, x: Floats) -> Iterate:
    """A `Iterate` of the atoms that have a positive weight in x."""
    free = x.size - atoms.size
    kept = np.flatnonzero(x[free:] > 0)
    kept = kept[np.argsort(atoms[kept])]
    return Iterate(atoms[kept], np.r_[x[:free], x[free + kept]])


class Objective:
    """The loss, the ridge and the lasso as functions of a mixture, divided by the loss's scale.

    `free` is the number of free unknowns, and `costs` the lasso's linear cost of each atom.
    """

    def __init__(self, structure: Structure) -> None:
        self.structure, self.atoms = structure, Atoms(structure.inputs)
        self.free, self.scale = structure.others.size, structure.loss.scale
        self._root = sp.csc_array((1, structure.basis.size))
        if structure.ridge:
            weight = np.sqrt(2 * structure.ridge / self.scale)
            self._root = sp.csc_array(weight * pairwise_root(structure.basis))
        self._image = sp.csc_array(structure.image_rows)
        self.costs = np.r_[np.zeros(self.atoms.d), structure.lasso, structure.lasso] / self.scale

    def masses(self, point: Iterate) -> Floats:
        return np.asarray(self.atoms.masses(point.atoms) @ point.weights)

    def predictions(self, point: Iterate) -> Floats:
        found = (
            point.x[: self.free] @ self.structure.other_columns + self.structure.loss.rows.constant
        )
        for part in np.array_split(np.arange(point.atoms.size), 1 + point.atoms.size // 64):
            found = found + matvec(
                self.atoms.design(point.atoms[part]), point.weights[part], transposed=True
            )
        return np.asarray(found)

    def expansion(self, predictions: Floats) -> tuple[float, Floats, Floats]:
        """The loss, and each row's first and second derivative, at these predictions."""
        value, first, second = self.structure.loss.at(predictions, slice(None))
        return (
            value / self.scale,
            first / self.scale,
            np.broadcast_to(second / self.scale, first.shape),
        )

    def penalties(self, point: Iterate) -> float:
        rooted = self._root @ self.masses(point)
        return float(rooted @ rooted / 2 + self.costs[point.atoms] @ point.weights)

    def ridge_rows(self, atoms: Ints) -> Matrix:
        """The matrix R for which the ridge is ``|R @ weights|^2 / 2``."""
        return self._root @ self.atoms.masses(atoms)

    def image(self, atoms: Ints) -> Matrix:
        """The matrix that maps x to the free unknowns, followed by the capacity's image."""
        own = self._image @ self.atoms.masses(atoms)
        return sp.block_diag([sp.eye_array(self.free), own], "csr") if self.free else own.tocsr()

    def reduced_costs(
        self, point: Iterate, derivatives: Floats, image_duals: Floats
    ) -> tuple[Floats, Floats]:
        """The gradient of the Lagrangian in the free unknowns, and in the weights of all atoms.

        `derivatives` are those of the loss in each row. `image_duals` has an entry for each row of
        `image`.
        """
        by_mass = self.atoms.mass_gradient(derivatives) + self._root.T @ (
            self._root @ self.masses(point)
        )
        others = self.structure.other_columns @ derivatives + image_duals[: self.free]
        return others, self.atoms.gradient(
            by_mass + self._image.T @ image_duals[self.free :]
        ) + self.costs

    def image_gradient(self, image_duals: Floats) -> Floats:
        """The gradient of ``image_duals @ image @ x`` in the weights of all atoms."""
        return self.atoms.gradient(self._image.T @ image_duals[self.free :])


class Model:
    """The quadratic model ``x @ gram @ x / 2 + linear @ x`` of the objective around a point.

    It covers the working set `atoms`, and is updated as atoms enter and leave. The design is stored
    with each row of data multiplied by the square root of its curvature.
    """

    def __init__(self, objective: Objective, center: Iterate, predictions: Floats) -> None:
        self.objective, self.center = objective, center
        _, self._derivatives, curvatures = objective.expansion(predictions)
        self._roots = np.sqrt(curvatures)
        self._derivatives = self._derivatives - curvatures * (
            predictions - objective.structure.loss.rows.constant
        )
        columns = objective.structure.other_columns
        self.atoms: Ints = np.zeros(0, dtype=np.int64)
        self._design, self.linear = columns * self._roots, columns @ self._derivatives
        self.gram = self._design @ self._design.T
        self.extend(center.atoms)

    def extend(self, atoms: Ints) -> None:
        """Add these atoms to the working set."""
        objective, new = self.objective, np.setdiff1d(atoms, self.atoms)
        old, size = self.linear.size, self.linear.size + new.size
        design = objective.atoms.design(new)
        self.linear = np.r_[self.linear, matvec(design, self._derivatives) + objective.costs[new]]
        design *= self._roots
        gram = np.empty((size, size))
        gram[:old, :old], gram[old:, old:] = self.gram, inner_products(design)
        gram[old:, :old] = inner_products(design, self._design[:old])
        self.atoms = np.r_[self.atoms, new]
        if objective.structure.ridge:
            ridge = objective.ridge_rows(new).T @ objective.ridge_rows(self.atoms)
            gram[old:, objective.free :] += ridge.toarray()
        gram[:old, old:], self.gram = gram[old:, :old].T, gram
        if size > len(self._design):  # leave room to grow, as copying the design is expensive
            self._design = np.resize(self._design, (size + size // 4, design.shape[1]))
        self._design[old:size] = design

    def restrict(self, atoms: Ints) -> None:
        """Make these atoms the working set. The last unknowns fill the places of removed ones."""
        is_kept = np.r_[np.ones(self.objective.free, bool), np.isin(self.atoms, atoms)]
        size = int(is_kept.sum())
        order, holes = np.arange(size), np.flatnonzero(~is_kept[:size])
        order[holes] = size + np.flatnonzero(is_kept[size:])
        self._design[holes] = self._design[order[holes]]
        self.atoms = self.atoms[order[self.objective.free :] - self.objective.free]
        self.gram, self.linear = self.gram[np.ix_(order, order)], self.linear[order]
        self.extend(atoms)

    def derivatives_at(self, x: Floats) -> Floats:
        """The model's derivative in each row's prediction, at x."""
        return np.asarray(
            self._derivatives + self._roots * matvec(self._design[: x.size], x, transposed=True)
        )

    def proximal(self, center: Floats) -> tuple[Floats, Floats]:
        """`gram` and `linear` with a small proximal term, which makes the minimizer unique."""
        diagonal = np.diagonal(self.gram)
        weights = _PROXIMAL_WEIGHT * np.maximum(
            diagonal, diagonal.max(initial=0) * _PROXIMAL_WEIGHT or 1
        )
        gram = self.gram.copy()
        gram.ravel()[:: len(gram) + 1] += weights
        return gram, self.linear - weights * center


def positive_minimum(gram: Floats, linear: Floats, free: int) -> Floats:
    """Approximately minimize ``x @ gram @ x / 2 + linear @ x`` subject to ``x[free:] >= 0``.

    Negative entries are fixed at 0 and the others solved for again, until none is negative. A fixed
    entry is never released, so the result is feasible but may not be optimal. One Cholesky
    factorization serves all rounds, and `gram` may be overwritten.
    """
    factor = scipy.linalg.cholesky(gram, lower=True, overwrite_a=True, check_finite=False)

    def solved(right: Floats, transposed: bool = False) -> Floats:
        options = {"lower": True, "trans": int(transposed), "check_finite": False}
        return np.asarray(scipy.linalg.solve_triangular(factor, right, **options))

    whitened = projected = solved(-linear)
    dropped, normals = np.zeros(0, dtype=np.int64), np.zeros((0, linear.size))
    while True:
        x = solved(projected, transposed=True)
        x[dropped] = 0
        new = free + np.flatnonzero(x[free:] < 0)
        if not new.size:
            return x
        units = np.zeros((linear.size, new.size))
        units[new, np.arange(new.size)] = 1
        dropped, normals = np.r_[dropped, new], np.vstack([normals, solved(units).T])
        shares = scipy.linalg.cho_solve(
            scipy.linalg.cho_factor(inner_products(normals)), matvec(normals, whitened)
        )
        projected = whitened - matvec(normals, shares, transposed=True)

"""A capacity as named criteria, a basis and a vector of coefficients.

`Coordinates` applies linear maps to coefficients of any type. `NumericCoordinates` holds numbers,
and `_modeling.variable.SymbolicCoordinates` holds a CVXPY expression.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp
from scipy.special import entr

from cvxchoquet._capacity.basis import Basis, basis_for, basis_on
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.limits import MAX_LATTICE_CRITERIA
from cvxchoquet._capacity.operators import Gains, Integrals, Operator
from cvxchoquet._capacity.subsets import Subsets
from cvxchoquet._input.arguments import listing, refuse_duplicates
from cvxchoquet._input.types import Bools, Floats, Ints, Matrix

# The most pairs of subsets that `ridge_products` compares in one sparse product.
_MAX_CHUNK_ENTRIES = 2**22

Stored = TypeVar("Stored", bound="Coordinates")


@dataclass(frozen=True, eq=False)
class Coordinates(ABC):
    """Coefficients in a basis. Subclasses define how a linear map is applied to them."""

    criteria: Criteria
    basis: Basis
    coefficients: Any

    @abstractmethod
    def dot(self, row: Floats) -> Any:
        """The scalar ``row @ coefficients``."""

    @abstractmethod
    def of_masses(self, blocks: Iterable[Matrix], shape: tuple[int, ...]) -> Any:
        """``vstack(blocks) @ masses``, reshaped to `shape`."""

    @abstractmethod
    def apply(self, operator: Operator, shape: tuple[int, ...]) -> Any:
        """``operator.matrix() @ coefficients``, reshaped to `shape`."""

    def by_criterion(self, values: Any) -> Any:
        """Attach the criteria's names to a result. Numbers are returned unchanged.

        Every axis of the result must run over the criteria. The total gets the names too, because
        it is multiplied by labelled shares, as in ``mu.shapley() >= mu.total * shares``.
        """
        return values

    def total(self) -> Any:
        return self.dot(self.basis.total_row)

    def integral(self, inputs: Floats) -> Any:
        """The Choquet integral of validated inputs of shape (..., d), which are not copied."""
        rows = inputs.reshape(-1, self.basis.d)
        return self.apply(Integrals(self.basis, rows), inputs.shape[:-1])

    def distribute_masses(self, shares: Floats) -> Any:
        """For each criterion i, ``sum_{S containing i} shares[S] m(S)``."""
        rows = (sp.diags_array(shares) @ self.basis.subsets.incidence).T
        return self.of_masses([rows], (self.basis.d,))

    def masses_where(self, keep: Bools) -> Any:
        """The masses of the subsets that the boolean vector `keep` selects."""
        selection = sp.eye_array(keep.size, format="csr")[np.flatnonzero(keep)]
        return self.of_masses([selection], (selection.shape[0],))


@dataclass(frozen=True, eq=False)
class NumericCoordinates(Coordinates):
    """Coordinates whose coefficients are a NumPy vector."""

    coefficients: Floats

    @cached_property
    def masses(self) -> Floats:
        return self.basis.masses(self.coefficients)

    def masses_on(self, subsets: Subsets) -> tuple[Floats, Floats]:
        """The masses of the subsets of another family, and the masses of those that it omits."""
        indices = subsets.places_in(self.basis.subsets)
        return np.append(self.masses, 0)[indices], np.delete(self.masses, indices[indices >= 0])

    def dot(self, row: Floats) -> float:
        return float(row @ self.coefficients)

    def of_masses(self, blocks: Iterable[Matrix], shape: tuple[int, ...]) -> Any:
        return in_shape(np.concatenate([block @ self.masses for block in blocks]), shape)

    def apply(self, operator: Operator, shape: tuple[int, ...]) -> Any:
        return in_shape(operator.apply(self.coefficients), shape)

    def distribute_masses(self, shares: Floats) -> Any:
        subsets = self.basis.subsets
        return np.bincount(subsets.incidence.indices, (shares * self.masses).repeat(subsets.sizes))

    def ridge(self) -> float:
        """The sum of the d squared gains along a sort order, averaged over the d! orders."""
        if self.basis.k > 2 and self.basis.d <= MAX_LATTICE_CRITERIA:
            gains = Gains(self.basis, "The ridge", "")
            return float(gains.probabilities() @ gains.apply(self.coefficients) ** 2)
        return float(self.masses @ self.ridge_products(self.basis))

    def gain_entropy(self) -> float:
        """The Shannon entropy of the d gains along a sort order, averaged over the d! orders."""
        if self.basis.k == 1:
            return float(entr(np.maximum(self.coefficients, 0)).sum())
        gains = Gains(self.basis, "The entropy", "variance() has no such limit.")
        return float(gains.probabilities() @ entr(np.maximum(gains.apply(self.coefficients), 0)))

    def sugeno(self, inputs: Floats) -> Floats:
        """The Sugeno integral ``max_i min(x_i, mu({j: x_j >= x_i}))`` over the last axis.

        Each value is computed as the Choquet integral of the subset's indicator vector.
        """
        candidates = [
            np.minimum(threshold, self.integral(1.0 * (inputs >= threshold[..., None])))
            for threshold in np.moveaxis(inputs, -1, 0)
        ]
        return np.asarray(np.max(candidates, axis=0))

    def ridge_products(self, basis: Basis) -> Floats:
        """For each subset S of `basis`, ``sum_T m(T) |S & T| / |S | T|``.

        This is the inner product, as the ridge defines it, of this capacity with a unit mass on S.
        """
        own, other = self.basis.subsets, basis.subsets
        used = np.flatnonzero(self.masses)
        products = np.zeros(basis.size)
        for chunk in np.array_split(used, 1 + used.size * basis.size // _MAX_CHUNK_ENTRIES):
            jaccard = (other.incidence @ own.incidence[chunk].T).tocoo()
            jaccard.data /= other.sizes[jaccard.row] + own.sizes[chunk][jaccard.col] - jaccard.data
            products += jaccard.tocsr() @ self.masses[chunk]
        return products


def in_shape(array: Floats, shape: tuple[int, ...]) -> Any:
    """The array reshaped, or a Python float if the shape is ()."""
    return array.reshape(shape) if shape else array.item()


def grouped(own: Stored, groups: Any) -> Stored:
    """The capacity on a partition of the criteria, in which each group is one criterion.

    The mass of a subset S is added to the mass of the set of all groups that intersect S.
    """
    group_of, subsets = group_indices(own.criteria, groups), own.basis.subsets
    if subsets.is_complete:
        basis = basis_for(len(groups), min(subsets.k, len(groups)))
    else:
        images = {tuple(sorted(set(group_of[list(subset)].tolist()))) for subset in subsets}
        basis = basis_on(len(groups), [image for image in images if len(image) > 1])
    targets = []
    for members in subsets.members.values():
        reached = np.sort(group_of[members], axis=1)
        is_new = np.diff(reached, axis=1, prepend=-1) > 0
        sizes, indices = is_new.sum(axis=1), np.empty(len(members), np.int64)
        for size in np.unique(sizes).tolist():
            rows = sizes == size
            indices[rows] = basis.subsets.index(reached[rows][is_new[rows]].reshape(-1, size))
        targets.append(indices)
    entries = np.ones(own.basis.size), (np.concatenate(targets), np.arange(own.basis.size))
    matrix = sp.csr_array(entries, shape=(basis.size, own.basis.size))
    if basis.k == basis.d:  # its coefficients are values, in binary order
        matrix = (basis.subsets.inclusion().T @ matrix).tocsr()[np.argsort(basis.subsets.masks)]
    coefficients = own.of_masses([matrix], (basis.size,))
    return replace(own, criteria=Criteria(list(groups)), basis=basis, coefficients=coefficients)


def group_indices(criteria: Criteria, groups: Any) -> Ints:
    """For each criterion, the index of its group. It checks that the groups form a partition."""
    if not isinstance(groups, Mapping):
        raise TypeError(
            'groups must map names to criteria, as in {"cost": ["price", "fuel"], ...}; '
            f"got {type(groups).__name__}."
        )
    members = [criteria.subset(group) for group in groups.values()]
    if empty := [name for name, group in zip(groups, members, strict=True) if not group]:
        raise ValueError(f"The group {listing(empty)} is empty.")
    refuse_duplicates((criteria.names[i] for group in members for i in group), "criteria in groups")
    group_of = np.full(len(criteria), -1)
    for index, group in enumerate(members):
        group_of[group] = index
    if missing := [criteria.names[i] for i in np.flatnonzero(group_of < 0)]:
        raise ValueError(
            f"No group holds {listing(missing)}. A criterion may be a group of its own."
        )
    return group_of

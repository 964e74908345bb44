"""A capacity as the rest of the package sees it: coefficients in a basis."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import entr

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.limits import MAX_LATTICE_CRITERIA
from cvxchoquet._capacity.operators import Gains, Integrals, Operator
from cvxchoquet._capacity.subsets import Subsets
from cvxchoquet._input.types import Bools, Floats, Matrix


@dataclass(frozen=True, eq=False)
class Coordinates(ABC):
    """Subclasses say how a linear map is applied to their kind of coefficients."""

    criteria: Criteria
    basis: Basis
    coefficients: Any

    @abstractmethod
    def dot(self, row: Floats) -> Any:
        """One row times the coefficients."""

    @abstractmethod
    def of_masses(self, blocks: Iterable[Matrix], shape: tuple[int, ...]) -> Any:
        """Stacked blocks of rows times the Möbius masses, in the given shape."""

    @abstractmethod
    def apply(self, operator: Operator, shape: tuple[int, ...]) -> Any:
        """An operator applied to the coefficients, in the given shape."""

    def by_criterion(self, values: Any) -> Any:
        """A result whose axes run over the criteria, or the total, which bounds are shares of."""
        return values

    def total(self) -> Any:
        return self.dot(self.basis.total_row)

    def integral(self, inputs: Floats) -> Any:
        """The integral of checked inputs, which are kept without a copy."""
        rows = inputs.reshape(-1, self.basis.d)
        return self.apply(Integrals(self.basis, rows), inputs.shape[:-1])

    def shared_out(self, shares: Floats) -> Any:
        """For each criterion, the sum of these shares of its subsets' masses."""
        rows = (sp.diags_array(shares) @ self.basis.subsets.incidence).T
        return self.of_masses([rows], (self.basis.d,))

    def masses_where(self, keep: Bools) -> Any:
        selection = sp.eye_array(keep.size, format="csr")[np.flatnonzero(keep)]
        return self.of_masses([selection], (selection.shape[0],))


@dataclass(frozen=True, eq=False)
class NumericCoordinates(Coordinates):
    coefficients: Floats

    @cached_property
    def masses(self) -> Floats:
        return self.basis.masses(self.coefficients)

    def masses_on(self, subsets: Subsets) -> tuple[Floats, Floats]:
        """The masses in the order of another family, and those for which that has no place."""
        places = subsets.places_in(self.basis.subsets)
        return np.append(self.masses, 0)[places], np.delete(self.masses, places[places >= 0])

    def dot(self, row: Floats) -> float:
        return float(row @ self.coefficients)

    def of_masses(self, blocks: Iterable[Matrix], shape: tuple[int, ...]) -> Any:
        return in_shape(np.concatenate([block @ self.masses for block in blocks]), shape)

    def apply(self, operator: Operator, shape: tuple[int, ...]) -> Any:
        return in_shape(operator.apply(self.coefficients), shape)

    def shared_out(self, shares: Floats) -> Any:
        subsets = self.basis.subsets
        return np.bincount(subsets.incidence.indices, (shares * self.masses).repeat(subsets.sizes))

    def ridge(self) -> float:
        if self.basis.k > 2 and self.basis.d <= MAX_LATTICE_CRITERIA:
            gains = Gains(self.basis, "The ridge", "")
            return float(gains.chances() @ gains.apply(self.coefficients) ** 2)
        return float(self.masses @ self.ridge_products(self.basis))

    def gain_entropy(self) -> float:
        """The mean over the sort orders of the entropy of the gains."""
        if self.basis.k == 1:
            return float(entr(np.maximum(self.coefficients, 0)).sum())
        gains = Gains(self.basis, "The entropy", "variance() has no such limit.")
        return float(gains.chances() @ entr(np.maximum(gains.apply(self.coefficients), 0)))

    def sugeno(self, inputs: Floats) -> Floats:
        candidates = [
            np.minimum(level, self.integral(1.0 * (inputs >= level[..., None])))
            for level in np.moveaxis(inputs, -1, 0)
        ]
        return np.asarray(np.max(candidates, axis=0))

    def ridge_products(self, basis: Basis) -> Floats:
        """The ridge's inner product of this capacity with each unit mass of `basis`."""
        mine, theirs = self.basis.subsets, basis.subsets
        used = np.flatnonzero(self.masses)
        products = np.zeros(basis.size)
        for chunk in np.array_split(used, 1 + used.size * basis.size // 2**22):
            shared = (theirs.incidence @ mine.incidence[chunk].T).tocoo()
            shared.data /= theirs.sizes[shared.row] + mine.sizes[chunk][shared.col] - shared.data
            products += shared.tocsr() @ self.masses[chunk]
        return products


def in_shape(array: Floats, shape: tuple[int, ...]) -> Any:
    """A plain float if the shape is ()."""
    return array.reshape(shape) if shape else array.item()

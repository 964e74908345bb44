"""A capacity as named criteria, a basis and a vector of coefficients.

`Coordinates` applies linear maps to coefficients of any type. `NumericCoordinates` holds numbers,
and `_modeling.variable.SymbolicCoordinates` holds a CVXPY expression.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.special import entr

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.limits import MAX_LATTICE_CRITERIA
from cvxchoquet._capacity.operators import Gains, Integrals, Operator, row_blocks
from cvxchoquet._capacity.subsets import Subsets
from cvxchoquet._input.types import Bools, Floats, Ints, Matrix

# The most pairs of subsets that `ridge_products` compares in one sparse product.
_MAX_CHUNK_ENTRIES = 2**22
# In an order between two known capacities, a value may be this much too large, relative to the
# largest coefficient. Totals that are equal by construction then do not decide the result.
_ORDER_RTOL = 1e-10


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

    @abstractmethod
    def non_negative(self, values: Any, like: "Coordinates") -> Any:
        """That no value is negative: a constraint, or a bool that allows for rounding in `like`."""

    def by_criterion(self, values: Any) -> Any:
        """Attach the criteria's names to a result. Numbers are returned unchanged.

        Every axis of the result must run over the criteria. The total gets the names too, because
        it is multiplied by labelled shares, as in ``mu.shapley() >= mu.total * shares``.
        """
        return values

    def plus(self, other: "Coordinates") -> Self:
        """The sum with a capacity that has the same criteria and basis."""
        return replace(self, coefficients=self.coefficients + other.coefficients)

    def times(self, factor: Any) -> Self:
        return replace(self, coefficients=factor * self.coefficients)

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

    def non_negative(self, values: Floats, like: Coordinates) -> bool:
        return bool(values.min() >= -_ORDER_RTOL * np.abs(like.coefficients).max())

    def chain_gains(self, orders: Ints) -> Floats:
        """For each row of positions, the gain of each criterion at the set of those before it."""
        basis = self.basis
        if basis.k == basis.d:
            values = self.coefficients[np.cumsum(1 << orders, axis=1) - 1]
            return np.asarray(np.diff(values, prepend=0))
        gains = np.empty(orders.shape)
        for rows in row_blocks(len(orders), basis.size, sparse=False):
            # A mass is gained at its last member, whose rank is minus the minimum of minus ranks.
            ranks = np.argsort(orders[rows], axis=1)
            last = -basis.design(-ranks.T.astype(np.float64)).T.astype(np.int64)
            cells = last + basis.d * np.arange(len(ranks))[:, None]
            sums = np.bincount(cells.ravel(), np.tile(self.masses, len(ranks)))
            gains[rows] = sums.reshape(ranks.shape)
        return gains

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

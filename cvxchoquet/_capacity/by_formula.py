"""The methods of `Capacity` for a capacity that is stored as a `Formula`, not as 2^d values."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NoReturn, Self

import numpy as np

from cvxchoquet._capacity.algebra import group_indices, matching_names
from cvxchoquet._capacity.basis import basis_for
from cvxchoquet._capacity.coordinates import NumericCoordinates, in_shape
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.formulas import Formula, OrderedWeights
from cvxchoquet._capacity.limits import MAX_LATTICE_CRITERIA, check_lattice, check_memory
from cvxchoquet._capacity.operators import row_blocks
from cvxchoquet._capacity.reading import stored_basis
from cvxchoquet._capacity.summary import summarize
from cvxchoquet._capacity.vocabulary import SetFunction
from cvxchoquet._errors import TooLargeError
from cvxchoquet._input.arguments import check_count, check_non_negative
from cvxchoquet._input.types import Floats, Ints


class ByFormula(SetFunction[float, Floats, NumericCoordinates]):
    """A mixin that computes values, indices and integrals from a `Formula`.

    Any method that is not overridden here reads `_coordinates`, which raises `TooLargeError`.
    """

    _names: Criteria
    _formula: Formula

    @classmethod
    def of_formula(cls, criteria: Criteria, formula: Formula) -> Self:
        capacity = object.__new__(cls)
        vars(capacity).update(_names=criteria, _formula=formula)
        return capacity

    @property
    def k(self) -> int:
        return self._formula.d

    @property
    def total(self) -> float:
        return float(self._formula.value_of(self._formula.amounts.sum()))

    def __getitem__(self, subset: Hashable | Iterable[Hashable]) -> float:
        amounts = self._formula.amounts[self._names.subset(subset)]
        return float(self._formula.value_of(amounts.sum()))

    def moebius(
        self, *names: Any, min_size: int = 1, max_size: int | None = None, containing: Any = None
    ) -> Any:
        if names and (min_size, max_size, containing) == (1, None, None):
            members = self._members(names)
            return self._formula.differences(members, 0).item() if members.size else 0.0
        if max_size is None and not names:
            self._raise_too_large()
        basis = stored_basis(self.k, 1 if max_size is None else check_count(max_size, "max_size"))
        masses = [self._formula.differences(rows, 0) for rows in basis.subsets.members.values()]
        coefficients = basis.from_masses(np.concatenate(masses))
        truncated = _Masses(NumericCoordinates(self._names, basis, coefficients))
        selection: Any = {"min_size": min_size, "max_size": max_size, "containing": containing}
        return truncated.moebius(*names, **selection)

    def shapley(self, criterion: Hashable = None) -> Any:
        return self._of_criterion(criterion, self._formula.interactions(self._singletons))

    def banzhaf(self, criterion: Hashable = None) -> Any:
        return self._of_criterion(criterion, self._formula.differences(self._singletons, 0.5))

    def interaction(self, *names: Hashable) -> Any:
        if names:
            members = self._members(names)
            if not members.size:
                return self._mean_value()
            return self._formula.interactions(members).item()
        check_memory(self.k**2, "The matrix of interactions", "Ask for one pair at a time.")
        matrix = self._formula.pair_interactions()
        np.fill_diagonal(matrix, 0)
        return matrix

    def banzhaf_interaction(self, *names: Hashable) -> Any:
        if names:
            return self._formula.differences(self._members(names), 0.5).item()
        check_memory(self.k**2, "The matrix of interactions", "Ask for one pair at a time.")
        return self._formula.pair_differences(0.5) * (1 - np.eye(self.k))

    def orness(self) -> float:
        return ((self.k + 1) * self._mean_value() - self.total) / (self.k - 1)

    def veto(self, criterion: Hashable = None) -> Any:
        mean_without = self._mean_value() - self._formula.gain_moments()
        return self._of_criterion(criterion, self.total - self.k / (self.k - 1) * mean_without)

    def favor(self, criterion: Hashable = None) -> Any:
        mean_with = self._mean_value() - self._formula.gain_moments() + self.shapley()
        return self._of_criterion(criterion, (self.k * mean_with - self.total) / (self.k - 1))

    def is_monotone(self, tol: float = 1e-10) -> bool:
        return self._formula.is_monotone(check_non_negative(tol, "tol"))

    def normalized(self) -> Self:
        return self.of_formula(self._names, self._formula.normalized())

    def conjugate(self) -> Self:
        return self.of_formula(self._names, self._formula.conjugate())

    def summary(self) -> str:
        return summarize(self, self.is_monotone())

    @property
    def _coordinates(self) -> NumericCoordinates:  # type: ignore[override]
        self._raise_too_large()

    @property
    def _criteria(self) -> Criteria:
        return self._names

    def _raise_too_large(self) -> NoReturn:
        raise TooLargeError(
            f"This needs the values or masses of all 2^{self.k} subsets, which are not listed past "
            f"{MAX_LATTICE_CRITERIA} criteria. Integrals, indices, and single values and masses "
            "are still available."
        )

    def _integral(self, inputs: Floats) -> Any:
        rows = inputs.reshape(-1, self.k)
        result = np.empty(len(rows))
        for block in row_blocks(len(rows), self.k, sparse=False):
            sorted_inputs, values = self._sorted_chain(rows[block])
            result[block] = np.sum(values * -np.diff(sorted_inputs, append=0), axis=-1)
        return in_shape(result, inputs.shape[:-1])

    def _plus(self, other: SetFunction[Any, Any, Any]) -> Any:
        own, theirs = self._formula, formula_of(other)
        if not (isinstance(own, OrderedWeights) and isinstance(theirs, OrderedWeights)):
            self._raise_too_large()
        matching_names(other.criteria, self.criteria, "The other capacity")
        return self.of_formula(self._names, OrderedWeights(own.numbers + theirs.numbers))

    def _times(self, factor: float) -> Self:
        if not isinstance(self._formula, OrderedWeights):
            self._raise_too_large()
        return self.of_formula(self._names, OrderedWeights(factor * self._formula.numbers))

    def _sugeno(self, inputs: Floats) -> Floats:
        return np.asarray(np.minimum(*self._sorted_chain(inputs)).max(axis=-1))

    def _grouped(self, groups: Mapping[Hashable, Any]) -> NumericCoordinates:
        group_of = group_indices(self._names, groups)
        check_lattice(len(groups), "Grouping this capacity", "Use fewer groups.")
        sums = np.zeros(1)
        for amount in np.bincount(group_of, self._formula.amounts):
            sums = np.concatenate([sums, sums + amount])
        basis, values = basis_for(len(groups), len(groups)), self._formula.value_of(sums[1:])
        return NumericCoordinates(Criteria(list(groups)), basis, values)

    def _chain_gains(self, orders: Ints) -> Floats:
        return np.diff(self._chain_values(orders), prepend=0)

    def _has_complements(self, sign: int, tol: float) -> bool:
        return bool((sign * self._formula.second_differences()).max() > tol)

    def _ridge(self) -> float:
        return self._formula.ridge()

    def _gain_entropy(self) -> float:
        return self._formula.gain_entropy()

    def _renamed(self, criteria: Criteria) -> Self:
        return self.of_formula(criteria, self._formula)

    def _content(self) -> tuple[object, Floats]:
        """The formula's name and its parameters, which identify the capacity."""
        return self._formula.name, self._formula.numbers

    def _sorted_chain(self, inputs: Floats) -> tuple[Floats, Floats]:
        """The inputs in descending order, and for each i the value of the first i criteria.

        Both have the shape of `inputs`, (..., d).
        """
        order = np.argsort(-inputs, axis=-1)
        return np.take_along_axis(inputs, order, axis=-1), self._chain_values(order)

    def _chain_values(self, orders: Ints) -> Floats:
        return self._formula.value_of(np.cumsum(self._formula.amounts[orders], axis=-1))

    def _mean_value(self) -> float:
        """The mean of ``mu(S)`` if the size of S is uniform on 0..d, and S is uniform given that.

        This is the integral over t in [0, 1] of the multilinear extension at (t, ..., t).
        Integration by parts turns it into ``mu(N) - sum(gain_moments)``.
        """
        return self.total - float(self._formula.gain_moments().sum())

    @property
    def _singletons(self) -> Ints:
        return np.arange(self.k)[:, None]

    def _members(self, names: Iterable[Hashable]) -> Ints:
        """One subset as the array of shape (1, size) that a `Formula` takes."""
        return np.array([self._names.subset(names)], dtype=np.int64)

    def _of_criterion(self, criterion: Hashable, indices: Floats) -> Any:
        """One criterion's entry of `indices`, or all of them if `criterion` is None."""
        return indices if criterion is None else float(indices[self._names.position(criterion)])


class _Masses(SetFunction[float, Floats, NumericCoordinates]):
    """A capacity truncated to its masses up to some size, to reuse `SetFunction.moebius`."""

    def __init__(self, coordinates: NumericCoordinates) -> None:
        self._coordinates = coordinates


def formula_of(capacity: SetFunction[Any, Any, Any]) -> Formula | None:
    """The capacity's formula, or None if it is stored as coefficients."""
    return capacity._formula if isinstance(capacity, ByFormula) else None  # noqa: SLF001

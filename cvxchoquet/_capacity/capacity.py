"""`Capacity`, an immutable set function with numeric values, and its conversion to a record."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self, cast

import numpy as np

from cvxchoquet._capacity import formulas
from cvxchoquet._capacity.algebra import grouped
from cvxchoquet._capacity.basis import Basis
from cvxchoquet._capacity.by_formula import ByFormula, formula_of
from cvxchoquet._capacity.convexity import SUBMODULARITY_RTOL, complements
from cvxchoquet._capacity.coordinates import NumericCoordinates, in_shape
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.formulas import FORMULAS, LambdaMeasure, OrderedWeights
from cvxchoquet._capacity.limits import MAX_LATTICE_CRITERIA, check_lattice, check_stored
from cvxchoquet._capacity.reading import (
    ASSUMED_ORDER,
    Names,
    criteria_within,
    read_masses,
    read_per_criterion,
    read_values,
    stored_basis,
)
from cvxchoquet._capacity.stored import CapacityRecord
from cvxchoquet._capacity.summary import summarize
from cvxchoquet._capacity.vocabulary import SetFunction, coordinates_of
from cvxchoquet._input.arguments import check_non_negative, listing
from cvxchoquet._input.names import by_name
from cvxchoquet._input.records import require_size
from cvxchoquet._input.tables import read_rows
from cvxchoquet._input.types import Floats, Ints, Order, Table


class Capacity(SetFunction[float, Floats, NumericCoordinates]):
    """An immutable set function: a value for each subset of the criteria, 0 for the empty one.

    It need not be monotone or normalized. Build one with `from_values`, `from_moebius`,
    `additive`, `owa`, `sugeno_lambda` or `random`, or take it from a fit.

    Capacities can be added, subtracted, and multiplied or divided by a number. Their criteria are
    matched by name. ``mu <= nu`` compares the values of all subsets, up to rounding, and
    ``mu == nu`` tells whether the criteria, subsets and numbers are exactly the same.

    Examples
    --------
    >>> mu = Capacity.from_moebius({"a": 0.25, "b": 0.25, ("a", "b"): 0.5})
    >>> mu["a"], mu.shapley("a"), mu.integral([1.0, 0.5])
    (0.25, 0.5, 0.625)
    """

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("Build a Capacity with Capacity.from_values or Capacity.from_moebius.")

    @classmethod
    def _of(cls, criteria: Criteria, basis: Basis, coefficients: Floats) -> Self:
        capacity = object.__new__(cls)
        coefficients = np.array(coefficients, dtype=np.float64)
        coefficients.flags.writeable = False
        vars(capacity).update(_coordinates=NumericCoordinates(criteria, basis, coefficients))
        return capacity

    @classmethod
    def from_values(cls, values: Table, order: Order | None = None, criteria: Names = None) -> Self:
        """A capacity with k = d, from the value of every subset.

        Parameters
        ----------
        values : array-like or mapping
            2^d numbers that start with 0 for the empty set, the other 2^d - 1 alone,
            or a mapping from every non-empty subset to its value.
        order : {"binary", "cardinality"}
            Required for a vector, since a misordered one is often still a valid capacity.
        criteria : list of names or int, optional
            By default 0..d-1, or the names in the mapping.

        Returns
        -------
        Capacity
        """
        return cls._of(*read_values(values, order, criteria))

    @classmethod
    def from_moebius(
        cls,
        masses: Table,
        criteria: Names = None,
        k: int | None = None,
        *,
        order: Order = ASSUMED_ORDER,
    ) -> Self:
        """A capacity from its Möbius masses.

        Parameters
        ----------
        masses : array-like or mapping
            Masses as `moebius` lists them, with or without a leading 0 for the empty set,
            or a mapping from subsets, in which absent ones have no mass.
        criteria : list of names or int, optional
            By default 0..d-1, or the names in the mapping.
        k : int, optional
            By default the vector's length or the mapping's largest subset decides.
            A vector with neither `criteria` nor `k` covers all subsets.
        order : {"cardinality", "binary"}, default="cardinality"
            A vector in binary order must cover all subsets. If a vector covers all subsets and
            `order` is left out, there is a warning, since it could be in either order.

        Returns
        -------
        Capacity
        """
        return cls._of(*read_masses(masses, criteria, k, order))

    @classmethod
    def additive(cls, weights: Table, criteria: Names = None) -> Self:
        """The capacity whose integral is a weighted sum.

        Parameters
        ----------
        weights : array-like or mapping from names
        criteria : list of names, optional

        Returns
        -------
        Capacity
        """
        names, vector = read_per_criterion(weights, criteria, "weights")
        return cls._of(names, stored_basis(len(names), 1), vector)

    @classmethod
    def owa(cls, weights: Table, criteria: Names = None) -> Self:
        """The capacity whose integral is an ordered weighted average.

        Past 20 criteria it stores only the weights, and refuses what needs all 2^d subsets:
        `values`, `to_dict`, `subsets`, an unrestricted `moebius`, `grouped` with more than
        20 groups, sums with other kinds of capacity, `<=`, and use as a variable's `value` or
        in `distance`.

        Parameters
        ----------
        weights : array-like
            From the largest input to the smallest: (1, 0, 0) is the maximum.
        criteria : list of names, optional

        Returns
        -------
        Capacity
        """
        names, vector = read_per_criterion(weights, criteria, "weights")
        if len(names) > MAX_LATTICE_CRITERIA:
            return cast(Self, FormulaCapacity.of_formula(names, OrderedWeights(vector)))
        return cls._of(names, stored_basis(len(names), None), formulas.owa_values(vector))

    @classmethod
    def sugeno_lambda(cls, densities: Table, criteria: Names = None) -> Self:
        """The normalized Sugeno lambda-measure with the given values on single criteria.

        For disjoint sets, mu(A + B) = mu(A) + mu(B) + lambda mu(A) mu(B).
        Past 20 criteria it stores only the densities, with the limits of `owa` and no arithmetic.

        Parameters
        ----------
        densities : array-like or mapping from names
            Numbers in [0, 1].
        criteria : list of names, optional

        Returns
        -------
        Capacity
        """
        names, vector = read_per_criterion(densities, criteria, "densities")
        if len(names) > MAX_LATTICE_CRITERIA:
            return cast(Self, FormulaCapacity.of_formula(names, LambdaMeasure(vector)))
        return cls._of(names, stored_basis(len(names), None), formulas.sugeno_lambda_values(vector))

    @classmethod
    def random(
        cls,
        criteria: int | Iterable[Hashable],
        k: int | None = None,
        *,
        random_state: int | np.random.Generator | None = None,
    ) -> Self:
        """A random monotone, normalized capacity with interactions of both signs.

        It is meant for examples and tests, and is not uniform over all capacities.

        Parameters
        ----------
        criteria : list of names or int
        k : int, optional
            By default all subsets carry mass.
        random_state : int or numpy.random.Generator, optional

        Returns
        -------
        Capacity
        """
        names = criteria_within(criteria, k, check_stored)
        basis = stored_basis(len(names), k)
        rng = np.random.default_rng(random_state)
        return cls._of(names, basis, formulas.random_coefficients(basis, rng))

    def is_monotone(self, tol: float = 1e-10) -> bool:
        """Whether adding a criterion never lowers a subset's value.

        Parameters
        ----------
        tol : float, default=1e-10
            The largest decrease that counts as rounding, relative to the largest coefficient.

        Returns
        -------
        bool
        """
        allowed = check_non_negative(tol, "tol") * np.abs(self._coefficients).max()
        return bool(self._basis.lowest_gains(self._coefficients).min() >= -allowed)

    def is_submodular(self, tol: float = SUBMODULARITY_RTOL) -> bool:
        """Whether a criterion never adds more to a larger subset. The integral is then convex.

        Parameters
        ----------
        tol : float, default=1e-7
            The largest violation that counts as a solver's error, relative to the largest
            coefficient.

        Returns
        -------
        bool
        """
        return not self._has_complements(1, check_non_negative(tol, "tol"))

    def is_supermodular(self, tol: float = SUBMODULARITY_RTOL) -> bool:
        """Whether a criterion never adds less to a larger subset. The integral is then concave.

        Parameters
        ----------
        tol : float, default=1e-7
            As in `is_submodular`.

        Returns
        -------
        bool
        """
        return not self._has_complements(-1, check_non_negative(tol, "tol"))

    def gradient(self, X: Table) -> Floats:
        """The gradient of the integral in its inputs: the weights with which it sums each row.

        An input's weight is what its criterion adds to the value of those with larger inputs.
        Of equal inputs, the earlier criterion counts as the larger. For a submodular capacity,
        that gives a subgradient.

        Parameters
        ----------
        X : array-like or DataFrame of shape (..., d)

        Returns
        -------
        ndarray of shape (..., d)
            Its last axis is in the order of `criteria`.
        """
        inputs = read_rows(X, self._criteria.names)
        orders = np.argsort(-inputs.reshape(-1, inputs.shape[-1]), axis=1, kind="stable")
        weights = np.empty(orders.shape)
        np.put_along_axis(weights, orders, self._chain_gains(orders), axis=1)
        return weights.reshape(inputs.shape)

    def normalized(self) -> Self:
        """The capacity divided by its `total`, which must be positive.

        Returns
        -------
        Capacity
        """
        if self.total <= 1e-14 * np.abs(self._coefficients).max():
            raise ValueError(f"Cannot normalize a capacity whose total is {self.total:.3g}.")
        return self._of(self._criteria, self._basis, self._coefficients / self.total)

    def renamed(self, criteria: Iterable[Hashable]) -> Self:
        """The same capacity with other names, as for a model that was fitted to an array.

        Parameters
        ----------
        criteria : list of names, or mapping
            A new name for each criterion, in order, or a mapping from old names to new ones.

        Returns
        -------
        Capacity
        """
        new = by_name(criteria) or {}
        by_old_name = new and new.keys() <= set(self.criteria)
        names = Criteria([new.get(old, old) for old in self.criteria] if by_old_name else criteria)
        if len(names) != len(self.criteria):
            raise ValueError(f"criteria has {len(names)} names for {len(self.criteria)} criteria.")
        return self._renamed(names.with_reversed(self._criteria.reversed))

    def grouped(self, groups: Mapping[Hashable, Any]) -> Self:
        """The set function of groups of criteria: a set of groups has the value of their union.

        Its indices describe the groups, as in a hierarchy of criteria. If k is above 2, a group's
        Shapley value need not be the sum of its members' Shapley values.

        Parameters
        ----------
        groups : mapping from names to lists of criteria
            Each criterion must be in exactly one.

        Returns
        -------
        Capacity
        """
        return self._derived(self._grouped(groups))

    def entropy(self) -> float:
        """Marichal's entropy of the normalized capacity: 1 for the mean, 0 for the minimum.

        Returns
        -------
        float
        """
        d = self._several_criteria("entropy")
        self._require_monotone("entropy")
        return float(self.normalized()._gain_entropy() / np.log(d))  # noqa: SLF001

    def variance(self) -> float:
        """The variance of the normalized capacity: 0 for the mean, 1 for the minimum.

        Returns
        -------
        float
        """
        d = self._several_criteria("variance")
        return (d * self.normalized()._ridge() - 1) / (d - 1)  # noqa: SLF001

    def sugeno(self, X: Table) -> Any:
        """The Sugeno integral over the last axis, for a monotone capacity.

        Parameters
        ----------
        X : array-like or DataFrame of shape (..., d)
            Non-negative inputs on the scale of the capacity's values.

        Returns
        -------
        float for one row, otherwise an array of shape (...)
        """
        self._require_monotone("Sugeno integral")
        inputs = read_rows(X, self._criteria.names)
        if (inputs < 0).any():
            raise ValueError("The Sugeno integral needs non-negative inputs; X has negative ones.")
        return in_shape(self._sugeno(inputs), inputs.shape[:-1])

    def to_dict(self) -> dict[tuple[Hashable, ...], float]:
        """The value of every subset, as `from_values` reads it.

        Returns
        -------
        dict
            From tuples of names, in cardinality order and the empty one first, to values.
        """
        check_lattice(self._basis.d, "Listing every value", "Use subsets and moebius() instead.")
        values = self.values(order="cardinality")
        labels = [(), *self.from_values(values, "cardinality", self.criteria).subsets]
        return dict(zip(labels, values.tolist(), strict=True))

    def summary(self) -> str:
        """A labelled table of the importances and the strongest interactions, to print.

        The capacity of a fitted model marks the criteria whose direction is -1 as reversed.

        Returns
        -------
        str
        """
        return summarize(self, self.is_monotone() if self._basis.has_lowest_gains else None)

    def __repr__(self) -> str:
        criteria = listing(self.criteria, most=8)
        return f"Capacity(criteria=[{criteria}], k={self.k}, total={self.total:.6g})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Capacity):
            return NotImplemented
        (form, numbers), (other_form, other_numbers) = self._content(), other._content()
        same_shape = (self.criteria, form) == (other.criteria, other_form)
        return same_shape and np.array_equal(numbers, other_numbers)

    def __hash__(self) -> int:
        return hash((self.criteria, self.k, self.total))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Capacity is immutable.")

    def __reduce__(self) -> tuple[Any, ...]:
        return capacity_from_record, (record_of(self),)

    @property
    def _coefficients(self) -> Floats:
        return self._coordinates.coefficients

    def _derived(self, coordinates: NumericCoordinates) -> Self:
        return self._of(coordinates.criteria, coordinates.basis, coordinates.coefficients)

    def _renamed(self, criteria: Criteria) -> Self:
        return self._of(criteria, self._basis, self._coefficients)

    def _content(self) -> tuple[object, Floats]:
        """The subsets and their coefficients, which `__eq__` compares."""
        return self._basis.subsets, self._coefficients

    def _grouped(self, groups: Mapping[Hashable, Any]) -> NumericCoordinates:
        return grouped(self._coordinates, groups)

    def _chain_gains(self, orders: Ints) -> Floats:
        return self._coordinates.chain_gains(orders)

    def _has_complements(self, sign: int, tol: float) -> bool:
        """Whether `sign` times the capacity has a positive second difference."""
        return complements(self._coordinates.times(sign), tol) is not None

    def _ridge(self) -> float:
        return self._coordinates.ridge()

    def _gain_entropy(self) -> float:
        return self._coordinates.gain_entropy()

    def _sugeno(self, inputs: Floats) -> Floats:
        return self._coordinates.sugeno(inputs)

    def _require_monotone(self, what: str) -> None:
        if not self.is_monotone(1e-7):  # a plain CVXPY solution is monotone only to about this
            raise ValueError(f"The {what} is defined for monotone capacities; this one is not.")


class FormulaCapacity(ByFormula, Capacity):
    """The result of `Capacity.owa` and `Capacity.sugeno_lambda` past 20 criteria."""

    @classmethod
    def _of(cls, criteria: Criteria, basis: Basis, coefficients: Floats) -> Any:
        return capacity_from(criteria, basis, coefficients)


def capacity_from(criteria: Criteria, basis: Basis, coefficients: Floats) -> Capacity:
    return Capacity._of(criteria, basis, coefficients)  # noqa: SLF001


def with_reversed(capacity: Capacity, names: Iterable[Hashable]) -> Capacity:
    """The same capacity, with these criteria marked as reversed in summaries and plots."""
    stored = coordinates_of(capacity)
    criteria = stored.criteria.with_reversed(map(stored.criteria.position, names))
    return capacity_from(criteria, stored.basis, stored.coefficients)


def record_of(capacity: Capacity) -> CapacityRecord:
    names, k = list(capacity.criteria), capacity.k
    if (formula := formula_of(capacity)) is not None:
        return CapacityRecord(names, k, formula.numbers, formula=formula.name)
    stored = coordinates_of(capacity)
    subsets = [] if stored.basis.subsets.is_complete else stored.basis.subsets.maximal()
    maximal = [list(map(int, subset)) for subset in subsets]
    return CapacityRecord(names, k, stored.coefficients, maximal, sorted(stored.criteria.reversed))


def capacity_from_record(record: CapacityRecord) -> Capacity:
    if record.formula is None:
        return capacity_from(record.names(), record.basis(), record.coefficients)
    require_size(record.coefficients, len(record.criteria), "coefficients")
    return FormulaCapacity.of_formula(record.names(), FORMULAS[record.formula](record.coefficients))

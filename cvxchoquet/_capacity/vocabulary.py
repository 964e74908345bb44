"""The methods that `Capacity` and `CapacityVariable` share.

Each is linear in the coefficients, so one implementation gives numbers for a known capacity and
affine CVXPY expressions for an unknown one.
"""

from collections.abc import Callable, Hashable, Iterable
from functools import singledispatch
from numbers import Real
from typing import Any, Generic, Self, TypeVar, cast, overload

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity import algebra
from cvxchoquet._capacity.basis import Basis, MoebiusBasis
from cvxchoquet._capacity.coordinates import Coordinates, NumericCoordinates
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.lattice import masks_in
from cvxchoquet._capacity.limits import check_lattice, check_memory
from cvxchoquet._capacity.operators import Values
from cvxchoquet._input.arguments import check_count, is_expression
from cvxchoquet._input.tables import read_rows
from cvxchoquet._input.types import Bools, Floats, Ints, Matrix, Order, Table

Scalar = TypeVar("Scalar")
Array = TypeVar("Array")
Stored = TypeVar("Stored", bound=Coordinates)


class SetFunction(Generic[Scalar, Array, Stored]):
    """The values, indices and integrals of a capacity, as numbers or as CVXPY expressions."""

    _coordinates: Stored

    __iter__ = None  # otherwise Python would iterate over it through `__getitem__`
    __array_ufunc__ = None  # NumPy's numbers then leave their operators to this class

    @property
    def criteria(self) -> tuple[Hashable, ...]:
        """The names of the criteria; 0..d-1 if they are unnamed."""
        return self._criteria.names

    @property
    def k(self) -> int:
        """The size of the largest subsets that can carry Möbius mass."""
        return self._basis.k

    @property
    def subsets(self) -> list[tuple[Hashable, ...]]:
        """The non-empty subsets that can carry mass, in cardinality order, as in `moebius`."""
        names = self.criteria
        return [tuple(names[position] for position in subset) for subset in self._basis.subsets]

    @property
    def total(self) -> Scalar:
        """The value of all criteria together."""
        return cast(Scalar, self._coordinates.by_criterion(self._coordinates.total()))

    def __getitem__(self, subset: Hashable | Iterable[Hashable]) -> Scalar:
        """The value of a subset, as in ``mu["a", "b"]``."""
        row = self._basis.value_row(self._criteria.subset(subset))
        return cast(Scalar, self._coordinates.dot(row))

    def values(self, *, order: Order) -> Array:
        """The values of all subsets, the empty set first.

        Parameters
        ----------
        order : {"binary", "cardinality"}
            In binary order, bit i of the index is criterion i. Cardinality order goes by
            size, and lexicographically within a size.

        Returns
        -------
        array or expression of shape (2^d,)
        """
        check_lattice(self._basis.d, "Listing every value")
        masks = masks_in(order, self._basis.d)
        result: Array = self._coordinates.apply(Values(self._basis, masks), masks.shape)
        return result

    @overload
    def moebius(
        self, *, min_size: int = 1, max_size: int | None = None, containing: Any = None
    ) -> Array: ...
    @overload
    def moebius(self, first: Hashable, /, *others: Hashable) -> Scalar: ...
    def moebius(
        self, *names: Any, min_size: int = 1, max_size: int | None = None, containing: Any = None
    ) -> Any:
        """Möbius masses: all of them, a selection, or that of one subset.

        Parameters
        ----------
        *names : hashable
            The members of one subset. Its mass is 0 if it is not among `subsets`.
        min_size, max_size : int, optional
            Keep the subsets of these sizes.
        containing : name or collection of names, optional
            Keep the subsets that hold all of these criteria.

        Returns
        -------
        scalar, or vector in the order of `subsets`
        """
        subsets = self._basis.subsets
        if names:
            if (min_size, max_size) != (1, None) or containing is not None:
                raise ValueError("Give either the members of one subset or a selection, not both.")
            positions = self._criteria.subset(names)
            same = subsets.containing(positions) & (subsets.sizes == len(positions))
            return self._coordinates.of_masses([_row(same)], ())
        keep = subsets.sizes >= check_count(min_size, "min_size")
        if max_size is not None:
            keep &= subsets.sizes <= check_count(max_size, "max_size")
        if containing is not None:
            keep &= subsets.containing(self._criteria.subset(containing))
        return self._coordinates.masses_where(keep)

    def integral(self, X: Table) -> Any:
        """The Choquet integral over the last axis.

        Parameters
        ----------
        X : array-like, DataFrame or cvxpy.Expression of shape (..., d)
            Any real inputs; they are never rescaled. DataFrames are matched by name.
            A `Capacity` also takes an expression. The result is convex if the capacity is
            submodular, and concave if it is supermodular. Interactions that sum to less than 1e-7
            of the largest coefficient then count as a solver's error.

        Returns
        -------
        scalar for one row, otherwise of shape (...)

        Raises
        ------
        NotConvexError
            If X has variables, and the capacity is neither submodular nor supermodular, or has
            variables too.
        """
        return integral_of(X, self)

    def design(self, X: Table) -> Floats:
        """The matrix D for which ``integral(X)`` is ``D @ moebius()``.

        Parameters
        ----------
        X : array-like or DataFrame of shape (..., d)

        Returns
        -------
        ndarray of shape (..., n_subsets)
            Each row's minimum over each of the `subsets`.
        """
        inputs, basis = read_rows(X, self._criteria.names), self._basis
        rows = inputs.reshape(-1, basis.d)
        check_memory(len(rows) * basis.size, "The design matrix", "Use fewer rows or a smaller k.")
        minima = (MoebiusBasis(basis.subsets) if basis.k == basis.d else basis).design(rows.T)
        return np.asarray(minima.T.reshape(*inputs.shape[:-1], basis.size))

    def sipos(self, X: Table) -> Any:
        """The Šipoš (symmetric) integral: ``integral(max(X, 0)) - integral(max(-X, 0))``.

        Parameters
        ----------
        X : array-like or DataFrame of shape (..., d)

        Returns
        -------
        scalar for one row, otherwise of shape (...)
        """
        inputs = read_rows(X, self._criteria.names)
        gains, losses = np.maximum(inputs, 0), np.maximum(-inputs, 0)
        return self._integral(gains) - self._integral(losses)

    @overload
    def shapley(self) -> Array: ...
    @overload
    def shapley(self, criterion: Hashable) -> Scalar: ...
    def shapley(self, criterion: Hashable = None) -> Any:
        """Shapley importances, which sum to `total`.

        Parameters
        ----------
        criterion : hashable, optional
            Return this criterion's alone.

        Returns
        -------
        scalar, or vector in the order of `criteria`
        """
        return self._per_criterion(criterion, lambda size, member: member / size)

    @overload
    def banzhaf(self) -> Array: ...
    @overload
    def banzhaf(self, criterion: Hashable) -> Scalar: ...
    def banzhaf(self, criterion: Hashable = None) -> Any:
        """Banzhaf importances: a criterion's mean gain over all subsets of the others.

        Parameters
        ----------
        criterion : hashable, optional
            Return this criterion's alone.

        Returns
        -------
        scalar, or vector in the order of `criteria`
        """
        return self._per_criterion(criterion, lambda size, member: member * 0.5 ** (size - 1))

    @overload
    def interaction(self) -> Array: ...
    @overload
    def interaction(self, first: Hashable, /, *others: Hashable) -> Scalar: ...
    def interaction(self, *names: Hashable) -> Any:
        """Shapley interaction indices: positive for complements, negative for substitutes.

        Parameters
        ----------
        *names : hashable
            The members of one subset.

        Returns
        -------
        scalar, or without names the d x d matrix of pairs, with a zero diagonal
        """
        return self._interaction(names, lambda others: 1 / (others + 1))

    @overload
    def banzhaf_interaction(self) -> Array: ...
    @overload
    def banzhaf_interaction(self, first: Hashable, /, *others: Hashable) -> Scalar: ...
    def banzhaf_interaction(self, *names: Hashable) -> Any:
        """Banzhaf interaction indices: as `interaction`, but all subsets of the others count alike.

        Parameters
        ----------
        *names : hashable
            The members of one subset.

        Returns
        -------
        scalar, or without names the d x d matrix of pairs, with a zero diagonal
        """
        return self._interaction(names, lambda others: 0.5**others)

    def orness(self) -> Scalar:
        """Where the integral lies between the minimum (0) and the maximum (`total`).

        Returns
        -------
        scalar
        """
        d, sizes = self._several_criteria("orness"), self._basis.subsets.sizes
        result: Scalar = self._coordinates.of_masses(
            [_row((d - sizes) / ((d - 1) * (sizes + 1)))], ()
        )
        return result

    @overload
    def veto(self) -> Array: ...
    @overload
    def veto(self, criterion: Hashable) -> Scalar: ...
    def veto(self, criterion: Hashable = None) -> Any:
        """How far a low score on a criterion holds the integral down, from 0 to `total`.

        Parameters
        ----------
        criterion : hashable, optional
            Return this criterion's alone.

        Returns
        -------
        scalar, or vector in the order of `criteria`
        """
        d = self._several_criteria("veto")
        return self._per_criterion(
            criterion, lambda size, member: 1 - ~member * d / ((d - 1) * (size + 1))
        )

    @overload
    def favor(self) -> Array: ...
    @overload
    def favor(self, criterion: Hashable) -> Scalar: ...
    def favor(self, criterion: Hashable = None) -> Any:
        """How far a high score on a criterion holds the integral up, from 0 to `total`.

        Parameters
        ----------
        criterion : hashable, optional
            Return this criterion's alone.

        Returns
        -------
        scalar, or vector in the order of `criteria`
        """
        d = self._several_criteria("favor")
        return self._per_criterion(
            criterion, lambda size, member: (d / (size - member + 1) - 1) / (d - 1)
        )

    def conjugate(self) -> Self:
        """The dual capacity: `total` less the value of the complement. It has the same `subsets`.

        Returns
        -------
        Capacity or CapacityVariable
        """
        return self._derived(algebra.conjugate(self._coordinates))

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Real) and other == 0:  # as at the start of `sum`
            return self
        if isinstance(other, Real) or is_expression(other):
            raise TypeError(
                f"A capacity is added to or compared with other capacities, not with {other!r}. "
                "Take its total, the value of a subset, or its values(order=...)."
            )
        if not isinstance(other, SetFunction):
            return NotImplemented
        return self._plus(other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self.__add__(-other if isinstance(other, SetFunction) else other)

    def __rsub__(self, other: Any) -> Any:
        return (-self).__add__(other)

    def __neg__(self) -> Self:
        return self._times(-1.0)

    def __mul__(self, factor: Any) -> Any:
        return multiple_of(factor, self)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Any:
        return NotImplemented if isinstance(divisor, SetFunction) else self * (1 / divisor)

    def __float__(self) -> float:
        # CVXPY's operators convert the other operand to numbers, and never leave the work to it.
        raise TypeError("A capacity is no number. With a CVXPY factor t, write mu * t, not t * mu.")

    def __ge__(self, other: Any) -> Any:
        return self._is_non_negative(self.__sub__(other))

    def __le__(self, other: Any) -> Any:
        return self._is_non_negative(self.__rsub__(other))

    @property
    def _criteria(self) -> Criteria:
        return self._coordinates.criteria

    @property
    def _basis(self) -> Basis:
        return self._coordinates.basis

    def _derived(self, coordinates: Stored) -> Self:
        """A capacity of this kind with other coordinates, on the same criteria."""
        raise NotImplementedError

    def _plus(self, other: "SetFunction[Any, Any, Any]") -> Any:
        is_second = _is_known(self) and not _is_known(other)
        first, second = (other, self) if is_second else (self, other)
        return derived(first, algebra.summed(coordinates_of(first), coordinates_of(second)))

    def _times(self, factor: float) -> Self:
        return self._derived(self._coordinates.times(factor))

    def _integral(self, inputs: Floats) -> Any:
        return self._coordinates.integral(inputs)

    def _is_non_negative(self, difference: Any) -> Any:
        """That no value of a difference with this capacity is negative: a bool, or a constraint."""
        if difference is NotImplemented:
            return NotImplemented
        own = coordinates_of(difference)
        return own.non_negative(algebra.decisive_values(own), self._coordinates)

    def _interaction(self, names: tuple[Hashable, ...], weight: Callable[[Ints], Any]) -> Any:
        """The index ``sum_{S >= G} weight(|S| - |G|) m(S)``, for the named G or for all pairs."""
        subsets, d = self._basis.subsets, self._basis.d

        def shares(positions: list[int], size: int) -> Any:
            return subsets.containing(positions) * weight(np.maximum(subsets.sizes - size, 0))

        def pairs_with(i: int) -> Matrix:
            others = sp.diags_array(1.0 * (np.arange(d) != i))
            return others @ (sp.diags_array(shares([i], 2)) @ subsets.incidence).T

        if not names:
            check_memory(d * d, "The matrix of interactions", "Ask for one pair at a time.")
            pairs = self._coordinates.of_masses(map(pairs_with, range(d)), (d, d))
            return self._coordinates.by_criterion(pairs)
        positions = self._criteria.subset(names)
        return self._coordinates.of_masses([_row(shares(positions, len(positions)))], ())

    def _per_criterion(self, criterion: Hashable, weight: Callable[[Ints, Bools], Any]) -> Any:
        """The index ``sum_S weight(|S|, i in S) m(S)``, for one criterion i or for all."""
        subsets, d, own = self._basis.subsets, self._basis.d, self._coordinates
        is_member = np.ones(len(subsets), dtype=bool)
        # If only the subsets that contain i count, one sparse product gives all d indices.
        if criterion is None and not weight(subsets.sizes, ~is_member).any():
            return own.by_criterion(own.distribute_masses(weight(subsets.sizes, is_member)))
        positions = range(d) if criterion is None else [self._criteria.position(criterion)]
        rows = (_row(weight(subsets.sizes, subsets.containing([i]))) for i in positions)
        if criterion is None:
            return own.by_criterion(own.of_masses(rows, (d,)))
        return own.of_masses(rows, ())

    def _several_criteria(self, index: str) -> int:
        """The number of criteria, which must be at least 2 for the named index to be defined."""
        if len(self._criteria) < 2:
            raise ValueError(f"The {index} needs at least two criteria.")
        return len(self._criteria)


def coordinates_of(capacity: SetFunction[Any, Any, Stored]) -> Stored:
    """A capacity's coordinates. It is a function so that the public classes do not expose them."""
    return capacity._coordinates  # noqa: SLF001


def criteria_of(capacity: SetFunction[Any, Any, Any]) -> Criteria:
    """A capacity's `Criteria`. Unlike `coordinates_of`, it also works on a `ByFormula`."""
    return capacity._criteria  # noqa: SLF001


def derived(capacity: SetFunction[Any, Any, Stored], coordinates: Stored) -> Any:
    return capacity._derived(coordinates)  # noqa: SLF001


@singledispatch
def integral_of(X: Table, capacity: SetFunction[Any, Any, Any]) -> Any:
    """The integral of a table. `_modeling` registers that of a CVXPY expression."""
    inputs = np.array(read_rows(X, capacity.criteria), order="F")
    return capacity._integral(inputs)  # noqa: SLF001


@singledispatch
def multiple_of(factor: Any, capacity: SetFunction[Any, Any, Any]) -> Any:
    """The product with a number. `_modeling` registers that with a CVXPY expression."""
    if isinstance(factor, SetFunction):
        raise TypeError("A product of two capacities is not linear. Multiply by a number.")
    if not isinstance(factor := factor[()] if isinstance(factor, np.ndarray) else factor, Real):
        return NotImplemented
    if not np.isfinite(float(factor)):
        raise ValueError(f"A capacity's factor must be finite, got {factor!r}.")
    return capacity._times(float(factor))  # noqa: SLF001


def _is_known(capacity: SetFunction[Any, Any, Any]) -> bool:
    return isinstance(coordinates_of(capacity), NumericCoordinates)


def _row(weights: Floats | Bools) -> Matrix:
    return sp.csr_array(weights[None].astype(np.float64))

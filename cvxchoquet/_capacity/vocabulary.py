"""The methods that `Capacity` and `CapacityVariable` share.

Each is linear in the coefficients, so one implementation gives numbers for a known capacity and
affine CVXPY expressions for an unknown one.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar, cast, overload

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._capacity.coordinates import Coordinates
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.lattice import masks_in
from cvxchoquet._capacity.limits import check_lattice, check_memory
from cvxchoquet._capacity.operators import Values
from cvxchoquet._input.arguments import check_count
from cvxchoquet._input.tables import read_rows
from cvxchoquet._input.types import Bools, Floats, Ints, Matrix, Order, Table

Scalar = TypeVar("Scalar")
Array = TypeVar("Array")
Stored = TypeVar("Stored", bound=Coordinates)


class SetFunction(Generic[Scalar, Array, Stored]):
    """The values, indices and integrals of a capacity, as numbers or as CVXPY expressions."""

    _coordinates: Stored

    __iter__ = None  # otherwise Python would iterate over it through `__getitem__`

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
        X : array-like or DataFrame of shape (..., d)
            Any real inputs; they are never rescaled. DataFrames are matched by name.

        Returns
        -------
        scalar for one row, otherwise of shape (...)
        """
        return self._integral(np.array(read_rows(X, self._criteria.names), order="F"))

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
        subsets, d = self._basis.subsets, self._basis.d

        def shares(positions: list[int], size: int) -> Floats:
            return subsets.containing(positions) / np.maximum(subsets.sizes - size + 1, 1)

        def pairs_with(i: int) -> Matrix:
            others = sp.diags_array(1.0 * (np.arange(d) != i))
            return others @ (sp.diags_array(shares([i], 2)) @ subsets.incidence).T

        if not names:
            check_memory(d * d, "The matrix of interactions", "Ask for one pair at a time.")
            pairs = self._coordinates.of_masses(map(pairs_with, range(d)), (d, d))
            return self._coordinates.by_criterion(pairs)
        positions = self._criteria.subset(names)
        return self._coordinates.of_masses([_row(shares(positions, len(positions)))], ())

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

    @property
    def _criteria(self) -> Criteria:
        return self._coordinates.criteria

    @property
    def _basis(self) -> Basis:
        return self._coordinates.basis

    def _integral(self, inputs: Floats) -> Any:
        return self._coordinates.integral(inputs)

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


def _row(weights: Floats | Bools) -> Matrix:
    return sp.csr_array(weights[None].astype(np.float64))

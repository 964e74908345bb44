"""`CapacityVariable`: an unknown capacity, whose quantities are CVXPY expressions.

`SymbolicCoordinates` builds the expressions. Those with an entry for each criterion are wrapped in
`ByCriterion`, so that arithmetic with a dict, a Series or a DataFrame matches entries by name.
"""

import copy
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.algebra import aligned, grouped
from cvxchoquet._capacity.basis import Basis, chosen_basis, learned_basis
from cvxchoquet._capacity.capacity import Capacity, capacity_from
from cvxchoquet._capacity.coordinates import Coordinates
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.limits import check_learned
from cvxchoquet._capacity.operators import Gains, Operator
from cvxchoquet._capacity.reading import criteria_within
from cvxchoquet._capacity.vocabulary import (
    SetFunction,
    coordinates_of,
    derived,
    integral_of,
    multiple_of,
)
from cvxchoquet._cvxpy.atoms import Identity, LazyProduct
from cvxchoquet._cvxpy.trees import at_zero, hint_of, hinted
from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._errors import NotConvexError
from cvxchoquet._input.arguments import check_count, listing
from cvxchoquet._input.frames import is_frame, is_indexed_series
from cvxchoquet._input.names import Names, by_name, match_names
from cvxchoquet._input.tables import read_rows
from cvxchoquet._input.types import Floats, Matrix, Table
from cvxchoquet._modeling.hints import Coefficients, NoDuals, Total, ridge_of
from cvxchoquet._modeling.inputs import integral_of_expression

# An assigned capacity may have masses outside the basis up to this fraction of its largest mass.
_OMITTED_MASS_TOLERANCE = 1e-12
# In the entropy, a negative gain smaller than this in magnitude is solver error and counts as 0.
_NEGATIVE_GAIN_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class SymbolicCoordinates(Coordinates):
    """Coordinates whose coefficients are a CVXPY expression.

    `unit` is the factor of every constant that is combined with the capacity. It is 1, unless a
    positive multiple of a normalized capacity will be substituted, as in the classifier. It is then
    that capacity's total, so that the constants scale with it.
    """

    coefficients: cp.Variable
    unit: cp.Expression | float = 1.0

    @classmethod
    def unknown(cls, criteria: Criteria, k: int | None) -> Self:
        """A new variable for a k-additive capacity."""
        return cls.in_basis(criteria, learned_basis(len(criteria), k))

    @classmethod
    def in_basis(cls, criteria: Criteria, basis: Basis) -> Self:
        """A new variable in this basis."""
        variable = cp.Variable(basis.size, name="capacity")
        return cls(criteria, basis, hinted(variable, Coefficients(variable, basis)))

    def dot(self, row: Floats) -> cp.Expression:
        return cast(cp.Expression, cp.Constant(row) @ self.coefficients)

    def of_masses(self, blocks: Iterable[Matrix], shape: tuple[int, ...]) -> cp.Expression:
        matrix = self.basis.through_masses(sp.vstack(list(blocks), "csr"))
        if not shape:
            return self.dot(matrix.toarray()[0])
        if 0 in shape:  # CVXPY's atoms reject empty arguments; a single 0 has the same norms
            return self.of_masses([sp.csr_array((1, self.basis.size))], (1,))
        return _reshaped(cp.Constant(matrix) @ self.coefficients, shape)

    def apply(self, operator: Operator, shape: tuple[int, ...]) -> cp.Expression:
        if 0 in shape:
            raise ValueError("X has no rows.")
        return _reshaped(LazyProduct(self.coefficients, operator), shape)

    def by_criterion(self, values: cp.Expression) -> cp.Expression:
        named, hint = ByCriterion(values, self.criteria.names), hint_of(values)
        return hinted(named, hint) if hint else named

    def non_negative(self, values: cp.Expression, like: Coordinates) -> cp.Constraint:
        constraint: cp.Constraint = values >= 0
        return hinted(constraint, NoDuals(values))

    def total(self) -> cp.Expression:
        return hinted(self.dot(self.basis.total_row), Total(self.coefficients, self.basis))

    def plus(self, other: Coordinates) -> Self:
        if not isinstance(other, SymbolicCoordinates):
            return super().plus(other.times(self.unit))
        own, theirs = self._with_unit(other.unit), other._with_unit(self.unit)  # noqa: SLF001
        return replace(own, coefficients=own.coefficients + theirs.coefficients)

    def times(self, factor: Any) -> Self:
        if isinstance(factor, float) and factor == -1:  # a negation is read without compilation
            negated: Any = -self.coefficients
            return replace(self, coefficients=negated)
        return super().times(factor)

    def _with_unit(self, unit: cp.Expression | float) -> Self:
        """A copy whose constant part is scaled by a unit, unless it has a unit of its own."""
        if isinstance(self.unit, cp.Expression) or not isinstance(unit, cp.Expression):
            return self
        scaled: Any = self.coefficients + (unit - 1) * at_zero(self.coefficients)
        return replace(self, coefficients=scaled, unit=unit)

    def solved(self) -> Capacity:
        """The capacity at the coefficients' current value."""
        return capacity_from(self.criteria, self.basis, value_of(self.coefficients))

    def assign(self, capacity: Capacity | None) -> None:
        """Set the coefficients from a capacity, which must have no mass outside the basis."""
        if not isinstance(self.coefficients, cp.Variable):
            raise AttributeError("This capacity is computed from variables. Set their values.")
        if capacity is None:
            self.coefficients.value = None
            return
        if not isinstance(capacity, Capacity):
            raise TypeError(f"value must be a Capacity, got {type(capacity).__name__}.")
        given = aligned(coordinates_of(capacity), self.criteria, "value")
        subsets = self.basis.subsets
        masses, left_out = given.masses_on(subsets)
        if np.abs(left_out).max(initial=0) > _OMITTED_MASS_TOLERANCE * np.abs(given.masses).max():
            which = f"of more than k={subsets.k} criteria" if subsets.is_complete else "not chosen"
            raise ValueError(f"The capacity has mass on subsets {which}.")
        self.coefficients.value = self.basis.from_masses(masses)


class CapacityVariable(SetFunction[cp.Expression, cp.Expression, SymbolicCoordinates]):
    """An unknown capacity. It has the methods of `Capacity`, which return CVXPY expressions.

    Nothing is assumed of it: add `monotone` and ``mu.total == 1`` for a fuzzy measure.

    Sums, differences and multiples of capacities are capacities again, with the criteria matched by
    name. With a variable on either side, ``mu == nu`` and ``mu <= nu`` are constraints on the
    values of all subsets. A factor that is a CVXPY expression goes on the right: ``mu * t``.

    Parameters
    ----------
    criteria : list of names or int
        A count d names the criteria 0..d-1.
    k : int, optional
        Only subsets up to this size carry Möbius mass. By default all do.
    subsets : list of tuples of names, optional
        Only the single criteria, these subsets and their subsets carry mass. None may exceed k.

    Examples
    --------
    >>> mu = CapacityVariable(["price", "safety"])
    >>> (mu.shapley("safety") >= 0.3).is_dcp()
    True
    """

    def __init__(
        self,
        criteria: int | Iterable[Hashable],
        k: int | None = None,
        *,
        subsets: Iterable[Iterable[Hashable]] | None = None,
    ) -> None:
        if subsets is None:
            names = criteria_within(criteria, k, check_learned)
            self._coordinates = SymbolicCoordinates.unknown(names, k)
            return
        names = criteria_within(criteria, 1, check_learned)
        basis = chosen_basis(names, subsets, "subsets")
        if k is not None and check_count(k, "k") < basis.k:
            raise ValueError(
                f"subsets lists a subset of {basis.k} criteria, but k={k}. Leave k out."
            )
        self._coordinates = SymbolicCoordinates.in_basis(names, basis)

    @property
    def value(self) -> Capacity | None:
        """A snapshot of the current values; None before a solve. Assign a `Capacity` to set it."""
        return None if self._coordinates.coefficients.value is None else self._coordinates.solved()

    @value.setter
    def value(self, capacity: Capacity | None) -> None:
        self._coordinates.assign(capacity)

    def scale(self, rows: Table) -> Floats:
        """Map raw rows to the integral's inputs.

        Parameters
        ----------
        rows : array-like or DataFrame of shape (..., d)

        Returns
        -------
        ndarray
            After the estimator's directions and scaling; unchanged outside an estimator.
        """
        return np.array(read_rows(rows, self._criteria.names))

    def grouped(self, groups: Mapping[Hashable, Any]) -> "CapacityVariable":
        """The set function of groups of criteria: a set of groups has the value of their union.

        Its indices describe the groups, as in a hierarchy of criteria. If k is above 2, a group's
        Shapley value need not be the sum of its members' Shapley values.

        Parameters
        ----------
        groups : mapping from names to lists of criteria
            Each criterion must be in exactly one.

        Returns
        -------
        CapacityVariable
            A linear function of this one, with no unknowns of its own.
        """
        return DerivedCapacity(grouped(self._coordinates, groups))

    def entropy(self) -> cp.Expression:
        """Marichal's entropy, for a capacity that is constrained to total 1.

        Returns
        -------
        cvxpy.Expression
            Concave. It needs a solver with exponential cones, such as Clarabel.
        """
        d = self._several_criteria("entropy")
        if self.k == 1:
            return cast(cp.Expression, cp.sum(cp.entr(self._coordinates.coefficients)) / np.log(d))
        gains = _RoundedGains(self._basis, "The entropy", "variance() has no such limit.")
        return cast(
            cp.Expression,
            gains.probabilities()
            / np.log(d)
            @ cp.entr(self._coordinates.apply(gains, (gains.rows,))),
        )

    def variance(self) -> cp.Expression:
        """The variance, for a capacity that is constrained to total 1.

        Returns
        -------
        cvxpy.Expression
            Convex.
        """
        d = self._several_criteria("variance")
        ridge = ridge_of(self._basis, self._coordinates.coefficients)
        return cast(cp.Expression, (d * ridge - 1) / (d - 1))

    def __repr__(self) -> str:
        return f"CapacityVariable(criteria=[{listing(self.criteria, most=8)}], k={self.k})"

    def __eq__(self, other: object) -> Any:
        if (difference := self.__sub__(other)) is NotImplemented:
            return NotImplemented
        coefficients = coordinates_of(difference).coefficients
        return hinted(coefficients == 0, NoDuals(coefficients))

    def __ne__(self, other: object) -> Any:
        if isinstance(other, SetFunction):
            raise NotConvexError("mu != nu is not a convex constraint. To compare objects, use is.")
        return NotImplemented

    __hash__ = object.__hash__

    def _derived(self, coordinates: SymbolicCoordinates) -> Self:
        result = copy.copy(self)  # which keeps an estimator's scaling
        result._coordinates = coordinates  # noqa: SLF001
        return result


class DerivedCapacity(CapacityVariable):
    """A capacity that is a linear function of other variables."""

    def __init__(self, coordinates: SymbolicCoordinates) -> None:
        self._coordinates = coordinates


@integral_of.register
def _integral_of_expression(X: cp.Expression, capacity: Any) -> cp.Expression:
    if isinstance(capacity, Capacity):
        return integral_of_expression(capacity, _aligned_operand(X, capacity.criteria))
    if X.variables():
        raise NotConvexError(
            "The integral of unknown inputs under an unknown capacity is a product of two "
            "variables, which is not convex. Fix one of them, as in mu.value.integral(x)."
        )
    raise TypeError(
        "Under an unknown capacity, X must be numbers and not a Parameter or other expression, "
        "since the integral sorts each row. Pass its value."
    )


@multiple_of.register
def _multiple_of_expression(factor: cp.Expression, capacity: Any) -> CapacityVariable:
    if factor.size != 1 or not (factor.is_real() and factor.is_affine()):
        raise ValueError(
            "A capacity can be multiplied by a real, affine scalar, or divided by a constant; "
            f"got the factor {factor}."
        )
    own, scalar = coordinates_of(capacity), _reshaped(factor, ())
    if isinstance(capacity, Capacity):
        return DerivedCapacity(
            SymbolicCoordinates(own.criteria, own.basis, scalar * own.coefficients)
        )
    if factor.variables() and own.coefficients.variables():
        raise NotConvexError(
            "An unknown capacity times a variable is a product of two variables, which is not "
            "convex. Leave the capacity's total free instead."
        )
    result: CapacityVariable = derived(capacity, own.times(scalar))
    return result


def check_variable(mu: object) -> None:
    if not isinstance(mu, CapacityVariable):
        raise TypeError(
            f"mu must be a CapacityVariable, got {type(mu).__name__}. To evaluate a term "
            "at a known capacity, assign that to a variable's .value."
        )


def symbolic_coordinates(mu: CapacityVariable) -> SymbolicCoordinates:
    """The coordinates of `mu`, after checking that it is a `CapacityVariable`."""
    check_variable(mu)
    return coordinates_of(mu)


class _RoundedGains(Gains):
    """Gains whose slightly negative values evaluate to 0, so that their entropy is defined."""

    def apply(self, coefficients: Floats) -> Floats:
        gains = super().apply(coefficients)
        return np.where((gains < 0) & (gains > -_NEGATIVE_GAIN_TOLERANCE), 0.0, gains)


def _reshaped(vector: cp.Expression, shape: tuple[int, ...]) -> cp.Expression:
    return vector if vector.shape == shape else cp.reshape(vector, shape, order="C")


def _aligning(operation: Callable[[Any, Any], Any], is_reflected: bool = False) -> Any:
    """A binary operator method for `ByCriterion` that first aligns the other operand by name."""

    def method(self: "ByCriterion", other: Any) -> Any:
        # A scalar may be combined with a Series that is labelled by rows and not by criteria.
        is_matched = self.ndim or set(_labels(other)) == set(self.names)
        other = _aligned_operand(other, self.names) if is_matched else _unlabelled(other)
        operands = self.args[0], other
        result = operation(*(operands[::-1] if is_reflected else operands))
        is_entrywise = operation is not operator.matmul and isinstance(result, cp.Expression)
        if is_matched and is_entrywise and result.shape == (self.shape or (len(self.names),)):
            return ByCriterion(result, self.names)
        return result

    return method


class ByCriterion(Identity):
    """An expression whose axes, if it has any, run over the criteria `names`.

    Its operators match a labelled operand by name. Elementwise results keep the names.
    """

    __pandas_priority__ = 5000  # above a DataFrame's, so that pandas leaves the operators to it

    def __init__(self, expression: cp.Expression, names: Names) -> None:
        self.names = names
        super().__init__(expression)

    def get_data(self) -> Any:
        return [self.names]

    def __neg__(self) -> cp.Expression:
        return ByCriterion(-self.args[0], self.names) if self.ndim else -self.args[0]

    __hash__ = Identity.__hash__
    __le__, __ge__, __eq__ = map(_aligning, (operator.le, operator.ge, operator.eq))
    __add__, __radd__ = _aligning(operator.add), _aligning(operator.add, True)
    __sub__, __rsub__ = _aligning(operator.sub), _aligning(operator.sub, True)
    __mul__, __rmul__ = _aligning(operator.mul), _aligning(operator.mul, True)
    __matmul__, __rmatmul__ = _aligning(operator.matmul), _aligning(operator.matmul, True)
    __truediv__ = _aligning(operator.truediv)


def _labels(other: Any) -> Names:
    """The labels of an operand, or () if it has none."""
    if isinstance(other, cp.Expression):
        return other.names if isinstance(other, ByCriterion) and other.ndim else ()
    return tuple(other.index if is_indexed_series(other) else by_name(other) or ())


def _unlabelled(other: Any) -> Any:
    """The operand without its labels, in its own order."""
    if isinstance(other, ByCriterion):
        return other.args[0]
    return other.to_numpy() if is_indexed_series(other) else other


def _aligned_operand(other: Any, names: Names) -> Any:
    """The operand in the order of `names`, without labels. An unlabelled one is left unchanged."""
    if isinstance(other, ByCriterion):
        if not other.ndim or set(other.names) != set(names) or other.names == names:
            return other.args[0]
        indices = [other.names.index(name) for name in names]
        return other.args[0][indices] if other.ndim == 1 else other.args[0][indices][:, indices]
    if isinstance(other, cp.Expression) or (named := by_name(other)) is None:
        return other
    may_have_default_index = is_indexed_series(other) or is_frame(other)
    keys = match_names(tuple(named), names, "The other operand", may_have_default_index)
    entries = [_aligned_operand((other if is_frame(other) else named)[key], names) for key in keys]
    has_expressions = any(isinstance(entry, cp.Expression) for entry in entries)
    return cp.hstack(entries) if has_expressions else np.array(entries, dtype=np.float64).T

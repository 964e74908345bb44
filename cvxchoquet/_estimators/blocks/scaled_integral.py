"""A precision times the integral of a normalized capacity mu. It is linear in their product nu."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import cvxpy as cp
import numpy as np

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._capacity.capacity import multiple_of
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._cvxpy.atoms import Derived
from cvxchoquet._cvxpy.trees import total_of
from cvxchoquet._cvxpy.values import number_of, value_of
from cvxchoquet._estimators.blocks.integral import FittedIntegral, Integral, read_levels
from cvxchoquet._estimators.integral.bands import BandCopies, Bands
from cvxchoquet._estimators.integral.homogenization import Homogenization, Quotient
from cvxchoquet._input.fields import Fields
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.variable import SymbolicCoordinates
from cvxchoquet._solving.program import Rewrite

# A precision that moves no logit by more than this is zero to the solvers' accuracy.
_NO_SIGNAL = 1e-6
# Coefficients of mixed signs may be this many times larger than their negligible total.
_CANCELLATION = 100
# How far from 1 the total of a saved capacity may be.
_TOTAL_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class FittedScaledIntegral(FittedIntegral):
    precision: float

    @property
    def factor(self) -> float:
        return self.precision

    def attributes(self) -> dict[str, Any]:
        return super().attributes() | {"precision_": self.precision}

    @classmethod
    def from_attributes(cls, model: Any) -> Self:
        return cls(model.capacity_, model.level_capacities_, model.level_edges_, model.precision_)

    def write(self, schema: Schema) -> dict[str, Any]:
        return super().write(schema) | {"precision": self.precision}

    @classmethod
    def read(cls, fields: Fields, schema: Schema) -> Self:
        block = cls(*read_levels(fields), fields.number("precision"))
        if block.precision < 0:
            raise fields.fault("precision", "must not be negative")
        if abs(block.capacity.total - 1) > _TOTAL_TOLERANCE:
            raise fields.fault("capacity", "must have total 1")
        return block


class ScaledIntegral(Integral):
    """The levels are nu, and the stated capacity is mu. `span` is the inputs' widest range.

    Attributes
    ----------
    precision
        The total of nu, averaged over the bands.
    neutral
        The coefficients of mu where the precision is zero, and the data say nothing about it.
    """

    def __init__(self, criteria: Criteria, basis: Basis, bands: Bands, span: float) -> None:
        super().__init__(criteria, basis, bands)
        self._totals = [level.total() for level in self.levels]
        shares = zip(bands.shares, self._totals, strict=True)
        self.precision = total_of(share * total for share, total in shares)
        self._negligible = _NO_SIGNAL / (span or 1.0)
        self.neutral = self.mean()

    def mean(self) -> Floats:
        """The coefficients of the plain mean."""
        basis = self.stated.basis
        return basis.additive(np.full(basis.d, 1 / basis.d))

    def rewrites(self) -> list[Rewrite]:
        size, bands = self.stated.basis.size, self.unknowns
        separate = [Derived(size, partial(self._band_capacity, nu)) for nu in bands]
        joint = [Derived(size, partial(self._band_over_precision, nu)) for nu in bands]
        quotients = [
            *map(Quotient, separate, bands, self._totals),
            *map(Quotient, joint, bands, [self.precision] * len(bands)),
        ]
        return [
            BandCopies(self.stated, self._bands, bands, separate, joint),
            Homogenization(quotients, self._totals, self.precision),
        ]

    def fitted(self) -> FittedScaledIntegral:
        capacity, products = self.stated.solved(), [level.solved() for level in self.levels]
        precision = float(self._bands.shares @ [nu.total for nu in products])
        levels = [multiple_of(nu, 1 / precision) if precision else capacity for nu in products]
        return FittedScaledIntegral(capacity, levels, self._bands.edges, precision)

    def has_signal(self) -> bool:
        is_positive = number_of(self.precision) > self._negligible * self._bands.shares.min()
        return is_positive and any(number_of(total) > self._negligible for total in self._totals)

    def has_cancelling_band(self) -> bool:
        """Whether a band is not flat, and yet has a total of 0, as at its bound."""
        zero = sum(abs(number_of(total)) <= self._negligible for total in self._totals)
        return zero > len(self.bands_of_rounding())

    def bands_of_rounding(self) -> list[cp.Variable]:
        """The unknowns that are zero but for the solver's accuracy."""
        return [
            nu
            for nu, total in zip(self.unknowns, self._totals, strict=True)
            if number_of(total) <= self._negligible
            and np.abs(value_of(nu)).max() <= _CANCELLATION * self._negligible
        ]

    def _stated(self) -> SymbolicCoordinates:
        first = self.levels[0]
        return replace(
            first, coefficients=Derived(first.basis.size, self._capacity), homogeneous=True
        )

    def _capacity(self) -> Floats | None:
        return self._normalized(self._average(), self._negligible * self._bands.shares.min())

    def _band_capacity(self, nu: cp.Variable) -> Floats | None:
        return None if nu.value is None else self._normalized(value_of(nu), self._negligible)

    def _band_over_precision(self, nu: cp.Variable) -> Floats:
        precision = number_of(self.precision)
        return value_of(nu) / precision if precision > self._negligible else self.neutral

    def _normalized(self, nu: Floats | None, negligible: float) -> Floats | None:
        if nu is None:
            return None
        total = self.stated.basis.total_row @ nu
        return nu / total if total > negligible else self.neutral

"""The Choquet integral as a `BlockVariable`, with a capacity in each band."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import cvxpy as cp
import numpy as np

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._capacity.capacity import Capacity, record_of, with_reversed
from cvxchoquet._capacity.limits import check_memory
from cvxchoquet._cvxpy.atoms import Derived
from cvxchoquet._cvxpy.trees import total_of
from cvxchoquet._cvxpy.values import number_of, store, value_of
from cvxchoquet._errors import TooLargeError
from cvxchoquet._estimators.integral.bands import BandCopies, Bands
from cvxchoquet._estimators.integral.homogenization import Homogenization, Quotient
from cvxchoquet._estimators.predictor import BlockVariable
from cvxchoquet._fitted.bias import Bias, bias_design
from cvxchoquet._fitted.integral import Integral
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._fitted.scaling import Scaler, reversed_criteria, select_columns
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.hints import ridge_of
from cvxchoquet._modeling.variable import SymbolicCoordinates
from cvxchoquet._solving.program import Rewrite

_MAX_CHAIN_CRITERIA = 12
# A precision that moves no logit by more than this is zero to the solvers' accuracy.
_ZERO_LOGIT = 1e-6
# A band counts as zero if its total does, and no coefficient exceeds this multiple of that limit.
_CANCELLATION = 100


class IntegralVariable(BlockVariable):
    """An `Integral` that is to be fitted. `bias` is the estimator's parameter.

    Attributes
    ----------
    inputs
        The training rows on the common scale.
    capacities
        The capacity of each band.
    stated
        The `mu` of users' constraints and penalties. With several bands, or in the classifier, it
        is a placeholder, which `BandCopies` replaces by each band's capacity.
    """

    def __init__(
        self, scaler: Scaler, inputs: Floats, basis: Basis, bands: Bands, bias: str | None = None
    ) -> None:
        self.scaler, self.inputs, self._bands = scaler, inputs, bands
        self._columns = scaler.schema.positions("criterion")
        self.capacities = [
            SymbolicCoordinates.in_basis(scaler.criteria, basis) for _ in bands.shares
        ]
        self.stated = self._stated()
        self.variables = {"capacity": self.stated.coefficients}
        self._bias_model: Any = bias
        self._bias = [_bias_variable(bias, basis.d)] if bias in ("max", "chain") else []
        self.variables |= {variable.name(): variable for variable in self._bias}

    @property
    def band_coefficients(self) -> list[cp.Variable]:
        return [capacity.coefficients for capacity in self.capacities]

    @property
    def unknowns(self) -> list[cp.Variable]:
        return [*self.band_coefficients, *self._bias]

    def at_inputs(self, inputs: Floats) -> list[cp.Expression]:
        """The summands without the bias."""
        if len(self._bands) > 1:
            check_memory(
                inputs.size * len(self._bands),
                f"A copy of {len(inputs):,} rows for each of {len(self._bands):,} bands",
                "Use fewer rows, or a lower value of levels.",
            )
        return [
            mu.integral(x) for mu, x in zip(self.capacities, self._bands.clip(inputs), strict=True)
        ]

    def expressions(self, rows: Floats) -> list[cp.Expression]:
        return self._with_bias(self.scaler.apply(select_columns(rows, self._columns)))

    def training_expressions(self, rows: Floats, selection: Ints | None) -> list[cp.Expression]:
        if selection is None:
            return self._with_bias(self.inputs)
        return self._with_bias(self.inputs.T.take(selection, axis=1).T)  # with contiguous columns

    def ridge(self) -> cp.Expression:
        """The mean of the bands' ridges, plus the ridge of each difference between neighbours."""
        basis, bands = self.stated.basis, self.band_coefficients
        if len(bands) == 1:
            return ridge_of(basis, bands[0])
        steps = [ridge_of(basis, upper - lower) for lower, upper in pairwise(bands)]
        return total_of([total_of(ridge_of(basis, band) for band in bands) / len(bands), *steps])

    def rewrites(self) -> list[Rewrite]:
        bands = self.band_coefficients
        return [BandCopies(self.stated, self._bands, bands, bands, bands)] if len(bands) > 1 else []

    def tiebreaks(self) -> list[cp.Expression]:
        return [cp.sum_squares(variable) for variable in self._bias]

    def fitted(self) -> list[Integral]:
        average, bands, precision = self._solved()
        return [
            Integral(
                self._columns,
                self.scaler.scaling,
                record_of(with_reversed(average, reversed_criteria(self.scaler))),
                [record_of(band).coefficients for band in bands],
                self._bands.edges[1:-1],
                precision,
                next((Bias(self._bias_model, value_of(v).copy()) for v in self._bias), None),
            )
        ]

    def start_from(self, model: FittedModel) -> None:
        [fitted] = model.blocks_of(Integral)
        has_same_bands = len(fitted.bands) == len(self._bands)
        for band, capacity in enumerate(self.capacities):
            start = fitted.band_capacities[band] if has_same_bands else fitted.capacity
            capacity.assign(fitted.precision * start)
        if fitted.bias is not None:
            store(self._bias[0], fitted.bias.deviations)

    def _with_bias(self, inputs: Floats) -> list[cp.Expression]:
        tied = self.scaler.scaling.tied
        bias = (cp.Constant(bias_design(self._bias_model, tied(inputs))) @ v for v in self._bias)
        return [*self.at_inputs(inputs), *bias]

    def _solved(self) -> tuple[Capacity, list[Capacity], float]:
        """The average capacity, the bands' capacities, and the precision."""
        return self.stated.solved(), [capacity.solved() for capacity in self.capacities], 1.0

    def _stated(self) -> SymbolicCoordinates:
        first = self.capacities[0]
        if len(self._bands) == 1:
            return first
        return replace(first, coefficients=Derived(first.basis.size, self._average))

    def _average(self) -> Floats | None:
        values = [variable.value for variable in self.band_coefficients]
        return None if any(v is None for v in values) else self._bands.shares @ np.array(values)


def _bias_variable(model: str, d: int) -> cp.Variable:
    if model == "chain" and d > _MAX_CHAIN_CRITERIA:
        raise TooLargeError(
            f"bias='chain' has 2^{d} terms for {d} features; the limit is "
            f"{_MAX_CHAIN_CRITERIA} features. bias='max' fits."
        )
    return cp.Variable(Bias.size(model, d), name="bias")


class NormalizedIntegralVariable(IntegralVariable):
    """A precision gamma times the integral of a normalized capacity mu.

    That is linear in ``nu = gamma * mu``. So the bands' `capacities` are nu, and `stated` is mu.

    Attributes
    ----------
    precision
        The total of nu, averaged over the bands.
    neutral
        The coefficients that mu gets at precision 0, where the data do not determine it.
    """

    def __init__(self, scaler: Scaler, inputs: Floats, basis: Basis, bands: Bands) -> None:
        super().__init__(scaler, inputs, basis, bands)
        self._totals = [capacity.total() for capacity in self.capacities]
        shares = zip(bands.shares, self._totals, strict=True)
        self.precision = total_of(share * total for share, total in shares)
        self._zero_total = _ZERO_LOGIT / (float(np.ptp(inputs, axis=0).max()) or 1.0)
        self.neutral = self.mean()

    def mean(self) -> Floats:
        """The coefficients of the arithmetic mean."""
        basis = self.stated.basis
        return basis.additive(np.full(basis.d, 1 / basis.d))

    def rewrites(self) -> list[Rewrite]:
        size, bands = self.stated.basis.size, self.band_coefficients
        separate = [Derived(size, partial(self._band_over_its_total, nu)) for nu in bands]
        joint = [Derived(size, partial(self._band_over_precision, nu)) for nu in bands]
        quotients = [
            *map(Quotient, separate, bands, self._totals),
            *map(Quotient, joint, bands, [self.precision] * len(bands)),
        ]
        return [
            BandCopies(self.stated, self._bands, bands, separate, joint),
            Homogenization(quotients, self._totals, self.precision),
        ]

    def has_signal(self) -> bool:
        """Whether the precision is positive."""
        is_positive = number_of(self.precision) > self._zero_total * self._bands.shares.min()
        return is_positive and any(number_of(total) > self._zero_total for total in self._totals)

    def has_cancelling_band(self) -> bool:
        """Whether a band has a total of 0, though its coefficients are not 0."""
        count = sum(abs(number_of(total)) <= self._zero_total for total in self._totals)
        return count > len(self.zero_bands())

    def zero_bands(self) -> list[cp.Variable]:
        """The bands' coefficients that are zero to the solver's accuracy."""
        return [
            nu
            for nu, total in zip(self.band_coefficients, self._totals, strict=True)
            if number_of(total) <= self._zero_total
            and np.abs(value_of(nu)).max() <= _CANCELLATION * self._zero_total
        ]

    def _solved(self) -> tuple[Capacity, list[Capacity], float]:
        average, products, _ = super()._solved()
        precision = float(self._bands.shares @ [nu.total for nu in products])
        bands = [nu / precision if precision else average for nu in products]
        return average, bands, precision

    def _stated(self) -> SymbolicCoordinates:
        first = self.capacities[0]
        placeholder = Derived(first.basis.size, self._normalized_average)
        stated = replace(first, coefficients=placeholder)
        return replace(stated, unit=stated.total())

    def _normalized_average(self) -> Floats | None:
        return self._normalized(self._average(), self._zero_total * self._bands.shares.min())

    def _band_over_its_total(self, nu: cp.Variable) -> Floats | None:
        return None if nu.value is None else self._normalized(value_of(nu), self._zero_total)

    def _band_over_precision(self, nu: cp.Variable) -> Floats:
        precision = number_of(self.precision)
        return value_of(nu) / precision if precision > self._zero_total else self.neutral

    def _normalized(self, nu: Floats | None, zero: float) -> Floats | None:
        if nu is None:
            return None
        total = self.stated.basis.total_row @ nu
        return nu / total if total > zero else self.neutral

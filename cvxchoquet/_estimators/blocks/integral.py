"""The Choquet integral, with a capacity in each band of the common scale."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import cvxpy as cp
import numpy as np
from scipy.optimize import nnls

from cvxchoquet._capacity.attribution import integral_shapley_values
from cvxchoquet._capacity.basis import Basis, check_copies
from cvxchoquet._capacity.capacity import Capacity, multiple_of
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.limits import check_held
from cvxchoquet._capacity.serialization import read_capacity, write_capacity
from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._cvxpy.atoms import Derived
from cvxchoquet._cvxpy.trees import total_of
from cvxchoquet._estimators.blocks.base import Block, FittedBlock, Signs
from cvxchoquet._estimators.integral.bands import BandCopies, Bands, clip_to_bands
from cvxchoquet._estimators.scaled_rows import ScaledRows
from cvxchoquet._input.fields import Fields
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.hints import ridge_of
from cvxchoquet._modeling.variable import SymbolicCoordinates
from cvxchoquet._solving.program import Rewrite

# How far from an average of its bands a saved capacity may be, relative to their coefficients.
_AVERAGE_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class FittedIntegral(FittedBlock[ScaledRows]):
    """`capacity` is a weighted average of the `levels`, whose bands have these `edges`."""

    capacity: Capacity
    levels: list[Capacity]
    edges: Floats

    @property
    def factor(self) -> float:
        """From the integral to the prediction."""
        return 1.0

    def predict(self, rows: ScaledRows) -> Floats:
        parts = zip(self.levels, clip_to_bands(rows.inputs, self.edges), strict=True)
        return np.asarray(self.factor * sum(coordinates_of(mu).integral(x) for mu, x in parts))

    def shapley_values(self, rows: ScaledRows, background: ScaledRows) -> Floats:
        inner = self.edges[1:-1]
        values = integral_shapley_values(self.levels, inner, rows.inputs, background.inputs)
        return rows.by_column(self.factor * values)

    def least_slopes(self, schema: Schema, signs: Signs) -> dict[Hashable, float]:
        """In the inputs, and so after the directions."""
        basis, names = coordinates_of(self.capacity).basis, self.capacity.criteria
        if not basis.has_lowest_gains:
            return dict.fromkeys(signs.keys() & names, -np.inf)
        bands = self.factor * np.array([coordinates_of(mu).coefficients for mu in self.levels])
        bands /= np.abs(bands).max() or 1
        least = {s: np.min([basis.lowest_gains(s * b) for b in bands], axis=0) for s in (1, -1)}
        return {n: float(least[signs[n]][i]) for i, n in enumerate(names) if n in signs}

    def ridge(self) -> float:
        """The value of `Integral.ridge`."""
        bands = [coordinates_of(multiple_of(level, self.factor)) for level in self.levels]
        steps = (
            replace(b, coefficients=b.coefficients - a.coefficients) for a, b in pairwise(bands)
        )
        return sum(band.ridge() for band in bands) / len(bands) + sum(s.ridge() for s in steps)

    def attributes(self) -> dict[str, Any]:
        return {
            "capacity_": self.capacity,
            "level_capacities_": self.levels,
            "level_edges_": self.edges,
        }

    @classmethod
    def from_attributes(cls, model: Any) -> Self:
        return cls(model.capacity_, model.level_capacities_, model.level_edges_)

    def write(self, schema: Schema) -> dict[str, Any]:
        fields: dict[str, Any] = {"capacity": write_capacity(self.capacity)}
        if self.levels != [self.capacity]:
            fields["level_capacities"] = [write_capacity(level) for level in self.levels]
            fields["inner_edges"] = self.edges[1:-1].tolist()
        return fields

    @classmethod
    def read(cls, fields: Fields, schema: Schema) -> Self:
        return cls(*read_levels(fields))


def read_levels(fields: Fields) -> tuple[Capacity, list[Capacity], Floats]:
    capacity = read_capacity(fields.child("capacity"))
    levels, inner = [capacity], np.zeros(0)
    if "level_capacities" in fields or "inner_edges" in fields:
        bands = fields.children("level_capacities")
        if not bands:
            raise fields.fault("level_capacities", "is empty")
        check_copies(coordinates_of(capacity).basis, len(bands))
        levels, inner = (
            list(map(read_capacity, bands)),
            fields.numbers("inner_edges", len(bands) - 1),
        )
    else:
        check_copies(coordinates_of(capacity).basis, 1)
    if "bands" in fields and fields.get("bands", int) != len(levels):
        raise fields.fault(
            "level_capacities", f"must have {fields.get('bands')} entries, as bands says"
        )
    if len({(mu.criteria, coordinates_of(mu).basis.subsets) for mu in [capacity, *levels]}) > 1:
        raise fields.fault("level_capacities", "must have the criteria, k and subsets of capacity")
    if (np.diff(inner) <= 0).any():
        raise fields.fault("inner_edges", "must ascend")
    if not _is_average(capacity, levels):
        raise fields.fault("capacity", "is no weighted average of the level_capacities")
    return capacity, levels, np.array([-np.inf, *inner, np.inf])


def _is_average(capacity: Capacity, levels: list[Capacity]) -> bool:
    """With any shares, since a file does not hold them."""
    columns = np.column_stack([coordinates_of(mu).coefficients for mu in [capacity, *levels]])
    columns = np.vstack([columns / (np.abs(columns).max() or 1), np.ones(len(levels) + 1)])
    _, distance = nnls(columns[:, 1:], columns[:, 0], maxiter=100 * len(levels))
    return bool(distance <= _AVERAGE_TOLERANCE)


class Integral(Block[ScaledRows]):
    """The sum over the bands of the integral of the clipped inputs.

    Attributes
    ----------
    levels
        Each band's capacity.
    stated
        The capacity that users speak of: the only level, or else a stand-in for each.
    """

    def __init__(self, criteria: Criteria, basis: Basis, bands: Bands) -> None:
        self._bands = bands
        self.levels = [SymbolicCoordinates.in_basis(criteria, basis) for _ in range(len(bands))]
        self.stated = self._stated()
        self.variables = {"capacity": self.stated.coefficients}

    @property
    def unknowns(self) -> list[cp.Variable]:
        return [level.coefficients for level in self.levels]

    def expressions(self, rows: ScaledRows) -> list[cp.Expression]:
        inputs = rows.inputs
        if len(self.levels) > 1:
            check_held(
                inputs.size * len(self.levels),
                f"A copy of {len(inputs):,} rows for each of {len(self.levels):,} levels",
                "Use fewer rows or levels.",
            )
        clipped = self._bands.clip(inputs)
        return [level.integral(x) for level, x in zip(self.levels, clipped, strict=True)]

    def ridge(self) -> cp.Expression:
        """The mean of the bands' ridges, plus the ridge of each step between neighbours."""
        basis, bands = self.stated.basis, self.unknowns
        if len(bands) == 1:
            return ridge_of(basis, bands[0])
        steps = [ridge_of(basis, upper - lower) for lower, upper in pairwise(bands)]
        return total_of([total_of(ridge_of(basis, band) for band in bands) / len(bands), *steps])

    def rewrites(self) -> list[Rewrite]:
        bands = self.unknowns
        return [BandCopies(self.stated, self._bands, bands, bands, bands)] if len(bands) > 1 else []

    def fitted(self) -> FittedIntegral:
        levels = [level.solved() for level in self.levels]
        return FittedIntegral(self.stated.solved(), levels, self._bands.edges)

    def start_from(self, fitted: FittedIntegral) -> None:
        same_bands = len(fitted.levels) == len(self.levels)
        for band, level in enumerate(self.levels):
            level.assign(
                multiple_of(fitted.levels[band] if same_bands else fitted.capacity, fitted.factor)
            )

    def _stated(self) -> SymbolicCoordinates:
        first = self.levels[0]
        if len(self.levels) == 1:
            return first
        return replace(first, coefficients=Derived(first.basis.size, self._average))

    def _average(self) -> Floats | None:
        values = [unknown.value for unknown in self.unknowns]
        return None if any(v is None for v in values) else self._bands.shares @ np.array(values)

"""Columns that enter linearly beside the integral: a slope each, or an effect for each level."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.limits import MAX_COVARIATE_EFFECTS
from cvxchoquet._cvxpy.values import store
from cvxchoquet._errors import TooLargeError
from cvxchoquet._estimators.blocks.base import Signs
from cvxchoquet._estimators.blocks.linear import FittedLinearBlock, LinearBlock
from cvxchoquet._estimators.scaled_rows import ScaledRows
from cvxchoquet._estimators.ties import is_constant
from cvxchoquet._input.fields import Fields, plain_name
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Matrix


@dataclass(frozen=True, eq=False)
class FittedCovariates(FittedLinearBlock):
    """`references` has the value from which a slope counts, or the effect of an unseen level."""

    coefficients: dict[Hashable, Any]
    references: dict[Hashable, float]

    def by_column(self, rows: ScaledRows) -> dict[Hashable, Floats]:
        if rows.raw is None:
            return {}
        schema, found = rows.scaler.schema, {}
        for name, coefficient in self.coefficients.items():
            column, reference = schema.filled(rows.raw, name), self.references[name]
            if name in schema.levels:
                table = [coefficient.get(level, reference) for level in schema.levels[name]]
                found[name] = np.array([*table, reference])[column.astype(np.intp)]
            else:
                found[name] = coefficient * (column - reference)
        return found

    def least_slopes(self, schema: Schema, signs: Signs) -> dict[Hashable, float]:
        names = signs.keys() & self.coefficients.keys()
        return {name: signs[name] * float(np.sign(self.coefficients[name])) for name in names}

    def attributes(self) -> dict[str, Any]:
        return {"covariate_effects_": self.coefficients, "_covariate_references_": self.references}

    @classmethod
    def from_attributes(cls, model: Any) -> Self:
        fitted = vars(model)
        return cls(fitted.get("covariate_effects_", {}), fitted.get("_covariate_references_", {}))

    def write(self, schema: Schema) -> dict[str, Any]:
        entries = [self._write_one(name) for name in schema.covariates]
        return {"covariates": entries} if entries else {}

    @classmethod
    def read(cls, fields: Fields, schema: Schema) -> Self:
        coefficients: dict[Hashable, Any] = {}
        references = {}
        entries = fields.children("covariates") if schema.covariates else []
        for name, entry in zip(schema.covariates, entries, strict=True):
            if name in schema.levels:
                levels = schema.levels[name]
                effects = entry.numbers("effects", len(levels)).tolist()
                coefficients[name] = dict(zip(levels, effects, strict=True))
            else:
                coefficients[name] = entry.number("slope")
            references[name] = entry.number("unseen" if name in schema.levels else "center")
        return cls(coefficients, references)

    def _write_one(self, name: Hashable) -> dict[str, Any]:
        coefficient, reference = self.coefficients[name], self.references[name]
        if not isinstance(coefficient, dict):
            return {"name": plain_name(name), "slope": float(coefficient), "center": reference}
        return {
            "name": plain_name(name),
            "levels": [None if level is None else plain_name(level) for level in coefficient],
            "effects": [float(effect) for effect in coefficient.values()],
            "unseen": reference,
        }


class _Numeric:
    """One standardized column. A constant gets zeros, or its rounding would be fitted."""

    means = np.zeros(1)

    def __init__(self, column: Floats, weights: Floats | None, centered: bool) -> None:
        self._center = float(np.average(column, weights=weights)) if centered else 0.0
        deviations = column - self._center
        size, self._width = float(np.abs(deviations).max()), np.inf
        if size and not (centered and is_constant(column.min(), column.max())):
            self._width = size * float(np.average((deviations / size) ** 2, weights=weights)) ** 0.5

    def design(self, column: Floats) -> Matrix:
        return sp.csr_array(((column - self._center) / self._width)[:, None])

    def fitted(self, values: Floats) -> tuple[Any, float]:
        return values.item() / self._width, self._center

    def values(self, slope: float) -> Floats:
        return np.array([slope * self._width if slope else 0.0])


class _Nominal:
    """An indicator for each level of the training rows. Any other level has their means."""

    def __init__(
        self, levels: list[Hashable], codes: Floats, weights: Floats | None, centered: bool
    ) -> None:
        masses = np.bincount(codes.astype(np.intp), weights, len(levels))
        seen = np.flatnonzero(masses)
        self._levels, self._shares = [levels[i] for i in seen], masses[seen] / masses.sum()
        self._centered, self.means = centered, centered * self._shares
        choices = sp.vstack([sp.eye_array(seen.size), sp.csr_array([self._shares])], "csr")
        places = np.full(len(levels) + 1, seen.size)
        places[seen] = np.arange(seen.size)
        self._choices, self._places = choices, places

    def design(self, codes: Floats) -> Matrix:
        return self._choices[self._places[codes.astype(np.intp)]]

    def fitted(self, values: Floats) -> tuple[Any, float]:
        effects = dict(zip(self._levels, (values - self.means @ values).tolist(), strict=True))
        return effects, 0.0 if self._centered else float(self._shares @ values)

    def values(self, effects: dict[Hashable, float]) -> Floats:
        return np.array([effects[level] for level in self._levels])


class Covariates(LinearBlock):
    """If `centered`, as beside an intercept, each one's effect averages 0 over these rows."""

    def __init__(self, schema: Schema, raw: Floats, weights: Floats | None, centered: bool) -> None:
        self._schema = schema
        self._parts: dict[Hashable, _Numeric | _Nominal] = {
            name: _Nominal(schema.levels[name], schema.column(raw, name), weights, centered)
            if name in schema.levels
            else _Numeric(schema.filled(raw, name), weights, centered)
            for name in schema.covariates
        }
        sizes = {name: part.means.size for name, part in self._parts.items()}
        _check_sizes(sizes)
        self._ends = np.cumsum([0, *sizes.values()])[1:]
        super().__init__("covariates", sum(sizes.values()))

    def design(self, raw: Floats) -> Matrix:
        parts = [part.design(self._schema.filled(raw, name)) for name, part in self._parts.items()]
        return sp.hstack(parts, "csr")

    def expressions(self, rows: ScaledRows) -> list[cp.Expression]:
        found = super().expressions(rows)
        if not found:
            return found
        # Taken off as one scalar, the means leave the design sparse.
        means = np.concatenate([part.means for part in self._parts.values()])
        return [*found, cp.Constant(-means) @ self.unknowns[0]] if means.any() else found

    def fitted(self) -> FittedCovariates:
        values = zip(self._parts.items(), np.split(self._values(), self._ends)[:-1], strict=True)
        pairs = {name: part.fitted(own) for (name, part), own in values}
        return FittedCovariates(*({name: pair[i] for name, pair in pairs.items()} for i in (0, 1)))

    def start_from(self, fitted: FittedCovariates) -> None:
        values = [part.values(fitted.coefficients[name]) for name, part in self._parts.items()]
        for variable in self.unknowns:
            store(variable, np.concatenate(values))


def _check_sizes(sizes: dict[Hashable, int]) -> None:
    if sum(sizes.values()) > MAX_COVARIATE_EFFECTS:
        largest = max(sizes, key=sizes.__getitem__)
        raise TooLargeError(
            f"The covariates need {sum(sizes.values()):,} effects, {sizes[largest]:,} of them for "
            f"{largest!r}; the limit is {MAX_COVARIATE_EFFECTS:,}. Merge rare levels."
        )

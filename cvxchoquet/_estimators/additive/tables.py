"""The block of the additive model: a sum of tables, in variables and in numbers."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.basis import Basis, basis_for
from cvxchoquet._capacity.capacity import Capacity, capacity_from
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.k_ary import GridTable, Points, capacity_map, table_shapley_values
from cvxchoquet._capacity.limits import check_stored
from cvxchoquet._capacity.operators import Design, row_blocks
from cvxchoquet._cvxpy.atoms import LazyProduct
from cvxchoquet._cvxpy.trees import hinted
from cvxchoquet._cvxpy.values import store, value_of
from cvxchoquet._estimators.additive.fields import read_tables, write_tables
from cvxchoquet._estimators.additive.monotonicity import (
    held_tables,
    least_rise,
    monotone_constraint,
)
from cvxchoquet._estimators.additive.stages import Prior
from cvxchoquet._estimators.additive.terms import Term, columns_of, design_of
from cvxchoquet._estimators.blocks.base import Block, FittedBlock, Signs
from cvxchoquet._estimators.scaled_rows import RawRows
from cvxchoquet._input.fields import Fields
from cvxchoquet._input.names import Names
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Ints, Matrix
from cvxchoquet._modeling.hints import Standardized
from cvxchoquet._modeling.variable import SymbolicCoordinates


@dataclass(frozen=True, eq=False)
class FittedTables(FittedBlock[RawRows]):
    """The sum of the `tables`, less their `mean` over the training rows."""

    names: Names
    tables: Sequence[GridTable]
    mean: float

    def predict(self, rows: RawRows) -> Floats:
        points, start = Points(rows.raw), np.full(len(rows.raw), -self.mean)
        return sum((points.weights(t.axes) @ t.values for t in self.tables), start)

    def shapley_values(self, rows: RawRows, background: RawRows) -> Floats:
        return table_shapley_values(self.tables, rows.raw, background.raw)

    def least_slopes(self, schema: Schema, signs: Signs) -> dict[Hashable, float]:
        return {n: least_rise(self.tables, self.names.index(n), s) for n, s in signs.items()}

    def involving(self, places: Collection[int]) -> Self:
        tables = [t for t in self.tables if any(axis.feature in places for axis in t.axes)]
        return replace(self, tables=tables)

    def capacity_between(self, low: Floats, high: Floats) -> Capacity:
        basis = _basis_for(self.tables, low.size)
        parts = (capacity_map(t.axes, low, high, basis) @ t.values for t in self.tables)
        return capacity_from(Criteria(self.names), basis, sum(parts, np.zeros(basis.size)))

    def attributes(self) -> dict[str, Any]:
        groups = {tuple(axis.feature for axis in table.axes) for table in self.tables}
        ordered = sorted(groups, key=lambda group: (len(group), group))
        return {"terms_": [tuple(self.names[i] for i in g) for g in ordered], "_tables_": self}

    @classmethod
    def from_attributes(cls, model: Any) -> Self:
        block: Self = vars(model)["_tables_"]
        return block

    def write(self, schema: Schema) -> dict[str, Any]:
        return write_tables(self.tables, schema) | {"mean_of_tables": self.mean}

    @classmethod
    def read(cls, fields: Fields, schema: Schema) -> Self:
        return cls(schema.names, read_tables(fields, schema), fields.number("mean_of_tables"))


class Tables(Block[RawRows]):
    """`signs` are those of the features that are to be monotone, by position."""

    def __init__(self, names: Names, prior: Prior, signs: Mapping[int, int]) -> None:
        self._names, self._prior, self.signs = names, prior, signs
        variable = cp.Variable(prior.means.size, name="tables")
        self.coefficients = hinted(variable, Standardized(variable))
        self.variables = {"tables": self.coefficients}
        columns = zip(prior.terms, columns_of(prior.terms), strict=True)
        self._varying = [(term, own) for term, own in columns if term.basis.any()]

    def expressions(self, rows: RawRows) -> list[cp.Expression]:
        return [LazyProduct(self.coefficients, _TableDesign(self._prior, rows.raw))]

    def monotone(self) -> dict[int, cp.Constraint]:
        """By position, for the features that move the prediction."""
        terms, unit = self._varying, self._prior.unit
        found = {
            i: monotone_constraint(terms, self.coefficients, i, s / unit)
            for i, s in self.signs.items()
        }
        return {i: constraint for i, constraint in found.items() if constraint is not None}

    def capacity_between(self, low: Floats, high: Floats) -> SymbolicCoordinates:
        terms = self._prior.terms
        basis = _basis_for([term for term, _ in self._varying], low.size)
        parts = [_capacity_columns(term, low, high, basis) for term in terms]
        coefficients: Any = cp.Constant(sp.hstack(parts, "csr")) @ self.coefficients
        return SymbolicCoordinates(Criteria(self._names), basis, coefficients)

    def fitted(self) -> FittedTables:
        values = value_of(self.coefficients)
        tables = [GridTable(term.axes, term.basis @ values[own]) for term, own in self._varying]
        for position, sign in self.signs.items():
            tables = held_tables(tables, position, sign, self._prior.unit)
        return FittedTables(self._names, tables, float(self._prior.means @ values))

    def start_from(self, fitted: Floats) -> None:
        store(self.coefficients, fitted)


class _TableDesign(Design):
    is_sparse = False
    advice = (
        "Use fewer rows. Problem.solve does without this matrix only for losses with derivatives, "
        "the absolute and quantile losses, and sums and means of predictions."
    )

    def __init__(self, prior: Prior, raw: Floats) -> None:
        self._prior, self._raw, self.rows = prior, np.array(raw, order="F"), len(raw)
        self.purpose = f"Giving the solver all {self.rows:,} rows"

    @property
    def entries(self) -> int:
        return self.rows * self._prior.means.size

    def design(self, rows: slice | Ints) -> Floats:
        design = design_of(self._prior.terms, self._raw[rows])
        design -= self._prior.means
        return design.T

    def apply(self, coefficients: Floats) -> Floats:
        terms, result = self._prior.terms, np.full(self.rows, -self._prior.means @ coefficients)
        values = [
            t.basis @ coefficients[own] for t, own in zip(terms, columns_of(terms), strict=True)
        ]
        for rows in row_blocks(self.rows, 1, sparse=False):
            points = Points(self._raw[rows])
            result[rows] += sum(
                points.weights(t.axes) @ v for t, v in zip(terms, values, strict=True)
            )
        return result

    def spreads(self, measure: Callable[[Floats], Floats]) -> Floats:
        return np.array([self._prior.unit])


def _capacity_columns(term: Term, low: Floats, high: Floats, basis: Basis) -> Matrix:
    if not term.basis.any():
        return sp.csr_array((basis.size, term.size))
    weights = capacity_map(term.axes, low, high, basis)
    used = np.flatnonzero(np.diff(weights.indptr))
    places = sp.csc_array(
        (np.ones(used.size), used, np.arange(used.size + 1)), (basis.size, used.size)
    )
    return places @ sp.csr_array(term.cleaned(weights[used] @ term.basis))


def _basis_for(tables: Sequence[GridTable | Term], d: int) -> Basis:
    k = max((len(table.axes) for table in tables), default=1)
    check_stored(d, k)
    return basis_for(d, k)

"""The block of the additive model: a sum of tables, in variables."""

from collections.abc import Callable, Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.k_ary import GridTable, Points, capacity_map
from cvxchoquet._capacity.operators import Design, row_blocks
from cvxchoquet._cvxpy.atoms import LazyProduct
from cvxchoquet._cvxpy.trees import hinted
from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._estimators.additive.monotonicity import monotone_constraint, repaired
from cvxchoquet._estimators.additive.stages import Prior
from cvxchoquet._estimators.additive.terms import Term, columns_of, design_of
from cvxchoquet._estimators.predictor import BlockVariable
from cvxchoquet._fitted.tables import Tables, basis_between
from cvxchoquet._input.names import Names
from cvxchoquet._input.types import Floats, Ints, Matrix
from cvxchoquet._modeling.hints import Standardized
from cvxchoquet._modeling.variable import SymbolicCoordinates


class TablesVariable(BlockVariable):
    """`Tables` that are to be fitted. `signs` has the monotone features, by position."""

    def __init__(self, names: Names, prior: Prior, signs: Mapping[int, int]) -> None:
        self._names, self._prior, self.signs = names, prior, signs
        variable = cp.Variable(prior.means.size, name="tables")
        self.coefficients = hinted(variable, Standardized(variable))
        self.variables = {"tables": self.coefficients}
        columns = zip(prior.terms, columns_of(prior.terms), strict=True)
        self._varying = [(term, own) for term, own in columns if term.basis.any()]

    def expressions(self, rows: Floats) -> list[cp.Expression]:
        return [LazyProduct(self.coefficients, _TableDesign(self._prior, rows))]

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
        basis = basis_between((term.axes for term, _ in self._varying), low.size)
        parts = [_capacity_columns(term, low, high, basis) for term in terms]
        coefficients: Any = cp.Constant(sp.hstack(parts, "csr")) @ self.coefficients
        return SymbolicCoordinates(Criteria(self._names), basis, coefficients)

    def fitted(self) -> list[Tables]:
        values = value_of(self.coefficients)
        tables = [GridTable(term.axes, term.basis @ values[own]) for term, own in self._varying]
        for position, sign in self.signs.items():
            tables = repaired(tables, position, sign, self._prior.unit)
        return [Tables(tables, float(self._prior.means @ values))]


class _TableDesign(Design):
    is_sparse = False
    advice = (
        "Use fewer rows. Problem.solve does without this matrix only for losses with derivatives, "
        "the absolute and quantile losses, and sums and means of predictions."
    )

    def __init__(self, prior: Prior, rows: Floats) -> None:
        self._prior, self._rows, self.rows = prior, np.array(rows, order="F"), len(rows)
        self.purpose = f"Giving the solver all {self.rows:,} rows"

    @property
    def entries(self) -> int:
        return self.rows * self._prior.means.size

    def design(self, rows: slice | Ints) -> Floats:
        design = design_of(self._prior.terms, self._rows[rows])
        design -= self._prior.means
        return design.T

    def apply(self, coefficients: Floats) -> Floats:
        terms, result = self._prior.terms, np.full(self.rows, -self._prior.means @ coefficients)
        values = [
            t.basis @ coefficients[own] for t, own in zip(terms, columns_of(terms), strict=True)
        ]
        for rows in row_blocks(self.rows, 1, sparse=False):
            points = Points(self._rows[rows])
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

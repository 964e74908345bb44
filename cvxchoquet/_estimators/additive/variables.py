"""A sum of tables as a CVXPY expression."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.k_ary import Axis, GridTable, Points, capacity_map
from cvxchoquet._capacity.pieces import Source
from cvxchoquet._cvxpy.atoms import LazyProduct
from cvxchoquet._cvxpy.trees import hinted
from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._estimators.additive.design import TableDesign
from cvxchoquet._estimators.additive.stages import Prior
from cvxchoquet._estimators.additive.terms import Key, Term, columns_of
from cvxchoquet._estimators.additive.tuning import TUNING
from cvxchoquet._estimators.predictor import BlockVariable
from cvxchoquet._fitted.tables import Tables, basis_between
from cvxchoquet._input.names import Names
from cvxchoquet._input.types import Floats, Ints, Matrix
from cvxchoquet._modeling.hints import Standardized
from cvxchoquet._modeling.variable import SymbolicCoordinates


class TablesVariable(BlockVariable):
    """The `Tables` block with unknown coefficients, whose variable has this `name`."""

    def __init__(self, names: Names, prior: Prior, ranges: Floats, output: int, name: str) -> None:
        self._names, self.prior, self._ranges, self.output = names, prior, ranges, output
        variable = cp.Variable(prior.means.size, name=name)
        self.coefficients = hinted(variable, Standardized(variable))
        self.variables = {variable.name(): self.coefficients}
        columns = zip(prior.terms, columns_of(prior.terms), strict=True)
        self._varying = [(term, own) for term, own in columns if term.basis.any()]
        self._training: tuple[Floats, TableDesign] | None = None

    def expressions(self, rows: Floats) -> list[cp.Expression]:
        return [LazyProduct(self.coefficients, TableDesign(self.prior, rows))]

    def training_expressions(self, rows: Floats, selection: Ints | None) -> list[cp.Expression]:
        design = self.training_design(rows if selection is None else rows[selection])
        return [LazyProduct(self.coefficients, design)]

    def training_design(self, rows: Floats) -> TableDesign:
        """The design for many products. The last one is kept, since it may be large."""
        if self._training is None or self._training[0] is not rows:
            self._training = rows, TableDesign(self.prior, rows, is_reused=True)
        return self._training[1]

    def sources(self, start: int) -> list[Source]:
        """Its summands, if its coefficients are those from `start` on."""
        tables = [Source(term.axes, term.basis, start + own.start) for term, own in self._varying]
        return [*tables, Source((), -self.prior.means[None], start)]

    def capacity_between(self, low: Floats, high: Floats) -> SymbolicCoordinates:
        terms = self.prior.terms
        basis = basis_between((term.axes for term, _ in self._varying), low.size)
        parts = [_capacity_columns(term, low, high, basis) for term in terms]
        coefficients: Any = cp.Constant(sp.hstack(parts, "csr")) @ self.coefficients
        return SymbolicCoordinates(Criteria(self._names), basis, coefficients)

    def fitted(self) -> list[Tables]:
        values = value_of(self.coefficients)
        tables = [GridTable(term.axes, term.basis @ values[own]) for term, own in self._varying]
        mean = float(self.prior.means @ values)
        return [Tables(tables, mean, *self._ranges.T.copy(), output=self.output)]


def kink_axes(priors: Sequence[Prior], ranges: Floats) -> dict[int, Axis]:
    """By feature, an axis with every knot that some table has within the training range."""
    knots = defaultdict(list)
    for axis in (axis for prior in priors for term in prior.terms for axis in term.axes):
        knots[axis.feature].append(axis.knots)
    merged = {i: np.concatenate(parts) for i, parts in knots.items()}
    found = {
        i: np.union1d(own.clip(*ranges[i]), ranges[i]) for i, own in merged.items() if own.size
    }
    return {i: Axis(i, own) for i, own in found.items() if own.size > 2}


def kinks_prior(prior: Prior, axis: Axis, rows: Floats, weights: Floats | None) -> Prior:
    """The prior of one more curve, which is a random walk over the knots of the axis.

    A feature's own curve has fewer columns than knots, and its modes are smooth in the ranks, not
    in raw units. So hardly any curve but a straight line would be convex at every knot. With this
    one added, the sum can bend freely. Its variance is a fraction of that of the feature's curve.
    """
    own = [term.basis for term in prior.terms if term.key.features == (axis.feature,)]
    variance = TUNING.kink_variance_fraction * sum(
        np.mean(basis**2) * basis.shape[1] for basis in own
    )
    steps = np.tri(axis.size, axis.size - 1, -1) * np.sqrt(6 * variance / (axis.size - 1))
    steps -= np.average(Points(rows).weights([axis]) @ steps, axis=0, weights=weights)
    term, zeros = (
        Term(Key(1, (axis.feature,)), (axis,), steps, np.ones(axis.size - 1)),
        0 * steps[0],
    )
    return replace(prior, terms=[term], means=zeros, coefficients=zeros)


def ranges_of(rows: Floats) -> Floats:
    """Each column's least and largest finite number, or zeros if it has none."""
    finite = (column[np.isfinite(column)] for column in rows.T)
    return np.array([(own.min(), own.max()) if own.size else (0.0, 0.0) for own in finite])


def _capacity_columns(term: Term, low: Floats, high: Floats, basis: Basis) -> Matrix:
    """The matrix that maps a term's coefficients to those of the capacity between two rows."""
    if not term.basis.any():
        return sp.csr_array((basis.size, term.size))
    weights = capacity_map(term.axes, low, high, basis)
    used = np.flatnonzero(np.diff(weights.indptr))
    embedding = sp.csc_array(
        (np.ones(used.size), used, np.arange(used.size + 1)), (basis.size, used.size)
    )
    return embedding @ sp.csr_array(term.without_rounding(weights[used] @ term.basis))

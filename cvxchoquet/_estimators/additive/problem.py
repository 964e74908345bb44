"""The additive model's convex problem, and its sum of tables as a CVXPY expression."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.stats import rankdata

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.k_ary import GridTable, capacity_map
from cvxchoquet._cvxpy.atoms import LazyProduct
from cvxchoquet._cvxpy.trees import hinted
from cvxchoquet._cvxpy.values import store, value_of
from cvxchoquet._errors import InfeasibleError
from cvxchoquet._estimators.additive.arguments import many_levels
from cvxchoquet._estimators.additive.design import TableDesign
from cvxchoquet._estimators.additive.draws import Draws
from cvxchoquet._estimators.additive.monotonicity import monotone_constraint, repaired
from cvxchoquet._estimators.additive.stages import Prior
from cvxchoquet._estimators.additive.terms import Term, columns_of
from cvxchoquet._estimators.contradictions import WeakFeatures, has_no_effect, sampled_rows
from cvxchoquet._estimators.predictor import BlockVariable, Predictor
from cvxchoquet._estimators.problem import FitContext, ModelProblem
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._fitted.tables import Tables, basis_between
from cvxchoquet._input.names import Names
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Ints, Matrix, Table
from cvxchoquet._inspection.rows import typical_row
from cvxchoquet._modeling.hints import Standardized, sum_of_squares
from cvxchoquet._modeling.variable import CapacityVariable, DerivedCapacity, SymbolicCoordinates
from cvxchoquet._solving.optimize import Certificate, optimize
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.solvers import Solver

# The most rows whose Shapley values are used to find the features with almost no effect.
_MAX_SHAPLEY_ROWS = 2_000

# Gives a fitted estimator, from how often each unit was drawn.
Sampler: TypeAlias = Callable[[Ints, np.random.Generator], Any]


class AdditiveProblem(ModelProblem):
    """The problem that an additive model solves, open for editing.

    Its terms are ``"loss"`` and ``"ridge"``, and its only built-in constraint is ``"monotone"``.

    Attributes
    ----------
    variables : dict of str to cvxpy.Variable
        ``"tables"``, ``"intercept"`` and, with more than two grades, ``"cutpoints"``.
    """

    def __init__(
        self, predictor: Predictor, data: TrainingData, context: FitContext, prior: Prior
    ) -> None:
        super().__init__(predictor, data, context)
        tables = cast(TablesVariable, predictor.blocks[0])
        self._tables, self._prior = tables, prior
        self.tiebreak = sum_of_squares(tables.coefficients)
        self.objective["ridge"] = prior.ridge * self.tiebreak
        monotone = tables.monotone()
        self._monotone_positions = {
            constraint.id: position for position, constraint in monotone.items()
        }
        if monotone:
            self.constraints["monotone"] = list(monotone.values())
        self._own_terms = dict(self.objective)

    def capacity_between(self, low: Table, high: Table) -> CapacityVariable:
        """The set function ``A -> f(high on A, low elsewhere) - f(low)``, f being `prediction`.

        Parameters
        ----------
        low, high : one raw row each

        Returns
        -------
        CapacityVariable
            On all columns of X. Its k is the size of the largest table.
        """
        rows = two_rows(self._predictor.schema, low, high)
        return DerivedCapacity(self._tables.capacity_between(*rows))

    def _sampler(self, units: Ints) -> Sampler | None:
        """A function that gives a posterior draw, or None if there are no such draws.

        The problem must be solved. `units` numbers the independent rows or groups in the source.
        """
        own = self._own_terms
        is_replaced = any(self.objective.get(name) is not term for name, term in own.items())
        if is_replaced or many_levels(self._predictor.schema):  # their effects vary only in groups
            return None
        (program, solver), report, data = self._last_inputs, self._current_report(), self._data
        terms = {name: term for name, term in program.terms.items() if name not in own}
        units = units if data.kept is None else units[data.kept]
        design = self._tables.training_design(data.rows)
        others, family = replace(program, terms=terms), self._predictor.family
        draws = Draws(
            others, solver, self.variables, design, family, self._prior.ridge, np.unique(units).size
        )

        def sample(counts: Ints, rng: np.random.Generator) -> Any:
            gap = draws.draw(counts[units], rng)
            self._note_values(program, replace(report, gap=gap, duals={}))
            return self.to_estimator()

        return sample

    def _signs_held_by(self, constraint: cp.Constraint) -> Ints:
        signs = np.zeros(len(self._predictor.schema.names), np.int64)
        if (position := self._monotone_positions.get(constraint.id)) is not None:
            signs[position] = self._tables.signs[position]
        return signs

    def _weak_features(self, model: FittedModel, spread: float) -> WeakFeatures | None:
        """Measure effects by the spread of Shapley values. The sign test gets centered ranks."""
        schema, raw = model.schema, self._data.rows
        is_ordered = np.array([name not in schema.levels for name in schema.names])
        signs = np.sign(sum(model.held_monotone.values(), 0 * is_ordered))[is_ordered]
        if not signs.any():
            return None
        rows, shapley_rows = raw[sampled_rows(len(raw))], raw[:: 1 + len(raw) // _MAX_SHAPLEY_ROWS]
        background = typical_row(schema, shapley_rows, None)[None]
        values = model.shapley_values(shapley_rows, background)[..., 0]
        effect_sizes = values[:, is_ordered].std(axis=0)
        if not (mask := (signs != 0) & has_no_effect(effect_sizes, effect_sizes, spread)).any():
            return None
        ranks = rankdata(rows[:, is_ordered], axis=0, nan_policy="omit")
        ranks -= np.nanmax(ranks, axis=0, initial=0) / 2
        others = [
            sp.eye_array(len(levels), format="csr")[schema.values(rows, name).astype(np.intp)]
            for name, levels in schema.levels.items()
        ]
        advice = "Reverse such a feature's sign in monotone, or leave it out."
        return WeakFeatures(
            schema.numeric, np.nan_to_num(ranks) * np.where(signs, signs, 1), mask, others, advice
        )

    def _optimize(
        self, program: Program, solver: Solver, shortcuts: bool, warm: bool
    ) -> Certificate:
        if not warm:  # start from the approximate optimum that `choose_prior` found
            start = {
                "intercept": np.array(self._prior.intercept),
                "cutpoints": self._prior.cutpoints,
                "tables": self._prior.coefficients,
            }
            for name in start.keys() & self.variables.keys():
                store(self.variables[name], start[name])
        self._last_inputs = program, solver
        try:
            return optimize(program, solver, shortcuts, warm_start=True)
        except InfeasibleError as error:
            advice = (
                "If a rule needs an interaction that the model lacks, list it in interactions, as "
                "in ['auto', ('a', 'b')]."
            )
            raise InfeasibleError(f"{error} {advice}", error.conflict) from None


class TablesVariable(BlockVariable):
    """The `Tables` block with unknown coefficients.

    `signs` maps the position of each monotone feature to 1 or -1.
    """

    def __init__(self, names: Names, prior: Prior, signs: Mapping[int, int]) -> None:
        self._names, self._prior, self.signs = names, prior, signs
        variable = cp.Variable(prior.means.size, name="tables")
        self.coefficients = hinted(variable, Standardized(variable))
        self.variables = {"tables": self.coefficients}
        columns = zip(prior.terms, columns_of(prior.terms), strict=True)
        self._varying = [(term, own) for term, own in columns if term.basis.any()]
        self._training: tuple[Floats, TableDesign] | None = None

    def expressions(self, rows: Floats) -> list[cp.Expression]:
        return [LazyProduct(self.coefficients, TableDesign(self._prior, rows))]

    def training_expressions(self, rows: Floats, selection: Ints | None) -> list[cp.Expression]:
        design = self.training_design(rows if selection is None else rows[selection])
        return [LazyProduct(self.coefficients, design)]

    def training_design(self, rows: Floats) -> TableDesign:
        """The design for many products. The last one is kept, since it may be large."""
        if self._training is None or self._training[0] is not rows:
            self._training = rows, TableDesign(self._prior, rows, is_reused=True)
        return self._training[1]

    def monotone(self) -> dict[int, cp.Constraint]:
        """The constraint of each monotone feature that some term varies with, by position."""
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


def posterior_sampler(problem: AdditiveProblem, units: Ints) -> Sampler | None:
    return problem._sampler(units)  # noqa: SLF001


def two_rows(schema: Schema, low: Table, high: Table) -> tuple[Floats, Floats]:
    """Read `low` and `high`, each of which must be exactly one row."""
    rows = {"low": schema.read(low), "high": schema.read(high)}
    for name, row in rows.items():
        if row.size != len(schema.names):
            raise ValueError(f"{name} must be one row, got {row.size // len(schema.names)}.")
    return rows["low"].ravel(), rows["high"].ravel()

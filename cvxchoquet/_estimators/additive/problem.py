"""The additive model's convex problem."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import reduce
from typing import Any, TypeAlias

import cvxpy as cp
import msgspec
import numpy as np
import scipy.sparse as sp
from scipy.stats import rankdata

from cvxchoquet._cvxpy.trees import hinted, total_of
from cvxchoquet._cvxpy.values import Layout, store
from cvxchoquet._errors import InfeasibleError, warn
from cvxchoquet._estimators.additive.arguments import many_levels
from cvxchoquet._estimators.additive.draws import (
    Draws,
    LikelihoodExpansion,
    LossExpansion,
    SoftmaxExpansion,
)
from cvxchoquet._estimators.additive.rules import Unknowns
from cvxchoquet._estimators.additive.stages import Prior
from cvxchoquet._estimators.additive.variables import (
    TablesVariable,
    kink_axes,
    kinks_prior,
    ranges_of,
)
from cvxchoquet._estimators.contradictions import WeakFeatures, has_no_effect, sampled_rows
from cvxchoquet._estimators.predictor import (
    ClassIntercepts,
    InterceptVariable,
    OffsetVariable,
    Predictor,
)
from cvxchoquet._estimators.problem import FitContext, ModelProblem
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._fitted.audit import made_monotone
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._fitted.tables import Tables
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Ints, Table
from cvxchoquet._inspection.rows import typical_row
from cvxchoquet._modeling.families.base import Family, ScalarFamily
from cvxchoquet._modeling.hints import NoDuals, sum_of_squares
from cvxchoquet._modeling.variable import DerivedCapacity
from cvxchoquet._solving.named import as_constraints
from cvxchoquet._solving.optimize import Certificate, optimize
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.solvers import Solver

# The most rows whose Shapley values are used to find the features with almost no effect.
_MAX_SHAPLEY_ROWS = 2_000
# A larger violation of monotonicity, as a fraction of the predictions' spread, is not solver error.
_MAX_REPAIR = 1e-4

# Gives a fitted estimator, from how often each unit was drawn.
Sampler: TypeAlias = Callable[[Ints, np.random.Generator], Any]


class AdditiveProblem(ModelProblem):
    """The problem that an additive model solves, open for editing.

    Its terms are ``"loss"`` and ``"ridge"``, and its only built-in constraint is ``"monotone"``.

    Attributes
    ----------
    function : Function
        `linear_predictor` as a function of the raw inputs, for rules that hold at every input. With
        three or more unordered classes, this is a dict with one for each.
    variables : dict of str to cvxpy.Variable
        ``"tables"``, ``"intercept"`` and, with more than two grades, ``"cutpoints"``. Unordered
        classes have ``"tables_0"``, ``"tables_1"`` and so on.
    """

    def __init__(
        self,
        data: TrainingData,
        context: FitContext,
        family: Family,
        priors: list[Prior],
        signs: Ints,
        curved: Iterable[int] = (),
    ) -> None:
        """There is a prior for each output. `signs` is outputs by columns, and 0 where free.

        The features at the positions `curved` get the curve of `kinks_prior` from the start.
        """
        self._priors, self._signs, self._ranges = priors, signs, ranges_of(data.rows)
        self._tables = [
            TablesVariable(
                data.schema.names, prior, self._ranges, i, f"tables_{i}" if priors[1:] else "tables"
            )
            for i, prior in enumerate(priors)
        ]
        intercept = ClassIntercepts(len(priors)) if priors[1:] else InterceptVariable()
        predictor = Predictor(data.schema, [*self._tables, intercept, OffsetVariable(data)], family)
        super().__init__(predictor, data, context)
        self.tiebreak = total_of(sum_of_squares(tables.coefficients) for tables in self._tables)
        self._link, self._kink_axes = family.outline(), kink_axes(priors, self._ranges)
        self._unknowns = Unknowns(
            self._tables,
            intercept.unknowns[0],
            data,
            self._ranges,
            self._kink_axes,
            self._add_kinks,
        )
        self.function = self._link.combined(self._unknowns.outputs)
        # The features that have the curve for kinks, and those that were too late for it.
        self._curved, self._missed = set[int](), set[int]()
        self._monotone: dict[int, tuple[int, int]] = {}
        self._has_capacities = False
        self._declare_own(bool(signs.any()))
        for position in curved:
            self._add_kinks(position)

    def capacity_between(self, low: Table, high: Table) -> Any:
        """The set function ``A -> f(high on A, low elsewhere) - f(low)``, f being `prediction`.

        Parameters
        ----------
        low, high : one raw row each

        Returns
        -------
        CapacityVariable, or a dict of them by unordered class
            On all features. Its k is the size of the largest table. An offset has no effect in it.
        """
        rows = two_rows(self._predictor.schema, low, high)
        parts: list[Any] = [[] for _ in self._priors]
        for tables in self._tables:
            parts[tables.output].append(DerivedCapacity(tables.capacity_between(*rows)))
        parts, self._has_capacities = [reduce(operator.add, own) for own in parts], True
        return self._link.combined(parts) if parts[1:] else parts[0]

    def _declare_own(self, is_monotone: bool) -> None:
        """Set the ridge and the built-in constraint, for the tables that there now are."""
        ridges = [own.prior.ridge * sum_of_squares(own.coefficients) for own in self._tables]
        if (count := len(self._priors)) > 1:
            # Only the intercepts' differences matter. This term holds their sum at 0.
            total = cp.Constant(np.ones((1, count))) @ self.variables["intercept"]
            ridges.append(self._data.row_weights.sum() / count**3 * sum_of_squares(total))
        self.objective["ridge"] = total_of(ridges)
        self._own_terms = {name: self.objective[name] for name in ("loss", "ridge")}
        if is_monotone:
            stated = set(self._unknowns.stated)
            self.constraints["monotone"] = self._monotone_constraints()
            self._unknowns.stated = stated

    def _monotone_constraints(self) -> list[cp.Constraint]:
        """A class's probability is monotone if its logit less each other one is."""
        found, outputs, self._monotone = [], self._unknowns.outputs, {}
        for output, position in np.argwhere(self._signs).tolist():
            own, name = outputs[output], self._data.schema.names[position]
            for function in [own - other for other in outputs if other is not own] or [own]:
                rule = self._signs[output, position] * function.slope(name) >= 0
                self._monotone[rule.id] = output, position
                found.append(hinted(rule, NoDuals(rule.args[0])))
        return found

    def _add_kinks(self, position: int) -> None:
        """Add the curve of `kinks_prior`, unless the user has an expression that would lack it."""
        if position in self._curved or position not in self._kink_axes:
            return
        held = {c.id for c in as_constraints(self.constraints.get("monotone", []), "monotone")}
        is_late = bool(self._prediction_parts) or self._has_capacities or self._is_replaced()
        if is_late or position in self._unknowns.stated or held != self._monotone.keys():
            self._missed.add(position)
            return
        data, axis = self._data, self._kink_axes[position]
        for output, prior in enumerate(self._priors):
            own = kinks_prior(prior, axis, data.rows, data.weights)
            name = f"kinks_{output}_{position}"
            self._tables.append(TablesVariable(data.schema.names, own, self._ranges, output, name))
            self._unknowns.fill(self._tables[-1])
            self._predictor = replace(
                self._predictor, blocks=[*self._predictor.blocks, self._tables[-1]]
            )
        self._curved.add(position)
        self._loss = self._predictor.loss(data.rows)
        self.objective["loss"] = self._loss.expression
        self._declare_own(bool(held))

    def _redeclared(self) -> "AdditiveProblem | None":
        if not self._missed:
            return None
        family, curved = self._predictor.family, sorted(self._curved | self._missed)
        return AdditiveProblem(self._data, self._context, family, self._priors, self._signs, curved)

    def _is_replaced(self) -> bool:
        return any(self.objective.get(name) is not term for name, term in self._own_terms.items())

    def _sampler(self, units: Ints) -> Sampler | None:
        """A function that gives a posterior draw, or None if there are no such draws.

        The problem must be solved. `units` numbers the independent rows or groups in the source.
        """
        own, data, family = self._own_terms, self._data, self._predictor.family
        has_groups = many_levels(data.schema, len(self._priors))  # their effects vary only in those
        if self._is_replaced() or has_groups or self._tangents or self._curved:
            return None
        (program, solver), report = self._last_inputs, self._current_report()
        terms = {name: term for name, term in program.terms.items() if name not in own}
        units = units if data.kept is None else units[data.kept]
        layout = Layout(self._predictor.unknowns)
        loss: LossExpansion = (
            LikelihoodExpansion(layout, self._tables[0].training_design(data.rows), family)
            if isinstance(family, ScalarFamily)
            else SoftmaxExpansion(layout, self._loss.expression)
        )
        draws = Draws(
            replace(program, terms=terms), solver, layout, loss, self._priors, np.unique(units).size
        )

        def sample(counts: Ints, rng: np.random.Generator) -> Any:
            gap = draws.draw(counts[units], rng)
            self._note_values(program, replace(report, gap=gap, duals={}))
            return self.to_estimator()

        return sample

    def _signs_held_by(self, constraint: cp.Constraint) -> Ints:
        signs = np.zeros_like(self._signs)
        if (entry := self._monotone.get(constraint.id)) is not None:
            signs[entry] = self._signs[entry]
        return signs.ravel()

    def _finished(self, model: FittedModel) -> FittedModel:
        """Each output gets all its tables in one block, and monotonicity is made exact."""
        blocks = model.blocks_of(Tables)
        merged = [
            msgspec.structs.replace(
                block, tables=[t for b in blocks if b.output == block.output for t in b.tables]
            )
            for block in blocks[: model.outputs]
        ]
        model = model.with_blocks(
            [*merged, *(b for b in model.blocks if not isinstance(b, Tables))]
        )
        return made_monotone(model, _MAX_REPAIR * self._unknowns.unit)

    def _weak_features(self, model: FittedModel, spread: float) -> WeakFeatures | None:
        """Measure effects by the spread of Shapley values. The sign test gets centered ranks."""
        schema, raw = model.schema, self._data.rows
        is_ordered = np.array([name not in schema.levels for name in schema.names])
        signs = model.held_signs[0, is_ordered]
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
        if self._missed:
            warn(
                f"The curvature of {listing(self._data.schema.names[i] for i in self._missed)} was "
                "taken after other expressions, so the rule on it may cost much accuracy. Take it "
                "first, or state the rules in the estimator's edit."
            )
        if not warm:  # start from the approximate optimum that `choose_priors` found
            priors = self._priors
            # The logit of a class against the rest is about its own, less the mean of the others.
            factor = 1 - 1 / len(priors) if priors[1:] else 1
            for tables in self._tables:
                store(tables.coefficients, factor * tables.prior.coefficients)
            intercepts = factor * np.array([prior.intercept for prior in priors])
            centered = intercepts - intercepts.mean() if priors[1:] else intercepts[0, ...]
            store(self.variables["intercept"], centered)
            if "cutpoints" in self.variables:
                store(self.variables["cutpoints"], priors[0].cutpoints)
        self._last_inputs = program, solver
        try:
            return optimize(program, solver, shortcuts, warm_start=True)
        except InfeasibleError as error:
            advice = (
                "If a rule needs an interaction that the model lacks, list it in interactions, as "
                "in ['auto', ('a', 'b')]. The model is flat beyond the data, so a slope can stay "
                "away from 0 only within a region: give one with where."
            )
            raise InfeasibleError(f"{error} {advice}", error.conflict) from None


def posterior_sampler(problem: AdditiveProblem, units: Ints) -> Sampler | None:
    return problem._sampler(units)  # noqa: SLF001


def two_rows(schema: Schema, low: Table, high: Table) -> tuple[Floats, Floats]:
    """Read `low` and `high`, each of which must be exactly one row."""
    rows = {"low": schema.read(low), "high": schema.read(high)}
    for name, row in rows.items():
        if row.size != len(schema.names):
            raise ValueError(f"{name} must be one row, got {row.size // len(schema.names)}.")
    return rows["low"].ravel(), rows["high"].ravel()

"""The problem of an additive model."""

from typing import cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.stats import rankdata

from cvxchoquet._cvxpy.values import store
from cvxchoquet._errors import InfeasibleError
from cvxchoquet._estimators.additive.stages import Prior
from cvxchoquet._estimators.additive.tables import TablesVariable
from cvxchoquet._estimators.contradictions import Idle, has_no_effect, sampled_rows
from cvxchoquet._estimators.predictor import Predictor
from cvxchoquet._estimators.problem import FitContext, ModelProblem
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Ints, Table
from cvxchoquet._inspection.rows import typical_row
from cvxchoquet._modeling.hints import sum_of_squares
from cvxchoquet._modeling.variable import CapacityVariable, DerivedCapacity
from cvxchoquet._solving.optimize import Certificate, optimize
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.solvers import Solver

# So many rows tell which features have next to no effect.
_EXPLAINED_ROWS = 2_000


class AdditiveProblem(ModelProblem):
    """The problem that an additive model solves, open for editing.

    Its terms are ``"loss"`` and ``"ridge"``, and its only own constraint is ``"monotone"``.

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
        self._held = {constraint.id: place for place, constraint in monotone.items()}
        if monotone:
            self.constraints["monotone"] = list(monotone.values())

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

    def _signs_held_by(self, constraint: cp.Constraint) -> Ints:
        signs = np.zeros(len(self._predictor.schema.names), np.int64)
        if (place := self._held.get(constraint.id)) is not None:
            signs[place] = self._tables.signs[place]
        return signs

    def _idle_columns(self, model: FittedModel, spread: float) -> Idle | None:
        schema, raw = model.schema, self._data.rows
        is_ordered = np.array([name not in schema.levels for name in schema.names])
        signs = np.sign(sum(model.held_monotone.values(), 0 * is_ordered))[is_ordered]
        if not signs.any():
            return None
        rows, few = raw[sampled_rows(len(raw))], raw[:: 1 + len(raw) // _EXPLAINED_ROWS]
        values = model.shapley_values(few, typical_row(schema, few, None)[None])[..., 0]
        moves = values[:, is_ordered].std(axis=0)
        if not (mask := (signs != 0) & has_no_effect(moves, moves, spread)).any():
            return None
        ranks = rankdata(rows[:, is_ordered], axis=0, nan_policy="omit")
        ranks -= np.nanmax(ranks, axis=0, initial=0) / 2
        others = [
            sp.eye_array(len(levels), format="csr")[schema.values(rows, name).astype(np.intp)]
            for name, levels in schema.levels.items()
        ]
        advice = "Reverse such a feature's sign in monotone, or leave it out."
        return Idle(
            schema.numeric, np.nan_to_num(ranks) * np.where(signs, signs, 1), mask, others, advice
        )

    def _optimize(
        self, program: Program, solver: Solver, shortcuts: bool, warm: bool
    ) -> Certificate:
        if not warm:  # choosing the prior has left a good start
            start = {
                "intercept": np.array(self._prior.intercept),
                "cutpoints": self._prior.cutpoints,
                "tables": self._prior.coefficients,
            }
            for name in start.keys() & self.variables.keys():
                store(self.variables[name], start[name])
        try:
            return optimize(program, solver, shortcuts, warm_start=True)
        except InfeasibleError as error:
            advice = "If a rule needs an interaction that the model lacks, list it in interactions."
            raise InfeasibleError(f"{error} {advice}", error.conflict) from None


def two_rows(schema: Schema, low: Table, high: Table) -> tuple[Floats, Floats]:
    rows = {"low": schema.read(low), "high": schema.read(high)}
    for name, row in rows.items():
        if row.size != len(schema.names):
            raise ValueError(f"{name} must be one row, got {row.size // len(schema.names)}.")
    return rows["low"].ravel(), rows["high"].ravel()

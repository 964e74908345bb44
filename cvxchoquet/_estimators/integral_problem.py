"""The problem of a model that has one capacity."""

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.trees import hint_of
from cvxchoquet._estimators.contradictions import Idle, has_no_effect, sampled_rows
from cvxchoquet._estimators.data_term import DataTerm
from cvxchoquet._estimators.integral_predictor import IntegralPredictor
from cvxchoquet._estimators.model_problem import ModelProblem, Origin
from cvxchoquet._estimators.scaled_rows import ScaledRows
from cvxchoquet._estimators.scaling import Scaler
from cvxchoquet._input.types import Floats, Ints, Table
from cvxchoquet._modeling.hints import Monotonicity
from cvxchoquet._modeling.variable import CapacityVariable, SymbolicCoordinates


class ModelCapacity(CapacityVariable):
    """The capacity of an estimator's problem, which knows the estimator's scaling."""

    def __init__(self, coordinates: SymbolicCoordinates, scaler: Scaler) -> None:
        self._coordinates, self._scaler = coordinates, scaler

    def scale(self, rows: Table) -> Floats:
        """The integral's inputs for raw rows, after the estimator's directions and scaling."""
        return self._scaler.transform(rows)


class IntegralProblem(ModelProblem):
    """The problem that an estimator solves, open for editing.

    Attributes
    ----------
    capacity : CapacityVariable
        With several levels it stands for each of them: a constraint on it holds in every band,
        a term is averaged over the bands, and its value is their average, as in `capacity_`.
    variables : dict of str to cvxpy.Variable
        ``"capacity"``, and where the model has them ``"intercept"``, ``"bias"``, ``"covariates"``,
        ``"missing"`` and ``"cutpoints"``.
    """

    _predictor: IntegralPredictor

    def __init__(
        self, predictor: IntegralPredictor, loss: DataTerm[ScaledRows], origin: Origin
    ) -> None:
        super().__init__(predictor, loss, origin)
        self.capacity = ModelCapacity(predictor.integral.stated, predictor.scaler)
        if origin.start is not None:
            predictor.start_from(origin.start)

    def _signs_held_by(self, constraint: cp.Constraint) -> Ints:
        scaler, hint = self._predictor.scaler, hint_of(constraint)
        signs, own = {}, self._predictor.integral.stated.coefficients
        if isinstance(hint, Monotonicity) and hint.argument is own:
            signs = {scaler.criteria.names[i]: scaler.directions[i] for i in hint.positions}
        return np.array([signs.get(name, 0) for name in scaler.schema.names])

    def _idle_columns(self, spread: float) -> Idle | None:
        predictor, names = self._predictor, self._predictor.scaler.criteria.names
        signs = sum(map(np.abs, self._held_signs().values()), np.zeros(len(predictor.schema.names)))
        held = (
            signs[[name not in predictor.schema.covariates for name in predictor.schema.names]] > 0
        )
        if not held.any():
            return None
        fitted, rows = predictor.integral.fitted(), self._loss.rows
        importances = np.abs(fitted.factor * fitted.capacity.shapley())
        mask = held & has_no_effect(importances, importances * np.ptp(rows.inputs, axis=0), spread)
        if not mask.any():
            return None
        rows = rows.take(sampled_rows(len(rows.inputs)))
        others = [b.design(rows.raw) for b in predictor.linear_blocks if rows.raw is not None]
        if not hasattr(self._origin.estimator, "directions"):
            advice = "If such an input falls as y rises, reverse it or drop it."
            return Idle(names, rows.inputs, mask, others, advice, are_scores=True)
        advice = (
            "Reverse such a feature's direction, make it a covariate, or leave it out of "
            "cvxchoquet.monotone(mu, criteria=[...])."
        )
        return Idle(names, rows.inputs, mask, others, advice)

"""The problems of the models that have one capacity."""

from dataclasses import replace
from typing import cast

import cvxpy as cp
import numpy as np

from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._cvxpy.trees import hint_of, mentions, substitute, summands
from cvxchoquet._cvxpy.values import number_of, store, value_of
from cvxchoquet._errors import NotConvexError, warn
from cvxchoquet._estimators.blocks.scaled_integral import ScaledIntegral
from cvxchoquet._estimators.contradictions import Idle, has_no_effect, sampled_rows
from cvxchoquet._estimators.data_term import DataTerm
from cvxchoquet._estimators.integral_predictor import IntegralPredictor
from cvxchoquet._estimators.model_problem import ModelProblem, Origin
from cvxchoquet._estimators.scaled_rows import ScaledRows
from cvxchoquet._estimators.scaling import Scaler
from cvxchoquet._input.types import Floats, Ints, Table
from cvxchoquet._modeling.hints import Monotonicity
from cvxchoquet._modeling.penalties import ridge
from cvxchoquet._modeling.variable import CapacityVariable, DerivedCapacity, SymbolicCoordinates
from cvxchoquet._solving.optimize import Certificate, optimize
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.solvers import Solver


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


# Terms are tried at this small precision, and their values have this relative rounding.
_NEAR, _ROUNDING = 1e-3, 1e-7
_TRIED_CRITERIA = 3


class ChoquisticProblem(IntegralProblem):
    """The logit is ``C_nu(x) + intercept``, where nu is the precision times the capacity.

    Constraints on `capacity` bind the normalized capacity. Terms act on nu.

    Attributes
    ----------
    capacity : CapacityVariable
        Its value is normalized.
    precision : cvxpy.Expression
        gamma, the total of nu.
    variables : dict of str to cvxpy.Variable
    """

    def __init__(
        self, predictor: IntegralPredictor, loss: DataTerm[ScaledRows], origin: Origin
    ) -> None:
        super().__init__(predictor, loss, origin)
        self._integral = cast(ScaledIntegral, predictor.integral)
        self._stand_in = self._integral.stated.coefficients
        self.precision = self._integral.precision

    def _over_constraints(self, expression: cp.Expression) -> tuple[Program, cp.Expression]:
        found = super()._over_constraints(expression)
        if not mentions(expression, self._stand_in):
            self._find_neutral(Solver())
        return found

    def _optimize(
        self, program: Program, solver: Solver, shortcuts: bool, warm: bool
    ) -> Certificate:
        integral = self._integral
        self._check_terms()
        self._find_neutral(solver)
        certificate = optimize(program, solver, shortcuts, warm)
        if integral.has_signal():
            if integral.has_cancelling_band():
                warn(
                    "A band's total is held at 0, as the constraints need it non-negative. Some "
                    "criteria then get importance only to offset others that fall there. Make "
                    "those covariates, or constrain nothing but monotone(mu, criteria=[...])."
                )
        elif len(integral.bands_of_rounding()) == len(integral.levels):
            warn(
                "There is no monotone signal: the best precision is 0, so the criteria have no "
                "effect and the capacity says nothing about the data. Check the directions."
            )
        else:
            warn(
                "There is no monotone signal in total: the criteria that may fall outweigh the "
                "others, so the precision is held at 0, and no criterion has any effect. Reverse "
                "the directions of those that fall, or make them covariates."
            )
            zeros = [nu == 0 for nu in integral.unknowns]
            certificate = optimize(replace(program, implied=zeros), solver, shortcuts)
        for nu in integral.bands_of_rounding():
            store(nu, np.zeros(nu.size))
        return certificate

    def _idle_columns(self, spread: float) -> Idle | None:
        """Without a signal, the solve has warned already."""
        return super()._idle_columns(spread) if self._integral.has_signal() else None

    def _find_neutral(self, solver: Solver) -> None:
        """Find the smallest-ridge capacity that meets the constraints, or name their clash.

        The problem itself cannot show a clash: at precision 0, all of them hold.
        """
        own, self._integral.neutral = self._integral.stated, self._integral.mean()
        stated = {
            name: found
            for name, group in self._declared().constraints.items()
            if (found := [c for c in group if mentions(c, self._stand_in)])
        }
        if all(isinstance(hint_of(c), Monotonicity) for group in stated.values() for c in group):
            return
        mu = DerivedCapacity(SymbolicCoordinates.in_basis(own.criteria, own.basis))
        coefficients = coordinates_of(mu).coefficients
        constraints = {
            name: [substitute(c, {self._stand_in.id: coefficients}) for c in group]
            for name, group in stated.items()
        }
        program = Program({"ridge": ridge(mu)}, constraints, constraints, [mu.total == 1])
        optimize(program, solver.auxiliary(), shortcuts=True)
        self._integral.neutral = value_of(coefficients)

    def _check_terms(self) -> None:
        """Refuse a term that is least at some positive precision, and would draw the fit there.

        A convex term has no such preference if it rises from nu = 0, or is linear along each ray.
        It is tried along the mean, and along some capacities that favour one criterion.
        """
        own, mean = self._integral.stated, self._integral.mean()
        masses = np.eye(min(own.basis.d, _TRIED_CRITERIA), own.basis.size)
        rays = [mean, *(0.1 * mean + 0.9 * own.basis.from_masses(row) for row in masses)]
        for name, term in self.objective.items():
            parts = (part.weighted() for part in summands(term) if not hint_of(part.expression))
            own_parts = (p for p in parts if [v.id for v in p.variables()] == [self._stand_in.id])
            if any(_prefers_a_precision(p, self._stand_in, ray) for p in own_parts for ray in rays):
                raise NotConvexError(
                    f"The term {name!r} acts on the capacity times the precision, and would draw "
                    "the precision to a value of its own. To pull towards a capacity, such as the "
                    "plain mean, use cvxchoquet.distance(mu, reference). Write a target as "
                    "0.3 * mu.total, and not as 0.3."
                )


def _prefers_a_precision(term: cp.Expression, variable: cp.Variable, ray: Floats) -> bool:
    points = ({variable.id: cp.Constant(precision * ray)} for precision in (0, _NEAR, 1))
    with np.errstate(all="ignore"):
        zero, near, far = (number_of(substitute(term, point)) for point in points)
    if not np.isfinite(zero):
        return bool(np.isfinite(far))
    rounding = _ROUNDING * max(abs(zero), abs(far))
    is_linear = abs(zero) <= rounding and abs(near - _NEAR * far) <= rounding
    return near < zero - rounding and not is_linear

"""The problems of the models that have one capacity."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias, cast

import cvxpy as cp
import numpy as np

from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._cvxpy.trees import hint_of, mentions, substitute, summands, total_of
from cvxchoquet._cvxpy.values import number_of, store, value_of
from cvxchoquet._errors import NotConvexError, UnknownNameError, warn
from cvxchoquet._estimators.contradictions import WeakFeatures, has_no_effect, sampled_rows
from cvxchoquet._estimators.integral.covariates import LinearVariable
from cvxchoquet._estimators.integral.inputs import mean_variance
from cvxchoquet._estimators.integral.variables import IntegralVariable, NormalizedIntegralVariable
from cvxchoquet._estimators.parameters import is_auto
from cvxchoquet._estimators.predictor import Predictor
from cvxchoquet._estimators.problem import FitContext, ModelProblem
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._fitted.integral import Integral
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._fitted.scaling import Scaler
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.types import Floats, Ints, Table
from cvxchoquet._modeling.hints import Monotonicity, monotonicity_in
from cvxchoquet._modeling.penalties import ridge
from cvxchoquet._modeling.variable import CapacityVariable, DerivedCapacity, SymbolicCoordinates
from cvxchoquet._solving.named import NotAConstraintError, as_constraints, as_term
from cvxchoquet._solving.optimize import Certificate, optimize
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.solvers import Solver

Penalty: TypeAlias = Callable[[CapacityVariable], cp.Expression]
Statement: TypeAlias = Callable[[CapacityVariable], Any]
Statements: TypeAlias = Mapping[str, Statement | None] | Iterable[Statement] | None

# A term is evaluated at the precisions 0, this one and 1, to see whether it prefers one.
_SMALL_PRECISION = 1e-3
# The relative rounding error of those values.
_TERM_ROUNDING = 1e-7
# It is evaluated at the arithmetic mean, and at this many capacities that favour one criterion.
_TRIED_CRITERIA = 3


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
        With several bands it stands for each of them: a constraint on it holds in every band,
        a term is averaged over the bands, and its value is their average, as in `capacity_`.
    variables : dict of str to cvxpy.Variable
        ``"capacity"``, and where the model has them ``"intercept"``, ``"bias"``, ``"covariates"``,
        ``"missing"`` and ``"cutpoints"``.
    """

    def __init__(self, predictor: Predictor, data: TrainingData, context: FitContext) -> None:
        super().__init__(predictor, data, context)
        integral = self._integral = cast(IntegralVariable, predictor.blocks[0])
        self.capacity = ModelCapacity(integral.stated, integral.scaler)
        # With no scaling or intercept, mu's integrals are predictions.
        if len(predictor.blocks) == 1:
            self._prediction_parts += integral.band_coefficients
        if context.start is not None and "intercept" in self.variables:
            # With other bands, the integral differs by a constant that depends on their edges.
            zero, intercept = np.zeros((1, integral.stated.basis.d)), self.variables["intercept"]
            before = context.start.blocks_of(Integral)[0].at_inputs(zero).item()
            shift = before - number_of(total_of(integral.at_inputs(zero)))
            store(intercept, value_of(intercept) + shift)

    def _add_constraints_and_penalties(
        self, estimator: Any, built_in: Mapping[str, Statement]
    ) -> None:
        """Add the estimator's constraints, ridges and penalty."""
        for name, statement in _merged(built_in, estimator.constraints).items():
            try:
                self.constraints[name] = statement(self.capacity)
            except Exception as error:
                error.add_note(f"This happened in the constraint {name!r}.")
                raise
        if "monotone" in built_in and "monotone" not in _named(estimator.constraints):
            self._warn_of_partial_monotonicity()
        alpha = self._auto_alpha() if is_auto(estimator.alpha) else float(estimator.alpha)
        self.tiebreak = self._integral.ridge()  # `solve` skips it where the optimum is unique
        self.objective["ridge"] = alpha * self.tiebreak
        if squares := [part for block in self._linear_blocks() for part in block.tiebreaks()]:
            # A covariate's effect then costs as much as a criterion's, under any scaling.
            weight = alpha / mean_variance(self._integral.inputs, self._data.weights)
            self.objective["covariate ridge"] = weight * total_of(squares)
        if estimator.penalty is not None:
            penalty = as_term(estimator.penalty(self.capacity), "The penalty")
            self.objective["penalty"] = float(estimator.penalty_weight) * penalty

    def _auto_alpha(self) -> float:
        """Half the loss's curvature, so that the ridge has the weight of one row in any unit of y.

        If all sample weights are at most 0.1, or their median is 10 or more, they are not taken as
        counts of rows, and alpha is multiplied by their order of magnitude. Under the squared loss
        it never exceeds 1, the default of scikit-learn's `Ridge`. An exposure multiplies it by its
        mean.
        """
        data, loss = self._data, self._loss.row_loss.loss
        weights = data.weights if data.exposures is None else data.sample_weights
        weights = np.ones(1) if weights is None else weights
        least = 0 if loss.profile().is_quadratic else np.median(weights)
        weight = 10.0 ** math.trunc(math.log10(np.clip(1, least, weights.max())))
        return self._predictor.family.relative_curvature() * weight * data.exposure_unit

    def _warn_of_partial_monotonicity(self) -> None:
        for name, item in self.constraints.items():
            hints = monotonicity_in(as_constraints(item, name))
            if any(len(hint.positions) < hint.basis.d for hint in hints):
                warn(
                    f"The constraint {name!r} holds some criteria monotone, but the built-in one "
                    "already holds all. To replace that, name it 'monotone'."
                )

    def _linear_blocks(self) -> list[LinearVariable]:
        blocks = self._predictor.blocks
        return [block for block in blocks if isinstance(block, LinearVariable) and block.unknowns]

    def _signs_held_by(self, constraint: cp.Constraint) -> Ints:
        schema, hint = self._predictor.schema, hint_of(constraint)
        signs = np.zeros(len(schema.names), np.int64)
        if isinstance(hint, Monotonicity) and hint.argument is self._integral.stated.coefficients:
            held, columns = list(hint.positions), np.array(schema.positions("criterion"))
            signs[columns[held]] = self._integral.scaler.directions[held]
        return signs

    def _weak_features(self, model: FittedModel, spread: float) -> WeakFeatures | None:
        [fitted], inputs = model.blocks_of(Integral), self._integral.inputs
        if not model.held_monotone:
            return None
        is_held = np.any(list(model.held_monotone.values()), axis=0)[fitted.columns]
        importances = np.abs(fitted.precision * fitted.capacity.shapley())
        is_weak = is_held & has_no_effect(importances, importances * np.ptp(inputs, axis=0), spread)
        if not is_weak.any():
            return None
        names, sample = model.schema.criteria, sampled_rows(len(inputs))
        others = [block.design(self._data.rows[sample]) for block in self._linear_blocks()]
        if not hasattr(self._context.estimator, "directions"):
            advice = "If such an input falls as y rises, reverse it or drop it."
            return WeakFeatures(names, inputs[sample], is_weak, others, advice, are_scores=True)
        advice = (
            "Reverse such a feature's direction, make it a covariate, or leave it out of "
            "cvxchoquet.monotone(mu, criteria=[...])."
        )
        return WeakFeatures(names, inputs[sample], is_weak, others, advice)


def with_constraints_and_penalties(
    problem: IntegralProblem, estimator: Any, built_in: Mapping[str, Statement]
) -> IntegralProblem:
    problem._add_constraints_and_penalties(estimator, built_in)  # noqa: SLF001
    return problem


def _merged(built_in: Mapping[str, Statement], statements: Statements) -> dict[str, Statement]:
    """A user's statement replaces the built-in one of its name, and None removes that."""
    merged = dict(built_in)
    for name, statement in _named(statements).items():
        if callable(statement):
            merged[name] = statement
        elif statement is not None:
            raise NotAConstraintError(
                f"The constraint {name!r} must be a function of mu, as in "
                f"lambda mu: mu.total <= 2; got {statement!r}."
            )
        elif merged.pop(name, None) is None:
            raise UnknownNameError(
                f"constraints drops {name!r}, but there is no such constraint. "
                f"The built-in ones are: {listing(built_in) or 'none'}."
            )
    return merged


def _named(statements: Statements) -> dict[str, Statement | None]:
    if statements is None or isinstance(statements, Mapping):
        return dict(statements or {})
    listed = [statements] if callable(statements) else statements
    if not isinstance(listed, list | tuple):  # an iterator would be spent by the first fit
        raise NotAConstraintError(
            "constraints must be a list of functions of mu, or a mapping from names to them; "
            f"got {statements!r}."
        )
    return {
        f"{getattr(statement, '__name__', type(statement).__name__)}[{position}]": statement
        for position, statement in enumerate(listed)
    }


class ChoquisticProblem(IntegralProblem):
    """The logit is ``C_nu(x) + intercept``, where nu is the precision times the capacity.

    Constraints on `capacity` apply to the normalized capacity, but objective terms apply to nu.

    Attributes
    ----------
    capacity : CapacityVariable
        Its value is normalized.
    precision : cvxpy.Expression
        gamma, the total of nu.
    variables : dict of str to cvxpy.Variable
    """

    _integral: NormalizedIntegralVariable

    def __init__(self, predictor: Predictor, data: TrainingData, context: FitContext) -> None:
        super().__init__(predictor, data, context)
        self._placeholder = self._integral.stated.coefficients
        self.precision = self._integral.precision

    def _over_constraints(self, expression: cp.Expression) -> tuple[Program, cp.Expression]:
        found = super()._over_constraints(expression)
        if not mentions(expression, self._placeholder):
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
        elif len(integral.zero_bands()) == len(integral.capacities):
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
            zeros = [nu == 0 for nu in integral.band_coefficients]
            certificate = optimize(replace(program, implied=zeros), solver, shortcuts)
        for nu in integral.zero_bands():
            store(nu, np.zeros(nu.size))
        return certificate

    def _weak_features(self, model: FittedModel, spread: float) -> WeakFeatures | None:
        """As in the base class, but None at precision 0, where `_optimize` has warned."""
        return super()._weak_features(model, spread) if self._integral.has_signal() else None

    def _find_neutral(self, solver: Solver) -> None:
        """Find the capacity to report at precision 0: the feasible one of smallest ridge.

        This also raises if the constraints on the capacity are infeasible. The main problem cannot
        detect that, because nu = 0 satisfies all of them once they are homogenized.
        """
        own, self._integral.neutral = self._integral.stated, self._integral.mean()
        stated = {
            name: found
            for name, group in self._declared().constraints.items()
            if (found := [c for c in group if mentions(c, self._placeholder)])
        }
        hints = (hint_of(c) for group in stated.values() for c in group)
        if all(isinstance(h, Monotonicity) and h.argument is self._placeholder for h in hints):
            return
        mu = DerivedCapacity(SymbolicCoordinates.in_basis(own.criteria, own.basis))
        coefficients = coordinates_of(mu).coefficients
        constraints = {
            name: [substitute(c, {self._placeholder.id: coefficients}) for c in group]
            for name, group in stated.items()
        }
        program = Program({"ridge": ridge(mu)}, constraints, constraints, [mu.total == 1])
        optimize(program, solver.auxiliary(), shortcuts=True)
        self._integral.neutral = value_of(coefficients)

    def _check_terms(self) -> None:
        """Refuse a term that is minimized at a positive precision, which would bias the fit.

        Along a ray ``nu = gamma * mu``, a convex term is accepted if it does not decrease from
        gamma = 0, or if it is proportional to gamma. The rays that are tested are the arithmetic
        mean and a few capacities with most of their weight on one criterion.
        """
        own, mean = self._integral.stated, self._integral.mean()
        masses = np.eye(min(own.basis.d, _TRIED_CRITERIA), own.basis.size)
        rays = [mean, *(0.1 * mean + 0.9 * own.basis.from_masses(row) for row in masses)]
        for name, term in self.objective.items():
            parts = (part.weighted() for part in summands(term) if not hint_of(part.expression))
            own_parts = (
                p for p in parts if [v.id for v in p.variables()] == [self._placeholder.id]
            )
            if any(
                _prefers_a_precision(p, self._placeholder, ray) for p in own_parts for ray in rays
            ):
                raise NotConvexError(
                    f"The term {name!r} acts on the capacity times the precision, and would bias "
                    "the precision towards one value. To pull towards a capacity, such as the "
                    "plain mean, use cvxchoquet.distance(mu, reference). Write a target as "
                    "0.3 * mu.total, and not as 0.3."
                )


def _prefers_a_precision(term: cp.Expression, variable: cp.Variable, ray: Floats) -> bool:
    points = ({variable.id: cp.Constant(precision * ray)} for precision in (0, _SMALL_PRECISION, 1))
    with np.errstate(all="ignore"):
        zero, near, far = (number_of(substitute(term, point)) for point in points)
    if not np.isfinite(zero):
        return bool(np.isfinite(far))
    rounding = _TERM_ROUNDING * max(abs(zero), abs(far))
    is_linear = abs(zero) <= rounding and abs(near - _SMALL_PRECISION * far) <= rounding
    return near < zero - rounding and not is_linear

"""The classifier's problem: convex in nu = gamma mu, yet stated in the normalized mu."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import cvxpy as cp
import numpy as np

from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._cvxpy.atoms import Derived
from cvxchoquet._cvxpy.trees import at_zero, hint_of, total_of, variables_of
from cvxchoquet._cvxpy.values import number_of, store, value_of
from cvxchoquet._errors import NotConvexError, warn
from cvxchoquet._estimators.levels import Bands
from cvxchoquet._estimators.model_problem import Instance, ModelProblem
from cvxchoquet._estimators.rewrites.homogenization import homogenize
from cvxchoquet._estimators.scaling import Scaler
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.hints import Monotonicity
from cvxchoquet._modeling.penalties import ridge
from cvxchoquet._modeling.symbolic import SymbolicCoordinates
from cvxchoquet._modeling.variable import CapacityVariable
from cvxchoquet._solving.optimize import optimize
from cvxchoquet._solving.problem import Problem
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.solvers import Solver

# A precision that moves no logit by more than this is zero to the solvers' accuracy.
_NO_SIGNAL = 1e-6


class ChoquisticProblem(ModelProblem):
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

    _homogeneous = True

    def __init__(self, scaler: Scaler, bands: Bands, k: int | None, span: float) -> None:
        super().__init__(scaler, bands, k, bias="single")
        self.precision = total_of(
            share * level.total() for share, level in zip(bands.shares, self._levels, strict=True)
        )
        self._negligible = _NO_SIGNAL / (span or 1.0)
        # What the capacity is where the precision is zero and the data say nothing about it.
        d = len(scaler.criteria)
        self._neutral = self._stated.basis.additive(np.full(d, 1 / d))

    @property
    def _has_stand_in(self) -> bool:
        return True

    def _average(self) -> Floats | None:
        return self._normalized(super()._average(), self._negligible * self._bands.shares.min())

    def _band_capacity(self, band: int) -> Floats | None:
        nu = self._unknowns[band]
        return None if nu.value is None else self._normalized(value_of(nu), self._negligible)

    def _band_over_precision(self, band: int) -> Floats:
        gamma = number_of(self.precision)
        return value_of(self._unknowns[band]) / gamma if gamma > self._negligible else self._neutral

    def _normalized(self, nu: Floats | None, negligible: float) -> Floats | None:
        if nu is None:
            return None
        gamma = self._stated.basis.total_row @ nu
        return nu / gamma if gamma > negligible else self._neutral

    def _program(self) -> Program:
        return replace(super()._program(), implied=[level.total() >= 0 for level in self._levels])

    def _instances(self, name: str, constraint: cp.Constraint) -> Iterator[Instance]:
        self._check_alone(constraint, f"The constraint {name!r}")
        size, bands = self._stated.basis.size, range(len(self._levels))
        for band, level in enumerate(self._levels):
            scaled = homogenize(self._with(constraint, level.coefficients), level.total())
            yield scaled, self._with(constraint, Derived(size, partial(self._band_capacity, band)))
        if self._speaks_of_rows(constraint):
            scaled = homogenize(self._for_whole(constraint, self._unknowns), self.precision)
            shares = [Derived(size, partial(self._band_over_precision, band)) for band in bands]
            yield scaled, self._for_whole(constraint, shares)

    def _check_alone(self, part: cp.Expression | cp.Constraint, what: str) -> None:
        if len(variables_of([part])) > 1:
            raise NotConvexError(
                f"{what} mixes the normalized capacity with other variables, which is not convex "
                "in this model. Speak of the capacity alone, or of prediction(X) and precision."
            )

    def _normalized_program(self, mu: CapacityVariable) -> Program:
        """The constraints on the capacity, for `mu` at precision 1. At 0 all of them would hold."""
        constraints = {
            name: [
                self._with(c, coordinates_of(mu).coefficients)
                for c in group
                if self._speaks_of_capacity(c)
            ]
            for name, group in Problem._program(self).constraints.items()
        }
        constraints = {name: group for name, group in constraints.items() if group}
        return Program({"ridge": ridge(mu)}, constraints, constraints, [mu.total == 1])

    def _over_constraints(self, expression: cp.Expression) -> tuple[Program, cp.Expression]:
        program = self._program()
        if not self._speaks_of_capacity(expression):
            self._find_neutral(Solver())
            return program, expression
        # Divide every variable by the precision. Constraints on the capacity do not notice,
        # and the others are homogenized in its reciprocal.
        self._check_alone(expression, "The expression")
        reciprocal, constraints = cp.Variable(nonneg=True), {}
        for name, group in program.constraints.items():
            constraints[name] = [part for c in group for part in homogenize(c, reciprocal)]
        implied = [*program.implied, self.precision == 1]
        return Program({}, constraints, constraints, implied), self._for_whole(
            expression, self._unknowns
        )

    def _optimize(self, program: Program, solver: Solver, shortcuts: bool, warm: bool) -> None:
        self._warn_of_fixed_targets()
        self._find_neutral(solver)
        optimize(program, solver, shortcuts, warm)
        if all(number_of(level.total()) <= self._negligible for level in self._levels):
            warn(
                "There is no monotone signal: the best precision is 0, so the model predicts a "
                "constant and the capacity says nothing about the data. Check the directions."
            )
            if not all(map(self._is_rounding, self._levels)):  # monotonicity was dropped
                zeros = [level.coefficients == 0 for level in self._levels]
                optimize(replace(program, implied=zeros), solver, shortcuts)
        for level in filter(self._is_rounding, self._levels):
            store(level.coefficients, np.zeros(level.basis.size))

    def _is_rounding(self, level: SymbolicCoordinates) -> bool:
        largest = np.abs(value_of(level.coefficients)).max()
        return bool(
            number_of(level.total()) <= self._negligible and largest <= 100 * self._negligible
        )

    def _find_neutral(self, solver: Solver) -> None:
        """Find the smallest-ridge capacity that meets the constraints, or name their clash."""
        mu = CapacityVariable(self.capacity.criteria, self.capacity.k)
        program, d = self._normalized_program(mu), len(mu.criteria)
        self._neutral = self._stated.basis.additive(np.full(d, 1 / d))
        constraints = [c for group in program.constraints.values() for c in group]
        if not all(isinstance(hint_of(c), Monotonicity) for c in constraints):
            optimize(program, solver.auxiliary(), shortcuts=True)
            self._neutral = value_of(coordinates_of(mu).coefficients)

    def _warn_of_fixed_targets(self) -> None:
        for name, term in self.objective.items():
            if self._speaks_of_capacity(term) and len(term.variables()) == 1:
                with np.errstate(all="ignore"):
                    value = number_of(at_zero(term))
                if not abs(value) <= 1e-12:
                    warn(
                        f"The term {name!r} is not zero when the capacity is. Penalties act on "
                        "the capacity times the precision, so write a target as 0.3 * mu.total "
                        "and not as 0.3."
                    )

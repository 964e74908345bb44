"""Homogenization: constraints on a normalized capacity mu, rewritten for nu = gamma * mu.

The classifier's loss is convex in nu, but users constrain mu = nu / gamma. For gamma > 0, a convex
constraint g(mu) <= 0 is equivalent to its perspective, gamma g(nu / gamma) <= 0, which is jointly
convex in nu and gamma.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, cast

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.reductions import AffineParts, cone_constraints
from cvxchoquet._cvxpy.trees import at_zero, hint_of, substitute, variables_of, with_args
from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._errors import NotConvexError
from cvxchoquet._modeling.hints import Monotonicity
from cvxchoquet._solving.program import Program, Rewrite


class Quotient(NamedTuple):
    """`variable` stands for ``numerator / denominator``."""

    variable: cp.Variable
    numerator: cp.Variable
    denominator: cp.Expression


class Homogenization(Rewrite):
    """Replaces each constraint on quotients by its perspective in their denominator.

    All quotients in one constraint have the same denominator. That is either a band's total, one of
    `totals`, or the `precision`, which is their weighted average.
    """

    def __init__(
        self, quotients: Iterable[Quotient], totals: list[cp.Expression], precision: cp.Expression
    ) -> None:
        super().__init__()
        self._quotients = {quotient.variable.id: quotient for quotient in quotients}
        self._numerators = {key: quotient.numerator for key, quotient in self._quotients.items()}
        self._totals, self._precision = totals, precision

    def apply(self, program: Program) -> Program:
        constraints = {
            name: [part for c in group for part in self._homogenized(c, f"The constraint {name!r}")]
            for name, group in program.constraints.items()
        }
        totals = [self._precision] if self._allows_negative_totals(program) else self._totals
        implied = [*program.implied, *(total >= 0 for total in totals)]
        return replace(program, constraints=constraints, implied=implied)

    def apply_to_range(
        self, program: Program, expression: cp.Expression
    ) -> tuple[Program, cp.Expression]:
        """Rewrite for the range of an expression, by the Charnes-Cooper transformation.

        If the expression contains quotients, every variable is divided by the precision, so that
        the quotients become their numerators. Constraints on the capacity are homogeneous by then,
        and so keep their meaning. The others are homogenized in a new variable, 1 / precision.
        """
        program = self.apply(program)
        if self._denominator(expression, "The expression") is None:
            return program, expression
        reciprocal = cp.Variable(nonneg=True)
        constraints = {
            name: [part for c in group for part in _homogenize(c, reciprocal)]
            for name, group in program.constraints.items()
        }
        implied = [*program.implied, self._precision == 1]
        return Program({}, constraints, constraints, implied), substitute(
            expression, self._numerators
        )

    def _allows_negative_totals(self, program: Program) -> bool:
        """Whether single bands may have negative totals, if the precision is non-negative.

        They may if the capacity is constrained only by monotonicity in some, but not all, criteria.
        """
        hints = [
            hint_of(constraint)
            for constraint in program.all_constraints()
            if any(variable.id in self._quotients for variable in variables_of([constraint]))
        ]
        held = [hint for hint in hints if isinstance(hint, Monotonicity)]
        return 0 < len(held) == len(hints) and all(len(h.positions) < h.basis.d for h in held)

    def _homogenized(self, constraint: cp.Constraint, what: str) -> list[cp.Constraint]:
        denominator = self._denominator(constraint, what)
        if denominator is None:
            return [constraint]
        if isinstance(constraint, cp.FiniteSet):
            raise NotConvexError(
                f"{what} gives the normalized capacity a finite set of values, "
                "which is not convex in this model."
            )
        parts = _homogenize(substitute(constraint, self._numerators), denominator)
        self._record(constraint, parts[-1], denominator)
        return parts

    def _denominator(self, part: cp.Expression | cp.Constraint, what: str) -> cp.Expression | None:
        """The denominator of the quotients in `part`, or None if it has none."""
        variables = variables_of([part])
        quotients = [self._quotients[v.id] for v in variables if v.id in self._quotients]
        if 0 < len(quotients) < len(variables):
            raise NotConvexError(
                f"{what} mixes the normalized capacity with other variables, which is not convex "
                "in this model. Use the capacity alone, or prediction(X) and precision."
            )
        return quotients[0].denominator if quotients else None


def _homogenize(constraint: cp.Constraint, gamma: cp.Expression) -> list[cp.Constraint]:
    """Constraints on x that hold when x / gamma satisfies `constraint`, for gamma > 0.

    In conic form every argument f is affine, so gamma f(x / gamma) = f(x) + (gamma - 1) f(0).
    Auxiliary variables are scaled by gamma too. Polyhedral constraints stay polyhedral, and
    monotonicity is homogeneous already.
    """
    if isinstance(hint_of(constraint), Monotonicity):
        return [constraint]
    conic = cone_constraints(constraint)
    return [with_args(part, [_perspective(arg, gamma) for arg in part.args]) for part in conic]


def _perspective(affine: cp.Expression, gamma: cp.Expression) -> cp.Expression:
    """The perspective of an affine expression f: f(x) + (gamma - 1) f(0)."""
    constant = at_zero(affine)
    if not constant.parameters():
        try:
            value = value_of(constant)
        except ValueError:  # CVXPY compiles some stacks of sparse blocks that it cannot evaluate
            value = np.broadcast_to(AffineParts(affine).constant, affine.size)
            value = value.reshape(affine.shape, order="F")
        constant = cp.Constant(np.where(np.isinf(value), 0, value))  # infinity needs no scaling
    return cast(cp.Expression, affine + (gamma - 1) * constant)

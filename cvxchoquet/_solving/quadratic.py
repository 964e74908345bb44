"""Minimizing one quadratic with many linear terms, under a program's terms and constraints."""

import numpy as np
import scipy.linalg

from cvxchoquet._cvxpy.trees import is_bounded_below, scaled_sum, summands
from cvxchoquet._cvxpy.values import Layout
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.conic.steps import Step
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.subproblem import Goal, ensure_optimal
from cvxchoquet._solving.verify.feasibility import ensure_feasible, is_feasible


class QuadraticModel:
    """The program's objective plus ``g'd + d'H d / 2``, where d is the change of the `layout`.

    The change is measured from the current values. H must be positive definite. A change of the
    objective by `unit` should move the variables by about their own size, and the gap is relative
    to `reducible_loss`.
    """

    def __init__(
        self,
        program: Program,
        solver: Solver,
        layout: Layout,
        hessian: Floats,
        unit: float,
        reducible_loss: float,
    ) -> None:
        self._program, self._solver, self._layout, self._unit = program, solver, layout, unit
        self.origin, self._columns = layout.read(), np.sqrt(unit / hessian.diagonal())
        self._hessian = hessian * np.outer(self._columns, self._columns) / unit
        self._factor = scipy.linalg.cho_factor(self._hessian)
        self._parts = list(summands(program.objective))
        objective = scaled_sum(self._parts, unit)
        self._goal = Goal(objective, layout, reducible_loss / unit, is_bounded_below(self._parts))
        self._feasible_set = FeasibleSet(program.all_constraints(), shortcuts=True)

    def solved(self, right: Floats) -> Floats:
        """``inv(H) @ right``, for a vector or a matrix."""
        scaled = scipy.linalg.cho_solve(self._factor, (right.T * self._columns).T, False, False)
        return np.asarray((scaled.T * self._columns).T / self._unit)

    def minimize(self, gradient: Floats) -> float:
        """Set the variables to the optimum for this g, and return its gap.

        The solver is needed only if there are other terms, or the Newton step is not feasible.
        """
        self._layout.write(self.origin - self.solved(gradient))
        if not self._parts and is_feasible(self._program):
            return 0.0
        step = Step(
            self.origin, self._columns, self._hessian, self._columns * gradient / self._unit
        )
        gap = self._feasible_set.minimize(self._goal, self._solver, step).gap
        ensure_optimal(gap, self._solver)
        ensure_feasible(self._program, self._feasible_set, self._solver, {})
        return gap

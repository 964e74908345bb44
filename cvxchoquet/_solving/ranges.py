"""The least values of an affine expression over the feasible set."""

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.compiled import Compiled
from cvxchoquet._cvxpy.patterns import is_polyhedral
from cvxchoquet._cvxpy.trees import variables_of
from cvxchoquet._cvxpy.values import Snapshot, is_discrete, value_of
from cvxchoquet._errors import UnboundedError
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.hints import monotonicity_in
from cvxchoquet._solving.drivers.simplex import Simplex
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.subproblem import Goal, ensure_optimal
from cvxchoquet._solving.verify.diagnosis import check_parameters, explained
from cvxchoquet._solving.verify.feasibility import ensure_feasible

# A lattice of more criteria is left to constraint generation.
_MOST_LISTED_CRITERIA = 10


def check_affine(expression: object, what: str) -> None:
    if not isinstance(expression, cp.Expression):
        raise TypeError(f"{what} must be a CVXPY expression, got {type(expression).__name__}.")
    if not expression.is_affine():
        raise ValueError(f"{what} must be affine, but is {expression.curvature.lower()}.")


class Range:
    """The values that an affine expression can take. Variables keep theirs.

    Linear constraints are compiled once for the simplex method, unless the user chose otherwise.
    What that does not settle is solved as any other problem.
    """

    def __init__(self, program: Program, expression: cp.Expression, solver: Solver) -> None:
        self._vector = cp.reshape(expression, (expression.size,), order="C")
        self._program = Program(
            {"expression": cp.sum(self._vector)},
            program.constraints,
            program.stated,
            program.implied,
        )
        check_parameters(self._program)
        self._solver, self._feasible_set = solver, FeasibleSet(program.all_constraints(), True)
        self._simplex: Simplex | None = None
        if solver.name in ("CLARABEL", "HIGHS") and not solver.options and self._is_linear():
            image = cp.Variable(expression.size)
            constraints = [*self._feasible_set.constraints, image == self._vector]
            compiled = Compiled(cp.Constant(0.0), constraints, {})
            self._places, self._columns = compiled.places([image]), compiled.program.c.size
            if compiled.program.cones.is_polyhedral:
                self._simplex = Simplex(compiled.program)
        # First, because a solver may call an infeasible problem unbounded.
        self.minimizer(np.zeros(expression.size))

    def minimizer(self, weights: Floats) -> Floats | None:
        """The expression where ``weights @ expression`` is least; None if that has no limit."""
        if self._simplex is not None:
            cost = np.zeros(self._columns)
            cost[self._places] = weights
            if (x := self._simplex.minimizer(cost)) is not None:
                return x[self._places]
        before = Snapshot(self._program.variables)
        try:
            with explained(self._program, self._solver, shortcuts=True):
                return self._solved(weights)
        finally:
            before.restore()

    def least(self, weights: Floats) -> float:
        found = self.minimizer(weights)
        return -np.inf if found is None else float(weights @ found)

    def _solved(self, weights: Floats) -> Floats | None:
        if not weights.any():
            self._feasible_set.minimize(Goal(cp.Constant(0.0)), self._solver)
            return None
        try:
            solution = self._feasible_set.minimize(Goal(weights @ self._vector), self._solver)
        except UnboundedError:
            return None
        ensure_optimal(solution.gap, self._solver)
        ensure_feasible(self._program, self._feasible_set, self._solver, {})
        return value_of(self._vector).copy()

    def _is_linear(self) -> bool:
        constraints = self._feasible_set.constraints
        bases = [hint.basis for hint in monotonicity_in(constraints)]
        return (
            all(map(is_polyhedral, constraints))
            and not any(map(is_discrete, variables_of([self._vector, *constraints])))
            and all(b.splits_by_neighbours or b.d <= _MOST_LISTED_CRITERIA for b in bases)
        )

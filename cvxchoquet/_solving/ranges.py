"""The least values of an affine expression over the feasible set."""

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.trees import variables_of
from cvxchoquet._cvxpy.values import Snapshot
from cvxchoquet._errors import UnboundedError
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.subproblem import Goal, ensure_optimal
from cvxchoquet._solving.verify.diagnosis import check_parameters, explained
from cvxchoquet._solving.verify.feasibility import ensure_feasible


def check_affine(expression: object, what: str) -> None:
    if not isinstance(expression, cp.Expression):
        raise TypeError(f"{what} must be a CVXPY expression, got {type(expression).__name__}.")
    if not expression.is_affine():
        raise ValueError(f"{what} must be affine, but is {expression.curvature.lower()}.")


def minima(program: Program, expression: cp.Expression, weights: Floats, solver: Solver) -> Floats:
    """For each row w of `weights`, the least ``w @ expression``. Values are left as they were."""
    vector = cp.reshape(expression, (expression.size,), order="C")
    program = Program({"expression": vector}, program.constraints, program.stated, program.implied)
    check_parameters(program)
    feasible_set = FeasibleSet(program.all_constraints(), shortcuts=True)
    before = Snapshot(variables_of([vector, *feasible_set.constraints]))
    found = np.full(len(weights), -np.inf)
    try:
        with explained(program, solver, shortcuts=True):
            # First, because a solver may call an infeasible problem unbounded.
            feasible_set.minimize(Goal(cp.Constant(0.0)), solver)
            for index, row in enumerate(weights):
                try:
                    ensure_optimal(feasible_set.minimize(Goal(row @ vector), solver).gap, solver)
                except UnboundedError:
                    continue
                ensure_feasible(program, feasible_set, solver, {})
                found[index] = row @ vector.value
    finally:
        before.restore()
    return found

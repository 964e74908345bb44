"""One solve, stage by stage."""

from cvxchoquet._cvxpy.values import Duals
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.routes.dispatch import find_optimum
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.verify.diagnosis import explained
from cvxchoquet._solving.verify.feasibility import ensure_feasible
from cvxchoquet._solving.verify.tiebreak import break_ties


def optimize(program: Program, solver: Solver, shortcuts: bool, warm_start: bool = False) -> Duals:
    """Set the variables to a verified optimum, or raise an error that names the cause.

    The duals are those of the declared constraints, read before the tie-break.
    """
    feasible_set = FeasibleSet(program.all_constraints(), shortcuts)
    with explained(program, solver, shortcuts):
        optimum = find_optimum(program, feasible_set, solver, shortcuts, warm_start)
        preconditioner, duals = optimum.preconditioner, optimum.duals
        ensure_feasible(program, feasible_set, solver, preconditioner.typical)
        for invert in program.inversions:
            duals = invert(duals)
        if break_ties(program, preconditioner, feasible_set, solver):
            ensure_feasible(program, feasible_set, solver, preconditioner.typical)
    return duals

"""Measuring values that were found outside the package, as through `Problem.to_cvxpy`."""

from contextlib import suppress

from cvxchoquet._cvxpy.values import Snapshot, magnitude_of
from cvxchoquet._errors import SolverFailedError
from cvxchoquet._solving.certify.answer import TOLERANCE
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.prepare.objective import SplitObjective
from cvxchoquet._solving.prepare.preconditioner import precondition
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.verify.feasibility import ensure_feasible
from cvxchoquet._solving.verify.objective import objective_value, rise_above
from cvxchoquet._solving.verify.zeros import clear_removed_masses

# As a share of a variable's size: what a first-order solver leaves with CVXPY's settings.
_NEAR = 1e-3


def adopt(program: Program, found: Snapshot, gap: float) -> float:
    """Go from the current values, an optimum of this gap, to those `found`; give their gap.

    If they only come near the optimum, it stays as their refinement.
    """
    solver, optimum = Solver(), Snapshot(program.variables)
    preconditioner = precondition(SplitObjective(program.objective, solver.progress), False)
    lowest, typical = objective_value(preconditioner), preconditioner.typical
    size = max([*typical.values(), *(magnitude_of(v.value) for v, _ in found.values)])
    is_near = all(magnitude_of(v.value - value) <= _NEAR * size for v, value in found.values)
    found.restore()
    fault = "break a constraint"
    with suppress(SolverFailedError):
        ensure_feasible(program, FeasibleSet(program.all_constraints(), True), solver, typical)
        clear_removed_masses(program, preconditioner)
        if (own := gap + rise_above(lowest, preconditioner)) <= TOLERANCE:
            return own
        fault = f"have a gap of {own:.0e}"
    if is_near:
        optimum.restore()
        return gap
    raise ValueError(
        f"The variables' values {fault}, so the problem is not solved. Solve to_cvxpy() as it is "
        "and with tighter tolerances, or call the problem's solve()."
    )

"""Masses that a penalty has removed, and that a solver leaves just off 0."""

import numpy as np

from cvxchoquet._cvxpy.trees import hint_of
from cvxchoquet._cvxpy.values import Snapshot, value_of
from cvxchoquet._modeling.hints import Coefficients
from cvxchoquet._solving.prepare.preconditioner import Preconditioner
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.rounding import change_within_total, remove_rounding
from cvxchoquet._solving.verify.feasibility import is_feasible
from cvxchoquet._solving.verify.objective import highest_allowed, objective_value

# As shares of a capacity's size. The second is for masses that are small because their inputs
# are large.
_THRESHOLDS = (1e-7, 1e-10)


def clear_removed_masses(program: Program, preconditioner: Preconditioner) -> None:
    """Make them exactly 0, if that keeps the optimum and the constraints."""
    is_linear = all(
        arg.is_affine() for c in program.all_constraints() if not hint_of(c) for arg in c.args
    )
    if is_linear and len(preconditioner.split.rest) == len(preconditioner.split.nonsmooth):
        return
    capacities = [
        (v, h.basis) for v in program.variables if isinstance(h := hint_of(v), Coefficients)
    ]
    optimum, allowed = Snapshot(program.variables), None
    for threshold in _THRESHOLDS:
        cleared = []
        for variable, basis in capacities:
            masses = basis.masses(value_of(variable))
            size = max(np.abs(masses).max(), preconditioner.typical.get(variable.id, 0))
            removed = np.abs(masses) < threshold * size
            if masses[removed].any():
                cleared.append((variable, basis, np.where(removed, 0, masses)))
        if not cleared:
            return
        allowed = highest_allowed(preconditioner) if allowed is None else allowed
        for variable, basis, masses in cleared:
            change_within_total(variable, basis, basis.from_masses(masses))
        remove_rounding(program)
        if objective_value(preconditioner) <= allowed and is_feasible(program):
            return
        optimum.restore()

"""Answers that were found by plain CVXPY.

Clarabel's tolerances are absolute, so they mean something only for data in ordinary units.
"""

from contextlib import suppress
from dataclasses import replace

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.atoms import check_lazy_matrices, entries_of, units_of
from cvxchoquet._cvxpy.compiled import Compiled
from cvxchoquet._cvxpy.trees import hint_of, summands, without_zero_terms
from cvxchoquet._cvxpy.values import Duals, Snapshot, is_discrete, magnitude_of, number_of
from cvxchoquet._errors import SolverFailedError, TooLargeError
from cvxchoquet._modeling.hints import Unpriced
from cvxchoquet._solving.conic import drivers
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.prepare.objective import SplitObjective
from cvxchoquet._solving.prepare.preconditioner import precondition
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.tolerances import GAP_TOLERANCE, TARGET_ACCURACY
from cvxchoquet._solving.verify.feasibility import ensure_feasible
from cvxchoquet._solving.verify.tiebreak import clear_removed_masses, objective_value, rise_above

_CLARABEL_DEFAULTS = {
    prefix + name: 1e-8
    for prefix in ("", "reduced_")
    for name in ("tol_gap_abs", "tol_gap_rel", "tol_feas")
} | {"iterative_refinement_enable": True}
# In ordinary units, the data's sizes are within this factor of 1.
_ORDINARY = 1e3
# Clarabel stalls on bounds from here on, so they are left out, and checked afterwards.
_FAR_BOUND = 1e6
# An answer that is so many times larger than all data rests on their tiny entries.
_DRIFT = 100.0
# With more entries than these, a plain solve costs too much to check a certified answer.
_MOST_ENTRIES = 200_000


def plain_optimum(program: Program, solver: Solver) -> tuple[float, Duals] | None:
    """Set the variables to the plain answer, and give its gap and duals; or leave them as they are.

    The gap is that between the objective's own value and the dual objective.
    """
    before = Snapshot(program.variables)
    with suppress(SolverFailedError, TooLargeError):
        if _is_suited(program) and (found := _solved(program, solver))[0] <= GAP_TOLERANCE:
            return found
    before.restore()
    return None


def better_optimum(program: Program, solver: Solver) -> tuple[float, Duals] | None:
    """`plain_optimum`, if the current answer has drifted far out, and the plain one is lower.

    A gap speaks of points about as large as the answer. Along tiny entries of the data, the
    objective can go on falling far beyond them.
    """
    size = max((magnitude_of(v.value) for v in program.variables if v.value is not None), default=0)
    if size < _DRIFT or entries_of(parts := _parts(program)) > _MOST_ENTRIES:
        return None
    if size < _DRIFT * units_of(parts).max(initial=0):
        return None
    before, own = Snapshot(program.variables), number_of(program.objective)
    found = plain_optimum(program, solver)
    if found and number_of(program.objective) < own - TARGET_ACCURACY * abs(own):
        return found
    before.restore()
    return None


def _solved(program: Program, solver: Solver) -> tuple[float, Duals]:
    solver.progress.say("solving the problem as plain CVXPY does")
    solver, constraints = solver.auxiliary(), _near_constraints(program)
    compiled = Compiled(without_zero_terms(program.objective), constraints, solver.options)
    conic = compiled.program
    result = drivers.run(
        conic, 1.0, replace(solver, options={**solver.options, **_CLARABEL_DEFAULTS})
    )
    if result.outcome != cp.OPTIMAL or result.point is None:
        raise drivers.failure(solver, result.status)
    priced = [c for c in constraints if not isinstance(hint_of(c), Unpriced)]
    duals, (x, z) = compiled.unpack(result.point, priced), result.point
    ensure_feasible(program, FeasibleSet(program.all_constraints(), True), solver, {})
    lower_bound = -x @ conic.P @ x / 2 - conic.b @ z
    with np.errstate(all="ignore"):
        excess = number_of(program.objective) - compiled.constant - lower_bound
    return float(
        np.maximum(excess, 0) / max(abs(lower_bound), TARGET_ACCURACY / GAP_TOLERANCE)
    ), duals


def _near_constraints(program: Program) -> list[cp.Constraint]:
    def is_far(constraint: cp.Constraint) -> bool:
        bounds = (magnitude_of(side.value) for side in constraint.args if side.is_constant())
        is_linear = all(side.is_affine() for side in constraint.args)
        return is_linear and max(bounds, default=0) >= _FAR_BOUND

    return [constraint for constraint in program.all_constraints() if not is_far(constraint)]


def _is_suited(program: Program) -> bool:
    """Whether the variables are continuous, and the data in ordinary units."""
    check_lazy_matrices(parts := _parts(program))
    heaviest = max((abs(weight) for weight, _ in summands(program.objective)), default=1)
    units = np.append(units_of(parts), heaviest)
    is_ordinary = units.min() >= 1 / _ORDINARY and units.max() <= _ORDINARY
    return bool(is_ordinary) and not any(map(is_discrete, program.variables))


def _parts(program: Program) -> list[cp.Expression | cp.Constraint]:
    """The constraints, and the summands without their weights."""
    return [*(term for _, term in summands(program.objective)), *_near_constraints(program)]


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
        if (own := gap + rise_above(lowest, preconditioner)) <= GAP_TOLERANCE:
            return own
        fault = f"have a gap of {own:.0e}"
    if is_near:
        optimum.restore()
        return gap
    raise ValueError(
        f"The variables' values {fault}, so the problem is not solved. Solve to_cvxpy() as it is "
        "and with tighter tolerances, or call the problem's solve()."
    )

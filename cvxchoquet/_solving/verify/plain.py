"""Solutions from plain CVXPY: as a fallback, as a cross-check, and as supplied by the user.

A plain solve passes the program to Clarabel without scaling or refinement. Its tolerances are then
absolute, so the result is trusted only for data of moderate scale.
"""

from contextlib import suppress
from dataclasses import replace

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.atoms import check_lazy_matrices, data_scales, entries_of
from cvxchoquet._cvxpy.compiled import Compiled
from cvxchoquet._cvxpy.trees import hint_of, summands, without_zero_terms
from cvxchoquet._cvxpy.values import Duals, Snapshot, is_discrete, magnitude_of, number_of
from cvxchoquet._errors import SolverFailedError, TooLargeError
from cvxchoquet._modeling.hints import NoDuals
from cvxchoquet._solving.conic import drivers
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.prepare.objective import SplitObjective
from cvxchoquet._solving.prepare.preconditioner import precondition
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.tolerances import GAP_TOLERANCE, TARGET_ACCURACY
from cvxchoquet._solving.verify.feasibility import ensure_feasible
from cvxchoquet._solving.verify.tiebreak import (
    clear_removed_masses,
    objective_value,
    relative_increase,
)

# Clarabel's default tolerances, with the reduced ones just as tight.
_CLARABEL_DEFAULTS = {
    prefix + name: 1e-8
    for prefix in ("", "reduced_")
    for name in ("tol_gap_abs", "tol_gap_rel", "tol_feas")
} | {"iterative_refinement_enable": True}
# A plain solve is trusted only if the scales of the data are within this factor of 1.
_MAX_DATA_SCALE = 1e3
# Clarabel stalls on bounds from this size, so they are left out and checked afterwards.
_LARGE_BOUND = 1e6
# A solution this many times larger than all data, and than 1, is compared with a plain solve.
_MAX_SOLUTION_RATIO = 100.0
# A cross-check is skipped for a problem with more entries, for which it costs too much.
_MAX_COMPARED_ENTRIES = 200_000
# A user's solution within this relative distance of the optimum is replaced by it. First-order
# solvers leave about this error under CVXPY's default settings.
_ADOPTION_RTOL = 1e-3


def solve_plain(program: Program, solver: Solver) -> tuple[float, Duals] | None:
    """Set the variables by a plain solve, and return its gap and duals.

    The gap compares the objective's true value with the dual objective. If the data are badly
    scaled or the answer is not certified, the variables keep their values and the result is None.
    """
    before = Snapshot(program.variables)
    with suppress(SolverFailedError, TooLargeError):
        if (
            _is_well_scaled(program)
            and (found := _solve_unscaled(program, solver))[0] <= GAP_TOLERANCE
        ):
            return found
    before.restore()
    return None


def solve_plain_if_better(program: Program, solver: Solver) -> tuple[float, Duals] | None:
    """`solve_plain`, if the current solution is very large and the plain one has a lower objective.

    A gap only covers points of about the solution's size. Along tiny entries of the data, the
    objective can keep decreasing far beyond them.
    """
    size = max((magnitude_of(v.value) for v in program.variables if v.value is not None), default=0)
    if size < _MAX_SOLUTION_RATIO or not is_small(program):
        return None
    if size < _MAX_SOLUTION_RATIO * data_scales(_parts(program)).max(initial=0):
        return None
    before, own = Snapshot(program.variables), number_of(program.objective)
    found = solve_plain(program, solver)
    if found and number_of(program.objective) < own - TARGET_ACCURACY * abs(own):
        return found
    before.restore()
    return None


def is_small(program: Program) -> bool:
    """Whether a plain solve is cheap enough to serve as a cross-check."""
    return entries_of(_parts(program)) <= _MAX_COMPARED_ENTRIES


def _solve_unscaled(program: Program, solver: Solver) -> tuple[float, Duals]:
    solver.progress.say("solving the problem as plain CVXPY does")
    solver, constraints = solver.auxiliary(), _without_large_bounds(program)
    compiled = Compiled(without_zero_terms(program.objective), constraints, solver.options)
    conic = compiled.program
    result = drivers.run(
        conic, 1.0, replace(solver, options={**solver.options, **_CLARABEL_DEFAULTS})
    )
    if result.outcome != cp.OPTIMAL or result.point is None:
        raise drivers.failure(solver, result.status)
    reported = [c for c in constraints if not isinstance(hint_of(c), NoDuals)]
    duals, (x, z) = compiled.unpack(result.point, reported), result.point
    ensure_feasible(program, FeasibleSet(program.all_constraints(), True), solver, {})
    lower_bound = -x @ conic.P @ x / 2 - conic.b @ z
    with np.errstate(all="ignore"):
        excess = number_of(program.objective) - compiled.constant - lower_bound
    return float(
        np.maximum(excess, 0) / max(abs(lower_bound), TARGET_ACCURACY / GAP_TOLERANCE)
    ), duals


def _without_large_bounds(program: Program) -> list[cp.Constraint]:
    def is_large_bound(constraint: cp.Constraint) -> bool:
        bounds = (magnitude_of(side.value) for side in constraint.args if side.is_constant())
        is_linear = all(side.is_affine() for side in constraint.args)
        return is_linear and max(bounds, default=0) >= _LARGE_BOUND

    return [
        constraint for constraint in program.all_constraints() if not is_large_bound(constraint)
    ]


def _is_well_scaled(program: Program) -> bool:
    """Whether all variables are continuous, and the data and weights are of moderate scale."""
    check_lazy_matrices(parts := _parts(program))
    largest_weight = max((abs(part.weight) for part in summands(program.objective)), default=1)
    units = np.append(data_scales(parts), largest_weight)
    is_moderate = units.min() >= 1 / _MAX_DATA_SCALE and units.max() <= _MAX_DATA_SCALE
    return bool(is_moderate) and not any(map(is_discrete, program.variables))


def _parts(program: Program) -> list[cp.Expression | cp.Constraint]:
    """The summands without their weights, and the constraints without the large bounds."""
    terms = [part.expression for part in summands(program.objective)]
    return [*terms, *_without_large_bounds(program)]


def adopt(program: Program, found: Snapshot, gap: float) -> float:
    """Set the variables to the user's values `found`, and return their gap.

    The variables must be at an optimum with the given `gap`. If the user's values cannot be
    certified but are close to that optimum, it is kept instead. Otherwise this raises `ValueError`.
    """
    solver, optimum = Solver(), Snapshot(program.variables)
    preconditioner = precondition(SplitObjective(program.objective, solver.progress), False)
    lowest, typical = objective_value(preconditioner), preconditioner.typical
    size = max([*typical.values(), *(magnitude_of(v.value) for v, _ in found.values)])
    is_near = all(
        magnitude_of(v.value - value) <= _ADOPTION_RTOL * size for v, value in found.values
    )
    found.restore()
    fault = "break a constraint"
    with suppress(SolverFailedError):
        ensure_feasible(program, FeasibleSet(program.all_constraints(), True), solver, typical)
        clear_removed_masses(program, preconditioner)
        if (own := gap + relative_increase(lowest, preconditioner)) <= GAP_TOLERANCE:
            return own
        fault = f"have a gap of {own:.0e}"
    if is_near:
        optimum.restore()
        return gap
    raise ValueError(
        f"The variables' values {fault}, so the problem is not solved. Solve to_cvxpy() as it is "
        "and with tighter tolerances, or call the problem's solve()."
    )

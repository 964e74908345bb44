"""Changes to an optimum that must keep its objective: breaking ties, and zeroing tiny masses."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import numpy as np
import scipy.linalg

from cvxchoquet._cvxpy.trees import Summand, hint_of
from cvxchoquet._cvxpy.values import Snapshot, is_discrete, number_of, value_of
from cvxchoquet._errors import (
    InfeasibleError,
    SolverFailedError,
    TooLargeError,
    UnboundedError,
    warn,
)
from cvxchoquet._input.types import Bools, Floats
from cvxchoquet._modeling.hints import Coefficients
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.prepare.preconditioner import Preconditioner, cholesky
from cvxchoquet._solving.program import Program, remove_rounding, store_keeping_total
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.tolerances import GAP_TOLERANCE, TARGET_ACCURACY
from cvxchoquet._solving.verify.feasibility import is_feasible

# The relative increase of the objective that a change may cause: the accuracy of the solve.
_OBJECTIVE_RTOL = 1e-7
# The objective's size is clipped to within this factor of the reducible loss. A larger value is
# mostly a constant, as from an outlier, and a smaller one is an exact fit.
_MAX_SIZE_RATIO = 10.0
# A change in the predictions below this fraction of their spread is ignored.
_PREDICTION_RTOL = 1e-9
# The relative rounding error of the objective's value.
_VALUE_RTOL = 1e-12
# The absolute rounding error of an objective that has no loss to give it a scale.
_VALUE_ATOL = 1e-9

# A direction is flat if its curvature is below this fraction of the largest.
_FLAT_RTOL = 1e-7
# A Hessian with this relative curvature in every direction has no null space to search for.
_DEFINITE_RTOL = 100 * _FLAT_RTOL
# A variable is determined if less than this fraction of a random change lies in the null space.
_MAX_NULL_FRACTION = 1e-6

# The thresholds for setting masses to 0, relative to the capacity's size, and tried in turn. The
# second keeps masses that are small only because their inputs are large.
_ZERO_MASS_THRESHOLDS = (1e-7, 1e-10)


def objective_value(preconditioner: Preconditioner) -> float:
    with np.errstate(all="ignore"):
        return sum(part.weight * number_of(part.expression) for part in preconditioner.split.parts)


def max_allowed_objective(preconditioner: Preconditioner) -> float:
    """The current objective, plus the accuracy of the solve and rounding error."""
    objective = objective_value(preconditioner)
    size, rounding = _size_and_rounding(preconditioner, objective)
    return objective + _OBJECTIVE_RTOL * size + rounding


def relative_increase_since(before: Snapshot, preconditioner: Preconditioner) -> float:
    """The relative increase of the objective since `before`, beyond rounding error."""
    moves = (
        np.abs(v.value - old).max() * loss.widest_spreads[v.id] / loss.robust_spread
        for loss in preconditioner.split.all_losses
        for v, old in before.values
        if v.id in loss.widest_spreads
    )
    if max(moves, default=0) < _PREDICTION_RTOL:  # saves two passes over the data
        return 0.0
    after = Snapshot(v for v, _ in before.values)
    before.restore()
    lowest = objective_value(preconditioner)
    after.restore()
    return relative_increase(lowest, preconditioner)


def relative_increase(lowest: float, preconditioner: Preconditioner) -> float:
    """The relative increase of the objective over `lowest`, beyond rounding error."""
    objective = objective_value(preconditioner)
    size, rounding = _size_and_rounding(preconditioner, objective)
    return 0.0 if objective - lowest <= rounding else (objective - lowest - rounding) / size


def _size_and_rounding(preconditioner: Preconditioner, objective: float) -> tuple[float, float]:
    """The magnitude to which changes of the objective are relative, and its rounding error."""
    reducible = preconditioner.reducible_loss(preconditioner.size_ratio())
    if reducible is None:
        return abs(objective), _VALUE_ATOL
    reducible *= preconditioner.scale
    rounding = sum(loss.rounding for loss in preconditioner.split.all_losses)
    size = min(max(abs(objective), reducible / _MAX_SIZE_RATIO), _MAX_SIZE_RATIO * reducible)
    return size, rounding + _VALUE_RTOL * abs(objective)


def break_ties(
    program: Program,
    preconditioner: Preconditioner,
    feasible_set: FeasibleSet,
    solver: Solver,
    relaxations: Iterable[list[Summand]],
) -> bool:
    """Minimize the tie-breaks lexicographically over the optima, and return whether that was done.

    Tie-breaks whose variables the losses and ridges determine uniquely are skipped. For the others,
    the problem is solved again for duals that describe the set of optima; see
    `minimize_among_optima`. The two simpler methods fail: a tiny weight on the tie-break is lost in
    the solver's tolerance, and a bound on the objective needs a slack, which the tie-break then
    uses up.

    The `relaxations` of the objective's rest are cheaper to solve, and are tried first.
    """
    if not program.tiebreaks:
        return False
    split = preconditioner.split
    x = split.layout.read()
    curved_rows = [loss.curved_rows(x) for loss in split.losses]
    hessian = preconditioner.hessian
    if split.nonsmooth or not all(rows.all() for rows in curved_rows):
        pairs = zip(split.losses, curved_rows, strict=True)
        strict = [loss.surrogate(counted=rows) for loss, rows in pairs]
        hessian = preconditioner.expand(x, strict).hessian
    determined = _determined_variables(preconditioner, hessian)
    undetermined = [
        t for t in program.tiebreaks if any(v.id not in determined for v in t.variables())
    ]
    if not undetermined:
        return False

    solver.progress.say("choosing among the optima")
    if _has_linear_directions(preconditioner, hessian, curved_rows):
        whole, relaxations, step = split.parts, (), preconditioner.step(x)
    else:
        model = preconditioner.expand(x, split.losses, curvature=False)._replace(hessian=hessian)
        whole, step = split.rest, preconditioner.step(x, model)
    fixed = list(filter(is_discrete, program.variables))
    optimum, allowed = Snapshot(program.variables), max_allowed_objective(preconditioner)
    # A relaxation's solution is accepted if it is also optimal for the whole objective.
    for parts in chain(relaxations, [whole]):
        goal = replace(preconditioner.goal(parts), tiebreaks=undetermined, fixed=fixed)
        try:
            solution = feasible_set.minimize(goal, solver.auxiliary(), step)
            remove_rounding(program)
            # Without a loss, an objective near 0 takes its scale from the solution.
            slack = 0 if split.all_losses else TARGET_ACCURACY * solution.size
            if solution.gap <= GAP_TOLERANCE and objective_value(preconditioner) <= allowed + slack:
                return True
        except UnboundedError as error:
            if parts is whole and not all(t.is_nonneg() for t in undetermined):
                raise UnboundedError("The tiebreak has no minimum among the optima.") from error
        except (InfeasibleError, SolverFailedError, TooLargeError):
            pass
        optimum.restore()
    warn(
        "The problem has several optima, and the tie-break among them could not be solved. "
        "The result is one of the optima. A ridge (alpha > 0) makes it unique."
    )
    return False


def _has_linear_directions(
    preconditioner: Preconditioner, strict: Floats, curved_rows: list[Bools]
) -> bool:
    """Whether some direction changes only rows where the loss is linear, as Huber's can be.

    A quadratic model is then not valid, because it does not describe where the linear pieces end.
    `strict` is the Hessian of the rows with positive curvature.
    """
    if all(rows.all() for rows in curved_rows):
        return False
    split = preconditioner.split
    surrogates = [loss.surrogate() for loss in split.losses]
    whole = preconditioner.expand(split.layout.read(), surrogates).hessian
    flat = _FLAT_RTOL * np.diagonal(whole).max()
    ranks = [np.linalg.matrix_rank(hessian, flat, hermitian=True) for hessian in (strict, whole)]
    return bool(ranks[0] < ranks[1])


def _determined_variables(preconditioner: Preconditioner, hessian: Floats) -> set[int]:
    """The ids of the variables that are constant along the Hessian's null space."""
    layout = preconditioner.split.layout
    hessian = hessian / (np.diagonal(hessian).max(initial=0) or 1.0)
    if cholesky(hessian - _DEFINITE_RTOL * np.eye(layout.size)) is not None:
        return set(layout.places)
    root = cholesky(hessian + _FLAT_RTOL * np.eye(layout.size))
    if root is None or not layout.size:
        return set()
    # Inverse iteration reduces random vectors to their components in the null space.
    probes = np.random.default_rng(0).normal(size=(layout.size, 4))
    flat = probes
    for _ in range(4):
        flat = _FLAT_RTOL * scipy.linalg.cho_solve((root, True), flat)
    before, after = (
        np.abs([preconditioner.move(u) for u in vectors.T]) for vectors in (probes, flat)
    )
    return {
        key
        for key, place in layout.places.items()
        if after[:, place].max() < _MAX_NULL_FRACTION * before[:, place].max()
    }


def clear_removed_masses(program: Program, preconditioner: Preconditioner) -> None:
    """Set the masses that a penalty or constraint has left near 0 to exactly 0.

    The change is undone if it raises the objective or violates a constraint.
    """
    is_linear = all(
        arg.is_affine() for c in program.all_constraints() if not hint_of(c) for arg in c.args
    )
    if is_linear and len(preconditioner.split.rest) == len(preconditioner.split.nonsmooth):
        return
    capacities = [
        (v, h.basis) for v in program.variables if isinstance(h := hint_of(v), Coefficients)
    ]
    optimum, allowed = Snapshot(program.variables), None
    for threshold in _ZERO_MASS_THRESHOLDS:
        cleared = []
        for variable, basis in capacities:
            masses = basis.masses(value_of(variable))
            size = max(np.abs(masses).max(), preconditioner.typical.get(variable.id, 0))
            removed = np.abs(masses) < threshold * size
            if masses[removed].any():
                cleared.append((variable, basis, np.where(removed, 0, masses)))
        if not cleared:
            return
        allowed = max_allowed_objective(preconditioner) if allowed is None else allowed
        for variable, basis, masses in cleared:
            store_keeping_total(variable, basis, basis.from_masses(masses))
        remove_rounding(program)
        if objective_value(preconditioner) <= allowed and is_feasible(program):
            return
        optimum.restore()

"""Choosing among several optima, and setting removed masses to 0."""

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
from cvxchoquet._solving.program import Program, change_within_total, remove_rounding
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.tolerances import GAP_TOLERANCE, TARGET_ACCURACY
from cvxchoquet._solving.verify.feasibility import is_feasible

# A change may raise the objective by this share: the accuracy of the solve before it.
_OBJECTIVE_TOLERANCE = 1e-7
# The objective counts as within this factor of the loss's part. More is a constant, as an
# outlier's is, and less an exact fit.
_LOSS_MULTIPLE = 10.0
# A move of less than this share of their usual spread leaves the predictions as they are.
_NEGLIGIBLE = 1e-9
# The objective's own rounding, as a share of it.
_ROUNDING = 1e-12
# Without a loss to give the objective a scale, a rise of this much counts as rounding.
_ABSOLUTE_TOLERANCE = 1e-9


def objective_value(preconditioner: Preconditioner) -> float:
    with np.errstate(all="ignore"):
        return number_of(preconditioner.split.objective())


def highest_allowed(preconditioner: Preconditioner) -> float:
    """The current objective, plus what is only rounding."""
    objective = objective_value(preconditioner)
    size, rounding = _size_and_rounding(preconditioner, objective)
    return objective + _OBJECTIVE_TOLERANCE * size + rounding


def rise_since(before: Snapshot, preconditioner: Preconditioner) -> float:
    """How much the objective has risen beyond rounding, as a share of its size."""
    moves = (
        np.abs(v.value - old).max() * loss.widest_spreads[v.id] / loss.ordinary_spread
        for loss in preconditioner.split.all_losses
        for v, old in before.values
        if v.id in loss.widest_spreads
    )
    if max(moves, default=0) < _NEGLIGIBLE:  # which spares two passes over the rows
        return 0.0
    after = Snapshot(v for v, _ in before.values)
    before.restore()
    lowest = objective_value(preconditioner)
    after.restore()
    return rise_above(lowest, preconditioner)


def rise_above(lowest: float, preconditioner: Preconditioner) -> float:
    """How far the objective is above this value beyond rounding, as a share of its size."""
    objective = objective_value(preconditioner)
    size, rounding = _size_and_rounding(preconditioner, objective)
    return 0.0 if objective - lowest <= rounding else (objective - lowest - rounding) / size


def _size_and_rounding(preconditioner: Preconditioner, objective: float) -> tuple[float, float]:
    part = preconditioner.part(preconditioner.size_ratio())
    if part is None:
        return abs(objective), _ABSOLUTE_TOLERANCE
    part *= preconditioner.scale
    rounding = sum(loss.rounding for loss in preconditioner.split.all_losses)
    size = min(max(abs(objective), part / _LOSS_MULTIPLE), _LOSS_MULTIPLE * part)
    return size, rounding + _ROUNDING * abs(objective)


# With less curvature than this share of the largest, a direction may be open.
_FLAT = 1e-7
# With so much in every direction, there is no null space to look for.
_CLEARLY_CURVED = 100 * _FLAT
# A variable is determined if less than this share of a random move lies in the null space.
_NULL_SHARE = 1e-6


def break_ties(
    program: Program,
    preconditioner: Preconditioner,
    feasible_set: FeasibleSet,
    solver: Solver,
    relaxations: Iterable[list[Summand]],
) -> bool:
    """Move to the optimum that is least in each tie-break in turn; tell if there was a choice.

    The problem is solved once more, for duals that describe its optima. A tiny weight on the
    tie-break would be lost in the solver's tolerance, and a slack on the objective be exploited.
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
    open_ones = [t for t in program.tiebreaks if any(v.id not in determined for v in t.variables())]
    if not open_ones:
        return False

    solver.progress.say("choosing among the optima")
    if _has_straight_directions(preconditioner, hessian, curved_rows):
        whole, relaxations, step = split.parts, (), preconditioner.step(x)
    else:
        model = preconditioner.expand(x, split.losses, curvature=False)._replace(hessian=hessian)
        whole, step = split.rest, preconditioner.step(x, model)
    fixed = list(filter(is_discrete, program.variables))
    optimum, allowed = Snapshot(program.variables), highest_allowed(preconditioner)
    # A relaxation's choice stands if it is an optimum of the whole objective too.
    for parts in chain(relaxations, [whole]):
        goal = replace(preconditioner.goal(parts), tiebreaks=open_ones, fixed=fixed)
        try:
            solution = feasible_set.minimize(goal, solver.auxiliary(), step)
            remove_rounding(program)
            # Without a loss, only the solve knows the scale of an objective that is about 0.
            slack = 0 if split.all_losses else TARGET_ACCURACY * solution.size
            if solution.gap <= GAP_TOLERANCE and objective_value(preconditioner) <= allowed + slack:
                return True
        except UnboundedError as error:
            if parts is whole and not all(t.is_nonneg() for t in open_ones):
                raise UnboundedError("The tiebreak has no minimum among the optima.") from error
        except (InfeasibleError, SolverFailedError, TooLargeError):
            pass
        optimum.restore()
    warn(
        "The problem has several optima, and the tie-break among them could not be solved. "
        "The result is one of the optima. A ridge (alpha > 0) makes it unique."
    )
    return False


def _has_straight_directions(
    preconditioner: Preconditioner, strict: Floats, curved_rows: list[Bools]
) -> bool:
    """Whether some moves change only rows on straight pieces, as of Huber's loss.

    A quadratic model does not know where those pieces end.
    """
    if all(rows.all() for rows in curved_rows):
        return False
    split = preconditioner.split
    surrogates = [loss.surrogate() for loss in split.losses]
    whole = preconditioner.expand(split.layout.read(), surrogates).hessian
    flat = _FLAT * np.diagonal(whole).max()
    ranks = [np.linalg.matrix_rank(hessian, flat, hermitian=True) for hessian in (strict, whole)]
    return bool(ranks[0] < ranks[1])


def _determined_variables(preconditioner: Preconditioner, hessian: Floats) -> set[int]:
    """Ids of the variables that no direction of the Hessian's null space moves."""
    layout = preconditioner.split.layout
    hessian = hessian / (np.diagonal(hessian).max(initial=0) or 1.0)
    if cholesky(hessian - _CLEARLY_CURVED * np.eye(layout.size)) is not None:
        return set(layout.places)
    root = cholesky(hessian + _FLAT * np.eye(layout.size))
    if root is None or not layout.size:
        return set()
    # Inverse iteration leaves of random directions only their parts in the null space.
    probes = np.random.default_rng(0).normal(size=(layout.size, 4))
    flat = probes
    for _ in range(4):
        flat = _FLAT * scipy.linalg.cho_solve((root, True), flat)
    before, after = (
        np.abs([preconditioner.move(u) for u in vectors.T]) for vectors in (probes, flat)
    )
    return {
        key
        for key, place in layout.places.items()
        if after[:, place].max() < _NULL_SHARE * before[:, place].max()
    }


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

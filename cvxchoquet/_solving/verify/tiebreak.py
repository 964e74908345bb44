"""Choosing among several optima."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import numpy as np
import scipy.linalg

from cvxchoquet._cvxpy.summands import Summand
from cvxchoquet._cvxpy.values import Snapshot, is_discrete
from cvxchoquet._errors import (
    InfeasibleError,
    SolverFailedError,
    TooLargeError,
    UnboundedError,
    warn,
)
from cvxchoquet._input.types import Bools, Floats
from cvxchoquet._solving.certify.answer import AIM, TOLERANCE
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.prepare.preconditioner import Preconditioner, cholesky
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.rounding import remove_rounding
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.verify.objective import highest_allowed, objective_value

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
            slack = 0 if split.all_losses else AIM * solution.size
            if solution.gap <= TOLERANCE and objective_value(preconditioner) <= allowed + slack:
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

"""Choosing among several optima."""

from collections.abc import Iterable
from contextlib import suppress

import cvxpy as cp
import numpy as np
import scipy.linalg

from cvxchoquet._cvxpy.patterns import argument_of_quadratic
from cvxchoquet._cvxpy.summands import Summand, summands
from cvxchoquet._cvxpy.trees import hint_of, total_of
from cvxchoquet._cvxpy.values import Snapshot, is_discrete, number_of
from cvxchoquet._errors import (
    InfeasibleError,
    SolverFailedError,
    TooLargeError,
    UnboundedError,
    warn,
)
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.hints import Ridge
from cvxchoquet._solving.prepare.change_of_variables import ChangeOfVariables
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.prepare.preconditioner import Preconditioner, cholesky
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.rounding import remove_rounding
from cvxchoquet._solving.solvers import Solver

# Curvature below this, in a preconditioner's units, does not fix a direction to solver precision.
_FLAT = 1e-7
# Each attempt: the weight that holds the fitted values, and the slack of the other terms.
# An infinite weight means equalities, which are surer but slow for many coefficients.
_ATTEMPTS = [(np.inf, 1e-10), (1e8, 1e-9), (1e6, 1e-8), (1e10, 1e-7), (1e8, 1e-6)]
_MOST_FOR_EQUALITIES = 1_100
# A tie-break may raise the objective by this share: the accuracy of the solve before it.
_OBJECTIVE_TOLERANCE = 1e-7
# Without a loss to give the objective a scale, a rise of this much counts as rounding.
_ABSOLUTE_TOLERANCE = 1e-9
# A variable is determined if less than this share of a random move lies in the null space.
_NULL_SHARE = 1e-6


def break_ties(
    program: Program, preconditioner: Preconditioner, feasible_set: FeasibleSet, solver: Solver
) -> bool:
    """Move to the optimum that is least in each tie-break in turn; tell if there was a choice.

    Strictly convex terms have the same arguments at all optima, so those are held;
    the other terms may not rise in sum. A tiny weight on the tie-break would be lost
    in the solver's tolerance.
    """
    if not program.tiebreaks:
        return False
    split = preconditioner.split
    curved = [(part, loss) for part, loss in split.nonsmooth if not part.expression.is_pwl()]
    hessian = preconditioner.hessian
    if len(curved) < len(split.nonsmooth):
        losses = [*split.losses, *(loss for _, loss in curved)]
        hessian = preconditioner.expand(np.zeros(split.layout.size), losses).hessian
    hessian = hessian / (np.diagonal(hessian).max(initial=0) or 1.0)
    determined = _determined_variables(preconditioner, hessian)
    held = [([p for p in split.rest if not any(p is q for q, _ in curved)], preconditioner.scale)]
    moved = bool(curved) and _choose_fitted_values(
        program.tiebreaks[0], program, preconditioner, feasible_set, solver
    )
    for tiebreak in program.tiebreaks:
        if any(variable.id not in determined for variable in tiebreak.variables()):
            solver.progress.say("choosing among the optima")
            _minimize_among_optima(
                tiebreak, held, hessian, program, preconditioner, feasible_set, solver
            )
            held.append((list(summands(tiebreak)), _size(tiebreak, preconditioner)))
    return moved or len(held) > 1


def _choose_fitted_values(
    tiebreak: cp.Expression,
    program: Program,
    preconditioner: Preconditioner,
    feasible_set: FeasibleSet,
    solver: Solver,
) -> bool:
    """Choose the fitted values, which a loss with straight pieces, like Huber's, can leave open.

    No set of equalities describes those optima, so the tie-break gets a slight weight.
    """
    exact = preconditioner.expand(
        np.zeros(preconditioner.split.layout.size), preconditioner.split.losses
    ).hessian
    if {v.id for v in tiebreak.variables()} <= _determined_variables(preconditioner, exact):
        return False
    variables = program.variables()
    optimum, allowed = Snapshot(variables), _highest_allowed(preconditioner)
    change = ChangeOfVariables.within(
        preconditioner, preconditioner.split.layout.read(), filter(is_discrete, variables)
    )
    goal = (
        preconditioner.split.objective() / preconditioner.scale
        + _OBJECTIVE_TOLERANCE / _size(tiebreak, preconditioner) * tiebreak
    )
    with suppress(InfeasibleError, UnboundedError, SolverFailedError, TooLargeError):
        feasible_set.minimize(change.rewrite(goal), solver.auxiliary(), change)
        remove_rounding(program)
        if number_of(preconditioner.split.objective()) <= allowed:
            return True
    optimum.restore()
    return False


def _highest_allowed(preconditioner: Preconditioner) -> float:
    """The current objective, plus what is only rounding."""
    objective = number_of(preconditioner.split.objective())
    rounding = (
        sum(loss.resolution * loss.scale for loss in preconditioner.split.all_losses)
        or _ABSOLUTE_TOLERANCE
    )
    return objective + _OBJECTIVE_TOLERANCE * abs(objective) + rounding


def _size(tiebreak: cp.Expression, preconditioner: Preconditioner) -> float:
    typical: float = max(preconditioner.typical.get(v.id, 0.0) for v in tiebreak.variables()) or 1.0
    return typical if tiebreak.is_pwl() else typical**2


def _minimize_among_optima(
    tiebreak: cp.Expression,
    held: list[tuple[list[Summand], float]],
    hessian: Floats,
    program: Program,
    preconditioner: Preconditioner,
    feasible_set: FeasibleSet,
    solver: Solver,
) -> None:
    variables = program.variables()
    optimum, allowed = Snapshot(variables), _highest_allowed(preconditioner)
    for weight, slack in _ATTEMPTS[len(hessian) > _MOST_FOR_EQUALITIES :]:
        change = ChangeOfVariables.within(
            preconditioner, preconditioner.split.layout.read(), filter(is_discrete, variables)
        )
        holds = [hold for group, scale in held for hold in _holds(group, slack, scale)]
        goal = change.rewrite(tiebreak) / _size(tiebreak, preconditioner)
        if weight < np.inf:
            goal += change.quadratic(weight * hessian)
        elif hessian.size:
            eigenvalues, eigenvectors = scipy.linalg.eigh(hessian, driver="evd")
            holds += (
                [eigenvectors.T[eigenvalues > _FLAT] @ change.u == 0]
                if eigenvalues[-1] > _FLAT
                else []
            )
        try:
            feasible_set.minimize(
                goal, solver.auxiliary(), change, extra=holds, objective_is_scaled=True
            )
        except UnboundedError as error:
            raise UnboundedError("The tiebreak has no minimum among the optima.") from error
        except (InfeasibleError, SolverFailedError):
            pass
        else:
            remove_rounding(program)
            if number_of(preconditioner.split.objective()) <= allowed + slack * max(
                preconditioner.scale, allowed
            ):
                return
        optimum.restore()
    warn(
        "The problem has several optima, and the tie-break among them could not be solved. "
        "The result is one of the optima. A ridge (alpha > 0) makes it unique."
    )


def _determined_variables(preconditioner: Preconditioner, hessian: Floats) -> set[int]:
    """Ids of the variables that no direction of the Hessian's null space moves."""
    layout = preconditioner.split.layout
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


def _holds(parts: Iterable[Summand], slack: float, scale: float) -> list[cp.Constraint]:
    holds, others = [], []
    for part in parts:
        argument = _strictly_convex_argument(part.expression)
        if argument is None:
            others.append(part.weighted())
        else:
            holds.append(argument == argument.value)
    if others:
        size = max(scale, *(abs(number_of(term)) for term in others))
        holds.append(total_of(others) <= number_of(total_of(others)) + slack * size)
    return holds


def _strictly_convex_argument(term: cp.Expression) -> cp.Expression | None:
    hint = hint_of(term)
    return hint.argument if isinstance(hint, Ridge) else argument_of_quadratic(term)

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
    SOLVE_ERRORS,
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
from cvxchoquet._solving.prepare.loss_term import LossTerm
from cvxchoquet._solving.prepare.preconditioner import Preconditioner, cholesky
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.rounding import remove_rounding
from cvxchoquet._solving.solvers import Solver

# Curvature below this, in a preconditioner's units, does not fix a direction to solver precision.
_FLAT = 1e-7
# Each attempt: the weight that holds the fitted values, and the slack of the other terms.
# An infinite weight means equalities, which are surer but slow for many coefficients. A finite
# one can be too heavy for the solver or too light to hold, so both are tried as the slack grows.
_ATTEMPTS = [(np.inf, 1e-10), (1e8, 1e-9), (1e6, 1e-8), (1e10, 1e-7), (1e8, 1e-6)]
# Just above the full model on 10 criteria, past which the dense equalities dominate the fit.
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
    """Move to the optimum that is least in each tie-break in turn; tell if there was a choice."""
    return (
        bool(program.tiebreaks) and _Optima(program, preconditioner, feasible_set, solver).choose()
    )


class _Optima:
    """The set of optima, around the one at which the variables are.

    Strictly convex terms have the same arguments at all optima, so those are held;
    the other terms may not rise in sum. A tiny weight on the tie-break would be lost
    in the solver's tolerance.
    """

    def __init__(
        self,
        program: Program,
        preconditioner: Preconditioner,
        feasible_set: FeasibleSet,
        solver: Solver,
    ) -> None:
        self._program, self._preconditioner = program, preconditioner
        self._feasible_set, self._solver = feasible_set, solver.auxiliary()
        self._split = split = preconditioner.split
        self._variables = program.variables()
        # Losses that are not piecewise linear hold the fitted values, as those with derivatives do.
        self._curved = [
            (part, loss) for part, loss in split.nonsmooth if not part.expression.is_pwl()
        ]
        hessian = preconditioner.hessian
        if len(self._curved) < len(split.nonsmooth):
            losses = [*split.losses, *(loss for _, loss in self._curved)]
            hessian = self._hessian_of([loss.surrogate() for loss in losses])
        self._unit = np.diagonal(hessian).max(initial=0) or 1.0
        self._hessian = hessian / self._unit

    def choose(self) -> bool:
        first = self._program.tiebreaks[0]
        moved = self._fitted_values_are_open(first) and self._choose_fitted_values(first)
        determined = _determined_variables(self._preconditioner, self._hessian)
        others = [p for p in self._split.rest if not any(p is q for q, _ in self._curved)]
        held = [(others, self._preconditioner.scale)]
        for tiebreak in self._program.tiebreaks:
            if any(variable.id not in determined for variable in tiebreak.variables()):
                self._solver.progress.say("choosing among the optima")
                self._minimize(tiebreak, held)
                held.append((list(summands(tiebreak)), self._size(tiebreak)))
        return moved or len(held) > 1

    def _fitted_values_are_open(self, tiebreak: cp.Expression) -> bool:
        """Whether the optima may differ in rows on a straight piece of a loss such as Huber's."""
        losses, x = self._split.losses, self._split.layout.read()
        curved_rows = [loss.curved_rows(x) for loss in losses]
        if not self._curved and all(rows.all() for rows in curved_rows):
            return False
        pairs = zip(losses, curved_rows, strict=True)
        strict = self._hessian_of([loss.surrogate(counted=rows) for loss, rows in pairs])
        if {v.id for v in tiebreak.variables()} <= _determined_variables(
            self._preconditioner, strict
        ):
            return False
        return bool(self._curved) or _rank(strict / self._unit) < _rank(self._hessian)

    def _choose_fitted_values(self, tiebreak: cp.Expression) -> bool:
        """No set of equalities describes those optima, so the tie-break gets a slight weight."""
        optimum, allowed = Snapshot(self._variables), self._highest_allowed()
        change, weight = self._from_here(), _OBJECTIVE_TOLERANCE / self._size(tiebreak)
        goal = self._split.objective() / self._preconditioner.scale + weight * tiebreak
        with suppress(*SOLVE_ERRORS, TooLargeError):
            self._feasible_set.minimize(change.rewrite(goal), self._solver, change)
            remove_rounding(self._program)
            if number_of(self._split.objective()) <= allowed:
                return True
        optimum.restore()
        return False

    def _minimize(self, tiebreak: cp.Expression, held: list[tuple[list[Summand], float]]) -> None:
        """`held` has groups of terms whose sum may not rise, each with its scale."""
        optimum, allowed, hessian = (
            Snapshot(self._variables),
            self._highest_allowed(),
            self._hessian,
        )
        for weight, slack in _ATTEMPTS[len(hessian) > _MOST_FOR_EQUALITIES :]:
            change = self._from_here()
            holds = [hold for group, scale in held for hold in _holds(group, slack, scale)]
            goal = change.rewrite(tiebreak) / self._size(tiebreak)
            if weight < np.inf:
                goal += change.quadratic(weight * hessian)
            elif hessian.size:
                eigenvalues, eigenvectors = scipy.linalg.eigh(hessian, driver="evd")
                row_space = eigenvectors.T[eigenvalues > _FLAT]
                holds += [row_space @ change.u == 0] if row_space.size else []
            try:
                self._feasible_set.minimize(
                    goal, self._solver, change, extra=holds, objective_is_scaled=True
                )
            except UnboundedError as error:
                raise UnboundedError("The tiebreak has no minimum among the optima.") from error
            except (InfeasibleError, SolverFailedError):
                pass
            else:
                remove_rounding(self._program)
                margin = slack * max(self._preconditioner.scale, allowed)
                if number_of(self._split.objective()) <= allowed + margin:
                    return
            optimum.restore()
        warn(
            "The problem has several optima, and the tie-break among them could not be solved. "
            "The result is one of the optima. A ridge (alpha > 0) makes it unique."
        )

    def _hessian_of(self, quadratic: list[LossTerm]) -> Floats:
        return self._preconditioner.expand(np.zeros(self._split.layout.size), quadratic).hessian

    def _from_here(self) -> ChangeOfVariables:
        fixed = filter(is_discrete, self._variables)
        return ChangeOfVariables.within(self._preconditioner, self._split.layout.read(), fixed)

    def _highest_allowed(self) -> float:
        """The current objective, plus what is only rounding."""
        objective = number_of(self._split.objective())
        rounding = sum(loss.resolution * loss.scale for loss in self._split.all_losses)
        return objective + _OBJECTIVE_TOLERANCE * abs(objective) + (rounding or _ABSOLUTE_TOLERANCE)

    def _size(self, tiebreak: cp.Expression) -> float:
        """Its value where the variables are of typical size, roughly."""
        sizes = self._preconditioner.typical
        typical: float = max(sizes.get(v.id, 0.0) for v in tiebreak.variables()) or 1.0
        return typical if tiebreak.is_pwl() else typical**2


def _rank(hessian: Floats) -> int:
    return int(np.linalg.matrix_rank(hessian, _FLAT, hermitian=True))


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

"""The proximal Newton method, for losses that have derivatives.

The objective is F = f + h, where f is the losses and ridges and h is the rest. With the gradient g
and Hessian H of f at x, each step solves the convex subproblem

    minimize  g'u + u'(H + damping * B)u / 2 + h(x + u)   subject to the constraints on x + u,

in the preconditioner's coordinates, and then backtracks along u. B is the Hessian of the ridges and
the losses' quadratic surrogates. This Levenberg-Marquardt damping is needed because a loss such as
Huber's may have no curvature at x. It is 0 if all losses are quadratic or generalized
self-concordant.

The decrement is ``u'(H + damping * B)u / 2``, relative to the reducible loss. It is the stopping
criterion, and its last value is added to the gap, unless the program allows a loose tolerance.

With a sampled Hessian, this is a proximal quasi-Newton method (Lee, Sun and Saunders, 2014). H is
kept from step to step, and corrected by the BFGS formula with the step s and the change y of g:

    H + y y' / (y's) - H s s'H / (s'H s).

If the decrement falls slowly, H is formed again from twice the rows. The sampled Hessian is at most
a known factor above the true one, so the gap gets the decrement times that factor.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.linalg import cho_solve

from cvxchoquet._cvxpy.trees import variables_of
from cvxchoquet._cvxpy.values import Snapshot, is_discrete, number_of
from cvxchoquet._errors import SOLVE_ERRORS
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.line_search import backtrack
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.prepare.objective import Expansion, SplitObjective
from cvxchoquet._solving.prepare.preconditioner import Preconditioner, cholesky
from cvxchoquet._solving.program import Program, remove_rounding
from cvxchoquet._solving.routes.base import NotConvergedError, Optimum, Route
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.subproblem import SolveResult
from cvxchoquet._solving.tolerances import GAP_TOLERANCE

# The limit on the number of Newton steps.
_MAX_STEPS = 200
# The method stops at this decrement. Convergence is quadratic, so the last step squares the error.
_DECREMENT_TOLERANCE = 1e-8
# The same tolerance for a fit that is only scored.
_LOOSE_DECREMENT_TOLERANCE = 2e-3
# An objective near 0 counts as this fraction of the reducible loss, or no step would be the last.
_MIN_OBJECTIVE_FRACTION = 1e-2
# The error allowed in the model's gradient after the last step, in multiples of rounding error.
_GRADIENT_TOLERANCE = 100.0

# The most that a sampled Hessian's factor times the decrement may add to the gap.
_MAX_SAMPLED_GAP = GAP_TOLERANCE / 2
# A sampled Hessian is formed again if two steps leave more than this fraction of the decrement.
_MAX_SLOW_RATIO = 0.1

# The most step sizes that a line search tries.
_MAX_TRIALS = 40
# The constant c in the Armijo condition.
_ARMIJO = 1e-4
# The relative rounding error of the objective, which the Armijo condition allows for.
_OBJECTIVE_RTOL = 1e-14
# The damping is divided by this after a full step.
_DAMPING_FACTOR = 10.0
# A damping of at most this is set to 0 after a full step.
_MIN_DAMPING = 1e-6

# The iterates diverge after this many steps with a negligible decrement but a large change.
_DIVERGING_STEPS = 3
# A change of a prediction is large from this fraction of the predictions' spread.
_DIVERGING_CHANGE = 0.05
# The fractions to which the surrogates' responses are shrunk, in the attempts at a first point.
_START_FRACTIONS = (1.0, 0.25, 0.0)
# The weights of the barriers' surrogates, in the attempts at a step into their domain.
_BARRIER_WEIGHTS = (1.0, 1e2, 1e4, 1e6)

# The step at which a nearly piecewise-linear loss is passed on to the next route.
_KINK_CHECK_STEP = 8
# A loss is nearly piecewise linear if it has curvature on less than this fraction of its rows.
_MIN_CURVED_FRACTION = 0.1
# Such a loss is passed on only with at least this many unknowns.
_MIN_UNKNOWNS_TO_PASS_ON = 100
# It is passed on only if rows times unknowns is at most this, so that a solver can take all rows.
_MAX_ENTRIES_TO_PASS_ON = 2_000_000


class NewtonRoute(Route):
    def accepts(self, objective: SplitObjective) -> bool:
        # A line search between two integer points would give fractional values.
        is_iterative = bool(objective.hessian_rows) or not objective.is_quadratic
        return is_iterative and not any(map(is_discrete, self.program.variables))

    def solve(self, preconditioner: Preconditioner, start: Floats | None) -> Optimum:
        descent = ProximalNewton(self.program, preconditioner, self.feasible_set, self.solver)
        descent.reach_feasible_point(start)
        try:
            optimum = descent.run()
        except NotConvergedError:
            _check_derivatives(preconditioner.split)  # wrong derivatives are the usual cause
            raise
        _check_derivatives(preconditioner.split)
        return optimum


def _check_derivatives(split: SplitObjective) -> None:
    for loss in split.losses:
        loss.check_derivatives(split.layout.read())


class ProximalNewton:
    """One run of the method, in the coordinates and units of one preconditioner."""

    def __init__(
        self,
        program: Program,
        preconditioner: Preconditioner,
        feasible_set: FeasibleSet,
        solver: Solver,
    ) -> None:
        self._program, self._preconditioner = program, preconditioner
        self._feasible_set, self._solver = feasible_set, solver
        self._split = split = preconditioner.split
        self._layout = split.layout
        self._goal = preconditioner.goal(split.rest)
        self._rest = self._goal.objective
        self._variables = variables_of(
            [*self._layout.variables, self._rest, *feasible_set.constraints]
        )
        profiles = [loss.profile for loss in split.losses]
        self._self_concordant = all(p.is_self_concordant or p.is_quadratic for p in profiles)
        self._damping = 0.0 if self._self_concordant else 1 / _DAMPING_FACTOR
        # The last subproblem's solution. At convergence, its duals are those of the optimum.
        self._solution = SolveResult(np.inf, {}, np.zeros(0))
        # The Hessian that is kept for the next step, if any, and the decrements of its steps.
        self._hessian = preconditioner.hessian if split.is_quadratic else None
        self._decrements: list[float] = []
        self._is_unconstrained = split.is_unconstrained(feasible_set.constraints)
        self._needs_no_solver = split.hessian_rows and self._is_unconstrained

    def reach_feasible_point(self, start: Floats | None) -> None:
        """Move to a feasible point with a finite loss. All later iterates stay feasible."""
        preconditioner, split = self._preconditioner, self._split
        if self._self_concordant:
            if self._is_unconstrained and start is not None and self._is_inside(start):
                self._layout.write(start)
                return
            # On many rows, a few steps on a sample come close to the optimum at little cost.
            x = preconditioner.start if start is None else start
            for _ in range(1 if split.stride == 1 else 3):
                self._step_into_domain(x)
                x = self._layout.read()
            return
        constant = sum(loss.value_at_center() for loss in split.losses) / preconditioner.scale
        best, lowest = None, np.inf
        for x, model in self._first_models(start):
            self._solve_model(x, model)
            value = self._expand(self._layout.read(), curvature=False).value
            if value < lowest:
                best, lowest = Snapshot(self._variables), value
            if value <= constant:
                break
        if best is None:
            raise self._failure("found no point in the loss's domain")
        best.restore()

    def run(self) -> Optimum:
        """Iterate from the current values, which must be feasible."""
        model, diverging = self._expand(self._layout.read()), 0
        for number in range(1, _MAX_STEPS + 1):
            x, here, rest = self._layout.read(), Snapshot(self._variables), self._rest_value()
            objective = model.value + rest
            if not np.isfinite(model.value):
                raise self._failure("left the loss's domain")
            self._solver.progress.say(
                f"step {number}: objective {objective * self._preconditioner.scale:.8g}"
            )
            if number == _KINK_CHECK_STEP and self._is_nearly_piecewise_linear(x):
                raise self._failure("converges slowly, as the loss is linear on most rows")
            damped, u = self._solve_damped(x, model)
            slope = float(model.gradient @ u) + self._rest_value() - rest
            if not np.isfinite(slope):  # rounding, at the edge of a term's domain
                raise self._failure("left a term's domain")
            # A lower bound on the model's decrease. Unlike `slope`, it is not affected by the
            # rounding error of large terms in the rest.
            min_decrease = float(u @ damped.hessian @ u) / 2
            decrement = min_decrease / self._gap_scale(model.value + abs(rest))
            is_inside = self._is_inside(self._layout.read())
            may_stop_early = self._program.has_loose_tolerance and self._self_concordant
            if may_stop_early and is_inside and decrement < _LOOSE_DECREMENT_TOLERANCE:
                return self._optimum(0.0)
            factor = self._preconditioner.split.hessian_factor
            if decrement > min(_DECREMENT_TOLERANCE, _MAX_SAMPLED_GAP / factor) or not is_inside:
                self._drop_hessian_if_slow(decrement)
                model = self._line_search(here, model, rest, slope, min_decrease)
                continue
            moves_far = self._moves_far(self._layout.read() - x)
            if not moves_far and (self._self_concordant or self._gradient_matches(x, damped, u)):
                return self._optimum(factor * decrement)
            diverging += moves_far
            self._drop_hessian_if_slow(decrement)
            model = self._line_search(here, model, rest, 0.0, min_decrease)
            if diverging == _DIVERGING_STEPS:
                return replace(self._optimum(decrement), diverges=True)
        raise self._failure(f"did not converge in {_MAX_STEPS} steps")

    def _is_nearly_piecewise_linear(self, x: Floats) -> bool:
        """Whether another route is faster, as for Huber's loss with a tiny delta."""
        size, losses = self._layout.size, self._split.losses
        is_short = sum(loss.rows.size for loss in losses) * size <= _MAX_ENTRIES_TO_PASS_ON
        if not (is_short and size >= _MIN_UNKNOWNS_TO_PASS_ON and self._solver.name == "CLARABEL"):
            return False
        return any(loss.curved_rows(x).mean() < _MIN_CURVED_FRACTION for loss in losses)

    def _gap_scale(self, objective: float) -> float:
        """The magnitude to which the decrement is relative.

        This is the reducible loss. Self-concordant losses are known to be non-negative, so for them
        it is also capped by the objective's value.
        """
        reducible = self._preconditioner.reducible_loss(self._preconditioner.size_ratio()) or 1.0
        return (
            min(reducible, max(objective, _MIN_OBJECTIVE_FRACTION * reducible))
            if self._self_concordant
            else reducible
        )

    def _optimum(self, decrement: float) -> Optimum:
        solution = self._solution._replace(gap=self._solution.gap + decrement)
        return Optimum(self._preconditioner, solution)

    def _step_into_domain(self, x: Floats) -> None:
        """Take a full step from x, on a subsample, that ends where all barriers are finite.

        A line search is not possible, because x may be infeasible. If the Newton step fails, the
        barriers are replaced by quadratic surrogates of increasing weight.
        """
        split = self._split
        attempts = [split.losses] if self._is_inside(x) else []
        attempts += [
            [t.surrogate().times(weight) if t.profile.is_barrier else t for t in split.losses]
            for weight in _BARRIER_WEIGHTS
        ]
        for losses in attempts:
            if split.hessian_rows and losses is split.losses:
                self._solve_model(x, self._expand(x))
            else:
                self._solve_model(x, self._preconditioner.expand(x, losses, stride=split.stride))
            if self._is_inside(self._layout.read()):
                return
        raise self._failure("found no point in the loss's domain")

    def _is_inside(self, x: Floats) -> bool:
        """Whether all barriers are finite."""
        barriers = (loss for loss in self._split.losses if loss.profile.is_barrier)
        return all((barrier.rows.at(x) > 0).all() for barrier in barriers)

    def _first_models(self, start: Floats | None) -> Iterator[tuple[Floats, Expansion]]:
        """Points and quadratic models whose minimizers may be a first iterate, best first."""
        if start is not None and np.isfinite((model := self._expand(start)).value):
            yield start, self._damped(model)
        x = self._preconditioner.start
        for fraction in _START_FRACTIONS:
            surrogates = [loss.surrogate(fraction) for loss in self._split.losses]
            yield x, self._preconditioner.expand(x, surrogates, stride=self._split.stride)

    def _solve_model(self, x: Floats, model: Expansion) -> Floats:
        """Set the variables to the solution of the subproblem at x, and return the step u."""
        step = self._preconditioner.step(x, model)
        if self._needs_no_solver and (root := cholesky(model.hessian)) is not None:
            self._solution = SolveResult(0.0, {}, -cho_solve((root, True), model.gradient))
            self._layout.write(step.end(self._solution.u))
            return self._solution.u
        self._solution = self._feasible_set.minimize(self._goal, self._solver, step)
        if self._split.rest:  # a penalty may be undefined just outside the feasible set
            remove_rounding(self._program)
        return self._solution.u

    def _solve_damped(self, x: Floats, model: Expansion) -> tuple[Expansion, Floats]:
        """The damped model and its step, with the damping raised to 1 if the subproblem fails.

        With too little curvature, a subproblem can be unbounded.
        """
        if self._damping < 1 and not self._self_concordant:
            with suppress(*SOLVE_ERRORS):
                damped = self._damped(model)
                return damped, self._solve_model(x, damped)
            self._damping = 1.0
        damped = self._damped(model)
        return damped, self._solve_model(x, damped)

    def _damped(self, model: Expansion) -> Expansion:
        if not self._damping:
            return model
        return model._replace(hessian=model.hessian + self._damping * self._preconditioner.hessian)

    def _line_search(
        self, here: Snapshot, start: Expansion, rest: float, slope: float, min_decrease: float
    ) -> Expansion:
        """Backtrack from the current values x + u towards `here`, and return the new expansion.

        With ``slope = g'u + h(x + u) - h(x)``, a step size t is accepted by the Armijo condition

            F(x + t u) <= F(x) + c t slope + rounding error.

        Rounding error in h can hide a true decrease. So t is also accepted if

            f(x + t u) - f(x) - t g'u < 1.5 t min_decrease.

        This implies that F decreases, because h is convex and ``slope <= -2 min_decrease``.
        """
        there, objective = Snapshot(self._variables), start.value + rest
        u = self._solution.u
        tangent = float(start.gradient @ u)
        model = start

        def is_acceptable(t: float) -> bool:
            nonlocal model
            here.blend(there, t)
            model, rest = self._expand(self._layout.read(), t == 1), self._rest_value()
            bound = objective + _ARMIJO * t * slope + _OBJECTIVE_RTOL * abs(objective)
            above_tangent = model.value - start.value - t * tangent
            return model.value + rest <= bound or (
                above_tangent < 1.5 * t * min_decrease and rest < np.inf
            )

        if step_size := backtrack(is_acceptable, _MAX_TRIALS):
            self._adapt_damping(step_size)
            if start.hessian is self._hessian:
                self._hessian = _bfgs(start.hessian, step_size * u, model.gradient - start.gradient)
                return model._replace(hessian=self._hessian)
            return model if step_size == 1 else self._expand(self._layout.read())
        if slope < 0 and (self._self_concordant or self._damping >= 1):
            raise self._failure("found no step that lowers the objective")
        self._adapt_damping(0.5**_MAX_TRIALS)
        here.restore()
        return self._expand(self._layout.read())

    def _adapt_damping(self, step_size: float) -> None:
        """Raise the damping after a shortened step, and lower it after a full one."""
        if self._self_concordant:
            return
        if step_size < 1:
            self._damping = min(max(self._damping, _MIN_DAMPING) / step_size, 1.0)
        else:
            self._damping *= (self._damping > _MIN_DAMPING) / _DAMPING_FACTOR

    def _gradient_matches(self, x: Floats, model: Expansion, u: Floats) -> bool:
        """Whether the true gradient at x + u equals the model's, which makes that point optimal.

        A small decrement alone does not prove that, if the curvature can drop abruptly.
        """
        after = self._expand(x + self._preconditioner.move(u), curvature=False)
        mismatch = np.abs(after.gradient - model.gradient - model.hessian @ u).max()
        rounding = max(loss.resolution for loss in self._split.losses)
        rounding *= self._gap_scale(np.inf)
        return bool(np.isfinite(after.value) and mismatch <= _GRADIENT_TOLERANCE * rounding)

    def _moves_far(self, step: Floats) -> bool:
        """Whether the step makes a large change to a prediction of a loss that can diverge."""
        return any(
            np.abs(loss.rows.times(step)).max() >= _DIVERGING_CHANGE * loss.profile.spread
            for loss in self._split.losses
            if loss.profile.divergence
        )

    def _rest_value(self) -> float:
        with np.errstate(all="ignore"):
            value = number_of(self._rest)
        return value if np.isfinite(value) else np.inf

    def _expand(self, x: Floats, curvature: bool = True) -> Expansion:
        """The expansion at x, with the kept Hessian if there is one."""
        losses = self._split.losses
        if (kept := self._hessian) is not None:
            return self._preconditioner.expand(x, losses, curvature=False)._replace(hessian=kept)
        model = self._preconditioner.expand(x, losses, curvature=curvature)
        if self._split.hessian_rows and curvature and np.isfinite(model.value):
            self._hessian, self._decrements = model.hessian, []
        return model

    def _drop_hessian_if_slow(self, decrement: float) -> None:
        self._decrements.append(decrement)
        split, recent = self._preconditioner.split, self._decrements[-3:]
        if split.hessian_rows and len(recent) == 3 and recent[-1] > _MAX_SLOW_RATIO * recent[0]:
            larger = split.with_hessian_rows(2 * split.hessian_rows)
            self._preconditioner, self._hessian = replace(self._preconditioner, split=larger), None

    def _failure(self, what: str) -> NotConvergedError:
        other = "" if self._solver.name == "CLARABEL" else ", or solver='CLARABEL'"
        return NotConvergedError(
            f"Newton's method, with {self._solver.name} for its steps, {what}. "
            f"Try a ridge (alpha > 0) or scaled features{other}.",
            "not converged",
        )


def _bfgs(hessian: Floats, step: Floats, change: Floats) -> Floats:
    """The BFGS update, which is skipped unless both curvatures along the step are positive."""
    product = hessian @ step
    expected, observed = float(step @ product), float(step @ change)
    if not min(expected, observed) > 0:
        return hessian
    vectors = np.stack([change, product])
    return np.asarray(hessian + (vectors.T / [observed, -expected]) @ vectors)

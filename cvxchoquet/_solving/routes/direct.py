"""The routes that need a single subproblem."""

from cvxchoquet._cvxpy.values import Snapshot
from cvxchoquet._errors import SOLVE_ERRORS
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.prepare.objective import SplitObjective
from cvxchoquet._solving.prepare.preconditioner import Preconditioner
from cvxchoquet._solving.routes.base import Optimum, Route
from cvxchoquet._solving.routes.newton import ProximalNewton


class DirectRoute(Route):
    """Passes the whole objective to the solver, in the preconditioner's coordinates."""

    is_shortcut = False

    def accepts(self, objective: SplitObjective) -> bool:
        return True

    def solve(self, preconditioner: Preconditioner, start: Floats | None) -> Optimum:
        split, origin = preconditioner.split, preconditioner.start if start is None else start
        self.solver.progress.say(f"solving with {self.solver.name}")
        goal, step = preconditioner.goal(split.parts), preconditioner.step(origin)
        solution = self.feasible_set.minimize(goal, self.solver, step)
        return Optimum(preconditioner, solution, self._diverges(preconditioner))

    def _diverges(self, preconditioner: Preconditioner) -> bool:
        """Whether the infimum is not attained, tested by Newton steps from the solver's answer.

        A conic solver does not report this: it stops at a finite point that is within its
        tolerance.
        """
        if not any(loss.profile.divergence for loss in preconditioner.split.losses):
            return False
        optimum = Snapshot(self.program.variables)
        try:
            auxiliary = self.solver.auxiliary()
            return (
                ProximalNewton(self.program, preconditioner, self.feasible_set, auxiliary)
                .run()
                .diverges
            )
        except SOLVE_ERRORS:
            return False
        finally:
            optimum.restore()


class QuadraticRoute(Route):
    """Sums squared losses and ridges into one quadratic, so the solver never sees the data rows."""

    def accepts(self, objective: SplitObjective) -> bool:
        return bool(objective.losses) and objective.is_quadratic and not objective.hessian_rows

    def solve(self, preconditioner: Preconditioner, start: Floats | None) -> Optimum:
        split, origin = preconditioner.split, preconditioner.start if start is None else start
        # Reuse the preconditioner's Hessian, unless it includes surrogates of nonsmooth losses.
        model = preconditioner.expand(origin, split.losses, curvature=bool(split.nonsmooth))
        model = model if split.nonsmooth else model._replace(hessian=preconditioner.hessian)
        self.solver.progress.say(f"solving with {self.solver.name}")
        goal, step = preconditioner.goal(split.rest), preconditioner.step(origin, model)
        return Optimum(preconditioner, self.feasible_set.minimize(goal, self.solver, step))

"""Squared losses as one quadratic form, so that the solver never sees the rows."""

from cvxchoquet._input.types import Floats
from cvxchoquet._solving.prepare.objective import SplitObjective
from cvxchoquet._solving.prepare.preconditioner import Preconditioner
from cvxchoquet._solving.routes.base import Optimum, Route


class QuadraticRoute(Route):
    def accepts(self, objective: SplitObjective) -> bool:
        return bool(objective.losses) and objective.is_quadratic

    def solve(self, preconditioner: Preconditioner, start: Floats | None) -> Optimum:
        split, origin = preconditioner.split, preconditioner.start if start is None else start
        # The preconditioner's Hessian will do, unless it holds surrogates.
        model = preconditioner.expand(origin, split.losses, curvature=bool(split.nonsmooth))
        model = model if split.nonsmooth else model._replace(hessian=preconditioner.hessian)
        self.solver.progress.say(f"solving with {self.solver.name}")
        goal, step = preconditioner.goal(split.rest), preconditioner.step(origin, model)
        return Optimum(preconditioner, self.feasible_set.minimize(goal, self.solver, step))

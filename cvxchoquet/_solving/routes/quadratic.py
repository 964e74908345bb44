"""Squared losses as one quadratic form, so that the solver never sees the rows."""

from cvxchoquet._cvxpy.summands import is_bounded_below
from cvxchoquet._cvxpy.trees import total_of
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.prepare.change_of_variables import PROXIMAL_WEIGHT, ChangeOfVariables
from cvxchoquet._solving.prepare.objective import SplitObjective
from cvxchoquet._solving.prepare.preconditioner import Preconditioner
from cvxchoquet._solving.routes.base import Optimum, Route


class QuadraticRoute(Route):
    def accepts(self, objective: SplitObjective) -> bool:
        return bool(objective.losses) and objective.is_quadratic

    def solve(self, preconditioner: Preconditioner, start: Floats | None) -> Optimum:
        split, origin = preconditioner.split, preconditioner.start if start is None else start
        change = ChangeOfVariables.within(preconditioner, origin)
        # The preconditioner's Hessian will do, unless it holds surrogates.
        model = preconditioner.expand(origin, split.losses, curvature=bool(split.nonsmooth))
        hessian = model.hessian if split.nonsmooth else preconditioner.hessian
        terms = [change.rewrite(part.weighted()) / preconditioner.scale for part in split.rest]
        # A proximal term would hide an objective that falls for ever.
        proximal = PROXIMAL_WEIGHT * is_bounded_below(split.rest)
        terms.append(change.quadratic(hessian, model.gradient, proximal))
        self.solver.progress.say(f"solving with {self.solver.name}")
        duals = self.feasible_set.minimize(total_of(terms), self.solver, change)
        return Optimum(preconditioner, duals)

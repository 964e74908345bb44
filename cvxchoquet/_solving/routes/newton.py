"""The logistic loss by sequential quadratic programming.

Each step is a CVXPY problem: the loss's quadratic model with all other terms and constraints.
"""

from contextlib import suppress

import numpy as np

from cvxchoquet._cvxpy.trees import total_of, variables_of
from cvxchoquet._cvxpy.values import Snapshot, number_of, value_of
from cvxchoquet._errors import InfeasibleError, SolverFailedError, UnboundedError, warn
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.prepare.change_of_variables import PROXIMAL_WEIGHT, ChangeOfVariables
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.prepare.objective import Expansion
from cvxchoquet._solving.prepare.preconditioner import Preconditioner
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.rounding import remove_rounding
from cvxchoquet._solving.solvers import Solver

_MAX_STEPS = 200
_TOLERANCE = 1e-8
_ROUGH_TOLERANCE = 2e-3  # the step that follows squares it
_ARMIJO = 1e-4
# Steps that gain next to nothing, yet keep moving a logit this far, head for infinity.
_RUNAWAY_LOGIT = 0.1
_RUNAWAY_STEPS = 3


def descend(
    program: Program,
    preconditioner: Preconditioner,
    feasible_set: FeasibleSet,
    solver: Solver,
    start: Floats,
) -> bool:
    """Go to the optimum from a point that need not be feasible. Tell whether it is finite."""
    descent = _Descent(program, preconditioner, feasible_set, solver)
    # The first step only has to reach the feasible set; later ones stay inside it.
    # On many rows, a few steps on a sample come close to the optimum at little cost.
    split = preconditioner.split
    for _ in range(1 if split.stride == 1 else 3):
        descent.solve_model(start, preconditioner.expand(start, split.losses, stride=split.stride))
        start = split.layout.read()
    return descent.run()


def check_separation(
    program: Program, preconditioner: Preconditioner, feasible_set: FeasibleSet, solver: Solver
) -> None:
    """Warn if an optimum that was found in one solve is only on the way to infinity."""
    optimum = Snapshot(program.variables())
    with suppress(InfeasibleError, UnboundedError, SolverFailedError):
        if not _Descent(program, preconditioner, feasible_set, solver.auxiliary()).run():
            warn_of_separation()
    optimum.restore()


def warn_of_separation() -> None:
    warn(
        "The classes are separable, wholly or in part, so the likelihood has no maximum: "
        "separation makes the precision and the probabilities arbitrarily extreme. "
        "Add a ridge (alpha > 0), or raise it."
    )


class _Descent:
    def __init__(
        self,
        program: Program,
        preconditioner: Preconditioner,
        feasible_set: FeasibleSet,
        solver: Solver,
    ) -> None:
        self._program, self._preconditioner, self._feasible_set, self._solver = (
            program,
            preconditioner,
            feasible_set,
            solver,
        )
        self._split, self._layout = preconditioner.split, preconditioner.split.layout
        self._rest = total_of(part.weighted() for part in self._split.rest) / preconditioner.scale
        self._variables = variables_of(
            [*self._layout.variables, self._rest, *feasible_set.constraints]
        )

    def run(self) -> bool:
        """Descend from the current, feasible values. Tell whether the optimum is finite."""
        model, runaway = self._expand(self._layout.read()), 0
        for number in range(1, _MAX_STEPS):
            x, here, rest = self._layout.read(), Snapshot(self._variables), self._rest_value()
            objective = model.value + rest
            self._solver.progress.say(
                f"step {number}: objective {objective * self._preconditioner.scale:.8g}"
            )
            u = self.solve_model(x, model)
            slope = float(model.gradient @ u) + self._rest_value() - rest
            gain = -slope - u @ model.hessian @ u / 2
            share = gain / max(model.value + abs(rest), 1e-2)
            if self._program.rough and share < _ROUGH_TOLERANCE:
                return True
            if share > _TOLERANCE:
                model = self._search(here, objective, slope)
                continue
            if self._split.largest_logit_change(self._layout.read() - x) < _RUNAWAY_LOGIT:
                return True
            runaway += 1
            model = self._search(here, objective, 0.0, must_improve=False)
            if runaway == _RUNAWAY_STEPS:
                return False
        raise self._failure(f"did not converge in {_MAX_STEPS} steps")

    def solve_model(self, x: Floats, model: Expansion) -> Floats:
        change = ChangeOfVariables.within(self._preconditioner, x)
        proximal = PROXIMAL_WEIGHT * np.diagonal(model.hessian).max() * self._split.is_bounded
        objective = change.quadratic(model.hessian, model.gradient, proximal)
        if self._split.rest:
            objective = objective + change.rewrite(self._rest)
        self._feasible_set.minimize(objective, self._solver, change)
        if self._split.rest:  # a penalty may be undefined just outside the feasible set
            remove_rounding(self._program)
        return value_of(change.u)

    def _expand(self, x: Floats, curvature: bool = True) -> Expansion:
        return self._preconditioner.expand(x, self._split.losses, curvature=curvature)

    def _search(
        self, here: Snapshot, objective: float, slope: float, must_improve: bool = True
    ) -> Expansion:
        """Move from `here` towards the current values as far as pays, and expand there."""
        there = Snapshot(self._variables)
        for halvings in range(40):
            share = 0.5**halvings
            here.blend(there, share)
            model = self._expand(self._layout.read(), curvature=halvings == 0)
            if model.value + self._rest_value() <= objective + _ARMIJO * share * slope:
                return self._expand(self._layout.read()) if halvings else model
        if must_improve:
            raise self._failure("found no step that lowers the objective")
        here.restore()
        return self._expand(self._layout.read())

    def _rest_value(self) -> float:
        return number_of(self._rest)

    def _failure(self, what: str) -> SolverFailedError:
        return SolverFailedError(
            f"The sequence of {self._solver.name} problems for the logistic loss {what}. "
            "Try a ridge (alpha > 0), scaled features, or shortcuts=False with 'CLARABEL'.",
            "not converged",
        )

"""The constraints that clash."""

import cvxpy as cp

from cvxchoquet._cvxpy.patterns import is_polyhedral
from cvxchoquet._cvxpy.trees import hint_of
from cvxchoquet._cvxpy.values import is_discrete
from cvxchoquet._errors import InfeasibleError, SolverFailedError
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.subproblem import Goal

# Earlier compilations that are kept for use again.
_KEPT = 3


def find_conflict(program: Program, solver: Solver) -> list[str]:
    """Drop, from the last, each constraint that the clash survives. Duals would blame innocents.

    They are dropped in runs, which double for as long as that succeeds.
    """
    judge, names = _Judge(program, solver), list(program.constraints)
    if not names or not judge.clash(names):
        return []
    solver.progress.say("looking for the constraints that clash")
    needed: list[str] = []
    run = 1
    while names:
        if judge.clash(names[:-run] + needed):
            names, run = names[:-run], 2 * run
        elif run == 1:
            needed.insert(0, names.pop())
        else:
            run //= 2
    return needed


class _Judge:
    """Polyhedral constraints are compiled once, and left out by their rows."""

    def __init__(self, program: Program, solver: Solver) -> None:
        discrete = any(map(is_discrete, program.variables))
        self._program, self._goal = program, Goal(cp.Constant(0.0))
        self._solver = solver if discrete else solver.auxiliary()
        self._plain = {
            name
            for name, group in program.constraints.items()
            if all(is_polyhedral(c) and c.variables() and not hint_of(c) for c in group)
        }
        self._compiled: list[tuple[set[str], FeasibleSet]] = []

    def clash(self, names: list[str]) -> bool:
        constraints = self._program.all_constraints(names)
        usable = (
            feasible_set
            for held, feasible_set in self._compiled
            if held.issuperset(names) and held.difference(names) <= self._plain
        )
        feasible_set = next(usable, None)
        if feasible_set is None:
            feasible_set = FeasibleSet(constraints, shortcuts=True)
            self._compiled = [(set(names), feasible_set), *self._compiled[:_KEPT]]
        kept = {constraint.id for constraint in constraints}
        ignored = [c for c in feasible_set.constraints if c.id not in kept]
        try:
            feasible_set.minimize(self._goal, self._solver, ignored=ignored)
        except InfeasibleError:
            return True
        except SolverFailedError:
            return False
        return False

"""What a route is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from cvxchoquet._cvxpy.trees import Summand
from cvxchoquet._cvxpy.values import Duals
from cvxchoquet._errors import SolverFailedError
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.prepare.objective import SplitObjective
from cvxchoquet._solving.prepare.preconditioner import Preconditioner
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.subproblem import Solution


class NotConvergedError(SolverFailedError):
    """A route gave up at a feasible point, and the next one that accepts the problem may try."""


@dataclass(frozen=True)
class Optimum:
    """What a route knows of the point at which it left the variables.

    Attributes
    ----------
    preconditioner
        The coordinates in which it was found.
    solution
        Of the last solve, whose objective was in units of the preconditioner's `scale`.
    diverges
        Whether it is only on the way to an infimum at infinity.
    relaxations
        Of the objective's `rest`, the cheapest first, and to be read once. Among the optima of
        each are all its own.
    """

    preconditioner: Preconditioner
    solution: Solution
    diverges: bool = False
    relaxations: Iterable[list[Summand]] = ()

    @property
    def duals(self) -> Duals:
        scale = self.preconditioner.scale
        return {key: [scale * part for part in parts] for key, parts in self.solution.duals.items()}


@dataclass(frozen=True)
class Route(ABC):
    """A way to the optimum of one program. Each of its solves carries all the constraints."""

    program: Program
    feasible_set: FeasibleSet
    solver: Solver

    # Whether the route is off under ``shortcuts=False``.
    is_shortcut: ClassVar[bool] = True

    @abstractmethod
    def accepts(self, objective: SplitObjective) -> bool:
        """Whether this route can minimize the objective."""

    def replaced_terms(self, objective: SplitObjective) -> list[Summand]:
        """The terms of an accepted objective's `rest` that the solver does not get whole."""
        return []

    @abstractmethod
    def solve(self, preconditioner: Preconditioner, start: Floats | None) -> Optimum:
        """Set the variables to an optimum, or raise `NotConvergedError` to pass the problem on.

        Hand the preconditioner's `goal` and `step` to `feasible_set.minimize`. `start` is a guess
        that need not be feasible. A route that solves approximations adds their error to the gap.
        """

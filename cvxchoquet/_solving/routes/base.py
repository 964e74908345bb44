"""The interface that all routes share."""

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
from cvxchoquet._solving.subproblem import SolveResult


class NotConvergedError(SolverFailedError):
    """A route stopped at a feasible point, and the next route may try the problem."""


@dataclass(frozen=True)
class Optimum:
    """The result of a route, apart from the values of the variables.

    Attributes
    ----------
    preconditioner
        The coordinates in which the optimum was found.
    solution
        The result of the last subproblem, whose objective is in units of the preconditioner's
        `scale`.
    diverges
        Whether the infimum is not attained, so that the point only approaches it.
    relaxations
        Lower bounds on the objective's rest, for use in a tie-break, with the cheapest first. The
        optima under each include all true optima. The iterable can be read only once.
    """

    preconditioner: Preconditioner
    solution: SolveResult
    diverges: bool = False
    relaxations: Iterable[list[Summand]] = ()

    @property
    def duals(self) -> Duals:
        """The duals in the units of the original objective."""
        scale = self.preconditioner.scale
        return {key: [scale * part for part in parts] for key, parts in self.solution.duals.items()}


@dataclass(frozen=True)
class Route(ABC):
    """An algorithm for one program. Each subproblem that it solves includes all constraints."""

    program: Program
    feasible_set: FeasibleSet
    solver: Solver

    # Whether the route is off under ``shortcuts=False``.
    is_shortcut: ClassVar[bool] = True

    @abstractmethod
    def accepts(self, objective: SplitObjective) -> bool:
        """Whether this route can minimize the objective."""

    def replaced_terms(self, objective: SplitObjective) -> list[Summand]:
        """The summands of the objective's rest that this route never compiles in full."""
        return []

    @abstractmethod
    def solve(self, preconditioner: Preconditioner, start: Floats | None) -> Optimum:
        """Set the variables to an optimum, or raise `NotConvergedError` to try the next route.

        An implementation passes the preconditioner's `goal` and `step` to `feasible_set.minimize`.
        `start` is an initial guess, and need not be feasible. A route that solves an approximation
        must add its error to the gap.
        """

"""What is known before a solve, and after it."""

from dataclasses import dataclass

import numpy as np

from cvxchoquet._conic.gap import Errors, Parts
from cvxchoquet._conic.program import Point
from cvxchoquet._conic.scaling import Scaling
from cvxchoquet._input.types import Bools, Floats
from cvxchoquet._solving.solvers import Solver

# The gap that is promised, and the one from which refinement starts, to leave a margin.
TOLERANCE, AIM = 1e-6, 1e-7
# A row is surely slack if its dual is below this share of its slack.
_SLACK = 1e-4


@dataclass(frozen=True)
class Expectations:
    """What is known before a solve.

    Attributes
    ----------
    guesses, least_radii
        The columns' sizes, to be tried in turn; and those below which they count as 0.
    part
        What the variables can change of the losses, if the objective has any.
    is_bounded
        Whether the objective cannot fall for ever.
    unit
        The objective's, if not that of its largest entry.
    has_value
        Whether the objective still has its constants, so that its value means something.
    """

    guesses: list[Floats]
    least_radii: Floats
    part: float | None = None
    is_bounded: bool = False
    unit: float | None = None
    has_value: bool = True


@dataclass(frozen=True)
class Answer:
    """A point of `scaling.program`, with its errors.

    Attributes
    ----------
    solver, unit
        Those of the last solve. The unit is the objective's.
    settled
        The relative gap of the heavy terms that were held.
    rounding
        How much the cancelling of heavy forces may have changed the objective.
    gained
        What those forces have gained from violations of the held rows.
    """

    scaling: Scaling
    point: Point
    radii: Floats
    moves: Floats
    errors: Errors
    parts: Parts
    solver: Solver
    unit: float
    settled: float = 0.0
    rounding: float = 0.0
    gained: float = 0.0

    @property
    def gap(self) -> float:
        """Relative. A change of the slopes moves the optimum a little, so it counts squared."""
        required = self.parts.required
        own = self.errors.excess / required + (self.rounding / required) ** 2
        own += self.gained / max(self.parts.value, required)
        return max(own, self.settled, self.errors.violation) if np.isfinite(own) else np.inf

    @property
    def shortfall(self) -> float:
        """The gap relative to the finest term."""
        return max(self.gap, self.errors.gap / self.parts.finest, self.gained / self.parts.value)

    def tight_rows(self, share: float) -> Bools:
        """The equalities, and the cones whose dual is above this share of their slack."""
        program = self.scaling.program
        cones, slack = program.cones, np.abs(program.slack(self.point.x))
        tight = cones.sum(np.abs(self.point.z)) / self.unit > share * cones.sum(slack)
        tight[: cones.zero] = True
        return np.asarray(tight)

    def original(self) -> Point:
        """An interior-point method leaves a trace on slack rows, whose duals are exactly 0."""
        slack = ~self.tight_rows(_SLACK)
        slack[self.scaling.program.cones.linear :] = False
        return self.scaling.original(Point(self.point.x, np.where(slack, 0, self.point.z)))

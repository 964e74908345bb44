"""The statements and the problem behind an elicitation, and the ranges of ranks and grades."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy.sparse.csgraph import floyd_warshall

from cvxchoquet._cvxpy.trees import variables_of
from cvxchoquet._cvxpy.values import is_discrete
from cvxchoquet._decisions.table import Alternatives
from cvxchoquet._errors import InfeasibleError, UnsuitableSolverError, warn
from cvxchoquet._estimators.integral_problem import ModelCapacity
from cvxchoquet._estimators.scaling import reversed_criteria
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.types import Bools, Floats, Ints
from cvxchoquet._modeling.constraints import monotone
from cvxchoquet._modeling.penalties import ridge
from cvxchoquet._modeling.variable import SymbolicCoordinates
from cvxchoquet._solving.problem import Problem
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.ranges import Range, preferences_over
from cvxchoquet._solving.report import Preferences
from cvxchoquet._solving.solvers import Solver

# The names that are reserved for the problem's own constraints.
BUILT_IN_CONSTRAINTS = ("monotone", "normalized", "strict", "ordered grades")
# Scores that differ by at most this are tied. It is a fraction of the scale in `rank_range`, and of
# the largest possible difference in `relations`. It is far below the margin of a strict preference.
_TIE_TOLERANCE = 1e-8
# A grade is possible if the score can be this fraction of the smallest margin away from both its
# thresholds. An example requires 0.5; the rest is a tolerance for solver error.
_MIN_THRESHOLD_DISTANCE = 0.45
# Inputs that lie outside the common scale by more than this multiple of its length get a warning.
_MAX_DISTANCE_OFF_SCALE = 3


class Comparison(NamedTuple):
    better: int
    worse: int
    is_strict: bool


class Example(NamedTuple):
    alternative: int
    grade: int


@dataclass(frozen=True, eq=False)
class _ScaledCoordinates(SymbolicCoordinates):
    """They notice rows that were not scaled."""

    ends: tuple[float, float] = (-np.inf, np.inf)

    def integral(self, inputs: Floats) -> Any:
        low, high = self.ends
        if (np.abs(inputs - inputs.clip(low, high)) > _MAX_DISTANCE_OFF_SCALE * (high - low)).any():
            warn("These rows seem to be in raw units. Put them on the common scale by mu.scale.")
        return super().integral(inputs)


class ElicitationProblem(Problem):
    """The widest margin in the statements, and then the least variance.

    Attributes
    ----------
    capacity : CapacityVariable
    scores : cvxpy.Expression
        Those of the alternatives, on a scale from 0 to 1.
    """

    def __init__(self, table: Alternatives, k: int | None, grades: int) -> None:
        names = table.scaler.criteria
        criteria = names.flipping(map(names.position, reversed_criteria(table.scaler)))
        unknown = _ScaledCoordinates.unknown(criteria, k)
        unknown = replace(unknown, ends=table.ends) if table.is_scaled else unknown
        mu = self.capacity = ModelCapacity(unknown, table.scaler)
        self._unit = (table.inputs - table.ends[0]) / table.span
        self._strict, self.scores = table.strict / table.span, mu.integral(self._unit)
        self._dominates = table.dominates
        self._margin = cp.Variable(name="margin")
        self._thresholds = [cp.Variable(name="threshold") for _ in range(grades - 1)]
        super().__init__({"margin": -self._margin}, tiebreak=ridge(mu))
        self.constraints["monotone"], self.constraints["normalized"] = monotone(mu), mu.total == 1
        self.constraints["strict"] = [self._margin >= self._strict, self._margin <= 1]
        if grades > 2:
            thresholds = cp.hstack(self._thresholds)
            self.constraints["ordered grades"] = thresholds[:-1] <= thresholds[1:]
        for name in table.constant_criteria:
            self.constraints[f"{name} is constant"] = mu.moebius(containing=[name]) == 0

    def constraints_for(self, statement: Comparison | Example) -> list[cp.Constraint]:
        """The constraints that say it."""
        if isinstance(statement, Example):
            distances = self._threshold_distances(statement)
            return [distance >= self._margin / 2 for distance in distances]
        difference = self._score(statement.better) - self._score(statement.worse)
        return [difference >= self._margin if statement.is_strict else difference == 0]

    def solver(self) -> str:
        """One that takes the constraints."""
        return _solver_for(self._rewritten(self._declared()))

    def relations(self) -> Preferences:
        """Those of the alternatives."""
        return preferences_over(self._range(self.scores), self.scores.size, _TIE_TOLERANCE)

    def grade_is_possible(self, example: Example) -> bool:
        """Whether the example could be added without a clash."""
        clearance = cp.Variable()
        distances = self._threshold_distances(example)
        constraints = [clearance <= 1, *(distance >= clearance for distance in distances)]
        largest = -self._range(clearance, constraints).least(-np.ones(1))
        return largest >= _MIN_THRESHOLD_DISTANCE * self._strict

    def rank_range(self, position: int) -> tuple[int, int]:
        """A rank is 1 more than the number of alternatives that score higher, or dominate it."""
        differences = self._range(self.scores - self._score(position))
        identity = np.eye(self.scores.size)
        directions = np.vstack([identity, -identity])
        extremes = np.array([differences.minimizer(row) for row in directions])
        lowest, highest = extremes.min(axis=0), extremes.max(axis=0)
        always_better = (lowest > _TIE_TOLERANCE) | self._dominates[:, position]
        undecided = ~always_better & (highest > _TIE_TOLERANCE)
        not_better = self._max_rivals(position, undecided, 1, 0 * highest, highest)
        best = always_better.sum() + undecided.sum() - not_better
        margins = np.clip(highest / 100, _TIE_TOLERANCE, self._strict)  # less for a near copy
        worst = always_better.sum() + self._max_rivals(position, undecided, -1, margins, -lowest)
        return 1 + int(best), 1 + int(max(worst, best))

    def _max_rivals(
        self, position: int, rivals: Bools, sign: int, margins: Floats, upper_bounds: Floats
    ) -> int:
        """The most rivals whose lead, times the sign, is at most -by. `largest` bounds that."""
        if rivals.sum() < 2:
            return int(rivals.sum())
        is_counted = cp.Variable(int(rivals.sum()), boolean=True)
        differences = self.capacity.integral(self._unit[rivals]) - self._score(position)
        violations = sign * differences + margins[rivals]
        constraints = [violations <= cp.multiply((upper_bounds + margins)[rivals], 1 - is_counted)]
        try:
            return round(-self._range(cp.sum(is_counted), constraints, "HIGHS").least(-np.ones(1)))
        except UnsuitableSolverError as error:
            raise UnsuitableSolverError(
                "A range of ranks is an integer program, so all constraints must be linear. "
                f"{error}",
                error.status,
            ) from None

    def _range(
        self,
        expression: cp.Expression,
        constraints: list[cp.Constraint] | None = None,
        solver: str = "",
    ) -> Range:
        declared = self._rewritten(self._declared())
        program = Program({}, declared.constraints, declared.stated, constraints or [])
        return Range(program, expression, Solver(solver or _solver_for(declared)))

    def _score(self, position: int) -> cp.Expression:
        score: cp.Expression = self.capacity.integral(self._unit[position])
        return score

    def _threshold_distances(self, example: Example) -> list[cp.Expression]:
        """From the score to the thresholds on either side."""
        score, grade = self._score(example.alternative), example.grade
        below, above = self._thresholds[:grade][-1:], self._thresholds[grade:][:1]
        return [*(score - t for t in below), *(t - score for t in above)]


def _solver_for(program: Program) -> str:
    has_integers = any(map(is_discrete, variables_of(program.all_constraints())))
    return "HIGHS" if has_integers else "CLARABEL"


def threshold_ranges(
    scores: Floats, examples: Iterable[Example], count: int, ends: tuple[float, float]
) -> tuple[Floats, Floats]:
    """For each row of scores, the least and the largest value of so many thresholds.

    Two thresholds have the same range, or ranges that do not overlap.
    """
    low, high = (np.full((len(scores), count), end) for end in ends)
    for alternative, grade in examples:
        low[:, grade:] = np.maximum(low[:, grade:], scores[:, [alternative]])
        high[:, :grade] = np.minimum(high[:, :grade], scores[:, [alternative]])
    return low, high


def evenly_spaced(low: Floats, high: Floats) -> Floats:
    """The mean of uniform thresholds, for one row of ranges."""
    same = (low[:, None] == low) & (high[:, None] == high)
    return np.asarray(low + (high - low) * np.tril(same).sum(axis=1) / (same.sum(axis=1) + 1))


def grades_of(scores: Floats, thresholds: Floats, examples: Iterable[Example]) -> Ints:
    grades = (scores[..., None] >= thresholds[..., None, :]).sum(axis=-1)
    for alternative, grade in examples:  # one at an end of the scale leaves a threshold no room
        is_tied = scores == scores[..., [alternative]]
        grades[is_tied] = grade
    return np.asarray(grades)


def conflict_error(
    conflict: list[str],
    constant_notes: list[str],
    active: Mapping[str, Comparison | Example],
    table: Alternatives,
) -> InfeasibleError:
    if len(conflict) == 1:
        message = f"The statement {conflict[0]!r} cannot hold."
    else:
        message = f"The statements {listing(conflict)} cannot all hold."
    statements = [active[name] for name in conflict if name in active]
    message += "".join(f" {note}, and so has no weight." for note in constant_notes)
    strict = [s for s in statements if isinstance(s, Comparison) and s.is_strict]
    if any(0 < (table.inputs[a] - table.inputs[b]).max() < table.strict for a, b, _ in strict):
        message += (
            " A strict preference needs scores to differ by 1e-5 of the scale, and these "
            "alternatives are closer. If an outlier stretches the scale, use scaling='quantile'."
        )
    elif pair := _dominance_violation(statements, table):
        worse, better = (table.names[i] for i in pair)
        message += (
            f" That contradicts dominance: {better!r} is at least as good as {worse!r} on every "
            "criterion. Check the directions, and whether a criterion is missing."
        )
    return InfeasibleError(message + " Retract one." * (len(conflict) > 1), conflict)


def _dominance_violation(
    statements: Iterable[Comparison | Example], table: Alternatives
) -> tuple[int, int] | None:
    """An alternative that is put level with or above one that dominates it, and that one."""
    examples = [s for s in statements if isinstance(s, Example)]
    edges = [s[:2] for s in statements if isinstance(s, Comparison)]
    edges += [s[1::-1] for s in statements if isinstance(s, Comparison) and not s.is_strict]
    edges += [
        (a.alternative, b.alternative) for a in examples for b in examples if a.grade > b.grade
    ]
    involved, nodes = np.unique(np.array(edges, dtype=np.int64), return_inverse=True)
    graph, inputs = np.zeros((involved.size,) * 2), table.inputs[involved]
    graph[tuple(nodes.reshape(-1, 2).T)] = 1
    reaches = np.isfinite(floyd_warshall(graph)) if edges else graph > 0
    differences = inputs[None] - inputs[:, None]
    # Within a circle of statements, only a lead on every criterion is to blame.
    strictly_better, no_worse = (differences > 0).all(axis=2), (differences >= 0).all(axis=2)
    violates = reaches & np.where(reaches.T, strictly_better, no_worse)
    return next(((involved[a], involved[b]) for a, b in np.argwhere(violates)), None)

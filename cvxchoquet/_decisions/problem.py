"""The optimization problem behind an `Elicitation`, and the functions that interpret its results.

`ElicitationProblem` turns statements into constraints, and bounds ranks and grades over all
capacities that satisfy them. The functions below it place the thresholds between grades, and
explain why statements conflict.
"""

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
from cvxchoquet._estimators.integral.problems import ModelCapacity
from cvxchoquet._fitted.scaling import reversed_criteria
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
    """A strict preference between two alternatives, given by position, or else an indifference."""

    better: int
    worse: int
    is_strict: bool


class Example(NamedTuple):
    """An assignment example: the position of an alternative, and the index of its grade."""

    alternative: int
    grade: int


@dataclass(frozen=True, eq=False)
class _ScaledCoordinates(SymbolicCoordinates):
    """Coordinates that warn if the integral's inputs lie far outside the common scale `ends`."""

    ends: tuple[float, float] = (-np.inf, np.inf)

    def integral(self, inputs: Floats) -> Any:
        low, high = self.ends
        if (np.abs(inputs - inputs.clip(low, high)) > _MAX_DISTANCE_OFF_SCALE * (high - low)).any():
            warn("These rows seem to be in raw units. Put them on the common scale by mu.scale.")
        return super().integral(inputs)


class ElicitationProblem(Problem):
    """Maximize the margin by which the statements hold, and break ties by the least variance.

    The capacity is monotone and normalized. A strict preference of a over b is the constraint
    ``score(a) - score(b) >= margin``. An example's score must lie at least ``margin / 2`` inside
    the thresholds of its grade.

    Attributes
    ----------
    capacity : CapacityVariable
    scores : cvxpy.Expression
        The alternatives' scores, on a scale from 0 to 1.
    """

    def __init__(self, table: Alternatives, k: int | None, grades: int) -> None:
        names = table.scaler.criteria
        criteria = names.with_reversed(map(names.position, reversed_criteria(table.scaler)))
        unknown = _ScaledCoordinates.unknown(criteria, k)
        unknown = replace(unknown, ends=table.ends) if table.is_scaled else unknown
        mu = self.capacity = ModelCapacity(unknown, table.scaler)
        # The inputs mapped to [0, 1], which is also the scale of the margin and the thresholds.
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
        """The constraints that express a statement."""
        if isinstance(statement, Example):
            distances = self._threshold_distances(statement)
            return [distance >= self._margin / 2 for distance in distances]
        difference = self._score(statement.better) - self._score(statement.worse)
        return [difference >= self._margin if statement.is_strict else difference == 0]

    def solver(self) -> str:
        """The name of a solver that supports the current constraints."""
        return _solver_for(self._rewritten(self._declared()))

    def relations(self) -> Preferences:
        """The necessary and the possible preference relation between the alternatives."""
        return preferences_over(self._range(self.scores), self.scores.size, _TIE_TOLERANCE)

    def grade_is_possible(self, example: Example) -> bool:
        """Whether the example could be added without a conflict.

        It maximizes the smaller of the distances from the score to the grade's two thresholds.
        """
        clearance = cp.Variable()
        distances = self._threshold_distances(example)
        constraints = [clearance <= 1, *(distance >= clearance for distance in distances)]
        largest = -self._range(clearance, constraints).least(-np.ones(1))
        return largest >= _MIN_THRESHOLD_DISTANCE * self._strict

    def rank_range(self, position: int) -> tuple[int, int]:
        """The best and the worst rank of an alternative, by extreme ranking analysis.

        A rank is 1 more than the number of alternatives that score higher or dominate this one.
        First, each other alternative's score difference to this one is minimized and maximized.
        That leaves some undecided. Two mixed-integer programs then find how many of those can
        simultaneously score no higher, and how many can simultaneously score higher.
        """
        differences = self._range(self.scores - self._score(position))
        identity = np.eye(self.scores.size)
        directions = np.vstack([identity, -identity])
        extremes = np.array([differences.minimizer(row) for row in directions])
        lowest, highest = extremes.min(axis=0), extremes.max(axis=0)
        always_better = (lowest > _TIE_TOLERANCE) | self._dominates[:, position]
        undecided = ~always_better & (highest > _TIE_TOLERANCE)
        not_better = self._max_rivals(position, undecided, 1, 0 * highest, highest)
        best = always_better.sum() + undecided.sum() - not_better
        # A near duplicate can never be ahead by the full margin, so it gets a smaller one.
        margins = np.clip(highest / 100, _TIE_TOLERANCE, self._strict)
        worst = always_better.sum() + self._max_rivals(position, undecided, -1, margins, -lowest)
        return 1 + int(best), 1 + int(max(worst, best))

    def _max_rivals(
        self, position: int, rivals: Bools, sign: int, margins: Floats, upper_bounds: Floats
    ) -> int:
        """The largest number of `rivals` r that can satisfy the following inequality at once.

        It is ``sign * (score(r) - score(a)) <= -margins[r]``, where a is the alternative at
        `position`. `upper_bounds` bounds the left side, for a big-M formulation with a boolean for
        each rival. Each rival on its own must be able to satisfy the inequality.
        """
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
        """The range of an expression under the problem's constraints and these additional ones."""
        declared = self._rewritten(self._declared())
        program = Program({}, declared.constraints, declared.stated, constraints or [])
        return Range(program, expression, Solver(solver or _solver_for(declared)))

    def _score(self, position: int) -> cp.Expression:
        score: cp.Expression = self.capacity.integral(self._unit[position])
        return score

    def _threshold_distances(self, example: Example) -> list[cp.Expression]:
        """The signed distances from the example's score to its grade's one or two thresholds."""
        score, grade = self._score(example.alternative), example.grade
        below, above = self._thresholds[:grade][-1:], self._thresholds[grade:][:1]
        return [*(score - t for t in below), *(t - score for t in above)]


def _solver_for(program: Program) -> str:
    has_integers = any(map(is_discrete, variables_of(program.all_constraints())))
    return "HIGHS" if has_integers else "CLARABEL"


def threshold_ranges(
    scores: Floats, examples: Iterable[Example], count: int, ends: tuple[float, float]
) -> tuple[Floats, Floats]:
    """The lower and upper bounds that the examples put on the `count` thresholds between grades.

    Threshold j lies above the scores of the examples of grade <= j, below those of the others, and
    within `ends`. `scores` has shape (n_capacities, n_alternatives), and both results have shape
    (n_capacities, count). Two thresholds have either the same interval or non-overlapping ones.
    """
    low, high = (np.full((len(scores), count), end) for end in ends)
    for alternative, grade in examples:
        low[:, grade:] = np.maximum(low[:, grade:], scores[:, [alternative]])
        high[:, :grade] = np.minimum(high[:, :grade], scores[:, [alternative]])
    return low, high


def evenly_spaced(low: Floats, high: Floats) -> Floats:
    """The expected thresholds, if they are uniform on their intervals and sorted.

    Of r thresholds that share an interval, the j-th is at the fraction ``j / (r + 1)`` of it.
    `low` and `high` are one row of the results of `threshold_ranges`.
    """
    same = (low[:, None] == low) & (high[:, None] == high)
    return np.asarray(low + (high - low) * np.tril(same).sum(axis=1) / (same.sum(axis=1) + 1))


def grades_of(scores: Floats, thresholds: Floats, examples: Iterable[Example]) -> Ints:
    """The index of each score's grade: the number of thresholds at or below the score.

    An alternative with the same score as an example gets the example's grade.
    """
    grades = (scores[..., None] >= thresholds[..., None, :]).sum(axis=-1)
    # An example at an end of the scale can coincide with a threshold, and would be misgraded.
    for alternative, grade in examples:
        is_tied = scores == scores[..., [alternative]]
        grades[is_tied] = grade
    return np.asarray(grades)


def conflict_error(
    conflict: list[str],
    constant_notes: list[str],
    active: Mapping[str, Comparison | Example],
    table: Alternatives,
) -> InfeasibleError:
    """The error for conflicting statements, with the likely cause if one is found.

    `conflict` has the statements' names. `constant_notes` has the names of the constraints
    "<criterion> is constant" that take part in the conflict.
    """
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
    """A pair (a, b) where the statements rank a at least as high as b, although b dominates a.

    The statements are the edges of a directed graph, and its transitive closure gives the pairs
    that they order. The result is None if there is no such pair.
    """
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
    # If the statements also rank b at least as high as a, the two may be tied. That contradicts
    # dominance only if b is strictly better on every criterion.
    strictly_better, no_worse = (differences > 0).all(axis=2), (differences >= 0).all(axis=2)
    violates = reaches & np.where(reaches.T, strictly_better, no_worse)
    return next(((involved[a], involved[b]) for a, b in np.argwhere(violates)), None)

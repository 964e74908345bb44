"""The range of an affine expression over the feasible set, and the preferences it implies."""

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.compiled import Compiled
from cvxchoquet._cvxpy.trees import at_zero, is_polyhedral, mentions, substitute, variables_of
from cvxchoquet._cvxpy.values import Snapshot, is_discrete, value_of
from cvxchoquet._errors import UnboundedError, warn
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.types import Bools, Floats
from cvxchoquet._modeling.hints import monotonicity_in
from cvxchoquet._solving.conic.simplex import Simplex
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.report import Preferences
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.subproblem import Goal, ensure_optimal
from cvxchoquet._solving.verify.diagnosis import check_parameters, explained
from cvxchoquet._solving.verify.feasibility import ensure_feasible

# The most criteria for which the simplex method gets all monotonicity constraints. Larger lattices
# need constraint generation.
_MAX_SIMPLEX_CRITERIA = 10
# Scores that differ by less than this always tie, because solvers cannot resolve the difference.
_MIN_TIE_TOLERANCE = 1e-11
# A margin below this counts as 0.
_MIN_MARGIN = 1e-9


def check_affine(expression: object, what: str) -> None:
    if not isinstance(expression, cp.Expression):
        raise TypeError(f"{what} must be a CVXPY expression, got {type(expression).__name__}.")
    if not expression.is_affine():
        raise ValueError(f"{what} must be affine, but is {expression.curvature.lower()}.")


class Range:
    """Minimizes linear functions of an affine expression over the feasible set.

    A polyhedral feasible set is compiled once for the simplex method, unless the user passed
    options, or a solver other than Clarabel or HiGHS. Any objective for which that yields no
    certified optimum goes to the chosen solver. The variables keep their values.
    """

    def __init__(self, program: Program, expression: cp.Expression, solver: Solver) -> None:
        self._vector = cp.reshape(expression, (expression.size,), order="C")
        self._program = Program(
            {"expression": cp.sum(self._vector)},
            program.constraints,
            program.stated,
            program.implied,
        )
        check_parameters(self._program)
        self._solver, self._feasible_set = solver, FeasibleSet(program.all_constraints(), True)
        self._simplex: Simplex | None = None
        if solver.name in ("CLARABEL", "HIGHS") and not solver.options and self._is_linear():
            image = cp.Variable(expression.size)
            constraints = [*self._feasible_set.constraints, image == self._vector]
            compiled = Compiled(cp.Constant(0.0), constraints, {})
            self._image_columns = compiled.columns_of([image])
            self._columns = compiled.program.c.size
            if compiled.program.cones.is_polyhedral:
                self._simplex = Simplex(compiled.program)
        # Check feasibility first, because a solver may report an infeasible problem as unbounded.
        self.minimizer(np.zeros(expression.size))

    def minimizer(self, weights: Floats) -> Floats | None:
        """The expression's value at a minimum of ``weights @ expression``; None if unbounded."""
        if self._simplex is not None:
            cost = np.zeros(self._columns)
            cost[self._image_columns] = weights
            if (x := self._simplex.minimizer(cost)) is not None:
                return x[self._image_columns]
        before = Snapshot(self._program.variables)
        try:
            with explained(self._program, self._solver, shortcuts=True):
                return self._solved(weights)
        finally:
            before.restore()

    def least(self, weights: Floats) -> float:
        """The infimum of ``weights @ expression``."""
        found = self.minimizer(weights)
        return -np.inf if found is None else float(weights @ found)

    def _solved(self, weights: Floats) -> Floats | None:
        if not weights.any():
            self._feasible_set.minimize(Goal(cp.Constant(0.0)), self._solver)
            return None
        try:
            solution = self._feasible_set.minimize(Goal(weights @ self._vector), self._solver)
        except UnboundedError:
            return None
        ensure_optimal(solution.gap, self._solver)
        ensure_feasible(self._program, self._feasible_set, self._solver, {})
        return value_of(self._vector).copy()

    def _is_linear(self) -> bool:
        constraints = self._feasible_set.constraints
        bases = [hint.basis for hint in monotonicity_in(constraints)]
        return (
            all(map(is_polyhedral, constraints))
            and not any(map(is_discrete, variables_of([self._vector, *constraints])))
            and all(b.splits_by_neighbours or b.d <= _MAX_SIMPLEX_CRITERIA for b in bases)
        )


def preferences_over(scores: Range, count: int, tol: float) -> Preferences:
    """The necessary and possible preferences among `count` alternatives.

    With m as in `_MinimumDifferences`, a is necessarily at least as good as b if
    ``m[a, b] >= -tie``, and possibly so if ``m[b, a] <= tie``. Here tie is `tol` times the largest
    finite ``|m|``. A pair is solved for only if the bounds do not yet decide both relations.
    """
    minima = _MinimumDifferences(scores, count)
    for other in range(1, count):  # chains through alternative 0 give every pair a lower bound
        minima.solve(0, other)
        minima.solve(other, 0)
    while True:
        known, sizes = minima.largest()
        tie, widest_tie = (
            max(tol and tol * size, _MIN_TIE_TOLERANCE) for size in (known, sizes.max())
        )
        necessary, tied_or_behind = minima.lower >= -tie, minima.upper <= tie
        is_decided = (necessary | (minima.upper < -widest_tie)) & (
            tied_or_behind | (minima.lower > widest_tie)
        )
        is_decided |= minima.upper == -np.inf
        if (candidates := ~is_decided & ~minima.is_exact).any():
            # Solve the closest pairs first, because chains of them decide the others.
            minima.solve(*_argmin_among(np.abs(minima.upper), candidates))
        elif (candidates := (sizes > known) & ~minima.is_exact).any() and not is_decided.all():
            minima.solve(*_argmin_among(-sizes, candidates))
        else:
            return Preferences(necessary, tied_or_behind.T.copy())


class _MinimumDifferences:
    """Bounds on ``m[a, b] = min(score[a] - score[b])``, the minimum over the feasible set.

    Every feasible vector of scores gives an upper bound for all pairs. Lower bounds follow from
    ``m[a, c] >= m[a, b] + m[b, c]``. `lower`, `upper` and `is_exact` have the shape (count, count).
    """

    def __init__(self, scores: Range, count: int) -> None:
        self._scores, self.is_exact = scores, np.eye(count, dtype=bool)
        self.lower, self.upper = (np.where(self.is_exact, 0, end) for end in (-np.inf, np.inf))

    def solve(self, first: int, second: int) -> None:
        """Compute ``m[first, second]``, and tighten the bounds of all other pairs."""
        weights = np.zeros(len(self.lower))
        weights[[first, second]] = 1, -1
        found = self._scores.minimizer(weights)
        self.is_exact[first, second] = True
        if found is None:
            self.upper[first, second] = -np.inf
            return
        # Entries that were solved for are not updated, so rounding elsewhere cannot change them.
        self.upper = np.where(
            self.is_exact, self.upper, np.minimum(self.upper, found[:, None] - found)
        )
        chains = self.lower[:, [first]] + weights @ found + self.lower[second]
        self.lower = np.where(self.is_exact, self.lower, np.maximum(self.lower, chains))
        self.lower[first, second] = self.upper[first, second] = weights @ found

    def largest(self) -> tuple[float, Floats]:
        """A lower bound on the largest finite ``|m[a, b]|``, and an upper bound on each one."""
        known = np.maximum(self.lower, -self.upper)[np.isfinite(self.lower)].max()
        sizes = np.maximum(-self.lower, self.upper)
        return float(known), np.where(self.upper == -np.inf, 0, sizes)


def _argmin_among(values: Floats, candidates: Bools) -> tuple[int, int]:
    places = np.flatnonzero(candidates)
    return divmod(int(places[values.ravel()[places].argmin()]), len(values))


def warn_of_free_margins(program: Program, scores: cp.Expression, solver: Solver) -> None:
    """Warn of a margin or slack variable that can make constraints on the scores ineffective.

    A range ignores the objective, which may be all that keeps a margin large or a slack small.
    """
    own = variables_of([scores])
    for variable in variables_of(program.all_constraints()):
        if is_discrete(variable) or mentions(scores, variable):
            continue
        statements = [
            (name, constraint)
            for name, group in program.constraints.items()
            for constraint in group
            if mentions(constraint, variable) and any(mentions(constraint, v) for v in own)
        ]
        signs = {_tightening_sign(constraint, variable) for _, constraint in statements}
        if signs not in ({1}, {-1}):
            continue
        sign = signs.pop()
        least = Range(program, variable, solver).least(np.full(variable.size, float(sign)))
        if least == -np.inf or (sign > 0 and variable.size == 1 and least < _MIN_MARGIN):
            names = listing(dict.fromkeys(name for name, _ in statements), 5)
            state = "hold for any scores" if least == -np.inf else "are not strict"
            warn(
                f"The objective plays no part in preferences, so the variable {variable.name()} "
                f"may loosen {names} until they {state}. Fix it or bound it, as with "
                "margin >= 0.001; Elicitation does that for you."
            )


def _tightening_sign(constraint: cp.Constraint, variable: cp.Variable) -> int:
    """1 if raising the variable only tightens the inequality, -1 if it only loosens it, else 0."""
    if type(constraint) is not type(variable <= 0):
        return 0
    excess, ones = constraint.expr, {variable.id: cp.Constant(np.ones(variable.shape))}
    with np.errstate(all="ignore"):
        change = value_of(at_zero(substitute(excess, ones))) - value_of(at_zero(excess))
    return int((change > 0).any()) - int((change < 0).any())

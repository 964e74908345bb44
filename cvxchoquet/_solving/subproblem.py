"""One CVXPY problem that is compiled once, and then solved repeatedly for different steps.

Each solve applies a `Step`, which is a change of variables and a quadratic term, directly to the
compiled program. So Newton's method and constraint generation need no further compilation.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._cvxpy.compiled import Compiled
from cvxchoquet._cvxpy.conic_form import ConicProgram, Point
from cvxchoquet._cvxpy.trees import hint_of, total_of, variables_of
from cvxchoquet._cvxpy.values import (
    Duals,
    Layout,
    is_discrete,
    number_of,
    rounding_sensitivity,
    store_projected,
)
from cvxchoquet._errors import SOLVE_ERRORS, SolverFailedError
from cvxchoquet._input.types import Floats, Matrix
from cvxchoquet._modeling.hints import Standardized
from cvxchoquet._solving.conic.answer import Answer, Estimates
from cvxchoquet._solving.conic.gap import implied_signs
from cvxchoquet._solving.conic.refinement import (
    answer_if_optimal,
    minimize_among_optima,
    solve_refined,
    solve_with_integers,
)
from cvxchoquet._solving.conic.scaling import fitted_sizes, guesses
from cvxchoquet._solving.conic.steps import Step, decoupled, whitening_step
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.tolerances import GAP_TOLERANCE, MIN_GAP_SCALE, TARGET_ACCURACY

# The rounding error of the objective's value, relative to the magnitudes of its terms.
_SUM_RTOL = 1e-13
# A tie-break reuses the previous solution from this many columns. With fewer, solving again is
# cheap and gives better centered duals.
_MIN_COLUMNS_TO_REUSE = 200


@dataclass(frozen=True, eq=False)
class Goal:
    """The objective of a `Subproblem`. Passing the same object again avoids a new compilation.

    Attributes
    ----------
    layout
        The variables to which a `Step` applies.
    reducible_loss
        In the objective's units, or None if it has no losses.
    is_bounded
        Whether the objective is known to be bounded below.
    tiebreaks
        Objectives that are minimized lexicographically over the set of optima.
    fixed
        Integer variables that keep their current values.
    """

    objective: cp.Expression
    layout: Layout = field(default_factory=lambda: Layout([]))
    reducible_loss: float | None = None
    is_bounded: bool = False
    tiebreaks: Sequence[cp.Expression] = ()
    fixed: Sequence[cp.Variable] = ()


class SolveResult(NamedTuple):
    """The result of `Subproblem.solve`, apart from the values of the variables.

    Attributes
    ----------
    gap
        The relative duality gap.
    duals
        The duals of the requested constraints.
    u
        The solution in the coordinates of the `Step`.
    value
        The compiled objective at the solution, without the step's quadratic, and with an allowance
        for rounding error added.
    size
        The magnitude to which an error in `value` is relative.
    """

    gap: float
    duals: Duals
    u: Floats
    value: float = 0.0
    size: float = 0.0


def ensure_optimal(gap: float, solver: Solver) -> None:
    """Raise `SolverFailedError` unless the gap is within the tolerance."""
    if not gap <= GAP_TOLERANCE:
        raise SolverFailedError(
            f"{solver.name}'s answer could not be certified: after refinement it may still be "
            f"{gap:.0e} above the optimum, as a share of what the variables can change. Look for "
            "extreme rows, weights or units, or try a ridge (alpha > 0).",
            "not certified",
        )


def objective_mismatch(objective: cp.Expression, value: float, size: float) -> float:
    """How far the CVXPY objective exceeds its `value` in standard form, relative to `size`.

    The two differ if an epigraph constraint is violated, which the gap misses if its dual is 0.
    """
    with np.errstate(all="ignore"):
        excess = number_of(objective) - value
        if not TARGET_ACCURACY * size < excess < np.inf:
            return 0.0
        noise = rounding_sensitivity(lambda: number_of(objective), objective.variables())
    # Rounding error that a large weight amplifies barely moves the optimum, so it counts squared.
    return float(max((excess - noise) / size, (min(noise, excess) / max(size, MIN_GAP_SCALE)) ** 2))


def _with_boolean_bounds(program: ConicProgram) -> ConicProgram:
    """Add ``0 <= x <= 1`` for boolean columns. CVXPY omits it, but the relaxation needs it."""
    stepped = np.flatnonzero(program.columns.boolean)
    if not stepped.size:
        return program
    each = sp.eye_array(program.c.size, format="csr")[stepped]
    return program.with_inequalities(sp.vstack([each, -each]), np.repeat([0, -1], stepped.size))


def _whitened(
    program: ConicProgram, estimates: Estimates, answer: Answer
) -> tuple[Answer, Step | None]:
    """Solve again in whitened coordinates, and return the better answer with its step, if any."""
    step = whitening_step(program, answer.scaling.sizes, answer.original().x)
    if step is not None:
        moved = step.substituted(program, np.flatnonzero(program.columns.declared))
        sizes = fitted_sizes(moved, np.where(moved.columns.prescaled, 1.0, 0))
        with suppress(*SOLVE_ERRORS):
            found = solve_refined(
                moved,
                replace(estimates, guesses=[sizes], min_radii=sizes),
                answer.solver.auxiliary(),
            )
            if found.gap <= GAP_TOLERANCE and found.finest_gap < answer.finest_gap:
                return found, step
    return answer, None


class Subproblem:
    """A goal and its constraints in compiled form.

    `generated` lists the variables for which `set_rows` adds constraints after the compilation.
    `last` is the most recent solution. If it comes from the same problem without tie-breaks, it can
    save the first solve of a tie-break.
    """

    def __init__(
        self,
        goal: Goal,
        constraints: list[cp.Constraint],
        generated: list[cp.Variable],
        solver: Solver,
        last: Point | None = None,
    ) -> None:
        self.goal, self.last = goal, last
        constraints = [*constraints, *(v == v.value for v in goal.fixed)]
        # Terms of weight 0 give all objectives the same columns, including those of the layout.
        terms = [goal.objective, *goal.tiebreaks]
        known = {v.id for v in variables_of([*terms, *constraints])}
        absent = [v for v in [*goal.layout.variables, *generated] if v.id not in known]
        present = [cp.sum(cp.hstack([cp.vec(v, order="F") for v in absent])) * 0] if absent else []
        self._compiled, *others = (
            Compiled(
                total_of([*(t if i == j else 0 * t for j, t in enumerate(terms)), *present]),
                constraints,
                solver.options,
            )
            for i in range(len(terms))
        )
        self._tiebreaks = [other.program for other in others]
        self._stepped = self._compiled.columns_of(goal.layout.variables)
        self._standardized = self._compiled.columns_of(
            v for v in self._compiled.variables if isinstance(hint_of(v), Standardized)
        )
        self._generated, self._base = generated, _with_boolean_bounds(self._compiled.program)
        self._program = self._base
        self._estimates: Estimates | None = None
        self._last_solver: Solver | None = None

    def set_rows(self, matrices: list[Matrix]) -> None:
        """Impose ``matrix @ variable >= 0`` on each generated variable, replacing earlier rows."""
        each = sp.eye_array(self._program.c.size, format="csr")
        rows = sp.block_diag(matrices, "csr") @ each[self._compiled.columns_of(self._generated)]
        self._program = self._base.with_inequalities(rows)
        self._estimates = None

    def solve(
        self,
        step: Step | None,
        solver: Solver,
        reported: list[cp.Constraint],
        ignored: Sequence[cp.Constraint],
    ) -> SolveResult:
        """Set the variables to the best answer found. The caller must check its gap.

        Duals are returned for the `reported` constraints. The `ignored` ones, which must be
        polyhedral, are left out of this solve.
        """
        stepped, program, tiebreaks = self._stepped, self._program, self._tiebreaks
        step = step if stepped.size else None
        if ignored:
            program = program.without_rows(
                np.concatenate(list(map(self._compiled.rows_of, ignored)))
            )
        if self.goal.fixed:
            program = replace(program, columns=program.columns.relaxed())
        change = None
        if step:
            found = None if tiebreaks else decoupled(step, program, stepped)
            step, change = found or (step, None)
            program = step.with_quadratic(step.substituted(program, stepped), stepped)
        # The column sizes that were estimated for the first step are reused for the later ones.
        estimates = self._estimates = self._estimates or self._estimate(program)
        if (signs := implied_signs(self._program, estimates.guesses[0])) is not None:
            program = program.with_inequalities(signs)
        if program.columns.integer.any():
            answer = solve_with_integers(program, estimates, solver)
        else:
            known = self._reused_answer(program, estimates, solver, step) if tiebreaks else None
            answer = known or solve_refined(program, estimates, self._last_solver or solver)
            # If Clarabel had to take over, it also gets the later steps.
            self._last_solver = answer.solver
            if not step and answer.finest_gap > TARGET_ACCURACY:
                answer, step = _whitened(program, estimates, answer)
                stepped = np.flatnonzero(program.columns.declared) if step else stepped
        if step:
            tiebreaks = [step.substituted(other, stepped) for other in tiebreaks]
        (x, z), gap = answer.original(), answer.gap
        if tiebreaks:
            x, tiebreak_gap = minimize_among_optima(answer, tiebreaks, solver.auxiliary())
            gap = max(gap, tiebreak_gap)
        u = x[stepped]
        if step:
            x[stepped] = step.end(u)
        self.last = Point(x, z)
        z = z[z.size - program.b.size :]  # drop the leading rows that fix integers
        z = np.delete(z, np.s_[self._compiled.program.cones.linear : program.cones.linear])
        duals = self._compiled.unpack(Point(x, z), reported)
        for variable in filter(is_discrete, self._compiled.variables):
            store_projected(variable, variable.value)
        size = max(answer.scales.value, answer.scales.required)
        own = self._compiled.program
        value = float(self._compiled.constant + x @ own.gradient(x / 2))
        value += _SUM_RTOL * (abs(value) + np.abs(z) @ (own.magnitudes @ np.abs(x) + np.abs(own.b)))
        if not (tiebreaks or self.goal.objective.is_constant()):
            gap = max(gap, objective_mismatch(self.goal.objective, value, size))
        return SolveResult(gap, duals, u if change is None else change @ u, value, size)

    def _reused_answer(
        self, program: ConicProgram, estimates: Estimates, solver: Solver, step: Step | None
    ) -> Answer | None:
        """`last` as an answer to this program, if it is optimal and a solve would be expensive."""
        fits = self.last and (self.last.z.size, self.last.x.size) == program.A.shape
        is_expensive = program.c.size >= _MIN_COLUMNS_TO_REUSE and program.cones.is_polyhedral
        if not (self.last and fits and is_expensive and step and step.transform.ndim == 1):
            return None
        x = self.last.x.copy()
        x[self._stepped] = (x[self._stepped] - step.origin) / step.transform
        return answer_if_optimal(program, estimates, solver, Point(x, self.last.z))

    def _estimate(self, program: ConicProgram) -> Estimates:
        known = program.columns.prescaled.astype(float)
        known[self._standardized] = 1
        return Estimates(*guesses(program, known), self.goal.reducible_loss, self.goal.is_bounded)

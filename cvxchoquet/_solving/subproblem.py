"""One CVXPY problem, compiled once, and solved to a measured gap from any point."""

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
    rounding_of,
    store_projected,
)
from cvxchoquet._errors import SOLVE_ERRORS, SolverFailedError
from cvxchoquet._input.types import Floats, Matrix
from cvxchoquet._modeling.hints import Standardized
from cvxchoquet._solving.conic.answer import Answer, Expectations
from cvxchoquet._solving.conic.gap import implied_signs
from cvxchoquet._solving.conic.refinement import (
    among_optima,
    confirmed,
    solve_refined,
    solve_with_integers,
)
from cvxchoquet._solving.conic.scaling import fitted_sizes, guesses
from cvxchoquet._solving.conic.steps import Step, decoupled, whitening_step
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.tolerances import GAP_TOLERANCE, MIN_GAP_SCALE, TARGET_ACCURACY

# That of a sum over rows, as a share of its terms.
_ROUNDING = 1e-13
# With fewer, solving again costs little, and gives better centered duals.
_MANY_COLUMNS = 200


@dataclass(frozen=True, eq=False)
class Goal:
    """What is minimized. The same object is not compiled again.

    Attributes
    ----------
    layout
        The variables that a `Step` speaks of.
    part
        What the variables can change of the losses, if there are any.
    is_bounded
        Whether the objective cannot fall for ever.
    tiebreaks
        Minimized one after the other among the optima.
    fixed
        Integer variables that keep their values.
    """

    objective: cp.Expression
    layout: Layout = field(default_factory=lambda: Layout([]))
    part: float | None = None
    is_bounded: bool = False
    tiebreaks: Sequence[cp.Expression] = ()
    fixed: Sequence[cp.Variable] = ()


class Solution(NamedTuple):
    """`u` is the step that was taken. `gap` is that of the standard form's `value`, over `size`."""

    gap: float
    duals: Duals
    u: Floats
    value: float = 0.0
    size: float = 0.0


def ensure_optimal(gap: float, solver: Solver) -> None:
    if not gap <= GAP_TOLERANCE:
        raise SolverFailedError(
            f"{solver.name}'s answer could not be certified: after refinement it may still be "
            f"{gap:.0e} above the optimum, as a share of what the variables can change. Look for "
            "extreme rows, weights or units, or try a ridge (alpha > 0).",
            "not certified",
        )


def understatement(objective: cp.Expression, value: float, size: float) -> float:
    """How far the objective is above its value in standard form, as a share of size.

    The violation of a row that has no dual can still raise it.
    """
    with np.errstate(all="ignore"):
        excess = number_of(objective) - value
        if not TARGET_ACCURACY * size < excess < np.inf:
            return 0.0
        noise = rounding_of(lambda: number_of(objective), objective.variables())
    # Rounding that a heavy weight magnifies moves the optimum only a little: it counts squared.
    return float(max((excess - noise) / size, (min(noise, excess) / max(size, MIN_GAP_SCALE)) ** 2))


def _with_ranges(program: ConicProgram) -> ConicProgram:
    """CVXPY gives a boolean no rows for ``0 <= z <= 1``, which a relaxation needs."""
    places = np.flatnonzero(program.columns.boolean)
    if not places.size:
        return program
    each = sp.eye_array(program.c.size, format="csr")[places]
    return program.with_inequalities(sp.vstack([each, -each]), np.repeat([0, -1], places.size))


def _whitened(
    program: ConicProgram, expected: Expectations, answer: Answer
) -> tuple[Answer, Step | None]:
    """A better answer in a whitening step, with that step; or else the same one."""
    step = whitening_step(program, answer.scaling.sizes, answer.original().x)
    if step is not None:
        moved = step.substituted(program, np.flatnonzero(program.columns.declared))
        sizes = fitted_sizes(moved, np.where(moved.columns.anchored, 1.0, 0))
        with suppress(*SOLVE_ERRORS):
            found = solve_refined(
                moved,
                replace(expected, guesses=[sizes], least_radii=sizes),
                answer.solver.auxiliary(),
            )
            if found.gap <= GAP_TOLERANCE and found.shortfall < answer.shortfall:
                return found, step
    return answer, None


class Subproblem:
    """The variables of `generated` can be given further rows after the compilation.

    `last` is the latest answer. That of the same problem without tie-breaks spares a solve.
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
        # Terms of weight 0 give every objective the same columns, and those of the layout.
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
        self._places = self._compiled.places(goal.layout.variables)
        self._standardized = self._compiled.places(
            v for v in self._compiled.variables if isinstance(hint_of(v), Standardized)
        )
        self._generated, self._base = generated, _with_ranges(self._compiled.program)
        self._program = self._base
        self._expected: Expectations | None = None
        self._refining: Solver | None = None

    def set_rows(self, matrices: list[Matrix]) -> None:
        """Demand that each matrix times its generated variable is not negative."""
        each = sp.eye_array(self._program.c.size, format="csr")
        rows = sp.block_diag(matrices, "csr") @ each[self._compiled.places(self._generated)]
        self._program = self._base.with_inequalities(rows)
        self._expected = None

    def solve(
        self,
        step: Step | None,
        solver: Solver,
        priced: list[cp.Constraint],
        ignored: Sequence[cp.Constraint],
    ) -> Solution:
        """Set the variables to the best answer, and give the duals of the `priced` constraints."""
        places, program, tiebreaks = self._places, self._program, self._tiebreaks
        step = step if places.size else None
        if ignored:
            program = program.without(np.concatenate(list(map(self._compiled.rows_of, ignored))))
        if self.goal.fixed:
            program = replace(program, columns=program.columns.relaxed())
        change = None
        if step:
            found = None if tiebreaks else decoupled(step, program, places)
            step, change = found or (step, None)
            program = step.with_quadratic(step.substituted(program, places), places)
        # The sizes that were fitted to the first step serve the later ones.
        expected = self._expected = self._expected or self._expectations(program)
        if (signs := implied_signs(self._program, expected.guesses[0])) is not None:
            program = program.with_inequalities(signs)
        if program.columns.integer.any():
            answer = solve_with_integers(program, expected, solver)
        else:
            known = self._confirmed(program, expected, solver, step) if tiebreaks else None
            answer = known or solve_refined(program, expected, self._refining or solver)
            self._refining = answer.solver  # one that needed help once would need it at every step
            if not step and answer.shortfall > TARGET_ACCURACY:
                answer, step = _whitened(program, expected, answer)
                places = np.flatnonzero(program.columns.declared) if step else places
        if step:
            tiebreaks = [step.substituted(other, places) for other in tiebreaks]
        (x, z), gap = answer.original(), answer.gap
        if tiebreaks:
            x, later = among_optima(answer, tiebreaks, solver.auxiliary())
            gap = max(gap, later)
        u = x[places]
        if step:
            x[places] = step.end(u)
        self.last = Point(x, z)
        z = z[z.size - program.b.size :]  # fixed integers' rows come first
        z = np.delete(z, np.s_[self._compiled.program.cones.linear : program.cones.linear])
        duals = self._compiled.unpack(Point(x, z), priced)
        for variable in filter(is_discrete, self._compiled.variables):
            store_projected(variable, variable.value)
        size = max(answer.parts.value, answer.parts.required)
        own = self._compiled.program
        value = float(self._compiled.constant + x @ own.gradient(x / 2))
        value += _ROUNDING * (abs(value) + np.abs(z) @ (own.magnitudes @ np.abs(x) + np.abs(own.b)))
        if not (tiebreaks or self.goal.objective.is_constant()):
            gap = max(gap, understatement(self.goal.objective, value, size))
        return Solution(gap, duals, u if change is None else change @ u, value, size)

    def _confirmed(
        self, program: ConicProgram, expected: Expectations, solver: Solver, step: Step | None
    ) -> Answer | None:
        fits = self.last and (self.last.z.size, self.last.x.size) == program.A.shape
        is_dear = program.c.size >= _MANY_COLUMNS and program.cones.is_polyhedral
        if not (self.last and fits and is_dear and step and step.transform.ndim == 1):
            return None
        x = self.last.x.copy()
        x[self._places] = (x[self._places] - step.origin) / step.transform
        return confirmed(program, expected, solver, Point(x, self.last.z))

    def _expectations(self, program: ConicProgram) -> Expectations:
        known = program.columns.anchored.astype(float)
        known[self._standardized] = 1
        return Expectations(*guesses(program, known), self.goal.part, self.goal.is_bounded)

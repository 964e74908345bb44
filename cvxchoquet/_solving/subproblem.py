"""One CVXPY problem, compiled once, and solved to a measured gap from any point."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._conic.program import ConicProgram, Point
from cvxchoquet._conic.sizes import distance_to_constraints, fitted_sizes, least_rows
from cvxchoquet._conic.step import Step
from cvxchoquet._cvxpy.compiled import Compiled
from cvxchoquet._cvxpy.layout import Layout
from cvxchoquet._cvxpy.trees import total_of, variables_of
from cvxchoquet._cvxpy.values import Duals, is_discrete, number_of
from cvxchoquet._errors import SolverFailedError
from cvxchoquet._input.types import Floats, Matrix
from cvxchoquet._solving.certify.answer import TOLERANCE, Expectations
from cvxchoquet._solving.certify.integers import solve_with_integers
from cvxchoquet._solving.certify.lexicographic import among_optima
from cvxchoquet._solving.certify.refinement import solve_refined
from cvxchoquet._solving.solvers import Solver

# That of a sum over rows, as a share of its terms.
_ROUNDING = 1e-13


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
    """`gap` is relative, and `u` is the step that was taken."""

    gap: float
    duals: Duals
    u: Floats


def ensure_optimal(gap: float, solver: Solver) -> None:
    if not gap <= TOLERANCE:
        raise SolverFailedError(
            f"{solver.name}'s answer could not be certified: after refinement it may still be "
            f"{gap:.0e} above the optimum, as a share of what the variables can change. Look for "
            "extreme rows, weights or units, or try a ridge (alpha > 0).",
            "not certified",
        )


class Subproblem:
    """The variables of `generated` can be given further rows after the compilation."""

    def __init__(
        self,
        goal: Goal,
        constraints: list[cp.Constraint],
        generated: list[cp.Variable],
        solver: Solver,
    ) -> None:
        self.goal = goal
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
        self._generated, self._program = generated, self._compiled.program
        self._sizes: Floats | None = None
        self._least_rows: Floats | None = None
        self._stretch = 1.0
        self._refining: Solver | None = None

    def set_rows(self, matrices: list[Matrix]) -> None:
        """Demand that each matrix times its generated variable is not negative."""
        each = sp.eye_array(self._program.c.size, format="csr")
        rows = sp.block_diag(matrices, "csr") @ each[self._compiled.places(self._generated)]
        self._program, self._sizes, self._least_rows = (
            self._compiled.program.with_inequalities(rows),
            None,
            None,
        )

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
        if step:
            program = step.with_quadratic(step.substituted(program, places), places)
            tiebreaks = [step.substituted(other, places) for other in tiebreaks]
        expected = self._expectations(program, step)
        solve = solve_with_integers if program.columns.integer.any() else solve_refined
        answer = solve(program, expected, self._refining or solver)
        if solve is solve_refined:  # a solver that needed help once would need it at every step
            self._refining = answer.solver
        (x, z), gap = answer.original(), answer.gap
        if tiebreaks:
            x, later = among_optima(answer, tiebreaks, solver.auxiliary())
            gap = max(gap, later)
        u = x[places]
        if step:
            x[places] = step.end(u)
        z = z[z.size - program.b.size :]  # fixed integers' rows come first
        declared = np.delete(z, np.s_[self._compiled.program.cones.linear : program.cones.linear])
        duals = self._compiled.unpack(Point(x, declared), priced)
        for variable in filter(is_discrete, self._compiled.variables):
            variable.save_value(variable.project(variable.value))
        if not (tiebreaks or program.cones.is_polyhedral):
            gap = max(
                gap, self._understatement(x, z) / max(answer.parts.value, answer.parts.required)
            )
        return Solution(gap, duals, u)

    def _understatement(self, x: Floats, z: Floats) -> float:
        """How far the objective's own value is above the one in standard form, beyond rounding.

        Curved cones can magnify a violation, even one of a row that has no dual.
        """
        program = self._program
        claimed = self._compiled.constant + x @ program.gradient(x / 2)
        rounding = abs(claimed) + np.abs(z) @ (abs(program.A) @ np.abs(x) + np.abs(program.b))
        with np.errstate(all="ignore"):
            excess = number_of(self.goal.objective) - claimed - _ROUNDING * rounding
        return float(excess) if 0 < excess < np.inf else 0.0

    def _expectations(self, program: ConicProgram, step: Step | None) -> Expectations:
        """The sizes that were fitted to the first step serve the later ones."""
        own = program.columns.anchored if step else program.columns.declared
        if self._least_rows is None:
            lengths = np.ones(own.size)
            if step:
                lengths[self._places] = step.lengths()
            self._least_rows = least_rows(self._program, own, lengths)
        stretch = distance_to_constraints(program, self._least_rows)
        if self._sizes is None or stretch != self._stretch:
            self._sizes = fitted_sizes(program, np.where(program.columns.anchored, stretch, 0))
        self._stretch = stretch
        return Expectations(self._sizes, self._least_rows, self.goal.part, self.goal.is_bounded)

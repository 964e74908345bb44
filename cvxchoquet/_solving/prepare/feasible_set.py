"""Minimizing over the constraints, with constraint generation for monotonicity.

Monotonicity has one inequality for each edge of the subset lattice: the marginal gain
``mu(S + i) - mu(S)`` must not be negative. For d criteria there are ``d * 2^(d - 1)`` edges. If
that is far more than the coefficients, the solver gets only a working set of them, and violated
edges are added until there are none.
"""

from collections.abc import Iterable, Sequence
from typing import cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity import lattice
from cvxchoquet._capacity.limits import check_entries
from cvxchoquet._cvxpy.trees import hint_of
from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._errors import UnboundedError
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.hints import Monotonicity, NoDuals
from cvxchoquet._solving.conic.steps import Step
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.subproblem import Goal, SolveResult, Subproblem

# Constraint generation is used if the lattice has more than this many edges for each coefficient.
_MIN_EDGES_PER_COEFFICIENT = 10
# The most edges of one criterion that are ranked in a round, which bounds its cost.
_MAX_CANDIDATES = 4_096
# The most edges that a round adds for each coefficient. A vertex needs only one, but not all added
# edges turn out to be active.
_MAX_ADDED_PER_COEFFICIENT = 3
# Inactive edges are dropped only up to this round, so that the rounds cannot cycle.
_LAST_PRUNING_ROUND = 8
# An edge may be added if its gain is below this fraction of an average gain, because it is likely
# to be violated next.
_ADD_BELOW = 0.05
# An edge may be dropped if its gain is above this fraction of an average gain.
_DROP_ABOVE = 0.01
# A negative gain is a violation if it exceeds this fraction of the capacity's largest value.
_VIOLATION_RTOL = 1e-10


class FeasibleSet:
    """A set of constraints to minimize over. Generated rows are kept from one solve to the next."""

    def __init__(self, constraints: Iterable[cp.Constraint], shortcuts: bool) -> None:
        self.constraints = list({c.id: c for c in constraints}.values())
        self._explicit: list[cp.Constraint] = []
        self._working_sets: list[_WorkingSet] = []
        self._last: Subproblem | None = None
        self._rows_are_current = False
        for constraint in self.constraints:
            hint = hint_of(constraint)
            if shortcuts and isinstance(hint, Monotonicity) and _needs_generation(hint):
                self._working_sets.append(_WorkingSet(hint))
            else:
                self._explicit.append(constraint)

    def minimize(
        self,
        goal: Goal,
        solver: Solver,
        step: Step | None = None,
        ignored: Sequence[cp.Constraint] = (),
    ) -> SolveResult:
        """Set the variables to the best answer found. The caller must check its gap.

        No duals are returned for monotonicity, since the solver may see only some of its rows.
        Polyhedral constraints can be `ignored` without a new compilation, and then no duals are
        returned at all.
        """
        if self._working_sets and step and goal.layout.size:
            goal.layout.write(step.origin)
            self._add_violated()
        reported = [c for c in self._explicit if not isinstance(hint_of(c), NoDuals)]
        while True:
            if self._last is None or self._last.goal is not goal:
                answer = self._last.last if self._last else None
                self._last = None  # free its memory before the next compilation
                bounds = [part for rows in self._working_sets for part in rows.bounds()]
                variables = [rows.coefficients for rows in self._working_sets]
                self._last = Subproblem(goal, [*self._explicit, *bounds], variables, solver, answer)
                self._rows_are_current = False
            if self._working_sets and not self._rows_are_current:
                self._last.set_rows([rows.matrix for rows in self._working_sets])
                self._rows_are_current = True
            try:
                solution = self._last.solve(step, solver, [] if ignored else reported, ignored)
            except UnboundedError:
                self._last = None
                if not sum(rows.bound_masses() for rows in self._working_sets):
                    raise
                continue
            added = self._add_violated()
            if not added:
                return solution
            solver.progress.say(f"adding {added:,} violated monotonicity rows")

    def _add_violated(self) -> int:
        added = sum(rows.add_violated() for rows in self._working_sets)
        self._rows_are_current &= not added
        return added


class _WorkingSet:
    """The lattice edges of one capacity that the solver gets, as ``matrix @ masses >= 0``."""

    def __init__(self, hint: Monotonicity) -> None:
        self.coefficients, self._basis = cast(cp.Variable, hint.argument), hint.basis
        self._positions, self._bounded, self._rounds = hint.positions, False, 0
        # Start with two edges for each criterion: S is empty, or holds all other criteria.
        ends = np.array([0, 2 ** (self._basis.d - 1) - 1])
        self._reset([ends] * len(self._positions))

    def bounds(self) -> list[cp.Constraint]:
        """The bound on the masses, if `bound_masses` has switched it on."""
        masses, basis = self.coefficients, self._basis
        if not self._bounded:
            return []
        return [cp.norm_inf(masses) <= 2 ** (basis.k - 1) * basis.total_row @ masses]

    def bound_masses(self) -> bool:
        """Tighten the relaxation after an unbounded solve, and return whether anything changed.

        If all criteria are monotone, all values lie between 0 and the total. A mass is an
        alternating sum of them, so ``|mass| <= 2^(k - 1) * total``, and that bound is added first.
        Otherwise, or if the problem is still unbounded, all edges are added.
        """
        count = len(self._positions)
        if not self._bounded and count == self._basis.d:
            self._bounded = True
            return True
        edges = np.arange(2 ** (self._basis.d - 1))
        check_entries(
            count * self._basis.difference_entries(1),
            "Telling whether the problem is unbounded",
            "Bound the capacity, as with mu.total == 1.",
        )
        return self._add([edges] * count) > 0

    def add_violated(self) -> int:
        """If an edge outside the set is violated, add the tightest edges. Return their number."""
        if self.coefficients.value is None:
            return 0
        values = self._basis.values(value_of(self.coefficients))
        d, size = self._basis.d, np.abs(values).max()
        tight, kept, lowest = [], [], 0.0
        monotone_gains = (
            g for i, g in enumerate(lattice.gains_by_criterion(values)) if i in self._positions
        )
        for gains, known in zip(monotone_gains, self._edges, strict=True):
            kept.append(known[gains[known] < _DROP_ABOVE * size / d])
            gains[known] = np.inf
            lowest = min(lowest, gains.min())
            most = _MAX_ADDED_PER_COEFFICIENT * self._basis.size // d
            tight.append(_tightest(gains, most, _ADD_BELOW * size / d))
        if lowest >= -_VIOLATION_RTOL * size:
            return 0
        self._rounds += 1
        if 1 < self._rounds <= _LAST_PRUNING_ROUND:
            self._reset(kept)
        return self._add(tight)

    def _reset(self, edges_by_criterion: list[Ints]) -> None:
        self._edges = [np.zeros(0, dtype=np.int64)] * len(self._positions)
        self.matrix = sp.csr_array((0, self._basis.size))
        self._add(edges_by_criterion)

    def _add(self, edges_by_criterion: list[Ints]) -> int:
        d, blocks = self._basis.d, [self.matrix]
        for index, i in enumerate(self._positions):
            fresh = np.setdiff1d(edges_by_criterion[index], self._edges[index])
            self._edges[index] = np.concatenate([self._edges[index], fresh])
            blocks.append(self._basis.differences([i], lattice.contexts(d, [i], fresh)))
        before, self.matrix = self.matrix.shape[0], sp.vstack(blocks, "csr")
        return int(self.matrix.shape[0] - before)


def _needs_generation(hint: Monotonicity) -> bool:
    d, k, size = hint.basis.d, hint.basis.k, hint.basis.size
    return (
        isinstance(hint.argument, cp.Variable)
        and not hint.basis.splits_by_neighbours
        and k < d
        and len(hint.positions) * 2 ** (d - 1) > _MIN_EDGES_PER_COEFFICIENT * size
    )


def _tightest(gains: Floats, count: int, threshold: float) -> Ints:
    """Up to `count` edges of one criterion with a gain below the threshold.

    Violated edges come first. Among them, local minima of the gain are preferred, because
    neighbouring edges give nearly the same constraint.
    """
    tight = np.flatnonzero(gains < threshold)
    if tight.size > _MAX_CANDIDATES:
        tight = tight[np.argpartition(gains[tight], _MAX_CANDIDATES)[:_MAX_CANDIDATES]]
    neighbours = tight[:, None] ^ (1 << np.arange(gains.size.bit_length() - 1))
    tighter_neighbours = (gains[neighbours] < gains[tight, None]).sum(axis=1)
    return tight[np.lexsort((gains[tight], tighter_neighbours, gains[tight] >= 0))[:count]]

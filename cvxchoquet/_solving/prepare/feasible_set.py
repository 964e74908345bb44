"""The feasible set, with constraint generation for large sets of monotonicity rows."""

import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity import lattice
from cvxchoquet._capacity.limits import check_entries
from cvxchoquet._cvxpy.rescaled import RescaledProblem
from cvxchoquet._cvxpy.trees import hint_of
from cvxchoquet._cvxpy.values import Duals, value_of
from cvxchoquet._errors import UnboundedError
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.hints import Monotonicity
from cvxchoquet._solving import backend
from cvxchoquet._solving.prepare.change_of_variables import ChangeOfVariables
from cvxchoquet._solving.solvers import Solver

# Constraint generation pays when the lattice has this many edges for each coefficient.
_EDGES_PER_COEFFICIENT = 10
# Only so many of a criterion's tightest edges are ranked, which bounds the cost of a round.
_CANDIDATES = 4_096
# A round adds at most this many edges a coefficient: a vertex needs one, but not all are right.
_ADDED_PER_COEFFICIENT = 3
# Slack rows are dropped in the early rounds only, so that the rounds cannot cycle.
_PRUNING_ROUNDS = 8
# As shares of an average gain: an edge joins the working set below the first, since it would
# likely be violated next, and may leave it above the second.
_NEARLY_TIGHT, _SLACK = 0.05, 0.01
# A gain this far below 0, relative to the values, is within the solvers' accuracy.
_VIOLATED = 1e-10


class _Declared(NamedTuple):
    """`with_duals` has the copy of each constraint that gets a dual, by the original's id."""

    arguments: tuple[object, ...]
    problem: RescaledProblem
    with_duals: dict[int, cp.Constraint]


class FeasibleSet:
    """Minimizes over a set of constraints. Rows found in one solve are kept for the next."""

    def __init__(self, constraints: Iterable[cp.Constraint], shortcuts: bool) -> None:
        self.constraints = list({c.id: c for c in constraints}.values())
        self._whole: list[cp.Constraint] = []
        self._working_sets: list[_WorkingSet] = []
        self._last: _Declared | None = None
        for constraint in self.constraints:
            hint = hint_of(constraint)
            if shortcuts and isinstance(hint, Monotonicity) and _generation_pays(hint):
                self._working_sets.append(_WorkingSet(hint))
            else:
                self._whole.append(constraint)

    def minimize(
        self,
        objective: cp.Expression,
        solver: Solver,
        change: ChangeOfVariables | None = None,
        *,
        extra: Sequence[cp.Constraint] = (),
        objective_is_scaled: bool = False,
    ) -> Duals:
        """Set the variables to an optimum. `objective` is already in the terms of `change`.

        With a `MovableChange`, the same arguments as last time are not compiled again.
        Monotonicity gets no duals: which of its rows the solver sees is up to the route.
        """
        change = change or ChangeOfVariables.none()
        if self._working_sets and change.visit_origin():
            self._add_violated()
        arguments = objective, solver, change, extra, objective_is_scaled
        while True:
            if self._last is None or not all(map(operator.is_, self._last.arguments, arguments)):
                self._last = self._declare(*arguments)
            _, problem, with_duals = self._last
            problem.step = change.step
            try:
                backend.solve(problem, solver)
            except UnboundedError:
                self._last = None
                if not sum(rows.bound_masses() for rows in self._working_sets):
                    raise
                continue
            change.commit()
            if change.step is None:  # it will not be solved again, and may be large
                self._last = None
            added = self._add_violated()
            if not added:
                return problem.duals(with_duals)
            solver.progress.say(f"adding {added:,} violated monotonicity rows")

    def _add_violated(self) -> int:
        added = sum(rows.add_violated() for rows in self._working_sets)
        if added:
            self._last = None
        return added

    def _declare(
        self,
        objective: cp.Expression,
        solver: Solver,
        change: ChangeOfVariables,
        extra: Sequence[cp.Constraint],
        objective_is_scaled: bool,
    ) -> _Declared:
        copies = {constraint.id: change.rewrite(constraint) for constraint in self._whole}
        partial = [part for rows in self._working_sets for part in rows.constraints()]
        constraints = [
            *copies.values(),
            *map(change.rewrite, extra),
            *change.domains(),
            *map(change.rewrite, partial),
        ]
        units = change.units([objective, *constraints], objective_is_scaled)
        with_duals = {
            key: c for key, c in copies.items() if not isinstance(hint_of(c), Monotonicity)
        }
        problem = backend.declare(objective, constraints, solver, units)
        return _Declared(
            (objective, solver, change, extra, objective_is_scaled), problem, with_duals
        )


class _WorkingSet:
    """The lattice edges that have been found to matter for one capacity."""

    def __init__(self, hint: Monotonicity) -> None:
        self._coefficients, self._basis = hint.argument, hint.basis
        self._bounded, self._rounds = False, 0
        d = self._basis.d
        self._keep([np.array([0, 2 ** (d - 1) - 1])] * d)  # each criterion first, and last

    def constraints(self) -> list[cp.Constraint]:
        masses, basis = self._coefficients, self._basis
        rows = [cp.Constant(self._rows) @ masses >= 0]
        if self._bounded:
            rows.append(cp.norm_inf(masses) <= 2 ** (basis.k - 1) * basis.total_row @ masses)
        return rows

    def bound_masses(self) -> bool:
        """Add bounds that monotonicity implies, as some rows alone may leave no optimum.

        A mass is a signed sum of values between 0 and the total. If the problem is still
        unbounded, the total must be able to grow; only all the rows can then settle it.
        """
        if not self._bounded:
            self._bounded = True
            return True
        edges = np.arange(2 ** (self._basis.d - 1))
        check_entries(
            self._basis.d * self._basis.difference_entries(1),
            "Telling whether the problem is unbounded",
            "Bound the capacity, as with mu.total == 1.",
        )
        return self._add([edges] * self._basis.d) > 0

    def add_violated(self) -> int:
        """If an edge outside the set is violated, add the tightest ones, violated or not."""
        if self._coefficients.value is None:
            return 0
        values = self._basis.values(value_of(self._coefficients))
        d, size = self._basis.d, np.abs(values).max()
        tight, kept, lowest = [], [], 0.0
        for gains, known in zip(lattice.gains_by_criterion(values), self._picks, strict=True):
            kept.append(known[gains[known] < _SLACK * size / d])
            gains[known] = np.inf
            lowest = min(lowest, gains.min())
            most = _ADDED_PER_COEFFICIENT * self._basis.size // d
            tight.append(_tightest(gains, most, _NEARLY_TIGHT * size / d))
        if lowest >= -_VIOLATED * size:
            return 0
        self._rounds += 1
        if 1 < self._rounds <= _PRUNING_ROUNDS:
            self._keep(kept)
        return self._add(tight)

    def _keep(self, picks: list[Ints]) -> None:
        self._picks = [np.zeros(0, dtype=np.int64)] * self._basis.d
        self._rows = sp.csr_array((0, self._basis.size))
        self._add(picks)

    def _add(self, picks: list[Ints]) -> int:
        d, blocks = self._basis.d, [self._rows]
        for i in range(d):
            fresh = np.setdiff1d(picks[i], self._picks[i])
            self._picks[i] = np.concatenate([self._picks[i], fresh])
            blocks.append(self._basis.differences([i], lattice.contexts(d, [i], fresh)))
        before, self._rows = self._rows.shape[0], sp.vstack(blocks, "csr")
        return int(self._rows.shape[0] - before)


def _generation_pays(hint: Monotonicity) -> bool:
    d, k, size = hint.basis.d, hint.basis.k, hint.basis.size
    return 2 < k < d and d * 2 ** (d - 1) > _EDGES_PER_COEFFICIENT * size


def _tightest(gains: Floats, most: int, threshold: float) -> Ints:
    """Edges below the threshold. Local minima go first, as neighbours say nearly the same."""
    tight = np.flatnonzero(gains < threshold)
    if tight.size > _CANDIDATES:
        tight = tight[np.argpartition(gains[tight], _CANDIDATES)[:_CANDIDATES]]
    neighbours = tight[:, None] ^ (1 << np.arange(gains.size.bit_length() - 1))
    tighter_neighbours = (gains[neighbours] < gains[tight, None]).sum(axis=1)
    return tight[np.lexsort((gains[tight], tighter_neighbours, gains[tight] >= 0))[:most]]

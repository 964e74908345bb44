"""`Program`, the input of one solve, with its rewrites and its split into independent parts.

`remove_rounding` corrects a solution so that monotonicity and fixed totals hold exactly.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._cvxpy.atoms import with_rows_summed
from cvxchoquet._cvxpy.reductions import integer_form
from cvxchoquet._cvxpy.trees import (
    hint_of,
    hinted,
    substitute,
    summands,
    total_of,
    variables_of,
    with_args,
)
from cvxchoquet._cvxpy.values import Duals, number_of, store
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.hints import monotonicity_in, totals_in
from cvxchoquet._modeling.losses.base import ParametrizedLoss

# The largest relative error in a capacity's total that is corrected by rescaling. A larger one is
# not rounding error, and is left for the feasibility check.
_MAX_TOTAL_CORRECTION = 0.01


@dataclass(frozen=True)
class Program:
    """An immutable copy of a `Problem`, written in the variables that are solved for.

    Attributes
    ----------
    terms, constraints
        The objective's terms and the constraints that are solved, by name.
    stated
        The constraints in the form in which their violations are measured.
    implied
        Constraints that belong to the model itself, and are never reported in a conflict.
    tiebreaks
        Objectives that are minimized lexicographically over the set of optima.
    inversions
        Functions that, applied in order, map duals back to the declared constraints.
    has_loose_tolerance
        Whether Newton's method may stop at a loose tolerance, as for a fit that is only scored.
    is_local
        Whether it is a linearization of a problem that is not convex.
    """

    terms: Mapping[str, cp.Expression]
    constraints: Mapping[str, list[cp.Constraint]]
    stated: Mapping[str, list[cp.Constraint]]
    implied: list[cp.Constraint] = field(default_factory=list)
    tiebreaks: list[cp.Expression] = field(default_factory=list)
    inversions: list[Callable[[Duals], Duals]] = field(default_factory=list)
    has_loose_tolerance: bool = False
    is_local: bool = False

    def all_constraints(self, names: Iterable[str] | None = None) -> list[cp.Constraint]:
        chosen = self.constraints if names is None else names
        return [*self.implied, *chain.from_iterable(self.constraints[name] for name in chosen)]

    @cached_property
    def objective(self) -> cp.Expression:
        return total_of(self.terms.values())

    @cached_property
    def variables(self) -> list[cp.Variable]:
        return variables_of([*self.terms.values(), *self.all_constraints(), *self.tiebreaks])


def independent_programs(program: Program) -> list[Program]:
    """Split a program into parts that share no variable, so each has its own scale and gap."""
    summed = list(summands(program.objective))
    parts = [part.expression for part in summed]
    if len(parts) < 2:
        return [program]
    groups = DisjointSet(variable.id for variable in program.variables)

    def group_of(part: Any) -> int | None:
        return next((groups[variable.id] for variable in part.variables()), None)

    for part in [*parts, *program.all_constraints(), *program.tiebreaks]:
        for first, second in pairwise(part.variables()):
            groups.merge(first.id, second.id)
    keys = list(dict.fromkeys(map(group_of, parts)))
    if len(keys) < 2:
        return [program]
    parts = [part.weighted() for part in summed]

    def within(key: int | None, items: list[Any]) -> list[Any]:
        """The items of one part. Those that share no variable with any term go to the first."""
        return [
            item for item in items if key == (group_of(item) if group_of(item) in keys else keys[0])
        ]

    return [
        replace(
            program,
            terms={"objective": total_of(within(key, parts))},
            constraints={name: within(key, group) for name, group in program.constraints.items()},
            stated={name: within(key, group) for name, group in program.stated.items()},
            implied=within(key, program.implied),
            tiebreaks=within(key, program.tiebreaks),
        )
        for key in keys
    ]


class Rewrite(ABC):
    """A reduction of a program to an equivalent one, with the inverse map for the duals.

    An instance records the copies that it makes of each constraint, so it is applied only once.
    """

    def __init__(self) -> None:
        self._copies: dict[int, list[tuple[int, cp.Expression]]] = {}

    @abstractmethod
    def apply(self, program: Program) -> Program:
        """An equivalent program."""

    def apply_to_range(
        self, program: Program, expression: cp.Expression
    ) -> tuple[Program, cp.Expression]:
        """Rewrite a program and an expression, keeping its range over the feasible set."""
        return self.apply(program), expression

    def invert(self, duals: Duals) -> Duals:
        """Add the duals of the original constraints, computed from those of their copies."""
        found = dict(duals)
        for original, copies in self._copies.items():
            if all(key in duals for key, _ in copies):
                scaled = (
                    [number_of(factor) * part for part in duals[key]] for key, factor in copies
                )
                found[original] = [np.sum(parts, axis=0) for parts in zip(*scaled, strict=True)]
        return found

    def _record(
        self, original: cp.Constraint, copy: cp.Constraint, factor: cp.Expression | None = None
    ) -> None:
        """Register a copy. The original's dual is the sum of ``factor * dual`` over its copies."""
        factor = cp.Constant(1.0) if factor is None else factor
        self._copies.setdefault(original.id, []).append((copy.id, factor))


class FiniteSets(Rewrite):
    """Replaces each `cvxpy.FiniteSet` by explicit boolean variables, which later solves can fix."""

    def apply(self, program: Program) -> Program:
        constraints = {
            name: [
                part
                for c in group
                for part in (integer_form(c) if isinstance(c, cp.FiniteSet) else [c])
            ]
            for name, group in program.constraints.items()
        }
        return replace(program, constraints=constraints)


def with_current_data(program: Program) -> Program:
    """Give each loss whose targets or weights are Parameters the hint for their current values."""

    def current(node: Any) -> cp.Expression | None:
        if isinstance(hint := hint_of(node), ParametrizedLoss):
            copy: cp.Expression = with_args(node, node.args)
            return hinted(copy, hint.current())
        return None

    terms = {
        name: substitute(term, {}, current) if term.parameters() else term
        for name, term in program.terms.items()
    }
    return replace(program, terms=terms)


class SummedRows(Rewrite):
    """Collapses sums over many predictions to one row, so that their design is never formed."""

    def apply(self, program: Program) -> Program:
        constraints = {name: list(map(self._summed, g)) for name, g in program.constraints.items()}
        terms = {name: with_rows_summed(term) for name, term in program.terms.items()}
        return replace(program, terms=terms, constraints=constraints)

    def _summed(self, constraint: cp.Constraint) -> cp.Constraint:
        summed = with_rows_summed(constraint)
        if summed is not constraint:
            self._record(constraint, summed)
        return summed


def remove_rounding(program: Program) -> None:
    """Correct the variables so that declared monotonicity and fixed totals hold exactly."""
    for monotonicity in monotonicity_in(program.all_constraints()):
        _make_monotone(monotonicity.argument, monotonicity.basis, monotonicity.positions)
    for hint, total in totals_in(program.all_constraints()):
        _rescale(hint.argument, hint.basis, total)


def _make_monotone(variable: Any, basis: Basis, positions: list[int]) -> None:
    """Raise the masses of the singletons at `positions` until no marginal gain is negative.

    A singleton's mass adds to all marginal gains of its criterion, and to no others.
    """
    coefficients = variable.value
    # The margin keeps the gains non-negative in whatever order their masses are summed.
    margin = 4 * basis.d * np.finfo(float).eps * np.abs(coefficients).max()
    gains = basis.lowest_gains(coefficients)
    deficit = np.zeros(basis.d)
    deficit[positions] = np.maximum(margin - gains[positions], 0)
    if deficit.any():  # a criterion without mass has gains of exactly 0, and needs no margin
        deficit *= (gains != 0) | (basis.masses(coefficients)[: basis.d] != 0)
    if deficit.any():
        store_keeping_total(variable, basis, coefficients + basis.additive(deficit))


def store_keeping_total(variable: Any, basis: Basis, coefficients: Floats) -> None:
    """Set a capacity's coefficients, rescaled so that its total does not change.

    With inputs far from 0, even a tiny change of the total would shift every prediction.
    """
    total = basis.total_row @ variable.value
    store(variable, coefficients)
    _rescale(variable, basis, total)


def _rescale(variable: Any, basis: Basis, total: float) -> None:
    current = basis.total_row @ variable.value
    if abs(current - total) < _MAX_TOTAL_CORRECTION * abs(total):
        store(variable, variable.value * (total / current))

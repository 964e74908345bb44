"""What one solve works on, and its rewrites."""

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
from cvxchoquet._cvxpy.trees import summands, total_of, variables_of
from cvxchoquet._cvxpy.values import Duals, number_of, store
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.hints import monotonicity_in, totals_in

# The largest relative error in a capacity's total that is corrected by rescaling. A larger one is
# not rounding error, and is left for the feasibility check.
_MAX_TOTAL_CORRECTION = 0.01


@dataclass(frozen=True)
class Program:
    """A snapshot of a `Problem`, with everything in terms of the variables that are solved for.

    Attributes
    ----------
    terms, constraints
        What the solver gets, by name.
    stated
        The constraints in the form in which they are measured.
    implied
        Constraints that belong to the model itself, and so are never blamed for a conflict.
    tiebreaks
        Minimized one after the other among the optima.
    inversions
        Applied in turn, they carry duals back to the constraints as they were declared.
    rough
        Whether Newton's method may stop some digits early, as when it is only to be scored.
    """

    terms: Mapping[str, cp.Expression]
    constraints: Mapping[str, list[cp.Constraint]]
    stated: Mapping[str, list[cp.Constraint]]
    implied: list[cp.Constraint] = field(default_factory=list)
    tiebreaks: list[cp.Expression] = field(default_factory=list)
    inversions: list[Callable[[Duals], Duals]] = field(default_factory=list)
    rough: bool = False

    def all_constraints(self, names: Iterable[str] | None = None) -> list[cp.Constraint]:
        chosen = self.constraints if names is None else names
        return [*self.implied, *chain.from_iterable(self.constraints[name] for name in chosen)]

    @cached_property
    def objective(self) -> cp.Expression:
        return total_of(self.terms.values())

    @cached_property
    def variables(self) -> list[cp.Variable]:
        return variables_of([*self.terms.values(), *self.all_constraints(), *self.tiebreaks])


class Rewrite(ABC):
    """An object serves one `apply`, and remembers what became of each constraint."""

    def __init__(self) -> None:
        self._copies: dict[int, list[tuple[int, cp.Expression]]] = {}

    @abstractmethod
    def apply(self, program: Program) -> Program:
        """An equivalent program."""

    def apply_to_range(
        self, program: Program, expression: cp.Expression
    ) -> tuple[Program, cp.Expression]:
        """Constraints and an expression that ranges over them as the given one does."""
        return self.apply(program), expression

    def invert(self, duals: Duals) -> Duals:
        """From the duals of the rewritten constraints to those of the given ones."""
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
        """The original's dual is the sum of its copies' duals, each times its factor's value."""
        factor = cp.Constant(1.0) if factor is None else factor
        self._copies.setdefault(original.id, []).append((copy.id, factor))


class FiniteSets(Rewrite):
    """Brings out the integer variables of `cvxpy.FiniteSet`, which auxiliary solves must fix."""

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


class SummedRows(Rewrite):
    """Makes a mean of many predictions one row, so that their matrix is never formed."""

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
    """Make declared monotonicity and totals exact.

    Raising a singleton's mass raises all of that criterion's gains and no others.
    """
    for monotonicity in monotonicity_in(program.all_constraints()):
        _make_monotone(monotonicity.argument, monotonicity.basis, monotonicity.positions)
    for hint, total in totals_in(program.all_constraints()):
        _rescale(hint.argument, hint.basis, total)


def _make_monotone(variable: Any, basis: Basis, positions: list[int]) -> None:
    coefficients = variable.value
    # Gains summed in another order must not come out negative either, however large they are.
    margin = 4 * basis.d * np.finfo(float).eps * np.abs(coefficients).max()
    gains = basis.lowest_gains(coefficients)
    deficit = np.zeros(basis.d)
    deficit[positions] = np.maximum(margin - gains[positions], 0)
    if deficit.any():  # a criterion without mass adds exactly 0 in any order
        deficit *= (gains != 0) | (basis.masses(coefficients)[: basis.d] != 0)
    if deficit.any():
        store_keeping_total(variable, basis, coefficients + basis.additive(deficit))


def store_keeping_total(variable: Any, basis: Basis, coefficients: Floats) -> None:
    """With inputs far from 0, even a tiny change of the total would shift every prediction."""
    total = basis.total_row @ variable.value
    store(variable, coefficients)
    _rescale(variable, basis, total)


def _rescale(variable: Any, basis: Basis, total: float) -> None:
    current = basis.total_row @ variable.value
    if abs(current - total) < _MAX_TOTAL_CORRECTION * abs(total):
        store(variable, variable.value * (total / current))


def independent_programs(program: Program) -> list[Program]:
    """Programs to be solved one by one, so that each has its own units and its own gap."""
    parts = [part.weighted() for part in summands(program.objective)]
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

    def within(key: int | None, items: list[Any]) -> list[Any]:
        """What belongs with no term goes with the first."""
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

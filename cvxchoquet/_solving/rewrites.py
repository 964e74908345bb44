"""Rewrites of a program, which, like CVXPY's reductions, can carry the duals back."""

from abc import ABC, abstractmethod
from dataclasses import replace

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.reductions import integer_form
from cvxchoquet._cvxpy.sums import with_rows_summed
from cvxchoquet._cvxpy.values import Duals, number_of
from cvxchoquet._solving.program import Program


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

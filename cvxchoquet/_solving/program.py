"""What one solve works on."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import cvxpy as cp

from cvxchoquet._cvxpy.trees import total_of, variables_of
from cvxchoquet._cvxpy.values import Duals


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

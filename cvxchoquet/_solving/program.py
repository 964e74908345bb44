"""What one solve works on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import cvxpy as cp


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
    rough
        Whether a logistic fit may stop some digits early, as when it is only to be scored.
    """

    terms: Mapping[str, cp.Expression]
    constraints: Mapping[str, list[cp.Constraint]]
    stated: Mapping[str, list[cp.Constraint]]
    implied: list[cp.Constraint] = field(default_factory=list)
    tiebreaks: list[cp.Expression] = field(default_factory=list)
    rough: bool = False

    def all_constraints(self, names: Iterable[str] | None = None) -> list[cp.Constraint]:
        chosen = self.constraints if names is None else names
        return [*self.implied, *chain.from_iterable(self.constraints[name] for name in chosen)]

    def objective(self) -> cp.Expression:
        return total_of(self.terms.values())

    def variables(self) -> list[cp.Variable]:
        return variables_of([*self.terms.values(), *self.all_constraints(), *self.tiebreaks])


def total_of(terms: Iterable[cp.Expression]) -> cp.Expression:
    first, *others = [*terms] or [cp.Constant(0.0)]
    return sum(others, first)


def variables_of(parts: Iterable[Any]) -> list[cp.Variable]:
    return list({v.id: v for part in parts for v in part.variables()}.values())


def is_discrete(variable: cp.Variable) -> bool:
    return bool(variable.attributes["integer"] or variable.attributes["boolean"])


class Snapshot:
    """The values of some variables at one moment."""

    def __init__(self, variables: Iterable[cp.Variable]) -> None:
        self.values: list[tuple[cp.Variable, Any]] = [(v, v.value) for v in variables]

    def restore(self) -> None:
        for variable, value in self.values:
            variable.save_value(value)

    def blend(self, other: "Snapshot", share: float) -> None:
        """Set the variables that share of the way from here to `other`."""
        for (variable, here), (_, there) in zip(self.values, other.values, strict=True):
            variable.save_value(here + share * (there - here))

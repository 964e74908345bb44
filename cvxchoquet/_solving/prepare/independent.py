"""Parts of a program that share no variable."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

from scipy.cluster.hierarchy import DisjointSet

from cvxchoquet._cvxpy.summands import summands
from cvxchoquet._cvxpy.trees import total_of
from cvxchoquet._solving.program import Program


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

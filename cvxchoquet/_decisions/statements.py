"""What a decision maker says of alternatives, and why some of it may clash."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import floyd_warshall

from cvxchoquet._decisions.table import Alternatives
from cvxchoquet._errors import InfeasibleError
from cvxchoquet._input.arguments import listing


class Comparison(NamedTuple):
    better: int
    worse: int
    is_strict: bool


class Example(NamedTuple):
    alternative: int
    grade: int


def clash(
    conflict: list[str],
    facts: list[str],
    said: Mapping[str, Comparison | Example],
    table: Alternatives,
) -> InfeasibleError:
    if len(conflict) == 1:
        message = f"The statement {conflict[0]!r} cannot hold."
    else:
        message = f"The statements {listing(conflict)} cannot all hold."
    statements = [said[name] for name in conflict if name in said]
    message += "".join(f" {fact}, and so has no weight." for fact in facts)
    strict = [s for s in statements if isinstance(s, Comparison) and s.is_strict]
    if any(0 < (table.inputs[a] - table.inputs[b]).max() < table.strict for a, b, _ in strict):
        message += (
            " A strict preference needs a lead of 1e-5 of the scale, and these alternatives are "
            "closer. If an outlier stretches the scale, use scaling='quantile'."
        )
    elif pair := _against_dominance(statements, table):
        behind, ahead = (table.names[i] for i in pair)
        message += (
            f" That contradicts dominance: {ahead!r} is at least as good as {behind!r} on every "
            "criterion. Check the directions, and whether a criterion is missing."
        )
    return InfeasibleError(message + " Retract one." * (len(conflict) > 1), conflict)


def _against_dominance(
    statements: Iterable[Comparison | Example], table: Alternatives
) -> tuple[int, int] | None:
    """An alternative that is put level with or above one that dominates it, and that one."""
    examples = [s for s in statements if isinstance(s, Example)]
    edges = [s[:2] for s in statements if isinstance(s, Comparison)]
    edges += [s[1::-1] for s in statements if isinstance(s, Comparison) and not s.is_strict]
    edges += [
        (a.alternative, b.alternative) for a in examples for b in examples if a.grade > b.grade
    ]
    involved, places = np.unique(np.array(edges, dtype=np.int64), return_inverse=True)
    graph, inputs = np.zeros((involved.size,) * 2), table.inputs[involved]
    graph[tuple(places.reshape(-1, 2).T)] = 1
    reaches = np.isfinite(floyd_warshall(graph)) if edges else graph > 0
    leads = inputs[None] - inputs[:, None]
    # Within a circle of statements, only a lead on every criterion is to blame.
    blamed = reaches & np.where(reaches.T, (leads > 0).all(axis=2), (leads >= 0).all(axis=2))
    return next(((involved[a], involved[b]) for a, b in np.argwhere(blamed)), None)

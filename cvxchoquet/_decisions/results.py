"""The results of an elicitation: `Solution` for one capacity, `Acceptabilities` for a sample."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np

from cvxchoquet._capacity.attribution import integral_shapley_values
from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.summary import format_numbers, text_table
from cvxchoquet._decisions.table import Alternatives
from cvxchoquet._input.names import Names
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._inspection.explanation import Explanation


class LabelledArray(np.ndarray[Any, Any]):
    """A matrix that prints with the names of its rows and columns.

    Slices and computed arrays have no names, because the names might no longer apply.
    """

    rows: Names = ()
    columns: Names = ()
    heading = ""

    @classmethod
    def of(cls, values: Any, rows: Names, columns: Names, heading: str) -> Self:
        array = np.asarray(values).view(cls)
        array.rows, array.columns, array.heading = rows, columns, heading
        return array

    def to_frame(self) -> Any:
        """As a pandas DataFrame."""
        import pandas as pd

        if not self.rows:
            return pd.DataFrame(np.array(self))
        return pd.DataFrame(np.array(self), list(self.rows), list(self.columns))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (np.array(self), self.rows, self.columns, self.heading)

    def __repr__(self) -> str:
        return str(self) if self.rows else repr(np.asarray(self))

    def __str__(self) -> str:
        if not self.rows:
            return str(np.asarray(self))
        lines = [
            [str(name), *(("yes" if x else ".") if self.dtype == bool else f"{x:.2f}" for x in row)]
            for name, row in zip(self.rows, self.tolist(), strict=True)
        ]
        head = [self.heading, *map(str, self.columns)]
        return text_table([head, *lines], "<" + ">" * len(self.columns))


class Solution:
    """One representative capacity, and what follows from it. `Elicitation.solve` makes it.

    Attributes
    ----------
    capacity : Capacity
    ranking : list
        The alternatives, best first.
    scores, ranks : dict
        By alternative, best first. A rank is 1 more than the number of better alternatives: those
        with a higher score, and those that dominate it.
    grades : dict
        By alternative, best first. It is empty if there are no grades.
    thresholds : dict
        For each grade but the worst, the lowest score that gets it.
    """

    def __init__(
        self,
        table: Alternatives,
        capacity: Capacity,
        thresholds: dict[Hashable, float],
        grades: Sequence[Hashable],
    ) -> None:
        scores = capacity.integral(table.inputs)
        ranks = 1 + ((scores[:, None] > scores + table.solved_tie) | table.dominates).sum(axis=0)
        order = np.argsort(ranks, kind="stable").tolist()
        self._table, self.capacity, self.thresholds = table, capacity, thresholds
        self.ranking = [table.names[i] for i in order]
        self.scores = {table.names[i]: float(scores[i]) for i in order}
        self.ranks = {table.names[i]: int(ranks[i]) for i in order}
        self.grades = {table.names[i]: grades[i] for i in order if grades}

    def explain(self, a: Hashable, b: Hashable) -> Explanation:
        """Each criterion's contribution to the difference between two alternatives' scores.

        Parameters
        ----------
        a, b : names of alternatives

        Returns
        -------
        Explanation
            It has one row, of Shapley values that add up to the score of a minus that of b.
        """
        table, schema = self._table, self._table.scaler.schema
        first, second = [table.position(a)], [table.position(b)]
        inputs = table.inputs[first], table.inputs[second]
        values = integral_shapley_values([self.capacity], np.zeros(0), *inputs)
        values[np.abs(values) < table.tie] = 0
        data = table.raw[first].astype(object if schema.categories else np.float64)
        for name, labels in schema.categories.items():
            position = schema.names.index(name)
            data[0, position] = labels[int(data[0, position])]
        base = np.array([self.scores[b]])
        return Explanation(values, base, data, list(schema.names), f"score of {a}, against {b}")

    def to_frame(self) -> Any:
        """The ranks, scores and grades as a table, best first. It needs pandas.

        Returns
        -------
        pandas.DataFrame
        """
        import pandas as pd

        columns: dict[str, Any] = {"rank": self.ranks, "score": self.scores, "grade": self.grades}
        return pd.DataFrame({n: [*c.values()] for n, c in columns.items() if c}, self.ranking)

    def __repr__(self) -> str:
        columns = [
            ["", *map(str, self.ranking)],
            ["rank", *map(str, self.ranks.values())],
            ["score", *format_numbers(np.array([*self.scores.values()]))],
            *[["grade", *map(str, self.grades.values())]] * bool(self.grades),
        ]
        return text_table(list(zip(*columns, strict=True)), "<>><"[: len(columns)])


class Acceptabilities:
    """Acceptability indices: the share of the drawn capacities that give each outcome.

    `Elicitation.sample` makes them. Each matrix is an ndarray with a row for each alternative. It
    prints with their names, and has ``to_frame()``.

    Attributes
    ----------
    rank_acceptability : ndarray of shape (alternatives, ranks)
        Alternatives that tie share the better rank, unless one dominates the other.
    pairwise : ndarray of shape (alternatives, alternatives)
        The share in which the row's alternative is strictly better than the column's.
    grade_acceptability : ndarray of shape (alternatives, grades), or None
    capacities : list of Capacity
    effective_sample_size : float
        The standard error of a share is about ``0.5 / sqrt(effective_sample_size)`` at most.
    """

    def __init__(
        self,
        table: Alternatives,
        capacities: Any,
        scores: Floats,
        grades: Names,
        assigned: Ints | None,
    ) -> None:
        names, count = table.names, len(table.names)
        pairwise, ranks = np.empty((count, count)), np.empty(scores.shape, np.int64)
        for position in range(count):
            is_ahead = scores > scores[:, [position]] + table.tie
            is_ahead |= table.dominates[:, position]
            pairwise[:, position], ranks[:, position] = is_ahead.mean(axis=0), is_ahead.sum(axis=1)
        self.capacities, self.effective_sample_size = capacities, capacities.effective_sample_size
        self.pairwise = LabelledArray.of(pairwise, names, names, "better than")
        self.rank_acceptability = _shares(ranks, names, tuple(range(1, count + 1)), "rank")
        self.grade_acceptability = (
            None if assigned is None else _shares(assigned, names, grades, "grade")
        )

    def to_frame(self) -> Any:
        """The `rank_acceptability` as a table. It needs pandas.

        Returns
        -------
        pandas.DataFrame
        """
        return self.rank_acceptability.to_frame()

    def __repr__(self) -> str:
        draws = f"{len(self.capacities):,} draws, worth {self.effective_sample_size:,.0f}"
        parts = [f"{draws} independent ones", self.rank_acceptability, self.grade_acceptability]
        return "\n\n".join(str(part) for part in parts if part is not None)


def _shares(outcomes: Ints, rows: Names, columns: Names, heading: str) -> LabelledArray:
    """Each alternative's relative frequencies, from outcomes of shape (n_draws, n_alternatives)."""
    counts = [np.bincount(column, minlength=len(columns)) for column in outcomes.T]
    return LabelledArray.of(np.array(counts) / len(outcomes), rows, columns, heading)

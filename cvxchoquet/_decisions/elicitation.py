"""`Elicitation`: a decision maker's statements on alternatives, and the conclusions they imply.

The statements are constraints on a capacity. Conclusions are drawn from one representative capacity
(`solve`), from all compatible capacities by robust ordinal regression (`preferences`, `rank_range`,
`possible_grades`), or from a uniform sample of them, as in stochastic multicriteria acceptability
analysis (`sample`).
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.limits import check_grades, check_memory
from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._decisions.problem import (
    BUILT_IN_CONSTRAINTS,
    Comparison,
    ElicitationProblem,
    Example,
    conflict_error,
    evenly_spaced,
    grades_of,
    threshold_ranges,
)
from cvxchoquet._decisions.results import Acceptabilities, LabelledArray, Solution
from cvxchoquet._decisions.table import Alternatives
from cvxchoquet._errors import InfeasibleError, UnknownNameError, warn
from cvxchoquet._input.arguments import check_count, is_collection, listing, refuse_duplicates
from cvxchoquet._input.frames import order_of
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._modeling.variable import CapacityVariable
from cvxchoquet._solving.report import Preferences

# The number of capacities that `next_question` samples.
_QUESTION_DRAWS = 2_000
# In `next_question`, winning probabilities within this of the most even one differ from it only by
# sampling error.
_EVENNESS_TOLERANCE = 0.02


class Elicitation:
    """Rank and sort alternatives by a Choquet integral, from what a decision maker says.

    Making a statement solves nothing. If statements conflict, the next method that needs a solve
    raises `InfeasibleError`, whose ``conflict`` has their names.

    Parameters
    ----------
    table : DataFrame or array-like of shape (n, d)
        A row for each alternative, and a column for each criterion, in any units.
    alternatives : list of names, or the name of the column that holds them, optional
        By default a pandas index, or 0..n-1.
    directions : 1, -1, mapping from criteria to them, or sequence, default=1
        -1 if less is better.
    grades : list, optional
        The classes to sort into, from worst to best.
    k : int or None, default=2
        The most criteria that interact at once.
    scaling : {"minmax", "quantile", "standard", None}, default="minmax"
        As in the estimators. A constant criterion then gets no weight.
        With None, the table must be on one scale already.
    ranges : mapping from criteria to (low, high), optional
        Under "minmax", the values that are the ends of a criterion's scale, in place of the
        table's lowest and highest. If all criteria have one, a new alternative moves no other's
        score. No alternative may lie outside them.

    Attributes
    ----------
    alternatives, criteria, grades : list
    statements : list of str
        The names of the statements.
    problem : Problem
        It holds the statements as constraints, and has the `CapacityVariable` as ``capacity``.

    Examples
    --------
    >>> e = Elicitation([[9, 1], [1, 9], [4, 4]], alternatives=["a", "b", "c"])
    >>> e.prefer("c", "a")
    'c > a'
    >>> e.rank_range("a")
    (2, 3)
    """

    def __init__(
        self,
        table: Table,
        *,
        alternatives: Iterable[Hashable] | Hashable | None = None,
        directions: Any = 1,
        grades: Iterable[Hashable] | None = None,
        k: int | None = 2,
        scaling: str | None = "minmax",
        ranges: Mapping[Hashable, tuple[Any, Any]] | None = None,
    ) -> None:
        self._table = Alternatives.read(
            table, alternatives, 1 if directions is None else directions, scaling, ranges
        )
        self._grades = () if grades is None else _checked_grades(grades)
        self.problem = ElicitationProblem(self._table, k, len(self._grades))
        # The names of the constraints that are not statements.
        self._own = {*BUILT_IN_CONSTRAINTS, *self.problem.constraints}
        # By name, each comparison or example, and the constraints that were added for it.
        self._said: dict[str, tuple[Comparison | Example, Any]] = {}

    @property
    def alternatives(self) -> list[Hashable]:
        """The alternatives' names, in the order of the table and of every matrix."""
        return list(self._table.names)

    @property
    def criteria(self) -> list[Hashable]:
        """The criteria's names."""
        return list(self.problem.capacity.criteria)

    @property
    def grades(self) -> list[Hashable]:
        """The grades, from worst to best."""
        return list(self._grades)

    @property
    def statements(self) -> list[str]:
        """The names of the statements that have been made and not retracted."""
        return [name for name in self.problem.constraints if name not in self._own]

    def prefer(self, better: Hashable, worse: Hashable) -> str:
        """State that one alternative is strictly better than another.

        Parameters
        ----------
        better, worse : names of alternatives

        Returns
        -------
        str
            The statement's name.
        """
        statement = Comparison(*self._pair(better, worse), is_strict=True)
        return self._add_statement(f"{better} > {worse}", statement)

    def indifferent(self, first: Hashable, second: Hashable) -> str:
        """State that two alternatives are equally good.

        Parameters
        ----------
        first, second : names of alternatives

        Returns
        -------
        str
            The statement's name.
        """
        statement = Comparison(*self._pair(first, second), is_strict=False)
        return self._add_statement(f"{first} ~ {second}", statement)

    def assign(self, alternative: Hashable, grade: Hashable) -> str:
        """State an alternative's grade, as an example.

        Parameters
        ----------
        alternative : name
        grade : one of `grades`

        Returns
        -------
        str
            The statement's name.
        """
        self._require_grades()
        if is_collection(grade) or grade not in self._grades:
            raise UnknownNameError(
                f"Unknown grade {grade!r}. The grades are {listing(self._grades)}."
            )
        example = Example(self._table.position(alternative), self._grades.index(grade))
        return self._add_statement(f"{alternative} is {grade}", example)

    def require(self, name: str, function: Callable[[CapacityVariable], Any]) -> str:
        """State any constraint on the capacity.

        Parameters
        ----------
        name : str
        function : callable
            From the `CapacityVariable` to a CVXPY constraint or a list of them. For rows in raw
            units, write ``mu.integral(mu.scale(rows))``.

        Returns
        -------
        str
            The name.
        """
        if not callable(function):
            raise TypeError(
                "require takes a name and a function of the capacity, such as "
                f"lambda mu: mu.orness() <= 0.5; got {type(function).__name__}."
            )
        self._check_name_is_free(name)
        self.problem.constraints[name] = function(self.problem.capacity)
        if constant := self._table.constant_criteria:
            warn(
                f"{listing(constant)} is constant, and so has no weight. It still counts in a "
                "statement on all criteria, such as on the orness. Drop it from the table."
            )
        return name

    def retract(self, name: str) -> None:
        """Take a statement back.

        Parameters
        ----------
        name : str
        """
        if name not in self.statements:
            known = listing(self.statements) or "none"
            raise UnknownNameError(f"Unknown statement {name!r}. The statements are: {known}.")
        del self.problem.constraints[name]

    def solve(self) -> Solution:
        """The capacity of least variance among those that maximize the statements' margin.

        Returns
        -------
        Solution
        """
        with self._explaining_conflicts():
            self.problem.solve(self.problem.solver())
        capacity, examples = self.problem.capacity.value, self._examples()
        assert capacity is not None
        if not self._grades:
            return Solution(self._table, capacity, {}, [])
        scores = capacity.integral(self._table.inputs)
        low, high = threshold_ranges(
            scores[None], examples, len(self._grades) - 1, self._table.ends
        )
        thresholds = evenly_spaced(low[0], high[0])
        grade_indices = grades_of(scores, thresholds - self._table.solved_tie, examples)
        grades = [self._grades[index] for index in grade_indices]
        starts = dict(zip(self._grades[1:], thresholds.tolist(), strict=True))
        return Solution(self._table, capacity, starts, grades)

    def preferences(self) -> Preferences:
        """Which alternatives are at least as good as which, under all or some capacities that fit.

        Returns
        -------
        necessary, possible : ndarray of bool, shape (n, n)
            Entry (a, b) stands for "a is at least as good as b". Each prints with the
            alternatives' names, and has ``to_frame()``.
        """
        with self._explaining_conflicts():
            necessary, possible = self.problem.relations()
        names = self._table.names
        return Preferences(
            LabelledArray.of(necessary, names, names, "necessarily ≥"),
            LabelledArray.of(possible, names, names, "possibly ≥"),
        )

    def rank_range(self, alternative: Hashable) -> tuple[int, int]:
        """The best and the worst rank that any capacity that fits gives an alternative.

        Parameters
        ----------
        alternative : name

        Returns
        -------
        best, worst : int
            A rank is 1 more than the number of better alternatives, so ties share the better one.
            An alternative that dominates this one always counts as better.
        """
        with self._explaining_conflicts():
            return self.problem.rank_range(self._table.position(alternative))

    def possible_grades(self, alternative: Hashable) -> list[Hashable]:
        """The grades that an alternative could be assigned without a conflict.

        Parameters
        ----------
        alternative : name

        Returns
        -------
        list
            From worst to best.
        """
        self._require_grades()
        position, is_possible = self._table.position(alternative), self.problem.grade_is_possible
        with self._explaining_conflicts():
            return [g for i, g in enumerate(self._grades) if is_possible(Example(position, i))]

    def sample(
        self, n: int = 10_000, random_state: int | np.random.Generator | None = None
    ) -> Acceptabilities:
        """The probabilities of ranks, preferences and grades, under uniformly drawn capacities.

        The draws are uniform on the capacities that fit the statements. Given a capacity, the
        thresholds of the grades are uniform on the intervals that the examples allow.

        Parameters
        ----------
        n : int, default=10_000
            The number of draws.
        random_state : int or numpy.random.Generator, optional

        Returns
        -------
        Acceptabilities
        """
        table, rng = self._table, np.random.default_rng(random_state)
        cells = check_count(n, "n") * len(table.names) * max(len(self._grades), 10)
        check_memory(cells, "The scores and ranks of all draws", "Use a smaller n.")
        with self._explaining_conflicts():
            capacities = self.problem.sample(self.problem.capacity, n, rng)
        scores, assigned, examples = self._scores(capacities), None, self._examples()
        if self._grades:
            low, high = threshold_ranges(scores, examples, len(self._grades) - 1, table.ends)
            assigned = grades_of(scores, low + (high - low) * rng.random(low.shape), examples)
        return Acceptabilities(table, capacities, scores, self._grades, assigned)

    def next_question(
        self, random_state: int | np.random.Generator | None = 0
    ) -> tuple[Hashable, Hashable] | None:
        """The most informative pair to ask about: the one whose order is the most uncertain.

        It is the pair on which 2,000 draws of `sample` are split most evenly, so it has the cost
        and the limits of that method. Among pairs that are equally even up to sampling error, it
        is the one most likely to contain the best alternative.

        Parameters
        ----------
        random_state : int or numpy.random.Generator, default=0

        Returns
        -------
        tuple of two names, or None
            None if every pair is settled.
        """
        draws = self.sample(_QUESTION_DRAWS, random_state)
        evenness = np.minimum(draws.pairwise, draws.pairwise.T)
        is_open = evenness > 0
        if not is_open.any():
            necessary = self.preferences().necessary
            is_open = ~(necessary | necessary.T)
        first_rank_share = np.asarray(draws.rank_acceptability)[:, 0]
        is_most_even = evenness >= evenness.max() - _EVENNESS_TOLERANCE
        candidates = np.argwhere(np.triu(is_open & is_most_even))
        if not candidates.size:
            return None
        sort_keys = evenness[tuple(candidates.T)], first_rank_share[candidates].sum(axis=1)
        a, b = candidates[np.lexsort(sort_keys)[-1]]
        return self._table.names[a], self._table.names[b]

    def __repr__(self) -> str:
        return (
            f"Elicitation(alternatives=[{listing(self.alternatives, 8)}], "
            f"criteria=[{listing(self.criteria, 8)}], statements=[{listing(self.statements, 8)}])"
        )

    def _pair(self, first: Hashable, second: Hashable) -> tuple[int, int]:
        positions = self._table.position(first), self._table.position(second)
        if positions[0] == positions[1]:
            raise ValueError(f"{first!r} cannot be compared with itself.")
        return positions

    def _add_statement(self, name: str, statement: Comparison | Example) -> str:
        """Add the statement's constraints under this name. Repeating a statement has no effect."""
        if self._active_statements().get(name) != statement:
            self._check_name_is_free(name)
            self.problem.constraints[name] = self.problem.constraints_for(statement)
            self._said[name] = statement, self.problem.constraints[name]
        return name

    def _check_name_is_free(self, name: str) -> None:
        if name in self._own:
            raise ValueError(f"{name!r} is the name of a built-in constraint. Choose another.")
        if name in self.statements:
            raise ValueError(f"There is already a statement {name!r}. Retract it first.")

    def _active_statements(self) -> dict[str, Comparison | Example]:
        """The comparisons and examples still in `problem`, which the user may have edited."""
        current = self.problem.constraints
        return {
            name: statement
            for name, (statement, constraints) in self._said.items()
            if current.get(name) is constraints
        }

    def _examples(self) -> list[Example]:
        return [said for said in self._active_statements().values() if isinstance(said, Example)]

    def _scores(self, capacities: list[Capacity]) -> Floats:
        """The alternatives' scores, of shape (n_capacities, n_alternatives)."""
        basis = coordinates_of(capacities[0]).basis
        coefficients = np.array([coordinates_of(mu).coefficients for mu in capacities])
        return np.asarray(coefficients @ basis.design(self._table.inputs.T))

    def _require_grades(self) -> None:
        if not self._grades:
            raise ValueError("There are no grades. Pass grades=[worst, ..., best] to Elicitation.")

    @contextmanager
    def _explaining_conflicts(self) -> Iterator[None]:
        """Reword an `InfeasibleError` in terms of the user's statements, if any are involved."""
        try:
            yield
        except InfeasibleError as error:
            if conflict := [name for name in error.conflict if name not in self._own]:
                on_constants = self._own - {*BUILT_IN_CONSTRAINTS}
                constant_notes = [name for name in error.conflict if name in on_constants]
                active = self._active_statements()
                raise conflict_error(conflict, constant_notes, active, self._table) from None
            raise


def _checked_grades(grades: Any) -> tuple[Hashable, ...]:
    grades = order_of(grades) or grades
    is_ordered = is_collection(grades) and not isinstance(grades, set | frozenset)
    given = tuple(grades.tolist() if hasattr(grades, "tolist") else grades) if is_ordered else ()
    if len(given) < 2:
        raise ValueError(f"grades must list two or more, from worst to best; got {grades!r}.")
    refuse_duplicates(given, "grades")
    check_grades(len(given))
    return given

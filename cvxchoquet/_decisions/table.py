"""The performance table of an elicitation: the alternatives, read and put on a common scale."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._errors import TooLargeError, UnknownNameError, warn
from cvxchoquet._estimators.integral.directions import stated_directions
from cvxchoquet._estimators.integral.inputs import SCALINGS, fit_scaling
from cvxchoquet._fitted.scaling import Scaler
from cvxchoquet._fitted.ties import is_constant
from cvxchoquet._input.arguments import check_choice, is_collection, listing, refuse_duplicates
from cvxchoquet._input.columns import MissingValueError, UnorderedError
from cvxchoquet._input.frames import as_column, columns_of, entries_of, index_of, is_missing
from cvxchoquet._input.names import Names, by_name, column_names
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.tables import as_array, as_matrix
from cvxchoquet._input.types import Bools, Floats, Table

# The most rows in a table.
_MAX_ALTERNATIVES = 1_000
# Unscaled criteria whose ranges are disjoint, and whose magnitudes differ by more than this factor,
# are probably in different units.
_MAX_MAGNITUDE_RATIO = 20
# The smallest score difference that is a strict preference, as a fraction of the scale.
_MIN_STRICT_MARGIN = 1e-5
# The largest difference between inputs or sampled scores that is a tie, as a fraction of the scale.
_TIE_TOLERANCE = 1e-9
# The largest score difference that is a tie in a solver's answer, as a fraction of the scale.
_SOLVER_TIE_TOLERANCE = 1e-7
# A scaled criterion whose range is at most this is constant up to rounding.
_MAX_CONSTANT_RANGE = 1e-5


@dataclass(frozen=True, eq=False)
class Alternatives:
    """A validated performance table.

    Attributes
    ----------
    raw
        The table in its own units, of shape (n_alternatives, d).
    inputs
        The same table after the directions and the scaling are applied.
    is_scaled
        False if the user passed ``scaling=None``.
    ranged
        The positions of the criteria whose range the user gave.
    """

    names: Names
    scaler: Scaler
    raw: Floats
    inputs: Floats
    is_scaled: bool
    ranged: tuple[int, ...] = ()

    @classmethod
    def read(
        cls, table: Table, labels: Any, directions: Any, scaling: str | None, ranges: Any
    ) -> Self:
        """Read the arguments of `Elicitation`. `labels` is its argument `alternatives`."""
        table, (count, width) = as_matrix(table)
        if count > _MAX_ALTERNATIVES:
            raise TooLargeError(
                f"There are {count:,} alternatives; the limit is {_MAX_ALTERNATIVES:,}."
            )
        criteria = column_names(table) or tuple(range(width))
        if labels is not None and not is_collection(labels):
            columns = columns_of(table) or {}
            if labels not in columns:
                raise UnknownNameError(
                    f"alternatives is {labels!r}, but must be a list of names, or the name of "
                    f"one of the table's columns: {listing(criteria)}."
                )
            criteria, labels = tuple(c for c in criteria if c != labels), columns[labels]
        names = _read_names(index_of(table) if labels is None else labels, count)
        schema = Schema.of(table, dict.fromkeys(criteria, "criterion"), missing=None)
        try:
            raw = np.array(schema.read(table))
        except UnorderedError as error:
            raise UnorderedError(
                f"{error} If it holds the names, pass its name as alternatives."
            ) from None
        except MissingValueError as error:
            raise MissingValueError(f"{error} Fill it in, or drop that alternative.") from None
        if saved := [c for c in criteria if c == "" or str(c).startswith("Unnamed: ")]:
            warn(f"{listing(saved)} counts as a criterion, but looks like a saved index. Drop it.")
        check_choice(scaling, "scaling", SCALINGS)
        signs = np.array(_read_directions(directions, schema), dtype=np.int64)
        ends = _read_ranges(ranges, scaling, schema, raw, names)
        spanned = raw.copy()
        for position, pair in ends.items():
            spanned[:, position] = np.resize(pair, count)
        scaler = Scaler(schema, fit_scaling(scaling, spanned, None, signs))
        alternatives = cls(names, scaler, raw, scaler.apply(raw), scaling is not None, tuple(ends))
        if _are_constant(alternatives.inputs, alternatives.is_scaled).all():
            raise ValueError("No criterion varies: at least two alternatives must differ.")
        if scaling is None:
            _warn_of_units(alternatives.inputs, scaler)
        return alternatives

    @cached_property
    def ends(self) -> tuple[float, float]:
        """The ends of the common scale, between which every score lies."""
        return (0.0, 1.0) if self.ranged else (float(self.inputs.min()), float(self.inputs.max()))

    @property
    def span(self) -> float:
        """The length of the common scale."""
        return self.ends[1] - self.ends[0]

    @property
    def strict(self) -> float:
        """The smallest score difference that is a strict preference."""
        return _MIN_STRICT_MARGIN * self.span

    @property
    def tie(self) -> float:
        """The largest difference between inputs or sampled scores that is a tie."""
        return _TIE_TOLERANCE * self.span

    @property
    def solved_tie(self) -> float:
        """The largest score difference that is a tie under a capacity that a solver found."""
        return _SOLVER_TIE_TOLERANCE * self.span

    @cached_property
    def dominates(self) -> Bools:
        """Pareto dominance: entry (a, b) is True if a beats b on some criterion, and b on none."""
        is_better = np.array([(row > self.inputs + self.tie).any(axis=1) for row in self.inputs])
        return np.asarray(is_better & ~is_better.T)

    @property
    def constant_criteria(self) -> list[Hashable]:
        """The constant criteria, whose scaled value is arbitrary, unless the user set the scale."""
        constant = _are_constant(self.inputs, self.is_scaled) & self.is_scaled
        constant[list(self.ranged)] = False
        return [self.scaler.criteria.names[i] for i in np.flatnonzero(constant)]

    def position(self, name: Hashable) -> int:
        if (is_collection(name) and not isinstance(name, tuple)) or name not in self.names:
            raise UnknownNameError(
                f"Unknown alternative {name!r}. The alternatives are {listing(self.names)}."
            )
        return self.names.index(name)


def _read_names(labels: Any, count: int) -> Names:
    """The alternatives' names, checked to be present and distinct; 0..count-1 by default."""
    if labels is None:
        return tuple(range(count))
    if isinstance(labels, set | frozenset):
        raise ValueError("alternatives is a set, which has no order. Pass a list.")
    is_index = hasattr(labels, "nlevels")
    names = tuple(labels if is_index or isinstance(labels, list | tuple) else _entries(labels))
    if len(names) != count:
        raise ValueError(f"alternatives has {len(names)} names for {count} rows.")
    if unnamed := [row for row, name in enumerate(names) if is_missing(name)]:
        raise ValueError(f"The alternative at row {unnamed[0]} has no name.")
    refuse_duplicates(names, "names of alternatives")
    return names


def _entries(column: Any) -> Any:
    entries = entries_of(as_column(column))
    return entries.tolist() if entries.ndim else column


def _read_directions(directions: Any, schema: Schema) -> list[int]:
    named = by_name(directions)
    given = named.values() if named else directions if is_collection(directions) else [directions]
    if invalid := [sign for sign in given if sign not in (1, -1)]:
        raise ValueError(f"A direction must be 1 or -1 (if less is better); got {invalid[0]!r}.")
    return stated_directions(directions, 1, schema)


def _read_ranges(
    ranges: Any, scaling: str | None, schema: Schema, raw: Floats, names: Names
) -> dict[int, Floats]:
    """The lowest and the highest value of each criterion that has a range, by position."""
    named = {} if ranges is None else by_name(ranges)
    if named is None:
        raise TypeError(f'ranges must be a mapping, such as {{"price": (0, 100)}}; got {ranges!r}.')
    if named and scaling != "minmax":
        raise ValueError(f"ranges needs scaling='minmax', got {scaling!r}.")
    found, criteria = {}, Criteria(schema.criteria)
    for name, given in named.items():
        position, where = criteria.position(name), f"The range of {name!r}"
        if not is_collection(given) or np.shape(given) != (2,) or any(map(is_missing, given)):
            raise ValueError(f"{where} must be a pair (low, high), got {given!r}.")
        low, high = found[position] = schema.columns[position].read(
            as_array(given, where), where, False
        )
        if high < low or is_constant(low, high):
            raise ValueError(
                f"{where} must go from a lower to a higher value, got {given!r}. If less is "
                "better, say so in directions."
            )
        column = raw[:, position]
        if (outside := np.flatnonzero((column < low) | (column > high))).size:
            raise ValueError(
                f"{where} is {given!r}, which leaves out the alternatives "
                f"{listing((names[i] for i in outside), 5)}. Widen it, or clip the column."
            )
    return found


def _are_constant(inputs: Floats, is_scaled: bool) -> Any:
    """Whether each criterion is constant. A scaled column may still hold rounding errors."""
    return np.ptp(inputs, axis=0) <= (_MAX_CONSTANT_RANGE if is_scaled else 0)


def _warn_of_units(inputs: Floats, scaler: Scaler) -> None:
    """Warn if two unscaled criteria seem not to share a scale.

    One must lie entirely below the other, and either be reversed or differ greatly in magnitude.
    """
    low, high = inputs.max(axis=0).argmin(), inputs.min(axis=0).argmax()
    sizes = np.abs(inputs[:, [low, high]]).max(axis=0)
    differ = sizes.max() > _MAX_MAGNITUDE_RATIO * sizes.min() > 0 or scaler.directions[low] < 0
    if differ and inputs[:, low].max() < inputs[:, high].min():
        names = scaler.criteria.names
        warn(
            f"With scaling=None, {names[low]!r} is always below {names[high]!r}, but the integral "
            "compares criteria with each other. Put them on one scale, or use scaling='minmax'."
        )

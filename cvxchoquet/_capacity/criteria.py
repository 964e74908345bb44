"""The names of the criteria, and the look-up of their positions."""

import copy
from collections.abc import Hashable, Iterable
from numbers import Number
from typing import Any

import numpy as np

from cvxchoquet._capacity.limits import MAX_STORED_COEFFICIENTS, bounded_list
from cvxchoquet._errors import UnknownNameError
from cvxchoquet._input.arguments import check_count, is_collection, listing, refuse_duplicates


class Criteria:
    """An ordered collection of distinct names. A count d stands for the names 0..d-1.

    `reversed` holds the positions of the criteria whose direction in a model is -1. It affects only
    how they are displayed.
    """

    reversed: frozenset[int] = frozenset()

    def __init__(self, criteria: int | Iterable[Hashable]) -> None:
        if isinstance(criteria, Number):
            criteria = range(check_count(criteria, "The number of criteria"))
        if isinstance(criteria, str | set | frozenset) or not isinstance(criteria, Iterable):
            raise TypeError(f"criteria must be a list of names or a count, got {criteria!r}.")
        criteria = bounded_list(criteria, MAX_STORED_COEFFICIENTS, "criteria")
        self.names: tuple[Hashable, ...] = tuple(
            name.item() if isinstance(name, np.generic) else name for name in criteria
        )
        if not self.names:
            raise ValueError("criteria is empty: at least one is needed.")
        refuse_duplicates(self.names, "criteria")
        self._positions = {name: position for position, name in enumerate(self.names)}

    def __len__(self) -> int:
        return len(self.names)

    def with_reversed(self, positions: Iterable[int]) -> "Criteria":
        """A copy in which exactly these positions are marked as reversed."""
        marked = copy.copy(self)
        marked.reversed = frozenset(positions)
        return marked

    def marks(self) -> list[str]:
        """The suffix to display after each name."""
        return [" (reversed)" * (position in self.reversed) for position in range(len(self))]

    def position(self, name: object) -> int:
        if not self._has(name):
            raise UnknownNameError(
                f"Unknown criterion {name!r}. The criteria are {listing(self.names)}."
            )
        return self._positions[name]

    def subset(self, key: Any) -> list[int]:
        """The ascending positions of one name, or of a collection of names."""
        if self._has(key) or not is_collection(key):
            return [self.position(key)]
        names = list(key)
        if len(names) == 1:
            return self.subset(names[0])
        positions = sorted(self.position(name) for name in names)
        refuse_duplicates([self.names[position] for position in positions], "criteria in a subset")
        return positions

    def _has(self, name: object) -> bool:
        """Whether this is a criterion's name. True and False do not count as the names 1 and 0."""
        try:
            return not isinstance(name, bool | np.bool_) and name in self._positions
        except TypeError:  # unhashable
            return False

"""Names of criteria, and the way from names to positions."""

import copy
from collections.abc import Hashable, Iterable
from numbers import Number
from typing import Any

import numpy as np

from cvxchoquet._capacity.limits import MAX_STORED_COEFFICIENTS, listed
from cvxchoquet._errors import UnknownNameError
from cvxchoquet._input.arguments import check_count, is_collection, listing, refuse_duplicates


class Criteria:
    """An ordered collection of distinct names. A count d stands for 0..d-1.

    `reversed` holds the positions of those that a model has flipped. It is only for display.
    """

    reversed: frozenset[int] = frozenset()

    def __init__(self, criteria: int | Iterable[Hashable]) -> None:
        if isinstance(criteria, Number):
            criteria = range(check_count(criteria, "The number of criteria"))
        if isinstance(criteria, str | set | frozenset) or not isinstance(criteria, Iterable):
            raise TypeError(f"criteria must be a list of names or a count, got {criteria!r}.")
        criteria = listed(criteria, MAX_STORED_COEFFICIENTS, "criteria")
        self.names: tuple[Hashable, ...] = tuple(
            name.item() if isinstance(name, np.generic) else name for name in criteria
        )
        if not self.names:
            raise ValueError("criteria is empty: at least one is needed.")
        refuse_duplicates(self.names, "criteria")
        self._positions = {name: position for position, name in enumerate(self.names)}

    def __len__(self) -> int:
        return len(self.names)

    def flipping(self, positions: Iterable[int]) -> "Criteria":
        marked = copy.copy(self)
        marked.reversed = frozenset(positions)
        return marked

    def marks(self) -> list[str]:
        """What follows each name where it is shown."""
        return [" (reversed)" * (position in self.reversed) for position in range(len(self))]

    def position(self, name: object) -> int:
        if not self._has(name):
            raise UnknownNameError(
                f"Unknown criterion {name!r}. The criteria are {listing(self.names)}."
            )
        return self._positions[name]

    def subset(self, key: Any) -> list[int]:
        """Ascending positions, from one name or a collection of names."""
        if self._has(key) or not is_collection(key):
            return [self.position(key)]
        names = list(key)
        if len(names) == 1:
            return self.subset(names[0])
        positions = sorted(self.position(name) for name in names)
        refuse_duplicates([self.names[position] for position in positions], "criteria in a subset")
        return positions

    def _has(self, name: object) -> bool:
        try:
            return not isinstance(name, bool | np.bool_) and name in self._positions
        except TypeError:  # unhashable
            return False

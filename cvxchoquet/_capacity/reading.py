"""Validation of the vectors and mappings that users pass to the constructors of `Capacity`.

In every function, `what` is the name of the argument, for error messages.
"""

import sys
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sized
from numbers import Integral
from typing import Any, TypeAlias, cast

import numpy as np

from cvxchoquet._capacity.basis import Basis, basis_for, resolve_k
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.lattice import masks_in
from cvxchoquet._capacity.limits import MAX_STORED_COEFFICIENTS, check_stored, count_subsets
from cvxchoquet._errors import TooLargeError, warn
from cvxchoquet._input.arguments import (
    check_choice,
    check_count,
    is_collection,
    listing,
    refuse_duplicates,
)
from cvxchoquet._input.frames import index_of, is_frame, is_missing
from cvxchoquet._input.names import by_name
from cvxchoquet._input.tables import read_rows, read_vector
from cvxchoquet._input.types import Floats, Order, Table

# A `criteria` argument: a count, the names, or None to infer them.
Names: TypeAlias = int | Iterable[Hashable] | None
# What a `Capacity` is built from: the criteria, a basis and the coefficients.
Parts: TypeAlias = tuple[Criteria, Basis, Floats]


class _Default(str):
    """A default argument that equals a plain string, but can be told from it by identity."""


# The default `order` of `Capacity.from_moebius`, which warns if a vector's order is ambiguous.
ASSUMED_ORDER = cast(Order, _Default("cardinality"))


def criteria_within(
    criteria: int | Iterable[Hashable], k: int | None, check: Callable[[int, int], None]
) -> Criteria:
    """The criteria, after ``check(d, k)`` has accepted their number.

    The check comes first, so that a huge count or range is rejected without being listed.
    """
    counted = criteria[: sys.maxsize] if isinstance(criteria, range) else criteria  # len overflows
    count = len(counted) if isinstance(counted, Sized) else counted
    if isinstance(count, Integral) and int(count) > 0:
        check(int(count), resolve_k(k, int(count)))
    return Criteria(criteria)


def stored_basis(d: int, k: int | None) -> Basis:
    """`basis_for`, after checking the size limit on a `Capacity`."""
    k = resolve_k(k, d)
    check_stored(d, k)
    return basis_for(d, k)


def read_values(values: Table, order: Order | None, names: Names) -> Parts:
    """Read the arguments of `Capacity.from_values`."""
    mapping = _by_subset(values, names, "values")
    if mapping is not None:
        criteria, entries = _read_mapping(mapping, names, "values")
        basis = stored_basis(len(criteria), None)
        binary = np.full(basis.size + 1, np.nan)
        for subset, value in entries.items():
            binary[sum(1 << position for position in subset)] = value
        absent = 1 + np.flatnonzero(np.isnan(binary[1:]))
        if absent.size:
            first = tuple(name for i, name in enumerate(criteria.names) if absent[0] >> i & 1)
            raise ValueError(f"values is missing {absent.size} subset(s), such as {first!r}.")
        return criteria, basis, binary[1:]
    if order is None:
        raise TypeError('A vector of values needs order="binary" or order="cardinality".')
    criteria, binary = _read_lattice(read_vector(values, "values"), order, names, "values")
    return criteria, stored_basis(len(criteria), None), binary[1:]


def read_masses(masses: Table, names: Names, k: int | None, order: Order) -> Parts:
    """Read the arguments of `Capacity.from_moebius`."""
    check_choice(order, "order", ("binary", "cardinality"))
    mapping = _by_subset(masses, names, "masses")
    if mapping is not None:
        criteria, entries = _read_mapping(mapping, names, "masses")
        largest = max(map(len, entries), default=1)
        basis = stored_basis(len(criteria), largest if k is None else k)
        if largest > basis.k:
            raise ValueError(f"masses holds a subset of {largest} criteria, but k={k}.")
        vector = np.zeros(basis.size)
        for subset, mass in entries.items():
            vector[basis.subsets.index(np.array(subset))] = mass
        return criteria, basis, basis.from_masses(vector)
    vector = read_vector(masses, "masses")
    if order == "binary" or (names is None and k is None):
        criteria, binary = _read_lattice(vector, order, names, "masses")
        basis = stored_basis(len(criteria), k)
        kept = binary[basis.subsets.masks]
        if np.count_nonzero(kept) != np.count_nonzero(binary):
            raise ValueError(f"masses is not zero on the subsets of more than k={k} criteria.")
    else:
        criteria, basis = _match_length(vector.size, names, k)
        kept = _without_empty_set(vector, basis.size, "masses")
    if order is ASSUMED_ORDER and basis.k == basis.d > 2:  # up to two criteria, the orders agree
        warn(
            "masses covers all subsets, so it could be in either order, and cardinality order "
            'was assumed. Pass order="cardinality" or order="binary".'
        )
    return criteria, basis, basis.from_masses(kept)


def read_per_criterion(numbers: Table, names: Names, what: str) -> tuple[Criteria, Floats]:
    """Read one number for each criterion, given as a vector or by name."""
    named = by_name(numbers)
    if named is not None and is_frame(numbers) and len(numbers) != 1:
        raise ValueError(f"{what} must be one row or a Series, got a frame of {len(numbers)} rows.")
    entries = read_vector(numbers, what) if named is None else named
    criteria = Criteria((list(named or ()) or len(entries)) if names is None else names)
    if len(entries) != len(criteria):
        raise ValueError(f"{what} has {len(entries)} entries for {len(criteria)} criteria.")
    vector = read_rows(entries if named is None else numbers, criteria.names, what).flatten()
    return criteria, read_vector(vector, what, len(criteria))


def _by_subset(numbers: Table, names: Names, what: str) -> Mapping[Any, Any] | None:
    """The numbers as a mapping from subsets, or None if they are to be read by position.

    They are read by position if they have no labels, or only ascending integers as labels.
    """
    if isinstance(numbers, Mapping):
        return numbers
    index = index_of(numbers)
    if index is None:
        named = None if is_frame(numbers) else by_name(numbers)
    else:
        named = dict(zip(index, read_vector(numbers, what), strict=True))
        refuse_duplicates(index, "subsets")
    keys: list[Any] = list(named or ())
    if named is None or (all(isinstance(key, Integral) for key in keys) and keys == sorted(keys)):
        return None
    are_criteria = isinstance(names, Collection) and set(keys) <= set(names)
    if not (are_criteria or any(map(is_collection, keys))):
        raise ValueError(
            f"{what} has the labels {listing(keys, 5)}, which are not tuples of criteria. "
            "Pass a dict to match them by name, or an array to go by position."
        )
    # A MultiIndex pads the shorter subsets with NaN.
    return {
        tuple(name for name in key if not is_missing(name)) if isinstance(key, tuple) else key: x
        for key, x in named.items()
    }


def _read_lattice(vector: Floats, order: Order, names: Names, what: str) -> tuple[Criteria, Floats]:
    """The criteria, and all 2^d numbers in binary order. The empty set's entry is optional."""
    d = (vector.size + 1).bit_length() - 1
    if d == 0 or vector.size not in (2**d, 2**d - 1):
        raise ValueError(
            f"{what} has length {vector.size}, which is no lattice size: "
            "d criteria need 2^d or 2^d - 1 numbers."
        )
    criteria = Criteria(d if names is None else names)
    if len(criteria) != d:
        raise ValueError(
            f"{what} has length {vector.size}, which fits {d} criteria, not {len(criteria)}."
        )
    check_stored(d, d)
    binary = np.zeros(2**d)
    binary[masks_in(order, d)[1:]] = _without_empty_set(vector, 2**d - 1, what)
    return criteria, binary


def _match_length(length: int, names: Names, k: int | None) -> tuple[Criteria, Basis]:
    """Infer whichever of d and k was not given from the number of masses."""
    if length > MAX_STORED_COEFFICIENTS + 1:
        raise TooLargeError(
            f"masses has {length:,} entries; the limit is {MAX_STORED_COEFFICIENTS:,}."
        )
    criteria = None if names is None else Criteria(names)
    counts = range(1, length + 1) if criteria is None else [len(criteria)]
    orders = range(1, length.bit_length() + 1) if k is None else [check_count(k, "k")]
    for empty_set in (0, 1):
        for d in counts:
            for order in orders:
                if count_subsets(d, order) == length - empty_set:
                    return criteria or Criteria(d), stored_basis(d, order)
    given = f"k={k}" if criteria is None else f"{len(criteria)} criteria and k={k}"
    raise ValueError(
        f"masses has length {length}, which does not fit {given}: "
        "it needs one number for each non-empty subset of at most k criteria."
    )


def _without_empty_set(vector: Floats, size: int, what: str) -> Floats:
    """The last `size` entries. An entry before them is the empty set's, and must be 0."""
    if vector.size > size and vector[0] != 0:
        raise ValueError(f"{what} must start with 0 for the empty set, got {vector[0]}.")
    return vector[vector.size - size :]


def _read_mapping(
    mapping: Mapping[Any, Any], names: Names, what: str
) -> tuple[Criteria, dict[tuple[int, ...], float]]:
    """The criteria, and the numbers keyed by ascending positions, without the empty set."""
    criteria = Criteria(_names_in(mapping) if names is None else names)
    subsets = [tuple(criteria.subset(key)) for key in mapping]
    refuse_duplicates((tuple(criteria.names[i] for i in subset) for subset in subsets), "subsets")
    entries = dict(zip(subsets, read_vector(list(mapping.values()), what).tolist(), strict=True))
    if entries.pop((), 0) != 0:
        raise ValueError(f"{what} must be 0 for the empty set.")
    return criteria, entries


def _names_in(keys: Iterable[Any]) -> list[Hashable]:
    """The names that occur in the keys: sorted if all are integers, else as they first appear."""
    names: dict[Any, None] = {}
    for key in keys:
        members = sorted(key, key=repr) if isinstance(key, frozenset) else key
        names |= dict.fromkeys(members if is_collection(members) else [members])
    return sorted(names) if all(isinstance(name, Integral) for name in names) else list(names)

"""Validation of the additive estimators' parameters against the columns of X."""

from collections.abc import Hashable, Sequence, Set
from itertools import accumulate, combinations, filterfalse
from numbers import Real
from typing import Any

from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.k_ary import MAX_AXES
from cvxchoquet._capacity.limits import (
    MAX_ADDITIVE_FEATURES,
    MAX_COVARIATE_EFFECTS,
    MAX_LEVELS,
    MAX_LISTED_TABLES,
    MAX_TABLE_POINTS,
    MAX_TOTAL_LEVELS,
    bounded_list,
)
from cvxchoquet._errors import TooLargeError, UnknownNameError
from cvxchoquet._estimators.additive.features import Feature
from cvxchoquet._estimators.additive.terms import Key, TensorModes
from cvxchoquet._estimators.parameters import is_auto
from cvxchoquet._input.arguments import is_collection, listing, refuse_duplicates
from cvxchoquet._input.names import by_name
from cvxchoquet._input.table_schema import Schema


def check_columns(schema: Schema) -> None:
    if len(schema.names) > MAX_ADDITIVE_FEATURES:
        raise TooLargeError(
            f"X has {len(schema.names):,} features; the limit is {MAX_ADDITIVE_FEATURES:,}."
        )
    sizes = {name: len(levels) - (None in levels[-1:]) for name, levels in schema.levels.items()}
    if max(sizes.values(), default=0) > MAX_LEVELS or sum(sizes.values()) > MAX_TOTAL_LEVELS:
        largest = max(sizes, key=sizes.__getitem__)
        raise TooLargeError(
            f"X has {sum(sizes.values()):,} levels, {sizes[largest]:,} of them in {largest!r}; the "
            f"limits are {MAX_TOTAL_LEVELS:,} in all, and {MAX_LEVELS:,} in one column. Merge rare "
            "levels."
        )


def many_levels(schema: Schema) -> dict[int, int]:
    """By position, the numbers of levels of the columns that do not fit into a dense Hessian."""
    sizes = {schema.names.index(name): len(levels) for name, levels in schema.levels.items()}
    ascending = sorted(sizes, key=sizes.__getitem__)
    totals = accumulate(map(sizes.__getitem__, ascending))
    pairs = zip(ascending, totals, strict=True)
    return {i: sizes[i] for i, total in pairs if total > MAX_COVARIATE_EFFECTS}


def monotone_signs(monotone: Any, schema: Schema) -> dict[int, int]:
    """The sign, 1 or -1, of each monotone feature, by its position."""
    names, named = schema.names, by_name(monotone)
    if named is None and is_collection(monotone):
        signs = list(monotone)
        if len(signs) != len(names) or not all(map(_is_sign, signs)):
            raise ValueError(
                f"monotone must give signs by name, as in {{{names[0]!r}: 1}}, one sign for all, "
                f"or a sign for each of the {len(names)} columns; got {listing(signs, 8)}."
            )
        named = dict(zip(names, signs, strict=True))
    elif named is None:
        if not (monotone is None or _is_sign(monotone)):
            raise ValueError(f"monotone must be 1, -1, None or signs by name, got {monotone!r}.")
        named = dict.fromkeys(schema.numeric, monotone or 0)
    found = {}
    for name, sign in named.items():
        position = _position(name, schema, "monotone")
        if not _is_sign(sign):
            raise ValueError(f"monotone must be 1, -1 or 0 for {name!r}, got {sign!r}.")
        if sign and schema.levels.get(name, [None]) != [None]:
            raise ValueError(
                f"monotone names {name!r}, but its levels {listing(schema.levels[name], 5)} have "
                "no order. Make the column an ordered categorical."
            )
        if sign and name not in schema.levels:
            found[position] = int(sign)
    return dict(sorted(found.items()))


def listed_interactions(
    interactions: Any, k: int | None, schema: Schema
) -> tuple[list[tuple[int, ...]], bool]:
    """The positions in each listed interaction and its subsets, and whether to search for more."""
    if is_auto(interactions):
        return [], True
    example = f"[{tuple(schema.names[:2])!r}]"
    message = (
        f"interactions must be 'auto' or a list of tuples of names, such as {example}, which may "
        "also hold 'auto'; got"
    )
    if not is_collection(interactions) or iter(interactions) is interactions:
        raise ValueError(f"{message} {interactions!r}.")
    subsets, entries = set(), bounded_list(interactions, MAX_LISTED_TABLES, "interactions")
    for entry in filterfalse(is_auto, entries):
        if not is_collection(entry):
            raise ValueError(f"{message} the entry {entry!r}.")
        positions = sorted(_position(name, schema, "interactions") for name in entry)
        refuse_duplicates(entry, f"names in the interaction {entry!r}")
        if k is not None and len(positions) > k:
            raise ValueError(f"interactions lists {entry!r}, which is larger than k={k}. Raise k.")
        if len(positions) > MAX_AXES:
            raise TooLargeError(
                f"interactions lists {entry!r}; the limit is {MAX_AXES} features in a table."
            )
        sizes = range(2, len(positions) + 1)
        subsets |= {part for size in sizes for part in combinations(positions, size)}
    listed = bounded_list(subsets, MAX_LISTED_TABLES, "interactions, with their subsets,")
    return sorted(listed), any(map(is_auto, entries))


def check_listed(
    listed: Sequence[tuple[int, ...]], excluded: Set[int], limit: int | None, schema: Schema
) -> None:
    """Refuse listed interactions that contradict `no_interactions` or `max_interactions`."""
    if both := sorted(excluded & {position for subset in listed for position in subset}):
        names = listing(schema.names[position] for position in both)
        raise ValueError(f"interactions and no_interactions both name {names}.")
    if limit is not None and len(listed) > limit:
        raise ValueError(
            f"max_interactions is {limit}, but interactions lists {len(listed)}, counting the "
            "subsets of its entries."
        )


def named_positions(names: Any, schema: Schema, parameter: str) -> set[int]:
    """The positions of the columns in a parameter that is a list of names, or None."""
    if names is None:
        return set()
    if not is_collection(names) or iter(names) is names:
        raise ValueError(
            f"{parameter} must be a list of names, such as [{schema.names[0]!r}]; got {names!r}."
        )
    return {_position(name, schema, parameter) for name in names}


def extrapolated_positions(extrapolate: Any, schema: Schema) -> set[int]:
    """The positions of the features whose linear terms continue beyond the training range."""
    positions = named_positions(extrapolate, schema, "extrapolate")
    for name in (schema.names[position] for position in positions):
        if schema.levels.get(name, [None]) != [None]:
            raise ValueError(f"extrapolate names {name!r}, but its levels have no order.")
    return positions


def check_table(key: Key, features: Sequence[Feature], schema: Schema) -> None:
    for position in many_levels(schema).keys() & key.features:
        raise TooLargeError(
            f"{schema.names[position]!r} has too many levels for an interaction; the limit is "
            f"{MAX_COVARIATE_EFFECTS:,} in all columns that interact. Add a coarser column."
        )
    if (points := TensorModes(key, features).grid_points) > MAX_TABLE_POINTS:
        raise TooLargeError(
            f"The table of {listing(schema.names[i] for i in key.features)} would have {points:,} "
            f"values; the limit is {MAX_TABLE_POINTS:,}. Merge rare levels."
        )


def _position(name: Hashable, schema: Schema, parameter: str) -> int:
    try:
        return Criteria(schema.names).position(name)
    except UnknownNameError:
        raise UnknownNameError(
            f"{parameter} names {name!r}, but X has the columns {listing(schema.names)}."
        ) from None


def _is_sign(sign: Any) -> bool:
    return isinstance(sign, Real) and not isinstance(sign, bool) and sign in (1, 0, -1)

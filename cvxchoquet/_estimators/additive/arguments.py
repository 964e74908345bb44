"""Validation of the additive estimators' parameters against the columns of X."""

from collections.abc import Hashable, Sequence, Set
from itertools import accumulate, combinations, filterfalse
from numbers import Real
from typing import Any

import numpy as np

from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.k_ary import MAX_AXES
from cvxchoquet._capacity.limits import (
    MAX_ADDITIVE_FEATURES,
    MAX_CLASS_FEATURES,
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
from cvxchoquet._fitted.links import ClassLink, Link, Softmax
from cvxchoquet._input.arguments import is_collection, listing, refuse_duplicates
from cvxchoquet._input.names import by_name
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Ints


def check_columns(schema: Schema, outputs: int) -> None:
    if len(schema.names) > (limit := min(MAX_ADDITIVE_FEATURES, MAX_CLASS_FEATURES // outputs)):
        classes = f" for {outputs} classes" if limit < MAX_ADDITIVE_FEATURES else ""
        raise TooLargeError(
            f"X has {len(schema.names):,} features; the limit{classes} is {limit:,}."
        )
    sizes = {name: len(levels) - (None in levels[-1:]) for name, levels in schema.levels.items()}
    if max(sizes.values(), default=0) > MAX_LEVELS or sum(sizes.values()) > MAX_TOTAL_LEVELS:
        largest = max(sizes, key=sizes.__getitem__)
        raise TooLargeError(
            f"X has {sum(sizes.values()):,} levels, {sizes[largest]:,} of them in {largest!r}; the "
            f"limits are {MAX_TOTAL_LEVELS:,} in all, and {MAX_LEVELS:,} in one column. Merge rare "
            "levels."
        )


def many_levels(schema: Schema, outputs: int) -> dict[int, int]:
    """By position, the numbers of levels of the columns that do not fit into a dense Hessian."""
    sizes = {schema.names.index(name): len(levels) for name, levels in schema.levels.items()}
    ascending = sorted(sizes, key=sizes.__getitem__)
    totals = accumulate(map(sizes.__getitem__, ascending))
    pairs = zip(ascending, totals, strict=True)
    return {i: sizes[i] for i, total in pairs if total * outputs > MAX_COVARIATE_EFFECTS}


def monotone_signs(monotone: Any, schema: Schema, link: Link) -> Ints:
    """1, -1 or 0, as an array of outputs by columns."""
    names, named = schema.names, by_name(monotone)
    if named is None and is_collection(monotone):
        signs = list(monotone)
        if len(signs) != len(names) or not all(map(_is_sign, signs)):
            raise ValueError(
                f"monotone must give signs by name, as in {{{names[0]!r}: 1}}, one sign for all, "
                f"or a sign for each of the {len(names)} columns; got {listing(signs, 8)}."
            )
        named = {name: sign for name, sign in zip(names, signs, strict=True) if sign}
    elif named is None:
        if not (monotone is None or _is_sign(monotone)):
            raise ValueError(f"monotone must be 1, -1, None or signs by name, got {monotone!r}.")
        features = (c.name for c in schema.columns if c.kind != "levels" and c.role == "feature")
        named = dict.fromkeys(features, monotone or 0)
    found = np.zeros((len(link.contrasts), len(names)), np.int64)
    for name, item in named.items():
        position = _position(name, schema, "monotone")
        for output, sign in _signs_by_output(name, item, link).items():
            if schema.levels.get(name, [None]) != [None]:
                raise ValueError(
                    f"monotone names {name!r}, but its levels {listing(schema.levels[name], 5)} "
                    "have no order. Make the column an ordered categorical."
                )
            found[output, position] = sign * (name not in schema.levels)
    return found


def _signs_by_output(name: Hashable, item: Any, link: Link) -> dict[int, int]:
    """The non-zero signs of one feature, from a sign or from a dict of signs by class."""
    by_class = by_name(item) if isinstance(link, ClassLink) else None
    for sign in [item] if by_class is None else by_class.values():
        if not _is_sign(sign):
            raise ValueError(f"monotone must be 1, -1 or 0 for {name!r}, got {sign!r}.")
    if by_class is None and isinstance(link, Softmax) and item:
        raise ValueError(
            "The classes have no order, so monotone must say whose probability rises or falls, "
            f"as in {{{name!r}: {{{link.labels[0]!r}: 1}}}}."
        )
    if by_class is None:
        return {0: int(item)} if item else {}
    assert isinstance(link, ClassLink)
    present = [link.labels[i] for i in link.grades.tolist()]
    if unknown := [label for label in by_class if label not in link.labels]:
        raise UnknownNameError(
            f"monotone names the class {listing(unknown)}, but y has {listing(link.labels)}."
        )
    signs = {present.index(c): int(s) for c, s in by_class.items() if s and c in present}
    if isinstance(link, Softmax):
        if abs(sum(signs.values())) == len(present):
            raise ValueError(
                f"monotone gives all classes the same sign for {name!r}, but their probabilities "
                "sum to 1. Name only the classes that you know about."
            )
        return signs
    implied = {sign if grade else -sign for grade, sign in signs.items()}
    if len(implied) > 1 or signs.keys() - {0, len(present) - 1}:
        raise ValueError(
            f"With two classes or with grades, one logit sets all probabilities. Give {name!r} a "
            "single sign in monotone."
        )
    return dict(enumerate(implied))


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


def check_table(key: Key, features: Sequence[Feature], schema: Schema, outputs: int) -> None:
    for position in many_levels(schema, outputs).keys() & key.features:
        raise TooLargeError(
            f"{schema.names[position]!r} has too many levels for an interaction; the limit is "
            f"{MAX_COVARIATE_EFFECTS // outputs:,} in all that interact. Add a coarser column."
        )
    if (points := TensorModes(key, features).grid_points) > MAX_TABLE_POINTS:
        raise TooLargeError(
            f"The table of {listing(schema.names[i] for i in key.features)} would have {points:,} "
            f"values; the limit is {MAX_TABLE_POINTS:,}. Merge rare levels."
        )


def _position(name: Hashable, schema: Schema, parameter: str) -> int:
    features = [column.name for column in schema.columns if column.role == "feature"]
    if name in schema.input_names and name not in features:
        raise ValueError(f"{parameter} names {name!r}, which is the exposure or the offset.")
    try:
        return Criteria(schema.names).position(name)
    except UnknownNameError:
        raise UnknownNameError(
            f"{parameter} names {name!r}, but X has the columns {listing(schema.names)}."
        ) from None


def _is_sign(sign: Any) -> bool:
    return isinstance(sign, Real) and not isinstance(sign, bool) and sign in (1, 0, -1)

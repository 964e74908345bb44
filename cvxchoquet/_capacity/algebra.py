"""Linear operations that give a capacity again. Each serves numbers and variables alike."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.basis import Basis, basis_for, basis_on
from cvxchoquet._capacity.coordinates import Coordinates
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.operators import ComponentValues, Values
from cvxchoquet._input.arguments import listing, refuse_duplicates
from cvxchoquet._input.names import Names, match_names
from cvxchoquet._input.types import Ints

Stored = TypeVar("Stored", bound=Coordinates)


def summed(first: Stored, second: Coordinates) -> Stored:
    """The sum, on the subsets of both and in the first one's order of criteria.

    If only one of them has variables, it must be the first.
    """
    second = aligned(second, first.criteria, "The other capacity")
    basis = _union(first.basis, second.basis)
    criteria = first.criteria.with_reversed(first.criteria.reversed | second.criteria.reversed)
    return replace(_embedded(first, basis), criteria=criteria).plus(_embedded(second, basis))


def aligned(own: Stored, criteria: Criteria, what: str) -> Stored:
    """The same capacity with its criteria in the order of `criteria`. `what` names it in errors."""
    given, wanted, d = own.criteria.names, criteria.names, len(criteria)
    if given == wanted:
        return own
    names = matching_names(given, wanted, what)
    order = [own.criteria.position(name) for name in names]
    marked = criteria.with_reversed(i for i in range(d) if order[i] in own.criteria.reversed)
    if names == given:
        return replace(own, criteria=marked)
    if own.basis.k < d:
        return replace(grouped(own, {name: [name] for name in names}), criteria=marked)
    masks = np.zeros(1, dtype=np.int64)
    for position in order:
        masks = np.concatenate([masks, masks | 1 << position])
    return replace(own, criteria=marked, coefficients=_values(own, masks[1:]))


def matching_names(given: Names, wanted: Names, what: str) -> Names:
    """For each wanted criterion, the given one that matches it. Unnamed ones match by position."""
    with suppress(ValueError):
        if len(given) == len(wanted):
            return match_names(given, wanted, what, allow_default_index=True)
    raise ValueError(f"{what} has the criteria {listing(given)}, not {listing(wanted)}.")


def conjugate(own: Stored) -> Stored:
    """``mu(N) - mu(N - S)``, whose masses are ``(-1)^(|S| + 1) sum_{T >= S} m(T)``."""
    basis = own.basis
    if basis.k == basis.d:
        complements = np.arange(basis.size)[::-1]
        return replace(own, coefficients=own.total() - _values(own, complements))
    signs = sp.diags_array((-1.0) ** (basis.subsets.sizes + 1))
    return replace(
        own, coefficients=own.of_masses([signs @ basis.subsets.inclusion()], (basis.size,))
    )


def decisive_values(own: Coordinates) -> Any:
    """Values of some subsets, which are non-negative only if the values of all subsets are."""
    if own.basis.k in (1, own.basis.d):
        return own.coefficients
    operator = ComponentValues(own.basis)
    return own.apply(operator, (operator.rows,))


def grouped(own: Stored, groups: Any) -> Stored:
    """The capacity on a partition of the criteria, in which each group is one criterion.

    The mass of a subset S is added to the mass of the set of all groups that intersect S.
    """
    group_of, subsets = group_indices(own.criteria, groups), own.basis.subsets
    if subsets.is_complete:
        basis = basis_for(len(groups), min(subsets.k, len(groups)))
    else:
        images = {tuple(sorted(set(group_of[list(subset)].tolist()))) for subset in subsets}
        basis = basis_on(len(groups), [image for image in images if len(image) > 1])
    targets = []
    for members in subsets.members.values():
        reached = np.sort(group_of[members], axis=1)
        is_new = np.diff(reached, axis=1, prepend=-1) > 0
        sizes, indices = is_new.sum(axis=1), np.empty(len(members), np.int64)
        for size in np.unique(sizes).tolist():
            rows = sizes == size
            indices[rows] = basis.subsets.index(reached[rows][is_new[rows]].reshape(-1, size))
        targets.append(indices)
    entries = np.ones(own.basis.size), (np.concatenate(targets), np.arange(own.basis.size))
    matrix = sp.csr_array(entries, shape=(basis.size, own.basis.size))
    if basis.k == basis.d:  # its coefficients are values, in binary order
        matrix = (basis.subsets.inclusion().T @ matrix).tocsr()[np.argsort(basis.subsets.masks)]
    coefficients = own.of_masses([matrix], (basis.size,))
    return replace(own, criteria=Criteria(list(groups)), basis=basis, coefficients=coefficients)


def group_indices(criteria: Criteria, groups: Any) -> Ints:
    """For each criterion, the index of its group. It checks that the groups form a partition."""
    if not isinstance(groups, Mapping):
        raise TypeError(
            'groups must map names to criteria, as in {"cost": ["price", "fuel"], ...}; '
            f"got {type(groups).__name__}."
        )
    members = [criteria.subset(group) for group in groups.values()]
    if empty := [name for name, group in zip(groups, members, strict=True) if not group]:
        raise ValueError(f"The group {listing(empty)} is empty.")
    refuse_duplicates((criteria.names[i] for group in members for i in group), "criteria in groups")
    group_of = np.full(len(criteria), -1)
    for index, group in enumerate(members):
        group_of[group] = index
    if missing := [criteria.names[i] for i in np.flatnonzero(group_of < 0)]:
        raise ValueError(
            f"No group holds {listing(missing)}. A criterion may be a group of its own."
        )
    return group_of


def _union(first: Basis, second: Basis) -> Basis:
    """The smallest basis that has the subsets of both."""
    for small, large in ((second, first), (first, second)):
        if (small.subsets.places_in(large.subsets) >= 0).all():
            return large
    subsets = {*first.subsets, *second.subsets}
    return basis_on(first.d, [subset for subset in subsets if len(subset) > 1])


def _embedded(own: Stored, basis: Basis) -> Stored:
    """The same capacity in a basis that has all of its subsets."""
    if basis.size == own.basis.size:
        return own
    if basis.k == basis.d:
        values = _values(own, np.arange(1, basis.size + 1))
        return replace(own, basis=basis, coefficients=values)
    places = own.basis.subsets.places_in(basis.subsets)
    selection = sp.eye_array(basis.size, format="csc")[:, places]
    return replace(own, basis=basis, coefficients=own.of_masses([selection], (basis.size,)))


def _values(own: Coordinates, masks: Ints) -> Any:
    return own.apply(Values(own.basis, masks), masks.shape)

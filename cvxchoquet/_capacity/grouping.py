"""The set function of groups of criteria."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.basis import basis_for, basis_on
from cvxchoquet._capacity.coordinates import Coordinates
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._input.arguments import listing, refuse_duplicates
from cvxchoquet._input.types import Ints

Stored = TypeVar("Stored", bound=Coordinates)


def grouped(own: Stored, groups: Any) -> Stored:
    """Each mass goes to the set of the groups that its subset reaches into."""
    owners, subsets = owners_of(own.criteria, groups), own.basis.subsets
    if subsets.is_complete:
        basis = basis_for(len(groups), min(subsets.k, len(groups)))
    else:
        images = {tuple(sorted(set(owners[list(subset)].tolist()))) for subset in subsets}
        basis = basis_on(len(groups), [image for image in images if len(image) > 1])
    targets = []
    for members in subsets.members.values():
        reached = np.sort(owners[members], axis=1)
        is_new = np.diff(reached, axis=1, prepend=-1) > 0
        sizes, places = is_new.sum(axis=1), np.empty(len(members), np.int64)
        for size in np.unique(sizes).tolist():
            rows = sizes == size
            places[rows] = basis.subsets.index(reached[rows][is_new[rows]].reshape(-1, size))
        targets.append(places)
    entries = np.ones(own.basis.size), (np.concatenate(targets), np.arange(own.basis.size))
    matrix = sp.csr_array(entries, shape=(basis.size, own.basis.size))
    if basis.k == basis.d:  # its coefficients are values, in binary order
        matrix = (basis.subsets.inclusion().T @ matrix).tocsr()[np.argsort(basis.subsets.masks)]
    coefficients = own.of_masses([matrix], (basis.size,))
    return replace(own, criteria=Criteria(list(groups)), basis=basis, coefficients=coefficients)


def owners_of(criteria: Criteria, groups: Any) -> Ints:
    """The place of each criterion's group."""
    if not isinstance(groups, Mapping):
        raise TypeError(
            'groups must map names to criteria, as in {"cost": ["price", "fuel"], ...}; '
            f"got {type(groups).__name__}."
        )
    members = [criteria.subset(group) for group in groups.values()]
    if empty := [name for name, group in zip(groups, members, strict=True) if not group]:
        raise ValueError(f"The group {listing(empty)} is empty.")
    refuse_duplicates((criteria.names[i] for group in members for i in group), "criteria in groups")
    owners = np.full(len(criteria), -1)
    for place, group in enumerate(members):
        owners[group] = place
    if left := [criteria.names[i] for i in np.flatnonzero(owners < 0)]:
        raise ValueError(f"No group holds {listing(left)}. A criterion may be a group of its own.")
    return owners

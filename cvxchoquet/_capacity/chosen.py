"""From a user's list of subsets, or k, to the basis of a capacity that is to be learned."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

from cvxchoquet._capacity.basis import Basis, basis_for, basis_on, resolve_k
from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.limits import (
    MAX_LEARNED_COEFFICIENTS,
    MAX_LEARNED_PAIRWISE_COEFFICIENTS,
    check_learned,
    listed,
)
from cvxchoquet._errors import TooLargeError, UnknownNameError
from cvxchoquet._input.arguments import is_collection, refuse_duplicates


def learned_basis(d: int, k: int | None, copies: int = 1) -> Basis:
    """That of all subsets up to size k."""
    check_learned(d, resolve_k(k, d), copies)
    return basis_for(d, resolve_k(k, d))


def chosen_basis(criteria: Criteria, subsets: Any, what: str) -> Basis:
    """That of the singletons, these subsets of names, and their subsets."""
    refusal = f"{what} must be a list of tuples of criteria, such as [{criteria.names[:2]!r}]; got"
    if not is_collection(subsets) or iter(subsets) is subsets:  # one fit would spend an iterator
        raise ValueError(f"{refusal} {subsets!r}.")
    chosen = []
    for subset in listed(subsets, MAX_LEARNED_PAIRWISE_COEFFICIENTS, what):
        if not is_collection(subset) or iter(subset) is subset:
            raise ValueError(f"{refusal} the entry {subset!r}.")
        try:
            chosen.append(sorted(map(criteria.position, subset)))
        except UnknownNameError as error:
            raise UnknownNameError(f"{what} lists {subset!r}. {error.args[0]}") from None
        refuse_duplicates(subset, f"criteria in {subset!r} of {what}")
    return basis_with_parts(len(criteria), chosen)


def basis_with_parts(d: int, chosen: Iterable[Iterable[int]]) -> Basis:
    """Each subset is given by ascending positions. The limit is checked as the family grows."""
    waiting, family = [tuple(subset) for subset in chosen], set()
    k = max(map(len, waiting), default=1)
    while waiting:
        subset = waiting.pop()
        if len(subset) > 1 and subset not in family:
            family.add(subset)
            # One large subset is refused before any of its parts is listed.
            _check_count(max(d + len(family), 2 ** len(subset) - 1), k, copies=1)
            waiting += combinations(subset, len(subset) - 1)
    _check_count(d + len(family), k, copies=1)
    return basis_on(d, family)


def check_copies(basis: Basis, copies: int) -> None:
    """The limit on a model with so many levels."""
    if basis.subsets.is_complete:
        check_learned(basis.d, basis.k, copies)
    else:
        _check_count(basis.size, basis.k, copies)


def _check_count(count: int, k: int, copies: int) -> None:
    limit = MAX_LEARNED_PAIRWISE_COEFFICIENTS if k <= 2 else MAX_LEARNED_COEFFICIENTS
    if count * copies > limit:
        each = f" in {copies} levels" if copies > 1 else ""
        advice = f"levels={limit // count} fits." if count <= limit else "Choose fewer or smaller."
        raise TooLargeError(
            f"The chosen subsets, with the singletons and all their parts, have over {limit:,} "
            f"coefficients{each}, which is the limit with k={k}. {advice}"
        )

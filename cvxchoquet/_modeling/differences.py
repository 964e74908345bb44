"""The least differences of an unknown capacity, from the patterns of neighbours alone."""

from collections import defaultdict
from collections.abc import Sequence

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.neighbours import Patterns, clusters_of
from cvxchoquet._errors import TooLargeError
from cvxchoquet._modeling.symbolic import SymbolicCoordinates

# The solver gets all these rows at once. A subset of 11 criteria fits, and takes it minutes.
_MOST_PATTERN_ENTRIES = 2_000_000


def lowest_differences(
    unknown: SymbolicCoordinates,
    order: int,
    sign: int,
    purpose: str,
    places: Sequence[int] | None = None,
) -> cp.Expression:
    """The least of `sign` times the difference, for each subset of this size or those at `places`.

    A neighbour that is linked to no other is in the worst context exactly if its mass has the
    wrong sign. Linked ones take a row for each of their patterns.
    """
    basis, subsets = unknown.basis, unknown.basis.subsets
    masses: cp.Expression = unknown.coefficients
    if basis.k == basis.d:
        masses = unknown.masses_where(subsets.sizes > 0)
    masses = masses if sign > 0 else -masses
    lowest: cp.Expression = masses[subsets.of_size(order)]
    kept = list(range(lowest.size) if places is None else places)
    if basis.k > order:
        clusters = basis.clusters if order == 1 else clusters_of(subsets, order)
        clusters.check_listable(purpose)
        larger, lone = masses[subsets.of_size(order + 1)], clusters.lone
        if clusters.linked:  # a loss that enters no row would leave its variable unbounded
            used = np.unique(lone.indices)
            larger, lone = larger[used] if used.size else larger, lone[:, used]
        if lone.nnz:
            lowest = lowest - cp.Constant(lone) @ cp.neg(larger)
        wanted = set(kept)
        linked = [(owner, patterns) for owner, patterns in clusters.linked if owner in wanted]
        _check_entries(sum(patterns.entries for _, patterns in linked), purpose)
        for losses in _worst_losses(masses, linked, lowest.size):
            lowest = lowest - losses
    return lowest if len(kept) == lowest.size else lowest[kept]


def _worst_losses(
    masses: cp.Expression, linked: list[tuple[int, Patterns]], owners: int
) -> list[cp.Expression]:
    """By owner, the most that its clusters can take: one expression for those of each size."""
    by_size = defaultdict(list)
    for owner, patterns in linked:
        by_size[len(patterns.neighbours)].append((owner, patterns.matrix(masses.size)))
    found = []
    for size, clusters in by_size.items():
        places, rows = zip(*clusters, strict=True)
        sums = cp.reshape(cp.Constant(-sp.vstack(rows, "csr")) @ masses, (len(rows), 2**size), "C")
        adding = sp.csr_array((np.ones(len(rows)), (places, range(len(rows)))), (owners, len(rows)))
        found.append(cp.Constant(adding) @ cp.max(sums, axis=1))
    return found


def _check_entries(entries: int, purpose: str) -> None:
    if entries > _MOST_PATTERN_ENTRIES:
        raise TooLargeError(
            f"{purpose} on these subsets needs a matrix of {entries:,} entries, as n linked "
            f"neighbours of a criterion take 2^n rows; the limit is {_MOST_PATTERN_ENTRIES:,}. "
            "Choose smaller subsets, or fewer that overlap."
        )

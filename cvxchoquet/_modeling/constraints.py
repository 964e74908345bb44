"""Constraints that make a capacity monotone, or restrict it to a family such as the submodular.

Each public function returns a list of CVXPY constraints. `_capacity` defines the notation, and
`_capacity.neighbours` explains how differences are bounded without listing all 2^d subsets.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations
from math import comb

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.lattice import contexts
from cvxchoquet._capacity.limits import check_entries, check_lattice
from cvxchoquet._capacity.neighbours import Patterns, clusters_of
from cvxchoquet._capacity.operators import Gains
from cvxchoquet._cvxpy.trees import hinted
from cvxchoquet._errors import TooLargeError
from cvxchoquet._input.arguments import check_count, check_non_negative, refuse_duplicates
from cvxchoquet._input.types import Bools, Matrix
from cvxchoquet._modeling.hints import Monotonicity
from cvxchoquet._modeling.variable import (
    CapacityVariable,
    SymbolicCoordinates,
    check_variable,
    symbolic_coordinates,
)

# The most non-zeros in the rows for the patterns of linked neighbours, which the solver gets all at
# once. One chosen subset of 11 criteria is within this limit, and takes minutes to solve.
_MAX_PATTERN_ENTRIES = 2_000_000
# The most criteria in `k_maxitive`. With more, its mixed-integer program takes hours.
_MAX_MAXITIVE_CRITERIA = 8


def monotone(
    mu: CapacityVariable, criteria: Iterable[Hashable] | None = None
) -> list[cp.Constraint]:
    """Adding a criterion never lowers a subset's value, so the integral rises with each input.

    The formula is ``mu(S + i) >= mu(S)``, for every criterion i and subset S.
    For k <= 2 this takes d conditions, and otherwise one for each edge of the lattice.
    On chosen subsets, S ranges only over the criteria that share a subset with i.

    Parameters
    ----------
    mu : CapacityVariable
    criteria : list of names, optional
        Constrain only these criteria i. The integral may then decrease in the other inputs.

    Returns
    -------
    list of cvxpy.Constraint
    """
    unknown = symbolic_coordinates(mu)
    positions = (
        list(range(unknown.basis.d)) if criteria is None else unknown.criteria.subset(criteria)
    )
    if not positions:
        return []
    if unknown.basis.splits_by_neighbours:
        lowest = _lowest_differences(unknown, 1, 1, "Monotonicity", positions)
    else:
        gains = Gains(unknown.basis, f"Monotonicity with k={mu.k}", "k=2 fits.", positions)
        lowest = unknown.apply(gains, (gains.rows,))
    return [hinted(lowest >= 0, Monotonicity(unknown.coefficients, unknown.basis, positions))]


def symmetric(mu: CapacityVariable) -> list[cp.Constraint]:
    """A subset's value depends on its size alone: the integral is an ordered weighted average.

    The formula is ``mu(S) == mu(T)`` whenever ``|S| == |T|``.

    Parameters
    ----------
    mu : CapacityVariable

    Returns
    -------
    list of cvxpy.Constraint
    """
    unknown = symbolic_coordinates(mu)
    subsets = unknown.basis.subsets
    # Subsets of one size must have equal masses. If the family omits one of them, that mass is 0.
    is_complete = np.array([subsets.has_all(size) for size in subsets.members])[subsets.sizes - 1]
    same_as_next = np.flatnonzero((np.diff(subsets.sizes) == 0) & is_complete[1:])
    identity = sp.eye_array(len(subsets), format="csr")
    rows = [
        identity[same_as_next] - identity[same_as_next + 1],
        identity[np.flatnonzero(~is_complete)],
    ]
    return _equal_to_zero(unknown, sp.vstack(rows, "csr"))


def submodular(mu: CapacityVariable) -> list[cp.Constraint]:
    """A criterion adds less to a larger subset: criteria are substitutes, the integral convex.

    The formula is ``mu(S + i + j) - mu(S + j) <= mu(S + i) - mu(S)``, for i, j outside S.

    Parameters
    ----------
    mu : CapacityVariable

    Returns
    -------
    list of cvxpy.Constraint
    """
    return _second_differences(mu, -1, "Submodularity")


def supermodular(mu: CapacityVariable) -> list[cp.Constraint]:
    """A criterion adds more to a larger subset: criteria are complements, the integral concave.

    The formula is ``mu(S + i + j) - mu(S + j) >= mu(S + i) - mu(S)``, for i, j outside S.

    Parameters
    ----------
    mu : CapacityVariable

    Returns
    -------
    list of cvxpy.Constraint
    """
    return _second_differences(mu, 1, "Supermodularity")


def belief(mu: CapacityVariable) -> list[cp.Constraint]:
    """No Möbius mass is negative. This implies `monotone` and `supermodular`.

    The formula is ``m(S) >= 0``, for every subset S.

    Parameters
    ----------
    mu : CapacityVariable

    Returns
    -------
    list of cvxpy.Constraint
    """
    check_variable(mu)
    return [mu.moebius() >= 0]


def k_tolerant(mu: CapacityVariable, k: int) -> list[cp.Constraint]:
    """Every subset of k or more criteria has the value `total`.

    The formula is ``mu(S) == mu(N)`` whenever ``|S| >= k``, where N holds all criteria.
    With `monotone` and total 1, the integral is then at least the k-th largest input.

    Parameters
    ----------
    mu : CapacityVariable
    k : int
        Unrelated to ``mu.k``, though only ``k > d - mu.k`` leaves a capacity other than 0.

    Returns
    -------
    list of cvxpy.Constraint
    """
    unknown = symbolic_coordinates(mu)
    removable = unknown.basis.d - check_count(k, "k")
    return _equal_to_zero(
        unknown, _superset_sums(unknown, unknown.basis.subsets.sizes <= removable)
    )


def k_interactive(mu: CapacityVariable, k: int, K: float | None = None) -> list[cp.Constraint]:
    """Subsets of more than k criteria have values that depend, linearly, on their size alone.

    They run from ``K * total`` at size k + 1 to `total` at size d: the formula is
    ``mu(S) == total * (K + (1 - K) * (|S| - k - 1) / (d - k - 1))`` whenever ``|S| > k``.

    Parameters
    ----------
    mu : CapacityVariable
    k : int
        Unrelated to ``mu.k``.
    K : float in [0, 1], optional
        By default it is learned.

    Returns
    -------
    list of cvxpy.Constraint
    """
    unknown = symbolic_coordinates(mu)
    if K is not None and check_non_negative(K, "K") > 1:
        raise ValueError(f"K must lie in [0, 1], got {K!r}.")
    removable, sizes = unknown.basis.d - check_count(k, "k") - 1, unknown.basis.subsets.sizes
    if removable < 1:
        return []
    last_gains = unknown.of_masses([unknown.basis.subsets.incidence.T], (unknown.basis.d,))
    slope = last_gains[0] if K is None else (1 - K) / removable * mu.total
    higher = _superset_sums(unknown, (sizes >= 2) & (sizes <= removable))
    return [last_gains == slope, *_equal_to_zero(unknown, higher)]


def k_maxitive(mu: CapacityVariable, k: int) -> list[cp.Constraint]:
    """Every subset has the value of its best k criteria, in a normalized capacity.

    The formula is ``mu(S) == max(mu(S - i) for i in S)`` whenever ``|S| > k``, and ``mu(N) == 1``.
    It is not convex, and takes a boolean variable for each member of each such subset. Use
    ``solver="HIGHS"`` with a linear objective, such as the absolute loss with no ridge.
    It does not imply `monotone`, so add that too.

    Parameters
    ----------
    mu : CapacityVariable
        With at most 8 criteria, and as a rule with ``k=None``.
    k : int
        Unrelated to ``mu.k``. With 1 the capacity is a possibility measure.

    Returns
    -------
    list of cvxpy.Constraint
    """
    unknown, normalized = symbolic_coordinates(mu), [mu.total == 1]
    d = unknown.basis.d
    if check_count(k, "k") >= d:
        return normalized
    if d > _MAX_MAXITIVE_CRITERIA:
        raise TooLargeError(f"k_maxitive takes up to {_MAX_MAXITIVE_CRITERIA} criteria, got {d}.")
    all_contexts = (contexts(d, [i]) for i in range(d))
    large_contexts = [masks[np.bitwise_count(masks) >= k] for masks in all_contexts]
    blocks = [unknown.basis.differences([i], masks) for i, masks in enumerate(large_contexts)]
    rows = sp.vstack(blocks, "csr")
    supersets = np.concatenate([masks | 1 << i for i, masks in enumerate(large_contexts)])
    members = sp.csr_array(1.0 * (np.unique(supersets)[:, None] == supersets))
    gains = cp.Constant(rows) @ unknown.coefficients
    is_zero = cp.Variable(supersets.size, boolean=True)
    return [*normalized, gains >= 0, gains <= 1 - is_zero, cp.Constant(members) @ is_zero >= 1]


def no_interaction(
    mu: CapacityVariable, groups: Iterable[Iterable[Hashable]]
) -> list[cp.Constraint]:
    """No subset that intersects two of the groups has Möbius mass.

    The formula is ``m(S) == 0`` whenever S has members of two groups.
    If the groups cover all criteria, the integral is a sum of one integral for each group.

    Parameters
    ----------
    mu : CapacityVariable
    groups : list of lists of names
        Two or more disjoint groups. A criterion in none of them may interact with any.

    Returns
    -------
    list of cvxpy.Constraint
    """
    unknown = symbolic_coordinates(mu)
    members = [unknown.criteria.subset(group) for group in groups]
    if len(members) < 2:
        raise ValueError('groups must list at least two groups, as in [["a", "b"], ["c"]].')
    refuse_duplicates((mu.criteria[i] for group in members for i in group), "criteria in groups")
    groups_met = np.sum([unknown.basis.subsets.overlap(group) > 0 for group in members], axis=0)
    return [unknown.masses_where(groups_met > 1) == 0]


def _second_differences(mu: CapacityVariable, sign: int, purpose: str) -> list[cp.Constraint]:
    """Constrain `sign` times the difference of every pair, at every context, to be non-negative."""
    unknown = symbolic_coordinates(mu)
    basis = unknown.basis
    if mu.k == 1:
        return []
    if mu.k <= 3 or basis.splits_by_neighbours:
        return [_lowest_differences(unknown, 2, sign, purpose) >= 0]
    purpose, advice = f"{purpose} with k={mu.k}", "k=3 fits."
    check_lattice(basis.d, purpose, advice)
    check_entries(comb(basis.d, 2) * basis.difference_entries(2), purpose, advice)
    pairs = combinations(range(basis.d), 2)
    rows = sp.vstack([basis.differences(pair, contexts(basis.d, pair)) for pair in pairs], "csr")
    return [cp.Constant(sign * rows) @ unknown.coefficients >= 0]


def _lowest_differences(
    unknown: SymbolicCoordinates,
    order: int,
    sign: int,
    purpose: str,
    indices: Sequence[int] | None = None,
) -> cp.Expression:
    """For each group G of `order` criteria, ``min_S sign * (difference for G at the context S)``.

    The result is a concave vector, with an entry for each subset of that size, or for those at
    `indices` among them. With the masses m multiplied by `sign`, the entry of G is::

        m(G) + sum_j min(m(G + j), 0) + sum_C min_{P <= C} sum_{T <= P, T non-empty} m(G + T)

    Here j runs over the unlinked neighbours of G, and C over its clusters of linked neighbours.
    """
    basis, subsets = unknown.basis, unknown.basis.subsets
    masses: cp.Expression = unknown.coefficients
    if basis.k == basis.d:
        masses = unknown.masses_where(subsets.sizes > 0)
    masses = masses if sign > 0 else -masses
    lowest: cp.Expression = masses[subsets.of_size(order)]
    kept = list(range(lowest.size) if indices is None else indices)
    if basis.k > order:
        clusters = basis.clusters if order == 1 else clusters_of(subsets, order)
        clusters.check_listable(purpose)
        larger, lone = masses[subsets.of_size(order + 1)], clusters.lone
        if clusters.linked:
            # Drop the masses that no row uses: their epigraph variables in cp.neg are unbounded.
            used = np.unique(lone.indices)
            larger, lone = larger[used] if used.size else larger, lone[:, used]
        if lone.nnz:
            lowest = lowest - cp.Constant(lone) @ cp.neg(larger)
        wanted = set(kept)
        linked = [(group, patterns) for group, patterns in clusters.linked if group in wanted]
        _check_pattern_entries(sum(patterns.entries for _, patterns in linked), purpose)
        for decrease in _cluster_decreases(masses, linked, lowest.size):
            lowest = lowest - decrease
    return lowest if len(kept) == lowest.size else lowest[kept]


def _cluster_decreases(
    masses: cp.Expression, linked: list[tuple[int, Patterns]], n_groups: int
) -> list[cp.Expression]:
    """How far the clusters can lower each group's difference, as convex vectors to be summed.

    Each vector has shape (n_groups,), and covers all clusters with the same number of neighbours.
    """
    by_size = defaultdict(list)
    for group, patterns in linked:
        by_size[len(patterns.neighbours)].append((group, patterns.matrix(masses.size)))
    decreases = []
    for size, clusters in by_size.items():
        groups, rows = zip(*clusters, strict=True)
        sums = cp.reshape(cp.Constant(-sp.vstack(rows, "csr")) @ masses, (len(rows), 2**size), "C")
        entries = (np.ones(len(rows)), (groups, range(len(rows))))
        sum_by_group = sp.csr_array(entries, (n_groups, len(rows)))
        decreases.append(cp.Constant(sum_by_group) @ cp.max(sums, axis=1))
    return decreases


def _check_pattern_entries(entries: int, purpose: str) -> None:
    if entries > _MAX_PATTERN_ENTRIES:
        raise TooLargeError(
            f"{purpose} on these subsets needs a matrix of {entries:,} entries, as n linked "
            f"neighbours of a criterion take 2^n rows; the limit is {_MAX_PATTERN_ENTRIES:,}. "
            "Choose smaller subsets, or fewer that overlap."
        )


def _superset_sums(unknown: SymbolicCoordinates, keep: Bools) -> Matrix:
    """The matrix that maps masses to ``sum_{T >= S} m(T)``, for each subset S that `keep` selects.

    That sum is the difference for S at the context ``N - S``. Constraints on these differences
    determine the values of the large subsets without listing them.
    """
    return unknown.basis.subsets.inclusion()[np.flatnonzero(keep)]


def _equal_to_zero(unknown: SymbolicCoordinates, rows: Matrix) -> list[cp.Constraint]:
    """The constraint ``rows @ masses == 0``."""
    return [unknown.of_masses([rows], (rows.shape[0],)) == 0]

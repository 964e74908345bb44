"""Minimizing a gain, or a higher difference, over all contexts without listing all 2^d subsets.

The difference with respect to a group G at the context S is ``sum_{T <= S} m(G + T)``. It depends
only on the *neighbours* of G: the criteria j for which ``G + j`` is in the family of subsets that
carry mass. A *pattern* is a subset of the neighbours, namely those that are in S.

Two neighbours i and j are *linked* if ``G + i + j`` is in the family. The *clusters* are the
connected components of this graph. No mass involves two clusters, so the minimum separates: it is
``m(G)`` plus, for each cluster, the minimum over that cluster's patterns.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, compress

import numpy as np
import scipy.sparse as sp
from scipy.cluster.hierarchy import DisjointSet

from cvxchoquet._capacity.lattice import zeta_transform
from cvxchoquet._capacity.limits import MAX_LATTICE_CRITERIA
from cvxchoquet._capacity.subsets import Subsets
from cvxchoquet._errors import TooLargeError
from cvxchoquet._input.types import Bools, Floats, Matrix


@dataclass(frozen=True, eq=False)
class Patterns:
    """The linear map from masses to one sum for each pattern of some neighbours, in binary order.

    `needs` maps the index of a mass to the neighbours that a pattern must contain for that mass to
    be in its sum.
    """

    needs: dict[int, tuple[int, ...]]

    @property
    def neighbours(self) -> list[int]:
        return sorted({member for needed in self.needs.values() for member in needed})

    @property
    def entries(self) -> int:
        """The number of non-zeros in `matrix`."""
        count = len(self.neighbours)
        return sum(1 << count - len(needed) for needed in self.needs.values())

    def sums(self, masses: Floats) -> Floats:
        """The sum for each pattern, by a zeta transform on the lattice of the neighbours."""
        local = np.zeros(1 << len(self.neighbours))
        local[self._masks()] = masses[list(self.needs)]
        return zeta_transform(local)

    def matrix(self, size: int) -> Matrix:
        """The matrix of `sums`, of shape (n_patterns, size), where `size` counts all masses."""
        patterns = np.arange(1 << len(self.neighbours))
        rows = [np.flatnonzero(patterns & mask == mask) for mask in self._masks()]
        columns = np.repeat(list(self.needs), [matches.size for matches in rows])
        entries = (np.ones(columns.size), (np.concatenate(rows), columns))
        return sp.csr_array(entries, shape=(patterns.size, size))

    def _masks(self) -> list[int]:
        """Each entry of `needs` as a bit mask over `neighbours`."""
        bits = {member: 1 << index for index, member in enumerate(self.neighbours)}
        return [sum(bits[member] for member in needed) for needed in self.needs.values()]


@dataclass(frozen=True, eq=False)
class Clusters:
    """The clusters of neighbours of each group of one size.

    A group is identified by its index among the subsets of that size.

    Attributes
    ----------
    lone
        A sparse matrix of shape (groups, subsets with one more member). It has a 1 at
        ``(G, G + j)`` if j is a neighbour of G that is linked to no other.
    linked
        For each cluster of two or more neighbours, the group's index and the cluster's patterns.
    """

    lone: Matrix
    linked: list[tuple[int, Patterns]]

    @property
    def largest(self) -> int:
        """The number of neighbours in the largest cluster."""
        return max((len(patterns.neighbours) for _, patterns in self.linked), default=1)

    def check_listable(self, purpose: str) -> None:
        """Check that the patterns of every cluster may be listed."""
        check_neighbours(self.largest, purpose, "linked neighbours")

    def lowest_sums(self, masses: Floats, larger: slice, purpose: str) -> Floats:
        """For each group G, ``min_S sum_{T <= S, T non-empty} m(G + T)``.

        `larger` holds the indices of the subsets that have one more member than the groups.
        """
        self.check_listable(purpose)
        lowest = np.asarray(self.lone @ np.minimum(masses[larger], 0))
        for group, patterns in self.linked:
            lowest[group] += patterns.sums(masses).min()
        return lowest


def check_neighbours(count: int, purpose: str, what: str = "neighbours") -> None:
    """Check that all patterns of `count` neighbours may be listed."""
    if count >= MAX_LATTICE_CRITERIA:
        raise TooLargeError(
            f"{purpose} needs all 2^{count} patterns of the {count} {what} of a criterion; the "
            f"limit is {MAX_LATTICE_CRITERIA - 1}. Choose fewer subsets that contain it."
        )


def gain_patterns(subsets: Subsets) -> list[Patterns]:
    """For each criterion, the map from masses to its gains at all patterns of its neighbours."""
    needs: list[dict[int, tuple[int, ...]]] = [{} for _ in range(subsets.d)]
    for index, subset in enumerate(subsets):
        for i in subset:
            needs[i][index] = _without(subset, [i])
    return [Patterns(criterion_needs) for criterion_needs in needs]


def component_patterns(subsets: Subsets, used: Bools) -> list[Patterns]:
    """For each connected component of the `used` subsets, the map from masses to its values."""
    labels = subsets.components(used).tolist()
    needs: dict[int, dict[int, tuple[int, ...]]] = defaultdict(dict)
    for index, subset in compress(enumerate(subsets), used):
        needs[labels[subset[0]]][index] = subset
    return [Patterns(component) for component in needs.values()]


def clusters_of(subsets: Subsets, size: int) -> Clusters:
    """The clusters of the groups of this size, which must be below k."""
    groups, larger = subsets.of_size(size), subsets.of_size(size + 1)
    lone = subsets.incidence[larger].T if size == 1 else subsets.inclusion()[groups, larger]
    if subsets.k == size + 1:
        return Clusters(lone, [])
    supersets: dict[tuple[int, ...], dict[int, tuple[int, ...]]] = defaultdict(dict)
    for index, subset in enumerate(subsets):
        if len(subset) > size:
            for group in combinations(subset, size):
                supersets[group][index] = _without(subset, group)
    lone, linked = sp.lil_array(lone), []
    for group, needs in supersets.items():
        group_index = int(subsets.index(np.array(group))) - groups.start
        for cluster in _connected_components(needs):
            if len(cluster) > 1:
                linked.append((group_index, Patterns(cluster)))
                lone[group_index, [p - larger.start for p in cluster if p < larger.stop]] = 0
    return Clusters(sp.csr_array(lone), linked)


def _connected_components(needs: dict[int, tuple[int, ...]]) -> list[dict[int, tuple[int, ...]]]:
    """Split one group's `needs` by cluster.

    The family is closed under taking subsets, so the entries with two neighbours give every link.
    """
    components = DisjointSet(needed[0] for needed in needs.values() if len(needed) == 1)
    for first, second in (needed for needed in needs.values() if len(needed) == 2):
        components.merge(first, second)
    clusters: dict[int, dict[int, tuple[int, ...]]] = defaultdict(dict)
    for index, needed in needs.items():
        clusters[components[needed[0]]][index] = needed
    return list(clusters.values())


def _without(subset: Sequence[int], group: Sequence[int]) -> tuple[int, ...]:
    return tuple(member for member in subset if member not in group)

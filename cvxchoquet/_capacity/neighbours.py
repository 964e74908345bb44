"""The patterns of neighbours on which a gain, or a higher difference, depends.

The difference with respect to a group is the sum of the masses of those of its supersets whose
other members, its neighbours, are all present. Two neighbours are linked if one superset holds
both. Neighbours that no chain of links joins act apart, so the least difference is the group's
own mass plus the least sum of each cluster.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import scipy.sparse as sp
from scipy.cluster.hierarchy import DisjointSet

from cvxchoquet._capacity.lattice import zeta_transform
from cvxchoquet._capacity.limits import MAX_LATTICE_CRITERIA
from cvxchoquet._capacity.subsets import Subsets
from cvxchoquet._errors import TooLargeError
from cvxchoquet._input.types import Floats, Matrix


@dataclass(frozen=True, eq=False)
class Patterns:
    """Sums of masses, one for each subset of some neighbours, in binary order.

    `needs` maps the place of a mass to the neighbours without which it does not count.
    """

    needs: dict[int, tuple[int, ...]]

    @property
    def neighbours(self) -> list[int]:
        return sorted({member for needed in self.needs.values() for member in needed})

    @property
    def entries(self) -> int:
        """The non-zeros of `matrix`."""
        count = len(self.neighbours)
        return sum(1 << count - len(needed) for needed in self.needs.values())

    def sums(self, masses: Floats) -> Floats:
        local = np.zeros(1 << len(self.neighbours))
        local[self._masks()] = masses[list(self.needs)]
        return zeta_transform(local)

    def matrix(self, size: int) -> Matrix:
        """`sums` as rows over all masses, of which there are `size`."""
        patterns = np.arange(1 << len(self.neighbours))
        rows = [np.flatnonzero(patterns & mask == mask) for mask in self._masks()]
        columns = np.repeat(list(self.needs), [matches.size for matches in rows])
        entries = (np.ones(columns.size), (np.concatenate(rows), columns))
        return sp.csr_array(entries, shape=(patterns.size, size))

    def _masks(self) -> list[int]:
        bits = {member: 1 << index for index, member in enumerate(self.neighbours)}
        return [sum(bits[member] for member in needed) for needed in self.needs.values()]


@dataclass(frozen=True, eq=False)
class Clusters:
    """The neighbours of each subset of one size. A subset is named by its place among those.

    Attributes
    ----------
    lone
        Subsets by those of the next size: a 1 where the added neighbour is linked to no other.
    linked
        A subset and the patterns of one cluster, for each that has two or more neighbours.
    """

    lone: Matrix
    linked: list[tuple[int, Patterns]]

    @property
    def largest(self) -> int:
        return max((len(patterns.neighbours) for _, patterns in self.linked), default=1)

    def check_listable(self, purpose: str) -> None:
        check_neighbours(self.largest, purpose, "linked neighbours")


def check_neighbours(count: int, purpose: str, what: str = "neighbours") -> None:
    if count >= MAX_LATTICE_CRITERIA:
        raise TooLargeError(
            f"{purpose} needs all 2^{count} patterns of the {count} {what} of a criterion; the "
            f"limit is {MAX_LATTICE_CRITERIA - 1}. Choose fewer subsets that contain it."
        )


def gain_patterns(subsets: Subsets) -> list[Patterns]:
    """For each criterion, its gains over the patterns of all its neighbours."""
    needs: list[dict[int, tuple[int, ...]]] = [{} for _ in range(subsets.d)]
    for index, subset in enumerate(subsets):
        for i in subset:
            needs[i][index] = _without(subset, [i])
    return [Patterns(criterion_needs) for criterion_needs in needs]


def clusters_of(subsets: Subsets, size: int) -> Clusters:
    """For the subsets of this size, which must be below k."""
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
    """By cluster. The parts of a subset are in the family, so pairs show every link."""
    components = DisjointSet(needed[0] for needed in needs.values() if len(needed) == 1)
    for first, second in (needed for needed in needs.values() if len(needed) == 2):
        components.merge(first, second)
    clusters: dict[int, dict[int, tuple[int, ...]]] = defaultdict(dict)
    for index, needed in needs.items():
        clusters[components[needed[0]]][index] = needed
    return list(clusters.values())


def _without(subset: Sequence[int], group: Sequence[int]) -> tuple[int, ...]:
    return tuple(member for member in subset if member not in group)

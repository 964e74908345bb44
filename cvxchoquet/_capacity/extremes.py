"""Upper bounds on a sum of tables, of their slopes or of their curvatures, over a region.

A table is linear on each simplex of its grid, so its maximum is at a vertex. But the tables share
features, and the sum of their own maxima may be far too high. The bound here is the dual of the
local polytope relaxation (Wainwright and Jordan, 2008). Each table T moves a free function m_Ti,
its *message*, to each feature i that it shares. With that feature's own curve c_i,

    sum_T T(x_T) + sum_i c_i(x_i) <= sum_T max(T - sum_i m_Ti) + sum_i max(c_i + sum_T m_Ti).

This holds for all messages, and finding the best is a linear program. A message is linear on the
table's own cells, so each maximum is still at a vertex.

A sum of slopes in one feature has that feature as its *root*. Each table is then maximized over its
other axes, separately for each interval of the root. For tables of two features that is exact.

All values are rows of sparse matrices, which multiply the vector of the tables' coefficients and
then the messages. So the same bound serves known and unknown tables.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

from cvxchoquet._capacity.k_ary import Axis, weights_at
from cvxchoquet._capacity.pieces import Piece, Probe, placed
from cvxchoquet._input.types import Floats, Ints, Matrix

# The most values of a feature whose pairs `spread_of` lists.
_MAX_PAIRED_VALUES = 25


class Group(NamedTuple):
    """Adds ``mixing @ maxima`` to a bound, the maxima being of equally many consecutive `rows`."""

    rows: Matrix
    mixing: Matrix

    @property
    def shape(self) -> tuple[int, int]:
        return self.mixing.shape[1], self.rows.shape[0] // self.mixing.shape[1]


@dataclass(frozen=True, eq=False)
class Relaxation:
    """A bound for each state of the root, or else one: the `rows` plus what the `groups` add.

    Attributes
    ----------
    messages
        The number of last columns that are free.
    breaks
        If the states are intervals of the root, their ends.
    """

    rows: Matrix
    groups: list[Group]
    messages: int = 0
    breaks: Floats = field(default_factory=lambda: np.zeros(0))

    def at(self, vector: Floats) -> Floats:
        """The bounds for these coefficients and messages."""
        parts = (g.mixing @ (g.rows @ vector).reshape(g.shape).max(axis=1) for g in self.groups)
        return np.asarray(self.rows @ vector + sum(parts))

    def minimized(self, coefficients: Floats) -> Floats:
        """The bounds for the messages that minimize the largest."""
        vector = np.append(coefficients, np.zeros(self.messages))
        if not self.messages:
            return self.at(vector)
        # The unknowns are the messages, the groups' maxima and the largest bound.
        rows = sp.vstack([*(group.rows for group in self.groups), self.rows], "csr")
        maxima = [sp.kron(sp.eye_array(g.shape[0]), np.ones((g.shape[1], 1))) for g in self.groups]
        mixing = sp.hstack([group.mixing for group in self.groups])
        others = sp.block_array(
            [[-sp.block_diag(maxima), None], [mixing, -np.ones((self.rows.shape[0], 1))]]
        )
        matrix, constants = sp.hstack([rows[:, coefficients.size :], others]), rows @ vector
        size = np.abs(constants).max() or 1.0
        costs = np.eye(1, matrix.shape[1], matrix.shape[1] - 1)[0]
        found = linprog(costs, matrix, -constants / size, bounds=(None, None), method="highs-ipm")
        if found.x is not None:  # otherwise the bound is still sound
            vector[coefficients.size :] = size * found.x[: self.messages]
        return self.at(vector)

    def varying_states(self) -> Any:
        """A mask of the states whose bound is not 0 for all coefficients."""
        sizes = abs(self.rows).sum(axis=1)
        for group in self.groups:
            sizes += group.mixing @ abs(group.rows).sum(axis=1).reshape(group.shape).sum(axis=1)
        return sizes > 0

    def with_maxima_of(self, matrices: Sequence[Matrix]) -> "Relaxation":
        """With one more state, of 0. Each state also gets each matrix's largest row, or else 0."""

        def padded(matrix: Matrix) -> Matrix:
            return sp.vstack([matrix, sp.csr_array((1, matrix.shape[1]))], "csr")

        everywhere = sp.csr_array(np.ones((self.rows.shape[0] + 1, 1)))
        groups = [Group(group.rows, padded(group.mixing)) for group in self.groups]
        return Relaxation(
            padded(self.rows), groups + [Group(padded(m), everywhere) for m in matrices]
        )

    def take(self, states: Ints) -> Self:
        """The bounds of these states only."""
        groups = []
        for group in self.groups:
            mixing, inner = sp.csr_array(group.mixing)[states], group.shape[1]
            if (used := np.unique(mixing.indices)).size:
                rows = (inner * used[:, None] + np.arange(inner)).ravel()
                groups.append(Group(group.rows[rows], mixing[:, used]))
        return replace(self, rows=self.rows[states], groups=groups)


def spread_of(pieces: Sequence[Piece], feature: int) -> tuple[list[Piece], int | None]:
    """The pieces of ``f(x) - f(x with another value of the feature)``, and their root.

    A feature with few values gets an axis of all pairs of them. Otherwise the second value is a
    feature of its own, which is smaller but less tight.
    """
    pieces = [p.with_first(feature) for p in pieces if feature in (q.feature for q in p.probes)]
    firsts = [piece.probes[0] for piece in pieces]
    is_shared = all(
        probe.kind == "value"
        and np.array_equal(probe.points, probe.knots)
        and np.array_equal(probe.points, firsts[0].points)
        for probe in firsts
    )
    if not (firsts and is_shared and 1 < (count := firsts[0].size) <= _MAX_PAIRED_VALUES):
        other = -1 - feature
        return pieces + [
            Piece((piece.probes[0]._replace(feature=other), *piece.probes[1:]), -piece.values)
            for piece in pieces
        ], None
    identity, (first, second) = sp.eye_array(count, format="csr"), np.nonzero(1 - np.eye(count))
    pairs = Probe(feature, "value", np.zeros(0), np.zeros(0), np.zeros(first.size))
    differences = identity[first] - identity[second]
    return [
        Piece((pairs, *p.probes[1:]), _along(differences, p.shape, 0) @ p.values) for p in pieces
    ], feature


def relaxation_of(pieces: Sequence[Piece], root: int | None, width: int) -> Relaxation:
    """The bound on the sum of the pieces, whose matrices have `width` columns."""
    pieces = [piece if root is None else piece.with_first(root) for piece in pieces]
    users: dict[int, list[Probe]] = defaultdict(list)
    for piece in pieces:
        for probe in piece.probes[:1] if _is_rooted(piece, root) else piece.probes:
            users[probe.feature] += [probe] * (probe.kind != "edge")
    nodes = {feature: _Node(probes) for feature, probes in users.items() if probes}

    def senders(piece: Piece) -> list[int]:
        if len(piece.probes) < 2 or _is_rooted(piece, root):
            return []
        shared = (
            p.kind != "edge" and (len(users[p.feature]) > 1 or p.feature == root)
            for p in piece.probes
        )
        return np.flatnonzero(list(shared)).tolist()

    messages = sum(_own_weights(p.probes[i]).shape[1] for p in pieces for i in senders(p))
    start, width = width, width + messages
    states = nodes[root].size if root in nodes else 1
    everywhere, rows = sp.csr_array(np.ones((states, 1))), sp.csr_array((states, width))
    curves: dict[int, Matrix] = defaultdict(int)
    groups, pinned = [], []
    for piece in pieces:
        values, probes = placed(piece.values, 0, width), piece.probes
        if not probes:
            rows = rows + everywhere @ values
        elif len(probes) == 1:
            curves[probes[0].feature] += nodes[probes[0].feature].weights(probes[0]) @ values
        elif _is_rooted(piece, root):
            groups.append(Group(values, nodes[probes[0].feature].weights(probes[0])))
        else:
            for i in senders(piece):
                own, probe = _own_weights(probes[i]), probes[i]
                pinned.append(start + own.nonzero()[1][0])  # a constant message changes nothing
                positions = np.indices(piece.shape)[i].ravel()
                values = values - placed(own[positions], start, width)
                received = nodes[probe.feature].weights(probe._replace(points=probe.knots))
                curves[probe.feature] += placed(received, start, width)
                start += own.shape[1]
            groups.append(Group(values, everywhere))
    groups += [Group(curve, everywhere) for feature, curve in curves.items() if feature != root]
    rows = rows + curves[root] if root in curves else rows
    is_used: Any = sum(abs(part).sum(axis=0) for part in [rows, *(g.rows for g in groups)]) > 0
    is_used[: width - messages], is_used[pinned] = True, False
    groups = [Group(g.rows[:, is_used], g.mixing) for g in groups if g.rows.count_nonzero()]
    breaks = nodes[root].breaks if root in nodes else np.zeros(0)
    return Relaxation(rows[:, is_used], groups, int(is_used[width - messages :].sum()), breaks)


def jumps_of(pieces: Sequence[Piece], feature: int, width: int) -> tuple[Relaxation, list[Matrix]]:
    """The jumps of a sum of slopes in the feature: a bound at each knot, and those within cells.

    Let D(i, c) be a table's slope in the feature's cell i, at the corner c of its other axes. In
    a cell, the slope jumps by ``D(i, c) - D(i, c + e)`` where the feature's fraction passes that of
    the axis e. At a knot it jumps by ``D(i + 1, c + s) - D(i, c)``, where s steps along the axes
    that lie between their knots.
    """
    pieces = [piece.with_first(feature) for piece in pieces]
    knots = np.unique(np.concatenate([[], *(p.probes[0].points[1:-1] for p in pieces)]))
    rows, groups, inside = sp.csr_array((knots.size, width)), [], []
    for piece in pieces:
        cells, *others = piece.probes
        shifts = [(_select(cells.size, 0, cells.size - 1), _select(cells.size, 1, cells.size))]
        for i, probe in enumerate(others, 1):
            steps = max(probe.points.size - 1, 0)
            lower, upper = _select(probe.size, 0, steps), _select(probe.size, 1, steps + 1)
            shifts.append(tuple(sp.vstack([sp.eye_array(probe.size), s]) for s in (lower, upper)))
            inside += [_along(lower - upper, piece.shape, i) @ piece.values] * bool(steps)
        if cells.size > 1:
            before, after = (reduce(sp.kron, parts).tocsr() for parts in zip(*shifts, strict=True))
            mixing = sp.eye_array(knots.size, format="csc")[
                :, knots.searchsorted(cells.points[1:-1])
            ]
            jumps = (after - before) @ piece.values
            rows = rows if others else rows + mixing @ jumps
            groups += [Group(jumps, mixing)] * bool(others)
    return Relaxation(rows, groups), inside


class _Node:
    """The states of one feature at which the sum of its curves and messages may be largest.

    They are the merged points if all are continuous, the intervals between those if all are slopes,
    and otherwise both ends of each interval. The codes follow.
    """

    def __init__(self, probes: Sequence[Probe]) -> None:
        cells = [probe for probe in probes if probe.kind == "cell"]
        breaks = np.unique(np.concatenate([probe.points for probe in probes]))
        if cells:  # cells may reach beyond the domain, but all cover it
            low, high = max(p.points[0] for p in cells), min(p.points[-1] for p in cells)
            breaks = breaks[(breaks >= low) & (breaks <= high)]
        self.breaks, self._codes = breaks, 0 if cells else probes[0].codes.size
        self._points = breaks
        if cells:
            self._points = self._starts = breaks[:-1]
        if 0 < len(cells) < len(probes):
            self._points, self._starts = np.append(breaks[:-1], breaks[1:]), np.tile(breaks[:-1], 2)
        self.size = self._points.size + self._codes

    def weights(self, probe: Probe) -> Matrix:
        """From a function at the probe's positions to its values at the states."""
        if probe.kind == "cell":
            cells = probe.points.searchsorted(self._starts, "right") - 1
            return sp.eye_array(probe.size, format="csr")[cells]
        codes = sp.eye_array(self._codes, probe.codes.size)
        return sp.block_diag([_hats(probe.points, self._points), codes], "csr")


def _is_rooted(piece: Piece, root: int | None) -> bool:
    """Whether the piece is constant on each state of the root."""
    first = piece.probes[0] if piece.probes else None
    return bool(first and first.feature == root and (first.kind == "cell" or not first.points.size))


def _own_weights(probe: Probe) -> Matrix:
    """The matrix from a message's unknowns to its values at the probe's positions."""
    if probe.kind == "cell":
        return sp.eye_array(probe.size, format="csr")
    return sp.block_diag([_hats(probe.knots, probe.points), sp.eye_array(probe.codes.size)], "csr")


def _hats(knots: Floats, points: Floats) -> Matrix:
    """The matrix of linear interpolation, which is constant beyond the knots."""
    if not knots.size:
        return sp.csr_array((0, 0))
    return weights_at([Axis(0, knots)], [points])


def _select(size: int, start: int, stop: int) -> Matrix:
    return sp.eye_array(size, format="csr")[start:stop]


def _along(operator: Matrix, shape: tuple[int, ...], axis: int) -> Matrix:
    """The matrix that applies the operator along one axis of a flattened array."""
    before, after = sp.eye_array(prod(shape[:axis])), sp.eye_array(prod(shape[axis + 1 :]))
    return sp.kron(sp.kron(before, operator), after, "csr")

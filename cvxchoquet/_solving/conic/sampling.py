"""Uniform sampling from the projection of a polytope, by the billiard walk.

The constraints have auxiliary columns, and eliminating them can give exponentially many facets.
`project` avoids that where it can. If all lower bounds of an auxiliary column are in known columns,
and its other rows are upper bounds, it can be set to the largest lower bound. The projection is
then described by layers of such maxima, and the rows that remain.

A step of the billiard walk moves in a random direction for a random time, and is reflected at each
facet that it hits. It preserves the uniform distribution, and needs far less work for an
independent draw than hit-and-run.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cvxchoquet._errors import TooLargeError
from cvxchoquet._input.types import Bools, Floats, Ints

# The polytope is flat in a direction if its width is below this fraction of its points' size.
_FLAT_RTOL = 1e-10
# The relative margin by which rows are relaxed. It exceeds the width of a flat polytope, so the
# walk never hits the facets that are parallel to it.
_WIDENING = 2 * _FLAT_RTOL
# A sum below this fraction of its terms is rounding error, and is set to 0.
_CANCELLATION_RTOL = 1e-12
# The most rows that Fourier-Motzkin elimination may produce.
_MAX_ELIMINATION_ROWS = 20_000

# The number of Markov chains, which are advanced together.
_CHAINS = 250
# The mean duration of a step, at a standard normal velocity in whitened coordinates.
_MEAN_TRAVEL_TIME = 3.0
# A step with more reflections for each dimension is rejected, which preserves uniformity.
_MAX_REFLECTIONS = 60
# A point that violates a row by at most this is on its facet.
_FACET_TOLERANCE = 1e-14
# The floor on slacks and rates that are divided by.
_MIN_DIVISOR = 1e-100

# Whitening stops once all principal variances are within this factor of 1.
_MAX_VARIANCE_RATIO = 3.0
# The most rounds of whitening.
_MAX_PILOT_ROUNDS = 20
# The draws for each dimension in one round of whitening.
_PILOT_DRAWS_PER_DIMENSION = 20
# The fewest steps of each chain in one round of whitening.
_MIN_PILOT_STEPS = 4

_Advance = Callable[[Floats, Floats, Floats], tuple[Floats, Floats]]


class Box(NamedTuple):
    """An approximate bounding box of a polytope, within its affine hull.

    Attributes
    ----------
    center
        A point of the polytope.
    axes
        Of shape (dimension, coordinates). Orthogonal rows, each about as long as the polytope is
        wide along it.
    size
        The largest absolute coordinate of the points that were found.
    """

    center: Floats
    axes: Floats
    size: float


def spanning_box(minimizer: Callable[[Floats], Floats], count: int) -> Box:
    """Find a polytope's affine hull and its widths, with two linear programs for each coordinate.

    `minimizer` returns a point that minimizes a linear function of the `count` coordinates. Each
    direction is orthogonal to the axes found so far. So flat directions are detected whether an
    equality states them or inequalities imply them.
    """
    rng, remaining = np.random.default_rng(0), np.eye(count)
    points, axes, size = [], [], 0.0
    while len(remaining):
        direction = rng.normal(size=len(remaining)) @ remaining
        direction /= np.linalg.norm(direction)
        low, high = minimizer(direction), minimizer(-direction)
        points += [low, high]
        size, width = max(size, np.abs(points[-2:]).max()), direction @ (high - low)
        extent = remaining @ (high - low if width > _FLAT_RTOL * size else direction)
        if width > _FLAT_RTOL * size:
            axes.append(extent @ remaining)
        remaining = np.linalg.qr(extent[:, None], mode="complete")[0][:, 1:].T @ remaining
    return Box(np.mean(points, axis=0), np.reshape(axes, (-1, count)), size)


class Layer(NamedTuple):
    """Auxiliary columns that are each the maximum of `width` affine functions of earlier columns.

    `rows` has the shape (width * new columns, 1 + earlier columns), with the constant term first.
    The first functions of all new columns come first, then the second ones, and so on.
    """

    rows: Floats
    width: int


@dataclass(frozen=True, eq=False)
class Polytope:
    """The points x with ``rows @ (1, x, t) <= 0``, where the `layers` compute t from x."""

    layers: list[Layer]
    rows: Floats

    @property
    def dimension(self) -> int:
        return int((self.layers[0].rows if self.layers else self.rows).shape[1] - 1)

    @property
    def entries(self) -> int:
        return self.rows.size + sum(layer.rows.size for layer in self.layers)

    def moved(self, origin: Floats, axes: Floats) -> "Polytope":
        """The polytope in the coordinates y with ``x = origin + y @ axes``."""

        def of(rows: Floats) -> Floats:
            constant, own, rest = np.hsplit(rows, [1, 1 + origin.size])
            return np.hstack([constant + own @ origin[:, None], own @ axes.T, rest])

        return Polytope([Layer(of(rows), width) for rows, width in self.layers], of(self.rows))

    def widened(self, margin: float, size: float) -> "Polytope":
        """Divide each row by the magnitude of its terms at points of this size, and relax it."""
        sizes = np.append(1.0, np.full(self.dimension, size))
        for rows, width in self.layers:
            sizes = np.append(sizes, (np.abs(rows) @ sizes).reshape(width, -1).max(axis=0))
        units = np.abs(self.rows) @ sizes
        rows = self.rows[units > 0] / units[units > 0, None]
        rows[:, 0] -= margin
        return Polytope(self.layers, rows)

    def split(self) -> tuple[Floats, "Polytope"]:
        """The rows that involve no layer, and a polytope of the other rows."""
        is_nested = self.rows[:, 1 + self.dimension :].any(axis=1)
        plain = self.rows[~is_nested, : 1 + self.dimension]
        return plain, Polytope(self.layers, self.rows[is_nested])

    def worst_facets(self, points: Floats, tolerance: float) -> tuple[Ints, Floats, Floats]:
        """Find the most violated facet at each point, for points of shape (dimension, count).

        Returns the indices of the points that violate a row by more than the tolerance, their
        violations, and the normals as columns. A normal is a subgradient of the row, found by
        backpropagation through the layers.
        """
        columns, values = np.ones((self.rows.shape[1], points.shape[1])), []
        columns[1 : 1 + self.dimension] = points
        for rows, width in self.layers:
            start, count = rows.shape[1], len(rows) // width
            values.append((rows @ columns[:start]).reshape(width, count, -1))
            values[-1].max(axis=0, out=columns[start : start + count])
        excess = self.rows @ columns
        outside = np.flatnonzero(excess.max(axis=0) > tolerance)
        worst = excess[:, outside].argmax(axis=0)
        normals = self.rows.T[:, worst]
        for (rows, _), pieces in zip(self.layers[::-1], values[::-1], strict=True):
            start = rows.shape[1]
            is_active = pieces[..., outside] == columns[start : len(normals), outside]
            weights = is_active * (normals[start:] / is_active.sum(axis=0))
            normals = normals[:start] + rows.T @ weights.reshape(len(rows), -1)
        return outside, excess[worst, outside], normals[1:]


def project(equalities: Floats, inequalities: Floats, kept: int) -> Polytope:
    """Project a polyhedron onto its first `kept` columns.

    With v = (1, kept columns, other columns), it is given by ``equalities @ v == 0`` and
    ``inequalities @ v <= 0``. The other columns are removed by substitution, as layers of maxima,
    or failing that by Fourier-Motzkin elimination. Equalities among the kept columns are left out
    of the result, since `spanning_box` finds the affine hull.
    """
    rows = _substituted(equalities, inequalities, 1 + kept)
    order: list[int] = [*range(1 + kept)]
    layers: list[Layer] = []
    while True:
        rows = _without_one_sided(rows, order)
        is_remaining = np.count_nonzero(rows, axis=0) > 0
        is_remaining[order] = False
        if not is_remaining.any():
            return Polytope(layers, rows[:, order])
        is_coupled = np.count_nonzero(rows[:, is_remaining], axis=1) > 1
        below, above = (is_remaining & ~(s * rows[is_coupled] > 0).any(axis=0) for s in (-1, 1))
        if not (below | above).any():
            rows = _fourier_motzkin(rows, is_remaining)
            continue
        rows = rows * np.where(above & ~below, -1, 1)  # a minimum is a maximum, negated
        widths = np.where(below | above, (rows < 0).sum(axis=0), 0)
        for width in np.unique(widths[widths > 0]).tolist():
            new = np.flatnonzero(widths == width)
            bounds = np.nonzero(rows[:, new].T < 0)[1].reshape(-1, width).T
            pieces = rows[bounds][..., order] / -rows[bounds, new][..., None]
            layers.append(Layer(pieces.reshape(-1, len(order)), width))
            rows = np.delete(rows, bounds.ravel(), axis=0)
            order += new.tolist()


def _substituted(equalities: Floats, inequalities: Floats, known: int) -> Floats:
    """The inequalities after Gaussian elimination of the columns from `known` on by equalities."""
    rows = np.vstack([equalities, inequalities])
    for index in range(len(equalities)):
        if rows[index, known:].any():
            column = known + np.abs(rows[index, known:]).argmax()
            pivot, others = rows[index] / rows[index, column], np.flatnonzero(rows[:, column])
            rows[others] = _sum_or_zero(rows[others], -rows[others, column, None] * pivot)
    return rows[len(equalities) :]


def _without_one_sided(rows: Floats, known: list[int]) -> Floats:
    """Drop the rows of each unknown column that is bounded on one side only: they can be met."""
    while True:
        is_one_sided = (rows > 0).any(axis=0) != (rows < 0).any(axis=0)
        is_one_sided[known] = False
        if not is_one_sided.any():
            return rows
        rows = rows[~rows[:, is_one_sided].any(axis=1)]


def _fourier_motzkin(rows: Floats, is_remaining: Bools) -> Floats:
    """Fourier-Motzkin elimination of the column that adds the fewest rows."""
    upper, lower = (rows > 0).sum(axis=0), (rows < 0).sum(axis=0)
    column = np.where(is_remaining, upper * lower - upper - lower, np.inf).argmin()
    if len(rows) + upper[column] * lower[column] > _MAX_ELIMINATION_ROWS:
        raise TooLargeError(
            "The constraints tie the capacity to other variables in too many ways to sample it: "
            f"without those they take over {_MAX_ELIMINATION_ROWS:,} rows. State them in mu alone."
        )
    entries = rows[:, column]
    first, second = (
        rows[side] / np.abs(entries[side, None]) for side in (entries > 0, entries < 0)
    )
    sums = _sum_or_zero(first[:, None], second).reshape(-1, rows.shape[1])
    return np.unique(np.vstack([rows[entries == 0], sums]), axis=0)


def _sum_or_zero(first: Floats, second: Floats) -> Floats:
    """The sum, with 0 where the terms cancel up to rounding error."""
    total = first + second
    return np.where(np.abs(total) > _CANCELLATION_RTOL * np.abs(first), total, 0.0)


def pilot_draws(dimension: int) -> int:
    """The number of draws in one round of whitening."""
    return max(_PILOT_DRAWS_PER_DIMENSION * dimension, _MIN_PILOT_STEPS * _CHAINS)


def uniform_draws(
    polytope: Polytope, box: Box, count: int, rng: np.random.Generator
) -> tuple[Floats, float]:
    """Draws of shape (count, coordinates), and the least effective sample size along any axis.

    Pilot runs first whiten the polytope by its sample covariance, and also serve as burn-in.
    """
    origin, axes, dimension = box.center, box.axes, len(box.axes)
    if not dimension:
        return np.tile(origin, (count, 1)), float(count)
    polytope, points = polytope.widened(_WIDENING, box.size), np.zeros((dimension, _CHAINS))
    axes = axes / (4 * np.sqrt(dimension))  # the polytope is usually much smaller than its box
    for _ in range(_MAX_PILOT_ROUNDS):
        pilot = _walk(polytope.moved(origin, axes), points, pilot_draws(dimension), rng)
        flat = pilot.transpose(1, 0, 2).reshape(dimension, -1)
        mean, (variances, rotation) = flat.mean(axis=1), np.linalg.eigh(np.atleast_2d(np.cov(flat)))
        deviations = np.sqrt(np.maximum(variances, 1e-4))
        origin, axes = origin + mean @ axes, (rotation * deviations).T @ axes
        points = (rotation / deviations).T @ (pilot[-1] - mean[:, None])
        if variances[0] > 1 / _MAX_VARIANCE_RATIO and variances[-1] < _MAX_VARIANCE_RATIO:
            break
    steps = _walk(polytope.moved(origin, axes), points, count + _CHAINS, rng)[1:]
    draws = steps.transpose(0, 2, 1).reshape(-1, dimension)[:count]
    return origin + draws @ axes, count * _efficiency(steps)


def _efficiency(steps: Floats) -> float:
    """The effective sample size for each draw, from the variance between the chains' means.

    For n independent draws, the variance of a chain's mean would be the total variance over n.
    """
    ratios = steps.var(axis=(0, 2)) / (len(steps) * steps.mean(axis=0).var(axis=1))
    return float(min(ratios.min(), 1))


def _walk(polytope: Polytope, points: Floats, draws: int, rng: np.random.Generator) -> Floats:
    """Run the chains from `points`. The result has the shape (steps, dimension, chains)."""
    advance, steps = _advance_function(polytope), [points]
    while (len(steps) - 1) * _CHAINS < draws:
        steps.append(_billiard_step(advance, steps[-1], rng))
    return np.array(steps[1:])


def _billiard_step(advance: _Advance, start: Floats, rng: np.random.Generator) -> Floats:
    """One step of all chains, on points of shape (dimension, chains).

    At a facet with the normal n, the velocity v becomes ``v - 2 n (n'v) / (n'n)``.
    """
    end, points = start.copy(), start
    moving: Ints = np.arange(start.shape[1])
    velocities = rng.normal(size=start.shape)
    times = _MEAN_TRAVEL_TIME * rng.uniform(0.5, 1.5, moving.size)
    for _ in range(_MAX_REFLECTIONS * (len(start) + 1)):
        spent, normals = advance(points, velocities, times)
        points, times = points + spent * velocities, times - spent
        if (is_done := times <= 0).any():
            end[:, moving[is_done]] = points[:, is_done]
            moving, times = moving[~is_done], times[~is_done]
            points, velocities, normals = (x[:, ~is_done] for x in (points, velocities, normals))
            if not moving.size:
                break
        velocities -= normals * (
            2 * _column_dots(normals, velocities) / _column_dots(normals, normals)
        )
    return end


def _advance_function(polytope: Polytope) -> _Advance:
    """A function that gives each chain's time to its next facet, and that facet's normal.

    Its arguments are the points, their velocities, and a limit on each time.
    """
    plain, nested = polytope.split()
    offsets, facet_normals = plain[:, 0], np.ascontiguousarray(plain[:, 1:])

    def advance(points: Floats, velocities: Floats, limits: Floats) -> tuple[Floats, Floats]:
        times, normals = limits.copy(), velocities.copy()
        if offsets.size:
            rates = velocities.T @ facet_normals.T
            rates /= np.maximum(-offsets - points.T @ facet_normals.T, _MIN_DIVISOR)
            first = rates.argmax(axis=1)
            rate = rates[np.arange(first.size), first]
            hits = np.flatnonzero(rate * limits > 1)
            times[hits], normals[:, hits] = 1 / rate[hits], facet_normals.T[:, first[hits]]
        # For rows with layers, find the crossing by Newton's method from outside. The violation is
        # convex and piecewise linear in time, so this takes finitely many steps.
        pending = np.arange(times.size if len(nested.rows) else 0)
        while pending.size:
            ends = points[:, pending] + times[pending] * velocities[:, pending]
            outside, excess, facets = nested.worst_facets(ends, _FACET_TOLERANCE)
            pending = pending[outside]
            back = excess / np.maximum(_column_dots(facets, velocities[:, pending]), _MIN_DIVISOR)
            earlier = np.maximum(times[pending] - back, 0)
            has_moved = (earlier < times[pending]) & (earlier > 0)
            times[pending], normals[:, pending] = earlier, facets
            pending = pending[has_moved]
        return times, normals

    return advance


def _column_dots(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", first, second))

"""The billiard walk of Gryazina and Polyak, on many chains at once. Points are columns.

A step goes straight in a random direction, and is reflected at the facets. It keeps the uniform
distribution, and needs far less work for an independent draw than hit-and-run.
"""

from collections.abc import Callable

import numpy as np

from cvxchoquet._conic.sampling.hull import FLAT, Box
from cvxchoquet._conic.sampling.projection import Polytope
from cvxchoquet._input.types import Floats, Ints

CHAINS = 250
# A step's mean length, in standard deviations along each coordinate.
_LENGTH = 3.0
# A step with more reflections a dimension is undone, which keeps the distribution.
_MOST_REFLECTIONS = 60
# The polytope is round once no variance is off by more than this factor.
_ROUND, _MOST_ROUNDINGS = 3.0, 20
_PILOT_DRAWS_PER_DIMENSION, _LEAST_PILOT_STEPS = 20, 4
# Rows are widened by more than a flat polytope is thick, so that those along it are never hit.
_MARGIN, _ON_FACET, _TINY = 2 * FLAT, 1e-14, 1e-100


def pilot_draws(dimension: int) -> int:
    """Those of one round of rounding."""
    return max(_PILOT_DRAWS_PER_DIMENSION * dimension, _LEAST_PILOT_STEPS * CHAINS)


def uniform_draws(
    polytope: Polytope, box: Box, count: int, rng: np.random.Generator
) -> tuple[Floats, float]:
    """The draws as rows, and the least effective sample size of any coordinate."""
    origin, axes, dimension = box.center, box.axes, len(box.axes)
    if not dimension:
        return np.tile(origin, (count, 1)), float(count)
    polytope, points = polytope.widened(_MARGIN, box.size), np.zeros((dimension, CHAINS))
    axes = axes / (4 * np.sqrt(dimension))  # most of a box is in its corners
    for _ in range(_MOST_ROUNDINGS):
        pilot = _walk(polytope.moved(origin, axes), points, pilot_draws(dimension), rng)
        flat = pilot.transpose(1, 0, 2).reshape(dimension, -1)
        mean, (variances, rotation) = flat.mean(axis=1), np.linalg.eigh(np.atleast_2d(np.cov(flat)))
        deviations = np.sqrt(np.maximum(variances, 1e-4))
        origin, axes = origin + mean @ axes, (rotation * deviations).T @ axes
        points = (rotation / deviations).T @ (pilot[-1] - mean[:, None])
        if variances[0] > 1 / _ROUND and variances[-1] < _ROUND:
            break
    steps = _walk(polytope.moved(origin, axes), points, count + CHAINS, rng)[1:]
    draws = steps.transpose(0, 2, 1).reshape(-1, dimension)[:count]
    return origin + draws @ axes, count * _efficiency(steps)


def _efficiency(steps: Floats) -> float:
    """Independent draws would give the chains' means a variance of one over their length."""
    ratios = steps.var(axis=(0, 2)) / (len(steps) * steps.mean(axis=0).var(axis=1))
    return float(min(ratios.min(), 1))


def _walk(polytope: Polytope, points: Floats, draws: int, rng: np.random.Generator) -> Floats:
    """Steps by dimensions by chains."""
    advance, steps = _mover(polytope), [points]
    while (len(steps) - 1) * CHAINS < draws:
        steps.append(_step(advance, steps[-1], rng))
    return np.array(steps[1:])


Mover = Callable[[Floats, Floats, Floats], tuple[Floats, Floats]]


def _step(advance: Mover, start: Floats, rng: np.random.Generator) -> Floats:
    end, points = start.copy(), start
    moving: Ints = np.arange(start.shape[1])
    velocities, times = rng.normal(size=start.shape), _LENGTH * rng.uniform(0.5, 1.5, moving.size)
    for _ in range(_MOST_REFLECTIONS * (len(start) + 1)):
        spent, normals = advance(points, velocities, times)
        points, times = points + spent * velocities, times - spent
        if (is_done := times <= 0).any():
            end[:, moving[is_done]] = points[:, is_done]
            moving, times = moving[~is_done], times[~is_done]
            points, velocities, normals = (x[:, ~is_done] for x in (points, velocities, normals))
            if not moving.size:
                break
        velocities -= normals * (2 * _dots(normals, velocities) / _dots(normals, normals))
    return end


def _mover(polytope: Polytope) -> Mover:
    """It gives the time to the next facet, up to a limit, and that facet's normal."""
    plain, nested = polytope.split()
    offsets, slopes = plain[:, 0], np.ascontiguousarray(plain[:, 1:])

    def advance(points: Floats, velocities: Floats, limits: Floats) -> tuple[Floats, Floats]:
        times, normals = limits.copy(), velocities.copy()
        if offsets.size:
            rates = velocities.T @ slopes.T
            rates /= np.maximum(-offsets - points.T @ slopes.T, _TINY)
            first = rates.argmax(axis=1)
            rate = rates[np.arange(first.size), first]
            hits = np.flatnonzero(rate * limits > 1)
            times[hits], normals[:, hits] = 1 / rate[hits], slopes.T[:, first[hits]]
        # Newton's method from outside, which on a piecewise-linear convex function ends.
        late = np.arange(times.size if len(nested.rows) else 0)
        while late.size:
            ends = points[:, late] + times[late] * velocities[:, late]
            outside, excess, facets = nested.worst_facets(ends, _ON_FACET)
            late = late[outside]
            back = excess / np.maximum(_dots(facets, velocities[:, late]), _TINY)
            earlier = np.maximum(times[late] - back, 0)
            has_moved = (earlier < times[late]) & (earlier > 0)
            times[late], normals[:, late] = earlier, facets
            late = late[has_moved]
        return times, normals

    return advance


def _dots(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", first, second))

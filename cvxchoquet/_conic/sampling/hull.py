"""A polytope's affine hull, and a box of about its shape, from linear programs alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cvxchoquet._input.types import Floats

# A width below this share of the points' size is none.
FLAT = 1e-10


class Box(NamedTuple):
    """`center` is inside the polytope. The orthogonal `axes` span it, and are about as wide."""

    center: Floats
    axes: Floats
    size: float


def spanning_box(lowest: Callable[[Floats], Floats], count: int) -> Box:
    """`lowest` gives a point that minimizes a linear function of the `count` coordinates.

    Each direction is orthogonal to the spans of the earlier ones. So the polytope is flat or thin
    along the last, whether an equality says so or inequalities imply it.
    """
    rng, remaining = np.random.default_rng(0), np.eye(count)
    points, axes, size = [], [], 0.0
    while len(remaining):
        direction = rng.normal(size=len(remaining)) @ remaining
        direction /= np.linalg.norm(direction)
        low, high = lowest(direction), lowest(-direction)
        points += [low, high]
        size, width = max(size, np.abs(points[-2:]).max()), direction @ (high - low)
        spent = remaining @ (high - low if width > FLAT * size else direction)
        if width > FLAT * size:
            axes.append(spent @ remaining)
        remaining = np.linalg.qr(spent[:, None], mode="complete")[0][:, 1:].T @ remaining
    return Box(np.mean(points, axis=0), np.reshape(axes, (-1, count)), size)

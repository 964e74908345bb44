"""Plots of one capacity: its Shapley values, its interaction indices and its lattice of values."""

from math import comb
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.summary import format_numbers
from cvxchoquet._errors import TooLargeError
from cvxchoquet._estimators.additive.estimators import AdditiveEstimator
from cvxchoquet._estimators.integral.base import IntegralEstimator
from cvxchoquet._estimators.integral.fusion import FusionClassifier
from cvxchoquet._plotting.style import (
    NEGATIVE,
    NEUTRAL,
    POSITIVE,
    axes_for,
    colorbar_beside,
    criteria_labels,
    ranked_bars,
)

# The most criteria for which the heat map of interactions prints the numbers in its cells.
_MAX_ANNOTATED_CRITERIA = 12
# The most criteria whose lattice is drawn.
_MAX_DRAWN_LATTICE_CRITERIA = 6


def importances(capacity: Any, ax: Axes | None = None) -> Axes:
    """Bars of a capacity's Shapley values. For importances on data, see `explanation`.

    Parameters
    ----------
    capacity : Capacity or fitted estimator
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    mu = _capacity_of(capacity)
    return ranked_bars(ax, criteria_labels(mu), mu.shapley(), "Shapley value of the capacity")


def interactions(capacity: Any, ax: Axes | None = None) -> Axes:
    """A heat map of the pairs' interaction indices: blue for complements, red for substitutes.

    Parameters
    ----------
    capacity : Capacity or fitted estimator
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    mu = _capacity_of(capacity)
    d, names, matrix = len(mu.criteria), criteria_labels(mu), mu.interaction()
    side = max(0.36 * d, 3.6) + 0.085 * max(len(line) for n in names for line in n.split("\n"))
    ax = axes_for(ax, 1.9 + 1.07 * side, 0.6 + side)
    # The floor keeps rounding errors of an additive capacity from showing as colour.
    limit = max(np.abs(matrix).max(), 0.01 * np.abs(mu.shapley()).max()) or 1.0
    ax.set_facecolor("#dddddd")
    image = ax.imshow(
        np.ma.masked_array(matrix, np.eye(d, dtype=bool)),
        cmap="RdBu",
        aspect="auto",
        vmin=-limit,
        vmax=limit,
    )
    colorbar_beside(ax, image, "substitutes  ←  →  complements")
    angle = 90 if any("\n" in name for name in names) else 45  # slanted two-line labels overlap
    ax.set_xticks(range(d), names, rotation=angle, ha="right", va="center", rotation_mode="anchor")
    ax.set_yticks(range(d), names)
    if d <= _MAX_ANNOTATED_CRITERIA:
        texts = format_numbers(np.append(matrix, limit), digits=2)
        for row, column in zip(*np.nonzero(1 - np.eye(d)), strict=True):
            color = "white" if abs(matrix[row, column]) > 0.6 * limit else "black"
            ax.text(
                column, row, texts[row * d + column], ha="center", va="center", color=color, size=8
            )
    return ax


def lattice(capacity: Any, ax: Axes | None = None) -> Axes:
    """The subsets with their values. An edge is as wide as its gain, and red if negative.

    Parameters
    ----------
    capacity : Capacity or fitted estimator
        With at most six criteria.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    mu = _capacity_of(capacity)
    d = len(mu.criteria)
    if d > _MAX_DRAWN_LATTICE_CRITERIA:
        raise TooLargeError(
            f"A lattice of 2^{d} subsets is too large to draw; the limit is "
            f"{_MAX_DRAWN_LATTICE_CRITERIA} criteria. Use importances and interactions."
        )
    ax = axes_for(ax, 5 + 0.62 * comb(d, d // 2), 1.5 + 0.9 * d)
    values = {frozenset(subset): value for subset, value in mu.to_dict().items()}
    positions: dict[frozenset[Any], tuple[float, float]] = {}
    for size in range(d + 1):
        layer = [subset for subset in values if len(subset) == size]
        positions |= {subset: ((i + 0.5) / len(layer), size) for i, subset in enumerate(layer)}
    edges = [(s, s | {name}) for s in values for name in mu.criteria if name not in s]
    gains = np.array([values[upper] - values[lower] for lower, upper in edges])
    relative = gains / (np.abs(gains).max() or 1)
    lines = [[positions[lower], positions[upper]] for lower, upper in edges]
    colors = [NEGATIVE if gain < -1e-9 else POSITIVE for gain in relative]
    ax.add_collection(
        LineCollection(lines, linewidths=0.3 + 4 * abs(relative), colors=colors, alpha=0.5)
    )

    names = criteria_labels(mu)
    short = all(len(name) <= 2 for name in names)
    codes = names if short else [str(i + 1) for i in range(d)]
    box = {"boxstyle": "round", "facecolor": "white", "edgecolor": NEUTRAL}
    for subset, text in zip(values, format_numbers(np.array([*values.values()])), strict=True):
        members = ",".join(c for c, name in zip(codes, mu.criteria, strict=True) if name in subset)
        ax.text(
            *positions[subset],
            f"{members or '∅'}\n{text}",
            ha="center",
            va="center",
            size=8,
            bbox=box,
        )
    if not short:
        key = "\n".join(f"{c}  {name}" for c, name in zip(codes, names, strict=True))
        ax.text(1.01, 1, key, transform=ax.transAxes, va="top", size="small")
    ax.set(xlim=(0, 1), ylim=(-0.4, d + 0.4))
    ax.set_axis_off()
    return ax


def _capacity_of(source: Any) -> Capacity:
    """The capacity itself, or that of a fitted Choquet estimator."""
    if isinstance(source, AdditiveEstimator):
        raise TypeError(
            f"A {type(source).__name__} has a capacity only between two rows. "
            "Pass model.capacity_between(low, high), or see plot.explanation for importances."
        )
    if isinstance(source, IntegralEstimator | FusionClassifier):
        return source.capacity_
    if not isinstance(source, Capacity):
        raise TypeError(f"Expected a Capacity or a fitted estimator, got {type(source).__name__}.")
    return source

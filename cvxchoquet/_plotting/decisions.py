"""Plots of an elicitation's results: acceptability indices and the necessary relation."""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from cvxchoquet._decisions.results import Acceptabilities
from cvxchoquet._errors import TooLargeError
from cvxchoquet._input.types import Bools, Floats, Ints
from cvxchoquet._plotting.style import (
    NEUTRAL,
    POSITIVE,
    axes_for,
    colorbar_beside,
    labels,
    slant_ticks,
)
from cvxchoquet._solving.report import Preferences

# The most alternatives in one plot.
_MAX_ALTERNATIVES = 60
# The most columns for which a heat map prints the numbers in its cells.
_MAX_ANNOTATED_COLUMNS = 20
# The number of passes over the layers of a Hasse diagram to reduce edge crossings.
_BARYCENTER_SWEEPS = 8


def acceptabilities(shares: Any, ax: Axes | None = None) -> Axes:
    """A heat map of how likely each alternative is to take each rank or grade, or to win each pair.

    Parameters
    ----------
    shares : Acceptabilities, or one of its matrices
        From `Elicitation.sample`, with at most 60 alternatives. By default the ranks are shown.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    shares = shares.rank_acceptability if isinstance(shares, Acceptabilities) else shares
    if not getattr(shares, "rows", ()) or shares.dtype == bool:
        raise TypeError(
            "Expected what Elicitation.sample returns, or one of its matrices, unsliced; "
            f"got {type(shares).__name__}."
        )
    _check_count(len(shares))
    values, column_order = np.asarray(shares), np.arange(len(shares.columns))
    by_heading = {"rank": -column_order, "grade": column_order}
    weights = by_heading.get(shares.heading, np.ones(column_order.size))
    order = np.argsort(-values @ weights, kind="stable")
    column_order = column_order if shares.heading in ("rank", "grade") else order
    rows, columns = labels(shares.rows), labels(shares.columns, 20, lines=1)
    is_annotated, longest = column_order.size <= _MAX_ANNOTATED_COLUMNS, max(map(len, columns))
    width = max(column_order.size * (0.45 if is_annotated else 0.24), 4)
    is_slanted = 0.1 * longest * column_order.size > width
    ax = axes_for(ax, 3.2 + width, 1 + max(0.34 * len(rows), 2.5) + 0.06 * longest * is_slanted)
    values = values[order][:, column_order]
    image = ax.imshow(values, cmap="Blues", vmin=0, vmax=values.max() or 1, aspect="auto")
    ax.set_xticks(range(column_order.size), [columns[i] for i in column_order])
    if is_slanted:
        slant_ticks(ax)
    ax.set_yticks(range(len(rows)), [rows[i] for i in order])
    ax.set_xlabel(shares.heading)
    for row, column in np.argwhere(values) if is_annotated else ():
        share = values[row, column]
        text = "<.01" if share < 0.005 else ">.99" if 0.995 <= share < 1 else f"{share:.2f}"
        color = "white" if share > 0.6 * values.max() else "black"
        ax.text(column, row, text, ha="center", va="center", color=color, size=8)
    colorbar_beside(ax, image, "share of the draws")
    return ax


def hasse(preferences: Any, ax: Axes | None = None) -> Axes:
    """The Hasse diagram of the necessary preference relation, with the best at the top.

    Alternatives that always tie share a box. If no downward path joins two alternatives, the
    statements leave their order undecided.

    Parameters
    ----------
    preferences : what `Elicitation.preferences` returns, or its first matrix
        With at most 60 alternatives.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    given = preferences.necessary if isinstance(preferences, Preferences) else preferences
    relation = np.asarray(given)
    if relation.dtype != bool or relation.ndim != 2 or relation.shape != relation.T.shape:
        raise TypeError(f"Expected what preferences() returns, got {type(preferences).__name__}.")
    _check_count(len(relation))
    if ((relation @ relation) & ~relation).any() or not relation.diagonal().all():
        raise ValueError(
            "The relation is not a preorder. Pass the necessary relation, not the possible one."
        )
    names = labels(getattr(given, "rows", ()) or range(len(relation)), 16)
    firsts, classes = np.unique((relation & relation.T).argmax(axis=1), return_inverse=True)
    above = relation[np.ix_(firsts, firsts)] & ~np.eye(firsts.size, dtype=bool)
    texts = [
        " =\n".join(names[i] for i in np.flatnonzero(classes == c)) for c in range(firsts.size)
    ]
    depths, paths = _layers(above)
    widths = np.full(depths.size, 0.15)
    widths[: len(texts)] = [0.4 + 0.085 * max(map(len, text.split("\n"))) for text in texts]
    x = _horizontal_positions(depths, paths, widths)
    half_width = (np.abs(x) + widths / 2).max()
    box_height = 0.3 + 0.17 * max(text.count("\n") for text in texts)
    step = box_height + np.clip(0.15 * half_width, 0.35, 1.2)
    ax = axes_for(ax, max(2 * half_width, 4) + 0.3, 0.5 + step * (depths.max() + 1))
    for path in paths:
        # An edge is vertical within a layer of boxes, and slanted only between layers.
        y = (depths[path, None] + np.array([-1, 0, 1]) * (box_height / 2 / step)).ravel()
        ax.plot(x[path].repeat(3)[1:-1], y[1:-1], color=POSITIVE, linewidth=1, alpha=0.7)
    box = {"boxstyle": "round", "facecolor": "white", "edgecolor": NEUTRAL}
    for node, text in enumerate(texts):
        ax.text(x[node], depths[node], text, ha="center", va="center", size=9, bbox=box)
    ax.set(xlim=(-max(half_width, 2), max(half_width, 2)), ylim=(depths.max() + 0.5, -0.5))
    ax.set_title("A path downwards: necessarily at least as good", size="medium")
    ax.set_axis_off()
    return ax


def _layers(above: Bools) -> tuple[Ints, list[list[int]]]:
    """Assign a strict partial order's nodes to layers, by the longest path from the top.

    It returns each node's layer, and each edge of the transitive reduction as a path of nodes. An
    edge gets a dummy node in each layer that it crosses, so that it passes behind no box. The dummy
    nodes are numbered after the real ones.
    """
    depths = [0] * len(above)
    for node in np.argsort(above.sum(axis=0)).tolist():
        depths[node] = max((depths[i] + 1 for i in np.flatnonzero(above[:, node])), default=0)
    paths = []
    for upper, lower in np.argwhere(above & ~(above @ above)).tolist():
        crossed = range(depths[upper] + 1, depths[lower])
        paths.append([upper, *range(len(depths), len(depths) + len(crossed)), lower])
        depths += crossed
    return np.array(depths), paths


def _horizontal_positions(depths: Ints, paths: list[list[int]], widths: Floats) -> Floats:
    """The x coordinate of each node, by the barycenter heuristic for reducing edge crossings.

    Each layer in turn is sorted by the mean x of each node's neighbours, and centered on 0.
    """
    adjacency, x = np.zeros((depths.size,) * 2), np.zeros(depths.size)
    for upper, lower in (link for path in paths for link in pairwise(path)):
        adjacency[upper, lower] = adjacency[lower, upper] = 1
    for depth in [*range(depths.max() + 1)] * _BARYCENTER_SWEEPS:
        nodes = np.flatnonzero(depths == depth)
        barycenters = adjacency[nodes] @ x / np.maximum(adjacency[nodes].sum(axis=1), 1)
        nodes = nodes[np.argsort(barycenters, kind="stable")]
        x[nodes] = np.cumsum(widths[nodes]) - (widths[nodes] + widths[nodes].sum()) / 2
    return x


def _check_count(count: int) -> None:
    if count > _MAX_ALTERNATIVES:
        raise TooLargeError(
            f"{count} alternatives are too many to draw; the limit is {_MAX_ALTERNATIVES}."
        )

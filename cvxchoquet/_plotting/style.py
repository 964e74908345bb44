"""What the pictures share."""

import textwrap
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from cvxchoquet._input.types import Floats

POSITIVE, NEGATIVE, NEUTRAL = "#2166ac", "#b2182b", "#888888"


def axes_for(ax: Axes | None, width: float, height: float) -> Axes:
    return plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def labels(names: Iterable[Hashable], width: int = 28) -> list[str]:
    """Long names on two lines. Dollar signs would start mathematical text."""
    wrapped = (textwrap.fill(str(name), width, max_lines=2, placeholder="…") for name in names)
    return [label.replace("$", r"\$") for label in wrapped]


def line_style(index: int) -> dict[str, Any]:
    """Forty lines that can be told apart."""
    return {"color": f"C{index % 10}", "linestyle": ("-", "--", ":", "-.")[index // 10 % 4]}


def legend_beside(ax: Axes, title: str | None = None, columns: int = 1) -> None:
    ax.legend(
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
        title=title,
        ncols=columns,
    )


def ranked_bars(ax: Axes | None, names: Sequence[str], values: Floats, quantity: str) -> Axes:
    """Horizontal bars, the longest on top."""
    ax = axes_for(ax, 7, 1.2 + 0.36 * len(names))
    order = np.argsort(-np.abs(values), kind="stable")
    colors = [NEGATIVE if value < 0 else POSITIVE for value in values[order]]
    bars = ax.barh(range(len(names)), values[order], color=colors)
    ax.bar_label(bars, numbers(values[order]), padding=3, fontsize="small")
    ax.set_yticks(range(len(names)), [names[i] for i in order])
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.axvline(0, color=NEUTRAL, linewidth=0.8)
    ax.use_sticky_edges = bool((values >= -1e-9 * np.abs(values).max()).all())
    ax.margins(x=0.15)
    ax.set_xlabel(quantity)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def numbers(values: Floats, digits: int = 3) -> list[str]:
    """With the decimals that give the largest one this many digits."""
    decimals = max(0, digits - 1 - int(np.floor(np.log10(np.abs(values).max() or 1))))
    return [f"{value:z.{decimals}f}" for value in values.ravel()]

"""What the pictures share."""

import textwrap
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.summary import numbers
from cvxchoquet._capacity.vocabulary import criteria_of
from cvxchoquet._input.types import Floats

# Blue, for positive values and ordinary lines.
POSITIVE = "#2166ac"
# Red, for negative values.
NEGATIVE = "#b2182b"
# Grey, for reference lines and outlines.
NEUTRAL = "#888888"


def axes_for(ax: Axes | None, width: float, height: float) -> Axes:
    return plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def label(name: Hashable, width: int = 28, lines: int = 2) -> str:
    """A name on so many lines. One that is too long keeps both its ends, where names differ."""
    text = " ".join(str(name).split())
    wrapped = textwrap.wrap(text, width)
    if len(wrapped) > lines == 1:
        wrapped = [f"{text[: width // 2]}…{text[1 - width // 2 :]}"]
    elif len(wrapped) > lines:
        wrapped = [*wrapped[: lines - 1], f"…{textwrap.wrap(text[::-1], width - 1)[0][::-1]}"]
    return "\n".join(wrapped).replace("$", r"\$")  # or it would start mathematical text


def labels(names: Iterable[Hashable], width: int = 28, lines: int = 2) -> list[str]:
    """Those that shortening would make alike get their number among the names."""
    texts = list(map(str, names))
    short = {text: label(text, width, lines) for text in texts}
    counts = Counter(short.values())
    return [short[text] + f" [{i}]" * (counts[short[text]] > 1) for i, text in enumerate(texts)]


def criteria_labels(capacity: Capacity, width: int = 28) -> list[str]:
    named = zip(labels(capacity.criteria, width), criteria_of(capacity).marks(), strict=True)
    return [name + mark for name, mark in named]


def line_style(index: int) -> dict[str, Any]:
    """Forty lines that can be told apart."""
    return {"color": f"C{index % 10}", "linestyle": ("-", "--", ":", "-.")[index // 10 % 4]}


def slant_ticks(ax: Axes) -> None:
    plt.setp(ax.get_xticklabels(), rotation=45, ha="right", rotation_mode="anchor")


def legend_beside(
    ax: Axes, lines: Sequence[Any], names: Sequence[str], title: str | None = None, columns: int = 1
) -> None:
    legend = ax.legend(
        lines,
        ["-"] * len(names),  # matplotlib may drop a label that starts with an underscore
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
        title=title,
        ncols=columns,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)


def fit_height_to_legend(ax: Axes) -> None:
    """For a figure that was made here. A legend that hangs below the axes would be cut."""
    figure, legend = ax.get_figure(), ax.get_legend()
    if isinstance(figure, Figure) and legend is not None:
        needed = legend.get_window_extent().height / figure.dpi + 0.8
        figure.set_figheight(max(figure.get_figheight(), needed))


def colorbar_beside(ax: Axes, colors: Any, quantity: str) -> None:
    """As tall as the axes, and part of them, so that the layout makes room for both."""
    ax.figure.colorbar(colors, cax=ax.inset_axes((1.03, 0, 0.035, 1)), label=quantity)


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

"""The colours, labels, legends and bar chart that the plots share."""

import textwrap
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.summary import format_numbers
from cvxchoquet._capacity.vocabulary import criteria_of
from cvxchoquet._input.types import Floats

# Blue, for positive values and ordinary lines.
POSITIVE = "#2166ac"
# Red, for negative values.
NEGATIVE = "#b2182b"
# Grey, for reference lines and outlines.
NEUTRAL = "#888888"


def axes_for(ax: Axes | None, width: float, height: float) -> Axes:
    """The given axes, or those of a new figure of this size in inches."""
    return plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def label(name: Hashable, width: int = 28, lines: int = 2) -> str:
    """A name wrapped to at most `lines` lines of `width` characters.

    A longer name loses its middle, because similar names tend to differ at their start or end.
    """
    text = " ".join(str(name).split())
    wrapped = textwrap.wrap(text, width)
    if len(wrapped) > lines == 1:
        wrapped = [f"{text[: width // 2]}…{text[1 - width // 2 :]}"]
    elif len(wrapped) > lines:
        wrapped = [*wrapped[: lines - 1], f"…{textwrap.wrap(text[::-1], width - 1)[0][::-1]}"]
    return "\n".join(wrapped).replace("$", r"\$")  # a bare $ would start mathtext


def labels(names: Iterable[Hashable], width: int = 28, lines: int = 2) -> list[str]:
    """The `label` of each name, with its index appended if different names get the same label."""
    texts = list(map(str, names))
    short = {text: label(text, width, lines) for text in texts}
    counts = Counter(short.values())
    return [short[text] + f" [{i}]" * (counts[short[text]] > 1) for i, text in enumerate(texts)]


def criteria_labels(capacity: Capacity, width: int = 28) -> list[str]:
    """The labels of a capacity's criteria, with the reversed ones marked."""
    named = zip(labels(capacity.criteria, width), criteria_of(capacity).marks(), strict=True)
    return [name + mark for name, mark in named]


def line_style(index: int) -> dict[str, Any]:
    """The colour and dash pattern of the line with this index. Styles repeat after 40 lines."""
    return {"color": f"C{index % 10}", "linestyle": ("-", "--", ":", "-.")[index // 10 % 4]}


def slant_ticks(ax: Axes) -> None:
    plt.setp(ax.get_xticklabels(), rotation=45, ha="right", rotation_mode="anchor")


def legend_beside(
    ax: Axes, lines: Sequence[Any], names: Sequence[str], title: str | None = None, columns: int = 1
) -> None:
    """Add a legend to the right of the axes."""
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
    """Make the figure tall enough for its legend. Do not call it on a figure that the user made."""
    figure, legend = ax.get_figure(), ax.get_legend()
    if isinstance(figure, Figure) and legend is not None:
        needed = legend.get_window_extent().height / figure.dpi + 0.8
        figure.set_figheight(max(figure.get_figheight(), needed))


def colorbar_beside(ax: Axes, colors: Any, quantity: str) -> None:
    """Add a colour bar as an inset, so that it is as tall as the axes and is laid out with them."""
    ax.figure.colorbar(colors, cax=ax.inset_axes((1.03, 0, 0.035, 1)), label=quantity)


def ranked_bars(ax: Axes | None, names: Sequence[str], values: Floats, quantity: str) -> Axes:
    """Horizontal bars, the longest on top."""
    ax = axes_for(ax, 7, 1.2 + 0.36 * len(names))
    order = np.argsort(-np.abs(values), kind="stable")
    colors = [NEGATIVE if value < 0 else POSITIVE for value in values[order]]
    bars = ax.barh(range(len(names)), values[order], color=colors)
    ax.bar_label(bars, format_numbers(values[order]), padding=3, fontsize="small")
    ax.set_yticks(range(len(names)), [names[i] for i in order])
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.axvline(0, color=NEUTRAL, linewidth=0.8)
    ax.use_sticky_edges = bool((values >= -1e-9 * np.abs(values).max()).all())
    ax.margins(x=0.15)
    ax.set_xlabel(quantity)
    ax.spines[["top", "right"]].set_visible(False)
    return ax

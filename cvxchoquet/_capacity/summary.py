"""Formatting of numbers and text tables, and the text of `Capacity.summary`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from cvxchoquet._capacity.vocabulary import SetFunction, criteria_of
from cvxchoquet._input.types import Floats

# The most pairs whose interaction a summary lists.
_MAX_SHOWN_PAIRS = 10


def text_table(lines: Sequence[Sequence[str]], alignments: str) -> str:
    """Lines of cells as aligned text. `alignments` has "<" or ">" for each column."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(alignments, widths, strict=True)]
    return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in lines)


def format_numbers(values: Floats, digits: int = 3, beside: Floats | None = None) -> list[str]:
    """The values as text, all with the same number of decimals.

    That number gives `digits` significant digits to the largest magnitude in `values`, or in
    `beside` if that is given.
    """
    largest = np.abs(values if beside is None else beside).max() or 1
    decimals = max(0, digits - 1 - int(np.floor(np.log10(largest))))
    return [f"{value:z.{decimals}f}" for value in values.ravel()]


def summarize(capacity: SetFunction[float, Floats, Any], monotone: bool | None) -> str:
    """The text of `Capacity.summary`. `monotone` is None if it is too costly to determine."""
    names = marked_names(capacity)
    facts = [f"{len(names)} criteria", f"k={capacity.k}", f"total {capacity.total:.4g}"]
    if monotone is not None:
        facts.append("monotone" if monotone else "not monotone")
    if len(names) > 1 and capacity.total > 0:
        facts.append(f"orness {capacity.orness() / capacity.total:.3f}")

    shapley, alone = capacity.shapley(), capacity.moebius(max_size=1)
    shown = partial(format_numbers, digits=4, beside=np.append(shapley, alone))

    ranked = np.argsort(-np.abs(shapley), kind="stable")
    rows = [
        *zip((names[i] for i in ranked), shown(shapley[ranked]), shown(alone[ranked]), strict=True)
    ]
    sections = [
        "Capacity: " + ", ".join(facts),
        text_table([("criterion", "Shapley", "alone"), *rows], "<>>"),
    ]

    first, second = np.triu_indices(len(names), 1)
    pairs = capacity.interaction()[first, second]
    strongest = np.argsort(-np.abs(pairs), kind="stable")[:_MAX_SHOWN_PAIRS]
    rows = [
        (f"{names[first[i]]} & {names[second[i]]}", text, interaction_label(pairs[i]))
        for i, text in zip(strongest, shown(pairs[strongest]), strict=True)
        if float(text) != 0
    ]
    if rows:
        sections.append(text_table([("strongest pairs", "interaction", ""), *rows], "<>>"))
    return "\n\n".join(sections)


def marked_names(capacity: SetFunction[float, Floats, Any]) -> list[str]:
    """The criteria's names for display, with the reversed ones marked."""
    marks = criteria_of(capacity).marks()
    return [f"{name}{mark}" for name, mark in zip(capacity.criteria, marks, strict=True)]


def interaction_label(interaction: float) -> str:
    """The word for a pair of criteria with this non-zero interaction index."""
    return "complements" if interaction > 0 else "substitutes"

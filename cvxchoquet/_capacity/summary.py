"""A capacity as a table of text."""

from typing import Any

import numpy as np

from cvxchoquet._capacity.tabulation import text_table
from cvxchoquet._capacity.vocabulary import SetFunction, criteria_of
from cvxchoquet._input.types import Floats

_SHOWN_PAIRS = 10


def summarize(capacity: SetFunction[float, Floats, Any], monotone: bool | None) -> str:
    names = marked_names(capacity)
    facts = [f"{len(names)} criteria", f"k={capacity.k}", f"total {capacity.total:.4g}"]
    if monotone is not None:
        facts.append("monotone" if monotone else "not monotone")
    if len(names) > 1 and capacity.total > 0:
        facts.append(f"orness {capacity.orness() / capacity.total:.3f}")

    shapley, alone = capacity.shapley(), capacity.moebius(max_size=1)
    scale = max(np.abs(shapley).max(), np.abs(alone).max()) or 1.0
    decimals = max(0, 3 - int(np.floor(np.log10(scale))))

    def number(value: float) -> str:
        return f"{value:z.{decimals}f}"

    ranked = np.argsort(-np.abs(shapley), kind="stable")
    rows = [(names[i], number(shapley[i]), number(alone[i])) for i in ranked]
    sections = [
        "Capacity: " + ", ".join(facts),
        text_table([("criterion", "Shapley", "alone"), *rows], "<>>"),
    ]

    first, second = np.triu_indices(len(names), 1)
    pairs = capacity.interaction()[first, second]
    strongest = np.argsort(-np.abs(pairs), kind="stable")[:_SHOWN_PAIRS]
    rows = [
        (f"{names[first[i]]} & {names[second[i]]}", number(pairs[i]), reading_of(pairs[i]))
        for i in strongest
        if float(number(pairs[i])) != 0
    ]
    if rows:
        sections.append(text_table([("strongest pairs", "interaction", ""), *rows], "<>>"))
    return "\n\n".join(sections)


def marked_names(capacity: SetFunction[float, Floats, Any]) -> list[str]:
    marks = criteria_of(capacity).marks()
    return [f"{name}{mark}" for name, mark in zip(capacity.criteria, marks, strict=True)]


def reading_of(interaction: float) -> str:
    return "complements" if interaction > 0 else "substitutes"

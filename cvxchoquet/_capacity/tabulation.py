"""Tables of text."""

from collections.abc import Sequence

import numpy as np

from cvxchoquet._input.types import Floats


def text_table(lines: Sequence[Sequence[str]], alignments: str) -> str:
    """`alignments` has "<" or ">" for each column."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(alignments, widths, strict=True)]
    return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in lines)


def numbers(values: Floats, digits: int = 3, beside: Floats | None = None) -> list[str]:
    """With the decimals that give the largest one, or the largest of `beside`, so many digits."""
    largest = np.abs(values if beside is None else beside).max() or 1
    decimals = max(0, digits - 1 - int(np.floor(np.log10(largest))))
    return [f"{value:z.{decimals}f}" for value in values.ravel()]

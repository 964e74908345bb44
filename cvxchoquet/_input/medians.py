"""The medians of a table's columns."""

import numpy as np

from cvxchoquet._input.types import Floats

# Both sides of a step, on which rounding would otherwise decide.
_SIDES = np.array([[0.5 - 1e-12], [0.5 + 1e-12]])
# Columns are sorted together up to so many entries, which bounds the memory.
_ENTRIES_AT_ONCE = 2**18


def column_medians(rows: Floats, weights: Floats | None) -> Floats:
    """Those of repeated rows, without gaps. A fold may have no value at all: 0 then serves."""
    step = max(_ENTRIES_AT_ONCE // len(rows), 1)
    blocks = (rows.T[start : start + step].copy() for start in range(0, rows.shape[1], step))
    return np.concatenate([_medians(columns, weights) for columns in blocks])


def _medians(columns: Floats, weights: Floats | None) -> Floats:
    each, counts = np.arange(len(columns)), (~np.isnan(columns)).sum(axis=1)
    if weights is None:
        columns.sort()  # which puts the gaps last
        places = np.ceil(_SIDES * counts).astype(np.intp) - 1
    else:
        order = columns.argsort()
        below = weights[order].cumsum(axis=1)
        halves = _SIDES * below[each, counts - 1]
        places = order[each, (below < halves[..., None]).sum(axis=2)]
    return np.where(counts > 0, columns[each, places].sum(axis=0) / 2, 0.0)

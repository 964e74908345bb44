"""Training inputs without the rounding that a fit could take for a signal.

Scaling magnifies the rounding of raw values. What is equal but for that is made equal here, as
the solver can tell an exact dependence but must believe any other. Predictions need none of it:
with moderate coefficients, rounding moves them by rounding.
"""

import numpy as np

from cvxchoquet._estimators.relations import Columns, copies_in, relations_in
from cvxchoquet._estimators.scaling import Scaler
from cvxchoquet._estimators.ties import WIDEST_TIE
from cvxchoquet._input.types import Floats, Ints

# What holds in all rows holds in a sample, so ordinary data cost only a look at that.
_SAMPLE_ROWS = 1024
# Predictions use a copy's own ranks, so the fit must see nearly those.
_LARGEST_RANK_CHANGE = 0.05


def training_inputs(scaler: Scaler, rows: Floats) -> Floats:
    """The scaled rows, with constants, repeated values and relations between columns made exact."""
    inputs = scaler.apply(rows)
    sample = np.zeros(len(rows), dtype=bool)
    sample[:: 1 + len(rows) // _SAMPLE_ROWS] = True
    sample[inputs.argmin(axis=0)] = sample[inputs.argmax(axis=0)] = True
    if scaler.knots:
        _copy_ranks(inputs, Columns.of(rows, rows, sample, 0.0), scaler.directions)
        return inputs
    columns = Columns.of(inputs, rows, sample, np.abs(scaler.center) / scaler.width)
    relations = list(relations_in(columns))  # before any value is moved
    for constant in np.flatnonzero(columns.span == 0):
        inputs[:, constant] = inputs[:, constant].min()
    _share_repeated_values(columns)
    for relation in relations:
        inputs[:, relation.position] = relation.at(inputs)
    return inputs


def _copy_ranks(ranks: Floats, raw: Columns, directions: Ints) -> None:
    """Rounding can tie two values in a copy alone, which moves its ranks by far more."""
    for copy, original, slope in copies_in(raw):
        is_rising = slope * directions[copy] * directions[original] > 0
        exact = ranks[:, original] if is_rising else 1 - ranks[:, original]
        if np.abs(exact - ranks[:, copy]).max() <= _LARGEST_RANK_CHANGE:
            ranks[:, copy] = exact


def _share_repeated_values(columns: Columns) -> None:
    """Give one spelling to each value that is repeated: that of the most precise column."""
    anchors = np.zeros(0)
    if (np.diff(columns.ascending, axis=0) > columns.largest_slack).all():
        return

    def slack(values: Floats, position: int) -> Floats:
        return columns.slack(values, position).clip(max=WIDEST_TIE * columns.span[position])

    def snapped(values: Floats, position: int) -> Floats:
        if not anchors.size:
            return values
        nearest = anchors[np.searchsorted(anchors[:-1] / 2 + anchors[1:] / 2, values)]
        return np.where(np.abs(nearest - values) <= slack(values, position), nearest, values)

    for position in columns.order:
        seen = columns.ascending[:, position]
        known = snapped(seen, position)
        repeats = np.diff(known) <= slack(known[1:], position)
        if repeats.any():
            firsts = repeats & ~np.concatenate([[False], repeats[:-1]])
            anchors = np.union1d(anchors, known[:-1][firsts])
        if (snapped(seen, position) != seen).any():
            columns.values[:, position] = snapped(columns.values[:, position], position)

"""Shapley values of a predictor's rows."""

import numpy as np

from cvxchoquet._estimators.predictor import FittedPredictor
from cvxchoquet._input.types import Bools, Floats

# The rounding of a sum of many terms, as a share of their size.
_ROUNDING = 1e-13


def shapley_values(
    predictor: FittedPredictor, rows: Floats, background: Floats
) -> tuple[Floats, float]:
    """The values, which are exactly 0 for a column that changes nothing, and their base."""
    values = predictor.shapley_values(rows, background)
    base = float(predictor.at_raw(background).mean())
    values[np.abs(values) <= _ROUNDING * np.abs(values).sum(axis=1, keepdims=True)] = 0
    values[_same(rows, background[0]) & _same(background, background[0]).all(axis=0)] = 0
    return values, base


def pair_values(
    predictor: FittedPredictor, rows: Floats, typical: Floats, values: Floats, place: int
) -> Floats:
    """Rows by columns: what each column adds only together with the one at `place`.

    That is twice the part of its Shapley value which goes when the other is made typical: the
    pair's own effect, and a share of those of larger groups. `values` are the rows' own.
    """
    without = np.where(np.arange(typical.size) == place, typical, rows)
    return 2 * (values - shapley_values(predictor, without, typical[None])[0])


def _same(rows: Floats, row: Floats) -> Bools:
    return np.asarray((rows == row) | (np.isnan(rows) & np.isnan(row)))

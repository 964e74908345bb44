"""The negative log-likelihood of grades, two classes among them."""

import numpy as np

from cvxchoquet._estimators.blocks.cutpoints import Cutpoints
from cvxchoquet._estimators.data_term import DataTerm, RowsT
from cvxchoquet._estimators.predictor import Predictor
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.losses.base import loss_term
from cvxchoquet._modeling.losses.profile import without_heavy_rows
from cvxchoquet._modeling.losses.standard import LogisticLoss, WidthBarrier


def likelihood_term(
    predictor: Predictor, cutpoints: Cutpoints, rows: RowsT, y: Ints, weights: Floats | None
) -> DataTerm[RowsT]:
    """A logistic loss for each cutpoint next to a row's grade, and a barrier for each inner grade.

    In y, every grade from 0 to the best has a row.
    """
    signs = np.where(y > 0, 1.0, -1.0)
    inner = np.flatnonzero((y > 0) & (y < cutpoints.count))
    if not inner.size:
        return DataTerm(
            loss_term(LogisticLoss(), predictor.at(rows), signs, weights), rows, weights
        )
    owners = np.concatenate([np.arange(y.size), inner])
    cuts = np.concatenate([np.maximum(y - 1, 0), y[inner]])
    logistic = loss_term(
        LogisticLoss(),
        cutpoints.logits(predictor.at(rows.take(owners)), cuts),
        np.concatenate([signs, np.full(inner.size, -1.0)]),
        None if weights is None else weights[owners],
    )
    masses = np.bincount(y, weights).astype(np.float64)
    widths = _widths_without_criteria(masses)
    # Both losses then have one scale, by which the solver's tolerances are set.
    size = _ordinary_mass(np.ones(y.size) if weights is None else weights)
    barrier = WidthBarrier(size / _ordinary_mass(masses[1:-1]))
    barriers = loss_term(barrier, cutpoints.widths(widths), widths, masses[1:-1])
    return DataTerm(logistic + barriers, rows, weights, owners)


def _widths_without_criteria(masses: Floats) -> Floats:
    """The differences between the logits of the grades' cumulative shares."""
    below, above = np.cumsum(masses)[:-2], np.cumsum(masses[::-1])[::-1][2:]
    return np.asarray(np.log1p(masses[1:-1] / below) + np.log1p(masses[1:-1] / above))


def _ordinary_mass(weights: Floats) -> float:
    return float(np.asarray(without_heavy_rows(weights)).sum())

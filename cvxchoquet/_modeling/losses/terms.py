"""The public functions that build a loss term from a capacity variable and data."""

from typing import Any

import cvxpy as cp
import numpy as np

from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._cvxpy.atoms import MappedParameter
from cvxchoquet._input.arguments import check_non_negative, is_collection, listing
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._modeling.losses.base import (
    loss_term,
    read_arguments,
    read_integrals,
    read_row_weights,
    weighted_sum,
)
from cvxchoquet._modeling.losses.standard import LogisticLoss, ResidualLoss, SquaredLoss
from cvxchoquet._modeling.parameters import read_non_negative
from cvxchoquet._modeling.variable import CapacityVariable


def squared_error(
    mu: CapacityVariable, X: Table, y: Table, *, offset: Any = 0, sample_weight: Table = None
) -> cp.Expression:
    """The sum of squared differences between ``mu.integral(X) + offset`` and y.

    The formula is ``sum_i w_i (y_i - p_i)^2``, with the predictions ``p = mu.integral(X) + offset``
    and the sample weights w.

    Parameters
    ----------
    mu : CapacityVariable
    X : array-like or DataFrame of shape (n, d)
    y : array-like or cvxpy.Parameter of shape (n,)
    offset : number, array or expression, default=0
        A scalar, such as an intercept, or one entry a row, such as covariates' effects.
    sample_weight : array-like or cvxpy.Parameter of shape (n,), optional
        A Parameter needs ``nonneg=True``.

    Returns
    -------
    cvxpy.Expression
    """
    return SquaredLoss()(mu, X, y, offset=offset, sample_weight=sample_weight)


def absolute_error(
    mu: CapacityVariable, X: Table, y: Table, *, offset: Any = 0, sample_weight: Table = None
) -> cp.Expression:
    """The sum of absolute differences between ``mu.integral(X) + offset`` and y.

    The formula is ``sum_i w_i |y_i - p_i|``, in the notation of `squared_error`.

    Parameters
    ----------
    mu, X, y, offset, sample_weight
        As in `squared_error`.

    Returns
    -------
    cvxpy.Expression
    """
    return ResidualLoss(cp.abs)(mu, X, y, offset=offset, sample_weight=sample_weight)


def logistic_loss(
    mu: CapacityVariable, X: Table, y: Table, *, offset: Any = 0, sample_weight: Table = None
) -> cp.Expression:
    """The negative log-likelihood of y under the logits ``mu.integral(X) + offset``.

    The formula is ``sum_i w_i log(1 + exp(-s_i p_i))``, with the logits p, the labels as signs s
    and the sample weights w.

    Parameters
    ----------
    mu, X, offset, sample_weight
        As in `squared_error`.
    y : array-like or cvxpy.Parameter of shape (n,)
        Labels 0 and 1, -1 and 1, or booleans.

    Returns
    -------
    cvxpy.Expression
    """
    logits, labels, weights = read_arguments(mu, X, y, offset, sample_weight)
    if isinstance(labels, cp.Expression):
        signs = MappedParameter(_signs, labels, labels.shape)
        return loss_term(LogisticLoss(), logits, signs, weights)
    return loss_term(LogisticLoss(), logits, _signs(labels), weights)


def _signs(labels: Any) -> Floats:
    found = set(np.unique(labels).tolist())
    if not (found <= {0, 1} or found <= {-1, 1}):
        raise ValueError(
            f"y must hold 0 and 1, -1 and 1, or booleans; it holds {listing(sorted(found), 5)}."
        )
    return np.where(labels > 0, 1.0, -1.0)


def ranking_loss(
    mu: CapacityVariable,
    better: Table,
    worse: Table,
    *,
    margin: Any = 0.1,
    sample_weight: Table = None,
) -> cp.Expression:
    """The hinge loss of statements "this row is better than that one".

    A pair's loss is the amount by which the difference of its integrals falls short of `margin`:
    ``sum_i w_i max(0, margin - C(better_i) + C(worse_i))``, where C is the integral.

    Parameters
    ----------
    mu : CapacityVariable
    better, worse : array-like or DataFrame of shape (n, d)
        Row i of `better` is preferred to row i of `worse`.
    margin : float, array-like or cvxpy.Expression, default=0.1
        In the units of the integral: one for all pairs, or one for each.
    sample_weight : array-like or cvxpy.Parameter of shape (n,), optional
        A Parameter needs ``nonneg=True``.

    Returns
    -------
    cvxpy.Expression
    """
    winners, losers = read_integrals(mu, better, "better"), read_integrals(mu, worse, "worse")
    if winners.size != losers.size:
        raise ValueError(f"better has {winners.size} rows, but worse has {losers.size}.")
    margin = _read_margin(margin, winners.size) * coordinates_of(mu).unit
    shortfall = margin - (winners - losers)
    return weighted_sum(cp.pos(shortfall), read_row_weights(sample_weight, winners.size))


def _read_margin(margin: Any, pairs: int) -> float | cp.Expression:
    if isinstance(margin, cp.Expression):
        if margin.shape not in ((), (1,), (pairs,)):
            raise ValueError(
                f"margin must be a scalar or have shape ({pairs},), got {margin.shape}."
            )
        return margin if margin.size > 1 else cp.reshape(margin, (), order="C")
    if is_collection(margin):
        return read_non_negative(margin, "margin", pairs, "pairs")
    return check_non_negative(margin, "margin")

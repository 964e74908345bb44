"""The public functions that build a loss term from a capacity variable and data."""

from typing import Any

import cvxpy as cp
import numpy as np

from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._cvxpy.atoms import MappedParameter
from cvxchoquet._input.arguments import check_non_negative, is_collection, listing
from cvxchoquet._input.names import check_same_rows
from cvxchoquet._input.tables import read_rows, read_vector, read_weights
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._modeling.losses.base import (
    loss_term,
    read_arguments,
    read_integrals,
    read_row_weights,
    weighted_sum,
)
from cvxchoquet._modeling.losses.softmax import softmax_term
from cvxchoquet._modeling.losses.standard import LogisticLoss, ResidualLoss, SquaredLoss
from cvxchoquet._modeling.parameters import read_non_negative
from cvxchoquet._modeling.variable import CapacityVariable, symbolic_coordinates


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


def softmax_loss(
    mu: CapacityVariable, S: Table, y: Table, offset: Any = None, sample_weight: Table = None
) -> cp.Expression:
    """The negative log-likelihood of classes, whose logits are integrals of their scores.

    The formula is ``sum_i w_i (log(sum_c exp(p_ic)) - p_i,y_i)``, with the sample weights w and the
    logits ``p_ic = mu.integral(S[i, c]) + offset[i, c]``.

    Parameters
    ----------
    mu : CapacityVariable
    S : array-like of shape (n, classes, d)
        Each row's inputs for each class.
    y : array-like of shape (n,)
        The position of each row's class on that axis, from 0.
    offset : array or expression of shape (classes,) or (n, classes), optional
        Such as an intercept for each class.
    sample_weight : array-like of shape (n,), optional

    Returns
    -------
    cvxpy.Expression
    """
    scores = read_rows(S, symbolic_coordinates(mu).criteria.names, "S")
    if scores.ndim != 3 or scores.shape[1] < 2 or not len(scores):
        raise ValueError(
            f"S must have the shape (rows, classes, criteria), with two or more classes; got "
            f"{scores.shape}."
        )
    rows, classes = scores.shape[:2]
    labels, weights = read_vector(y, "y", rows), read_weights(sample_weight, rows)
    check_same_rows({"y": y, "offset": offset, "sample_weight": sample_weight})
    if unknown := sorted(set(labels.tolist()) - set(range(classes))):
        raise ValueError(
            f"y must hold the classes' positions from 0 to {classes - 1}; it holds "
            f"{listing(unknown, 5)}."
        )
    logits = [read_integrals(mu, scores[:, c], "S") for c in range(classes)]
    if offset is not None:
        if not isinstance(offset, cp.Expression):
            offset = cp.Constant(np.asarray(offset, np.float64))
        if offset.shape not in ((classes,), (rows, classes)):
            raise ValueError(
                f"offset must have shape ({classes},) or ({rows}, {classes}), got {offset.shape}."
            )
        logits = [own + offset @ unit for own, unit in zip(logits, np.eye(classes), strict=True)]
    return softmax_term(logits, labels.astype(np.int64), weights)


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

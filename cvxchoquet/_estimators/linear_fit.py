"""Least-squares helpers for the linear models that choose defaults and check assumptions."""

import numpy as np
import scipy.sparse as sp

from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._input.types import Floats, Matrix

# A residual with at most this fraction of its target's variance is rounding error, and is set to 0.
_COLLINEARITY_RTOL = 1e-8
# The number of rows that are weighted at a time, to avoid a copy of the whole matrix.
_CHUNK_ROWS = 2**13
# The number of a nominal column's most frequent levels that a linear design distinguishes.
_MAX_LEVELS = 20


def linear_design(data: TrainingData) -> Floats:
    """The numeric columns, with medians for missing values, and indicators of frequent levels.

    The most frequent level of a column is the reference, and has no indicator.
    """
    is_nominal = np.array([column.kind == "levels" for column in data.schema.columns])
    columns = [data.filled(i) for i in np.flatnonzero(~is_nominal).tolist()]
    for codes in data.rows[:, is_nominal].T.astype(np.intp):
        frequent = np.argsort(-np.bincount(codes, data.weights), kind="stable")[1:_MAX_LEVELS]
        columns += [codes == code for code in frequent]
    return np.column_stack([np.zeros((data.y.size, 0)), *columns])


def covariances(centered: Floats, others: list[Matrix], weights: Floats | None) -> Floats:
    """The weighted covariance matrix of the columns of `centered`, followed by those of `others`.

    `centered` is dense, with weighted means of 0. The `others` are sparse, and are not centered.
    """
    shares = (
        np.full(len(centered), 1 / len(centered)) if weights is None else weights / weights.sum()
    )
    chunks = (slice(start, start + _CHUNK_ROWS) for start in range(0, len(centered), _CHUNK_ROWS))
    dense = np.sum([(centered[rows].T * shares[rows]) @ centered[rows] for rows in chunks], axis=0)
    if not others:
        return np.asarray(dense)
    sparse = sp.hstack(others, "csr")
    weighted = sparse.T @ sp.diags_array(shares)
    means, mixed = shares @ sparse, weighted @ centered
    own = (weighted @ sparse).toarray() - np.outer(means, means)
    # For a constant column, the subtraction leaves rounding error relative to its squared mean.
    varies = np.diagonal(own) > 1e-13 * means**2
    own, mixed = own * np.outer(varies, varies), mixed * varies[:, None]
    return np.block([[dense, mixed.T], [mixed, own]])


def partial_residuals(
    targets: Floats, dense: Floats, others: list[Matrix], shares: Floats
) -> Floats:
    """The residuals of each target, by weighted least squares on a constant, `dense` and `others`.

    Each target is first divided by its largest absolute deviation. The weights `shares` sum to 1.
    """
    columns, count = np.hstack([targets, dense]), targets.shape[1]
    columns -= shares @ columns
    columns /= np.maximum(np.abs(columns).max(axis=0), np.finfo(float).tiny)
    moments = covariances(columns, others, shares)
    slopes = np.linalg.lstsq(moments[count:, count:], moments[count:, :count], rcond=1e-12)[0]
    residuals = columns[:, :count] - columns[:, count:] @ slopes[: dense.shape[1]]
    if others:
        residuals -= sp.hstack(others, "csr") @ slopes[dense.shape[1] :]
        residuals -= shares @ residuals
    return np.asarray(
        residuals * (shares @ residuals**2 > _COLLINEARITY_RTOL * np.diagonal(moments)[:count])
    )

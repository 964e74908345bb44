"""The linear models by which defaults are chosen and statements are checked."""

import numpy as np
import scipy.sparse as sp

from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._input.types import Floats, Matrix

# Of a column that others explain but for this share of its variance, only rounding is left.
_COLLINEARITY_RTOL = 1e-8
# Rows are weighted so many at a time, which spares a copy of them all.
_CHUNK_ROWS = 2**13
_MAX_LEVELS = 20


def linear_design(data: TrainingData) -> Floats:
    """The numeric columns, with medians where they are missing, and the most frequent levels."""
    is_nominal = np.array([column.kind == "levels" for column in data.schema.columns])
    columns = [data.filled(i) for i in np.flatnonzero(~is_nominal).tolist()]
    for codes in data.rows[:, is_nominal].T.astype(np.intp):
        frequent = np.argsort(-np.bincount(codes, data.weights), kind="stable")[1:_MAX_LEVELS]
        columns += [codes == code for code in frequent]
    return np.column_stack([np.zeros((data.y.size, 0)), *columns])


def covariances(centered: Floats, others: list[Matrix], weights: Floats | None) -> Floats:
    """Of dense columns whose weighted means are 0, and then the columns of sparse matrices."""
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
    # A constant's variance is now the rounding of its square.
    varies = np.diagonal(own) > 1e-13 * means**2
    own, mixed = own * np.outer(varies, varies), mixed * varies[:, None]
    return np.block([[dense, mixed.T], [mixed, own]])


def partial_residuals(
    targets: Floats, dense: Floats, others: list[Matrix], shares: Floats
) -> Floats:
    """What least squares on a constant and these columns leaves of each target, in some unit."""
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

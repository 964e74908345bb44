"""The direction of each criterion: 1 if the target rises with it, and -1 if the target falls."""

from collections.abc import Hashable
from numbers import Real
from typing import Any

import numpy as np

from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._errors import UnknownNameError
from cvxchoquet._estimators.linear_fit import covariances
from cvxchoquet._fitted.ties import SINGLE_ROUNDING, dense_ranks, is_constant, mid_ranks
from cvxchoquet._input.arguments import is_collection
from cvxchoquet._input.names import by_name
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Ints, Matrix

# The ridge on the correlation matrix. It gives copies of a column the same sign, and stabilizes
# the signs of highly correlated columns.
_RIDGE = 0.01
# A standard deviation or a standardized coefficient of at most this magnitude counts as 0.
_ZERO_TOLERANCE = 1e-10
# A column with more rows than this is ranked by at most this many bins, which avoids a sort.
_MAX_BINS = 2**16
# The largest fraction of the total weight in a bin that contains distinct values.
_MAX_MIXED_BIN_FRACTION = 1e-3


def stated_directions(directions: Any, default: int | str, schema: Schema) -> list[Any]:
    """1, -1 or "auto" for each criterion."""
    criteria, named = Criteria(schema.criteria), by_name(directions)
    if named is not None:
        wanted = [default] * len(criteria)
        for name, direction in named.items():
            if name in schema.covariates:
                raise UnknownNameError(f"directions names {name!r}, but a covariate has none.")
            wanted[criteria.position(name)] = direction
    elif is_collection(directions):
        wanted = list(directions)
        if len(wanted) != len(criteria):
            kind = "criteria; covariates have none" if schema.covariates else "features"
            raise ValueError(f"directions has {len(wanted)} entries for {len(criteria)} {kind}.")
    else:
        wanted = [directions] * len(criteria)
    for name, direction in zip(criteria.names, wanted, strict=True):
        _check_direction(direction, name)
    return wanted


def joint_directions(
    wanted: list[Any], rows: Floats, others: list[Matrix], y: Floats, weights: Floats | None
) -> Ints:
    """The directions in `wanted`, with each "auto" replaced by an estimated sign.

    It is the sign of the criterion's coefficient in a ridge regression of the ranks of y on the
    ranks of all criteria and on the design matrices `others`. With the correlations C among these
    regressors, and c between them and y, the coefficients are ``inv(C + ridge I) c``.

    A marginal correlation with y could have the wrong sign, because other features confound it.
    """
    signs = np.ones(len(wanted), dtype=np.int64)
    if "auto" in wanted:
        ranks = np.empty((y.size, 1 + len(wanted)), order="F")
        for position, column in enumerate([y, *rows.T]):
            ranks[:, position] = _ranks(np.ascontiguousarray(column), weights)
        moments = covariances(ranks, others, weights)
        deviations = np.sqrt(np.diagonal(moments))
        moments /= np.outer(*[np.where(deviations > _ZERO_TOLERANCE, deviations, np.inf)] * 2)
        slopes = np.linalg.solve(
            moments[1:, 1:] + _RIDGE * np.eye(len(moments) - 1), moments[0, 1:]
        )
        signs[slopes[: len(wanted)] < -_ZERO_TOLERANCE] = -1
    return np.array([s if d == "auto" else int(d) for s, d in zip(signs, wanted, strict=True)])


def _check_direction(direction: Any, name: Hashable) -> None:
    is_number = isinstance(direction, Real) and not isinstance(direction, bool)
    if direction in (1, -1) if is_number else str(direction) == "auto":
        return
    advice = (
        " A feature with no direction belongs in covariates; or keep it a criterion, and leave "
        "it out of cvxchoquet.monotone(mu, criteria=[...])."
        if is_number and direction == 0
        else ""
    )
    raise ValueError(f"directions must be 1, -1 or 'auto', got {direction!r} for {name!r}.{advice}")


def _ranks(column: Floats, weights: Floats | None) -> Floats:
    """Mid-ranks in [0, 1], centered at 0."""
    groups = _bins(column, weights) if column.size > _MAX_BINS else None
    groups = dense_ranks(column) if groups is None else groups
    return (mid_ranks(np.bincount(groups, weights)) - 0.5)[groups]


def _bins(column: Floats, weights: Floats | None) -> Ints | None:
    """Each entry's index among bins of equal width, which approximates its rank without a sort.

    The result is None if treating each bin as a tie could change some rank by too much.
    """
    low, high = float(column.min()), float(column.max())
    span = high - low
    if is_constant(low, high) or span == np.inf:
        return None
    bins = min(
        _MAX_BINS, span / (2 * SINGLE_ROUNDING * max(-low, high))
    )  # none narrower than a tie
    groups = ((column - low) / span * bins).astype(np.int64)
    masses = np.bincount(groups, weights)
    member = np.empty(masses.size)
    member[groups] = column
    is_mixed = np.bincount(groups, member[groups] != column) > 0
    # Rounding can also split a large group of ties between two adjacent bins.
    misranked = np.concatenate([masses[is_mixed], np.minimum(masses[:-1], masses[1:])])
    return groups if misranked.max(initial=0) <= _MAX_MIXED_BIN_FRACTION * masses.sum() else None

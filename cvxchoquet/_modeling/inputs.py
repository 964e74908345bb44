"""The integral of a known capacity, as a convex or concave function of unknown inputs."""

import cvxpy as cp
import numpy as np

from cvxchoquet._capacity.by_formula import formula_of
from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.convexity import (
    SUBMODULARITY_RTOL,
    TOO_LARGE,
    Epigraph,
    complements,
    epigraph_of,
    ordered_epigraph,
)
from cvxchoquet._capacity.formulas import OrderedWeights
from cvxchoquet._capacity.limits import check_entries
from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._cvxpy.atoms import ConvexIntegral, MappedParameter
from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._errors import NotConvexError, TooLargeError
from cvxchoquet._input.arguments import listing


def integral_of_expression(capacity: Capacity, x: cp.Expression) -> cp.Expression:
    """The integral over the last axis of x, whose entries are in the order of the criteria."""
    d = len(capacity.criteria)
    if x.shape[-1:] != (d,) or not x.is_real():
        raise ValueError(
            f"X must be real, with one entry for each of the {d} criteria along its last axis; "
            f"got shape {x.shape}."
        )
    if not x.variables():
        if x.parameters():
            return MappedParameter(capacity.integral, x, x.shape[:-1])
        return cp.Constant(capacity.integral(value_of(x)))
    sign = _curvature_sign(capacity)
    if isinstance(formula := formula_of(capacity), OrderedWeights):
        epigraph = ordered_epigraph(sign * formula.numbers)
    else:
        epigraph = epigraph_of(coordinates_of(capacity).times(sign))
    rows = x if x.ndim == 2 else cp.reshape(x, (x.size // d, d), order="C")
    return cp.reshape(_integral(capacity, rows, sign, epigraph), x.shape[:-1], order="C")


def _integral(
    capacity: Capacity, rows: cp.Expression, sign: int, epigraph: Epigraph
) -> cp.Expression:
    if not epigraph.costs.size:  # the capacity is additive, up to a solver's error
        weights = sign * epigraph.linear
        is_noise = np.abs(weights) <= SUBMODULARITY_RTOL * np.abs(weights).max()
        linear: cp.Expression = rows @ np.where(is_noise & (weights < 0), 0, weights)
        return linear
    check_entries(rows.shape[0] * (epigraph.left.nnz + epigraph.right.nnz), *TOO_LARGE)
    try:
        is_monotone = capacity.is_monotone(SUBMODULARITY_RTOL)
    except TooLargeError:
        is_monotone = False
    return ConvexIntegral(rows, capacity, epigraph, sign, is_monotone)


def _curvature_sign(capacity: Capacity) -> int:
    """1 if the integral is convex, and -1 if it is concave."""
    if capacity.is_submodular():
        return 1
    if capacity.is_supermodular():
        return -1
    if formula_of(capacity):
        cause = "its weights rise in some places and fall in others"
    else:
        own = coordinates_of(capacity)
        pairs = [complements(own.times(sign), SUBMODULARITY_RTOL) or [] for sign in (1, -1)]
        first, second = (listing(capacity.criteria[i] for i in pair) for pair in pairs)
        cause = f"it has complements, such as ({first}), and substitutes, such as ({second})"
    raise NotConvexError(
        "The integral of an expression is convex if the capacity is submodular, and concave if it "
        f"is supermodular. This one is neither: {cause}. Fit it under cvxchoquet.submodular or "
        "supermodular, or use its gradient(X) as a local approximation."
    )

"""Monotonicity of a sum of tables in one feature, at every input.

Between two neighbouring knots of all tables, each one rises by at least its least rise over the
places of its other features. So it is enough that those sum to 0 or more. A linear term that goes
on outside the knots must also rise on its own. With pairs alone, this is also necessary.
"""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.k_ary import Axis, GridTable, interval_shares, rises
from cvxchoquet._cvxpy.trees import hinted, total_of
from cvxchoquet._estimators.additive.terms import Term
from cvxchoquet._input.types import Floats
from cvxchoquet._modeling.hints import Unpriced

# A fall of more than this share of the predictions' unit is no rounding, but an edit's doing.
_LARGEST_REPAIR = 1e-5
_ROUNDING = 1e-12


def monotone_constraint(
    terms: Sequence[tuple[Term, slice]], coefficients: cp.Variable, feature: int, factor: float
) -> cp.Constraint | None:
    """`factor` times the sum rises. Each term comes with its place among the coefficients."""
    moving = [(term, own) for term, own in terms if _moves(term, feature)]
    if not moving:
        return None
    merged = _merged_knots([term for term, _ in moving], feature)
    each = sp.eye_array(coefficients.size, format="csr")
    slopes, parts = [], []
    for term, own in moving:
        knots, steps = rises(term.axes, term.basis, feature)
        matrix = sp.csr_array(factor * term.cleaned(steps).reshape(-1, term.size)) @ each[own]
        least = cp.Constant(matrix) @ coefficients
        if steps.shape[1] > 1:
            least = cp.min(cp.reshape(least, steps.shape[:2], order="C"), axis=1)
        if _is_linear(term):
            slopes.append(least)
        if merged.size:
            parts.append(cp.Constant(_shares(term, knots, merged)) @ least)
    rows = cp.hstack([*slopes, total_of(parts)] if parts else slopes)
    constraint: cp.Constraint = rows >= 0
    return hinted(constraint, Unpriced(coefficients))


def held_tables(tables: list[GridTable], feature: int, sign: int, unit: float) -> list[GridTable]:
    """With what rounding has left of violations made up for in the feature's own tables."""
    tables = [
        _with_held_slope(t, sign, unit) if _moves(t, feature) and _is_linear(t) else t
        for t in tables
    ]
    moving = [table for table in tables if _moves(table, feature)]
    merged = _merged_knots(moving, feature)
    if not merged.size:
        return tables
    least = _least_rises(moving, feature, sign, merged)
    if not -_LARGEST_REPAIR * unit < least.min() < 0:
        return tables
    lifts = sign * np.concatenate([[0.0], np.cumsum(np.maximum(-least, 0))])
    own = next((t for t in moving if len(t.axes) == 1 and not _is_linear(t)), None)
    if own is None:
        return [*tables, GridTable((Axis(feature, merged),), lifts)]
    [axis] = own.axes
    values = np.interp(merged, axis.knots, own.values[: axis.knots.size]) + lifts
    lifted = GridTable(
        (Axis(feature, merged, axis.labels),), np.append(values, own.values[axis.knots.size :])
    )
    return [lifted if table is own else table for table in tables]


def is_monotone(tables: Sequence[GridTable], feature: int, sign: int) -> bool:
    moving = [table for table in tables if _moves(table, feature)]
    if any(sign * (t.values[1] - t.values[0]) < 0 for t in moving if _is_linear(t)):
        return False
    merged = _merged_knots(moving, feature)
    size = max((np.abs(table.values).max() for table in moving), default=0)
    return not merged.size or _least_rises(moving, feature, sign, merged).min() >= -_ROUNDING * size


def least_rise(tables: Sequence[GridTable], feature: int, sign: int) -> float:
    """The lowest row of the constraint, as a share of the largest value in any table."""
    moving = [table for table in tables if _moves(table, feature)]
    least = [sign * (t.values[1] - t.values[0]) for t in moving if _is_linear(t)]
    if (merged := _merged_knots(moving, feature)).size:
        least.append(_least_rises(moving, feature, sign, merged).min())
    size = max((np.abs(table.values).max() for table in tables), default=0)
    return float(min(least, default=0) / (size or 1))


def _least_rises(moving: list[GridTable], feature: int, sign: int, merged: Floats) -> Floats:
    least = np.zeros(merged.size - 1)
    for table in moving:
        knots, steps = rises(table.axes, sign * table.values, feature)
        least += _shares(table, knots, merged) @ steps.min(axis=1)
    return least


def _with_held_slope(table: GridTable, sign: int, unit: float) -> GridTable:
    values = table.values.copy()
    if -_LARGEST_REPAIR * unit < sign * (values[1] - values[0]) < 0:
        values[1] = values[0]
    return GridTable(table.axes, values)


def _moves(table: GridTable | Term, feature: int) -> bool:
    return any(axis.feature == feature and axis.knots.size > 1 for axis in table.axes)


def _is_linear(table: GridTable | Term) -> bool:
    return len(table.axes) == 1 and table.axes[0].extends


def _merged_knots(tables: Sequence[GridTable | Term], feature: int) -> Floats:
    axes = (a for t in tables if not _is_linear(t) for a in t.axes if a.feature == feature)
    return np.unique(np.concatenate([[], *(axis.knots for axis in axes)]))


def _shares(table: GridTable | Term, knots: Floats, merged: Floats) -> sp.csr_array:
    if _is_linear(table):
        return sp.csr_array(np.diff(merged)[:, None] / np.diff(knots))
    return interval_shares(knots, merged)

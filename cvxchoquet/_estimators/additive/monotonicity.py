"""Constraints that make a sum of tables monotone in one feature, at every input.

Take the union of the feature's knots over all tables. Between two adjacent knots, a table increases
by at least its smallest increase over the grid points of its other axes. So it is sufficient that
these smallest increases sum to at least 0 in each interval. An extrapolated linear term continues
beyond the knots, so its own slope must also be at least 0. For tables of at most two features, the
conditions are also necessary.
"""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.k_ary import (
    Axis,
    GridTable,
    is_linear,
    merged_knots,
    rise_refinement,
    rises,
    varies_with,
)
from cvxchoquet._cvxpy.trees import hinted, total_of
from cvxchoquet._estimators.additive.terms import Term
from cvxchoquet._fitted.tables import least_rises
from cvxchoquet._modeling.hints import NoDuals

# A violation below this fraction of the predictions' spread is solver error, and is repaired. A
# larger one means that an edit has removed the constraint.
_MAX_REPAIR = 1e-5


def monotone_constraint(
    terms: Sequence[tuple[Term, slice]], coefficients: cp.Variable, feature: int, factor: float
) -> cp.Constraint | None:
    """The constraint that `factor` times the sum never decreases in the feature.

    Each term comes with its slice of the coefficients. None if no term varies with the feature.
    """
    varying = [(term, own) for term, own in terms if varies_with(term.axes, feature)]
    if not varying:
        return None
    merged = merged_knots((term.axes for term, _ in varying), feature)
    identity = sp.eye_array(coefficients.size, format="csr")
    slopes, parts = [], []
    for term, own in varying:
        knots, steps = rises(term.axes, term.basis, feature)
        matrix = (
            sp.csr_array(factor * term.without_rounding(steps).reshape(-1, term.size))
            @ identity[own]
        )
        least = cp.Constant(matrix) @ coefficients
        if steps.shape[1] > 1:
            least = cp.min(cp.reshape(least, steps.shape[:2], order="C"), axis=1)
        if is_linear(term.axes):
            slopes.append(least)
        if merged.size:
            parts.append(cp.Constant(rise_refinement(term.axes, knots, merged)) @ least)
    rows = cp.hstack([*slopes, total_of(parts)] if parts else slopes)
    constraint: cp.Constraint = rows >= 0
    return hinted(constraint, NoDuals(coefficients))


def repaired(tables: list[GridTable], feature: int, sign: int, unit: float) -> list[GridTable]:
    """The tables, corrected so that small violations due to solver error disappear.

    The correction goes into a table of this feature alone, which is added if there is none.
    """
    tables = [_with_repaired_slope(table, feature, sign, unit) for table in tables]
    varying = [table for table in tables if varies_with(table.axes, feature)]
    merged, least = least_rises(varying, feature, sign)
    if not -_MAX_REPAIR * unit < least.min(initial=0) < 0:
        return tables
    corrections = sign * np.concatenate([[0.0], np.cumsum(np.maximum(-least, 0))])
    curve = next((t for t in varying if len(t.axes) == 1 and not is_linear(t.axes)), None)
    if curve is None:
        return [*tables, GridTable((Axis(feature, merged),), corrections)]
    [axis] = curve.axes
    at_knots, at_missing = np.split(curve.values, [axis.knots.size])
    values = np.append(np.interp(merged, axis.knots, at_knots) + corrections, at_missing)
    corrected = GridTable((Axis(feature, merged, axis.labels),), values)
    return [corrected if table is curve else table for table in tables]


def _with_repaired_slope(table: GridTable, feature: int, sign: int, unit: float) -> GridTable:
    """The table, made constant if it is extrapolated and its slope has slightly the wrong sign."""
    if not (varies_with(table.axes, feature) and is_linear(table.axes)):
        return table
    values = table.values.copy()
    if -_MAX_REPAIR * unit < sign * (values[1] - values[0]) < 0:
        values[1] = values[0]
    return GridTable(table.axes, values)

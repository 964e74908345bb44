"""A bound on the suboptimality of a primal-dual point, and the scale that makes it relative.

Let ``s = b - Ax`` be the slack, z a point of the dual cone, and ``r = Px + c + A'z`` the dual
residual. By weak duality and convexity, every feasible y satisfies

    f(x) - f(y) <= z's + |r|'|y - x|.

A solver never returns r = 0 exactly, so the bound needs a limit on ``|y - x|``. Two vectors over
the columns are estimated from the point and the unscaled program:

- The radii define the box ``|y - x| <= radii`` in which the gap holds.
- The deltas are typical changes of the columns, with outliers capped. They determine how much the
  objective and each row can change, and so the scales of the gap and of the violations.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxchoquet._cvxpy.conic_form import (
    MIN_BULK_SIZE,
    SAME_SCALE_RATIO,
    ConicProgram,
    Point,
    column_of_each_entry,
    has_bulk,
    largest_in_rows,
)
from cvxchoquet._input.types import Bools, Floats, Matrix
from cvxchoquet._solving.tolerances import MIN_GAP_SCALE

# The range of quantiles in which a term's entries are searched for a cluster of small ones.
_SMALL_ENTRY_QUANTILES = (0.1, 0.35)
# The entries at those two quantiles form a cluster if their ratio is at most this.
_MAX_CLUSTER_RATIO = 1e2
# Without a reducible loss, the target scale is at most this multiple of the smallest term.
_MAX_SCALE_PER_TERM = 1e3
# The finest scale is at most this multiple of the smallest term or cluster.
_MAX_FINEST_PER_TERM = 3e1
# The objective's value may be 0, so it counts as at least this fraction of its possible change.
_MIN_VALUE_FRACTION = 1e-2
# Without a reducible loss, the floors on that fraction for a linear and for a quadratic term.
_EXACT_FIT_FRACTIONS = (1e-5, 1e-16)
# The fraction of the objective's gain from violations that counts as suboptimality.
_VIOLATION_GAIN_WEIGHT = 1e-2
# A term below this fraction of a sum keeps fewer than four digits in double precision.
_MIN_RESOLVED_FRACTION = 1e-12
# Added to the norm of a row, to avoid dividing by 0 for an empty one.
_ROW_NORM_FLOOR = 1e-12


class Errors(NamedTuple):
    """The errors of a primal-dual point.

    Attributes
    ----------
    gap
        The duality gap, including what violations may have gained, in the objective's units.
    suboptimality
        The part of the gap that bounds how far the objective is above the optimum. The other part,
        due to violations, cannot be made as small at a constraint without interior.
    violation
        The largest violation of a row, relative to the sizes of its columns.
    """

    gap: float
    suboptimality: float
    violation: float


class GapScales(NamedTuple):
    """The magnitudes, in the objective's units, by which an absolute gap is divided.

    Attributes
    ----------
    required
        The scale of the reported gap: how much the variables can change the objective, with
        outliers and very large weights capped.
    value
        The magnitude of the objective's value, if that is less than its possible change.
    finest
        The scale of the smallest term, which may be all that determines some variables.
    """

    required: float
    value: float
    finest: float


def measure_errors(program: ConicProgram, point: Point, radii: Floats, deltas: Floats) -> Errors:
    """The errors of a point. No feasible point within `radii` of x is lower by more than the gap.

    With the slack s, a nearby point p of the cones, and the dual residual r,

        gap = |z'p| + |z|'|p - s| + |r|'radii.

    The three terms are complementarity, the gain from violations, and dual infeasibility.
    """
    cones, columns, (x, z) = program.cones, program.columns, point
    slack = program.slack(x)
    inside = cones.nearby_point(slack)
    violations = np.abs(inside - slack)
    A, owners = program.A, column_of_each_entry(program.A)
    residual = abs(program.gradient(x) + np.bincount(owners, A.data * z[A.indices], x.size))
    violation_gain = np.abs(z) @ violations
    gap = abs(z @ inside) + violation_gain + residual @ radii
    suboptimality = max(z @ slack + residual @ radii, _VIOLATION_GAIN_WEIGHT * violation_gain)
    if not np.isfinite(gap + deltas.sum()):
        return Errors(np.inf, np.inf, np.inf)
    sizes = np.maximum(np.where(columns.declared, columns.largest(deltas), deltas), radii)
    unit, moved = (np.bincount(A.indices, abs(A.data) * a, z.size) for a in (1, sizes[owners]))
    violations *= (unit + _ROW_NORM_FLOOR) / (moved + _ROW_NORM_FLOOR)
    return Errors(float(gap), float(suboptimality), float(violations.max(initial=0)))


def gap_scales(
    program: ConicProgram,
    x: Floats,
    deltas: Floats,
    reducible_loss: float | None,
    has_constants: bool,
) -> GapScales:
    """Estimate how much the objective can change around x, and from that the scales of the gap.

    Column j can change it by ``|g[j]| * deltas[j] + P[j, j] * deltas[j]**2 / 2``, with g the
    gradient. Each variable is treated as a term of the objective, and each of its columns as one
    row of data. That does not hold for losses whose rows a `Step` has summed into a quadratic, so
    their scale is passed as `reducible_loss`.
    """
    columns, curvatures = program.columns, program.P.diagonal()
    changes = np.abs(program.gradient(x)) * deltas + curvatures * deltas**2 / 2
    summed, values = columns.prescaled & (reducible_loss is not None), x * program.gradient(x / 2)
    # Deltas in nonlinear cones can be far too large, so there a term is capped by its value.
    value_caps = np.where(program.nonlinear_auxiliaries & has_constants, np.abs(values), np.inf)
    # For each term: its change with outliers capped, the size of its cluster of small entries, and
    # its change capped by its value.
    typical, small, term_sizes = [], [], []
    terms = (columns.split(each) for each in (np.where(summed, 0, changes), value_caps))
    for entries, own in zip(*terms, strict=True):
        if (entries > 0).any():
            ordered, top = np.sort(entries[entries > 0]), robust_max(entries, program)
            typical.append(np.minimum(ordered, top).sum())
            term_sizes.append(np.clip(own.sum(), _MIN_VALUE_FRACTION**2 * typical[-1], typical[-1]))
            low, high = (
                ordered[int(fraction * ordered.size)] for fraction in _SMALL_ENTRY_QUANTILES
            )
            is_group = max(high / _MAX_CLUSTER_RATIO, _MIN_RESOLVED_FRACTION * top) <= low
            small.append(min(ordered.size * low, term_sizes[-1]) if is_group else term_sizes[-1])
    value = largest = max([*typical, changes[summed].sum()])
    if not largest:
        return GapScales(np.inf, np.inf, np.inf)
    # The value is used only if auxiliary columns enter the objective. A function of the declared
    # columns alone has lost its constant term.
    if has_constants and changes[~columns.declared].any():
        step_value = max(reducible_loss or 0, (curvatures * deltas**2)[summed].max(initial=0))
        value = min(value, abs(values[~summed].sum()) + step_value * changes[summed].any())
    if reducible_loss:
        value = max(value, _MIN_VALUE_FRACTION**2 * reducible_loss)
        required = target = min(max(value, _MIN_VALUE_FRACTION * reducible_loss), reducible_loss)
    else:
        exact = np.average(np.take(_EXACT_FIT_FRACTIONS, curvatures > 0), weights=changes) * largest
        # The floor for an exact fit does not apply if the variables are far larger than all
        # constants, not counting bounds that 0 satisfies.
        data = np.delete(program.b, program.cones.inequalities), program.b.clip(max=0)
        rows, constant = program.magnitudes @ abs(x * columns.declared), abs(np.hstack(data))
        exact *= rows.max(initial=0) / SAME_SCALE_RATIO**3 <= (constant.max(initial=0) or np.inf)
        target = min(max(value, exact), _MAX_SCALE_PER_TERM * min(term_sizes, default=np.inf))
        largest = min(max(largest, changes[columns.declared].sum()), 1)
        required = max(target, MIN_GAP_SCALE * largest, min(value, 1))
        # A row of very large weight inflates the possible change, so it is divided out. If its
        # rounding error exceeds the other rows, the scale is made too small for any certificate.
        if has_constants and (ratio := weight_ratio(program, deltas)) > SAME_SCALE_RATIO:
            is_unresolved = max(value / changes.sum(), 1 / ratio) < _MIN_RESOLVED_FRACTION
            required = min(required, max(value, _MIN_VALUE_FRACTION * changes.sum() / ratio))
            required *= _MIN_RESOLVED_FRACTION**4 if is_unresolved else 1
        value = (
            value
            if value > 10 * _MIN_RESOLVED_FRACTION * required
            else min(target, required) or required
        )
    finest = min(_MAX_FINEST_PER_TERM * min(small, default=np.inf), value, target, required)
    # The floor guards against underflow.
    return GapScales(*(max(float(part), 1e-300) for part in (required, value, finest)))


def deltas_and_radii(
    program: ConicProgram, point: Point, min_radii: Floats
) -> tuple[Floats, Floats]:
    """The deltas and the radii at a point of the unscaled program.

    An auxiliary column's radius is how much its cones can change while the declared columns stay
    within their radii. A nonlinear cone is linearized by weighting its rows with their duals, since
    a multiple of that dual would cancel the column's residual. No radius is below `min_radii`.
    """
    columns, x, z = program.columns, np.abs(point.x), np.abs(point.z)
    own = np.maximum(x, min_radii) * columns.declared
    if (free := columns.declared & ~columns.prescaled).any():
        own[free] = _declared_radii(program, own, point)[free]
    row_weights = np.where(np.arange(z.size) < program.cones.linear, 1, z)
    radii, epigraph_slack = _propagate(program, own, point.x, row_weights)
    return propagated_deltas(program, own, point.x), np.max(
        [radii, np.minimum(x, epigraph_slack), min_radii], axis=0
    )


def propagated_deltas(program: ConicProgram, declared: Floats, x: Floats) -> Floats:
    """The deltas of all columns at x, given those of the declared columns."""
    return _propagate(program, declared, x, None)[0]


def _typical_row_changes(program: ConicProgram, deltas: Floats, has_unknown: Bools) -> Floats:
    """The largest term ``|A[i, j]| * deltas[j]`` of each row.

    `has_unknown` marks the rows with a column whose delta is not known yet. A second-order or power
    cone ``p^a * q^(1 - a) >= |w|`` gets a single number, in its first row: the value of the unknown
    p or q that makes it an equality, or the left side if both are known.
    """
    cones, rows = program.cones, largest_in_rows(program.A, deltas)
    if not cones.is_polyhedral and (first := np.concatenate(cones.nonlinear_starts[::3])).size:
        norms = cones.nonlinear_starts[0] + np.outer([0, 1], cones.second_order)
        for start, stop in norms.T[cones.second_order > MIN_BULK_SIZE]:
            rows[start:stop] = rows[start:stop].clip(max=robust_max(rows[start:stop], program))
        sides, a = np.array([first, first + 1]), np.r_[0 * norms[0] + 0.5, cones.power]
        p, q = np.where(has_unknown, 1, np.where(rows > 0, rows, abs(program.b)))[sides]
        rows[sides], fraction = 0, a * has_unknown[first] + (1 - a) * has_unknown[first + 1]
        w, mean = np.sqrt(cones.sum(rows**2))[first], p**a * q ** (1 - a)
        rows[np.repeat(np.isin(cones.starts, first), cones.lengths)] = 0
        rows[first] = np.nan_to_num(
            np.where(fraction, (w / mean) ** (1 / fraction), mean), posinf=0
        )
    return rows


def _propagate(
    program: ConicProgram, deltas: Floats, x: Floats, row_weights: Floats | None
) -> tuple[Floats, Floats]:
    """Extend deltas or radii from the declared columns to the auxiliary ones.

    Each pass covers the auxiliary columns that share a cone with known columns, and so follows
    CVXPY's epigraphs from the inside out. A column gets the change of the cone's known terms,
    divided by the cone's coefficients on unknown columns.

    With `row_weights`, the result is radii: a row changes by the sum of its terms, and a cone's
    rows are weighted if that gives a smaller result. Without, it is deltas: a row changes by its
    largest term, and each entry of a variable gets at least the `robust_max` of that variable.

    The second result is, for each auxiliary column, how far it can move before one of the linear
    rows that define it becomes active.
    """
    columns, cones, A = program.columns, program.cones, program.magnitudes
    rows, entries, owners = A.indices, A.data, column_of_each_entry(A)
    slack, epigraph_slack = np.abs(program.slack(x)), np.full(x.size, np.inf)
    slack[cones.linear :], x, deltas = np.inf, np.abs(x), deltas.copy()
    is_known, nonlinear_values = columns.declared.copy(), x * program.nonlinear_auxiliaries
    is_sum = np.bincount(rows, ~is_known[owners], slack.size) >= MIN_BULK_SIZE
    weights: Floats = abs(program.c) + np.bincount(owners, is_sum[rows] * entries, x.size)
    while not is_known.all():
        unknown = A @ (1.0 * ~is_known)
        with np.errstate(all="ignore"):
            known = (
                _typical_row_changes(program, deltas, unknown > 0)
                if row_weights is None
                else A @ deltas
            )
            both: list[Floats | float] = [1.0] if row_weights is None else [1.0, row_weights]
            implied = np.fmin.reduce([cones.sum(a * known) / cones.sum(a * unknown) for a in both])
        found = ~is_known[owners] & (cones.sum(known)[rows] > 0) & (entries > 0)
        if not found.any():
            break
        if (is_determined := found & (cones.sum(np.sign(unknown)) == 1)[rows]).any():
            found = is_determined  # cones with several unknown rows are left for a later pass
        np.maximum.at(deltas, owners[found], implied[rows[found]])
        np.minimum.at(epigraph_slack, owners[found], slack[rows[found]] / entries[found])
        for variable in np.unique(columns.variable[owners[found]]):
            own = slice(*np.searchsorted(columns.variable, [variable, variable + 1]))
            floor = robust_max(deltas[own], program) if row_weights is None else 0
            sizes = np.maximum(deltas[own], np.maximum(nonlinear_values[own], floor))
            is_known[own] = True
            # At a better point, one entry costs no more than its whole term does. That caps the
            # change of an entry with a very large weight.
            costs = weights[own] * sizes
            max_cost = np.minimum(costs, robust_max(costs, program)).sum() + weights[own] @ x[own]
            deltas[own] = sizes * np.divide(
                max_cost, costs, out=np.ones(costs.size), where=costs > max_cost
            )
    return deltas, epigraph_slack


def _declared_radii(program: ConicProgram, sizes: Floats, point: Point) -> Floats:
    """Radii for the declared columns: their variable's largest entry, or more if its rows imply it.

    The size that the rows imply is a mean weighted by the duals, so inactive rows and tiny
    coefficients do not affect it. A column with larger coefficients than the others of its variable
    gets a smaller radius, but never less than its entry of `sizes`.
    """
    x, z, cones, largest = abs(point.x), abs(point.z), program.cones, program.columns.largest
    A, P = program.magnitudes, abs(program.P)
    dual_terms = np.abs(program.c) + P @ x + z @ A  # the magnitudes of the dual residual's terms
    constants, is_in, first = np.abs(program.b), A.astype(bool).T, cones.nonlinear_starts[2]
    constants[cones.inequalities] -= program.slack(point.x).clip(0, constants)[cones.inequalities]
    constants[first] += constants[first + 1]  # x in exp(x / y) is on the scale of y
    constants = np.minimum(constants, robust_max(constants, program))
    weighted = is_in @ (z * np.maximum(largest_in_rows(A, sizes), constants))
    floor = is_in @ (z * largest_in_rows(A, np.ones(sizes.size))) / SAME_SCALE_RATIO
    weighted = largest(np.maximum(weighted, dual_terms * sizes))
    column_weights = (z * (constants > 0)) @ A + P @ sizes
    with np.errstate(all="ignore"):
        widest = np.fmax(sizes, weighted / largest(dual_terms + floor))
        own = np.fmin(largest(widest), weighted / column_weights)
    return np.asarray(np.maximum(own, sizes))


def robust_max(values: Floats, program: ConicProgram) -> float:
    """The largest positive value after dropping possible outliers, or 0 if none is positive.

    If the values have a bulk, one is dropped for each declared column, up to half of them. Without
    a bulk, as for probabilities over many orders of magnitude, none is dropped.
    """
    ordered = np.sort(values[values > 0])
    outliers = min(program.columns.declared.sum(), ordered.size // 2) if has_bulk(ordered) else 0
    return float(ordered[-1 - outliers]) if ordered.size else 0.0


def weight_ratio(program: ConicProgram, sizes: Floats) -> float:
    """The largest ratio of a row's magnitude to the `robust_max` of the rows of its CVXPY atom."""
    A, columns, atoms = program.A, program.columns, np.zeros(program.b.size)
    # The rows of one CVXPY atom share its last auxiliary variable.
    numbers = (columns.variable + 1) * ~columns.declared
    np.maximum.at(atoms, A.indices, numbers[column_of_each_entry(A)])
    if not program.cones.is_polyhedral:
        atoms = np.repeat(np.maximum.reduceat(atoms, program.cones.starts), program.cones.lengths)
    rows = largest_in_rows(A, sizes * columns.declared)
    atoms, rows = atoms * (rows > 0), np.maximum(rows, np.abs(program.b))
    groups = (rows[atoms == atom] for atom in np.unique(atoms[atoms > 0]))
    return max((own.max() / robust_max(own, program) for own in groups), default=1)


def implied_signs(program: ConicProgram, sizes: Floats) -> Matrix | None:
    """Redundant rows ``t >= 0`` for tiny auxiliary columns t that bound an absolute value.

    Such a t has two rows, ``t >= a * e`` and ``t >= -b * e``, for an affine e and positive a and b.
    It arises from the absolute loss of a row with a very large weight. The solver meets the two
    rows only to a tolerance far above t, and a negative t would then offset the loss of all other
    rows. The result is None if there is no such column.
    """
    columns, A, inequalities = program.columns, program.A, program.cones.inequalities
    is_tiny = ~columns.declared & (SAME_SCALE_RATIO * sizes < columns.largest(sizes))
    if not is_tiny.any():
        return None
    found, table = [], sp.hstack([A, program.b[:, None]], "csr")
    for column in np.flatnonzero(is_tiny):
        entries = slice(A.indptr[column], A.indptr[column + 1])
        rows = A.indices[entries][A.data[entries] < 0]
        if rows.size == 2 and inequalities.start <= rows.min() and rows.max() < inequalities.stop:
            pair = np.delete(table[rows].toarray(), column, axis=1)
            first, second = pair * np.linalg.norm(pair, axis=1)[::-1, None]
            if first.any() and np.allclose(first, -second, rtol=1e-12, atol=0):
                found.append(column)
    return sp.eye_array(sizes.size, format="csr")[found] if found else None

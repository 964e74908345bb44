"""The duality gap of a point, and the bounds on the variables within which it holds."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxchoquet._cvxpy.conic_form import (
    MISMATCH,
    SMALLEST_BULK,
    ConicProgram,
    Point,
    column_of_each_entry,
    has_bulk,
    largest_in_rows,
)
from cvxchoquet._input.types import Bools, Floats, Matrix
from cvxchoquet._solving.tolerances import MIN_GAP_SCALE


def radii_at(program: ConicProgram, point: Point, least: Floats) -> tuple[Floats, Floats]:
    """For the unscaled program: how far each column ordinarily moves, and its radius in the gap.

    Declared columns get at least `least`. An auxiliary one's radius is all that its cones can
    move by along their tangents: a multiple of a cone's dual would cancel the column's residual.
    """
    columns, x, z = program.columns, np.abs(point.x), np.abs(point.z)
    own = np.maximum(x, least) * columns.declared
    if (free := columns.declared & ~columns.anchored).any():
        own[free] = _of_variables(program, own, point)[free]
    slopes = np.where(np.arange(z.size) < program.cones.linear, 1, z)
    radii, above = _propagated(program, own, point.x, slopes)
    return moves_of(program, own, point.x), np.max([radii, np.minimum(x, above), least], axis=0)


def moves_of(program: ConicProgram, declared: Floats, x: Floats) -> Floats:
    """Each column's ordinary move from x: as far as the largest term of its ordinary rows."""
    return _propagated(program, declared, x, None)[0]


def _ordinary_rows(program: ConicProgram, moves: Floats, is_open: Bools) -> Floats:
    """Each row's largest known term. A row is open if it also has columns of unknown moves.

    A cone ``p^a * q^(1 - a) >= |w|`` gets one number instead: its solution for the open rows.
    """
    cones, rows = program.cones, largest_in_rows(program.A, moves)
    if (first := np.concatenate(cones.curved_starts[::3])).size:
        norms = cones.curved_starts[0] + np.outer([0, 1], cones.second_order)
        for start, stop in norms.T[cones.second_order > SMALLEST_BULK]:
            rows[start:stop] = rows[start:stop].clip(max=ordinary_size(rows[start:stop], program))
        sides, a = np.array([first, first + 1]), np.r_[0 * norms[0] + 0.5, cones.power]
        p, q = np.where(is_open, 1, np.where(rows > 0, rows, abs(program.b)))[sides]
        rows[sides], share = 0, a * is_open[first] + (1 - a) * is_open[first + 1]
        w, mean = np.sqrt(cones.sum(rows**2))[first], p**a * q ** (1 - a)
        rows[np.repeat(np.isin(cones.starts, first), cones.lengths)] = 0
        rows[first] = np.nan_to_num(np.where(share, (w / mean) ** (1 / share), mean), posinf=0)
    return rows


def _propagated(
    program: ConicProgram, moves: Floats, x: Floats, slopes: Floats | None
) -> tuple[Floats, Floats]:
    """From the declared columns' moves to all, in the order in which CVXPY defined them.

    Also the slack of the rows that define a column. With `slopes`, a cone's rows count by those,
    unless that is steeper than a norm. Without, small entries move as ordinary ones do.
    """
    columns, cones, A = program.columns, program.cones, program.magnitudes
    rows, entries, owners = A.indices, A.data, column_of_each_entry(A)
    slack, above = np.abs(program.slack(x)), np.full(x.size, np.inf)
    slack[cones.linear :], x, moves = np.inf, np.abs(x), moves.copy()
    is_known, curved = columns.declared.copy(), x * program.curved_auxiliaries
    is_sum = np.bincount(rows, ~is_known[owners], slack.size) >= SMALLEST_BULK
    weights: Floats = abs(program.c) + np.bincount(owners, is_sum[rows] * entries, x.size)
    while not is_known.all():
        unknown = A @ (1.0 * ~is_known)
        with np.errstate(all="ignore"):
            known = _ordinary_rows(program, moves, unknown > 0) if slopes is None else A @ moves
            both: list[Floats | float] = [1.0] if slopes is None else [1.0, slopes]
            reach = np.fmin.reduce([cones.sum(a * known) / cones.sum(a * unknown) for a in both])
        found = ~is_known[owners] & (cones.sum(known)[rows] > 0) & (entries > 0)
        if not found.any():
            break
        if (is_settled := found & (cones.sum(np.sign(unknown)) == 1)[rows]).any():
            found = is_settled  # a cone with several open rows waits for the others
        np.maximum.at(moves, owners[found], reach[rows[found]])
        np.minimum.at(above, owners[found], slack[rows[found]] / entries[found])
        for variable in np.unique(columns.variable[owners[found]]):
            own = slice(*np.searchsorted(columns.variable, [variable, variable + 1]))
            floor = ordinary_size(moves[own], program) if slopes is None else 0
            sizes, is_known[own] = np.maximum(moves[own], np.maximum(curved[own], floor)), True
            # At a better point, a heavy row costs no more than all the rows of its term do.
            costs = weights[own] * sizes
            most = np.minimum(costs, ordinary_size(costs, program)).sum() + weights[own] @ x[own]
            moves[own] = sizes * np.divide(most, costs, out=np.ones(costs.size), where=costs > most)
    return moves, above


def _of_variables(program: ConicProgram, sizes: Floats, point: Point) -> Floats:
    """A variable's largest entry, or the mean size of its rows if that is more.

    The mean is weighted by the duals, so that slack rows and tiny entries have no say in it.
    A column with larger factors than the others of its variable gets less.
    """
    x, z, cones, largest = abs(point.x), abs(point.z), program.cones, program.columns.largest
    A, P = program.magnitudes, abs(program.P)
    forces = np.abs(program.c) + P @ x + z @ A  # the terms of the dual residuals
    constants, is_in, first = np.abs(program.b), A.astype(bool).T, cones.curved_starts[2]
    constants[cones.inequalities] -= program.slack(point.x).clip(0, constants)[cones.inequalities]
    constants[first] += constants[first + 1]  # an exponent counts in units of its divisor
    constants = np.minimum(constants, ordinary_size(constants, program))
    costs = is_in @ (z * np.maximum(largest_in_rows(A, sizes), constants))
    least = is_in @ (z * largest_in_rows(A, np.ones(sizes.size))) / MISMATCH
    costs = largest(np.maximum(costs, forces * sizes))
    factors = (z * (constants > 0)) @ A + P @ sizes
    with np.errstate(all="ignore"):
        widest = np.fmax(sizes, costs / largest(forces + least))
        own = np.fmin(largest(widest), costs / factors)
    return np.asarray(np.maximum(own, sizes))


def ordinary_size(values: Floats, program: ConicProgram) -> float:
    """The size of the positive values, but for outliers: up to one for each declared column.

    Outliers stand above a bulk of like values. Without one, as among probabilities, the largest
    value counts, and the small ones have no say.
    """
    ordered = np.sort(values[values > 0])
    outliers = min(program.columns.declared.sum(), ordered.size // 2) if has_bulk(ordered) else 0
    return float(ordered[-1 - outliers]) if ordered.size else 0.0


def heaviness(program: ConicProgram, sizes: Floats) -> float:
    """How many times the ordinary rows of its atom the heaviest row is."""
    A, columns, atoms = program.A, program.columns, np.zeros(program.b.size)
    # The rows of one CVXPY atom share its last auxiliary variable.
    numbers = (columns.variable + 1) * ~columns.declared
    np.maximum.at(atoms, A.indices, numbers[column_of_each_entry(A)])
    if not program.cones.is_polyhedral:
        atoms = np.repeat(np.maximum.reduceat(atoms, program.cones.starts), program.cones.lengths)
    rows = largest_in_rows(A, sizes * columns.declared)
    atoms, rows = atoms * (rows > 0), np.maximum(rows, np.abs(program.b))
    groups = (rows[atoms == atom] for atom in np.unique(atoms[atoms > 0]))
    return max((own.max() / ordinary_size(own, program) for own in groups), default=1)


# A term has a group of light entries if those between these quantiles are within this factor.
_LIGHT_ENTRIES, _ALIKE = (0.1, 0.35), 1e2
# A light term must be resolved to the first of these times the tolerance, and is aimed at to
# the second.
_LIGHT_TERMS, _LIGHT_SLACK = 1e3, 3e1
# The objective's value may be 0, so it counts as at least this share of what can be changed.
_LEAST_VALUE = 1e-2
# Without a known part, as these shares of what its linear and its quadratic terms can change.
_EXACT_FIT = (1e-5, 1e-16)
# A gain from violations counts as an excess by this share.
_GAIN_SHARE = 1e-2
# Below this share of a sum, a part keeps under four digits.
_NEGLIGIBLE = 1e-12


class Errors(NamedTuple):
    """`violation` is in the units of the rows, and the others in the objective's.

    `excess` is the part of the gap that lies above the optimum. The rest is what violations may
    have gained, which at a constraint without interior cannot be brought as low.
    """

    gap: float
    excess: float
    violation: float


class Parts(NamedTuple):
    """How much of the objective the variables can change.

    Attributes
    ----------
    required
        What a gap is relative to. It is not swayed by a few outliers or heavy rows.
    value
        The objective's own size, if that is smaller than what can be changed.
    finest
        The same for the smallest term, which may be all that settles some variables.
    """

    required: float
    value: float
    finest: float


def measure(program: ConicProgram, point: Point, radii: Floats, moves: Floats) -> Errors:
    """By weak duality, no point within the `radii` of x is better by more than the gap.

    The gap also counts what the violations may have gained. A row's violation is relative to the
    `moves` of its columns.
    """
    cones, columns, (x, z) = program.cones, program.columns, point
    slack = program.slack(x)
    inside = cones.nearby_point(slack)
    violations = np.abs(inside - slack)
    A, owners = program.A, column_of_each_entry(program.A)
    residual = abs(program.gradient(x) + np.bincount(owners, A.data * z[A.indices], x.size))
    gained = np.abs(z) @ violations
    gap = abs(z @ inside) + gained + residual @ radii
    excess = max(z @ slack + residual @ radii, _GAIN_SHARE * gained)
    if not np.isfinite(gap + moves.sum()):
        return Errors(np.inf, np.inf, np.inf)
    sizes = np.maximum(np.where(columns.declared, columns.largest(moves), moves), radii)
    unit, moved = (np.bincount(A.indices, abs(A.data) * a, z.size) for a in (1, sizes[owners]))
    violations *= (unit + _NEGLIGIBLE) / (moved + _NEGLIGIBLE)
    return Errors(float(gap), float(excess), float(violations.max(initial=0)))


def changeable_parts(
    program: ConicProgram, x: Floats, moves: Floats, known: float | None, has_value: bool
) -> Parts:
    """Each variable of the objective stands for a term, and each of its entries for a row.

    A part that is `known` is that of the losses, whose rows a `Step` may have summed.
    """
    columns, curvatures = program.columns, program.P.diagonal()
    changes = np.abs(program.gradient(x)) * moves + curvatures * moves**2 / 2
    summed, values = columns.anchored & (known is not None), x * program.gradient(x / 2)
    # The sizes of curved cones can be far too large, so there a term's value has a say.
    worth = np.where(program.curved_auxiliaries & has_value, np.abs(values), np.inf)
    typical, light, least = [], [], []
    terms = (columns.split(each) for each in (np.where(summed, 0, changes), worth))
    for entries, own in zip(*terms, strict=True):
        if (entries > 0).any():
            ordered, top = np.sort(entries[entries > 0]), ordinary_size(entries, program)
            typical.append(np.minimum(ordered, top).sum())
            least.append(np.clip(own.sum(), _LEAST_VALUE**2 * typical[-1], typical[-1]))
            low, high = (ordered[int(share * ordered.size)] for share in _LIGHT_ENTRIES)
            is_group = max(high / _ALIKE, _NEGLIGIBLE * top) <= low
            light.append(min(ordered.size * low, least[-1]) if is_group else least[-1])
    value = largest = max([*typical, changes[summed].sum()])
    if not largest:
        return Parts(np.inf, np.inf, np.inf)
    # The value of a function of the variables themselves holds an arbitrary constant.
    if has_value and changes[~columns.declared].any():
        hidden = max(known or 0, (curvatures * moves**2)[summed].max(initial=0))
        value = min(value, abs(values[~summed].sum()) + hidden * changes[summed].any())
    if known:
        value = max(value, _LEAST_VALUE**2 * known)
        required = aimed = min(max(value, _LEAST_VALUE * known), known)
    else:
        exact = np.average(np.take(_EXACT_FIT, curvatures > 0), weights=changes) * largest
        # Variables that dwarf all constants, but for slack bounds, are no sign of an exact fit.
        data = np.delete(program.b, program.cones.inequalities), program.b.clip(max=0)
        rows, constant = program.magnitudes @ abs(x * columns.declared), abs(np.hstack(data))
        exact *= rows.max(initial=0) / MISMATCH**3 <= (constant.max(initial=0) or np.inf)
        aimed = min(max(value, exact), _LIGHT_TERMS * min(least, default=np.inf))
        largest = min(max(largest, changes[columns.declared].sum()), 1)
        required = max(aimed, MIN_GAP_SCALE * largest, min(value, 1))
        # What a heavy row can change says nothing of the others, and its rounding may hide them.
        if has_value and (heavy := heaviness(program, moves)) > MISMATCH:
            is_hidden = max(value / changes.sum(), 1 / heavy) < _NEGLIGIBLE
            required = min(required, max(value, _LEAST_VALUE * changes.sum() / heavy))
            required *= _NEGLIGIBLE**4 if is_hidden else 1
        value = value if value > 10 * _NEGLIGIBLE * required else min(aimed, required) or required
    finest = min(_LIGHT_SLACK * min(light, default=np.inf), value, aimed, required)
    return Parts(*(max(float(part), 1e-300) for part in (required, value, finest)))  # underflow


def implied_signs(program: ConicProgram, sizes: Floats) -> Matrix | None:
    """Rows for ``t >= 0``, where t is tiny and at least two opposite multiples of an expression.

    That is the absolute loss of a heavy row in a sum. The two rows cannot resolve t, and a
    negative one would pay for all the other rows.
    """
    columns, A, inequalities = program.columns, program.A, program.cones.inequalities
    is_tiny = ~columns.declared & (MISMATCH * sizes < columns.largest(sizes))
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

"""The radii within which a gap holds. They depend on the program and the point, not on scaling."""

import numpy as np

from cvxchoquet._conic.program import ConicProgram, Point, column_of_each_entry, largest_in_rows
from cvxchoquet._input.types import Bools, Floats

# Sizes within this factor are alike.
MISMATCH = 1e3
# Fewer values that are alike are no bulk.
SMALLEST_BULK = 4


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


def has_bulk(ordered: Floats) -> bool:
    """Whether two thirds of these ascending sizes, and not too few, are alike."""
    count = max(-(-2 * ordered.size // 3), SMALLEST_BULK)
    return bool((ordered[count - 1 :] <= MISMATCH * ordered[: 1 - count]).any())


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

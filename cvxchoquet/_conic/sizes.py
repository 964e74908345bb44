"""How far each column of a program can be expected to move."""

from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, cg

from cvxchoquet._conic.program import ConicProgram, column_of_each_entry, largest_in_rows
from cvxchoquet._input.types import Bools, Floats, Ints, Matrix

# A row whose numbers are all below this is rounding noise.
_NOISE = 1e-13
# A length that takes a column out of a comparison.
_BEYOND = 1e100
# Beside the constraints, the objective counts so little that it only settles what they leave
# open. Between the two comes the guess that an exponential is about 1.
_OBJECTIVE_WEIGHT, _EXPONENTIAL_WEIGHT = 1e-3, 3e-2
# An entry that is off the others by more than this logarithm is noise or an outlier.
_OUTLYING, _OUTLYING_WEIGHT, _REWEIGHTINGS = 7.0, 1e-4, 3
# Sizes within a tenth will do.
_LOG_TOLERANCE, _MAX_ITERATIONS = 0.1, 300
# Sizes are misjudged if they are off by this factor.
MISMATCH = 1e3
# An answer shrinks a size by this much at most. Below that, the solver has not resolved it.
_SMALLEST_RATIO = 1e-6


def least_rows(program: ConicProgram, own: Bools, lengths: Floats) -> Floats:
    """Sizes that keep rounding noise from being scaled up, for the linear rows on `own` columns.

    Entries cancel as a row is formed, as from two equal alternatives, or in a change of
    variables, under which the columns move by these lengths.
    """
    entries = largest_in_rows(program.A, np.where(own, 1.0, _BEYOND))
    is_noise = (entries < _NOISE) & (np.abs(program.b) < _NOISE)
    is_noise[program.cones.linear :] = False
    return np.where(is_noise, lengths[own].max(), 0)


def distance_to_constraints(program: ConicProgram, least: Floats) -> float:
    """How long a step must be to meet each linear row that has no other columns; at least 1."""
    cones = program.cones
    norms = largest_in_rows(program.A, np.where(program.columns.anchored, 1.0, _BEYOND))
    norms, violations = np.maximum(norms, least)[: cones.linear], -program.b[: cones.linear]
    violations[: cones.zero] = np.abs(violations[: cones.zero])
    return float(np.max(violations[norms > 0] / norms[norms > 0], initial=1))


def reaching_sizes(
    program: ConicProgram, sizes: Floats, center: Floats | None, least: Floats | float
) -> Floats:
    """Sizes at which each linear row can be met from the center; the same array if these do.

    An outlier's row is far off, even where the optimum does not follow it.
    """
    cones, norms = program.cones, np.maximum(largest_in_rows(program.A, sizes), least)
    violations = -program.b if center is None else -program.slack(center)
    violations[: cones.zero], violations[cones.linear :] = np.abs(violations[: cones.zero]), 0
    far = (violations > MISMATCH * norms) & (norms > 0)
    if not far.any():
        return sizes
    factor = (violations[far] / norms[far]).max()
    return fitted_sizes(program, np.where(program.columns.declared, factor * sizes, 0))


def is_misjudged(program: ConicProgram, sizes: Floats, x: Floats) -> bool:
    """Whether an optimum is far off the sizes. A scalar or a step may be near 0 by chance."""
    columns = program.columns
    largest = largest_by_variable(np.abs(x) / sizes, columns.variable)
    is_vector = np.bincount(columns.variable)[columns.variable] > 1
    too_small = (largest < 1 / MISMATCH) & is_vector & ~columns.anchored
    has_objective = program.c.any() or program.P.nnz
    return bool(has_objective and (columns.declared & (too_small | (largest > MISMATCH))).any())


def outgrows_cones(program: ConicProgram, sizes: Floats, x: Floats) -> bool:
    """Whether a curved cone's columns are far above their sizes, as an exponential's can be."""
    return bool((np.abs(x) > MISMATCH * sizes)[program.curved_auxiliaries].any())


def observed_sizes(program: ConicProgram, sizes: Floats, x: Floats) -> Floats:
    """The sizes that an answer shows, where these were expected."""
    columns, ratios = program.columns, np.abs(x) / sizes
    factors = np.maximum(largest_by_variable(ratios, columns.variable), _SMALLEST_RATIO)
    if columns.anchored.any():  # a step can be short, and the variables large
        factors[columns.anchored] = max(ratios[columns.anchored].max(), 1)
    curved = program.curved_auxiliaries
    medians = median_by_variable(ratios, columns.variable)
    seen = sizes * np.maximum(np.maximum(ratios, medians), _SMALLEST_RATIO**2)
    return fitted_sizes(program, np.select([columns.declared, curved], [factors * sizes, seen]))


def by_variable(values: Floats, variable: Ints) -> list[Floats]:
    ends = np.searchsorted(variable, np.arange(variable[0], variable[-1] + 2)).tolist()
    return [values[start:stop] for start, stop in pairwise(ends) if stop > start]


def median_by_variable(values: Floats, variable: Ints) -> Floats:
    """For each column, the median value of its variable."""
    parts = by_variable(values, variable)
    return np.repeat([np.median(part) for part in parts], [part.size for part in parts])


def largest_by_variable(values: Floats, variable: Ints) -> Floats:
    """For each column, the largest value of its variable."""
    largest = np.zeros(variable[-1] + 1)
    np.maximum.at(largest, variable, values)
    return largest[variable]


def fitted_sizes(program: ConicProgram, known: Floats) -> Floats:
    """The sizes that are not `known`, by geometric scaling (Curtis and Reid, 1972).

    The logarithm of each entry is fitted as that of its row's size less that of its column's.
    So a change of units changes the sizes, and leaves the scaled program as it was.
    """
    unknown, A = known == 0, program.A
    if not unknown.any():
        return known
    columns, count = column_of_each_entry(A), A.shape[0]
    free = unknown[columns] & (A.data != 0)
    # A row's constant says how far it must move, unless a column of known size does.
    reach = largest_in_rows(A, known)
    constants = np.where(reach > 0, reach, np.abs(program.b))
    # A curved cone is balanced by where it is, and not by how far it moves.
    curved = slice(program.cones.linear, None)
    constants[curved] = np.maximum(reach, np.abs(program.b))[curved]
    fixed = np.flatnonzero(constants)
    # The objective is one more row. Constants stand in one more column, of size 1.
    curvatures, slopes = program.P.diagonal(), np.abs(program.c)
    costly = np.flatnonzero(curvatures + slopes > 0)
    degrees = np.where(curvatures[costly] > 0, 2.0, 1.0)
    costs = np.where(degrees == 2, curvatures[costly], slopes[costly])
    costs = costs * np.where(unknown, 1, known)[costly] ** degrees
    exponential = program.cones.curved_starts[2]
    rows = np.concatenate([A.indices[free], fixed, np.full(costly.size, count)])
    weights = np.where(rows == count, _OBJECTIVE_WEIGHT, 1.0)
    logs = np.log(np.concatenate([np.abs(A.data[free]), constants[fixed], costs]))
    places = np.concatenate([columns[free], np.zeros(fixed.size, int), costly])
    powers = np.concatenate([np.ones(free.sum()), np.zeros(fixed.size), degrees * unknown[costly]])

    size = known.size + count + 1
    pairs = (
        np.column_stack([places, known.size + rows]),
        np.column_stack([powers, -np.ones(rows.size)]),
    )
    ties = known.size + exponential[:, None] + [1, 2], np.tile([1.0, -1.0], (exponential.size, 1))
    indices, entries = (np.concatenate(both).ravel() for both in zip(pairs, ties, strict=True))
    starts = np.arange(0, indices.size + 1, 2)
    design = sp.csr_array((entries, indices, starts), shape=(starts.size - 1, size))
    if not program.cones.is_polyhedral:
        blocks = [sp.eye_array(known.size), program.cones.automorphisms(), sp.eye_array(1)]
        design = design @ sp.block_diag(blocks, "csr")
    weights = np.concatenate([weights, np.full(exponential.size, _EXPONENTIAL_WEIGHT)])
    found = _robust_fit(design, -np.concatenate([logs, np.zeros(exponential.size)]), weights)
    # A heavy row's column in a sum must be small, or the sum's other entries would be lost.
    excess, count = np.zeros(known.size), int(free.sum())
    above = (design @ found)[:count] + logs[:count]
    is_heavy = (above > _OUTLYING) & ~program.columns.declared[places[:count]]
    np.maximum.at(excess, places[:count][is_heavy], above[is_heavy])
    return np.where(unknown, np.exp(found[: known.size] - excess), known)


def _robust_fit(design: Matrix, targets: Floats, weights: Floats) -> Floats:
    """Weighted least squares, again without the entries that are far off."""
    found, ordinary, transposed = np.zeros(design.shape[1]), np.ones(targets.size, bool), design.T
    squares = transposed.power(2)
    for _ in range(_REWEIGHTINGS):
        own = np.where(ordinary, weights, _OUTLYING_WEIGHT * weights)
        diagonal = squares @ own
        root = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))

        def normal(v: Floats, own: Floats = own, root: Floats = root) -> Floats:
            return np.asarray(root * (transposed @ (own * (design @ (root * v)))))

        operator = LinearOperator((root.size, root.size), normal, dtype=np.float64)
        gradient = root * (transposed @ (own * (targets - design @ found)))
        tolerance = _LOG_TOLERANCE * _OBJECTIVE_WEIGHT
        found = found + root * cg(operator, gradient, atol=tolerance, maxiter=_MAX_ITERATIONS)[0]
        before, ordinary = ordinary, np.abs(targets - design @ found) < _OUTLYING
        if (before == ordinary).all():
            break
    return found

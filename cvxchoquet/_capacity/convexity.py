"""Submodularity, and the integral of a submodular capacity as a linear program in its inputs.

The integral C is convex exactly if the capacity is submodular (Lovász, 1983). It is then the value
of a linear program, of which there are three forms: in the sorted inputs, in minima and maxima of
inputs, and in the subsets. `epigraph_of` takes the smallest one that is exact.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity import lattice
from cvxchoquet._capacity.algebra import conjugate
from cvxchoquet._capacity.basis import basis_of_closure
from cvxchoquet._capacity.coordinates import NumericCoordinates
from cvxchoquet._capacity.limits import MAX_LATTICE_CRITERIA, check_entries, check_lattice
from cvxchoquet._capacity.neighbours import clusters_of, component_patterns
from cvxchoquet._capacity.subsets import Subsets
from cvxchoquet._input.types import Floats, Matrix

# A violation of submodularity that counts as a solver's error, relative to the largest coefficient.
SUBMODULARITY_RTOL = 1e-7
# Coefficients that differ by less than this, relative to the largest, are equal.
_SYMMETRY_RTOL = 1e-10

# The parts of the error message for a program past the size limits.
TOO_LARGE = (
    "The integral of this expression",
    "Use fewer rows, criteria or interactions, or an ordered average with fewer distinct weights.",
)


class Epigraph(NamedTuple):
    """``C(x) = min_u linear @ x + costs @ u``, subject to ``left @ u <= right @ x``."""

    linear: Floats
    costs: Floats
    left: Matrix
    right: Matrix


def complements(own: NumericCoordinates, tol: float) -> list[int] | None:
    """The positions of a pair with a positive second difference, or None if there is none."""
    basis, subsets = own.basis, own.basis.subsets
    if basis.k == 1:
        return None
    allowed, highest = tol * np.abs(own.coefficients).max(), own.masses[subsets.of_size(2)]
    # At the empty context the difference is the pair's mass. Only positive masses can raise it.
    if highest.max() <= allowed and (own.masses[subsets.sizes > 2] > 0).any():
        if basis.k > 3 and subsets.is_complete and basis.d <= MAX_LATTICE_CRITERIA:
            highest = -lattice.lowest_second_differences(-basis.values(own.coefficients))
        else:
            if basis.k > 3:  # only the subsets with mass need to link criteria
                subsets = basis_of_closure(basis.d, compress(subsets, own.masses)).subsets
            masses, clusters = own.masses_on(subsets)[0], clusters_of(subsets, 2)
            sums = clusters.lowest_sums(-masses, subsets.of_size(3), "Checking submodularity")
            highest = masses[subsets.of_size(2)] - sums
    return None if highest.max() <= allowed else subsets.members[2][highest.argmax()].tolist()


def epigraph_of(own: NumericCoordinates) -> Epigraph:
    """The smallest program for the integral of a submodular capacity."""
    return min(_forms(own), key=lambda form: form[0])[1]()


def ordered_epigraph(weights: Floats, linear: Floats | float = 0.0) -> Epigraph:
    """The program for ``linear @ x`` plus an ordered weighted sum, whose weights must not rise.

    The sum is ``w_d sum(x) + sum_j (w_j - w_{j+1}) S_j(x)``, where the sum of the j largest inputs
    is ``S_j(x) = min_q j q + sum_i max(x_i - q, 0)`` (Ogryczak and Tamir, 2003).
    """
    d, drops = weights.size, _drops(weights)
    kept = np.flatnonzero(drops)
    check_entries(4 * d * kept.size, *TOO_LARGE)
    excesses, each = sp.eye_array(d * kept.size), sp.eye_array(kept.size)
    left = sp.block_array([[sp.kron(each, np.ones((d, 1))), excesses], [None, excesses]])
    inputs = sp.kron(np.ones((kept.size, 1)), sp.eye_array(d))
    right = sp.vstack([inputs, sp.csr_array(inputs.shape)])
    costs = np.concatenate([drops[kept] * (kept + 1), drops[kept].repeat(d)])
    return Epigraph(np.full(d, weights[-1]) + linear, costs, -left.tocsr(), -right.tocsr())


def _forms(own: NumericCoordinates) -> Iterator[tuple[float, Callable[[], Epigraph]]]:
    """The exact programs: the number of unknowns and rows of each, and a function to build it."""
    basis, subsets = own.basis, own.basis.subsets
    allowed = SUBMODULARITY_RTOL * np.abs(own.coefficients).max()
    masses, singles = _without_noise(own.masses, subsets, allowed), own.masses[: basis.d]
    # As maxima, take the positive masses of triples, or else all masses of the conjugate.
    triples = np.where(subsets.sizes == 3, np.maximum(masses, 0), 0)
    for maxima in (triples, _conjugate_masses(own, masses)):
        maxima = _without_noise(maxima, subsets, allowed) * (subsets.sizes > 1)
        minima = _without_noise(masses - _conjugate_masses(own, maxima), subsets, allowed)
        weights = np.concatenate([-minima, maxima]) * np.tile(subsets.sizes > 1, 2)
        if -np.minimum(weights, 0).sum() <= allowed:
            size = (np.tile(subsets.sizes, 2) + 1) @ (weights > 0)
            yield size, partial(_extremes_epigraph, subsets, minima[: basis.d], weights)
    if _is_symmetric(replace(own, coefficients=own.coefficients - basis.additive(singles))):
        ordered = own.chain_gains(np.arange(basis.d)[None])[0] - singles
        size = (3 * basis.d + 1) * np.count_nonzero(_drops(ordered))
        yield float(size), partial(ordered_epigraph, ordered, singles)
    members = np.bincount(subsets.components(masses != 0))
    size = np.sum(2.0 ** np.minimum(members[members > 1] + 1, 100))
    yield size, partial(_core_epigraph, subsets, masses, int(members.max()))


def _extremes_epigraph(subsets: Subsets, linear: Floats, weights: Floats) -> Epigraph:
    """The program for ``linear @ x - sum_S a(S) min_S(x) + sum_S b(S) max_S(x)``.

    `weights` holds a and then b, and those that are not positive are left out. Each term has an
    unknown u, with ``u <= x_i`` for a minimum, and ``u <= -x_i`` for a maximum.
    """
    used = np.flatnonzero(weights > 0)
    members = sp.vstack([subsets.incidence, -subsets.incidence], "csr")[used].tocoo()
    rows = np.arange(members.nnz)
    left = sp.csr_array((np.ones(rows.size), (rows, members.row)), (rows.size, used.size))
    right = sp.csr_array((members.data, (rows, members.col)), (rows.size, subsets.d))
    return Epigraph(linear, -weights[used], left, right)


def _core_epigraph(subsets: Subsets, masses: Floats, largest: int) -> Epigraph:
    """The dual of ``max p @ x`` over the core ``{p: p(S) <= mu(S), p(N) = mu(N)}`` (Edmonds, 1970).

    With g the capacity less its singletons' masses, that is ``min sum_S u(S) g(S)`` subject to
    ``sum_{S containing i} u(S) <= x_i``, and ``u(S) >= 0`` unless S is N. Each connected component
    is a program of its own. The `largest` has that many criteria.
    """
    check_lattice(largest, *TOO_LARGE)
    costs, left, right = [], [], []
    for patterns in component_patterns(subsets, (masses != 0) & (subsets.sizes > 1)):
        values, members = patterns.sums(masses), patterns.neighbours
        masks = np.flatnonzero(np.bitwise_count(np.arange(values.size)) > 1)
        bits = masks >> np.arange(len(members))[:, None] & 1
        # A solver's error could leave the core empty, and the program unbounded. Lowering the
        # mass of each pair by the largest violation makes the capacity exactly submodular.
        violation = max(-lattice.lowest_second_differences(-values).min(), 0)
        sizes = bits.sum(axis=0)
        costs.append(values[masks] - violation * sizes * (sizes - 1) / 2)
        left.append(sp.vstack([sp.csr_array(bits), -sp.eye_array(masks.size - 1, masks.size)]))
        inputs = sp.eye_array(subsets.d, format="csr")[members]
        right += [inputs, sp.csr_array((masks.size - 1, subsets.d))]
    matrices = sp.block_diag(left, "csr"), sp.vstack(right, "csr")
    return Epigraph(masses[: subsets.d], np.concatenate(costs), *matrices)


def _conjugate_masses(own: NumericCoordinates, masses: Floats) -> Floats:
    """The masses of the capacity whose integral is ``sum_S masses[S] max_S(x)``."""
    return conjugate(replace(own, coefficients=own.basis.from_masses(masses))).masses


def _without_noise(masses: Floats, subsets: Subsets, allowed: float) -> Floats:
    """The masses, with the smallest interactions set to 0 while they sum to at most `allowed`."""
    order = subsets.d + np.argsort(np.abs(masses[subsets.d :]))
    cleared = masses.copy()
    cleared[order[np.cumsum(np.abs(masses[order])) <= allowed]] = 0
    return cleared


def _is_symmetric(own: NumericCoordinates) -> bool:
    basis, coefficients = own.basis, own.coefficients
    is_full = basis.k == basis.d
    sizes = np.bitwise_count(np.arange(1, basis.size + 1)) if is_full else basis.subsets.sizes
    examples = coefficients[np.unique(sizes, return_index=True)[1]]
    deviation = np.abs(coefficients - examples[sizes - 1]).max()
    return basis.subsets.is_complete and deviation <= _SYMMETRY_RTOL * np.abs(coefficients).max()


def _drops(weights: Floats) -> Floats:
    """``w_j - w_{j+1}``, or 0 where that is negative or rounding."""
    drops = -np.diff(weights)
    return np.where(drops > _SYMMETRY_RTOL * np.abs(weights).max(), drops, 0)

"""Biases that depend on the order of a row's inputs, and their Shapley values.

"max" and "chain" are the d-bias and the 2^d-bias of Kakula et al., "Choquet Integral Ridge
Regression", Table II. Here they are written as an intercept plus deviations.

Where the data do not determine the deviations, the fit takes those with the smallest sum of
squares. The intercept is not part of that sum, so a shift of y shifts every prediction by the same
amount, even for an order of the inputs that no training row had.
"""

from typing import Literal

import numpy as np
import scipy.sparse as sp
from scipy.special import roots_sh_legendre

from cvxchoquet._capacity.attribution import shapley_matrix, slices
from cvxchoquet._capacity.lattice import masks_in
from cvxchoquet._errors import TooLargeError
from cvxchoquet._fitted.scaling import Scaling
from cvxchoquet._input.records import Record
from cvxchoquet._input.types import Floats, Matrix

# The limit on the operations for Shapley values. That many take a few minutes.
_MAX_OPERATIONS = 2 * 10**10
# Pairs of a row and a background row are taken in chunks of this many operations.
_CHUNK_OPERATIONS = 2**21


class Bias(Record, frozen=True):
    """Deviations from the intercept.

    With "max" there is one for each criterion, and a row gets that of its largest input. With
    "chain" there is one for each subset, in cardinality order, and a row gets those of the empty
    set and of all its level sets.
    """

    model: Literal["max", "chain"]
    deviations: Floats

    @staticmethod
    def size(model: str, d: int) -> int:
        return 1 << d if model == "chain" else d

    def predict(self, inputs: Floats) -> Floats:
        return np.asarray(bias_design(self.model, inputs) @ self.deviations)

    def shapley_values(self, scaling: Scaling, inputs: Floats, background: Floats) -> Floats:
        """Shapley values of shape (n, d), averaged over the background rows.

        Each pair of a row and a background row defines a game. The criteria in a coalition take the
        row's values, and the others take the background row's.
        """
        others, counts = np.unique(background, axis=0, return_counts=True)
        (n, d), pairs = inputs.shape, len(inputs) * len(others)
        game, cost = (_max_game, 10 * d * d) if self.model == "max" else (_chain_game, 2 * d << d)
        if pairs * cost > _MAX_OPERATIONS:
            raise TooLargeError(
                f"With bias={self.model!r} on {d} criteria, rows times background rows may be at "
                f"most {_MAX_OPERATIONS // cost:,}, and are {pairs:,}. Use a sample of either."
            )
        result = np.zeros((n, d))
        for chunk in slices(pairs, _CHUNK_OPERATIONS // cost):
            row, other = np.divmod(np.arange(*chunk.indices(pairs)), len(others))
            values = game(self.deviations, *scaling.jointly_tied(inputs[row], others[other]))
            np.add.at(result, row, values * counts[other, None])
        return np.asarray(result / counts.sum())


def bias_design(model: str, inputs: Floats) -> Matrix:
    """The sparse design matrix, (n, deviations). Under "max", m tied maxima get 1 / m each."""
    rows, d = inputs.shape
    if model == "max":
        largest = inputs == inputs.max(axis=1, keepdims=True)
        return sp.csr_array(largest / largest.sum(axis=1, keepdims=True))
    bits = 1 << np.arange(d)
    level_sets = [(inputs >= threshold[:, None]) @ bits for threshold in inputs.T]
    masks = np.column_stack([np.zeros(rows, dtype=np.int64), *level_sets])
    indices = np.argsort(masks_in("cardinality", d))[masks]
    entries = (np.ones(indices.size), (np.repeat(np.arange(rows), d + 1), indices.ravel()))
    return sp.csr_array(entries, shape=(rows, 2**d)).minimum(1)


def _max_game(deviations: Floats, present: Floats, absent: Floats) -> Floats:
    """Shapley values of the "max" bias, by Owen's multilinear extension.

    `present` and `absent` hold each criterion's input inside and outside a coalition. They and the
    result have shape (games, d). If each criterion j is present independently with probability q_j,
    its Shapley value is the integral over q in [0, 1] of ``d E[bias] / d q_j`` at (q, ..., q).

    Each of m tied maxima has the weight 1 / m, which is the integral of u^(m - 1) over [0, 1]. So,
    with a sum over the values h that the maximum can take,

        E[bias] = sum_h sum_i deviations[i] P(x_i = h) integral_0^1 prod_{j != i} factor_j(u) du,
        factor_j(u) = P(x_j < h) + u P(x_j = h).

    The integrand is a polynomial in q and u, so Gauss-Legendre quadrature is exact.
    """
    n, d = present.shape
    floor = np.minimum(present, absent).max(axis=1, keepdims=True)
    heights = np.sort(np.maximum(np.maximum(present, absent), floor), axis=1)
    heights = np.hstack([floor, heights])
    rows, indices = np.nonzero(np.diff(heights, axis=1, prepend=-np.inf))
    height = heights[rows, indices, None]
    # Each of a criterion's two inputs is below (0), at (1) or above (2) the height. They are never
    # both above it, which leaves 8 states. Criteria in the same state share their factor.
    when_present, when_absent = (
        (x[rows] >= height).astype(np.intp) + (x[rows] > height) for x in (present, absent)
    )
    states = 3 * when_present + when_absent + 8 * np.arange(rows.size)[:, None]
    counts, sums = (
        np.bincount(states.ravel(), np.tile(w, rows.size), 8 * rows.size).reshape(-1, 8)
        for w in (np.ones(d), deviations)
    )
    ties = int(((when_present == 1) | (when_absent == 1)).sum(axis=1).max())
    rules = [roots_sh_legendre((degree + 1) // 2) for degree in (d, ties)]
    (q, u), weights = np.meshgrid(rules[0][0], rules[1][0]), np.outer(rules[1][1], rules[0][1])
    q, u, (inside, outside) = q.ravel(), u.ravel(), np.divmod(np.arange(8), 3)

    def mean_and_slope(of_side: Floats) -> tuple[Floats, Floats]:
        """The expectation of a function of below, at or above, and its derivative in q."""
        return q * of_side[inside] + (1 - q) * of_side[outside], of_side[inside] - of_side[outside]

    factor, factor_slope = mean_and_slope(np.stack([np.ones_like(u), u, np.zeros_like(u)]))
    at_height, at_height_slope = mean_and_slope(np.array([[0.0], [1.0], [0.0]]))
    product = np.exp(counts @ np.log(factor)) * weights.ravel()
    through_others = (product * (sums @ (at_height / factor))) @ (factor_slope / factor).T
    through_own = product @ ((at_height_slope - at_height * factor_slope / factor) / factor).T
    shares = through_others.take(states) + deviations * through_own.take(states)
    return np.add.reduceat(shares, np.searchsorted(rows, np.arange(n)))


def _chain_game(deviations: Floats, present: Floats, absent: Floats) -> Floats:
    """Shapley values of the "chain" bias, by evaluating all 2^d coalitions.

    The shapes are as in `_max_game`. A threshold moves down through the inputs, and each new level
    set adds its deviation to the coalition's worth.
    """
    n, d = present.shape
    by_mask = deviations[np.argsort(masks_in("cardinality", d))]
    coalitions, bits = np.arange(2**d, dtype=np.int16), (1 << np.arange(d)).astype(np.int16)
    worth, higher = np.zeros((n, 2**d)), np.zeros((n, 2**d), np.int16)
    for height in np.sort(np.hstack([present, absent]), axis=1).T[::-1, :, None]:
        inside, outside = (((x >= height) @ bits)[:, None] for x in (present, absent))
        level_sets = (inside & coalitions) | (outside & ~coalitions)
        worth += by_mask.take(level_sets) * (level_sets != higher)
        higher = level_sets
    return np.asarray(worth @ shapley_matrix(d).T)

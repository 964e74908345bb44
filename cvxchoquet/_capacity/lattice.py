"""Transforms and sparse matrices on the Boolean lattice of all 2^d subsets.

Vectors include the empty set, and are in binary order unless an `order` is given.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import comb, factorial

import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.limits import check_lattice
from cvxchoquet._capacity.subsets import SubsetsUpTo
from cvxchoquet._input.arguments import check_choice, check_count
from cvxchoquet._input.types import Floats, Ints, Matrix, Order


def masks_in(order: Order, d: int) -> Ints:
    """The bit masks of all subsets, the empty one first, listed in the given order."""
    check_choice(order, "order", ("binary", "cardinality"))
    if order == "binary":
        return np.arange(2**d)
    return np.concatenate([[0], SubsetsUpTo(d, d).masks])


def zeta_transform(masses: Floats) -> Floats:
    """Values from Möbius masses, in O(d 2^d)."""
    values = masses.copy()
    for without, with_ in _halves(values):
        with_ += without
    return values


def moebius_transform(values: Floats) -> Floats:
    """Möbius masses from values, in O(d 2^d)."""
    masses = values.copy()
    for without, with_ in _halves(masses):
        with_ -= without
    return masses


def gains_by_criterion(values: Floats) -> Iterator[Floats]:
    """For each criterion i, ``mu(S + i) - mu(S)`` over the subsets S of ``contexts(d, [i])``."""
    return ((with_ - without).ravel() for without, with_ in _halves(values))


def lowest_second_differences(values: Floats) -> Floats:
    """For each pair i < j, ``min_S mu(S + i + j) - mu(S + i) - mu(S + j) + mu(S)``."""
    return np.array(
        [
            (with_ - without).min()
            for i, gains in enumerate(gains_by_criterion(values))
            for without, with_ in islice(_halves(gains), i, None)
        ]
    )


def contexts(d: int, group: Sequence[int], indices: Ints | None = None) -> Ints:
    """The bit masks of the subsets that are disjoint from `group`, ascending.

    With `indices`, only those entries of the list are computed.
    """
    masks = np.arange(2 ** (d - len(group))) if indices is None else indices
    for position in sorted(group):
        low = masks & ((1 << position) - 1)
        masks = (masks - low) << 1 | low
    return masks


def shapley_weights(d: int) -> Floats:
    """The weights ``|S|! (d - |S| - 1)! / d!`` over the 2^(d-1) contexts S of one criterion.

    Each is the fraction of the d! sort orders in which exactly S precedes that criterion.
    """
    by_size = np.array([1 / (d * comb(d - 1, size)) for size in range(d)])
    return np.asarray(by_size[np.bitwise_count(np.arange(2 ** (d - 1)))])


def difference_matrix(d: int, group: Sequence[int], masks: Ints) -> Matrix:
    """The map from all 2^d values to the differences for `group` at the contexts `masks`."""
    corners, signs = np.zeros(1, dtype=np.int64), np.ones(1)
    for position in sorted(group):
        corners = np.concatenate([corners, corners | 1 << position])
        signs = np.concatenate([-signs, signs])
    columns = (masks[:, None] | corners).ravel()
    pointers = np.arange(0, columns.size + 1, corners.size)
    return sp.csr_array((np.tile(signs, masks.size), columns, pointers), shape=(masks.size, 2**d))


def gain_matrix(d: int) -> Matrix:
    """The map from all 2^d values to the d 2^(d-1) gains, ordered as in `gains_by_criterion`."""
    edges = [contexts(d, [i])[:, None] | [0, 1 << i] for i in range(d)]
    columns = np.concatenate(edges).ravel()
    entries = (np.tile([-1.0, 1.0], columns.size // 2), columns, np.arange(0, columns.size + 1, 2))
    return sp.csr_array(entries, shape=(columns.size // 2, 2**d))


def mean_ridge_matrix(d: int) -> Matrix:
    """The matrix of the ridge penalty over all 2^d values: ``A.T @ diag(w) @ A``.

    A is the `gain_matrix`, and w holds the `shapley_weights`. It is ``1 / d!`` times the matrix in
    equation (18c) of Kakula, Pinar, Havens and Anderson, "Choquet Integral Ridge Regression".
    """
    gains = gain_matrix(d)
    return (gains.T @ sp.diags_array(np.tile(shapley_weights(d), d)) @ gains).tocsr()


def monotonicity_matrix(d: int, *, order: Order) -> Matrix:
    """The matrix C of the fuzzy-measure QP: ``C @ u <= 0`` exactly when u is monotone.

    Parameters
    ----------
    d : int
        The number of criteria.
    order : {"binary", "cardinality"}
        How u lists the values of all subsets. The empty set comes first in both.

    Returns
    -------
    scipy.sparse.csr_array of shape (d 2^(d-1), 2^d)
        One row ``u(S) - u(S + i)`` for each edge of the lattice.
    """
    check_lattice(check_count(d, "d"), "The monotonicity matrix")
    masks = masks_in(order, d)
    return -gain_matrix(d)[:, masks]


def ridge_matrix(d: int, *, order: Order) -> Matrix:
    """The Tikhonov matrix G_rho of Choquet integral ridge regression.

    ``u @ G @ u`` is the sum, over all d! sort orders, of the squared weight vector.
    That is d! times `ridge`.

    Parameters
    ----------
    d : int
        The number of criteria.
    order : {"binary", "cardinality"}
        How u lists the values of all subsets. The empty set comes first in both.

    Returns
    -------
    scipy.sparse.csr_array of shape (2^d, 2^d)
    """
    check_lattice(check_count(d, "d"), "The ridge matrix")
    masks = masks_in(order, d)
    matrix = mean_ridge_matrix(d)[masks][:, masks]
    matrix.data = np.round(matrix.data * float(factorial(d)))  # the entries count sort orders
    return matrix


def _halves(vector: Floats) -> Iterator[tuple[Floats, Floats]]:
    """For each criterion i, views of the entries of the subsets S without i, and of ``S + i``."""
    for position in range(vector.size.bit_length() - 1):
        pairs = vector.reshape(-1, 2, 1 << position)
        yield pairs[:, 0], pairs[:, 1]

"""Synthetic data, and the models typed straight from the papers into CVXPY."""

from itertools import combinations

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.special import expit

import cvxchoquet as cc


def make_data(n, d, seed=0):
    """Uniform inputs; a mixture of minima and maxima plus noise; labels from a sigmoid of it."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, d))
    signal = np.zeros(n)
    for weight in rng.dirichlet(np.ones(2 * d)):
        group = X[:, rng.choice(d, rng.integers(1, 5), replace=False)]
        signal += weight * (group.min(axis=1) if rng.random() < 0.5 else group.max(axis=1))
    labels = rng.random(n) < expit(2 * (signal - signal.mean()) / signal.std())
    return X, signal + 0.05 * rng.normal(size=n), labels.astype(int)


def make_grades(y, count):
    """Equally frequent grades of a noisy y."""
    noisy = 2 * y / y.std() + np.random.default_rng(1).logistic(size=y.size)
    return np.searchsorted(np.quantile(noisy, np.arange(1, count) / count), noisy)


def lattice_model(X):
    """The design, the gains and the total, over the values of the non-empty subsets."""
    n, d = X.shape
    order = np.argsort(-X, axis=1)
    drops = -np.diff(np.take_along_axis(X, order, axis=1), axis=1, append=0)
    places = np.cumsum(1 << order, axis=1) - 1
    entries = (drops.ravel(), places.ravel(), np.arange(0, n * d + 1, d))
    design = sp.csr_array(entries, shape=(n, 2**d - 1))
    gains = -cc.monotonicity_matrix(d, order="binary")[:, 1:]
    return design, gains, np.eye(1, 2**d - 1, 2**d - 2)[0]


def moebius_model(X, k):
    """The same, over the Möbius masses of the subsets up to size k."""
    d = X.shape[1]
    subsets = [s for size in range(1, k + 1) for s in combinations(range(d), size)]
    masks = np.array([sum(1 << i for i in subset) for subset in subsets])
    zeta = sp.csr_array((masks & ~np.arange(2**d)[:, None] == 0).astype(float))
    gains = -cc.monotonicity_matrix(d, order="binary") @ zeta
    gains.eliminate_zeros()
    design = sp.csr_array(np.column_stack([X[:, subset].min(axis=1) for subset in subsets]))
    return design, gains, np.ones(len(subsets))


def textbook_fuzzy_measure(X, y, k):
    design, gains, total = lattice_model(X) if k is None else moebius_model(X, k)
    u = cp.Variable(total.size)
    loss = cp.sum_squares(design @ u - y)
    return cp.Problem(cp.Minimize(loss), [gains @ u >= 0, total @ u == 1]).solve("CLARABEL")


def textbook_choquistic(X, labels, k):
    design, gains, total = moebius_model(X, k)
    nu, b = cp.Variable(total.size), cp.Variable()
    loss = cp.sum(cp.logistic(cp.multiply(1 - 2 * labels, design @ nu - b)))
    return cp.Problem(cp.Minimize(loss), [gains @ nu >= 0]).solve("CLARABEL")

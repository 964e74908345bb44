"""Definitions spelled out by brute force, with no code from the package."""

from itertools import combinations, permutations
from math import factorial

import cvxpy as cp
import numpy as np


def subsets(d, k=None, smallest=1):
    return [s for size in range(smallest, (k or d) + 1) for s in combinations(range(d), size)]


def table(capacity):
    """Subset of positions -> value, summed from the masses."""
    d = len(capacity.criteria)
    masses = dict(zip(subsets(d, capacity.k), capacity.moebius(), strict=True))
    return {
        frozenset(s): sum(m for t, m in masses.items() if set(t) <= set(s))
        for s in subsets(d, smallest=0)
    }


def weight_vector(value, order):
    return [
        value[frozenset(order[: i + 1])] - value[frozenset(order[:i])] for i in range(len(order))
    ]


def choquet(value, x):
    order = sorted(range(len(x)), key=lambda i: -x[i])
    return sum(w * x[i] for w, i in zip(weight_vector(value, order), order, strict=True))


def shapley(game, d):
    """`game` maps a frozenset to a number."""
    result = np.zeros(d)
    for order in permutations(range(d)):
        for place, i in enumerate(order):
            result[i] += game(frozenset(order[: place + 1])) - game(frozenset(order[:place]))
    return result / factorial(d)


def mean_over_orders(value, d, function):
    return np.mean([function(np.array(weight_vector(value, o))) for o in permutations(range(d))])


def lowest_gain(capacity):
    values, d = capacity.values(order="binary"), len(capacity.criteria)
    masks = np.arange(2**d)
    return min(
        (values[masks | 1 << i] - values[masks])[masks >> i & 1 == 0].min() for i in range(d)
    )


def minima(X, k):
    return np.column_stack([X[:, s].min(axis=1) for s in subsets(X.shape[1], k)])


def edge_rows(d, k):
    """Gains over Möbius masses, and each edge's share of the sort orders."""
    edges = [(set(s), i) for s in subsets(d, smallest=0) for i in range(d) if i not in s]
    rows = [[i in t and set(t) <= s | {i} for t in subsets(d, k)] for s, i in edges]
    shares = [factorial(len(s)) * factorial(d - len(s) - 1) / factorial(d) for s, _ in edges]
    return np.array(rows, dtype=float), np.array(shares)


class Textbook:
    """A k-additive capacity typed straight into CVXPY, with every lattice edge."""

    def __init__(self, d, k):
        self.k = min(k or d, d)
        self.subsets = subsets(d, self.k)
        self.masses = cp.Variable(len(self.subsets))
        rows, shares = edge_rows(d, self.k)
        self.monotone = rows @ self.masses >= 0
        self.ridge = cp.sum_squares(np.sqrt(shares)[:, None] * rows @ self.masses)
        self.total = cp.sum(self.masses)

    def integral(self, X):
        return minima(X, self.k) @ self.masses

    def shapley(self, i):
        return np.array([(i in s) / len(s) for s in self.subsets]) @ self.masses

    def interaction(self, i, j):
        row = [(i in s and j in s) / max(len(s) - 1, 1) for s in self.subsets]
        return np.array(row) @ self.masses


def minimum(objective, constraints=()):
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    # With full steps, Clarabel stalls on some processors near the boundary of exponential cones.
    problem.solve(solver="CLARABEL", max_step_fraction=0.9)
    assert problem.status == "optimal"
    return problem.value


def sample(n=200, d=4, seed=0, noise=0.05):
    """Inputs in [0, 1], a monotone non-additive target, and labels drawn from it."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, d))
    signal = 0.3 * X[:, 0] + 0.4 * X[:, 1:3].min(axis=1) + 0.3 * X[:, -3:].max(axis=1)
    labels = rng.random(n) < 1 / (1 + np.exp(-10 * (signal - np.median(signal))))
    return X, signal + noise * rng.normal(size=n), labels.astype(int)

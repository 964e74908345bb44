"""
A sparse capacity
=================

A capacity on seven criteria has 120 possible interactions, and this one has three. The lasso finds
them, but keeps false ones too. Reweighted l1 solves the same problem again, with a small weight on
each large mass and a large weight on each small one.
"""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import cvxchoquet as cc

rng = np.random.default_rng(0)
truth = cc.Capacity.from_moebius({(0, 1): 0.3, (1, 2, 3): 0.3, (3, 4, 5, 6): 0.2, 6: 0.2}, 7, k=7)
X = rng.random((300, 7))
y = truth.integral(X) + rng.normal(0, 0.02, 300)

mu = cc.CapacityVariable(7)
weights = cp.Parameter(120, nonneg=True, value=np.full(120, 10))
problem = cc.Problem(
    {"loss": cc.squared_error(mu, X, y), "lasso": 0.002 * cc.lasso(mu, weights)},
    {"monotone": cc.monotone(mu), "normalized": mu.total == 1},
)

planted = truth.moebius(min_size=2)
figure, axes = plt.subplots(3, sharex=True, sharey=True, layout="constrained")
for number, ax in enumerate(axes, 1):
    problem.solve()
    masses = mu.value.moebius(min_size=2)
    weights.value = 1 / (np.abs(masses) + 0.001)

    kept = np.flatnonzero(masses)
    print(f"round {number}: {kept.size} interactions")
    ax.axhline(0, color="lightgray", zorder=0)
    ax.plot(np.flatnonzero(planted), planted[planted != 0], "ko", ms=10, mfc="none", label="true")
    ax.plot(kept, masses[kept], ".", label="fitted")
    ax.set(title=f"Round {number}: {kept.size} interactions", ylabel="mass", ylim=(-0.05, 0.36))
axes[0].legend(loc="upper right")
axes[-1].set_xlabel("subsets of two or more criteria, by size")
plt.show()

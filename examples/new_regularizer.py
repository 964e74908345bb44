"""
Write a regularizer
===================

One line, then a search for its weight, and its path. A ``cp.Parameter`` changes the weight without
declaring the problem again. It must be ``nonneg``, or CVXPY cannot tell that the product is convex.
"""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import GridSearchCV

import cvxchoquet as cc
from cvxchoquet import plot

X, y = load_diabetes(return_X_y=True, as_frame=True)
y = y / y.std()


def few_substitutes(mu):
    """Let criteria complement each other freely, but penalize redundancy."""
    return cp.sum(cp.neg(mu.interaction()))


model = cc.ChoquetRegressor(directions="auto", alpha=30, penalty=few_substitutes)
weights = [0.01, 0.1, 1, 10, 100]
search = GridSearchCV(model, {"penalty_weight": weights}, cv=5).fit(X, y)
print(f"best weight {search.best_params_['penalty_weight']}, R^2 {search.best_score_:.3f}\n")

problem = model.problem(X, y)
weight = cp.Parameter(nonneg=True)
problem.objective["penalty"] = weight * few_substitutes(problem.capacity)
print("weight      loss  substitute pairs")
for weight.value in weights:
    loss = problem.solve().terms["loss"]
    pairs = np.sum(problem.capacity.value.moebius(min_size=2) < -1e-6)
    print(f"{weight.value:6g}  {loss:8.2f}  {pairs:3d}")

plot.regularization_path(model, X, y, weights, parameter="penalty_weight", show="moebius")
plt.show()

"""
Edit a problem
==============

Add, swap and drop an estimator's constraints, and add a penalty.
"""

import cvxpy as cp
import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes

import cvxchoquet as cc
from cvxchoquet import plot

diabetes = load_diabetes()
X, y = diabetes.data, diabetes.target
bmi, pressure = map(diabetes.feature_names.index, ["bmi", "bp"])

problem = cc.ChoquetRegressor(directions="auto").problem(X, y)
mu = problem.capacity


def show(step):
    loss = problem.solve().terms["loss"] / len(y)
    share, pair = mu.value.shapley(bmi) / mu.value.total, mu.value.interaction(bmi, pressure)
    print(f"{step:<30} error {loss:7.1f}   share of bmi {share:.3f}   bmi & bp {pair:z6.2f}")


show("free")

problem.constraints["monotone"] = cc.monotone(mu)
problem.constraints["bmi"] = mu.shapley(bmi) <= 0.2 * mu.total
show("monotone, bmi at most 20%")

problem.constraints["bmi"] = mu.shapley(bmi) >= 0.4 * mu.total
show("swapped: bmi at least 40%")

del problem.constraints["bmi"]
problem.objective["sparse"] = 5_000 * cp.norm1(mu.moebius(min_size=2))
show("dropped, and few interactions")

plot.importances(mu.value.renamed(diabetes.feature_names))
plt.show()

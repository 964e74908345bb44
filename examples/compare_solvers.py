"""
Swap the solver
===============

The same two models on every installed solver.
"""

import cvxpy as cp
import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes

import cvxchoquet as cc

X, y = load_diabetes(return_X_y=True)
fits = {
    "monotone regression": (cc.ChoquetRegressor(directions="auto", constraints=[cc.monotone]), y),
    "choquistic regression": (cc.ChoquisticClassifier(), y > y.mean()),
}
_, axes = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
for ax, (title, (model, target)) in zip(axes, fits.items(), strict=True):
    print(title)
    ax.set(title=title, xlabel="seconds")
    for solver in cp.installed_solvers():
        try:
            report = model.set_params(solver=solver).fit(X, target).report_
        except cc.SolverFailedError as error:
            print(f"  {solver:<10}{error}")
        else:
            print(f"  {solver:<10}objective {report.objective:<14.9g}{report.seconds:.3f} s")
            ax.barh(solver, report.seconds, color="C0")
plt.show()

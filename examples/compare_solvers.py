"""The same two models on every installed solver."""

import cvxpy as cp
from sklearn.datasets import load_diabetes

import cvxchoquet as cc

X, y = load_diabetes(return_X_y=True)
fits = {
    "monotone regression": (cc.ChoquetRegressor(directions="auto", constraints=[cc.monotone]), y),
    "choquistic regression": (cc.ChoquisticClassifier(), y > y.mean()),
}
for title, (model, target) in fits.items():
    print(title)
    for solver in cp.installed_solvers():
        try:
            report = model.set_params(solver=solver).fit(X, target).report_
        except cc.SolverFailedError as error:
            print(f"  {solver:<10}{error}")
        else:
            print(f"  {solver:<10}objective {report.objective:<14.9g}{report.seconds:.3f} s")

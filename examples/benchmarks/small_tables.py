"""ChoquetRegressorCV's defaults against RidgeCV, on statsmodels' small tables."""

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels import datasets

import cvxchoquet as cc

TABLES = ["scotland", "statecrime", "stackloss", "grunfeld"]
TABLES += ["longley", "ccard", "committee", "copper", "cpunish"]
SHUFFLES = 5


def squared_error(model, X, y):
    folds = (KFold(10, shuffle=True, random_state=seed) for seed in range(SHUFFLES))
    return np.mean([(cross_val_predict(model, X, y, cv=cv) - y) ** 2 for cv in folds])


ratios = []
for name in TABLES:
    table = getattr(datasets, name).load_pandas()
    X, y = table.exog.select_dtypes("number"), table.endog
    linear = make_pipeline(StandardScaler(), RidgeCV())
    ratios.append(squared_error(cc.ChoquetRegressorCV(), X, y) / squared_error(linear, X, y))
    print(f"{name:<12}{len(y):>4} rows: {ratios[-1]:.2f} times RidgeCV's error")
print(f"geometric mean: {np.exp(np.mean(np.log(ratios))):.2f}")

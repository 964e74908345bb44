"""The additive models' speed, as ratios in one run. It needs the benchmarks extra."""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.metrics import log_loss

import cvxchoquet as cc

REGRESSORS = cc.ChoquetGAMRegressor(), ExplainableBoostingRegressor(outer_bags=2)
CLASSIFIERS = cc.ChoquetGAMClassifier(), ExplainableBoostingClassifier(outer_bags=2)
TABLES = [
    ("raw/credit", CLASSIFIERS, {"Income": -1, "Debt": 1, "Amount": 1}),
    ("raw/houses", REGRESSORS, {"sqft_living": 1, "view": 1, "condition": 1}),
    ("regression/concrete", REGRESSORS, [1, 0, 0, -1, 0, 0, 0, 1]),
]


def seconds(model, X, y):
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def synthetic(model, n):
    """The time of a fit to n rows of 20 features, its log loss, and the peak memory in GB."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n + 50_000, 20))
    a, b, c, e, f = X[:, :5].T
    y = np.sin(2 * a) + a * b + np.minimum(c, e) + np.tanh(c * e * f) + np.abs(X[:, 5:]).sum(1) / 4
    y = y + 0.22 * X[:, 5:8].sum(axis=1) + 0.5 * rng.normal(size=len(X)) > 2.4
    elapsed, loss = seconds(model, X[:n], y[:n]), log_loss(y[n:], model.predict_proba(X[n:]))
    return elapsed, loss, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the data folder")
    parser.add_argument("--rows", type=int, nargs="*", default=[20_000, 100_000, 1_000_000])
    options = parser.parse_args()
    for name, (ours, rival), signs in TABLES:
        table = pd.read_csv(options.data / f"{name}.csv")
        models = ours, clone(ours).set_params(monotone=signs), rival
        free, held, ebm = (seconds(clone(m), table.iloc[:, :-1], table.iloc[:, -1]) for m in models)
        print(f"{name}: {free:.1f} s, {free / ebm:.2f} of EBM's; three monotone {held / free:.1f}x")
    models = {
        "LightGBM, 500 trees": LGBMClassifier(n_estimators=500, verbose=-1),
        "ours": cc.ChoquetGAMClassifier(),
        "ours, three monotone": cc.ChoquetGAMClassifier(monotone={5: 1, 6: 1, 7: 1}),
    }
    for n in options.rows:
        for name, model in models.items():
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                elapsed, loss, memory = pool.submit(synthetic, model, n).result()
            print(f"{n:,} rows, {name}: {elapsed:.0f} s, log loss {loss:.3f}, {memory:.1f} GB")


if __name__ == "__main__":
    main()

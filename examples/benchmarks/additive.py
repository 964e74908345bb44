"""The additive models' speed, as ratios in one run. It needs the benchmarks extra."""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor
from sklearn.base import clone, is_classifier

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


def synthetic(model, n, d):
    """The time of a fit, and the peak memory of its process in GB."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    a, b, c, e, f = X[:, :5].T
    y = np.sin(2 * a) + a * b + np.minimum(c, e) + np.tanh(c * e * f) + np.abs(X[:, 5:]).sum(1) / 4
    y += 0.5 * rng.normal(size=n)
    elapsed = seconds(model, X, y > np.median(y) if is_classifier(model) else y)
    return elapsed, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the data folder")
    folder = parser.parse_args().data
    for name, (ours, rival), signs in TABLES:
        table = pd.read_csv(folder / f"{name}.csv")
        models = ours, clone(ours).set_params(monotone=signs), rival
        free, held, ebm = (seconds(clone(m), table.iloc[:, :-1], table.iloc[:, -1]) for m in models)
        print(f"{name}: {free:.1f} s, {free / ebm:.2f} of EBM's; three monotone {held / free:.1f}x")
    for model in (REGRESSORS[0], CLASSIFIERS[0]):
        for n, d in [(20_000, 20), (200_000, 20), (10_000, 100)]:
            with ProcessPoolExecutor(1) as pool:
                elapsed, memory = pool.submit(synthetic, model, n, d).result()
            print(f"{type(model).__name__}, {n:,} x {d}: {elapsed:.0f} s, {memory:.1f} GB")


if __name__ == "__main__":
    main()

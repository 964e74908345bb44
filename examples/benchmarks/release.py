"""Whole fits against an earlier release, and against scikit-learn.

python examples/benchmarks/release.py PYTHON [names], where PYTHON has that release installed.
Each fit runs in a process of its own, and a quick one is repeated.
"""

import json
import resource
import subprocess
import sys
import time
from functools import partial

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer
from workloads import make_data

import cvxchoquet as cc


def fit(model, n, d, is_binary=False):
    X, y, labels = make_data(n, d)
    return lambda: model.fit(X, labels if is_binary else y)


def full(alpha):
    rng = np.random.default_rng(0)
    X = rng.random((1_000, 12))
    y = X[:, :2].min(axis=1) + 0.1 * rng.normal(size=len(X))
    return partial(cc.FuzzyMeasureRegressor(k=None, alpha=alpha).fit, X, y)


def refits():
    (X, y, _), model = make_data(1_000, 8), cc.FuzzyMeasureRegressor()
    if hasattr(cc, "bootstrap"):
        return partial(cc.bootstrap, model, X, y, 200)
    draws = np.random.default_rng(0).integers(len(X), size=(200, len(X)))
    return lambda: [clone(model).fit(X[rows], y[rows]) for rows in draws]


def bounded():
    rule = [lambda mu: mu.shapley(0) >= 0.1]
    return cc.FuzzyMeasureRegressor(constraints=rule, penalty=cc.lasso, penalty_weight=0.1)


def boosting():
    return HistGradientBoostingRegressor(loss="quantile", quantile=0.9, monotonic_cst=[1] * 10)


FITS = {
    "d=100": lambda: fit(cc.FuzzyMeasureRegressor(), 10_000, 100),
    "d=200": lambda: fit(cc.FuzzyMeasureRegressor(), 10_000, 200),
    "d=1000": lambda: fit(cc.FuzzyMeasureRegressor(), 10_000, 1_000),
    "bounded": lambda: fit(bounded(), 10_000, 200),
    "choquistic": lambda: fit(cc.ChoquisticClassifier(directions=1), 10_000, 100, True),
    "absolute": lambda: fit(cc.FuzzyMeasureRegressor(loss="absolute"), 20_000, 10),
    "quantile": lambda: fit(
        cc.ChoquetRegressor(loss=cc.QuantileLoss(0.9), constraints=[cc.monotone]), 10**6, 10
    ),
    "boosting": lambda: fit(boosting(), 10**6, 10),
    "alpha=0": lambda: full(0),
    "alpha=1": lambda: full(1),
    "search": lambda: fit(cc.ChoquisticClassifierCV(directions=1), 1_000, 6, True),
    "bootstrap": refits,
    "million": lambda: fit(cc.ChoquisticClassifier(), 10**6, 10, True),
    "logistic": lambda: fit(
        make_pipeline(QuantileTransformer(), LogisticRegression()), 10**6, 10, True
    ),
}
# What each is compared with, and whether that runs in the release.
RIVALS = dict.fromkeys(["d=100", "d=200", "d=1000", "bounded"], ("d=100", True))
RIVALS |= {name: (name, True) for name in ("choquistic", "absolute", "search", "bootstrap")}
RIVALS |= {
    "quantile": ("boosting", False),
    "alpha=0": ("alpha=1", False),
    "million": ("logistic", False),
}


def measure(name):
    """The median time, the objective, and the process's peak memory in GB."""
    run, times = FITS[name](), []
    while sum(times) < 3:
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    objective = result.report_.objective if hasattr(result, "report_") else None
    return np.median(times), objective, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main(release, *names):
    known = {}
    for name in names or RIVALS:
        rival, is_released = RIVALS[name]
        runs = (sys.executable, name), (release if is_released else sys.executable, rival)
        for python, own in set(runs) - known.keys():
            known[python, own] = json.loads(subprocess.check_output([python, __file__, "-", own]))
        (ours, found, memory), (theirs, expected, _) = map(known.get, runs)
        gap = f", objectives {found / expected - 1:.0e} apart" if rival == name and found else ""
        print(
            f"{name}: {ours:.2f} s, {memory:.1f} GB; "
            f"{rival}: {theirs:.2f} s, {theirs / ours:.2f}x{gap}"
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["-"]:
        print(json.dumps(measure(sys.argv[2])))
    else:
        main(*sys.argv[1:])

"""The same fits in capacities-ml-fin, each in a process that is stopped if it takes too long."""

import multiprocessing
import time

import numpy as np
from capacities_ml_fin.ml.models import ChoquetRegressor, ChoquisticRegression
from capacities_ml_fin.ml.optimization import KAdditivity
from sklearn.metrics import log_loss
from workloads import make_data

import cvxchoquet as cc

PATIENCE = 30
CASES = [
    ("fuzzy measure", 5, 5, 500),
    ("fuzzy measure", 8, 8, 10_000),
    ("fuzzy measure", 2, 10, 10_000),
    ("fuzzy measure", 3, 12, 2_000),
    ("choquistic", 2, 10, 10_000),
]


def timed(library, name, k, d, n):
    """Seconds and the loss. `library` is "ours", or one of the peer's solvers."""
    X, y, labels = make_data(n, d)
    if library == "ours":
        regressor = cc.FuzzyMeasureRegressor(k=k)
        classifier = cc.ChoquisticClassifier(k=k, alpha=0, scaling=None, bounded_threshold=True)
    else:
        shared = {"sparsity": KAdditivity(order=k), "solver": library}
        regressor = ChoquetRegressor(fit_intercept=False, **shared)
        classifier = ChoquisticRegression(**shared)
    model, target = (classifier, labels) if name == "choquistic" else (regressor, y)
    start = time.perf_counter()
    model.fit(X, target)
    seconds = time.perf_counter() - start
    if name == "choquistic":
        return seconds, log_loss(labels, model.predict_proba(X), normalize=False)
    return seconds, np.sum((model.predict(X) - y) ** 2)


def outcome(*task):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return "{:.2f}s, loss {:.6g}".format(*pool.apply_async(timed, task).get(PATIENCE))
        except multiprocessing.TimeoutError:
            return f"over {PATIENCE}s"
        except Exception as error:
            return type(error).__name__


def compare():
    for case in CASES:
        print("{}, k={}, d={}, n={:,}".format(*case))
        for library in ("ours", "scipy", "cvxpy"):
            title = library if library == "ours" else f"capacities-ml-fin, {library}"
            print(f"  {title:<26}{outcome(library, *case)}", flush=True)

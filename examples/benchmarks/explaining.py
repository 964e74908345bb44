"""The time of `explain` beside that of `predict`, and the coverage of bootstrap intervals."""

import time

import numpy as np
from joblib import Parallel, delayed
from workloads import make_data

import cvxchoquet as cc

ROWS, FEATURES, TRAINING_ROWS, TABLES = 100_000, 15, 5_000, 200
MODELS = {
    "k=2": cc.ChoquetRegressor(),
    "k=3, 4 levels": cc.ChoquetRegressor(k=3, levels=4),
    'k=2, bias="max"': cc.ChoquetRegressor(bias="max"),
    "additive": cc.ChoquetGAMRegressor(),
}


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def is_covered(seed):
    """For each Shapley value of a random capacity, by its 90% interval."""
    rng = np.random.default_rng(seed)
    planted, X = cc.Capacity.random(4, k=2, random_state=rng), rng.random((200, 4))
    y = planted.integral(X) + 0.05 * rng.normal(size=len(X))
    refits = cc.bootstrap(cc.FuzzyMeasureRegressor(), X, y, random_state=rng)
    low, high = refits.interval(lambda model: model.capacity_.shapley())
    return (low <= planted.shapley()) & (planted.shapley() <= high)


def main():
    X, y, _ = make_data(ROWS, FEATURES)
    for name, model in MODELS.items():
        model.fit(X[:TRAINING_ROWS], y[:TRAINING_ROWS])
        predict, one = seconds(model.predict, X), seconds(model.explain, X)
        many = seconds(model.explain, X, X[:20])
        print(f"{name}: {one:.2f} s, {one / predict:.1f}x predict; 20 background rows {many:.2f} s")
    covered = Parallel(n_jobs=-1)(delayed(is_covered)(seed) for seed in range(TABLES))
    print(f"90% intervals cover {np.mean(covered):.1%} of the Shapley values of {TABLES} tables")


if __name__ == "__main__":
    main()

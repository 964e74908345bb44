"""How often the additive model's 90% bands cover planted shapes, and what 200 refits cost."""

import argparse
import time

import numpy as np
from scipy.special import expit

import cvxchoquet as cc

SHAPES = [
    lambda x: np.sin(6 * x),
    lambda x: 2 * x,
    lambda x: 1.0 * (x > 0.6),
    lambda x: 2 * np.exp(-5 * x),
    lambda x: 0 * x,
]
GRID = np.linspace(0.02, 0.98, 25)


def case(name, rows, rng):
    """A model, its training data, and the arguments that its fit shares with the bootstrap."""
    X = rng.random((rows, len(SHAPES)))
    truth, noise = (
        sum(shape(x) for shape, x in zip(SHAPES, X.T, strict=True)),
        rng.normal(size=rows),
    )
    if name == "two classes":
        return cc.ChoquetGAMClassifier(), X, rng.random(rows) < expit(truth - 1.8), {}
    if name == "grades":
        grades = np.digitize(truth + rng.logistic(size=rows), [0.5, 2, 3])
        return cc.ChoquetGAMClassifier(ordered=True), X, grades, {}
    if name == "counts":
        return cc.ChoquetGAMRegressor(loss="poisson"), X, rng.poisson(np.exp(truth - 2)), {}
    if name == "groups":
        first = np.arange(rows) // 10 * 10  # two features and half the noise belong to the group
        X[:, :2] = X[first, :2]
        truth = sum(shape(x) for shape, x in zip(SHAPES, X.T, strict=True))
        y = truth + (noise[first] + rng.normal(size=rows)) / 2
        return cc.ChoquetGAMRegressor(), X, y, {"groups": first}
    options = {"median": {"loss": "absolute"}, "monotone": {"monotone": [0, 1, 1, -1, 0]}}
    return cc.ChoquetGAMRegressor(**options.get(name, {})), X, truth + noise, {}


def curves(model, background):
    """Each feature's partial dependence on the grid, centered."""
    rows = np.tile(background, (len(SHAPES), GRID.size, 1, 1))
    for feature in range(len(SHAPES)):
        rows[feature, :, :, feature] = GRID[:, None]
    means = model.linear_predictor(rows.reshape(-1, len(SHAPES))).reshape(rows.shape[:3]).mean(-1)
    return means - means.mean(axis=1, keepdims=True)


def main():
    names = ["numbers", "two classes", "grades", "counts", "groups", "median", "monotone"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=names, default=names)
    parser.add_argument("--rows", type=int, nargs="+", default=[300, 3_000])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    truth = np.array([shape(GRID) - shape(GRID).mean() for shape in SHAPES])
    for name in options.cases:
        for rows in options.rows:
            covered, times = [], np.zeros(2)
            for seed in range(options.repeats):
                model, X, y, more = case(name, rows, np.random.default_rng(seed))
                start = time.process_time()
                model.fit(X, y, **more)
                middle = time.process_time()
                refits = cc.bootstrap(model, X, y, 200, random_state=seed, **more)
                times += middle - start, time.process_time() - middle
                low, high = refits.interval(lambda fit, X=X: curves(fit, X[:10]))
                covered.append((low <= truth) & (truth <= high))
            by_shape = " ".join(f"{share:.2f}" for share in np.mean(covered, axis=(0, 2)))
            print(
                f"{name}, {rows:,} rows: {np.mean(covered):.1%} covered ({by_shape}); "
                f"200 refits take {times[1] / times[0]:.1f} fits",
                flush=True,
            )


if __name__ == "__main__":
    main()

"""Tables IV and V of Kakula, Pinar, Havens and Anderson, "Choquet Integral Ridge Regression"."""

from math import factorial

import numpy as np
from common import (
    REGRESSION,
    parse_options,
    print_table,
    read_published,
    read_table,
    run_all,
    z_scored,
)
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures

import cvxchoquet as cc

BIASES = ["single", "max", "chain"]
BASELINES = {
    "linear": FunctionTransformer(),
    "interactions": PolynomialFeatures(interaction_only=True),
    "quadratic": PolynomialFeatures(),
    "pure_quadratic": FunctionTransformer(lambda X: np.hstack([X, X**2])),
    "los": FunctionTransformer(np.sort),
}
# The two rows of Table V that the data folder lacks, in the order of REGRESSION.
TABLE_V = {
    "interactions": [0.358, 0.364, 0.417, 0.764, 0.658, 0.763, 0.053, 0.409, 0.371, 0.485],
    "los": [0.708, 0.727, 0.718, 0.940, 0.996, 0.977, 0.758, 1.086, 0.797, 0.508],
}


def errors(path, published, seed):
    """Each method's mean squared error in one shuffle of 10-fold cross-validation."""
    X, y = map(z_scored, read_table(path))
    reduced = PCA(6).fit_transform(X) if X.shape[1] > 6 else X  # as the paper does
    runs = {name: (make_pipeline(step, LinearRegression()), X) for name, step in BASELINES.items()}
    for bias in BIASES:
        alpha = float(published[f"lambda_{bias}"]) * factorial(reduced.shape[1])
        for name, weight in [(f"cir_{bias}", 0.0), (f"ridge_{bias}", alpha)]:
            runs[name] = cc.ChoquetRegressor(k=None, alpha=weight, bias=bias, scaling=None), reduced
    folds = KFold(10, shuffle=True, random_state=seed)
    return {
        name: np.mean((cross_val_predict(model, inputs, y, cv=folds) - y) ** 2)
        for name, (model, inputs) in runs.items()
    }


def main():
    options = parse_options(__doc__, REGRESSION, repeats=10)
    published = {row["dataset"]: row for row in read_published(options, "ridge_mse.csv")}
    for method, row in TABLE_V.items():
        for name, value in zip(REGRESSION, row, strict=True):
            published[name][method] = value
    tasks = [
        (options.data / "regression" / f"{name}.csv", published[name], options.seed + repeat)
        for name in options.sets
        for repeat in range(options.repeats)
    ]
    results = np.reshape(run_all(errors, tasks, options.jobs), (len(options.sets), -1))

    def cell(name, runs, method):
        ours, theirs = np.mean([run[method] for run in runs]), float(published[name][method])
        return f"{ours:.3f} ({theirs:.3f}){' *' if abs(ours - theirs) > 0.01 else ''}"

    choquet = [f"{kind}_{bias}" for kind in ("ridge", "cir") for bias in BIASES]
    for title, methods in [("Table IV", choquet), ("Table V, the baselines", list(BASELINES))]:
        rows = [
            [name, *(cell(name, runs, method) for method in methods)]
            for name, runs in zip(options.sets, results, strict=True)
        ]
        print_table(f"{title}: ours (published), * if over 0.01 apart", ["data", *methods], rows)


if __name__ == "__main__":
    main()

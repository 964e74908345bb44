"""ChoquetRegressorCV's defaults against the best of the ridge paper's Table V."""

from collections import Counter

import numpy as np
from common import (
    REGRESSION,
    parse_options,
    print_table,
    read_published,
    read_table,
    run_all,
    timed_fit,
    z_scored,
)
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold

import cvxchoquet as cc


def one_fold(X, y, train, test):
    """Summed squared errors, the chosen shape, and the search's cost in single fits."""
    models = [cc.ChoquetRegressorCV(), LinearRegression(), HistGradientBoostingRegressor()]
    seconds = [timed_fit(model, X[train], y[train]) for model in models]
    search = models[0]
    chosen = cc.ChoquetRegressor(k=search.k_, levels=search.levels_, alpha=search.alpha_)
    costs = [seconds[0] / timed_fit(m, X[train], y[train]) for m in (chosen, cc.ChoquetRegressor())]
    errors = [np.sum((model.predict(X[test]) - y[test]) ** 2) for model in models]
    return [*errors, search.k_, search.levels_, *costs]


def main():
    options = parse_options(__doc__, REGRESSION, repeats=3)
    best = {
        r["dataset"]: float(r["best_in_table"]) for r in read_published(options, "ridge_mse.csv")
    }
    data = [
        [*map(z_scored, read_table(options.data / "regression" / f"{n}.csv"))] for n in options.sets
    ]
    tasks = [
        (X, y, *split)
        for X, y in data
        for repeat in range(options.repeats)
        for split in KFold(10, shuffle=True, random_state=options.seed + repeat).split(X)
    ]
    results = np.reshape(
        run_all(one_fold, tasks, options.jobs), (len(data), options.repeats, 10, -1)
    )
    rows, wins = [], 0
    for name, (_, y), runs in zip(options.sets, data, results, strict=True):
        ours, linear, boosting = runs[..., :3].sum(axis=1).T / len(y)
        shapes = Counter(f"{k:.0f}, {levels:.0f}" for k, levels in runs[..., 3:5].reshape(-1, 2))
        wins += ours.mean() < best[name]
        figures = [f"{value:.3f}" for value in (best[name], linear.mean(), boosting.mean())]
        costs = [f"{np.median(runs[..., column]):.0f}" for column in (5, 6)]
        usual = shapes.most_common(1)[0][0]
        rows.append(
            [name, f"{ours.mean():.3f} ± {ours.std():.3f}", *figures, usual, " / ".join(costs)]
        )
    header = ["data", "ours", "best of Table V", "linear", "boosting", "usual k, levels", "cost"]
    print_table("Mean squared error; cost in fits of the chosen / the default model", header, rows)
    print(f"\nBelow the best of Table V on {wins} of {len(rows)} sets.")


if __name__ == "__main__":
    main()

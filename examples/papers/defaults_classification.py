"""ChoquisticClassifierCV's defaults against monotone boosting and the choquistic paper."""

from collections import Counter

import numpy as np
from common import (
    MONOTONE,
    parse_options,
    print_table,
    read_published,
    read_table,
    run_all,
    timed_fit,
)
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cvxchoquet as cc

SETS = [name for name in MONOTONE if name != "mpg"]  # the paper's cut for mpg is unknown


def one_split(path, seed):
    """Losses, AUCs, the chosen shape, and the search's cost in single fits."""
    X, y = read_table(path)
    X, X_test, y, y_test = train_test_split(X, y, train_size=0.8, random_state=seed, stratify=y)
    search = cc.ChoquisticClassifierCV(directions=1)
    boosting = HistGradientBoostingClassifier(monotonic_cst=[1] * X.shape[1])
    models = [search, boosting, make_pipeline(StandardScaler(), LogisticRegression())]
    seconds = [timed_fit(model, X, y) for model in models]
    shapes = [{"k": search.k_, "levels": search.levels_, "alpha": search.alpha_}, {}]
    costs = [
        seconds[0] / timed_fit(cc.ChoquisticClassifier(directions=1, **s), X, y) for s in shapes
    ]
    losses = [1 - model.score(X_test, y_test) for model in models]
    areas = [roc_auc_score(y_test, model.decision_function(X_test)) for model in models]
    return [*losses, *areas, search.k_, search.levels_, *costs]


def main():
    options = parse_options(__doc__, SETS, repeats=20)
    journal = {
        (row["metric"], row["dataset"]): float(row["mean"])
        for row in read_published(options, "choquistic.csv")
        if (row["source"], row["train_pct"]) == ("journal", "80")
    }
    tasks = [
        (options.data / "monotone" / f"{name}.csv", options.seed + repeat)
        for name in options.sets
        for repeat in range(options.repeats)
    ]
    results = np.reshape(
        run_all(one_split, tasks, options.jobs), (len(options.sets), options.repeats, -1)
    )

    def figures(runs, published):
        ours, *others = runs.T
        rest = [f"{value:.3f}" for value in (*np.mean(others, axis=1), published)]
        return [f"{ours.mean():.3f} ± {ours.std():.3f}", *rest]

    for title, metric, columns in [
        ("0/1 loss", "loss01", slice(0, 3)),
        ("AUC", "auc", slice(3, 6)),
    ]:
        published = [journal[metric, name] for name in options.sets]
        rows = [
            [name, *figures(runs[:, columns], figure)]
            for name, runs, figure in zip(options.sets, results, published, strict=True)
        ]
        rows.append(["mean", *figures(results[..., columns].mean(axis=0), np.mean(published))])
        print_table(title, ["data", "ours", "boosting", "logistic", "journal"], rows)
    rows = [
        [
            name,
            Counter(f"{k:.0f}, {levels:.0f}" for k, levels in runs[:, 6:8]).most_common(1)[0][0],
            " / ".join(f"{cost:.0f}" for cost in np.median(runs[:, 8:], axis=0)),
        ]
        for name, runs in zip(options.sets, results, strict=True)
    ]
    title = "The search; cost in fits of the chosen / the default model"
    print_table(title, ["data", "usual k, levels", "cost"], rows)


if __name__ == "__main__":
    main()

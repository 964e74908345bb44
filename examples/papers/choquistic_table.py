"""The error table of Fallah Tehrani, Cheng, Dembczynski and Hüllermeier's choquistic slides."""

import numpy as np
from common import MONOTONE, parse_options, print_table, read_published, read_table, run_all
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

import cvxchoquet as cc

PERCENTS = [20, 50, 80]
MODELS = {
    # The slides' model has no ridge; a slight one keeps separable training sets finite.
    "choquistic": cc.ChoquisticClassifier(
        k=None, alpha=1e-3, scaling=None, directions=1, bounded_threshold=True
    ),
    "logistic": LogisticRegression(C=500, max_iter=5000),
}


def errors(path, percent, seed):
    X, y = read_table(path)
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, train_size=percent / 100, random_state=seed, stratify=y
    )
    return [1 - model.fit(X_train, y_train).score(X_test, y_test) for model in MODELS.values()]


def main():
    options = parse_options(__doc__, MONOTONE, repeats=20)
    published = {
        (row["source"], row["method"], row["dataset"], int(row["train_pct"])): float(row["mean"])
        for row in read_published(options, "choquistic.csv")
        if row["metric"] == "loss01"
    }
    cells = [(name, percent) for percent in PERCENTS for name in options.sets]
    tasks = [
        (options.data / "monotone" / f"{name}.csv", percent, options.seed + repeat)
        for name, percent in cells
        for repeat in range(options.repeats)
    ]
    results = np.reshape(run_all(errors, tasks, options.jobs), (len(cells), -1, len(MODELS)))

    def figure(*key):
        return f"{published[key]:.3f}" if key in published else "-"

    rows = [
        [
            f"{percent}%",
            name,
            f"{runs[:, 0].mean():.3f} ± {runs[:, 0].std():.3f}",
            figure("slides", "choquistic", name, percent),
            figure("journal", "choquistic", name, percent),
            f"{runs[:, 1].mean():.3f}",
            figure("slides", "logistic", name, percent),
        ]
        for (name, percent), runs in zip(cells, results, strict=True)
    ]
    header = ["training", "data", "choquistic", "slides", "journal", "logistic", "slides"]
    print_table("0/1 loss, ours beside the published figures", header, rows)


if __name__ == "__main__":
    main()

"""ChoquisticClassifierCV(ordered=True) against mord's all-threshold ordinal logistic model."""

import numpy as np
from common import parse_options, print_table, read_table, run_all
from mord import LogisticAT
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cvxchoquet as cc

SETS = ["cpu", "mpg", "esl", "era", "lev", "cev"]


def one_fold(X, y, train, test):
    """Summed absolute errors, in places of the order."""
    ours = cc.ChoquisticClassifierCV(ordered=True).fit(X[train], y[train]).predict(X[test])
    seen, places = np.unique(y[train], return_inverse=True)  # mord needs grades without gaps
    rivals = [LogisticAT(), make_pipeline(StandardScaler(), LogisticAT())]
    theirs = [seen[model.fit(X[train], places).predict(X[test])] for model in rivals]
    return [np.abs(predicted - y[test]).sum() for predicted in (ours, *theirs)]


def main():
    options = parse_options(__doc__, SETS, repeats=2)
    tables = [read_table(options.data / "ordinal" / f"{name}.csv") for name in options.sets]
    tasks = [
        (X, np.unique(y, return_inverse=True)[1], *split)
        for X, y in tables
        for repeat in range(options.repeats)
        for split in KFold(5, shuffle=True, random_state=options.seed + repeat).split(X)
    ]
    sums = np.reshape(run_all(one_fold, tasks, options.jobs), (len(tables), -1, 3)).sum(axis=1)
    errors = sums / [[options.repeats * len(y)] for _, y in tables]
    named = zip([*options.sets, "mean"], [*errors, errors.mean(axis=0)], strict=True)
    rows = [[name, *(f"{error:.3f}" for error in row)] for name, row in named]
    print_table("Mean absolute error", ["data", "ours", "LogisticAT", "standardized"], rows)


if __name__ == "__main__":
    main()

"""
Fuse classifiers
================

A fuzzy measure learns how far to trust four classifiers of digits, alone and when they agree.

Each image and class is one row of the sources' scores, so one capacity serves all classes. The
scores are taken out of fold: on its own training rows, an overconfident source would look perfect.

The probabilities are used as they come, and naive Bayes gives many below 1e-100. The capacity is
fitted under the squared error, and under a ranking loss that asks only for the true class to lead.

Naive Bayes drags the plain mean below the best source, and every learned fusion beats that source,
by about two images in 899. A weighted mean (k=1) does so too: here the interactions add nothing.
The ranking loss does not calibrate, so its Brier score is worse. Fused scores need not sum to 1.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import cvxchoquet as cc
from cvxchoquet import plot

SOURCES = {
    "logistic": LogisticRegression(max_iter=1000),
    "bayes": GaussianNB(),
    "neighbours": KNeighborsClassifier(10),
    "forest": RandomForestClassifier(40, random_state=0),
}
SPLITS = 5


def ranked(scores, y, k):
    """The capacity under which each true class leads each other one by a margin, if it can."""
    image, other = np.nonzero(np.arange(10) != y[:, None])
    mu = cc.CapacityVariable(len(SOURCES), k)
    problem = cc.Problem(
        {"hinge": cc.ranking_loss(mu, scores[image, y[image]], scores[image, other], margin=0.1)},
        {"monotone": cc.monotone(mu), "total": mu.total == 1},
    )
    problem.solve()
    return mu.value


def one_split(images, digits, seed):
    X, X_test, y, y_test = train_test_split(
        images, digits, test_size=0.5, random_state=seed, stratify=digits
    )
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    # Shape (images, classes, sources). Out of fold, so as not to favour sources that overfit.
    scores = np.dstack(
        [cross_val_predict(s, X, y, cv=folds, method="predict_proba") for s in SOURCES.values()]
    )
    test_scores = np.dstack([source.fit(X, y).predict_proba(X_test) for source in SOURCES.values()])

    # Each image and class is one row: the sources' scores, and whether the class is the true one.
    rows, truth = scores.reshape(-1, len(SOURCES)), np.eye(10)[y].ravel()
    capacities = {}
    for name, k in {"weighted mean": 1, "Choquet": None}.items():
        capacities[f"{name}, squared"] = cc.FuzzyMeasureRegressor(k=k).fit(rows, truth).capacity_
        capacities[f"{name}, ranking"] = ranked(scores, y, k)

    outputs = dict(zip(SOURCES, np.moveaxis(test_scores, 2, 0), strict=True))
    outputs["mean"] = test_scores.mean(axis=2)
    outputs |= {name: capacity.integral(test_scores) for name, capacity in capacities.items()}
    quality = {
        name: (
            np.mean(output.argmax(axis=1) == y_test),
            np.sum((output - np.eye(10)[y_test]) ** 2) / len(y_test),
        )
        for name, output in outputs.items()
    }
    return quality, capacities["Choquet, squared"]


images, digits = load_digits(return_X_y=True)
runs = [one_split(images / 16, digits, seed) for seed in range(SPLITS)]
print(f"mean of {SPLITS} splits          accuracy  Brier score")
for name in runs[0][0]:
    accuracy, brier = np.mean([quality[name] for quality, _ in runs], axis=0)
    print(f"{name:<24}{accuracy:>10.4f}{brier:>13.4f}")
print()
print(runs[0][1].renamed(SOURCES).summary())
plot.lattice(runs[0][1].renamed(SOURCES))
plt.show()

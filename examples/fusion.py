"""
Fuse classifiers
================

A fuzzy measure learns how far to trust four classifiers of digits, alone and when they agree.

Each image and class is one row of the sources' scores, so one capacity serves all classes. The
scores are taken out of fold: on its own training rows, an overconfident source would look perfect.

Naive Bayes drags the plain mean below the best source. It does not drag down the integral, whose
lead is only about two images in 899. Fused scores need not sum to 1 over the classes.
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


def one_split(images, digits, seed):
    X, X_test, y, y_test = train_test_split(
        images, digits, test_size=0.5, random_state=seed, stratify=digits
    )
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    # Images by classes by sources. Out of fold, so that overconfident sources earn no trust.
    scores = np.dstack(
        [cross_val_predict(s, X, y, cv=folds, method="predict_proba") for s in SOURCES.values()]
    )
    test_scores = np.dstack([source.fit(X, y).predict_proba(X_test) for source in SOURCES.values()])

    # Each image and class is one row: the sources' scores, and whether the class is the true one.
    rows, truth = scores.reshape(-1, len(SOURCES)), np.eye(10)[y].ravel()
    capacity = cc.FuzzyMeasureRegressor(k=None).fit(rows, truth).capacity_

    outputs = dict(zip(SOURCES, np.moveaxis(test_scores, 2, 0), strict=True))
    outputs |= {"mean": test_scores.mean(axis=2), "Choquet": capacity.integral(test_scores)}
    quality = {
        name: (
            np.mean(output.argmax(axis=1) == y_test),
            np.sum((output - np.eye(10)[y_test]) ** 2) / len(y_test),
        )
        for name, output in outputs.items()
    }
    return quality, capacity


images, digits = load_digits(return_X_y=True)
runs = [one_split(images / 16, digits, seed) for seed in range(SPLITS)]
print(f"mean of {SPLITS} splits  accuracy  Brier score")
for name in runs[0][0]:
    accuracy, brier = np.mean([quality[name] for quality, _ in runs], axis=0)
    print(f"{name:<16}{accuracy:>10.4f}{brier:>13.4f}")
print()
print(runs[0][1].renamed(SOURCES).summary())
plot.lattice(runs[0][1].renamed(SOURCES))
plt.show()

"""
Fuse classifiers
================

A capacity learns how far to trust four classifiers of digits, alone and when they agree.

`FusionClassifier` is the final estimator of scikit-learn's `StackingClassifier`, which hands it the
sources' probabilities out of fold. It is compared with the plain mean, and with the usual logistic
stacker. With k=1 it has no interactions, and on these images that does about as well.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier, StackingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import cvxchoquet as cc
from cvxchoquet import plot

sources = {
    "logistic": LogisticRegression(max_iter=1000),
    "bayes": GaussianNB(),
    "neighbours": KNeighborsClassifier(10),
    "forest": RandomForestClassifier(40, random_state=0),
}
named = list(sources.items())
models = {
    "soft voting": VotingClassifier(named, voting="soft"),
    "logistic stacking": StackingClassifier(named),
    "fusion, k=1": StackingClassifier(named, cc.FusionClassifier(list(sources), k=1)),
    "fusion": StackingClassifier(named, cc.FusionClassifier(list(sources))),
}

images, digits = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(images / 16, digits, test_size=0.5, random_state=0)
print(f"{'held out':<20}log loss  accuracy")
for name, model in models.items():
    loss = log_loss(y_test, model.fit(X, y).predict_proba(X_test))
    print(f"{name:<20}{loss:8.3f}{model.score(X_test, y_test):10.3f}")

# %%
# The capacity says which sources count, and which count only together.
fusion = models["fusion"].final_estimator_
print(fusion.summary())
plot.lattice(fusion)
plt.show()

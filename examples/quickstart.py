"""Choquet models on two data sets that ship with scikit-learn, beside linear baselines."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cvxchoquet as cc
import cvxchoquet.plot

print("1. Regression: the progress of diabetes after one year\n")
diabetes = load_diabetes()
X, X_test, y, y_test = train_test_split(diabetes.data, diabetes.target, random_state=0)

regressor = cc.ChoquetRegressorCV(directions="auto").fit(X, y)
linear = make_pipeline(StandardScaler(), RidgeCV()).fit(X, y)
print(f"chosen: k={regressor.k_}, levels={regressor.levels_}, alpha={regressor.alpha_:.3g}")
print(f"held-out R^2, Choquet regression: {regressor.score(X_test, y_test):.3f}")
print(f"held-out R^2, linear ridge:       {linear.score(X_test, y_test):.3f}\n")
print(regressor.capacity_.renamed(diabetes.feature_names).summary())


print("\n\n2. Constrained choquistic regression: is a breast tumour malignant?\n")
cancer = load_breast_cancer()
names = list(cancer.feature_names[20:])  # the "worst" value of each measurement
X, X_test, y, y_test = train_test_split(cancer.data[:, 20:], cancer.target == 0, random_state=0)
texture = names.index("worst texture")

classifier = cc.ChoquisticClassifier(
    directions=1,  # no measurement may lower the risk
    constraints={
        "texture matters": lambda mu: mu.shapley(texture) >= 0.2,
        "none dominates": lambda mu: mu.shapley() <= 0.25,
    },
)
for solver in ("CLARABEL", "OSQP"):
    report = classifier.set_params(solver=solver).fit(X, y).report_
    worst = max(report.violations.values())
    print(f"{solver:<9}objective {report.objective:.5f}, worst violation {worst:.0e}")
logistic = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
for title, model in [("choquistic", classifier), ("logistic", logistic)]:
    area = roc_auc_score(y_test, model.decision_function(X_test))
    print(
        f"held-out accuracy and AUC, {title + ':':<12}{model.score(X_test, y_test):.3f}  {area:.3f}"
    )
capacity = classifier.capacity_.renamed(names)  # a DataFrame would have brought its own
print(f"\n{capacity.summary()}")

figure, (left, right) = plt.subplots(
    1, 2, figsize=(14, 6), width_ratios=[2, 3], layout="constrained"
)
cvxchoquet.plot.importances(capacity, left)
cvxchoquet.plot.interactions(capacity, right)
figure.savefig("quickstart.png")
print("\nThe picture is in quickstart.png.")

"""Random fits of the three models on awkward data, each against the model typed into CVXPY."""

import cvxpy as cp
import numpy as np
from reference import Textbook, lowest_gain

import cvxchoquet as cc

# Each is at most 0 when it holds. `total` is 1, or the precision in the classifier's reference.
STATEMENTS = {
    "important": lambda mu, total: 0.45 * total - mu.shapley(0),
    "ordered": lambda mu, total: mu.shapley(1) - mu.shapley(0) + 0.05 * total,
    "close": lambda mu, total: cp.abs(mu.shapley(1) - 0.2 * total) - 0.05 * total,
}


def draw(seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    model = pick("fuzzy", "regressor", "classifier")
    d, n = pick(2, 3, 4, 5, 6, 7, 8), pick(4, 15, 60, 300)
    X = rng.random((n, d))
    columns = pick("plain", "plain", "ties", "binary", "constant", "duplicate")
    if columns in ("ties", "binary"):
        X = np.round(X * 3) / 3 if columns == "ties" else np.round(X)
    if columns in ("constant", "duplicate"):
        X[:, -1] = 0.5 if columns == "constant" else X[:, 0]
    y = 0.4 * X[:, :2].min(axis=1) + 0.6 * X[:, 1:4].max(axis=1)
    y += pick(0, 0.05, 0.3) * rng.normal(size=n)
    weights = pick(None, None, rng.exponential(size=n), 1.0 * rng.integers(0, 3, n))
    if weights is not None:
        weights[:2] = 1
    if model == "classifier":
        y = 1.0 * (rng.random(n) < 1 / (1 + np.exp(-6 * (y - y.mean()))))
        y[:2] = 0, 1
    return {
        "model": model,
        "X": X,
        "y": y,
        "weights": weights,
        "columns": columns,
        "k": pick(1, 2, 2, 3, None if d < 7 else 3),
        "alpha": pick(0.01, 1.0) if model == "classifier" else pick(0.0, 0.0, 0.01, 1.0),
        "units": pick((1, 0), (1, 0), (1e-6, 0), (1e6, 0), (1, 1e6)),
        "statements": [name for name in STATEMENTS if rng.random() < 0.25],
        "monotone": model != "regressor" or rng.random() < 0.5,
        "loss": pick("squared", "squared", "squared", "absolute"),
        "solver": ("CLARABEL", "OSQP")[seed % 2],
    }


def textbook_optimum(case):
    X, y, model = case["X"], case["y"], case["model"]
    weights = np.ones(len(y)) if case["weights"] is None else case["weights"]
    mu = Textbook(X.shape[1], case["k"])
    output = mu.integral(X) + (0 if model == "fuzzy" else cp.Variable())
    if model == "classifier":
        losses = cp.logistic(cp.multiply(1 - 2 * y, output))
    else:
        losses = (cp.square if case["loss"] == "squared" else cp.abs)(output - y)
    total = mu.total if model == "classifier" else 1
    constraints = [STATEMENTS[name](mu, total) <= 0 for name in case["statements"]]
    constraints += [mu.monotone] * case["monotone"] + [mu.total == 1] * (model == "fuzzy")
    ridge = case["alpha"] * mu.ridge if case["alpha"] else 0
    problem = cp.Problem(cp.Minimize(weights @ losses + ridge), constraints)
    if problem.objective.expr.is_pwl():  # a vertex is exact
        problem.solve("HIGHS")
    else:
        problem.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    return problem.value


def fit(case):
    """The fitted model, and its objective in the units of the unscaled data."""
    (factor, shift), model = case["units"], case["model"]
    X, y = case["X"] * factor + shift, case["y"] * factor + shift
    constraints = {n: lambda mu, n=n: STATEMENTS[n](mu, 1) <= 0 for n in case["statements"]}
    if case["monotone"]:
        constraints["monotone"] = cc.monotone
    shared = {"k": case["k"], "constraints": constraints, "solver": case["solver"]}
    unit = factor ** (2 if case["loss"] == "squared" else 1)
    if model == "classifier":
        y, unit, alpha = case["y"], 1, case["alpha"] * factor**2
        estimator = cc.ChoquisticClassifier(alpha=alpha, scaling=None, directions=1, **shared)
    elif model == "fuzzy":
        estimator = cc.FuzzyMeasureRegressor(
            alpha=case["alpha"] * unit, loss=case["loss"], **shared
        )
    else:
        estimator = cc.ChoquetRegressor(
            alpha=case["alpha"] * unit, loss=case["loss"], scaling=None, **shared
        )
    estimator.fit(X, y, case["weights"])
    return estimator, estimator.report_.objective / unit


def measure(case):
    """The errors, with that of the objective as a share of the optimum."""
    (estimator, objective), optimum = fit(case), textbook_optimum(case)
    capacity = estimator.capacity_
    values = [STATEMENTS[name](capacity, 1) for name in case["statements"]]
    return {
        "gap": estimator.report_.gap,
        "negative gain": -lowest_gain(capacity) if case["monotone"] else 0,
        "total": abs(capacity.total - 1) if case["model"] != "regressor" else 0,
        "constraint": max((getattr(v, "value", v) for v in values), default=0),
        "objective": abs(objective - optimum) / max(optimum, 0.01),
    }

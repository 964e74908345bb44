import csv
from itertools import permutations
from math import factorial

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_predict

import cvxchoquet as cc


def paper_rows(x, bias):
    """H and B of equations 14 and 15, over all subsets in cardinality order."""
    d = len(x)
    places = {frozenset(s): i for i, s in enumerate(reference.subsets(d, smallest=0))}
    order = np.argsort(-np.asarray(x))
    levels = [0, *np.asarray(x)[order], 0]
    H, chain = np.zeros((2, 2**d))
    for j in range(d + 1):
        place = places[frozenset(order[:j])]
        H[place], chain[place] = levels[j] - levels[j + 1], 1
    return H, {"single": [1.0], "max": np.eye(d)[order[0]], "chain": chain}[bias]


def test_example_1():
    X = [[1, 2, 4], [4, -6, 1]]
    H = [[-4, 0, 0, 2, 0, 0, 1, 1], [-4, 3, 0, 0, 0, 7, 0, -6]]
    B = [[1, 0, 0, 1, 0, 0, 1, 1], [1, 1, 0, 0, 0, 1, 0, 1]]
    assert [[row.tolist() for row in paper_rows(x, "chain")] for x in X] == [
        *map(list, zip(H, B, strict=True))
    ]
    problem = cc.ChoquetRegressor(k=None, bias="chain", scaling=None).problem(X, [8, 2])
    rng = np.random.default_rng(0)
    u, beta = np.append(0, rng.normal(size=7)), rng.normal(size=8)
    problem.capacity.value = cc.Capacity.from_values(u, order="cardinality")
    problem.variables["bias"].value, problem.variables["intercept"].value = beta, 0
    assert_allclose(problem.prediction(X).value, H @ u + B @ beta)


@pytest.mark.parametrize("bias", ["single", "max", "chain"])
@pytest.mark.parametrize("d", [2, 3, 4, 5])
def test_equation_20_with_every_order_spelled_out(d, bias, solver):
    rng, lam = np.random.default_rng(d), 0.05
    X, y = rng.normal(size=(150, d)), rng.normal(size=150)
    D = np.array([np.concatenate(paper_rows(x, bias)) for x in X])
    unit = dict(
        zip(map(frozenset, reference.subsets(d, smallest=0)), np.eye(D.shape[1]), strict=False)
    )
    sifts = [np.array(reference.weight_vector(unit, order)) for order in permutations(range(d))]
    G = sum(A.T @ A for A in sifts)
    u = np.linalg.pinv(D.T @ D + lam * G, rcond=1e-12) @ D.T @ y
    model = cc.ChoquetRegressor(
        k=None, alpha=lam * factorial(d), bias=bias, scaling=None, solver=solver
    )
    assert_allclose(model.fit(X, y).predict(X), D @ u, atol=1e-7)
    assert_allclose(model.capacity_.values(order="cardinality"), u[: 2**d] - u[0], atol=1e-7)


@pytest.mark.parametrize("bias", ["single", "max", "chain"])
@pytest.mark.parametrize("name", ["real_estate", "fish_toxicity", "yacht", "airfoil"])
def test_table_iv(data_folder, table, name, bias):
    with (data_folder / "published" / "ridge_mse.csv").open() as file:
        published = next(row for row in csv.DictReader(file) if row["dataset"] == name)
    X, y = ((a - a.mean(axis=0)) / a.std(axis=0) for a in table(f"regression/{name}"))
    alpha = float(published[f"lambda_{bias}"]) * factorial(X.shape[1])
    model = cc.ChoquetRegressor(k=None, alpha=alpha, bias=bias, scaling=None)
    folds = [KFold(10, shuffle=True, random_state=seed) for seed in range(5)]
    error = np.mean([(cross_val_predict(model, X, y, cv=cv) - y) ** 2 for cv in folds])
    assert error == pytest.approx(float(published[f"ridge_{bias}"]), abs=0.01)


def test_k_1_is_ridge(solver):
    X, y, _ = reference.sample()
    weights = np.arange(len(y)) % 3
    ours = cc.ChoquetRegressor(k=1, alpha=2.5, scaling=None, solver=solver).fit(X, y, weights)
    theirs = Ridge(alpha=2.5).fit(X, y, weights)
    assert_allclose(ours.capacity_.moebius(), theirs.coef_, atol=1e-8)
    assert ours.intercept_ == pytest.approx(theirs.intercept_, abs=1e-8)


def test_k_1_is_logistic_regression(solver):
    X, _, labels = reference.sample(500)
    ours = cc.ChoquisticClassifier(k=1, alpha=0.25, scaling=None, solver=solver).fit(X, labels)
    theirs = LogisticRegression(C=1 / (2 * 0.25), tol=1e-12, solver="newton-cholesky").fit(
        X, labels
    )
    assert (theirs.coef_ > 0).all()
    assert_allclose(ours.precision_ * ours.capacity_.moebius(), theirs.coef_[0], atol=1e-6)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("least_importance", [0, 0.6])
def test_choquistic_is_no_worse_than_slsqp_on_the_slides_problem(least_importance, solver):
    X, _, y = reference.sample(150, d=3)
    minima, (gains, _) = reference.minima(X, 3), reference.edge_rows(3, 3)
    shapley = np.array([(0 in s) / len(s) for s in reference.subsets(3)])

    def loss(z):
        logits = z[-2] * (minima @ z[:-2] - z[-1])
        return (1 - y) @ logits + np.logaddexp(0, -logits).sum()

    theirs = minimize(
        loss,
        [1 / 3] * 3 + [0] * 4 + [1, 0.5],
        method="SLSQP",
        bounds=[(None, None)] * 7 + [(0, None), (0, 1)],
        constraints=[
            {"type": "eq", "fun": lambda z: z[:-2].sum() - 1},
            {"type": "ineq", "fun": lambda z: gains @ z[:-2]},
            {"type": "ineq", "fun": lambda z: shapley @ z[:-2] - least_importance},
        ],
        options={"ftol": 1e-10, "maxiter": 1000},
    )
    model = cc.ChoquisticClassifier(k=None, alpha=0, scaling=None, directions=1, solver=solver)
    model.set_params(
        bounded_threshold=True, constraints=[lambda m: m.shapley(0) >= least_importance]
    )
    model.fit(X, y)
    ours = loss(np.array([*model.capacity_.moebius(), model.precision_, model.threshold_]))
    assert theirs.success
    assert theirs.fun - 1e-3 <= ours <= theirs.fun + 1e-6
    assert ours == pytest.approx(model.report_.terms["loss"])

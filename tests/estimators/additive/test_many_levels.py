"""Columns with more levels than a dense Hessian holds."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import cvxchoquet as cc

ROWS = 9_000


def table(*sizes, deviation=1.0):
    """Training rows and as many new ones, with their true linear predictor."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.integers(10, size=2 * ROWS)})
    truth = np.sqrt(X["x"].to_numpy()) - 2
    for number, size in enumerate(sizes):
        codes = rng.choice(size, 2 * ROWS, p=rng.dirichlet(np.full(size, 3)))
        X[f"code {number}"] = pd.Categorical(codes)
        truth = truth + deviation * rng.normal(size=size)[codes]
    return X[:ROWS], X[ROWS:], truth[:ROWS], truth[ROWS:], rng


@pytest.mark.parametrize("deviation", [0, 0.5, 2])
def test_the_effects_are_those_of_the_true_prior(deviation):
    X, new, truth, expected, rng = table(3_000, deviation=deviation)
    y = truth + rng.normal(size=ROWS)
    model = cc.ChoquetGAMRegressor().fit(X, 1_000 * y)
    residuals = pd.Series(y - np.sqrt(X["x"]) + 2).groupby(X["code 0"], observed=False)
    shrunk = deviation**2 * residuals.sum() / (deviation**2 * residuals.size() + 1)
    best = np.sqrt(new["x"]) - 2 + shrunk[new["code 0"]].to_numpy()
    error = np.mean((model.predict(new) / 1_000 - expected) ** 2)
    assert error < 1.03 * np.mean((best - expected) ** 2) + 0.005


@pytest.mark.parametrize("target", ["counts", "classes", "grades", "robust"])
def test_two_such_columns_under_other_losses(target):
    X, new, truth, expected, rng = table(2_200, 2_200, deviation=0.8)
    model, y = {
        "counts": (cc.ChoquetGAMRegressor(loss="poisson"), rng.poisson(np.exp(truth))),
        "classes": (cc.ChoquetGAMClassifier(), rng.random(ROWS) < expit(truth)),
        "grades": (
            cc.ChoquetGAMClassifier(ordered=True),
            np.digitize(truth + rng.logistic(size=ROWS), [-1, 0, 1]),
        ),
        "robust": (cc.ChoquetGAMRegressor(loss=cc.HuberLoss()), truth + rng.normal(size=ROWS)),
    }[target]
    predicted = model.fit(X, y).linear_predictor(new)
    levels_alone = predicted - np.sqrt(new["x"])
    assert np.var(predicted - expected) < 0.8 * 2 * 0.8**2
    slope = np.polyfit(levels_alone, expected - np.sqrt(new["x"]), 1)[0]
    # Neither overfitted nor shrunk too much. Laplace's method shrinks a few labels more.
    assert 0.8 < slope < (1.6 if target in ("classes", "grades") else 1.3)


def test_rules_hold_and_the_model_is_saved(tmp_path):
    X, new, truth, _, rng = table(2_500)
    y, is_even = truth + rng.normal(size=ROWS), X["code 0"].astype(int) % 2 == 0

    def rule(problem, X, y):
        even, odd = (cp.mean(problem.prediction(X[rows])) for rows in (is_even, ~is_even))
        problem.constraints["apart"] = even == odd + 0.1

    model = cc.ChoquetGAMRegressor(monotone={"x": 1}, edit=rule).fit(X, y)
    predicted = model.predict(X)
    assert predicted[is_even].mean() - predicted[~is_even].mean() == pytest.approx(0.1, abs=1e-6)
    cc.save(model, tmp_path / "model.json")
    np.testing.assert_array_equal(cc.load(tmp_path / "model.json").predict(new), model.predict(new))
    unseen = ~new["code 0"].isin(X["code 0"])
    np.testing.assert_allclose(model.predict(new)[unseen], np.sqrt(new["x"][unseen]) - 2, atol=0.25)


def test_such_a_column_has_no_interaction():
    X, _, truth, _, _ = table(2_500)
    with pytest.raises(cc.TooLargeError, match="'code 0' has too many levels for an interaction"):
        cc.ChoquetGAMRegressor(interactions=[("x", "code 0")]).fit(X, truth)

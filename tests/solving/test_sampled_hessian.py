"""Newton's method with a sampled Hessian reaches the optimum of the exact one."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from reference import minimum, sample

import cvxchoquet as cc
from cvxchoquet._solving.prepare import loss_term, objective


@pytest.fixture
def sample_always(monkeypatch):
    """A function that lowers the thresholds to small problems, and lists the samples' sizes."""

    def lower():
        sizes, draw = [], loss_term.hessian_sample

        def recorded(*arguments):
            rows, probabilities = draw(*arguments)
            sizes.append(rows.size)
            return rows, probabilities

        monkeypatch.setattr(objective, "_MIN_HESSIAN_COST", 0)
        monkeypatch.setattr(objective, "_MIN_HESSIAN_COST_RATIO", 0)
        monkeypatch.setattr(loss_term, "hessian_sample", recorded)
        return sizes

    return lower


def equal_means(problem, X, y):
    first, second = (cp.mean(problem.prediction(X[X["shop"] == shop])) for shop in "ab")
    problem.constraints["parity"] = first == second


@pytest.mark.parametrize("rules", [{}, {"monotone": {"x": 1}, "edit": equal_means}], ids=len)
@pytest.mark.parametrize("target", ["numbers", "counts", "classes", "grades"])
def test_additive_models(target, rules, sample_always):
    rng, n = np.random.default_rng(0), 5_000
    shops = rng.choice(list("abcd"), n, p=[0.6, 0.395, 0.004, 0.001])
    X = pd.DataFrame({"x": rng.integers(8, size=n), "z": rng.integers(5, size=n), "shop": shops})
    X.loc[rng.random(n) < 0.002, "z"] = np.nan
    signal = (
        np.sin(X["x"] / 2) + X["x"] * X["z"].fillna(9) / 20 + 2 * (shops > "b") + (shops == "a")
    )
    noisy, weights = signal + rng.logistic(size=n), rng.lognormal(size=n)
    model, y = {
        "numbers": (cc.ChoquetGAMRegressor(), noisy),
        "counts": (cc.ChoquetGAMRegressor(loss="poisson"), rng.poisson(np.exp(signal / 2))),
        "classes": (cc.ChoquetGAMClassifier(), noisy > 2),
        "grades": (cc.ChoquetGAMClassifier(ordered=True), np.digitize(noisy, [0, 1, 3])),
    }[target]
    problem = model.set_params(**rules).problem(X, y, weights)
    exact, expected = problem.solve(), problem.to_estimator().linear_predictor(X)
    sizes, report = sample_always(), problem.solve()
    assert 0 < max(sizes) < n / 2
    assert report.objective == pytest.approx(exact.objective, rel=1e-7)
    assert report.duals == pytest.approx(exact.duals, rel=1e-2)
    np.testing.assert_allclose(problem.to_estimator().linear_predictor(X), expected, atol=1e-2)


@pytest.mark.parametrize("ridge", [0, 1])
def test_a_problem_of_the_users_with_rare_levels(ridge, solver, sample_always):
    # Without a ridge, a single row determines the last level.
    (X, y, _), rng = sample(1_500, 3), np.random.default_rng(0)
    levels = np.r_[rng.choice(4, 1_499, p=[0.9, 0.09, 0.007, 0.003]), 4]
    indicators, y = sp.eye_array(5, format="csr")[levels], y + levels
    mu, effects = cc.CapacityVariable(3, 2), cp.Variable(5)
    loss = cc.squared_error(mu, X, y, offset=indicators @ effects) + ridge * cc.ridge(mu)
    constraints = [*cc.monotone(mu), mu.shapley(0) >= 0.5]
    expected, sizes = minimum(loss, constraints), sample_always()
    report = cc.Problem({"loss": loss}, {"rules": constraints}).solve(solver)
    assert sizes
    assert report.objective == pytest.approx(expected, rel=1e-6)


def test_a_sample_that_lacks_a_direction_is_not_trusted(sample_always):
    # Two columns differ in one row only, which the diagonal of the Gram matrix does not reveal.
    X, y, _ = sample(3_000, 3)
    columns = np.tile(np.random.default_rng(0).normal(size=(3_000, 1)), 2)
    columns[7, 1] += 0.5
    y[7] += 5
    mu, slopes = cc.CapacityVariable(3, 1), cp.Variable(2)
    sizes = sample_always()
    report = cc.Problem({"loss": cc.squared_error(mu, X, y, offset=columns @ slopes)}).solve()
    assert sizes
    assert report.objective == pytest.approx(np.linalg.lstsq(np.c_[X, columns], y)[1][0])


def test_a_poor_sample_is_enlarged(sample_always):
    # The row in which two columns differ most is missed, so the model's steps overshoot.
    X, y, _ = sample(3_000, 3)
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(3_000, 1)) + 1e-3 * rng.normal(size=(3_000, 12))
    columns[range(12), range(12)] += rng.uniform(0.5, 2, 12)
    mu, slopes, _ = cc.CapacityVariable(3, 1), cp.Variable(12), sample_always()
    report = cc.Problem({"loss": cc.squared_error(mu, X, y, offset=columns @ slopes)}).solve()
    assert report.objective == pytest.approx(np.linalg.lstsq(np.c_[X, columns], y)[1][0])

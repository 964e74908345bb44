"""The bootstrap of an additive model gives approximate posterior draws."""

import cvxpy as cp
import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import cvxchoquet as cc


def arms(n):
    return pd.DataFrame({"arm": np.resize(["a", "b"], n)}), np.arange(n) % 2


def contrast_error(model, X, y, **more):
    """The standard deviation over the refits of the difference between the two arms."""
    refits = cc.bootstrap(model, X, y, 150, random_state=0, **more).models
    return np.std([np.diff(fit.linear_predictor([["a"], ["b"]])) for fit in refits])


def test_standard_errors_are_the_textbook_ones():
    (X, arm), rng = arms(2_000), np.random.default_rng(0)
    noise, regressor = rng.normal(size=2_000), cc.ChoquetGAMRegressor()
    unequal = 5 * arm + noise * (1 + 2 * arm)
    assert contrast_error(regressor, X, unequal) == pytest.approx(np.sqrt(10 / 1_000), rel=0.15)
    median = cc.ChoquetGAMRegressor(loss="absolute")
    assert contrast_error(median, X, arm + noise) == pytest.approx(np.sqrt(np.pi / 1_000), rel=0.2)
    counts, expected = rng.poisson(1 + 3 * arm), np.sqrt(1 / 1_000 + 1 / 4_000)
    poisson = cc.ChoquetGAMRegressor(loss="poisson")
    assert contrast_error(poisson, X, counts) == pytest.approx(expected, rel=0.15)
    labels = rng.random(2_000) < 0.2 + 0.4 * arm
    woolf = np.sqrt(np.sum(1 / pd.crosstab(arm, labels).to_numpy()))
    assert contrast_error(cc.ChoquetGAMClassifier(), X, labels) == pytest.approx(woolf, rel=0.15)


def test_groups_widen_an_interval_as_their_size_implies():
    (X, arm), rng = arms(2_000), np.random.default_rng(0)
    groups = arm + 2 * (np.arange(2_000) // 20)
    y = 3 * arm + rng.normal(size=200)[groups] + 0.1 * rng.normal(size=2_000)
    error = contrast_error(cc.ChoquetGAMRegressor(), X, y, groups=groups)
    assert error == pytest.approx(np.sqrt(2 / 100), rel=0.2)


def test_the_shares_of_grades_vary_as_multinomial_ones():
    rng = np.random.default_rng(0)
    X = rng.random((1_000, 1))
    grades = rng.choice(3, 1_000, p=[0.5, 0.1, 0.4])
    refits = cc.bootstrap(cc.ChoquetGAMClassifier(ordered=True), X, grades, 150, random_state=0)
    shares = np.array([fit.predict_proba(X[:50]).mean(axis=0) for fit in refits.models])
    seen = np.bincount(grades) / 1_000
    np.testing.assert_allclose(logit(shares.mean(axis=0)), logit(seen), atol=0.03)
    np.testing.assert_allclose(shares.std(axis=0), np.sqrt(seen * (1 - seen) / 1_000), rtol=0.2)


def test_bands_cover_planted_curves():
    grid, covered = np.linspace(0.02, 0.98, 30)[:, None], []
    for rng in map(np.random.default_rng, range(10)):
        X, phase = rng.random((300, 1)), rng.uniform(0, 6)
        y = np.sin(6 * X[:, 0] + phase) + 0.5 * rng.normal(size=300)
        refits = cc.bootstrap(cc.ChoquetGAMRegressor(), X, y, 50, random_state=rng)
        low, high = refits.interval(lambda fit: fit.predict(grid))
        truth = np.sin(6 * grid[:, 0] + phase)
        covered += [*((low <= truth) & (truth <= high))]
    assert 0.83 < np.mean(covered) < 0.98


def capped(problem, X, y):
    problem.constraints["cap"] = problem.prediction([[1.0]]) <= 0.5
    problem.objective["pull"] = cp.sum_squares(problem.prediction([[0.0]]))


def test_every_refit_obeys_the_rules_on_any_number_of_workers():
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 50)[:, None]
    X = rng.integers(9, size=(200, 1)) / 8
    y = np.sin(3 * X[:, 0]) + 0.3 * rng.normal(size=200)
    model = cc.ChoquetGAMRegressor(monotone=1, edit=capped)
    serial = cc.bootstrap(model, X, y, 6, random_state=0).models
    with joblib.parallel_config(backend="threading"):
        parallel = cc.bootstrap(model, X, y, 6, random_state=0, n_jobs=2).models
    curves = np.array([fit.predict(grid) for fit in serial])
    np.testing.assert_allclose(curves, [fit.predict(grid) for fit in parallel], atol=1e-7)
    assert np.diff(curves).min() >= -1e-9
    assert curves.max() <= 0.5 + 1e-7
    assert curves[:, 0].std() > 0.01
    loss = np.sum((serial[0].predict(X) - y) ** 2)
    assert serial[0].report_.terms["loss"] == pytest.approx(loss, rel=1e-5)


def test_a_replaced_loss_is_fitted_anew():
    def upper_quartile(problem, X, y):
        residuals = np.asarray(y) - problem.prediction(X)
        problem.objective["loss"] = cp.sum(cp.maximum(3 * residuals, -residuals))

    (X, _), y = arms(200), np.random.default_rng(0).normal(size=200)
    refits = cc.bootstrap(cc.ChoquetGAMRegressor(edit=upper_quartile), X, y, 4, random_state=0)
    for fit in refits.models:
        assert fit.intercept_ == pytest.approx(np.quantile(y, 0.75), abs=0.25)

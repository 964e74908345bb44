"""Working sets for many criteria, and few rows for the losses with a kink."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import reference
import route_sweep
from numpy.testing import assert_allclose
from sklearn.linear_model import QuantileRegressor

import cvxchoquet as cc


def took(capsys, mark):
    return mark in "".join(capsys.readouterr())


@pytest.mark.parametrize("seed", range(20, 48))
def test_the_sweep(seed):
    assert route_sweep.check(seed)[1] in ("right", "infeasible")


def test_a_working_set_agrees_with_the_textbook_in_objective_and_duals(capsys):
    X, y, _ = reference.sample(300, d=30)
    rule = {"first": lambda mu: mu.shapley(5) >= 0.2}
    model = cc.FuzzyMeasureRegressor(constraints=rule, penalty=cc.lasso, penalty_weight=0.1)
    report = model.set_params(verbose=True).fit(X, y).report_
    assert took(capsys, "atoms, gap")
    masses, holds = (
        cp.Variable(465),
        np.array([[i in s for s in reference.subsets(30, 2)] for i in range(30)]),
    )
    first = holds[5] / holds.sum(axis=0) @ masses >= 0.2
    rules = [masses[:30] >= holds[:, 30:] @ cp.neg(masses[30:]), cp.sum(masses) == 1, first]
    loss = cp.sum_squares(reference.minima(X, 2) @ masses - y)
    best = reference.minimum(loss + 0.1 * cp.norm1(masses[30:]), rules)
    assert report.objective == pytest.approx(best, rel=1e-6)
    assert report.duals["first"] == pytest.approx(first.dual_value, rel=1e-4)
    assert_allclose(model.capacity_.moebius(), masses.value, atol=1e-4)


def test_more_criteria_than_a_whole_hessian_holds():
    rng = np.random.default_rng(0)
    X = rng.random((400, 330))
    y = 0.6 * X[:, [3, 320]].min(axis=1) + 0.4 * X[:, [7, 8]].max(axis=1)
    y += 0.01 * rng.normal(size=400)
    model = cc.FuzzyMeasureRegressor().fit(X, y)
    mu = model.capacity_
    assert (mu.moebius(3, 320), mu.moebius(7, 8)) == pytest.approx((0.6, -0.4), abs=0.03)
    # At the optimum, no criterion, minimum or maximum is a better direction than the mixture.
    residuals = model.predict(X) - y
    slopes = [residuals @ f(X, X[:, [i]]) for i in range(330) for f in (np.minimum, np.maximum)]
    assert np.min(slopes) >= residuals @ model.predict(X) - 1e-7
    with pytest.raises(cc.TooLargeError, match=r"working set, but .* monotone"):
        cc.ChoquetRegressor().fit(X, y)


@pytest.mark.parametrize("quantile", [0.02, 0.5, 0.9])
def test_few_rows_give_scikit_learns_quantile_regression(quantile, capsys):
    X, y, _ = reference.sample(4000)
    weights = 1.0 + np.arange(4000) % 3
    model = cc.ChoquetRegressor(alpha=0, scaling=None, loss=cc.QuantileLoss(quantile), verbose=True)
    model.fit(X, y, weights)
    assert took(capsys, "smoothing")
    design = reference.minima(X, 2)
    expected = QuantileRegressor(quantile=quantile, alpha=0).fit(design, y, weights)
    assert_allclose(model.predict(X), expected.predict(design), atol=1e-6)


def test_how_far_out_an_outlier_lies_does_not_matter():
    X, y, _ = reference.sample(4000)
    model = cc.FuzzyMeasureRegressor(loss="absolute")
    near, far = (model.fit(X, y + size * (np.arange(4000) < 5)).capacity_ for size in (10, 1e9))
    assert_allclose(near.moebius(), far.moebius(), atol=1e-7)


def test_a_subclass_of_the_quantile_loss_keeps_its_own_expression():
    class Reversed(cc.QuantileLoss):
        def expression(self, prediction, y):
            return super().expression(-prediction, -y)

        def value(self, prediction, y):
            return super().value(-prediction, -y)

    X, y, _ = reference.sample(2500, d=3)
    model = cc.ChoquetRegressor(k=1, loss=Reversed(0.9)).fit(X, y)
    assert np.mean(y < model.predict(X)) == pytest.approx(0.1, abs=0.01)


def test_a_large_tie_is_broken_to_the_least_ridge():
    X, y, _ = reference.sample(40, d=8, noise=0.1)
    found, book = cc.FuzzyMeasureRegressor(k=None).fit(X, y), reference.Textbook(8, 8)
    rules = [book.monotone, book.total == 1, book.integral(X) == found.predict(X)]
    problem = cp.Problem(cp.Minimize(book.ridge), rules)
    mu = cc.CapacityVariable(8)
    mu.value = found.capacity_
    assert cc.ridge(mu).value == pytest.approx(problem.solve("CLARABEL"), rel=1e-5)


@pytest.mark.parametrize(
    "rule", [lambda mu: mu.interaction(1, 2) <= 0.1, lambda mu: mu.shapley(0) == 0]
)
def test_a_bound_does_not_pass_for_a_tie(rule, capsys):
    X, y, _ = reference.sample(1000, d=40)
    cc.FuzzyMeasureRegressor(constraints=[rule], verbose=True).fit(X, y)
    assert not took(capsys, "leaving the working set")


def test_a_refusal_says_why_the_working_set_failed():
    X, y, _ = reference.sample(4000, d=130)
    with pytest.raises(cc.TooLargeError, match=r"working set, but .* far from 0"):
        cc.FuzzyMeasureRegressor().fit(X + 1e6, y + 1e6)


@pytest.mark.parametrize("unit", [1e5, 1e8])
def test_a_huber_delta_of_one_in_large_units_needs_few_rows(unit, capsys):
    X, y, _ = reference.sample(2000, d=4)
    model = cc.ChoquetRegressor(loss=cc.HuberLoss(1), alpha=0, scaling=None, verbose=True)
    found = model.fit(X, unit * y).report_.objective
    assert took(capsys, "on 200 rows")
    # Huber's loss is between twice the absolute one and that less 1.
    median = QuantileRegressor(alpha=0).fit(reference.minima(X, 2), y)
    least = 2 * unit * np.abs(median.predict(reference.minima(X, 2)) - y).sum()
    assert least * (1 - 1e-8) - len(y) <= found <= least * (1 + 1e-8) - 0.9 * len(y)


def test_a_sample_of_the_rows_may_miss_a_level():
    """Each level's effect is its own quantile, whatever the early steps have seen of it."""
    rng, n = np.random.default_rng(0), 160_000
    level = np.where(np.isin(np.arange(n), 1 + 4 * np.arange(11)), "rare", "common")
    X = pd.DataFrame({"x": np.ones(n), "level": level})
    y = rng.exponential(size=n) * np.where(level == "rare", 50, 1)
    model = cc.ChoquetRegressor(loss=cc.QuantileLoss(0.8), alpha=0, covariates=["level"]).fit(X, y)
    for row, own in enumerate([y[level == "common"], y[level == "rare"]]):
        expected = np.quantile(own, 0.8, method="inverted_cdf")
        assert model.predict(X.iloc[[row]]) == pytest.approx(expected, rel=1e-4)


def crowded_kinks():
    """Tables with far more rows on the kink than the solver gets."""
    X, y, _ = reference.sample(4000, d=3)
    grades = np.round(2 * X) / 2
    return {
        "copies": (np.repeat(X[:40], 100, axis=0), np.repeat(y[:40], 100)),
        "mostly zeros": (X, np.maximum(y - np.quantile(y, 0.8), 0)),
        "flags": (X, 1.0 * (y > np.median(y))),
        "grades": (grades, np.round(2 * y) / 2),
        "exact": (X, X[:, :2].min(axis=1)),
    }


@pytest.mark.parametrize("quantile", [0.5, 0.99])
@pytest.mark.parametrize("table", crowded_kinks())
def test_many_rows_on_the_kink_are_few_to_the_solver(table, quantile, capsys):
    X, y = crowded_kinks()[table]
    model = cc.ChoquetRegressor(loss=cc.QuantileLoss(quantile), alpha=0, scaling=None, verbose=True)
    found = model.fit(X, y).report_.objective
    assert not took(capsys, "next route")
    design = reference.minima(X, 2)
    best = QuantileRegressor(quantile=quantile, alpha=0).fit(design, y).predict(design)
    assert found == pytest.approx(model.loss.value(best, y).sum(), rel=1e-7, abs=1e-6)


def test_an_additive_median_on_more_rows_than_the_solver_could_take():
    rng = np.random.default_rng(0)
    X = rng.random((500_000, 1))
    y = np.sin(5 * X[:, 0]) + rng.exponential(size=len(X))
    found = cc.ChoquetGAMRegressor(loss="absolute").fit(X, y).predict(X[:100])
    assert_allclose(found, np.sin(5 * X[:100, 0]) + np.log(2), atol=0.04)


def test_rare_levels_without_a_ridge_need_few_rows(capsys):
    rng, (X, y, _) = np.random.default_rng(0), reference.sample(6000, d=3)
    level = np.minimum(rng.zipf(2.2, len(y)), 40)
    table = pd.DataFrame(X, columns=["a", "b", "c"]).assign(level=pd.Categorical(level))
    model = cc.ChoquetRegressor(k=1, loss="absolute", alpha=0, covariates=["level"], verbose=True)
    found = model.fit(table, y).report_.objective
    assert not took(capsys, "next route")
    design = np.c_[X, level[:, None] == np.unique(level)]
    best = QuantileRegressor(alpha=0).fit(design, y).predict(design)
    assert found == pytest.approx(np.abs(best - y).sum(), rel=1e-6)

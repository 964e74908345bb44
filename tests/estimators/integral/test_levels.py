from itertools import pairwise

import cvxpy as cp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy.stats import percentileofscore

import cvxchoquet as cc

X, Y, LABELS = reference.sample(300)
Y = Y + (X[:, 0] > 0.7)


def test_the_model_is_a_sum_of_clipped_integrals():
    new = 3 * X - 1  # beyond the training range too
    regressor, classifier = (
        cc.ChoquetRegressor(levels=3).fit(X, Y),
        cc.ChoquisticClassifier(levels=3).fit(X, LABELS),
    )
    for model, output, gain in [
        (regressor, regressor.predict(new), 1),
        (classifier, classifier.decision_function(new), classifier.precision_),
    ]:
        inputs, bands = model.scaler_.transform(X), model.level_capacities_
        assert_allclose(
            [np.mean(inputs <= t) for t in model.level_edges_], [0, 1 / 3, 2 / 3, 1], atol=0.01
        )
        clipped = [
            model.scaler_.transform(new).clip(*band) for band in pairwise(model.level_edges_)
        ]
        integral = sum(mu.integral(x) for mu, x in zip(bands, clipped, strict=True))
        assert_allclose(output, gain * integral + model.intercept_, atol=1e-10)
        edges = model.level_edges_.clip(inputs.min(), inputs.max())
        ranks = edges if model is classifier else percentileofscore(inputs.ravel(), edges, "mean")
        widths = np.diff(ranks)
        average = np.average([mu.moebius() for mu in bands], axis=0, weights=widths)
        assert_allclose(model.capacity_.moebius(), average, atol=1e-10)


@pytest.mark.parametrize("k", [2, None])
@pytest.mark.parametrize("classify", [False, True])
def test_the_optimum_matches_a_model_typed_out(classify, k, solver):
    constraints = {"monotone": cc.monotone, "first": lambda mu: mu.shapley(1) >= 0.4 * mu.total}
    model = (cc.ChoquisticClassifier if classify else cc.ChoquetRegressor)(
        k=k,
        levels=3,
        alpha=0.1,
        scaling=None,
        penalty=cc.lasso,
        constraints=constraints,
        solver=solver,
    ).fit(X, LABELS if classify else Y)

    bands = [reference.Textbook(4, k) for _ in range(3)]
    clipped = [X.clip(*band) for band in pairwise(model.level_edges_)]
    output = sum(mu.integral(x) for mu, x in zip(bands, clipped, strict=True)) + cp.Variable()
    loss = (
        cp.sum(cp.logistic(cp.multiply(1 - 2 * LABELS, output)))
        if classify
        else cp.sum_squares(output - Y)
    )
    gains, shares = reference.edge_rows(4, k)
    steps = sum(shares @ cp.square(gains @ (a.masses - b.masses)) for a, b in pairwise(bands))
    penalty = sum(0.1 * mu.ridge + cp.norm1(mu.masses[4:]) for mu in bands) / 3 + 0.1 * steps
    rules = [rule for mu in bands for rule in (mu.monotone, mu.shapley(1) >= 0.4 * mu.total)]
    assert model.report_.objective == pytest.approx(
        reference.minimum(loss + penalty, rules), rel=1e-6
    )
    assert min(map(reference.lowest_gain, model.level_capacities_)) >= -1e-12


def test_edits_of_the_problem_hold_in_every_band():
    def rule(mu):
        return mu.shapley(3) >= 0.5

    model = cc.ChoquisticClassifier(levels=3, constraints=[rule]).fit(X, LABELS)
    assert all(mu.normalized().shapley(3) >= 0.5 - 1e-6 for mu in model.level_capacities_)
    problem = cc.ChoquisticClassifier(levels=3).problem(X, LABELS)
    problem.constraints["rule"] = rule(problem.capacity)
    assert problem.solve().objective == pytest.approx(model.report_.objective)
    assert problem.to_cvxpy().solve() == pytest.approx(model.report_.objective)


def test_k_1_learns_a_piecewise_linear_utility():
    rows = np.column_stack(
        [np.linspace(0, 1, 201), np.linspace(0, 1, 201)[np.argsort(np.sin(np.arange(201)))]]
    )
    y = np.abs(rows[:, 0] - 0.5) + np.maximum(rows[:, 1], 0.5)
    model = cc.ChoquetRegressor(k=1, levels=2, alpha=0, scaling=None).fit(rows, y)
    assert_allclose([mu.moebius() for mu in model.level_capacities_], [[-1, 0], [1, 1]], atol=1e-8)


def test_ties_leave_fewer_bands():
    model = cc.ChoquetRegressor(levels=5, scaling=None).fit(np.round(X), Y)
    assert model.level_capacities_ == [
        cc.ChoquetRegressor(scaling=None).fit(np.round(X), Y).capacity_
    ]


@pytest.mark.parametrize("model", [cc.ChoquetRegressor, cc.ChoquisticClassifier])
def test_a_statement_about_rows_binds_the_predictions(model, solver):
    rows = np.array([[0.9, 0.2, 0.5, 0.4], [0.3, 0.7, 0.6, 0.5]])
    wish = [lambda mu: cp.diff(mu.integral(mu.scale(rows))) >= 0]
    y = Y if model is cc.ChoquetRegressor else X[:, 0] + 0.5 * LABELS > 0.8

    def lead(**parameters):
        return np.diff(model(levels=3, **parameters).fit(X, y).contributions(rows).sum(axis=1))[0]

    assert lead() < -0.1
    assert lead(constraints=wish, solver=solver) >= -1e-6


@pytest.mark.parametrize("scaling", ["standard", None])
@pytest.mark.parametrize("outlier", [15, -15])
def test_an_extreme_row_does_not_sway_the_average_capacity(scaling, outlier):
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(4000, 3))
    y = np.minimum(rows[:, 0], 2 - rows[:, 0]) + rng.normal(0, 0.1, 4000)
    model = cc.ChoquetRegressor(k=1, levels=8, scaling=scaling)
    mean_slope = np.mean(np.where(rows[:, 0] < 1, 1, -1))
    rows[0, 2] = outlier
    assert model.fit(rows, y).capacity_.shapley(0) == pytest.approx(mean_slope, abs=0.05)

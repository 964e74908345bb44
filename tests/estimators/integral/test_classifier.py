import cvxpy as cp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy.special import expit

import cvxchoquet as cc

X, _, Y = reference.sample(300)
CORNERS = [[0.1, 0.2], [0.2, 0.1], [0.8, 0.9], [0.9, 0.8]]

# Each is a convex function of mu, with a bound that the free fit breaks.
STATEMENTS = {
    "value": (lambda mu: -mu[0], -0.5),
    "absolute": (lambda mu: cp.abs(mu.shapley(1) - 0.5), 0.05),
    "maximum": (lambda mu: cp.max(mu.shapley()), 0.26),
    "norm": (lambda mu: cp.norm2(mu.shapley() - [0.1, 0.1, 0.2, 0.6]), 0.1),
    "variance": (lambda mu: mu.variance(), 0.01),
    "entropy": (lambda mu: -mu.entropy(), -0.99),
    "lasso": (cc.lasso, 0.1),
    "distance": (lambda mu: cc.distance(mu, cc.Capacity.owa([0, 0, 0, 1])), 0.5),
    "geometric mean": (lambda mu: -cp.geo_mean(mu.shapley()[1:]), -0.3),
}


@pytest.mark.parametrize("name", STATEMENTS)
def test_constraints_bind_the_normalized_capacity(name):
    function, bound = STATEMENTS[name]
    model = cc.ChoquisticClassifier(constraints=[lambda mu: function(mu) <= bound]).fit(X, Y)
    mu = cc.CapacityVariable(4, k=2)
    mu.value = model.capacity_
    assert model.capacity_.total == pytest.approx(1, abs=1e-12)
    assert function(mu).value == pytest.approx(bound, abs=1e-6)

    # At the fitted precision the slides' problem is convex, and needs no change of variables.
    gamma, inputs = model.precision_, model.scaler_.transform(X)
    loss = cc.logistic_loss(mu, gamma * inputs, Y, offset=cp.Variable())
    constraints = [*cc.monotone(mu), mu.total == 1, function(mu) <= bound]
    best = reference.minimum(loss + 0.01 * gamma**2 * cc.ridge(mu), constraints)
    assert model.report_.objective == pytest.approx(best, rel=1e-6)


def test_the_problem_speaks_of_the_normalized_capacity(solver):
    problem = cc.ChoquisticClassifier().problem(X, Y)
    mu, intercept = problem.capacity, problem.variables["intercept"]
    problem.constraints["first"] = mu[0] >= 0.5
    problem.constraints["redundant"] = cp.sum(mu.shapley()) == 1
    problem.constraints["gentle"] = problem.precision <= 4
    problem.constraints["no mu"] = intercept >= -1.5
    for solve in (lambda: problem.solve(solver).objective, problem.to_cvxpy().solve):
        objective = solve()
        assert (mu.value[0], mu[0].value, mu.value.total) == pytest.approx((0.5, 0.5, 1), abs=1e-5)
        assert intercept.value == pytest.approx(-1.5, abs=1e-5)
        logits = problem.precision.value * mu.value.integral(mu.scale(X)) + intercept.value
        assert_allclose(problem.prediction(X).value, logits, atol=1e-9)
    assert problem.bounds(mu[0]) == pytest.approx((0.5, 1), abs=1e-7)
    del problem.constraints["redundant"]
    assert problem.solve(solver).objective == pytest.approx(objective, rel=1e-6)
    problem.constraints["mixed"] = mu[0] <= intercept
    with pytest.raises(cc.NotConvexError, match="'mixed' mixes"):
        problem.solve(solver)


def test_a_clash_is_not_hidden_by_zero_precision(solver):
    constraints = {f"c{i}": lambda mu, i=i: mu.shapley(i) >= (0.7, 0.7, 0)[i] for i in range(3)}
    with pytest.raises(cc.InfeasibleError) as caught:
        cc.ChoquisticClassifier(constraints=constraints, solver=solver).fit(X, Y)
    assert caught.value.conflict == ["monotone", "c0", "c1"]


@pytest.mark.parametrize("extra", [[], [[0.5, 0.5]] * 2], ids=["complete", "quasi"])
def test_separation_warns(solver, extra):
    rows, labels = CORNERS + extra, [0, 0, 1, 1, 0, 1][: 4 + len(extra)]
    with pytest.warns(cc.FitWarning, match="separation"):
        model = cc.ChoquisticClassifier(alpha=0, solver=solver).fit(rows, labels)
    assert model.predict(CORNERS).tolist() == [0, 0, 1, 1]
    cc.ChoquisticClassifier(solver=solver).fit(rows, labels)  # a ridge cures it


def test_separation_warns_without_shortcuts():
    with pytest.warns(cc.FitWarning, match="separation"):
        cc.ChoquisticClassifier(alpha=0).problem(CORNERS, [0, 0, 1, 1]).solve(shortcuts=False)


@pytest.mark.parametrize("alpha", [0, 0.01])
def test_no_monotone_signal(solver, alpha):
    model = cc.ChoquisticClassifier(alpha=alpha, directions=1, solver=solver)
    with pytest.warns(cc.FitWarning, match="no monotone signal"):
        model.fit(CORNERS, [1, 1, 0, 0])
    assert_allclose(model.predict_proba(CORNERS), 0.5, atol=1e-6)
    assert model.precision_ == 0
    assert_allclose(model.capacity_.values(order="binary"), [0, 0.5, 0.5, 1])
    with pytest.warns(cc.FitWarning, match="no monotone signal"):
        model.set_params(constraints=[lambda mu: mu[0] >= 0.8]).fit(CORNERS, [1, 1, 1, 0])
    assert_allclose(model.predict_proba(CORNERS)[:, 1], 0.75, atol=1e-6)
    assert_allclose(model.capacity_.values(order="binary"), [0, 0.8, 0.5, 1], atol=1e-6)


def test_the_precision_stays_non_negative_without_monotonicity():
    model = cc.ChoquisticClassifier(directions=-1, constraints={"monotone": None})
    with pytest.warns(cc.FitWarning, match="no monotone signal"):
        model.fit(X, Y)
    assert_allclose(model.predict_proba(X)[:, 1], Y.mean(), atol=1e-6)


def test_rare_positives_are_calibrated(solver):
    rng = np.random.default_rng(0)
    rows = rng.random((5000, 3))
    y = rng.random(5000) < expit(-4.4 + 3 * rows.min(axis=1) + 0.5 * rows[:, 0])
    model = cc.ChoquisticClassifier(solver=solver).fit(rows, y)
    assert y.mean() == pytest.approx(0.04, abs=0.01)
    assert model.predict_proba(rows)[:, 1].mean() == pytest.approx(y.mean(), abs=1e-6)
    assert model.threshold_ > 1
    assert model.set_params(bounded_threshold=True).fit(rows, y).threshold_ == pytest.approx(1)
    assert "threshold" in model.report_.violations


def test_a_penalty_with_a_fixed_target_is_refused_by_name():
    with pytest.raises(cc.NotConvexError, match=r"'penalty'.*0.3 \* mu.total"):
        cc.ChoquisticClassifier(penalty=lambda mu: cp.square(mu[0] - 0.3)).fit(X, Y)
    model = cc.ChoquisticClassifier(penalty=lambda mu: 100 * cp.abs(mu[0] - 0.3 * mu.total))
    assert model.fit(X, Y).capacity_[0] == pytest.approx(0.3)


def test_class_weights_are_sample_weights():
    labels = np.where(Y & (X[:, 0] > 0.5), "yes", "no")
    ratio = np.mean(labels == "no") / np.mean(labels == "yes")
    for class_weight, weights in [
        ({"yes": 3}, np.where(labels == "yes", 3, 1)),
        ("balanced", np.where(labels == "yes", (1 + ratio) / 2, (1 + 1 / ratio) / 2)),
    ]:
        ours = cc.ChoquisticClassifier(class_weight=class_weight).fit(X, labels)
        theirs = cc.ChoquisticClassifier().fit(X, labels, weights)
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)


def test_probabilities_follow_the_slides_formula():
    model = cc.ChoquisticClassifier().fit(X, Y)
    utility = model.capacity_.integral(model.scaler_.transform(X))
    assert_allclose(
        model.predict_proba(X)[:, 1], expit(model.precision_ * (utility - model.threshold_))
    )


def test_bounds_heed_every_kind_of_constraint():
    problem = cc.ChoquisticClassifier(k=1, scaling=None).problem(X, Y)
    mu, (first, second) = problem.capacity, np.eye(4)[:2]
    problem.constraints["last"] = mu.shapley(3) >= 0.4
    assert problem.bounds(problem.precision) == pytest.approx((0, np.inf), abs=1e-7)
    problem.constraints["order"] = problem.prediction(second) >= problem.prediction(first) + 1
    problem.constraints["gentle"] = problem.precision <= 5
    assert problem.bounds(mu.shapley(0)) == pytest.approx((0, 0.2), abs=1e-7)

"""What keeps problems of many unknowns or rows small for the solver, whatever their model."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxchoquet as cc
from cvxchoquet._solving import subproblem
from cvxchoquet._solving.conic.steps import decoupled

RNG = np.random.default_rng(0)
X = RNG.normal(size=(500, 24))
Y = X[:, :5].min(axis=1) + X[:, 5] + 0.3 * RNG.normal(size=500)
STATEMENTS = {
    "one dense row": lambda mu: [mu.total == 1],
    "many sparse rows": lambda mu: [mu.moebius()[:70] >= 0, mu.total <= 1],
    "a cone": lambda mu: [cp.norm(mu.shapley()) <= 0.5],
}


@pytest.mark.parametrize("statement", STATEMENTS.values(), ids=STATEMENTS)
@pytest.mark.parametrize("loss", ["squared", cc.HuberLoss(0.5)], ids=["squared", "huber"])
def test_eliminating_free_columns_keeps_the_optimum_and_the_duals(statement, loss, monkeypatch):
    model, found = cc.ChoquetRegressor(loss=loss, constraints={"rule": statement}), []
    monkeypatch.setattr(
        subproblem, "decoupled", lambda *a: found.append(decoupled(*a)) or found[-1]
    )
    fast, masses = model.fit(X, Y).report_, model.capacity_.moebius()
    assert any(found)
    monkeypatch.setattr(subproblem, "decoupled", lambda *_: None)
    plain = model.fit(X, Y).report_
    assert fast.objective == pytest.approx(plain.objective, rel=1e-7)
    assert_allclose(masses, model.capacity_.moebius(), atol=1e-4)
    assert fast.duals["rule"][-1] == pytest.approx(plain.duals["rule"][-1], rel=1e-3)


WEIGHTS = RNG.random(500) / 250


@pytest.mark.parametrize(
    "mean",
    [
        cp.mean,
        lambda p: WEIGHTS @ p,
        lambda p: -(Y - p) @ WEIGHTS,
        lambda p: cp.sum(cp.multiply(WEIGHTS, 2 * p / 3)),
        lambda p: cp.mean(p[:250]),
    ],
)
def test_sums_of_predictions_mean_what_they_say(mean):
    problem = cc.ChoquetRegressor().problem(X, Y)
    rule = mean(problem.prediction(X)) >= 2
    problem.constraints["rule"] = rule
    report = problem.solve()
    plain = cp.Problem(cp.Minimize(sum(problem.objective.values())), [rule])
    assert report.objective == pytest.approx(plain.solve(cp.CLARABEL), rel=1e-6)
    assert report.duals["rule"] == pytest.approx(rule.dual_value, rel=1e-4)


def test_a_mean_may_span_more_rows_than_a_solver_could_get():
    rows = np.random.default_rng(1).normal(size=(110_000, 24))
    problem = cc.ChoquetRegressor().problem(X, Y)
    problem.constraints["mean"] = cp.mean(problem.prediction(rows)) == 1
    problem.solve()
    assert problem.to_estimator().predict(rows).mean() == pytest.approx(1)

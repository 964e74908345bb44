"""Duals against finite differences of the optimal objective, and against plain CVXPY."""

import operator
import pickle

import cvxpy as cp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier

import cvxchoquet as cc

X, Y, LABELS = reference.sample(150)
COUNTS = np.random.default_rng(0).poisson(np.exp(3 * Y))
WEIGHTS = np.random.default_rng(1).integers(0, 4, Y.size) * 50.0
# Each relation, the side to which its bound goes to bind, and the dual over the slope.
RELATIONS = {">=": (operator.ge, 1, 1), "<=": (operator.le, -1, -1), "==": (operator.eq, 1, -1)}
MODELS = {
    "ridge": (cc.ChoquetRegressor(), Y, None),
    "ridge, levels, weights": (cc.ChoquetRegressor(levels=3), Y, WEIGHTS),
    "ridge, large units": (cc.ChoquetRegressor(levels=2), 1e6 * Y, None),
    "ridge, small units": (cc.ChoquetRegressor(constraints=[cc.monotone]), 1e-4 * Y, None),
    "huber": (cc.ChoquetRegressor(loss=cc.HuberLoss(3e3)), 1e5 * Y, None),
    "poisson": (cc.ChoquetRegressor(loss="poisson", levels=2), 1000 * COUNTS, WEIGHTS),
    "fuzzy": (cc.FuzzyMeasureRegressor(k=None), Y, WEIGHTS),
    "classifier": (cc.ChoquisticClassifier(), LABELS, None),
    "classifier, levels, weights": (cc.ChoquisticClassifier(levels=2, alpha=10), LABELS, WEIGHTS),
}
QUANTITIES = {
    "shapley": lambda problem: problem.capacity.shapley(0),
    "prediction": lambda problem: problem.prediction(X[3]),
}


def dual_and_slope(problem, rule, bound, step, **options):
    def report(value):
        problem.constraints["rule"] = rule(value)
        return problem.solve(**options)

    below, above = (report(bound + shift).objective for shift in (-step, step))
    return report(bound).duals["rule"], (above - below) / (2 * step)


@pytest.mark.parametrize("relation", RELATIONS)
@pytest.mark.parametrize("quantity", QUANTITIES)
@pytest.mark.parametrize("name", MODELS)
def test_duals_are_slopes_of_the_optimum(name, quantity, relation, solver):
    (model, y, weights), (compare, side, sign) = MODELS[name], RELATIONS[relation]
    problem = model.problem(X, y, weights)
    problem.solve()
    expression = QUANTITIES[quantity](problem)
    free = float(expression.value)
    size = 0.5 if is_classifier(model) and quantity == "prediction" else 0.1 * abs(free)
    dual, slope = dual_and_slope(
        problem, lambda t: compare(expression, t), free + side * size, 1e-3 * size, solver=solver
    )
    assert isinstance(dual, float)
    assert abs(slope) > 0
    assert dual == pytest.approx(sign * slope, rel=1e-3)


@pytest.mark.parametrize("shortcuts", [True, False])
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (cc.FuzzyMeasureRegressor(loss="absolute", alpha=5), Y),
        (cc.ChoquetRegressor(loss=cc.QuantileLoss(0.8)), 1e5 * Y),
        (cc.ChoquetRegressor(loss="poisson", penalty=cc.lasso), COUNTS),
        (cc.ChoquisticClassifier(k=3), LABELS),
    ],
)
def test_on_the_other_routes(model, y, shortcuts):
    problem = model.problem(X, y)
    problem.solve()
    share = problem.capacity.shapley(0)
    bound = 1.5 * float(share.value)
    dual, slope = dual_and_slope(
        problem, lambda t: share >= t, bound, 1e-4 * bound, shortcuts=shortcuts
    )
    assert dual == pytest.approx(slope, rel=5e-3)


def test_with_generated_monotonicity_rows():
    rows, y, _ = reference.sample(100, d=10)
    problem = cc.FuzzyMeasureRegressor(k=3, alpha=0.1).problem(rows, y)
    dual, slope = dual_and_slope(problem, lambda t: problem.capacity.shapley(5) >= t, 0.3, 1e-4)
    assert dual == pytest.approx(slope, rel=1e-3)


@pytest.mark.parametrize("levels", [1, 2])
@pytest.mark.parametrize(
    ("rule", "bound", "sign"),
    [
        (lambda mu, t: cp.norm(mu.shapley() - 0.25) <= t, 0.02, -1),
        (lambda mu, t: mu.entropy() >= t, 0.97, 1),
        (lambda mu, t: mu.integral(np.array([0.9, 0.2, 0.4, 0.1])) >= t, 0.6, 1),
    ],
)
def test_curved_and_integrating_rules_on_the_normalized_capacity(rule, bound, sign, levels):
    problem = cc.ChoquisticClassifier(levels=levels, alpha=0.1).problem(X, LABELS)
    dual, slope = dual_and_slope(problem, lambda t: rule(problem.capacity, t), bound, 1e-4)
    assert dual > 0
    assert dual == pytest.approx(sign * slope, rel=2e-3)


@pytest.mark.parametrize("weight", [1e6, 1e10])
def test_beside_a_dominant_penalty(weight):
    """One rule works against the lasso, and the other against the far smaller loss."""
    problem = cc.ChoquetRegressor(penalty=cc.lasso, penalty_weight=weight).problem(X, Y)
    mu = problem.capacity
    problem.constraints["single"] = mu[3] >= 0.2
    alone = problem.solve().duals["single"]
    additive = cc.ChoquetRegressor(k=1, constraints={"single": lambda mu: mu[3] >= 0.2})
    assert alone == pytest.approx(additive.fit(X, Y).report_.duals["single"], rel=1e-5)
    dual, slope = dual_and_slope(problem, lambda t: mu.moebius(0, 1) >= t, 0.05, 1e-2)
    assert dual == pytest.approx(slope, rel=1e-4)


@pytest.mark.parametrize("weight", [1e9, 1e12])
def test_beside_a_dominant_square(weight):
    problem = cc.ChoquetRegressor(constraints={"rule": lambda mu: mu.shapley(3) >= 0.2}).problem(
        X, Y
    )
    problem.objective["square"] = weight * cp.square(problem.capacity.interaction(1, 2))
    soft = problem.solve().duals["rule"]
    del problem.objective["square"]
    problem.constraints["hard"] = problem.capacity.interaction(1, 2) == 0
    assert soft == pytest.approx(problem.solve().duals["rule"], rel=1e-4)


def test_shapes_and_signs_are_cvxpys(solver):
    mu, extra = cc.CapacityVariable(4, k=2), cp.Variable((2, 3))
    twice = mu[3] <= 0.05
    problem = cc.Problem(
        {"loss": cc.squared_error(mu, X, Y), "extra": cp.sum_squares(extra)},
        {
            "vector": mu.shapley() >= 0.24,
            "matrix": extra >= np.arange(6).reshape(2, 3) - 1.5,
            "list": [mu.total == 1, (c for c in [mu[0] <= 5, mu.moebius(1, 2) <= 0.1])],
            "one": [twice],
            "again": twice,
        },
    )
    duals = problem.solve(solver).duals
    problem.to_cvxpy().solve("CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12)
    assert list(duals) == list(problem.constraints)
    for name, written in problem.constraints.items():
        is_list = isinstance(written, list)
        assert isinstance(duals[name], list) == is_list
        pairs = zip(duals[name], written, strict=True) if is_list else [(duals[name], written)]
        for dual, constraint in pairs:
            assert np.shape(dual) == constraint.shape
            if constraint is not twice:
                assert_allclose(dual, constraint.dual_value, atol=1e-6)
    assert duals["list"][1] == pytest.approx(0, abs=1e-12)
    assert duals["one"] == [duals["again"]]


def test_cones_have_the_duals_of_their_arguments():
    x = cp.Variable(2)
    cone = cp.SOC(cp.Constant(1.0), x)
    [bound, vector] = cc.Problem({"goal": 3 * x[0] + 4 * x[1]}, {"c": cone}).solve().duals["c"]
    assert_allclose(bound, 5, rtol=1e-6)
    assert_allclose(np.ravel(vector), [3, 4], rtol=1e-6)


@pytest.mark.parametrize("other", ["SCS", "HIGHS"])
def test_on_other_solvers(other):
    problem = cc.FuzzyMeasureRegressor(loss="absolute").problem(X, Y)
    problem.constraints["rule"] = problem.capacity.shapley(0) >= 0.5
    expected = problem.solve().duals
    assert problem.solve(other).duals == pytest.approx(expected, rel=1e-4)


def test_a_slack_rule_is_free_whatever_the_tie_break_pays():
    mu = cc.CapacityVariable(3)
    rules = {"normalized": mu.total == 1, "rule": mu[0] >= 0.8}
    loss = cc.squared_error(mu, [[0.0, 1.0, 0.0]], [0.2])
    report = cc.Problem({"loss": loss}, rules, tiebreak=cc.ridge(mu)).solve()
    assert mu.value[0] == pytest.approx(0.8)
    assert report.duals["rule"] == 0


def test_monotonicity_and_integer_problems_have_none():
    mu, chosen = cc.CapacityVariable(4, k=1), cp.Variable(4, boolean=True)
    rules = {"monotone": cc.monotone(mu), "mixed": [*cc.monotone(mu), mu.total == 1]}
    problem = cc.Problem({"loss": cc.absolute_error(mu, X, Y)}, rules)
    duals = problem.solve().duals
    assert list(duals) == ["mixed"]
    assert duals["mixed"][0] is None
    problem.constraints["two"] = [mu.moebius() <= chosen, cp.sum(chosen) <= 2]
    assert problem.solve("HIGHS").duals == {}


def test_reports_with_arrays_compare_and_pickle():
    model = cc.ChoquisticClassifier(constraints={"fair": lambda mu: mu.shapley() >= 0.22})
    report = model.fit(X, LABELS).report_
    assert report.duals["fair"].shape == (4,)
    assert pickle.loads(pickle.dumps(report)) == report
    assert report != clone(model).set_params(alpha=1).fit(X, LABELS).report_

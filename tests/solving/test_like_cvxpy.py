"""Whatever plain CVXPY takes, `Problem` takes; and the way there and back."""

import cvxpy as cp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import cvxchoquet as cc

X, Y, LABELS = reference.sample(80)
TARGET = np.random.default_rng(0).normal(size=(3, 3))
NONE = np.zeros(4, dtype=bool)


def knapsack():
    weights = np.random.default_rng(0).integers(1000, 10000, 14).astype(float)
    z = cp.Variable(14, boolean=True)
    choices = np.arange(2**14)[:, None] >> np.arange(14) & 1
    best = (choices @ (weights + 1e5))[choices @ weights <= weights.sum() // 2].max()
    rules = {"weight": weights @ z <= weights.sum() // 2}
    return cc.Problem({"value": -(weights + 1e5) @ z}, rules), -best


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("HIGHS", {}),
        ("HIGHS", {"time_limit": 60}),
        ("HIGHS", {"highs_options": {"mip_rel_gap": 0.0, "time_limit": 60}}),
        ("SCIPY", {}),
        ("SCIPY", {"time_limit": 60}),
        ("SCIPY", {"scipy_options": {"time_limit": 60}}),
    ],
)
def test_booleans_need_no_bounds_and_options_join_ours(name, options):
    problem, best = knapsack()
    assert problem.solve(name, **options).objective == pytest.approx(best, abs=0.5)


def test_some_entries_as_booleans():
    x = cp.Variable(3, boolean=[(0,), (2,)])
    problem = cc.Problem({"value": -cp.sum(x)}, {"cap": x[1] <= 2.5})
    assert problem.solve("HIGHS").objective == pytest.approx(-4.5)


def test_ranges_and_tiebreaks_over_booleans():
    mu, z = cc.CapacityVariable(2, 1), cp.Variable(2, boolean=True)
    rules = {"set": cp.FiniteSet(mu.shapley(0), [0.6, 0.8]), "sum": mu.total == 1}
    assert cc.Problem({}, rules).bounds(mu.shapley(0), "HIGHS") == pytest.approx((0.6, 0.8))
    assert_allclose(cc.Problem().bounds(z, "HIGHS"), [[0, 0], [1, 1]], atol=1e-9)
    cc.Problem({"value": -cp.sum(z)}, {"sum": mu.total == cp.sum(z)}, cc.ridge(mu)).solve("HIGHS")
    assert_allclose(mu.value.moebius(), [1, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SCIPY", {"time_limit": 1e-9}),
        ("SCIPY", {"scipy_options": {"maxiter": 1}}),
        ("HIGHS", {"highs_options": {"simplex_iteration_limit": 1}}),
        ("HIGHS", {"time_limit": 1e-9}),
        ("SCS", {"max_iters": 2}),
        ("OSQP", {"time_limit": 1e-9}),
        ("CLARABEL", {"time_limit": 1e-9}),
    ],
)
def test_a_limit_that_is_reached_is_an_error(name, options):
    model = cc.FuzzyMeasureRegressor(loss="absolute", solver=name, solver_options=options)
    with pytest.raises(cc.SolverFailedError, match="Raise the limit"):
        model.fit(X, Y)


@pytest.mark.parametrize(
    ("name", "option"),
    [("OSQP", "time_limit"), ("SCS", "time_limit_secs"), ("CLARABEL", "time_limit")],
)
def test_a_limit_that_is_not_reached_changes_nothing(name, option):
    """OSQP reaches the package's own limit here, and Clarabel finishes."""
    model = cc.FuzzyMeasureRegressor(loss="absolute", solver=name)
    expected = model.fit(X, Y).predict(X)
    model.set_params(solver_options={option: 3600})
    assert_allclose(model.fit(X, Y).predict(X), expected, atol=1e-9)


@pytest.mark.parametrize(
    "attributes",
    [
        {"symmetric": True, "nonneg": True},
        {"symmetric": True, "bounds": [-0.3, 0.4]},
        {"PSD": True, "nonneg": True},
        {"NSD": True, "nonpos": True},
        {"nonneg": True, "bounds": [np.full((3, 3), -1.0), np.full((3, 3), 0.5)]},
        {"integer": True, "nonneg": True},
        {"integer": True, "symmetric": True},
    ],
    ids=" ".join,
)
def test_a_variable_with_several_attributes(attributes):
    try:
        matrix = cp.Variable((3, 3), **attributes)
    except ValueError:
        pytest.skip("this version of CVXPY takes one such attribute")
    mu, name = cc.CapacityVariable(4, 2), "HIGHS" if "integer" in attributes else "CLARABEL"
    loss = cc.absolute_error(mu, X, Y, offset=matrix[0, 0])
    terms = {"distance": cp.sum(cp.abs(matrix - 2 * TARGET)), "loss": loss}
    problem = cc.Problem(terms, {"monotone": cc.monotone(mu)}, cc.ridge(mu))
    expected = problem.to_cvxpy().solve(name)
    assert problem.solve(name).objective == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    "rule",
    [
        lambda mu: mu.shapley()[NONE] >= 0.1,
        lambda mu: mu.moebius()[:0] == 0,
        lambda mu: cp.abs(mu.shapley()[NONE]) <= 0.1,
        lambda mu: cp.sum(mu.shapley()[NONE]) <= 0.1,
        lambda mu: [],
    ],
)
@pytest.mark.parametrize("kind", [cc.FuzzyMeasureRegressor, cc.ChoquisticClassifier])
def test_a_constraint_on_an_empty_selection(kind, rule):
    problem = kind(constraints={"rule": rule}).problem(X, LABELS)
    assert problem.solve().violations["rule"] == 0
    expected = kind().problem(X, LABELS)
    expected.solve()
    assert_allclose(problem.capacity.value.moebius(), expected.capacity.value.moebius(), atol=1e-6)
    assert problem.bounds(problem.capacity.shapley(0)) == pytest.approx((0, 1), abs=1e-7)


@pytest.mark.parametrize("has_parameter", [False, True])
def test_a_broadcast_offset(has_parameter):
    mu, offset = cc.CapacityVariable(4, 2), cp.broadcast_to(cp.Variable(), Y.shape)
    offset = offset + cp.Parameter(value=0.5) if has_parameter else offset
    problem = cc.Problem({"loss": cc.squared_error(mu, X, Y, offset=offset)}, {"r": offset <= 9})
    design = np.c_[reference.minima(X, 2), np.ones(len(Y))]
    assert problem.solve().objective == pytest.approx(np.linalg.lstsq(design, Y)[1][0], rel=1e-6)


@pytest.mark.parametrize("kind", [cc.FuzzyMeasureRegressor, cc.ChoquetRegressor])
def test_a_linear_program_is_exported_as_one(kind):
    model = kind(loss="absolute", alpha=0, penalty=cc.group_lasso, penalty_weight=0)
    found = model.problem(X, Y).to_cvxpy().solve("SCIPY")
    assert found == pytest.approx(model.fit(X, Y).report_.objective, rel=1e-6)


def test_a_parameter_at_zero_stays_in_the_export():
    x, weight = cp.Variable(), cp.Parameter(nonneg=True, value=0)
    whole = cc.Problem({"near": cp.square(x - 2) + weight * cp.square(x)}).to_cvxpy()
    weight.value = 1
    assert whole.solve("CLARABEL") == pytest.approx(2)


MODELS = {
    "measure": (cc.FuzzyMeasureRegressor(constraints=[lambda mu: mu.shapley(0) >= 0.4]), Y),
    "levels": (cc.ChoquetRegressor(levels=2, bias="max", penalty=cc.lasso), Y),
    "classifier": (cc.ChoquisticClassifier(constraints=[lambda mu: mu.entropy() >= 0.9]), LABELS),
    "additive": (cc.ChoquetGAMRegressor(monotone={0: 1}), Y),
}


@pytest.mark.parametrize("other", ["CLARABEL", "SCS"])
@pytest.mark.parametrize("name", MODELS)
def test_a_solution_from_plain_cvxpy_becomes_a_model(name, other, tmp_path):
    model, y = MODELS[name]
    problem = model.problem(X, y)
    problem.to_cvxpy().solve(other)
    cc.save(found := problem.to_estimator(), tmp_path / "model.json")
    expected = model.fit(X, y)
    assert found.report_.solver == other
    assert found.report_.gap <= 1e-6
    assert found.report_.objective == pytest.approx(expected.report_.objective, rel=1e-6)
    assert_allclose(cc.load(tmp_path / "model.json").predict(X), expected.predict(X), atol=1e-3)


def test_the_users_choice_among_optima_is_kept():
    problem = cc.FuzzyMeasureRegressor(k=1).problem(X[:, [0, 0, 1]], X[:, :2].mean(axis=1))
    whole = problem.to_cvxpy()
    cp.Problem(whole.objective, [*whole.constraints, problem.capacity[0] == 0.4]).solve("CLARABEL")
    assert_allclose(problem.to_estimator().capacity_.shapley(), [0.4, 0.1, 0.5], atol=1e-5)


def test_values_that_are_no_optimum_are_refused():
    problem = cc.FuzzyMeasureRegressor().problem(X, Y)
    whole, capacity = problem.to_cvxpy(), problem.variables["capacity"]
    with pytest.raises(ValueError, match="not solved"):
        problem.to_estimator()
    for rules, fault in [
        ([*whole.constraints, problem.capacity[0] == 0.9], "have a gap"),
        ([problem.capacity.total == 2], "break a constraint"),
    ]:
        cp.Problem(whole.objective, rules).solve("CLARABEL")
        values = capacity.value.copy()
        with pytest.raises(ValueError, match=fault):
            problem.to_estimator()
        assert_allclose(capacity.value, values)
    whole.solve("CLARABEL")
    problem.constraints["late"] = problem.capacity[0] >= 0.9
    with pytest.raises(ValueError, match="not solved"):
        problem.to_estimator()

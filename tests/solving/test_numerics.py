import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest
import reference
import sweep
from numpy.testing import assert_allclose

import cvxchoquet as cc
from cvxchoquet._cvxpy.conic_form import Point
from cvxchoquet._solving.conic import drivers
from cvxchoquet._solving.conic.drivers import Result

X, Y, LABELS = reference.sample()
NEW = np.random.default_rng(1).random((50, 4))
MODELS = {
    "fuzzy": lambda **kw: cc.FuzzyMeasureRegressor(**kw),
    "full fuzzy": lambda **kw: cc.FuzzyMeasureRegressor(k=None, **kw),
    "ridge": lambda **kw: cc.ChoquetRegressor(**kw),
    "monotone": lambda **kw: cc.ChoquetRegressor(constraints=[cc.monotone], **kw),
    "raw": lambda **kw: cc.ChoquetRegressor(alpha=0, scaling=None, **kw),
    "raw chain": lambda **kw: cc.ChoquetRegressor(alpha=0, scaling=None, bias="chain", **kw),
}


@pytest.mark.parametrize(("factor", "shift"), [(1e-6, 0), (1e6, 0), (1, 1e6)])
@pytest.mark.parametrize("name", MODELS)
def test_units_do_not_matter(name, factor, shift, solver):
    expected = MODELS[name]().fit(X, Y).predict(NEW)
    model = MODELS[name](solver=solver).fit(X * factor + shift, Y * factor + shift)
    assert_allclose((model.predict(NEW * factor + shift) - shift) / factor, expected, atol=1e-5)
    if "monotone" in str(model.report_.violations):
        assert reference.lowest_gain(model.capacity_) >= -1e-12


@pytest.mark.parametrize(("factor", "shift"), [(1e-6, 0), (1e6, 0), (1, 1e6)])
def test_units_do_not_matter_to_the_classifier(factor, shift, solver):
    model = cc.ChoquisticClassifier(alpha=0, scaling=None, constraints=[lambda mu: mu[0] >= 0.4])
    expected = model.fit(X, LABELS).predict_proba(NEW)
    model.set_params(solver=solver).fit(X * factor + shift, LABELS)
    assert_allclose(model.predict_proba(NEW * factor + shift), expected, atol=1e-5)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
@pytest.mark.filterwarnings("ignore:No fuzzy measure reaches")
def test_inputs_and_targets_in_different_units(factor, solver):
    model = cc.FuzzyMeasureRegressor(solver=solver).fit(X * factor, Y)
    theirs, size = reference.Textbook(4, 2), max(factor, 1)
    residuals = theirs.integral(X) * (factor / size) - Y / size
    best = reference.minimum(cp.sum_squares(residuals), [theirs.monotone, theirs.total == 1])
    assert model.report_.objective / size**2 == pytest.approx(best, rel=1e-7)


def test_one_feature_in_far_smaller_units(solver):
    units = np.array([1e-7, 1, 1, 1])
    model = cc.ChoquetRegressor(
        k=1, alpha=0, scaling=None, constraints=[cc.monotone], solver=solver
    )
    expected = model.fit(X, Y).predict(NEW)
    assert_allclose(model.fit(X * units, Y).predict(NEW * units), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:Monotonicity holds")
@pytest.mark.parametrize("k", [2, None])
@pytest.mark.filterwarnings("ignore:No fuzzy measure reaches")
def test_raw_airfoil(table, k, solver):
    X, y = table("regression/airfoil")
    design = np.column_stack([reference.minima(X, k), np.ones(len(y))])
    design /= np.linalg.norm(design, axis=0)
    best = np.sum((design @ np.linalg.lstsq(design, y, rcond=1e-12)[0] - y) ** 2)
    model = cc.ChoquetRegressor(k=k, alpha=0, scaling=None, solver=solver).fit(X, y)
    assert model.report_.objective == pytest.approx(best, rel=1e-7)
    theirs = reference.Textbook(5, k)
    loss = cp.sum_squares((theirs.integral(X) - y) / 100)
    best = 100**2 * reference.minimum(loss, [theirs.monotone, theirs.total == 1])
    fuzzy = cc.FuzzyMeasureRegressor(k=k, solver=solver).fit(X, y)
    assert fuzzy.report_.objective == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("shape", ["few rows", "constant", "duplicate", "ties"])
@pytest.mark.parametrize("name", MODELS)
def test_degenerate_data_give_one_answer_on_both_solvers(name, shape):
    rows, y = {
        "few rows": (X[:5], Y[:5]),
        "constant": (np.column_stack([X[:, :3], np.full(200, 0.1)]), Y),
        "duplicate": (X[:, [0, 1, 2, 0]], Y),
        "ties": (np.round(X), Y),
    }[shape]
    first, second = (MODELS[name](solver=s).fit(rows, y).predict(NEW) for s in ("CLARABEL", "OSQP"))
    assert_allclose(first, second, atol=1e-5)


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("bias", ["single", "max", "chain"])
def test_a_shift_of_y_shifts_every_prediction(bias, alpha, solver):
    model = cc.ChoquetRegressor(k=None, alpha=alpha, bias=bias, solver=solver)
    before = model.fit(X[:8], Y[:8]).predict(NEW)  # most of NEW's sort orders are unseen
    assert_allclose(model.fit(X[:8], Y[:8] + 1000).predict(NEW), before + 1000, atol=1e-6, rtol=0)


def test_open_biases_take_the_smallest_deviations():
    rows = X[X.argmax(axis=1) < 3]
    model = cc.ChoquetRegressor(bias="max", scaling=None).fit(rows, rows.argmax(axis=1))
    assert model.bias_[3] == pytest.approx(0, abs=1e-8)
    assert model.bias_.sum() == pytest.approx(0, abs=1e-8)


def test_a_false_proof_of_no_minimum_is_not_believed(monkeypatch):
    """Only rare rounding draws one from Clarabel, so its first settings are made to give it."""
    model = cc.ChoquetRegressor(bias="max", scaling=None)
    expected, solve = model.fit(X, Y).predict(NEW), drivers.solve_with_clarabel

    def unstable(program, call):
        if "static_regularization_constant" in call.settings:
            return solve(program, call)
        ray = Point(np.ones(program.c.size), np.zeros(program.b.size))
        return Result(cp.UNBOUNDED, "DualInfeasible", ray)

    monkeypatch.setattr(drivers, "solve_with_clarabel", unstable)
    assert_allclose(model.fit(X, Y).predict(NEW), expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(400))
def test_the_sweep(seed):
    _, outcome, _ = sweep.check("units", seed)
    assert outcome in ("right", "right; There is no monotone signal")


def test_pairwise_models_work_past_64_criteria():
    rows = np.random.default_rng(0).random((300, 66))
    model = cc.FuzzyMeasureRegressor(alpha=0.01).fit(rows, rows[:, 64:].min(axis=1))
    assert model.capacity_.moebius(64, 65) > 0.9


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_size_limits_are_met_before_allocating():
    script = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (6 * 2**30, 6 * 2**30))
import numpy as np, pytest, cvxchoquet as cc
for d, k in [(25, None), (70, None), (60, 5), (25, 3)]:
    for model in (cc.FuzzyMeasureRegressor, cc.ChoquisticClassifier):
        with pytest.raises(cc.TooLargeError, match="k=2 fits"):
            model(k=k).fit(np.random.rand(50, d), np.arange(50) % 2)
for call in [
    lambda: cc.CapacityVariable(60, k=5),
    lambda: cc.Capacity.random(70),
    lambda: cc.Capacity.owa(np.ones(40)).values(order="binary"),
    lambda: cc.ridge_matrix(30, order="binary"),
    lambda: cc.monotonicity_matrix(70, order="binary"),
    lambda: cc.ChoquetRegressor(bias="chain").fit(np.random.rand(50, 30), np.arange(50)),
    lambda: model(k=3).problem(np.eye(20), np.arange(20) % 2).solve(shortcuts=False),
]:
    with pytest.raises(cc.TooLargeError):
        call()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(("units", "weight"), [(1e-6, 1), (1, 1e7), (1, 1e12)])
def test_a_heavy_penalty_does_not_drown_the_loss(units, weight, solver):
    for model, y in [(cc.FuzzyMeasureRegressor, Y * units), (cc.ChoquisticClassifier, LABELS)]:
        expected = model(k=1).fit(X * units, y).capacity_.shapley()
        heavy = model(
            penalty=cc.lasso, penalty_weight=max(weight, 1e3 * (y is LABELS)), solver=solver
        )
        assert_allclose(heavy.fit(X * units, y).capacity_.shapley(), expected, atol=1e-5)


@pytest.mark.parametrize("penalty", [cp.abs, cp.square])
def test_a_heavy_penalty_that_cannot_reach_zero(penalty, solver):
    bound = [lambda mu: mu[0] >= 0.2]
    expected = cc.FuzzyMeasureRegressor(constraints=[lambda mu: mu[0] == 0.2]).fit(X, Y).capacity_
    model = cc.FuzzyMeasureRegressor(
        constraints=bound, penalty=lambda mu: penalty(mu[0]), solver=solver
    )
    found = model.set_params(penalty_weight=1e12).fit(X, Y).capacity_
    assert_allclose(found.moebius(), expected.moebius(), atol=1e-5)

"""Every faster route reaches the optimum of the problem as declared."""

import os
import signal
import threading
import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import cvxchoquet as cc


def assert_routes_agree(problem, solver):
    fast = problem.solve(solver).objective
    assert fast == pytest.approx(problem.solve(shortcuts=False).objective, rel=1e-6)
    assert fast == pytest.approx(problem.to_cvxpy().solve(solver="CLARABEL"), rel=1e-6)


@pytest.mark.parametrize(("d", "k"), [(4, 1), (5, 2), (8, 3), (5, None)])
@pytest.mark.parametrize(
    "model", [cc.ChoquetRegressor, cc.FuzzyMeasureRegressor, cc.ChoquisticClassifier]
)
def test_with_constraints_l1_weights_and_parameters(model, d, k, solver):
    X, y, labels = reference.sample(150, d, noise=0.2)
    problem = model(k=k).problem(
        X, labels if model is cc.ChoquisticClassifier else y, 1 + np.arange(150) % 3
    )
    mu, weight, floor = problem.capacity, cp.Parameter(nonneg=True), cp.Parameter()
    problem.constraints.update(monotone=cc.monotone(mu), first=mu.shapley(0) >= floor)
    problem.objective.update(l1=weight * cc.lasso(mu), more=weight * cc.ridge(mu) / 2)
    for weight.value, floor.value in [(0.01, 0.1), (0.5, 0.6)]:
        assert_routes_agree(problem, solver)
        assert mu.value.shapley(0) >= floor.value - 1e-6


def test_hand_built_problems_with_covariates_and_two_losses(solver):
    X, y, labels = reference.sample()
    Z = np.random.default_rng(1).normal(size=(200, 2))
    mu, slopes, shift = (
        cc.CapacityVariable(4, k=2),
        cp.Variable(2, nonneg=True),
        cp.Parameter(value=0.2),
    )
    problem = cc.Problem(
        {
            "fit": 3 * cc.squared_error(mu, X, y - Z[:, 0], offset=Z @ slopes + shift)
            + cc.ridge(mu),
            "labels": cc.logistic_loss(mu, X[:90], labels[:90], offset=cp.Variable()),
            "robust": cc.absolute_error(mu, X[:20], y[:20]),
        },
        {"monotone": cc.monotone(mu)},
    )
    for shift.value in (0.2, -1):
        assert_routes_agree(problem, solver)
    assert slopes.value[0] == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("d", [3, 6])
@pytest.mark.filterwarnings("ignore:Monotonicity holds")
def test_compact_pairwise_monotonicity_equals_all_edges(d, solver):
    X, _, _ = reference.sample(d=d)
    y = X.max(axis=1) + X[:, 0] - X[:, 1]
    theirs = reference.Textbook(d, 2)
    best = reference.minimum(
        cp.sum_squares(theirs.integral(X) - y), [theirs.monotone, theirs.total == 1]
    )
    model = cc.FuzzyMeasureRegressor(solver=solver).fit(X, y)
    assert model.report_.objective == pytest.approx(best, rel=1e-7)
    assert model.capacity_.moebius().min() < -0.01


def test_rounds_end_with_every_row_checked(capsys):
    X, y, _ = reference.sample(400, d=9, noise=0.3)
    model = cc.FuzzyMeasureRegressor(k=3, verbose=True).fit(X, y)
    theirs = reference.Textbook(9, 3)
    best = reference.minimum(
        cp.sum_squares(theirs.integral(X) - y), [theirs.monotone, theirs.total == 1]
    )
    assert "monotonicity rows" in capsys.readouterr().out
    assert model.report_.objective == pytest.approx(best, rel=1e-7)
    assert reference.lowest_gain(model.capacity_) >= -1e-12


def test_rounds_survive_an_unbounded_partial_problem():
    mu = cc.CapacityVariable(8, k=3)
    direction = np.random.default_rng(0).normal(size=len(mu.subsets))
    problem = cc.Problem(
        {"goal": direction @ mu.moebius()}, {"all": [*cc.monotone(mu), mu.total == 1]}
    )
    assert_routes_agree(problem, "CLARABEL")
    del problem.constraints["all"][-1]
    with pytest.raises(cc.UnboundedError):
        problem.solve()


def test_many_rows_need_little_memory_and_stay_exact():
    X, y, labels = reference.sample(200_000, d=10)
    for model, target in [
        (cc.FuzzyMeasureRegressor(), y),
        (cc.ChoquisticClassifier(scaling=None), labels),
    ]:
        tracemalloc.start()
        model.fit(X, target).predict(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 3 * X.nbytes
    free = cc.ChoquisticClassifier(k=1, alpha=0, scaling=None, constraints={"monotone": None})
    theirs = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-10).fit(X, labels)
    assert_allclose(
        free.fit(X, labels).decision_function(X), theirs.decision_function(X), atol=1e-5
    )


def test_only_verbose_fits_print(solver, capfd):
    X, y, labels = reference.sample()
    cc.ChoquetRegressor(solver=solver).fit(X, y)
    cc.ChoquisticClassifier(k=1, solver=solver).fit(X, labels)
    assert capfd.readouterr() == ("", "")
    cc.ChoquisticClassifier(solver=solver, verbose=True).fit(X, labels)
    assert "step 2" in capfd.readouterr().out


@pytest.mark.skipif(os.name == "nt", reason="signals cannot be sent to oneself on Windows")
def test_ctrl_c_stops_cleanly(solver):
    X, y, _ = reference.sample(3000, d=12)
    model = cc.FuzzyMeasureRegressor(k=None, solver=solver).fit(X[:, :3], y)
    timer = threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)
    assert not hasattr(model, "capacity_")
    assert model.fit(X[:, :3], y).report_.status == "optimal"


@pytest.mark.skipif(not hasattr(signal, "SIGALRM"), reason="needs alarms")
@pytest.mark.parametrize("error", [TimeoutError, ValueError])
def test_a_timeout_stops_cleanly(error, solver):
    def time_is_up(*_):
        raise error("time is up")

    X, y, _ = reference.sample(3000, d=12)
    model, before = (
        cc.FuzzyMeasureRegressor(k=None, solver=solver),
        signal.signal(signal.SIGALRM, time_is_up),
    )
    try:
        signal.alarm(1)
        with pytest.raises(error, match=r"^time is up$"):
            model.fit(X, y)
        assert signal.getsignal(signal.SIGALRM) is time_is_up
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)
    assert not hasattr(model, "capacity_")


def test_a_timeout_during_the_compilation_is_not_lost(monkeypatch):
    def time_is_up(*_):
        raise ValueError("time is up")

    def interrupted(*args, **options):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGTERM)

    problem = cc.Problem({"distance": cp.abs(cp.Variable() - 3)})
    monkeypatch.setattr(cp.Problem, "get_problem_data", interrupted)
    before = signal.signal(signal.SIGTERM, time_is_up)
    try:
        with pytest.raises(ValueError, match=r"^time is up$"):
            problem.solve(canon_backend="SCIPY")  # an option, so that no kept compilation serves
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize(
    "offset",
    [
        lambda: cp.cumsum(cp.Variable(40, nonneg=True)),
        lambda: cp.Parameter(value=0.0) * cp.Variable(),
        lambda: cp.Variable(pos=True) + cp.Variable(),
    ],
    ids=["trend", "zero", "two intercepts"],
)
def test_unusual_offsets(offset, solver):
    X, y, _ = reference.sample(40)
    mu = cc.CapacityVariable(4, k=2)
    loss = cc.squared_error(mu, X, y, offset=offset())
    assert_routes_agree(
        cc.Problem({"loss": loss}, {"all": [*cc.monotone(mu), mu.total == 1]}), solver
    )

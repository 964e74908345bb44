"""Whatever is too large is refused before it is allocated."""

import itertools
import json
import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
import reference
from sklearn.model_selection import LeavePOut

import cvxchoquet as cc
from cvxchoquet._cvxpy.atoms import check_lazy_matrices

X, Y, LABELS = reference.sample(60, d=3)
HUGE = 10**9


def peak_of_refusal(call, message):
    tracemalloc.start()
    try:
        with pytest.raises(cc.TooLargeError, match=message):
            call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cc.CapacityVariable(HUGE, k=1), "1,000,000,000 coefficients"),
        (lambda: cc.CapacityVariable(10**6, k=1), "limit is 50,000"),
        (lambda: cc.CapacityVariable(10**6, k=500_000), r"over 2\^80"),
        (lambda: cc.CapacityVariable(range(10**30)), "coefficients"),
        (lambda: cc.Capacity.random(10**6, k=2), "k=1 fits"),
        (lambda: cc.Capacity.from_moebius({0: 1}, HUGE), "criteria"),
        (lambda: cc.Capacity.from_values([1], "binary", HUGE), "criteria"),
        (lambda: cc.Capacity.additive([1], HUGE), "criteria"),
        (lambda: cc.Capacity.random(2).renamed(range(HUGE)), "criteria"),
        (lambda: cc.ridge_matrix(HUGE, order="binary"), "20 criteria"),
        (lambda: cc.monotonicity_matrix(HUGE, order="binary"), "20 criteria"),
        (lambda: cc.ChoquetRegressor(levels=HUGE).fit(X, Y), "levels=8333 fits"),
        (lambda: cc.ChoquetRegressorCV(levels=[HUGE]).fit(X, Y), "levels=16666 fits"),
        (lambda: cc.ChoquetRegressorCV(ks=range(1, HUGE)).fit(X, Y), "ks has more"),
        (lambda: cc.ChoquetRegressorCV(alphas=itertools.count(1)).fit(X, Y), "alphas has more"),
        (lambda: cc.ChoquetRegressorCV(cv=LeavePOut(20)).fit(X, Y), "folds"),
    ],
)
def test_a_size_is_refused_before_it_is_listed(call, message):
    assert peak_of_refusal(call, message) < 10**7


def test_queries_whose_answers_are_too_large():
    wide = cc.Capacity.additive(np.ones(40_000))
    assert peak_of_refusal(wide.interaction, "one pair at a time") < 10**7
    deep = cc.Capacity.from_moebius({0: 1}, 20, k=19)
    assert peak_of_refusal(deep.conjugate, "smaller k") < 10**8


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            cc.ChoquetRegressor(levels=8, loss=lambda r: cp.abs(r) ** 1.5),
            "30,800,000 entries.*fewer levels",
        ),
        (cc.ChoquetRegressor(levels=8, solver_options={"shortcuts": False}), "30,800,000 entries"),
        (cc.ChoquetRegressor(levels=2000, k=1), "each of 2,000 bands"),
        (cc.ChoquetRegressorCV(ks=2, cv=70_000), "70,000 folds"),
        (cc.ChoquetRegressorCV(alphas=range(1, 50_000)), "49,999 alphas"),
    ],
)
def test_rows_are_counted_in_every_level_and_fold(model, message):
    rows = np.random.default_rng(0).random((70_000, 10))
    assert peak_of_refusal(lambda: model.fit(rows, rows[:, 0]), message) < 1.2e8


def test_terms_and_constraints_count_together_and_a_shared_matrix_once():
    rows, mu = np.zeros((300_000, 10)), cc.CapacityVariable(10, k=2)
    first, second = mu.integral(rows), mu.integral(rows)
    check_lazy_matrices([cp.sum(cp.pos(first) + cp.neg(first)), first <= 1])
    with pytest.raises(cc.TooLargeError, match="33,000,000 entries"):
        cc.Problem({"fit": cp.max(first)}, {"floor": second >= 0}).solve()


def test_a_file_with_too_many_levels(tmp_path):
    path = tmp_path / "model.json"
    cc.save(cc.ChoquetRegressor(levels=2).fit(X, Y), path)
    content = json.loads(path.read_bytes())
    integral = content["model"]["blocks"][0]
    integral.update(bands=5000 * integral["bands"], inner_edges=list(range(9999)))
    path.write_text(json.dumps(content))
    with pytest.raises(cc.TooLargeError, match="10000 bands"):
        cc.load(path)

"""Values and fits computed by R's kappalab."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxchoquet as cc


@pytest.mark.parametrize("index", range(10))
def test_set_functions(kappalab, index):
    case = kappalab["capacities"][index]
    mu = cc.Capacity.from_values(case["values"], order="cardinality")
    found = {
        "values_binary_order": mu.values(order="binary"),
        "moebius": [0, *mu.moebius()],
        "shapley": mu.shapley(),
        "interaction": mu.interaction(),
        "conjugate": mu.conjugate().values(order="cardinality"),
    }
    if case["kind"] != "game":
        found |= {name: getattr(mu, name)() / mu.total for name in ("orness", "veto", "favor")}
        found |= {"entropy": mu.entropy(), "variance": mu.variance()}
    for name, value in found.items():
        assert_allclose(value, np.nan_to_num(np.array(case[name], float)), atol=1e-9, err_msg=name)
    for name, integral in [("choquet", mu.integral), ("sipos", mu.sipos), ("sugeno", mu.sugeno)]:
        if name in case:
            assert_allclose(
                integral(case[name]["X"]), case[name]["values"], atol=1e-9, err_msg=name
            )
    assert mu.is_monotone() == case["monotone"]
    assert [[], *map(list, mu.subsets)] == case["subsets"]


def statements(mu, case, margin=0):
    d, rows = case["d"], dict(case["constraints"])
    for *pair, delta in rows.get("choquet_preorder", []):
        yield mu.integral(pair[:d]) - mu.integral(pair[d:]) >= delta + margin
    for i, j, delta in rows.get("shapley_preorder", []):
        yield mu.shapley(i) - mu.shapley(j) >= delta + margin
    for *pairs, delta in rows.get("interaction_preorder", []):
        yield mu.interaction(*pairs[:2]) - mu.interaction(*pairs[2:]) >= delta + margin
    for *subset, low, high in rows.get("shapley_interval", []) + rows.get(
        "interaction_interval", []
    ):
        yield from (mu.interaction(*subset) >= low, mu.interaction(*subset) <= high)


@pytest.mark.parametrize("index", range(12))
def test_fits(kappalab, index, solver):
    case = kappalab["fits"][index]
    if case["method"].startswith("least.squares"):
        constraints = [lambda mu: statements(mu, case)]
        model = cc.FuzzyMeasureRegressor(k=case["k"], constraints=constraints, solver=solver)
        report, capacity = model.fit(case["X"], case["y"]).report_, model.capacity_
    else:
        mu, widest = (
            cc.CapacityVariable(case["d"], case["k"]),
            case["method"].startswith("lin.prog"),
        )
        margin = cp.Variable(nonneg=True) if widest else 0
        constraints = [*cc.monotone(mu), mu.total == 1, *statements(mu, case, margin)]
        problem = cc.Problem({"goal": -margin if widest else cc.ridge(mu)}, {"all": constraints})
        report, capacity = problem.solve(solver), mu.value
        if not widest:
            assert capacity.variance() == pytest.approx(case["variance"], abs=1e-4)
    assert abs(report.objective) == pytest.approx(case["objective"], abs=1e-4)
    if not case["method"].startswith("lin.prog"):  # the widest margin is not unique
        assert_allclose(capacity.moebius(), case["moebius"][1:], atol=1e-3)
        assert_allclose(capacity.integral(case["X"]), case["fitted"], atol=1e-3)

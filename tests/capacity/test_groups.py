from itertools import combinations, permutations

import cvxpy as cp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import cvxchoquet as cc

X, Y, LABELS = reference.sample(60, d=5)
GROUPS = {"late": [4, 1], "one": [2], "early": [0, 3]}


@pytest.mark.parametrize("k", [1, 2, 3, None])
@pytest.mark.parametrize("groups", [GROUPS, {"all": range(5)}, {i: [4 - i] for i in range(5)}])
def test_a_set_of_groups_has_the_value_of_their_union(k, groups):
    capacity, mu = cc.Capacity.random(5, k, random_state=0), cc.CapacityVariable(5, k)
    mu.value = capacity
    for found in (capacity.grouped(groups), mu.grouped(groups).value):
        assert found.criteria == tuple(groups)
        for names, value in found.to_dict().items():
            assert value == pytest.approx(capacity[[i for name in names for i in groups[name]]])


def test_groups_of_groups():
    capacity = cc.Capacity.random(5, 3, random_state=0)
    nested = capacity.grouped(GROUPS).grouped({"a": ["late", "early"], "b": "one"})
    assert_allclose(nested.moebius(), capacity.grouped({"a": [0, 1, 3, 4], "b": [2]}).moebius())


@pytest.mark.parametrize(
    ("model", "y"),
    [(cc.FuzzyMeasureRegressor(k=3), Y), (cc.ChoquisticClassifier(levels=2), LABELS)],
)
def test_a_statement_on_groups_binds_a_fit(model, y):
    model.set_params(constraints=[lambda mu: mu.grouped(GROUPS).shapley("one") >= 0.7]).fit(X, y)
    assert model.capacity_.grouped(GROUPS).shapley("one") == pytest.approx(0.7, abs=1e-6)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"a": [0, 1], "b": [1, 2]}, "Duplicate criteria in groups: 1"),
        ({"a": [0, 1]}, "No group holds 2"),
        ({"a": [0, 1, 2], "b": []}, "'b' is empty"),
        ({"a": [0, 1, 7]}, "7"),
    ],
)
def test_groups_must_be_a_partition(groups, message):
    with pytest.raises(ValueError, match=message):
        cc.CapacityVariable(3).grouped(groups)


@pytest.mark.parametrize("k", [1, 2])
def test_a_maxitive_fit_is_the_best_over_all_orders_of_the_best_subsets(k):
    rows, y, book = X[:25, :3], Y[:25], reference.Textbook(3, 3)
    model = cc.FuzzyMeasureRegressor(
        k=None, loss="absolute", solver="HIGHS", constraints=[lambda mu: cc.k_maxitive(mu, k)]
    ).fit(rows, y)

    def value(subset):
        return np.array([set(s) <= set(subset) for s in book.subsets]) @ book.masses

    losses = []
    for order in permutations(combinations(range(3), k)):
        best = {s: next(t for t in order if set(t) <= set(s)) for s in book.subsets if len(s) > k}
        rules = [book.monotone, book.total == 1, *(value(s) == value(t) for s, t in best.items())]
        losses.append(reference.minimum(cp.norm1(book.integral(rows) - y), rules))
    assert model.report_.objective == pytest.approx(min(losses), rel=1e-6)
    for subset, own in model.capacity_.to_dict().items():
        if len(subset) > k:
            assert own == pytest.approx(max(model.capacity_[s] for s in combinations(subset, k)))


def test_too_many_criteria_for_booleans_are_refused():
    with pytest.raises(cc.TooLargeError, match="8 criteria"):
        cc.k_maxitive(cc.CapacityVariable(9), 2)

"""Capacities on chosen subsets, against brute force and the complete family with zero masses."""

import pickle
from itertools import combinations

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose
from sklearn.base import clone

import cvxchoquet as cc
import cvxchoquet.plot

D = 6
FAMILIES = {
    "pairs": [(0, 1), (1, 2), (1, 5)],
    "triple": [(1, 3, 4)],
    "two clusters and a pair": [(0, 1, 2), (0, 3, 4), (0, 5)],
    "overlaps": [(0, 1, 2, 3), (1, 2, 4), (2, 4, 5), (0, 5)],
    "all pairs and a triple": [*combinations(range(D), 2), (0, 2, 5)],
}
X, Y, LABELS = reference.sample(150, D)
each_family = pytest.mark.parametrize("chosen", FAMILIES.values(), ids=FAMILIES)


def is_kept(chosen, d=D):
    return np.array(
        [len(s) == 1 or any(set(s) <= set(c) for c in chosen) for s in reference.subsets(d)]
    )


def twins(chosen, seed=0, lift=0.0):
    """A capacity on the chosen subsets, and the same one on all."""
    masses = np.random.default_rng(seed).normal(size=2**D - 1) * is_kept(chosen)
    masses[:D] += lift
    mu, full = (
        cc.CapacityVariable(D, subsets=chosen),
        cc.Capacity.from_moebius(masses, order="cardinality"),
    )
    mu.value = full
    return mu, full


def padded(capacity):
    return np.array([capacity.moebius(*s) for s in reference.subsets(len(capacity.criteria))])


def others_vanish(chosen):
    return lambda mu: mu.moebius()[np.flatnonzero(~is_kept(chosen))] == 0


@each_family
def test_the_vocabulary_is_that_of_the_same_capacity_on_all_subsets(chosen):
    mu, full = twins(chosen, lift=12)
    assert mu.subsets == [s for s, kept in zip(full.subsets, is_kept(chosen), strict=True) if kept]
    assert mu.k == max(map(len, chosen))
    groups = {"a": [0, 3], "b": [1], "c": [2, 5], "d": [4]}
    for ask in [
        lambda m: m.total,
        lambda m: m[0, 1, 4],
        lambda m: m.values(order="binary"),
        lambda m: m.moebius(3, 5),
        lambda m: m.moebius(1, 2),
        lambda m: m.integral(X - 0.5),
        lambda m: m.sipos(X - 0.5),
        lambda m: m.shapley(),
        lambda m: m.banzhaf(),
        lambda m: m.veto(),
        lambda m: m.favor(),
        lambda m: m.orness(),
        lambda m: m.interaction(),
        lambda m: m.interaction(1, 3, 4),
        lambda m: m.grouped(groups).values(order="binary"),
        lambda m: m.grouped({"a": [0, 1, 3], "b": [2, 4, 5]}).values(order="binary"),
    ]:
        assert_allclose(ask(mu.value), ask(full), atol=1e-11)
        assert_allclose(ask(mu).value, ask(full), atol=1e-11)
    for ask in [
        lambda m: m.conjugate().values(order="binary"),
        lambda m: m.entropy(),
        lambda m: m.variance(),
        lambda m: m.sugeno(X),
        lambda m: list(m.to_dict().values()),
    ]:
        assert_allclose(ask(mu.value), ask(full), atol=1e-11)
    mu.value = full.normalized()
    assert_allclose([mu.entropy().value, mu.variance().value], [full.entropy(), full.variance()])


@each_family
def test_penalties_follow_their_definitions(chosen):
    (mu, full), whole = twins(chosen), cc.CapacityVariable(D)
    whole.value, values = full, reference.table(full)
    assert_allclose(cc.ridge(mu).value, reference.mean_over_orders(values, D, lambda w: w @ w))
    expected = reference.mean_over_orders(values, D, lambda w: np.abs(w).sum())
    assert_allclose(cc.gain_lasso(mu).value, expected)
    for penalty in (cc.lasso, cc.group_lasso):
        assert_allclose(penalty(mu).value, penalty(whole).value)
    others = [twins(other, seed=1)[0].value for other in FAMILIES.values()]
    for other in [*others, *(cc.Capacity.random(D, k, random_state=0) for k in (1, 2, None))]:
        gap = cc.Capacity.from_moebius(padded(full) - padded(other), order="cardinality")
        expected = reference.mean_over_orders(reference.table(gap), D, lambda w: w @ w)
        assert_allclose(cc.distance(mu, other).value, expected)
        assert_allclose(cc.distance(whole, other).value, expected)


@each_family
@pytest.mark.parametrize("seed", range(3))
def test_monotonicity_is_exact_in_each_criterion(chosen, seed):
    mu, full = twins(chosen, seed)
    rows, values, masks = cc.monotone(mu)[0], full.values(order="binary"), np.arange(2**D)
    lowest = [(values[masks | 1 << i] - values)[masks >> i & 1 == 0].min() for i in range(D)]
    assert_allclose(-rows.expr.value, lowest, atol=1e-12)
    assert_allclose(-cc.monotone(mu, [1, 4])[0].expr.value, [lowest[1], lowest[4]], atol=1e-12)
    for margin in (1e-6, -1e-6):
        assert twins(chosen, seed, margin - min(lowest))[0].value.is_monotone() == (margin > 0)


@each_family
@pytest.mark.parametrize(
    "rule",
    [
        cc.monotone,
        lambda mu: cc.monotone(mu, [0, 4]),
        lambda mu: cc.monotone(mu.grouped({"a": [0], "b": [1], "c": [2, 3], "d": [4], "e": [5]})),
        cc.symmetric,
        cc.submodular,
        cc.supermodular,
        cc.belief,
        lambda mu: cc.k_tolerant(mu, 5),
        lambda mu: cc.k_interactive(mu, 3),
        lambda mu: cc.no_interaction(mu, [[0, 1], [2, 3]]),
    ],
)
def test_constraints_allow_what_they_do_on_all_subsets(chosen, rule):
    target = np.random.default_rng(0).normal(size=2**D)
    mu, whole = cc.CapacityVariable(D, subsets=chosen), cc.CapacityVariable(D)
    found, expected = (cp.sum_squares(m.values(order="binary") - target) for m in (mu, whole))
    least = reference.minimum(expected, [*rule(whole), others_vanish(chosen)(whole)])
    assert_allclose(cc.Problem({"fit": found}, {"rule": rule(mu)}).solve().objective, least, 1e-6)


@each_family
def test_a_fuzzy_measure_is_the_textbook_one(chosen, solver):
    book = reference.Textbook(D, None)
    rules = [book.monotone, book.total == 1, book.masses[np.flatnonzero(~is_kept(chosen))] == 0]
    least = reference.minimum(cp.sum_squares(book.integral(X) - Y) + 0.1 * book.ridge, rules)
    model = cc.FuzzyMeasureRegressor(interactions=chosen, alpha=0.1, solver=solver).fit(X, Y)
    assert_allclose(model.report_.objective, least, rtol=1e-6)
    assert_allclose(padded(model.capacity_), book.masses.value, atol=1e-4)
    assert reference.lowest_gain(model.capacity_) >= 0
    assert abs(model.capacity_.total - 1) < 1e-14


@pytest.mark.parametrize("chosen", [FAMILIES["pairs"], FAMILIES["overlaps"]])
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (cc.ChoquetRegressor(), Y),
        (cc.ChoquetRegressor(levels=2, loss="absolute", constraints=[cc.monotone]), Y),
        (cc.ChoquisticClassifier(penalty=cc.lasso, penalty_weight=0.1, directions=1), LABELS),
        (cc.ChoquisticClassifier(levels=2, constraints=[lambda m: m.shapley(1) >= 0.3]), LABELS),
    ],
)
def test_models_are_the_full_ones_with_zero_masses(chosen, model, y):
    rules = [*(model.constraints or []), others_vanish(chosen)]
    full = clone(model).set_params(k=None, constraints=rules).fit(X, y)
    model = clone(model).set_params(interactions=chosen).fit(X, y)
    assert_allclose(model.report_.objective, full.report_.objective, rtol=1e-6)
    assert_allclose(padded(model.capacity_), padded(full.capacity_), atol=1e-4)


@each_family
def test_explanations_are_shapley_values(chosen):
    model = cc.ChoquetRegressor(interactions=chosen, levels=2).fit(X, Y)
    row, background = X[0], X[1:4]
    worth = {
        frozenset(s): model.predict(np.where(np.isin(range(D), s), row, background)).mean()
        for s in reference.subsets(D, smallest=0)
    }
    found = model.explain(X[:1], background).values[0]
    assert_allclose(found, reference.shapley(worth.get, D), atol=1e-12)


@pytest.mark.parametrize("d", [30, 100])
def test_a_triple_among_many_criteria(d, tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).random((600, d))).add_prefix("x")
    triple = ("x3", "x11", "x29")
    y = 0.6 * rows[list(triple)].median(axis=1) + 0.4 * rows["x0"]
    model = cc.FuzzyMeasureRegressor(interactions=[triple]).fit(rows, y)
    mu = model.capacity_
    assert len(mu.subsets) == d + 4
    assert_allclose([mu.moebius(*triple), mu["x3", "x11"], mu["x0"]], [-1.2, 0.6, 0.4], atol=1e-5)
    assert mu.is_monotone(0)
    assert mu.conjugate().is_monotone()
    assert_allclose(mu.entropy(), -(0.6 * np.log(0.6) + 0.4 * np.log(0.4)) / np.log(d), atol=1e-3)
    assert "not monotone" not in mu.summary()
    assert "held rising" in model.summary(rows)
    explained = model.explain(rows)
    assert_allclose(explained.values.sum(axis=1) + explained.base_values, model.predict(rows))
    classifier = cc.ChoquisticClassifier(interactions=[triple], directions=1, alpha=1)
    assert classifier.fit(rows, y > y.median()).score(rows, y > y.median()) > 0.9
    cc.save(model, tmp_path / "model.json")
    assert cc.load(tmp_path / "model.json").capacity_ == mu == pickle.loads(pickle.dumps(mu))


def test_k_maxitive_allows_what_it_does_on_all_subsets():
    chosen, rules = FAMILIES["triple"], [lambda mu: cc.k_maxitive(mu, 5)]
    model = cc.FuzzyMeasureRegressor(loss="absolute", solver="HIGHS", constraints=rules)
    full = clone(model).set_params(k=None, constraints=[*rules, others_vanish(chosen)]).fit(X, Y)
    found = model.set_params(interactions=chosen).fit(X, Y).report_.objective
    assert_allclose(found, full.report_.objective, rtol=1e-6)


def test_pictures():
    model = cc.ChoquetRegressor(interactions=FAMILIES["triple"])
    cc.plot.regularization_path(model, X, Y, [0.1, 10])
    for draw in (cc.plot.importances, cc.plot.interactions, cc.plot.lattice):
        draw(model.fit(X, Y))
    assert cc.plot.interactions(model).images[0].get_array()[0, 1] == 0
    plt.close("all")


def test_a_hub_of_separate_triples_takes_few_rows():
    mu = cc.CapacityVariable(81, subsets=[(0, i, i + 40) for i in range(1, 41)])
    problem = cc.Problem({}, {"monotone": cc.monotone(mu), "one": mu.total == 1})
    assert_allclose(problem.bounds(mu.moebius(0, 1, 41)), (-2, 1), atol=1e-7)


@each_family
def test_bounds_are_those_of_the_textbook(chosen):
    mu, book = cc.CapacityVariable(D, subsets=chosen), reference.Textbook(D, None)
    rules = [book.monotone, book.total == 1, book.masses[np.flatnonzero(~is_kept(chosen))] == 0]
    problem = cc.Problem({}, {"monotone": cc.monotone(mu), "one": mu.total == 1})
    direction = np.random.default_rng(0).normal(size=2**D - 1)
    expected = [s * reference.minimum(s * direction @ book.masses, rules) for s in (1, -1)]
    assert_allclose(problem.bounds(direction[is_kept(chosen)] @ mu.moebius()), expected, atol=1e-6)


def test_draws_are_uniform():
    """Against rejection sampling: a triple's seven values, and a fourth criterion's share."""
    mu, rng = cc.CapacityVariable(4, subsets=[(0, 1, 2)]), np.random.default_rng(0)
    problem = cc.Problem({}, {"monotone": cc.monotone(mu), "one": mu.total == 1})
    draws = problem.sample(mu, 2000, random_state=0)
    assert all(reference.lowest_gain(draw) > -1e-9 for draw in draws[:200])
    values, masks = np.column_stack([np.zeros(10**6), rng.random((10**6, 7))]), np.arange(8)
    for i in range(3):
        values = values[(values[:, masks | 1 << i] >= values).all(axis=1)]
    found = np.array([draw.values(order="binary")[:8] for draw in draws])
    assert_allclose(found.mean(axis=0), values.mean(axis=0), atol=0.02)
    assert_allclose(found.std(axis=0), values.std(axis=0), atol=0.02)


def test_equality_and_names_go_by_the_subsets():
    first, second = (
        cc.CapacityVariable(list("abc"), subsets=[s]) for s in (["a", "b"], {"c", "a"})
    )
    first.value = cc.Capacity.from_moebius({"a": 1, "b": 2, "c": 3, ("a", "b"): 4})
    second.value = cc.Capacity.from_moebius({"a": 1, "b": 2, "c": 3, ("a", "c"): 4})
    assert (first.value.moebius() == second.value.moebius()).all()
    assert first.value != second.value
    assert first.value.renamed(list("xyz")).subsets[-1] == ("x", "y")
    with pytest.raises(ValueError, match="mass on subsets not chosen"):
        first.value = second.value
    turned = cc.CapacityVariable(list("cba"), subsets=[("a", "b"), ("b", "c")])
    turned.value = first.value
    assert turned.value.moebius().tolist() == [3, 2, 1, 0, 4]


@pytest.mark.parametrize(
    ("k", "chosen"), [(1, []), (2, [*combinations(range(D), 2)]), (None, [range(D)])]
)
def test_a_complete_family_is_k(k, chosen):
    expected = cc.FuzzyMeasureRegressor(k=k).fit(X, Y).capacity_
    assert cc.FuzzyMeasureRegressor(interactions=chosen).fit(X, Y).capacity_ == expected


@pytest.mark.parametrize(
    ("search", "plain", "y"),
    [
        (cc.ChoquetRegressorCV(max_coefficients=80), cc.ChoquetRegressor, Y),
        (cc.ChoquisticClassifierCV(max_coefficients=30), cc.ChoquisticClassifier, LABELS),
    ],
)
def test_a_search_keeps_the_subsets(search, plain, y, tmp_path):
    chosen = [(3, 4, 5)]
    search = clone(search).set_params(interactions=chosen).fit(X, y)
    assert set(search.cv_results_["k"]) == {3}
    assert set(search.cv_results_["levels"]) == set(search.levels)
    assert search.capacity_ == plain(interactions=chosen, **search.best_params_).fit(X, y).capacity_
    cc.save(search, tmp_path / "search.json")
    assert cc.load(tmp_path / "search.json").capacity_ == search.capacity_


@pytest.mark.parametrize(
    ("chosen", "error", "message"),
    [
        ((0, 1), ValueError, "list of tuples of criteria.*the entry 0"),
        ("auto", ValueError, "list of tuples"),
        (combinations(range(3), 2), ValueError, "list of tuples"),
        ([(0, 40)], KeyError, r"lists \(0, 40\). Unknown criterion 40"),
        ([(0, 1, 1)], ValueError, "Duplicate"),
        ([range(40)], cc.TooLargeError, "over 8,192 coefficients"),
        ([*combinations(range(39), 3)], cc.TooLargeError, "over 8,192 coefficients"),
        ([(0, i, i + 1) for i in range(1, 39)], cc.TooLargeError, "39 linked.*limit is 19"),
        ([range(12)], cc.TooLargeError, "entries.*limit is"),
        ([(0, i, i + 1) for i in range(1, 19)], cc.TooLargeError, "entries.*limit is"),
    ],
)
def test_bad_subsets_are_named(chosen, error, message):
    rows = np.random.default_rng(0).random((20, 40))
    with pytest.raises(error, match=message):
        cc.monotone(cc.CapacityVariable(40, subsets=chosen))
    with pytest.raises(error, match=message):
        cc.FuzzyMeasureRegressor(interactions=chosen).fit(rows, rows[:, 0])


def test_other_refusals():
    with pytest.raises(ValueError, match="3 criteria, but k=2"):
        cc.CapacityVariable(5, k=2, subsets=[(0, 1, 2)])
    with pytest.raises(cc.TooLargeError, match="levels=819 fits"):
        cc.ChoquetRegressor(interactions=[(0, 1, 2)], levels=1000).fit(X, Y)
    with pytest.raises(KeyError, match="Unknown criterion 5"):
        cc.ChoquetRegressor(interactions=[(0, 5)], covariates=[5]).fit(X, Y)


def test_a_model_past_the_limit_of_monotonicity_does_without_it():
    rows = np.random.default_rng(0).random((50, 30))
    model = cc.ChoquetRegressor(interactions=[(0, i, i + 1) for i in range(1, 29)])
    assert "monotone" not in model.fit(rows, rows[:, 0]).capacity_.summary()
    assert "k=3" in model.summary()
    with pytest.raises(cc.TooLargeError, match="29 linked neighbours"):
        model.capacity_.is_monotone()


@pytest.mark.parametrize(
    "chosen", [[(0, 1, 2), (2, 5)], {frozenset({0, 1})}, np.array([[0, 1]]), []]
)
def test_files_come_back_whole(chosen, tmp_path):
    path = tmp_path / "saved.json"
    model = cc.ChoquisticClassifier(interactions=chosen, levels=2).fit(X, LABELS)
    cc.save(model, path)
    loaded = cc.load(path)
    assert (loaded.decision_function(X) == model.decision_function(X)).all()
    assert loaded.fit(X, LABELS).level_capacities_ == model.level_capacities_
    cc.save(model.capacity_, path)
    assert cc.load(path) == model.capacity_

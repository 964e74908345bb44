import pickle
from itertools import permutations
from math import factorial

import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose

import cvxchoquet as cc

BINARY = [0, 0.1, 0.2, 0.5, 0.4, 0.6, 0.7, 1]
CARDINALITY = [0, 0.1, 0.2, 0.4, 0.5, 0.6, 0.7, 1]


@pytest.fixture
def mu():
    return cc.Capacity.from_values(BINARY, order="binary", criteria=["a", "b", "c"])


def test_known_values(mu):
    assert_allclose(mu.integral([[0.9, 0.5, 0.2], [-0.5, 0.2, 0.9]]), [0.39, 0.27])
    assert mu.interaction("a", "b") == pytest.approx(0.15)
    assert (mu["a", "b"], mu["c"], mu[{"c", "b"}], mu[()], mu.total) == (0.5, 0.4, 0.7, 0, 1)
    assert mu.values(order="cardinality").tolist() == CARDINALITY


def test_every_way_in_gives_the_same_capacity(mu):
    names = mu.criteria
    for other in [
        cc.Capacity.from_values(CARDINALITY, order="cardinality", criteria=names),
        cc.Capacity.from_values(BINARY[1:], order="binary", criteria=names),
        cc.Capacity.from_values(mu.to_dict()),
        cc.Capacity.from_values(BINARY, order="binary").renamed(names),
        cc.Capacity.from_moebius(mu.moebius(), names, order="cardinality"),
        cc.Capacity.from_moebius([0, *mu.moebius()], names, order="cardinality"),
        cc.Capacity.from_moebius([0, 0.1, 0.2, 0.2, 0.4, 0.1, 0.1, -0.1], names, order="binary"),
        cc.Capacity.from_moebius(dict(zip(mu.subsets, mu.moebius(), strict=True))),
    ]:
        assert other.criteria == names
        assert_allclose(other.values(order="binary"), BINARY, atol=1e-15)


def test_the_number_of_masses_settles_d_or_k():
    assert cc.Capacity.from_moebius(np.ones(10), criteria=4).k == 2
    assert len(cc.Capacity.from_moebius(np.ones(10), k=2).criteria) == 4


def test_selections_of_masses(mu):
    assert mu.subsets == [
        ("a",),
        ("b",),
        ("c",),
        ("a", "b"),
        ("a", "c"),
        ("b", "c"),
        ("a", "b", "c"),
    ]
    assert mu.moebius("b", "a") == pytest.approx(0.2)
    assert_allclose(mu.moebius(min_size=2, containing="c"), [0.1, 0.1, -0.1])
    assert cc.Capacity.additive([0.5, 0.5]).moebius(0, 1) == 0


def test_integral_matches_frames_by_name_and_takes_any_shape(mu):
    frame = pd.DataFrame({"c": [0.2], "other": [7], "a": [0.9], "b": [0.5]})
    assert_allclose(mu.integral(frame), [0.39])
    assert mu.integral(frame.iloc[0]) == pytest.approx(0.39)
    cube = np.random.default_rng(0).normal(size=(2, 5, 3))
    assert_allclose(mu.integral(cube), [[mu.integral(row) for row in rows] for rows in cube])


def test_monotonicity_looks_beyond_single_pairs():
    assert not cc.Capacity.from_moebius([0.6] * 3 + [-0.35] * 3, criteria=3).is_monotone()
    assert cc.Capacity.from_moebius([0.6] * 3 + [-0.3] * 3, criteria=3).is_monotone()


@pytest.mark.parametrize("k", [1, 2, 3, 5])
def test_indices_match_their_definitions(k):
    mu, d = cc.Capacity.random(5, k, random_state=k), 5
    value, everyone = reference.table(mu), frozenset(range(d))
    assert reference.lowest_gain(mu) > 0
    assert mu.total == pytest.approx(1)
    assert_allclose(mu.shapley(), reference.shapley(value.get, d))
    banzhaf = [np.mean([value[s | {i}] - value[s] for s in value if i not in s]) for i in range(d)]
    assert_allclose(mu.banzhaf(), banzhaf)
    for subset in value:
        assert mu.conjugate()[subset] == pytest.approx(1 - value[everyone - subset])
    group = frozenset({0, 2, 3})
    triple = sum(
        factorial(d - len(s) - 3)
        * factorial(len(s))
        / factorial(d - 2)
        * (-1) ** (3 - len(t))
        * value[s | t]
        for s in value
        if not s & group
        for t in value
        if t <= group
    )
    assert mu.interaction(0, 2, 3) == pytest.approx(triple)
    entropy = reference.mean_over_orders(value, d, lambda w: -w @ np.log(w))
    assert mu.entropy() == pytest.approx(entropy / np.log(d))
    square = reference.mean_over_orders(value, d, lambda w: w @ w)
    assert mu.variance() == pytest.approx((square - 1 / d) / (1 - 1 / d))


def test_constructors():
    X = np.random.default_rng(0).normal(size=(9, 3))
    assert_allclose(cc.Capacity.additive([0.2, 0.3, 0.5]).integral(X), X @ [0.2, 0.3, 0.5])
    assert_allclose(cc.Capacity.owa([0.2, 0.3, 0.5]).integral(X), np.sort(X) @ [0.5, 0.3, 0.2])
    assert cc.Capacity.additive({"a": 0.2, "b": 0.8})["b"] == 0.8


@pytest.mark.parametrize(
    ("densities", "expected"),
    [([0.2, 0.3, 0.1], 3.1091), ([0.5, 0.3, 0.2], 0), ([0.6, 0.6], -5 / 9), ([1, 0.5], -1)],
)
def test_sugeno_lambda(densities, expected):
    mu = cc.Capacity.sugeno_lambda(densities)
    assert mu.total == pytest.approx(1, abs=1e-12)
    assert mu.moebius(0, 1) / (mu[0] * mu[1]) == pytest.approx(expected, abs=1e-4)


def test_pairwise_capacities_work_past_64_criteria():
    mu = cc.Capacity.from_moebius({0: 0.5, (70, 99): 0.5}, criteria=100)
    x = np.linspace(0, 1, 100)
    assert mu.integral(x) == pytest.approx(0.5 * x[70])
    assert (mu[70, 99], mu.shapley(99), mu.interaction()[99, 70]) == (0.5, 0.25, 0.5)
    assert mu.is_monotone()
    assert mu.conjugate()[70] == 0.5
    assert mu.sugeno(x) == 0.5
    assert "70 & 99" in mu.summary()
    with pytest.raises(cc.TooLargeError, match=r"2\^100"):
        mu.values(order="binary")


def test_a_capacity_cannot_be_changed(mu):
    with pytest.raises(AttributeError):
        mu.k = 1
    mu.values(order="binary")[1] = mu.moebius()[0] = 9
    assert (mu["a"], mu.moebius("a")) == (0.1, 0.1)
    assert pickle.loads(pickle.dumps(mu)) == mu


def test_text_forms(mu):
    assert repr(mu) == "Capacity(criteria=['a', 'b', 'c'], k=3, total=1)"
    lines = [line.split() for line in mu.summary().splitlines()]
    assert ["c", "0.4667", "0.4000"] in lines
    assert ["a", "&", "b", "0.1500", "complements"] in lines


@pytest.mark.parametrize("order", ["binary", "cardinality"])
@pytest.mark.parametrize("d", [1, 2, 4])
def test_the_papers_matrices(d, order):
    mu = cc.Capacity.from_values(np.random.default_rng(d).normal(size=2**d - 1), order="binary")
    value, u = reference.table(mu), mu.values(order=order)
    drops = [value[s] - value[s | {i}] for s in value for i in range(d) if i not in s]
    assert_allclose(np.sort(cc.monotonicity_matrix(d, order=order) @ u), np.sort(drops))
    squares = sum(
        np.square(reference.weight_vector(value, o)).sum() for o in permutations(range(d))
    )
    assert u @ cc.ridge_matrix(d, order=order) @ u == pytest.approx(squares)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda mu: mu.shapley("A"), "Unknown criterion 'A'.*'a', 'b', 'c'"),
        (lambda mu: mu[0], "Unknown criterion 0"),
        (lambda mu: mu["a", "a"], "Duplicate"),
        (lambda mu: mu.values(order="lexical"), "order must be one of"),
        (lambda mu: mu.integral([1, 2]), "each of the 3 criteria"),
        (lambda mu: mu.integral([1, np.nan, 2]), "Column 'b' of X contains NaN"),
        (lambda mu: mu.integral(pd.DataFrame({"a": [1], "b": [1], "x": [1]})), "lacks.*'c'"),
        (lambda mu: mu.sugeno([-1, 0, 1]), "non-negative"),
        (lambda mu: mu.from_values(BINARY), "order="),
        (lambda mu: mu.from_values([0, 1, 1, 1, 1], order="binary"), "length 5.*no lattice size"),
        (lambda mu: mu.from_values([1, 1, 1, 1], order="binary"), "empty set"),
        (lambda mu: mu.from_values(BINARY, "binary", ["a", "b"]), "fits 3 criteria, not 2"),
        (lambda mu: mu.from_values({"a": 0.5, ("a", "b"): 1}), r"missing.*\('b',\)"),
        (lambda mu: mu.from_moebius({("a", "b"): 1, ("b", "a"): 2}), "Duplicate subsets"),
        (lambda mu: mu.from_moebius([1] * 8, criteria=4), "does not fit 4 criteria"),
        (lambda mu: mu.from_moebius({"a": 1, "b": -1}).normalized(), "total is 0"),
        (lambda mu: mu.from_moebius({"a": 2, "b": -1}).entropy(), "monotone"),
        (lambda mu: mu.additive([1, 2], ["a", "a"]), "Duplicate criteria"),
        (lambda mu: mu.sugeno_lambda([0.5, 0]), "at least two"),
    ],
)
def test_bad_input_is_named(mu, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(mu)

"""Sums, multiples and comparisons of capacities, and their checks and derivatives."""

from itertools import combinations, product

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from reference import Textbook, minimum, sample, subsets

import cvxchoquet as cc

NAMES = list("abcde")
FAMILIES = {
    "additive": {"k": 1},
    "pairs": {"k": 2},
    "triples": {"k": 3},
    "fours": {"k": 4},
    "full": {},
    "chosen": {"subsets": [("a", "b", "d"), ("c", "e")]},
    "other": {"subsets": [("a", "c"), ("b", "c", "d", "e")]},
}
SETS = [frozenset(NAMES[i] for i in subset) for subset in subsets(5, smallest=0)]


def variable(family, seed):
    """A variable with its criteria in a random order, at a random value."""
    rng = np.random.default_rng(seed)
    mu = cc.CapacityVariable(rng.permutation(NAMES).tolist(), **FAMILIES[family])
    masses = dict(zip(mu.subsets, rng.normal(size=len(mu.subsets)), strict=True))
    mu.value = cc.Capacity.from_moebius(masses, mu.criteria)
    return mu


def values(capacity):
    masses = dict(zip(capacity.subsets, capacity.moebius(), strict=True))
    return np.array([sum(m for t, m in masses.items() if set(t) <= s) for s in SETS])


def second_differences(capacity):
    v = dict(zip(SETS, values(capacity), strict=True))
    return np.array(
        [
            v[s | {i, j}] - v[s | {i}] - v[s | {j}] + v[s]
            for i, j in combinations(NAMES, 2)
            for s in SETS
            if not s & {i, j}
        ]
    )


@pytest.mark.parametrize(("first", "second"), list(product(FAMILIES, repeat=2)))
def test_arithmetic_acts_on_the_value_of_each_named_subset(first, second):
    mu, nu = variable(first, 0), variable(second, 1)
    expected = 0.3 * values(mu.value) - values(nu.value) / 2
    for left, right in product((mu, mu.value), (nu, nu.value)):
        result = 0.3 * left - right / 2
        is_known = isinstance(left, cc.Capacity) and isinstance(right, cc.Capacity)
        assert isinstance(result, cc.Capacity if is_known else cc.CapacityVariable)
        np.testing.assert_allclose(
            values(result if is_known else result.value), expected, atol=1e-12
        )
    assert {*map(frozenset, result.subsets)} == {*map(frozenset, mu.subsets + nu.subsets)}


@pytest.mark.parametrize(
    ("first", "second"),
    [("additive", "additive"), ("pairs", "full"), ("chosen", "chosen"), ("chosen", "other")],
)
def test_constraints_between_capacities_bind_every_value(first, second):
    mu, reference = variable(first, 2), variable(second, 3).value
    rows = np.array([[set(t) <= s for t in mu.subsets] for s in SETS], float)
    target, masses = rows @ mu.value.moebius(), cp.Variable(len(mu.subsets))
    expected = minimum(cp.sum_squares(rows @ masses - target), [rows @ masses <= values(reference)])
    objective = cp.sum_squares(rows @ mu.moebius() - target)
    for constraint in (mu <= reference, reference >= mu, reference - mu >= 0):
        assert minimum(objective, [constraint]) == pytest.approx(expected, rel=1e-6)
    assert not cc.Problem({"fit": objective}, {"below": mu <= reference}).solve().duals
    assert (values(mu.value) <= values(reference) + 1e-8).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_tied_capacities_are_equal(family):
    mu, nu, reference = variable("full", 0), variable(family, 1), variable(family, 2).value
    cc.Problem({}, {"known": reference == nu, "tied": mu == nu}).solve()
    np.testing.assert_allclose(values(mu.value), values(reference), atol=1e-7)


def test_known_capacities_compare_as_booleans():
    low, mean, high = (cc.Capacity.owa(w) for w in ([0, 0, 1], [1 / 3] * 3, [1, 0, 0]))
    assert (low <= mean, high >= mean, mean <= low, mean <= mean.conjugate()) == (1, 1, 0, 1)
    assert (low == low * 1) is True
    assert (low == high) is False
    assert sum([low, high]) / 2 == np.float64(0.5) * (low + high) == cc.Capacity.owa([0.5, 0, 0.5])
    assert -low + low <= 0


def test_an_order_on_many_criteria_needs_only_their_components():
    pairs = [(i, i + 1) for i in range(0, 60, 2)]
    mu = cc.CapacityVariable(60, subsets=pairs)
    assert (mu <= cc.Capacity.additive(np.ones(60))).size == 90
    with pytest.raises(cc.TooLargeError, match=r"2\^30 subsets"):
        _ = cc.CapacityVariable(30, 2) >= 0


@pytest.mark.parametrize("family", FAMILIES)
def test_conjugate_and_banzhaf_interaction_follow_their_definitions(family):
    mu = variable(family, 4)
    v, every = dict(zip(SETS, values(mu.value), strict=True)), frozenset(NAMES)
    for dual in (mu.conjugate().value, mu.value.conjugate()):
        np.testing.assert_allclose(
            values(dual), [v[every] - v[every - s] for s in SETS], atol=1e-12
        )
    for group in map(frozenset, ("a", "bd", "abd", "bcde")):
        inner, outer = [t for t in SETS if t <= group], [s for s in SETS if not s & group]
        expected = np.mean([sum((-1) ** len(group - t) * v[s | t] for t in inner) for s in outer])
        assert mu.value.banzhaf_interaction(*group) == pytest.approx(expected, abs=1e-12)
        assert mu.banzhaf_interaction(*group).value == pytest.approx(expected, abs=1e-12)
    pairs = [
        [mu.value.banzhaf_interaction(i, j) if i != j else 0 for j in mu.criteria]
        for i in mu.criteria
    ]
    np.testing.assert_allclose(mu.banzhaf_interaction().value, pairs, atol=1e-12)


@pytest.mark.parametrize("family", list(FAMILIES)[1:])
@pytest.mark.parametrize("seed", range(3))
def test_submodularity_is_found_on_both_sides_of_the_boundary(family, seed):
    capacity = variable(family, seed).value
    pairs = {subset: 1.0 for subset in capacity.subsets if len(subset) == 2}
    pairs = cc.Capacity.from_moebius(pairs, capacity.criteria)
    differences = second_differences(capacity)[second_differences(pairs) > 0]
    for margin in (1e-4, -1e-4):
        lowered = capacity - (differences.max() + margin) * pairs
        assert lowered.is_submodular() == (-lowered).is_supermodular() == (margin > 0)
        assert not lowered.is_supermodular()


@pytest.mark.parametrize("k", [2, 3, 4, None])
def test_a_fit_passes_the_check_of_its_constraint(k, solver):
    X, y, _ = sample(d=5)
    fitted = cc.FuzzyMeasureRegressor(k=k, constraints=[cc.submodular], solver=solver).fit(X, y)
    assert fitted.capacity_.is_submodular()
    assert not fitted.capacity_.is_supermodular()


@pytest.mark.parametrize("family", FAMILIES)
def test_gradient_and_design(family):
    mu, X = variable(family, 5), np.random.default_rng(0).normal(size=(3, 4, 5))
    capacity, steps = mu.value, 1e-6 * np.eye(5)
    slopes = [(capacity.integral(X + h) - capacity.integral(X - h)) / 2e-6 for h in steps]
    np.testing.assert_allclose(capacity.gradient(X), np.stack(slopes, axis=-1), atol=1e-7)
    np.testing.assert_allclose(mu.design(X) @ capacity.moebius(), capacity.integral(X), atol=1e-12)
    tied = X[0].round()
    frame = pd.DataFrame(tied, columns=mu.criteria)[NAMES]
    weights = capacity.gradient(frame)
    np.testing.assert_allclose(weights, capacity.gradient(tied - 1e-6 * np.arange(5)), atol=1e-12)
    np.testing.assert_allclose((weights * tied).sum(axis=1), capacity.integral(frame), atol=1e-12)
    assert capacity.gradient(X[0, 0]).shape == (5,)
    assert capacity.gradient(X[0, :0]).shape == (0, 5)


@pytest.mark.parametrize(
    ("capacity", "is_submodular"),
    [
        (cc.Capacity.owa(np.linspace(2, 0, 24) / 24), True),
        (cc.Capacity.sugeno_lambda(np.linspace(0.01, 0.2, 24)), True),
        (cc.Capacity.sugeno_lambda(np.linspace(0.01, 0.03, 24)), False),
    ],
)
def test_formulas_have_the_checks_and_derivatives(capacity, is_submodular):
    rng = np.random.default_rng(0)
    x, others = rng.random(24), 1.0 * (rng.random((20_000, 24)) < 0.5)
    for mu, expected in ((capacity, is_submodular), (capacity.conjugate(), not is_submodular)):
        assert (mu.is_submodular(), mu.is_supermodular()) == (expected, not expected)
        slopes = (mu.integral(x + 1e-7 * np.eye(24)) - mu.integral(x)) / 1e-7
        np.testing.assert_allclose(mu.gradient(x), slopes, atol=1e-7)
        differences = 0
        for corner in product((0, 1), repeat=2):
            others[:, [3, 20]] = corner
            differences += (-1) ** sum(corner) * mu.integral(others)
        assert mu.banzhaf_interaction(3, 20) == pytest.approx(differences.mean(), rel=0.02)
        assert mu.banzhaf_interaction()[20, 3] == pytest.approx(mu.banzhaf_interaction(3, 20))


def test_large_ordered_averages_can_be_mixed():
    mean, worst = cc.Capacity.owa(np.full(50, 0.02)), cc.Capacity.owa([0.2] * 5 + [0] * 45)
    x = np.random.default_rng(0).normal(size=50)
    assert (2 * worst - mean / 2).integral(x) == pytest.approx(
        2 * np.sort(x)[-5:].mean() - x.mean() / 2
    )
    with pytest.raises(ValueError, match="has the criteria"):
        mean + cc.Capacity.owa(np.ones(49))
    with pytest.raises(cc.TooLargeError):
        mean + cc.Capacity.sugeno_lambda(np.full(50, 0.1))


def test_distance_takes_variables_and_numbers_on_either_side():
    mu, nu = variable("chosen", 0), variable("pairs", 1)
    order = [nu.criteria.index(name) for name in mu.criteria]
    X = np.array([p for p in product(range(5), repeat=5) if len(set(p)) == 5])
    weights = mu.value.gradient(X[:, order]) - nu.value.gradient(X)[:, order]
    expected = np.mean(np.sum(weights**2, axis=1))
    for pair in ((mu, nu), (mu, nu.value), (mu.value, nu)):
        assert cc.distance(*pair).value == pytest.approx(expected)
    assert cc.distance(mu.value, nu.value) == pytest.approx(expected)


@pytest.mark.parametrize("k", [2, None])
def test_a_loss_of_a_sum_takes_the_fast_routes(k, solver):
    X, y, labels = sample(n=4_000 if k is None else 200)
    reference = cc.Capacity.random(4, 2, random_state=0)
    shared, own, first, second = (
        *(cc.CapacityVariable(4, k) for _ in "ab"),
        Textbook(4, k),
        Textbook(4, k),
    )
    total = 2 * shared - own + reference
    terms = {
        "numbers": cc.squared_error(total, X, y),
        "labels": cc.logistic_loss(shared, X[:200], labels[:200], offset=-1),
        "close": cc.distance(shared, own),
    }
    report = cc.Problem(terms, {"monotone": cc.monotone(total) + cc.monotone(own)}).solve(solver)
    whole, difference = Textbook(4, k), Textbook(4, k)
    masses = np.pad(reference.moebius(), (0, len(whole.subsets) - 10))
    logits = first.integral(X[:200]) - 1
    expected = minimum(
        cp.sum_squares(np.linalg.qr(np.c_[shared.design(X), -y])[1] @ cp.hstack([whole.masses, 1]))
        + cp.sum(cp.logistic(logits) - cp.multiply(labels[:200], logits))
        + difference.ridge,
        [
            whole.masses == 2 * first.masses - second.masses + masses,
            difference.masses == first.masses - second.masses,
            whole.monotone,
            second.monotone,
        ],
    )
    assert report.objective == pytest.approx(expected, rel=1e-6)


def test_a_mixture_of_known_capacities_has_unknown_weights():
    X, weights = sample()[0], cp.Variable(2, nonneg=True)
    first, second = cc.Capacity.owa([1, 0, 0, 0]), cc.Capacity.random(4, 2, random_state=0)
    y = 0.3 * X.max(axis=1) + 0.7 * second.integral(X)
    mixture = first * weights[0] + second * weights[1]
    cc.Problem({"loss": cc.squared_error(mixture, X, y)}).solve()
    np.testing.assert_allclose(weights.value, [0.3, 0.7], atol=1e-7)
    factor = cp.Parameter(value=2.0)
    assert (mixture * factor).value.total == pytest.approx(2)
    assert (mixture / factor).value.total == pytest.approx(0.5)


def test_on_the_classifier_a_known_capacity_is_on_the_normalized_scale():
    X, _, labels = sample()
    reference = cc.Capacity.random(4, 2, random_state=1)

    def fitted(**options):
        return cc.ChoquisticClassifier(**options).fit(X, labels).capacity_

    tied = fitted(constraints=[lambda mu: mu == reference])
    np.testing.assert_allclose(tied.moebius(), reference.moebius(), atol=1e-7)
    above = fitted(constraints=[lambda mu: cc.monotone(mu - 0.8 * reference)])
    assert (above - 0.8 * reference).is_monotone(1e-6)
    assert not (above - 0.81 * reference).is_monotone(1e-6)
    by_ridge = fitted(penalty=lambda mu: cc.ridge(reference - mu))
    by_distance = fitted(penalty=lambda mu: cc.distance(mu, reference))
    np.testing.assert_allclose(by_ridge.moebius(), by_distance.moebius(), atol=1e-6)
    one = cp.Parameter(value=1.0)
    for penalty in (
        lambda mu: cc.ridge(reference * one - mu),
        lambda mu: cc.distance(mu, reference * one),
    ):
        np.testing.assert_allclose(fitted(penalty=penalty).moebius(), by_ridge.moebius(), atol=1e-6)


def test_a_difference_keeps_the_estimators_scaling():
    X, y, _ = sample()
    mu = cc.ChoquetRegressor().problem(100 * X, y).capacity
    difference = cc.Capacity.additive(np.ones(4)) - mu
    np.testing.assert_array_equal(difference.scale(X), mu.scale(X))
    assert not np.allclose(mu.scale(X), X)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda mu: mu - cc.CapacityVariable(["a", "c"]), ValueError, "criteria 'a', 'c', not"),
        (lambda mu: mu == cc.Capacity.owa([1, 0, 0]), ValueError, "criteria 0, 1, 2, not"),
        (lambda mu: mu * mu, TypeError, "product of two capacities"),
        (lambda mu: mu * cp.Variable(), cc.NotConvexError, "product of two variables"),
        (lambda mu: mu * cp.Parameter(2), ValueError, "scalar"),
        (lambda mu: mu * np.nan, ValueError, "finite"),
        (lambda mu: mu == 1, TypeError, "Take its total"),
        (lambda mu: mu <= cp.Variable(), TypeError, "Take its total"),
        (lambda mu: mu != -mu, cc.NotConvexError, "not a convex constraint"),
        (lambda mu: setattr(-mu, "value", None), AttributeError, "computed from variables"),
        (lambda mu: cc.distance(mu, [1, 2]), TypeError, "reference must be a Capacity"),
    ],
)
def test_bad_operands(action, error, message):
    with pytest.raises(error, match=message):
        action(cc.CapacityVariable(["a", "b"]))

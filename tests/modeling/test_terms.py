"""Terms on hand-set capacities, against definitions, and then in fits."""

from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import cvxchoquet as cc


def holding(capacity):
    mu = cc.CapacityVariable(capacity.criteria, capacity.k)
    mu.value = capacity
    return mu


def game(d, k, seed=0):
    masses = np.random.default_rng(seed).normal(size=len(reference.subsets(d, k)))
    return cc.Capacity.from_moebius(masses, d, k, order="cardinality")


def compiled(expression, mu):
    """The value that a solver finds, which tests the matrices and not the NumPy shortcuts."""
    pin = mu.moebius() == mu.value.moebius()
    if not expression.is_affine():
        return reference.minimum(expression, [pin])
    result = cp.Variable(expression.shape)
    reference.minimum(0, [pin, result == expression])
    return result.value


X, Y, LABELS = reference.sample(30)
QUANTITIES = [
    lambda mu: mu[0, 2, 3],
    lambda mu: mu.total,
    lambda mu: mu.values(order="binary"),
    lambda mu: mu.values(order="cardinality"),
    lambda mu: mu.moebius(containing=1),
    lambda mu: mu.moebius(1, 3),
    lambda mu: mu.integral(X - 0.5),
    lambda mu: mu.integral(X[0]),
    lambda mu: mu.integral(X.reshape(5, 6, 4)),
    lambda mu: mu.sipos(X - 0.5),
    lambda mu: mu.shapley(),
    lambda mu: mu.banzhaf(2),
    lambda mu: mu.interaction(),
    lambda mu: mu.interaction(0, 1, 2),
    lambda mu: mu.orness(),
    lambda mu: mu.veto(),
    lambda mu: mu.favor(),
]


@pytest.mark.parametrize("k", [1, 2, 3, 4])
def test_variables_and_capacities_share_one_vocabulary(k):
    capacity = game(4, k)
    for quantity in QUANTITIES:
        mu = holding(capacity)
        assert quantity(mu).shape == np.shape(quantity(capacity))
        assert_allclose(quantity(mu).value, quantity(capacity), atol=1e-12)
        assert_allclose(compiled(quantity(mu), mu), quantity(capacity), atol=1e-7)


@pytest.mark.parametrize("k", [1, 2, 3, 4])
def test_losses_and_penalties_match_their_definitions(k):
    capacity, weights = game(4, k), np.arange(30) % 4
    mu, value = holding(capacity), reference.table(capacity)
    output = np.array([reference.choquet(value, x) for x in X])
    masses = dict(zip(capacity.subsets, capacity.moebius(), strict=True))
    extras = {"offset": 0.3, "sample_weight": weights}
    expected = [
        (cc.squared_error(mu, X, Y, **extras), weights @ (output + 0.3 - Y) ** 2),
        (cc.absolute_error(mu, X, Y, **extras), weights @ abs(output + 0.3 - Y)),
        (cc.logistic_loss(mu, X, LABELS), np.logaddexp(0, output).sum() - LABELS @ output),
        (cc.ranking_loss(mu, X[:15], X[15:]), np.maximum(0.1 - output[:15] + output[15:], 0).sum()),
        (cc.ridge(mu), reference.mean_over_orders(value, 4, lambda w: w @ w)),
        (cc.gain_lasso(mu), reference.mean_over_orders(value, 4, lambda w: abs(w).sum())),
        (cc.lasso(mu), sum(abs(m) for s, m in masses.items() if len(s) > 1)),
        (
            cc.group_lasso(mu),
            sum(np.linalg.norm([m for s, m in masses.items() if i in s]) for i in range(4)),
        ),
    ]
    for other in (game(4, 1, 7), game(4, 3, 8), game(4, 4, 9)):
        gap = {subset: value[subset] - v for subset, v in reference.table(other).items()}
        expected.append(
            (cc.distance(mu, other), reference.mean_over_orders(gap, 4, lambda w: w @ w))
        )
    for term, number in expected:
        mu.value = capacity
        assert term.value == pytest.approx(number)
        assert compiled(term, mu) == pytest.approx(number, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("k", [1, 2, 4])
def test_entropy_and_variance_of_a_variable(k):
    capacity = cc.Capacity.random(4, k, random_state=1)
    mu = holding(capacity)
    assert mu.variance().value == pytest.approx(capacity.variance())
    assert compiled(-mu.entropy(), mu) == pytest.approx(-capacity.entropy(), abs=1e-6)


def test_where_l1_misleads():
    for seed in range(3):
        assert cc.gain_lasso(
            holding(cc.Capacity.random(4, random_state=seed))
        ).value == pytest.approx(1)
    mu = cc.CapacityVariable(3)
    reference.minimum(cp.norm1(mu.values(order="binary")), [*cc.monotone(mu), mu.total == 1])
    assert_allclose(mu.value.integral(X[:, :3]), X[:, :3].min(axis=1), atol=1e-6)


def second_differences(v):
    pairs = combinations(range(5), 2)
    return [
        v[s | {i, j}] - v[s | {i}] - v[s | {j}] + v[s]
        for i, j in pairs
        for s in v
        if not s & {i, j}
    ]


def linear_above_two(v, K=None):
    total = v[frozenset(range(5))]
    low = v[frozenset(range(3))] if K is None else K * total
    return [v[s] - low - (len(s) - 3) / 2 * (total - low) for s in v if len(s) > 2]


def both_signs(differences):
    return [*differences, *(-difference for difference in differences)]


def mass(v, s):
    return sum((-1) ** len(s - t) * v[t] for t in v if t <= s)


# Each family on five criteria, and the quantities that its definition keeps non-negative.
FAMILIES = {
    "monotone": (
        cc.monotone,
        lambda v: [v[s | {i}] - v[s] for s in v for i in range(5) if i not in s],
    ),
    "symmetric": (
        cc.symmetric,
        lambda v: both_signs([v[s] - v[frozenset(range(len(s)))] for s in v]),
    ),
    "submodular": (cc.submodular, lambda v: [-x for x in second_differences(v)]),
    "supermodular": (cc.supermodular, second_differences),
    "belief": (cc.belief, lambda v: [mass(v, s) for s in v]),
    "k_tolerant": (
        lambda mu: cc.k_tolerant(mu, 4),
        lambda v: both_signs([v[s] - v[frozenset(range(5))] for s in v if len(s) >= 4]),
    ),
    "k_interactive": (
        lambda mu: cc.k_interactive(mu, 2),
        lambda v: both_signs(linear_above_two(v)),
    ),
    "k_interactive with K": (
        lambda mu: cc.k_interactive(mu, 2, K=0.6),
        lambda v: both_signs(linear_above_two(v, 0.6)),
    ),
    "no_interaction": (
        lambda mu: cc.no_interaction(mu, [[0, 1], [2, 3]]),
        lambda v: both_signs([mass(v, s) for s in v if s & {0, 1} and s & {2, 3}]),
    ),
}


@pytest.mark.parametrize("k", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("name", FAMILIES)
def test_families_are_exactly_their_definitions(name, k):
    family, definition = FAMILIES[name]
    subsets = reference.subsets(5, k)
    rows = {
        frozenset(s): np.array([set(t) <= set(s) for t in subsets], float)
        for s in reference.subsets(5, smallest=0)
    }
    matrix, target = np.array(definition(rows)), game(5, k, seed=k)
    mu, masses = cc.CapacityVariable(5, k), cp.Variable(len(subsets))

    mu.value = target
    assert all(c.value() for c in family(mu)) == (matrix @ target.moebius() >= -1e-12).all()

    # Equal projections of a random point show that the family is neither too wide nor too narrow.
    ours = reference.minimum(cp.sum_squares(mu.moebius() - target.moebius()), family(mu))
    theirs = reference.minimum(cp.sum_squares(masses - target.moebius()), [matrix @ masses >= 0])
    assert ours == pytest.approx(theirs, rel=1e-6, abs=1e-7)
    mu.value = cc.Capacity.from_moebius(masses.value, 5, k, order="cardinality")
    assert all(c.value(1e-6) for c in family(mu))


@pytest.mark.parametrize("k", [2, None])
@pytest.mark.parametrize("name", FAMILIES)
def test_families_bind_in_estimators(name, k, solver):
    family, definition = FAMILIES[name]
    X, y, labels = reference.sample(d=5)
    for model, target in [(cc.FuzzyMeasureRegressor, y), (cc.ChoquisticClassifier, labels)]:
        capacity = model(k=k, constraints=[family], solver=solver).fit(X, target).capacity_
        assert min(definition(reference.table(capacity))) > -1e-6


def test_pairwise_terms_need_no_lattice():
    mu = cc.CapacityVariable(70, k=2)
    constraints = {"monotone": cc.monotone(mu), "one": mu.total == 1, "owa": cc.symmetric(mu)}
    constraints |= {"sub": cc.submodular(mu), "tolerant": cc.k_tolerant(mu, 69)}
    cc.Problem({"variance": mu.variance()}, constraints).solve()
    assert_allclose(mu.value.shapley(), 1 / 70, atol=1e-8)
    assert mu.value[range(1, 70)] == pytest.approx(1)


def test_penalties_do_what_they_promise(solver):
    X, y, labels = reference.sample(300)
    additive = cc.FuzzyMeasureRegressor(k=3, penalty=cc.lasso, penalty_weight=50, solver=solver)
    assert_allclose(additive.fit(X, y).capacity_.moebius(min_size=2), 0, atol=1e-7)
    expert = cc.Capacity.random(4, random_state=3)
    pulled = {"k": None, "penalty": lambda mu: cc.distance(mu, expert), "penalty_weight": 1e7}
    for model, target in [(cc.FuzzyMeasureRegressor, y), (cc.ChoquisticClassifier, labels)]:
        capacity = model(solver=solver, **pulled).fit(X, target).capacity_
        assert_allclose(capacity.moebius(), expert.moebius(), atol=1e-3)


@pytest.mark.parametrize(("norm", "solver"), [(2, "CLARABEL"), (np.inf, "OSQP")])
def test_the_group_lasso_drops_a_useless_criterion(norm, solver):
    X, _, _ = reference.sample(300)
    model = cc.ChoquetRegressor(penalty=lambda mu: cc.group_lasso(mu, norm), solver=solver)
    capacity = (
        model.set_params(penalty_weight=10).fit(X, X[:, :3].sum(1) + X[:, :2].min(1)).capacity_
    )
    assert_allclose(capacity.moebius(containing=3), 0, atol=1e-6)
    assert (capacity.shapley()[:3] > 0.1).all()


def test_the_ranking_loss_learns_an_order():
    truth, rows = (
        cc.Capacity.random(4, 2, random_state=0),
        np.random.default_rng(0).random((2, 600, 4)),
    )
    first_wins = (truth.integral(rows[0]) > truth.integral(rows[1]))[:, None]
    better, worse = np.where(first_wins, rows, rows[::-1])
    mu = cc.CapacityVariable(4, k=2)
    loss = cc.ranking_loss(mu, better[:300], worse[:300], margin=0.01)
    cc.Problem({"ranking": loss}, {"monotone": cc.monotone(mu), "one": mu.total == 1}).solve()
    assert np.mean(mu.value.integral(better[300:]) > mu.value.integral(worse[300:])) > 0.97


def test_plain_cvxpy_recovers_weights_from_inputs_near_10_000():
    X = 10_000 + np.random.default_rng(0).random((200, 4))
    weights = [0.1, 0.2, 0.3, 0.4]
    for k in (1, 2, None):
        mu = cc.CapacityVariable(4, k)
        for constraints in ([], [*cc.monotone(mu), mu.total == 1]):
            reference.minimum(cc.squared_error(mu, X, X @ weights), constraints)
            assert_allclose(mu.value.shapley(), weights, atol=1e-4)


def test_terms_keep_their_own_copy_of_the_data():
    mu, rows = holding(game(4, 2)), np.asfortranarray(X)
    loss = cc.squared_error(mu, rows, Y)
    rows[:] = 0
    assert loss.value == pytest.approx(np.sum((mu.value.integral(X) - Y) ** 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda mu: cc.squared_error(mu, X, Y[:5]), "y has 5 entries"),
        (lambda mu: cc.squared_error(mu, X, Y, offset=cp.Variable((30, 1))), "offset"),
        (lambda mu: cc.logistic_loss(mu, X, LABELS + 1), "y must hold"),
        (lambda mu: cc.ranking_loss(mu, X, X[:3]), "worse has 3"),
        (lambda mu: cc.ridge(game(4, 2)), "CapacityVariable"),
        (lambda mu: cc.distance(mu, game(3, 2)), "reference has the criteria"),
        (lambda mu: cc.no_interaction(mu, [[0, 1], [1, 2]]), "Duplicate"),
        (lambda mu: setattr(mu, "value", game(4, 3)), "more than k=2"),
        (lambda mu: cc.CapacityVariable(3, k=0), "k must be"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(cc.CapacityVariable(4, 2))

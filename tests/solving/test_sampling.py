import json

import cvxpy as cp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy.stats import ks_2samp, kstest

import cvxchoquet as cc

ROWS = np.array([[0.9, 0.2, 0.5], [0.3, 0.8, 0.4]])


def draw(mu, n=4000, **rules):
    problem = cc.Problem(constraints={"monotone": cc.monotone(mu), "total": mu.total == 1} | rules)
    return problem.sample(mu, n, random_state=0)


def masses(capacities):
    return np.array([capacity.moebius() for capacity in capacities])


@pytest.fixture(scope="module")
def by_rejection():
    """Uniform masses at d=3 and k=2, from a box that holds them all."""
    rng = np.random.default_rng(0)
    free = rng.uniform([0, 0, 0, -1, -1], 1, (2_000_000, 5))
    found = np.column_stack([free, 1 - free.sum(axis=1)])
    return found[(found @ reference.edge_rows(3, 2)[0].T >= 0).all(axis=1)]


def assert_same_distribution(found, expected):
    assert len(expected) > 2000
    for own, other in zip(found.T, expected.T, strict=True):
        assert ks_2samp(own, other).statistic < 0.045


@pytest.mark.parametrize("d", [3, 4])
def test_the_exact_means_of_uniform_capacities(d, data_folder):
    known = json.loads((data_folder / "references.json").read_bytes())
    means = known["uniform_capacity_mean_by_size"][str(d)]
    draws = draw(cc.CapacityVariable(d), 20_000)
    values = np.array([mu.values(order="cardinality")[1:-1] for mu in draws])
    expected = [means[str(len(subset))] for subset in reference.subsets(d, d - 1)]
    errors = values.std(axis=0) / np.sqrt(draws.effective_sample_size)
    assert (np.abs(values.mean(axis=0) - expected) < 4 * errors).all()
    assert draws.effective_sample_size > 10_000


def test_pairwise_capacities_agree_with_rejection_sampling(by_rejection):
    mu = cc.CapacityVariable(3, k=2)
    assert_same_distribution(masses(draw(mu)), by_rejection)
    first, second = mu.integral(ROWS)
    found = masses(draw(mu, a=first >= second + 0.05, b=mu.interaction(0, 1) <= 0.1))
    lead = np.subtract(*reference.minima(ROWS, 2))
    assert (found @ lead >= 0.05 - 1e-9).all()
    assert (found @ reference.edge_rows(3, 2)[0].T >= -1e-9).all()
    meets = (by_rejection @ lead >= 0.05) & (by_rejection[:, 3] <= 0.1)
    assert_same_distribution(found, by_rejection[meets])


def with_variables(mu):
    margin, threshold, copy = cp.Variable(), cp.Variable(), cp.Variable()
    return [copy == 2 * mu[0], copy >= threshold + margin, threshold >= 2 * mu[1], margin >= 0.1]


@pytest.mark.parametrize(
    ("rule", "meets"),
    [
        (with_variables, lambda m: m[:, 0] >= m[:, 1] + 0.05),
        (lambda mu: cc.lasso(mu) <= 0.6, lambda m: np.abs(m[:, 3:]).sum(axis=1) <= 0.6),
        (
            lambda mu: cp.sum_largest(mu.moebius(max_size=1), 2) <= 0.9,
            lambda m: np.sort(m[:, :3])[:, 1:].sum(axis=1) <= 0.9,
        ),
    ],
)
def test_other_variables_do_not_bend_the_distribution(rule, meets, by_rejection):
    mu = cc.CapacityVariable(3, k=2)
    found = masses(draw(mu, rule=rule(mu)))
    assert_same_distribution(found, by_rejection[meets(by_rejection)])


@pytest.mark.parametrize("width", [1e-3, 1e-7, 0])
def test_thin_and_flat_polytopes(width):
    mu = cc.CapacityVariable(4, k=1)
    draws = draw(mu, above=mu[0] >= mu[1], below=mu[0] <= mu[1] + width)
    weights = masses(draws)
    assert draws.effective_sample_size > 1500
    assert (np.abs(weights[:, 0] - weights[:, 1] - width / 2) <= width / 2 + 1e-9).all()
    # The first two weights together, and the other two, are uniform on a triangle.
    for share in (weights[:, :2].sum(axis=1), weights[:, 2]):
        assert kstest(share, "beta", (1, 2)).statistic < 0.035
    if width:
        assert kstest((weights[:, 0] - weights[:, 1]) / width, "uniform").statistic < 0.035


def test_equalities_that_monotonicity_implies(by_rejection):
    mu = cc.CapacityVariable(4, k=2)
    found = masses(draw(mu, idle=mu.shapley(3) <= 0))
    has_last = np.array([3 in subset for subset in mu.subsets])
    assert np.abs(found[:, has_last]).max() < 1e-12
    assert_same_distribution(found[:, ~has_last], by_rejection)


@pytest.mark.parametrize("total", [1e-6, 1e6])
def test_any_units(total, by_rejection):
    mu = cc.CapacityVariable(3, k=2)
    assert_same_distribution(masses(draw(mu, total=mu.total == total)) / total, by_rejection)


def test_a_single_capacity_a_single_draw_and_the_seed():
    mu = cc.CapacityVariable(["a", "b"], k=1)
    assert_allclose(masses(draw(mu, 3, equal=mu["a"] == mu["b"])), 0.5)
    assert len(draw(mu, 1)) == 1
    assert draw(mu, 5) == draw(mu, 5)
    assert draw(mu, 5)[0].criteria == ("a", "b")
    assert mu.value is None


def test_the_classifiers_problem_gives_normalized_capacities(by_rejection):
    X, _, labels = reference.sample(50, d=3)
    problem = cc.ChoquisticClassifier().problem(X, labels)
    assert_same_distribution(masses(problem.sample(problem.capacity, 4000, 0)), by_rejection)


def test_what_is_no_bounded_polytope_is_refused():
    mu = cc.CapacityVariable(3)
    with pytest.raises(cc.UnboundedError, match="do not bound"):
        draw(mu, total=mu.total >= 1)
    with pytest.raises(cc.UnboundedError, match="do not bound"):
        cc.Problem().sample(mu, 5)
    with pytest.raises(ValueError, match=r"polytope.*'spread'"):
        draw(mu, spread=mu.entropy() >= 0.5)
    with pytest.raises(ValueError, match=r"integers.*'maxitive'"):
        draw(mu, maxitive=cc.k_maxitive(mu, 1))
    with pytest.raises(cc.InfeasibleError, match="'high'"):
        draw(mu, high=mu[0] >= 2)
    with pytest.raises(ValueError, match="n must"):
        draw(mu, 0)
    with pytest.raises(cc.TooLargeError, match="300 coefficients"):
        draw(cc.CapacityVariable(9))
    with pytest.raises(cc.TooLargeError, match="too long"):
        draw(cc.CapacityVariable(8), 10**6)

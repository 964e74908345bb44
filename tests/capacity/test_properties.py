import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

import cvxchoquet as cc

NUMBERS = st.floats(-10, 10) | st.sampled_from([0.0, 1.0])  # ties on purpose


@st.composite
def games(draw):
    d = draw(st.integers(1, 5))
    k = draw(st.integers(1, d))
    masses = draw(arrays(float, len(reference.subsets(d, k)), elements=NUMBERS))
    return cc.Capacity.from_moebius(masses, d, k, order="cardinality"), draw(
        arrays(float, d, elements=NUMBERS)
    )


@given(games(), st.sampled_from(["binary", "cardinality"]))
def test_transforms_round_trip(game, order):
    mu, _ = game
    masses = cc.Capacity.from_values(mu.values(order=order), order=order).moebius()
    assert_allclose(masses, np.pad(mu.moebius(), (0, masses.size - len(mu.subsets))), atol=1e-10)
    assert_allclose(mu.conjugate().conjugate().moebius(), mu.moebius(), atol=1e-10)


@given(games())
def test_shapley_values_sum_to_the_total(game):
    mu, _ = game
    assert mu.shapley().sum() == pytest.approx(mu.total, abs=1e-10)


@given(games())
def test_the_integral_matches_its_definition(game):
    mu, x = game
    assert mu.integral(x) == pytest.approx(reference.choquet(reference.table(mu), x), abs=1e-9)


@given(games(), st.integers(0, 1000), st.floats(0, 5))
def test_the_integral_is_monotone_and_between_min_and_max(game, seed, rise):
    shape, x = game
    mu = cc.Capacity.random(len(x), shape.k, random_state=seed)
    assert x.min() - 1e-10 <= mu.integral(x) <= x.max() + 1e-10
    assert (mu.integral(x + rise * np.eye(len(x))) >= mu.integral(x) - 1e-10).all()


@given(games(), st.randoms())
def test_permuting_criteria_permutes_the_indices(game, random):
    mu, x = game
    order = random.sample(range(len(x)), len(x))
    permuted = cc.Capacity.from_values(mu.to_dict(), criteria=order)
    assert permuted.integral(x[order]) == pytest.approx(mu.integral(x), abs=1e-9)
    assert_allclose(permuted.shapley(), mu.shapley()[order], atol=1e-10)
    assert_allclose(permuted.interaction(), mu.interaction()[np.ix_(order, order)], atol=1e-10)


@given(st.permutations(range(4)), st.sampled_from(["single", "max", "chain"]), st.integers(0, 9))
def test_permuting_columns_permutes_the_fit(order, bias, seed):
    X, y, _ = reference.sample(40, seed=seed)
    X = np.round(3 * X)
    fits = [cc.ChoquetRegressor(bias=bias, scaling=None).fit(Z, y) for Z in (X, X[:, order])]
    assert_allclose(fits[1].capacity_.shapley(), fits[0].capacity_.shapley()[order], atol=1e-6)
    assert_allclose(fits[1].predict(3 - X[:, order]), fits[0].predict(3 - X), atol=1e-6)

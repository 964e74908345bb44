"""Rounding never becomes signal. The answers are those for the same data without the rounding."""

from itertools import product

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy.stats import rankdata
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import StandardScaler

import cvxchoquet as cc

X, Y, LABELS = reference.sample(200, 3)
SCALINGS = ["standard", "minmax", "quantile"]
RNG = np.random.default_rng(0)
STARS = RNG.integers(0, 8, (400, 3))
SCORE = STARS.min(axis=1) + STARS[:, 0] + RNG.normal(size=400)
HALF = RNG.random((400, 3)) < 0.5
SPELLINGS = {
    "product": np.where(HALF, STARS / 10, STARS * 0.1),
    "single": np.where(HALF, np.float32(STARS / 10), np.float32(STARS) * np.float32(0.1)),
    "mixed": np.where(HALF, STARS / 10, np.float32(STARS / 10)),
    "difference": np.where(HALF, STARS / 10, (STARS / 10 + 100.1) - 99.9 - 0.2),
    "shifted": np.where(HALF, STARS / 10 + 1e5, np.nextafter(STARS / 10 + 1e5, 0)),
}


def unpenalized(**parameters):
    return cc.ChoquetRegressor(alpha=0, **parameters)


def assert_same_fit(model, rows, exact, y, atol=1e-6):
    expected = model.fit(exact, y).predict(exact), model.capacity_.moebius()
    assert_allclose(model.fit(rows, y).capacity_.moebius(), expected[1], atol=atol)
    assert_allclose(model.predict(rows), expected[0], atol=atol)


@pytest.mark.parametrize("parameters", [{}, {"k": 1}, {"levels": 3}, {"bias": "chain"}], ids=str)
@pytest.mark.parametrize(("factor", "shift"), [(1, 1e5), (1.8, 32), (1e-3, 1e4), (-1, 1e6)])
@pytest.mark.parametrize("scaling", SCALINGS)
def test_a_copy_in_other_units_is_the_same_column(scaling, factor, shift, parameters):
    rows, exact = np.c_[factor * X[:, 0] + shift, X], np.c_[np.sign(factor) * X[:, 0], X]
    assert_same_fit(unpenalized(scaling=scaling, **parameters), rows, exact, Y)


@pytest.mark.parametrize(("factor", "shift"), [(3, 0), (1, 100), (-1e9, 0), (1, 1e5)])
@pytest.mark.parametrize("scaling", SCALINGS)
def test_a_copy_in_single_precision(scaling, factor, shift):
    rows = np.float32(np.c_[factor * X[:, 0] + shift, X])
    exact = np.c_[np.sign(factor) * X[:, 0], X]
    model, expected = (unpenalized(scaling=scaling).fit(table, Y) for table in (rows, exact))
    assert_allclose(model.capacity_.moebius(), expected.capacity_.moebius(), atol=1e-5)
    # The copy itself is off by up to 0.004, or by a rank.
    assert_allclose(model.predict(rows), expected.predict(exact), atol=0.004)


@pytest.mark.parametrize("count", [200, 30_000])
@pytest.mark.parametrize(
    ("scaling", "dtype", "shift"),
    [("standard", float, 1e5), ("minmax", np.float32, 10), (None, np.float32, 10)],
)
def test_a_shifted_sum_of_columns(scaling, dtype, shift, count):
    rows, y, _ = reference.sample(count, 3)
    table = np.c_[rows, rows[:, 0] + 2 * rows[:, 1] + shift].astype(dtype)
    model = unpenalized(k=1, scaling=scaling).fit(table, y)
    assert_allclose(model.predict(table), LinearRegression().fit(rows, y).predict(rows), atol=1e-5)


def test_a_copy_that_was_scaled_before():
    rows = StandardScaler().fit_transform(np.c_[X, X[:, 0] + 1e5])
    assert_same_fit(unpenalized(), rows, X[:, [0, 1, 2, 0]], Y)


def test_the_classifier_and_the_search_with_a_copy():
    rows, exact = np.c_[X, X[:, 0] + 1e5], X[:, [0, 1, 2, 0]]
    model = cc.ChoquisticClassifier(alpha=0, scaling="minmax", constraints={"monotone": None})
    assert_same_fit(model, rows, exact, LABELS, atol=1e-5)
    assert_same_fit(cc.ChoquetRegressorCV(alphas=[0, 1], cv=3, levels=1), rows, exact, Y, atol=1e-5)


def test_a_small_real_difference_is_kept():
    rows = np.c_[X[:, 0], X[:, 0] + 1e-8 * X[:, 1]]
    assert_allclose(unpenalized(k=1).fit(rows, X[:, 1]).predict(rows), X[:, 1], atol=1e-5)


def test_columns_that_agree_in_a_sample_or_an_outlier_are_no_copies():
    rows = np.random.default_rng(0).random((5000, 1)) + np.array([0, 1e5])
    rows[1001, 1] = rows[1000, 1]
    y = 1.0 * (np.arange(5000) == 1001)
    assert_allclose(unpenalized(k=1).fit(rows, y).predict(rows), y, atol=1e-6)
    spoiled = np.vstack([X[1:], np.full(3, 1e30)])
    assert_same_fit(unpenalized(scaling="quantile"), spoiled, rankdata(spoiled, axis=0), Y)


@pytest.mark.parametrize("value", [0.3, 1e5 + 0.3, np.float32(0.3), np.float32(1)])
@pytest.mark.parametrize("scaling", [*SCALINGS, None])
def test_a_column_that_is_constant_up_to_rounding(scaling, value):
    column = np.where(np.median(Y) < Y, np.nextafter(value, 0 * value), value)
    model = unpenalized(scaling=scaling, directions="auto")
    assert_same_fit(model, np.c_[X, column], np.c_[X, np.full(200, value)], Y, atol=1e-5)
    assert model.directions_[3] == 1


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_ties_share_a_rank(spelling):
    rows = SPELLINGS[spelling]
    scaler = cc.ChoquetRegressor(scaling="quantile").fit(rows, SCORE).scaler_
    assert_allclose(scaler.transform(rows), (rankdata(STARS, axis=0) - 0.5) / 400, atol=1e-15)


@pytest.mark.parametrize(
    "column",
    [
        10.0 ** -np.arange(200),
        1.7e12 + np.arange(200),
        1e7 + np.arange(200, dtype=np.float32),
        1e6 + np.arange(200) % 2 / 4,
        np.r_[np.arange(199) % 5 / 10, 1e30],
    ],
)
def test_close_values_that_are_no_ties_keep_their_ranks(column):
    scaler = cc.ChoquetRegressor(scaling="quantile").fit(column[:, None], Y).scaler_
    assert_allclose(scaler.transform(column[:, None])[:, 0], (rankdata(column) - 0.5) / 200)


@pytest.mark.parametrize(
    "parameters", [{"bias": "max"}, {"bias": "chain"}, {"levels": 12}], ids=str
)
@pytest.mark.parametrize(
    ("scaling", "spelling"),
    # Without a scaling, nothing tells a remainder of 1e-14 from a number in small units.
    [case for case in product([*SCALINGS, None], SPELLINGS) if case != (None, "difference")],
)
def test_ties_in_the_last_digit(scaling, spelling, parameters):
    rows, exact = SPELLINGS[spelling], STARS / 10
    model = unpenalized(scaling=scaling, **parameters).fit(exact, SCORE)
    expected = model.predict(exact), model.coverage(exact).counts, model.level_edges_.size
    assert_allclose(model.fit(rows, SCORE).predict(rows), expected[0], atol=1e-4)
    assert (model.coverage(rows).counts, model.level_edges_.size) == expected[1:]


@pytest.mark.parametrize("bias", ["max", "chain"])
@pytest.mark.parametrize("scaling", SCALINGS)
def test_ties_between_columns_in_other_units(scaling, bias, tmp_path):
    stars = np.column_stack([RNG.permutation(STARS[:, 0]) for _ in range(3)])
    rows, y = stars * [0.1, 1, 0.7] + [1e5, 0, 3], SCORE + 5 * (stars[:, 0] == stars[:, 1])
    model = unpenalized(scaling=scaling, bias=bias)
    expected = model.fit(stars, y).predict(stars)
    problem = model.problem(rows, y, np.full(400, 0.1))
    problem.solve()
    cc.save(problem.to_estimator(), tmp_path / "model.json")
    assert_allclose(cc.load(tmp_path / "model.json").predict(rows), expected, atol=1e-6)
    assert_allclose(problem.prediction(rows).value, expected, atol=1e-6)


def test_rounding_does_not_decide_a_direction():
    noise, rare = RNG.random(400), np.arange(400) < 8
    column = np.where(rare, 0.5, np.where(noise > 0.5, 3 / 10, 3 * 0.1))  # falls with the noise
    model = cc.ChoquetRegressor(directions="auto")
    for rows, y in [(column, noise + rare), (noise + rare, column)]:
        assert model.fit(rows[:, None], y).directions_[0] == 1

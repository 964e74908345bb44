"""The additive models on tables as users bring them."""

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

import cvxchoquet as cc
from cvxchoquet import ChoquetGAMClassifier, ChoquetGAMRegressor

RNG, N = np.random.default_rng(0), 120
SIZES = ["small", "medium", "large"]
X = pd.DataFrame(
    {
        "age": RNG.integers(20, 70, N),
        "income": np.where(RNG.random(N) < 0.15, np.nan, RNG.lognormal(10, 1, N)),
        "owner": RNG.random(N) < 0.5,
        "job": RNG.choice(np.array(["clerk", "farmer", "nurse", None]), N),
        "size": pd.Categorical(RNG.choice(SIZES, N), SIZES, ordered=True),
    }
)
Y = np.log(X.income.fillna(1e3)) + X.owner * X.age / 30 + (X.job == "nurse") + X["size"].cat.codes
Y += 0.2 * RNG.normal(size=N)


@pytest.fixture(scope="module")
def model():
    return ChoquetGAMRegressor().fit(X, Y)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: pl.from_pandas(X).with_columns(pl.col("size").cast(pl.Enum(SIZES))),
        pa.Table.from_pandas,
        lambda X: X.convert_dtypes(),
        lambda X: X.astype({"job": "category", "owner": object}),
        lambda X: X.assign(size=X["size"].cat.codes).to_numpy(object),
        lambda X: X.assign(job=X.job.fillna(" ")),
        lambda X: X.assign(age=1.7e9 + 1e3 * X.age, income=1e-150 * X.income),
        lambda X: X.assign(income=-1e150 * X.income),
        lambda X: X.assign(
            one=1.0, same="x", nothing=np.nan, third=np.where(X.owner, 0.1 + 0.2, 0.3)
        ),
        lambda X: X[X.columns[::-1]],
    ],
)
def test_the_form_of_a_table_does_not_matter(model, convert):
    table, tolerance = convert(X), 0.02
    other = ChoquetGAMRegressor().fit(table, Y.to_numpy())
    assert_allclose(other.predict(table), model.predict(X), atol=tolerance)
    assert sum(len(term) == 1 for term in other.terms_) == 5


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 0), (1, 1e7)])
def test_the_units_of_y_do_not_matter(unit, origin):
    model = ChoquetGAMRegressor(monotone={"age": -1, "size": 1})
    expected = model.fit(X, Y).predict(X)
    assert_allclose(
        (model.fit(X, origin + unit * Y).predict(X) - origin) / unit, expected, atol=1e-3
    )


def test_what_is_unseen_gets_the_average_effect(model):
    row = X.iloc[[3] * N].reset_index(drop=True)
    for name, unseen in [("job", "pilot"), ("owner", None)]:
        average = model.predict(row.assign(**{name: X[name]})).mean()
        assert model.predict(row[:1].assign(**{name: unseen}))[0] == pytest.approx(average)
    with pytest.warns(cc.FitWarning, match="'size' of X holds 'huge', outside its ordered"):
        huge = model.predict(row[:1].assign(size="huge"))
    assert huge[0] == pytest.approx(model.predict(row.assign(size=X["size"])).mean(), abs=0.02)


def test_a_gap_has_its_own_effect(model):
    gaps = X.income.isna()
    assert (model.predict(X.assign(size="")) == model.predict(X.assign(size=None))).all()
    assert abs(model.predict(X[gaps]).mean() - Y[gaps].mean()) < 0.05


def test_a_column_that_was_empty_may_later_hold_anything():
    model = ChoquetGAMRegressor(k=1, monotone=1).fit(X.assign(note=None), Y)
    assert (model.predict(X.assign(note="late")) == model.predict(X.assign(note=3))).all()


@pytest.mark.parametrize(
    ("rows", "y"),
    [(X[:1], Y[:1]), (X, np.full(N, 7.0)), (X, np.zeros(N)), (np.ones((N, 2)), Y), (X[:2], [4, 4])],
)
def test_with_nothing_to_learn_it_predicts_the_mean(rows, y):
    model = ChoquetGAMRegressor(monotone=1).fit(rows, y)
    assert_allclose(model.predict(rows), np.mean(y), atol=1e-4)


def test_separable_classes_have_finite_logits():
    model = ChoquetGAMClassifier().fit(X, X.age > 40)
    assert model.score(X, X.age > 40) == 1
    assert np.isfinite(model.decision_function(X)).all()


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([f"{x:.2f}".replace(".", ",") for x in Y], "mostly numbers.*decimal"),
        ([f"{age}%" for age in X.age], "mostly numbers"),
        (["n/a", *map(str, X.age[1:])], "mostly numbers.*'n/a'"),
        (X.age.astype(str), "mostly numbers"),
        ([f"id{i}" for i in range(N)], "identifier"),
        (pd.date_range("2020", periods=N).strftime("%Y-%m-%dT%H:%MZ"), "dates.*parse_dates"),
        (pd.date_range("2020", periods=N).strftime("%b %d, %Y"), "dates"),
        (np.where(X.owner, np.inf, 1), "infinity"),
    ],
)
def test_a_bad_column_is_named(column, message):
    with pytest.raises(ValueError, match=f"Column 'bad' of X.*{message}"):
        ChoquetGAMRegressor().fit(X.assign(bad=column), Y)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"monotone": {"agee": 1}}, "monotone names 'agee', but X has the columns 'age'"),
        ({"monotone": {"job": 1}}, "'job'.*no order"),
        ({"monotone": {"age": 2}}, "1, -1 or 0 for 'age'"),
        ({"monotone": ["age"]}, "signs by name"),
        ({"monotone": True}, "monotone must be"),
        ({"interactions": ("age", "job")}, "list of tuples.*the entry 'age'"),
        ({"interactions": 3}, "list of tuples"),
        ({"interactions": [("age", "pay")]}, "interactions names 'pay'"),
        ({"interactions": [("age", "age")]}, "Duplicate"),
        ({"interactions": [("age", "job")], "k": 1}, "larger than k=1"),
        ({"k": 0}, "k must be"),
        ({"interactions": ["Auto"]}, "may also hold 'auto'; got the entry 'Auto'"),
        ({"max_interactions": -1}, "max_interactions must be an integer of at least 0"),
        ({"max_interactions": 2.5}, "max_interactions must be an integer"),
        ({"max_interactions": 3, "interactions": [("age", "job", "size")]}, "is 3, but.*lists 4"),
        ({"no_interactions": "age"}, "no_interactions must be a list of names"),
        ({"no_interactions": ["pay"]}, "no_interactions names 'pay'"),
        ({"no_interactions": ["age"], "interactions": [("age", "job")]}, "both name 'age'"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        ChoquetGAMRegressor(**parameters).fit(X, Y)


def test_bad_rows(model):
    with pytest.raises(ValueError, match=r"'size' of X holds 3.*positions from 0 to 2"):
        model.predict(X.assign(size=3))
    with pytest.raises(ValueError, match=r"'age' of X holds text.*held numbers in training"):
        model.predict(X.assign(age="old"))
    with pytest.raises(ValueError, match="high must be one row, got 2"):
        model.capacity_between(X.iloc[0], X[:2])
    with pytest.raises(NotFittedError):
        ChoquetGAMRegressor().capacity_between(X.iloc[0], X.iloc[1])


def levels(*counts):
    rows = np.arange(max(3000, *counts))
    return pd.DataFrame({i: pd.Categorical(rows % n) for i, n in enumerate(counts)})


@pytest.mark.parametrize(
    ("parameters", "table", "message"),
    [
        ({}, lambda: np.zeros((5, 1001)), "1,001 features"),
        ({}, lambda: levels(3, 50_001), "50,001 of them in 1"),
        ({"interactions": [(0, 1)]}, lambda: levels(300, 200), "60,000 values"),
        ({"interactions": [range(6)], "k": 6}, lambda: np.eye(6), "5 features in a table"),
        ({"loss": cp.square}, lambda: np.zeros((600_000, 2)), "HuberLoss"),
    ],
)
def test_sizes_that_cannot_fit_are_refused(parameters, table, message):
    rows = table()
    with pytest.raises(cc.TooLargeError, match=message):
        ChoquetGAMRegressor(**parameters).fit(rows, np.arange(len(rows)))

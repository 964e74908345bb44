"""Covariates and learned gaps, against linear models on indicator columns."""

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score

import cvxchoquet as cc

OPTIONS = {"covariates": ["age", "town"], "missing": "learn"}


def raw_table(n=300):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.uniform(size=(n, 3)) * [1, 50, 1e4], columns=["a", "b", "c"])
    table.insert(1, "town", generator.choice(["north", "south", "west"], n))
    table["age"] = generator.normal(40, 10, n)
    y = np.minimum(table["a"], table["b"] / 50) + table["a"] + table["b"] / 50 + table["c"] / 1e4
    y += 0.6 * (table["town"] == "west") - 0.03 * table["age"] + generator.normal(0, 0.3, n)
    for name in ["b", "town", "age"]:
        gaps = generator.uniform(size=n) < 0.1
        table[name], y = table[name].mask(gaps), y + 0.4 * gaps
    return table, y.to_numpy()


TABLE, Y = raw_table()
LABELS = Y + np.random.default_rng(1).logistic(0, 0.3, Y.size) > np.median(Y)
NUMBERS = TABLE.drop(columns="town")
INDICATORS = pd.concat(
    [
        NUMBERS.fillna(NUMBERS.median()),
        TABLE[["b", "age"]].isna().add_suffix(" gap"),
        pd.get_dummies(TABLE["town"]),
    ],
    axis=1,
).astype(float)


def test_an_additive_fit_is_least_squares_on_indicator_columns(solver):
    model = cc.ChoquetRegressor(k=1, alpha=0, solver=solver, **OPTIONS).fit(TABLE, Y)
    expected = LinearRegression().fit(INDICATORS / INDICATORS.std(), Y)
    assert_allclose(model.predict(TABLE), expected.predict(INDICATORS / INDICATORS.std()), 0, 1e-6)
    slopes, towns = expected.coef_ / INDICATORS.std(), model.covariate_effects_["town"]
    assert model.covariate_effects_["age"] == pytest.approx(slopes["age"], abs=1e-7)
    assert list(towns) == ["north", "south", "west", None]
    assert_allclose([towns[t] - towns[None] for t in slopes.index[-3:]], slopes[-3:], atol=1e-6)
    gaps = {"b": slopes["b gap"], "age": slopes["age gap"]}
    assert model.missing_effects_ == pytest.approx(gaps, abs=1e-6)
    assert model.capacity_.criteria == ("a", "b", "c")


def test_an_additive_classifier_is_logistic_regression_on_indicator_columns(solver):
    model = cc.ChoquisticClassifier(k=1, alpha=0, scaling="minmax", solver=solver, **OPTIONS)
    design = INDICATORS / INDICATORS.std()
    expected = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(design, LABELS)
    found = model.fit(TABLE, LABELS).decision_function(TABLE)
    assert_allclose(found, expected.decision_function(design), atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        cc.ChoquetRegressor(levels=3, constraints=[cc.monotone]),
        cc.ChoquetRegressor(bias="max", alpha=3),
        cc.ChoquetRegressor(bias=None, loss="absolute"),
        cc.ChoquetRegressor(loss=cc.HuberLoss(), penalty=cc.lasso),
        cc.ChoquisticClassifier(levels=2, constraints=[lambda mu: mu.shapley("c") >= 0.5]),
    ],
)
def test_the_routes_reach_the_optimum_of_the_declared_problem(model, solver):
    y = LABELS if isinstance(model, cc.ChoquisticClassifier) else Y
    problem = model.set_params(solver=solver, **OPTIONS).problem(TABLE, y)
    expected = problem.to_cvxpy().solve(cp.CLARABEL)
    assert problem.solve(solver).objective == pytest.approx(expected, rel=2e-6)
    fitted = problem.to_estimator()
    found = getattr(fitted, "decision_function", fitted.predict)(TABLE)
    assert_allclose(problem.prediction(TABLE).value, found, atol=1e-8)


def test_an_unseen_level_has_the_average_effect_and_a_new_gap_the_median():
    model = cc.ChoquetRegressor(**OPTIONS).fit(TABLE, Y)
    row = TABLE.iloc[[0]]
    everywhere = row.iloc[[0] * len(TABLE)].assign(town=TABLE["town"].to_numpy())
    assert_allclose(model.predict(row.assign(town="east")), model.predict(everywhere).mean())
    at_median = model.predict(row.assign(a=TABLE["a"].median()))
    assert_allclose(model.predict(row.assign(a=np.nan)), at_median)


@pytest.mark.parametrize(
    ("kind", "y"), [(cc.ChoquetRegressor, Y), (cc.ChoquisticClassifier, LABELS)]
)
def test_weights_count_as_repeated_rows(kind, y):
    weights = np.random.default_rng(2).integers(0, 4, y.size)
    weighted = kind(alpha=1, **OPTIONS).fit(TABLE, y, sample_weight=weights)
    repeated = kind(alpha=1, **OPTIONS).fit(
        TABLE.loc[TABLE.index.repeat(weights)], y.repeat(weights)
    )
    method = "predict" if y is Y else "decision_function"
    assert_allclose(getattr(weighted, method)(TABLE), getattr(repeated, method)(TABLE), atol=1e-5)


def test_the_units_of_a_covariate_do_not_matter():
    model, other = (
        cc.ChoquetRegressor(alpha=30, **OPTIONS),
        TABLE.assign(age=1e6 * TABLE["age"] + 1e9),
    )
    assert_allclose(model.fit(other, Y).predict(other), model.fit(TABLE, Y).predict(TABLE), 0, 1e-7)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        pd.DataFrame.convert_dtypes,
        lambda table: table.astype({"town": "category"}),
        lambda table: table.astype(object),
        lambda table: table.fillna({"town": ""}),
        lambda table: table[table.columns[::-1]],
    ],
)
def test_every_form_of_a_table_gives_the_same_model(convert):
    plain = cc.ChoquetRegressor(**OPTIONS).fit(TABLE, Y)
    other = cc.ChoquetRegressor(**OPTIONS).fit(convert(TABLE), Y)
    assert_allclose(other.predict(TABLE), plain.predict(TABLE), atol=1e-7)
    assert_allclose(plain.predict(convert(TABLE)), plain.predict(TABLE), atol=1e-12)


def test_covariates_of_an_array_are_given_by_position():
    rows = TABLE.to_numpy()
    model = cc.ChoquetRegressor(covariates=[1, 4], missing="learn").fit(rows, Y)
    expected = cc.ChoquetRegressor(**OPTIONS).fit(TABLE, Y).predict(TABLE)
    assert_allclose(model.predict(rows), expected, atol=1e-7)
    assert model.capacity_.criteria == (0, 2, 3)


@pytest.mark.parametrize(
    ("search", "y"),
    [
        (cc.ChoquetRegressorCV(), Y),
        (cc.ChoquetRegressorCV(cv=3, scoring="r2"), Y),
        (cc.ChoquisticClassifierCV(), LABELS),
    ],
    ids=["leave-one-out", "folds", "classifier"],
)
def test_a_search_survives_a_level_and_a_gap_that_one_row_has(search, y):
    table = TABLE.copy()
    table.loc[0, "town"], table.loc[1, "a"] = "east", np.nan
    search.set_params(**OPTIONS).fit(table, y)
    assert "east" in search.covariate_effects_["town"]
    assert list(search.missing_effects_) == ["a", "b", "age"]
    assert search.score(table, y) > 0.7


@pytest.mark.parametrize(
    ("options", "table", "message"),
    [
        ({"missing": "learn"}, TABLE, r"'town'.*covariates=\['town'\]"),
        ({"covariates": ["town"]}, TABLE, "missing value.*missing='learn'"),
        (OPTIONS, TABLE.assign(c=np.nan), "'c' of X is entirely missing"),
        (OPTIONS, TABLE.assign(town=None), "'town' of X is entirely missing"),
        (OPTIONS, TABLE.assign(c=["7"] * 299 + ["1,000"]), "'c'.*such as '1,000'"),
        (OPTIONS, TABLE.assign(c=np.inf), "'c'.*infinit"),
        (OPTIONS, TABLE[["age", "town"]], "No criteria are left"),
        (OPTIONS, TABLE.drop(columns="age"), "covariates names 'age'"),
        (OPTIONS, TABLE.assign(town=[f"id {i}" for i in range(300)]), "identifier"),
        (OPTIONS, TABLE.assign(age=[f"{i},5" for i in range(300)]), "'age'.*mostly numbers"),
        (OPTIONS | {"directions": {"age": -1}}, TABLE, "a covariate has none"),
        (OPTIONS | {"directions": {"a": 0}}, TABLE, "belongs in covariates"),
        (OPTIONS | {"missing": "drop"}, TABLE, "missing must be"),
    ],
)
def test_bad_input_is_named(options, table, message):
    with pytest.raises(ValueError, match=message):
        cc.ChoquetRegressor(**options).fit(table, Y)


def test_too_many_levels_are_refused():
    table = pd.DataFrame({"a": np.arange(5000.0), "code": pd.Categorical(range(5000))})
    with pytest.raises(ValueError, match="5,000 of them for 'code'"):
        cc.ChoquetRegressor(covariates=["code"]).fit(table, table["a"])


def test_levels_that_differ_only_in_spelling_get_a_warning():
    model = cc.ChoquetRegressor(**OPTIONS).fit(TABLE, Y)
    with pytest.warns(UserWarning, match="'West ', which differs from the level 'west'"):
        model.predict(TABLE.assign(town="West "))


def test_a_recoded_covariate_gets_a_warning():
    model = cc.ChoquetRegressor(**OPTIONS).fit(TABLE, Y)
    with pytest.warns(cc.FitWarning, match="none of the training levels"):
        model.predict(TABLE.assign(town=TABLE["town"].str[0]))


def test_a_baseline_needs_only_the_criteria():
    model, row = cc.ChoquetRegressor(**OPTIONS).fit(TABLE, Y), TABLE.iloc[3]
    expected = model.contributions(TABLE, row.tolist())
    for baseline in (row, row[["c", "a", "b"]].to_dict(), TABLE.loc[[3], ["a", "b", "c"]]):
        assert_allclose(model.contributions(TABLE, baseline), expected)


def test_an_accent_is_one_letter_however_it_is_stored():
    composed, apart = (TABLE.replace({"town": {"south": name}}) for name in ("s\xfcd", "su\u0308d"))
    model = cc.ChoquetRegressor(**OPTIONS).fit(composed, Y)
    assert np.array_equal(model.predict(apart), model.predict(composed))


def test_a_raw_credit_table_fits_saves_and_loads(data_folder, tmp_path):
    table = pd.read_csv(data_folder / "raw" / "credit.csv")
    bad = table.pop("Bad")
    model = cc.ChoquisticClassifier(covariates=["Home", "Marital", "Job"], missing="learn")
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    assert cross_val_score(model, table, bad, cv=folds, scoring="roc_auc").mean() >= 0.84
    cc.save(model.fit(table, bad), tmp_path / "model.json")
    loaded = cc.load(tmp_path / "model.json")
    assert np.array_equal(loaded.predict_proba(table), model.predict_proba(table))

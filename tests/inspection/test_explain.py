import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import spearmanr
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.inspection import permutation_importance

import cvxchoquet as cc

X, Y, LABELS = reference.sample(240)
STEPS = np.round(3 * X)  # with many ties, which the biases go by
RAW = pd.DataFrame(X[:, :3], columns=["a", "b", "c"]).assign(
    size=pd.cut(X[:, 3], 3, labels=["small", "medium", "large"]),
    town=["north", "south", None, "west"] * 60,
)
RAW.loc[1::5, "a"] = RAW.loc[2::7, "c"] = np.nan
TARGET = Y + 0.2 * (RAW.town == "west") * X[:, 1] + 0.1 * RAW.a.isna()
GRADES = np.digitize(TARGET, np.quantile(TARGET, [0.3, 0.7]))
REAL = {"covariates": ["town", "c"], "missing": "learn"}
TRIPLES = [("a", "b", "c"), ("b", "size", "town")]
FITS = {
    "levels": (cc.ChoquetRegressor(k=3, levels=3, directions=[1, -1, 1, 1]), X, Y),
    "fuzzy measure": (cc.FuzzyMeasureRegressor(k=None), STEPS / 3, Y),
    "max": (cc.ChoquetRegressor(bias="max", levels=2), X, Y),
    "tied max": (cc.ChoquetRegressor(bias="max", scaling=None), STEPS, Y),
    "chain": (cc.ChoquetRegressor(k=None, bias="chain"), X, Y),
    "tied chain": (cc.ChoquetRegressor(bias="chain", scaling="minmax"), STEPS, Y),
    "gaps and max": (cc.ChoquetRegressor(bias="max", **REAL), RAW, TARGET),
    "gaps and chain": (cc.ChoquetRegressor(bias="chain", levels=2, **REAL), RAW, TARGET),
    "grades": (cc.ChoquisticClassifier(ordered=True, levels=2, **REAL), RAW, GRADES),
    "falling classes": (cc.ChoquisticClassifier(ordered=[1, 0]), X, LABELS),
    "search": (cc.ChoquetRegressorCV(ks=2, levels=2), X, Y),
    "link": (cc.ChoquetRegressor(loss="poisson"), X, np.round(10 * Y)),
    "tables": (cc.ChoquetGAMRegressor(interactions=TRIPLES), RAW, TARGET),
    "table of four": (cc.ChoquetGAMRegressor(k=4, interactions=[(0, 1, 2, 3)]), STEPS, Y),
    "graded tables": (cc.ChoquetGAMClassifier(ordered=True, interactions=TRIPLES), RAW, GRADES),
}


@cache
def fitted(name):
    model, rows, y = FITS[name]
    return clone(model).fit(rows, y), rows


def by_definition(model, row, background):
    """`row` is a table of one row."""
    row, others = pd.DataFrame(row), pd.DataFrame(background)
    mixtures = {}
    for present in reference.subsets(row.shape[1], smallest=0):
        mixed = mixtures[frozenset(present)] = others.copy()
        for name in row.columns[list(present)]:
            mixed[name] = pd.Series(row[name].iloc[0], mixed.index, row[name].dtype)
    means = (
        model.linear_predictor(pd.concat(mixtures.values())).reshape(len(mixtures), -1).mean(axis=1)
    )
    return reference.shapley(dict(zip(mixtures, means, strict=True)).get, row.shape[1])


@pytest.mark.parametrize("count", [1, 6])
@pytest.mark.parametrize("name", FITS)
def test_values_are_shapley_values_by_definition(name, count):
    model, rows = fitted(name)
    background = rows[10 : 10 + count]
    found = model.explain(rows[:4], background)
    for i in range(4):
        expected = by_definition(model, rows[i : i + 1], background)
        assert_allclose(found.values[i], expected, atol=1e-10)
    assert_allclose(found.base_values, model.linear_predictor(background).mean())


@pytest.mark.parametrize("name", FITS)
def test_values_add_up_to_the_prediction(name):
    model, rows = fitted(name)
    for background in (None, rows):
        found = model.explain(rows, background)
        assert_allclose(
            found.values.sum(axis=1) + found.base_values, model.linear_predictor(rows), atol=1e-9
        )


@pytest.mark.parametrize("name", ["grades", "tables"])
def test_rows_that_training_did_not_show(name):
    model, rows = fitted(name)
    new = rows[:1].assign(a=7.0, b=np.nan, c=-3.0, town="east")
    expected = by_definition(model, new, rows[:3])
    assert_allclose(model.explain(new, rows[:3]).values[0], expected, atol=1e-10)


@pytest.mark.parametrize("name", ["levels", "tied max", "chain", "table of four"])
def test_many_rows_get_the_values_that_they_get_alone(name):
    model, rows = fitted(name)
    many = model.explain(np.tile(rows, (40, 1)), np.tile(rows[:20], (3, 1))).values
    assert_allclose(many, np.tile(model.explain(rows, rows[:20]).values, (40, 1)), atol=1e-10)


@pytest.mark.parametrize("model", [cc.ChoquetRegressor(**REAL), cc.ChoquetGAMRegressor(k=1)])
def test_the_default_background_has_the_medians_and_modes_of_repeated_rows(model):
    weights = np.where(RAW.town == "south", 3, np.arange(240) % 2)
    repeated = RAW.loc[RAW.index.repeat(weights)]
    typical = repeated[["a", "b", "c"]].median().to_dict() | {"size": "medium", "town": "south"}
    model.fit(RAW, TARGET, sample_weight=weights)
    assert_allclose(model.explain(RAW).values, model.explain(RAW, typical).values, atol=1e-12)


def test_a_flag_that_is_set_on_half_the_rows_is_typically_one_of_its_values():
    rows = np.column_stack([X[:, 0], np.arange(240) % 2])
    values = cc.ChoquetRegressor().fit(rows, Y + rows[:, 1]).explain(rows).values
    assert not values[::2, 1].any()


def test_what_an_explanation_gives():
    values = np.array([[1.0, -2.0, 0.0], [3.0, 4.0, 0.0], [-1.0, -5.0, 0.0]])
    found = cc.Explanation(values, np.zeros(3), values, ["a", "b", "c"])
    assert list(found.importances()) == ["b", "a", "c"]
    assert found.importances() == pytest.approx({"b": 10 / 3, "a": 4 / 3, "c": 0})
    assert found.reasons() == [["a"], ["b", "a"], []]
    assert found.reasons(top=1) == [["a"], ["b"], []]
    assert found.reasons(lower=True) == [["b"], [], ["b", "a"]]
    with pytest.raises(ValueError, match="top"):
        found.reasons(top=-1)


def test_rows_keep_their_labels_and_index():
    model, rows = fitted("tables")
    rows = rows[:4].set_axis(list("wxyz"))
    found = model.explain(rows[rows.columns[::-1]].assign(unused=1))
    assert found.feature_names == list(RAW)
    assert found.data[0].tolist() == rows.iloc[0].tolist()
    assert_array_equal(found.to_frame().loc["y"], found.values[2])
    assert list(found.to_frame()) == list(RAW)


def test_every_form_of_a_row_gets_one_answer():
    model, rows = fitted("tables")
    expected = model.explain(rows[:3]).values
    assert_allclose(model.explain(pl.from_pandas(rows[:3])).values, expected)
    for one in (rows[2:3], rows.iloc[2], rows.iloc[2].to_dict()):
        assert_allclose(model.explain(one).values, expected[2:])
    with pytest.warns(cc.FitWarning, match="one row"):
        model.explain(rows[:1]).importances()


def test_bad_input_is_named():
    model, rows = fitted("tables")
    for kind in (cc.ChoquetRegressor, cc.ChoquetGAMClassifier):
        with pytest.raises(NotFittedError):
            kind().explain(X)
    for empty in (rows[:0], [], np.empty((0, 5))):
        with pytest.raises(ValueError, match="background is empty"):
            model.explain(rows, empty)
    with pytest.raises(ValueError, match=r"(?s)'town'.*stands for background"):
        model.explain(rows, rows.drop(columns="town"))


def test_too_much_work_for_the_chain_bias_is_refused_at_once():
    rows = np.random.default_rng(0).random((20_000, 8))
    model = cc.ChoquetRegressor(k=1, bias="chain").fit(rows[:300], rows[:300, 0])
    with pytest.raises(cc.TooLargeError, match="background"):
        model.explain(rows, rows)


def test_pandas_is_not_needed():
    code = """
import sys
sys.modules["pandas"] = None
import numpy as np, cvxchoquet as cc
from cvxchoquet import plot
X = np.random.default_rng(0).random((50, 2))
model = cc.ChoquetGAMRegressor().fit(X, X.min(axis=1))
found, refits = model.explain(X), cc.bootstrap(model, X, X.min(axis=1), 2)
found.reasons(), found.importances(), model.summary(X).to_html()
plot.shapes(model, X, bootstrap=refits), plot.pair(model, X, 0, 1), plot.explanation(found, 0)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture(scope="module")
def credit(data_folder):
    rows = pd.read_csv(data_folder / "raw" / "credit.csv")
    y = rows.pop(rows.columns[-1])
    return rows.assign(no_income=rows.Income.isna()), y


@pytest.mark.parametrize(
    "model",
    [
        cc.ChoquetGAMClassifier(),
        cc.ChoquisticClassifier(covariates=["Home", "Marital", "Job"], missing="learn"),
    ],
)
def test_reasons_and_importances_of_loan_applicants(model, credit):
    rows, y = credit
    found = model.fit(rows, y).explain(rows)
    reasons = found.reasons()
    for flag in ("Records", "no_income"):
        assert not any(flag in reasons[i] for i in np.flatnonzero(~rows[flag]))
    assert np.mean(["Records" in reasons[i] for i in np.flatnonzero(rows.Records)]) > 0.9
    permuted = permutation_importance(model, rows, y, scoring="neg_log_loss", random_state=0)
    importances = found.importances()
    assert spearmanr([importances[name] for name in rows], permuted.importances_mean)[0] > 0.8
    assert "no_income" in list(importances)[-4:]

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import reference
from numpy.testing import assert_allclose

import cvxchoquet as cc

RAW, Y, LABELS = reference.sample(120)
X = np.round(2 * RAW)
NAMES, GRADES = list("abcd"), ["low", "mid", "high"]
FRAME = pd.DataFrame(X, columns=NAMES)
WORDS = np.array(GRADES)[X[:, 0].astype(int)]
GRADED = FRAME.assign(a=pd.Categorical(WORDS, GRADES, ordered=True))
FORMS = {
    "lists": X.tolist(),
    "integers": X.astype(np.uint8),
    "float32": X.astype(np.float32),
    "objects": X.astype(object),
    "pandas": FRAME,
    "unnamed pandas": pd.DataFrame(X),
    "nullable": FRAME.astype({"a": "Int64", "b": "Float64", "c": object}),
    "reordered": FRAME[list("dbac")],
    "categorical": GRADED,
    "arrow": pa.Table.from_pandas(FRAME),
    "arrow batch": pa.RecordBatch.from_pandas(FRAME[list("dbac")]),
    "arrow dictionary": pa.Table.from_pandas(GRADED),
    "polars": pl.DataFrame(X, schema=NAMES),
    "polars enum": pl.DataFrame(X, schema=NAMES).with_columns(
        a=pl.Series(WORDS, dtype=pl.Enum(GRADES))
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_x_gives_the_same_model(form):
    for model, y in [(cc.ChoquetRegressor(directions=-1), Y), (cc.ChoquisticClassifier(), LABELS)]:
        expected = model.fit(X, y).contributions(X).sum(axis=1)
        assert_allclose(
            model.fit(FORMS[form], y).contributions(FORMS[form]).sum(axis=1), expected, atol=1e-6
        )


def test_a_lazy_frame_is_named():
    with pytest.raises(TypeError, match="X is a lazy frame"):
        cc.ChoquetRegressor().fit(FORMS["polars"].lazy(), Y)


def test_booleans_are_numbers():
    expected = cc.ChoquetRegressor().fit(1.0 * (X > 0), Y).predict(1.0 * (X > 0))
    for form in (X > 0, (FRAME > 0).astype("boolean")):
        assert_allclose(cc.ChoquetRegressor().fit(form, Y).predict(form), expected)


@pytest.mark.parametrize("classes", [(0, 1), (-1, 1), (False, True), ("no", "yes"), (0.0, 1.0)])
@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series, pd.Categorical])
def test_every_form_of_labels(classes, container):
    expected = cc.ChoquisticClassifier().fit(X, LABELS)
    model = cc.ChoquisticClassifier().fit(X, container([classes[label] for label in LABELS]))
    assert_allclose(model.predict_proba(X), expected.predict_proba(X))
    assert model.predict(X).tolist() == [classes[label] for label in expected.predict(X)]


def test_columns_are_matched_by_name_when_predicting():
    model = cc.ChoquetRegressor().fit(FRAME, Y)
    for other in (FORMS["reordered"], FORMS["polars"][list("cdab")], FRAME.assign(note="x"), X):
        assert (model.predict(other) == model.predict(FRAME)).all()


def test_categories_keep_their_training_order():
    model = cc.ChoquetRegressor().fit(GRADED, Y)
    upper = GRADED[WORDS != "low"]
    for column in (upper["a"].cat.remove_unused_categories(), upper["a"].astype(str)):
        assert_allclose(model.predict(upper.assign(a=column)), model.predict(upper))
    with pytest.raises(ValueError, match="Column 'a' of X holds 'top'"):
        model.predict(FRAME.assign(a="top"))
    numbered = FRAME.assign(a=pd.Categorical(10 - X[:, 0] ** 2, [10, 9, 6], ordered=True))
    assert_allclose(
        model.fit(numbered, Y).predict(numbered.to_numpy(float)), model.predict(numbered)
    )


def test_the_callers_data_is_never_modified():
    rows, y, weights = np.asfortranarray(X), Y.copy(), np.ones(120)
    for array in (rows, y, weights):
        array.flags.writeable = False
    cc.ChoquetRegressor(directions=-1, levels=2).fit(rows, y, weights).predict(rows)
    cc.ChoquisticClassifier(class_weight="balanced").fit(rows, y > 0.5, weights).predict(rows)
    assert (rows == X).all()


def spoiled(value, dtype=float):
    return FRAME.assign(c=pd.Series([*X[:-1, 2], value], dtype=dtype))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (spoiled(np.nan), "Column 'c' of X contains NaN.*row 119"),
        (spoiled(np.inf).to_numpy(), "Column 2 of X contains infinity"),
        (spoiled(pd.NA, "Float64"), "Column 'c' of X contains NaN"),
        (spoiled(None, object), "Column 'c' of X contains NaN"),
        (spoiled("1.5", object), "Column 'c' of X holds text"),
        (spoiled("x", object).to_numpy().tolist(), "Column 2 of X holds text"),
        (FRAME.assign(c=pd.Categorical(X[:, 2])), "Column 'c' of X is an unordered categorical"),
        (FRAME.assign(c=pd.Timestamp("2020")), "Column 'c' of X holds dates"),
        (GRADED.assign(a=GRADED["a"].shift()), "Column 'a' of X contains NaN"),
        (FRAME.set_axis(list("abca"), axis=1), "Duplicate column names: 'a'"),
        (pl.DataFrame({"a": [1] * 119 + [None]}), "Column 'a' of X contains NaN"),
        (pl.DataFrame({"a": pl.Series(WORDS, dtype=pl.Categorical)}), "'a' of X is an unordered"),
        (np.ma.masked_equal(X, 1), "masked"),
        (X[:, 0], "two-dimensional"),
        (X[:50], "y has 120 entries, but there are 50 rows"),
        ([[1, 2], [3]], "equal length"),
    ],
)
def test_bad_tables_are_named(X, message):
    with pytest.raises(ValueError, match=message):
        cc.ChoquetRegressor().fit(X, Y)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"directions": {"B": -1}}, "Unknown criterion 'B'.*'a', 'b', 'c', 'd'"),
        ({"directions": "up"}, "directions must be 1, -1 or 'auto'"),
        ({"directions": [1, 0, 1, 1]}, "got 0 for 'b'"),
        ({"directions": [1, 1]}, "2 entries for 4"),
        ({"constraints": [lambda mu: mu["e"] >= 0]}, "Unknown criterion 'e'"),
        ({"constraints": {"monotonic": None}}, "'monotonic'.*'monotone'"),
        ({"constraints": {"oops": lambda mu: 1 > 2}}, "'oops' is a plain False"),
        ({"constraints": {"oops": True}}, "'oops' must be a function"),
        ({"constraints": {"forgot": lambda mu: None}}, "'forgot' must be a CVXPY constraint"),
        ({"penalty": "l1"}, "penalty must be a function"),
        ({"penalty": lambda mu: -cc.ridge(mu)}, "'penalty' is not convex"),
        ({"penalty_weight": -1}, "penalty_weight"),
        ({"alpha": np.nan}, "alpha"),
        ({"k": 1.5}, "k must be an integer"),
        ({"levels": 0}, "levels"),
        ({"scaling": "zscore"}, "scaling must be one of"),
        ({"class_weight": {2: 1}}, "class_weight names 2"),
        ({"bounded_threshold": "no"}, "bounded_threshold"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        cc.ChoquisticClassifier(**parameters).fit(FRAME, LABELS)


@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        (np.ones(120), None, "one class"),
        (LABELS, LABELS, "one class"),
        (np.arange(120) % 3, None, "3 classes.*ChoquetGAMClassifier"),
        (Y, None, "continuous"),
        (pd.Series(["a", "b", None] * 40), None, "missing label"),
        (LABELS, -np.ones(120), "sample_weight is negative"),
        (LABELS, np.full(120, np.nan), "sample_weight contains NaN"),
    ],
)
def test_bad_labels_and_weights_are_named(y, weights, message):
    with pytest.raises(ValueError, match=message):
        cc.ChoquisticClassifier().fit(X, y, weights)


def test_optional_packages_are_not_needed():
    script = """
import sys
class Absent:
    def find_spec(self, name, path, target=None):
        if name in ("pandas", "polars", "matplotlib"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
import cvxchoquet as cc
print(cc.FuzzyMeasureRegressor().fit([[0, 1], [1, 0]], [0.25, 0.5]).capacity_[0].__round__(6))
import cvxchoquet.plot
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "0.5\n"
    assert "plot extra" in result.stderr


def test_labels_ordered_against_their_sorting_warn():
    labels = pd.Categorical(np.array(["low", "high"])[LABELS], ["low", "high"], ordered=True)
    with pytest.warns(cc.FitWarning, match=r"positive class.*is 'low'"):
        cc.ChoquisticClassifier().fit(X, labels)

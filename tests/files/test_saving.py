import json
import os
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_equal
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError

import cvxchoquet as cc

X, Y, LABELS = reference.sample(40, d=3)
FRAME = pd.DataFrame(X, columns=["größe", "b", "c"])
FRAME["c"] = pd.cut(FRAME["c"], 3, labels=["low", "mid", "high"])
WORDS = np.array(["no", "yes"])[LABELS]
RAW = FRAME.assign(town=["north", "süd", None, "west"] * 10, age=np.where(X[:, 0] > 0.8, None, Y))
RAW = RAW.astype({"age": float})
GRADES = np.array(["poor", "fair", "good"])[np.digitize(Y, np.quantile(Y, [0.3, 0.7]))]
WIDER = RAW.assign(empty=None, one=1, day=pd.date_range("2020", periods=40))
REAL = {"covariates": ["town", "age", "c"], "missing": "learn"}
ORDINAL = cc.ChoquisticClassifier(ordered=["poor", "fair", "good"], levels=2, **REAL)
FITS = [
    (ORDINAL, RAW, GRADES),
    (cc.ChoquisticClassifier(ordered=["yes", "no"]), X, WORDS),
    (cc.ChoquisticClassifier(ordered=True, bounded_threshold=True), X, np.round(4 * Y) / 2),
    (
        cc.ChoquisticClassifierCV(ks=1, ordered=True),
        X,
        pd.Categorical(GRADES, ORDINAL.ordered, True),
    ),
    (cc.ChoquetRegressor(bias=None, **REAL), RAW, Y),
    (cc.ChoquetRegressorCV(covariates=[1]), X, Y),
    (cc.ChoquetRegressor(missing="learn"), np.where(X > 0.9, np.nan, X), Y),
    (cc.ChoquetRegressor(k=None, bias="chain", directions={"b": -1}), FRAME, Y),
    (cc.ChoquetRegressor(levels=3, bias="max", directions=(1, -1, 1), scaling="minmax"), X, Y),
    (
        cc.FuzzyMeasureRegressor(
            constraints={"normalized": None}, solver_options={"time_limit": np.inf}
        ),
        X,
        Y,
    ),
    (cc.ChoquisticClassifier(levels=2, class_weight={"yes": 2}), FRAME, WORDS),
    (cc.ChoquisticClassifier(class_weight={True: 2}), X, LABELS > 0),
    (cc.ChoquetRegressor(loss=cc.PoissonLoss()), FRAME, Y),
    (cc.FuzzyMeasureRegressor(loss=cc.QuantileLoss(np.float32(0.25))), X, Y),
    (cc.ChoquetRegressorCV(), FRAME.assign(b=pd.cut(FRAME["b"], 3)), Y),
    (cc.ChoquisticClassifierCV(ks=[1], cv=2, alphas=[0.1]), X, LABELS),
    (cc.ChoquetRegressor(covariates={"b"}, directions=pd.Index([1, -1])), FRAME, Y),
    (cc.ChoquetRegressorCV(alphas=pd.Series([0.5, 5.0])), X, Y),
    (cc.ChoquetGAMRegressor(monotone={"b": -1}, interactions=[("b", "town")]), WIDER, Y),
    (cc.ChoquetGAMRegressor(loss=cc.PoissonLoss(), monotone=1, k=1), X, Y),
    (cc.ChoquetGAMClassifier(ordered=ORDINAL.ordered), WIDER, GRADES),
    (cc.ChoquetGAMClassifier(class_weight="balanced"), WIDER, LABELS > 0),
]
SAVED = Path(__file__).parents[1] / "saved"


def output(model, rows):
    if is_classifier(model) and model.classes_.size > 2:
        return model.predict_proba(rows)
    return model.decision_function(rows) if is_classifier(model) else model.predict(rows)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.mark.parametrize(("model", "rows", "y"), FITS)
def test_models_come_back_whole(model, rows, y, path):
    model = clone(model).fit(rows, y)
    cc.save(model, path)
    attributes = [name for name in dir(model) if re.fullmatch("[a-z_]+[a-z]_", name)]
    attributes = [n for n in attributes if n[0] != "_" and n not in ("scaler_", "function_")]
    for loaded in (cc.load(path), pickle.loads(pickle.dumps(model))):
        assert (output(loaded, rows) == output(model, rows)).all()
        assert loaded.predict(rows).dtype == model.predict(rows).dtype
        for name in attributes:
            assert_equal(getattr(loaded, name, None), getattr(model, name, None))
        if hasattr(model, "function_"):
            assert loaded.function_.max() == model.function_.max()
        assert loaded.summary(rows) == model.summary(rows)
        assert (output(loaded.fit(rows, y), rows) == output(model, rows)).all()


@pytest.mark.parametrize("criteria", [3, ["a", 7, ("x", 1)]])
@pytest.mark.parametrize("k", [2, None])
def test_capacities_come_back_equal(criteria, k, path):
    capacity = cc.Capacity.random(criteria, k, random_state=0)
    cc.save(capacity, str(path))
    assert cc.load(str(path)) == capacity


@pytest.mark.parametrize(
    "file",
    [file for file in sorted(SAVED.glob("*/*.json")) if file.stem != "expected"],
    ids=lambda file: f"{file.parent.name}/{file.stem}",
)
def test_files_of_every_format_keep_opening_whole(file, path):
    """These files are never rewritten."""
    expected = json.loads((file.parent / "expected.json").read_text(encoding="utf-8"))
    loaded, rows = cc.load(file), expected["rows"]
    if isinstance(loaded, cc.Capacity):
        rows = expected.get("capacity rows", rows)
        found = loaded.integral(expected.get(f"{file.stem} rows", rows))
    else:
        found = output(loaded, rows)
    assert_allclose(found, expected[file.stem], rtol=1e-12)
    cc.save(loaded, path)
    again = cc.load(path)
    assert repr(again) == repr(loaded)
    assert again == loaded if isinstance(loaded, cc.Capacity) else again.report_ == loaded.report_


def test_a_saved_model_explains_and_summarizes_as_it_did():
    folder = SAVED / "format_5"
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    for name, values in expected["shapley values"].items():
        loaded = cc.load(folder / f"{name}.json")
        assert_allclose(loaded.explain(expected["rows"]).values, values, atol=1e-12)
        assert "held falling" in loaded.summary()
    assert "pay (reversed)" in cc.load(folder / "reversed_capacity.json").summary()


@pytest.mark.parametrize("file", ["format_1/ChoquetRegressor", "format_4/grades_with_a_triple"])
def test_a_model_from_an_older_file_asks_for_a_background(file):
    loaded = cc.load(SAVED / f"{file}.json")
    rows = json.loads((SAVED / file).with_name("expected.json").read_bytes())["rows"]
    with pytest.raises(ValueError, match="Pass background"):
        loaded.explain(rows)
    found = loaded.explain(rows, background=rows)
    expected = loaded.linear_predictor(rows)
    assert_allclose(found.values.sum(axis=1) + found.base_values, expected)
    assert "importance" in loaded.summary(rows)
    assert "Solver" in loaded.summary()


def test_lists_that_were_given_as_columns_come_back(path):
    model = clone(ORDINAL).set_params(
        covariates=RAW.columns[2:], ordered=pd.Series(ORDINAL.ordered)
    )
    cc.save(model.fit(RAW, GRADES), path)
    assert (output(cc.load(path).fit(RAW, GRADES), RAW) == output(model, RAW)).all()


def test_a_searched_penalty_weight_comes_back(path):
    model = cc.ChoquetRegressorCV(
        ks=2, penalty=cc.lasso, penalty_weight=0, penalty_weights=[0.01, 1]
    )
    cc.save(model.fit(X, Y), path)
    assert cc.load(path).best_params_ == model.best_params_
    assert_equal(cc.load(path).cv_results_, model.cv_results_)


class Mine(cc.PoissonLoss):
    pass


class MyLink(cc.HuberLoss):
    def inverse_link(self, prediction):
        return prediction**2


def test_a_users_loss_is_left_out_unless_predictions_need_it(path):
    model = cc.ChoquetRegressor(loss=Mine()).fit(X, Y)
    cc.save(model, path)
    assert (cc.load(path).predict(X) == model.predict(X)).all()
    with pytest.raises(ValueError, match="not saved: Mine"):
        cc.load(path).fit(X, Y)
    with pytest.raises(ValueError, match=r"MyLink\.inverse_link"):
        cc.save(cc.ChoquetRegressor(loss=MyLink()).fit(X, Y), path)


def test_functions_are_not_dropped_silently(path):
    constraints = {"first": lambda mu: mu[0] >= 0.5}
    model = cc.FuzzyMeasureRegressor(constraints=constraints, penalty=cc.lasso).fit(X, Y)
    cc.save(model, path)
    cc.save(cc.load(path), path)
    loaded = cc.load(path)
    assert (loaded.predict(X) == model.predict(X)).all()
    for refit in (loaded.fit, loaded.problem, clone(loaded).fit):
        with pytest.raises(ValueError, match=r"not saved.*'first'.*lasso"):
            refit(X, Y)
    assert loaded.capacity_ == model.capacity_
    assert (
        loaded.set_params(constraints=constraints, penalty=cc.lasso).fit(X, Y).capacity_
        == model.capacity_
    )


def test_an_edited_problem_saves_and_refuses_a_refit(path):
    problem = cc.ChoquetGAMRegressor(k=1).problem(RAW, Y)
    problem.constraints["cap"] = problem.prediction(RAW) <= Y.mean()
    report = problem.solve()
    cc.save(problem.to_estimator(), path)
    assert cc.load(path).report_ == report
    assert cc.load(path).predict(RAW).max() == pytest.approx(Y.mean())
    with pytest.raises(ValueError, match="edits"):
        cc.load(path).fit(RAW, Y)


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        (cc.ChoquetRegressor(levels=3, bias="max"), {"k": 1, "levels": 1, "bias": None}),
        (cc.ChoquetRegressor(loss="poisson"), {"loss": "squared", "scaling": "?", "k": -1}),
        (cc.ChoquetGAMRegressor(monotone={"b": 1}), {"k": 1, "monotone": {"b": -1}}),
    ],
)
def test_parameters_changed_after_the_fit_are_kept_beside_it(model, changes, path):
    model = clone(model).fit(FRAME, Y)
    expected = model.predict(FRAME)
    cc.save(model.set_params(**changes), path)
    assert changes.items() <= cc.load(path).get_params().items()
    assert (cc.load(path).predict(FRAME) == expected).all()


def test_a_label_that_json_lacks_is_named(path):
    model = cc.ChoquetRegressor().fit(pd.DataFrame(X, columns=pd.date_range("2020", periods=3)), Y)
    with pytest.raises(ValueError, match=r"Cannot save the label Timestamp\('2020-01-01"):
        cc.save(model, path)
    assert not path.exists()


def test_pickles_name_no_module_that_may_move():
    fits = [clone(model).fit(rows, y) for model, rows, y in (FITS[0], FITS[-1], FITS[-5])]
    data = pickle.dumps([fits, fits[0].scaler_, fits[0].capacity_, fits[0].coverage(RAW)])
    modules = set(re.findall(rb"cvxchoquet[.\w]*", data))
    assert {name.rstrip(b"h") for name in modules} == {b"cvxchoquet", b"cvxchoquet._pickles"}


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    cc.save(cc.Capacity.random(2), path)
    before = path.read_bytes()
    with pytest.raises(NotFittedError):
        cc.save(cc.ChoquetRegressor(), path)
    with pytest.raises(TypeError, match="Cannot save a dict"):
        cc.save({}, path)

    def full_disk(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        cc.save(cc.Capacity.random(3), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]

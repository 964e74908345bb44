"""Saved additive models."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal
from sklearn.base import clone
from test_additive_input import X, Y

import cvxchoquet as cc
from cvxchoquet import ChoquetGAMClassifier, ChoquetGAMRegressor

TABLE = X.assign(empty=None, one=1)
GRADES = np.asarray(pd.qcut(Y, 3, ["poor", "fair", "good"]))
HELD = ChoquetGAMRegressor(monotone={"age": -1}, interactions=[("age", "job"), ("size", "income")])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.mark.parametrize(
    ("model", "rows", "y"),
    [
        (HELD, TABLE, Y),
        (ChoquetGAMRegressor(loss=cc.PoissonLoss(), monotone=1, k=1), TABLE.to_numpy()[:, :2], Y),
        (ChoquetGAMClassifier(ordered=["poor", "fair", "good"]), TABLE, GRADES),
        (ChoquetGAMClassifier(class_weight="balanced"), TABLE, Y > 12),
    ],
)
def test_models_come_back_whole(model, rows, y, path):
    model = clone(model).fit(rows, y)
    cc.save(model, path)
    loaded = cc.load(path)
    assert "not_as_fitted" not in json.loads(path.read_bytes())
    assert vars(loaded).keys() == vars(model).keys()
    for name in vars(model).keys() - {"_schema_", "_tables_"}:
        assert_equal(getattr(loaded, name), getattr(model, name))
    assert loaded.capacity_between(rows[:1], rows[1:2]) == model.capacity_between(
        rows[:1], rows[1:2]
    )
    assert (loaded.predict(rows) == model.predict(rows)).all()
    assert (loaded.fit(rows, y).predict(rows) == model.predict(rows)).all()


def test_an_edited_problem_saves_and_refuses_a_refit(path):
    problem = ChoquetGAMRegressor(k=1).problem(X, Y)
    problem.constraints["cap"] = problem.prediction(X) <= 13
    report = problem.solve()
    cc.save(problem.to_estimator(), path)
    assert cc.load(path).report_ == report
    assert cc.load(path).predict(X).max() == pytest.approx(13)
    with pytest.raises(ValueError, match="edits"):
        cc.load(path).fit(X, Y)


def test_parameters_may_change_after_the_fit(path):
    model = clone(HELD).fit(TABLE, Y).set_params(k=1, monotone={"income": -1})
    cc.save(model, path)
    assert json.loads(path.read_bytes())["not_as_fitted"] == ["k", "monotone"]
    assert (cc.load(path).predict(TABLE) == model.predict(TABLE)).all()


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("held") / "model.json"
    cc.save(clone(HELD).fit(TABLE, Y), path)
    return path.read_bytes()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: f["fitted"]["tables"].pop(), "table_count"),
        (lambda f: f["fitted"]["tables"][0]["values"].pop(), r"tables\[0\].values has 1 entries"),
        (lambda f: f["fitted"]["tables"][0]["axes"][0]["knots"].reverse(), "knots must"),
        (lambda f: f["fitted"]["tables"][0]["axes"][0].update(column="x"), "none of the columns"),
        (lambda f: f["fitted"]["tables"][0].update(values=[0, 1]), "monotone contradicts"),
        (lambda f: f["fitted"]["tables"][-1]["axes"].reverse(), "in their order"),
        (lambda f: f["fitted"]["columns"][3]["levels"].pop(0), "values has"),
        (lambda f: f["fitted"]["columns"][3].pop("levels"), "knots is missing"),
        (lambda f: f["fitted"].pop("mean_of_tables"), "mean_of_tables is missing"),
        (lambda f: f["parameters"].update(loss="poisson"), "loss contradicts"),
        (lambda f: f["parameters"].update(interactions=[]), "interactions contradicts"),
        (lambda f: f.update(format_version=3), "must be 5"),
    ],
)
def test_damage_is_named(text, path, damage, message):
    content = json.loads(text)
    damage(content)
    path.write_text(json.dumps(content))
    with pytest.raises(ValueError, match=message):
        cc.load(path)

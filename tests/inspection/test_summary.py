import pickle
import re
from html import unescape

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import reference
from sklearn.exceptions import NotFittedError

import cvxchoquet as cc

INPUTS, Y, LABELS = reference.sample(300)
X = pd.DataFrame(INPUTS, columns=["price", "space", "light", "quiet"])
X["price"] *= -1


def cells(text, name):
    """Those of the first line that starts with this name."""
    lines = (re.split(r" {2,}", line) for line in text.splitlines())
    return next(line[1:] for line in lines if line[0] == name)


def test_features_have_directions_and_importances():
    model = cc.ChoquisticClassifier().fit(X, LABELS)
    text = model.summary(X)
    direction, monotone, typical, importance, shapley = cells(text, "price")
    assert (direction, monotone) == ("-1 (reversed)", "held falling")
    assert cells(text, "space")[:2] == ["+1", "held rising"]
    assert float(typical) == pytest.approx(X.price.median())
    assert float(importance) == pytest.approx(model.explain(X).importances()["price"], abs=1e-3)
    assert float(shapley) == pytest.approx(model.capacity_.shapley("price"), abs=1e-3)
    assert "price (reversed)" in model.capacity_.summary()
    assert re.search(r"Solver CLARABEL: optimal, gap \d", text)


def test_grades_against_their_sorting_get_a_note_on_signs():
    y = np.array(["good", "bad"])[LABELS]
    text = cc.ChoquisticClassifier(ordered=["good", "bad"]).fit(X, y).summary()
    assert re.search(r"(?s)for the logit of bad.*logit of good: signs are opposite", text)


def only_space(mu):
    return cc.monotone(mu, criteria=["space"])


@pytest.mark.parametrize(
    ("model", "price", "space"),
    [
        (cc.ChoquetRegressor(k=1), "falling as fitted", "rising as fitted"),
        (cc.ChoquetRegressor(k=1, constraints=[cc.monotone]), "held rising", "held rising"),
        (cc.ChoquetRegressor(k=1, constraints=[only_space]), "falling as fitted", "held rising"),
        (cc.ChoquetRegressor(k=1, covariates=["price"]), "falling as fitted", "rising as fitted"),
        (
            cc.ChoquetRegressor(bias="max", directions="auto", constraints=[cc.monotone]),
            "no: the bias jumps",
            "no: the bias jumps",
        ),
        (cc.ChoquetGAMRegressor(monotone={"price": -1, "space": 1}), "held falling", "held rising"),
    ],
)
@pytest.mark.filterwarnings("ignore:Monotonicity holds")
def test_only_a_constraint_holds_a_feature_monotone(model, price, space):
    text = model.fit(X, Y).summary()
    assert price in cells(text, "price")
    assert space in cells(text, "space")


@pytest.mark.parametrize("model", [cc.ChoquetGAMRegressor(), cc.ChoquetRegressor(levels=4)])
def test_a_feature_that_rises_and_falls_is_not_called_monotone(model):
    assert "no" in cells(model.fit(X, (X.space - 0.5) ** 2).summary(), "space")


def test_a_constraint_that_an_edit_drops_holds_nothing():
    def drop(problem, X, y):
        del problem.constraints["monotone"]

    model = cc.ChoquetGAMRegressor(k=1, monotone={"space": 1}, edit=drop).fit(X, Y)
    assert "held rising" not in model.summary()


@pytest.mark.parametrize("model", [cc.ChoquetGAMRegressor(), cc.ChoquetRegressor(scaling=None)])
def test_the_planted_pair_is_the_strongest(model):
    y = X.price + X[["space", "quiet"]].min(axis=1) + 0.1 * Y
    table = model.fit(X, y).summary(X).split("strongest interactions")[1]
    assert table.splitlines()[1].startswith("space & quiet")


def test_constraints_say_whether_they_bind_and_their_duals():
    def rules(problem, X, y):
        problem.constraints["tight"] = cp.mean(problem.prediction(X)) >= 1
        problem.constraints["loose"] = problem.prediction(X) <= 100

    model = cc.ChoquetRegressor(edit=rules).fit(X, Y)
    dual, _, binds = cells(model.summary(), "tight")
    assert float(dual) == pytest.approx(2 * len(Y) * (1 - Y.mean()), rel=1e-3)
    assert binds == "yes"
    assert cells(model.summary(), "loose")[::2] == ["0", "no"]


@pytest.mark.filterwarnings("ignore:Monotonicity holds")
def test_monotonicity_binds_for_the_features_that_it_holds_back():
    def binds(signs):
        return cells(cc.ChoquetGAMRegressor(k=1, monotone=signs).fit(X, y).summary(), "monotone")[
            -1
        ]

    y = X.price + X.space + 0.01 * Y
    assert binds({"price": -1, "space": 1}) == "yes, for price"
    assert binds({"price": 1, "space": 1}) == "no"


def test_names_stay_text_in_html():
    names = ["<script>alert(1)</script>", "a & b", '"größe"', "$x$"]
    rows = X.set_axis(names, axis=1).assign(town=["<i>north", "<i>north", "<u>south"] * 100)
    rules = {"<img src=x>": lambda mu: mu.total <= 0.01}
    model = cc.ChoquisticClassifier(covariates=["town"], constraints={"<b>": cc.belief})
    labelled = model.fit(rows, np.array(["<em>no", "<em>yes"])[LABELS])
    ruled = cc.ChoquetRegressor(covariates=["town"], constraints=rules).fit(rows, Y)
    for model, more in [(labelled, ["<b>", "<em>yes"]), (ruled, [*rules])]:
        summary = model.summary(rows)
        tags = set(re.findall(r"</?(\w+)", summary.to_html()))
        assert tags <= {"div", "p", "strong", "br", "table", "thead", "tbody", "tr", "th", "td"}
        for name in [*names, "<i>north", *more]:
            assert name in summary
            assert name in unescape(summary.to_html())


def test_a_summary_is_text_that_a_notebook_shows_as_html():
    summary = cc.FuzzyMeasureRegressor().fit(INPUTS, Y).summary()
    assert isinstance(summary, str)
    assert pickle.loads(pickle.dumps(summary))._repr_html_() == summary.to_html()


def test_bad_input_is_named():
    with pytest.raises(NotFittedError):
        cc.ChoquetGAMRegressor().summary()
    model = cc.ChoquetRegressor().fit(X, Y)
    with pytest.raises(ValueError, match="X is empty"):
        model.summary(X[:0])
    with pytest.raises(ValueError, match="one row"):
        model.summary(X[:1])

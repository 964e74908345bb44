"""The additive classifier with three or more unordered classes."""

import pickle

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import cvxchoquet as cc
from cvxchoquet import ChoquetGAMClassifier, plot

NAMES = np.array(["default", "late", "paid"])


def sample(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"debt": rng.normal(size=n), "age": rng.uniform(20, 70, n)})
    X["town"] = rng.choice(["north", "south", "west"], n)
    logits = [
        np.sin(2 * X.debt) + X.debt,
        (X.age - 45) / 15 * (X.town == "north"),
        X.town == "west",
    ]
    truth = softmax(1.5 * np.array(logits, float).T, axis=1)
    return X, NAMES[(rng.random((n, 1)) > truth.cumsum(axis=1)).sum(axis=1)], truth


X, Y, TRUTH = sample(400, 0)


@pytest.fixture(scope="module")
def model():
    return ChoquetGAMClassifier().fit(X, Y)


def test_probabilities_are_near_the_true_ones():
    (rows, y, _), (new, _, truth) = sample(3000, 1), sample(2000, 2)
    assert np.abs(ChoquetGAMClassifier().fit(rows, y).predict_proba(new) - truth).mean() < 0.03


def test_all_outputs_agree(model):
    logits, e = model.linear_predictor(X), model.explain(X)
    assert_allclose(softmax(logits, axis=1), model.predict_proba(X))
    assert_allclose(model.decision_function(X), logits)
    assert_allclose(logits.mean(axis=0), model.intercept_, atol=1e-9)
    assert (model.predict(X) == NAMES[logits.argmax(axis=1)]).all()
    assert e.values.shape == (400, 3, 3)
    assert_allclose(e.values.sum(axis=1) + e.base_values, logits, atol=1e-12)
    assert_allclose(e.of_class("late").values, e.to_frame().xs("late", axis=1, level=1))
    own = e.values[np.arange(400), :, logits.argmax(axis=1)]
    assert all(
        r[:1] in ([], [X.columns[v.argmax()]]) for r, v in zip(e.reasons(), own, strict=True)
    )
    totals = {c: mu.total for c, mu in model.capacity_between(X.iloc[0], X.iloc[1]).items()}
    assert totals == pytest.approx(dict(zip(NAMES, logits[1] - logits[0], strict=True)))


def test_renaming_the_classes_changes_nothing(model):
    renamed = pd.Series(Y).map({"default": 9, "late": 0, "paid": 4})
    found = ChoquetGAMClassifier().fit(X, renamed).predict_proba(X)
    assert_allclose(found[:, [2, 0, 1]], model.predict_proba(X), atol=1e-6)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")  # plain CVXPY's, and measured here
def test_plain_cvxpy_reaches_the_optimum(solver):
    def edit(problem, X, y):
        logits = problem.prediction(X)
        problem.constraints["rule"] = cp.mean(logits[:, 0] - logits[:, 2]) == 0.5

    model = ChoquetGAMClassifier(k=1, monotone={"debt": {"late": 1}}, edit=edit, solver=solver)
    data = X[:60], Y[:60], np.linspace(0.5, 2, 60)
    problem, report = model.problem(*data), model.fit(*data).report_
    assert problem.to_cvxpy().solve(cp.CLARABEL) == pytest.approx(report.objective, rel=1e-6)
    assert_allclose(problem.prediction(X).value, model.linear_predictor(X), atol=3e-3)
    assert report.duals["rule"] == pytest.approx(problem.constraints["rule"].dual_value, rel=1e-2)


def test_a_probability_is_monotone_at_every_input(model):
    held = ChoquetGAMClassifier(monotone={"debt": {"default": 1, "paid": -1}, "age": {"late": -1}})
    held.fit(X, Y)
    rng, rows = np.random.default_rng(0), sample(3000, 3)[0]
    rows.loc[:99, "town"], rows["debt"] = "unseen", rows.debt * rng.choice([1, 3], 3000)
    for name, column, sign in [("debt", 0, 1), ("debt", 2, -1), ("age", 1, -1)]:
        moved = rows.assign(**{name: rows[name] + 10 ** rng.uniform(-4, 1, 3000)})
        changes = (m.predict_proba(moved) - m.predict_proba(rows) for m in (held, model))
        constrained, free = ((sign * change[:, column]).min() for change in changes)
        assert constrained >= -1e-10
        assert free < -1e-4 or name == "debt"
    assert "held rising for default; held falling for paid" in held.summary(X)
    assert "yes, for debt, age" in held.summary(X)


def test_a_class_without_weight_is_never_predicted():
    model = ChoquetGAMClassifier().fit(X, Y, Y != "late")
    assert list(model.classes_) == list(NAMES)
    assert not model.predict_proba(X)[:, 1].any()
    assert_allclose(softmax(model.linear_predictor(X), axis=1), model.predict_proba(X), atol=1e-12)


def test_the_limit_on_interactions_is_for_all_classes_together():
    rows, y, _ = sample(1500, 1)
    assert ChoquetGAMClassifier(max_interactions=1).fit(rows, y).terms_[3:] == [("age", "town")]


def test_many_levels():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(0, 800, 8000), rng.normal(size=(800, 3))
    y = (effects[codes] + rng.gumbel(size=(8000, 3))).argmax(axis=1)
    rows = pd.DataFrame({"postcode": pd.Categorical(codes), "x": rng.normal(size=8000)})
    found = ChoquetGAMClassifier().fit(rows, y).predict_proba(rows)
    assert np.abs(found - softmax(effects[codes], axis=1)).mean() < 0.11  # the mean would give 0.18


def test_it_is_saved(tmp_path):
    model = ChoquetGAMClassifier(k=1, monotone={"debt": {"default": 1}}).fit(X, Y)
    cc.save(model, tmp_path / "m")
    for other in (cc.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert (other.predict_proba(X) == model.predict_proba(X)).all()
        assert (other.monotone, other.summary(X, Y)) == (model.monotone, model.summary(X, Y))


def test_intervals_cover_and_are_plotted(model):
    refits = cc.bootstrap(model, X, Y, 60, random_state=0)
    low, high = refits.interval(lambda fit: fit.predict_proba(X))
    assert 0.75 < ((low <= TRUTH) & (high >= TRUTH)).mean() < 0.99
    panels = plot.shapes(model, X, ["debt", "town"], bootstrap=refits)
    assert [text.get_text() for text in panels[0].figure.legends[0].get_texts()] == list(NAMES)
    assert len(panels[1].patches) == 9
    bar = plot.pair(model, X, "age", "town", of_class="late").child_axes[0]
    assert bar.get_ylabel() == "effect on the logit of late"
    assert model.predict(X[3:4])[0] in plot.explanation(model.explain(X), 3).get_xlabel()
    plt.close("all")


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({}, [*Y[1:], "lost"], "only one row of the class 'lost'"),
        ({}, np.arange(400) % 31, "31 classes.*The limit is 30"),
        ({"monotone": {"debt": 1}}, Y, "whose probability"),
        ({"monotone": {"debt": {"gone": 1}}}, Y, "the class 'gone'"),
        ({"monotone": {"debt": dict.fromkeys(NAMES, 1)}}, Y, "all classes the same sign"),
        ({"monotone": {"debt": {"late": 2}}}, Y, "1, -1 or 0 for 'debt'"),
        ({"monotone": {"debt": {"late": 1}}, "ordered": list(NAMES)}, Y, "a single sign"),
    ],
)
def test_bad_input(parameters, y, message):
    with pytest.raises(ValueError, match=message):
        ChoquetGAMClassifier(**parameters).fit(X, y)


def test_of_two_classes_either_may_be_named():
    named, plain = (
        ChoquetGAMClassifier(k=1, monotone={"debt": sign}).fit(X, Y == "default")
        for sign in ({False: -1}, 1)
    )
    assert (named.predict_proba(X) == plain.predict_proba(X)).all()

"""Ordinal choquistic regression, against the definition of the cumulative logit."""

import json

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import get_scorer, log_loss
from sklearn.model_selection import KFold, cross_val_predict

import cvxchoquet as cc

X, SCORES, LABELS = reference.sample(300)
NOISY = SCORES / SCORES.std() + np.random.default_rng(1).logistic(0, 0.4, 300)
GRADES = np.searchsorted(np.quantile(NOISY, [0.15, 0.5, 0.6, 0.9]), NOISY)
WORDS = ["poor", "fair", "good", "great", "best"]
TEXT = np.array(WORDS)[GRADES]
PLAIN = {"k": 1, "alpha": 0, "scaling": None, "directions": 1, "ordered": True}


def probabilities(scores, cutpoints):
    return np.diff(expit(np.r_[-np.inf, cutpoints, np.inf] - scores[:, None]), axis=1)


def fit(y=GRADES, ordered=True, **options):
    return cc.ChoquisticClassifier(ordered=ordered, **options).fit(X, y)


@pytest.mark.parametrize("name", ["esl", "lev"])
def test_the_additive_fit_is_the_published_ordered_logit(name, table, data_folder, solver):
    expected = json.loads((data_folder / "references.json").read_text())["ordered_logit"][name]
    rows, y = table(f"ordinal/{name}")
    model = cc.ChoquisticClassifier(**PLAIN, solver=solver).fit(rows, y)
    found = -log_loss(y, model.predict_proba(rows), normalize=False)
    assert found == pytest.approx(expected["log_likelihood"], abs=1e-3)
    assert model.report_.terms["loss"] == pytest.approx(-found)
    assert_allclose(model.precision_ * model.capacity_.shapley(), expected["slopes"], atol=2e-3)


def test_the_fit_maximizes_the_weighted_likelihood(solver):
    weights = np.random.default_rng(2).uniform(0.1, 3, 300)

    def cost(x):
        found = probabilities(X @ x[:4], np.cumsum([x[4], *np.exp(x[5:])]))
        return -weights @ np.log(found[np.arange(300), GRADES])

    best = minimize(cost, np.zeros(8))
    model = cc.ChoquisticClassifier(**PLAIN, solver=solver).fit(X, GRADES, weights)
    assert model.report_.objective == pytest.approx(best.fun, rel=1e-7)
    assert_allclose(model.precision_ * model.capacity_.shapley(), best.x[:4], atol=2e-3)


def test_the_attributes_give_the_probabilities_and_the_median():
    model = fit(TEXT, WORDS)
    assert model.classes_.tolist() == sorted(WORDS)
    assert model.grades_.tolist() == WORDS
    integrals = model.capacity_.integral(model.scaler_.transform(X))
    expected = probabilities(model.precision_ * integrals, model.precision_ * model.thresholds_)
    assert_allclose(model.predict_proba(X), expected[:, np.argsort(WORDS)], atol=1e-12)
    medians = (expected.cumsum(axis=1) < 0.5).sum(axis=1)
    assert model.predict(X).tolist() == [WORDS[place] for place in medians]
    with pytest.raises(AttributeError, match="thresholds_"):
        _ = model.threshold_


@pytest.mark.parametrize(
    "options",
    [
        {"levels": 3},
        {"k": None, "penalty": cc.lasso},
        {"bounded_threshold": True, "class_weight": "balanced"},
        {"covariates": [0], "constraints": [lambda mu: mu.shapley(1) >= 0.6]},
        {"edit": lambda p, X, y: p.constraints.update(c=p.variables["cutpoints"][1] <= 0.1)},
        {"edit": lambda p, X, y: p.constraints.update(c=p.variables["cutpoints"][0] >= 30)},
    ],
)
def test_newton_steps_reach_the_optimum_of_the_declared_problem(options, solver):
    problem = cc.ChoquisticClassifier(ordered=True, **options).problem(X, GRADES)
    expected = problem.to_cvxpy().solve(cp.CLARABEL)
    assert problem.solve(solver).objective == pytest.approx(expected, rel=2e-6)
    assert problem.solve(shortcuts=False).objective == pytest.approx(expected, rel=2e-6)


def test_bounded_thresholds_all_lie_in_the_unit_interval():
    noise = np.searchsorted([-3, 0, 3], SCORES + np.random.default_rng(0).logistic(size=300))
    assert np.ptp(fit(noise, directions=1).thresholds_) > 1
    bounded = fit(noise, directions=1, bounded_threshold=True).thresholds_
    assert -1e-6 <= bounded[0] < bounded[-1] <= 1 + 1e-6


def test_two_grades_are_the_binary_model():
    binary, text = fit(LABELS, False), np.where(LABELS, "fine", "weak")
    assert np.array_equal(fit(LABELS).predict_proba(X), binary.predict_proba(X))
    turned = fit(text, ["weak", "fine"])
    assert np.array_equal(turned.predict_proba(X), binary.predict_proba(X)[:, ::-1])
    assert turned.directions_.tolist() == binary.directions_.tolist()
    assert turned.threshold_ == binary.threshold_ == binary.thresholds_[0]
    assert_allclose(expit(turned.decision_function(X)), turned.predict_proba(X)[:, 1])


@pytest.mark.parametrize("levels", [1, 3])
def test_a_better_row_never_gets_a_worse_grade(levels):
    model, generator = fit(k=3, levels=levels), np.random.default_rng(0)
    worse = generator.uniform(-0.2, 1, (5000, 4))
    better = worse + generator.exponential(0.1, worse.shape) * (generator.random(worse.shape) < 0.5)
    assert (model.predict(better) >= model.predict(worse)).all()
    below = [model.predict_proba(rows).cumsum(axis=1) for rows in (better, worse)]
    assert (below[0] <= below[1] + 1e-12).all()


@pytest.mark.parametrize(
    ("y", "ordered"),
    [
        (pd.Categorical(TEXT, ["unused", *WORDS], ordered=True), True),
        (pl.Series(TEXT, dtype=pl.Enum(WORDS)), True),
        (pd.Series(TEXT), np.array([*WORDS, "unused"])),
        (pd.cut(GRADES, 5), True),
        (pd.Categorical(-GRADES, [0, -1, -2, -3, -4], ordered=True), True),
        (pd.Series(GRADES / 2 + 1), True),
        (10.0 - GRADES, range(10, 0, -1)),
    ],
)
def test_every_form_of_grades_gives_the_same_model(y, ordered):
    model, plain = fit(y, ordered), fit()
    assert model.predict(X).tolist() == model.grades_[plain.predict(X)].tolist()
    assert model.score(X, y) == plain.score(X, GRADES)
    for scoring in (None, "accuracy", "neg_log_loss"):
        options = {"ks": [1], "levels": [1], "alphas": [1], "scoring": scoring, "cv": KFold(3)}
        found = cc.ChoquisticClassifierCV(ordered=ordered, **options).fit(X, y).best_score_
        expected = cc.ChoquisticClassifierCV(ordered=True, **options).fit(X, GRADES).best_score_
        assert found == pytest.approx(expected)


def test_weights_count_as_repeated_rows_and_a_weightless_grade_as_absent():
    weights = np.random.default_rng(0).integers(0, 4, 300) * (GRADES != 2)
    model = cc.ChoquisticClassifier(ordered=True)
    repeated = model.fit(X.repeat(weights, axis=0), GRADES.repeat(weights)).predict_proba(X)
    assert model.fit(X, GRADES, weights).grades_.tolist() == [0, 1, 3, 4]
    assert_allclose(model.predict_proba(X), np.insert(repeated, 2, 0, axis=1), atol=1e-6)


def test_class_weights_multiply_the_sample_weights():
    for given, weights in [
        ({"good": 3, "poor": 0.5, "unused": 9}, np.array([0.5, 1, 3, 1, 1])),
        ("balanced", 60 / np.bincount(GRADES)),
    ]:
        expected = cc.ChoquisticClassifier(ordered=WORDS).fit(X, TEXT, weights[GRADES])
        assert_allclose(
            fit(TEXT, [*WORDS, "unused"], class_weight=given).thresholds_, expected.thresholds_
        )


@pytest.mark.parametrize("weight", [1e-9, 1e-3, 1e5])
def test_a_grade_of_one_row_has_its_share_whatever_its_weight(weight, solver):
    y, weights = np.r_[2.5, GRADES[1:]], np.r_[weight, np.ones(299)]
    rows, model = -y[:, None], cc.ChoquisticClassifier(ordered=True, directions=1, solver=solver)
    with pytest.warns(cc.FitWarning, match="no monotone signal"):
        model.fit(rows, y, weights)
    shares = np.bincount(np.unique(y, return_inverse=True)[1], weights) / weights.sum()
    assert_allclose(model.predict_proba(rows[:1])[0], shares, rtol=1e-3, atol=1e-8)


def test_separable_grades_get_a_warning():
    with pytest.warns(cc.FitWarning, match="separable"):
        cc.ChoquisticClassifier(**PLAIN).fit(X, np.searchsorted([0.3, 0.6], X[:, 0]))


def test_a_search_scores_by_the_held_out_likelihood():
    options, folds = {"ordered": WORDS, "levels": 1}, KFold(3)
    search = cc.ChoquisticClassifierCV(ks=[2], alphas=[0.1], cv=folds, **options).fit(X, TEXT)
    model = cc.ChoquisticClassifier(alpha=0.1, **options | {"ordered": True})
    held_out = cross_val_predict(model, X, GRADES, cv=folds, method="predict_proba")
    assert search.best_score_ == pytest.approx(-log_loss(GRADES, held_out), rel=5e-3)


@pytest.mark.parametrize(
    "scoring",
    [None, "neg_mean_absolute_error", "neg_log_loss", "roc_auc_ovo", get_scorer("neg_log_loss")],
)
@pytest.mark.parametrize("cv", [None, KFold(3)])
def test_a_search_survives_grades_that_a_fold_lacks(cv, scoring):
    y = TEXT.astype(object)
    y[[0, 150, 299]] = "awful", "middling", "perfect"
    order = ["awful", *WORDS[:2], "middling", *WORDS[2:], "perfect"]
    search = cc.ChoquisticClassifierCV(ordered=order, ks=[1, 2], cv=cv, scoring=scoring).fit(X, y)
    assert search.grades_.tolist() == order
    assert search.score(X, y) > 0.45


@pytest.mark.parametrize(
    ("y", "ordered", "message"),
    [
        (TEXT, True, "no order of their own"),
        (pd.Categorical(TEXT), True, "no order of their own"),
        (TEXT, WORDS[:-1], "y holds 'best', but ordered lists only"),
        (GRADES, list("01234"), "y holds 0, 1.*has recoded y"),
        (TEXT, [*WORDS, "poor"], "Duplicate grades"),
        (TEXT, set(WORDS), "list of grades"),
        (TEXT, "poor", "ordered must be"),
        (TEXT, False, "pass ordered=True"),
        (SCORES, True, "continuous"),
        (np.ones(300), True, "only one class"),
        (np.where(GRADES, GRADES, np.nan), True, "NaN"),
    ],
)
def test_bad_grades_are_named(y, ordered, message):
    with pytest.raises(ValueError, match=message):
        fit(y, ordered)


def test_too_many_grades_are_refused():
    with pytest.raises(cc.TooLargeError, match="501 grades"):
        cc.ChoquisticClassifier(ordered=True).fit(np.arange(501.0)[:, None], np.arange(501))

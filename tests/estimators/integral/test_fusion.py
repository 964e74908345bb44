"""`softmax_loss` and `FusionClassifier`."""

import pickle
import re

import cvxpy as cp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import StackingClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

import cvxchoquet as cc
from cvxchoquet import FusionClassifier

PLANTED = cc.Capacity.from_moebius(
    {"a": 0.4, "b": 0.1, ("a", "c"): -0.2, "c": 0.3, ("b", "c"): 0.4}, list("abc")
)


def sample(n, classes=4, seed=0):
    rng = np.random.default_rng(seed)
    scores = rng.dirichlet(np.ones(classes), (n, 3)).transpose(0, 2, 1)
    logits = 2 * PLANTED.integral(np.log(scores + 0.01))
    return scores, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


S, Y = sample(150)


def flat(scores):
    return np.hstack(list(np.moveaxis(scores, 2, 0)))


class TestTheTerm:
    def test_it_is_its_definition(self):
        mu, offset, weights = (
            cc.CapacityVariable(list("abc")),
            np.arange(4) / 3,
            np.linspace(0, 2, 150),
        )
        mu.value, table = PLANTED, reference.table(PLANTED)
        logits = offset + [[reference.choquet(table, inputs) for inputs in row] for row in S]
        expected = -weights @ log_softmax(logits, axis=1)[np.arange(150), Y]
        assert cc.softmax_loss(mu, S, Y, offset, weights).value == pytest.approx(expected)
        assert cc.softmax_loss(mu, S, Y, np.tile(offset, (150, 1)), weights).value == pytest.approx(
            expected
        )

    @pytest.mark.parametrize("k", [1, 2, None])
    @pytest.mark.parametrize("is_constrained", [False, True])
    def test_newtons_method_agrees_with_plain_cvxpy(self, k, is_constrained, solver, capsys):
        mu, offset = cc.CapacityVariable(3, k), cp.Variable(4)  # their sum is not determined
        problem = cc.Problem(
            {
                "loss": cc.softmax_loss(mu, S, Y, offset),
                "lasso": 0.1 * is_constrained * cc.lasso(mu),
            }
        )
        if is_constrained:
            problem.constraints = {"monotone": cc.monotone(mu), "rule": mu.shapley(1) >= 4}
        report, found = problem.solve(solver, verbose=True), mu.value
        assert "step 1" in capsys.readouterr().out
        assert problem.to_cvxpy().solve(cp.CLARABEL) == pytest.approx(report.objective, rel=1e-7)
        assert_allclose(found.moebius(), mu.value.moebius(), atol=2e-3)

    def test_separable_classes_warn(self):
        mu = cc.CapacityVariable(3, 1)
        with pytest.warns(cc.FitWarning, match="separable"):
            cc.Problem({"loss": cc.softmax_loss(mu, S, S[..., 0].argmax(axis=1))}).solve()

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ((S[:, 0], Y), "rows, classes, criteria"),
            ((S[..., :2], Y), "each of the 3 criteria"),
            ((S, Y + 1), "positions from 0 to 3; it holds 4"),
            ((S, Y, np.zeros(150)), r"offset must have shape \(4,\)"),
        ],
    )
    def test_bad_input(self, arguments, message):
        with pytest.raises(ValueError, match=message):
            cc.softmax_loss(cc.CapacityVariable(3), *arguments)


def test_a_planted_capacity_is_recovered():
    model = FusionClassifier(list("abc")).fit(*sample(20_000))
    assert_allclose(model.capacity_.moebius(), PLANTED.moebius()[:6], atol=0.03)
    assert model.precision_ == pytest.approx(2, abs=0.06)


@pytest.mark.parametrize("classes", [2, 4])
def test_it_predicts_its_formula_from_any_layout(classes, tmp_path):
    scores, y = sample(150, classes)
    model = FusionClassifier().fit(scores, y)
    logits = model.precision_ * model.capacity_.integral(np.log(scores + 0.01))
    expected = softmax(
        logits + (model.intercept_ if classes > 2 else [0, model.intercept_]), axis=1
    )
    cc.save(model, tmp_path / "m")
    for other in (model, cc.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert_allclose(other.predict_proba(scores), expected)
    for rows in [flat(scores), scores.tolist(), *[scores[:, 1]] * (classes == 2)]:
        assert_allclose(FusionClassifier().fit(rows, y).predict_proba(rows), expected, atol=1e-6)
    e = model.explain(scores)
    assert_allclose(
        e.values.sum(axis=1) + e.base_values, model.linear_predictor(scores), atol=1e-12
    )


def test_constraints_penalties_and_edits_apply(solver):
    def edit(problem, X, y):
        problem.constraints["share"] = cp.mean(problem.expected(X)[:, 0]) == 0.4

    constraints = {"trust": lambda mu: mu.shapley("b") >= 0.5}
    model = FusionClassifier(
        list("abc"), constraints=constraints, penalty=cc.lasso, edit=edit, solver=solver
    )
    mu = model.fit(S, Y).capacity_
    assert (mu.shapley("b"), mu.total) == pytest.approx((0.5, 1), abs=1e-6)
    assert mu.is_monotone()
    assert model.predict_proba(S)[:, 0].mean() == pytest.approx(0.4, abs=1e-6)
    assert "3 sources, k=2" in model.summary(S, Y)


def test_the_bootstrap_takes_three_axes():
    refits = cc.bootstrap(FusionClassifier(), S, Y, 20, random_state=0)
    low, high = refits.interval(lambda fit: fit.precision_)
    assert low < 2 < high


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_as_the_final_estimator_of_a_stack(load):
    X, y = load(return_X_y=True)
    sources = {
        "bayes": GaussianNB(),
        "linear": LinearDiscriminantAnalysis(),
        "stump": DecisionTreeClassifier(max_depth=1, random_state=0),
    }
    stack = StackingClassifier([*sources.items()], FusionClassifier(list(sources))).fit(
        X[::2], y[::2]
    )
    assert stack.score(X[1::2], y[1::2]) > 0.93
    assert stack.final_estimator_.capacity_.shapley().argmin() == 2


@pytest.mark.parametrize(
    ("model", "scores", "message"),
    [
        (FusionClassifier(), S.transpose(0, 2, 1), r"\(rows, classes, sources\).*4 classes"),
        (FusionClassifier(["a", "b"]), S, "sources has 2"),
        (FusionClassifier(), flat(S)[:, 1:], "needs a column for every class"),
        (FusionClassifier(), S.reshape(150, -1), "grouped by class"),
        (FusionClassifier(), np.log(S), "Column 0 of X holds -.* from 0 to 1"),
        (FusionClassifier("abc"), S, "list of names"),
    ],
)
def test_bad_input(model, scores, message):
    with pytest.raises(ValueError, match=message):
        model.fit(scores, Y)


def test_new_scores_are_checked_too():
    model = FusionClassifier().fit(S, Y)
    with pytest.raises(ValueError, match="rows, classes, sources"):
        model.predict(S.transpose(0, 2, 1))
    with pytest.raises(ValueError, match="from 0 to 1"):
        model.predict(100 * S)


@pytest.mark.filterwarnings("ignore::cvxchoquet.FitWarning")
def test_check_estimator_as_far_as_its_tables_are_scores():
    results = check_estimator(FusionClassifier(), on_fail=None)
    errors = [r["exception"] for r in results if r["status"] == "failed"]
    causes = [f"{error} {error.__context__}" for error in errors]
    assert [
        c for c in causes if "probabilities from 0 to 1" not in c and "every class" not in c
    ] == []
    assert len(results) - len(errors) >= 15


def test_the_summary_names_the_source_for_which_monotonicity_binds():
    scores, y = sample(600)
    misleading = softmax(-2 * np.eye(4)[y] + np.random.default_rng(1).normal(size=(600, 4)), axis=1)
    model = FusionClassifier(k=1, sources=list("abcd")).fit(np.dstack([scores, misleading]), y)
    assert re.search(r"(?m)^monotone .* yes, for d$", str(model.summary()))


@pytest.mark.parametrize("classes", [2, 3])
def test_explanations_name_the_sources(classes):
    scores, y = sample(100, classes)
    rows = flat(scores[:, classes == 2 :])
    names = FusionClassifier(list("abc")).fit(rows, y).explain(rows).feature_names
    assert names[:3] == (["a", "b", "c"] if classes == 2 else ["a: 0", "a: 1", "a: 2"])

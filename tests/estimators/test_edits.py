"""Edited problems as models: `edit=`, `to_estimator`, and overrides of `problem`."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import cvxchoquet as cc

ROWS, Y, LABELS = reference.sample(90, d=3)
X = pd.DataFrame(ROWS, columns=["a", "b", "c"], index=np.arange(90)[::-1] + 100)
X["a"] = (X["a"] > 0.5).astype(float)
MODELS = [
    cc.ChoquetRegressor(levels=2),
    cc.ChoquetRegressor(loss=cc.HuberLoss(0.1)),
    cc.FuzzyMeasureRegressor(),
    cc.ChoquisticClassifier(),
    cc.ChoquetRegressorCV(ks=[1, 2], levels=[1], alphas=[0.1, 1]),
    cc.ChoquisticClassifierCV(ks=[1, 2], levels=[1], alphas=[0.1], cv=2),
]


def floor(problem, X, y):
    problem.constraints["rule"] = problem.prediction(X[X["b"] > 0.5]) >= 0.5


def equal_means(problem, X, y):
    first, second = (cp.mean(problem.prediction(X[X["a"] == group])) for group in (0, 1))
    problem.constraints["rule"] = first == second


BREACH = {
    floor: lambda output: max(0.5 - output[X["b"] > 0.5].min(), 0),
    equal_means: lambda output: abs(output[X["a"] == 0].mean() - output[X["a"] == 1].mean()),
}


def target(model):
    return LABELS if is_classifier(model) else Y


def output(model, rows=X):
    return model.decision_function(rows) if is_classifier(model) else model.predict(rows)


@pytest.mark.parametrize("edit", BREACH)
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_rules_survive_cloning_pickling_and_saving(model, edit, tmp_path):
    assert BREACH[edit](output(clone(model).fit(X, target(model)))) > 0.01
    model = clone(clone(model).set_params(edit=edit)).fit(X, target(model))
    assert BREACH[edit](output(model)) < 1e-6
    assert np.abs(model.report_.duals["rule"]).max() > 0
    assert pickle.loads(pickle.dumps(model)).edit is edit
    cc.save(model, tmp_path / "model.json")
    loaded = cc.load(tmp_path / "model.json")
    assert_array_equal(output(loaded), output(model))
    assert loaded.report_ == model.report_
    with pytest.raises(ValueError, match=f"not saved: {edit.__name__}"):
        loaded.fit(X, target(model))
    assert_allclose(output(loaded.set_params(edit=edit).fit(X, target(model))), output(model))


@pytest.mark.parametrize("edit", BREACH)
@pytest.mark.parametrize("kind", [cc.ChoquetRegressor, cc.ChoquisticClassifier])
def test_rules_survive_a_pipeline_in_a_grid_search(kind, edit):
    scaler = MinMaxScaler().set_output(transform="pandas")
    pipeline = make_pipeline(scaler, kind(edit=edit))
    grid = {f"{kind.__name__.lower()}__alpha": [0.1, 1]}
    best = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, target(kind()))
    assert BREACH[edit](output(best)) < 1e-6


def test_each_fold_is_edited_on_its_own_rows():
    folds = KFold(3)
    search = cc.ChoquetRegressorCV(ks=[2], levels=[1], alphas=[1], cv=folds, edit=equal_means)
    single = cc.ChoquetRegressor(edit=equal_means)
    scores = cross_val_score(single, X, Y, cv=folds, scoring="neg_mean_squared_error")
    assert search.fit(X, Y).best_score_ == pytest.approx(scores.mean())


WORDS = np.array(["no", "yes"])[LABELS]


@pytest.mark.parametrize(
    ("rows", "y"),
    [
        (X, pd.Series(WORDS, index=X.index)),
        (pd.DataFrame(X.to_numpy()), pd.Categorical(WORDS)),
        (pl.DataFrame(X.to_dict("list")), pl.Series(WORDS)),
        (pa.table(X.to_dict("list")), pa.chunked_array([WORDS])),
        (X.to_numpy(), WORDS),
        (X.to_numpy().tolist(), WORDS.tolist()),
    ],
    ids=lambda table: type(table).__module__,
)
def test_an_edit_gets_the_rows_that_count_in_the_users_types(rows, y):
    seen, weights = [], np.arange(90) % 5
    fold = [(np.arange(10, 70), np.arange(70, 90))]
    search = cc.ChoquisticClassifierCV(ks=[1], levels=[1], alphas=[1], cv=fold)
    search.set_params(edit=lambda problem, X, y: seen.append((X, y))).fit(rows, y, weights)
    for (some_rows, some_y), numbers in zip(seen, [np.arange(10, 70), np.arange(90)], strict=True):
        kept = numbers[weights[numbers] > 0]
        assert (type(some_rows), type(some_y)) == (type(rows), type(y))
        assert_array_equal(np.asarray(some_rows), X.to_numpy()[kept])
        assert_array_equal(np.asarray(some_y), WORDS[kept])
        if rows is X:
            assert list(some_rows.index) == list(some_y.index) == list(X.index[kept])


def test_an_edit_that_returns_its_rule_is_refused():
    with pytest.raises(TypeError, match="in place"):
        cc.ChoquetRegressor(edit=lambda problem, X, y: problem.prediction(X) >= 0).fit(X, Y)
    with pytest.raises(TypeError, match=r"function of \(problem, X, y\)"):
        cc.ChoquetRegressor(edit=[floor]).fit(X, Y)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_a_problem_edited_by_hand_becomes_a_model(model, tmp_path):
    problem = model.problem(X, target(model))
    equal_means(problem, X, None)
    report = problem.solve()
    fitted = problem.to_estimator()
    assert type(fitted) is type(model)
    assert fitted.report_ == report
    assert not hasattr(model, "capacity_")
    assert model.edit is None
    assert_allclose(output(fitted), problem.prediction(X).value, atol=1e-9)
    assert fitted.contributions(X).shape == X.shape
    cc.save(fitted, tmp_path / "model.json")
    for copy in (fitted, cc.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fitted))):
        for refit in (copy.fit, copy.problem, clone(copy).fit):
            with pytest.raises(ValueError, match="refit would drop"):
                refit(X, target(model))
        assert BREACH[equal_means](output(copy)) < 1e-6


def test_an_untouched_problem_becomes_a_model_that_refits():
    problem = cc.ChoquetRegressor(edit=floor).problem(X, Y)
    problem.solve()
    fitted = problem.to_estimator()
    assert_array_equal(clone(fitted).fit(X, Y).predict(X), fitted.predict(X))


def test_only_a_solved_problem_becomes_a_model():
    problem = cc.FuzzyMeasureRegressor().problem(X, Y)
    with pytest.raises(ValueError, match="not solved"):
        problem.to_estimator()
    problem.solve()
    problem.constraints["late"] = problem.capacity["a"] >= 2
    with pytest.raises(ValueError, match="changed since it was solved"):
        problem.to_estimator()
    with pytest.raises(cc.InfeasibleError):
        problem.solve()
    with pytest.raises(ValueError, match="not solved"):
        problem.to_estimator()


def swap(term):
    def edit(problem, X, y):
        problem.objective["loss"] = term(problem, X, y)

    return edit


def on_capacity(loss, scale=True):
    def term(problem, X, y):
        mu = problem.capacity
        return loss(mu, mu.scale(X) if scale else X, y, offset=problem.variables["intercept"])

    return swap(term)


BY_HAND = swap(lambda problem, X, y: cp.sum_squares(problem.prediction(X) - y))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"edit": on_capacity(cc.PoissonLoss())}, "was replaced"),
        ({"edit": BY_HAND, "loss": "poisson"}, "was replaced"),
        ({"edit": on_capacity(cc.squared_error), "levels": 2}, "was replaced"),
        ({"edit": on_capacity(cc.squared_error, scale=False)}, "was replaced"),
    ],
)
def test_a_swapped_loss_that_the_model_cannot_follow_is_reported(parameters, message):
    with pytest.warns(cc.FitWarning, match=message):
        cc.ChoquetRegressor(**parameters).fit(X, np.abs(Y))


def test_a_swapped_loss_on_the_capacity_of_a_plain_integral():
    edit = swap(lambda problem, X, y: cc.squared_error(problem.capacity, X, y))
    y = X.mean(axis=1) + 0.01 * Y
    swapped = cc.FuzzyMeasureRegressor(loss="absolute", edit=edit).fit(X, y)
    assert_allclose(swapped.predict(X), cc.FuzzyMeasureRegressor().fit(X, y).predict(X), atol=1e-6)


@pytest.mark.parametrize("levels", [1, 2])
def test_a_swapped_loss_of_the_predictions(levels):
    swapped = cc.ChoquetRegressor(alpha=1, loss="absolute", levels=levels, edit=BY_HAND).fit(X, Y)
    assert_allclose(swapped.predict(X), cc.ChoquetRegressor(levels=levels).fit(X, Y).predict(X))


def test_a_series_on_the_left_of_a_rule_is_refused():
    def edit(problem, X, y):
        problem.constraints["floor"] = 0.5 * y <= problem.prediction(X)

    with pytest.raises(TypeError, match="pandas Series on its left"):
        cc.ChoquetRegressor(edit=edit).fit(X, pd.Series(Y))


def test_a_group_that_is_empty_in_a_fold_is_named():
    fold = [(np.flatnonzero(X["a"] == 0), np.flatnonzero(X["a"] == 1))]
    with pytest.raises(ValueError, match=r"(?s)no rows.*in edit.*at a fold"):
        cc.ChoquetRegressorCV(edit=equal_means, cv=fold).fit(X, Y)


def test_fit_goes_through_an_overridden_problem():
    class Floored(cc.ChoquetRegressor):
        def problem(self, X, y, sample_weight=None):
            problem = super().problem(X, y, sample_weight)
            floor(problem, X, y)
            return problem

    assert BREACH[floor](Floored().fit(X, Y).fit(X, Y).predict(X)) < 1e-6

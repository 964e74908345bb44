import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import check_estimator

import cvxchoquet as cc

X, Y, LABELS = reference.sample()
FRAME = pd.DataFrame(X, columns=list("abcd"))
CASES = [(cc.ChoquetRegressor, Y), (cc.FuzzyMeasureRegressor, Y), (cc.ChoquisticClassifier, LABELS)]
each_model = pytest.mark.parametrize(("model", "y"), CASES, ids=[m.__name__ for m, _ in CASES])


@pytest.mark.filterwarnings("ignore::cvxchoquet.FitWarning")  # the checks' labels are often noise
@pytest.mark.parametrize(
    "model",
    [
        *(kind() for kind in dict(CASES)),
        cc.ChoquetRegressorCV(),
        cc.ChoquisticClassifierCV(ks=(1, 2), levels=1, alphas=(0.01, 1), cv=2),  # for speed
    ],
    ids=lambda model: type(model).__name__,
)
def test_check_estimator(model):
    assert {result["status"] for result in check_estimator(model)} == {"passed"}


@pytest.mark.filterwarnings("ignore::cvxchoquet.FitWarning")
@pytest.mark.parametrize(
    ("model", "departures"),
    [
        (cc.ChoquetRegressor(missing="learn"), []),
        # Grades have one score and a median, where classes have a score each and a mode.
        (
            cc.ChoquisticClassifier(ordered=True),
            ["check_classifiers_train", "check_classifiers_classes"],
        ),
    ],
)
def test_check_estimator_with_options(model, departures):
    results = check_estimator(model, on_fail=None)
    assert {r["check_name"] for r in results if r["status"] != "passed"} == set(departures)


@each_model
def test_pipelines_and_parallel_grid_search(model, y):
    pipeline = make_pipeline(
        MinMaxScaler(), model(penalty=cc.lasso, constraints=[lambda mu: mu[0] >= 0.1])
    )
    step = pipeline.steps[-1][0]
    grid = {
        f"{step}__k": [1, None],
        f"{step}__alpha": [0.01, 1e4],
        f"{step}__penalty_weight": [0, 0.1],
    }
    scoring = "neg_log_loss" if y is LABELS else None
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, scoring=scoring, error_score="raise").fit(
        X, y
    )
    assert search.best_params_[f"{step}__alpha"] == 0.01
    assert search.best_estimator_[-1].capacity_[0] >= 0.1 - 1e-6


@each_model
def test_clone_and_pickle(model, y):
    fitted = model(penalty=cc.lasso, constraints=[cc.submodular]).fit(FRAME, y)
    for other in (pickle.loads(pickle.dumps(fitted)), clone(fitted).fit(FRAME, y)):
        assert other.capacity_ == fitted.capacity_
        assert (other.predict(FRAME) == fitted.predict(FRAME)).all()
    assert b"cvxpy" not in pickle.dumps(fitted)


@each_model
@pytest.mark.parametrize("k", [1, 2, 3, None])
def test_solvers_and_plain_cvxpy_agree_with_the_fit(model, y, k):
    estimator = model(k=k)
    problem = estimator.problem(X, y)
    assert vars(estimator) == vars(model(k=k))
    plain = problem.to_cvxpy().solve(solver="CLARABEL")
    for solver in ("CLARABEL", "OSQP"):
        estimator.set_params(solver=solver).fit(X, y)
        assert estimator.report_.objective == pytest.approx(plain, rel=1e-7)
        assert_allclose(estimator.capacity_.moebius(), problem.capacity.value.moebius(), atol=1e-3)


@each_model
def test_weights_count_as_copies(model, y):
    weights = np.arange(200) % 3
    estimator = model() if model is cc.FuzzyMeasureRegressor else model(levels=3, directions="auto")
    repeated = clone(estimator).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(
        estimator.fit(X, y, weights).contributions(X), repeated.contributions(X), atol=1e-6
    )


@pytest.mark.filterwarnings("ignore:No fuzzy measure reaches")
def test_constraints_add_swap_and_drop():
    def fit(constraints):
        return cc.FuzzyMeasureRegressor(constraints=constraints).fit(FRAME, 3 * Y)

    added = fit([cc.belief, lambda mu: mu["d"] >= 0.2])
    assert list(added.report_.violations) == ["monotone", "normalized", "belief[0]", "<lambda>[1]"]
    assert added.capacity_["d"] >= 0.2 - 1e-6
    assert fit({"normalized": lambda mu: mu.total == 2}).capacity_.total == pytest.approx(2)
    assert fit({"normalized": None}).capacity_.total > 2.5


def test_scale_maps_raw_rows_inside_a_constraint():
    rows = 100 * FRAME.iloc[np.argsort(Y)[[0, -1]]]
    wish = {
        "wish": lambda mu: (
            mu.integral(mu.scale(rows.iloc[0])) >= mu.integral(mu.scale(rows.iloc[1]))
        )
    }
    low, high = cc.ChoquetRegressor(constraints=wish).fit(100 * FRAME, Y).predict(rows)
    assert low == pytest.approx(high, abs=1e-6)


@pytest.mark.parametrize(
    ("loss", "function"), [("absolute", cp.abs), (lambda r: cp.huber(r, 0.02),) * 2]
)
def test_other_losses(loss, function, solver):
    theirs = reference.Textbook(4, 2)
    best = reference.minimum(
        cp.sum(function(Y - theirs.integral(X) - cp.Variable())) + theirs.ridge
    )
    model = cc.ChoquetRegressor(alpha=1, loss=loss, scaling=None, solver=solver).fit(X, Y)
    assert model.report_.objective == pytest.approx(best, rel=1e-5)


def test_residuals_are_y_less_the_prediction():
    model = cc.ChoquetRegressor(loss=lambda r: cp.maximum(0.9 * r, -0.1 * r)).fit(X, Y)
    assert np.mean(model.predict(X) > Y) == pytest.approx(0.9, abs=0.05)


def test_scalings():
    rows = np.column_stack([np.round(5 * X[:, 0]), X[:, 1:]])
    flipped = rows * [1, -1, 1, 1]
    for scaling, expected in {
        "standard": (flipped - flipped.mean(axis=0)) / flipped.std(axis=0),
        "minmax": (flipped - flipped.min(axis=0)) / np.ptp(flipped, axis=0),
        "quantile": (rankdata(flipped, axis=0) - 0.5) / 200,
        None: flipped,
    }.items():
        model = cc.ChoquetRegressor(scaling=scaling, directions={1: -1}).fit(rows, Y)
        assert_allclose(model.scaler_.transform(rows), expected, atol=1e-12)


def test_quantiles_of_many_rows_stay_close_to_the_mid_ranks():
    rows = np.random.default_rng(0).lognormal(size=(50_000, 1)).clip(1, None)
    model = cc.ChoquetRegressor(scaling="quantile").fit(rows, rows[:, 0])
    assert_allclose(
        model.scaler_.transform(rows), (rankdata(rows, axis=0) - 0.5) / 50_000, atol=2e-4
    )


def test_a_mapping_leaves_the_other_directions_at_the_default():
    assert cc.ChoquetRegressor(directions={"b": -1}).fit(-FRAME, Y).directions_.tolist() == [
        1,
        -1,
        1,
        1,
    ]
    with pytest.warns(cc.FitWarning, match="Monotonicity holds 'b'"):
        model = cc.ChoquisticClassifier(directions={"b": 1}).fit(-FRAME, LABELS)
    assert model.directions_.tolist() == [-1, 1, -1, -1]


@each_model
def test_a_failed_fit_leaves_the_model_unfitted(model, y):
    fitted = model().fit(X, y).set_params(constraints=[lambda mu: [mu[0] >= 1, mu[0] <= 0]])
    with pytest.raises(cc.InfeasibleError):
        fitted.fit(X, y)
    assert not [name for name in vars(fitted) if name.endswith("_")]
    with pytest.raises(NotFittedError):
        fitted.predict(X)


def test_changing_parameters_does_not_change_a_fitted_model():
    model = cc.ChoquetRegressor(bias="max", levels=2).fit(X, Y)
    before = model.predict(X)
    assert (model.set_params(bias="chain", scaling=None, levels=1).predict(X) == before).all()


def test_several_classes_through_one_vs_rest():
    y = X[:, :3].argmax(axis=1)
    assert OneVsRestClassifier(cc.ChoquisticClassifier()).fit(X, y).score(X, y) > 0.9

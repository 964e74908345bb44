from functools import partial

import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    cross_val_score,
)

import cvxchoquet as cc

X, Y, LABELS = reference.sample(300)


def test_leave_one_out_at_k_1_is_scikit_learns():
    alphas, weights = [0.01, 1, 100], 1.0 + np.arange(300) % 3
    ours = cc.ChoquetRegressorCV(ks=1, levels=1, alphas=alphas, scaling=None).fit(X, Y)
    theirs = RidgeCV(alphas, store_cv_results=True).fit(X, Y)
    assert_allclose(-ours.cv_results_["mean_test_score"], theirs.cv_results_.mean(axis=0))
    assert ours.fit(X, Y, weights).alpha_ == theirs.fit(X, Y, weights).alpha_


@pytest.mark.parametrize(("k", "bias"), [(2, "single"), (None, "max"), (2, None)])
def test_leave_one_out_matches_refitting(k, bias):
    rows, y, weights = X[:30], Y[:30], 1.0 + np.arange(30) % 3
    shared = {"bias": bias, "scaling": None}
    search = cc.ChoquetRegressorCV(ks=[k], levels=1, alphas=[0.1, 5], **shared).fit(
        rows, y, weights
    )
    for alpha, score in zip([0.1, 5], search.cv_results_["mean_test_score"], strict=True):
        model = cc.ChoquetRegressor(k=k, alpha=alpha, **shared)
        others = [weights * (np.arange(30) != i) for i in range(30)]
        errors = [model.fit(rows, y, w).predict(rows)[i] - y[i] for i, w in enumerate(others)]
        assert -score == pytest.approx(np.average(np.square(errors), weights=weights))


@pytest.mark.parametrize(
    ("search", "model", "y", "scoring"),
    [
        (cc.ChoquetRegressorCV, cc.ChoquetRegressor, Y, "neg_mean_squared_error"),
        (cc.ChoquisticClassifierCV, cc.ChoquisticClassifier, LABELS, "neg_log_loss"),
    ],
)
@pytest.mark.parametrize("explicit", [False, True])
def test_folds_score_as_scikit_learn_does(search, model, y, scoring, explicit):
    frame, cv = pd.DataFrame(X, columns=list("abcd")), KFold(3)
    shared = {"constraints": [lambda mu: mu.shapley("d") >= 0.3 * mu.total], "penalty": cc.lasso}
    fitted = search(ks=(1, 2), cv=cv, scoring=scoring if explicit else None, **shared).fit(frame, y)
    winner = model(k=fitted.k_, levels=fitted.levels_, alpha=fitted.alpha_, **shared)
    expected = cross_val_score(winner, frame, y, cv=cv, scoring=scoring).mean()
    assert fitted.best_score_ == pytest.approx(expected, rel=2e-3)
    assert fitted.capacity_ == winner.fit(frame, y).capacity_
    assert fitted.capacity_.shapley("d") >= 0.3 * fitted.capacity_.total - 1e-6


def test_the_search_finds_the_structure():
    noise = 0.02 * np.random.default_rng(1).normal(size=300)
    for signal, shape in [
        (X.sum(axis=1), (1, 1)),
        (X[:, :2].min(1), (2, 1)),
        (X[:, :3].min(1), (3, 1)),
    ]:
        model = cc.ChoquetRegressorCV(scaling=None).fit(X, signal + noise)
        assert (model.k_, model.levels_) == shape
    assert cc.ChoquetRegressorCV().fit(X, np.sin(6 * X[:, 0]) + noise).levels_ == 8


def test_what_is_too_large_or_infeasible_is_skipped():
    assert cc.ChoquetRegressorCV(max_coefficients=9).fit(X, Y).cv_results_["k"].max() == 1
    synergy = [lambda mu: mu.interaction(1, 2) >= 0.2]
    model = cc.ChoquisticClassifierCV(levels=1, cv=2, constraints=synergy).fit(X, LABELS)
    assert model.cv_results_["k"].min() == 2
    with pytest.raises(cc.InfeasibleError):
        model.set_params(constraints=[lambda mu: mu[0] >= 2]).fit(X, LABELS)


def test_the_search_is_deterministic_in_parallel_too(capsys):
    model = cc.ChoquisticClassifierCV(ks=(1, 2), levels=1)
    first = model.fit(X, LABELS).cv_results_["mean_test_score"]
    assert capsys.readouterr().out == ""
    second = model.set_params(n_jobs=2, verbose=True).fit(X, LABELS).cv_results_["mean_test_score"]
    assert_allclose(first, second, rtol=1e-9)
    assert f"[{'#' * 20}] k=2" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"ks": []}, "ks is empty"),
        ({"alphas": [-1]}, "alphas"),
        ({"cv": 1}, "cv"),
        ({"penalty_weights": [1, 2]}, "no penalty"),
        ({"penalty_weights": [-1], "penalty": cc.lasso}, "penalty_weights"),
        ({"scoring": "?"}, "scoring"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        cc.ChoquetRegressorCV(**parameters).fit(X, Y)


def test_the_scale_of_the_weights_does_not_matter():
    expected = cc.ChoquetRegressorCV().fit(X, Y).predict(X)
    for weight in (1e-6, 1e6):
        assert_allclose(
            cc.ChoquetRegressorCV().fit(X, Y, np.full(300, weight)).predict(X), expected
        )


def test_splits_are_taken_as_given():
    splits = [(np.random.default_rng(0).integers(0, 200, 200), np.arange(200, 300))]
    search = cc.ChoquetRegressorCV(ks=2, levels=1, alphas=1, cv=splits, scoring="r2").fit(X, Y)
    assert search.best_score_ == pytest.approx(
        cross_val_score(cc.ChoquetRegressor(), X, Y, cv=splits)[0]
    )
    with pytest.raises(ValueError, match="training fold of cv has only one class"):
        cc.ChoquisticClassifierCV(cv=KFold(2)).fit(X, np.arange(300) > 200)


@pytest.mark.parametrize("scoring", [None, "r2", "neg_mean_absolute_error"])
def test_on_few_rows_of_a_linear_model_the_search_stays_linear(scoring):
    for seed in range(8 if scoring else 40):
        generator = np.random.default_rng(seed)
        rows = generator.normal(size=(40, 4))
        y = rows @ [1, 2, 3, 4] + generator.normal(size=40)
        model = cc.ChoquetRegressorCV(scoring=scoring).fit(rows, y)
        assert (model.k_, model.levels_) == (1, 1)


@pytest.mark.parametrize("scoring", [None, "r2", lambda model, X, y: model.score(X, y)])
def test_a_clear_interaction_is_found_on_few_rows(scoring):
    y = X[:40].sum(axis=1) + X[:40, :2].min(axis=1)
    assert cc.ChoquetRegressorCV(scaling=None, scoring=scoring).fit(X[:40], y).k_ >= 2


def test_best_params_give_the_same_model():
    search = cc.ChoquetRegressorCV().fit(X, Y)
    assert search.best_params_ == {"k": search.k_, "levels": search.levels_, "alpha": search.alpha_}
    assert cc.ChoquetRegressor(**search.best_params_).fit(X, Y).capacity_ == search.capacity_
    assert not hasattr(cc.ChoquetRegressorCV(), "best_params_")


def test_the_penalty_weight_is_that_of_a_full_grid_search():
    rows, y, _ = reference.sample(60, d=8)
    weights, shared = [1e-3, 0.03, 0.3, 10], {"penalty": cc.lasso, "scaling": None}
    search = cc.ChoquetRegressorCV(
        ks=2, levels=1, alphas=[1e-3, 1e-2], penalty_weights=weights, cv=KFold(3), **shared
    ).fit(rows, y)
    grid = {"alpha": [1e-3, 1e-2], "penalty_weight": weights}
    full = GridSearchCV(
        cc.ChoquetRegressor(**shared), grid, cv=KFold(3), scoring="neg_mean_squared_error"
    ).fit(rows, y)
    assert search.best_params_ == full.best_params_ | {"k": 2, "levels": 1}
    assert search.best_score_ == pytest.approx(full.best_score_)
    assert search.capacity_ == full.best_estimator_.capacity_
    assert set(search.cv_results_["penalty_weight"]) == set(weights)


@pytest.mark.parametrize("cv", [None, 3, GroupKFold(3), LeaveOneGroupOut()])
@pytest.mark.parametrize(
    ("kind", "y"),
    [
        (cc.ChoquetRegressorCV, Y),
        (cc.ChoquisticClassifierCV, LABELS),
        (partial(cc.ChoquisticClassifierCV, ordered=True), np.round(5 * Y)),
    ],
)
def test_groups_are_held_out_whole(kind, y, cv):
    groups, seen = np.array(list("abcdef"))[np.arange(300) % 6], []
    search = kind(ks=1, levels=1, alphas=1, cv=cv, edit=lambda _, X, y: seen.append(X.index))
    search.fit(pd.DataFrame(X), y, groups=groups)
    assert len(seen) > 3
    for rows in seen[:-1]:
        assert 300 > len(rows) == 50 * len(set(groups[rows]))


def test_groups_keep_copies_of_a_row_from_vouching_for_each_other():
    rows, y = X[:40].repeat(8, axis=0), np.random.default_rng(0).normal(size=40).repeat(8)
    rows += 1e-3 * np.random.default_rng(1).normal(size=rows.shape)  # exact copies need no groups
    assert cc.ChoquetRegressorCV().fit(rows, y).levels_ == 8
    search = cc.ChoquetRegressorCV().fit(rows, y, groups=np.arange(320) // 8)
    assert (search.k_, search.levels_) == (1, 1)


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize(
    ("cv", "groups", "message"),
    [
        (KFold(3), np.arange(300) % 6, "group that it also trains on"),
        (GroupKFold(3), None, r"fit\(X, y, groups=...\)"),
        (None, np.zeros(300), "groups has 1"),
        (None, np.arange(5), "groups must have one label for each of 300 rows"),
        (None, [None, *"a" * 299], "groups contains NaN"),
    ],
)
def test_bad_groups_are_named(cv, groups, message):
    with pytest.raises(ValueError, match=message):
        cc.ChoquetRegressorCV(cv=cv).fit(X, Y, groups=groups)


@pytest.mark.parametrize("n", [15, 30, 100])
def test_a_precise_difference_of_like_columns_gets_a_weak_ridge(n):
    revenue, margin, noise = np.random.default_rng(0).normal(size=(3, 1000))
    rows, y = np.column_stack([20 * revenue, 20 * revenue - margin]), margin + 0.05 * noise
    model = cc.ChoquetRegressorCV().fit(rows[:n], y[:n])
    assert np.std(model.predict(rows[n:]) - y[n:]) < 0.1

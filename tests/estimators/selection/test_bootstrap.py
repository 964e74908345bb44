import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import cvxchoquet as cc

X, Y, LABELS = reference.sample(120, d=3)
LINEAR = cc.ChoquetRegressor(k=1, alpha=0, scaling=None)


def importances(model):
    return model.capacity_.shapley()


def width(refits, statistic=importances):
    low, high = refits.interval(statistic)
    return high - low


def test_intervals_cover_a_planted_capacitys_shapley_values():
    planted = cc.Capacity.random(4, k=2, random_state=0)
    rng, covered = np.random.default_rng(0), []
    for seed in range(20):
        rows = rng.random((200, 4))
        y = planted.integral(rows) + 0.05 * rng.normal(size=200)
        refits = cc.bootstrap(cc.FuzzyMeasureRegressor(), rows, y, 60, random_state=seed)
        low, high = refits.interval(importances)
        covered.append((low <= planted.shapley()) & (planted.shapley() <= high))
    assert 0.8 <= np.mean(covered) <= 0.97


def test_widths_are_those_of_the_sandwich_estimator():
    design = np.column_stack([X, np.ones(len(X))])
    influence = np.linalg.pinv(design)
    errors = np.linalg.norm(influence * (Y - design @ influence @ Y), axis=1)[:3]
    refits = cc.bootstrap(LINEAR, X, Y, 300, random_state=0)
    assert_allclose(width(refits), 2 * norm.ppf(0.95) * errors, rtol=0.15)


def test_results_do_not_depend_on_n_jobs():
    model = cc.ChoquisticClassifier(constraints=[lambda mu: mu.shapley(0) >= 0.2])
    one, two, other = (
        [*map(importances, cc.bootstrap(model, X, LABELS, 20, n_jobs=j, random_state=s).models)]
        for j, s in [(None, 0), (2, 0), (None, 1)]
    )
    assert_array_equal(one, two)
    assert not np.allclose(one, other)
    assert not hasattr(model, "capacity_")


def test_copies_within_a_group_do_not_narrow_an_interval():
    copies = np.repeat(np.arange(len(X)), 9)
    alone = cc.bootstrap(LINEAR, X, Y, 20, random_state=0)
    grouped = cc.bootstrap(LINEAR, X[copies], Y[copies], 20, groups=copies, random_state=0)
    assert_allclose(grouped.interval(importances), alone.interval(importances), atol=1e-7)


def test_a_search_holds_out_whole_groups():
    groups, seen = np.arange(len(X)) // 4, []

    def record(problem, rows, y):
        seen.append(np.bincount(groups[rows.index]))

    search = cc.ChoquetRegressorCV(ks=1, levels=1, alphas=[0.1, 1], edit=record)
    cc.bootstrap(search, pd.DataFrame(X), Y, 2, groups=groups, random_state=0)
    assert set(np.concatenate(seen)) == {0, 4}


def test_rows_of_weight_zero_are_absent_and_others_keep_their_weight():
    weights = np.arange(len(X)) % 3
    kept = weights > 0
    weighted = cc.bootstrap(LINEAR, X, Y, 5, sample_weight=weights, random_state=0)
    copies = np.repeat(np.arange(kept.sum()), weights[kept])
    repeated = cc.bootstrap(
        LINEAR, X[kept][copies], Y[kept][copies], 5, groups=copies, random_state=0
    )
    assert_allclose(weighted.interval(importances), repeated.interval(importances), atol=1e-7)


def test_a_bound_that_binds_narrows_an_interval():
    bounded = cc.FuzzyMeasureRegressor(constraints=[lambda mu: mu.shapley(0) >= 0.8])
    assert width(cc.bootstrap(bounded, X, Y, 10, random_state=0))[0] < 1e-6


def test_a_pipeline_is_refitted_whole():
    rows = np.where(X > 0.9, np.nan, X)
    refits = cc.bootstrap(make_pipeline(SimpleImputer(), LINEAR), rows, Y, 5, random_state=0)
    assert (width(refits, lambda model: model[0].statistics_) > 0).all()
    assert (width(refits, lambda model: model.predict(rows[:2])) > 0).all()


def test_statistics_keep_their_form_and_are_matched_by_name():
    refits = cc.bootstrap(LINEAR, X, Y, 20, random_state=0)
    low, high = refits.interval(importances, 0.5)
    assert_allclose(
        [low, high], np.percentile([*map(importances, refits.models)], [25, 75], axis=0)
    )
    assert refits.interval(lambda model: importances(model)[1], 0.5) == (low[1], high[1])

    def ranked(model):
        return pd.Series(importances(model), list("abc")).sample(frac=1, random_state=rng)

    rng = np.random.default_rng(0)
    assert refits.interval(ranked, 0.5)[0].to_dict() == dict(zip("abc", low, strict=True))
    assert refits.interval(lambda model: ranked(model).to_dict(), 0.5)[1]["b"] == high[1]


def test_failed_refits_are_counted_and_reported():
    def needs_the_first_row(problem, rows, y):
        if not (rows[0] == X[0]).all():
            problem.constraints["never"] = cp.abs(problem.capacity.total) <= -1

    with pytest.warns(cc.FitWarning, match=r"\d+ of 20 refits failed.*InfeasibleError"):
        refits = cc.bootstrap(
            cc.ChoquetRegressor(edit=needs_the_first_row), X, Y, 20, random_state=0
        )
    assert len(refits.models) + len(refits.failures) == 20
    assert all(isinstance(error, cc.InfeasibleError) for error in refits.failures)


def test_a_draw_that_lacks_a_grade_counts_as_failed():
    grades = np.where(np.argmin(Y) == np.arange(len(Y)), -1, LABELS)
    with pytest.warns(cc.FitWarning, match="No row of the class -1"):
        refits = cc.bootstrap(cc.ChoquisticClassifier(ordered=True), X, grades, 10, random_state=0)
    assert {len(model.grades_) for model in refits.models} == {3}


def test_a_table_keeps_its_labels():
    rows = pd.DataFrame(X, columns=list("abc"))
    refits = cc.bootstrap(LINEAR, rows, Y, 5, random_state=0)
    low, _ = refits.interval(lambda model: model.explain(rows[3:5]).to_frame())
    assert low.loc[4, "b"] == refits.interval(lambda model: model.explain(rows).values[4, 1])[0]


def test_a_model_that_fits_no_rows_raises_its_own_error():
    with pytest.raises(cc.InfeasibleError):
        cc.bootstrap(cc.FuzzyMeasureRegressor(constraints=[lambda mu: mu[0] >= 2]), X, Y)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"model": Ridge()}, TypeError, "estimator of cvxchoquet"),
        ({"n": 1}, ValueError, "n must"),
        ({"n": 10**6}, cc.TooLargeError, "100,000"),
        ({"y": Y[1:]}, ValueError, "120 rows"),
        ({"groups": [1] * 120}, ValueError, "only one group"),
        ({"groups": [1, 2]}, ValueError, "groups"),
        ({"sample_weight": -Y}, ValueError, "sample_weight"),
    ],
)
def test_bad_arguments_are_named(changes, error, message):
    with pytest.raises(error, match=message):
        cc.bootstrap(**{"model": LINEAR, "X": X, "y": Y} | changes)


@pytest.mark.parametrize(
    ("statistic", "level", "message"),
    [
        (importances, 90, "level"),
        (lambda model: np.nan, 0.9, "NaN or infinite for 2 of 2"),
        (lambda model: model.capacity_, 0.9, "must give numbers"),
        (lambda model: {id(model): 1}, 0.9, "keys differ"),
    ],
)
def test_bad_statistics_are_named(statistic, level, message):
    with pytest.raises(ValueError, match=message):
        cc.bootstrap(LINEAR, X, Y, 2).interval(statistic, level)

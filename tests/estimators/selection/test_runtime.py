"""Threads and joblib's back ends change neither the results nor the state of the process."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import joblib
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier
from sklearn.model_selection import StratifiedKFold

import cvxchoquet as cc
from cvxchoquet._cvxpy.trees import next_id

# Python 3.12 and later warn of a fork beside threads, such as those that loky leaves.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

X, Y, LABELS = reference.sample(60, d=3)
NULLABLE = pd.DataFrame(X, columns=list("abc")).astype("Float64")
BACKENDS = ["sequential", "threading", "loky", "multiprocessing"]
SMALL = {"ks": [1, 2], "levels": 1, "alphas": [0.1, 1.0], "cv": 3}


def fit(model, rows=X):
    return clone(model).fit(rows, LABELS if is_classifier(model) else Y)


def output(model, rows=X):
    return model.decision_function(rows) if is_classifier(model) else model.predict(rows)


def searches():
    class Local(cc.PoissonLoss):
        pass

    def edit(problem, X, y):
        problem.constraints["floor"] = problem.capacity.shapley(2) >= 0.3

    return [
        cc.ChoquetRegressorCV(),
        cc.ChoquetRegressorCV(**SMALL, loss=Local(), edit=edit, scoring="r2"),
        cc.ChoquisticClassifierCV(
            **SMALL,
            constraints=[lambda mu: mu.interaction(1, 2) >= 0.1],  # which rules out k=1
            scoring=lambda model, X, y: model.predict_proba(X)[np.arange(len(y)), y].mean(),
        ),
    ]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_search_is_the_same_on_every_backend(backend):
    for search in searches():
        expected = fit(search)
        with joblib.parallel_config(backend=backend):
            found = fit(search.set_params(n_jobs=2))
        for key, column in expected.cv_results_.items():
            assert_allclose(found.cv_results_[key], column, rtol=1e-7)
        assert_allclose(output(found), output(expected), rtol=1e-9)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_first_folds_failure_is_raised(backend):
    def edit(problem, X, y):
        problem.constraints[f"rows {len(y)}"] = problem.capacity.total >= 2

    folds = [(np.arange(count), np.arange(50, 60)) for count in (50, 10)]
    search = cc.ChoquetRegressorCV(
        ks=1, cv=folds, n_jobs=2, edit=edit, constraints={"cap": lambda mu: mu.total <= 1}
    )
    with joblib.parallel_config(backend=backend), pytest.raises(cc.InfeasibleError) as caught:
        fit(search)
    assert sorted(caught.value.conflict) == ["cap", "rows 50"]


def test_a_workers_variables_are_numbered_after_those_it_is_sent():
    for _ in range(next_id(), 300_000):  # past whatever a reused worker has counted to
        cp.Variable()
    slack = cp.Variable()

    def edit(problem, X, y):
        assert problem.variables["capacity"].id > slack.id
        problem.constraints["slack"] = problem.capacity.total == slack

    search = cc.ChoquetRegressorCV(**SMALL, edit=edit)
    assert fit(clone(search).set_params(n_jobs=2)).best_score_ == pytest.approx(
        fit(search).best_score_
    )


@pytest.mark.parametrize("backend", BACKENDS)
def test_only_the_final_fit_warns(backend):
    search = cc.ChoquisticClassifierCV(ks=1, levels=1, alphas=1, directions=-1, n_jobs=2)
    with joblib.parallel_config(backend=backend), pytest.warns(cc.FitWarning) as caught:
        search.fit(X, X.sum(axis=1) > 1.5)
    assert [w.category for w in caught].count(cc.FitWarning) == 1


def test_a_search_does_not_silence_another_thread():
    inside, done = threading.Event(), threading.Event()

    def edit(problem, X, y):
        inside.set()
        done.wait()

    with ThreadPoolExecutor(1) as pool:
        search = pool.submit(fit, cc.ChoquetRegressorCV(**SMALL, edit=edit))
        try:
            assert inside.wait(600)
            with pytest.warns(cc.FitWarning, match="no monotone signal"):
                cc.ChoquisticClassifier(directions=-1).fit(X, X.sum(axis=1) > 1.5)
        finally:
            done.set()
        search.result()


@pytest.fixture
def overlaps(monkeypatch):
    """The times that a thread saved the warning filters while another had yet to restore them."""
    inside, found = [], []
    enter, leave = warnings.catch_warnings.__enter__, warnings.catch_warnings.__exit__

    def entering(self):
        found.extend(set(inside) - {threading.get_ident()})
        inside.append(threading.get_ident())
        threading.Event().wait(0.002)  # gives the others their chance
        return enter(self)

    def leaving(self, *error):
        leave(self, *error)
        inside.remove(threading.get_ident())

    def watch(work):
        with monkeypatch.context() as patch:
            patch.setattr(warnings.catch_warnings, "__enter__", entering)
            patch.setattr(warnings.catch_warnings, "__exit__", leaving)
            return work(), found

    return watch


PLAIN = [
    cc.ChoquetRegressor(k=None, levels=2, constraints=[cc.monotone]),
    cc.ChoquisticClassifier(),
]


@pytest.mark.parametrize("model", PLAIN)
def test_threads_leave_the_warning_filters_alone(model, overlaps):
    """On arrays. Scorers, splitters and narwhals change the filters themselves."""
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        _, clashes = overlaps(lambda: list(pool.map(lambda _: output(fit(model)), range(4))))
    assert clashes == []
    assert warnings.filters == before


@pytest.mark.parametrize(
    "model",
    [
        *PLAIN,
        cc.ChoquisticClassifierCV(**SMALL, scoring="roc_auc"),
        cc.ChoquisticClassifierCV(**SMALL | {"cv": StratifiedKFold(2)}),
    ],
)
def test_threads_give_the_same_results(model):
    def run(_):
        with joblib.parallel_config(backend="threading"):
            return output(fit(model, NULLABLE), NULLABLE)

    expected = run(None)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(run, range(4)):
            assert_allclose(found, expected, rtol=1e-9)

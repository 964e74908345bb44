"""Searches and the bootstrap on a real, local Dask cluster."""

import joblib
import pytest
import reference
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.base import clone

import cvxchoquet as cc

X, Y, LABELS = reference.sample(60, d=3)


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 2, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        yield client


def tasks_run(client):
    return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


@pytest.mark.parametrize(
    ("kind", "y"), [(cc.ChoquetRegressorCV, Y), (cc.ChoquisticClassifierCV, LABELS)]
)
def test_a_search_is_the_same_on_a_cluster(kind, y, client):
    rule = [lambda mu: mu.interaction(1, 2) >= 0.1]  # which rules out k=1
    search = kind(ks=[1, 2], levels=1, alphas=[0.1, 1], cv=3, constraints=rule, n_jobs=-1)
    expected, before = clone(search).set_params(n_jobs=None).fit(X, y), tasks_run(client)
    with joblib.parallel_config(backend="dask"):
        search.fit(X, y)
    assert tasks_run(client) > before
    for key, column in expected.cv_results_.items():
        assert_allclose(search.cv_results_[key], column, rtol=1e-7)


def test_a_bootstrap_is_the_same_on_a_cluster(client):
    def floor(problem, X, y):
        problem.constraints["floor"] = problem.capacity.shapley(2) >= 0.3

    model, before = cc.ChoquisticClassifier(edit=floor), tasks_run(client)
    expected = cc.bootstrap(model, X, LABELS, 12, random_state=0)
    with joblib.parallel_config(backend="dask"):
        found = cc.bootstrap(model, X, LABELS, 12, random_state=0, n_jobs=-1)
    assert tasks_run(client) > before
    assert_allclose(
        *([fit.predict_proba(X) for fit in b.models] for b in (found, expected)), rtol=1e-7
    )

"""What scikit-learn's tools assume of an estimator."""

import joblib
import numpy as np
import pandas as pd
import pytest
import reference
import sklearn
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import make_scorer, max_error, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import cvxchoquet as cc

X, Y, _ = reference.sample(200, d=3)
NAMES = np.array(["poor", "fair", "good"])
GRADES, WEIGHTS = pd.qcut(Y, 3, labels=False), np.arange(1, 201)
SPLIT = [(np.arange(100), np.arange(100, 200))]
each_classifier = pytest.mark.parametrize(
    "kind", [cc.ChoquetGAMClassifier, cc.ChoquisticClassifier]
)


@each_classifier
def test_each_grade_has_a_score_that_rises_with_its_probability(kind):
    model = kind(ordered=[*NAMES]).fit(X, NAMES[GRADES])
    scores, probabilities = model.decision_function(X), model.predict_proba(X)
    assert (model.classes_[scores.argmax(axis=1)] == model.predict(X)).all()
    for own, probability in zip(scores.T, probabilities.T, strict=True):
        assert np.diff(probability[own.argsort()]).min() > -1e-12
    worst = probabilities[:, list(model.classes_).index("poor")]
    assert_allclose(1 / (1 + np.exp(model.linear_predictor(X))), worst)


@each_classifier
def test_grades_can_be_calibrated(kind):
    assert CalibratedClassifierCV(kind(ordered=True), cv=2).fit(X, GRADES).score(X, GRADES) > 0.7


def test_the_linear_predictor_is_before_the_link():
    model = cc.ChoquetRegressor(loss="poisson").fit(X, Y)
    assert_allclose(np.exp(model.linear_predictor(X)), model.predict(X))


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_workers_get_the_configuration(backend):
    frame = pd.DataFrame(X, columns=list("abc"))
    pipeline = make_pipeline(MinMaxScaler(), cc.ChoquetRegressor())
    with sklearn.config_context(transform_output="pandas"), joblib.parallel_config(backend):
        refits = cc.bootstrap(pipeline, frame, Y, n=2, n_jobs=2, random_state=0)
    assert [fit[-1].capacity_.criteria for fit in refits.models] == [tuple("abc")] * 2


def searched_and_predicted(scoring):
    search = cc.ChoquetRegressorCV(ks=1, levels=1, alphas=1, cv=SPLIT, scoring=scoring)
    fold = cc.ChoquetRegressor(k=1, alpha=1).fit(X[:100], Y[:100], WEIGHTS[:100])
    return search.fit(X, Y, WEIGHTS).best_score_, fold.predict(X[100:])


@pytest.mark.parametrize("wanted", [True, False])
def test_a_scorer_gets_the_weights_if_it_requests_them(wanted):
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_scorer(r2_score).set_score_request(sample_weight=wanted)
        score, predicted = searched_and_predicted(scorer)
    weights = WEIGHTS[100:] if wanted else None
    assert score == pytest.approx(r2_score(Y[100:], predicted, sample_weight=weights))


def test_a_scorer_that_takes_no_weights_is_used_without():
    with pytest.warns(cc.FitWarning, match="takes no sample_weight"):
        score, predicted = searched_and_predicted("neg_max_error")
    assert score == pytest.approx(-max_error(Y[100:], predicted))


@each_classifier
def test_class_weight_may_have_spare_keys_if_it_names_every_class(kind, tmp_path):
    def fit(weights):
        return kind(class_weight=weights).fit(X, np.minimum(GRADES, 1))

    cc.save(fit({0: 1, 1: 3, 2: 9}), tmp_path / "model.json")
    expected = fit({1: 3}).predict_proba(X)
    assert_allclose(cc.load(tmp_path / "model.json").predict_proba(X), expected)
    with pytest.raises(ValueError, match="class_weight names 2"):
        fit({1: 3, 2: 9})

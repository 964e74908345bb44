import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from sklearn.base import is_classifier

import cvxchoquet as cc

X, Y, LABELS = reference.sample()


@pytest.mark.parametrize(
    "model",
    [
        cc.ChoquetRegressor(k=3, levels=3, directions=[1, -1, 1, 1]),
        cc.FuzzyMeasureRegressor(k=None),
        cc.ChoquisticClassifier(levels=2),
    ],
)
def test_contributions_are_shapley_values(model):
    model.fit(X, LABELS if is_classifier(model) else Y)
    output, baseline = model.decision_function if is_classifier(model) else model.predict, X[-1]
    for row, found in zip(X[:3], model.contributions(X[:3], baseline), strict=True):

        def game(present, row=row):
            return output([[row[i] if i in present else baseline[i] for i in range(4)]])[0]

        assert_allclose(found, reference.shapley(game, 4), atol=1e-10)


def test_contributions_add_up_from_the_mean_row_under_standard_scaling():
    regressor = cc.ChoquetRegressor(bias="max").fit(X, Y)
    bias = regressor.intercept_ + regressor.bias_[regressor.scaler_.transform(X).argmax(axis=1)]
    assert_allclose(regressor.contributions(X).sum(axis=1) + bias, regressor.predict(X))


@pytest.mark.parametrize("scaling", ["quantile", "minmax", None])
def test_contributions_add_up_from_the_median_row_otherwise(scaling):
    model = cc.ChoquisticClassifier(scaling=scaling).fit(X + 10, LABELS)
    expected = model.linear_predictor(X + 10) - model.linear_predictor([np.median(X, axis=0) + 10])
    assert_allclose(model.contributions(X + 10).sum(axis=1), expected, atol=1e-9)


def test_coverage():
    model = cc.FuzzyMeasureRegressor().fit(X[:, :3], Y)
    coverage = model.coverage([[0.9, 0.5, 0.2]])
    assert coverage.counts == {(0,): 1, (0, 1): 1, (0, 1, 2): 1}
    assert coverage.fraction == 3 / 7
    new = [[0.8, 0.3, 0.1], [0.2, 0.5, 0.9], [0.5, 0.9, 0.4], [0.5, 0.5, 0.5]]
    assert_allclose(coverage.unreached_share(new), [0, 1, 0.8, 0])
    assert model.coverage([[0.7, 0.7, 0.1], [0.3, 0.3, 0.3]]).counts == {(0, 1): 1, (0, 1, 2): 2}


def test_coverage_past_64_criteria():
    rows = np.eye(70)
    assert (69,) in cc.ChoquetRegressor(k=1, scaling=None).fit(rows, rows[0]).coverage(rows).counts

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose
from sklearn.base import is_classifier

import cvxchoquet as cc
from cvxchoquet import plot

X, Y, LABELS = reference.sample()
FRAME = pd.DataFrame(X, columns=["price in $", "$ a year", "space", "a very long name " * 4])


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


def test_contributions_add_up_from_zero_on_the_common_scale():
    regressor = cc.ChoquetRegressor(bias="max").fit(X, Y)
    bias = regressor.intercept_ + regressor.bias_[regressor.scaler_.transform(X).argmax(axis=1)]
    assert_allclose(regressor.contributions(X).sum(axis=1) + bias, regressor.predict(X))
    classifier = cc.ChoquisticClassifier().fit(X, LABELS)
    assert_allclose(
        classifier.contributions(X).sum(axis=1) + classifier.intercept_,
        classifier.decision_function(X),
    )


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


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()
    plt.close("all")


@pytest.fixture(scope="module")
def model():
    return cc.ChoquetRegressor(levels=2).fit(FRAME, Y)


def test_importance_bars(model, ax):
    assert plot.importances(model, ax) is ax
    shapley = model.capacity_.shapley()
    assert_allclose([bar.get_width() for bar in ax.patches], np.sort(shapley)[::-1])
    assert ax.get_yticklabels()[list(np.argsort(-shapley)).index(2)].get_text() == "space"


def test_interaction_map(model, ax):
    assert plot.interactions(model.capacity_, ax) is ax
    assert_allclose(ax.images[0].get_array().filled(0), model.capacity_.interaction())


def test_lattice_diagram(ax):
    assert plot.lattice(cc.Capacity.from_moebius({"a": 0.25, ("a", "b"): 0.5}), ax) is ax
    assert [text.get_text() for text in ax.texts] == [
        "∅\n0.000",
        "a\n0.250",
        "b\n0.000",
        "a,b\n0.750",
    ]
    with pytest.raises(cc.TooLargeError, match="6 criteria"):
        plot.lattice(cc.Capacity.random(20, k=2))


def test_contribution_bars(model, ax):
    assert plot.contributions(model, FRAME.iloc[5], ax) is ax
    assert_allclose(
        sorted(bar.get_width() for bar in ax.patches), sorted(model.contributions(FRAME)[5])
    )


def test_effects_of_an_additive_model_are_its_slopes(ax):
    model = cc.ChoquetRegressor(k=1).fit(X, Y)
    assert plot.effects(model, X, ax) is ax
    assert_allclose(
        [np.polyfit(*line.get_data(), 1)[0] for line in ax.lines], model.capacity_.shapley()
    )


def test_regularization_path(ax):
    assert plot.regularization_path(cc.ChoquetRegressor(k=None), X, Y, [1, 1e6], ax) is ax
    values = cc.ChoquetRegressor(k=None).fit(X, Y).capacity_.values(order="binary")
    assert_allclose(ax.lines[0].get_ydata(), [values.max(), 0], atol=1e-3)
    assert len(ax.get_legend().get_texts()) == 12

"""Automatic directions, and the warning about directions that the data contradict."""

import numpy as np
import pytest
import reference
from scipy.stats import rankdata, spearmanr, zscore
from sklearn.linear_model import Ridge

import cvxchoquet as cc


def signs_on_ranks(rows, y):
    """Those of a linear model on standardized ranks, with the documented ridge."""
    slopes = Ridge(0.01 * len(y)).fit(zscore(rankdata(rows, axis=0)), rankdata(y)).coef_
    return np.where(slopes < 0, -1, 1).tolist()


def suppressed(n=2000):
    """The second column lowers y, but rises with the first, which raises y more."""
    generator = np.random.default_rng(0)
    first = generator.normal(size=n)
    second = first + 0.5 * generator.normal(size=n)
    return np.column_stack([first, second]), 3 * first - 1.5 * second + generator.logistic(size=n)


@pytest.mark.parametrize(
    ("model", "two_classes"), [(cc.ChoquetRegressor, 0), (cc.ChoquisticClassifier, 1)]
)
def test_automatic_directions_are_those_of_a_linear_model_on_ranks(model, two_classes):
    rows, y, labels = reference.sample(9000, d=30)
    rows, y = np.round(20 * rows) * (-1) ** np.arange(30), labels if two_classes else y
    fitted = model(k=1, directions="auto").fit(np.column_stack([rows, np.ones(9000)]), y)
    assert fitted.directions_.tolist() == [*signs_on_ranks(rows, y), 1]


@pytest.mark.parametrize("n", [12, 300, 20_000, 70_000])
def test_automatic_directions_see_faint_trends_in_skewed_and_weighted_features(n):
    generator = np.random.default_rng(n)
    rows, y = generator.normal(size=(n, 60)), generator.normal(size=n)
    rows[:, :20] = np.exp(8 * rows[:, :20])
    rows[:, 20:40] = np.maximum(rows[:, 20:40], -0.5)
    weights = generator.integers(1, 4, n)
    expected = signs_on_ranks(np.repeat(rows, weights, axis=0), np.repeat(y, weights))
    fitted = cc.ChoquetRegressor(k=1, directions="auto").fit(rows, y, sample_weight=weights)
    assert fitted.directions_.tolist() == expected


def test_a_direction_is_not_borrowed_from_another_column():
    rows, score = suppressed()
    assert spearmanr(rows[:, 1], score).statistic > 0.3
    assert cc.ChoquisticClassifier().fit(rows, score > 0).directions_.tolist() == [1, -1]
    beside = cc.ChoquisticClassifier(covariates=[0]).fit(rows, score > 0)
    assert beside.directions_.tolist() == [-1]


def test_copies_of_a_column_share_their_direction():
    rows, score = suppressed()
    model = cc.ChoquisticClassifier().fit(rows[:, [0, 1, 1, 0]] * [1, 1, 1, -2], score > 0)
    assert model.directions_.tolist() == [1, -1, -1, -1]


ROWS, SCORE = suppressed()
ROWS = np.column_stack([ROWS, np.random.default_rng(1).normal(size=len(ROWS))])
MONOTONE = {"constraints": [cc.monotone]}


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (cc.ChoquisticClassifier(directions=1), SCORE > 0),
        (cc.ChoquisticClassifier(directions=1, levels=3, solver="OSQP"), SCORE > 0),
        (cc.ChoquisticClassifier(directions=1, covariates=[0]), SCORE + ROWS[:, 2] > 0),
        (cc.ChoquisticClassifierCV(directions=1, ordered=True), np.digitize(SCORE, [-2, 0, 2])),
        (cc.ChoquetRegressor(**MONOTONE), 1e6 * SCORE),
        (cc.ChoquetRegressor(**MONOTONE), -ROWS[:, 1]),
        (cc.ChoquetRegressor(loss="absolute", **MONOTONE), SCORE),
        (cc.ChoquetRegressor(loss="poisson", k=1, **MONOTONE), np.round(np.exp(SCORE / 4))),
        (cc.FuzzyMeasureRegressor(), -ROWS[:, 1] / 2 + ROWS[:, 2]),
    ],
)
def test_a_criterion_held_against_the_data_gets_a_warning(model, y):
    with pytest.warns(cc.FitWarning, match="Monotonicity holds (0, )?1 at next to no") as caught:
        model.fit(ROWS, y)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (cc.ChoquisticClassifier(), SCORE > 0),
        (cc.ChoquetRegressor(), SCORE),
        (cc.ChoquetRegressor(directions={1: -1}, **MONOTONE), SCORE),
        (cc.ChoquetRegressor(covariates=[1], **MONOTONE), SCORE),
        (cc.ChoquetRegressor(constraints=[lambda mu: cc.monotone(mu, criteria=[0, 2])]), SCORE),
        (cc.ChoquetRegressor(alpha=0, **MONOTONE), ROWS[:, 0]),
        (cc.ChoquetRegressor(alpha=1e4, **MONOTONE), ROWS[:, 0]),
        (cc.FuzzyMeasureRegressor(), ROWS[:, 0] / 2),
        (cc.FuzzyMeasureRegressor(), SCORE),
    ],
)
def test_a_useless_criterion_gets_no_warning(model, y, recwarn):
    for weight in (1, 1e4):
        model.fit(ROWS, y, sample_weight=np.full(len(y), weight))
    assert [w for w in recwarn if "No fuzzy measure reaches" not in str(w.message)] == []


def test_a_clear_pull_is_seen_on_few_rows():
    rows = np.random.default_rng(0).normal(size=(15, 3))
    with pytest.warns(cc.FitWarning, match="Monotonicity holds 1 at"):
        cc.ChoquetRegressor(k=1, **MONOTONE).fit(rows[:, :2], rows @ [1, -1, 0.05])

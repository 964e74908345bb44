"""Statements mean what they say, and those that contradict the data are reported."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose
from sklearn.base import clone

import cvxchoquet as cc

ROWS, Y, LABELS = reference.sample(300, d=3)
X = pd.DataFrame(ROWS, columns=list("abc"))
BOUNDS = pd.Series({"c": 0.6, "a": 0.1, "b": 0.3})


class TestNames:
    @pytest.mark.parametrize(
        "rule",
        [
            lambda mu: mu.shapley() >= BOUNDS,
            lambda mu: mu.shapley() <= BOUNDS.to_dict(),
            lambda mu: mu.shapley() == BOUNDS,
            lambda mu: mu.shapley() >= BOUNDS * mu.total,
            lambda mu: mu.total * BOUNDS <= mu.shapley(),
            lambda mu: mu.shapley() >= {name: share * mu.total for name, share in BOUNDS.items()},
            lambda mu: BOUNDS <= mu.shapley(),  # noqa: SIM300
            lambda mu: BOUNDS - mu.shapley() <= 0,
            lambda mu: -100 * mu.shapley() <= -100 * BOUNDS,
            lambda mu: mu.shapley() / BOUNDS >= 1,
            lambda mu: cp.norm1(mu.shapley() - BOUNDS) <= 0,
            lambda mu: mu.shapley() >= {n: cp.Parameter(value=v) for n, v in BOUNDS.items()},
            lambda mu: mu.shapley() >= pd.Series([0.1, 0.3, 0.6]),
        ],
    )
    @pytest.mark.filterwarnings("ignore::cvxchoquet.FitWarning")
    @pytest.mark.parametrize("kind", [cc.FuzzyMeasureRegressor, cc.ChoquisticClassifier])
    def test_bounds_are_matched_by_name(self, kind, rule):
        model = kind(constraints=[rule]).fit(X, Y if kind is cc.FuzzyMeasureRegressor else LABELS)
        assert_allclose(model.capacity_.shapley(), [0.1, 0.3, 0.6], atol=1e-5)

    def test_products_matrices_and_other_capacities(self):
        mu, nu = cc.CapacityVariable(list("abc")), cc.CapacityVariable(list("cab"))
        mu.value = nu.value = known = cc.Capacity.random(list("abc"), 2, random_state=0)
        pairs = pd.DataFrame(known.interaction(), list("abc"), list("abc")).loc[[*"bca"], [*"cab"]]
        assert (BOUNDS[:2] - mu.total).value == pytest.approx([-0.4, -0.9])  # these are no criteria
        assert (mu.banzhaf() @ BOUNDS).value == pytest.approx(known.banzhaf() @ [0.1, 0.3, 0.6])
        for zero in (
            mu.interaction() - pairs,
            mu.veto() - nu.veto(),
            nu.interaction() - mu.interaction(),
        ):
            assert_allclose(zero.value, 0, atol=1e-12)

    def test_a_missing_name_is_an_error(self):
        with pytest.raises(ValueError, match=r"lacks.*'b'"):
            _ = cc.CapacityVariable(list("abc")).shapley() >= BOUNDS.rename({"b": "B"})


@pytest.mark.parametrize(
    "penalty",
    [
        lambda mu: -mu.entropy(),
        lambda mu: -cp.sum(cp.log(mu.shapley())),
        lambda mu: cp.pos(0.2 - mu.shapley("b")),
        lambda mu: cc.lasso(mu) + cp.sum_squares(mu.shapley() - 1 / 3),
    ],
)
def test_a_penalty_that_would_fix_the_precision_is_refused(penalty):
    with pytest.raises(cc.NotConvexError, match=r"'penalty'.*distance"):
        cc.ChoquisticClassifier(penalty=penalty).fit(X, LABELS)


def test_the_penalty_that_the_refusal_names_leaves_the_precision_alone():
    mean, model = cc.Capacity.additive([1 / 3] * 3), cc.ChoquisticClassifier(alpha=0, scaling=None)
    y = 12 * (ROWS.mean(axis=1) - 0.5) + np.random.default_rng(0).logistic(size=300) > 0
    model.set_params(penalty=lambda mu: cc.distance(mu, mean), penalty_weight=100).fit(ROWS, y)
    assert model.precision_ == pytest.approx(12, rel=0.25)


@pytest.mark.parametrize("seed", range(5))
def test_an_alternative_ranks_below_any_that_dominates_it(seed):
    rng = np.random.default_rng(seed)
    table = rng.integers(0, 3, (8, 3))
    e = cc.Elicitation(table, directions=[1, 1, -1])
    e.require("first alone", lambda mu: mu.shapley(0) == 1)
    ranks, draws, rows = e.solve().ranks, e.sample(20, random_state=0), table * [1, 1, -1]
    for worse, row in enumerate(rows):
        better = np.flatnonzero((rows >= row).all(axis=1) & (rows > row).any(axis=1))
        assert all(ranks[other] < ranks[worse] for other in better)
        assert e.rank_range(worse) == (ranks[worse], ranks[worse])
        assert draws.rank_acceptability[worse, ranks[worse] - 1] == 1


class TestContradictions:
    score = X.a + X.b - X.c + 0.2 * np.random.default_rng(1).normal(size=300)

    @pytest.mark.parametrize(
        "model",
        [
            cc.ChoquetGAMRegressor(monotone=1),
            cc.ChoquetGAMClassifier(monotone={"a": 1, "c": 1}),
            cc.ChoquetRegressorCV(constraints=[cc.monotone]),
            cc.ChoquisticClassifier(directions=1),
        ],
    )
    def test_a_sign_against_the_data(self, model):
        y = self.score > 0.5 if hasattr(model, "predict_proba") else self.score
        with pytest.warns(cc.FitWarning, match="holds 'c' at next to no importance"):
            clone(model).fit(X, y)
        clone(model).fit(X.assign(c=-X.c), y)

    @pytest.mark.parametrize("kind", [cc.ChoquetGAMClassifier, cc.ChoquisticClassifierCV])
    @pytest.mark.parametrize("order", [[0, 2, 1], [1, 2, 0], [2, 0, 1, 3]])
    def test_grades_out_of_order(self, kind, order):
        grades = pd.qcut(self.score, len(order), labels=False)
        with pytest.warns(cc.FitWarning, match="order (0, 1, 2|(3, )?2, 1, 0).*or its reverse"):
            kind(ordered=order).fit(X, grades)
        kind(ordered=sorted(order, reverse=True)).fit(X, grades)

    @pytest.mark.parametrize("loss", ["squared", "absolute"])
    @pytest.mark.parametrize("y", [100 * Y, Y + 1, Y / 5], ids=["percent", "shifted", "small"])
    def test_a_target_that_no_fuzzy_measure_reaches(self, y, loss):
        with pytest.warns(cc.FitWarning, match="No fuzzy measure reaches y"):
            cc.FuzzyMeasureRegressor(loss=loss).fit(X, y)

    def test_labels_are_a_target_for_scores(self):
        assert cc.FuzzyMeasureRegressor().fit(X, LABELS).score(X, LABELS) > 0


@pytest.mark.parametrize("seed", range(3))
def test_copies_do_not_make_chance_a_contradiction(seed):
    rng = np.random.default_rng(seed)
    rows = rng.random((40, 6))
    y = rows[:, 0] + 0.3 * rng.normal(size=40)
    copies, targets = np.tile(rows, (100, 1)), np.tile(y, 100)
    model = cc.ChoquetRegressor(k=1, constraints=[cc.monotone]).fit(copies, targets)  # no warning
    assert model.capacity_.shapley().min() < 1e-6
    with pytest.warns(cc.FitWarning, match="opposite direction"):
        model.fit(copies, targets - 3 * copies[:, 1])

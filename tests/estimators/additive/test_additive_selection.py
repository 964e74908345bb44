"""Which tables the additive models keep, and the parameters that limit them."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import norm
from sklearn.base import clone

import cvxchoquet as cc
import cvxchoquet.plot
from cvxchoquet import ChoquetGAMClassifier, ChoquetGAMRegressor
from cvxchoquet._estimators.additive.hyperprior import fit_priors, log_evidence

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(-1, 1, (200, 5)), columns=list("abcde"))
NOISE = 0.2 * RNG.normal(size=200)
ADDITIVE = np.sin(3 * X.a) + X.b + np.abs(X.c) + NOISE
TWO_PAIRS = X.a + 3 * X.a * X.b + 2 * X.c * X.d + NOISE
LOW, HIGH = dict.fromkeys(X, -0.5), dict.fromkeys(X, 0.5)


def interactions_of(model):
    return [term for term in model.terms_ if len(term) > 1]


def test_the_evidence_is_a_ratio_of_normal_densities():
    estimate, precision, variances = 0.7, 9.0, np.array([0.01, 1, 50])
    without = norm.logpdf(estimate, scale=precision**-0.5)
    expected = norm.logpdf(estimate, scale=np.sqrt(variances + 1 / precision)) - without
    assert_allclose(log_evidence((precision * estimate) ** 2, precision, variances), expected)


@pytest.mark.parametrize("exponent", [0.55, 1.4])
def test_planted_priors_are_recovered(exponent):
    decays, is_real = np.tile(np.arange(1, 61) ** -2.0, 200), np.arange(200) < 20
    precisions = decays  # as for modes, whose variances over the rows are their decays
    variances = np.repeat(3e3 * is_real, 60) * decays ** (exponent - 1)
    estimates = np.random.default_rng(0).normal(0, np.sqrt(variances + 1 / precisions))
    found, exponents = fit_priors(precisions * estimates, precisions, decays, np.full(200, 60), 1)
    assert_allclose(np.log(found[is_real]).mean(), np.log(3e3), atol=0.5)
    assert_allclose(exponents[is_real].mean(), exponent, rtol=0.15)
    assert np.median(found[~is_real]) < 0.05


@pytest.mark.parametrize("kind", ["normal", "heavy tails", "classes"])
def test_additive_data_get_no_interactions(kind):
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(500, 7))
    truth = np.sin(2 * rows[:, 0]) + rows[:, 1] + (rows[:, 2] > 0.5)
    if kind == "classes":
        model = ChoquetGAMClassifier().fit(rows, rng.random(500) < expit(truth))
    else:
        noise = rng.normal(size=500) if kind == "normal" else rng.standard_t(3, 500)
        model = ChoquetGAMRegressor().fit(rows, truth + noise)
    assert interactions_of(model) == []


def test_columns_of_noise_cost_little():
    rng = np.random.default_rng(2)
    rows = rng.normal(size=(1400, 100))
    truth = np.sin(2 * rows[:, 0]) + rows[:, 1] + np.abs(rows[:, 2])
    model = ChoquetGAMRegressor(k=1).fit(rows[:400], truth[:400] + rng.normal(size=400))
    # Least squares would lose 100 / 299 on the 100 slopes alone.
    assert np.mean((model.predict(rows[400:]) - truth[400:]) ** 2) < 0.15


def test_a_steep_effect_at_the_end_of_a_range_is_kept():
    rng = np.random.default_rng(0)
    ages, young = rng.uniform(18, 80, (2000, 1)), np.array([[18.5], [20], [25]])

    def risk(ages):
        return 3 * np.exp((18 - ages[:, 0]) / 2)

    model = ChoquetGAMRegressor().fit(ages, risk(ages) + rng.normal(size=2000))
    assert_allclose(model.predict(young), risk(young), atol=0.35)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"max_interactions": 0}, []),
        ({"max_interactions": 1}, [("a", "b")]),
        ({"max_interactions": 2}, [("a", "b"), ("c", "d")]),
        ({"max_interactions": 1, "no_interactions": ["b"]}, [("c", "d")]),
        ({"no_interactions": list("abcd")}, []),
        ({"max_interactions": 1, "interactions": ["auto", ("e", "d")]}, [("d", "e")]),
        ({"max_interactions": 2, "interactions": [("e", "d"), "auto"]}, [("a", "b"), ("d", "e")]),
    ],
)
def test_limits_keep_the_listed_and_then_the_largest(parameters, expected):
    assert interactions_of(ChoquetGAMRegressor(**parameters).fit(X, TWO_PAIRS)) == expected


def test_auto_alone_in_a_list_is_the_default():
    listed, default = (ChoquetGAMRegressor(interactions=i) for i in (["auto"], "auto"))
    assert (listed.fit(X, TWO_PAIRS).predict(X) == default.fit(X, TWO_PAIRS).predict(X)).all()
    assert {("a", "b"), ("c", "d")} <= set(default.terms_)


def test_the_limits_survive_cloning_and_saving(tmp_path):
    parameters = {
        "interactions": ["auto", ("d", "e")],
        "max_interactions": 2,
        "no_interactions": ["b"],
    }
    model = ChoquetGAMClassifier(**parameters).fit(X, TWO_PAIRS > 0)
    cc.save(model, tmp_path / "model.json")
    for other in (
        clone(model),
        cc.load(tmp_path / "model.json"),
        pickle.loads(pickle.dumps(model)),
    ):
        assert {name: other.get_params()[name] for name in parameters} == parameters


def test_a_rule_on_a_pruned_pair_says_what_to_list():
    def edit(problem, X, y):
        mu = problem.capacity_between(LOW, HIGH)
        problem.constraints["synergy"] = mu[["d", "e"]] >= mu["d"] + mu["e"] + 0.1

    model = ChoquetGAMRegressor(edit=edit)
    with pytest.raises(cc.InfeasibleError, match=r"list it in interactions, as in \['auto', "):
        model.fit(X, ADDITIVE)
    mu = (
        model.set_params(interactions=["auto", ("d", "e")])
        .fit(X, ADDITIVE)
        .capacity_between(LOW, HIGH)
    )
    assert mu[["d", "e"]] - mu["d"] - mu["e"] == pytest.approx(0.1, abs=1e-6)


def test_a_pruned_pair_can_be_plotted():
    model = ChoquetGAMRegressor().fit(X, ADDITIVE)
    assert interactions_of(model) == []
    assert cvxchoquet.plot.pair(model, X, "a", "b").collections
    plt.close("all")

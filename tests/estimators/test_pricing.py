"""Exposures, offsets, and the gamma and Tweedie losses."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import mean_gamma_deviance, mean_poisson_deviance, mean_tweedie_deviance

import cvxchoquet as cc
from cvxchoquet import ChoquetGAMClassifier, ChoquetGAMRegressor, ChoquetRegressor

RNG = np.random.default_rng(0)
N = 300
FEATURES = pd.DataFrame(RNG.normal(size=(N, 3)), columns=list("abc"))
LOG_RATES = (0.5 * FEATURES.a - 0.3 * FEATURES.b + 0.3 * FEATURES.c.abs()).to_numpy()
YEARS = RNG.uniform(0.2, 3, N)
X = FEATURES.assign(years=YEARS)[["a", "years", "b", "c"]]
CLAIMS = RNG.poisson(YEARS * np.exp(LOG_RATES))
SIZES = 500 * np.exp(LOG_RATES) * RNG.lognormal(0, 0.8, N)
AMOUNTS = CLAIMS * SIZES
KNOWN = 3 * RNG.normal(size=N) + 10
LABELS = RNG.random(N) < expit(2 * LOG_RATES + KNOWN - 10)
WITH_OFFSET = FEATURES.assign(known=KNOWN)
LINEAR = {"k": 1, "alpha": 0, "scaling": None}
LOGISTIC = cc.ChoquisticClassifier(offset="known", constraints={"monotone": None}, **LINEAR)
LOG = sm.families.links.Log()

REGRESSORS = [
    ChoquetGAMRegressor(),
    ChoquetRegressor(),
    cc.ChoquetRegressorCV(ks=(1, 2), levels=[1]),
]
each_regressor = pytest.mark.parametrize("model", REGRESSORS, ids=lambda m: type(m).__name__)
each_amount = pytest.mark.parametrize(
    ("loss", "y"), [("gamma", SIZES), (cc.TweedieLoss(1.6), AMOUNTS)], ids=["gamma", "tweedie"]
)


def glm(y, family, **known):
    return sm.GLM(y, sm.add_constant(FEATURES), family, **known).fit(tol=1e-12)


class TestExposure:
    def test_it_is_statsmodels(self, solver):
        model = ChoquetRegressor(loss="poisson", exposure="years", solver=solver, **LINEAR)
        expected = glm(CLAIMS, sm.families.Poisson(), exposure=YEARS)
        assert_allclose(model.fit(X, CLAIMS).predict(X), expected.fittedvalues, rtol=1e-5)
        assert model.capacity_.criteria == tuple("abc")

    @each_regressor
    @pytest.mark.parametrize("loss", ["poisson", "squared", cc.TweedieLoss()], ids=str)
    def test_its_unit_changes_no_prediction(self, model, loss):
        model = clone(model).set_params(loss=loss, exposure="years")
        tables = (X.assign(years=unit * YEARS)[:120] for unit in (1, 365.25))
        assert_allclose(*(model.fit(t, CLAIMS[:120]).predict(t) for t in tables), rtol=2e-4)

    @each_regressor
    def test_it_is_no_feature_and_is_saved(self, model, tmp_path):
        model = clone(model).set_params(loss="poisson", exposure="years").fit(X, CLAIMS)
        assert_allclose(model.predict(X), YEARS * np.exp(model.linear_predictor(FEATURES)))
        assert model.predict(X).sum() == pytest.approx(CLAIMS.sum(), rel=1e-5)
        assert model.explain(X).feature_names == list("abc")
        assert list(model.feature_names_in_) == list(X)
        cc.save(model, tmp_path / "m")
        for other in (cc.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
            assert (other.predict(X.to_numpy()) == model.predict(X)).all()

    def test_an_array_names_it_by_position(self):
        named, numbered = (ChoquetGAMRegressor(loss="poisson", exposure=e) for e in ("years", 1))
        numbered.fit(X.to_numpy(), CLAIMS)
        assert_allclose(numbered.predict(X.to_numpy()), named.fit(X, CLAIMS).predict(X))

    def test_rows_without_exposure_or_claims_are_ignored(self):
        model, empty = (
            ChoquetRegressor(loss="poisson", exposure="years"),
            X[:5].assign(years=0, a=50),
        )
        padded = clone(model).fit(pd.concat([X, empty]), [*CLAIMS, *[0] * 5])
        assert_allclose(padded.predict(X), model.fit(X, CLAIMS).predict(X))
        assert not padded.predict(empty).any()

    def test_a_scorer_gets_the_counts(self):
        seen = []

        def scorer(model, X, y):
            seen.append(y)
            return -mean_poisson_deviance(y, model.predict(X))

        cc.ChoquetRegressorCV(
            ks=[1], levels=[1], alphas=[1], loss="poisson", exposure="years", scoring=scorer
        ).fit(X, CLAIMS)
        assert_allclose(np.sort(np.concatenate(seen)), np.sort(CLAIMS))

    def test_an_edit_gets_the_sample_weights_of_its_rows(self):
        weights, seen = np.arange(N) % 3, []
        model = ChoquetRegressor(
            exposure="years", edit=lambda p, X, y: seen.extend([p.sample_weight, y])
        )
        model.fit(X, CLAIMS, weights)
        assert_allclose(seen, [weights[weights > 0], CLAIMS[weights > 0]])
        assert_allclose(ChoquetRegressor().problem(X, CLAIMS).sample_weight, np.ones(N))

    @each_regressor
    @pytest.mark.parametrize(
        ("value", "message"),
        [
            (-1, "negative at row 2"),
            (np.nan, "missing .* at row 2"),
            (0, "0 at row 2, where y is 4"),
        ],
    )
    def test_bad_values_are_named(self, model, value, message):
        rows, y = X.assign(years=np.where(X.index == 2, value, YEARS)), np.full(N, 4)
        with pytest.raises(ValueError, match=f"exposure 'years' is {message}"):
            clone(model).set_params(exposure="years").fit(rows, y)

    @pytest.mark.parametrize(
        ("parameters", "message"),
        [
            ({"exposure": "days"}, "exposure names 'days'"),
            ({"exposure": YEARS}, "a name of a column"),
            ({"exposure": "years", "offset": "years"}, "Duplicate"),
            ({"exposure": "years", "monotone": {"years": 1}}, "the exposure or the offset"),
        ],
    )
    def test_bad_parameters(self, parameters, message):
        with pytest.raises(ValueError, match=message):
            ChoquetGAMRegressor(**parameters).fit(X, CLAIMS)


class TestOffset:
    def test_it_is_statsmodels(self):
        rows = FEATURES.assign(known=np.log(YEARS))
        counts = ChoquetRegressor(loss="poisson", offset="known", **LINEAR).fit(rows, CLAIMS)
        expected = glm(CLAIMS, sm.families.Poisson(), offset=rows.known).fittedvalues
        assert_allclose(counts.predict(rows), expected, rtol=1e-5)
        classes = clone(LOGISTIC).fit(WITH_OFFSET, LABELS)
        expected = glm(LABELS, sm.families.Binomial(), offset=KNOWN).fittedvalues
        assert_allclose(classes.predict_proba(WITH_OFFSET)[:, 1], expected, atol=1e-5)
        assert not classes.covariate_effects_

    @each_regressor
    @pytest.mark.parametrize("loss", ["squared", "absolute"])
    def test_under_a_loss_of_residuals_it_is_a_shift_of_y(self, model, loss):
        model, y = clone(model).set_params(loss=loss), np.log(SIZES)[:80]
        plain = clone(model).fit(FEATURES[:80], y).predict(FEATURES)
        rows = FEATURES.assign(known=100 * KNOWN)
        model.set_params(offset="known").fit(rows[:80], y + 100 * KNOWN[:80])
        assert_allclose(model.predict(rows) - 100 * KNOWN, plain, atol=1e-3)

    @pytest.mark.parametrize("ordered", [False, [True, False]])
    def test_the_additive_classifier_learns_the_rest(self, ordered):
        model = ChoquetGAMClassifier(offset="known", ordered=ordered).fit(WITH_OFFSET, LABELS)
        rest = model.linear_predictor(WITH_OFFSET) - KNOWN
        assert np.sqrt(np.mean((rest + 10 - 2 * LOG_RATES) ** 2)) < 0.7
        assert_allclose(model.linear_predictor(FEATURES.assign(known=0)), rest)
        e = model.explain(WITH_OFFSET)
        assert_allclose(e.values.sum(axis=1) + e.base_values, rest + KNOWN)
        assert ("known",) not in model.terms_

    def test_the_logarithm_of_an_exposure_does_as_well(self):
        rows = FEATURES.assign(known=np.log(365 * YEARS))
        offset = ChoquetGAMRegressor(loss="poisson", offset="known").fit(rows, CLAIMS)
        exposure = ChoquetGAMRegressor(loss="poisson", exposure="years").fit(X, CLAIMS)
        assert np.abs(np.log(offset.predict(rows) / exposure.predict(X))).mean() < 0.03

    @pytest.mark.parametrize("ages", [10, 20])
    def test_so_it_is_in_a_table_whose_risky_cells_are_small(self, ages):
        rng, age = np.random.default_rng(0), np.repeat(np.linspace(0, 1, ages), 2)
        cells = pd.DataFrame({"age": age, "smokes": np.arange(2 * ages) % 2})
        years = 1e6 / ages * np.exp(-3 * age)
        means = years * np.exp(-8 + 7 * age - 3 * age**2 + 0.4 * cells.smokes)
        deaths = rng.poisson(means)
        for role, column in [("exposure", years), ("offset", np.log(years))]:
            rows = cells.assign(years=column)
            model = ChoquetGAMRegressor(loss="poisson", **{role: "years"}).fit(rows, deaths)
            # The counts themselves are off by about 1 a cell, and a straight line by about 4.
            assert np.mean((model.predict(rows) - means) ** 2 / means) < 0.8

    def test_bad_offsets_are_named(self):
        with pytest.raises(ValueError, match="offset 'known' is missing"):
            ChoquetGAMRegressor(offset="known").fit(FEATURES.assign(known=np.nan), CLAIMS)
        for model in (ChoquetGAMRegressor, cc.ChoquetRegressor):
            rows = pd.DataFrame({"a": np.arange(N) % 7, "days": np.linspace(1, 365, N)})
            with pytest.raises(ValueError, match=r"'days' runs from 1 to 365.*its logarithm"):
                model(loss="poisson", offset="days").fit(rows, CLAIMS)
        with pytest.raises(ValueError, match="offset needs two classes, but y has 3"):
            ChoquetGAMClassifier(offset="known").fit(WITH_OFFSET, np.arange(N) % 3)


class TestGammaAndTweedie:
    @each_amount
    def test_the_slopes_are_statsmodels(self, loss, y, solver):
        family = sm.families.Gamma(LOG) if loss == "gamma" else sm.families.Tweedie(LOG, 1.6)
        model = ChoquetRegressor(loss=loss, solver=solver, **LINEAR).fit(FEATURES, y, YEARS)
        assert_allclose(
            model.capacity_.moebius(), glm(y, family, var_weights=YEARS).params[1:], atol=1e-5
        )

    @each_regressor
    @each_amount
    def test_the_total_is_the_actual_one(self, model, loss, y, tmp_path):
        weights = 1 + np.arange(N) % 3
        cc.save(
            clone(model).set_params(loss=loss, exposure="years").fit(X, y, weights), tmp_path / "m"
        )
        model = cc.load(tmp_path / "m")
        assert weights @ model.predict(X) == pytest.approx(weights @ y, rel=1e-8)
        assert model.loss == loss

    @each_amount
    def test_a_cap_holds_for_the_balanced_predictions(self, loss, y):
        cap = np.quantile(y, 0.9)

        def edit(problem, X, y):
            problem.constraints["cap"] = problem.prediction(X) <= np.log(cap)

        found = ChoquetRegressor(loss=loss, edit=edit).fit(FEATURES, y).predict(FEATURES)
        assert found.max() == pytest.approx(cap, rel=1e-6)
        assert found.sum() == pytest.approx(y.sum(), rel=1e-5)

    def test_a_level_that_the_user_sets_is_left_alone(self):
        def edit(problem, X, y):
            problem.constraints["level"] = problem.variables["intercept"] == 6.8

        model = ChoquetRegressor(loss="gamma", edit=edit, **LINEAR).fit(FEATURES, SIZES)
        expected = sm.GLM(SIZES, FEATURES, sm.families.Gamma(LOG), offset=np.full(N, 6.8))
        assert_allclose(
            model.capacity_.moebius(), expected.fit(np.zeros(3), tol=1e-12).params, atol=1e-5
        )

    @each_amount
    def test_plain_cvxpy_gives_the_same_model(self, loss, y):
        model, rows, y = ChoquetRegressor(loss=loss), FEATURES[:60], y[:60] / 500
        problem = model.problem(rows, y)
        assert problem.to_cvxpy().solve(cp.CLARABEL) == pytest.approx(
            model.fit(rows, y).report_.objective
        )
        assert_allclose(problem.to_estimator().predict(rows), model.predict(rows), rtol=1e-4)

    def test_the_bootstrap_is_centered_on_the_fit(self):
        model = ChoquetGAMRegressor(loss="gamma", offset="known")
        rows = FEATURES.assign(known=np.log(YEARS))
        refits = cc.bootstrap(model, rows, SIZES * YEARS, 60, random_state=0)
        low, high = refits.interval(lambda fit: fit.intercept_)
        assert low + 0.02 < model.fit(rows, SIZES * YEARS).intercept_ < high - 0.02 < low + 0.3

    @each_regressor
    def test_a_zero_is_refused_under_the_gamma_loss(self, model):
        with pytest.raises(
            ValueError, match="gamma loss needs positive targets, but y holds a zero"
        ):
            clone(model).set_params(loss="gamma").fit(FEATURES, AMOUNTS)

    @pytest.mark.parametrize("power", [1, 2, "1.5"])
    def test_the_power_lies_between_one_and_two(self, power):
        with pytest.raises((ValueError, TypeError), match="power"):
            cc.TweedieLoss(power)


class TestSummary:
    @pytest.mark.parametrize(
        ("loss", "y", "mean"),
        [
            ("poisson", CLAIMS, mean_poisson_deviance),
            ("gamma", SIZES, mean_gamma_deviance),
            (cc.TweedieLoss(1.3), AMOUNTS, lambda *a: mean_tweedie_deviance(*a, power=1.3)),
        ],
    )
    def test_it_gives_the_link_the_deviance_and_the_ratio(self, loss, y, mean):
        model = ChoquetRegressor(loss=loss).fit(FEATURES[:200], y[:200])
        text, predicted = model.summary(FEATURES[200:], y[200:]), model.predict(FEATURES[200:])
        assert "Link: log." in text
        assert f"{100 * mean(y[200:], predicted):,.6g} on the 100 rows" in text
        assert f" {y[200:].sum() / predicted.sum():.3f}\n" in text

    def test_with_an_exposure_the_poisson_deviance_is_that_of_the_counts(self):
        model = ChoquetRegressor(loss="poisson", exposure="years", **LINEAR).fit(X, CLAIMS)
        expected = glm(CLAIMS, sm.families.Poisson(), exposure=YEARS).deviance
        assert f"(Poisson): {expected:.6g}" in model.summary(X, CLAIMS)

    def test_a_classifier_has_a_total_for_each_class(self):
        model = clone(LOGISTIC).fit(WITH_OFFSET, LABELS)
        text = model.summary(WITH_OFFSET, LABELS)
        assert f"{glm(LABELS, sm.families.Binomial(), offset=KNOWN).deviance:.6g}" in text
        assert "Link: logit." in text
        assert text.count(" 1.000\n") >= 2

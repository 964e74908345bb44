"""The additive models: their problem, their monotonicity, and what they learn."""

import pickle
from itertools import product

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.utils.estimator_checks import check_estimator

import cvxchoquet as cc
import cvxchoquet.plot
from cvxchoquet import ChoquetGAMClassifier, ChoquetGAMRegressor


def sample(n, seed=0):
    """Raw rows, the truth for them, and noise."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"a": rng.random(n), "b": 1e3 * rng.lognormal(size=n), "c": rng.normal(size=n)}
    )
    X["town"] = rng.choice(["north", "south", "west"], n)
    truth = np.sin(5 * X.a) + X.a * np.log(X.b / 1e3) + 0.5 * X.c * (X.town == "north")
    X.loc[rng.random(n) < 0.1, "c"] = np.nan
    return X, truth.to_numpy(), rng.normal(size=n)


X, TRUTH, NOISE = sample(150)
Y = TRUTH + 0.2 * NOISE
LABELS, GRADES = TRUTH + 0.5 * NOISE > 0.3, np.digitize(TRUTH + 0.4 * NOISE, [-0.5, 0.2, 1])
COUNTS = np.random.default_rng(0).poisson(5 * np.exp(TRUTH / 2))
LOW = {"a": 0.1, "b": 400, "c": -1, "town": "south"}
HIGH = {"a": 0.4, "b": 3000, "c": 1, "town": "north"}


class Expectile(cc.Loss):
    def expression(self, prediction, y):
        return 0.9 * cp.square(cp.pos(y - prediction)) + 0.1 * cp.square(cp.neg(y - prediction))


MODELS = {
    "squared": (ChoquetGAMRegressor(), Y),
    "absolute": (ChoquetGAMRegressor(loss="absolute"), Y),
    "huber": (ChoquetGAMRegressor(loss=cc.HuberLoss(0.1)), Y),
    "poisson": (ChoquetGAMRegressor(loss="poisson"), COUNTS),
    "expectile": (ChoquetGAMRegressor(loss=Expectile()), Y),
    "classes": (ChoquetGAMClassifier(), LABELS),
    "grades": (ChoquetGAMClassifier(ordered=True), GRADES),
}
each_model = pytest.mark.parametrize(("model", "y"), MODELS.values(), ids=MODELS)
against_the_data = pytest.mark.filterwarnings("ignore:Monotonicity holds")


def equal_means(problem, X, y):
    north, south = (problem.prediction(X[X.town == name]) for name in ("north", "south"))
    problem.constraints["parity"] = cp.mean(north) - cp.mean(south) == 0.3


@pytest.mark.parametrize("model", [ChoquetGAMRegressor, ChoquetGAMClassifier])
def test_check_estimator(model):
    assert {result["status"] for result in check_estimator(model())} == {"passed"}


@each_model
@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")  # plain CVXPY's, and measured here
@against_the_data
def test_plain_cvxpy_reaches_the_optimum(model, y, solver):
    model = clone(model).set_params(monotone={"a": 1, "c": -1}, edit=equal_means, solver=solver)
    rows, y = X[:50], y[:50]
    weights = np.random.default_rng(0).uniform(0.5, 2, 50)
    report, problem = model.fit(rows, y, weights).report_, model.problem(rows, y, weights)
    plain = problem.to_cvxpy()
    assert plain.solve(cp.CLARABEL) == pytest.approx(report.objective, rel=1e-6)
    assert_allclose(problem.prediction(rows).value, model.linear_predictor(rows), atol=2e-3)
    assert report.duals.keys() == {"parity"}
    assert report.duals["parity"] == pytest.approx(
        problem.constraints["parity"].dual_value, rel=1e-2
    )
    assert report.gap <= 1e-6


@pytest.mark.parametrize(
    ("name", "signs"),
    [("squared", {"a": 1, "b": -1}), ("squared", -1), ("classes", -1), ("poisson", {"a": 1})],
)
@against_the_data
def test_monotone_at_random_points(name, signs):
    model, y = MODELS[name]
    model = clone(model).set_params(monotone=signs, interactions=[("a", "b", "c"), ("a", "town")])
    model.fit(X[:70], y[:70])
    rng, points = np.random.default_rng(1), sample(4000, seed=1)[0]
    points[["a", "b", "c"]] *= rng.choice([1, 1, 1, -2, 3], (4000, 3))  # also outside the range
    points.loc[:200, "town"], points.loc[100:300, "b"] = "unseen", np.nan
    before = model.linear_predictor(points)
    for name, sign in (dict.fromkeys("abc", -1) if signs == -1 else signs).items():
        steps = X[name].std() * 10 ** rng.uniform(-6, 1, 4000)
        after = model.linear_predictor(points.assign(**{name: points[name] + steps}))
        assert (sign * (after - before)).min() >= -1e-13 * np.abs(before).max()


def test_the_data_do_go_against_those_signs():
    model = ChoquetGAMRegressor().fit(X, Y)
    assert model.capacity_between(LOW | {"a": 0.3}, LOW | {"a": 0.9}).total < -1


def test_a_dropped_constraint_is_not_restored():
    problem = ChoquetGAMRegressor(monotone={"a": 1}).problem(X, Y)
    del problem.constraints["monotone"]
    problem.solve()
    free = ChoquetGAMRegressor().fit(X, Y)
    assert_allclose(problem.to_estimator().predict(X), free.predict(X), atol=1e-6)


def test_with_one_cell_a_feature_it_is_the_ordinary_integral():
    rng = np.random.default_rng(0)
    planted = cc.Capacity.from_moebius(
        {"a": 1, "b": 2, ("a", "c"): -1, ("a", "b", "c"): 3}, list("abc")
    )
    corners = pd.DataFrame(list(product((0, 1), repeat=3)) * 20, columns=list("abc"))
    model = ChoquetGAMRegressor().fit(corners, 5 + planted.integral(corners))
    inside = rng.random((50, 3))
    expected = [5 + reference.choquet(reference.table(planted), row) for row in inside]
    assert_allclose(model.predict(inside), expected, atol=1e-3)
    mu = model.capacity_between([0, 0, 0], [1, 1, 1])
    assert_allclose(model.predict(inside), model.predict([[0, 0, 0]]) + mu.integral(inside))


@pytest.mark.parametrize("interactions", [[], [("a", "b")], [("a", "c", "town")], [tuple(X)]])
def test_capacity_between_is_its_definition(interactions):
    problem = ChoquetGAMClassifier(k=None, interactions=interactions).problem(X, LABELS)
    problem.solve()
    model, high = problem.to_estimator(), HIGH | {"c": None}
    mu, variable = model.capacity_between(LOW, high), problem.capacity_between(LOW, high)
    assert (mu.criteria, mu.k) == (tuple(X), max(map(len, interactions), default=1))
    for chosen in product((False, True), repeat=4):
        subset = X.columns[list(chosen)].tolist()
        base, mixed = model.decision_function([LOW, LOW | {name: high[name] for name in subset}])
        assert mu[subset] == pytest.approx(mixed - base, abs=1e-9)
        assert variable[subset].value == pytest.approx(mixed - base, abs=1e-9)
    assert_allclose(variable.value.shapley(), mu.shapley(), atol=1e-9)


@pytest.mark.parametrize(
    ("statement", "holds"),
    [
        (
            lambda mu: mu.shapley("c") >= 0.6 * mu.total,
            lambda mu: mu.shapley("c") / mu.total > 0.599,
        ),
        (cc.monotone, lambda mu: reference.lowest_gain(mu) > -1e-6),
        (cc.belief, lambda mu: mu.moebius().min() > -1e-6),
        (cc.submodular, lambda mu: mu.moebius(min_size=2).max() < 1e-6),
        (cc.symmetric, lambda mu: np.ptp(mu.shapley()) < 1e-6),
        (lambda mu: cc.ridge(mu) <= 0.01, lambda mu: abs(mu.total) < 0.41),
    ],
)
def test_the_vocabulary_applies_between_two_rows(statement, holds):
    def edit(problem, X, y):
        problem.constraints["rule"] = statement(problem.capacity_between(LOW, HIGH))

    assert not holds(ChoquetGAMRegressor(k=2).fit(X, Y).capacity_between(LOW, HIGH))
    assert holds(ChoquetGAMRegressor(k=2, edit=edit).fit(X, Y).capacity_between(LOW, HIGH))


def test_a_clash_is_named():
    def edit(problem, X, y):
        problem.constraints["fine"] = problem.prediction(LOW) <= 5
        problem.constraints["falls"] = problem.capacity_between(LOW, HIGH)["a"] <= -0.1

    with pytest.raises(cc.InfeasibleError) as caught:
        ChoquetGAMRegressor(monotone={"a": 1}, edit=edit).fit(X, Y)
    assert caught.value.conflict == ["monotone", "falls"]
    assert "list it in interactions" in str(caught.value)


def test_a_rule_holds_where_the_data_show_nothing():
    def edit(problem, X, y):
        problem.constraints["rule"] = problem.capacity_between(LOW, HIGH)["c"] >= 2

    model = ChoquetGAMRegressor(edit=edit).fit(X, NOISE)
    assert model.capacity_between(LOW, HIGH)["c"] == pytest.approx(2)


@pytest.fixture(scope="module")
def fresh():
    return sample(3000, seed=2)[:2]


def test_it_learns_better_than_boosting(fresh):
    rows, truth, noise = sample(600)
    rows, new = (table.astype({"town": "category"}) for table in (rows, fresh[0]))
    ours, boosting = (
        np.mean((model.fit(rows, truth + 0.2 * noise).predict(new) - fresh[1]) ** 2)
        for model in (ChoquetGAMRegressor(), HistGradientBoostingRegressor())
    )
    assert ours < 0.6 * boosting


def test_probabilities_are_near_the_true_ones(fresh):
    rows, truth, _ = sample(3000)
    latent, cuts = 2 * truth + np.random.default_rng(5).logistic(size=3000), np.array([-1, 0.5, 2])
    model = ChoquetGAMClassifier(ordered=True).fit(rows, np.digitize(latent, cuts))
    expected = np.diff(expit(cuts - 2 * fresh[1][:, None]), prepend=0, append=1)
    assert np.abs(model.predict_proba(fresh[0]) - expected).mean() < 0.03


@pytest.mark.parametrize("loss", ["absolute", cc.HuberLoss(0.3)], ids=["absolute", "huber"])
def test_outliers_sway_neither_a_robust_fit_nor_its_penalties(loss, fresh):
    spoiled = np.where(np.arange(150) % 25, Y, 1e5)
    model = ChoquetGAMRegressor(loss=loss)
    near, far = (model.fit(X, y).predict(fresh[0]) for y in (spoiled.clip(max=20), spoiled))
    assert_allclose(far, near, atol=0.1)
    assert np.median(np.abs(far - fresh[1])) < 0.2  # the noise's standard deviation


def test_a_quantile_is_near_the_true_one(fresh):
    rows, truth, noise = sample(400)
    model = ChoquetGAMRegressor(loss=cc.QuantileLoss(0.8)).fit(rows, truth + 0.5 * noise)
    assert np.median(np.abs(model.predict(fresh[0]) - fresh[1] - 0.5 * 0.8416)) < 0.2


def test_interactions_without_main_effects_are_found_among_many_features():
    rng = np.random.default_rng(0)
    rows = rng.uniform(-1, 1, (700, 30))
    y = rows[:, :14].sum(axis=1) + 4 * rows[:, 20] * rows[:, 25] * (1 + rows[:, 28])
    model = ChoquetGAMRegressor().fit(rows, y + 0.2 * rng.normal(size=700))
    assert {(20, 25), (20, 25, 28)} <= set(model.terms_)


def test_a_straight_line_is_continued_on_request():
    rows = np.random.default_rng(0).random((40, 3))
    y = rows @ [2, -1, 0] + 3
    expected = LinearRegression().fit(rows, y).predict(2 * rows)
    model = ChoquetGAMRegressor(extrapolate=[0, 1]).fit(rows, y)
    assert_allclose(model.predict(2 * rows), expected, atol=1e-3)


def test_k_and_interactions_choose_the_terms():
    singles = [(name,) for name in X]
    assert ChoquetGAMRegressor(k=1).fit(X, Y).terms_ == singles
    listed = ChoquetGAMRegressor(interactions=[("town", "b")]).fit(X, Y)
    assert listed.terms_ == [*singles, ("b", "town")]
    assert max(map(len, ChoquetGAMRegressor(k=2).fit(X, Y).terms_)) == 2


@pytest.mark.parametrize("name", ["squared", "classes", "grades"])
def test_weights_are_repeated_rows_at_any_scale(name):
    (model, y), weights = MODELS[name], np.random.default_rng(0).integers(0, 4, 150)

    def fitted(*data):
        return clone(model).fit(*data).linear_predictor(X)

    repeated = fitted(X.loc[X.index.repeat(weights)], y.repeat(weights))
    assert_allclose(fitted(X, y, weights), repeated, atol=1e-5)
    for scale in (1 / 7e3, 1000):
        assert_allclose(fitted(X, y, scale * weights), repeated, atol=1e-5)


@pytest.mark.parametrize(
    "weights",
    [
        np.random.default_rng(0).integers(1, 4, 150),
        np.random.default_rng(0).integers(500, 5000, 150),
        np.where(np.arange(150), 1, 1000.5),
    ],
    ids=["copies", "survey", "one heavy row"],
)
def test_repeats_are_not_taken_for_an_absence_of_noise(weights, fresh):
    plain, weighted = (
        np.median(np.abs(ChoquetGAMRegressor().fit(X, Y, w).predict(fresh[0]) - fresh[1]))
        for w in (None, weights)
    )
    assert weighted < 1.4 * plain


def test_a_table_of_counts_is_believed():
    cells = np.array(list(product((0, 1), repeat=3)))
    shares = np.array([0.1, 0.8, 0.7, 0.2, 0.3, 0.3, 0.9, 0.4])
    counts = (1000 * np.concatenate([shares, 1 - shares])).round()
    model = ChoquetGAMClassifier().fit(np.vstack([cells, cells]), np.repeat([1, 0], 8), counts)
    assert_allclose(model.predict_proba(cells)[:, 1], shares, atol=0.01)


def test_a_huber_loss_that_is_all_but_absolute_is_passed_on(capsys):
    model = ChoquetGAMRegressor(loss=cc.HuberLoss(1e-5), monotone={"a": 1}, verbose=True)
    problem = model.problem(X[:60], Y[:60])
    found = problem.solve(verbose=True).objective
    assert "step 20" not in capsys.readouterr().out
    assert found == pytest.approx(problem.solve(shortcuts=False).objective, rel=1e-6)


def test_many_rows_choose_the_penalties_on_a_sample_and_fit_all():
    rng = np.random.default_rng(0)
    rows = rng.random((45_000, 2))
    logits = 2 * np.sin(5 * rows[:, 0]) - 6
    y = rng.random(45_000) < expit(logits)
    model = ChoquetGAMClassifier().fit(rows, y)
    assert model.predict_proba(rows)[:, 1].mean() == pytest.approx(y.mean(), rel=1e-5)
    assert np.abs(model.predict_proba(rows)[:, 1] - expit(logits)).mean() < 0.2 * y.mean()


def test_progress_is_shown_only_on_request(capsys):
    ChoquetGAMRegressor().fit(X, Y)
    assert tuple(capsys.readouterr()) == ("", "")
    ChoquetGAMRegressor(verbose=True).fit(X, Y)
    assert "[" + 20 * "#" + "] choosing the terms" in capsys.readouterr().out


def test_a_pickle_holds_no_rows():
    rows, truth, noise = sample(5000)
    model = ChoquetGAMRegressor(k=1).fit(rows, truth + noise)
    assert len(pickle.dumps(model)) < 10_000
    assert (pickle.loads(pickle.dumps(model)).predict(X) == model.predict(X)).all()


def test_plots_of_one_capacity_say_what_they_need():
    model = ChoquetGAMRegressor(k=1).fit(X, Y)
    with pytest.raises(TypeError, match="capacity_between"):
        cvxchoquet.plot.importances(model)
    with pytest.raises(TypeError, match="one integral"):
        cvxchoquet.plot.effects(model, X)


@pytest.mark.parametrize("rare", [np.nan, True, "rare"])
def test_one_row_does_not_decide_all_later_rows_like_it(rare):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": rng.normal(size=2000), "b": rng.normal(size=2000)})
    y = rng.random(2000) < 1 / (1 + np.exp(1 - rows["a"]))
    usual = rows["b"] if rare is np.nan else False if rare is True else "usual"
    rows["b"] = np.where(rows.index == y.argmax(), rare, usual)
    model = cc.ChoquetGAMClassifier().fit(rows, y)
    assert model.predict_proba(rows.assign(b=rare))[:, 1].mean() < 0.7

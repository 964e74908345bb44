"""Built-in losses against scikit-learn and plain CVXPY, and losses as users write them."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from sklearn.linear_model import PoissonRegressor, QuantileRegressor
from sklearn.metrics import mean_pinball_loss
from sklearn.model_selection import KFold, cross_val_score

import cvxchoquet as cc

X, Y, _ = reference.sample(200)
RNG = np.random.default_rng(0)
COUNTS, WEIGHTS = RNG.poisson(np.exp(3 * Y)), RNG.integers(0, 4, Y.size)
AMOUNTS = RNG.gamma(4, np.exp(2 * Y))
BUILT_IN = [
    kind()
    for kind in vars(cc).values()
    if isinstance(kind, type) and issubclass(kind, cc.Loss) and kind is not cc.Loss
]


class PlainExpectile(cc.Loss):
    def expression(self, prediction, y):
        return 0.9 * cp.square(cp.pos(y - prediction)) + 0.1 * cp.square(cp.neg(y - prediction))


class Expectile(PlainExpectile):
    def derivatives(self, prediction, y):
        weight = np.where(y > prediction, 0.9, 0.1)
        return 2 * weight * (prediction - y), 2 * weight


class Gamma(cc.Loss):
    def expression(self, prediction, y):
        return cp.multiply(y, cp.exp(-prediction)) + prediction

    def derivatives(self, prediction, y):
        ratio = y * np.exp(-prediction)
        return 1 - ratio, ratio

    def inverse_link(self, prediction):
        return np.exp(prediction)


class IdentityPoisson(cc.Loss):
    """Defined for positive predictions only."""

    def expression(self, prediction, y):
        return prediction - cp.multiply(y, cp.log(prediction))

    def derivatives(self, prediction, y):
        return 1 - y / prediction, y / prediction**2


class LogCosh(cc.Loss):
    def expression(self, prediction, y):
        return cp.logistic(2 * (prediction - y)) - (prediction - y)

    def derivatives(self, prediction, y):
        slope = np.tanh(prediction - y)
        return slope, 1 - slope**2


@pytest.mark.parametrize("loss", BUILT_IN, ids=repr)
def test_built_in_losses_agree_with_their_expressions(loss):
    prediction, y, step = RNG.normal(1, 2, 300), RNG.uniform(0, 4, 300), 1e-4
    below, here, above = (
        loss.expression(cp.Constant(prediction + shift), y).value for shift in (-step, 0, step)
    )
    assert_allclose(loss.value(prediction, y), here, rtol=1e-12, atol=1e-12)
    if type(loss).derivatives is not cc.Loss.derivatives:
        first, second = loss.derivatives(prediction, y)
        assert_allclose(first, (above - below) / (2 * step), rtol=1e-6, atol=1e-8)
        assert_allclose(second, (above - 2 * here + below) / step**2, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("unit", [1e-4, 1, 1e3, 1e7])
def test_poisson_is_scikit_learns(unit, weights, solver):
    model = cc.ChoquetRegressor(k=1, alpha=0, loss="poisson", solver=solver)
    peer = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-10).fit(X, COUNTS, weights)
    assert_allclose(model.fit(X, unit * COUNTS, weights).predict(X), unit * peer.predict(X), 1e-6)


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.93])
@pytest.mark.parametrize("unit", [1e-4, 1, 1e6])
def test_the_quantile_loss_is_scikit_learns(quantile, unit):
    model = cc.ChoquetRegressor(k=1, alpha=0, loss=cc.QuantileLoss(quantile)).fit(X, unit * Y)
    peer = QuantileRegressor(quantile=quantile, alpha=0).fit(X, Y)
    assert_allclose(model.predict(X), unit * peer.predict(X), rtol=1e-6)


@pytest.mark.parametrize(("solver", "shortcuts"), [("CLARABEL", 1), ("OSQP", 1), ("CLARABEL", 0)])
@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (PlainExpectile(), Y),
        (Expectile(), Y),
        (Gamma(), AMOUNTS),
        (IdentityPoisson(), COUNTS + 0.5),
        (LogCosh(), 100 * Y),
        (cc.HuberLoss(0.05), Y),
        (cc.HuberLoss(1e-3), Y),
        (cc.PoissonLoss(), COUNTS),
    ],
    ids=lambda value: repr(value) if isinstance(value, cc.Loss) else "",
)
def test_terms_reach_the_textbook_optimum(loss, y, solver, shortcuts):
    book, b, weights = reference.Textbook(4, 2), cp.Variable(), WEIGHTS + 1
    textbook = weights @ loss.expression(book.integral(X) + b, y) + 0.1 * book.ridge
    expected = reference.minimum(textbook, [book.monotone, book.shapley(3) >= 0.3 * book.total])
    mu = cc.CapacityVariable(4, k=2)
    problem = cc.Problem(
        {"loss": loss(mu, X, y, offset=b, sample_weight=weights), "ridge": 0.1 * cc.ridge(mu)},
        {"monotone": cc.monotone(mu), "share": mu.shapley(3) >= 0.3 * mu.total},
    )
    found = problem.solve(solver, shortcuts=bool(shortcuts)).objective
    assert found == pytest.approx(expected, rel=1e-6)
    assert problem.to_cvxpy().solve("CLARABEL") == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize(
    "make", [lambda _: PlainExpectile(), lambda _: Expectile(), lambda u: cc.HuberLoss(0.03 * u)]
)
def test_units_do_not_matter(make, unit):
    def fitted(unit):
        model = cc.ChoquetRegressor(loss=make(unit), levels=2, constraints=[cc.monotone])
        return model.fit(X, unit * Y).predict(X) / unit

    assert_allclose(fitted(unit), fitted(1), atol=1e-6)


class Cubic(cc.Loss):
    def expression(self, prediction, y):
        return cp.abs(prediction - y) ** 3


class PlainGamma(Gamma):
    derivatives = None


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("loss", [Cubic(), PlainGamma()], ids=repr)
def test_units_do_not_matter_to_losses_that_need_cones(loss, unit):
    model = cc.ChoquetRegressor(loss=loss, alpha=0, constraints=[cc.monotone])
    expected = model.fit(X, AMOUNTS).predict(X)
    assert_allclose(model.fit(X, unit * AMOUNTS).predict(X) / unit, expected, rtol=1e-4)


class PlainLinex(cc.Loss):
    def __init__(self, steepness):
        self.steepness = steepness

    def expression(self, prediction, y):
        error = self.steepness * (y - prediction)
        return cp.exp(error) - error


class Linex(PlainLinex):
    def derivatives(self, prediction, y):
        growth = np.exp(self.steepness * (y - prediction))
        return self.steepness * (1 - growth), self.steepness**2 * growth


@pytest.mark.parametrize("kind", [PlainLinex, Linex])
@pytest.mark.parametrize("steepness", [1, 30, 300, 3000])
def test_steep_losses_in_large_units(kind, steepness):
    book, b = reference.Textbook(4, 2), cp.Variable()
    expected = reference.minimum(cp.sum(kind(1).expression(book.integral(X) + b, steepness * Y)))
    model = cc.ChoquetRegressor(loss=kind(steepness / 1e5), alpha=0, scaling=None)
    assert model.fit(X, 1e5 * Y).report_.objective == pytest.approx(expected, rel=1e-6)


def test_a_power_of_predictions_that_are_centred_on_zero():
    class Shrunk(cc.Loss):
        def expression(self, prediction, y):
            return cp.abs(y - prediction) + 0.1 * cp.abs(prediction) ** 3

    book, y = reference.Textbook(4, 2), Y - np.median(Y)
    expected = reference.minimum(cp.sum(Shrunk().expression(book.integral(X) + cp.Variable(), y)))
    model = cc.ChoquetRegressor(loss=Shrunk(), alpha=0, scaling=None)
    assert model.fit(X, y).report_.objective == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_a_step_out_of_a_penaltys_domain_is_no_optimum(seed):
    covariates = np.random.default_rng(seed).normal(size=(Y.size, 3))
    mu, b, slopes = cc.CapacityVariable(4, k=2), cp.Variable(), cp.Variable(3)
    loss = cc.PoissonLoss()(mu, X, COUNTS, offset=b + covariates @ slopes)
    problem = cc.Problem({"loss": loss, "penalty": cp.sum(slopes**1.5)})
    plain = problem.to_cvxpy()
    with np.errstate(invalid="ignore"):  # plain CVXPY, too, ends a rounding error outside
        plain.solve("CLARABEL")
    expected = plain.solution.opt_val
    try:
        found = problem.solve().objective
    except cc.SolverFailedError as error:
        found = str(error)
    assert "inside the term's domain" in str(found) or found == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("other", ["SCS", "HIGHS"])
def test_newtons_steps_on_other_solvers(other):
    model = cc.ChoquetRegressor(loss="poisson", constraints=[cc.monotone], penalty=cc.lasso)
    expected = model.fit(X, COUNTS).predict(X)
    assert_allclose(model.set_params(solver=other).fit(X, COUNTS).predict(X), expected, rtol=1e-4)


def test_derivatives_keep_the_rows_from_the_solver(capsys):
    cc.ChoquetRegressor(loss=Expectile(), verbose=True).fit(X, Y)
    assert "step 2" in capsys.readouterr().out


def test_predict_applies_the_link_and_contributions_do_not():
    model = cc.ChoquetRegressor(loss=Gamma()).fit(X, AMOUNTS)
    assert np.mean(AMOUNTS / model.predict(X)) == pytest.approx(1)
    assert_allclose(model.contributions(X).sum(axis=1) + model.intercept_, np.log(model.predict(X)))
    assert (pickle.loads(pickle.dumps(model)).predict(X) == model.predict(X)).all()
    expected = model.predict(X)
    assert (model.set_params(loss="squared").predict(X) == expected).all()


def test_ties_are_broken_on_the_straight_parts_of_a_loss():
    rows, y = np.array([[1.0, 0], [1, 0], [0, 1]]), np.array([-5, 7, 0.3])
    model = cc.ChoquetRegressor(k=1, alpha=0, bias=None, scaling=None, loss=cc.HuberLoss(1))
    assert_allclose(model.fit(rows, y).capacity_.moebius(), [0, 0.3], atol=1e-3)


def test_counts_that_are_all_zero_in_a_group_are_reported():
    flag = X[:, :1] > 0.8
    with pytest.warns(cc.FitWarning, match="no minimum"):
        cc.ChoquetRegressor(alpha=0, loss="poisson").fit(flag, np.where(flag[:, 0], 0, COUNTS))


@pytest.mark.parametrize(
    ("loss", "y", "metric"),
    [
        (cc.QuantileLoss(0.9), Y, lambda y, p: mean_pinball_loss(y, p, alpha=0.9)),
        ("poisson", 1000 * COUNTS, lambda y, p: np.mean(p - y * np.log(p))),
        (Expectile(), Y, lambda y, p: np.mean(np.where(y > p, 0.9, 0.1) * (y - p) ** 2)),
        (lambda r: cp.huber(r, 9), Y, lambda y, p: np.mean((y - p) ** 2)),
    ],
)
def test_searches_score_by_the_models_own_loss(loss, y, metric):
    folds = KFold(3)
    search = cc.ChoquetRegressorCV(loss=loss, ks=[1, 2], levels=[1], cv=folds).fit(X, y)
    assert search.cv_results_["k"][search.cv_results_["mean_test_score"].argmax()] == 2
    chosen = cc.ChoquetRegressor(loss=loss, k=search.k_, alpha=search.alpha_)
    scores = cross_val_score(
        chosen, X, y, cv=folds, scoring=lambda m, X, y: metric(y, m.predict(X))
    )
    assert search.best_score_ == pytest.approx(-scores.mean(), rel=1e-6)


def test_a_search_skips_fits_that_leave_the_domain_on_held_out_rows():
    rows = np.r_[np.linspace(0, 1, 30), -1][:, None]
    y, fold = np.r_[1 + 20 * rows[:-1, 0], 1], [(np.arange(30), np.array([30]))]
    search = cc.ChoquetRegressorCV(loss=IdentityPoisson(), levels=[1], cv=fold)
    with pytest.warns(cc.FitWarning, match="skipped.*outside the loss's domain"):
        assert search.set_params(alphas=[1e-3, 1e-2, 0.1, 1e3]).fit(rows, y).alpha_ == 1e3
    with pytest.raises(ValueError, match="outside the loss's domain"):
        search.set_params(alphas=[1e-3]).fit(rows, y)


def variant(**methods):
    return type("Mine", (Expectile,), {k: staticmethod(f) for k, f in methods.items()})()


RIGHT = Expectile().derivatives


@pytest.mark.parametrize(
    ("loss", "error", "message"),
    [
        (variant(expression=lambda p, y: cp.sum_squares(p - y)), ValueError, "one entry a row"),
        (variant(expression=lambda p, y: np.zeros(y.size)), ValueError, "got ndarray"),
        (variant(expression=lambda p, y: cp.sqrt(cp.abs(p - y))), cc.NotConvexError, "Mine"),
        (variant(derivatives=lambda p, y: RIGHT(p, y)[0]), ValueError, "pair"),
        (variant(derivatives=lambda p, y: (p[:, None], y)), ValueError, "one number a row"),
        (variant(derivatives=lambda p, y: (-RIGHT(p, y)[0], 2)), ValueError, "first.*disagrees"),
        (variant(derivatives=lambda p, y: (2 * (p - y), 2)), ValueError, "first.*disagrees"),
        (variant(derivatives=lambda p, y: (RIGHT(p, y)[0], 2)), ValueError, "second.*disagrees"),
        (variant(derivatives=lambda p, y: (p * np.nan, p)), ValueError, "disagrees"),
        (variant(value=lambda p, y: (p - y) ** 2), ValueError, "value disagrees"),
        (variant(start=lambda y: np.nan), ValueError, "start must be finite"),
        (variant(expression=lambda p, y: cp.exp(p) - y @ p), ValueError, "inner product"),
        (variant(expression=lambda p, y: p + np.log(y)), ValueError, "undefined for y=-"),
        (lambda p, y: p - y, TypeError, "residuals alone"),
        (Expectile, TypeError, "Pass an instance"),
        ("hubre", ValueError, "'poisson'"),
        ("poisson", ValueError, "negative"),
    ],
)
@pytest.mark.parametrize("kind", [cc.ChoquetRegressor, cc.ChoquetRegressorCV])
def test_bad_losses_are_named(kind, loss, error, message):
    with pytest.raises(error, match=message):
        kind(loss=loss).fit(X, Y - 0.5)


def test_derivatives_that_are_wrong_only_for_an_outlier_are_caught():
    loss = variant(derivatives=lambda p, y: (np.clip(RIGHT(p, y)[0], -300, 300), RIGHT(p, y)[1]))
    rows, y, _ = reference.sample(5_000)
    y[0] = 1e3
    with pytest.raises(ValueError, match="disagrees"):
        cc.ChoquetRegressor(loss=loss).fit(rows, y)


@pytest.mark.parametrize(
    ("kind", "value"),
    [(cc.HuberLoss, 0), (cc.HuberLoss, np.nan), (cc.QuantileLoss, 1), (cc.QuantileLoss, "0.5")],
)
def test_bad_parameters(kind, value):
    with pytest.raises(ValueError, match=r"delta|quantile"):
        kind(value)

"""The gap, and answers that are right whatever the units, outliers and weights."""

from contextlib import suppress

import cvxpy as cp
import numpy as np
import pytest
import reference
import sweep
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from sklearn.linear_model import PoissonRegressor

import cvxchoquet as cc

X, Y, LABELS = reference.sample(60)
DESIGN = np.column_stack([reference.minima(X, 2), np.ones(len(Y))])
ROUTES = {
    "quadratic": (cc.FuzzyMeasureRegressor, {}, Y),
    "newton": (cc.ChoquisticClassifier, {}, LABELS),
    "direct": (cc.FuzzyMeasureRegressor, {"loss": "absolute"}, Y),
    "unconstrained": (cc.ChoquetRegressor, {}, Y),
}


def right_or_refused(solve, expected, **tolerances):
    try:
        found = solve()
    except cc.SolverFailedError as error:
        assert "optimum" in str(error) or "optimal" in str(error)  # noqa: PT017
    else:
        assert_allclose(found, expected, **tolerances)


@pytest.mark.parametrize("other", ["CLARABEL", "OSQP", "SCS", "HIGHS"])
@pytest.mark.parametrize("route", ROUTES)
def test_every_route_has_a_gap_that_is_saved(route, other, tmp_path):
    kind, parameters, target = ROUTES[route]
    model = kind(solver=other, **parameters).fit(X, target)
    assert 0 <= model.report_.gap <= 1e-6
    cc.save(model, tmp_path / "model.json")
    assert cc.load(tmp_path / "model.json").report_.gap == model.report_.gap


@pytest.mark.parametrize("tolerance", [1e-1, 1e-3, 1e-5, 1e-7])
def test_loose_tolerances_do_not_loosen_the_answer(tolerance):
    options = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], tolerance)
    model = cc.ChoquetRegressor(loss="absolute", alpha=0, scaling=None, solver_options=options)
    signs = np.eye(len(Y))
    best = linprog(
        np.r_[np.zeros(11), np.ones(2 * len(Y))],
        A_eq=np.hstack([DESIGN, signs, -signs]),
        b_eq=Y,
        bounds=[(None, None)] * 11 + [(0, None)] * 2 * len(Y),
    )
    assert model.fit(X, Y).report_.objective == pytest.approx(best.fun, rel=1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1e-6, 1e5, 1e9])
@pytest.mark.parametrize("shift", [0, 1e6])
def test_a_loss_written_by_hand(unit, shift, solver):
    mu, b = cc.CapacityVariable(4, 2), cp.Variable()
    loss = cp.sum_squares(mu.integral(X) + b - unit * (Y + shift))
    found = cc.Problem({"loss": loss}).solve(solver).objective / unit**2
    assert found == pytest.approx(np.linalg.lstsq(DESIGN, Y)[1][0], rel=1e-6)


@pytest.mark.parametrize("norm", [cp.sum_squares, cp.norm1, cp.norm2])
def test_a_loss_written_by_hand_on_inputs_far_from_zero(norm, solver):
    mu, b, book = cc.CapacityVariable(4, 2), cp.Variable(), reference.Textbook(4, 2)
    best = reference.minimum(norm(book.integral(X) + b - Y), [book.monotone])
    problem = cc.Problem({"loss": norm(mu.integral(X + 1e6) + b - Y)}, {"m": cc.monotone(mu)})
    found = problem.solve("CLARABEL" if norm is cp.norm2 else solver).objective
    assert found == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("power", [1.5, 3, 5])
def test_powers_in_other_units(power, unit):
    def loss(weights, unit):
        return cp.sum(cp.abs(DESIGN @ weights - unit * Y) ** power)

    best = reference.minimum(loss(cp.Variable(11), 1), [])
    found = cc.Problem({"loss": loss(cp.Variable(11), unit)}).solve().objective
    assert found / unit**power == pytest.approx(best, rel=1e-5, abs=1e-9)


@pytest.mark.parametrize("unit", [1e-6, 1e3, 1e6, 1e9])
def test_exponentials_written_by_hand(unit):
    counts = np.random.default_rng(0).gamma(3, np.exp(2 * Y) / 3)
    mu = cc.CapacityVariable(4, 2)
    logs = mu.integral(X) + cp.Variable()
    loss = cp.sum(cp.exp(logs)) - unit * counts @ logs
    cc.Problem({"loss": loss}).solve()
    expected = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12).fit(
        DESIGN[:, :-1], counts
    )
    assert_allclose(np.exp(logs.value) / unit, expected.predict(DESIGN[:, :-1]), rtol=1e-4)


@pytest.mark.parametrize("outlier", [1e3, 1e7, -1e7])
@pytest.mark.parametrize("loss", ["absolute", cc.QuantileLoss(0.3), cc.HuberLoss(0.05), cp.abs])
@pytest.mark.parametrize("kind", [cc.ChoquetRegressor, cc.FuzzyMeasureRegressor])
def test_a_robust_fit_does_not_ask_how_far_an_outlier_is(kind, loss, outlier, solver):
    model = kind(loss=loss, alpha=0, solver=solver)
    expected = model.fit(X, np.r_[5 * np.sign(outlier), Y[1:]]).predict(X)
    assert_allclose(model.fit(X, np.r_[outlier, Y[1:]]).predict(X), expected, atol=1e-6)


@pytest.mark.parametrize("outlier", [1e10, 1e13, 1e16, 1e30])
@pytest.mark.parametrize("loss", ["absolute", cc.HuberLoss(0.05)])
def test_a_further_outlier(loss, outlier, solver):
    model = cc.ChoquetRegressor(loss=loss, alpha=0, solver=solver)
    expected = model.fit(X, np.r_[5, Y[1:]]).predict(X)
    right_or_refused(lambda: model.fit(X, np.r_[outlier, Y[1:]]).predict(X), expected, atol=1e-4)


def fit_with_a_heavy_row(kind, loss, weight, solver):
    """The predictions, and those of the fit that is held to that row."""

    def through_the_row(problem, *_):
        problem.constraints["row"] = problem.prediction(X[0]) == target[0]

    target = np.r_[np.median(X[0]), Y[1:]]
    model = kind(loss=loss, alpha=0, solver=solver, edit=through_the_row)
    expected = model.fit(X, target).predict(X)
    weights = np.r_[weight, np.ones(len(Y) - 1)]
    return lambda: model.set_params(edit=None).fit(X, target, weights).predict(X), expected


def unscaled(**parameters):
    return cc.ChoquetRegressor(scaling=None, **parameters)


@pytest.mark.parametrize("loss", ["squared", "absolute", cc.HuberLoss(0.05), cc.QuantileLoss(0.3)])
@pytest.mark.parametrize("kind", [unscaled, cc.FuzzyMeasureRegressor])
def test_a_heavy_row_is_fitted_first(kind, loss, solver):
    solve, expected = fit_with_a_heavy_row(kind, loss, 1e10, solver)
    assert_allclose(solve(), expected, atol=1e-6)


@pytest.mark.parametrize("weight", [1e13, 1e16, 1e20, 1e30])
@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("kind", [unscaled, cc.FuzzyMeasureRegressor])
def test_a_heavier_row(kind, loss, weight, solver):
    right_or_refused(*fit_with_a_heavy_row(kind, loss, weight, solver), atol=1e-4)


def test_a_heavy_row_in_the_classifier(solver):
    def fit(weight):
        weights = np.r_[weight, np.ones(len(Y) - 1)]
        return cc.ChoquisticClassifier(scaling=None, directions=1, solver=solver).problem(
            X, LABELS, weights
        )

    problem, book, b = fit(1e10), reference.Textbook(4, 2), cp.Variable()
    margins = cp.multiply(1 - 2 * LABELS, book.integral(X) + b)
    heavy = cp.exp(margins[0] + np.log(1e10))  # its loss, to ten digits
    alpha = cc.ChoquisticClassifier().alpha
    best = reference.minimum(
        heavy + cp.sum(cp.logistic(margins[1:])) + alpha * book.ridge, [book.monotone]
    )
    assert problem.solve(solver).objective == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("unit", [1e3, 1e6])
@pytest.mark.parametrize("coupled", [False, True])
def test_a_large_term_beside_a_small_one(coupled, unit, solver):
    mu, nu = cc.CapacityVariable(4, 2), cc.CapacityVariable(4, 2)
    small = cc.logistic_loss(nu, X, LABELS, offset=cp.Variable()) + 0.1 * cc.ridge(nu)
    expected = cc.Problem({"small": small}, {"nu": cc.monotone(nu)}).solve().objective
    rules = {
        "mu": cc.monotone(mu),
        "nu": cc.monotone(nu),
        "slack": [nu.total <= mu.total] * coupled,
    }
    problem = cc.Problem({"large": cc.squared_error(mu, X, unit * Y), "small": small}, rules)
    assert problem.solve(solver).terms["small"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("penalty", [cc.lasso, cc.group_lasso])
@pytest.mark.parametrize("weight", [1e-6, 1e-12])
def test_a_negligible_penalty_on_a_rank_deficient_design(penalty, weight):
    rows = np.column_stack([X, X[:, 0] + X[:, 1], np.round(X[:, 2]), 1 - np.round(X[:, 2])])
    expected = cc.ChoquetRegressor(alpha=0).fit(rows, 1e3 * Y).predict(rows)
    model = cc.ChoquetRegressor(alpha=0, penalty=penalty, penalty_weight=weight)
    assert_allclose(model.fit(rows, 1e3 * Y).predict(rows), expected, rtol=1e-5)


@pytest.mark.parametrize("rule", [lambda mu: mu.variance() <= 0, lambda mu: mu.entropy() >= 1])
def test_a_constraint_that_leaves_one_capacity(rule):
    model = cc.FuzzyMeasureRegressor(constraints=[rule]).fit(X, Y)
    assert_allclose(model.predict(X), X.mean(axis=1), atol=1e-4)


@pytest.mark.parametrize("other", ["HIGHS", "SCIPY"])
def test_a_large_factor_on_a_boolean(other):
    def optimum(factor):
        problem, used = (
            cc.FuzzyMeasureRegressor(loss="absolute").problem(X, Y),
            cp.Variable(4, boolean=True),
        )
        problem.constraints["few"] = [
            problem.capacity.shapley() <= factor * used,
            cp.sum(used) <= 2,
        ]
        return problem.solve(other).objective

    right_or_refused(lambda: optimum(1e7), optimum(1), rtol=1e-6)


def test_a_dominant_curved_penalty():
    """Near the penalty's own minimum, the loss moves the answer in inverse proportion to it."""

    def away(weight):
        model = cc.FuzzyMeasureRegressor(penalty=cc.group_lasso, penalty_weight=weight)
        return model.fit(X, Y).capacity_.moebius() - np.r_[[1 / 7] * 4, [1 / 14] * 6]

    assert np.abs(away(1e4)).max() > 1e-5
    assert_allclose(away(1e5), away(1e4) / 10, atol=1e-6)
    assert_allclose(away(1e6), away(1e4) / 100, atol=1e-6)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_a_cone_in_other_units(factor):
    def optimum(b):
        def cone(mu):
            return cp.ExpCone(b * mu.shapley(1), cp.Constant(b), b * (0.8 + mu.shapley(0)))

        return cc.FuzzyMeasureRegressor(constraints=[cone]).fit(X, Y).report_.objective

    assert optimum(factor) == pytest.approx(optimum(1), rel=1e-6)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
@pytest.mark.parametrize("other", ["HIGHS", "SCIPY", "SCS"])
def test_other_solvers_in_other_units(other, unit):
    book = reference.Textbook(4, 2)
    best = reference.minimum(cp.norm1(book.integral(X) - Y), [book.monotone, book.total == 1])
    model = cc.FuzzyMeasureRegressor(loss="absolute", solver=other).fit(X * unit, Y * unit)
    assert model.report_.objective / unit == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("k", [2, 3, None])
@pytest.mark.parametrize(
    "kind", [cc.ChoquetRegressor, cc.FuzzyMeasureRegressor, cc.ChoquisticClassifier]
)
def test_the_lasso_leaves_exact_zeros(kind, k, solver):
    target, weight = (LABELS, 0.3) if kind is cc.ChoquisticClassifier else (Y, 0.3)
    model = kind(k=k, penalty=cc.lasso, penalty_weight=weight, solver=solver)
    masses = model.fit(X, target).capacity_.moebius(min_size=2)
    assert 0 < np.count_nonzero(masses) == np.count_nonzero(np.abs(masses) > 1e-5) < masses.size


@pytest.mark.parametrize("k", [2, None])
def test_a_criterion_that_is_removed_has_no_mass_at_all(k):
    model = cc.ChoquetRegressor(k=k, constraints=[cc.monotone], penalty=cc.group_lasso)
    with pytest.warns(cc.FitWarning, match="Monotonicity holds 3"):
        capacity = model.fit(X, X[:, :3].sum(axis=1) - X[:, 3] / 10).capacity_
    assert not capacity.moebius(containing=3).any()
    assert capacity.shapley(0) > 0.1


def test_a_small_mass_on_large_inputs_is_kept():
    units = np.array([1e9, 1, 1, 1])
    model = cc.ChoquetRegressor(k=1, alpha=0, scaling=None, penalty=cc.lasso)
    expected = model.fit(X, Y).predict(X)
    assert_allclose(model.fit(X * units, Y).predict(X * units), expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore:The problem has several optima")
@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("columns", [[0], [0, 1, 2]])
@pytest.mark.parametrize("unit", [1e-3, 1e-9, 1e-12, 1e-15])
def test_a_column_in_tiny_units_is_used(unit, columns, loss):
    """With k=1, the units of a column do not change the optimum."""
    model = cc.ChoquetRegressor(k=1, alpha=0, scaling=None, loss=loss, constraints=[cc.monotone])
    units = np.where(np.isin(np.arange(X.shape[1]), columns), unit, 1)
    expected = model.fit(X, X.sum(axis=1) + Y).report_.objective

    def optimum():
        return model.fit(X * units, X.sum(axis=1) + Y).report_.objective

    if unit < 1e-12:
        with suppress(cc.FitWarning):  # that it could not tell
            right_or_refused(optimum, expected, rtol=1e-5)
    else:
        assert optimum() == pytest.approx(expected, rel=1e-5)


def test_what_rounding_leaves_of_zeros_is_not_fitted():
    noise, zeros = (X[:, 0] + X[:, 1]) - X[:, 1] - X[:, 0], np.zeros(len(X))
    model = cc.ChoquetRegressor(alpha=0, scaling=None, constraints=[cc.monotone])
    y = Y + 0.01 * np.sign(noise)
    expected = model.fit(np.c_[zeros, X], y).capacity_.shapley()
    with pytest.warns(cc.FitWarning, match="times less than most"):
        found = model.fit(np.c_[noise, X], y).capacity_.shapley()
    assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("unit", [1e-9, 1e-12, 1e-16])
def test_a_fuzzy_measure_takes_a_tiny_column_as_zeros(unit):
    tiny = unit * np.random.default_rng(0).random(len(X))
    found, expected = (cc.FuzzyMeasureRegressor().fit(np.c_[t, X], Y) for t in (tiny, 0 * tiny))
    assert_allclose(found.capacity_.moebius(), expected.capacity_.moebius(), atol=1e-5)


@pytest.mark.filterwarnings("ignore:The problem has several optima")
@pytest.mark.parametrize("seed", [202_796, 204_349])
def test_a_later_solve_never_replaces_a_lower_certified_answer(seed):
    """One drifts along the null space, and the other has an objective of 1e-26."""
    assert sweep.check("units", seed)[2]["objective"] < 1e-3

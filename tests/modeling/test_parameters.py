"""Parameters in terms give what their values would, on every route and in plain CVXPY."""

import copy
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from reference import Textbook, minimum, sample, subsets

import cvxchoquet as cc
from cvxchoquet._cvxpy import compiled


class Expectile(cc.Loss):
    def expression(self, prediction, y):
        return 0.8 * cp.square(cp.pos(y - prediction)) + 0.2 * cp.square(cp.pos(prediction - y))

    def derivatives(self, prediction, y):
        weight = np.where(y > prediction, 1.6, 0.4)
        return weight * (prediction - y), weight


class Scaled(cc.Loss):
    def expression(self, prediction, y):
        return cp.square(prediction - y) / np.maximum(y, 1)


LOSSES = {
    "squared": cc.squared_error,
    "absolute": cc.absolute_error,
    "logistic": cc.logistic_loss,
    "huber": cc.HuberLoss(0.05),
    "quantile": cc.QuantileLoss(0.8),
    "poisson": cc.PoissonLoss(),
    "own": Expectile(),
}


def draw(name, n, d, seed):
    """Targets, weights and offsets. Some weights are 0, and labels change their coding."""
    rng, (_, y, labels) = np.random.default_rng(seed), sample(n, d)
    y = np.exp(y) + 0.1 * rng.random(n)
    if name == "logistic":
        y = np.where(rng.random(n) < 0.1, 1 - labels, labels)
        y = 2 * y - 1 if seed % 2 else y
    return y, rng.poisson(2, n), 0.1 * rng.normal(size=n)


def declared(loss, X, y, weights, offset, **more):
    mu = cc.CapacityVariable(X.shape[1], 2)
    terms = {"loss": loss(mu, X, y, sample_weight=weights, offset=offset), "ridge": cc.ridge(mu)}
    return mu, cc.Problem(terms, {"monotone": cc.monotone(mu)} | more)


@pytest.mark.parametrize(
    ("name", "n", "d", "route"),
    [
        *((name, 60, 4, "step 1") for name in ("logistic", "poisson", "own")),
        *((name, 60, 4, "") for name in ("squared", "absolute", "huber", "quantile")),
        ("absolute", 5_000, 3, "smoothing"),
        ("squared", 100, 30, "atoms"),
    ],
)
def test_data_are_read_at_each_solve(name, n, d, route, solver, capsys):
    X, parameters = (
        sample(n, d)[0],
        [cp.Parameter(n), cp.Parameter(n, nonneg=True), cp.Parameter(n)],
    )
    mu, problem = declared(LOSSES[name], X, *parameters)
    for seed in range(2):
        data = draw(name, n, d, seed)
        for parameter, value in zip(parameters, data, strict=True):
            parameter.value = value
        report = problem.solve(solver, verbose=True)
        assert route in capsys.readouterr().out
        nu, expected = declared(LOSSES[name], X, *data)
        assert report.objective == pytest.approx(expected.solve().objective, rel=1e-6)
        np.testing.assert_allclose(mu.value.moebius(), nu.value.moebius(), atol=1e-4)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("position", range(3), ids=["y", "weights", "offset"])
def test_plain_cvxpy_resolves_without_compiling_again(name, position):
    X, data = sample(30, 3)[0], list(draw(name, 30, 3, 0))
    parameter = data[position] = cp.Parameter(30, nonneg=position == 1)
    problem = declared(LOSSES[name], X, *data)[1]
    plain = problem.to_cvxpy()
    assert any(known is parameter for known in plain.parameters())
    for seed in (1, 2):
        parameter.value = data[position] = draw(name, 30, 3, seed)[position]
        expected = declared(LOSSES[name], X, *data)[1].solve().objective
        assert plain.solve("CLARABEL", enforce_dpp=True) == pytest.approx(expected, rel=1e-5)
    assert problem.solve(shortcuts=False).objective == pytest.approx(expected, rel=1e-6)


def test_margins_and_weights_of_pairs():
    X, y, _ = sample(80)
    better, worse = X[np.argsort(y)[40:]], X[np.argsort(y)[:40]]
    mu, book, weights = cc.CapacityVariable(4, 2), Textbook(4, 2), cp.Parameter(40, nonneg=True)
    for shape in ((), (40,)):
        margin = cp.Parameter(shape)
        loss = cc.ranking_loss(mu, better, worse, margin=margin, sample_weight=weights)
        problem = cc.Problem({"loss": loss}, {"measure": [*cc.monotone(mu), mu.total == 1]})
        for rng in map(np.random.default_rng, range(2)):
            margin.value, weights.value = rng.uniform(0.2, 0.5, shape), rng.random(40)
            shortfalls = margin.value - book.integral(better) + book.integral(worse)
            expected = minimum(weights.value @ cp.pos(shortfalls), [book.monotone, book.total == 1])
            assert problem.solve().objective == pytest.approx(expected, rel=1e-6)
    numbers = cc.ranking_loss(mu, better, worse, margin=margin.value, sample_weight=weights.value)
    assert numbers.value == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("d", "k"), [(4, None), (30, 2)])
def test_the_weighted_lasso(d, k):
    X, y, _ = sample(60, d)
    mu = cc.CapacityVariable(d, k)
    masses, rng = mu.moebius(min_size=2), np.random.default_rng(0)
    weights, loss = cp.Parameter(masses.size, nonneg=True), cc.squared_error(mu, X, y)
    constraints = [*cc.monotone(mu), mu.total == 1]
    problem = cc.Problem({"loss": loss, "lasso": 0.05 * cc.lasso(mu, weights)}, {"c": constraints})
    for _ in range(2):
        weights.value = rng.exponential(size=masses.size)
        expected = minimum(loss + 0.05 * weights.value @ cp.abs(masses), constraints)
        report = problem.solve()
        assert report.objective == pytest.approx(expected, rel=1e-5)
    assert 0.05 * cc.lasso(mu, weights=weights.value).value == pytest.approx(report.terms["lasso"])


@pytest.mark.parametrize("seed", range(3))
def test_reweighted_l1_recovers_a_sparse_capacity(seed):
    rng, larger = np.random.default_rng(seed), subsets(7, 4, 2)
    chosen = [larger[i] for i in rng.choice(len(larger), 4, replace=False)]
    truth = cc.Capacity.from_moebius(dict.fromkeys(subsets(7, 1) + chosen, 1 / 11), 7)
    X, mu, weights = rng.random((300, 7)), cc.CapacityVariable(7), cp.Parameter(120, nonneg=True)
    y = truth.integral(X) + 0.005 * rng.normal(size=300)
    terms = {"loss": cc.squared_error(mu, X, y), "lasso": 1e-3 * cc.lasso(mu, weights)}
    problem, masses = cc.Problem(terms, {"c": [*cc.monotone(mu), mu.total == 1]}), np.full(120, 0.1)
    for _ in range(4):
        weights.value = 1 / (np.abs(masses) + 0.001)
        problem.solve()
        masses = mu.value.moebius(min_size=2)
    assert {s for s, mass in zip(mu.subsets[7:], masses, strict=True) if mass} == set(chosen)
    np.testing.assert_allclose((mu.value - truth).moebius(), 0, atol=0.02)


def test_a_path_compiles_once_and_leaves_the_parameters_alone(monkeypatch):
    X, y, _ = sample(40)
    count, original = [], compiled._Compilation.__init__  # noqa: SLF001
    monkeypatch.setattr(
        "cvxchoquet._cvxpy.compiled._Compilation.__init__",
        lambda *args, **options: count.append(1) or original(*args, **options),
    )
    problems = []
    for _ in range(2):  # the second has the same structure, and so shares the compilation
        mu, weight, share = cc.CapacityVariable(4, 2), cp.Parameter(nonneg=True), cp.Parameter()
        terms = {"loss": cc.absolute_error(mu, X, y), "lasso": weight * cc.lasso(mu)}
        problem = cc.Problem(terms, {"share": mu.shapley(0) >= share, "m": cc.monotone(mu)})
        problems.append((problem, weight, share))
    for step, value in enumerate([0.5, 0.7, 0.9, 0.6]):
        problem, weight, share = problems[step % 2]
        weight.value, share.value = value, value
        report = problem.solve()
        assert problems[1 - step % 2][2].value != value
        assert report.objective == pytest.approx(problem.to_cvxpy().solve("CLARABEL"), rel=1e-6)
        dual = problem.constraints["share"].dual_value
        assert report.duals["share"] == pytest.approx(dual, rel=1e-4)
    assert len(count) == 1


@pytest.mark.parametrize(
    "model",
    [cc.ChoquetRegressor(levels=2), cc.ChoquisticClassifier(levels=2), cc.FuzzyMeasureRegressor()],
    ids=lambda model: type(model).__name__,
)
def test_parameters_in_an_estimators_problem(model):
    X, y, labels = sample(80)
    y = labels if isinstance(model, cc.ChoquisticClassifier) else y
    results = []
    for targets in (cp.Parameter(10, value=np.full(10, 0.9)), np.full(10, 0.9)):
        problem = model.problem(X, y)
        problem.objective["more"] = cc.squared_error(problem.capacity, X[:10], targets)
        problem.solve()
        results.append(problem.to_estimator().linear_predictor(X))
    np.testing.assert_allclose(*results, atol=1e-6)


def test_a_model_is_refused_once_a_parameter_has_changed():
    problem, share = cc.FuzzyMeasureRegressor().problem(*sample()[:2]), cp.Parameter(value=0.5)
    problem.constraints["share"] = problem.capacity.shapley(0) >= share
    problem.solve()
    assert problem.to_estimator().capacity_.shapley(0) == pytest.approx(0.5)
    share.value = 0.8
    with pytest.raises(ValueError, match="changed since it was solved"):
        problem.to_estimator()


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda given: pickle.loads(pickle.dumps(given))])
def test_a_copy_of_a_term_reads_its_own_labels(copied):
    (X, _, labels), mu = sample(30, 3), cc.CapacityVariable(3)
    y, mu.value = cp.Parameter(30, value=labels), cc.Capacity.random(3, random_state=0)
    term, own = copied((cc.logistic_loss(mu, X, y), y))
    own.value = 1 - labels
    assert term.value == pytest.approx(cc.logistic_loss(mu, X, 1 - labels).value)


def test_the_lassos_weights_are_matched_by_name():
    mu = cc.CapacityVariable(list("abc"), 2)
    mu.value = cc.Capacity.from_moebius({("a", "b"): 1, ("a", "c"): -10, ("b", "c"): 100})
    weights = {("c", "b"): 3, ("a", "c"): 2, ("a", "b"): 1}
    for given in (weights, pd.Series(weights), pd.Series([1, 2, 3])):
        assert cc.lasso(mu, given).value == 321
    with pytest.raises(ValueError, match=r"missing or unknown are: \('b', 'c'\)"):
        cc.lasso(mu, {("a", "c"): 2, ("a", "b"): 1})


def solved(term):
    return cc.Problem({"term": term}).solve()


def parameter(value, **attributes):
    return cp.Parameter(
        5, name="p", value=None if value is None else np.full(5, value), **attributes
    )


X5, Y5, _ = sample(5, 3)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda mu: solved(cc.squared_error(mu, X5, parameter(None))), ValueError, "p in 'term'"),
        (lambda mu: solved(cc.logistic_loss(mu, X5, parameter(None))), ValueError, "p in 'term'"),
        (lambda mu: solved(cc.logistic_loss(mu, X5, parameter(2))), ValueError, "must hold 0 and"),
        (lambda mu: solved(cc.PoissonLoss()(mu, X5, parameter(-1))), ValueError, "no negative y"),
        (lambda mu: solved(cc.squared_error(mu, X5, parameter(np.inf))), ValueError, "infinity"),
        (
            lambda mu: solved(
                cc.squared_error(mu, X5, Y5, sample_weight=parameter(0, nonneg=True))
            ),
            ValueError,
            "zero for all rows",
        ),
        (
            lambda mu: cc.squared_error(mu, X5, Y5, sample_weight=parameter(1)),
            cc.NotConvexError,
            "nonneg=True",
        ),
        (
            lambda mu: solved(cc.squared_error(mu, X5, Y5, offset=parameter(np.inf))),
            ValueError,
            "offset",
        ),
        (lambda mu: cc.squared_error(mu, X5, cp.Parameter(4)), ValueError, "each of the 5 rows"),
        (lambda mu: cc.squared_error(mu, X5, cp.Variable(5)), TypeError, "y has variables"),
        (lambda mu: cc.squared_error(mu, cp.Parameter((5, 3)), Y5), TypeError, "X cannot be"),
        (lambda mu: cc.HuberLoss()(mu, X5, parameter(1)), ValueError, "Give it a delta"),
        (
            lambda mu: Scaled()(mu, X5, parameter(1)),
            TypeError,
            "y cannot be a Parameter, as Scaled",
        ),
        (lambda mu: cc.ranking_loss(mu, X5, X5, margin=cp.Parameter(2)), ValueError, "margin must"),
        (lambda mu: cc.lasso(mu, [1, 2]), ValueError, "each of the 4 masses"),
        (lambda mu: cc.lasso(mu, [1, 2, -1, 0]), ValueError, "negative at entry 2"),
        (lambda mu: cc.ChoquetRegressor().fit(X5, parameter(1)), TypeError, "y cannot be"),
        (lambda mu: cc.ChoquetRegressor(alpha=cp.Parameter()).fit(X5, Y5), TypeError, "alpha can"),
    ],
)
def test_what_cannot_be_a_parameter_says_so(action, error, message):
    with pytest.raises(error, match=message):
        action(cc.CapacityVariable(3))

"""Numbers of all sizes within one matrix, as in probabilities and memberships."""

import cvxpy as cp
import numpy as np
import probabilities
import pytest
import reference
import sweep
from scipy.optimize import linprog, minimize
from scipy.special import logsumexp

import cvxchoquet as cc

SOURCES = ["softmax", "memberships", "stray", "digits"]


def table(source, n=40, d=3):
    return probabilities.scores(np.random.default_rng(4), source, n, d)


def least_of_pieces(matrix, constants):
    """The least sum of ``max(matrix @ w + constants, 0)`` over mixtures w, by HiGHS."""
    rows, size = matrix.shape
    return linprog(
        np.r_[np.zeros(size), np.ones(rows)],
        np.hstack([matrix, -np.eye(rows)]),
        -constants,
        [np.r_[np.ones(size), np.zeros(rows)]],
        [1],
    ).fun


def atoms(X):
    """A normalized, monotone 2-additive integral is a mixture of these."""
    pairs = X[..., np.transpose(np.triu_indices(X.shape[-1], 1))]
    return np.concatenate([X, pairs.min(axis=-1), pairs.max(axis=-1)], axis=-1)


@pytest.mark.parametrize("seed", range(150))
def test_the_sweep(seed):
    _, outcome, _ = sweep.check("probabilities", seed)
    assert outcome.startswith("right") or outcome == "not solved by plain CVXPY"


@pytest.mark.parametrize("other", ["CLARABEL", "OSQP", "HIGHS", "SCS"])
@pytest.mark.parametrize("source", SOURCES)
def test_a_ranking(source, other):
    (scores, labels), mu = table(source), cc.CapacityVariable(3, 2)
    better, worse = (scores[np.arange(40), (labels + shift) % 3] for shift in (0, 1))
    rules = {"monotone": cc.monotone(mu), "total": mu.total == 1}
    problem = cc.Problem({"hinge": cc.ranking_loss(mu, better, worse, margin=0.3)}, rules)
    expected = least_of_pieces(atoms(worse) - atoms(better), np.full(40, 0.3))
    assert problem.solve(other).objective == pytest.approx(expected, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("decimals", [12, 300])
@pytest.mark.parametrize("source", SOURCES)
def test_a_loss_in_an_edit(source, decimals, solver):
    scores, labels = table(source)
    X, y = scores.reshape(-1, 3).round(decimals), np.eye(3)[labels].ravel()

    def own(problem, X, y):
        problem.objective["loss"] = cp.norm1(problem.prediction(X) - y)

    model = cc.FuzzyMeasureRegressor(alpha=0, edit=own, solver=solver).fit(X, y)
    expected = least_of_pieces(np.vstack([atoms(X), -atoms(X)]), np.r_[-y, y])
    assert np.abs(model.predict(X) - y).sum() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("source", SOURCES)
def test_a_softmax(source):
    (scores, labels), mu = table(source), cc.CapacityVariable(3, 2)
    fused, true = mu.integral(scores), (np.arange(40), labels)
    loss = cp.sum(cp.log_sum_exp(fused, axis=1)) - cp.sum(fused[true]) + mu.total**2

    def of_mixture(weights):
        values = atoms(scores) @ weights
        return logsumexp(values, axis=1).sum() - values[true].sum() + weights.sum() ** 2

    expected = minimize(of_mixture, np.ones(9), bounds=[(0, None)] * 9, tol=1e-14).fun
    found = cc.Problem({"loss": loss}, {"monotone": cc.monotone(mu)}).solve().objective
    assert found == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("other", ["CLARABEL", "OSQP", "HIGHS", "SCS"])
@pytest.mark.parametrize("huge", [1e9, 1e15, 1e19, 1e20, 1e30, 1e300])
def test_a_huge_bound_changes_nothing(huge, other):
    x = cp.Variable(3)
    rules = {"upper": x <= np.array([1, huge, huge]), "lower": x >= np.array([-huge, -huge, 5])}
    problem = cc.Problem({"distance": cp.sum_squares(x - 3)}, rules)
    assert problem.solve(other).objective == pytest.approx(8, rel=1e-6)
    assert problem.bounds(x[0], other)[1] == pytest.approx(1)


@pytest.mark.parametrize("norm", [cp.norm1, cp.norm2, cp.sum_squares])
@pytest.mark.parametrize("ratio", [1e8, 1e15, 1e30, 1e60])
@pytest.mark.parametrize("is_heavy_one", [False, True])
def test_weights_far_apart_in_one_norm_are_right_or_refused(norm, ratio, is_heavy_one):
    X, y, _ = reference.sample(40)
    book = reference.Textbook(4, 2)
    residuals = book.integral(X) + cp.Variable() - y
    expected = reference.minimum(norm(residuals[1:]), [book.monotone, residuals[0] == 0])
    weights = np.r_[ratio, np.ones(39)] / (ratio if is_heavy_one else 1)
    mu = cc.CapacityVariable(4, 2)
    residuals = mu.integral(X) + cp.Variable() - y
    problem = cc.Problem({"loss": norm(cp.multiply(weights, residuals))}, {"m": cc.monotone(mu)})
    try:
        problem.solve()
    except cc.SolverFailedError:
        assert ratio > 1e8
    else:
        assert norm(residuals[1:]).value == pytest.approx(expected, rel=1e-5)


def test_rounding_does_not_choose_among_exact_fits():
    """The first and last source are the same, so the smallest ridge treats them alike."""
    X = table("ordinary")[0].reshape(-1, 3)[:, [0, 1, 0]]
    y, mu = 0.5 * X[:, :2].min(axis=1) + 0.5 * X[:, 2], cc.CapacityVariable(3, 2)
    rules = {"monotone": cc.monotone(mu), "total": mu.total == 1}
    cc.Problem({"loss": cp.norm1(mu.integral(X) - y)}, rules, tiebreak=cc.ridge(mu)).solve()
    assert mu.value.moebius(0, 1) == pytest.approx(0.25, abs=1e-5)
    assert mu.value.moebius(1, 2) == pytest.approx(0.25, abs=1e-5)


def test_a_bound_with_a_huge_factor_still_binds():
    x = cp.Variable()
    report = cc.Problem({"distance": (x - 3) ** 2}, {"upper": 1e21 * x <= 1e21}).solve()
    assert report.objective == pytest.approx(4, rel=1e-6)


@pytest.mark.parametrize("seed", [10_332, 107_895, 300_043, 300_991, 303_519, 303_843])
def test_masses_that_run_far_out_along_tiny_entries(seed):
    assert sweep.check("probabilities", seed)[1].startswith("right")


class TestWhenNoRouteGivesACertifiedAnswer:
    @pytest.fixture(autouse=True)
    def failing_routes(self, monkeypatch):
        def fail(*_):
            raise cc.SolverFailedError("It stalled.")

        monkeypatch.setattr("cvxchoquet._solving.optimize.find_optimum", fail)

    def problem(self, X, y, total=1):
        mu = cc.CapacityVariable(3, k=1)
        rules = {"monotone": cc.monotone(mu), "total": mu.total == total, "far": mu.total <= 1e12}
        return cc.Problem({"loss": cp.sum(cp.pos(mu.integral(X) - y))}, rules)

    def test_the_plain_answer_stands_in_ordinary_units(self, solver):
        X, y = table("softmax")[0][:, 0], np.linspace(0, 0.5, 40)
        report = self.problem(X, y).solve(solver)
        assert report.objective == pytest.approx(least_of_pieces(X, -y), rel=1e-6)
        assert report.gap <= 1e-6
        rise = least_of_pieces(1.0001 * X, -y) - least_of_pieces(X, -y)
        assert -report.duals["total"] == pytest.approx(rise / 1e-4, rel=1e-2)

    @pytest.mark.parametrize("units", [(1e-9, 1e-9), (1, 1e-9), (1e-9, 1), (1e7, 1e7)])
    def test_it_is_not_trusted_in_other_units(self, units):
        X, y = table("softmax")[0][:, 0], np.linspace(0, 0.5, 40)
        with pytest.raises(cc.SolverFailedError, match="It stalled"):
            self.problem(units[0] * X, units[1] * y).solve()


def test_a_false_claim_of_infeasibility_is_checked_by_a_plain_solve(monkeypatch):
    def infeasible(*_):
        raise cc.InfeasibleError("PrimalInfeasible")

    x = cp.Variable()
    monkeypatch.setattr("cvxchoquet._solving.optimize.find_optimum", infeasible)
    assert cc.Problem({"fit": cp.abs(x - 1)}, {"floor": x >= 3}).solve().objective == pytest.approx(
        2
    )

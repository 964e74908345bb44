import cvxpy as cp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

import cvxchoquet as cc


def fuzzy(mu, **more):
    return {"monotone": cc.monotone(mu), "total": mu.total == 1} | more


def least_leads(rows, k, rules):
    book = reference.Textbook(rows.shape[1], k)
    scores, weights = book.integral(rows), cp.Parameter(len(rows))
    problem = cp.Problem(
        cp.Minimize(weights @ scores), [book.monotone, book.total == 1, *rules(scores)]
    )
    each, least = np.eye(len(rows)), np.zeros((len(rows),) * 2)
    for a, b in np.argwhere(1 - each):
        weights.value = each[a] - each[b]
        least[a, b] = problem.solve("SCIPY")
    return least


@pytest.mark.parametrize("seed", range(6))
def test_preferences_agree_with_a_solve_for_each_pair(seed):
    rng = np.random.default_rng(seed)
    rows, k = rng.integers(0, 4, (9, 4)).astype(float), [1, 2, 3][seed % 3]
    truth = cc.Capacity.random(4, k, random_state=rng).integral(rows)

    def rules(scores):
        return [cp.multiply(np.sign(np.diff(truth[:5])), cp.diff(scores[:5])) >= 0]

    least, mu = least_leads(rows, k, rules), cc.CapacityVariable(4, k)
    for unit, tol, solver in [(1, 1e-7, "CLARABEL"), (1e6, 0.13, "CLARABEL"), (1e-4, 1e-6, "OSQP")]:
        scores = mu.integral(unit * rows)
        problem = cc.Problem(constraints=fuzzy(mu, said=rules(scores)))
        necessary, possible = problem.preferences(scores, solver, tol=tol)
        assert_array_equal(necessary, least >= -tol * np.abs(least).max())
        assert_array_equal(possible, tol * np.abs(least).max() >= least.T)


def test_leads_without_limit():
    mu = cc.CapacityVariable(2, k=1)
    problem = cc.Problem(constraints={"monotone": cc.monotone(mu), "total": mu.total >= 1})
    necessary, possible = problem.preferences(mu.integral([[1, 0], [0, 1], [2, 2]]))
    assert necessary.astype(int).tolist() == [[1, 0, 0], [0, 1, 0], [1, 1, 1]]
    assert possible.astype(int).tolist() == [[1, 1, 0], [1, 1, 0], [1, 1, 1]]


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_the_simplex_method_agrees_with_another_solver_in_any_units(unit):
    mu, rows = cc.CapacityVariable(4, k=2), np.random.default_rng(0).random((3, 4))
    rules = fuzzy(mu, total=mu.total == unit, far=mu[0] <= 1e9 * unit)
    problem = cc.Problem(
        constraints=rules | {"rows": mu.integral(rows) >= unit * rows.mean(axis=1)}
    )
    assert_allclose(
        problem.bounds(mu.shapley()), problem.bounds(mu.shapley(), "SCS"), atol=1e-6 * unit
    )


@pytest.mark.parametrize(
    ("bounds", "sign", "message"),
    [
        ([], 1, "'a beats b' until they hold for any scores"),
        ([0], 1, "are not strict"),
        ([0], -1, "hold for any scores"),
        ([0.01], 1, None),
    ],
)
def test_a_margin_that_voids_the_statements_gets_a_warning(bounds, sign, message):
    mu, margin = cc.CapacityVariable(2), cp.Variable()
    scores = mu.integral([[1, 0], [0, 1]])
    said = {
        "a beats b": scores[0] >= scores[1] + sign * margin,
        "least": [margin >= b for b in bounds],
    }
    problem = cc.Problem({"margin": -sign * margin}, fuzzy(mu) | said)
    if message is None:
        assert not problem.preferences(scores).possible[1, 0]
        return
    with pytest.warns(cc.FitWarning, match=message):
        assert problem.preferences(scores).possible[1, 0]


def test_a_threshold_between_two_examples_is_no_margin():
    mu, threshold = cc.CapacityVariable(2), cp.Variable()
    scores = mu.integral([[1, 0], [0, 1]])
    rules = fuzzy(mu, good=scores[0] >= threshold + 0.1, bad=scores[1] <= threshold)
    assert not cc.Problem(constraints=rules).preferences(scores).possible[1, 0]

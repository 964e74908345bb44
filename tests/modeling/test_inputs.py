"""The integral of a known capacity as a function of unknown inputs."""

import pickle
from itertools import product

import cvxpy as cp
import numpy as np
import pytest
from reference import sample, subsets

import cvxchoquet as cc


def concave_of_weights(d, seed=0):
    """A sum of concave functions of weighted counts: submodular, with masses of both signs."""
    weights = np.random.default_rng(seed).random((3, d))
    bits = np.arange(2**d)[:, None] >> np.arange(d) & 1
    return cc.Capacity.from_values(np.minimum(bits @ weights.T, 1.1).sum(axis=1), "binary")


def fitted(k):
    X, _, _ = sample(d=5)
    y = concave_of_weights(5).normalized().integral(X) + 0.02 * np.sin(np.arange(len(X)))
    return cc.FuzzyMeasureRegressor(k=k, constraints=[cc.submodular]).fit(X, y).capacity_


def belief(chosen):
    return cc.Capacity.from_moebius({subset: 1 / (1 + sum(subset)) for subset in chosen}, 5)


def on_chosen():
    small = concave_of_weights(4)
    return cc.Capacity.from_moebius(dict(zip(small.subsets, small.moebius(), strict=True)), 5)


SUBMODULAR = {
    "additive": lambda: cc.Capacity.additive([0.5, -0.2, 0, 0.3, 0.4]),
    "pairs": lambda: fitted(2),
    "triples": lambda: fitted(3),
    "fours": lambda: fitted(4),
    "full": lambda: fitted(None),
    "general": lambda: concave_of_weights(5),
    "chosen": on_chosen,
    "maximum": lambda: cc.Capacity.owa([1, 0, 0, 0, 0]),
    "ordered": lambda: (
        cc.Capacity.owa([0.5, 0.2, 0.2, 0.1, 0]) + cc.Capacity.additive(np.arange(5))
    ),
    "lambda": lambda: cc.Capacity.sugeno_lambda([0.3, 0.4, 0.2, 0.5, 0.1]),
    "plausibility": lambda: belief([(0,), (0, 1, 2, 3), (2, 4)]).conjugate(),
    "not monotone": lambda: -belief(subsets(5, 3)),
}


@pytest.mark.parametrize("name", SUBMODULAR)
def test_the_program_gives_the_numeric_integral(name):
    submodular, points = SUBMODULAR[name](), np.random.default_rng(1).normal(size=(8, 5))
    points[4:] = points[4:].round()
    for sign, capacity in ((1, submodular), (-1, submodular.conjugate())):
        x, expected = cp.Variable((8, 5)), capacity.integral(points)
        integral = capacity.integral(x)
        assert (sign * integral).is_convex()
        x.value = points
        np.testing.assert_allclose(integral.value, expected, atol=1e-12)
        # The bounds show what the solver sees, and not what the expression evaluates to.
        bounds = cp.Variable(8)
        constraints = [x == points, sign * integral <= bounds]
        cp.Problem(cp.Minimize(cp.sum(bounds)), constraints).solve(solver="HIGHS")
        np.testing.assert_allclose(sign * bounds.value, expected, atol=1e-6)


@pytest.mark.parametrize("name", SUBMODULAR)
def test_the_minimum_is_that_of_a_search(name, solver):
    # With a linear term, the minimum over the unit cube lies at one of its corners.
    capacity, x = SUBMODULAR[name](), cp.Variable(5)
    slopes = capacity.shapley() * np.random.default_rng(2).uniform(0.6, 1.6, 5)
    corners = np.array(list(product((0, 1), repeat=5)))
    expected = (capacity.integral(corners) - corners @ slopes).min()
    problem = cc.Problem({"all": capacity.integral(x) - slopes @ x}, {"cube": [x >= 0, x <= 1]})
    assert problem.solve(solver).objective == pytest.approx(expected, abs=1e-6)
    assert problem.to_cvxpy().solve(solver) == pytest.approx(expected, abs=1e-3)


def test_a_portfolio_of_many_scenarios_against_a_grid():
    returns = np.random.default_rng(0).normal([0.02, 0.05, 0.08], [0.1, 0.2, 0.3], (60, 3))
    risk, x = cc.Capacity.owa(np.diff(np.sqrt(np.linspace(0, 1, 61)))), cp.Variable(3, nonneg=True)
    report = cc.Problem({"risk": risk.integral(-returns @ x)}, {"all": cp.sum(x) == 1}).solve()
    grid = np.array([(a, b, 200 - a - b) for a in range(201) for b in range(201 - a)]) / 200
    best = risk.integral(-grid @ returns.T).min()
    assert best - 1e-4 < report.objective <= best


def columns(capacity):
    x = cp.Variable(len(capacity.criteria))
    problem = cp.Problem(cp.Minimize(capacity.integral(x)), [x >= 0])
    return problem.get_problem_data("CLARABEL")[0]["c"].size - x.size


def test_the_programs_are_small():
    pairs = dict.fromkeys(subsets(40, 2, 2)[::2], -0.01)
    rounding = {(0, 2): 1e-15, (0, 1, 2): -1e-16, (5,): 1.0}
    assert columns(cc.Capacity.from_moebius(pairs | rounding, 40)) == len(pairs)
    assert columns(cc.Capacity.owa([1] + [0] * 11)) == 1
    assert columns(cc.Capacity.owa([0.25] * 4 + [0] * 8)) == 13
    assert columns(cc.Capacity.owa([0.1] * 10 + [0] * 990)) == 1_001
    assert columns(cc.Capacity.owa([1 / 30] * 30)) == 0
    assert columns(fitted(3)) <= 20
    small = concave_of_weights(4)
    masses = {
        tuple(first + i for i in subset): mass
        for first in range(0, 40, 4)
        for subset, mass in zip(small.subsets, small.moebius(), strict=True)
    }
    assert columns(cc.Capacity.from_moebius(masses, 40)) <= 10 * 11


def test_a_solvers_error_does_not_make_the_program_unbounded():
    # Two independent groups, joined by masses of the wrong sign that are each too large to drop.
    small, x = concave_of_weights(4), cp.Variable(8)
    masses = dict(zip(small.subsets, small.moebius(), strict=True))
    masses |= {tuple(4 + i for i in subset): mass for subset, mass in masses.items()}
    masses |= dict.fromkeys(product(range(4), range(4, 8)), 1e-7)
    capacity = cc.Capacity.from_moebius(masses, 8)
    problem = cp.Problem(cp.Minimize(capacity.integral(x)), [x == np.arange(8)])
    assert problem.solve(solver="HIGHS") == pytest.approx(capacity.integral(np.arange(8)))


def test_a_monotone_integral_composes_with_convex_and_concave_inputs():
    capacity, x, target = fitted(2), cp.Variable(), np.array([0.0, 1, 4, 5, 9])
    report = cc.Problem({"far": capacity.integral(cp.square(x - target))}).solve()
    grid = np.linspace(0, 9, 90_001)[:, None]
    assert report.objective == pytest.approx(capacity.integral((grid - target) ** 2).min(), 1e-5)
    assert capacity.conjugate().integral(cp.sqrt(x + target)).is_concave()
    assert not SUBMODULAR["not monotone"]().integral(cp.square(x - target)).is_dcp()


def test_shapes_parameters_names_and_gradients():
    capacity, points = concave_of_weights(3), np.random.default_rng(0).random((2, 4, 3))
    for value in (points, points[0], points[0, 0]):
        for x in (cp.Variable(value.shape), cp.Parameter(value.shape)):
            x.value = value
            np.testing.assert_allclose(capacity.integral(x).value, capacity.integral(value))
    x = cp.Variable((4, 3), value=points[0])
    gradient = cp.sum(capacity.integral(x)).grad[x].toarray().reshape((4, 3), order="F")
    np.testing.assert_allclose(gradient, capacity.gradient(points[0]))
    assert pickle.loads(pickle.dumps(capacity.integral(x))).is_convex()
    mixed, fixed = cc.Capacity.random(3, random_state=0), cp.Parameter(3, value=points[0, 0])
    assert mixed.integral(2 * fixed).value == pytest.approx(2 * mixed.integral(points[0, 0]))
    named, mu = capacity.renamed(list("abc")), cc.CapacityVariable(list("cab"), 1)
    mu.value = cc.Capacity.additive({"a": 1, "b": 5, "c": 2})
    assert named.integral(mu.shapley()).value == pytest.approx(named.integral([1, 5, 2]))


@pytest.mark.parametrize(
    ("capacity", "x", "error", "message"),
    [
        (
            cc.Capacity.from_moebius({("a", "b"): 1, ("b", "c"): -1}),
            cp.Variable(3),
            cc.NotConvexError,
            r"neither: it has complements, such as \('a', 'b'\), and substitutes, such as \('b'",
        ),
        (cc.Capacity.owa([0, 1] * 15), cp.Variable(30), cc.NotConvexError, "weights rise"),
        (cc.CapacityVariable(3), cp.Variable(3), cc.NotConvexError, "product of two variables"),
        (cc.CapacityVariable(3), cp.Parameter(3), TypeError, "not a Parameter"),
        (cc.Capacity.owa([1, 0]), cp.Variable((2, 3)), ValueError, "each of the 2 criteria"),
        (cc.Capacity.owa([1, 0]), [cp.Variable(), 0.5], TypeError, "cvxpy.hstack"),
        (cc.Capacity.owa(np.arange(5_000)), cp.Variable(5_000), cc.TooLargeError, "fewer"),
    ],
)
def test_what_has_no_convex_form_says_why(capacity, x, error, message):
    with pytest.raises(error, match=message):
        capacity.integral(x)

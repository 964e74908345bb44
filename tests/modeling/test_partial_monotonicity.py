"""Monotonicity in some criteria, against one row for each edge of the lattice."""

import cvxpy as cp
import numpy as np
import pytest
import reference

import cvxchoquet as cc


def gains(value, criterion, d):
    others = [s for s in reference.subsets(d, smallest=0) if criterion not in s]
    return [value(tuple(sorted((*s, criterion)))) - value(s) for s in others]


def falling_sample(d):
    rng = np.random.default_rng(d)
    X = rng.random((300, d))
    y = 2 * X[:, -1] + np.abs(X[:, 0] - X[:, 1]) - X[:, 1] * X[:, 2] + X[:, 2] / 2
    return X, y + 0.1 * rng.normal(size=300)


# With 10 criteria and k=3, the rows are generated.
@pytest.mark.parametrize(
    ("d", "k", "held"),
    [(4, 1, [1]), (4, 2, [2, 0]), (4, 3, [1]), (4, 4, [0, 2]), (10, 3, [0, 2, 4, 5])],
)
def test_the_optimum_is_that_of_the_edges_typed_out(d, k, held, solver):
    X, y = falling_sample(d)
    mu = cc.CapacityVariable(d, k)
    problem = cc.Problem({"loss": cc.squared_error(mu, X, y)}, {"held": cc.monotone(mu, held)})
    report = problem.solve(solver)

    masses, subsets = cp.Variable(len(reference.subsets(d, k))), reference.subsets(d, k)

    def row(subset):
        return np.array([set(part) <= set(subset) for part in subsets], dtype=float)

    edges = np.vstack([gains(row, criterion, d) for criterion in held])
    loss = cp.sum_squares(reference.minima(X, k) @ masses - y)
    assert report.objective == pytest.approx(reference.minimum(loss, [edges @ masses >= 0]), 1e-6)
    assert (edges @ mu.value.moebius()).min() >= -1e-12
    assert report.violations["held"] == 0
    assert k == 1 or not mu.value.is_monotone()
    assert problem.to_cvxpy().solve("CLARABEL") == pytest.approx(report.objective, 1e-6)


def test_the_other_criteria_are_unbounded():
    mu = cc.CapacityVariable(10, k=3)
    problem = cc.Problem({}, {"held": cc.monotone(mu, range(1, 10)), "total": mu.total == 1})
    assert problem.bounds(mu.shapley(1)) == (pytest.approx(0, abs=1e-7), np.inf)
    assert problem.bounds(mu.shapley(0)) == (-np.inf, pytest.approx(1))


@pytest.mark.parametrize("levels", [1, 3])
@pytest.mark.parametrize("classify", [False, True])
def test_predictions_rise_with_the_held_criteria_alone(classify, levels, solver):
    X, y = falling_sample(4)
    kind = cc.ChoquisticClassifier if classify else cc.ChoquetRegressor
    held = {"monotone": lambda mu: cc.monotone(mu, criteria=[0, 2])}
    model = kind(directions=1, levels=levels, constraints=held, solver=solver)
    model.fit(X, y > np.median(y) if classify else y)
    output = model.decision_function if classify else model.predict
    rises = [(output(X + 0.2 * step) - output(X)).min() for step in np.eye(4)]
    assert min(rises[0], rises[2]) >= -1e-12
    assert rises[1] < -0.01


def test_names():
    mu = cc.CapacityVariable(["price", "size"])
    assert cc.monotone(mu, []) == []
    assert cc.monotone(mu, "price")[0].shape == (1,)
    with pytest.raises(KeyError, match="Unknown criterion 'age'"):
        cc.monotone(mu, ["age"])


@pytest.mark.parametrize("kind", [cc.ChoquisticClassifier, cc.FuzzyMeasureRegressor])
def test_a_part_beside_the_built_in_whole_is_pointed_out(kind):
    X, _, labels = reference.sample()
    with pytest.warns(cc.FitWarning, match="name it 'monotone'"):
        kind(constraints={"some": lambda mu: cc.monotone(mu, [0])}).fit(X, labels)


def hump(slope=0):
    """Rises with the first column, has no use for the second, and peaks in the third."""
    generator = np.random.default_rng(0)
    rows = generator.random((3000, 3))
    logits = 2 * rows[:, 0] - 30 * (rows[:, 2] - 0.5) ** 2 + slope * (rows[:, 2] - 0.5) + 1.5
    return rows, logits + generator.logistic(size=3000) > 0


FIRST_TWO = {"monotone": lambda mu: cc.monotone(mu, criteria=[0, 1])}


def test_a_free_criterion_may_make_a_band_fall(solver, tmp_path):
    model = cc.ChoquisticClassifier(k=1, levels=3, constraints=FIRST_TWO, solver=solver).fit(
        *hump()
    )
    assert model.level_capacities_[-1].total < 0
    assert model.precision_ * model.capacity_.shapley()[:2] == pytest.approx([2, 0], abs=0.4)
    cc.save(model, tmp_path / "model.json")
    assert cc.load(tmp_path / "model.json").level_capacities_ == model.level_capacities_


def test_a_total_that_is_held_at_zero_gets_a_warning():
    model = cc.ChoquisticClassifier(k=1, levels=3, directions=1, constraints=FIRST_TWO)
    with pytest.warns(cc.FitWarning, match="criteria that may fall outweigh the others"):
        assert model.fit(*hump(-8)).precision_ == 0
    model.set_params(constraints=FIRST_TWO | {"share": lambda mu: mu.shapley(0) >= 0.1})
    with pytest.warns(cc.FitWarning, match="A band's total is held at 0"):
        model.fit(*hump())

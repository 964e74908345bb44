import pickle

import cvxpy as cp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import cvxchoquet as cc

X, Y, LABELS = reference.sample()
THREE_ROWS = [[0.9, 0.5, 0.2], [0.8, 0.3, 0.1], [0.7, 0.6, 0.1]], [0.39, 0.25, 0.36]


def fuzzy(mu, **more):
    return {"monotone": cc.monotone(mu), "normalized": mu.total == 1, **more}


def test_editing_an_estimators_problem(solver):
    problem = cc.FuzzyMeasureRegressor(k=None).problem(X, 3 * Y)
    mu = problem.capacity
    problem.solve(solver)
    before = mu.value
    del problem.constraints["normalized"]
    problem.constraints["budget"] = (constraint for constraint in [mu.total <= 2])
    problem.objective["sparse"] = 0.1 * cp.norm1(mu.moebius(min_size=2))
    report = problem.solve(solver)

    theirs = reference.Textbook(4, 4)
    objective = cp.sum_squares(theirs.integral(X) - 3 * Y) + 0.1 * cp.norm1(theirs.masses[4:])
    assert report.objective == pytest.approx(
        reference.minimum(objective, [theirs.monotone, theirs.total <= 2])
    )
    assert (report.solver, report.status) == (solver, "optimal")
    assert list(report.terms) == ["loss", "ridge", "sparse"]
    assert list(report.violations) == ["monotone", "budget"]
    assert (before.total, mu.value.total) == pytest.approx((1, 2))
    assert_allclose(problem.prediction(X).value, mu.value.integral(X))
    assert problem.solve(solver).objective == pytest.approx(report.objective)
    assert pickle.loads(pickle.dumps(report)) == report


def test_either_part_may_be_empty(solver):
    mu = cc.CapacityVariable(3)
    assert cc.Problem().solve(solver).objective == 0
    cc.Problem(constraints=fuzzy(mu)).solve(solver)
    assert mu.value.is_monotone()
    assert cc.Problem({"ridge": cc.ridge(mu)}).solve(solver).objective == pytest.approx(0)


@pytest.mark.parametrize("name", ["SCS", "HIGHS", "osqp"])
def test_other_solvers_agree(name):
    if name.upper() not in cp.installed_solvers():
        pytest.skip(f"{name} is not installed")
    for model, y in [
        (cc.FuzzyMeasureRegressor, Y),
        (cc.ChoquetRegressor, Y),
        (cc.ChoquisticClassifier, LABELS),
    ]:
        theirs = model().fit(X, y).report_.objective
        assert model(solver=name).fit(X, y).report_.objective == pytest.approx(theirs, rel=1e-6)


def test_a_linear_program_runs_on_a_linear_solver():
    fits = [
        cc.FuzzyMeasureRegressor(loss="absolute", solver=s).fit(X, Y) for s in ("SCIPY", "CLARABEL")
    ]
    assert fits[0].report_.objective == pytest.approx(fits[1].report_.objective)


def test_an_unsuitable_solver_names_the_term_and_another_solver():
    with pytest.raises(
        cc.SolverFailedError, match=r"OSQP cannot take the term 'penalty'.*'CLARABEL'"
    ):
        cc.ChoquisticClassifier(penalty=cc.group_lasso, solver="OSQP").fit(X, LABELS)
    with pytest.raises(cc.SolverFailedError, match=r"the constraint 'even'.*'CLARABEL'"):
        cc.FuzzyMeasureRegressor(
            constraints={"even": lambda mu: mu.entropy() >= 0.9}, solver="OSQP"
        ).fit(X, Y)
    with pytest.raises(cc.SolverFailedError, match="the term 'loss'"):
        cc.ChoquisticClassifier().problem(X, LABELS).solve("OSQP", shortcuts=False)


def test_unknown_solvers_and_options_are_named(solver):
    with pytest.raises(ValueError, match=r"'QSOP'.*'CLARABEL'"):
        cc.FuzzyMeasureRegressor(solver="QSOP").fit(X, Y)
    with pytest.raises(ValueError, match="max_itr"):
        cc.FuzzyMeasureRegressor(solver=solver, solver_options={"max_itr": 5}).fit(X, Y)


def test_a_bad_value_of_an_option_is_named():
    with pytest.raises(ValueError, match="refused the options 'direct_solve_method'"):
        cc.FuzzyMeasureRegressor(solver_options={"direct_solve_method": "x"}).fit(X, Y)


@pytest.mark.parametrize("limit", [{"max_iter": 2}, {"time_limit": 1e-9}])
def test_a_limit_is_a_failure_that_leaves_no_values(solver, limit):
    problem = cc.FuzzyMeasureRegressor(k=None).problem(X, Y)
    problem.solve(solver)
    with pytest.raises(cc.SolverFailedError, match="Raise the limit") as caught:
        problem.solve(solver, **limit)
    assert any(word in caught.value.status.lower() for word in ("iterations", "time"))
    assert problem.capacity.value is None
    assert problem.solve(solver).status == "optimal"  # options do not linger


def test_a_sloppy_optimum_is_refined():
    problem = cc.FuzzyMeasureRegressor(k=None).problem(X[:30], Y[:30] + 1)
    report = problem.solve("OSQP", eps_abs=1, eps_rel=1, polishing=False, check_termination=1)
    assert report.objective == pytest.approx(problem.to_cvxpy().solve("CLARABEL"), rel=1e-7)


def test_rounding_is_repaired():
    problem = cc.FuzzyMeasureRegressor(k=None).problem(X, Y)
    mu = problem.capacity
    problem.constraints["large units"] = 1e4 * mu.shapley(0) == 5e3
    report = problem.solve("OSQP", eps_abs=1e-6, eps_rel=1e-6, polishing=False, check_termination=1)
    assert reference.lowest_gain(mu.value) >= -1e-12
    assert abs(mu.value.total - 1) <= 1e-12
    assert abs(1e4 * mu.value.shapley(0) - 5e3) <= 1e-6
    assert max(report.violations.values()) <= 1e-6


def test_a_conflict_is_minimal(solver):
    mu = cc.CapacityVariable(["a", "b", "c"])
    statements = {
        "innocent": mu.interaction("a", "c") <= 0.5,
        "a matters": mu.shapley("a") >= 0.7,
        "also innocent": mu["c"] <= 0.2,
        "b matters": mu.shapley("b") >= 0.7,
    }
    problem = cc.Problem({"variance": mu.variance()}, fuzzy(mu, **statements))
    with pytest.raises(cc.InfeasibleError, match="'a matters', 'b matters'") as caught:
        problem.solve(solver)
    assert caught.value.conflict == ["monotone", "normalized", "a matters", "b matters"]
    assert pickle.loads(pickle.dumps(caught.value)).conflict == caught.value.conflict


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("length", [2, 12])
def test_a_conflict_among_many_statements(length, k):
    rows = np.random.default_rng(0).random((60, 8))
    mu, cycle = cc.CapacityVariable(8, k), range(20, 20 + 3 * length, 3)
    statements = {f"row {i}": mu.integral(row) >= row.min() for i, row in enumerate(rows)}
    masses = mu.moebius(min_size=2)
    for place, i in enumerate(cycle):
        statements[f"row {i}"] = masses[place] >= masses[(place + 1) % length] + 1e-3
    with pytest.raises(cc.InfeasibleError) as caught:
        cc.Problem({"ridge": cc.ridge(mu)}, fuzzy(mu, **statements)).solve()
    assert caught.value.conflict == [f"row {i}" for i in cycle]


def test_unbounded(solver):
    mu = cc.CapacityVariable(4, k=2)
    with pytest.raises(cc.UnboundedError, match="'greed'"):
        cc.Problem({"greed": -mu.total}, {"monotone": cc.monotone(mu)}).solve(solver)
    flat = cc.squared_error(mu, np.ones((5, 4)), np.ones(5))
    with pytest.raises(cc.UnboundedError):
        cc.Problem({"loss": flat, "greed": -mu[0]}).solve(solver)


def test_what_is_not_convex_or_no_constraint_is_refused_by_name():
    mu = cc.CapacityVariable(3)
    with pytest.raises(cc.NotConvexError, match="'bumpy'"):
        cc.Problem({"ridge": cc.ridge(mu), "bumpy": -cc.lasso(mu)}).solve()
    with pytest.raises(cc.NotConvexError, match="'ring'"):
        cc.Problem(constraints={"ring": cc.ridge(mu) == 1}).to_cvxpy()
    with pytest.raises(cc.NotConvexError, match="nonneg=True"):
        cc.Problem({"ridge": cp.Parameter(value=1) * cc.ridge(mu)}).solve()
    for plain in (True, False, np.False_, [mu.total == 1, False]):
        with pytest.raises(TypeError, match="'oops' is a plain"):
            cc.Problem(constraints={"oops": plain})
    with pytest.raises(ValueError, match="'vector' must be a scalar"):
        cc.Problem({"vector": mu.shapley()})
    with pytest.raises(ValueError, match="weight in 'ridge' has no value"):
        cc.Problem({"ridge": cp.Parameter(nonneg=True, name="weight") * cc.ridge(mu)}).solve()
    with pytest.raises(KeyError, match="'monotone', 'normalized'"):
        del cc.Problem(constraints=fuzzy(mu)).constraints["normalised"]


@pytest.mark.parametrize("loss", ["squared", "absolute", lambda r: cp.huber(r, 0.01)])
@pytest.mark.parametrize("shortcuts", [True, False])
def test_the_smallest_ridge_wins_where_the_data_leave_it_open(solver, loss, shortcuts):
    options = {"shortcuts": shortcuts}
    model = cc.FuzzyMeasureRegressor(k=None, loss=loss, solver=solver, solver_options=options)
    assert model.fit(*THREE_ROWS).predict([[0.2, 0.5, 0.9]])[0] == pytest.approx(0.5204, abs=1e-4)


def test_a_tiebreak_of_your_own(solver):
    mu = cc.CapacityVariable(3)
    problem = cc.Problem(
        {"loss": cc.squared_error(mu, *THREE_ROWS)}, fuzzy(mu), tiebreak=-mu.shapley(2)
    )
    assert problem.solve(solver).objective == pytest.approx(0, abs=1e-10)
    assert mu.value.shapley(2) == pytest.approx(49 / 60, abs=1e-6)
    problem.objective, problem.tiebreak = {"first": -mu[0, 1]}, cc.ridge(mu)
    problem.solve(solver)
    theirs = reference.Textbook(3, 3)
    best = [theirs.monotone, theirs.total == 1, theirs.integral(np.array([[1, 1, 0]])) == 1]
    assert cc.ridge(mu).value == pytest.approx(reference.minimum(theirs.ridge, best), abs=1e-6)


def test_bounds_leave_the_solution_alone(solver):
    mu = cc.CapacityVariable(3)
    problem = cc.Problem(
        {"ridge": cc.ridge(mu)}, fuzzy(mu, rows=mu.integral(THREE_ROWS[0]) == THREE_ROWS[1])
    )
    problem.solve()
    solved = mu.value
    assert problem.bounds(mu.shapley(2), solver) == pytest.approx((1 / 6, 49 / 60), abs=1e-6)
    lower, upper = problem.bounds(mu.values(order="binary"), solver)
    assert_allclose(lower, [0, 0.1, 0, 0.5, 0, 0.1, 0, 1], atol=1e-6)
    assert_allclose(upper, [0, 0.1, 0.5, 0.5, 1, 1, 1, 1], atol=1e-6)
    assert mu.value == solved


def test_bounds_that_are_infinite_or_impossible():
    mu = cc.CapacityVariable(3)
    problem = cc.Problem(constraints={"monotone": cc.monotone(mu)})
    assert problem.bounds(mu.total) == pytest.approx((0, np.inf), abs=1e-8)
    assert mu.value is None
    with pytest.raises(ValueError, match="affine"):
        problem.bounds(cc.ridge(mu))
    problem.constraints["negative"] = mu[0] <= -1
    with pytest.raises(cc.InfeasibleError, match="'negative'"):
        problem.bounds(mu.total)


def test_necessary_and_possible_preferences():
    mu = cc.CapacityVariable(2, k=1)
    problem = cc.Problem(constraints=fuzzy(mu, first=mu[0] >= 0.6))
    # With the weight w in [0.6, 1] the scores are w, 1 - w, 0.8 and w again.
    necessary, possible = problem.preferences(mu.integral([[1, 0], [0, 1], [0.8, 0.8], [1, 0]]))
    assert necessary.astype(int).tolist() == [
        [1, 1, 0, 1],
        [0, 1, 0, 0],
        [0, 1, 1, 0],
        [1, 1, 0, 1],
    ]
    assert possible.astype(int).tolist() == [[1, 1, 1, 1], [0, 1, 0, 0], [1, 1, 1, 1], [1, 1, 1, 1]]


def test_integer_variables():
    problem = cc.FuzzyMeasureRegressor(k=1, loss="absolute").problem(X[:40], Y[:40])
    used = cp.Variable(4, boolean=True)
    problem.constraints["one source"] = [problem.capacity.shapley() <= used, cp.sum(used) <= 1]
    best = np.abs(X[:40] - Y[:40, None]).sum(axis=0).min()
    assert problem.solve("SCIPY").objective == pytest.approx(best)


def test_ties_along_the_straight_part_of_a_loss(solver):
    model = cc.FuzzyMeasureRegressor(k=1, loss=lambda r: cp.huber(r, 0.05), solver=solver)
    assert_allclose(model.fit([[1, 0], [1, 0]], [0.4, 1]).capacity_.shapley(), 0.5, atol=1e-4)


@pytest.mark.filterwarnings("ignore::FutureWarning")  # raised inside CVXPY's FiniteSet
def test_finite_sets():
    def fitted(constraint, solver):
        return cc.FuzzyMeasureRegressor(
            loss="absolute", constraints=[constraint], solver=solver
        ).fit(X[:40], Y[:40])

    best = min(
        fitted(lambda mu, v=v: mu.shapley(0) == v, "CLARABEL").report_.objective for v in (0.1, 0.2)
    )
    found = fitted(lambda mu: cp.FiniteSet(mu.shapley(0), [0.1, 0.2]), "SCIPY")
    assert found.report_.objective == pytest.approx(best)


@pytest.mark.parametrize("solver", ["CLARABEL", "HIGHS"])
def test_integers_with_a_quadratic_objective_name_a_solver_to_install(solver, monkeypatch):
    monkeypatch.setattr(
        "cvxchoquet._solving.verify.diagnosis.installed_solvers", lambda: ["CLARABEL", "HIGHS"]
    )
    mu = cc.CapacityVariable(3)
    with pytest.raises(cc.SolverFailedError, match=r"integer variables.*pip install pyscipopt"):
        cc.Problem({"ridge": cc.ridge(mu)}, {"maxitive": cc.k_maxitive(mu, 1)}).solve(solver)

"""Rules that hold at every input, the audit of fitted models, and rules on probabilities."""

import pickle
from functools import partial
from itertools import combinations, product

import cvxpy as cp
import msgspec
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit

import cvxchoquet as cc
from cvxchoquet import ChoquetGAMClassifier, ChoquetGAMRegressor
from cvxchoquet._capacity.k_ary import Axis, GridTable
from cvxchoquet._estimators.base import fitted_model, with_model
from cvxchoquet._fitted.tables import Tables

TOWNS = ["north", "south", "west"]
NUMBERS = ["a", "b", "c"]
# The step of finite differences. All knots of the random tables are further apart.
STEP = 1e-4


def sample(n, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(0, 4, (n, 3)), columns=NUMBERS).assign(town=rng.choice(TOWNS, n))
    truth = 2 * np.sqrt(X.a) + np.sin(2 * X.b) + 0.3 * X.a * X.c + (X.town == "west") * X.b / 2
    X.loc[rng.random(n) < 0.1, "c"] = np.nan
    return X, truth.to_numpy(), rng.normal(size=n)


X, TRUTH, NOISE = sample(300)
Y = TRUTH + 0.3 * NOISE
SHELL = ChoquetGAMRegressor(k=1).fit(X, Y)


def random_model(rng, k):
    """A model with random tables on random grids, whose training ranges are all 0 to 4."""

    def axis(feature):
        if feature == 3:
            return Axis(3, np.zeros(0), 3)
        inner = rng.choice(np.arange(1, 8) / 2, rng.integers(0, 3), replace=False)
        return Axis(feature, np.sort([0.0, 4.0, *inner]), int(feature == 2))

    subsets = [s for size in range(1, k + 1) for s in combinations(range(4), size)]
    grids = [tuple(map(axis, s)) for s in subsets if len(s) == 1 or rng.random() < 0.6]
    tables = [GridTable(g, rng.normal(size=np.prod([a.size for a in g]))) for g in grids]
    model = fitted_model(SHELL)
    blocks = [Tables(tables, 0.5, np.zeros(4), np.full(4, 4.0)), *model.blocks[1:]]
    return with_model(SHELL, msgspec.structs.replace(model, blocks=blocks))


def probes(rng, n=3000):
    """Rows between knots, on them, beyond the data, and with missing values and new levels."""
    kinds = [rng.uniform(0, 4, (n, 3)), rng.integers(0, 9, (n, 3)) / 2, rng.uniform(-9, 13, (n, 3))]
    values = np.choose(rng.choice(3, (n, 3), p=[0.5, 0.4, 0.1]), kinds)
    values[rng.random((n, 3)) < 0.05] = np.nan
    return pd.DataFrame(values, columns=NUMBERS).assign(town=rng.choice([*TOWNS, "new"], n))


def shifted(evaluate, rows, name, step):
    return evaluate(rows.assign(**{name: rows[name] + step}))


def random_expression(rng, model):
    """A function, and its values at rows, which are NaN where it is not defined."""

    def summand():
        f, evaluate = model.function_, model.linear_predictor
        names = rng.permutation([*NUMBERS, "town"]).tolist()
        fixed = {
            n: rng.choice(TOWNS) if n == "town" else rng.choice([1.5, 2.2, -1, None])
            for n in names[: rng.integers(3)]
        }
        if fixed:
            f, evaluate = f.at(fixed), lambda rows, inner=evaluate: inner(rows.assign(**fixed))
        if (name := names[-1]) == "town" or rng.random() < 0.5:
            return f, evaluate

        def slope(rows):
            rises = shifted(evaluate, rows, name, STEP) - evaluate(rows)
            return np.where(rows[name].isna(), np.nan, rises / STEP)

        return f.slope(name), slope

    (g, first), (h, second), weight = summand(), summand(), rng.choice([0, -1, 0.7])
    if not weight:
        return g, first
    return 1 + g + weight * h, lambda rows: 1 + first(rows) + weight * second(rows)


@pytest.mark.parametrize("seed", range(60))
def test_no_probe_passes_a_bound(seed):
    rng = np.random.default_rng(seed)
    model, rows = random_model(rng, 1 + seed % 3), probes(rng)
    g, evaluate = random_expression(rng, model)
    for name in (name for name in NUMBERS if repr(name) in repr(g) and rng.random() < 0.4):
        low = rng.uniform(-1, 3)
        g, rows = g.where({name: (low, low + 1.7)}), rows[rows[name].between(low, low + 1.7 - STEP)]
    values = evaluate(rows)
    assert g.min() - 1e-7 <= np.nanmin(values) <= np.nanmax(values) <= g.max() + 1e-7
    for name in (name for name in rows if repr(name) in repr(g)):
        changes = values - evaluate(rows.assign(**{name: rng.permutation(rows[name])}))
        assert np.nanmax(changes) <= g.spread(name) + 1e-7


@pytest.mark.parametrize("seed", range(12))
def test_no_jump_passes_a_curvature(seed):
    rng = np.random.default_rng(seed)
    model, rows = random_model(rng, 1 + seed % 3), probes(rng, 6000)
    rows["b"] = np.where(rng.random(6000) < 0.3, rows.a, rows.b)  # on diagonals, for equal cells
    rows, g = rows[rows.a.between(2 * STEP, 4 - 2 * STEP)], model.function_.curvature("a")
    below, here, above = (shifted(model.linear_predictor, rows, "a", s) for s in (-STEP, 0, STEP))
    jumps = (below - 2 * here + above) / STEP
    assert g.min() - 1e-7 <= jumps.min() <= jumps.max() <= g.max() + 1e-7
    assert g.min() - 1e-7 <= g.min().attained <= g.max().attained <= g.max() + 1e-7


def test_a_curvature_counts_the_diagonal_of_a_cell():
    corners = pd.DataFrame(list(product((0, 1), repeat=2)) * 20, columns=["a", "b"])
    g = ChoquetGAMRegressor().fit(corners, corners.min(axis=1)).function_.curvature("a")
    assert (g.min(), g.max()) == pytest.approx((-1, 0), abs=1e-3)
    assert (g <= 0, g >= 0) == (True, False)


GRID = pd.DataFrame(
    product(*[[*np.arange(-2, 19) / 4, np.nan]] * 3, [*TOWNS, "new"]), columns=[*NUMBERS, "town"]
)


@pytest.mark.parametrize("seed", range(6))
def test_bounds_for_pairs_equal_brute_force(seed):
    model = random_model(np.random.default_rng(seed), 2)
    f, evaluate = model.function_, model.linear_predictor
    slopes = (shifted(evaluate, GRID, "a", STEP) - evaluate(GRID))[GRID.a.notna()] / STEP
    assert (f.slope("a").min(), f.slope("a").max()) == pytest.approx((slopes.min(), slopes.max()))
    by_town = np.array([evaluate(GRID.assign(town=town)) for town in [*TOWNS, "new"]])
    contrast = f.at({"town": "north"}) - f.at({"town": "west"})
    assert contrast.max() == pytest.approx((by_town[0] - by_town[2]).max())
    assert f.spread("town") == pytest.approx(np.ptp(by_town, axis=0).max())
    between = (f.at({"a": 0.3}) - f.at({"a": 2.9})).max()
    fine = probes(np.random.default_rng(0), 20_000)
    assert between == pytest.approx(
        (evaluate(fine.assign(a=0.3)) - evaluate(fine.assign(a=2.9))).max(), abs=0.2
    )


@pytest.mark.parametrize("seed", range(4))
def test_bounds_without_interactions_equal_brute_force(seed):
    model = random_model(np.random.default_rng(seed), 1)
    f, values = model.function_, model.linear_predictor(GRID)
    assert (f.min(), f.max()) == pytest.approx((values.min(), values.max()))
    assert f.spread("c") == pytest.approx(
        np.ptp(values[(GRID.a == 0) & (GRID.b == 0) & (GRID.town == "new")])
    )
    inside = values[GRID.a.between(0.75, 2.25) & GRID.town.isin(["north", "west"])]
    assert f.where({"a": (0.75, 2.25), "town": ["north", "west"]}).max() == pytest.approx(
        inside.max()
    )
    assert f.at(X.iloc[0]).max() == pytest.approx(model.linear_predictor(X[:1])[0])


@pytest.fixture(scope="module")
def free():
    return ChoquetGAMRegressor(k=2).fit(X, Y)


def test_an_audit_gives_inputs_near_its_bounds(free):
    f = pickle.loads(pickle.dumps(free)).function_
    for bound in (f.max(), f.min(), f.where({"a": (1, 2), "town": ["south"]}).max()):
        assert free.predict([bound.input])[0] == pytest.approx(bound.attained)
        assert bound.attained == pytest.approx(bound, abs=0.05 * Y.std())
    assert 1 <= bound.input["a"] <= 2
    spread, steepest = f.spread("town"), f.slope("b").max()
    assert -np.diff(free.predict(list(spread.input))) == pytest.approx(spread, rel=0.02)
    rows = pd.DataFrame([steepest.input])
    rise = shifted(free.predict, rows, "b", 1e-7) - free.predict(rows)
    assert rise / 1e-7 == pytest.approx(steepest, rel=0.02)


RULES = {
    "slope": lambda f: f.slope("b") <= 0.5,
    "region": lambda f: f.where({"b": (1.3, None)}).slope("b") <= 0,
    "concave": lambda f: f.curvature("b") <= 0,
    "small jumps": lambda f: f.curvature("b") <= 0.05,
    "contrast": lambda f: f.at({"town": "west"}) <= f.at({"town": "north"}) + 0.2,
    "equal": lambda f: f.at({"town": "west"}) == f.at({"town": "south"}),
    "spread": lambda f: f.spread("town") <= 0.5,
    "spread of a number": lambda f: f.spread("b") <= 1,
    "cap": lambda f: f <= 6,
    "floor in a region": lambda f: f.where({"a": (None, 1), "town": ["south"]}).min() >= 1.5,
    "dominance": lambda f: (f.slope("a") - f.slope("b")).where({"a": (0.5, 3.5)}) >= 0,
    "trust": lambda f: f.at({"c": 3.5}).slope("a") <= f.at({"c": 0.5}).slope("a"),
}


@pytest.mark.parametrize("name", RULES)
def test_a_rule_holds_has_a_dual_and_is_saved(name, free, tmp_path):
    def edit(problem, X, y):
        problem.constraints[name] = RULES[name](problem.function)

    cc.save(ChoquetGAMRegressor(edit=edit).fit(X, Y), tmp_path / "m")
    model = cc.load(tmp_path / "m")
    assert not RULES[name](free.function_)
    assert RULES[name](model.function_ * (1 - 1e-7) + 1e-6 * (name == "floor in a region"))
    assert isinstance(dual := model.report_.duals[name], float)
    assert dual > 0 or name == "equal"
    assert "holds at every input" in model.summary()


@pytest.mark.parametrize("name", ["slope", "spread", "cap", "concave"])
@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")  # plain CVXPY's, and measured here
def test_plain_cvxpy_reaches_the_optimum(name, solver):
    problem = ChoquetGAMRegressor(k=2).problem(X[:60], Y[:60])
    problem.constraints[name] = RULES[name](problem.function)
    report = problem.solve(solver)
    assert problem.to_cvxpy().solve(cp.CLARABEL) == pytest.approx(report.objective, rel=1e-6)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_dual_is_the_objectives_slope_in_any_unit(unit):
    problem, limit = ChoquetGAMRegressor().problem(X.assign(b=unit * X.b), Y), cp.Parameter()
    problem.constraints["gentle"], reports = problem.function.slope("b") <= limit, []
    for limit.value in np.array([0.499, 0.501, 0.5]) / unit:
        reports.append(problem.solve())
    slope = (reports[0].objective - reports[1].objective) / (0.002 / unit)
    assert reports[2].duals["gentle"] == pytest.approx(slope, rel=1e-2)
    assert unit * problem.to_estimator().function_.slope("b").max() == pytest.approx(0.5, rel=1e-6)


def test_a_bound_is_a_term_like_any_other(free):
    problem = ChoquetGAMRegressor().problem(X, Y)
    problem.objective["calm"] = 10 * problem.function.slope("b").max()
    term, steepest = (
        problem.solve().terms["calm"],
        problem.to_estimator().function_.slope("b").max(),
    )
    assert term == pytest.approx(10 * steepest, rel=1e-5)
    assert steepest < 0.8 * free.function_.slope("b").max()


@pytest.mark.parametrize("is_first", [True, False])
def test_a_true_curvature_costs_nothing(is_first):
    rows, _, noise = sample(4500, 1)
    y = 3 * np.sqrt(rows.a) + np.sin(2 * rows.b) + (rows.town == "west") * rows.a + 0.3 * noise

    def edit(problem, X, y):
        f, rules = problem.function, {}
        if not is_first:
            rules["rising"] = f.slope("a") >= 0
            rules["floor"] = problem.prediction(X[:1]) >= -9
        problem.constraints.update(rules, concave=f.curvature("a") <= 0)

    model, plain = (
        ChoquetGAMRegressor(edit=e, monotone={"a": 1}).fit(rows[:500], y[:500])
        for e in (edit, None)
    )
    ruled, free = (np.mean((m.predict(rows[500:]) - y[500:]) ** 2) for m in (model, plain))
    assert ruled < 1.02 * free
    assert model.function_.curvature("a") <= 0
    assert model.function_.slope("a") >= 0


def test_a_curvature_that_comes_late_in_a_problem_warns_and_is_still_sound():
    problem = ChoquetGAMRegressor(k=1).problem(X, Y)
    problem.constraints["cap"] = problem.function <= 5
    problem.constraints["concave"] = problem.function.curvature("a") <= 0
    with pytest.warns(cc.FitWarning, match="curvature of 'a' was taken after"):
        problem.solve()
    assert problem.to_estimator().function_ <= 5


def test_a_clash_is_named():
    def edit(problem, X, y):
        f = problem.function
        problem.constraints["cap"] = f.spread("b") <= 9
        problem.constraints["flat"] = f.slope("a") <= 0.1
        problem.constraints["step"] = f.at({"a": 2}) >= f.at({"a": 1}) + 0.5

    with pytest.raises(cc.InfeasibleError) as caught:
        ChoquetGAMRegressor(k=1, edit=edit).fit(X, Y)
    assert caught.value.conflict == ["flat", "step"]


def test_dates_flags_and_ordered_categories_are_given_as_they_are():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(100 * X.a, "D")
    grades = pd.cut(X.b, 4, labels=list("ABCD"))
    rows = pd.DataFrame({"day": days, "grade": grades, "flag": X.town == "west"})
    model = ChoquetGAMRegressor().fit(rows, Y)
    region = {"day": (pd.Timestamp("2024-06-01"), None), "grade": ["B", "C"], "flag": [True]}
    bound = model.function_.where(region).min()
    assert bound.input["day"] >= np.datetime64("2024-06-01")
    assert (bound.input["grade"] in "BC", bound.input["flag"]) == (True, 1)
    assert model.predict(pd.DataFrame([bound.input]))[0] == pytest.approx(bound, abs=0.05)


def test_each_class_has_a_function():
    def edit(problem, X, y):
        problem.constraints["cap"] = problem.function["west"] - problem.function["north"] <= 0.5

    rows = X[NUMBERS].assign(y=Y)
    model = ChoquetGAMClassifier(k=1, edit=edit).fit(rows, X.town)
    assert np.ptp(model.linear_predictor(rows)[:, 2]) <= np.ptp(
        [model.function_["west"].min(), model.function_["west"].max()]
    )
    assert (model.function_["west"] - model.function_["north"]).max() == pytest.approx(
        0.5, abs=1e-6
    )


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda f: f.slope("d"), "slope names 'd'"),
        (lambda f: f.at({"town": "east"}), "'town' has no level 'east'"),
        (lambda f: f.where({"town": ["east"]}), "'town' has no level 'east'"),
        (lambda f: f.slope("town"), "levels have no order"),
        (lambda f: f.where({"a": (3, 2)}), "region is empty.*'a'"),
        (lambda f: f.where({"town": []}), "region is empty.*'town'"),
        (lambda f: f.where({"a": (0, 1)}) + f.where({"a": (2, 3)}), "region is empty"),
        (lambda f: f.where({"a": [0, 1]}), r"tuple \(low, high\)"),
        (lambda f: f.at({"a": 1}).slope("a"), "which at has fixed"),
        (lambda f: f.slope("a").slope("c"), "has no derivative"),
        (lambda f: f.curvature("a") + f, "only to curvatures"),
        (lambda f: f.max(), "unbounded.*'b'"),
        (lambda f: f.spread("b"), "unbounded.*'b'"),
        (lambda f: f * f, "not convex"),
    ],
)
def test_bad_input_is_named_for_unknowns_and_numbers(rule, message):
    model = ChoquetGAMRegressor(k=1, extrapolate=["b"])
    for f in (model.problem(X[:50], Y[:50]).function, model.fit(X[:50], Y[:50]).function_):
        with pytest.raises(ValueError, match=message):
            rule(f)


def test_what_is_no_rule_says_how_to_write_it():
    problem = ChoquetGAMRegressor(k=1).problem(X, Y)
    slope = problem.function.slope("a")
    with pytest.raises(TypeError, match="Use <= or >="):
        _ = slope > 0
    with pytest.raises(TypeError, match="both bounds"):
        abs(slope)
    problem.constraints["steep"] = slope >= 0.05
    with pytest.raises(cc.InfeasibleError, match="flat beyond the data"):
        problem.solve()


def test_a_rule_that_is_not_convex_is_refused():
    problem = ChoquetGAMRegressor(k=1).problem(X, Y)
    with pytest.raises(cc.NotConvexError):
        _ = problem.function.slope("a") <= problem.function.spread("b")
    problem.constraints["large"] = problem.function.spread("b") >= 3
    with pytest.raises(cc.NotConvexError, match="'large'"):
        problem.solve()


class TestExpected:
    labels = np.random.default_rng(1).random(300) < expit(TRUTH - TRUTH.mean() - 1)
    is_west = (X.town == "west").to_numpy()

    @staticmethod
    def parity(problem, X, y):
        west, others = (problem.expected(X[(X.town == "west") == side]) for side in (True, False))
        problem.constraints["parity"] = cp.mean(west, axis=0) == cp.mean(others, axis=0)

    @pytest.mark.parametrize(
        "kind",
        [
            ChoquetGAMClassifier,
            partial(cc.ChoquisticClassifier, covariates=["town"], missing="learn"),
            partial(
                cc.ChoquisticClassifierCV, ks=[1], levels=[1], covariates=["town"], missing="learn"
            ),
        ],
        ids=["additive", "choquistic", "search"],
    )
    def test_parity_of_probabilities(self, kind, solver):
        model = kind(edit=self.parity, solver=solver).fit(X, self.labels)
        found = model.predict_proba(X)[:, 1]
        assert found[self.is_west].mean() == pytest.approx(found[~self.is_west].mean(), abs=1e-7)
        assert model.report_.is_local
        assert model.report_.violations["parity"] < 1e-7
        assert "optimum is local" in model.summary()

    def test_the_optimum_is_that_of_a_general_solver(self):
        rows = X[["a", "b"]].assign(west=self.is_west)
        design = np.column_stack([np.ones(300), rows.to_numpy(float)])

        def edit(problem, X, y):
            problem.constraints["cap"] = cp.mean(problem.expected(X[X.west])) <= 0.2

        parameters = {"k": 1, "alpha": 0, "scaling": None, "covariates": ["b", "west"]}
        model = cc.ChoquisticClassifier(edit=edit, **parameters).fit(rows, self.labels)
        other = minimize(
            lambda w: np.logaddexp(0, (1 - 2 * self.labels) * (design @ w)).sum(),
            np.zeros(4),
            constraints={
                "type": "ineq",
                "fun": lambda w: 0.2 - expit(design[self.is_west] @ w).mean(),
            },
            tol=1e-12,
        )
        assert_allclose(model.linear_predictor(rows), design @ other.x, atol=1e-3)

    @pytest.mark.parametrize("ordered", [False, True])
    def test_shares_of_several_classes(self, ordered):
        def edit(problem, X, y):
            problem.constraints["shares"] = cp.mean(problem.expected(X)[:, :2], axis=0) == [
                0.5,
                0.2,
            ]

        grades = np.digitize(Y + NOISE, np.quantile(Y, [0.3, 0.7]))
        model = ChoquetGAMClassifier(k=1, ordered=ordered, edit=edit).fit(X, grades)
        assert_allclose(model.predict_proba(X).mean(axis=0), [0.5, 0.2, 0.3], atol=1e-7)

    @pytest.mark.parametrize("loss", ["squared", "poisson", "gamma"])
    def test_balance_by_segment(self, loss):
        rows, y = X.assign(years=np.linspace(0.5, 2, 300)), np.exp(Y / 2)

        def edit(problem, X, y):
            problem.constraints["balance"] = [
                cp.sum(problem.expected(X[part])) == y[part].sum() for part in (X.a < 1, X.b > 3)
            ]

        found = (
            ChoquetGAMRegressor(loss=loss, exposure="years", edit=edit).fit(rows, y).predict(rows)
        )
        for part in (X.a < 1, X.b > 3):
            assert found[part].sum() == pytest.approx(y[part].sum(), rel=1e-8)

    def test_plain_cvxpy_gets_the_last_tangent(self):
        problem = ChoquetGAMClassifier(k=1, edit=self.parity).problem(X, self.labels)
        assert problem.to_cvxpy().solve(cp.CLARABEL) == pytest.approx(problem.solve().objective)

    def test_a_negative_mean_amount_is_an_error(self):
        def edit(problem, X, y):
            problem.constraints["negative"] = cp.mean(problem.expected(X)) <= -1

        with pytest.raises((cc.SolverFailedError, cc.InfeasibleError), match="expected"):
            ChoquetGAMRegressor(k=1, loss="gamma", edit=edit).fit(X[:60], np.exp(Y[:60] / 2))

    @pytest.mark.filterwarnings("ignore:There is no monotone signal")
    def test_an_impossible_rule_is_an_error(self):
        def edit(problem, X, y):
            problem.constraints["all"] = cp.mean(problem.expected(X)) >= 1.1

        with pytest.raises((cc.SolverFailedError, cc.InfeasibleError), match="expected"):
            cc.ChoquisticClassifier(edit=edit).fit(X[["a", "b"]], self.labels)

"""Whatever plain CVXPY solves, `solve` solves. The cases come from CVXPY's own lists."""

# ruff: noqa: TID251
import inspect
import warnings

import cvxpy as cp
import numpy as np
import pytest
import reference
from cvxpy.transforms import indicator, partial_optimize

import cvxchoquet as cc

X, Y, LABELS = reference.sample(40)
SQUARE = np.array([[2.0, 0.5], [0.5, 1.0]])
RAMP = np.array([0.1, 0.2, 0.3, 0.4])


def table(v):
    return cp.reshape(v, (2, 2), order="F")


def symmetric(v):
    return (table(v) + table(v).T) / 2 + np.eye(2)


# An atom takes the first of these that gives a convex or concave function of v.
ARGUMENTS = [
    lambda v: (v,),
    lambda v: (symmetric(v),),
    lambda v: (v, 2),
    lambda v: (symmetric(v), 1),
    lambda v: (v, RAMP),
    lambda v: (v[:2], SQUARE),
    lambda v: (SQUARE, table(v)),
    lambda v: (symmetric(v), SQUARE),
    lambda v: ([v, 2 * v],),
    lambda v: ([[table(v)], [SQUARE]],),
    lambda v: (v, (2, 2)),
    lambda v: (table(v), 0, 1),
    lambda v: (table(v), (1, 0)),
    lambda v: (table(v), [0], [1]),
    lambda v: (table(v), (2, 1), 1),
    lambda v: ("ij,jk", SQUARE, table(v)),
    lambda v: (v[:3],),
    lambda v: (v, (2, 4)),
    lambda v: (RAMP, v),
]
FUNCTIONS = {
    name: function
    for name, function in vars(cp.atoms).items()
    if callable(function) and not name.startswith("_") and getattr(cp, name, None) is function
}


def convex(expression):
    if expression.is_affine():
        return cp.sum_squares(expression)
    return cp.sum(expression) if expression.is_convex() else -cp.sum(expression)


def arguments_of(function):
    for arguments in ARGUMENTS:
        try:
            with warnings.catch_warnings(action="ignore"):
                result = function(*arguments(cp.Variable(4)))
                cp.Problem(cp.Minimize(convex(result))).get_problem_data("CLARABEL")
            if result.variables():
                return arguments
        except Exception:
            continue
    return None


ATOMS = {name: arguments for name in FUNCTIONS if (arguments := arguments_of(FUNCTIONS[name]))}


def inner_minimum(v):
    nearest = cp.Variable(4)
    inner = cp.Problem(cp.Minimize(cp.sum_squares(v - nearest) + cp.norm1(nearest)))
    return partial_optimize.partial_optimize(inner, [nearest], solver="CLARABEL")


def support(v):
    point = cp.Variable(4)
    return cp.suppfunc(point, [cp.norm(point) <= 1])(v)


def perspective(v):
    s = cp.Variable(nonneg=True)
    return cp.perspective(cp.sum_squares(v - 0.2), s) + s


TERMS = {
    **{
        name: lambda v, name=name: convex(FUNCTIONS[name](*ATOMS[name](v)))
        for name in sorted(ATOMS)
    },
    "perspective": perspective,
    "partial_optimize": inner_minimum,
    "suppfunc": support,
    "indicator": lambda v: indicator([v[0] >= v[1] + 0.1]),
    "exact power": lambda v: cp.sum(cp.power(v + 1, 1.7, approx=False)),
    "exact mean": lambda v: -cp.geo_mean(v + 1, approx=False),
    "complex": lambda v: cp.sum(cp.abs(v[:2] + 1j * v[2:])),
}
CONES = {
    "Zero": lambda v: cp.Zero(v[0] - v[1]),
    "NonNeg": lambda v: cp.NonNeg(v[0] - 0.5),
    "NonPos": lambda v: cp.NonPos(v[0] - 0.1),
    "Equality": lambda v: v[0] == 0.5,
    "Inequality": lambda v: v[0] <= 0.1,
    "SOC": lambda v: cp.SOC(v[3], v[:2]),
    "RSOC": lambda v: cp.constraints.RSOC(v[:1], v[2], v[3]),
    "PSD": lambda v: symmetric(v) >> np.diag([1.4, 0.5]),
    "ExpCone": lambda v: cp.ExpCone(v[0], cp.Constant(1), 1 + v[1] / 2),
    "PowCone3D": lambda v: cp.PowCone3D(v[2], v[3], v[0] + 0.1, 0.3),
    "PowCone3DApprox": lambda v: cp.constraints.PowCone3DApprox(v[2], v[3], v[0] + 0.1, 0.25),
    "PowConeND": lambda v: cp.PowConeND(v[1:], v[0] + 0.1, np.array([0.2, 0.3, 0.5])),
    "RelEntrConeQuad": lambda v: cp.RelEntrConeQuad(v[:1], v[1:2], cp.Constant([-0.05]), 3, 3),
    "OpRelEntrConeQuad": lambda v: cp.OpRelEntrConeQuad(
        symmetric(v), cp.Constant(SQUARE), cp.Constant(0.1 * np.eye(2)), 2, 2
    ),
}
ATTRIBUTES = {
    "bounds": [0.1, 0.2],
    "sparsity": ([0, 1], [0, 0]),
}
MODELS = {
    "fuzzy": lambda **kw: cc.FuzzyMeasureRegressor(**kw).problem(X, Y),
    "levels": lambda **kw: cc.ChoquetRegressor(levels=2, alpha=0.1, **kw).problem(X, Y),
    "classifier": lambda **kw: cc.ChoquisticClassifier(levels=2, **kw).problem(X, LABELS),
}
# CVXPY warns of its own deprecations and approximations.
pytestmark = [
    pytest.mark.filterwarnings("ignore:::cvxpy"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
    pytest.mark.filterwarnings("ignore:The problem includes", "ignore:One of the input matrices"),
    pytest.mark.filterwarnings(
        "ignore:Solution may be inaccurate", "ignore:.* a sparse CVXPY expression"
    ),
]


# As they are written above, these fall from an argument of 0, and not in proportion to it.
WITH_A_SCALE = {"entr", "inv_pos", "inv_prod", "kl_div", "log", "log1p", "log_det", "log_normcdf"}
WITH_A_SCALE |= {"loggamma", "rel_entr", "sqrt", "tr_inv", "lambda_min", "lambda_sum_smallest"}
WITH_A_SCALE |= {"indicator", "exact mean"}


def assert_solves_as_cvxpy(problem, solver="CLARABEL", as_bound=False):
    plain = problem.to_cvxpy()
    if as_bound:  # CVXPY fails on partial_optimize in a quadratic objective
        bound = cp.Variable()
        plain = cp.Problem(cp.Minimize(bound), [*plain.constraints, plain.objective.expr <= bound])
    try:
        plain.solve("HIGHS" if plain.is_mixed_integer() else "CLARABEL")
    except cp.SolverError:
        pytest.skip("this version of CVXPY cannot solve it either")
    assert plain.status in cp.settings.SOLUTION_PRESENT
    assert problem.solve(solver).objective == pytest.approx(
        plain.solution.opt_val, rel=1e-5, abs=1e-6
    )


def test_the_lists_are_covered():
    assert len(ATOMS) > 80
    constraints = {
        name
        for name, kind in vars(cp.constraints).items()
        if inspect.isclass(kind)
        and issubclass(kind, cp.Constraint)
        and not inspect.isabstract(kind)
    }
    assert constraints - CONES.keys() <= {"FiniteSet", "SvecPSD"}  # tested below; internal


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", TERMS)
def test_every_atom_as_a_penalty(name, model):
    def penalty(mu):
        return TERMS[name](mu.shapley()) + cp.sum_squares(mu.shapley())

    problem = MODELS[model](penalty=penalty)
    if model == "classifier" and name in WITH_A_SCALE:
        with pytest.raises(cc.NotConvexError, match="precision"):
            problem.solve()
    else:
        assert_solves_as_cvxpy(problem, as_bound=name == "partial_optimize")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", sorted(ATOMS))
def test_every_atom_in_a_constraint(name, model):
    bound = TERMS[name](cp.Variable(4, value=RAMP)).value
    problem = MODELS[model](constraints=[lambda mu: TERMS[name](mu.shapley()) <= bound + 1e-3])
    assert_solves_as_cvxpy(problem)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", [name for name in CONES if hasattr(cp.constraints, name)])
@pytest.mark.parametrize("solver", ["CLARABEL", "SCS"])
def test_every_cone(name, model, solver):
    assert_solves_as_cvxpy(
        MODELS[model](constraints=[lambda mu: CONES[name](mu.shapley())]), solver
    )


@pytest.mark.parametrize("model", ["fuzzy", "levels"])
@pytest.mark.parametrize("attribute", cp.Variable().attributes)
def test_every_attribute(attribute, model):
    free = cp.Variable((2, 2), **{attribute: ATTRIBUTES.get(attribute, True)})
    discrete = attribute in ("boolean", "integer")
    problem = MODELS[model](**({"loss": "absolute"} if discrete else {}))
    del problem.objective["ridge"]
    problem.objective["near"] = cp.sum(cp.abs(free - table(problem.capacity.shapley()) - 0.3))
    problem.objective["offset"] = cp.sum(cp.abs(problem.prediction(X[:2]) - free @ np.ones(2)))
    assert_solves_as_cvxpy(problem, "HIGHS" if discrete else "CLARABEL")


@pytest.mark.parametrize("attribute", cp.Variable().attributes)
def test_every_attribute_in_an_offset(attribute):
    free, mu = (
        cp.Variable((2, 2), **{attribute: ATTRIBUTES.get(attribute, True)}),
        cc.CapacityVariable(4, 2),
    )
    offset = X @ cp.vec(cp.real(free) if free.is_complex() else free, order="F")
    discrete = attribute in ("boolean", "integer")
    loss = cc.absolute_error if discrete else cc.squared_error
    terms = {"loss": loss(mu, X, Y, offset=offset), "size": 0.1 * cp.sum(cp.abs(free))}
    problem = cc.Problem(terms, {"monotone": cc.monotone(mu)}, cc.ridge(mu))
    assert_solves_as_cvxpy(problem, "HIGHS" if discrete else "CLARABEL")


def test_each_band_has_its_own_integers():
    model = cc.ChoquetRegressor(
        levels=2, k=1, alpha=0, scaling=None, loss="absolute", solver="HIGHS"
    )
    model.set_params(constraints=[lambda mu: cp.FiniteSet(mu.total, [0, 1, 2, 5])])
    model.fit(X, 5 * np.maximum(X[:, 0] - np.median(X), 0))
    assert [band.total for band in model.level_capacities_] == pytest.approx([0, 5])


def test_each_band_has_its_own_inner_minimum():
    def huber(mu):
        return cp.sum(cp.huber(mu.shapley(), 0.5))

    found = MODELS["levels"](penalty=lambda mu: inner_minimum(mu.shapley()) + huber(mu)).solve()
    assert found.objective == pytest.approx(
        MODELS["levels"](penalty=lambda mu: 2 * huber(mu)).solve().objective, rel=1e-6
    )


@pytest.mark.parametrize("solver", cp.installed_solvers())
def test_every_status(solver):
    mu = cc.CapacityVariable(3, 2)
    whole = [mu.total == cp.Variable(integer=True)] * (solver in ("HIGHS", "SCIPY"))
    rules = {"monotone": cc.monotone(mu), "whole": whole}
    assert cc.Problem(constraints=rules).bounds(mu.total, solver) == pytest.approx(
        (0, np.inf), abs=1e-8
    )
    with pytest.raises(cc.UnboundedError):
        cc.Problem({"greed": -mu.total}, rules).solve(solver)
    with pytest.raises(cc.InfeasibleError, match="'monotone', 'negative'"):
        cc.Problem({"greed": -mu.total}, rules | {"negative": mu[0] <= -1}).solve(solver)


def test_the_classifiers_violations_speak_of_the_normalized_capacity():
    problem = MODELS["classifier"](
        constraints={"share": lambda mu: cp.square(mu.shapley(0)) <= 0.01}
    )
    report = problem.solve()
    bands = problem.to_estimator().level_capacities_
    worst = max(0, *((band.shapley(0) / band.total) ** 2 - 0.01 for band in bands))
    assert report.violations["share"] == pytest.approx(worst, abs=1e-14)


def test_a_compilation_is_used_again_only_for_the_same_problem(monkeypatch):
    X, y, _ = reference.sample(50, d=3)
    compilations, compile_ = [], cp.Problem.get_problem_data

    def counted(*arguments, **options):
        compilations.append(1)
        return compile_(*arguments, **options)

    def fit(rows, criterion, share):
        rule = {"share": lambda mu: mu.shapley()[criterion] >= share}
        model = cc.FuzzyMeasureRegressor(constraints=rule, penalty=cc.lasso, penalty_weight=0.01)
        return model.fit(X[rows], y[rows])

    monkeypatch.setattr(cp.Problem, "get_problem_data", counted)
    first, count = fit(slice(30), 0, 0.8123), len(compilations)
    second = fit(slice(50), 0, 0.8123)
    assert len(compilations) == count > 0
    assert first.capacity_ != second.capacity_
    assert fit(slice(30), 0, 0.8123).report_.duals == first.report_.duals
    assert fit(slice(50), 1, 0.8123).capacity_.shapley(1) == pytest.approx(0.8123)
    assert fit(slice(50), 0, 0.9).capacity_.shapley(0) == pytest.approx(0.9)

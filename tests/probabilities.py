"""Random problems whose numbers differ in size within one matrix, each against plain CVXPY.

The package's answer may be better than that of `to_cvxpy()` on Clarabel, and never worse.
"""

import warnings
from functools import cache
from itertools import permutations, product
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
from compositions import KINDS, solver_for
from scipy.special import softmax
from sklearn import datasets
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB

import cvxchoquet as cc

CLASSES = 3
# Losses of the scores p and the targets y, by row or as a whole, with their cones.
OTHER_LOSSES = {
    "hinge": ("linear", lambda p, y: cp.pos(0.1 - cp.multiply(2 * y - 1, p - 0.5))),
    "band": ("linear", lambda p, y: cp.pos(cp.abs(p - y) - 0.05)),
    "logistic": ("conic", lambda p, y: cp.logistic(cp.multiply(1 - 2 * y, 4 * p - 2))),
    "poisson": ("conic", lambda p, y: cp.exp(p) - cp.multiply(y, p)),
    "likelihood": ("conic", lambda p, y: p - cp.multiply(y, cp.log(p + 1e-3))),
    "entropy": ("conic", lambda p, y: cp.kl_div(y, p)),
    "root": ("conic", lambda p, y: p - 2 * cp.multiply(np.sqrt(y), cp.sqrt(p))),
}
NORMS = {
    "norm1": ("linear", cp.norm1),
    "largest": ("linear", cp.norm_inf),
    "tail": ("linear", lambda r: cp.sum_largest(cp.abs(r), 4)),
    "squares": ("quadratic", cp.sum_squares),
    "norm2": ("conic", cp.norm2),
    "norm3": ("conic", lambda r: cp.pnorm(r, 3)),
}
CONES = {name: kind.cone for name, kind in KINDS.items()}
CONES |= {name: cone for name, (cone, _) in (OTHER_LOSSES | NORMS).items()}
CONES |= {"ranking": "linear", "softmax": "conic"}


class UnsolvedError(Exception):
    """Plain CVXPY has no answer to compare with."""


@cache
def bayes_scores(name):
    """Out of fold, from five sources that each see some of the features."""
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    X, y = (X[y >= 7], y[y >= 7] - 7) if name == "digits" else (X, y)
    views = np.random.default_rng(0).random((5, X.shape[1])) < 0.5
    views[np.arange(5), np.arange(5) % X.shape[1] - 2] = True
    scores = [cross_val_predict(GaussianNB(), X[:, v], y, method="predict_proba") for v in views]
    return np.dstack(scores), y


def scores(rng, source, n, d):
    """Rows by classes by criteria, and each row's class."""
    labels = rng.permutation(n) % CLASSES
    truth = np.eye(CLASSES)[labels][:, :, None]
    noisy = rng.normal(size=(n, CLASSES, d))
    if source == "softmax":
        return softmax((noisy + 1.5 * truth) * rng.choice([1, 3, 20, 100, 300], d), axis=1), labels
    if source == "memberships":
        distances = (noisy + 2 * (1 - truth)) / rng.choice([1, 0.3, 0.1], d)
        return np.exp(-(distances**2) / 2), labels
    if source == "stray":
        values = rng.random(noisy.shape) * (0.5 + 0.5 * truth)
        tiny = 10 ** -rng.uniform(8, rng.choice([20, 300]), noisy.shape) * (noisy > -0.5)
        return np.where(rng.random(noisy.shape) < rng.choice([0.2, 0.6]), values, tiny), labels
    if source == "ordinary":
        return rng.random(noisy.shape) * (0.5 + 0.5 * truth), labels
    found, labels = bayes_scores(source)
    rows = rng.choice(len(labels), n, replace=False)
    return found[rows][:, :, rng.permutation(5)[:d]], labels[rows]


def draw(seed):
    rng = np.random.default_rng([seed, 3])

    def pick(*options):
        return options[rng.integers(len(options))]

    case = SimpleNamespace(d=pick(2, 3, 4, 5), k=pick(1, 2, 2, None), n=pick(5, 15, 40))
    bayes = pick("digits", "wine", "iris")
    case.source = pick(*["softmax", "memberships"] * 2, bayes, bayes, "stray", "ordinary")
    case.scores, case.labels = scores(rng, case.source, case.n, case.d)
    if rng.random() < 0.1:  # a source twice, or all of them clipped
        case.scores[:, :, -1] = case.scores[:, :, 0]
    case.scores = np.maximum(case.scores, pick(*[0] * 7, 1e-15))
    case.X = X = case.scores.reshape(-1, case.d)
    planted = 0.5 * X[:, :2].min(axis=1) + 0.5 * X[:, -1]
    targets = {
        "truth": np.eye(CLASSES)[case.labels].ravel(),
        "noisy": np.abs(planted + 0.05 * rng.normal(size=len(X))),
        "relative": planted * rng.lognormal(0, 0.3, len(X)),
        "exact": planted,
    }
    case.target = pick("truth", "truth", "noisy", "relative", "exact")
    case.y = targets[case.target]
    case.weighting = pick(None, None, None, "even", "kernel")
    kernel = np.exp(-((np.linspace(0, pick(3, 10, 25), len(X))) ** 2))
    weights = {"even": rng.uniform(0.5, 2, len(X)), "kernel": rng.permutation(kernel)}
    case.weights = weights.get(case.weighting, np.ones(len(X)))
    case.form = pick(
        *["term"] * 5, *["estimator"] * 3, "bound", "maximum", "integers", "tiebreak", "ranges"
    )
    names = [name for name in CONES if case.form != "integers" or CONES[name] == "linear"]
    if case.form == "estimator":
        names = [*(name for name, kind in KINDS.items() if kind.own), "logistic"]
    if case.form in ("tiebreak", "ranges"):
        names = [name for name in CONES if CONES[name] == "linear"]
    case.loss = pick(*names, *["ranking", "softmax"] * (names == list(CONES)))
    case.by_hand = case.form != "estimator" and pick(False, True, True)
    case.normalized = case.form in ("tiebreak", "ranges") or pick(False, True)
    case.has_offset = not case.normalized and pick(False, True)
    case.penalty = pick(None, None, "lasso", "ridge", "group")
    case.strength = pick(*[0.05] * 5, 10 ** -rng.uniform(4, 40))
    case.limit = pick(None, None, None, 10 ** pick(6, 10, 15, 19, 20, 30, 300.0))
    case.limit = 10.0 ** pick(9, 18, 30) if case.source == "ordinary" else case.limit
    if case.form in ("integers", "tiebreak", "ranges"):
        case.penalty = pick(None, "lasso")
    case.solver = solver_for(case, CONES[case.loss], pick)
    return case


def plain(problem):
    """The optimum that CVXPY finds with Clarabel's default settings."""
    # It stalls on most huge bounds, so these are only checked afterwards.
    near = [
        c for c in problem.constraints if all(np.max(abs(k.value)) < 1e6 for k in c.constants())
    ]
    whole, problem = problem, cp.Problem(problem.objective, near)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            problem.solve("CLARABEL")
        except cp.SolverError as error:
            raise UnsolvedError from error
        is_feasible = problem.status == cp.OPTIMAL and all(
            np.max(constraint.violation()) < 1e-6 for constraint in whole.constraints
        )
    if not (is_feasible and np.isfinite(problem.value)):
        raise UnsolvedError
    return problem.value


def penalty_of(case, mu):
    terms = {"lasso": lambda mu: cp.norm1(mu.moebius()), "ridge": cc.ridge, "group": cc.group_lasso}
    if case.penalty == "group" and case.k == 1:
        return case.strength * cp.norm2(mu.moebius())
    return case.strength * terms[case.penalty](mu) if case.penalty else cp.Constant(0)


def limits_of(case, mu):
    """Bounds that are far from binding."""
    return [mu.moebius() <= case.limit, mu.moebius() >= -case.limit] if case.limit else []


def loss_of(case, mu, offset, rows=slice(None)):
    if case.loss in ("ranking", "softmax"):
        table, labels, weights = case.scores[rows], case.labels[rows], case.weights[: case.n][rows]
        each = np.arange(len(labels))
        if case.loss == "softmax":
            fused = mu.integral(table)
            return weights @ (cp.log_sum_exp(fused, axis=1) - fused[each, labels])
        better, worse = table[each, labels], table[each, (labels + 1) % CLASSES]
        return cc.ranking_loss(mu, better, worse, sample_weight=weights)
    X, y, weights = case.X[rows], case.y[rows], case.weights[rows]
    scores = mu.integral(X) + offset
    if case.loss in NORMS:
        return NORMS[case.loss][1](cp.multiply(weights, y - scores))
    if case.loss in OTHER_LOSSES:
        return weights @ OTHER_LOSSES[case.loss][1](scores, y)
    kind = KINDS[case.loss]
    if case.by_hand or not kind.own or case.loss == "fourth":
        return weights @ kind.rows(y - scores, 1)
    named = {"squared": cc.squared_error, "absolute": cc.absolute_error}
    return (named.get(case.loss) or kind.own(1))(mu, X, y, offset=offset, sample_weight=weights)


def estimator_problem(case):
    shared = {"k": case.k, "penalty": lambda mu: penalty_of(case, mu)}
    rules = [lambda mu: limits_of(case, mu)]
    if case.loss == "logistic":
        model = cc.ChoquisticClassifier(scaling=None, directions=1, constraints=rules, **shared)
        labels = np.eye(CLASSES)[case.labels].ravel()
        return model.problem(case.X, labels, case.weights)
    shared |= {"alpha": 0, "loss": KINDS[case.loss].own(1)}
    if case.normalized:
        model = cc.FuzzyMeasureRegressor(constraints=rules, **shared)
    else:
        model = cc.ChoquetRegressor(scaling=None, constraints=[cc.monotone, *rules], **shared)
    return model.problem(case.X, case.y, case.weights)


def declare(case):
    """The problem, with its loss as the term "loss", and its capacity."""
    mu = cc.CapacityVariable(case.d, case.k)
    offset = cp.Variable() if case.has_offset else cp.Constant(0)
    rules = {"monotone": cc.monotone(mu), "limits": limits_of(case, mu)}
    if case.normalized:
        rules["total"] = mu.total == 1
    elif case.loss in ("softmax", "logistic", "poisson", "likelihood"):  # or there is no minimum
        rules["total"] = [mu.total <= 20, cp.abs(offset) <= 20]
    loss = loss_of(case, mu, offset)
    if case.form == "maximum":
        loss = cp.maximum(*(loss_of(case, mu, offset, np.s_[i::2]) for i in range(2)))
    return cc.Problem({"loss": loss, "penalty": penalty_of(case, mu)}, rules), mu


def excess(found, expected):
    return (found - expected) / max(abs(expected), 0.01)


def measure(case):
    """The gap, and how far the answer is above that of plain CVXPY."""
    problem, mu = (estimator_problem(case), None) if case.form == "estimator" else declare(case)
    if case.form == "integers":
        return measure_integers(case, problem, mu)
    expected = plain(problem.to_cvxpy())
    if case.form in ("bound", "ranges"):  # all capacities that fit nearly as well as the best
        loss = problem.objective.pop("loss")
        problem.constraints["fit"] = loss <= loss.value + 0.1 * abs(loss.value) + 0.05
        problem.objective["ridge"] = cc.ridge(mu)
        expected = plain(problem.to_cvxpy())
    if case.form == "ranges":
        return measure_ranges(case, problem, mu)
    if case.form == "tiebreak":
        return measure_tiebreak(case, problem, mu, expected)
    report = problem.solve(case.solver)
    return {"gap": report.gap, "objective": excess(report.objective, expected)}


def measure_integers(case, problem, mu):
    """The oracle tries each choice of the criterion to drop."""
    optima = []
    for dropped in range(case.d):
        problem.constraints["few"] = [mu.shapley(dropped) <= 0, mu.shapley() <= 5]
        optima.append(plain(problem.to_cvxpy()))
    used = cp.Variable(case.d, boolean=True)
    problem.constraints["few"] = [mu.shapley() <= 5 * used, cp.sum(used) <= case.d - 1]
    report = problem.solve(case.solver)
    return {"gap": report.gap, "objective": excess(report.objective, min(optima))}


def measure_tiebreak(case, problem, mu, expected):
    """No optimum that plain CVXPY finds, even to a vertex's accuracy, has a smaller ridge."""
    whole = problem.to_cvxpy()
    problem.tiebreak = cc.ridge(mu)
    report = problem.solve(case.solver)
    errors = {"gap": report.gap, "objective": excess(report.objective, expected)}
    ridge, scores = problem.tiebreak.value, mu.integral(case.X).value
    plain(cp.Problem(cp.Minimize(whole.objective.expr + 1e-3 * cc.ridge(mu)), whole.constraints))
    is_same = np.allclose(mu.integral(case.X).value, scores, rtol=1e-7, atol=0)
    if whole.objective.value <= 0 or (is_same and not case.penalty):
        errors["tie-break"] = ridge - problem.tiebreak.value
    return errors


def measure_ranges(case, problem, mu):
    constraints, alternatives = problem.to_cvxpy().constraints, mu.integral(case.X[:3])

    def least(expression):
        return plain(cp.Problem(cp.Minimize(expression), constraints))

    expected = [s * least(s * mu.shapley(i)) for s, i in product((1, -1), range(case.d))]
    leads = {(a, b): least(alternatives[a] - alternatives[b]) for a, b in permutations(range(3), 2)}
    found = np.ravel(problem.bounds(mu.shapley(), case.solver))
    necessary = problem.preferences(alternatives, case.solver).necessary
    missed = [abs(lead) for pair, lead in leads.items() if necessary[pair] != (lead >= 0)]
    return {"range": max([np.abs(found - expected).max(), *missed])}

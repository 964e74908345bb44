"""Random compositions in odd units, each against the same problem at unit scale in plain CVXPY."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
from reference import Textbook

import cvxchoquet as cc

OUTLIER, HEAVY = 1e7, 1e10


class Expectile(cc.Loss):
    def expression(self, prediction, y):
        return 0.8 * cp.square(cp.pos(y - prediction)) + 0.2 * cp.square(cp.neg(y - prediction))

    def derivatives(self, prediction, y):
        weight = np.where(y > prediction, 0.8, 0.2)
        return 2 * weight * (prediction - y), 2 * weight


@dataclass
class Kind:
    """`rows` takes the residuals and their unit. `own` gives the package's loss for a unit.

    `slope` is that of a far outlier, if the loss grows linearly.
    """

    degree: float
    rows: Callable
    cone: str
    slope: float | None = None
    own: Callable | None = None


def huber(r, unit):
    return cp.huber(r, 0.05 * unit)


def pinball(r, _):
    return cp.maximum(0.7 * r, -0.3 * r)


KINDS = {
    "squared": Kind(2, lambda r, _: cp.square(r), "quadratic", own=lambda _: "squared"),
    "absolute": Kind(1, lambda r, _: cp.abs(r), "linear", 1, lambda _: "absolute"),
    "quantile": Kind(1, pinball, "linear", 0.7, lambda _: cc.QuantileLoss(0.7)),
    "huber": Kind(2, huber, "quadratic", 0.1, lambda unit: cc.HuberLoss(0.05 * unit)),
    "expectile": Kind(
        2, lambda r, _: Expectile().expression(-r, 0), "quadratic", own=lambda _: Expectile()
    ),
    "fourth": Kind(4, lambda r, _: (10 * r) ** 4, "conic", own=lambda _: lambda r: (10 * r) ** 4),
    "power": Kind(1.5, lambda r, _: cp.abs(r) ** 1.5, "conic"),
    "softplus": Kind(0, lambda r, u: cp.logistic(8 * r / u) + cp.logistic(-8 * r / u), "conic"),
}
SOLVERS = {
    "linear": ("CLARABEL", "CLARABEL", "OSQP", "HIGHS", "SCS"),
    "quadratic": ("CLARABEL", "CLARABEL", "OSQP", "OSQP", "HIGHS", "SCS"),
    "conic": ("CLARABEL", "CLARABEL", "SCS"),
}


def draw(seed):
    rng = np.random.default_rng([seed, 1])

    def pick(*options):
        return options[rng.integers(len(options))]

    case = SimpleNamespace(d=pick(2, 3, 4, 5), k=pick(1, 2, 2, None), n=pick(12, 40, 120))
    case.form = pick(
        "term", "term", "estimator", "estimator", "bound", "maximum", "two", "integers"
    )
    names = [name for name, kind in KINDS.items() if case.form != "estimator" or kind.own]
    case.loss = pick("absolute", "quantile") if case.form == "integers" else pick(*names)
    kind = KINDS[case.loss]
    case.by_hand = case.form != "estimator" and (
        not kind.own or case.loss == "fourth" or pick(0, 1)
    )
    case.normalized = pick(False, True)
    case.levels = pick(1, 2, 3) if case.form == "estimator" and not case.normalized else 1
    case.unit, case.other_unit = (10 ** pick(0, -6, 6, rng.uniform(-6, 6)) for _ in range(2))
    case.is_coupled = case.form == "two" and pick(False, True)
    if case.is_coupled:  # the terms are up to 1e12 apart
        case.other_unit = case.unit * 10 ** (rng.uniform(-12, 12) / max(kind.degree, 2))
    case.X = rng.random((case.n, case.d))
    case.X[0] = np.linspace(0.2, 0.8, case.d)
    case.y = 0.5 * case.X[:, :2].min(axis=1) + 0.5 * case.X[:, -1] + 0.05 * rng.normal(size=case.n)
    case.weights = pick(np.ones(case.n), rng.uniform(0.5, 2, case.n))
    case.penalty = pick(None, None, "lasso", "ridge", "group")
    case.extreme = None
    if case.form in ("term", "estimator", "integers") and kind.cone != "conic":
        case.extreme = pick(None, "heavy", "outlier")
    if case.form in ("bound", "maximum") and kind.cone != "conic" and not case.normalized:
        case.extreme = pick(None, "heavy")
    if case.extreme == "outlier" and not (kind.slope or case.normalized):
        follow_the_outlier(case)
    if case.form == "integers":
        case.penalty = pick(None, "lasso")
    case.solver = solver_for(case, kind.cone, pick)
    return case


def solver_for(case, cone, pick):
    """One that takes the cone of the loss, and those that the form and the penalty add."""
    if case.form == "integers":
        return "HIGHS"
    if case.penalty == "group" or (case.form in ("bound", "maximum") and cone != "linear"):
        cone = "conic"
    elif cone == "linear" and (case.penalty == "ridge" or case.form == "bound"):
        cone = "quadratic"
    return pick(*SOLVERS[cone])


def follow_the_outlier(case):
    """Where the fit goes after the outlier, unit scale is the outlier's."""
    case.y[0] += OUTLIER
    case.y, case.unit, case.extreme = case.y * 1e-7, case.unit * 1e7, None


def penalty_of(case, masses, ridge, size=1.0):
    """In the units of the unscaled loss, for masses of this size."""
    pairs = masses[case.d :] if case.k != 1 else masses
    terms = {
        "lasso": lambda: cp.norm1(pairs) / size,
        "group": lambda: cp.norm2(pairs) / size,
        "ridge": lambda: ridge / size**2,
    }
    return 0.01 * terms[case.penalty]() if case.penalty else cp.Constant(0)


def priority(case, residual):
    """What ranks the fits of the extreme row."""
    if case.extreme == "outlier":
        return residual
    return pinball(residual, 1) if case.loss == "quantile" else cp.abs(residual)


def oracle(case, edges, chosen=None):
    """The optimum without the extreme row, that row's residual, and a bound on the loss.

    An outlier under a linear loss is a slope. Any other extreme row is fitted first.
    """
    kind = KINDS[case.loss]
    books = [Textbook(case.d, case.k) for _ in edges[1:]]
    bands = zip(books, edges, edges[1:], strict=False)
    output = sum(book.integral(np.clip(case.X, low, high)) for book, low, high in bands)
    residuals = case.y - output - (0 if case.normalized else cp.Variable())
    rules = [book.monotone for book in books] + [books[0].total == 1] * case.normalized
    if chosen is not None:
        rules += [books[0].shapley(i) <= 2 * used for i, used in enumerate(chosen)]
    losses = cp.multiply(case.weights, kind.rows(residuals, 1))
    penalty = sum(penalty_of(case, book.masses, book.ridge) for book in books) / len(books)

    def least(objective):
        problem = cp.Problem(cp.Minimize(objective), rules)
        try:
            problem.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
        except cp.SolverError:
            problem.solve("CLARABEL")
        return problem.value

    if case.form in ("bound", "maximum") and case.extreme:  # the intercept can fit that row
        room = cp.Variable() if kind.degree == 2 else cp.Constant(0.0)  # in which it costs little
        rules.append(residuals[0] == room / np.sqrt(HEAVY))
        own = cp.square(room) if case.loss == "huber" else kind.rows(room, 1)
        losses = cp.hstack([case.weights[0] * cp.reshape(own, (1,), order="F"), losses[1:]])
    if case.form == "bound":
        bound = least(cp.sum(losses)) + 0.3 * np.sum(
            kind.rows(cp.Constant(0.05), 1).value
        ) * case.n * (0.1 if case.loss == "softplus" else 1)
        rules.append(cp.sum(losses) <= bound)
        return least(books[0].ridge + penalty), bound
    if case.form == "maximum":
        return least(cp.maximum(cp.sum(losses[::2]), cp.sum(losses[1::2])) + penalty), None
    if case.extreme == "outlier" and kind.slope:
        return least(
            cp.sum(losses[1:]) + case.weights[0] * kind.slope * residuals[0] + penalty
        ), None
    if case.extreme:
        first = least(priority(case, residuals[0]))
        rules.append(residuals[0] == residuals[0].value)
        return least(cp.sum(losses[1:]) + penalty), first
    return least(cp.sum(losses) + penalty), None


def data(case, unit):
    y, weights = case.y.copy(), case.weights.copy()
    y[0] += OUTLIER * (case.extreme == "outlier")
    weights[0] *= HEAVY if case.extreme == "heavy" else 1
    return case.X * (unit if case.normalized else 1), y * unit, weights


def declare(case, unit, bound):
    """Named terms and constraints; and at unit scale, the total and a function for the result."""
    kind, (X, y, weights) = KINDS[case.loss], data(case, unit)
    mu, size = cc.CapacityVariable(case.d, case.k), 1.0 if case.normalized else unit
    b, scale = cp.Constant(0) if case.normalized else cp.Variable(), unit**kind.degree

    def loss(rows=slice(None)):
        residuals = y[rows] - mu.integral(X[rows]) - b
        if case.by_hand and case.loss == "squared":
            return cp.sum_squares(cp.multiply(np.sqrt(weights[rows]), residuals))
        if case.by_hand:
            return weights[rows] @ kind.rows(residuals, unit)
        named = {"squared": cc.squared_error, "absolute": cc.absolute_error}
        term = named.get(case.loss) or kind.own(unit)
        return term(mu, X[rows], y[rows], offset=b, sample_weight=weights[rows])

    penalty = penalty_of(case, mu.moebius(), cc.ridge(mu), size)
    rules = {"monotone": cc.monotone(mu)} | ({"total": mu.total == 1} if case.normalized else {})
    if case.form == "integers":
        used = cp.Variable(case.d, boolean=True)
        rules |= {"used": mu.shapley() <= 2 * size * used, "few": cp.sum(used) <= case.d - 1}
    if case.form == "bound":
        rules["fit"] = loss() <= bound * scale
        terms = {"ridge": cc.ridge(mu), "penalty": size**2 * penalty}
        return terms, rules, mu.total / size, lambda: (sum(terms.values()).value / size**2, None)
    fit = cp.maximum(loss(np.s_[::2]), loss(np.s_[1::2])) if case.form == "maximum" else loss()
    terms = {"loss": fit, "penalty": scale * penalty}
    return (
        terms,
        rules,
        mu.total / size,
        lambda: outcome(case, (mu.integral(X) + b).value / unit, penalty.value),
    )


def outcome(case, predictions, penalty):
    """What `oracle` gives, from the package's predictions."""
    kind, residuals = KINDS[case.loss], case.y - predictions
    losses = case.weights * kind.rows(cp.Constant(residuals), 1).value
    if case.form == "maximum":
        if case.extreme:  # under a linear loss, the heavy row has only its rounding
            losses[0] *= HEAVY * (kind.degree == 2)
        return max(losses[::2].sum(), losses[1::2].sum()) + penalty, None
    if case.extreme == "outlier" and kind.slope:
        return losses[1:].sum() + case.weights[0] * kind.slope * residuals[0] + penalty, None
    if case.extreme:
        return losses[1:].sum() + penalty, priority(case, cp.Constant(residuals[0])).value
    return losses.sum() + penalty, None


def fit_estimator(case):
    kind, unit, (X, y, weights) = KINDS[case.loss], case.unit, data(case, case.unit)
    size = 1.0 if case.normalized else unit
    shared = {
        "k": case.k,
        "alpha": 0,
        "loss": kind.own(unit),
        "solver": case.solver,
        "penalty": lambda mu: penalty_of(case, mu.moebius(), cc.ridge(mu), size),
        "penalty_weight": unit**kind.degree,
    }
    if case.normalized:
        model = cc.FuzzyMeasureRegressor(**shared)
    else:
        model = cc.ChoquetRegressor(
            levels=case.levels, scaling=None, constraints=[cc.monotone], **shared
        )
    model.fit(X, y, weights)
    penalty = model.report_.terms["penalty"] / unit**kind.degree
    edges = getattr(model, "level_edges_", [-np.inf, np.inf])
    return model.report_, outcome(case, model.predict(X) / unit, penalty), edges


def solve(case):
    """The report, and for each capacity what was found and what was expected."""
    whole = [-np.inf, np.inf]
    if case.form == "estimator":
        report, found, edges = fit_estimator(case)
        return report, [(found, oracle(case, edges))]
    if case.form == "integers":
        choices = [c for c in product((0, 1), repeat=case.d) if sum(c) == case.d - 1]
        optima = [oracle(case, whole, chosen) for chosen in choices]
        expected = min(optima, key=lambda pair: (round(pair[1] or 0, 7), pair[0]))
    else:
        expected = oracle(case, whole)
    units = [case.unit, case.other_unit][: 1 + (case.form == "two")]
    halves = [declare(case, unit, expected[1]) for unit in units]
    terms, rules = (
        {f"{name} {i}": part for i, half in enumerate(halves) for name, part in half[j].items()}
        for j in range(2)
    )
    if case.is_coupled:  # by a rule that does not bind
        rules["coupling"] = sum(half[2] for half in halves) <= 100
    report = cc.Problem(terms, rules).solve(case.solver)
    return report, [(read(), expected) for *_, read in halves]


def measure(case):
    """The worst errors, with that of the objective as a share of the optimum."""
    report, pairs = solve(case)
    if pairs[0][1][0] == -np.inf:  # the outlier's slope outweighs the other rows
        follow_the_outlier(case)
        report, pairs = solve(case)
    return {
        "gap": report.gap,
        "objective": max(
            abs(found[0] - best[0]) / max(abs(best[0]), 0.01) for found, best in pairs
        ),
        "extreme row": max(
            (abs(found[1] - best[1]) for found, best in pairs if found[1] is not None), default=0
        ),
    }

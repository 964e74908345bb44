"""Random problems that are large enough for working sets or for the route near the kink.

Each is solved with and without shortcuts. For a long run: python tests/route_sweep.py 1000
"""

import io
import sys
import warnings
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout

import cvxpy as cp
import numpy as np
from joblib import Parallel, delayed

import cvxchoquet as cc

RULES = {
    "none": lambda mu, X: [],
    "importance": lambda mu, X: [mu.shapley(2) >= 0.3 * mu.total],
    "importances": lambda mu, X: [mu.shapley() <= 1.2 * mu.total / len(mu.criteria)],
    "interaction": lambda mu, X: [mu.interaction(1, 2) <= -0.2 * mu.total, mu.moebius(0, 1) == 0],
    "orness": lambda mu, X: [mu.orness() >= 0.505 * mu.total],
    "cone": lambda mu, X: [cp.norm2(mu.shapley()[:3]) <= 0.6 * mu.total],
    "rows": lambda mu, X: [mu.integral(mu.scale(X[0])) >= mu.integral(mu.scale(X[1]))],
    "clash": lambda mu, X: [mu.shapley(0) >= 0.7, mu.shapley(1) >= 0.7, mu.total <= 1],
}
PENALTIES = [None, None, cc.lasso, lambda mu: cp.norm1(cp.diff(mu.shapley()))]


def draw(seed):
    """An odd seed has many criteria, and an even one many rows."""
    rng = np.random.default_rng([seed, 2])

    def pick(*options):
        return options[rng.integers(len(options))]

    is_wide = seed % 2
    n, d = (pick(25, 150, 300), pick(30, 32)) if is_wide else (pick(2400, 3000), pick(3, 4, 5))
    X = rng.random((n, d))
    X = pick(X, X, np.round(3 * X) / 3, np.c_[X[:, :-1], X[:, 0]], np.c_[X[:, :-1], np.ones(n)])
    y = 0.5 * X[:, :2].min(axis=1) + 0.3 * X[:, 1:3].max(axis=1) + 0.2 * X[:, -2]
    noise = pick(0.05, 0.05, 0.3) * rng.standard_t(pick(2, 30), n)
    y = y + noise * pick(1, 1, 1, rng.random(n) < 0.3, 0)
    rule, unit = RULES[pick(*RULES, "none")], pick(1, 1, 1e-5, 1e5)
    options = {"penalty": pick(*PENALTIES), "solver": pick("CLARABEL", "CLARABEL", "OSQP")}
    options |= {"solver": "CLARABEL"} if rule is RULES["cone"] else {}
    weights = pick(None, rng.uniform(0.2, 3, n), np.where(np.arange(n) == 3, 1e4, 1))
    kind = pick("measure", "regressor", "classifier" if is_wide else "regressor")
    constraints, degree = [lambda mu: rule(mu, X)], 2 if is_wide else 1
    if kind == "classifier":
        model = cc.ChoquisticClassifier(directions=1, alpha=pick(0.1, 1), constraints=constraints)
        return model.set_params(**options), X, y + 0.1 * rng.normal(size=n) > np.median(y), weights
    options["loss"] = "squared" if is_wide else pick("absolute", cc.QuantileLoss(pick(0.3, 0.95)))
    options["k"] = 2 if is_wide else pick(1, 2, None)
    if seed % 6 == 4:  # with slopes of 1, like the others, and narrow or not
        options["loss"] = cc.HuberLoss(unit * pick(1e-7, 1e-4, 1e-3))
        weights = (np.ones(n) if weights is None else weights) / (2 * options["loss"].delta)
    if kind == "measure":
        X, y, size = X * unit, y * unit, unit**degree
        model = cc.FuzzyMeasureRegressor(alpha=pick(0, 0.1 * size), penalty_weight=0.1 * size)
        return model.set_params(constraints=constraints, **options), X, y, weights
    unit = 1 if rule is RULES["clash"] else unit
    model = cc.ChoquetRegressor(
        alpha=pick(0, unit ** (degree - 2)), penalty_weight=unit ** (degree - 1)
    )
    if pick(False, True):
        X = np.c_[X, rng.normal(size=n)]
        model.set_params(covariates=[d])
    return (
        model.set_params(constraints=[cc.monotone, *constraints], **options),
        X,
        y * unit,
        weights,
    )


def fit(model, X, y, weights):
    """The model or the error, the warnings, and the log."""
    log = io.StringIO()
    with warnings.catch_warnings(record=True) as caught, redirect_stdout(log), redirect_stderr(log):
        warnings.simplefilter("always")
        try:
            found = model.set_params(verbose=True).fit(X, y, weights)
        except (cc.InfeasibleError, cc.SolverFailedError) as error:
            found = error
    return found, [str(warning.message) for warning in caught], log.getvalue()


def check(seed):
    """The route that gave the answer, and the outcome."""
    fast, notes, log = fit(*draw(seed))
    model, X, y, weights = draw(seed)
    plain = model.set_params(solver="CLARABEL", solver_options={"shortcuts": False})
    slow, other_notes, _ = fit(plain, X, y, weights)
    marks = ("solving", "step ", "atoms, gap")
    last = [line for line in log.splitlines() if any(mark in line for mark in marks)][-1:]
    route = "working set" if "atoms" in str(last) else "kink" if "rows" in str(last) else "other"
    if isinstance(fast, cc.SolverFailedError) or isinstance(slow, cc.SolverFailedError):
        return route, "refused" if isinstance(fast, Exception) else "refused without shortcuts"
    if isinstance(fast, Exception) or isinstance(slow, Exception):
        is_same = getattr(fast, "conflict", 0) == getattr(slow, "conflict", 1)
        return route, "infeasible" if is_same else "WRONG: conflict"
    spread = np.std(y) ** (1 + seed % 2) * len(y)
    best = slow.report_.objective
    if abs(fast.report_.objective - best) > 2e-6 * max(abs(best), 1e-2 * spread):
        return route, "WRONG: objective"
    if any("several optima" in note for note in [*notes, *other_notes]):
        return route, "right, with a tie left" + " without shortcuts" * (notes == [])
    ours, theirs = (fit.capacity_.moebius() for fit in (fast, slow))
    is_same = np.abs(ours - theirs).max() <= 2e-3 * max(np.abs(theirs).max(), 1e-2 * np.std(y))
    return route, "right" if is_same else "WRONG: capacity"


def main(count, first=0):
    seeds = range(first, first + count)
    results = Parallel(n_jobs=-1)(delayed(check)(seed) for seed in seeds)
    for kind, times in sorted(Counter(results).items()):
        found = [seed for seed, result in zip(seeds, results, strict=True) if result == kind]
        print(f"{times:5d}  {kind[0]:<13}{kind[1]}  (first seeds: {found[:8]})")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

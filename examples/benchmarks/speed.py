"""Time whole fits, verification included.

python examples/benchmarks/speed.py [baseline] [losses] [million] [quantile] [sizes] [peer]
"""

import argparse
import time
import tracemalloc
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import cvxpy as cp
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from workloads import (
    make_data,
    make_grades,
    textbook_choquistic,
    textbook_fuzzy_measure,
)

import cvxchoquet as cc


class Expectile(cc.Loss):
    """A loss as a user would write it."""

    def expression(self, prediction, y):
        return 0.9 * cp.square(cp.pos(y - prediction)) + 0.1 * cp.square(cp.neg(y - prediction))

    def derivatives(self, prediction, y):
        weight = np.where(y > prediction, 0.9, 0.1)
        return 2 * weight * (prediction - y), 2 * weight


class ExpressionOnly(cc.Loss):
    """Another loss, without its derivatives."""

    def __init__(self, loss):
        self.loss = loss

    def expression(self, prediction, y):
        return self.loss.expression(prediction, y)


def race(*functions, budget=3.0):
    """Each function's median time and last result. They take turns until the budget is spent."""
    times, deadline = [], time.perf_counter() + budget
    while not times or time.perf_counter() < deadline:
        results, row = [], []
        for function in functions:
            start = time.perf_counter()
            results.append(function())
            row.append(time.perf_counter() - start)
        times.append(row)
    return list(zip(np.median(times, axis=0), results, strict=True))


def fitting(model, X, y):
    return lambda: model.fit(X, y).report_.objective


def baseline(_):
    print(f"{'against plain CVXPY':<44}{'ours':>10}{'textbook':>11}{'ratio':>8}  loss difference")
    for name, k, d, n in [
        ("fuzzy measure", None, 5, 500),
        ("fuzzy measure", None, 8, 100_000),
        ("fuzzy measure", 3, 12, 2_000),
        ("choquistic", 2, 10, 10_000),
    ]:
        X, y, labels = make_data(n, d)
        if name == "choquistic":
            ours = fitting(cc.ChoquisticClassifier(k=k, alpha=0, scaling=None), X, labels)
            theirs = partial(textbook_choquistic, X, labels, k)
        else:
            ours = fitting(cc.FuzzyMeasureRegressor(k=k), X, y)
            theirs = partial(textbook_fuzzy_measure, X, y, k)
        ours()  # imports and caches
        (fast, loss), (slow, reference) = race(ours, theirs, budget=15 if n > 500 else 3)
        title, apart = f"{name}, k={k}, d={d}, n={n:,}", abs(loss / reference - 1)
        print(f"{title:<44}{fast:>9.3f}s{slow:>10.3f}s{slow / fast:>7.1f}x  {apart:.0e}")


def losses(_):
    print(
        f"{'k=2, d=6, n=5,000':<28}{'derivatives':>12}{'without':>10}{'ratio':>8}  loss difference"
    )
    X, y, _ = make_data(5_000, 6)
    counts = np.random.default_rng(0).poisson(np.exp(3 * y))
    for loss, target in [(Expectile(), y), (cc.HuberLoss(0.05), y), (cc.PoissonLoss(), counts)]:
        fits = [
            fitting(cc.ChoquetRegressor(loss=form, constraints=[cc.monotone]), X, target)
            for form in (loss, ExpressionOnly(loss))
        ]
        (fast, found), (slow, reference) = race(*fits, budget=8)
        apart = abs(found / reference - 1)
        print(f"{loss!r:<28}{fast:>11.3f}s{slow:>9.3f}s{slow / fast:>7.1f}x  {apart:.0e}")


def million(_):
    X, y, labels = make_data(1_000_000, 10)
    model = cc.ChoquisticClassifier(scaling=None)
    boosting = HistGradientBoostingClassifier(monotonic_cst=[1] * 10, random_state=0)
    (ours, _), (tenth, _), (ranked, _), (graded, _), (theirs, _) = race(
        fitting(model, X, labels),
        fitting(model, X[:100_000], labels[:100_000]),
        fitting(cc.ChoquisticClassifier(), X, labels),
        fitting(cc.ChoquisticClassifier(scaling=None, ordered=True), X, make_grades(y, 5)),
        partial(boosting.fit, X, labels),
        budget=40,
    )
    tracemalloc.start()
    model.fit(X, labels)
    extra = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"choquistic, k=2, d=10, n=1,000,000: {ours:.2f}s")
    print(f"  monotone boosting: {theirs:.2f}s, {theirs / ours:.1f}x")
    print(f"  a tenth of the rows: {tenth:.2f}s, so 10x the rows take {ours / tenth:.1f}x the time")
    print(f"  extra memory: {extra / X.nbytes:.1f}x the input")
    print(f"  with the default quantile scaling: {ranked:.2f}s")
    print(f"  with five grades: {graded:.2f}s, {graded / ours:.1f}x")
    for k in (2, 3, None):
        [(seconds, _)] = race(partial(cc.Capacity.random(10, k, random_state=0).integral, X))
        print(f"Capacity.integral, k={k}, d=10: {len(X) / seconds / 1e6:.1f} million rows a second")


def quantile(_):
    X, y, _ = make_data(1_000_000, 10)
    model = cc.ChoquetRegressor(loss=cc.QuantileLoss(0.9), constraints=[cc.monotone])
    boosting = HistGradientBoostingRegressor(loss="quantile", quantile=0.9, monotonic_cst=[1] * 10)
    (ours, _), (theirs, _) = race(fitting(model, X, y), partial(boosting.fit, X, y))
    print(f"quantile loss, monotone, k=2, d=10, n=1,000,000: {ours:.2f}s")
    print(f"  monotone boosting: {theirs:.2f}s, {theirs / ours:.1f}x")


def sizes(options):
    for k, d in [(2, 100), (2, 1_000), (3, 15), (3, 20), (None, 10), (None, 12)]:
        X, y, _ = make_data(10_000, d)
        [(seconds, _)] = race(fitting(cc.FuzzyMeasureRegressor(k=k), X, y))
        print(f"fuzzy measure, k={k}, d={d}, n=10,000: {seconds:.1f}s", flush=True)
    wine = options.data / "regression" / "white_wine.csv"
    if not wine.exists():
        print(f"white_wine skipped: {wine} is absent")
        return
    table = np.loadtxt(wine, delimiter=",", skiprows=1)
    [(seconds, _)] = race(fitting(cc.ChoquetRegressor(k=None), table[:, :-1], table[:, -1]))
    print(f"unconstrained ridge, k=None, d=11, white_wine: {seconds:.1f}s")


def peer(_):
    if find_spec("capacities_ml_fin") is None:
        print("peer skipped: pip install capacities-ml-fin (Python 3.12 or later)")
        return
    from peer import compare

    compare()


def main():
    parts = {part.__name__: part for part in (baseline, losses, million, quantile, sizes, peer)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    options = parser.parse_args()
    if set(options.parts) - set(parts):
        parser.error(f"choose from {', '.join(parts)}")
    for name in options.parts or parts:
        parts[name](options)
        print()


if __name__ == "__main__":
    main()

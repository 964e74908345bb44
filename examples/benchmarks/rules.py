"""Rules at every input on five real tables: whether they hold, and how long they take."""

import time
from functools import partial

import numpy as np
import pandas as pd
from raw_tables import read

import cvxchoquet as cc

# A table, two columns of numbers, and one of levels.
TABLES = [
    ("ISLR Wage logwage wage", "age", "year", "education"),
    ("mosaicData SaratogaHouses log:price", "livingArea", "age", "heating"),
    ("modeldata credit_data Status", "Income", "Amount", "Home"),
    ("modeldata mlc_churn churn state", "total_day_minutes", "total_eve_minutes", "area_code"),
    ("carData SLID log:wages", "age", "education", "language"),
]
PROBES = 100_000


def rules(X, a, b, level, size):
    """By name, a rule on the function, and its violation at rows by finite differences."""
    first, second, *_ = levels = X[level].dropna().unique().tolist()
    middle, low, high = X[a].median(), X[a].min(), X[a].max()
    steep, step = size / X[b].std() / 10, X[a].std() / 50

    def at(predict, rows, **changes):
        return predict(rows.assign(**changes))

    def slope(p, r):
        return (
            np.nan_to_num(
                (at(p, r, **{b: r[b] + X[b].std() / 50}) - p(r)) / (X[b].std() / 50)
                - steep
                + 0 * r[b]
            )
            * X[b].std()
        )

    def falls(p, r):
        return (at(p, r, **{a: r[a] + step}) - p(r))[r[a] >= middle]

    def concave(p, r):
        inside = r[a].between(low + step, high - step)
        return (at(p, r, **{a: r[a] + step}) - 2 * p(r) + at(p, r, **{a: r[a] - step}))[inside]

    def contrast(p, r):
        return at(p, r, **{level: first}) - at(p, r, **{level: second})

    def spread(p, r):
        return np.ptp([at(p, r, **{level: own}) for own in levels], axis=0) - size / 5

    return {
        "slope": (lambda f: f.slope(b) <= steep, slope),
        "region": (lambda f: f.where({a: (middle, None)}).slope(a) <= 0, falls),
        "curvature": (lambda f: f.curvature(a) <= 0, concave),
        "contrast": (lambda f: f.at({level: first}) <= f.at({level: second}), contrast),
        "spread": (lambda f: f.spread(level) <= size / 5, spread),
    }


def probes(X):
    """Each column drawn on its own, between its values, beyond them, and missing."""
    rng, columns = np.random.default_rng(0), {}
    for name, column in X.items():
        values = column.sample(PROBES, replace=True, random_state=rng).reset_index(drop=True)
        if column.dtype != "category":
            values = values + column.std() * rng.choice([0, 0.1, 3], PROBES) * rng.normal(
                size=PROBES
            )
        columns[name] = values.mask(rng.random(PROBES) < 0.02)
    return pd.DataFrame(columns)


def fit(model, X, y, stated):
    def edit(problem, X, y):
        problem.constraints.update(
            {name: rule(problem.function) for name, (rule, _) in stated.items()}
        )

    start = time.perf_counter()
    return model(edit=edit).fit(X, y), time.perf_counter() - start


def main():
    for entry, *columns in TABLES:
        X, y = read(entry)
        run = partial(
            fit, cc.ChoquetGAMClassifier if y.dtype == int else cc.ChoquetGAMRegressor, X, y
        )
        (free, seconds), rows = run({}), probes(X)
        size, cap = free.linear_predictor(X).std(), free.linear_predictor(X).max()
        five = rules(X, *columns, size)
        capped = {"cap": (lambda f, cap=cap: f <= cap, lambda p, r, cap=cap: p(r) - cap)}
        for stated in (five, capped):
            model, own = run(stated)
            worst = max(check(model.linear_predictor, rows).max() for _, check in stated.values())
            name = f"{entry.split()[1]}, {', '.join(stated)}"
            print(f"{name}: {own / seconds:.1f} times the free fit; violation {worst:.0e}")
        bound = free.function_.max()
        print(f"  the free model's maximum: {bound.attained:.3f} to {bound:.3f}; {cap:.3f} in X")


if __name__ == "__main__":
    main()

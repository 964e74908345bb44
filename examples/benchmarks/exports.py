"""Exported models against `predict`, for 20 features and 25 interaction tables."""

import sqlite3
import time
import timeit
from itertools import combinations

import duckdb
import numpy as np
import onnxruntime
import pandas as pd

import cvxchoquet as cc
from cvxchoquet.export import to_onnx, to_sql


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def main():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1_000_000, 20))).add_prefix("x")
    pairs, train = list(combinations(X, 2))[::7][:25], X[:5_000]
    y = np.sin(2 * train).sum(axis=1) + sum(np.tanh(train[a] * train[b]) for a, b in pairs)
    model = cc.ChoquetGAMRegressor(interactions=pairs).fit(train, y + rng.normal(size=len(y)))

    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    frame, array = X[:1], X[:1].to_numpy()
    inputs = {name: frame[name].to_numpy() for name in X}
    calls = (
        lambda: session.run(None, inputs),
        lambda: model.predict(frame),
        lambda: model.predict(array),
    )
    ours, of_frame, of_array = (min(timeit.repeat(call, number=100)) / 100 for call in calls)
    print(
        f"ONNX Runtime, one row: {1e3 * ours:.2f} ms, which is {ours / of_frame:.2f} of predict's "
        f"time on a data frame, and {ours / of_array:.2f} on an array"
    )

    expected, seconds = timed(lambda: model.predict(X))
    query = to_sql(model, "rows")
    with duckdb.connect(config={"threads": 1}) as connection:
        found, own = timed(lambda: connection.register("rows", X).sql(query).df())
    print(f"DuckDB, a million rows on one thread: {own:.1f} s, {own / seconds:.1f} times predict's")
    error = abs(found.prediction - expected).max()
    print(f"the query has {len(query):,} characters, and differs by {error:.0e}")
    connection = sqlite3.connect(":memory:")
    X[:20_000].to_sql("rows", connection, index=False)
    _, own = timed(lambda: connection.execute(to_sql(model, "rows", "sqlite")).fetchall())
    print(f"SQLite, 20,000 rows: {own:.1f} s")


if __name__ == "__main__":
    main()

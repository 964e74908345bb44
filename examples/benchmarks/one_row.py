"""The time to predict and to explain a single row, beside scikit-learn's histogram boosting."""

import timeit
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

import cvxchoquet as cc


def milliseconds(function):
    return 1e3 * np.median(timeit.repeat(function, number=1, repeat=200))


def main():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5_000, 20))
    a, b, c, e, f = X[:, :5].T
    y = np.sin(2 * a) + a * b + np.minimum(c, e) + np.tanh(c * e * f) + np.abs(X[:, 5:]).sum(1) / 4
    y += 0.5 * rng.normal(size=len(y))
    for kind, table in [("array", X), ("data frame", pd.DataFrame(X).add_prefix("x"))]:
        row = table[:1]
        boosting = HistGradientBoostingRegressor(random_state=0).fit(table, y)
        theirs = milliseconds(partial(boosting.predict, row))
        print(f"one row of 20 features, as {kind}: boosting predicts in {theirs:.2f} ms")
        for model in (cc.ChoquetGAMRegressor(), cc.ChoquetRegressor()):
            model.fit(table, y)
            predict, explain = (
                milliseconds(partial(f, row)) for f in (model.predict, model.explain)
            )
            print(
                f"  {type(model).__name__}: predict {predict:.2f} ms, {predict / theirs:.2f} of "
                f"boosting's; explain {explain:.2f} ms"
            )


if __name__ == "__main__":
    main()

"""A `FittedModel` that is built by hand, against the definitions of its blocks."""

import pickle
from itertools import combinations
from math import factorial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxchoquet as cc
from cvxchoquet._capacity.k_ary import Axis, GridTable, Points, shape_of
from cvxchoquet._fitted.blocks import Intercept, LevelEffects, MissingOffset, Slope
from cvxchoquet._fitted.links import Identity, Softmax
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._fitted.tables import Tables
from cvxchoquet._input.table_schema import Column, Schema

LEVELS = Column("d", "feature", "levels", ["x", "y", "z"])
SCHEMA = Schema([*(Column(name, "feature") for name in "abc"), LEVELS], "learn")
REPORT = cc.Report("CLARABEL", "optimal", 0.0, {}, {}, 0.0)


def random_table(rng):
    features = np.sort(rng.choice(4, rng.integers(1, 5), replace=False)).tolist()
    extends = len(features) == 1 and rng.random() < 0.5
    axes = tuple(
        Axis(3, np.zeros(0), 3)
        if i == 3
        else Axis(i, np.unique(rng.integers(-3, 4, 4) / 2), int(rng.integers(2)), extends)
        for i in features
    )
    return GridTable(axes, rng.normal(size=np.prod(shape_of(axes))))


def random_rows(rng, count):
    """On knots, between and beyond them, missing, and with new levels and ordered labels."""
    rows = rng.choice([*np.arange(-4, 5) / 2, *rng.normal(size=9), np.nan, np.inf], (count, 4))
    rows[:, 3] = rng.integers(-1, 3, count)
    return rows


def shapley_by_definition(function, rows, background):
    def worth(members):
        mixed = (np.where(np.isin(range(4), members), rows, other) for other in background)
        return np.mean([function(row) for row in mixed], axis=0)

    result = np.zeros(rows.shape)
    for i in range(4):
        for size in range(4):
            chance = factorial(size) * factorial(3 - size) / 24
            for others in combinations(set(range(4)) - {i}, size):
                result[:, i] += chance * (worth([*others, i]) - worth(others))
    return result


@pytest.mark.parametrize("seed", range(10))
def test_tables_that_are_evaluated_together_equal_their_sum(seed):
    rng = np.random.default_rng(seed)
    tables, rows = [random_table(rng) for _ in range(8)], random_rows(rng, 60)
    model = FittedModel(SCHEMA, [Tables(tables, 0.0)], Identity(), REPORT)

    def one_by_one(rows):
        return sum(Points(rows).weights(table.axes) @ table.values for table in tables)

    together = model.linear_predictor(rows)[:, 0]
    assert_allclose(together, one_by_one(rows), atol=1e-12)
    assert [model.linear_predictor(row[None]).item() for row in rows] == together.tolist()
    for background in (random_rows(rng, 1), random_rows(rng, 3)):
        expected = shapley_by_definition(one_by_one, rows, background)
        assert_allclose(model.shapley_values(rows, background)[..., 0], expected, atol=1e-11)


def test_each_output_has_its_own_blocks():
    first = [Intercept(1.0), Slope(0, 2.0, center=1.0, median=5.0)]
    second = [LevelEffects(3, [1.0, None, 3.0], 7.0, output=1), MissingOffset(0, 10.0, output=1)]
    link = Softmax([0, 1], "int64", np.arange(2))
    model = pickle.loads(pickle.dumps(FittedModel(SCHEMA, [*first, *second], link, REPORT)))
    rows = np.array([[2, 0, 0, 0], [np.nan, 0, 0, 1], [1, 0, 0, -1]])
    assert model.linear_predictor(rows).tolist() == [[3, 1], [9, 17], [1, 7]]
    values = model.shapley_values(rows[1:2], rows[:1])
    assert values.tolist() == [[[6, 10], [0, 0], [0, 0], [0, 6]]]


def test_fitted_attributes_cannot_be_changed():
    X = np.random.default_rng(0).random((20, 2))
    model = cc.ChoquetRegressor(bias="max").fit(X, X.max(axis=1))
    expected, contributions = model.predict(X), model.contributions(X)
    with pytest.raises(AttributeError):
        model.intercept_ = 0.0
    for array in (model.bias_, model.directions_, model.level_edges_):
        array *= 2
    with pytest.raises(ValueError, match="read-only"):
        model.scaler_.center[:] = 0
    model.set_params(scaling="minmax")
    assert (model.predict(X) == expected).all()
    assert (model.contributions(X) == contributions).all()

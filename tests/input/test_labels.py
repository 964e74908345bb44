"""Whatever carries names is matched by them, or refused."""

import sqlite3
from collections import namedtuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import reference
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import StratifiedKFold

import cvxchoquet as cc
from cvxchoquet import plot

X, Y, LABELS = reference.sample(60, 3)
FRAME = pd.DataFrame(X, columns=list("abc"))
SHUFFLED = FRAME[list("cab")]
MU = cc.Capacity.random(list("abc"), random_state=0)
INTEGRALS = np.array([reference.choquet(reference.table(MU), row) for row in X])
STARS = np.digitize(Y, [0.3, 0.45, 0.6]) + 1


def arrow_backed(frame):
    return pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype)


def database_rows(frame):
    connection = sqlite3.connect(":memory:")
    frame.to_sql("t", connection, index=False)
    connection.row_factory = sqlite3.Row
    rows = connection.execute("select * from t").fetchall()
    connection.close()
    return rows


LISTS = {
    "dicts": lambda frame: frame.to_dict("records"),
    "series": lambda frame: [row for _, row in frame.iterrows()],
    "named tuples": lambda frame: list(frame.itertuples(index=False)),
    "structured": lambda frame: frame.to_records(index=False),
    "records": lambda frame: list(frame.to_records(index=False)),
    "array of dicts": lambda frame: np.array(frame.to_dict("records")),
    "each its own order": lambda frame: [
        row.sample(frac=1, random_state=i) for i, row in frame.iterrows()
    ],
    "database": database_rows,
}
FRAMES = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": arrow_backed,
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
}
TABLES = LISTS | FRAMES


def plain_ridge(y, weights=None):
    return Ridge(alpha=1).fit(X, y, weights).predict(X)


def ridge(**parameters):
    return cc.ChoquetRegressor(k=1, scaling=None, **parameters)


@pytest.mark.parametrize("form", TABLES)
def test_tables_are_matched_by_name(form):
    table, mu = TABLES[form](SHUFFLED), cc.CapacityVariable(list("abc"))
    mu.value = MU
    for found in (MU.integral(table), MU.sipos(table), mu.integral(table).value):
        assert_allclose(found, INTEGRALS)
    assert_allclose(MU.sugeno(table), MU.sugeno(X))
    assert_allclose(mu.scale(table), X)
    assert cc.squared_error(mu, table, Y).value == pytest.approx(np.sum((INTEGRALS - Y) ** 2))
    assert cc.ranking_loss(mu, table, X).value == pytest.approx(60 * 0.1)
    with pytest.raises(ValueError, match="lacks the columns 'a'"):
        MU.integral(TABLES[form](SHUFFLED.rename(columns={"a": "A"})))


@pytest.mark.parametrize("form", TABLES)
def test_estimators_match_tables_by_name(form):
    table, expected = TABLES[form](SHUFFLED), plain_ridge(Y)
    assert_allclose(ridge().fit(table, Y).predict(FRAME), expected)
    problem = ridge().problem(FRAME, Y)
    problem.solve()
    model = problem.to_estimator()
    assert_allclose(problem.prediction(table).value, expected)
    assert_allclose(model.predict(TABLES[form](SHUFFLED.assign(extra=1.0))), expected)
    assert_allclose(
        model.contributions(table), (X - np.median(X, axis=0)) * model.capacity_.shapley()
    )
    assert model.score(table, Y) == pytest.approx(r2_score(Y, expected))
    assert model.coverage(table).counts == model.coverage(X).counts
    search = cc.ChoquetRegressorCV(ks=1, levels=1, alphas=1, scaling=None, cv=2, scoring="r2")
    assert_allclose(search.fit(table, Y).predict(FRAME), expected)


@pytest.mark.parametrize("form", [*LISTS, "frame"])
def test_single_rows_are_matched_by_name(form):
    row = LISTS[form](SHUFFLED)[0] if form in LISTS else SHUFFLED[:1]
    model = ridge().fit(FRAME, Y)
    weights = model.capacity_.shapley()
    assert_allclose(MU.integral(row), INTEGRALS[0])
    assert_allclose(MU.integral([[row], [row]]), INTEGRALS[0])
    assert_allclose(model.contributions(X, baseline=row), (X - X[0]) * weights, atol=1e-12)
    assert_allclose(cc.Capacity.additive(row, list("abc")).shapley(), X[0])
    assert cc.Capacity.additive(row)["a"] == pytest.approx(X[0, 0])
    bars = plot.contributions(model, row, Figure().subplots()).patches
    assert_allclose(
        sorted(bar.get_width() for bar in bars), sorted((X[0] - np.median(X, axis=0)) * weights)
    )


def test_a_dict_of_columns():
    assert_allclose(MU.integral(SHUFFLED.to_dict("list")), INTEGRALS)
    with pytest.raises(TypeError, match=r"Pass a DataFrame, or \[X\]"):
        ridge().fit(SHUFFLED.to_dict("list"), Y)
    with pytest.raises(ValueError, match="equal length"):
        MU.integral({"a": [1, 2], "b": [1, 2], "c": [1]})
    with pytest.raises(TypeError, match="Unnest"):
        MU.integral(pl.from_pandas(SHUFFLED).to_struct())


@pytest.mark.parametrize("names", [[0, 1, 2], [2, 0, 1], [10, 30, 20]])
@pytest.mark.parametrize(("fitted", "given"), [(int, int), (int, str), (str, int)])
def test_integer_names_match_their_text(names, fitted, given):
    model = ridge().fit(pd.DataFrame(X, columns=list(map(fitted, names))), Y)
    frame = pd.DataFrame(X, columns=list(map(given, names))).sort_index(axis=1)
    for table in (frame, frame.iloc[:, ::-1]):
        for rows in (table, LISTS["series"](table), LISTS["dicts"](table)):
            assert_allclose(model.predict(rows), plain_ridge(Y))


def test_names_that_match_in_part_are_refused():
    model = ridge().fit(pd.DataFrame(X), Y)
    for names in ([1, 2, 3], ["2", "x", "0"]):
        with pytest.raises(ValueError, match="lacks the columns"):
            model.predict(pd.DataFrame(X, columns=names))
    with pytest.raises(ValueError, match="Duplicate labels"):
        MU.integral(pd.Series([1, 2, 3, 4], list("abca")))


def test_names_with_nothing_to_match_warn():
    with pytest.warns(cc.FitWarning, match="matched by position"):
        assert_allclose(ridge().fit(X, Y).predict(FRAME), plain_ridge(Y))


def test_stand_ins_for_names_go_by_position():
    assert MU.integral(pd.Series(X[0])) == pytest.approx(INTEGRALS[0])
    assert_allclose(MU.integral(namedtuple("Cars", "x y z")(*X[:3])), INTEGRALS[:3])
    frame = FRAME.rename(columns={"b": "no identifier"})
    model = ridge().fit(frame, Y)
    assert_allclose(model.predict(LISTS["named tuples"](frame)), plain_ridge(Y))
    with pytest.raises(ValueError, match="lacks the columns"):
        model.predict(LISTS["named tuples"](frame.iloc[:, ::-1]))


def test_parameters_and_new_names_by_name():
    signs = namedtuple("Signs", "c a b")(-1, 1, 1)
    assert ridge(directions=signs).fit(FRAME, Y).directions_.tolist() == [1, 1, -1]
    weighted = cc.ChoquisticClassifier(class_weight=pd.Series({1: 3, 0: 1})).fit(X, LABELS)
    expected = cc.ChoquisticClassifier().fit(X, LABELS, 1 + 2 * LABELS)
    assert weighted.precision_ == pytest.approx(expected.precision_)
    for names in ({"c": "z", "a": "x"}, pd.Series({"c": "z", "b": "b", "a": "x"})):
        assert MU.renamed(names).criteria == ("x", "b", "z")


def test_a_capacity_is_assigned_by_name():
    mu = cc.CapacityVariable(3)
    mu.value = MU.renamed(["2", "0", "1"])
    assert_allclose(mu.value.integral(X[:, [1, 2, 0]]), INTEGRALS)
    with pytest.raises(ValueError, match="value has the criteria 1, 2, 3"):
        mu.value = MU.renamed([1, 2, 3])


def test_values_and_masses_by_subset():
    values = dict(reversed(MU.to_dict().items()))
    masses = dict(reversed(list(zip(MU.subsets, MU.moebius(), strict=True))))
    for key in (tuple, frozenset):
        series = [
            pd.Series(given.values(), pd.Index(list(map(key, given)), tupleize_cols=False))
            for given in (values, masses)
        ]
        for found in (
            cc.Capacity.from_values(series[0], "binary", list("abc")),
            cc.Capacity.from_moebius(series[1], list("abc")),
            cc.Capacity.from_moebius(series[1].to_frame(), list("abc")),
        ):
            assert_allclose(found.integral(X), INTEGRALS)
    singles = pd.Series({"c": 0.5, "a": 0.2, "b": 0.3})
    assert cc.Capacity.from_moebius(singles, list("abc"))["c"] == 0.5
    with pytest.raises(ValueError, match="Pass a dict"):
        cc.Capacity.from_moebius(singles)


def test_a_full_moebius_vector_needs_its_order():
    masses = np.arange(7.0)
    for arguments in [(masses,), ([0, *masses],), (masses, 3), (masses, None, 3)]:
        with pytest.warns(cc.FitWarning, match="cardinality order was assumed"):
            assert cc.Capacity.from_moebius(*arguments).moebius(2) == 2
    assert cc.Capacity.from_moebius(masses, order="cardinality").moebius(2) == 2
    assert cc.Capacity.from_moebius(masses, order="binary").moebius(2) == 3
    assert cc.Capacity.from_moebius(masses[:6], 3).k == 2  # neither has a second reading
    assert cc.Capacity.from_moebius(masses[:3]).k == 2


CATEGORIES = {
    "ordered": lambda x: pd.Series(pd.Categorical(x, ordered=True)),
    "descending": lambda x: pd.Categorical(x, np.unique(x)[::-1], ordered=True),
    "unordered": lambda x: pd.Series(x, dtype="category"),
    "arrow array": lambda x: pa.array(pd.Categorical(x, ordered=True)),
    "arrow-backed": lambda x: arrow_backed(pd.DataFrame({"y": pd.Categorical(x)}))["y"],
    "polars": lambda x: pl.Series(x.astype(str), dtype=pl.Enum(np.unique(x).astype(str))),
}


@pytest.mark.parametrize("form", CATEGORIES)
def test_numeric_categories_are_their_numbers(form):
    stars, mu = CATEGORIES[form](STARS), cc.CapacityVariable(list("abc"))
    model = ridge().fit(X, stars, stars)
    assert_allclose(model.predict(X), plain_ridge(STARS, STARS))
    expected = r2_score(STARS, plain_ridge(STARS, STARS), sample_weight=STARS)
    assert model.score(X, stars, stars) == pytest.approx(expected)
    mu.value = MU
    term = cc.squared_error(mu, X, stars, offset=stars, sample_weight=stars)
    assert term.value == pytest.approx(STARS @ INTEGRALS**2)


def test_words_are_grades_as_a_target_but_no_weights():
    grades = pd.Categorical.from_codes(STARS - 1, list("dcba"), ordered=True)
    model = ridge().fit(X, grades)
    assert model.score(X, grades) == pytest.approx(r2_score(STARS - 1, plain_ridge(STARS - 1)))
    with pytest.raises(ValueError, match="sample_weight has categories that are not numbers"):
        model.fit(X, Y, grades)


@pytest.mark.parametrize("library", ["arrow", "arrow-backed"])
@pytest.mark.parametrize("labels", [[3, 2, 1], list("zyx"), pd.interval_range(5, 20, 3)])
def test_arrow_keeps_orders_and_missing_values(library, labels):
    codes = (3 * X[:, 2]).astype(int)
    frame = FRAME.assign(c=pd.Categorical.from_codes(codes, labels, ordered=True))
    rows = np.c_[X[:, :2], codes]
    model = ridge().fit(FRAMES[library](frame), Y)
    for table in (frame, FRAMES[library](frame)):
        assert_allclose(model.predict(table), Ridge().fit(rows, Y).predict(rows))
    with pytest.raises(ValueError, match=r"'c' of X contains NaN.*row 0"):
        model.fit(FRAMES[library](frame.assign(c=frame["c"].shift())), Y)


def test_an_index_that_arrow_stored_is_no_criterion():
    table = pa.Table.from_pandas(FRAME.sample(frac=1, random_state=0))
    assert ridge().fit(table, Y).capacity_.criteria == ("a", "b", "c")
    older = cc.Capacity.additive({"a": 0, "__index_level_0__": 1})  # as a saved model may have it
    assert_allclose(older.integral(table), table["__index_level_0__"].to_numpy())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize("library", FRAMES)
def test_a_table_of_one_column_as_y(library):
    y, labels = (FRAMES[library](pd.DataFrame({"y": x})) for x in (Y, LABELS))
    assert ridge().fit(X, y).score(X, y) == pytest.approx(r2_score(Y, plain_ridge(Y)))
    search = cc.ChoquisticClassifierCV(ks=1, levels=1, alphas=1, cv=StratifiedKFold(2))
    assert search.fit(X, labels).score(X, labels) == np.mean(search.predict(X) == LABELS)


def test_lazy_frames_say_what_to_pass():
    lazy, model = pl.DataFrame({"y": LABELS}).lazy(), cc.ChoquisticClassifier().fit(X, LABELS)
    for call in (
        lambda: ridge().fit(X, lazy),
        lambda: model.score(X, lazy),
        lambda: model.predict(lazy),
        lambda: model.contributions(X, lazy),
        lambda: model.problem(X, lazy),
        lambda: model.problem(X, LABELS, lazy),
        lambda: MU.integral(lazy),
        lambda: cc.squared_error(cc.CapacityVariable(3), X, Y, offset=lazy),
        lambda: cc.Capacity.additive(lazy),
        lambda: plot.contributions(model, lazy),
    ):
        with pytest.raises(TypeError, match=r"lazy frame.*\.collect\(\)"):
            call()


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series(LABELS, dtype=object),
        pd.Series(LABELS > 0, dtype=object),
        pd.Series(LABELS, dtype="Int64"),
        pd.cut(pd.Series(6 + 6 * LABELS), [5, 10, 20]),  # as text, these would sort the other way
        pa.array(pd.cut(pd.Series(6 + 6 * LABELS), [5, 10, 20])),
    ],
)
def test_labels_that_scikit_learn_refuses(labels):
    search = cc.ChoquisticClassifierCV(
        ks=1, levels=1, alphas=0.1, cv=StratifiedKFold(3), scoring="roc_auc"
    )
    search.fit(X, LABELS)
    expected = search.best_score_, np.mean(search.predict(X) == LABELS), search.precision_
    search.fit(X, labels)
    assert_allclose((search.best_score_, search.score(X, labels), search.precision_), expected)


def test_an_index_in_another_order():
    frame = FRAME.set_axis([f"row {i}" for i in range(60)])
    y = pd.Series(Y, frame.index)
    model, mu = ridge().fit(frame, y), cc.CapacityVariable(list("abc"))
    for call in (
        lambda: model.score(frame, y[::-1]),
        lambda: model.problem(frame, y[::-1]),
        lambda: model.problem(frame, y, 1 + y[::-1]),
        lambda: model.problem(X, y, 1 + y[::-1]),
        lambda: cc.squared_error(mu, frame, Y, offset=y[::-1]),
    ):
        with pytest.raises(ValueError, match="in another order"):
            call()
    with pytest.warns(cc.FitWarning, match="y has the index of X in another order"):
        assert_allclose(model.fit(FRAME, pd.Series(Y)[::-1]).predict(X), plain_ridge(Y[::-1]))
    assert_allclose(model.fit(frame, pd.Series(Y)).predict(X), plain_ridge(Y))

"""Exported models give the package's predictions in DuckDB, SQLite, PostgreSQL and ONNX Runtime.

PostgreSQL is used if the variable CVXCHOQUET_TEST_POSTGRES holds a connection string.
"""

import os
import sqlite3
import sys
import unicodedata
from contextlib import closing
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import psycopg
import pytest
from numpy.testing import assert_allclose
from released import stored
from scipy.special import softmax

import cvxchoquet as cc
from cvxchoquet import ChoquetGAMClassifier, ChoquetGAMRegressor, ChoquetRegressor
from cvxchoquet.export import to_onnx, to_sql

TABLE = 'my "table"; --'
POSTGRES = os.environ.get("CVXCHOQUET_TEST_POSTGRES")
ENGINES = [
    "duckdb",
    "sqlite",
    "onnx",
    pytest.param("postgres", marks=pytest.mark.skipif(not POSTGRES, reason="needs PostgreSQL")),
]
each_engine = pytest.mark.parametrize("engine", ENGINES)


def quoted(name):
    return '"' + str(name).replace('"', '""') + '"'


def is_text(column):
    return any(isinstance(entry, str) for entry in column)


def in_postgres(query, X):
    kinds = {"b": "BOOLEAN", "M": "TIMESTAMP", "m": "INTERVAL", "i": "BIGINT"}
    types = ["TEXT" if is_text(X[n]) else kinds.get(X[n].dtype.kind, "DOUBLE PRECISION") for n in X]
    columns = ", ".join(f"{quoted(name)} {kind}" for name, kind in zip(X, types, strict=True))
    with psycopg.connect(POSTGRES) as connection, connection.cursor() as cursor:
        cursor.execute(f"CREATE TEMPORARY TABLE {quoted(TABLE)} ({columns})")
        with cursor.copy(f"COPY {quoted(TABLE)} FROM STDIN") as copy:
            for row in X.astype(object).where(X.notna(), None).itertuples(index=False):
                copy.write_row(row)
        rows = cursor.execute(query).fetchall()
        return pd.DataFrame(rows, columns=[column.name for column in cursor.description])


def in_onnx_runtime(model, X):
    graph = to_onnx(model)
    onnx.checker.check_model(graph, full_check=True)
    assert {node.domain for node in graph.graph.node} <= {"", "ai.onnx.ml"}
    session, inputs = onnxruntime.InferenceSession(graph.SerializeToString()), {}
    for own, name in zip(session.get_inputs(), X, strict=True):
        column = X[name] - pd.Timestamp(0) if X[name].dtype.kind == "M" else X[name]
        column = column / pd.Timedelta(days=1) if column.dtype.kind == "m" else column
        text = own.type == "tensor(string)"
        inputs[own.name] = (
            column.astype(object).fillna("").to_numpy() if text else column.to_numpy(float)
        )
    prediction, *probabilities = session.run(None, inputs)
    return prediction, probabilities[0] if probabilities else np.zeros((len(X), 0))


def scored(engine, model, X):
    """The predictions, and the probabilities if there are any."""
    if engine == "onnx":
        return in_onnx_runtime(model, X)
    query, X = to_sql(model, TABLE, engine), X.rename(columns=str).assign(row=range(len(X)))
    if engine == "duckdb":
        with duckdb.connect() as connection:
            found = connection.register(TABLE, X).sql(query).df()
    elif engine == "sqlite":
        with closing(sqlite3.connect(":memory:")) as connection:
            X.to_sql(TABLE, connection, index=False)
            found = pd.read_sql(query, connection)
    else:
        found = in_postgres(query, X)
    names = [f"probability_{i}" for i in range(len(getattr(model, "classes_", ())))]
    assert list(found) == [*X, "prediction", *names]
    assert found.row.tolist() == X.row.tolist()
    return found.prediction.to_numpy(), found[names].to_numpy(float)


def check(engine, model, X):
    prediction, probabilities = scored(engine, model, X)
    if hasattr(model, "classes_"):
        assert_allclose(probabilities, model.predict_proba(X), rtol=1e-9, atol=1e-12)
        assert prediction.tolist() == [c if np.isscalar(c) else str(c) for c in model.predict(X)]
    else:
        assert_allclose(prediction.astype(float), model.predict(X), rtol=1e-9, atol=1e-11)


def sample(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(0, 20, (n, 3)) / 5, columns=list("abc"))
    X["town"], X["flag"] = rng.choice(["north", "süd", "west", None], n), rng.random(n) < 0.4
    X["size"] = pd.Categorical(rng.choice(list("SML"), n), list("SML"), ordered=True)
    X["code"] = pd.Categorical(rng.choice([3, 10, 25], n))
    X["day"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 10**7, n), "s")
    X["years"], X["known"] = rng.uniform(0.5, 2, n), rng.normal(size=n) / 3
    signal = np.sin(X.a) + X.a * X.b * X.c / 16 + (X.town == "west") * X.b / 2 + X.flag / 2
    signal += X["size"].cat.codes / 3 + (X.code == 10) / 2 + X.day.dt.day_of_year / 200
    X.loc[rng.random(n) < 0.1, "c"] = np.nan
    return X, (signal + rng.normal(size=n) / 3).to_numpy()


X, Y = sample(250, 0)
GRADES = np.array(["poor", "fair", "good"])[np.digitize(Y, np.quantile(Y, [0.3, 0.7]))]
INTERACTIONS = [("a", "b", "c"), ("b", "town", "size"), ("town", "code"), ("flag", "day")]
ADDITIVE = {"interactions": INTERACTIONS, "extrapolate": ["day"]}
PRICING = {"exposure": "years", "offset": "known"}
RAW = {"covariates": ["town", "code", "flag"], "missing": "learn"}
PLAIN, ORDINARY = ["a", "b", "size"], [name for name in X if name != "day"]
MODELS = {
    "additive": (ChoquetGAMRegressor(monotone={"a": 1}, **ADDITIVE), list(X), Y),
    "tweedie": (
        ChoquetGAMRegressor(loss=cc.TweedieLoss(), **ADDITIVE, **PRICING),
        list(X),
        Y.clip(1) - 1,
    ),
    "two classes": (ChoquetGAMClassifier(offset="known", ordered=[True, False]), list(X), Y > 2),
    "grades": (ChoquetGAMClassifier(ordered=["poor", "fair", "good"], **ADDITIVE), list(X), GRADES),
    "classes": (ChoquetGAMClassifier(interactions=[("b", "town")]), list(X), GRADES),
    "ridge": (
        ChoquetRegressor(k=3, levels=3, loss="poisson", **RAW, **PRICING),
        ORDINARY,
        Y.clip(0),
    ),
    "choquistic": (
        cc.ChoquisticClassifier(levels=2, directions={"known": -1}, **RAW),
        ORDINARY,
        1 + (Y > 2),
    ),
    "full": (ChoquetRegressor(k=None, scaling="quantile", directions=[1, -1, 1]), PLAIN, Y),
    "chosen": (ChoquetRegressor(interactions=[("b", "size")], bias=None), PLAIN, Y),
    "max": (ChoquetRegressor(bias="max", scaling="minmax"), PLAIN, Y),
    "chain": (ChoquetRegressor(bias="chain", scaling=None), PLAIN, Y),
    "fuzzy": (cc.FuzzyMeasureRegressor(), ["a", "b"], X[["a", "b"]].min(axis=1)),
}


@cache
def fitted(name):
    model, columns, y = MODELS[name]
    return model.fit(X[columns], y)


def new_rows(allows_missing):
    """Training rows, which lie on knots, and rows between them, beyond them and with new levels."""
    rng, new = np.random.default_rng(2), sample(90, 1)[0]
    new[["a", "b", "c"]] += rng.choice([0, 0.03, 0.11, -9, 9], (90, 3))
    new.loc[:9, "town"], new.loc[10:14, "town"] = "east", " "
    new.loc[15:19, "town"] = unicodedata.normalize("NFD", "süd")
    new["code"] = pd.Categorical(rng.choice([3, 10, 25, 7], 90))
    new["day"] += pd.to_timedelta(rng.choice([0, -400, 400], 90), "D")
    if allows_missing:
        for name in ("a", "size", "code", "day"):
            new.loc[rng.random(90) < 0.1, name] = None
    return (
        pd.concat([X[:40], new], ignore_index=True)
        .astype({"code": float})
        .astype({"code": "category"})
    )


@each_engine
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.filterwarnings("ignore::cvxchoquet.FitWarning")
def test_predictions_are_the_packages(name, engine):
    columns = MODELS[name][1]
    check(engine, fitted(name), new_rows(len(columns) > 3)[columns])


@each_engine
@pytest.mark.parametrize("classes", [2, 3])
def test_fusion(classes, engine):
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=60)
    scores = [
        softmax(np.eye(classes)[y] + rng.normal(size=(60, classes)), axis=1) for _ in range(3)
    ]
    rows = pd.DataFrame(np.hstack([own[:, classes == 2 :] for own in scores]))
    model = cc.FusionClassifier().fit(rows, y)
    check(engine, model, rows)
    rows.iloc[0, 0], rows.iloc[1, -1] = -0.1, 1.1
    assert np.isnan(scored(engine, model, rows[:3])[1]).all(axis=1).tolist() == [True, True, False]


OLD_FILES = [
    p
    for p in sorted(Path(stored.__file__).parent.glob("format_5/*.json"))
    if p.stem not in ("answers", "tuples")
]


@pytest.mark.parametrize("engine", ["duckdb", "onnx"])
@pytest.mark.parametrize("path", OLD_FILES, ids=lambda path: path.stem)
@pytest.mark.filterwarnings("ignore::cvxchoquet.FitWarning")
def test_old_files(path, engine):
    model = cc.load(path)
    names = getattr(model, "feature_names_in_", None)
    rows = (
        stored.NEW[["a", "b", "c"]].set_axis(range(3), axis=1)
        if names is None
        else stored.NEW[names]
    )
    check(engine, model, rows)


TEXTS = [
    "it's",
    'say "no"',
    "a;b--",
    "back\\slash\\",
    "名前",
    "select",
    "%s {0} $1 ?",
    "two\nlines",
    "É",
    "é",
]


@each_engine
def test_names_and_levels_stay_text(engine):
    rng = np.random.default_rng(0)
    levels = [*TEXTS, "North", "north", "_cvxchoquet_99"]
    rows = pd.DataFrame(rng.normal(size=(260, len(TEXTS))), columns=TEXTS)
    rows["'); DROP TABLE t; --"] = pd.Categorical(levels * 20)
    y = np.array(TEXTS[:4:3])[1 * (rows.iloc[:, -1].cat.codes % 2 + rows["it's"] > 0.5)]
    with pytest.warns(cc.FitWarning, match="North"):
        model = ChoquetGAMClassifier(k=1).fit(rows, y)
    check(engine, model, rows[:40])


@each_engine
@pytest.mark.parametrize("kind", [str, int])
def test_many_levels(kind, engine):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 400, 1500)
    rows = pd.DataFrame(
        {"postcode": pd.Categorical(codes.astype(kind)), "x": rng.normal(size=1500)}
    )
    model = ChoquetGAMRegressor(k=1).fit(rows[:700], (np.sin(codes) + rows.x)[:700])
    check(engine, model, rows[-200:])


@each_engine
def test_a_row_that_predict_refuses_gets_no_number(engine):
    rows = (
        X[PLAIN][:4]
        .astype({"size": object})
        .assign(a=[np.nan, 1, 1, 1], size=["S", None, "XL", "S"])
    )
    assert pd.isna(scored(engine, fitted("full"), rows)[0]).tolist() == [True, True, True, False]


@each_engine
def test_a_negative_exposure_gets_no_number(engine):
    rows = pd.DataFrame({"a": np.arange(20.0), "years": 1.0})
    model = ChoquetGAMRegressor(loss="poisson", exposure="years").fit(rows, np.arange(20) // 3)
    found = scored(engine, model, rows[:3].assign(years=[-1.0, 0, 1]))[0]
    assert pd.isna(found).tolist() == [True, False, False]


def test_sqlite_takes_no_other_text_for_a_number():
    rows = pd.DataFrame({"a": np.arange(20.0)})
    model = ChoquetGAMRegressor().fit(rows, rows.a**2)
    found = scored("sqlite", model, pd.DataFrame({"a": ["n/a", "1,5", "1.50", " ", None]}))[0]
    expected = model.predict(pd.DataFrame({"a": [1.5, np.nan, np.nan]}))
    assert_allclose(found, [np.nan, np.nan, *expected])


@pytest.mark.parametrize("engine", [e for e in ENGINES if e != "sqlite"])
def test_durations(engine):
    rows = pd.DataFrame({"wait": X.day - X.day.min()})
    model = ChoquetGAMRegressor().fit(rows, Y)
    check(engine, model, rows)
    with pytest.raises(ValueError, match="durations, which SQLite has no type for"):
        to_sql(model, "t", "sqlite")


@pytest.mark.parametrize(
    ("names", "export", "message"),
    [
        (["age", "Age"], lambda m: to_sql(m, "t"), "'age', 'Age' apart"),
        (["a", "Prediction"], lambda m: to_sql(m, "t", "sqlite"), "needs the name 'Prediction'"),
        (["a", "prediction"], to_onnx, "cannot be named 'prediction'"),
        (["a", "b" * 64], lambda m: to_sql(m, "t", "postgres"), "too long"),
        (["a", "b\0"], lambda m: to_sql(m, "t"), "NUL"),
        ([1, "1"], to_onnx, "Duplicate"),
        (["a", "b"], lambda m: to_sql(m, "t", "oracle"), "dialect must be"),
    ],
)
def test_what_cannot_be_written_is_named(names, export, message):
    with pytest.raises(ValueError, match=message):
        export(ChoquetRegressor().fit(X[["a", "b"]].set_axis(names, axis=1), Y))


def test_a_users_link_is_refused():
    model = ChoquetRegressor(loss=stored.RootLoss()).fit(X[["a", "b"]], Y)
    for export in (to_onnx, lambda model: to_sql(model, "t")):
        with pytest.raises(ValueError, match=r"needs RootLoss\.inverse_link"):
            export(model)


def test_a_query_beyond_the_engines_limit_is_refused():
    rows = np.random.default_rng(0).normal(size=(30, 900))
    with pytest.raises(cc.TooLargeError, match="columns; the limit for postgres is 1,600"):
        to_sql(ChoquetRegressor(k=1).fit(rows, rows[:, 0]), "t", "postgres")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cvxchoquet._export.sql", None)
    with pytest.raises(ImportError, match="sql extra"):
        to_sql(fitted("fuzzy"), "t")

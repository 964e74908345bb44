"""Bands, dates, durations and categoricals, in the forms in which tables hold them."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import cvxchoquet as cc
from cvxchoquet import ChoquetGAMRegressor

RNG, N = np.random.default_rng(0), 150
DAYS, CODES, A = RNG.integers(0, 900, N), RNG.integers(0, 3, N), RNG.random(N)
Y = np.sin(DAYS / 150) + CODES + A + 0.05 * RNG.normal(size=N)
DATES = pd.Series(pd.Timestamp("2021-03-01") + pd.to_timedelta(DAYS, "D")).mask(np.arange(N) < 5)
LABELLED = [ChoquetGAMRegressor(), cc.ChoquetRegressor(covariates=["x"], missing="learn")]


def table(column):
    return pd.DataFrame({"a": A, "x": column})


@pytest.mark.parametrize("model", LABELLED)
@pytest.mark.parametrize(
    "labels",
    [
        ["18-29", "30-49", "50+"],
        ["1", "2", "3+"],
        ["<10%", "10-20%", ">20%"],
        ["$0-5k", "$5k-9k", "n/a"],
    ],
)
def test_a_few_bands_are_levels(model, labels):
    X = table(np.array(labels)[CODES])
    assert model.fit(X, CODES + A).score(X, CODES + A) > 0.99


def test_many_codes_that_begin_with_a_letter_are_levels():
    X = table([f"E{day % 30}.9" for day in DAYS])
    assert ChoquetGAMRegressor().fit(X, DAYS % 30).score(X, DAYS % 30) > 0.99


FORMS = {
    "seconds": lambda: table(DATES.astype("datetime64[s]")),
    "nanoseconds": lambda: table(DATES.astype("datetime64[ns]")),
    "zoned": lambda: table(DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "objects": lambda: table(DATES.dt.date),
    "polars": lambda: pl.from_pandas(table(DATES)).with_columns(pl.col("x").cast(pl.Date)),
    "arrow": lambda: pa.Table.from_pandas(table(DATES)),
    "records": lambda: table(DATES).to_dict("records"),
    "ordered": lambda: table(pd.Categorical(DATES, ordered=True)),
}


@pytest.mark.parametrize("form", FORMS)
def test_dates_are_their_numbers_of_days(form, tmp_path):
    numbers = table(np.where(DATES.isna(), np.nan, DAYS))
    expected = ChoquetGAMRegressor().fit(numbers, Y).predict(numbers)
    cc.save(ChoquetGAMRegressor().fit(FORMS[form](), Y), tmp_path / "model.json")
    model = cc.load(tmp_path / "model.json")
    for other in FORMS.values():
        assert_allclose(model.predict(other()), expected, atol=1e-6)
    explained = model.explain({"a": 0.5, "x": date(2022, 1, 31)})
    assert explained.data[0, 1] == "2022-01-31"
    assert "2022-" in model.summary(FORMS[form]())


def test_durations_are_their_numbers_of_days():
    lengths = pd.Series(pd.to_timedelta(DAYS, "h"))
    model = ChoquetGAMRegressor().fit(table(lengths), Y)
    expected = ChoquetGAMRegressor().fit(table(DAYS / 24), Y).predict(table(DAYS / 24))
    for form in (lengths.astype("timedelta64[s]"), lengths.astype(object)):
        assert_allclose(model.predict(table(form)), expected, atol=1e-6)


@pytest.mark.parametrize("column", [DAYS, DATES.astype(str), DATES - DATES.min()])
def test_nothing_else_passes_for_a_date(column):
    model = ChoquetGAMRegressor(k=1).fit(table(DATES), Y)
    with pytest.raises(ValueError, match=r"Column 'x' of X.*Convert it to dates"):
        model.predict(table(column))


@pytest.mark.parametrize("model", LABELLED)
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(
    "labels",
    [
        pd.IntervalIndex.from_breaks([0, 30, 60, 99]),
        pd.Index([2**60, 2**60 + 1, 2**60 + 2]),
        pd.Index([1, 2, 3]),
    ],
    ids=["intervals", "identifiers", "numbers"],
)
def test_a_missing_value_changes_no_other_row(model, labels, ordered):
    whole, holed = (
        table(pd.Categorical.from_codes(codes, labels, ordered))
        for codes in (CODES, np.where(np.arange(N), CODES, -1))
    )
    for X in (whole, holed):
        assert model.fit(X, CODES + A).score(whole, CODES + A) > 0.98
        assert_allclose(model.predict(holed)[1:], model.predict(whole)[1:])


@pytest.mark.parametrize(
    ("labels", "stored"),
    [
        (pd.IntervalIndex.from_breaks([0, 3, 6, 9]), ["(0.0, 3.0]", "(3.0, 6.0]", "(6.0, 9.0]"]),
        (pd.date_range("2020", periods=3), [f"2020-01-0{d}T00:00:00.000000" for d in "123"]),
    ],
)
def test_stored_levels_with_spare_zeros_are_found(labels, stored):
    """The last release stored them so."""
    X, as_stored = (table(pd.Categorical.from_codes(CODES, own)) for own in (labels, stored))
    model = ChoquetGAMRegressor().fit(as_stored, Y)
    assert_allclose(model.predict(X), model.predict(as_stored))


def test_integers_of_128_bits():
    wide = pl.DataFrame({"a": A, "x": pl.Series(CODES, dtype=pl.Int128)})
    model = cc.ChoquetRegressor().fit(table(CODES), Y)
    assert_allclose(model.predict(wide), model.predict(table(CODES)))

"""`tables`: one look-up a frame adds up to the model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from cvxchoquet import ChoquetGAMClassifier, ChoquetGAMRegressor

RNG = np.random.default_rng(0)
X = pd.DataFrame({"age": RNG.integers(18, 80, 300) * 1.0, "power": RNG.lognormal(size=300)})
X["region"] = RNG.choice(["=1+1", "it's", "<b>", None], 300)
X["code"] = pd.Categorical(RNG.choice([1, 2, None], 300))
X["band"] = pd.Categorical(RNG.choice(list("LMH"), 300), list("LMH"), ordered=True)
X["start"] = pd.Timestamp("2024") + pd.to_timedelta(RNG.integers(0, 300, 300), "D")
SIGNAL = np.sin(X.age / 15) + (X.region == "it's") * np.log(X.power) / 2 + X.band.cat.codes / 3
X.loc[:20, "power"] = np.nan
LISTED = {"interactions": [("age", "power", "region")]}
COUNTS = RNG.poisson(np.exp(SIGNAL))
MODELS = {
    "counts": (ChoquetGAMRegressor(loss="poisson", **LISTED), COUNTS),
    "reversed": (ChoquetGAMClassifier(ordered=[True, False], **LISTED), COUNTS > 1),
    "classes": (ChoquetGAMClassifier(**LISTED), COUNTS.clip(0, 2)),
}


@pytest.fixture(scope="module")
def model():
    return MODELS["counts"][0].fit(X, COUNTS)


def looked_up(frames, rows):
    total = 0
    for names, frame in frames.items():
        keys = rows[list(names)].astype(object)
        merged = keys.merge(frame.astype(dict.fromkeys(names, object)), how="left")
        total = total + merged.effect.to_numpy().reshape(len(rows), -1)
    return np.squeeze(total)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "arguments", [{}, {"grid": {"age": [5, 30.5, 99]}, "base": {"age": 41.3, "band": "H"}}]
)
def test_the_look_ups_add_up_to_the_model(name, arguments):
    model, y = MODELS[name]
    frames = model.fit(X, y).tables(**arguments)
    values = {key[0]: frame[key[0]] for key, frame in frames.items() if len(key) == 1}
    base = frames["age",].attrs["base"]
    rows = pd.DataFrame(
        {
            n: v.sample(50, replace=True, random_state=i).reset_index(drop=True)
            for i, (n, v) in enumerate(values.items())
        }
    )
    expected = model.linear_predictor(pd.DataFrame([base] * 50).assign(**rows))
    assert_allclose(
        model.linear_predictor([base])[0] + looked_up(frames, rows), expected, atol=1e-12
    )


def test_an_effect_is_zero_at_the_base_and_labels_are_as_given(model):
    frames = model.tables(base=X.iloc[[30]])
    assert list(frames)[-4:] == [
        ("age", "power"),
        ("age", "region"),
        ("power", "region"),
        ("age", "power", "region"),
    ]
    for names, frame in frames.items():
        at_base = (frame[list(names)] == X.loc[30, list(names)]).any(axis=1)
        assert not frame.effect[at_base].any()
        assert_allclose(frame.relativity, np.exp(frame.effect))
    assert frames["region",].region.tolist() == ["<b>", "=1+1", "it's", None]
    assert list(map(repr, frames["code",].code)) == ["1", "2", "None"]
    assert frames["band",].band.tolist() == list("LMH")
    assert frames["start",].start.dtype.kind == "M"
    assert frames["power",].power.isna().sum() == 1
    assert len(frames["age",]) <= 13


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"height": [1]}}, "grid names 'height'"),
        ({"grid": {"age": 30}}, "a list of values"),
        ({"grid": {"age": [30, 30]}}, "Duplicate"),
        ({"grid": {"region": ["east"]}}, "no level 'east'"),
        ({"base": {"region": "east"}}, "no level 'east'"),
        ({"base": X[:2]}, "one value"),
        ({"grid": dict.fromkeys(["age", "power"], range(2000))}, "the limit is 2,000,000"),
    ],
)
def test_bad_input(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.tables(**arguments)


def test_a_feature_named_effect_is_refused():
    with pytest.raises(ValueError, match="need the name 'effect'"):
        ChoquetGAMRegressor(k=1).fit(X[["age"]].set_axis(["effect"], axis=1), COUNTS).tables()

"""What was released keeps working: results, signatures and pickles."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from released import programs, stored
from sklearn.base import clone

import cvxchoquet as cc

RESULTS = json.loads((programs.HERE / "results.json").read_text(encoding="utf-8"))
SIGNATURES = json.loads((programs.HERE / "signatures.json").read_text(encoding="utf-8"))
# Each has its upgrade step in docs/changelog.md.
CHANGED_DEFAULTS = {"ChoquetRegressor": ["alpha"]}


def assert_as_released(found, name, tolerance):
    assert found.keys() == RESULTS[name].keys()
    for key, expected in RESULTS[name].items():
        assert_allclose(found[key], expected, rtol=tolerance, atol=tolerance, err_msg=key)


@pytest.mark.parametrize("name", sorted(RESULTS.keys() - {"levels"}))
def test_programs_give_the_released_results(name):
    # That result was itself 1e-5 off: test_certificates.py has the right one.
    tolerance = 2e-5 if name == "fuzzy heavy" else 1e-6
    assert_as_released(programs.PROGRAMS[name](), name, tolerance)


def test_levels_give_the_released_bands():
    """The release averaged them by their widths in the training range, which outliers sway."""
    model = programs.fit(programs.MODELS["levels"])
    inputs = model.scaler_.transform(programs.X)
    widths = np.diff(model.level_edges_.clip(inputs.min(), inputs.max()))
    masses = np.average([mu.moebius() for mu in model.level_capacities_], axis=0, weights=widths)
    assert_as_released(programs.describe(model) | {"masses": masses}, "levels", 1e-6)


def test_released_calls_stay_valid():
    current = programs.public_objects()
    assert SIGNATURES.keys() - current.keys() == set()
    for name, released in SIGNATURES.items():
        if released is None:
            continue
        now = programs.signature(current[name])
        positional = [p for p in released if p[1].startswith("POSITIONAL")]
        assert now[: len(positional)] == positional, name
        changed = [p[0] for p in released if p not in now]
        assert changed == CHANGED_DEFAULTS.get(name, []), name
        assert [p for p in now if p not in released and p[2] is None] == [], name


@pytest.fixture
def unpickled():
    return pickle.loads((programs.HERE / "objects.pickle").read_bytes())


@pytest.mark.parametrize("name", programs.PICKLED)
def test_pickled_models_predict_save_and_refit(unpickled, name, tmp_path):
    model = unpickled[name]
    assert_as_released(programs.describe(model), name, 1e-12)
    expected = programs.MODELS[name].get_params()
    assert model.get_params() == expected | (
        {"alpha": 1} if expected.get("alpha") == "auto" else {}
    )
    assert "optimal" in repr(model.report_)
    cc.save(model, tmp_path / "model.json")
    assert_as_released(programs.describe(cc.load(tmp_path / "model.json")), name, 1e-12)
    for again in (clone(model), model):
        assert_as_released(programs.describe(programs.fit(again)), name, 1e-6)


def test_other_pickles(unpickled):
    assert unpickled["capacity"] == cc.Capacity.owa([0.5, 0.3, 0.2], list("xyz"))
    assert not unpickled["coverage"].unreached_share(programs.X).any()


FROZEN = sorted(programs.HERE.glob("format_*"))


def assert_same(found, expected, where=""):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), where
        for key in expected:
            assert_same(found[key], expected[key], f"{where}/{key}")
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, where)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-11, abs=1e-11, nan_ok=True), where
    else:
        assert found == expected, where


@pytest.fixture(params=FROZEN, ids=lambda folder: folder.name)
def frozen(request):
    folder = request.param
    answers = json.loads((folder / "answers.json").read_bytes())
    return folder, answers, *pickle.loads((folder / "objects.pickle").read_bytes())


@pytest.mark.parametrize("name", stored.MODELS)
def test_stored_models_answer_as_they_did(frozen, name, tmp_path):
    folder, answers, models, *_ = frozen
    copies = [models[name], pickle.loads(pickle.dumps(models[name]))]
    if name not in stored.PICKLED_ONLY:
        copies.append(cc.load(folder / f"{name}.json"))
        for copy in copies[::2]:
            cc.save(copy, tmp_path / "model.json")
            copies.append(cc.load(tmp_path / "model.json"))
    for copy in copies:
        assert type(copy) is type(stored.MODELS[name][0])
        assert_same(stored.answers_of(name, copy), answers[name])


@pytest.mark.parametrize("name", stored.MODELS)
def test_stored_models_can_be_fitted_again(frozen, name):
    model, (template, columns, target) = frozen[2][name], stored.MODELS[name]
    rows, y = stored.COLUMNS[columns](stored.TABLE), stored.TARGETS[target]
    assert repr(model) == repr(template)
    assert (model.fit(rows, y).predict(rows) == clone(template).fit(rows, y).predict(rows)).all()


def test_other_stored_objects_answer_as_they_did(frozen):
    _, answers, _, others, loaded = frozen
    for objects in (others, pickle.loads(pickle.dumps(others))):
        assert_same(stored.answers_of_others(objects), answers["others"])
    assert_same(stored.answers_of("poisson", loaded), answers["poisson"])
    with pytest.raises(ValueError, match="not saved: floor"):
        loaded.fit(stored.TABLE, stored.Y)


def test_a_stored_elicitation_knows_its_statements(frozen):
    elicitation = frozen[3]["elicitation"]
    before = list(elicitation.statements)
    elicitation.prefer("v", "x")
    assert list(elicitation.statements) == before

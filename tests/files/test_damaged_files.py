"""A damaged file is refused with its cause, and one that was only saved again opens."""

import json
import os
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from released import stored

import cvxchoquet as cc

OLD = Path(stored.__file__).with_name("format_5")
GONE = object()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def saved(name, path):
    """The stored model of this name, which is also written to the path in today's format."""
    cc.save(model := cc.load(OLD / f"{name}.json"), path)
    return model


def output(name, model):
    rows = stored.COLUMNS[stored.MODELS[name][1]](stored.NEW)
    return getattr(model, "predict_proba", model.predict)(rows)


def damage(path, changes):
    """Set, map or delete the fields with these dotted names."""
    content = json.loads(path.read_bytes())
    for place, value in changes.items():
        *parents, key = [int(part) if part.isdigit() else part for part in place.split(".")]
        parent = reduce(getitem, parents, content)
        if value is GONE:
            del parent[key]
        else:
            parent[key] = value(parent[key]) if callable(value) else value
    path.write_text(json.dumps(content))


def places(node):
    is_list = isinstance(node, list)
    for key in [*node] if isinstance(node, dict) else range(min(len(node), 6)) if is_list else ():
        yield node, key
        if not is_list or key < 2 or isinstance(node[key], dict):
            yield from places(node[key])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["grades", "additive", "poisson"])
def test_a_file_that_was_saved_again_opens(name, encoding, path):
    model = saved(name, path)

    def as_javascript_does(text):
        return int(float(text)) if float(text).is_integer() else float(text)

    for source in (path, OLD / f"{name}.json"):
        content = json.loads(source.read_bytes(), parse_float=as_javascript_does)
        text = json.dumps(content, indent=1, sort_keys=True, ensure_ascii=False)
        path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert (output(name, cc.load(path)) == output(name, model)).all()


@pytest.mark.parametrize("name", ["grades", "poisson", "additive_classifier", "regressor_search"])
def test_any_change_is_refused(name, path):
    saved(name, path)
    content = json.loads(path.read_bytes())
    for node, key in places(content):
        original = node[key]
        changed = original + 1e-9 if isinstance(original, float) else 2
        for junk in (None, [], {}, "x", changed):
            if junk != original:
                node[key] = junk
                path.write_text(json.dumps(content))
                with pytest.raises(ValueError, match=r"Cannot load .*model\.json"):
                    cc.load(path)
        node[key] = original


@pytest.mark.parametrize("name", ["grades", "poisson", "additive_classifier"])
def test_junk_in_an_old_file_is_refused_or_harmless(name, path):
    expected = output(name, cc.load(OLD / f"{name}.json"))
    content = json.loads((OLD / f"{name}.json").read_bytes())
    for node, key in places(content):
        original = node[key]
        for junk in (None, [], {}, float("nan"))[key == "effect" :]:  # where null is a valid value
            node[key] = junk
            path.write_text(json.dumps(content))
            try:
                found = output(name, cc.load(path))
            except ValueError:
                continue
            assert (found == expected).all(), (key, junk)
        node[key] = original


INTEGRAL = "model.blocks.0"


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("ridge", {"format": GONE}, "not a cvxchoquet file"),
        ("ridge", {"format_version": 7}, "version 7 is newer"),
        ("ridge", {"format_version": 5}, "fitted is missing"),
        ("ridge", {"kind": "os.system"}, "kind is unknown"),
        ("ridge", {"checksum": GONE}, "checksum"),
        ("ridge", {"parameters.fit": 1}, "fit is not a parameter"),
        ("ridge", {"parameters.alpha": {"float": "one"}}, "parameter alpha"),
        ("ridge", {"parameters.alpha": 2.0}, "checksum"),
        ("ridge", {"model.blocks.1.value": 2.0}, "checksum"),
        ("ridge", {"model.blocks.1.value": np.nan}, "NaN"),
        ("ridge", {"model.blocks.1.block": "code"}, r"Invalid value 'code'.*blocks\[1\]"),
        ("ridge", {"model.link": {"link": "user", "loss": "os.system"}}, "must be a Loss"),
        ("ridge", {f"{INTEGRAL}.average.coefficients.0": GONE}, "5 entries where 6"),
        ("ridge", {f"{INTEGRAL}.average.criteria": list("xyz")}, "do not match"),
        ("ridge", {f"{INTEGRAL}.scaling.width.0": 0}, "width must be positive"),
        ("ridge", {f"{INTEGRAL}.scaling": GONE}, "missing required field `scaling`"),
        ("max_bias", {f"{INTEGRAL}.bands.0": GONE}, "bands has 2 entries where 3"),
        ("max_bias", {f"{INTEGRAL}.bias.model": "chain"}, "3 entries where 8"),
        ("classifier", {f"{INTEGRAL}.scaling.knots.0": lambda k: k[::-1]}, "knots must ascend"),
        ("classifier", {"model.link.dtype": "U500000000"}, "dtype"),
        ("classifier", {"model.link.labels": ["yes", "no"]}, "classes must ascend"),
        ("grades", {"model.link.cutpoints.1": GONE}, "cutpoints has 1 entries where 2"),
        ("poisson", {f"{INTEGRAL}.average.subsets": [[0, 7]]}, "positions of criteria"),
        ("additive", {"model.blocks.0.tables.0.values.0": GONE}, r"values has.*tables\[0\]"),
        ("additive", {"model.blocks.0.tables.0.axes.0.feature": 9}, "no column 9"),
        ("regressor_search", {"model.search.best_index": 99}, "best_index"),
    ],
)
def test_damage_is_named(name, changes, message, path):
    saved(name, path)
    damage(path, changes)
    with pytest.raises(ValueError, match=f"model.json: .*{message}"):
        cc.load(path)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("ridge", {"fitted.intercept": GONE}, "intercept is missing"),
        ("ridge", {"fitted.bias": [0.0]}, "the bias has 1 entries"),
        ("ridge", {"fitted.features": lambda f: f[::-1]}, "do not match"),
        ("ridge", {"fitted.typical_row": GONE}, "typical_row is missing"),
        ("ridge", {"fitted.levels_capacities": []}, "unknown field"),
        ("ridge", {"fitted.capacity.criteria": [*range(70)], "fitted.capacity.k": 2}, "columns"),
        ("max_bias", {"fitted.level_capacities": GONE}, "level_capacities has 1 entries where 3"),
        ("max_bias", {"fitted.inner_edges": GONE}, "bands has 3 entries where 1"),
        ("poisson", {"fitted.link": GONE}, "link is missing"),
        ("poisson", {"fitted.capacity.subsets": GONE}, "4 entries where 6"),
        ("poisson", {"fitted.capacity.subsets": [["a", "z"]]}, "Unknown criterion 'z'"),
        ("grades", {"fitted.cutpoints": GONE}, "cutpoints has 1 entries"),
        ("grades", {"fitted.grades": GONE}, "grades is missing"),
        ("grades", {"fitted.covariates": GONE}, "columns has 6 entries"),
        ("grades", {"fitted.columns.1.median": GONE}, "median is missing"),
        ("grades", {"fitted.missing_effects.0": GONE}, "missing_effects has"),
        ("additive", {"fitted.tables.0": GONE}, "tables has"),
        ("additive", {"fitted.tables.0.axes.0.column": "x"}, "none of the columns"),
        ("additive", {"fitted.columns.4.levels": GONE}, "knots is missing"),
        ("regressor_search", {"fitted.selection": GONE}, "selection is missing"),
    ],
)
def test_damage_to_an_old_file_is_named(name, changes, message, path):
    path.write_bytes((OLD / f"{name}.json").read_bytes())
    damage(path, changes)
    with pytest.raises(ValueError, match=f"model.json: .*{message}"):
        cc.load(path)


def test_truncated_and_oversized_files(path):
    saved("ridge", path)
    for content in (path.read_bytes()[:-40], b"", b"\x80\x04pickle", b"[" * 100_000):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not valid JSON"):
            cc.load(path)
    os.truncate(path, 2**29)
    with pytest.raises(ValueError, match="larger than"):
        cc.load(path)

"""A file whose parts contradict each other is refused, and an honest one opens."""

import json
from functools import cache, reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference
from sklearn.base import clone, is_classifier

import cvxchoquet as cc

X, Y, LABELS = reference.sample(40, d=3)
FRAME = pd.DataFrame(X, columns=list("abc"))
FRAME["c"] = pd.cut(FRAME["c"], 3, labels=["low", "mid", "high"])
BINARY = 1.0 * (X > 0.5)
GRADES = np.digitize(Y, np.quantile(Y, [0.25, 0.5, 0.75]))
GONE = object()
MODELS = {
    "plain": cc.ChoquetRegressor(alpha=1),
    "levels": cc.ChoquetRegressor(alpha=1, levels=3, bias="max", directions={"b": -1}),
    "no ridge": cc.ChoquetRegressor(levels=3, alpha=0, bias=None, scaling=None),
    "poisson": cc.ChoquetRegressor(loss="poisson", scaling="minmax", penalty=cc.lasso),
    "edited": cc.ChoquetRegressor(levels=2, edit=lambda problem, X, y: None),
    "measure": cc.FuzzyMeasureRegressor(constraints=[lambda mu: mu["a"] >= 0.1]),
    "classifier": cc.ChoquisticClassifier(levels=2, class_weight={1: 2}, bounded_threshold=True),
    "grades": cc.ChoquisticClassifier(ordered=[0, 1, 2, 3], covariates=["a"], missing="learn"),
    "search": cc.ChoquetRegressorCV(ks=[2, 3], levels=[2], alphas=[0.1, 1, 10]),
}


def output(model, rows=FRAME):
    return model.decision_function(rows) if is_classifier(model) else model.predict(rows)


@cache
def fitted(name):
    return clone(MODELS[name]).fit(FRAME, {"classifier": LABELS, "grades": GRADES}.get(name, Y))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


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


LOST = {"fitted.level_capacities": GONE, "fitted.inner_edges": GONE}
MASS = "moebius_in_cardinality_order.0"


@pytest.mark.parametrize("name", MODELS)
def test_an_honest_file_needs_no_excuse(name, path):
    cc.save(fitted(name), path)
    assert "not_as_fitted" not in json.loads(path.read_bytes())
    assert (output(cc.load(path)) == output(fitted(name))).all()


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        *[(name, LOST, "level_capacities") for name in ("levels", "no ridge", "edited", "search")],
        ("levels", {"fitted.level_capacities.2": GONE, "fitted.inner_edges.1": GONE}, "3 entries"),
        ("grades", {"fitted.cutpoints": GONE}, "cutpoints is missing"),
        ("grades", {"fitted.cutpoints.1": GONE}, "1 entries where 2"),
        ("grades", {"fitted.cutpoints.1": 1e-9}, "cutpoints must be positive, and ascend"),
        ("grades", {"fitted.grades": GONE}, "unless there are grades"),
        ("grades", {"fitted.grades.0": 7}, "grades must be"),
        ("grades", {"fitted.grades": [3, 2, 1, 0]}, "parameters.ordered"),
        ("grades", {"parameters.ordered": GONE}, "parameters.ordered"),
        ("grades", {"fitted.missing_effects.0": GONE}, "missing_effects must list"),
        ("grades", {"fitted.covariates": GONE}, "covariates is missing"),
        ("grades", {"fitted.columns.1.median": GONE}, "median is missing"),
        ("grades", {"parameters.covariates": ["b"]}, "parameters.covariates"),
        ("grades", {"parameters.missing": GONE}, "parameters.missing"),
        ("classifier", {"fitted.cutpoints": [1.0]}, "1 entries where 0"),
        ("plain", {"fitted.cutpoints": [1.0]}, "no part of a ChoquetRegressor"),
        ("levels", {"fitted.level_capacities": []}, "level_capacities is empty"),
        ("levels", {f"fitted.capacity.{MASS}": 7.0}, "capacity is no weighted average"),
        ("levels", {"parameters.levels": 2}, "parameters.levels"),
        ("levels", {"parameters.levels": 4}, "parameters.levels"),
        ("plain", {"parameters.levels": 4}, "parameters.levels"),
        ("plain", {"parameters.k": None}, "parameters.k contradicts fitted.capacity.k"),
        ("plain", {"parameters.k": "two"}, "parameters.k"),
        ("plain", {"parameters.k": GONE}, "parameters.k is missing"),
        ("plain", {"parameters.alpha": 2.0}, "parameters.alpha"),
        ("plain", {"parameters.alpha": {"float": "one"}}, "parameters.alpha.float"),
        ("plain", {f"fitted.capacity.{MASS}": 7.0}, "terms.ridge"),
        ("plain", {"fitted.capacity.values_in_binary_order": []}, "does not go with k=2"),
        ("levels", {"fitted.bias": []}, "fitted.bias"),
        ("plain", {"fitted.bias": [0.0, 0.0, 1.0]}, "fitted.bias"),
        ("no ridge", {"fitted.intercept": 1.0}, "intercept"),
        ("plain", {"parameters.scaling": "quantile"}, "parameters.scaling"),
        ("plain", {"parameters.scaling": None}, "parameters.scaling"),
        ("levels", {"parameters.scaling": "minmax"}, "inner_edges"),
        ("no ridge", {"fitted.features.0.width": 2.0}, "parameters.scaling"),
        (
            "classifier",
            {f"fitted.features.{i}.{key}": GONE for i in range(3) for key in ("knots", "ranks")},
            "parameters.scaling",
        ),
        ("classifier", {"fitted.features.0.ranks": lambda r: [2 * x for x in r]}, "ranks"),
        ("classifier", {"fitted.features.2.categories.0": GONE}, "categories"),
        ("levels", {"fitted.features.0.direction": -1}, "parameters.directions"),
        ("levels", {"fitted.features.1.direction": 1}, "parameters.directions"),
        ("levels", {"parameters.directions": {"mapping": [["z", -1]]}}, "parameters.directions"),
        ("plain", {"parameters.directions": [1, 1]}, "parameters.directions"),
        ("poisson", {"fitted.link": "identity"}, "fitted.link"),
        ("poisson", {"fitted.link": GONE, "format_version": 1}, "fitted.link"),
        ("poisson", {"parameters.loss": "squared"}, "fitted.link"),
        ("poisson", {"parameters.penalty": None}, "parameters.penalty"),
        ("poisson", {"parameters.penalty_weight": "n/a"}, "parameters.penalty_weight"),
        ("edited", {"parameters.edit": GONE}, "edit"),
        ("measure", {"parameters.constraints": None}, "parameters.constraints"),
        ("measure", {f"fitted.capacity.{MASS}": 7.0}, "fitted.capacity"),
        ("measure", {"fitted.features.0.center": 1.0}, "fitted.features"),
        ("measure", {"fitted.intercept": 1.0}, "fitted.intercept is no part"),
        ("measure", {"fitted.report.violations": GONE}, "violations"),
        ("measure", {"fitted.report.violations": {}, "fitted.held_monotone": {}}, "duals"),
        ("measure", {"fitted.held_monotone": {"other": [1, 1, 1]}}, "held_monotone.other"),
        ("measure", {"fitted.held_monotone.monotone.0": 2}, "held_monotone.monotone"),
        ("plain", {"fitted.typical_row": GONE}, "typical_row is missing"),
        ("plain", {"fitted.typical_row.0": GONE}, "typical_row has 2 entries"),
        ("plain", {"fitted.report.objective": 1e3}, "objective"),
        ("classifier", {"fitted.classes": [1, 0]}, "classes must ascend"),
        ("classifier", {"fitted.classes": [0, 2]}, "parameters.class_weight"),
        ("classifier", {"fitted.classes_dtype": "U500000000"}, "classes_dtype"),
        ("classifier", {"fitted.precision": lambda p: 2 * p}, "precision"),
        ("classifier", {"fitted.intercept": 1.0}, "parameters.bounded_threshold"),
        ("classifier", {"fitted.link": {"loss": "PoissonLoss", "arguments": {}}}, "fitted.link"),
        ("search", {"parameters.ks": [1]}, "parameters.ks"),
        ("search", {"parameters.levels": [1, 8]}, "parameters.levels"),
        ("search", {"parameters.alphas": [0.1, 1]}, "parameters.alphas"),
        ("search", {"parameters.max_coefficients": 12}, "parameters.max_coefficients"),
        ("search", {"fitted.selection.k": lambda ks: [1] * len(ks)}, "selection.k"),
        ("search", {"fitted.selection.k.5": 2.5}, "selection.k"),
        ("search", {"fitted.selection.levels": lambda n: [1] * len(n)}, "selection.levels"),
        ("search", {"fitted.selection.best_index": lambda i: i + (-1 if i % 3 else 1)}, "best"),
    ],
)
def test_a_contradiction_is_named(name, changes, message, path):
    cc.save(fitted(name), path)
    damage(path, changes)
    with pytest.raises(ValueError, match=f"model.json: .*{message}"):
        cc.load(path)


@pytest.mark.parametrize(
    ("name", "changes", "listed"),
    [
        ("levels", {"k": 1, "levels": 1, "bias": None, "alpha": 5}, "alpha bias k levels"),
        ("plain", {"levels": 8, "loss": "poisson", "verbose": True}, "levels loss"),
        ("plain", {"scaling": "?", "directions": {"z": 0}, "k": -1}, "directions k scaling"),
        ("poisson", {"loss": "squared", "penalty": None}, "loss penalty"),
        ("measure", {"constraints": None}, "constraints"),
        ("search", {"ks": [1], "alphas": [7.0]}, "alphas ks"),
    ],
)
def test_parameters_changed_after_the_fit_are_kept_beside_it(name, changes, listed, path):
    cc.save(fitted(name), path)
    cc.save(cc.load(path).set_params(**changes), path)
    assert json.loads(path.read_bytes())["not_as_fitted"] == listed.split()
    loaded = cc.load(path)
    assert changes.items() <= loaded.get_params().items()
    assert (output(loaded) == output(fitted(name))).all()


def test_an_excuse_does_not_cover_lost_bands(path):
    cc.save(fitted("levels"), path)
    cc.save(cc.load(path).set_params(levels=1, alpha=0), path)
    damage(path, LOST)
    with pytest.raises(ValueError, match="level_capacities"):
        cc.load(path)


def test_a_model_that_would_not_open_is_not_saved(path):
    model = clone(MODELS["classifier"]).fit(FRAME, LABELS)
    model.precision_ = -1.0
    with pytest.raises(ValueError, match=r"Cannot save.*precision"):
        cc.save(model, path)
    assert not path.exists()


def test_a_series_as_a_grid_comes_back_as_its_values(path):
    cc.save(cc.ChoquetRegressorCV(alphas=pd.Series([0.5, 5.0])).fit(X, Y), path)
    assert cc.load(path).alphas == [0.5, 5.0]


class TestFilesWithoutTheCountOfBands:
    def test_bands_that_ties_merged(self, path):
        model = cc.ChoquetRegressor(alpha=1, levels=3, scaling="minmax").fit(BINARY, Y)
        assert len(model.level_capacities_) == 1
        cc.save(model, path)
        assert (cc.load(path).predict(X) == model.predict(X)).all()
        damage(path, {"fitted.bands": GONE, "not_as_fitted": GONE})
        assert (cc.load(path).predict(X) == model.predict(X)).all()

    @pytest.mark.parametrize("name", ["levels", "classifier", "search"])
    def test_the_ridge_shows_lost_bands(self, name, path):
        cc.save(fitted(name), path)
        damage(path, LOST | {"fitted.bands": GONE})
        with pytest.raises(ValueError, match="level_capacities"):
            cc.load(path)

    def test_without_a_ridge_there_is_a_warning(self, path):
        cc.save(fitted("no ridge"), path)
        damage(path, LOST | {"fitted.bands": GONE})
        with pytest.warns(cc.FitWarning, match="level_capacities"):
            cc.load(path)

    def test_parameters_that_were_changed_after_the_fit(self, path):
        released = Path(__file__).parent / "saved" / "format_1" / "ChoquisticClassifierCV.json"
        expected = output(cc.load(released), X)
        path.write_bytes(released.read_bytes())
        damage(path, {"parameters.bounded_threshold": True, "parameters.solver": "OSQP"})
        assert (output(cc.load(path), X) == expected).all()
        damage(path, {"parameters.scaling": None, "parameters.ks": [3]})
        with pytest.warns(cc.FitWarning, match=r"parameters.(ks|scaling) contradicts") as caught:
            assert np.array_equal(output(cc.load(path), X), expected)
        assert len(caught) == 2
        damage(path, {"not_as_fitted": ["ks", "scaling"]})
        assert np.array_equal(output(cc.load(path), X), expected)

"""A fitted estimator as JSON."""

from dataclasses import asdict
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.serialization import read_capacity, write_capacity
from cvxchoquet._estimators.base import ChoquetModel
from cvxchoquet._estimators.classifier import ChoquisticClassifier, Classification
from cvxchoquet._estimators.regressors import ChoquetRegressor, FuzzyMeasureRegressor
from cvxchoquet._estimators.selection import ChoquetRegressorCV, ChoquisticClassifierCV, Selection
from cvxchoquet._files.parameters import read_parameter, write_parameter
from cvxchoquet._files.scalers import read_scaler, write_scaler
from cvxchoquet._input.fields import Fields, plain_name
from cvxchoquet._solving.report import Report

MODELS: dict[str, Any] = {
    model.__name__: model
    for model in (
        ChoquetRegressor,
        ChoquetRegressorCV,
        ChoquisticClassifier,
        ChoquisticClassifierCV,
        FuzzyMeasureRegressor,
    )
}
_RESULT_COUNTS = ("k", "levels")
_RESULT_NUMBERS = ("alpha", "mean_test_score", "std_test_score")


def write_model(model: ChoquetModel) -> dict[str, Any]:
    check_is_fitted(model)
    fitted: dict[str, Any] = {
        "capacity": write_capacity(model.capacity_),
        "features": write_scaler(model.scaler_),
        "report": asdict(model.report_),
    }
    if len(model.level_capacities_) > 1 or model.level_capacities_[0] != model.capacity_:
        fitted["level_capacities"] = [write_capacity(c) for c in model.level_capacities_]
        fitted["inner_edges"] = model.level_edges_[1:-1].tolist()
    if isinstance(model, Classification):
        fitted["classes"] = [plain_name(label) for label in model.classes_]
        fitted["classes_dtype"] = (
            "text" if model.classes_.dtype.kind == "U" else model.classes_.dtype.name
        )
        fitted |= {"precision": model.precision_, "intercept": model.intercept_}
    elif not isinstance(model, FuzzyMeasureRegressor):
        fitted |= {"intercept": model.intercept_, "bias": model.bias_.tolist()}
    if isinstance(model, Selection):
        results = {key: model.cv_results_[key].tolist() for key in _RESULT_COUNTS + _RESULT_NUMBERS}
        fitted["selection"] = {"best_index": model.best_index_, **results}
    parameters = {name: write_parameter(v) for name, v in model.get_params(deep=False).items()}
    return {"parameters": parameters, "fitted": fitted}


def read_model(kind: str, fields: Fields) -> ChoquetModel:
    model: ChoquetModel = MODELS[kind]()
    parameters, fitted = fields.child("parameters"), fields.child("fitted")
    for name in parameters:
        if name not in model.get_params(deep=False):
            raise parameters.fault(name, f"is not a parameter of {kind}")
        setattr(model, name, read_parameter(parameters.get(name), f"parameters.{name}"))
    model.capacity_ = read_capacity(fitted.child("capacity"))
    model._describe_features(read_scaler(fitted, Criteria(model.capacity_.criteria)))
    model.report_ = _read_report(fitted.child("report"))
    _read_levels(model, fitted)
    if isinstance(model, Classification):
        _read_classification(model, fitted)
    elif not isinstance(model, FuzzyMeasureRegressor):
        model.intercept_, model.bias_ = fitted.number("intercept"), fitted.numbers("bias")
        if model.bias_.size not in (0, model.n_features_in_, 2**model.n_features_in_):
            raise fitted.fault("bias", "must have 0, d or 2^d entries")
    if isinstance(model, Selection):
        _read_selection(model, fitted.child("selection"))
    return model


def _read_levels(model: ChoquetModel, fitted: Fields) -> None:
    model.level_capacities_, inner = [model.capacity_], np.zeros(0)
    if "level_capacities" in fitted or "inner_edges" in fitted:
        model.level_capacities_ = list(map(read_capacity, fitted.children("level_capacities")))
        inner = fitted.numbers("inner_edges", len(model.level_capacities_) - 1)
    shapes = {(c.criteria, c.k) for c in [model.capacity_, *model.level_capacities_]}
    if len(shapes) > 1:
        raise fitted.fault("level_capacities", "must have the criteria and k of the capacity")
    if (np.diff(inner) <= 0).any():
        raise fitted.fault("inner_edges", "must ascend")
    model.level_edges_ = np.array([-np.inf, *inner, np.inf])


def _read_classification(model: Classification, fitted: Fields) -> None:
    classes, dtype = fitted.names("classes"), fitted.get("classes_dtype", str)
    try:
        model.classes_ = np.array(classes, dtype=str if dtype == "text" else np.dtype(dtype))
    except (TypeError, ValueError, OverflowError) as error:
        raise fitted.fault("classes_dtype", "does not fit the classes") from error
    if model.classes_.tolist() != classes or len(set(classes)) != len(classes) or len(classes) != 2:
        raise fitted.fault("classes", "must be two different labels of the type classes_dtype")
    model.precision_, model.intercept_ = fitted.number("precision"), fitted.number("intercept")
    if model.precision_ < 0:
        raise fitted.fault("precision", "must not be negative")
    if abs(model.capacity_.total - 1) > 1e-9:
        raise fitted.fault("capacity", "must have total 1")


def _read_selection(model: Selection, selection: Fields) -> None:
    count, best = len(selection.get("k", list)), selection.get("best_index", int)
    if not 0 <= best < count:
        raise selection.fault("best_index", "is out of range")
    results = {key: selection.numbers(key, count) for key in _RESULT_COUNTS + _RESULT_NUMBERS}
    model._describe_search(
        results | {key: results[key].astype(int) for key in _RESULT_COUNTS}, best
    )


def _read_report(report: Fields) -> Report:
    def by_name(key: str) -> dict[str, float]:
        entries = report.child(key)
        return {name: entries.number(name) for name in entries}

    return Report(
        report.get("solver", str),
        report.get("status", str),
        report.number("objective"),
        by_name("terms"),
        by_name("violations"),
        report.number("seconds"),
    )

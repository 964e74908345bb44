"""A fitted estimator as JSON."""

from typing import Any

import numpy as np

from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._estimators.base import ChoquetModel, fitted_blocks_of, predictor_of
from cvxchoquet._estimators.classifier import ChoquisticClassifier, Classification
from cvxchoquet._estimators.predictor import FittedPredictor
from cvxchoquet._estimators.regressors import ChoquetRegressor, FuzzyMeasureRegressor
from cvxchoquet._estimators.selection import (
    ChoquetRegressorCV,
    ChoquisticClassifierCV,
    Selection,
    search_attributes,
)
from cvxchoquet._files.losses import read_link, write_link
from cvxchoquet._files.parameters import read_parameter, write_parameter
from cvxchoquet._files.reports import read_report, write_report
from cvxchoquet._files.scalers import read_scaler, write_scaler
from cvxchoquet._input.fields import Fields, plain_name
from cvxchoquet._modeling.losses.built_in import BUILT_IN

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


def write_model(model: ChoquetModel) -> tuple[int, dict[str, Any]]:
    """The oldest format that holds the model, and the content."""
    predictor = predictor_of(model)
    fitted: dict[str, Any] = {}
    for block in predictor.blocks:
        fitted |= block.write()
    fitted |= {"features": write_scaler(predictor.scaler), "report": write_report(model.report_)}
    if isinstance(model, Classification):
        fitted["classes"] = [plain_name(label) for label in model.classes_]
        fitted["classes_dtype"] = (
            "text" if model.classes_.dtype.kind == "U" else model.classes_.dtype.name
        )
    if isinstance(model, Selection):
        results = {key: model.cv_results_[key].tolist() for key in _RESULT_COUNTS + _RESULT_NUMBERS}
        fitted["selection"] = {"best_index": model.best_index_, **results}
    parameters = {name: write_parameter(v) for name, v in model.get_params(deep=False).items()}
    if model.edit is None:
        del parameters["edit"]
    content = {"parameters": parameters, "fitted": fitted}
    has_loss_object = type(getattr(model, "loss", None)) in BUILT_IN.values()
    has_link = predictor.link is not None
    if not (has_link or has_loss_object or model.report_.duals or "edit" in parameters):
        return 1, content
    fitted["link"] = write_link(predictor.link)
    return 2, content


def read_model(kind: str, fields: Fields, version: int) -> ChoquetModel:
    model: ChoquetModel = MODELS[kind]()
    parameters, fitted = fields.child("parameters"), fields.child("fitted")
    for name in parameters:
        if name not in model.get_params(deep=False):
            raise parameters.fault(name, f"is not a parameter of {kind}")
        setattr(model, name, read_parameter(parameters.get(name), f"parameters.{name}"))
    criteria = Criteria(fitted.child("capacity").names("criteria"))
    blocks = [block.read(fitted, criteria) for block in fitted_blocks_of(model)]
    link = read_link(fitted) if version > 1 or "link" in fitted else None
    attributes = FittedPredictor(read_scaler(fitted, criteria), blocks, link).attributes()
    attributes["report_"] = read_report(fitted.child("report"))
    if isinstance(model, Classification):
        attributes["classes_"] = _read_classes(fitted)
    if isinstance(model, Selection):
        attributes |= _read_selection(fitted.child("selection"))
    model.__dict__.update(attributes)
    return model


def _read_classes(fitted: Fields) -> Any:
    labels, dtype = fitted.names("classes"), fitted.get("classes_dtype", str)
    try:
        classes = np.array(labels, dtype=str if dtype == "text" else np.dtype(dtype))
    except (TypeError, ValueError, OverflowError) as error:
        raise fitted.fault("classes_dtype", "does not fit the classes") from error
    if classes.tolist() != labels or len(set(labels)) != len(labels) or len(labels) != 2:
        raise fitted.fault("classes", "must be two different labels of the type classes_dtype")
    return classes


def _read_selection(selection: Fields) -> dict[str, Any]:
    count, best = len(selection.get("k", list)), selection.get("best_index", int)
    if not 0 <= best < count:
        raise selection.fault("best_index", "is out of range")
    results = {key: selection.numbers(key, count) for key in _RESULT_COUNTS + _RESULT_NUMBERS}
    return search_attributes(
        results | {key: results[key].astype(int) for key in _RESULT_COUNTS}, best
    )

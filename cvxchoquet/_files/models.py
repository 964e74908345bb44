"""A fitted estimator as JSON."""

import json
from collections.abc import Set
from typing import Any

import narwhals as nw

from cvxchoquet._capacity.serialization import has_chosen_subsets, read_capacity
from cvxchoquet._errors import warn
from cvxchoquet._estimators.additive.estimators import (
    AdditiveModel,
    ChoquetGAMClassifier,
    ChoquetGAMRegressor,
)
from cvxchoquet._estimators.base import Model, fitted_blocks_of, fitted_predictor
from cvxchoquet._estimators.classification import Classification
from cvxchoquet._estimators.composition import is_auto
from cvxchoquet._estimators.integral.base import ChoquetModel, predictor_of
from cvxchoquet._estimators.integral.classifier import ChoquisticClassifier
from cvxchoquet._estimators.integral.regressors import ChoquetRegressor, FuzzyMeasureRegressor
from cvxchoquet._estimators.integral_predictor import FittedIntegralPredictor
from cvxchoquet._estimators.predictor import FittedPredictor
from cvxchoquet._estimators.selection.estimators import (
    ChoquetRegressorCV,
    ChoquisticClassifierCV,
    Selection,
)
from cvxchoquet._files.additive import read_columns, write_columns
from cvxchoquet._files.agreement import contradictions, explains_ridge, lacks_bands
from cvxchoquet._files.classes import has_grades, read_classes, write_classes
from cvxchoquet._files.coherence import check_coherence
from cvxchoquet._files.losses import read_link, write_link
from cvxchoquet._files.parameters import read_parameter, write_parameter
from cvxchoquet._files.records import has_record, read_record, write_record
from cvxchoquet._files.reports import read_report, write_report
from cvxchoquet._files.scalers import read_scaler, write_scaler
from cvxchoquet._files.schemas import read_schema, write_schema
from cvxchoquet._files.searches import read_selection, write_selection
from cvxchoquet._input.fields import Fields
from cvxchoquet._input.frames import as_column, entries_of
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._modeling.losses.built_in import BUILT_IN, HuberLoss

MODELS: dict[str, Any] = {
    model.__name__: model
    for model in (
        ChoquetGAMClassifier,
        ChoquetGAMRegressor,
        ChoquetRegressor,
        ChoquetRegressorCV,
        ChoquisticClassifier,
        ChoquisticClassifierCV,
        FuzzyMeasureRegressor,
    )
}
# A fitted attribute of a model from a file without `bands`. Such a file does not say which
# parameters differ from the fit, and saving the model again cannot vouch for more than it did.
_UNVOUCHED = "_unvouched_"
_NOT_AS_FITTED = "not_as_fitted"
_LISTS = ("ks", "levels", "alphas", "penalty_weights", "covariates", "ordered", "extrapolate")
# The first format that has each. Formats before 5 leave them out at their defaults.
_LATER_PARAMETERS = {
    "edit": 2,
    "covariates": 3,
    "missing": 3,
    "ordered": 3,
    "penalty_weights": 3,
    "extrapolate": 6,
}
_NEWS = {
    2: "an edit, duals, a link or a Loss",
    3: "a covariate, a learned gap, a grade or a searched penalty_weight",
    4: "an additive model",
    6: "a trend, a column of times, or a default that the data decide",
}


def write_model(model: Model) -> tuple[int, dict[str, Any]]:
    """The oldest format that holds the model, and the content."""
    predictor, is_vouched = fitted_predictor(model), _UNVOUCHED not in vars(model)
    fitted = (write_schema if isinstance(model, ChoquetModel) else write_columns)(predictor.schema)
    for block in predictor.blocks:
        fitted |= block.write(predictor.schema)
    if isinstance(model, ChoquetModel):
        fitted |= {"bands": len(model.level_capacities_)} if is_vouched else {}
        fitted["features"] = write_scaler(model.scaler_)
    fitted["report"] = write_report(model.report_)
    fitted |= write_record(model)
    if isinstance(model, Classification):
        fitted |= write_classes(model)
    given = model.get_params(deep=False)
    if isinstance(model, Selection):
        fitted["selection"] = write_selection(model)
    given |= {name: _as_list(given[name]) for name in _LISTS if name in given}
    version = _oldest_format(model)
    unused = _optional_parameters(model, version) - _later_parameters(model)
    if isinstance(model, ChoquetModel) and model.interactions is not None:
        unused.remove("interactions")
        given["interactions"] = _as_subsets(model.interactions)
    parameters = {
        name: write_parameter(value) for name, value in given.items() if name not in unused
    }
    if version > 1:
        fitted["link"] = write_link(predictor.link)
    content = {"parameters": parameters, "fitted": fitted}
    # Judged as `load` will see it, so that no file is written that it refuses.
    try:
        copy = _read_parts(type(model).__name__, Fields(json.loads(json.dumps(content))), version)
    except ValueError as error:
        raise ValueError(f"Cannot save this model, as its file would not open: {error}.") from error
    differing = sorted(contradictions(copy, strict=is_vouched))
    return version, content | ({_NOT_AS_FITTED: differing} if differing else {})


def read_model(kind: str, fields: Fields, version: int) -> Model:
    model = _read_parts(kind, fields, version)
    strict = _UNVOUCHED not in vars(model)
    excused = fields.names(_NOT_AS_FITTED) if _NOT_AS_FITTED in fields else []
    found = contradictions(model, strict)
    for name, parts in found.items():
        if name in excused:
            continue
        # Older files were written whatever `set_params` had changed, and must still open.
        is_lost = name == "loss" or (name == "levels" and lacks_bands(model))
        if not (strict or is_lost):
            warn(
                f"The file's parameters.{name} contradicts fitted.{parts}. That is right if it was "
                "changed after the fit, by which the model predicts. Otherwise the file is damaged."
            )
        else:
            raise fields.child("parameters").fault(
                name,
                f"contradicts fitted.{parts}. If only parameters were changed after the fit, "
                f'add "{_NOT_AS_FITTED}": {json.dumps(sorted(found))} beside "parameters"',
            )
    if version > _oldest_format(model):
        raise fields.fault(
            "format_version", f"says that there is {_NEWS[version]}, but none is there"
        )
    if isinstance(model, ChoquetModel) and version < 5 and has_chosen_subsets(model.capacity_):
        raise fields.fault("format_version", "must be 5 for a capacity on chosen subsets")
    if isinstance(model, AdditiveModel) and version < _oldest_format(model):
        raise fields.fault("format_version", f"must be {_oldest_format(model)} for a {kind}")
    doubtful = not strict and "level_capacities" not in fields.child("fitted")
    if doubtful and lacks_bands(model) and explains_ridge(model) is None:
        warn(
            "The file asks for several levels, but has no fitted.level_capacities. That is right "
            "if ties in the data left one band. If they were lost, its predictions are wrong."
        )
    return model


def _as_list(value: Any) -> Any:
    """A column or an index as its entries: as a mapping, a Series would come back as its index."""
    column = as_column(value)
    return entries_of(column).tolist() if isinstance(column, nw.Series) else value


def _as_subsets(value: Any) -> Any:
    """Sets as lists: they would pass for objects that cannot be saved."""
    if isinstance(value, list | tuple | Set):
        return [list(one) if isinstance(one, Set) else _as_list(one) for one in value]
    return value


def _oldest_format(model: Model) -> int:
    if has_record(model):
        is_open = is_auto(getattr(model, "alpha", 0)) or HuberLoss() == getattr(model, "loss", None)
        has_trend = "extrapolate" in _later_parameters(model)
        return 6 if is_open or has_trend or fitted_predictor(model).schema.times else 5
    if not isinstance(model, ChoquetModel):
        return 4
    has_loss_object = type(getattr(model, "loss", None)) in BUILT_IN.values()
    has_link = predictor_of(model).link is not None
    return max(
        2 if has_link or has_loss_object or model.report_.duals else 1,
        1 if model.scaler_.schema.is_plain else 3,
        3 if has_grades(model) or hasattr(model, "penalty_weight_") else 1,
        *map(_LATER_PARAMETERS.__getitem__, _later_parameters(model)),
    )


def _optional_parameters(model: Model, version: int) -> set[str]:
    optional = {name for name, first in _LATER_PARAMETERS.items() if version < max(first, 5)}
    return optional | {"interactions"} if isinstance(model, ChoquetModel) else optional


def _later_parameters(model: Model) -> set[str]:
    """Those that are not at their defaults."""
    given, defaults = model.get_params(deep=False), type(model)().get_params(deep=False)
    return {
        name
        for name in _LATER_PARAMETERS.keys() & given
        if write_parameter(given[name]) != defaults[name]
    }


def _read_parts(kind: str, fields: Fields, version: int) -> Model:
    """The model, whose fitted parts agree with each other, though maybe not with its parameters."""
    model: Model = MODELS[kind]()
    parameters, fitted = fields.child("parameters"), fields.child("fitted")
    known = model.get_params(deep=False).keys()
    for name in sorted({*parameters, *known - _optional_parameters(model, version)}):
        if name not in known:
            raise parameters.fault(name, f"is not a parameter of {kind}")
        setattr(model, name, read_parameter(parameters.get(name), f"parameters.{name}"))
    predictor, report = _read_predictor(model, fitted, version), read_report(fitted.child("report"))
    attributes: dict[str, Any] = predictor.attributes() | {"report_": report}
    if version >= 5 or "typical_row" in fitted:
        attributes |= read_record(fitted, predictor.schema, report)
    if isinstance(model, Classification):
        attributes |= read_classes(fitted)
    if isinstance(model, Selection):
        attributes |= read_selection(fitted.child("selection"), attributes["level_capacities_"])
    if isinstance(model, ChoquetModel) and "bands" not in fitted:
        attributes[_UNVOUCHED] = True
    model.__dict__.update(attributes)
    check_coherence(model, fitted)
    return model


def _read_predictor(model: Model, fitted: Fields, version: int) -> FittedPredictor:
    schema: Schema
    if isinstance(model, ChoquetModel):
        criteria = read_capacity(fitted.child("capacity")).criteria
        schema = read_schema(
            fitted, criteria, "error" if "missing" in model.get_params(deep=False) else None
        )
    else:
        schema = read_columns(fitted)
    blocks = [block.read(fitted, schema) for block in fitted_blocks_of(model)]
    link = read_link(fitted) if version > 1 or "link" in fitted else None
    if isinstance(model, ChoquetModel):
        return FittedIntegralPredictor(read_scaler(fitted, schema), blocks, link)
    return FittedPredictor(schema, blocks, link)

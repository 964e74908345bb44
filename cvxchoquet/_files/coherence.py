"""Checks across the fitted parts of a file, which hold whatever its parameters are."""

import math

from cvxchoquet._estimators.base import Model, fitted_predictor
from cvxchoquet._estimators.classification import Classification
from cvxchoquet._estimators.integral.regressors import FuzzyMeasureRegressor
from cvxchoquet._input.fields import Fields

# The fields that only some kinds have, and the attributes that they are read into.
_ATTRIBUTES = {
    "intercept": "intercept_",
    "bias": "bias_",
    "precision": "precision_",
    "classes": "classes_",
    "grades": "classes_",
    "cutpoints": "classes_",
    "selection": "cv_results_",
}


def check_coherence(model: Model, fitted: Fields) -> None:
    kind = type(model).__name__
    for key, attribute in _ATTRIBUTES.items():
        if key in fitted and not hasattr(model, attribute):
            raise fitted.fault(key, f"is no part of a {kind}")
    if isinstance(model, Classification) and fitted_predictor(model).link is not None:
        raise fitted.fault("link", f'must be "identity" in a {kind}')
    if isinstance(model, FuzzyMeasureRegressor):
        scaler = model.scaler_
        moved = scaler.center.any() or (scaler.width != 1).any() or (scaler.directions != 1).any()
        if moved or scaler.knots:
            raise fitted.fault("features", f"must have no scaling or directions in a {kind}")
        if len(model.level_capacities_) > 1:
            raise fitted.fault("level_capacities", f"is no part of a {kind}")
    _check_report(model, fitted.child("report"))


def _check_report(model: Model, fields: Fields) -> None:
    report = model.report_
    terms = report.terms.values()
    if not math.isclose(report.objective, sum(terms), abs_tol=1e-9 * sum(map(abs, terms))):
        raise fields.fault("objective", "is not the sum of the terms")
    if report.duals.keys() - report.violations.keys():
        raise fields.fault("duals", "names a constraint that violations lacks")

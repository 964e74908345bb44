"""Whether a model's parameters describe its fit."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cvxchoquet._capacity.basis import chosen_basis, resolve_k
from cvxchoquet._capacity.limits import count_subsets
from cvxchoquet._capacity.vocabulary import coordinates_of
from cvxchoquet._errors import UnknownNameError
from cvxchoquet._estimators.additive.estimators import AdditiveModel
from cvxchoquet._estimators.base import fitted_predictor
from cvxchoquet._estimators.blocks.cutpoints import FittedCutpoints
from cvxchoquet._estimators.classification import Classification
from cvxchoquet._estimators.composition import is_auto, named_statements
from cvxchoquet._estimators.integral.base import predictor_of
from cvxchoquet._estimators.integral.regressors import FuzzyMeasureRegressor
from cvxchoquet._estimators.scaled_rows import ScaledRows
from cvxchoquet._estimators.selection.estimators import Selection
from cvxchoquet._estimators.unsaved import Unsaved
from cvxchoquet._files.additive import interactions_agree, k_agrees, monotone_agrees
from cvxchoquet._files.classes import has_grades
from cvxchoquet._input.arguments import check_count, check_flag, check_non_negative, is_collection
from cvxchoquet._input.labels import given_order, is_ordinal
from cvxchoquet._input.table_schema import chosen_covariates
from cvxchoquet._modeling.losses.base import link_of
from cvxchoquet._modeling.losses.built_in import as_loss

# Far above any solver's accuracy, on a normalized capacity or a logit.
_VIOLATED = 1e-3


def contradictions(model: Any, strict: bool) -> dict[str, str]:
    """For each parameter that cannot have given this fit, the parts of `fitted` that show it.

    Unless `strict`, the parameters that leave no trace in the form of the predictions are let
    be, and there may be fewer bands than `levels`.
    """
    is_additive = isinstance(model, AdditiveModel)
    checks = _ADDITIVE if is_additive else _SEARCHED if isinstance(model, Selection) else _GIVEN
    parameters = model.get_params(deep=False)
    if not is_additive and model.interactions is not None:  # it takes their place
        parameters = {name: value for name, value in parameters.items() if name not in ("k", "ks")}
    found = {
        name: parts
        for name, (agrees, parts) in (_FORM | checks | (_TRACES if strict else {})).items()
        if name in parameters and not _holds(agrees, model, parameters[name])
    }
    if is_additive:
        return found
    if lacks_bands(model) and (strict or explains_ridge(model) is False):
        found["levels"] = "level_capacities"
    if strict and explains_ridge(model) is False:
        name = "alphas" if isinstance(model, Selection) else "alpha"
        found[name] = "report.terms.ridge, given the capacities and any precision"
    return found


def lacks_bands(model: Any) -> bool:
    """Whether there are fewer bands than were asked for, as ties can bring about."""
    asked = model.levels_ if isinstance(model, Selection) else getattr(model, "levels", 1)
    return isinstance(asked, int) and len(model.level_capacities_) < asked


def explains_ridge(model: Any) -> bool | None:
    """Whether the bands give the reported ridge. None if that says nothing about them."""
    if model.edit is not None:
        return None
    alpha = model.alpha_ if isinstance(model, Selection) else model.alpha
    if isinstance(alpha, Unsaved) or is_auto(alpha):
        return None
    try:
        alpha, reported = check_non_negative(alpha, "alpha"), model.report_.terms["ridge"]
    except (KeyError, ValueError):
        return False
    if alpha == reported == 0:
        return None
    integral: Any = predictor_of(model).integral
    return bool(np.isclose(alpha * integral.ridge(), reported, rtol=1e-6, atol=0))


def _holds(agrees: Callable[[Any, Any], object], model: Any, value: Any) -> bool:
    if isinstance(value, Unsaved):
        return True
    try:
        return bool(agrees(model, value))
    except (TypeError, ValueError):  # no fit accepts such a value
        return False


def _criteria(model: Any) -> int:
    return len(model.capacity_.criteria)


def _covariates(model: Any, covariates: Any) -> bool:
    schema = model.scaler_.schema
    return bool(chosen_covariates(covariates, schema.names) == schema.covariates)


def _ordered(model: Any, ordered: Any) -> bool:
    if not is_collection(ordered):
        return check_flag(ordered or False, "ordered") or not has_grades(model)
    listed, grades = given_order(ordered), model.grades_.tolist()
    return set(model.classes_.tolist()) <= set(listed) and grades == sorted(
        grades, key=listed.index
    )


def _k(model: Any, k: Any) -> bool:
    return bool(resolve_k(k, _criteria(model)) == model.capacity_.k)


def _interactions(model: Any, interactions: Any) -> bool:
    own = coordinates_of(model.capacity_)
    if interactions is None:
        return bool(own.basis.subsets.is_complete)
    try:
        chosen = chosen_basis(own.criteria, interactions, "interactions")
    except UnknownNameError:
        return False
    return bool(chosen.subsets == own.basis.subsets)


def _levels(model: Any, levels: Any) -> bool:
    return len(model.level_capacities_) <= check_count(levels, "levels")


def _bias(model: Any, bias: Any) -> bool:
    d = _criteria(model)
    size = {None: 0, "single": 0, "max": d, "chain": 2**d}.get(bias)
    return size == model.bias_.size and (bias is not None or model.intercept_ == 0)


def _scaling(model: Any, scaling: Any) -> bool:
    scaler, edges = model.scaler_, model.level_edges_[1:-1]
    unmoved = not scaler.center.any() and (scaler.width == 1).all()
    in_unit_range = ((edges >= 0) & (edges <= 1)).all()
    needs = {
        None: unmoved,
        "standard": True,
        "minmax": in_unit_range,
        "quantile": unmoved and in_unit_range,
    }
    return bool(needs.get(scaling)) and bool(scaler.knots) == (scaling == "quantile")


def _directions(model: Any, directions: Any) -> bool:
    signs = model.directions_.tolist()
    if isinstance(directions, Mapping):
        wanted = [type(model)().directions] * len(signs)
        for name, direction in directions.items():
            wanted[model.scaler_.criteria.position(name)] = direction
    else:
        wanted = (
            [*directions] if isinstance(directions, list | tuple) else [directions] * len(signs)
        )
    return all(
        direction in ("auto", sign) or isinstance(direction, Unsaved)
        for direction, sign in zip(wanted, signs, strict=True)
    )


def _loss(model: Any, loss: Any) -> bool:
    return link_of(as_loss(loss)) == fitted_predictor(model).link


def _grid(column: str, read: Callable[[Any, Any], object]) -> Callable[[Any, Any], bool]:
    def agrees(model: Any, grid: Any) -> bool:
        if column not in model.cv_results_:
            return grid is None
        if grid is None and column == "alpha":
            return True
        if isinstance(grid, Mapping):  # a dict stands for its keys, and a Series for its values
            return any(_holds(agrees, model, [*part]) for part in (grid, grid.values()))
        values = grid if isinstance(grid, list | tuple) else [grid]
        if any(isinstance(value, Unsaved) for value in values):
            return True
        return set(model.cv_results_[column].tolist()) <= {read(model, value) for value in values}

    return agrees


def _max_coefficients(model: Any, limit: Any) -> bool:
    ks, levels = model.cv_results_["k"].tolist(), model.cv_results_["levels"].tolist()
    grown = set(zip(ks, levels, strict=True)) - {(ks[0], levels[0])}
    limit = check_count(limit, "max_coefficients")
    basis = coordinates_of(model.capacity_).basis
    sizes = {k: count_subsets(basis.d, k) for k in ks} | {basis.k: basis.size}
    return all(sizes[k] * count <= limit for k, count in grown)


def _class_weight(model: Any, weights: Any) -> bool:
    if isinstance(weights, Mapping):
        # Classes may be weighted that did not occur.
        classes = set(model.classes_.tolist())
        return is_ordinal(model.ordered) or classes >= weights.keys() or classes <= weights.keys()
    return weights in (None, "balanced")


def _penalty(model: Any, penalty: Any) -> bool:
    """A file holds no function, so this is asked only of None and of values that no fit takes."""
    return penalty is None and (model.edit is not None or "penalty" not in model.report_.terms)


def _penalty_weight(model: Any, weight: Any) -> bool:
    weighs = check_non_negative(getattr(model, "penalty_weight_", weight), "penalty_weight") > 0
    return weighs or model.edit is not None or not model.report_.terms.get("penalty")


def _bounded_threshold(model: Any, bounded: Any) -> bool:
    if model.edit is not None or _swaps(model, "threshold"):
        return True
    if not bounded:
        return "threshold" not in model.report_.violations
    low, high = (predictor_of(model).at(ScaledRows.level(model.scaler_, x)).item() for x in (0, 1))
    high -= FittedCutpoints.from_attributes(model).values[-1]
    return "threshold" in model.report_.violations and max(low, -high) <= _VIOLATED


def _constraints(model: Any, constraints: Any) -> bool:
    if model.edit is not None:
        return True
    measure = isinstance(model, FuzzyMeasureRegressor)
    monotone = (measure or isinstance(model, Classification)) and not _swaps(model, "monotone")
    normalized = measure and not _swaps(model, "normalized")
    stated = sum(statement is not None for statement in named_statements(constraints).values())
    reported = set(model.report_.violations)
    if not _swaps(model, "threshold"):
        reported.discard("threshold")
    capacity = model.capacity_
    return (
        len(reported) == stated + monotone + normalized
        and (not monotone or capacity.is_monotone(_VIOLATED))
        and (not normalized or abs(capacity.total - 1) <= _VIOLATED)
    )


def _swaps(model: Any, name: str) -> bool:
    return isinstance(model.constraints, Mapping) and name in model.constraints


_Checks = dict[str, tuple[Callable[[Any, Any], object], str]]

_FORM: _Checks = {
    "bias": (_bias, "bias or intercept"),
    "scaling": (_scaling, "features or inner_edges"),
    "directions": (_directions, "features"),
    "loss": (_loss, "link"),
    "ordered": (_ordered, "grades"),
    "interactions": (_interactions, "capacity.subsets"),
    "covariates": (_covariates, "covariates"),
    "missing": (lambda model, missing: missing == model.scaler_.schema.missing, "missing"),
}
_GIVEN: _Checks = {"k": (_k, "capacity.k"), "levels": (_levels, "level_capacities")}
_ADDITIVE: _Checks = {
    "k": (k_agrees, "tables"),
    "interactions": (interactions_agree, "tables"),
    "monotone": (monotone_agrees, "tables or report.violations"),
}
_SEARCHED: _Checks = {
    "ks": (_grid("k", lambda model, k: resolve_k(k, _criteria(model))), "selection.k"),
    "levels": (_grid("levels", lambda _, count: count), "selection.levels"),
    "alphas": (_grid("alpha", lambda _, alpha: alpha), "selection.alpha"),
    "penalty_weights": (_grid("penalty_weight", lambda _, w: w), "selection.penalty_weight"),
}
_TRACES: _Checks = {
    "max_coefficients": (_max_coefficients, "selection"),
    "class_weight": (_class_weight, "classes"),
    "penalty": (_penalty, "report.terms"),
    "penalty_weight": (_penalty_weight, "report.terms"),
    "bounded_threshold": (_bounded_threshold, "intercept, precision or report.violations"),
    "constraints": (_constraints, "capacity or report.violations"),
}

"""From the content of a file of formats 1 to 5 to today's records.

Each of those formats only added fields to the one before, so one set of types reads them all.
"""

from collections.abc import Hashable
from typing import Any, Literal

import msgspec
import numpy as np

from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._capacity.formulas import FORMULAS
from cvxchoquet._capacity.k_ary import Axis, GridTable
from cvxchoquet._capacity.stored import CapacityRecord
from cvxchoquet._fitted.bias import Bias
from cvxchoquet._fitted.blocks import Intercept, LevelEffects, MissingOffset, Slope
from cvxchoquet._fitted.integral import Integral
from cvxchoquet._fitted.links import CumulativeLogit, Identity, Log
from cvxchoquet._fitted.model import AnyBlock, AnyLink, FittedModel, SearchResults
from cvxchoquet._fitted.report import Report
from cvxchoquet._fitted.scaling import Scaling
from cvxchoquet._fitted.tables import Tables
from cvxchoquet._input.nominal import as_level
from cvxchoquet._input.records import from_content, require, require_size
from cvxchoquet._input.table_schema import Column, Missing, Role, Schema
from cvxchoquet._input.types import Floats, Ints


class _Old(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """An unknown field may be a damaged name of an optional one, so it is refused."""


class _Capacity(_Old):
    criteria: list[Hashable]
    k: int
    values_in_binary_order: Floats | None = None
    moebius_in_cardinality_order: Floats | None = None
    subsets: list[list[Hashable]] | None = None


class _Column(_Old):
    name: Hashable
    categories: list[Hashable] | None = None
    levels: list[Hashable] | None = None
    median: float | None = None


class _Feature(_Old):
    name: Hashable
    direction: int
    center: float
    width: float
    categories: list[Hashable] | None = None
    knots: Floats | None = None
    ranks: Floats | None = None


class _Covariate(_Old):
    name: Hashable
    slope: float | None = None
    center: float | None = None
    levels: list[Hashable] | None = None
    effects: list[float] | None = None
    unseen: float | None = None


class _MissingEffect(_Old):
    name: Hashable
    effect: float | None


class _Axis(_Old):
    column: Hashable
    knots: Floats | None = None
    gap: Literal["yes", "no"] | None = None
    outside: Literal["flat", "linear"] | None = None


class _Table(_Old):
    axes: list[_Axis]
    values: Floats


class _Fit(_Old, kw_only=True):
    """The fields that are not particular to one kind of model."""

    report: Report
    link: str | dict[str, Any] | None = None
    columns: list[_Column] | None = None
    intercept: float | None = None
    classes: list[Hashable] | None = None
    classes_dtype: str | None = None
    grades: list[Hashable] | None = None
    cutpoints: Floats | None = None
    typical_row: Floats | None = None
    held_monotone: dict[str, Ints] | None = None
    selection: SearchResults | None = None


class _IntegralFit(_Fit):
    capacity: _Capacity
    features: list[_Feature]
    bands: int | None = None
    level_capacities: list[_Capacity] | None = None
    inner_edges: Floats | None = None
    precision: float | None = None
    bias: Floats | None = None
    missing: Missing = None
    covariates: list[_Covariate] | None = None
    missing_effects: list[_MissingEffect] | None = None


class _AdditiveFit(_Fit):
    tables: list[_Table]
    table_count: int
    mean_of_tables: float


def migrate_capacity(content: dict[str, Any]) -> CapacityRecord:
    """A capacity's fields stood at the top of its file."""
    for formula in content.keys() & FORMULAS:
        names = content.get("criteria", [])
        fields = {"criteria": names, "k": len(names), "coefficients": content[formula]}
        record: CapacityRecord = from_content(fields | {"formula": formula}, CapacityRecord)
        return record
    own = {key: content[key] for key in content.keys() & _Capacity.__struct_fields__}
    flipped = from_content(content.get("reversed", []), list[Hashable])
    return _capacity(from_content(own, _Capacity), flipped)


def migrate_model(kind: str, version: int, content: Any, scaling: Any) -> FittedModel:
    """`content` is the file's field "fitted", and `scaling` the parameter of that name."""
    fit: _Fit
    if "GAM" in kind:
        fit = from_content(content, _AdditiveFit)
        schema, blocks = _additive(fit)
    else:
        fit = from_content(content, _IntegralFit)
        schema, blocks = _integral(fit, kind, scaling == "standard")
    if kind != "FuzzyMeasureRegressor":
        blocks.insert(1, Intercept(_needed(fit, "intercept")))
    link = _cumulative_logit(fit) if "Classifier" in kind else _link(fit, version)
    typical = _needed(fit, "typical_row") if version >= 5 else fit.typical_row
    search = _needed(fit, "selection") if kind.endswith("CV") else None
    return FittedModel(schema, blocks, link, fit.report, typical, fit.held_monotone or {}, search)


def column_of(name: Hashable, role: Role, levels: Any, categories: Any) -> Column:
    if levels is not None:
        return Column(name, role, "levels", list(map(as_level, levels)))
    return Column(name, role, "numbers" if categories is None else "ordered", categories or [])


def bias_of(deviations: Floats, d: int) -> Bias | None:
    """Old formats do not name the bias model, so it is inferred from the number of deviations."""
    return Bias("max" if deviations.size == d else "chain", deviations) if deviations.size else None


def _needed(fields: _Old, name: str) -> Any:
    require(getattr(fields, name) is not None, f"the field {name} is missing")
    return getattr(fields, name)


def _capacity(old: _Capacity, flipped: list[Hashable]) -> CapacityRecord:
    names = Criteria(old.criteria)
    field = "values_in_binary_order" if old.k == len(names) else "moebius_in_cardinality_order"
    subsets = [sorted(map(names.position, subset)) for subset in old.subsets or ()]
    positions = sorted(map(names.position, flipped))
    return CapacityRecord(old.criteria, old.k, _needed(old, field), subsets, positions)


def _link(fit: _Fit, version: int) -> AnyLink:
    link = _needed(fit, "link") if version > 1 else "identity"
    is_log = link == {"loss": "PoissonLoss", "arguments": {}}
    require(is_log or link == "identity", f"the link {link!r} is unknown")
    return Log() if is_log else Identity()


def _cumulative_logit(fit: _Fit) -> CumulativeLogit:
    classes, dtype = _needed(fit, "classes"), _needed(fit, "classes_dtype")
    grades = classes if len(classes) == 2 and fit.grades is None else _needed(fit, "grades")
    positions = np.array([classes.index(grade) for grade in grades], np.int64)
    cutpoints = np.append(0.0, [] if fit.cutpoints is None else fit.cutpoints)
    return CumulativeLogit(classes, "str" if dtype == "text" else dtype, positions, cutpoints)


def _additive(fit: _AdditiveFit) -> tuple[Schema, list[AnyBlock]]:
    columns = [
        column_of(c.name, "feature", c.levels, c.categories) for c in _needed(fit, "columns")
    ]
    schema = Schema(columns, "learn")

    def axis(old: _Axis) -> Axis:
        require(old.column in schema.names, f"{old.column!r} is none of the columns")
        i = schema.names.index(old.column)
        if columns[i].kind == "levels":
            return Axis(i, np.zeros(0), len(columns[i].labels))
        knots, missing, outside = (_needed(old, field) for field in ("knots", "gap", "outside"))
        return Axis(i, knots, int(missing == "yes"), outside == "linear")

    require_size(fit.tables, fit.table_count, "tables")
    tables = [GridTable(tuple(map(axis, table.axes)), table.values) for table in fit.tables]
    return schema, [Tables(tables, fit.mean_of_tables)]


def _integral(fit: _IntegralFit, kind: str, is_standard: bool) -> tuple[Schema, list[AnyBlock]]:
    features = {feature.name: feature for feature in fit.features}
    covariates = {covariate.name: covariate for covariate in fit.covariates or ()}
    listed = fit.columns or [_Column(name) for name in features]
    require_size(listed, len(features) + len(covariates), "columns")
    columns = [
        column_of(c.name, "covariate", covariates[c.name].levels, c.categories)
        if c.name in covariates
        else column_of(c.name, "criterion", None, features.get(c.name, c).categories)
        for c in listed
    ]
    missing: Missing = _needed(fit, "missing") if fit.columns else "error"
    schema = Schema(columns, None if kind == "FuzzyMeasureRegressor" else missing)
    require(tuple(features) == schema.criteria, "the features do not match the columns")
    medians = [_needed(c, "median") for c in listed if c.name in features and missing == "learn"]
    blocks: list[AnyBlock] = [_integral_block(fit, kind, schema, medians, is_standard)]
    for i in schema.positions("covariate"):
        old = covariates[schema.names[i]]
        if old.levels is None:
            blocks.append(Slope(i, _needed(old, "slope"), _needed(old, "center"), listed[i].median))
        else:
            blocks.append(LevelEffects(i, _needed(old, "effects"), _needed(old, "unseen")))
    offsets = _needed(fit, "missing_effects") if missing == "learn" else []
    require_size(offsets, len(schema.numeric) * (missing == "learn"), "missing_effects")
    known = (offset for offset in offsets if offset.effect is not None)
    return schema, blocks + [MissingOffset(schema.names.index(o.name), o.effect) for o in known]


def _integral_block(
    fit: _IntegralFit, kind: str, schema: Schema, medians: list[float], is_standard: bool
) -> Integral:
    features = fit.features
    has_knots = any(f.knots is not None or f.ranks is not None for f in features)
    scaling = Scaling(
        np.array([feature.direction for feature in features]),
        np.array([feature.center for feature in features]),
        np.array([feature.width for feature in features]),
        [_needed(feature, "knots") for feature in features if has_knots],
        [_needed(feature, "ranks") for feature in features if has_knots],
        np.array(medians) if medians else None,
        is_standard,
    )
    average = _capacity(fit.capacity, [f.name for f in features if f.direction < 0])
    bands = [_capacity(band, []) for band in fit.level_capacities or [fit.capacity]]
    require_size(bands, fit.bands or len(bands), "level_capacities")
    forms = {(tuple(mu.criteria), mu.k, str(mu.subsets)) for mu in [average, *bands]}
    require(len(forms) == 1, "level_capacities must have the criteria and subsets of the capacity")
    return Integral(
        schema.positions("criterion"),
        scaling,
        average,
        [band.coefficients for band in bands],
        np.zeros(0) if fit.inner_edges is None else fit.inner_edges,
        _needed(fit, "precision") if "Classifier" in kind else 1.0,
        bias_of(_needed(fit, "bias"), len(features)) if "ChoquetRegressor" in kind else None,
    )

"""Opens the pickles of the first two releases. No other module knows of them.

Those pickles name the modules of their time, and hold each object's attributes as they then were.
"""

import inspect
import sys
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any

import msgspec
import numpy as np

from cvxchoquet._capacity.capacity import Capacity, capacity_from_record, record_of, with_reversed
from cvxchoquet._capacity.k_ary import Axis, GridTable
from cvxchoquet._capacity.stored import CapacityRecord
from cvxchoquet._decisions.elicitation import Elicitation
from cvxchoquet._estimators.base import Estimator
from cvxchoquet._files.migration import bias_of, column_of
from cvxchoquet._fitted.bias import Bias
from cvxchoquet._fitted.blocks import Intercept, LevelEffects, MissingOffset, Slope
from cvxchoquet._fitted.integral import Integral
from cvxchoquet._fitted.links import CumulativeLogit, Identity
from cvxchoquet._fitted.model import AnyBlock, AnyLink, FittedModel, SearchResults
from cvxchoquet._fitted.report import Report
from cvxchoquet._fitted.scaling import Scaler, Scaling, reversed_criteria
from cvxchoquet._fitted.tables import Tables
from cvxchoquet._input.table_schema import Role, Schema
from cvxchoquet._modeling.families.regression import link_of

_MODULES = """
    _capacity.basis _capacity.by_formula _capacity.capacity _capacity.criteria _capacity.grid
    _capacity.lattice _capacity.neighbours _capacity.operators _capacity.subsets _cvxpy.atoms
    _decisions.elicitation _decisions.labelled _decisions.problem _decisions.results
    _decisions.statements _decisions.table _estimators.additive.estimators
    _estimators.additive.tables _estimators.bootstrap _estimators.classifier _estimators.coverage
    _estimators.explaining _estimators.explaining.document _estimators.explaining.explanation
    _estimators.integral_problem _estimators.regressors _estimators.scaling _estimators.selection
    _estimators.unsaved _files.saving _input.columns _input.raw_schema _input.schema
    _modeling.hints _modeling.labelled _modeling.losses _modeling.losses.terms _modeling.quadratic
    _modeling.symbolic _solving.named _solving.report _solving.sampling
"""
# The fitted attributes that an estimator stored, beside those that are properties now.
_PRIVATE_ATTRIBUTES = """
    _bias_model_ _covariate_references_ _cutpoints_ _grade_positions_ _held_signs_ _link_ _schema_
    _tables_ _typical_row_ _unvouched_
"""


def register() -> None:
    """Make the old names importable, and the classes accept their old attributes."""
    for path in _MODULES.split():
        module = sys.modules.setdefault(f"cvxchoquet.{path}", ModuleType(f"cvxchoquet.{path}"))
        vars(module)["__getattr__"] = _find
    for kind, upgrade in (
        (Elicitation, _upgrade_elicitation),
        (Estimator, _upgrade_estimator),
        (Report, _upgrade_report),
        (Scaler, _upgrade_scaler),
    ):
        setattr(kind, "__setstate__", upgrade)  # noqa: B010


def _find(name: str) -> Any:
    """The replacement of an old class or function, or else the current one of that name."""
    if name in ("Axis", "FittedTables", "RawSchema", "Schema"):
        return SimpleNamespace  # it takes any attributes, which their owner then converts
    if name == "GridTable":
        return _OldTable
    if name == "_unpickle":
        return _old_capacity
    modules = [
        module for path, module in list(sys.modules.items()) if path.startswith("cvxchoquet.")
    ]
    found = {item for module in modules if callable(item := vars(module).get(name))}
    if len(found) != 1:  # of two with one name, the wrong one would load without an error
        raise AttributeError(name)
    return found.pop()


class _OldTable:
    def __new__(cls, axes: Any, values: Any) -> Any:
        return GridTable(tuple(Axis(**vars(axis)) for axis in axes), values)


def _old_capacity(*parts: Any) -> Capacity:
    if isinstance(parts[0], type):
        _, names, formula, numbers = parts
        return capacity_from_record(CapacityRecord([*names], len(names), numbers, formula=formula))
    names, k, coefficients = parts[:3]
    flipped, subsets = [*parts[3:], (), ()][:2]
    chosen = [list(map(int, subset)) for subset in subsets]
    return capacity_from_record(CapacityRecord([*names], k, coefficients, chosen, sorted(flipped)))


def _upgrade_elicitation(elicitation: Elicitation, state: dict[str, Any]) -> None:
    vars(state["problem"]).setdefault("_dominates", state["_table"].dominates)
    vars(state["problem"]).setdefault("_exported", None)
    vars(elicitation).update(state)


def _upgrade_report(report: Report, state: dict[str, Any]) -> None:
    vars(report).update({"duals": {}, "gap": None, "is_local": False} | state)


def _upgrade_scaler(scaler: Scaler, state: dict[str, Any]) -> None:
    """Today's scalers are pickled by their constructor, so this gets only old ones."""
    old = state.get("schema") or SimpleNamespace(
        names=state["criteria"].names,
        categories=state["categories"],
        covariates=(),
        levels={},
        missing=None,
        medians={},
    )
    schema, pairs = _schema(old, "criterion"), state["knots"]
    knots, ranks = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    medians = np.array([old.medians[name] for name in schema.criteria]) if old.medians else None
    scaling = Scaling(state["directions"], state["center"], state["width"], knots, ranks, medians)
    vars(scaler).update(vars(Scaler(schema, scaling)), _old_medians=old.medians)


def _upgrade_estimator(estimator: Estimator, state: dict[str, Any]) -> None:
    """A parameter that the pickle's release did not have gets its default."""
    kind = type(estimator)
    if "report_" in state:
        views = {name for name in state if isinstance(getattr(kind, name, None), property)}
        kept = state.keys() - views - set(_PRIVATE_ATTRIBUTES.split())
        state = {name: state[name] for name in kept} | {"_model_": _model(state)}
    estimator.__dict__.update(_defaults(kind) | state)


@cache
def _defaults(kind: type) -> dict[str, Any]:
    public = next(base for base in kind.__mro__ if base.__module__.startswith("cvxchoquet"))
    return {name: p.default for name, p in inspect.signature(public).parameters.items()}


def _schema(old: Any, role: Role) -> Schema:
    roles: list[Role] = ["covariate" if name in old.covariates else role for name in old.names]
    levels, categories = map(old.levels.get, old.names), map(old.categories.get, old.names)
    return Schema(list(map(column_of, old.names, roles, levels, categories)), old.missing)


def _model(old: dict[str, Any]) -> FittedModel:
    blocks: list[AnyBlock] = [Intercept(old["intercept_"])] if "intercept_" in old else []
    if "_tables_" in old:
        schema = _schema(old["_schema_"], "feature")
        blocks = [Tables(list(old["_tables_"].tables), old["_tables_"].mean), *blocks]
    else:
        schema = old["scaler_"].schema
        blocks = [_integral(old), *blocks, *_column_blocks(old, schema)]
    search = SearchResults(old["best_index_"], **old["cv_results_"]) if "k_" in old else None
    typical, held = old.get("_typical_row_"), dict(old.get("_held_signs_", {}))
    return FittedModel(schema, blocks, _link(old), old["report_"], typical, held, search)


def _link(old: dict[str, Any]) -> AnyLink:
    if "classes_" in old:
        grades = old.get("_grade_positions_", np.arange(2))
        return CumulativeLogit.of(
            old["classes_"], grades, np.append(0.0, old.get("_cutpoints_", []))
        )
    return Identity() if old.get("_link_") is None else link_of(old["_link_"])


def _integral(old: dict[str, Any]) -> Integral:
    scaler, deviations = old["scaler_"], old.get("bias_", np.zeros(0))
    bias: Bias | None = bias_of(deviations, len(scaler.criteria))
    return Integral(
        scaler.schema.positions("criterion"),
        msgspec.structs.replace(scaler.scaling, is_standard=old.get("scaling") == "standard"),
        record_of(with_reversed(old["capacity_"], reversed_criteria(scaler))),
        [record_of(band).coefficients for band in old["level_capacities_"]],
        old["level_edges_"][1:-1],
        old.get("precision_", 1.0),
        bias,
    )


def _column_blocks(old: dict[str, Any], schema: Schema) -> list[AnyBlock]:
    blocks: list[AnyBlock] = []
    for name, effect in old.get("covariate_effects_", {}).items():
        i, reference = schema.names.index(name), old["_covariate_references_"][name]
        if name in schema.levels:
            blocks.append(LevelEffects(i, list(map(effect.get, schema.levels[name])), reference))
        else:
            median = vars(old["scaler_"])["_old_medians"].get(name)
            blocks.append(Slope(i, effect, reference, median))
    offsets = old.get("missing_effects_", {}).items()
    return blocks + [MissingOffset(schema.names.index(name), offset) for name, offset in offsets]

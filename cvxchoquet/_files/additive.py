"""What a file of an additive model has in place of a capacity and its scaling."""

from typing import Any

from cvxchoquet._estimators.additive.arguments import listed_groups, monotone_signs
from cvxchoquet._estimators.additive.monotonicity import is_monotone
from cvxchoquet._estimators.additive.tables import FittedTables
from cvxchoquet._estimators.base import fitted_predictor
from cvxchoquet._files.schemas import read_labels, read_levels
from cvxchoquet._input.arguments import check_count, refuse_duplicates
from cvxchoquet._input.columns import DATES, DURATIONS
from cvxchoquet._input.fields import Fields, plain_name
from cvxchoquet._input.table_schema import RawSchema, Schema


def write_columns(schema: Schema) -> dict[str, Any]:
    columns = []
    for name in schema.names:
        column = {"name": plain_name(name)}
        for key, known in (("levels", schema.levels), ("categories", schema.categories)):
            if name in known:
                column[key] = [
                    None if label is None else plain_name(label) for label in known[name]
                ]
        columns.append(column | ({"days": schema.times[name]} if name in schema.times else {}))
    return {"columns": columns}


def read_columns(fitted: Fields) -> RawSchema:
    listed = fitted.children("columns")
    if not listed:
        raise fitted.fault("columns", "is empty")
    refuse_duplicates((column.name("name") for column in listed), "columns")
    columns = {column.name("name"): column for column in listed}
    for column in listed:
        if {*column} - {"name"} not in (set(), {"levels"}, {"categories"}, {"days"}):
            raise column.fault(
                "name", "may have levels, categories or days beside it, and nothing else"
            )
        if "days" in column and column.get("days") not in (DATES, DURATIONS):
            raise column.fault("days", f"must be {DATES!r} or {DURATIONS!r}")
    levels = {name: read_levels(column) for name, column in columns.items() if "levels" in column}
    categories = {n: read_labels(c, "categories") for n, c in columns.items() if "categories" in c}
    kinds = {name: column.get("days") for name, column in columns.items() if "days" in column}
    return RawSchema.of_parts(tuple(columns), categories, levels, kinds)


def k_agrees(model: Any, k: Any) -> bool:
    return k is None or all(len(term) <= check_count(k, "k") for term in model.terms_)


def interactions_agree(model: Any, interactions: Any) -> bool:
    groups = listed_groups(interactions, None, fitted_predictor(model).schema)
    tables = FittedTables.from_attributes(model).tables
    fitted = {tuple(axis.feature for axis in table.axes) for table in tables if len(table.axes) > 1}
    return groups is None or fitted <= set(groups)


def monotone_agrees(model: Any, monotone: Any) -> bool:
    signs = monotone_signs(monotone, fitted_predictor(model).schema)
    tables = FittedTables.from_attributes(model).tables
    if model.edit is not None:
        return True
    is_stated = bool(signs) or "monotone" not in model.report_.violations
    return is_stated and all(is_monotone(tables, *held) for held in signs.items())

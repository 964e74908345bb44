"""The columns that a model reads, as JSON."""

from collections.abc import Hashable
from typing import Any

from cvxchoquet._input.arguments import refuse_duplicates
from cvxchoquet._input.fields import Fields, plain_name
from cvxchoquet._input.names import Names
from cvxchoquet._input.nominal import as_level
from cvxchoquet._input.table_schema import Schema


def write_schema(schema: Schema) -> dict[str, Any]:
    """What the criteria's `features` and the `covariates` do not hold."""
    if schema.is_plain:
        return {}
    columns = []
    for name in schema.names:
        column = {"name": plain_name(name)}
        if name in schema.medians:
            column["median"] = schema.medians[name]
        if name in schema.covariates:
            labels = schema.categories.get(name)
            column["categories"] = None if labels is None else list(map(plain_name, labels))
        columns.append(column)
    return {"columns": columns, "missing": schema.missing}


def read_schema(fitted: Fields, criteria: Names, default_missing: str | None) -> Schema:
    features = fitted.children("features")
    if [feature.name("name") for feature in features] != list(criteria):
        raise fitted.fault("features", "do not match the capacity's criteria")
    named = zip(criteria, features, strict=True)
    categories = {name: read_labels(f, "categories") for name, f in named if "categories" in f}
    if not {"columns", "missing", "covariates", "missing_effects"} & {*fitted}:
        return Schema(criteria, categories, missing=default_missing)

    missing, listed = fitted.get("missing", str), fitted.children("columns")
    if missing not in ("error", "learn") or default_missing is None:
        raise fitted.fault("missing", "is no option of this model")
    if missing == "error" and ("missing_effects" in fitted or any("median" in c for c in listed)):
        raise fitted.fault("missing", 'must be "learn" where there are medians or missing_effects')
    refuse_duplicates((column.name("name") for column in listed), "columns")
    columns = {column.name("name"): column for column in listed}
    covariates = tuple(name for name in columns if name not in criteria)
    if tuple(name for name in columns if name in criteria) != criteria:
        raise fitted.fault("columns", "must hold the capacity's criteria, in their order")
    entries = fitted.children("covariates") if covariates or "covariates" in fitted else []
    if tuple(entry.name("name") for entry in entries) != covariates:
        raise fitted.fault("covariates", "must be the columns that are no criteria")
    levels = {entry.name("name"): read_levels(entry) for entry in entries if "slope" not in entry}
    for name in covariates:
        if columns[name].get("categories") is not None:
            categories[name] = read_labels(columns[name], "categories")
    numeric = [name for name in columns if name not in levels and missing == "learn"]
    medians = {name: columns[name].number("median") for name in numeric}
    return Schema(tuple(columns), categories, covariates, levels, missing, medians)


def read_labels(fields: Fields, key: str) -> list[Hashable]:
    labels = fields.names(key)
    if not labels:
        raise fields.fault(key, "is empty")
    refuse_duplicates(labels, key)
    return labels


def read_levels(entry: Fields) -> list[Hashable]:
    levels: list[Hashable] = entry.get("levels", list)
    if any(isinstance(level, list | dict) or level != level for level in levels):
        raise entry.fault("levels", "must hold text, numbers or null")
    levels = list(map(as_level, levels))
    refuse_duplicates(levels, "levels")
    if None in levels[:-1]:
        raise entry.fault("levels", "may have null, the level of a gap, only in the last place")
    return levels

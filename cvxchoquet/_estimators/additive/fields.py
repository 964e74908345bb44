"""Tables in a saved file."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from cvxchoquet._capacity.k_ary import Axis, GridTable, shape_of
from cvxchoquet._estimators.additive.terms import MOST_KNOTS
from cvxchoquet._input.fields import Fields, plain_name
from cvxchoquet._input.table_schema import Schema


def write_tables(tables: Sequence[GridTable], schema: Schema) -> dict[str, Any]:
    entries = [
        {"axes": [_write_axis(axis, schema) for axis in t.axes], "values": t.values.tolist()}
        for t in tables
    ]
    return {"table_count": len(entries), "tables": entries}


def read_tables(fitted: Fields, schema: Schema) -> list[GridTable]:
    tables = []
    for entry in fitted.children("tables"):
        axes = tuple(_read_axis(axis, schema) for axis in entry.children("axes"))
        if not 0 < len(axes) <= max(MOST_KNOTS) or (np.diff([a.feature for a in axes]) <= 0).any():
            raise entry.fault("axes", f"must be 1 to {max(MOST_KNOTS)} columns, in their order")
        if len(axes) > 1 and any(axis.extends and axis.knots.size > 1 for axis in axes):
            raise entry.fault("axes", "may be linear only in a table of one column")
        tables.append(GridTable(axes, entry.numbers("values", prod(shape_of(axes)))))
    if len(tables) != fitted.get("table_count", int):
        raise fitted.fault(
            "tables", f"must have {fitted.get('table_count')} entries, as table_count says"
        )
    return tables


def _write_axis(axis: Axis, schema: Schema) -> dict[str, Any]:
    fields = {"column": plain_name(schema.names[axis.feature])}
    if axis.knots.size:
        outside = "linear" if axis.extends else "flat"
        fields |= {
            "knots": axis.knots.tolist(),
            "gap": "yes" if axis.labels else "no",
            "outside": outside,
        }
    return fields


def _read_axis(fields: Fields, schema: Schema) -> Axis:
    name = fields.name("column")
    if name not in schema.names:
        raise fields.fault("column", f"is none of the columns: {name!r}")
    position = schema.names.index(name)
    if name in schema.levels:
        if "knots" in fields:
            raise fields.fault("knots", "are no part of a column with levels")
        return Axis(position, np.zeros(0), len(schema.levels[name]))
    knots = fields.numbers("knots")
    if not knots.size or (np.diff(knots) <= 0).any():
        raise fields.fault("knots", "must be one or more numbers, and ascend")
    gap, extends = _choice(fields, "gap", "no", "yes"), _choice(fields, "outside", "flat", "linear")
    return Axis(position, knots, gap, bool(extends))


def _choice(fields: Fields, key: str, *choices: str) -> int:
    if fields.get(key, str) not in choices:
        raise fields.fault(key, f"must be {' or '.join(map(repr, choices))}")
    return choices.index(fields.get(key))

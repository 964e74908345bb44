"""What a model keeps of its fit for explanations, as JSON."""

from typing import Any

import numpy as np

from cvxchoquet._input.fields import Fields
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._solving.report import Report


def has_record(model: Any) -> bool:
    return "_typical_row_" in vars(model)


def write_record(model: Any) -> dict[str, Any]:
    if not has_record(model):
        return {}
    held = {name: signs.tolist() for name, signs in vars(model)["_held_signs_"].items()}
    return {"typical_row": vars(model)["_typical_row_"].tolist(), "held_monotone": held}


def read_record(fitted: Fields, schema: Schema, report: Report) -> dict[str, Any]:
    row, held = fitted.numbers("typical_row", len(schema.names)), fitted.child("held_monotone")
    for name, entry in zip(schema.names, row, strict=True):
        if name in schema.levels and entry not in range(len(schema.levels[name])):
            raise fitted.fault("typical_row", f"must hold the place of a level of {name!r}")
    signs = {name: held.numbers(name, row.size) for name in held}
    for name in signs:
        if name not in report.violations or not np.isin(signs[name], (-1, 0, 1)).all():
            raise held.fault(name, "must be a constraint of the report, and hold -1, 0 or 1")
    return {"_typical_row_": row, "_held_signs_": {n: s.astype(np.int64) for n, s in signs.items()}}

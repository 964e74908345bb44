"""A report as JSON."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from cvxchoquet._input.fields import Fields
from cvxchoquet._solving.report import Report


def write_report(report: Report) -> dict[str, Any]:
    fields = asdict(report)
    duals = {name: _write_dual(dual) for name, dual in fields.pop("duals").items()}
    known = {name: value for name, value in fields.items() if value is not None}
    return known | ({"duals": duals} if duals else {})


def read_report(report: Fields) -> Report:
    def by_name(key: str) -> dict[str, float]:
        entries = report.child(key)
        return {name: entries.number(name) for name in entries}

    duals = report.child("duals") if "duals" in report else Fields({})
    return Report(
        report.get("solver", str),
        report.get("status", str),
        report.number("objective"),
        by_name("terms"),
        by_name("violations"),
        report.number("seconds"),
        {name: _read_dual(duals, name) for name in duals},
        report.number("gap") if "gap" in report else None,
    )


def _write_dual(dual: Any) -> Any:
    if isinstance(dual, np.ndarray):
        return {"shape": list(dual.shape), "values": dual.ravel().tolist()}
    return list(map(_write_dual, dual)) if isinstance(dual, list) else dual


def _read_dual(parent: Fields, key: str) -> Any:
    dual = parent.get(key)
    if isinstance(dual, list):
        items = parent.items(key)
        return [None if items.get(place) is None else _read_dual(items, place) for place in items]
    if not isinstance(dual, dict):
        return parent.number(key)
    array = parent.child(key)
    shape = array.get("shape", list)
    if not all(type(side) is int and side >= 0 for side in shape):
        raise array.fault("shape", "must hold counts")
    return array.numbers("values", math.prod(shape)).reshape(shape)

"""An offset for each numeric column that has gaps, added where its value is missing."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from cvxchoquet._cvxpy.values import store
from cvxchoquet._estimators.blocks.linear import FittedLinearBlock, LinearBlock
from cvxchoquet._estimators.scaled_rows import ScaledRows
from cvxchoquet._input.fields import Fields, plain_name
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Matrix


@dataclass(frozen=True, eq=False)
class FittedGaps(FittedLinearBlock):
    offsets: dict[Hashable, float]

    def by_column(self, rows: ScaledRows) -> dict[Hashable, Floats]:
        if rows.raw is None:
            return {}
        return {
            name: offset * np.isnan(rows.scaler.schema.column(rows.raw, name))
            for name, offset in self.offsets.items()
        }

    def effects(self, rows: ScaledRows) -> dict[Hashable, Floats]:
        return {f"{name} is missing": effect for name, effect in self.by_column(rows).items()}

    def attributes(self) -> dict[str, Any]:
        return {"missing_effects_": self.offsets}

    @classmethod
    def from_attributes(cls, model: Any) -> Self:
        return cls(getattr(model, "missing_effects_", {}))

    def write(self, schema: Schema) -> dict[str, Any]:
        gaps = [{"name": plain_name(n), "effect": self.offsets.get(n)} for n in schema.medians]
        return {"missing_effects": gaps} if schema.missing == "learn" else {}

    @classmethod
    def read(cls, fields: Fields, schema: Schema) -> Self:
        gaps = fields.children("missing_effects") if schema.missing == "learn" else []
        if [gap.name("name") for gap in gaps] != list(schema.medians):
            raise fields.fault("missing_effects", "must list the columns that have a median")
        known = [gap for gap in gaps if gap.get("effect") is not None]
        return cls({gap.name("name"): gap.number("effect") for gap in known})


class Gaps(LinearBlock):
    def __init__(self, schema: Schema, raw: Floats) -> None:
        self._schema = schema
        self._names = [name for name in schema.medians if np.isnan(schema.column(raw, name)).any()]
        super().__init__("missing", len(self._names))

    def design(self, raw: Floats) -> Matrix:
        gaps = [np.isnan(self._schema.column(raw, name)) for name in self._names]
        return sp.csr_array(np.column_stack(gaps), dtype=np.float64)

    def fitted(self) -> FittedGaps:
        return FittedGaps(dict(zip(self._names, self._values().tolist(), strict=True)))

    def start_from(self, fitted: FittedGaps) -> None:
        for variable in self.unknowns:
            store(variable, np.array([fitted.offsets[name] for name in self._names]))

"""The cumulative logit: a row lies above grade c with the logit ``prediction - cutpoint c``.

The first cutpoint is 0, as the prediction has an intercept. So two grades need none.
"""

from dataclasses import dataclass
from typing import Any, Self

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.special import expit, log_expit

from cvxchoquet._cvxpy.trees import total_of
from cvxchoquet._cvxpy.values import store, value_of
from cvxchoquet._estimators.blocks.base import Block, FittedBlock
from cvxchoquet._estimators.scaled_rows import Rows
from cvxchoquet._input.fields import Fields
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Ints


@dataclass(frozen=True, eq=False)
class FittedCutpoints(FittedBlock[Rows]):
    """`later` are all but the first."""

    later: Floats

    @property
    def values(self) -> Floats:
        return np.concatenate([[0.0], self.later])

    def predict(self, rows: Rows) -> float:
        return 0.0

    def probabilities(self, logits: Floats) -> Floats:
        """Rows by grades. A difference of two sigmoids would lose the small ones."""
        lower, upper = self._bounds()
        inside = expit(logits[:, None] - lower) * expit(upper - logits[:, None])
        return np.asarray(inside * -np.expm1(lower - upper))

    def log_likelihoods(self, logits: Floats, grades: Ints) -> Floats:
        lower, upper = (bound[grades] for bound in self._bounds())
        inside = log_expit(logits - lower) + log_expit(upper - logits)
        return np.asarray(inside + np.log(-np.expm1(lower - upper)))

    def margins(self, logits: Floats) -> Floats:
        """Rows by grades: how far inside each one's interval, and so negative outside."""
        lower, upper = self._bounds()
        return np.asarray(np.minimum(logits[:, None] - lower, upper - logits[:, None]))

    def medians(self, logits: Floats) -> Ints:
        return np.searchsorted(self.values, logits)

    def shapley_values(self, rows: Rows, background: Rows) -> float:
        return 0.0

    def attributes(self) -> dict[str, Any]:
        return {"_cutpoints_": self.later}

    @classmethod
    def from_attributes(cls, model: Any) -> Self:
        return cls(vars(model).get("_cutpoints_", np.zeros(0)))

    def write(self, schema: Schema) -> dict[str, Any]:
        return {"cutpoints": self.later.tolist()} if self.later.size else {}

    @classmethod
    def read(cls, fields: Fields, schema: Schema) -> Self:
        block = cls(fields.numbers("cutpoints") if "cutpoints" in fields else np.zeros(0))
        if (np.diff(block.values) <= 0).any():
            raise fields.fault("cutpoints", "must be positive, and ascend")
        return block

    def _bounds(self) -> tuple[Floats, Floats]:
        return np.concatenate([[-np.inf], self.values]), np.concatenate([self.values, [np.inf]])


class Cutpoints(Block[Rows]):
    """They are no part of the prediction: the loss takes them off it."""

    def __init__(self, grades: int) -> None:
        self.count = grades - 1
        later = {"cutpoints": cp.Variable(grades - 2, name="cutpoints")} if grades > 2 else {}
        self.variables = later

    def expressions(self, rows: Rows) -> list[cp.Expression]:
        return []

    def logits(self, prediction: cp.Expression, cuts: Ints) -> cp.Expression:
        """For each prediction, the logit of lying above the grade in `cuts`."""
        return total_of(
            [prediction, *(cp.Constant(-self._choices[cuts]) @ v for v in self.unknowns)]
        )

    def widths(self, units: Floats) -> cp.Expression:
        """Those of the inner grades, each in its unit."""
        differences = self._choices[1:] - self._choices[:-1]
        return total_of(
            cp.Constant(sp.diags_array(1 / units) @ differences) @ v for v in self.unknowns
        )

    def fitted(self) -> FittedCutpoints:
        block = FittedCutpoints(np.concatenate([[], *map(value_of, self.unknowns)]))
        if (np.diff(block.values) <= 0).any():
            raise ValueError(
                "The cutpoints do not ascend, so a grade has no probability. "
                "A loss that replaces the model's must keep them apart."
            )
        return block

    def start_from(self, fitted: FittedCutpoints) -> None:
        for variable in self.unknowns:
            store(variable, fitted.later)

    @property
    def _choices(self) -> sp.csr_array:
        """All cutpoints by the later ones."""
        return sp.eye_array(self.count, self.count - 1, k=-1, format="csr")

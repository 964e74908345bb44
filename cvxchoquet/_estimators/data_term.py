"""An estimator's own loss, with the rows that it sums over."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import cvxpy as cp

from cvxchoquet._cvxpy.trees import hint_of, summands
from cvxchoquet._estimators.scaled_rows import RawRows, ScaledRows
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.losses.checked import RowLoss

RowsT = TypeVar("RowsT", RawRows, ScaledRows)


@dataclass(frozen=True, eq=False)
class DataTerm(Generic[RowsT]):
    """`owners` gives the row of each prediction in the loss, if some rows have several."""

    expression: cp.Expression
    rows: RowsT
    weights: Floats | None
    owners: Ints | None = None

    @property
    def row_loss(self) -> RowLoss:
        """The summand that has the predictions."""
        return row_losses(self.expression)[0]

    def is_part_of(self, term: cp.Expression) -> bool:
        return any(loss is self.row_loss for loss in row_losses(term))


def row_losses(term: cp.Expression) -> list[RowLoss]:
    hints = (hint_of(part.expression) for part in summands(term))
    return [hint for hint in hints if isinstance(hint, RowLoss)]

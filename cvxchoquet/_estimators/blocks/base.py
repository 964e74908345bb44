"""What a block is."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping
from typing import Any, Generic, Self, TypeAlias, TypeVar

import cvxpy as cp

from cvxchoquet._estimators.scaled_rows import Rows
from cvxchoquet._input.fields import Fields
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.program import Rewrite

RowsT = TypeVar("RowsT", bound=Rows, contravariant=True)
Signs: TypeAlias = Mapping[Hashable, int]


class FittedBlock(ABC, Generic[RowsT]):
    """A summand of a fitted predictor, in numbers.

    An estimator keeps only its `attributes`, from which the block is made again for each use.
    """

    @abstractmethod
    def predict(self, rows: RowsT) -> Floats | float:
        """Its part of the prediction."""

    def effects(self, rows: RowsT) -> dict[Hashable, Floats]:
        """That part by column and with a label, if it is linear in raw columns."""
        return {}

    @abstractmethod
    def shapley_values(self, rows: RowsT, background: RowsT) -> Floats | float:
        """Rows by columns of X: that part, less its mean over the background, shared out."""

    def least_slopes(self, schema: Schema, signs: Signs) -> dict[Hashable, float]:
        """For those of the columns that it varies with, a lower bound on the slope times the sign.

        Only its own sign, and whether it is negligible beside 1, have a meaning.
        """
        return {}

    def involving(self, places: Collection[int]) -> Self:
        """The block, maybe without parts that do not depend on these columns."""
        return self

    @abstractmethod
    def attributes(self) -> dict[str, Any]:
        """The estimator's fitted attributes that hold it."""

    @classmethod
    @abstractmethod
    def from_attributes(cls, model: Any) -> Self: ...

    @abstractmethod
    def write(self, schema: Schema) -> dict[str, Any]:
        """Its fields in a saved file."""

    @classmethod
    @abstractmethod
    def read(cls, fields: Fields, schema: Schema) -> Self: ...


class Block(ABC, Generic[RowsT]):
    """A summand of a predictor, in variables.

    Attributes
    ----------
    variables
        What it adds to the problem's `variables`.
    """

    variables: dict[str, cp.Variable]

    @property
    def unknowns(self) -> list[cp.Variable]:
        """The variables that are solved for."""
        return list(self.variables.values())

    @abstractmethod
    def expressions(self, rows: RowsT) -> list[cp.Expression]:
        """Its part of the prediction, as any number of summands."""

    def rewrites(self) -> list[Rewrite]:
        """What leads from its `variables` to its `unknowns`."""
        return []

    def tiebreaks(self) -> list[cp.Expression]:
        """What makes its unknowns unique, after the problem's own tie-break."""
        return []

    @abstractmethod
    def fitted(self) -> FittedBlock[RowsT]:
        """The block at the current values."""

    @abstractmethod
    def start_from(self, fitted: Any) -> None:
        """Set the unknowns to the fitted form of the same block in a model that is no larger."""

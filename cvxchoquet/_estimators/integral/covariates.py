"""The blocks beside an integral: the effects of covariates, and offsets for missing values."""

from abc import abstractmethod

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.limits import MAX_COVARIATE_EFFECTS
from cvxchoquet._cvxpy.values import store, value_of
from cvxchoquet._errors import TooLargeError
from cvxchoquet._estimators.predictor import BlockVariable
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._fitted.blocks import LevelEffects, MissingOffset, Slope
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._fitted.ties import is_constant
from cvxchoquet._input.tables import with_median
from cvxchoquet._input.types import Floats, Matrix
from cvxchoquet._modeling.hints import sum_of_squares


class LinearVariable(BlockVariable):
    """A sparse design matrix times one variable, whose entries have the unit of the prediction."""

    def __init__(self, name: str, size: int) -> None:
        self.variables = {name: cp.Variable(size, name=name)} if size else {}

    @abstractmethod
    def design(self, rows: Floats) -> Matrix:
        """Rows by coefficients. It is called only if there are any."""

    def expressions(self, rows: Floats) -> list[cp.Expression]:
        return [cp.Constant(self.design(rows)) @ variable for variable in self.unknowns]

    def tiebreaks(self) -> list[cp.Expression]:
        return [sum_of_squares(variable) for variable in self.unknowns]

    def _values(self) -> Floats:
        return np.concatenate([[], *map(value_of, self.unknowns)])


class MissingVariable(LinearVariable):
    """An offset for each numeric column that has missing values in the training rows."""

    def __init__(self, data: TrainingData) -> None:
        self._columns = [i for i in data.medians if np.isnan(data.rows[:, i]).any()]
        super().__init__("missing", len(self._columns))

    def design(self, rows: Floats) -> Matrix:
        return sp.csr_array(np.isnan(rows[:, self._columns]), dtype=np.float64)

    def fitted(self) -> list[MissingOffset]:
        return list(map(MissingOffset, self._columns, self._values().tolist()))

    def start_from(self, model: FittedModel) -> None:
        for variable in self.unknowns:
            store(variable, np.array([block.offset for block in model.blocks_of(MissingOffset)]))


class CovariateVariable(LinearVariable):
    """The covariates' effects. If `centered`, each averages 0 over the training rows."""

    def __init__(self, data: TrainingData, centered: bool) -> None:
        schema = data.schema
        self._parts: list[_Numeric | _Nominal] = [
            (_Nominal if schema.columns[i].kind == "levels" else _Numeric)(data, i, centered)
            for i in schema.positions("covariate")
        ]
        self._sizes = [part.means.size for part in self._parts]
        if sum(self._sizes) > MAX_COVARIATE_EFFECTS:
            raise TooLargeError(
                f"The covariates need {sum(self._sizes):,} effects, {max(self._sizes):,} of them "
                f"for {schema.covariates[np.argmax(self._sizes)]!r}; the limit is "
                f"{MAX_COVARIATE_EFFECTS:,}. Merge rare levels."
            )
        super().__init__("covariates", sum(self._sizes))

    def design(self, rows: Floats) -> Matrix:
        return sp.hstack([part.design(rows[:, part.column]) for part in self._parts], "csr")

    def expressions(self, rows: Floats) -> list[cp.Expression]:
        # Subtracting the means as one scalar keeps the design sparse.
        means = np.concatenate([[], *(part.means for part in self._parts)])
        centering = [cp.Constant(-means) @ self.unknowns[0]] if means.any() else []
        return [*super().expressions(rows), *centering]

    def fitted(self) -> list[Slope | LevelEffects]:
        values = np.split(self._values(), np.cumsum(self._sizes, dtype=np.intp))[:-1]
        return [part.fitted(own) for part, own in zip(self._parts, values, strict=True)]

    def start_from(self, model: FittedModel) -> None:
        for variable in self.unknowns:
            store(variable, np.concatenate([part.values_in(model) for part in self._parts]))


class _Numeric:
    """One standardized column. A constant becomes zeros, so that its rounding is not fitted."""

    means = np.zeros(1)

    def __init__(self, data: TrainingData, column: int, centered: bool) -> None:
        self.column, self._median = column, data.medians.get(column)
        values, weights = data.filled(column), data.weights
        self._center = float(np.average(values, weights=weights)) if centered else 0.0
        deviations = values - self._center
        size, self._width = float(np.abs(deviations).max()), np.inf
        if size and not (centered and is_constant(values.min(), values.max())):
            self._width = size * float(np.average((deviations / size) ** 2, weights=weights)) ** 0.5

    def design(self, values: Floats) -> Matrix:
        values = with_median(values, self._median)
        return sp.csr_array(((values - self._center) / self._width)[:, None])

    def fitted(self, values: Floats) -> Slope:
        return Slope(self.column, values.item() / self._width, self._center, self._median)

    def values_in(self, model: FittedModel) -> Floats:
        [slope] = [block.slope for block in model.blocks_of(Slope) if block.column == self.column]
        return np.array([slope * self._width if slope else 0.0])


class _Nominal:
    """An indicator for each level of the training rows. Any other level gets the mean effect."""

    def __init__(self, data: TrainingData, column: int, centered: bool) -> None:
        self.column, count = column, len(data.schema.columns[column].labels)
        masses = np.bincount(data.rows[:, column].astype(np.intp), data.weights, count)
        seen = self._seen = np.flatnonzero(masses)
        self._shares, self._centered = masses[seen] / masses.sum(), centered
        self.means = centered * self._shares
        self._designs = sp.vstack([sp.eye_array(seen.size), sp.csr_array([self._shares])], "csr")
        self._design_of_code = np.full(count + 1, seen.size)  # the last is for the code -1
        self._design_of_code[seen] = np.arange(seen.size)

    def design(self, codes: Floats) -> Matrix:
        return self._designs[self._design_of_code[codes.astype(np.intp)]]

    def fitted(self, values: Floats) -> LevelEffects:
        effects = [*(values - self.means @ values).tolist(), None]
        unseen = 0.0 if self._centered else float(self._shares @ values)
        return LevelEffects(self.column, [effects[i] for i in self._design_of_code[:-1]], unseen)

    def values_in(self, model: FittedModel) -> Floats:
        [own] = [block for block in model.blocks_of(LevelEffects) if block.column == self.column]
        return np.array([own.effects[level] for level in self._seen])

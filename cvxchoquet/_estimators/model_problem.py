"""An estimator's problem: a `Problem` that knows its capacity and its predictions."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, cast

import cvxpy as cp
import numpy as np

from cvxchoquet._capacity.limits import check_learned
from cvxchoquet._capacity.types import Floats, Table
from cvxchoquet._estimators.bias import bias_design, bias_size
from cvxchoquet._estimators.levels import Bands
from cvxchoquet._estimators.scaling import Scaler
from cvxchoquet._modeling.hints import substitute
from cvxchoquet._modeling.penalties import ridge
from cvxchoquet._modeling.quadratic import ridge_of
from cvxchoquet._modeling.variable import CapacityVariable
from cvxchoquet._solving.problem import Problem
from cvxchoquet._solving.program import Program, total_of, variables_of


class Derived(cp.Variable):
    """A variable to write statements with, whose value follows from other variables."""

    def __init__(self, size: int, read: Callable[[], Floats | None]) -> None:
        self._read = read
        super().__init__(size, name="capacity")

    @property
    def value(self) -> Any:
        return self._read()

    @value.setter
    def value(self, value: Any) -> None:
        raise AttributeError(
            "This capacity is derived from the problem's solution: it is read-only."
        )


class ModelProblem(Problem):
    """The problem that an estimator solves, open for editing.

    Attributes
    ----------
    capacity : CapacityVariable
        With several levels it stands for each of them: a constraint on it holds in every band,
        a term is averaged over the bands, and its value is their width-weighted average.
    variables : dict of str to cvxpy.Variable
        ``"capacity"``, and ``"intercept"`` and ``"bias"`` where the model has them.
    """

    def __init__(self, scaler: Scaler, bands: Bands, k: int | None, bias: str | None) -> None:
        super().__init__()
        names = scaler.criteria.names
        self._scaler, self._bands, self._bias = scaler, bands, bias
        self.capacity = CapacityVariable(names, k)
        check_learned(len(names), self.capacity.k, len(bands))
        self.capacity._scale = scaler.transform
        self._levels = [self.capacity]
        if self._has_stand_in:
            self._levels = [CapacityVariable(names, k) for _ in range(len(bands))]
            self.capacity._coefficients = Derived(self.capacity._basis.size, self._average)
        self.variables = {"capacity": self.capacity._coefficients}
        if bias is not None:
            self.variables["intercept"] = cp.Variable(name="intercept")
        if bias_size(bias, len(names)):
            self.variables["bias"] = cp.Variable(bias_size(bias, len(names)), name="bias")
        self._rough = False

    def prediction(self, X: Table) -> cp.Expression:
        """The model's output for raw rows: the logit, for the classifier.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, d) or (d,)

        Returns
        -------
        cvxpy.Expression
            Affine, of shape (n,), or a scalar for one row.
        """
        inputs = self._scaler.transform(X)
        rows = self._output(inputs.reshape(-1, inputs.shape[-1]))
        return rows if inputs.ndim == 2 else cp.reshape(rows, inputs.shape[:-1], order="C")

    @property
    def _has_stand_in(self) -> bool:
        return len(self._bands) > 1

    def _output(self, inputs: Floats) -> cp.Expression:
        clipped = self._bands.clip(inputs)
        parts = [level._integral(x) for level, x in zip(self._levels, clipped, strict=True)]
        if "intercept" in self.variables:
            parts.append(self.variables["intercept"])
        if "bias" in self.variables:
            parts.append(cp.Constant(bias_design(self._bias, inputs)) @ self.variables["bias"])
        return total_of(parts)

    def _ridge(self) -> cp.Expression:
        """The mean of the bands' ridges, plus the ridge of each step between neighbours."""
        if len(self._levels) == 1:
            return ridge(self._levels[0])
        basis, bands = self.capacity._basis, [level._coefficients for level in self._levels]
        steps = [ridge_of(basis, upper - lower) for lower, upper in pairwise(bands)]
        return total_of([total_of(map(ridge, self._levels)) / len(bands), *steps])

    def _average(self) -> Floats | None:
        values = [level._coefficients.value for level in self._levels]
        return None if any(v is None for v in values) else self._bands.shares @ np.array(values)

    def _speaks_of_capacity(self, part: cp.Expression | cp.Constraint) -> bool:
        stand_in = self.capacity._coefficients
        return self._has_stand_in and any(variable is stand_in for variable in variables_of([part]))

    def _with(self, part: Any, coefficients: cp.Expression) -> Any:
        return substitute(part, {self.capacity._coefficients.id: coefficients})

    def _averaged(self, term: cp.Expression) -> cp.Expression:
        if not self._speaks_of_capacity(term):
            return term
        copies = [self._with(term, level._coefficients) for level in self._levels]
        return cast(
            cp.Expression, copies[0] if len(copies) == 1 else total_of(copies) / len(copies)
        )

    def _program(self) -> Program:
        declared = super()._program()
        solved: dict[str, list[cp.Constraint]] = {name: [] for name in declared.constraints}
        stated: dict[str, list[cp.Constraint]] = {name: [] for name in declared.constraints}
        for name, group in declared.constraints.items():
            for constraint in group:
                if not self._speaks_of_capacity(constraint):
                    solved[name].append(constraint)
                    stated[name].append(constraint)
                    continue
                for band in range(len(self._levels)):
                    for_solver, to_measure = self._in_band(name, constraint, band)
                    solved[name] += for_solver
                    stated[name].append(to_measure)
        tiebreaks = [self._averaged(term) for term in declared.tiebreaks]
        if "bias" in self.variables:
            tiebreaks.append(cp.sum_squares(self.variables["bias"]))
        terms = {name: self._averaged(term) for name, term in declared.terms.items()}
        return Program(terms, solved, stated, tiebreaks=tiebreaks, rough=self._rough)

    def _in_band(
        self, name: str, constraint: cp.Constraint, band: int
    ) -> tuple[list[cp.Constraint], cp.Constraint]:
        """A constraint for one band: as the solver gets it, and as it is measured."""
        copy = self._with(constraint, self._levels[band]._coefficients)
        return [copy], copy

    def _variables(self) -> list[cp.Variable]:
        return [*super()._variables(), *(level._coefficients for level in self._levels)]

    def _over_constraints(self, expression: cp.Expression) -> tuple[Program, cp.Expression]:
        if self._speaks_of_capacity(expression):
            bands = zip(self._bands.shares, self._levels, strict=True)
            average = total_of(share * level._coefficients for share, level in bands)
            expression = self._with(expression, average)
        return self._program(), expression

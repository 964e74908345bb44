"""An estimator's problem: a `Problem` that knows its capacity and its predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeAlias, cast

import cvxpy as cp
import numpy as np

from cvxchoquet._capacity.limits import check_learned
from cvxchoquet._capacity.operators import Integrals
from cvxchoquet._cvxpy.atoms import Derived, LazyProduct, is_integral_of_variable
from cvxchoquet._cvxpy.trees import substitute, total_of, variables_of
from cvxchoquet._estimators.blocks.bias import bias_design, bias_size
from cvxchoquet._estimators.levels import Bands
from cvxchoquet._estimators.scaling import Scaler
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._modeling.quadratic import ridge_of
from cvxchoquet._modeling.symbolic import SymbolicCoordinates
from cvxchoquet._modeling.variable import CapacityVariable
from cvxchoquet._solving.problem import Problem
from cvxchoquet._solving.program import Program

# A constraint as the solver gets it, and as it is measured.
Instance: TypeAlias = tuple[list[cp.Constraint], cp.Constraint]


class ModelCapacity(CapacityVariable):
    """The capacity of an estimator's problem, which knows the estimator's scaling."""

    def __init__(self, coordinates: SymbolicCoordinates, scaler: Scaler) -> None:
        self._coordinates, self._scaler = coordinates, scaler

    def scale(self, rows: Table) -> Floats:
        """The integral's inputs for raw rows, after the estimator's directions and scaling."""
        return self._scaler.transform(rows)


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

    _homogeneous = False

    def __init__(self, scaler: Scaler, bands: Bands, k: int | None, bias: str | None) -> None:
        super().__init__()
        names = scaler.criteria.names
        self._scaler, self._bands, self._bias = scaler, bands, bias
        self._levels = [SymbolicCoordinates.unknown(scaler.criteria, k) for _ in range(len(bands))]
        self._stated = self._levels[0]
        check_learned(len(names), self._stated.basis.k, len(bands))
        if self._has_stand_in:
            stand_in = Derived(self._stated.basis.size, self._average)
            self._stated = replace(
                self._stated, coefficients=stand_in, homogeneous=self._homogeneous
            )
        self.capacity = ModelCapacity(self._stated, scaler)
        self.variables = {"capacity": self._stated.coefficients}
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
    def _unknowns(self) -> list[cp.Variable]:
        return [level.coefficients for level in self._levels]

    @property
    def _has_stand_in(self) -> bool:
        return len(self._bands) > 1

    def _output(self, inputs: Floats) -> cp.Expression:
        clipped = self._bands.clip(inputs)
        parts = [level.integral(x) for level, x in zip(self._levels, clipped, strict=True)]
        if "intercept" in self.variables:
            parts.append(self.variables["intercept"])
        if "bias" in self.variables:
            parts.append(cp.Constant(bias_design(self._bias, inputs)) @ self.variables["bias"])
        return total_of(parts)

    def _ridge(self) -> cp.Expression:
        """The mean of the bands' ridges, plus the ridge of each step between neighbours."""
        basis, bands = self._stated.basis, self._unknowns
        if len(bands) == 1:
            return ridge_of(basis, bands[0])
        steps = [ridge_of(basis, upper - lower) for lower, upper in pairwise(bands)]
        return total_of([total_of(ridge_of(basis, band) for band in bands) / len(bands), *steps])

    def _average(self) -> Floats | None:
        values = [level.coefficients.value for level in self._levels]
        return None if any(v is None for v in values) else self._bands.shares @ np.array(values)

    def _speaks_of_capacity(self, part: cp.Expression | cp.Constraint) -> bool:
        stand_in = self._stated.coefficients
        return self._has_stand_in and any(variable is stand_in for variable in variables_of([part]))

    def _with(self, part: Any, coefficients: cp.Expression) -> Any:
        return substitute(part, {self._stated.coefficients.id: coefficients})

    def _averaged(self, term: cp.Expression) -> cp.Expression:
        if not self._speaks_of_capacity(term):
            return term
        copies = [self._with(term, level.coefficients) for level in self._levels]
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
                for for_solver, to_measure in self._instances(name, constraint):
                    solved[name] += for_solver
                    stated[name].append(to_measure)
        tiebreaks = [self._averaged(term) for term in declared.tiebreaks]
        if "bias" in self.variables:
            tiebreaks.append(cp.sum_squares(self.variables["bias"]))
        terms = {name: self._averaged(term) for name, term in declared.terms.items()}
        return Program(terms, solved, stated, tiebreaks=tiebreaks, rough=self._rough)

    def _instances(self, name: str, constraint: cp.Constraint) -> Iterator[Instance]:
        """A constraint on the capacity for each band, and for the whole if it speaks of rows."""
        for coefficients in self._unknowns:
            copy = self._with(constraint, coefficients)
            yield [copy], copy
        if self._speaks_of_rows(constraint):
            copy = self._for_whole(constraint, self._unknowns)
            yield [copy], copy

    def _speaks_of_rows(self, part: Any) -> bool:
        if len(self._bands) == 1:
            return False
        return self._is_own_integral(part) or any(
            map(self._speaks_of_rows, getattr(part, "args", []))
        )

    def _is_own_integral(self, part: Any) -> bool:
        return is_integral_of_variable(part) and part.args[0] is self._stated.coefficients

    def _for_whole(self, part: Any, bands: Sequence[cp.Expression]) -> Any:
        """Integrals become those of the model, counted from 0, and the rest that of the average."""
        basis = self._stated.basis

        def summed(node: Any) -> cp.Expression | None:
            if not self._is_own_integral(node):
                return None
            clipped = zip(
                self._bands.clip(node.operator.columns.T),
                self._bands.clip(np.zeros(1)),
                strict=True,
            )
            operators = [Integrals(basis, rows - origin) for rows, origin in clipped]
            return total_of(map(LazyProduct, bands, operators))

        average = total_of(
            share * band for share, band in zip(self._bands.shares, bands, strict=True)
        )
        return substitute(part, {self._stated.coefficients.id: average}, summed)

    def _variables(self) -> list[cp.Variable]:
        return [*super()._variables(), *self._unknowns]

    def _over_constraints(self, expression: cp.Expression) -> tuple[Program, cp.Expression]:
        if self._speaks_of_capacity(expression):
            expression = self._for_whole(expression, self._unknowns)
        return self._program(), expression

"""Affine expressions as matrices over one stacked vector of variables."""

from collections.abc import Iterable, Iterator
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.unary_operators import NegExpression

from cvxchoquet._capacity.operators import Integrals, row_blocks
from cvxchoquet._cvxpy.atoms import is_integral_of_variable
from cvxchoquet._cvxpy.trees import substitute
from cvxchoquet._cvxpy.values import store, value_of
from cvxchoquet._input.types import Floats, Matrix


class Layout:
    """Variables stacked into one vector."""

    def __init__(self, variables: Iterable[cp.Variable]) -> None:
        self.variables = list(variables)
        stops = np.cumsum([0, *(v.size for v in self.variables)]).tolist()
        self.size: int = stops[-1]
        self.places = {v.id: slice(*stops[i : i + 2]) for i, v in enumerate(self.variables)}

    def read(self) -> Floats:
        return np.concatenate([[], *(np.ravel(value_of(v), order="F") for v in self.variables)])

    def write(self, vector: Floats) -> None:
        for variable in self.variables:
            value = vector[self.places[variable.id]].reshape(variable.shape, order="F")
            store(variable, variable.project(value))


class AffineRows:
    """A vector expression as `constant` plus one map for each appearance of a variable.

    A map is an `Integrals` operator or a sparse matrix of coefficients by rows. A dense
    column stands for a scalar that is added to every row.
    """

    def __init__(self, expression: cp.Expression, layout: Layout) -> None:
        self.size, self._layout = expression.size, layout
        self.constant: Any = 0.0
        self.maps: list[tuple[int, float, Any]] = []
        self._add(expression, 1.0)
        self._sparse = all(
            linear.basis.sparse_design for *_, linear in self.maps if isinstance(linear, Integrals)
        )

    def blocks(self, stride: int = 1) -> Iterator[tuple[slice, Matrix]]:
        """Coefficients by rows, a block at a time. The caller must not write to them."""
        count = -(-self.size // stride)
        for block in row_blocks(count, self._layout.size, self._sparse):
            rows = slice(block.start * stride, block.stop * stride, stride)
            yield rows, self._block(rows, block.stop - block.start)

    def matrix(self) -> Matrix:
        """Coefficients by rows."""
        return self._block(slice(None), self.size)

    def constant_at(self, rows: slice) -> Any:
        return self.constant[rows] if np.size(self.constant) > 1 else self.constant

    def _block(self, rows: slice, count: int) -> Matrix:
        found: dict[int, Matrix] = {}
        for key, sign, linear in self.maps:
            part = self._part(linear, rows, count)
            part = part if sign == 1 else sign * part
            found[key] = found[key] + part if key in found else part
        empty = sp.csc_array if self._sparse else np.zeros
        parts = [
            found[v.id] if v.id in found else empty((v.size, count)) for v in self._layout.variables
        ]
        if len(parts) == 1:
            return parts[0]
        return sp.vstack(parts, "csc") if self._sparse else np.concatenate(parts)

    def _part(self, linear: Any, rows: slice, count: int) -> Matrix:
        if isinstance(linear, Integrals):
            part = linear.design(rows)
        elif linear.shape[1] == 1:
            part = np.repeat(linear, count, axis=1)
        else:
            part = linear if count == self.size else linear[:, rows]
        if self._sparse:
            return part if sp.issparse(part) else sp.csc_array(part)
        return part.toarray() if sp.issparse(part) else part

    def _add(self, expression: Any, sign: float) -> None:
        if expression.is_constant():
            scalar = isinstance(expression, Promote)
            value = value_of(expression.args[0] if scalar else expression)
            self.constant = self.constant + sign * np.ravel(value, order="F")
        elif isinstance(expression, AddExpression | Promote):
            for arg in expression.args:
                self._add(arg, sign)
        elif isinstance(expression, NegExpression):
            self._add(expression.args[0], -sign)
        elif isinstance(expression, cp.Variable):
            self._add_matrix(expression.id, sign, sp.eye_array(expression.size, format="csc"))
        elif is_integral_of_variable(expression):
            self.maps.append((expression.args[0].id, sign, expression.operator))
        else:
            self._add_compiled(expression, sign)

    def _add_compiled(self, expression: cp.Expression, sign: float) -> None:
        plain = {v.id: cp.Variable(v.shape) for v in expression.variables()}
        problem = cp.Problem(cp.Minimize(0), [substitute(expression, plain) <= 0])
        data = problem.get_problem_data(cp.CLARABEL, ignore_dpp=True)[0]
        if data["A"].shape != (expression.size, sum(v.size for v in plain.values())):
            self._add_probed(substitute(expression, plain), plain, sign)
            return
        self.constant = self.constant - sign * data["b"]
        for key, variable in plain.items():
            start = data["param_prob"].var_id_to_col[variable.id]
            columns = data["A"][:, start : start + variable.size]
            self._add_matrix(key, sign, sp.csc_array(columns.T))

    def _add_probed(
        self, expression: cp.Expression, plain: dict[int, cp.Variable], sign: float
    ) -> None:
        """For atoms such as cumsum, which compile with variables of their own."""
        layout = Layout(plain.values())

        def at(point: Floats) -> Floats:
            layout.write(point)
            return np.ravel(value_of(expression), order="F")

        constant = at(np.zeros(layout.size))
        self.constant = self.constant + sign * constant
        rows = [
            sp.csr_array([at(np.eye(1, layout.size, i)[0]) - constant]) for i in range(layout.size)
        ]
        for key, variable in plain.items():
            self._add_matrix(key, sign, sp.vstack(rows[layout.places[variable.id]], "csc"))

    def _add_matrix(self, key: int, sign: float, matrix: Matrix) -> None:
        self.maps.append((key, sign, matrix.toarray() if matrix.shape[1] == 1 else matrix))

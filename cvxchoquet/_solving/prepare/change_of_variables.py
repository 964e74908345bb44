"""A change of variables: from a point, by a step in well-scaled coordinates."""

from collections.abc import Iterable
from typing import Any, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._cvxpy.equilibration import Units
from cvxchoquet._cvxpy.layout import Layout
from cvxchoquet._cvxpy.quadratic_step import QuadraticStep
from cvxchoquet._cvxpy.trees import Node, substitute, variables_of
from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.prepare.preconditioner import Preconditioner

# A proximal term |u|^2 keeps solvers from drifting along the null space. Its weight is far
# below their tolerances, so it does not move the optimum.
PROXIMAL_WEIGHT = 1e-10


class ChangeOfVariables:
    """Writes the variables of `layout` as ``origin + transform @ u``, and holds `fixed` ones."""

    # What is left to be written into the compiled data.
    step: QuadraticStep | None = None

    def __init__(
        self,
        layout: Layout,
        origin: Floats,
        transform: Floats,
        fixed: Iterable[cp.Variable] = (),
    ) -> None:
        self._layout, self._origin, self._transform = layout, origin, transform
        self._replacements: dict[int, Any] = {v.id: cp.Constant(v.value) for v in fixed}
        self.u = cp.Variable(max(layout.size, 1))
        for variable in layout.variables:
            place = layout.places[variable.id]
            linear = _diagonal_rows(transform, place) if transform.ndim == 1 else transform[place]
            moved = cp.Constant(linear) @ self.u + origin[place]
            if variable.shape != moved.shape:
                moved = cp.reshape(moved, variable.shape, order="F")
            self._replacements[variable.id] = moved

    @classmethod
    def none(cls) -> "ChangeOfVariables":
        return cls(Layout([]), np.zeros(0), np.zeros(0))

    @classmethod
    def within(
        cls, preconditioner: Preconditioner, origin: Floats, fixed: Iterable[cp.Variable] = ()
    ) -> "ChangeOfVariables":
        return cls(preconditioner.split.layout, origin, preconditioner.transform, fixed)

    def rewrite(self, node: Node) -> Node:
        return substitute(node, self._replacements)

    def domains(self) -> list[cp.Constraint]:
        """What the attributes of the replaced variables, such as nonneg, demand of u."""
        return [self.rewrite(part) for v in self._layout.variables for part in v.domain]

    def quadratic(
        self, hessian: Floats, gradient: Floats | None = None, proximal: float = 0.0
    ) -> cp.Expression:
        if not self._layout.size:
            return cp.Constant(0.0)
        matrix = sp.csc_array(_with_proximal_term(hessian, proximal) / 2)
        form = cp.quad_form(self.u, matrix, assume_PSD=True)
        return cast(cp.Expression, form if gradient is None else form + gradient @ self.u)

    def units(self, parts: Iterable[Any], objective_is_scaled: bool) -> Units:
        if not self._layout.size:
            return Units(variables_of(parts), 1.0, objective_is_scaled, may_shrink=True)
        first = next(iter(self._layout.places.values()))
        return Units([self.u], float(np.abs(self._transform[first]).max()), objective_is_scaled)

    def visit_origin(self) -> bool:
        """Set the variables to the origin, if there is one."""
        self._layout.write(self._origin)
        return bool(self._layout.size)

    def commit(self) -> None:
        """Give the replaced variables the values that u now stands for."""
        if self._layout.size:
            u = np.zeros(self.u.size) if self.u.value is None else value_of(self.u)
            step = self._transform * u if self._transform.ndim == 1 else self._transform @ u
            self._layout.write(self._origin + step)


class MovableChange(ChangeOfVariables):
    """One whose origin can move without a new compilation, for the `RESCALED_SOLVERS`.

    What CVXPY compiles has u stand for the stacked variables themselves. `step` then substitutes
    ``origin + transform @ u`` in the compiled data, so that the solver's u is the step.
    """

    def __init__(self, preconditioner: Preconditioner) -> None:
        layout = preconditioner.split.layout
        super().__init__(layout, np.zeros(layout.size), np.ones(layout.size))
        self._transform = preconditioner.transform

    def move(self, origin: Floats, hessian: Floats, gradient: Floats, proximal: float) -> None:
        """Count steps from here, and add this `quadratic` to the objective."""
        self._origin, hessian = origin, _with_proximal_term(hessian, proximal)
        self.step = QuadraticStep(self.u, origin, self._transform, hessian, gradient)


def _with_proximal_term(hessian: Floats, proximal: float) -> Floats:
    symmetric = (hessian + hessian.T) / 2
    symmetric.flat[:: len(symmetric) + 1] += 2 * proximal
    return symmetric


def _diagonal_rows(diagonal: Floats, place: slice) -> Any:
    count = place.stop - place.start
    entries = (diagonal[place], np.arange(place.start, place.stop), np.arange(count + 1))
    return sp.csr_array(entries, shape=(count, diagonal.size))

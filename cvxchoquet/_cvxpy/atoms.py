"""The package's own kinds of CVXPY expression."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.wraps import Wrap
from cvxpy.lin_ops import lin_utils

from cvxchoquet._capacity.operators import Design, Operator
from cvxchoquet._input.types import Floats


class Identity(Wrap):
    """Its argument, for subclasses that give that other operators."""

    def name(self) -> str:
        return str(self.args[0].name())

    def _supports_diffengine(self) -> bool:
        return False  # that compiler knows CVXPY's own atoms alone


class LazyProduct(AffAtom):
    """``operator.matrix() @ x``, with the matrix formed only if CVXPY compiles the atom.

    A loss over a million rows thus stays an ordinary expression at the cost of its data alone.
    """

    def __init__(self, x: cp.Expression, operator: Operator) -> None:
        self.operator = operator
        super().__init__(x)

    def get_data(self) -> Any:
        return [self.operator]

    def name(self) -> str:
        return f"{type(self.operator).__name__.lower()}({self.args[0].name()})"

    def shape_from_args(self) -> tuple[int, ...]:
        return (self.operator.rows,)

    def sign_from_args(self) -> tuple[bool, bool]:
        return False, False

    def is_incr(self, idx: int) -> bool:
        return False

    def is_decr(self, idx: int) -> bool:
        return False

    def _supports_diffengine(self) -> bool:
        return False  # that compiler knows CVXPY's own atoms alone

    def numeric(self, values: Any) -> Any:
        return self.operator.apply(np.asarray(values[0], dtype=np.float64))

    def graph_implementation(self, arg_objs: Any, shape: tuple[int, ...], data: Any = None) -> Any:
        matrix, _ = cp.Constant(self.operator.matrix()).canonical_form
        return lin_utils.mul_expr(matrix, arg_objs[0], shape), []


def is_design_times_variable(expression: object) -> bool:
    return (
        isinstance(expression, LazyProduct)
        and isinstance(expression.operator, Design)
        and isinstance(expression.args[0], cp.Variable)
    )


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

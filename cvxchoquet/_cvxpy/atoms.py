"""Custom CVXPY expressions, and functions that inspect or rewrite expressions containing them."""

from collections.abc import Callable, Iterable
from typing import Any, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import (
    BinaryOperator,
    DivExpression,
    MulExpression,
    multiply,
)
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.wraps import Wrap
from cvxpy.atoms.atom import Atom
from cvxpy.lin_ops import lin_utils
from cvxpy.reductions.dcp2cone.canonicalizers import CANON_METHODS

from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.convexity import Epigraph
from cvxchoquet._capacity.limits import MAX_MATRIX_ENTRIES, check_entries
from cvxchoquet._capacity.operators import Design, Integrals, Operator
from cvxchoquet._cvxpy.conic_form import has_bulk
from cvxchoquet._cvxpy.trees import Node, hint_of, nodes_of, substitute, total_of
from cvxchoquet._cvxpy.values import value_of
from cvxchoquet._errors import NotConvexError
from cvxchoquet._input.types import Floats

# The rows of a design matrix are summed before compilation from this many entries. For a smaller
# one, the rewrite costs more than it saves.
_MIN_ENTRIES_TO_SUM = 100_000


class Identity(Wrap):
    """The identity atom, as a base class for expressions that override CVXPY's operators."""

    def name(self) -> str:
        return str(self.args[0].name())

    def _supports_diffengine(self) -> bool:
        return False  # that backend supports only CVXPY's built-in atoms


class LazyProduct(AffAtom):
    """``operator.matrix() @ x``, where the matrix is formed only if CVXPY compiles the atom.

    A loss over a million rows is thus an ordinary expression that needs no memory beyond its data.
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
        return False  # that backend supports only CVXPY's built-in atoms

    def numeric(self, values: Any) -> Any:
        return self.operator.apply(np.asarray(values[0], dtype=np.float64))

    def graph_implementation(self, arg_objs: Any, shape: tuple[int, ...], data: Any = None) -> Any:
        matrix, _ = cp.Constant(self.operator.matrix()).canonical_form
        return lin_utils.mul_expr(matrix, arg_objs[0], shape), []


class Linearized(AffAtom):
    """A nonlinear function that CVXPY's rules take as affine, since its tangent will replace it."""

    def is_incr(self, idx: int) -> bool:
        return False

    def is_decr(self, idx: int) -> bool:
        return False

    def sign_from_args(self) -> tuple[bool, bool]:
        return False, False

    def _supports_diffengine(self) -> bool:
        return False  # that backend supports only CVXPY's built-in atoms

    def graph_implementation(self, arg_objs: Any, shape: tuple[int, ...], data: Any = None) -> Any:
        raise NotConvexError("expected(X) is not convex. Only its own problem's solve can take it.")


class ConvexIntegral(Atom):
    """The integral of each row of a matrix x under a known capacity.

    `sign` times the integral is convex, and has this `epigraph`. Unlike a sum of CVXPY's atoms,
    this one is known to rise with x if the capacity is monotone, and its value takes no solve.
    """

    def __init__(
        self, x: cp.Expression, capacity: Capacity, epigraph: Epigraph, sign: int, is_monotone: bool
    ) -> None:
        self.capacity, self.epigraph, self.orientation = capacity, epigraph, sign
        self._is_monotone = is_monotone
        super().__init__(x)

    def get_data(self) -> Any:
        return [self.capacity, self.epigraph, self.orientation, self._is_monotone]

    def name(self) -> str:
        return f"integral({self.args[0].name()})"

    def shape_from_args(self) -> tuple[int, ...]:
        return (self.args[0].shape[0],)

    def sign_from_args(self) -> tuple[bool, bool]:
        [x] = self.args
        return self._is_monotone and x.is_nonneg(), self._is_monotone and x.is_nonpos()

    def is_atom_convex(self) -> bool:
        return self.orientation > 0

    def is_atom_concave(self) -> bool:
        return self.orientation < 0

    def is_incr(self, idx: int) -> bool:
        return self._is_monotone

    def is_decr(self, idx: int) -> bool:
        return False

    def is_pwl(self) -> bool:
        return bool(self.args[0].is_pwl())

    is_qpwa = is_pwl

    def numeric(self, values: Any) -> Any:
        rows = values[0].toarray() if sp.issparse(values[0]) else np.asarray(values[0])
        is_finite = np.isfinite(rows).all(axis=1)
        return np.where(is_finite, self.capacity.integral(np.nan_to_num(rows)), np.nan)

    def _grad(self, values: Any) -> Any:
        columns = self.capacity.gradient(values[0]).T
        return [sp.vstack([sp.diags_array(column) for column in columns], "csc")]


def _canonical_integral(expr: Any, args: Any, solver_context: Any = None) -> Any:
    epigraph, sign = expr.epigraph, expr.orientation
    x, u = args[0].T, cp.Variable((epigraph.costs.size, expr.size))
    value = (sign * epigraph.linear) @ x + (sign * epigraph.costs) @ u
    return value, [cp.Constant(epigraph.left) @ u <= cp.Constant(epigraph.right) @ x]


CANON_METHODS[ConvexIntegral] = _canonical_integral


class MappedParameter(cp.CallbackParam):
    """A NumPy function of Parameters, which counts as a Parameter in CVXPY's rules (DPP)."""

    def __init__(
        self, function: Callable[[Floats], Floats], source: cp.Expression, shape: tuple[int, ...]
    ) -> None:
        self._function, self._source = function, source
        super().__init__(self._mapped, shape, name=source.name())

    def _mapped(self) -> Floats | None:
        return None if self._source.value is None else self._function(value_of(self._source))

    def parameters(self) -> list[cp.Parameter]:
        return [*self._source.parameters(), self]


class Derived(cp.Variable):
    """A variable for use in terms and constraints, whose value is computed by `read`."""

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


def is_design_times_variable(expression: object) -> bool:
    return (
        isinstance(expression, LazyProduct)
        and isinstance(expression.operator, Design)
        and isinstance(expression.args[0], cp.Variable)
    )


def check_lazy_matrices(parts: Iterable[cp.Expression | cp.Constraint]) -> None:
    """Raise `TooLargeError` if the matrices of all `LazyProduct` atoms are too large together.

    A model has one matrix for each of its `levels`, and each alone may be within the limit.
    """
    operators = [node.operator for node in nodes_of(parts) if isinstance(node, LazyProduct)]
    if not operators:
        return
    largest = max(operators, key=lambda operator: operator.entries)
    purpose, advice = largest.purpose, largest.advice
    if largest.entries <= MAX_MATRIX_ENTRIES:
        purpose += ", with all other levels, terms and constraints,"
        advice = f"Use fewer levels, if there are several. {advice}"
    check_entries(sum(operator.entries for operator in operators), purpose, advice)


def entries_of(parts: Iterable[cp.Expression | cp.Constraint]) -> int:
    """The number of entries in the constants and lazy matrices of these parts."""
    nodes = nodes_of(parts)
    lazy = sum(node.operator.entries for node in nodes if isinstance(node, LazyProduct))
    return int(lazy + sum(node.size for node in nodes if isinstance(node, cp.Constant)))


def data_scales(parts: Iterable[cp.Expression | cp.Constraint]) -> Floats:
    """Positive magnitudes that indicate the units of the data in these parts.

    They are the largest absolute entry of each constant vector, matrix column and multiplier, and
    the median of a vector of multipliers if most of its entries are on one scale. Additive scalar
    constants are ignored.
    """
    tables, medians = [], []
    for node in nodes_of(parts):
        if isinstance(node, LazyProduct) and isinstance(node.operator, Integrals):
            tables.append(node.operator.columns.T)
        elif isinstance(node, cp.Constant | cp.Parameter) and node.size > 1:
            tables.append(value_of(node))
        elif isinstance(node, BinaryOperator):
            for factor in (value_of(arg) for arg in node.args if arg.is_constant()):
                tables.append(np.atleast_1d(factor))
                if factor.ndim == 1 and has_bulk(weights := np.sort(abs(factor[factor != 0]))):
                    medians.append(np.median(weights))
    units = np.concatenate([medians, *(np.abs(table).max(axis=0).ravel() for table in tables)])
    return np.asarray(units[units > 0])


def with_rows_summed(node: Node) -> Node:
    """Rewrite each ``w @ (D @ x)`` or ``sum(D @ x)`` with a large design D as ``(w @ D) @ x``.

    The product ``w @ D`` is accumulated over blocks of rows, so D is never formed. Subexpressions
    with a hint are left alone. If nothing is rewritten, the same object is returned.
    """
    if hint_of(node) or not _has_large_design(node):
        return node
    found = []

    def summed(part: Any) -> cp.Expression | None:
        if hint_of(part):
            return cast(cp.Expression, part)
        if part.shape != () or not isinstance(part, Sum | MulExpression):
            return None
        factors = [arg for arg in part.args if _is_fixed(arg)]
        vectors = [arg for arg in part.args if not _is_fixed(arg)]
        if len(vectors) != 1 or not (vectors[0].is_affine() and _has_large_design(vectors[0])):
            return None
        if any(arg.ndim != 1 for arg in part.args):
            return None
        found.append(part)
        return _dot(value_of(factors[0]) if factors else np.ones(vectors[0].size), vectors[0])

    rewritten = substitute(node, {}, lambda p: summed(p) if isinstance(p, cp.Expression) else None)
    return rewritten if found else node


def _dot(weights: Floats, vector: Any) -> cp.Expression:
    """``weights @ vector``, distributed over sums and constant factors down to the designs."""
    args = vector.args
    if is_design_times_variable(vector):
        return cast(cp.Expression, cp.Constant(vector.operator.adjoint(weights)) @ args[0])
    if all(arg.shape == vector.shape for arg in args):
        if isinstance(vector, AddExpression):
            return total_of(_dot(weights, arg) for arg in args)
        if isinstance(vector, NegExpression):
            return _dot(-weights, args[0])
        if isinstance(vector, DivExpression) and _is_fixed(args[1]):
            return _dot(weights / value_of(args[1]), args[0])
        if isinstance(vector, multiply) and any(map(_is_fixed, args)):
            factor, other = args if _is_fixed(args[0]) else args[::-1]
            return _dot(weights * value_of(factor), other)
    return cast(cp.Expression, cp.Constant(weights) @ vector)


def _is_fixed(expression: cp.Expression) -> bool:
    return expression.is_constant() and expression.is_real() and not expression.parameters()


def _has_large_design(node: Any) -> bool:
    products = filter(is_design_times_variable, nodes_of([node]))
    return any(product.operator.entries >= _MIN_ENTRIES_TO_SUM for product in products)

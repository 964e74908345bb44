"""Traversing, copying and annotating CVXPY expression trees."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar, cast

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.suppfunc import SuppFuncAtom
from cvxpy.constraints import Equality, Inequality
from cvxpy.lin_ops.lin_utils import ID_COUNTER, get_id
from cvxpy.transforms.indicator import indicator
from cvxpy.transforms.partial_optimize import PartialProblem

from cvxchoquet._cvxpy.values import number_of

# The attribute of a CVXPY node in which its `Hint` is stored.
_HINT_ATTRIBUTE = "_cvxchoquet_hint"

Node = TypeVar("Node", bound=cp.Expression | cp.Constraint)


def next_id() -> int:
    """The id that CVXPY will give to its next variable or constraint."""
    return int(ID_COUNTER.count)


def skip_ids_below(first: int) -> None:
    """Advance CVXPY's id counter, so that new ids differ from those made in another process."""
    if ID_COUNTER.count < first:
        ID_COUNTER.count = first


@dataclass(frozen=True, eq=False)
class Hint:
    """An annotation that says which function of `argument` a node is, for use by faster routes.

    The node has the same mathematical meaning with or without it.
    """

    argument: cp.Expression


def hinted(node: Node, hint: Hint) -> Node:
    setattr(node, _HINT_ATTRIBUTE, hint)
    return node


def hint_of(node: object) -> Hint | None:
    return getattr(node, _HINT_ATTRIBUTE, None)


def substitute(
    node: Node,
    replacements: Mapping[int, cp.Expression],
    override: Callable[[Any], cp.Expression | None] = lambda _: None,
) -> Node:
    """Copy a node with variables replaced by id, also in the arguments of its hints.

    `override` is called on every other subexpression, and may return a replacement for it.
    Unchanged subexpressions are shared with the original. Constraints are always copied.
    """
    done: dict[int, Any] = {}

    def visit(old: Any) -> Any:
        if isinstance(old, cp.Variable):
            return replacements.get(old.id, old)
        if id(old) not in done:
            new = override(old)
            done[id(old)] = rebuild(old) if new is None else new
        return done[id(old)]

    def rebuild(old: Any) -> Any:
        if isinstance(old, PartialProblem):
            return _partial_problem(old, replacements, override)
        if is_perspective(type(old)):  # its arguments are only the variables of its function
            recession = None if old.f_recession is None else visit(old.f_recession)
            return cp.perspective(visit(old.f), visit(old.args[0]), recession)
        args = [visit(arg) for arg in old.args]
        unchanged = all(new is arg for new, arg in zip(args, old.args, strict=True))
        if unchanged and not isinstance(old, cp.Constraint):
            return old
        new = with_args(old, args)
        hint = hint_of(old)
        return hinted(new, replace(hint, argument=visit(hint.argument))) if hint else new

    result: Node = visit(node)
    return result


def is_perspective(kind: Any) -> bool:
    return bool(kind.__module__ == "cvxpy.atoms.perspective")


def _partial_problem(
    old: Any, replacements: Mapping[int, cp.Expression], override: Callable[[Any], Any]
) -> Any:
    """`substitute` for `cvxpy.partial_optimize`. The copy gets new inner variables."""
    own = {v.id: cp.Variable(v.shape, **v.attributes) for v in old.opt_vars}
    objective, *constraints = (
        substitute(part, {**replacements, **own}, override)
        for part in (old.args[0].objective, *old.args[0].constraints)
    )
    inner = cp.Problem(objective, constraints)
    others = [v for v in inner.variables() if all(v is not w for w in own.values())]
    return PartialProblem(inner, list(own.values()), others, old.solver or cp.CLARABEL)


def with_args(node: Any, args: list[Any]) -> Any:
    """A shallow copy of a node with other arguments. A constraint gets a new id."""
    if isinstance(node, indicator):
        return indicator(args, node.err_tol)
    if isinstance(node, SuppFuncAtom):
        return SuppFuncAtom(args[0], node._parent)  # noqa: SLF001
    copy = node.copy(args)
    if isinstance(copy, cp.Constraint):
        copy.constr_id = get_id()  # several copies may appear in one problem
    return copy


def at_zero(expression: cp.Expression) -> cp.Expression:
    """The expression with every variable at 0. Parameters stay symbolic."""
    zeros = {v.id: cp.Constant(np.zeros(v.shape)) for v in expression.variables()}
    return substitute(expression, zeros)


def without_zero_terms(expression: cp.Expression) -> cp.Expression:
    """Replace subexpressions with a weight of 0 by 0. Parameters may change, and so are kept."""

    def zero(node: Any) -> cp.Expression | None:
        is_zero = isinstance(node, cp.Expression) and not node.is_constant() and node.is_zero()
        return cp.Constant(np.zeros(node.shape)) if is_zero else None

    return substitute(expression, {}, zero)


def domain_of(expressions: Iterable[cp.Expression]) -> list[cp.Constraint]:
    """The domain constraints of all atoms. `Expression.domain` fails on an indicator."""
    atoms = (node for node in nodes_of(expressions) if isinstance(node, Atom))
    return [part for atom in atoms for part in atom._domain()]  # noqa: SLF001


def total_of(terms: Iterable[cp.Expression]) -> cp.Expression:
    """The sum of these expressions, or the constant 0 if there are none."""
    first, *others = [*terms] or [cp.Constant(0.0)]
    return sum(others, first)


def nodes_of(parts: Iterable[Any]) -> list[Any]:
    """All distinct nodes in the trees of these expressions and constraints."""
    nodes: dict[int, Any] = {}
    waiting = [*parts]
    while waiting:
        node = waiting.pop()
        if id(node) not in nodes:
            nodes[id(node)] = node
            inner = isinstance(node, cp.Problem)  # the argument of partial_optimize
            waiting += [node.objective, *node.constraints] if inner else node.args
    return list(nodes.values())


def variables_of(parts: Iterable[Any]) -> list[cp.Variable]:
    return list({v.id: v for part in parts for v in part.variables()}.values())


def mentions(part: cp.Expression | cp.Constraint, variable: cp.Variable) -> bool:
    return any(other is variable for other in variables_of([part]))


def equated_sides(constraint: cp.Constraint) -> list[list[cp.Expression]]:
    """``[[lhs, rhs], [rhs, lhs]]`` for an equality, and an empty list for other constraints."""
    return [constraint.args, constraint.args[::-1]] if isinstance(constraint, Equality) else []


def is_polyhedral(constraint: cp.Constraint) -> bool:
    is_entrywise = isinstance(constraint, Equality | Inequality | cp.Zero | cp.NonNeg | cp.NonPos)
    return is_entrywise and all(arg.is_pwl() and arg.is_real() for arg in constraint.args)


class Summand(NamedTuple):
    """A weighted expression. `is_varying` says that the weight is the value of Parameters."""

    weight: float
    expression: cp.Expression
    is_varying: bool = False

    def weighted(self) -> cp.Expression:
        return self.expression if self.weight == 1 else self.weight * self.expression


def scaled_sum(parts: list[Summand], scale: float) -> cp.Expression:
    """``sum(parts) / scale``, written so that other weights can reuse its compilation.

    A single weight joins the divisor, and otherwise a varying one stays a Parameter. It cannot if
    its expression has Parameters, because their product would break CVXPY's rules (DPP).
    """
    if len(parts) == 1 and parts[0].weight > 0 and 0 < scale / parts[0].weight < np.inf:
        return cast(cp.Expression, parts[0].expression / (scale / parts[0].weight))
    terms = (
        cp.Parameter(nonneg=True, value=part.weight) * part.expression
        if part.is_varying and part.weight > 0 and not part.expression.parameters()
        else part.weighted()
        for part in parts
    )
    return total_of(terms) / scale if parts else total_of([])


def is_bounded_below(parts: Iterable[Summand]) -> bool:
    """Whether every summand is known to be non-negative, which bounds the sum below."""
    return all(part.weighted().is_nonneg() for part in parts)


def summands(expression: Any, weight: float = 1.0, is_varying: bool = False) -> Iterator[Summand]:
    """Split a scalar expression into weighted summands, leaving out the constant ones.

    Parameters in the weights are taken at their current values. A hinted node is not split.
    """
    args = expression.args
    if weight == 0 or expression.is_constant():
        return
    if hint_of(expression) or any(arg.size != 1 for arg in args if isinstance(arg, cp.Expression)):
        yield Summand(weight, expression, is_varying)
    elif isinstance(expression, AddExpression):
        for arg in args:
            yield from summands(arg, weight, is_varying)
    elif isinstance(expression, NegExpression):
        yield from summands(args[0], -weight, is_varying)
    elif isinstance(expression, DivExpression) and args[1].is_constant():
        is_varying = is_varying or bool(args[1].parameters())
        yield from summands(args[0], weight / number_of(args[1]), is_varying)
    elif isinstance(expression, MulExpression) and any(arg.is_constant() for arg in args):
        factor, rest = args if args[0].is_constant() else args[::-1]
        is_varying = is_varying or bool(factor.parameters())
        yield from summands(rest, weight * number_of(factor), is_varying)
    else:
        yield Summand(weight, expression, is_varying)

"""Recognizing the problems that column generation can solve, and extracting their parts."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._capacity.limits import MAX_MATRIX_ENTRIES
from cvxchoquet._capacity.operators import Design, Integrals
from cvxchoquet._cvxpy.atoms import LazyProduct
from cvxchoquet._cvxpy.trees import (
    Summand,
    hint_of,
    mentions,
    nodes_of,
    substitute,
    summands,
    total_of,
    variables_of,
)
from cvxchoquet._cvxpy.values import Layout, is_discrete, is_plain, value_of
from cvxchoquet._input.types import Floats, Matrix
from cvxchoquet._modeling.hints import Lasso, Monotonicity, Ridge, monotonicity_in
from cvxchoquet._modeling.losses.checked import RowLoss
from cvxchoquet._solving.prepare.loss_term import AffineRows, StackedLoss
from cvxchoquet._solving.program import Program

# With fewer criteria, the routes that form the whole Hessian are as fast.
_MIN_CRITERIA = 30
# The most entries of the inputs and of the other variables' design together.
_MAX_INPUT_ENTRIES = 25_000_000
# The most linear functions of the capacity in the other terms and constraints.
_MAX_IMAGE_ROWS = 2_500
# The most unknowns of the loss beside the capacity.
_MAX_OTHER_UNKNOWNS = 500


class UnsuitedError(Exception):
    """Column generation cannot solve the problem. The message is a clause that says why."""


@dataclass(frozen=True, eq=False)
class Structure:
    """A problem with one smooth loss of a monotone 2-additive capacity's integral.

    The other terms and constraints depend on the capacity only through a short vector of linear
    functions, its image: ``image = image_rows @ masses``.

    Attributes
    ----------
    inputs
        The inputs of the integral, of shape (criteria, rows).
    others, other_columns
        The loss's other variables, and their design of shape (unknowns, rows).
    ridge, lasso
        The weights of these penalties on the capacity. The lasso has one for each pair.
    image, image_rows
        The variable that stands for the image, and its matrix.
    rest
        The other terms, written in the image.
    constraints
        The constraints other than monotonicity, written in the image, by their original ids.
    """

    capacity: cp.Variable
    basis: Basis
    loss: StackedLoss
    inputs: Floats
    others: Layout
    other_columns: Floats
    ridge: float
    lasso: Floats
    image: cp.Variable
    image_rows: Matrix
    rest: cp.Expression
    constraints: dict[int, cp.Constraint]


def structure_of(program: Program) -> Structure:
    """Extract the structure of a program, or raise `UnsuitedError`."""
    monotone = monotonicity_in(program.all_constraints())
    if len(monotone) != 1 or len(monotone[0].positions) < monotone[0].basis.d:
        raise UnsuitedError(
            "it does not have exactly one capacity that is monotone in all criteria"
        )
    capacity, basis = monotone[0].argument, monotone[0].basis
    if basis.d < _MIN_CRITERIA or (basis.k, basis.size) != (2, basis.d * (basis.d + 1) // 2):
        raise UnsuitedError("its capacity is not 2-additive on many criteria with all their pairs")
    assert isinstance(capacity, cp.Variable)
    if any(map(is_discrete, program.variables)):
        raise UnsuitedError("it has integer variables")
    ridge, lasso, losses, rest = 0.0, np.zeros(basis.size - basis.d), [], []
    for part in summands(program.objective):
        hint = hint_of(part.expression)
        if isinstance(hint, Ridge) and hint.argument is capacity and part.weight > 0:
            ridge += part.weight
        elif isinstance(hint, Lasso) and hint.argument is capacity and part.weight > 0:
            lasso += part.weight * value_of(hint.weights)
        elif type(hint) is RowLoss and mentions(hint.argument, capacity):
            losses.append(part)
        else:
            rest.append(part.weighted())
    loss, inputs, others, columns = _loss_of(losses, capacity)
    free = {v.id for v in variables_of(program.tiebreaks)} - {capacity.id, *others.places}
    if free:
        raise UnsuitedError("its tie-break has variables that the loss lacks")
    stated = [
        c
        for c in program.all_constraints()
        if not (isinstance(hint := hint_of(c), Monotonicity) and hint.argument is capacity)
    ]
    image, rows, (objective, *constraints) = _in_terms_of_image([total_of(rest), *stated], capacity)
    by_id = {old.id: new for old, new in zip(stated, constraints, strict=True)}
    terms = ridge, lasso, image, rows, objective
    return Structure(capacity, basis, loss, inputs, others, columns, *terms, by_id)


def _loss_of(
    parts: list[Summand], capacity: cp.Variable
) -> tuple[StackedLoss, Floats, Layout, Floats]:
    """The single loss, the integral's inputs, and the other variables with their design."""
    unsuited = UnsuitedError("its loss is not one squared or logistic loss of the integral")
    hint = hint_of(parts[0].expression) if len(parts) == 1 and parts[0].weight > 0 else None
    if not (isinstance(hint, RowLoss) and hint.loss.is_smooth and hint.argument.is_affine()):
        raise unsuited
    others = Layout(v for v in hint.argument.variables() if v is not capacity)
    if others.size > _MAX_OTHER_UNKNOWNS or not all(map(is_plain, others.variables)):
        raise UnsuitedError("its loss has bounded or too many other variables")
    loss = StackedLoss(parts[0], Layout([capacity, *others.variables]))
    own = [part for part in loss.rows.maps if part.variable_id == capacity.id]
    is_integral = len(own) == 1 and own[0].sign == 1 and isinstance(own[0].linear, Integrals)
    if not (is_integral and (loss.profile.is_quadratic or loss.profile.is_self_concordant)):
        raise unsuited
    if own[0].linear.columns.size + others.size * loss.rows.size > _MAX_INPUT_ENTRIES:
        raise UnsuitedError(f"its rows have over {_MAX_INPUT_ENTRIES:,} entries")
    columns = np.zeros((others.size, loss.rows.size))
    for key, sign, linear in loss.rows.maps:
        if key != capacity.id:
            block = linear.design(slice(None)) if isinstance(linear, Design) else linear
            columns[others.places[key]] += sign * (block.toarray() if sp.issparse(block) else block)
    return loss, own[0].linear.columns, others, columns


def _in_terms_of_image(
    parts: list[Any], capacity: cp.Variable
) -> tuple[cp.Variable, Matrix, list[Any]]:
    """Replace each linear function of the capacity in these parts by a slice of a new variable.

    Returns that variable, its matrix in the masses, and the rewritten parts.
    """
    maps = [node for node in nodes_of(parts) if any(arg is capacity for arg in node.args)]
    are_linear = all(
        isinstance(node, cp.Expression) and node.is_affine() and len(node.variables()) == 1
        for node in maps
    )
    entries = sum(node.operator.entries for node in maps if isinstance(node, LazyProduct))
    if (
        not are_linear
        or sum(n.size for n in maps) > _MAX_IMAGE_ROWS
        or entries > MAX_MATRIX_ENTRIES
    ):
        raise UnsuitedError(
            f"its other terms and constraints use the capacity nonlinearly, or through too many "
            f"linear functions (the limit is {_MAX_IMAGE_ROWS:,})"
        )
    rows = [AffineRows(node, Layout([capacity])) for node in maps]
    # A last row of zeros keeps the vector from being empty.
    blocks = [*(sp.csr_array(part.matrix().T) for part in rows), sp.csr_array((1, capacity.size))]
    matrix, stops = sp.vstack(blocks, "csr"), np.cumsum([0, *(node.size for node in maps)])
    image = cp.Variable(matrix.shape[0], name="image")
    replacements = {
        id(node): cp.reshape(image[start:stop] + part.constant, node.shape, order="F")
        for node, part, start, stop in zip(maps, rows, stops, stops[1:], strict=False)
    }
    return (
        image,
        matrix,
        [substitute(p, {}, lambda node: replacements.get(id(node))) for p in parts],
    )

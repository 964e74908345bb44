"""The `Function` of a problem, whose bounds are CVXPY expressions and constraints."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._capacity.extremes import Relaxation
from cvxchoquet._capacity.k_ary import Axis
from cvxchoquet._capacity.pieces import Source
from cvxchoquet._cvxpy.trees import hinted, total_of
from cvxchoquet._errors import NotConvexError
from cvxchoquet._estimators.additive.variables import TablesVariable
from cvxchoquet._estimators.training import TrainingData
from cvxchoquet._fitted.combination import Combination, Space
from cvxchoquet._fitted.function import Function
from cvxchoquet._input.types import Floats, Matrix
from cvxchoquet._modeling.hints import Everywhere, SummedDual


class Unknowns:
    """What the functions of one problem share. `on_curvature` gets a feature before its curvature.

    Each of the `kink_axes` has a source without columns, which `fill` may complete later.

    Attributes
    ----------
    outputs
        The function of each output.
    variables
        Each variable, with the index of its first coefficient.
    unit
        The spread of the predictions.
    stated
        The features whose curves are part of an expression that has been built.
    """

    def __init__(
        self,
        blocks: Sequence[TablesVariable],
        intercept: cp.Variable,
        data: TrainingData,
        ranges: Floats,
        kink_axes: Mapping[int, Axis],
        on_curvature: Callable[[int], None],
    ) -> None:
        self.variables, self.stated = [(0, intercept)], set[int]()
        self.unit, self.on_curvature = blocks[0].prior.unit, on_curvature
        self._sources, self._reserved = list[Source](), dict[tuple[int, int], int]()
        kinks = sum(axis.size - 1 for axis in kink_axes.values())
        self.width = intercept.size + sum(block.coefficients.size + kinks for block in blocks) + 1
        start, outputs = intercept.size, list[int]()
        for block in blocks:
            self.variables.append((start, block.coefficients))
            self._sources += [*block.sources(start), Source((), np.ones((1, 1)), block.output)]
            start += block.coefficients.size
            for position, axis in kink_axes.items():
                self._reserved[block.output, position] = len(self._sources)
                self._sources.append(Source((axis,), np.zeros((axis.size, 0)), start))
                start += axis.size - 1
            for position in data.schema.positions("offset"):
                axis, values = (
                    Axis(position, np.arange(2.0), extends=True),
                    [[0], [data.offset_sign]],
                )
                self._sources.append(Source((axis,), np.array(values), self.width - 1))
            outputs += [block.output] * (len(self._sources) - len(outputs))
        space = Space(data.schema, self._sources, self.width, ranges, self)
        weights = np.eye(len(blocks))[outputs].T
        self.outputs = [FunctionVariable(Combination.of(space, own), self) for own in weights]

    def fill(self, block: TablesVariable) -> None:
        """Complete the source of one of the `kink_axes`."""
        [term] = block.prior.terms
        index = self._reserved[block.output, term.axes[0].feature]
        self._sources[index] = self._sources[index]._replace(basis=term.basis)
        self.variables.append((self._sources[index].start, block.coefficients))

    def note(self, combination: Combination) -> Combination:
        """Record that an expression is built from the combination, and return that."""
        grids = map(combination.axes, combination.summands)
        self.stated |= {axes[0].feature for axes in grids if len(axes) == 1}
        return combination


class FunctionVariable(Function):
    def __init__(self, combination: Combination, unknowns: Unknowns) -> None:
        super().__init__(combination)
        self._unknowns = unknowns

    def _scalar(self, value: Any) -> Any:
        if not isinstance(value, cp.Expression):
            return super()._scalar(value)
        if value.size != 1:
            raise ValueError(f"A function can be compared only with a scalar, not {value.shape}.")
        return cp.reshape(value, (), order="C") if value.shape else value

    def _derivative(self, name: Hashable, kind: str) -> Self:
        if kind == "curvature" and name in self._schema.names:
            self._unknowns.on_curvature(self._schema.names.index(name))
        return super()._derivative(name, kind)

    def _extreme(self, sign: int) -> cp.Expression:
        largest = self._largest(self._unknowns.note(self._own).times(sign).relaxation())
        return total_of([largest if sign > 0 else -largest, _as_expression(self._own.constant)])

    def _spread(self, position: int) -> cp.Expression:
        self._unknowns.stated.add(position)
        return self._largest(self._own.spread(position))

    def _at_most_zero(self, combination: Combination) -> cp.Constraint:
        """One row for each state of the root. Rows that are 0 whatever the fit are left out.

        Those would leave the constraint without an interior, and its dual without a meaning.
        """
        constant = _as_expression(self._unknowns.note(combination).constant)
        scale = self._scale(combination)
        if not constant.is_convex():
            raise NotConvexError(
                "This rule is not convex: an upper bound on a function must be concave, and a "
                "lower bound convex."
            )
        number = np.nan if constant is combination.constant else combination.constant
        is_split = combination.is_curvature and number == 0  # then each jump needs only its sign
        relaxation, inside = combination.jumps() if is_split else (combination.relaxation(), [])
        parts = [self._product(scale * rows) for rows in _without_zero_rows(inside)]
        if (varying := relaxation.varying_states()).any():
            parts.append(self._bounds(relaxation.take(np.flatnonzero(varying)), scale))
        if not parts or not (varying.all() or number <= 0):
            parts.append(cp.Constant(np.zeros(1)))
        rows = cp.hstack(parts) + scale * constant
        constraint: cp.Constraint = rows <= 0
        return hinted(constraint, SummedDual(rows, np.full(rows.size, scale)))

    def _equal_to_zero(self, combination: Combination) -> cp.Constraint:
        """The bound must be 0, and each maximum in it must be of equal values."""
        constant = _as_expression(self._unknowns.note(combination).constant)
        scale = self._scale(combination)
        if not constant.is_affine():
            raise NotConvexError("This rule is not convex: a function can equal only affine terms.")
        is_split = combination.is_curvature
        relaxation, others = combination.jumps() if is_split else (combination.relaxation(), [])
        bounds, messages = relaxation.rows, _messages(relaxation)
        for group in relaxation.groups:
            firsts = np.arange(group.rows.shape[0]) // group.shape[1] * group.shape[1]
            bounds = bounds + group.mixing @ group.rows[:: group.shape[1]]
            others.append(group.rows - group.rows[firsts])
        if is_split:  # most inputs have no jump
            bounds = sp.vstack([bounds, sp.csr_array((1, bounds.shape[1]))])
        parts = [
            self._product(scale * rows, messages / scale) for rows in _without_zero_rows(others)
        ]
        rows = cp.hstack(
            [self._product(scale * bounds, messages / scale) + scale * constant, *parts]
        )
        constraint: cp.Constraint = rows == 0
        return hinted(
            constraint, SummedDual(rows, scale * (np.arange(rows.size) < bounds.shape[0]))
        )

    def _scale(self, combination: Combination) -> float:
        """The factor that makes its values about 1, so that tolerances do not depend on units."""
        return combination.length / self._unknowns.unit

    def _largest(self, relaxation: Relaxation) -> cp.Expression:
        scale = self._scale(self._own)
        bounds = self._bounds(relaxation, scale)
        largest: cp.Expression = hinted(cp.max(bounds), Everywhere(bounds)) / scale
        return largest

    def _bounds(self, relaxation: Relaxation, scale: float) -> cp.Expression:
        """`Relaxation.at` times `scale`. The messages are new variables."""
        messages = _messages(relaxation) / scale
        parts = [self._product(scale * relaxation.rows, messages)]
        for group in relaxation.groups:
            values = self._product(scale * group.rows, messages)
            maxima = cp.max(cp.reshape(values, group.shape, order="C"), axis=1)
            parts.append(cp.Constant(group.mixing) @ maxima)
        return total_of(parts)

    def _product(self, matrix: Matrix, messages: Any = None) -> cp.Expression:
        """The matrix times the coefficients, the number 1 and the messages."""
        columns, width = sp.csc_array(matrix), self._unknowns.width
        blocks = [
            (columns[:, start : start + v.size], v if v.ndim else cp.vec(v, "C"))
            for start, v in self._unknowns.variables
        ]
        blocks.append((columns[:, width:], messages))
        parts = [cp.Constant(block) @ factor for block, factor in blocks if block.count_nonzero()]
        return total_of([cp.Constant(columns[:, width - 1].toarray()), *parts])


def _messages(relaxation: Relaxation) -> Any:
    return cp.Variable(relaxation.messages, name="messages") if relaxation.messages else 0.0


def _as_expression(constant: Any) -> cp.Expression:
    return constant if isinstance(constant, cp.Expression) else cp.Constant(constant)


def _without_zero_rows(matrices: Iterable[Matrix]) -> list[Matrix]:
    return [m[np.flatnonzero(m.count_nonzero(axis=1))] for m in matrices if m.count_nonzero()]

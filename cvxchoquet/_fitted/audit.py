"""A fitted model's `Function`, whose bounds are numbers that come with an input near them."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np

from cvxchoquet._capacity.extremes import Relaxation
from cvxchoquet._capacity.k_ary import Axis, GridTable, weights_at
from cvxchoquet._capacity.pieces import Source
from cvxchoquet._fitted.blocks import Intercept, Slope
from cvxchoquet._fitted.combination import Combination, Space, Summand
from cvxchoquet._fitted.function import Function
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._fitted.tables import Tables
from cvxchoquet._input.types import Floats

# A comparison holds if it fails by at most this, relative to the scale of the function.
_TOLERANCE = 1e-6
# The number of random inputs from which coordinate ascent starts.
_STARTS = 48
# The most passes of that ascent over all columns.
_MAX_PASSES = 6
# The most values of one column that it tries.
_MAX_CANDIDATES = 400
# The step of a finite difference, as a fraction of a table's smallest cell.
_STEP = 1e-4


class Bound(float):
    """A bound on a fitted model's function. It is a float.

    Attributes
    ----------
    input : dict
        A raw row at which the function comes near the bound, as a search found it. For a spread it
        is a pair of rows, with the higher one first.
    attained : float
        The function's value there, or the difference between the pair. The true extreme lies
        between this and the bound.
    """

    _search: Callable[[], tuple[Any, float]]

    def __new__(cls, value: float, search: Callable[[], tuple[Any, float]]) -> Self:
        bound = super().__new__(cls, value + 0.0)
        bound._search = search
        return bound

    @property
    def input(self) -> Any:
        return self._found[0]

    @property
    def attained(self) -> float:
        return self._found[1]

    @cached_property
    def _found(self) -> tuple[Any, float]:
        return self._search()

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (float(self),)


class FittedFunction(Function):
    def _extreme(self, sign: int) -> Bound:
        signed = self._own.times(sign)

        def search() -> tuple[Any, float]:
            row, value = _ascend(signed, None)
            return self._raw(row), sign * (value + signed.constant)

        return Bound(sign * (_largest(signed.relaxation()) + signed.constant), search)

    def _spread(self, position: int) -> Bound:
        def search() -> tuple[Any, float]:
            row, value = _ascend(self._own, position)
            return (self._raw(row), self._raw(_with_last(row[None], position)[0])), value

        return Bound(_largest(self._own.spread(position)), search)

    def _at_most_zero(self, combination: Combination) -> bool:
        tables = (source for source in combination.space.sources if source.axes)
        size = max((np.abs(source.basis).max() for source in tables), default=0)
        size *= max(map(abs, combination.summands.values()), default=0) / combination.length
        excess = _largest(combination.relaxation()) + combination.constant
        return bool(excess <= _TOLERANCE * size + np.spacing(abs(combination.constant)))

    def _equal_to_zero(self, combination: Combination) -> bool:
        return self._at_most_zero(combination) and self._at_most_zero(combination.times(-1))

    def _raw(self, row: Floats) -> dict[Hashable, Any]:
        columns = enumerate(self._schema.columns)
        return {
            column.name: column.raw(row[i]) for i, column in columns if i not in self._own.fixed
        }


def combinations_of(model: FittedModel, contrasts: Floats) -> list[Combination]:
    """A sum of the model's tables for each column of `contrasts`, which weighs its outputs."""
    sources, outputs = [], []
    for block in model.blocks:
        own: list[tuple[tuple[Axis, ...], Any]]
        if isinstance(block, Tables):
            own = [*((table.axes, table.values) for table in block.tables), ((), [-block.mean])]
        elif isinstance(block, Slope):
            own = [((Axis(block.column, np.arange(2.0), extends=True),), [0, block.slope])]
        else:
            assert isinstance(block, Intercept)
            own = [((), [block.value])]
        sources += [Source(axes, np.array(values, float)[:, None], 0) for axes, values in own]
        outputs += [block.output] * len(own)
    space = Space(model.schema, sources, 1, model.blocks_of(Tables)[0].ranges(model.schema), model)
    return [Combination.of(space, weights) for weights in contrasts[outputs].T]


def against_others(model: FittedModel, output: int) -> list[Combination]:
    """One output less each of the others, or that output itself if it is the only one."""
    identity = np.eye(model.outputs)
    others = np.delete(identity, output, 1) if model.outputs > 1 else 0
    return combinations_of(model, identity[:, [output]] - others)


def least_slopes(combination: Combination, position: int) -> tuple[Floats, Floats]:
    """The ends of a column's intervals, and a lower bound on the slope in each.

    The first and the last interval lie beyond all knots. There are none if the sum is flat.
    """
    relaxation = combination.derivative(position, False).times(-1).relaxation()
    return relaxation.breaks, -relaxation.minimized(np.ones(1))[
        : max(relaxation.breaks.size - 1, 0)
    ]


def made_monotone(model: FittedModel, tolerance: float) -> FittedModel:
    """The model, with a curve added wherever solver error has left it slightly non-monotone.

    With several outputs, each is held against all others. A curve that would change the output by
    more than `tolerance` is not added.
    """
    signs = model.held_signs
    for output, position in np.argwhere(signs).tolist():
        sign, added = signs[output, position], []
        for combination in against_others(model, output):
            breaks, slopes = least_slopes(combination.times(sign), position)
            if not slopes.size or slopes.min() >= 0:
                continue
            beyond = -min(slopes[0], slopes[-1], 0)  # only an extrapolated column has this
            deficits = np.maximum(-slopes[1:-1] - beyond, 0) * np.diff(breaks[1:-1])
            parts = [
                (Axis(position, breaks[1:-1]), np.append(0, deficits.cumsum())),
                (
                    Axis(position, breaks[[1, -2]], extends=True),
                    np.array([0, beyond * np.ptp(breaks[1:-1])]),
                ),
            ]
            added += [GridTable((axis,), sign * v) for axis, v in parts if 0 < v[-1] < tolerance]
        blocks = [
            msgspec.structs.replace(block, tables=[*block.tables, *added])
            if isinstance(block, Tables) and block.output == output
            else block
            for block in model.blocks
        ]
        model = model.with_blocks(blocks)
    return model


def _largest(relaxation: Relaxation) -> float:
    return float(relaxation.minimized(np.ones(1)).max())


def _ascend(combination: Combination, spread: int | None) -> tuple[Floats, float]:
    """The best row that coordinate ascent finds, and its value without the constant.

    For the `spread` of a column, the row has a last entry for that column's second value.
    """
    rng, count = np.random.default_rng(0), len(combination.space.schema.names)
    candidates = [_candidates(combination, position, rng) for position in range(count)]
    candidates += [] if spread is None else [candidates[spread]]
    # Every value of a slope's own column is a start, and that column moves last.
    last = combination.root
    starts = _STARTS if last is None else max(_STARTS, candidates[last].size)
    rows = np.column_stack([np.resize(rng.permutation(own), starts) for own in candidates])

    def values(rows: Floats, column: int | None) -> Floats:
        if spread is None:
            return _values(combination, rows, column)
        column = spread if column in (None, count) else column
        return _values(combination, rows, column) - _values(
            combination, _with_last(rows, spread), column
        )

    moving = [i for i, own in enumerate(candidates) if own.size > 1]
    for _ in range(_MAX_PASSES):
        before = rows.copy()
        for column in sorted(moving, key=lambda i: i == last):
            trials = rows.repeat(candidates[column].size, axis=0)
            trials[:, column] = np.tile(candidates[column], starts)
            rows[:, column] = candidates[column][
                values(trials, column).reshape(starts, -1).argmax(axis=1)
            ]
        if np.array_equal(rows, before, equal_nan=True):
            break
    found = values(rows, None)
    return rows[found.argmax()], float(found.max())


def _candidates(combination: Combination, position: int, rng: np.random.Generator) -> Floats:
    """A column's knots, ends and levels in the region, and for a curvature also its midpoints."""
    space, (low, high, codes) = combination.space, combination.domain(position)
    column, grids = space.schema.columns[position], map(combination.axes, combination.summands)
    axes = [axis for grid in grids for axis in grid if axis.feature == position]
    if column.kind == "levels":
        found = codes[codes >= 0] if (codes >= 0).any() else codes
    else:
        parts = [space.ranges[position], *(axis.knots for axis in axes)]
        if column.kind == "ordered":
            parts = [np.arange(len(column.labels) + 0.0)]
        elif combination.is_curvature:
            parts += [(axis.knots[1:] + axis.knots[:-1]) / 2 for axis in axes]
        ends = [end for end in (low, high) if np.isfinite(end)]
        found = np.unique(np.concatenate([*parts, ends]).clip(low, high))
        if axes and position in combination.derivatives - combination.fixed:
            low, high, _ = combination.finite_domains()[position]
            # A slope is taken to the right, and a jump needs both sides.
            is_inside = (found < high) & ((found > low) | (not combination.is_curvature))
            found = found[is_inside] if is_inside.any() else np.array([(low + high) / 2])
        if np.isnan(codes).any() and any(axis.labels for axis in axes):
            found = np.append(found, np.nan)
    if not axes or position in combination.fixed:
        return found[:1]
    return found if found.size <= _MAX_CANDIDATES else rng.choice(found, _MAX_CANDIDATES, False)


def _with_last(rows: Floats, position: int) -> Floats:
    """The rows with their last entry at this position."""
    result = rows.copy()
    result[:, position] = rows[:, -1]
    return result


def _values(combination: Combination, rows: Floats, column: int | None) -> Floats:
    """The sum of the summands that have this column, or of all."""
    total = np.zeros(len(rows))
    for summand, weight in combination.summands.items():
        source = combination.space.sources[summand.source]
        if column is None or any(axis.feature == column for axis in source.axes):
            total += weight * _summand_values(summand, source, rows, combination.is_curvature)
    return total


def _summand_values(summand: Summand, source: Source, rows: Floats, is_curvature: bool) -> Any:
    """A derivative is a finite difference, which is exact within a simplex."""
    if not source.axes:
        return source.basis.item()
    fixed, features = dict(summand.fixed), np.array([axis.feature for axis in source.axes])
    own = np.column_stack([np.full(len(rows), fixed.get(i, rows[:, i])) for i in features])

    def at(shift: Any) -> Floats:
        return np.asarray(weights_at(source.axes, [*(own + shift).T]) @ source.basis[:, 0])

    if summand.feature is None:
        return at(0)
    is_moved = features == summand.feature
    step = _STEP * np.diff(source.axes[is_moved.argmax()].knots).min()
    right = (at(step * is_moved) - at(0)) / step
    return right - (at(0) - at(-step * is_moved)) / step if is_curvature else right

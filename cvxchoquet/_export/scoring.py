"""A fitted model's predictions, in the operations of a `Backend`.

Whatever depends on one column alone is tabulated by the model's own code. That is a curve for a
column of numbers, and an array for one with labels.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from cvxchoquet._capacity.k_ary import Axis, GridTable, shape_of
from cvxchoquet._capacity.lattice import masks_in
from cvxchoquet._errors import TooLargeError
from cvxchoquet._export.backend import Backend, Curve, Value
from cvxchoquet._fitted.bias import Bias
from cvxchoquet._fitted.blocks import ColumnBlock, Intercept
from cvxchoquet._fitted.integral import Integral
from cvxchoquet._fitted.links import ClassLink, CumulativeLogit, Log, UserLink, grade_intervals
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._fitted.scaling import Scaling
from cvxchoquet._fitted.tables import Tables
from cvxchoquet._input.arguments import refuse_duplicates
from cvxchoquet._input.scores import SCORE_RANGE
from cvxchoquet._input.table_schema import Column
from cvxchoquet._input.types import Floats

# The most non-zero Möbius masses, over all bands and classes.
_MAX_MASSES = 50_000
# Inputs of a bias that differ by less than this are tied.
_TIE = 1e-11
# Exponents are clipped to this, as some engines raise an error on an overflow or an underflow.
_MAX_EXPONENT = 700.0
# The same for the logits of probabilities, which are then multiplied.
_MAX_LOGIT = 300.0


class OfColumn(NamedTuple):
    """A function of the column at this `position`. For numbers it is linear between the `knots`."""

    position: int
    function: Callable[[Floats], Any]
    knots: Floats


class Scores(NamedTuple):
    """The results.

    Attributes
    ----------
    prediction
        For a classifier, the position of the predicted class.
    probabilities
        Of each class, or None.
    validity
        It is 0, but missing for a row that the model refuses. The others are then arbitrary.
    """

    prediction: Value
    probabilities: Value | None
    validity: Value


def check_exportable(model: FittedModel) -> FittedModel:
    if isinstance(model.link, UserLink):
        raise ValueError(
            f"This model needs {type(model.link.loss).__name__}.inverse_link to predict, and code "
            "cannot be exported. Fit with a loss that has no inverse_link, and apply that function "
            "to the exported predictions yourself."
        )
    refuse_duplicates(map(str, model.schema.input_names), "column names, when written as text")
    masses = sum(
        np.count_nonzero(mu.moebius())
        for b in model.blocks_of(Integral)
        for mu in b.band_capacities
    )
    if masses > _MAX_MASSES:
        raise TooLargeError(
            f"The model has {masses:,} Möbius masses; the limit for an export is {_MAX_MASSES:,}."
        )
    return model


class Scoring:
    def __init__(self, model: FittedModel, backend: Backend) -> None:
        self._model, self._backend, schema = model, backend, model.schema
        self._columns = [*schema.columns]
        if schema.exposure is not None:
            self._columns.append(Column(schema.exposure.name, "offset"))
        self._inputs = backend.read([(str(column.name), column) for column in self._columns])

    def scores(self) -> Scores:
        backend, link = self._backend, self._model.link
        linear, validity = backend.shared(self._linear_predictor(), self._validity())
        if isinstance(link, ClassLink):
            return Scores(*self._classes(link, linear), validity)
        if isinstance(link, Log):
            linear = backend.apply("exp", linear.clip(-_MAX_EXPONENT, _MAX_EXPONENT))
        return Scores(
            linear if self._model.schema.exposure is None else linear * self._inputs[-1],
            None,
            validity,
        )

    def _linear_predictor(self) -> Value:
        model, backend = self._model, self._backend
        constants, by_column = np.zeros(model.outputs), defaultdict[Any, list[Any]](list)
        tables: dict[tuple[int, int], list[tuple[int, GridTable]]] = defaultdict(list)
        for block in model.blocks:
            if isinstance(block, Intercept | Tables):
                constants[block.output] += (
                    block.value if isinstance(block, Intercept) else -block.mean
                )
            if isinstance(block, ColumnBlock):
                own = partial(_on_column, block.predict, block.column)
                by_column[block.output, block.column].append((own, []))
            for table in block.tables if isinstance(block, Tables) else ():
                if table.axes[1:]:
                    ordered = sum(axis.knots.size > 1 for axis in table.axes)
                    tables[len(table.axes), ordered].append((block.output, table))
                else:
                    [axis] = table.axes
                    by_column[block.output, axis.feature].append((table.at, axis.knots))
        summands: list[tuple[Sequence[int], Value]] = [
            ([block.output], part)
            for block in model.blocks_of(Integral)
            for part in self._integral(block)
        ]
        if by_column:
            curves = [
                OfColumn(
                    i,
                    partial(_summed, [f for f, _ in parts]),
                    np.concatenate([k for _, k in parts]),
                )
                for (_, i), parts in by_column.items()
            ]
            summands.append(([output for output, _ in by_column], self._of_columns(curves)))
        if tables:
            locate = self._locations([a for own in tables.values() for _, t in own for a in t.axes])
            summands += [
                ([c for c, _ in own], self._tables([t for _, t in own], locate))
                for own in tables.values()
            ]
        summands.append((range(model.outputs), self._zero() + constants))
        joined = backend.join([value for _, value in summands])
        outputs = np.concatenate([own for own, _ in summands])
        return backend.join(
            [backend.reduce("add", joined[outputs == c]) for c in range(model.outputs)]
        )

    def _of_columns(self, functions: Sequence[OfColumn]) -> Value:
        """A column for each function."""
        backend, parts, order = self._backend, [], list[int]()
        for has_labels in (False, True):
            chosen = [
                i
                for i, f in enumerate(functions)
                if bool(self._columns[f.position].labels) == has_labels
            ]
            if chosen:
                own, order = [functions[i] for i in chosen], [*order, *chosen]
                inputs = self._inputs[[f.position for f in own]]
                parts.append(
                    backend.look_up(
                        [np.nan_to_num(f.function(self._codes(f.position))) for f in own], inputs
                    )
                    if has_labels
                    else backend.evaluate([Curve.of(f.function, f.knots) for f in own], inputs)
                )
        return backend.join(parts)[np.argsort(order)]

    def _zero(self) -> Value:
        return self._of_columns([OfColumn(0, np.zeros_like, np.zeros(0))])

    def _codes(self, position: int) -> Floats:
        """For each result of `Backend.read`, what the schema reads, or NaN if it refuses that."""
        column, labels = self._columns[position], self._columns[position].labels
        if column.kind == "ordered":
            return np.array(
                [*range(len(labels)), np.inf if column.role == "feature" else np.nan, np.nan]
            )
        others = 0 if labels == [None] and column.role == "feature" else -1
        return np.array(
            [*range(len(labels)), others, len(labels) - 1 if None in labels else others], float
        )

    def _validity(self) -> Value:
        backend, allows_missing = self._backend, self._model.schema.missing == "learn"
        parts, arrays, labelled = [], [], []
        for position, column in enumerate(self._columns):
            refuses_new = column.kind == "ordered" and column.role != "feature"
            if column.labels and (refuses_new or not allows_missing):
                arrays.append(
                    np.array([*[0] * len(column.labels), refuses_new, not allows_missing], float)
                )
                labelled.append(position)
        numbers = [
            i
            for i, c in enumerate(self._columns)
            if not c.labels and (c.role == "offset" or not allows_missing)
        ]
        parts.append(self._inputs[numbers] * 0.0 if numbers else self._zero())
        faults = [backend.look_up(arrays, self._inputs[labelled])] if labelled else []
        if self._model.schema.exposure is not None:
            faults.append(backend.apply("above", 0.0, self._inputs[-1]))
        if scores := self._model.schema.positions("score"):
            low, high = SCORE_RANGE
            faults.append(backend.apply("above", low, self._inputs[scores]))
            faults.append(backend.apply("above", self._inputs[scores], high))
        parts += [backend.apply("missing_unless_zero", fault) for fault in faults]
        return backend.reduce("add", backend.join(parts))

    def _locations(self, axes: Sequence[Axis]) -> Callable[[Sequence[Axis]], tuple[Value, Value]]:
        """A function that gives each entry's position and fraction on some of these axes.

        An entry that is not known has the position after an axis's last.
        """
        distinct = {_key(axis): axis for axis in axes}
        functions = [OfColumn(a.feature, partial(_place, a), a.knots) for a in distinct.values()]
        [places], numbers = self._backend.shared(self._of_columns(functions)), list(distinct)
        [positions] = self._backend.shared(self._backend.apply("floor", places.clip(0, np.inf)))
        fractions = places - positions

        def locate(own: Sequence[Axis]) -> tuple[Value, Value]:
            chosen = [numbers.index(_key(axis)) for axis in own]
            return positions[chosen], fractions[chosen]

        return locate

    def _tables(self, tables: Sequence[GridTable], locate: Any) -> Value:
        """Tables with equally many axes, and ordered axes. It is `k_ary`'s formula without a sort.

        For each ordered axis i, let c_i be the corner after a step along i and along each axis with
        a larger fraction. Its weight is the fraction t_i, less the next smaller one.
        """
        backend, arrays, strides, grids = self._backend, [], [], []
        for table in tables:
            # A position of zeros follows each axis. The last zeros are for steps of weight 0.
            padded = np.pad(table.values.reshape(shape_of(table.axes)), (0, 1))
            steps = np.array(padded.strides) // padded.itemsize
            order = np.argsort([axis.knots.size < 2 for axis in table.axes], kind="stable")
            arrays.append(np.append(padded, np.zeros(steps.sum())))
            strides.append(steps[order])
            grids.append([table.axes[i] for i in order])
        by_axis, located = (
            np.array(strides, float).T,
            [locate(axes) for axes in zip(*grids, strict=True)],
        )
        base = reduce(
            Value.__add__, (position * s for (position, _), s in zip(located, by_axis, strict=True))
        )
        fractions = [
            t for (_, t), axis in zip(located, grids[0], strict=True) if axis.knots.size > 1
        ]
        total = backend.look_up(arrays, base)
        if fractions:
            total = total * (1.0 - reduce(partial(backend.apply, "max"), fractions))
        for i, own in enumerate(fractions):
            corner, smaller = base + by_axis[i], []
            for j, other in enumerate(fractions):
                if j != i:
                    is_before = backend.apply("at_least" if j < i else "above", other, own)
                    corner = corner + is_before * by_axis[j]
                    smaller.append(other * (1.0 - is_before))
            weight = own - reduce(partial(backend.apply, "max"), smaller) if smaller else own
            total = total + weight * backend.look_up(arrays, corner)
        return total

    def _integral(self, block: Integral) -> Iterator[Value]:
        """Columns that sum to the block: ``m(S) * min over S`` for each mass, and the bias."""
        backend, scaling = self._backend, block.scaling
        functions = [
            OfColumn(position, partial(_scaled, scaling, i), _scaling_knots(scaling, i))
            for i, position in enumerate(block.columns)
        ]
        inputs = self._of_columns(functions)
        if scaling.log_shift is not None:
            inputs = backend.apply("log", inputs.clip(0, np.inf) + scaling.log_shift)
        [inputs], names = backend.shared(inputs), block.capacity.criteria
        subsets = [[names.index(name) for name in subset] for subset in block.capacity.subsets]
        for mu, low, high in zip(block.band_capacities, block.edges, block.edges[1:], strict=False):
            masses, by_size = block.precision * mu.moebius(), defaultdict(list)
            for index in np.flatnonzero(masses):
                by_size[len(subsets[index])].append(index)
            for chosen in by_size.values():
                members = (inputs[own] for own in np.array([subsets[i] for i in chosen]).T)
                minima = reduce(partial(backend.apply, "min"), members)
                yield backend.reduce("add", minima.clip(low, high) * masses[chosen])
        if block.bias is not None:
            yield self._bias(block.bias, inputs)

    def _bias(self, bias: Bias, inputs: Value) -> Value:
        backend, d = self._backend, inputs.columns
        if bias.model == "max":
            [largest] = backend.shared(backend.reduce("max", inputs) - _TIE)
            is_largest = backend.apply("at_least", inputs, largest)
            return backend.reduce("add", is_largest * bias.deviations) / backend.reduce(
                "add", is_largest
            )
        by_mask = bias.deviations[np.argsort(masks_in("cardinality", d))]
        sets = [backend.apply("at_least", inputs, inputs[i] - _TIE) for i in range(d)]
        [masks] = backend.shared(
            backend.join([backend.reduce("add", s * 2.0 ** np.arange(d)) for s in sets])
        )
        # Tied inputs have the same level set, which counts once.
        ties = [
            backend.apply("at_least", masks, masks[i]) - backend.apply("above", masks, masks[i])
            for i in range(d)
        ]
        counts = backend.join([backend.reduce("add", own) for own in ties])
        return backend.reduce("add", backend.look_up([by_mask] * d, masks) / counts) + float(
            by_mask[0]
        )

    def _classes(self, link: ClassLink, linear: Value) -> tuple[Value, Value]:
        """The predicted class's position, and the probabilities."""
        backend, count = self._backend, link.grades.size

        def exp(value: Value) -> Value:
            return backend.apply("exp", value.clip(-_MAX_LOGIT, _MAX_LOGIT))

        if isinstance(link, CumulativeLogit):
            lower, upper = grade_intervals(link.cutpoints)
            grade = backend.reduce("add", backend.apply("above", linear, link.cutpoints))
            # An infinite end gets a factor of 1.
            below = 1.0 + exp(np.nan_to_num(lower, neginf=0) - linear) * np.isfinite(lower)
            above = 1.0 + exp(linear - np.nan_to_num(upper, posinf=0)) * np.isfinite(upper)
            by_grade = -np.expm1(lower - upper) / below / above
        else:
            [largest] = backend.shared(backend.reduce("max", linear))
            later = backend.apply("above", largest, linear) * count + np.arange(count)
            grade, [total] = (
                backend.reduce("min", later),
                backend.shared(backend.reduce("add", exp(linear - largest))),
            )
            by_grade = exp(linear - largest) / total
        columns = np.zeros(len(link.labels), np.intp)
        columns[link.grades] = np.arange(count)
        is_present = np.isin(np.arange(columns.size), link.grades)
        return backend.look_up(
            [link.grades.astype(np.float64)], grade.clip(0, count - 1)
        ), by_grade[columns] * is_present


def _key(axis: Axis) -> tuple[Any, ...]:
    return axis.feature, axis.labels, axis.knots.tobytes()


def _place(axis: Axis, values: Floats) -> Floats:
    positions, fractions, is_known = axis.locate(values)
    return np.where(is_known, positions + fractions, axis.size)


def _on_column(function: Callable[[Floats], Any], position: int, values: Floats) -> Any:
    """A function of rows that reads only this column, at these values of it."""
    return function(np.broadcast_to(values[:, None], (values.size, position + 1)))


def _summed(functions: Sequence[Callable[[Floats], Any]], values: Floats) -> Any:
    return sum(function(values) for function in functions)


def _scaled(scaling: Scaling, index: int, values: Floats) -> Floats:
    """One criterion's input, before any logarithm."""
    own = slice(index, index + 1)
    medians = None if scaling.medians is None else scaling.medians[own]
    arrays = scaling.directions[own], scaling.center[own], scaling.width[own]
    return Scaling(*arrays, scaling.knots[own], scaling.ranks[own], medians).apply(values[:, None])[
        :, 0
    ]


def _scaling_knots(scaling: Scaling, index: int) -> Floats:
    inputs = scaling.knots[index] if scaling.knots else np.arange(2.0)
    return np.asarray(
        scaling.directions[index] * (inputs * scaling.width[index] + scaling.center[index])
    )

"""An additive model as rate tables: look-ups that are 0 at a base row, and add up to the model.

This is the anchored decomposition of the linear predictor f. For a set S of features and the base
row b, the effect is ``sum over T within S of (-1)^(|S| - |T|) f(x on T, b elsewhere)``.
"""

from collections import defaultdict
from collections.abc import Hashable
from itertools import combinations
from math import prod
from typing import Any

import numpy as np

from cvxchoquet._capacity.k_ary import GridTable
from cvxchoquet._errors import TooLargeError, UnknownNameError
from cvxchoquet._fitted.links import Log
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._fitted.tables import Tables
from cvxchoquet._input.arguments import is_collection, listing, refuse_duplicates
from cvxchoquet._input.names import Names, by_name
from cvxchoquet._input.types import Floats, Table

# The most knots that a column lists by default.
_MAX_KNOTS = 12
# The most rows of one frame.
_MAX_ROWS = 2_000_000


def rate_tables(model: FittedModel, grid: Any, base: Table) -> dict[Names, Any]:
    import pandas as pd

    schema, link, row = model.schema, model.link, _base_row(model, base)
    classes = link.output_classes
    own = ["class"] * bool(classes) + ["effect"] + ["relativity"] * isinstance(link, Log)
    if taken := [name for name in schema.names if name in own]:
        raise ValueError(
            f"The frames need the name {listing(taken)} for themselves. Rename it in X."
        )
    given = {
        i: _listed(values, schema.names[i])
        for i, values in _by_position(model, grid, "grid").items()
    }
    users: dict[tuple[int, ...], list[tuple[int, GridTable]]] = defaultdict(list)
    for block in model.blocks_of(Tables):
        for table in block.tables:
            features = [axis.feature for axis in table.axes]
            for subset in (s for n in range(len(features)) for s in combinations(features, n + 1)):
                users[subset].append((block.output, table))
    codes, labels = {}, {}
    for (position,) in (subset for subset in users if len(subset) == 1):
        column = schema.columns[position]
        if position in given:
            codes[position] = np.array([column.code(value) for value in given[position]])
            refuse_duplicates(given[position], f"values of {column.name!r} in grid")
        else:
            codes[position] = _default_codes(model, position, row[position], users[position,])
        values = given.get(position) or list(map(column.raw, codes[position]))
        labels[position] = pd.Series(
            values, dtype=object if column.labels and None in values else None
        )
    base_row = {
        column.name: column.raw(code) for column, code in zip(schema.columns, row, strict=True)
    }
    frames = {}
    for subset in sorted(users, key=lambda subset: (len(subset), subset)):
        names, shape = tuple(schema.names[i] for i in subset), [codes[i].size for i in subset]
        shape += [len(classes)] if classes else []
        if prod(shape) > _MAX_ROWS:
            raise TooLargeError(
                f"The frame of {listing(names)} would have {prod(shape):,} rows; the limit is "
                f"{_MAX_ROWS:,}. List fewer values in grid."
            )
        effects = link.contrasted(
            _effects(subset, users[subset], codes, row, model.outputs)
        ).ravel()
        sources = [*(labels[i] for i in subset), *[pd.Series(classes)] * bool(classes)]
        columns = [
            s.take(i).reset_index(drop=True)
            for s, i in zip(sources, np.indices(shape).reshape(len(shape), -1), strict=True)
        ]
        columns += [
            pd.Series(effects),
            *[pd.Series(np.exp(effects)) for _ in own[1:] if not classes],
        ]
        frame = pd.concat(columns, axis=1).set_axis(
            pd.Index([*names, *own], tupleize_cols=False), axis=1
        )
        frame.attrs["base"], frames[names] = base_row, frame
    return frames


def _effects(
    subset: tuple[int, ...],
    tables: list[tuple[int, GridTable]],
    codes: dict[int, Floats],
    row: Floats,
    outputs: int,
) -> Floats:
    """The effect, with an axis for each feature and a last one for the outputs."""
    grids = np.meshgrid(*(np.append(row[i], codes[i]) for i in subset), indexing="ij")
    entries, values = dict(zip(subset, grids, strict=True)), np.zeros((*grids[0].shape, outputs))
    for output, table in tables:
        columns = (
            np.full(grids[0].shape, entries.get(a.feature, row[a.feature])) for a in table.axes
        )
        values[..., output] += table.at(*columns).reshape(grids[0].shape)
    for axis in range(len(subset)):
        at_base, others = np.split(values, [1], axis)
        values = others - at_base
    return values


def _base_row(model: FittedModel, base: Table) -> Floats:
    """The typical row, with the entries that `base` gives."""
    schema, typical = model.schema, model.typical_row
    if base is not None and by_name(base) is None:
        return np.asarray(schema.read(base)).reshape(len(schema.names))
    given = _by_position(model, base, "base")
    if typical is None and len(given) < len(schema.names):
        raise ValueError(
            "This model is from an old file, which has no typical row. Pass a whole row as base."
        )
    row = np.zeros(len(schema.names)) if typical is None else typical.copy()
    for position, value in given.items():
        [value] = (
            _listed(value, schema.names[position])
            if is_collection(value) and len(value) == 1
            else [value]
        )
        row[position] = schema.columns[position].code(value)
    return row


def _by_position(model: FittedModel, items: Any, what: str) -> dict[int, Any]:
    names, named = model.schema.names, {} if items is None else by_name(items)
    if named is None:
        raise TypeError(f"{what} must be a dict by column name, got {items!r}.")
    if unknown := [name for name in named if name not in model.schema.input_names]:
        raise UnknownNameError(f"{what} names {listing(unknown)}, but X has {listing(names)}.")
    return {names.index(name): item for name, item in named.items() if name in names}


def _listed(values: Any, name: Hashable) -> list[Any]:
    if not (is_collection(values) and (found := list(values))):
        raise ValueError(f"grid must give {name!r} a list of values, got {values!r}.")
    return found


def _default_codes(
    model: FittedModel, position: int, base: float, tables: list[tuple[int, GridTable]]
) -> Floats:
    """All labels, or else some knots within the training range and the base; then any missing."""
    column, (low, high) = (
        model.schema.columns[position],
        model.blocks_of(Tables)[0].ranges(model.schema)[position],
    )
    if column.kind == "levels":
        return np.arange(len(column.labels) + 0.0)
    axes = [axis for _, table in tables for axis in table.axes if axis.feature == position]
    knots = np.union1d(max((axis.knots for axis in axes), key=len).clip(low, high), [low, high])
    knots = knots[np.linspace(0, knots.size - 1, _MAX_KNOTS).round().astype(np.intp)]
    listed = np.arange(len(column.labels) + 0.0) if column.labels else knots
    return np.union1d(listed, [base, *[np.nan] * any(axis.labels for axis in axes)])

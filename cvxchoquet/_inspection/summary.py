"""The summary of a fitted model: its features, interactions, constraints and solver status."""

from collections.abc import Hashable, Iterator
from itertools import combinations
from typing import Any, NamedTuple

import msgspec
import numpy as np

from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.summary import format_numbers, interaction_label
from cvxchoquet._fitted.integral import Integral
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._fitted.tables import Tables
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Table
from cvxchoquet._inspection.document import Document, Section, TextColumn
from cvxchoquet._inspection.explanation import importances, mean_deviations
from cvxchoquet._inspection.rows import (
    entry_text,
    read_many_rows,
    sample_of,
    typical_row,
    with_flags,
)

# The most interactions that are listed.
_MAX_SHOWN_PAIRS = 10
# The most rows on which interactions are measured.
_MAX_PAIR_ROWS = 2_000
# Interactions are measured for pairs that include one of this many most important features.
_MAX_PAIR_FEATURES = 15
# An interaction of at most this fraction of the largest importance is solver error.
_INTERACTION_RTOL = 1e-6
# A slope within this of 0, relative to the largest coefficient, counts as flat.
_SLOPE_RTOL = 1e-6


class _Measured(NamedTuple):
    """The importances of the columns and of pairs of columns, and the number of rows given."""

    rows: int
    importances: Floats
    pairs: dict[tuple[int, int], float]


def summarize(kind: str, model: FittedModel, X: Table) -> Document:
    """`kind` is the name of the estimator's class."""
    measured, schema = None, model.schema
    if X is not None:
        rows, schema = read_many_rows(schema, X), with_flags(schema, X)
        if model.typical_row is None:
            model = msgspec.structs.replace(model, typical_row=typical_row(schema, rows, None))
        measured = _measure(model, rows)
    sections = [_features(model, schema, measured), _interactions(model, measured)]
    return Document.of(_title(kind, model), [*sections, _constraints(model), _solver_status(model)])


def _measure(model: FittedModel, rows: Floats) -> _Measured:
    """Measure the importances of the columns and of their pairs on `rows`.

    Let phi_j(x) be column j's Shapley value against the typical row, and m the Möbius transform of
    that game. The effect of the pair (i, j) is

        2 (phi_j(x) - phi_j(x with x_i typical)) = sum of 2 m(A) / |A| over all A with i and j.

    That is the pair's own interaction, plus a share of those of higher order. The pair's importance
    is the mean absolute deviation of this effect.
    """
    typical, sample = np.asarray(model.typical_row), sample_of(rows, _MAX_PAIR_ROWS)
    sizes, pairs = importances(model, rows, typical), {}
    values = model.shapley_values(sample, typical[None])
    for column in np.argsort(-sizes, kind="stable")[:_MAX_PAIR_FEATURES].tolist():
        without = np.where(np.arange(typical.size) == column, typical, sample)
        changes = values - model.shapley_values(without, typical[None])
        strengths = mean_deviations(2 * changes[..., 0])
        for other in np.flatnonzero(strengths > _INTERACTION_RTOL * sizes.max()).tolist():
            if other != column:
                pairs[min(column, other), max(column, other)] = float(strengths[other])
    return _Measured(len(rows), sizes, pairs)


def _title(kind: str, model: FittedModel) -> str:
    facts = [_counted(len(model.schema.names), "feature")]
    if model.blocks_of(Tables):
        facts.append(_counted(len(_interaction_terms(model)), "interaction table"))
    for integral in model.blocks_of(Integral):
        bands = len(integral.bands)
        facts.append(f"k={integral.capacity.k}")
        if bands > 1:
            facts.append(f"{bands} levels")
    return f"{kind} for the {model.link.output.name}: {', '.join(facts)}"


def _interaction_terms(model: FittedModel) -> list[tuple[Hashable, ...]]:
    terms = (term for block in model.blocks_of(Tables) for term in block.terms(model.schema.names))
    return [term for term in terms if len(term) > 1]


def _capacity(model: FittedModel) -> tuple[Capacity | None, dict[Hashable, int]]:
    """The capacity, if the model has one, and the direction of each of its criteria."""
    for integral in model.blocks_of(Integral):
        pairs = zip(integral.capacity.criteria, integral.scaling.directions.tolist(), strict=True)
        return integral.capacity, dict(pairs)
    return None, {}


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _features(model: FittedModel, schema: Schema, measured: _Measured | None) -> Section:
    (capacity, directions), output = _capacity(model), model.link.output
    columns = [TextColumn("feature", list(map(str, schema.names)))]
    notes = ['monotone: "held" is by a constraint, at all inputs but missing ones.']
    if output.name != output.reported:
        notes.append(f"explain and its plots report the {output.reported}: signs are opposite.")
    order = np.arange(len(schema.names))
    if capacity is not None:
        words = {1: "+1", -1: "-1 (reversed)", 0: "covariate"}
        columns.append(TextColumn("direction", [words[directions.get(n, 0)] for n in schema.names]))
    columns.append(TextColumn("monotone", _monotonicity(model)))
    if model.typical_row is not None:
        entries = zip(schema.names, model.typical_row, strict=True)
        columns.append(TextColumn("typical", [entry_text(schema, *pair) for pair in entries], True))
    if measured is None:
        notes.append("For importances on data, which the model does not keep, call summary(X).")
    else:
        columns.append(TextColumn("importance", format_numbers(measured.importances), True))
        notes.append(
            f"importance: the mean absolute deviation of its part in the {output.name}, "
            f"over the {measured.rows:,} rows given."
        )
        order = np.argsort(-measured.importances, kind="stable")
    if capacity is not None:
        shown = dict(zip(capacity.criteria, format_numbers(capacity.shapley()), strict=True))
        columns.append(TextColumn("Shapley", [shown.get(name, "") for name in schema.names], True))
        notes.append("Shapley: its weight on the common scale, however few rows vary in it.")
    return Section([c._replace(cells=[c.cells[i] for i in order.tolist()]) for c in columns], notes)


def _monotonicity(model: FittedModel) -> list[str]:
    schema = model.schema
    ordered = [i for i, column in enumerate(schema.columns) if column.kind != "levels"]
    least = {sign: model.least_slopes(dict.fromkeys(ordered, sign)) for sign in (1, -1)}

    def status(position: int, name: Hashable) -> str:
        if name in schema.levels:
            return "no order"
        words = {1: "rising", -1: "falling"}
        if held := next(
            (int(signs[position]) for signs in model.held_monotone.values() if signs[position]), 0
        ):
            if np.isfinite(least[held][position]):
                return f"held {words[held]}"
            return "no: the bias jumps" if any(b.bias for b in model.blocks_of(Integral)) else "no"
        found = [sign for sign in (1, -1) if least[sign][position] >= -_SLOPE_RTOL]
        if len(found) == 1:
            return f"{words[found[0]]} as fitted"
        return "flat as fitted" if found else "no"

    return [status(position, name) for position, name in enumerate(schema.names)]


def _interactions(model: FittedModel, measured: _Measured | None) -> Section:
    names, (capacity, directions) = model.schema.names, _capacity(model)
    if measured is None and capacity is None:
        terms = [" & ".join(map(str, term)) for term in _interaction_terms(model)]
        more = f", and {len(terms) - _MAX_SHOWN_PAIRS} more" if terms[_MAX_SHOWN_PAIRS:] else ""
        listed = "; ".join(terms[:_MAX_SHOWN_PAIRS]) or "none"
        return Section([], [f"Interaction tables, not ranked without data: {listed}{more}."])
    indices = {} if capacity is None else _indices(capacity, names)
    strengths = (
        {pair: abs(i) for pair, i in indices.items()} if measured is None else measured.pairs
    )
    pairs = sorted(strengths, key=lambda pair: (-strengths[pair], pair))[:_MAX_SHOWN_PAIRS]
    if not pairs:
        return Section([], ["No interactions."])
    marked = [f"{name} (reversed)" if directions.get(name, 1) < 0 else f"{name}" for name in names]
    columns = [
        TextColumn("strongest interactions", [f"{marked[a]} & {marked[b]}" for a, b in pairs])
    ]
    notes = []
    if measured is not None:
        columns.append(
            TextColumn("importance", format_numbers(np.array([*map(strengths.get, pairs)])), True)
        )
        notes.append("importance: the same, for what the two do only together.")
    if capacity is not None:
        own = np.array([indices.get(pair, 0.0) for pair in pairs])
        columns.append(TextColumn("index", format_numbers(own), True))
        columns.append(TextColumn("", [interaction_label(index) if index else "" for index in own]))
        notes.append("index: the capacity's, on the common scale and after the directions.")
    return Section(columns, notes)


def _indices(capacity: Capacity, names: tuple[Hashable, ...]) -> dict[tuple[int, int], float]:
    """The non-zero pairwise interaction indices, by the columns' positions in `names`."""
    matrix, positions = capacity.interaction(), [names.index(name) for name in capacity.criteria]
    least = _INTERACTION_RTOL * np.abs(capacity.shapley()).max()
    pairs = combinations(range(len(positions)), 2)
    return {
        (positions[a], positions[b]): matrix[a, b] for a, b in pairs if abs(matrix[a, b]) > least
    }


def _constraints(model: FittedModel) -> Section:
    report = model.report
    if not report.violations:
        return Section([], ["No constraints."])
    binds, duals = zip(*(_binding(model, name) for name in report.violations), strict=True)
    columns = [
        TextColumn("constraint", list(report.violations)),
        TextColumn("dual", duals, True),
        TextColumn("violation", [f"{size:.1g}" for size in report.violations.values()], True),
        TextColumn("binds", binds),
    ]
    note = "dual: what the objective gains for each unit of loosening; of several, the largest."
    if any(dual.startswith("-") for dual in duals):
        note += " An equality's is negative if its right side should fall."
    return Section(columns, [note] if any(duals) else [])


def _binding(model: FittedModel, name: str) -> tuple[str, str]:
    """Whether a constraint binds, and its dual."""
    duals = np.concatenate([[], *_arrays_in(model.report.duals.get(name))])
    if not duals.size and name not in model.held_monotone:
        return "not known", ""
    count = int(np.count_nonzero(duals))
    where = [f"in {count:,} of {duals.size:,} entries"] if count > 0 and duals.size > 1 else []
    if name in model.held_monotone:
        signs = {i: sign for i, sign in enumerate(model.held_monotone[name].tolist()) if sign}
        held = model.blocks[0]  # the integral or the tables
        if isinstance(held, Integral):  # the constraint applies to the capacity, not to the bias
            held = msgspec.structs.replace(held, bias=None)
        least = held.least_slopes(signs).items()
        flat = [str(model.schema.names[i]) for i, slope in least if slope <= _SLOPE_RTOL]
        more = f" and {len(flat) - 3} more" if flat[3:] else ""
        if flat:
            where.append(f"for {', '.join(flat[:3])}{more}")
    dual = f"{duals[np.abs(duals).argmax()]:.4g}" if duals.size else ""
    return ", ".join(["yes", *where]) if count or where else "no", dual


def _arrays_in(dual: Any) -> Iterator[Floats]:
    if isinstance(dual, list):
        for part in dual:
            yield from _arrays_in(part)
    elif dual is not None:
        yield np.ravel(dual)


def _solver_status(model: FittedModel) -> Section:
    report = model.report
    terms = ", ".join(f"{name} {value:.6g}" for name, value in report.terms.items())
    gap = "not recorded" if report.gap is None else f"{report.gap:.1g}"
    lines = [
        f"Solver {report.solver}: {report.status}, gap {gap}.",
        f"Objective {report.objective:.6g}: {terms}.",
    ]
    return Section([], lines)

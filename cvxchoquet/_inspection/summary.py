"""The summary of a fitted model: its features, interactions, constraints and solver status."""

from collections.abc import Hashable, Iterator
from itertools import combinations
from typing import Any, NamedTuple

import msgspec
import numpy as np

from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.summary import format_numbers, interaction_label
from cvxchoquet._fitted.audit import against_others, least_slopes
from cvxchoquet._fitted.blocks import Signs
from cvxchoquet._fitted.combination import Combination
from cvxchoquet._fitted.integral import Integral
from cvxchoquet._fitted.links import Softmax
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._fitted.tables import Tables, terms_of
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Ints, Table
from cvxchoquet._inspection.document import Document, Section, TextColumn
from cvxchoquet._inspection.explanation import importances, mean_deviations
from cvxchoquet._inspection.goodness import goodness_of_fit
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


def summarize(kind: str, model: FittedModel, X: Table, y: Table, sample_weight: Table) -> Document:
    """`kind` is the name of the estimator's class."""
    measured, schema, sections = None, model.schema, []
    if (X is None and y is not None) or (y is None and sample_weight is not None):
        raise ValueError("summary needs X to use y, and both to use sample_weight.")
    if X is not None:
        rows, schema = read_many_rows(schema, X), with_flags(schema, X)
        if model.typical_row is None:
            model = msgspec.structs.replace(model, typical_row=typical_row(schema, rows, None))
        measured = None if schema.scored_classes else _measure(model, rows)
        sections += [] if y is None else [goodness_of_fit(model, rows, X, y, sample_weight)]
    features = _sources(model) if schema.scored_classes else _features(model, schema, measured)
    sections = [features, _interactions(model, measured), _constraints(model), *sections]
    return Document.of(_title(kind, model), [*sections, _solver_status(model)])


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
        strengths = mean_deviations(2 * model.link.contrasted(changes))
        for other in np.flatnonzero(strengths > _INTERACTION_RTOL * sizes.max()).tolist():
            if other != column:
                pairs[min(column, other), max(column, other)] = float(strengths[other])
    return _Measured(len(rows), sizes, pairs)


def _title(kind: str, model: FittedModel) -> str:
    schema, (capacity, _) = model.schema, _capacity(model)
    facts = [_counted(len(schema.names) - len(schema.positions("offset")), "feature")]
    if capacity is None:
        facts.append(_counted(len(_interaction_terms(model)), "interaction table"))
    else:
        bands = len(model.blocks_of(Integral)[0].bands)
        facts = [_counted(len(capacity.criteria), "source")] if schema.scored_classes else facts
        facts += [f"k={capacity.k}", *[f"{bands} levels"] * (bands > 1)]
    return f"{kind} for the {model.link.output.name}: {', '.join(facts)}"


def _interaction_terms(model: FittedModel) -> list[tuple[Hashable, ...]]:
    return [term for term in terms_of(model.blocks_of(Tables), model.schema.names) if term[1:]]


def _capacity(model: FittedModel) -> tuple[Capacity | None, dict[Hashable, int]]:
    """The capacity, if the model has one, and the direction of each of its criteria."""
    for integral in model.blocks_of(Integral):
        pairs = zip(integral.capacity.criteria, integral.scaling.directions.tolist(), strict=True)
        return integral.capacity, dict(pairs)
    return None, {}


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _sources(model: FittedModel) -> Section:
    integral = model.blocks_of(Integral)[0]
    values = integral.capacity.shapley()
    order = np.argsort(-values, kind="stable")
    columns = [
        TextColumn("source", [str(integral.capacity.criteria[i]) for i in order]),
        TextColumn("Shapley", format_numbers(values[order]), True),
    ]
    return Section(
        columns, [f"Shapley: its share of the capacity. The precision is {integral.precision:.3g}."]
    )


def _features(model: FittedModel, schema: Schema, measured: _Measured | None) -> Section:
    (capacity, directions), output = _capacity(model), model.link.output
    columns = [TextColumn("feature", list(map(str, schema.names)))]
    notes = ['monotone: "held" is by a constraint, at all inputs but missing ones.']
    if output.name != output.reported:
        notes.append(f"explain and its plots report the {output.reported}: signs are opposite.")
    order = np.arange(len(schema.names))
    if capacity is not None:
        words = {1: "+1", -1: "-1 (reversed)"}
        cells = [
            words[directions[c.name]] if c.name in directions else c.role for c in schema.columns
        ]
        columns.append(TextColumn("direction", cells))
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
    ordered *= model.outputs == 1
    least = {sign: _least_slopes(model, dict.fromkeys(ordered, sign)) for sign in (1, -1)}
    signs = model.held_signs

    def status(position: int, name: Hashable) -> str:
        if name in schema.levels:
            return "no order"
        if schema.columns[position].role == "offset":
            return "offset"
        words, own = {1: "rising", -1: "falling"}, signs[:, position].tolist()
        if isinstance(link := model.link, Softmax):
            pairs = zip(link.classes[link.grades], own, strict=True)
            return (
                "; ".join(f"held {words[s]} for {label}" for label, s in pairs if s) or "not held"
            )
        if held := own[0]:
            if np.isfinite(least[held][position]):
                return f"held {words[held]}"
            return "no: the bias jumps" if any(b.bias for b in model.blocks_of(Integral)) else "no"
        found = [sign for sign in (1, -1) if least[sign][position] >= -_SLOPE_RTOL]
        if len(found) == 1:
            return f"{words[found[0]]} as fitted"
        return "flat as fitted" if found else "no"

    return [status(position, name) for position, name in enumerate(schema.names)]


def _least_slopes(model: FittedModel, signs: Signs, output: int = 0) -> dict[int, float]:
    """As `Block.least_slopes`. Tables are not counted as flat for being so beyond the data.

    With several outputs, the slopes are those of this one less each of the others.
    """
    if not (signs and (blocks := model.blocks_of(Tables))):
        return model.least_slopes(signs)
    differences, ranges = against_others(model, output), blocks[0].ranges(model.schema)
    size = max((np.abs(t.values).max() for own in blocks for t in own.tables), default=0) or 1

    def least(whole: Combination, position: int) -> float:
        breaks, slopes = least_slopes(whole.times(signs[position]), position)
        is_inside = np.diff(breaks.clip(*ranges[position])) > 0
        rises = (slopes * np.diff(breaks) / size)[(slopes < 0) | is_inside]
        return float(rises.min()) if rises.size else 0.0

    return {position: min(least(own, position) for own in differences) for position in signs}


def _interactions(model: FittedModel, measured: _Measured | None) -> Section:
    names, (capacity, directions) = model.schema.names, _capacity(model)
    if capacity is not None and model.schema.scored_classes:
        names, directions = capacity.criteria, {}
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
        scale = ", on the common scale and after the directions" if directions else " own"
        notes.append(f"index: the capacity's{scale}.")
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
    if model.rules:
        scopes = ["holds at every input" * (name in model.rules) for name in report.violations]
        columns.append(TextColumn("", scopes))
    note = "dual: what the objective gains for each unit of loosening; of several, the largest."
    if any(dual.startswith("-") for dual in duals):
        note += " An equality's is negative if its right side should fall."
    notes = [note] if any(duals) else []
    if model.rules:
        notes.append("every input: of the rule's region, which for a curvature is within the data.")
    return Section(columns, notes)


def _binding(model: FittedModel, name: str) -> tuple[str, str]:
    """Whether a constraint binds, and its dual."""
    duals = np.concatenate([[], *_arrays_in(model.report.duals.get(name))])
    if not duals.size and name not in model.held_monotone:
        return "not known", ""
    count = int(np.count_nonzero(duals))
    where = [f"in {count:,} of {duals.size:,} entries"] if count > 0 and duals.size > 1 else []
    if name in model.held_monotone:
        flat = _flat_columns(model, model.held_monotone[name])
        more = f" and {len(flat) - 3} more" if flat[3:] else ""
        if flat:
            where.append(f"for {', '.join(flat[:3])}{more}")
    dual = f"{duals[np.abs(duals).argmax()]:.4g}" if duals.size else ""
    return ", ".join(["yes", *where]) if count or where else "no", dual


def _flat_columns(model: FittedModel, held: Ints) -> list[str]:
    """The columns that are held monotone with these signs, and are flat somewhere."""
    block = model.blocks[0]  # an integral or tables
    flat: dict[int, str] = {}
    for output, own in enumerate(held.reshape(model.outputs, -1).tolist()):
        signs = {i: sign for i, sign in enumerate(own) if sign}
        if isinstance(block, Integral):  # the constraint applies to the capacity, not to the bias
            least = msgspec.structs.replace(block, bias=None).least_slopes(signs)
            names = dict(zip(block.columns, block.capacity.criteria, strict=True))
        else:
            least, names = _least_slopes(model, signs, output), dict(enumerate(model.schema.names))
        flat |= {i: str(names[i]) for i, slope in least.items() if slope <= _SLOPE_RTOL}
    return list(flat.values())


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
    exposure = model.schema.exposure
    rate = f" It gives a rate, which the exposure {exposure.name} multiplies." if exposure else ""
    lines = [
        f"Link: {model.link.output.link}.{rate}",
        f"Solver {report.solver}: {report.status}, gap {gap}.",
        f"Objective {report.objective:.6g}: {terms}.",
    ]
    if report.is_local:
        lines.append("The optimum is local, as some rules are about predictions after the link.")
    return Section([], lines)

"""A fitted model on one page."""

from collections.abc import Hashable, Iterator, Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.summary import numbers, reading_of
from cvxchoquet._estimators.explaining.document import Column, Document, Section
from cvxchoquet._estimators.explaining.explanation import mean_deviations
from cvxchoquet._estimators.explaining.rows import (
    entry_text,
    read_many_rows,
    sample_of,
    typical_row,
    with_flags,
)
from cvxchoquet._estimators.explaining.values import pair_values, shapley_values
from cvxchoquet._estimators.predictor import FittedPredictor
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats, Ints, Table

_SHOWN_PAIRS = 10
# Interactions are measured on so many rows, between each of so many features and all others.
_PAIR_ROWS, _PAIR_FEATURES = 2_000, 15
# A slope or an interaction below this share of the largest effect is a solver's zero.
_NEGLIGIBLE = 1e-6


class Fit(NamedTuple):
    """`typical` is None and `held` is empty if the model's file did not have them.

    Directions speak of the `output`. What is `explained` is that, or its negative.
    """

    model: Any
    predictor: FittedPredictor
    output: str
    explained: str
    typical: Floats | None
    held: Mapping[str, Ints]

    @property
    def capacity(self) -> Capacity | None:
        return getattr(self.model, "capacity_", None)

    @property
    def directions(self) -> dict[Hashable, int]:
        """Those of the criteria."""
        if self.capacity is None:
            return {}
        return dict(zip(self.capacity.criteria, self.model.directions_.tolist(), strict=True))


class _Measured(NamedTuple):
    rows: int
    importances: Floats
    pairs: dict[tuple[int, int], float]


def summarize(fit: Fit, X: Table) -> Document:
    measured, schema = None, fit.predictor.schema
    if X is not None:
        rows, schema = read_many_rows(schema, X), with_flags(schema, X)
        if fit.typical is None:
            fit = fit._replace(typical=typical_row(schema, rows, None))
        measured = _measure(fit, rows)
    sections = [_features(fit, schema, measured), _interactions(fit, measured), _constraints(fit)]
    return Document.of(_title(fit), [*sections, _solve(fit)])


def _measure(fit: Fit, rows: Floats) -> _Measured:
    predictor, typical, sample = fit.predictor, np.asarray(fit.typical), sample_of(rows, _PAIR_ROWS)
    importances = mean_deviations(shapley_values(predictor, rows, typical[None])[0])
    values, pairs = shapley_values(predictor, sample, typical[None])[0], {}
    for place in np.argsort(-importances, kind="stable")[:_PAIR_FEATURES].tolist():
        strengths = mean_deviations(pair_values(predictor, sample, typical, values, place))
        for other in np.flatnonzero(strengths > _NEGLIGIBLE * importances.max()).tolist():
            if other != place:
                pairs[min(place, other), max(place, other)] = float(strengths[other])
    return _Measured(len(rows), importances, pairs)


def _title(fit: Fit) -> str:
    model, facts = fit.model, [_counted(len(fit.predictor.schema.names), "feature")]
    if fit.capacity is None:
        facts.append(_counted(sum(len(term) > 1 for term in model.terms_), "interaction table"))
    else:
        bands = len(model.level_capacities_)
        facts += [f"k={fit.capacity.k}", *[f"{bands} levels"] * (bands > 1)]
    return f"{type(model).__name__} for the {fit.output}: {', '.join(facts)}"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _features(fit: Fit, schema: Schema, measured: _Measured | None) -> Section:
    capacity, directions = fit.capacity, fit.directions
    columns = [Column("feature", list(map(str, schema.names)))]
    notes = ['monotone: "held" is by a constraint, at all inputs but missing ones.']
    if fit.output != fit.explained:
        notes.append(
            f"explain and the plots of it speak of the {fit.explained}: signs are opposite."
        )
    order = np.arange(len(schema.names))
    if capacity is not None:
        words = {1: "+1", -1: "-1 (reversed)", 0: "covariate"}
        columns.append(Column("direction", [words[directions.get(n, 0)] for n in schema.names]))
    columns.append(Column("monotone", _monotonicity(fit)))
    if fit.typical is not None:
        entries = zip(schema.names, fit.typical, strict=True)
        columns.append(Column("typical", [entry_text(schema, *pair) for pair in entries], True))
    if measured is None:
        notes.append("For importances on data, which the model does not keep, call summary(X).")
    else:
        columns.append(Column("importance", numbers(measured.importances), True))
        notes.append(
            f"importance: the mean absolute deviation of its part in the {fit.output}, "
            f"over the {measured.rows:,} rows given."
        )
        order = np.argsort(-measured.importances, kind="stable")
    if capacity is not None:
        shown = dict(zip(capacity.criteria, numbers(capacity.shapley()), strict=True))
        columns.append(Column("Shapley", [shown.get(name, "") for name in schema.names], True))
        notes.append("Shapley: its weight on the common scale, however few rows vary in it.")
    return Section([c._replace(cells=[c.cells[i] for i in order.tolist()]) for c in columns], notes)


def _monotonicity(fit: Fit) -> list[str]:
    schema = fit.predictor.schema
    least = {s: fit.predictor.least_slopes(dict.fromkeys(schema.numeric, s)) for s in (1, -1)}

    def status(place: int, name: Hashable) -> str:
        if name in schema.levels:
            return "no order"
        words = {1: "rising", -1: "falling"}
        if held := next((int(signs[place]) for signs in fit.held.values() if signs[place]), 0):
            return "no: the bias jumps" if np.isinf(least[held][name]) else f"held {words[held]}"
        found = [sign for sign in (1, -1) if least[sign][name] >= -_NEGLIGIBLE]
        if len(found) == 1:
            return f"{words[found[0]]} as fitted"
        return "flat as fitted" if found else "no"

    return [status(place, name) for place, name in enumerate(schema.names)]


def _interactions(fit: Fit, measured: _Measured | None) -> Section:
    names, capacity, directions = fit.predictor.schema.names, fit.capacity, fit.directions
    if measured is None and capacity is None:
        terms = [" & ".join(map(str, term)) for term in fit.model.terms_ if len(term) > 1]
        more = f", and {len(terms) - _SHOWN_PAIRS} more" if terms[_SHOWN_PAIRS:] else ""
        listed = "; ".join(terms[:_SHOWN_PAIRS]) or "none"
        return Section([], [f"Interaction tables, not ranked without data: {listed}{more}."])
    indices = {} if capacity is None else _indices(capacity, names)
    strengths = (
        {pair: abs(i) for pair, i in indices.items()} if measured is None else measured.pairs
    )
    pairs = sorted(strengths, key=lambda pair: (-strengths[pair], pair))[:_SHOWN_PAIRS]
    if not pairs:
        return Section([], ["No interactions."])
    marked = [f"{name}{' (reversed)' * (directions.get(name, 1) < 0)}" for name in names]
    columns = [Column("strongest interactions", [f"{marked[a]} & {marked[b]}" for a, b in pairs])]
    notes = []
    if measured is not None:
        columns.append(Column("importance", numbers(np.array([*map(strengths.get, pairs)])), True))
        notes.append("importance: the same, for what the two do only together.")
    if capacity is not None:
        own = np.array([indices.get(pair, 0.0) for pair in pairs])
        columns.append(Column("index", numbers(own), True))
        columns.append(Column("", [reading_of(index) if index else "" for index in own]))
        notes.append("index: the capacity's, on the common scale and after the directions.")
    return Section(columns, notes)


def _indices(capacity: Capacity, names: tuple[Hashable, ...]) -> dict[tuple[int, int], float]:
    matrix, places = capacity.interaction(), [names.index(name) for name in capacity.criteria]
    least = _NEGLIGIBLE * np.abs(capacity.shapley()).max()
    pairs = combinations(range(len(places)), 2)
    return {(places[a], places[b]): matrix[a, b] for a, b in pairs if abs(matrix[a, b]) > least}


def _constraints(fit: Fit) -> Section:
    report = fit.model.report_
    if not report.violations:
        return Section([], ["No constraints."])
    binds, duals = zip(*(_price(fit, name) for name in report.violations), strict=True)
    columns = [
        Column("constraint", list(report.violations)),
        Column("dual", duals, True),
        Column("violation", [f"{size:.1g}" for size in report.violations.values()], True),
        Column("binds", binds),
    ]
    note = "dual: what the objective gains for each unit of loosening; of several, the largest."
    if any(dual.startswith("-") for dual in duals):
        note += " An equality's is negative if its right side should fall."
    return Section(columns, [note] if any(duals) else [])


def _price(fit: Fit, name: str) -> tuple[str, str]:
    """Whether a constraint binds, and its dual."""
    duals = np.concatenate([[], *_arrays_in(fit.model.report_.duals.get(name))])
    if not duals.size and name not in fit.held:
        return "not known", ""
    count = int(np.count_nonzero(duals))
    where = [f"in {count:,} of {duals.size:,} entries"] * (count > 0 and duals.size > 1)
    if name in fit.held:
        named = zip(fit.predictor.schema.names, fit.held[name].tolist(), strict=True)
        # The constraint is on the first block, whatever a bias does beside it.
        least = fit.predictor.with_blocks(fit.predictor.blocks[:1]).least_slopes(
            {n: s for n, s in named if s}
        )
        flat = [str(feature) for feature, slope in least.items() if slope <= _NEGLIGIBLE]
        more = f" and {len(flat) - 3} more" if flat[3:] else ""
        where += [f"for {', '.join(flat[:3])}{more}"] * bool(flat)
    dual = f"{duals[np.abs(duals).argmax()]:.4g}" if duals.size else ""
    return ", ".join(["yes", *where]) if count or where else "no", dual


def _arrays_in(dual: Any) -> Iterator[Floats]:
    if isinstance(dual, list):
        for part in dual:
            yield from _arrays_in(part)
    elif dual is not None:
        yield np.ravel(dual)


def _solve(fit: Fit) -> Section:
    report = fit.model.report_
    terms = ", ".join(f"{name} {value:.6g}" for name, value in report.terms.items())
    gap = "not recorded" if report.gap is None else f"{report.gap:.1g}"
    lines = [
        f"Solver {report.solver}: {report.status}, gap {gap}.",
        f"Objective {report.objective:.6g}: {terms}.",
    ]
    return Section([], lines)

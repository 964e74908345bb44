"""The SQL backend. A `Value` holds the text of an expression for each of its columns.

Shared values are the columns of nested subqueries, the *stages*. Without them, an engine would
compute an expression again for each use.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlglot import exp

from cvxchoquet._errors import TooLargeError
from cvxchoquet._export.backend import Backend, Curve, Value, spellings
from cvxchoquet._export.scoring import Scoring
from cvxchoquet._fitted.links import ClassLink
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._input.arguments import check_choice, listing
from cvxchoquet._input.frames import plain_label
from cvxchoquet._input.table_schema import Column
from cvxchoquet._input.types import Floats, Ints

# The names of the stages' columns begin with this.
_PREFIX = "_cvxchoquet_"
_STAGE_COLUMN = re.compile(rf"{_PREFIX}\d+")
# Text of only these characters is a missing value.
_BLANKS = " \t\r\n\xa0"
# The most branches of one CASE. More are split by a binary search.
_MAX_BRANCHES = 6
# The most characters of a query. Engines take minutes to plan a longer one.
_MAX_LENGTH = 30_000_000
# The most bytes of a name in PostgreSQL, which cuts a longer one.
_MAX_POSTGRES_NAME = 63
# The most results in SQLite, which passes them as the arguments of one function.
_MAX_SQLITE_RESULTS = 127

_OPERATIONS = {
    "add": "({} + {})",
    "subtract": "({} - {})",
    "multiply": "({} * {})",
    "divide": "({} / {})",
    "min": "LEAST({}, {})",
    "max": "GREATEST({}, {})",
    "exp": "EXP({})",
    "log": "LN({})",
    "floor": "FLOOR({})",
    "at_least": "CASE WHEN {} >= {} THEN 1e0 ELSE 0e0 END",
    "above": "CASE WHEN {} > {} THEN 1e0 ELSE 0e0 END",
    "missing_unless_zero": "CASE WHEN {} = 0 THEN 0e0 END",
}


class Dialect(NamedTuple):
    """What differs between engines.

    Attributes
    ----------
    number, days, text
        Templates that read a column: as a double or NULL, as days, and as text in binary order.
    fence
        The clause that keeps the engine from merging a stage into the next.
    max_columns
        The engine's limit on the columns of a stage.
    operations
        Those that differ from `_OPERATIONS`.
    """

    number: str
    days: str
    text: str
    fence: str
    max_columns: int
    operations: dict[str, str]


_DIALECTS = {
    "duckdb": Dialect(
        "NULLIF(CAST({0} AS DOUBLE), CAST('NaN' AS DOUBLE))",
        "(EPOCH({0}) / 86400e0)",
        "CAST({0} AS TEXT)",
        "",
        10_000,
        {},
    ),
    # Only through text does one expression read both booleans and numbers.
    "postgres": Dialect(
        "CASE CAST({0} AS TEXT) WHEN 'true' THEN 1 WHEN 'false' THEN 0 WHEN 'NaN' THEN NULL "
        "ELSE CAST(CAST({0} AS TEXT) AS DOUBLE PRECISION) END",
        "(CAST(EXTRACT(EPOCH FROM {0}) AS DOUBLE PRECISION) / 86400)",
        '(CAST({0} AS TEXT) COLLATE "C")',
        " OFFSET 0",
        1_600,
        {},
    ),
    "sqlite": Dialect(
        "CASE WHEN CAST({0} AS NUMERIC) = {0} THEN CAST({0} AS REAL) END",
        "((STRFTIME('%s', {0}) + (STRFTIME('%f', {0}) - STRFTIME('%S', {0}))) / 86400e0)",
        "(CAST({0} AS TEXT) COLLATE BINARY)",
        " LIMIT -1 OFFSET 0",
        2_000,
        {"min": "MIN({}, {})", "max": "MAX({}, {})", "floor": "CAST({} AS INTEGER)"},
    ),
}


class SqlBackend(Backend):
    """Builds the expressions of a query.

    Attributes
    ----------
    stages
        For each stage, the expression of each new column by name.
    faults
        Conditions that mark an entry as unreadable. Only SQLite needs them, as it raises no error.
    """

    def __init__(self, dialect: str) -> None:
        self._name, self._dialect = dialect, _DIALECTS[dialect]
        self.stages: list[dict[str, str]] = []
        self.faults: list[str] = []
        self._stage_of: dict[str, int] = {}

    def read(self, columns: Sequence[tuple[str, Column]]) -> Value:
        self.stages = [{f"{_PREFIX}{i}": self._read(*pair) for i, pair in enumerate(columns)}]
        self._stage_of = dict.fromkeys(self.stages[0], 0)
        return self._value(list(self._stage_of))

    def apply(self, operation: str, *operands: Any) -> Value:
        template = (_OPERATIONS | self._dialect.operations)[operation]
        texts = (
            o.data if isinstance(o, Value) else [*map(_number, np.atleast_1d(o))] for o in operands
        )
        columns = np.broadcast_arrays(*(np.array(own, object) for own in texts))
        return self._value(list(map(template.format, *columns)))

    def reduce(self, operation: str, value: Value) -> Value:
        """A balanced tree, since engines limit the depth of an expression."""
        while (half := value.columns // 2) > 0:
            value = self.join(
                [self.apply(operation, value[:half], value[half : 2 * half]), value[2 * half :]]
            )
        return value

    def take(self, value: Value, columns: Ints) -> Value:
        return self._value([value.data[i] for i in columns])

    def join(self, values: Sequence[Value]) -> Value:
        return self._value([text for value in values for text in value.data])

    def look_up(self, arrays: Sequence[Floats], positions: Value) -> Value:
        return self._value(list(map(self._look_up, arrays, positions.data)))

    def evaluate(self, curves: Sequence[Curve], value: Value) -> Value:
        return self._value(list(map(_evaluate, curves, value.data)))

    def shared(self, *values: Value) -> list[Value]:
        """Each expression joins the earliest stage that has all the columns that it uses."""
        return [self._value(list(map(self._named, value.data))) for value in values]

    def literal(self, value: Any) -> str:
        if not isinstance(value, str):
            return str(value).upper() if isinstance(value, int) else _number(value)
        return exp.Literal.string(_without_nul(value)).sql(self._name)

    def identifier(self, name: str) -> str:
        if not name or (self._name == "postgres" and len(name.encode()) > _MAX_POSTGRES_NAME):
            raise ValueError(
                f"The name {name!r} is empty, or too long for {self._name}. Rename it."
            )
        return exp.to_identifier(_without_nul(name), quoted=True).sql(self._name)

    def _value(self, texts: list[str]) -> Value:
        return Value(self, texts, len(texts))

    def _named(self, text: str) -> str:
        stage = 1 + max(map(self._stage_of.__getitem__, _STAGE_COLUMN.findall(text)), default=0)
        name = f"{_PREFIX}{len(self._stage_of)}"
        self.stages += [{}] if stage == len(self.stages) else []
        self.stages[stage][name], self._stage_of[name] = text, stage
        return name

    def _read(self, name: str, column: Column) -> str:
        source, dialect = f"t.{self.identifier(name)}", self._dialect
        if column.kind == "durations" and self._name == "sqlite":
            raise ValueError(
                f"{name!r} holds durations, which SQLite has no type for. Fit on days."
            )
        if not column.labels:
            entry = (dialect.number if column.kind == "numbers" else dialect.days).format(source)
            if self._name == "sqlite":
                self.faults.append(f"{entry} IS NULL AND NOT {self._is_blank(source)}")
            return entry
        positions, count = spellings(column), len(column.labels)
        keys = sorted(positions)
        if is_text := not keys or isinstance(keys[0], str):
            entry = dialect.text.format(source)
            is_missing = self._is_blank(entry)
        else:
            entry = dialect.number.format(source)
            is_missing = f"{entry} IS NULL"
        literals = [self.literal(key) if is_text else _number(key) for key in keys]

        def matches(start: int, stop: int) -> str:
            cases = (f"WHEN {literals[i]} THEN {positions[keys[i]]}" for i in range(start, stop))
            return f"CASE {entry} {' '.join(cases)} ELSE {count} END" if keys else str(count)

        found = _search(entry, literals, matches, 0, len(keys))
        return f"CASE WHEN {is_missing} THEN {count + 1} ELSE {found} END"

    def _is_blank(self, text: str) -> str:
        return f"COALESCE(TRIM({text}, {self.literal(_BLANKS)}), '') = ''"

    def _look_up(self, array: Floats, position: str) -> str:
        texts = [repr(number) if number else "0" for number in array.tolist()]
        index = f"CAST({position} AS INTEGER)"
        if self._name == "duckdb":
            return f"CAST('[{','.join(texts)}]' AS DOUBLE[])[{index} + 1]"
        if self._name == "postgres":
            return f"(CAST('{{{','.join(texts)}}}' AS DOUBLE PRECISION[]))[{index} + 1]"
        # SQLite has no arrays. In a blob, a field of fixed width is found in constant time.
        width = max(map(len, texts))
        blob, size = (
            "".join(t.ljust(width) for t in texts),
            f"LENGTH(CAST('{' ' * width}' AS BLOB))",
        )
        return f"CAST(SUBSTR(CAST('{blob}' AS BLOB), {index} * {size} + 1, {size}) AS REAL)"


def query(model: FittedModel, table: str | tuple[str, ...], dialect: str) -> str:
    dialect = "postgres" if dialect == "postgresql" else dialect
    check_choice(dialect, "dialect", tuple(_DIALECTS))
    parts = table if isinstance(table, tuple) else (table,)
    if not (parts and all(isinstance(part, str) for part in parts)):
        raise TypeError(f"table must be a name, or a tuple such as (schema, table); got {table!r}.")
    backend, link = SqlBackend(dialect), model.link
    count = len(link.labels) if isinstance(link, ClassLink) else 0
    names = ["prediction", *(f"probability_{i}" for i in range(count))]
    _check_names([str(name) for name in model.schema.input_names], names, dialect)
    source = ".".join(map(backend.identifier, parts))
    prediction, probabilities, validity = Scoring(model, backend).scores()
    results = [*prediction.data, *(probabilities.data if probabilities else [])]
    if isinstance(link, ClassLink):
        cases = (
            f"WHEN {i} THEN {backend.literal(plain_label(c))}" for i, c in enumerate(link.labels)
        )
        results[0] = f"CASE {results[0]} {' '.join(cases)} END"
    is_valid = f"{validity.data[0]} IS NOT NULL"
    if backend.faults:
        backend.stages[0][f"{_PREFIX}readable"] = f"1 NOT IN ({', '.join(backend.faults)})"
        is_valid += f" AND {_PREFIX}readable"
    results = [f"CASE WHEN {is_valid} THEN {own} END" for own in results]
    text = _assembled(backend.stages, dict(zip(names, results, strict=True)), source, dialect)
    columns = sum(map(len, backend.stages))
    for size, limit, what in (
        (len(text), _MAX_LENGTH, "characters"),
        (columns, _DIALECTS[dialect].max_columns, "intermediate columns"),
        (len(names), _MAX_SQLITE_RESULTS if dialect == "sqlite" else np.inf, "results"),
    ):
        if size > limit:
            raise TooLargeError(
                f"The query would have {size:,} {what}; the limit for {dialect} is {limit:,}. "
                "Use a smaller model, or to_onnx."
            )
    return text


def _assembled(
    stages: list[dict[str, str]], results: dict[str, str], source: str, dialect: str
) -> str:
    """The query. Only DuckDB can drop columns by name. The others join the results to each row."""

    def listed(columns: dict[str, str]) -> str:
        return ",\n  ".join(f"{text} AS {name}" for name, text in columns.items())

    fence = _DIALECTS[dialect].fence
    first = (
        f"t.*,\n  {listed(stages[0])}\nFROM {source} AS t"
        if dialect == "duckdb"
        else listed(stages[0])
    )
    selects = [
        first,
        *(f"*,\n  {listed(own)}\nFROM {_PREFIX}stage_{i}" for i, own in enumerate(stages[1:])),
    ]
    steps = ",\n".join(
        f"{_PREFIX}stage_{i} AS (SELECT {own}{fence})" for i, own in enumerate(selects)
    )
    last = f"FROM {_PREFIX}stage_{len(stages) - 1}"
    if dialect == "duckdb":
        helpers = ", ".join(name for stage in stages for name in stage)
        inner = f"WITH {steps}\nSELECT * EXCLUDE ({helpers}),\n  {listed(results)}\n{last}"
        return f"SELECT * FROM (\n{inner}\n)"
    if dialect == "postgres":
        inner = f"WITH {steps}\nSELECT {listed(results)}\n{last}"
        return f"SELECT t.*, s.* FROM {source} AS t CROSS JOIN LATERAL (\n{inner}\n) AS s"
    # SQLite has no LATERAL, but the arguments of a table-valued function may refer to the row.
    inner = f"WITH {steps}\nSELECT JSON_ARRAY(JSON_ARRAY({', '.join(results.values())}))\n{last}"
    fields = {name: f"JSON_EXTRACT(s.value, '$[{i}]')" for i, name in enumerate(results)}
    return (
        f"SELECT t.*, {listed(fields)}\nFROM {source} AS t CROSS JOIN JSON_EACH((\n{inner}\n)) AS s"
    )


def _check_names(names: list[str], results: list[str], dialect: str) -> None:
    """DuckDB and SQLite ignore the case of ASCII letters in names, even within quotes."""
    keys = [name.encode() if dialect == "postgres" else name.encode().lower() for name in names]
    if alike := [name for name, key in zip(names, keys, strict=True) if keys.count(key) > 1]:
        raise ValueError(
            f"{dialect} cannot tell {listing(alike)} apart, as they differ only in case."
        )
    pairs = zip(names, map(bytes.decode, keys), strict=True)
    if taken := [name for name, key in pairs if key in results or key.startswith(_PREFIX)]:
        raise ValueError(
            f"The query needs the name {listing(taken)} for itself. Rename that column."
        )


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError(f"{text!r} holds a NUL character, which SQL cannot.")
    return text


def _number(value: Any) -> str:
    """With an exponent, so that no engine reads it as a decimal or an integer."""
    text = repr(float(value))
    text = text if "e" in text else f"{text}e0"
    return f"({text})" if text.startswith("-") else text


def _evaluate(curve: Curve, x: str) -> str:
    def line(i: int) -> str:
        rise = f" + {_number(curve.slopes[i])} * ({x} - {_number(curve.starts[i])})"
        return _number(curve.values[i]) + rise * bool(curve.slopes[i])

    def lines(start: int, stop: int) -> str:
        cases = " ".join(
            f"WHEN {x} < {starts[i + 1]} THEN {line(i)}" for i in range(start, stop - 1)
        )
        return f"CASE {cases} ELSE {line(stop - 1)} END" if cases else line(start)

    starts = ["", *map(_number, curve.knots)]
    found = _search(x, starts, lines, 0, len(starts))
    return f"CASE WHEN {x} IS NULL THEN {_number(curve.missing)} ELSE {found} END"


def _search(x: str, keys: list[str], leaf: Callable[[int, int], str], start: int, stop: int) -> str:
    """A binary search among ascending keys. `leaf` tells apart the few that are left."""
    if stop - start <= _MAX_BRANCHES:
        return leaf(start, stop)
    middle = (start + stop) // 2
    below, above = _search(x, keys, leaf, start, middle), _search(x, keys, leaf, middle, stop)
    return f"CASE WHEN {x} < {keys[middle]} THEN {below} ELSE {above} END"

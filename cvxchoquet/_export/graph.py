"""The ONNX backend. A `Value` holds the name of a tensor of doubles, of shape (n, columns)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from cvxchoquet._export.backend import Backend, Curve, Value, spellings
from cvxchoquet._export.scoring import Scoring
from cvxchoquet._fitted.links import ClassLink
from cvxchoquet._fitted.model import FittedModel
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.frames import plain_label
from cvxchoquet._input.table_schema import Column
from cvxchoquet._input.types import Floats, Ints

# The first version of the operators that has RegexFullMatch, and that of the file format.
_OPSET, _IR_VERSION = 20, 9
# The version of the standard's operators for machine learning.
_ML_OPSET = 2
# Up to this many labels are compared one by one. More are found in a hash table.
_MAX_COMPARED_LABELS = 256
# The names of the graph's own tensors begin with this.
_PREFIX = "_cvxchoquet_"

_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "min": "Min",
    "max": "Max",
    "exp": "Exp",
    "log": "Log",
    "floor": "Floor",
    "at_least": "GreaterOrEqual",
    "above": "Greater",
}
_REDUCTIONS = {"add": "ReduceSum", "min": "ReduceMin", "max": "ReduceMax"}


class OnnxBackend(Backend):
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.inputs: list[Any] = []
        self.constants: dict[Any, Any] = {}

    def read(self, columns: Sequence[tuple[str, Column]]) -> Value:
        parts = []
        for name, column in columns:
            positions = spellings(column)
            is_text = isinstance(next(iter(positions), None), str)
            kind = TensorProto.STRING if is_text else TensorProto.DOUBLE
            self.inputs.append(helper.make_tensor_value_info(name, kind, ["n"]))
            own, count = self.node("Unsqueeze", name, np.array([1])), len(column.labels)
            if is_text:
                is_blank = self.node("RegexFullMatch", own, pattern=r"[\s\p{Z}]*")
                found = self._positions_of_text(own, positions, count)
                own = self.node("Where", is_blank, count + 1.0, found)
            elif column.labels:
                own = self._positions_of_numbers(own, positions, count)
            parts.append(Value(self, own, 1))
        return self.join(parts)

    def apply(self, operation: str, *operands: Any) -> Value:
        columns = max(o.columns if isinstance(o, Value) else np.size(o) for o in operands)
        names = [o.data if isinstance(o, Value) else np.asarray(o, np.float64) for o in operands]
        if operation == "missing_unless_zero":
            result = self.node("Where", self.node("Equal", *names, 0.0), 0.0, np.nan)
        else:
            result = self.node(_OPERATORS[operation], *names)
        is_comparison = operation in ("at_least", "above")
        return Value(self, self._doubles(result) if is_comparison else result, columns)

    def reduce(self, operation: str, value: Value) -> Value:
        return Value(self, self.node(_REDUCTIONS[operation], value.data, np.array([1])), 1)

    def take(self, value: Value, columns: Ints) -> Value:
        if np.array_equal(columns, np.arange(value.columns)):
            return value
        return Value(self, self.node("Gather", value.data, columns, axis=1), columns.size)

    def join(self, values: Sequence[Value]) -> Value:
        if len(values) == 1:
            return values[0]
        joined = self.node("Concat", *(value.data for value in values), axis=1)
        return Value(self, joined, sum(value.columns for value in values))

    def look_up(self, arrays: Sequence[Floats], positions: Value) -> Value:
        starts = np.cumsum([0, *map(len, arrays[:-1])])
        indices = self.node("Cast", (positions + starts).data, to=TensorProto.INT64)
        return Value(self, self.node("Gather", np.concatenate(arrays), indices), len(arrays))

    def evaluate(self, curves: Sequence[Curve], value: Value) -> Value:
        width = 1 << max(curve.knots.size for curve in curves).bit_length()
        intervals = self._search([curve.knots for curve in curves], value.data, width)

        def gathered(field: str) -> Value:
            padded = [np.resize(getattr(curve, field), width) for curve in curves]
            return Value(self, self.node("Gather", np.concatenate(padded), intervals), len(curves))

        found = gathered("values") + gathered("slopes") * (value - gathered("starts"))
        missing = np.array([curve.missing for curve in curves])
        return Value(
            self,
            self.node("Where", self.node("IsNaN", value.data), missing, found.data),
            len(curves),
        )

    def node(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Add a node, and return its output's name. Inputs that are not names become constants."""
        name = name or f"{_PREFIX}{len(self.nodes)}"
        names = [own if isinstance(own, str) else self._constant(own) for own in inputs]
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        key = array.dtype, array.shape, (*array.flat,) if array.dtype == object else array.tobytes()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"{_PREFIX}c{len(self.constants)}")
        return str(self.constants[key].name)

    def _doubles(self, name: str) -> str:
        return self.node("Cast", name, to=TensorProto.DOUBLE)

    def _search(self, knots: Sequence[Floats], x: str, width: int) -> str:
        """For column i, ``i * width`` plus the number of its knots up to x, by binary search."""
        padded = [np.pad(own, (1, width - 1 - own.size), constant_values=np.nan) for own in knots]
        found: Any = width * np.arange(len(knots))
        for step in width >> np.arange(1, width.bit_length()):
            trial = self.node("Add", found, step)
            is_passed = self.node(
                "GreaterOrEqual", x, self.node("Gather", np.concatenate(padded), trial)
            )
            found = self.node("Where", is_passed, trial, found)
        return str(found)

    def _positions_of_text(self, x: str, positions: dict[str, int], new: int) -> str:
        keys, values = list(positions), list(positions.values())
        if len(keys) > _MAX_COMPARED_LABELS:
            attributes: Any = {"keys_strings": keys, "values_int64s": values, "default_int64": new}
            return self._doubles(self.node("LabelEncoder", x, domain="ai.onnx.ml", **attributes))
        matches = self._doubles(self.node("Equal", x, np.array(keys, object)))
        return self.node(
            "Add", self.node("MatMul", matches, np.array(values, float)[:, None] - new), float(new)
        )

    def _positions_of_numbers(self, x: str, positions: dict[float, int], new: int) -> str:
        keys = sorted(positions)
        found = self._search([np.array(keys)], x, 1 << max(len(keys), 1).bit_length())
        is_match = self.node("Equal", x, self.node("Gather", np.array([np.nan, *keys]), found))
        known = self.node("Gather", np.array([new, *map(positions.get, keys)], float), found)
        return self.node(
            "Where",
            is_match,
            known,
            self.node("Where", self.node("IsNaN", x), new + 1.0, float(new)),
        )


def graph(model: FittedModel) -> Any:
    names, link, backend = list(map(str, model.schema.input_names)), model.link, OnnxBackend()
    if taken := [
        n for n in names if n in ("", "prediction", "probabilities") or n.startswith(_PREFIX)
    ]:
        raise ValueError(f"An input of the graph cannot be named {listing(taken)}. Rename it.")
    prediction, probabilities, validity = Scoring(model, backend).scores()
    outputs, kind = [], int(TensorProto.DOUBLE)
    if isinstance(link, ClassLink) and probabilities is not None:
        labels = np.array([plain_label(label) for label in link.labels])
        labels = labels.astype(object) if labels.dtype.kind == "U" else labels
        positions = backend.node("Cast", prediction.data, to=TensorProto.INT64)
        column, kind = (
            backend.node("Gather", labels, positions),
            numpy_helper.from_array(labels).data_type,
        )
        backend.node("Identity", (probabilities + validity).data, name="probabilities")
        outputs.append(
            helper.make_tensor_value_info("probabilities", TensorProto.DOUBLE, ["n", labels.size])
        )
    else:
        column = (prediction + validity).data
    backend.node("Squeeze", column, np.array([1]), name="prediction")
    outputs.insert(0, helper.make_tensor_value_info("prediction", kind, ["n"]))
    inputs = sorted(backend.inputs, key=lambda own: names.index(own.name))
    body = helper.make_graph(
        backend.nodes, "cvxchoquet", inputs, outputs, [*backend.constants.values()]
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    if any(node.domain for node in backend.nodes):
        opsets.append(helper.make_opsetid("ai.onnx.ml", _ML_OPSET))
    result = helper.make_model(
        body, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="cvxchoquet"
    )
    onnx.checker.check_model(result)
    return result

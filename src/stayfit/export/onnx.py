"""A computation as an ONNX graph. A value is an array of rows by its width, in doubles."""

import json
from collections.abc import Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from stayfit.errors import InputError, import_extra
from stayfit.export.computation import Computation, ExportedValue
from stayfit.export.encoding import spellings
from stayfit.export.onnx_trees import ML, add_trees
from stayfit.export.values import Value
from stayfit.model.outputs import named_apart

if TYPE_CHECKING:
    from onnx import NodeProto, TensorProto, ValueInfoProto

OPSETS = {"": 20, ML: 5}  # the first that can trim text, and the first with trees in doubles
IR_VERSION = 10

_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "minimum": "Min",
    "maximum": "Max",
    "exp": "Exp",
    "log": "Log",
    "sqrt": "Sqrt",
    "abs": "Abs",
    "floor": "Floor",
    "less": "Less",
    "at_most": "LessOrEqual",
    "equal": "Equal",
    "both": "And",
    "either": "Or",
    "missing": "IsNaN",
    "feature": "Identity",
}


def write_onnx(computation: Computation, model_id: str) -> bytes:
    """The content of an ONNX file."""
    if not computation.columns:
        raise InputError("This model reads no column, and ONNX needs an input. Export it as SQL.")
    onnx = import_extra("onnx", "onnx")
    columns = computation.columns
    graph = GraphBuilder([column.name for column in columns])
    helper, types = onnx.helper, onnx.TensorProto
    names = named_apart([output.name for output in computation.outputs], graph.inputs)
    inputs = [
        helper.make_tensor_value_info(
            column.name, types.STRING if column.kind == "text" else types.DOUBLE, ["rows", 1]
        )
        for column in columns
    ]
    outputs = [graph.output(*pair) for pair in zip(names, computation.outputs, strict=True)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "stayfit", inputs, outputs, graph.tensors),
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
        ir_version=IR_VERSION,
        producer_name="stayfit",
        producer_version=version("stayfit"),
    )
    classes = json.dumps(computation.outputs[0].labels)
    helper.set_model_props(model, {"stayfit_id": model_id, "classes": classes})
    return model.SerializeToString()


class GraphBuilder:
    """The nodes and constants so far. Arrays go by name."""

    def __init__(self, inputs: Sequence[str]) -> None:
        self.onnx = import_extra("onnx", "onnx")
        self.inputs = inputs
        self.nodes: list[NodeProto] = []
        self.tensors: list[TensorProto] = []
        self._names: dict[Value, str] = {}
        self._prefix = "_"
        while any(name.startswith(self._prefix) for name in inputs):
            self._prefix += "_"

    def _new_name(self) -> str:
        return f"{self._prefix}{len(self.nodes) + len(self.tensors)}"

    def tensor(self, array: ArrayLike, kind: DTypeLike | None = None) -> TensorProto:
        return self.onnx.numpy_helper.from_array(np.asarray(array, kind), self._new_name())

    def node(
        self, operator: str, *inputs: str | ArrayLike, spare: int = 0, **attributes: object
    ) -> str:
        """Add a node, with ``spare`` outputs that go unused. An input that is no name is data."""
        names = []
        for given in inputs:
            if not isinstance(given, str):
                self.tensors.append(self.tensor(given))
            names.append(given if isinstance(given, str) else self.tensors[-1].name)
        name = self._new_name()
        outputs = [name, *(f"{name}.{number}" for number in range(spare))]
        self.nodes.append(self.onnx.helper.make_node(operator, names, outputs, **attributes))
        return name

    def cast(self, name: str, kind: str) -> str:
        return self.node("Cast", name, to=getattr(self.onnx.TensorProto, kind))

    def position(self, code: str, last: int) -> str:
        """A level's code as a row of a table, whose ``last`` is for missing and greater codes."""
        known = self.node("Less", code, float(last))
        return self.cast(self.flat(self.node("Where", known, code, float(last))), "INT64")

    def flat(self, name: str) -> str:
        return self.node("Reshape", name, [-1])

    def of(self, value: Value) -> str:
        """A value's array. It has one row if it is the same in all."""
        if value not in self._names:
            if value.operation in _OPERATORS:
                name = self.node(_OPERATORS[value.operation], *map(self.of, value.arguments))
            else:
                name = getattr(self, f"_{value.operation}")(value, *value.arguments)
            self._names[value] = name
        return self._names[value]

    def full(self, value: Value) -> str:
        """A value's array, with every row."""
        return self.of(value) if value.varies else self.for_each_row(self.of(value))

    def for_each_row(self, array: str | np.ndarray) -> str:
        return self.node("Expand", array, self.node("Shape", self.inputs[0]))

    def output(self, name: str, output: ExportedValue) -> ValueInfoProto:
        """Name an output, and describe it. One of a single column has one axis."""
        array, helper = self.full(output.value), self.onnx.helper
        shape, kind = ["rows", output.value.width], np.dtype(float)
        if len(output.columns) == 1:
            array, shape = self.flat(array), ["rows"]
        if output.labels:
            is_text = any(isinstance(label, str) for label in output.labels)
            labels = np.array(output.labels)
            if is_text:
                labels = np.array([*map(str, output.labels)], object)
            array = self.node("Gather", labels, self.cast(array, "INT64"))
            kind = labels.dtype
        self.nodes.append(helper.make_node("Identity", [array], [name]))
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(kind), shape)

    # A method for each operation that is not in _OPERATORS.

    def _number(self, value: Value) -> str:
        cells = value.detail.name
        return self.node("Where", self.node("IsInf", cells), np.nan, cells)

    _truth = _clock = _instant = _number

    def _has_offset(self, value: Value) -> str:
        return self.node("Identity", [[True]])  # seconds since 1970 are those of UTC

    def _code(self, value: Value) -> str:
        # One more cell is added for the time being, since these operators drop an empty axis.
        cells = self.node("Concat", np.array(["-"], object), self.flat(value.detail.name), axis=0)
        trimmed = self.flat(self.node("StringSplit", cells, maxsplit=0, spare=1))
        lower = self.node("StringNormalizer", trimmed, case_change_action="LOWER", locale="C")
        exact, loose = spellings(value.detail)
        code = self._translate(lower, loose, 0.0)
        if exact:
            found = self._translate(trimmed, exact, -1.0)
            code = self.node("Where", self.node("Less", found, 0.0), code, found)
        return self.node("Unsqueeze", self.node("Slice", code, [1], [1 << 62]), [1])

    def _translate(self, text: str, codes: dict[str, float], default: float) -> str:
        keys, places = [*codes], range(len(codes))
        place = self.node(
            "LabelEncoder",
            text,
            domain=ML,
            keys_strings=keys,
            values_int64s=places,
            default_int64=len(codes),
        )
        return self.node("Gather", [*codes.values(), default], place)

    def _constant(self, value: Value) -> str:
        return self.node("Identity", value.detail[None])

    def _cases(self, value: Value, *arguments: Value) -> str:
        result = self.of(arguments[-1])
        for place in range(len(arguments) - 3, -1, -2):
            result = self.node("Where", *map(self.of, arguments[place : place + 2]), result)
        return result

    def _is_in(self, value: Value, code: Value) -> str:
        codes, missing = value.detail
        listed = np.isin(np.arange(max(codes, default=0) + 2), codes)
        found = self.node("Gather", listed[:, None], self.position(self.of(code), len(listed) - 1))
        return self.node("Or", found, self.node("IsNaN", self.of(code))) if missing else found

    def _look_up(self, value: Value, code: Value) -> str:
        return self.node(
            "Gather", value.detail, self.position(self.of(code), len(value.detail) - 1)
        )

    def _steps(self, value: Value, number: Value) -> str:
        edges, heights = value.detail
        passed = self.cast(self.node("GreaterOrEqual", self.of(number), edges), "INT32")
        return self.node("Gather", heights, self.node("ReduceSum", passed, [1]))

    def _stack(self, value: Value, *parts: Value) -> str:
        return self.node("Concat", *map(self.full if value.varies else self.of, parts), axis=1)

    def _part(self, value: Value, whole: Value) -> str:
        return self.node("Gather", self.of(whole), [value.detail], axis=1)

    def _sum(self, value: Value, whole: Value) -> str:
        return self.node("ReduceSum", self.of(whole), [1])

    def _max(self, value: Value, whole: Value) -> str:
        return self.node("ReduceMax", self.of(whole), [1])

    def _argmax(self, value: Value, whole: Value) -> str:
        return self.cast(self.node("ArgMax", self.of(whole), axis=1), "DOUBLE")

    def _dot(self, value: Value, whole: Value) -> str:
        return self.node("MatMul", self.of(whole), value.detail)

    def _trees(self, value: Value, *features: Value) -> str:
        return add_trees(self, value.detail, [*map(self.full, features)])

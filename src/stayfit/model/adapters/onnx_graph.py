"""What an ONNX graph says of itself: its inputs, what each output means, its classes and trees."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stayfit.model.forest import Forest

_CLASS_LISTS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")
_PASSING = ("Cast", "Identity", "Reshape", "Squeeze", "Flatten")  # keep the values of their input
_LOOKUPS = ("ArrayFeatureExtractor", "Gather")
_REGRESSORS = ("LinearRegressor", "TreeEnsembleRegressor", "SVMRegressor")
_TREES = ("TreeEnsembleRegressor", "TreeEnsembleClassifier")


@dataclass(frozen=True)
class Input:
    """An input of rows, or of rows by columns. A size that is None may be anything."""

    name: str
    dtype: np.dtype
    rank: int
    rows: int | None
    width: int | None


@dataclass(frozen=True, eq=False)
class OnnxGraph:
    """An ``onnx.ModelProto``."""

    proto: Any

    @cached_property
    def inputs(self) -> list[Input]:
        constants = {constant.name for constant in self.proto.graph.initializer}
        inputs = []
        for entry in (each for each in self.proto.graph.input if each.name not in constants):
            shape = [
                size.dim_value if size.dim_value > 0 else None
                for size in entry.type.tensor_type.shape.dim
            ]
            rows, *rest = shape or [None, None]
            width = rest[-1] if rest else 1
            inputs.append(Input(entry.name, _dtype(entry), 1 + len(rest), rows, width))
        return inputs

    @property
    def batch_size(self) -> int | None:
        return next((entry.rows for entry in self.inputs if entry.rows), None)

    def _outputs(self, kinds: str) -> list[str]:
        tensors = (each for each in self.proto.graph.output if each.type.HasField("tensor_type"))
        return [each.name for each in tensors if _dtype(each).kind in kinds]

    @property
    def numbers(self) -> list[str]:
        """The outputs of floats, those that are called probabilities first."""
        return sorted(self._outputs("f"), key=lambda name: "prob" not in name.lower())

    @property
    def by_class(self) -> str | None:
        """The output that maps each class to its probability."""
        outputs = self.proto.graph.output
        return next((each.name for each in outputs if each.type.HasField("sequence_type")), None)

    @cached_property
    def label(self) -> str | None:
        """The output that is the predicted class, and not a leaf's number or the like."""
        names = self._outputs("iubO")
        chosen = [name for name in names if self._classes_behind(name)]
        chosen += [name for name in names if name.lower().endswith(("label", "prediction"))]
        return next(iter(chosen if self.numbers or self.by_class else chosen + names), None)

    @cached_property
    def classes(self) -> list[Any]:
        """The labels, in the order of the probabilities."""
        names = filter(None, (self.by_class, self.label))
        return next(filter(None, map(self._classes_behind, names)), [])

    @property
    def is_regressor(self) -> bool:
        operators = {node.op_type for node in self.proto.graph.node}
        squashed = self.label or self.by_class or operators & {"Sigmoid", "Softmax"}
        return not squashed and (
            "variable" in self.numbers or not operators.isdisjoint(_REGRESSORS)
        )

    def _classes_behind(self, name: str) -> list[Any]:
        """The list from which a value is picked, if it is."""
        from onnx.numpy_helper import to_array

        graph = self.proto.graph
        makers = {output: node for node in graph.node for output in node.output}
        while (node := makers.get(name)) is not None and node.op_type in _PASSING:
            name = node.input[0]
        if node is None:
            return []
        if node.op_type in _LOOKUPS:
            lists = (to_array(each) for each in graph.initializer if each.name == node.input[0])
            return next((each.tolist() for each in lists if each.ndim == 1), [])
        settings = _settings(node)
        labels = next((settings[key] for key in _CLASS_LISTS if key in settings), [])
        return [label.decode() if isinstance(label, bytes) else label for label in labels]

    @property
    def _ensemble(self) -> Any:
        """The node that holds the trees, if there is just one."""
        nodes = [node for node in self.proto.graph.node if node.op_type in _TREES]
        return nodes[0] if len(nodes) == 1 else None

    def up_to_trees(self) -> bytes:
        """The model, with the features that its trees test as its only output."""
        proto = deepcopy(self.proto)
        del proto.graph.output[:]
        proto.graph.output.add().name = self._ensemble.input[0]
        return proto.SerializeToString()

    def forest(self) -> Forest | None:
        """The shape and leaves of trees for a value or two classes. ONNX keeps no covers."""
        if self._ensemble is None or len(self.classes) > 2:
            return None
        stored = {key: np.array(value) for key, value in _settings(self._ensemble).items()}
        leaf = "class" if "class_ids" in stored else "target"
        if f"{leaf}_weights" not in stored or "nodes_values" not in stored:
            return None
        trees, modes = stored["nodes_treeids"], stored["nodes_modes"]
        stride = stored["nodes_nodeids"].max() + 1
        keys = trees * stride + stored["nodes_nodeids"]
        order = np.argsort(keys)

        def position(tree: np.ndarray, node: np.ndarray) -> np.ndarray:
            return order[np.searchsorted(keys, tree * stride + node, sorter=order)]

        last = stored[f"{leaf}_ids"] == stored[f"{leaf}_ids"].max()
        leaves = position(stored[f"{leaf}_treeids"][last], stored[f"{leaf}_nodeids"][last])
        yes, no = (position(trees, stored[f"nodes_{side}nodeids"]) for side in ("true", "false"))
        inner = modes != b"LEAF"
        above = np.isin(modes, (b"BRANCH_GT", b"BRANCH_GTE"))
        equalities = np.flatnonzero(np.isin(modes, (b"BRANCH_EQ", b"BRANCH_NEQ")))
        roots = np.unique(trees, return_index=True)[1]
        return Forest(
            roots=roots,
            outputs=np.zeros(len(roots), int),
            left=np.where(inner, np.where(above, no, yes), -1),
            right=np.where(inner, np.where(above, yes, no), -1),
            feature=stored["nodes_featureids"],
            threshold=stored["nodes_values"],
            missing_left=stored.get("nodes_missing_value_tracks_true", np.zeros(len(keys)))
            != above,
            cover=np.ones(len(keys)),
            value=np.bincount(leaves, stored[f"{leaf}_weights"][last], len(keys))[:, None],
            offset=np.zeros(1),
            levels={int(node): stored["nodes_values"][[node]].astype(int) for node in equalities},
        )


def _dtype(entry: Any) -> np.dtype:
    from onnx.helper import tensor_dtype_to_np_dtype

    return tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)


def _settings(node: Any) -> dict[str, Any]:
    from onnx.helper import get_attribute_value

    return {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}

"""Any library's trees as one set of flat arrays, and LightGBM's text for them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from stayfit.model.traversal import Traversal, lay_out

NODE_ARRAYS = "left", "right", "feature", "threshold", "missing_left", "cover", "value"
_CATEGORICAL, _DEFAULT_LEFT = 1, 2  # Bits of LightGBM's decision_type.
_NONE_MISSING, _ZERO_MISSING, _NAN_MISSING = 0, 1, 2  # Its next two bits.
_SPLITS = (
    "split_feature",
    "threshold",
    "decision_type",
    "left_child",
    "right_child",
    "internal_count",
)


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees whose leaves add up to the model's raw output. Arrays have an entry per node.

    A row goes left if its value is at most `threshold`, or, at a node that has `levels`, if its
    value is one of them.
    """

    roots: np.ndarray  # Per tree: its first node.
    outputs: np.ndarray  # Per tree: the first output that it adds to.
    left: np.ndarray  # -1 at a leaf.
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    cover: np.ndarray  # The weight of the training rows that reached the node.
    value: np.ndarray  # Nodes × outputs of one tree.
    offset: np.ndarray  # Per output.
    levels: dict[int, np.ndarray]  # Per categorical node: the codes that go left.
    zero_missing: np.ndarray | None = None
    single_precision: bool = False  # Whether the library rounds its input to float32.

    @property
    def width(self) -> int:
        """How many outputs it has."""
        return len(self.offset)

    @property
    def ends(self) -> np.ndarray:
        """Per tree: one past its last node."""
        return np.append(self.roots, len(self.left))[1:]

    @property
    def leaves(self) -> int:
        return int(np.count_nonzero(self.left < 0))

    @cached_property
    def listed(self) -> tuple[np.ndarray, np.ndarray]:
        """``levels`` as two flat arrays: a node, and a code that goes left at it."""
        nodes = np.repeat(
            np.array([*self.levels], int), np.fromiter(map(len, self.levels.values()), int)
        )
        return nodes, np.concatenate([nodes[:0], *self.levels.values()]).astype(int)

    @property
    def finite_threshold(self) -> np.ndarray:
        """``threshold``, with a very large number for infinity."""
        return np.fmax(np.fmin(self.threshold, 1e300), -1e300)

    @cached_property
    def traversal(self) -> Traversal:
        return lay_out(self)

    def raw(self, features: np.ndarray) -> np.ndarray:
        """The raw output, rows by outputs, of trees that read a schema's features."""
        return self.traversal.run(features)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def add_forests(forests: Sequence[Forest], factors: Sequence[float]) -> Forest:
    """The forest whose output is a weighted sum of these forests' outputs."""
    sizes = [len(forest.left) for forest in forests]
    starts = np.cumsum([0, *sizes[:-1]]).tolist()
    nodes: dict[str, Any] = {
        name: np.concatenate([getattr(f, name) for f in forests]) for name in NODE_ARRAYS
    }
    for side in ("left", "right"):
        nodes[side] = np.where(nodes[side] < 0, -1, nodes[side] + np.repeat(starts, sizes))
    nodes["value"] = nodes["value"] * np.repeat(factors, sizes)[:, None]
    placed = list(zip(forests, starts, strict=True))
    return Forest(
        roots=np.concatenate([forest.roots + start for forest, start in placed]),
        outputs=np.concatenate([forest.outputs for forest in forests]),
        offset=np.asarray(factors) @ np.array([forest.offset for forest in forests]),
        levels={start + n: codes for f, start in placed for n, codes in f.levels.items()},
        **nodes,
    )


def read_lightgbm(text: str) -> Forest | None:
    """Parse LightGBM's model text. None if the leaves are linear, and so not constants."""
    head, *blocks = text[: text.index("end of trees")].split("\nTree=")
    trees = [_fields(block) for block in blocks]
    if any(tree.get("is_linear") == "1" for tree in trees):
        return None
    n_outputs = int(_fields(head)["num_tree_per_iteration"])
    leaves = _numbers(trees, "num_leaves", int)
    values = _numbers(trees, "leaf_value", float)
    # These counts size the arrays, so they must be borne out by what the text holds.
    if (leaves < 1).any() or sum(leaves.tolist()) != len(values) or len(leaves) != len(trees):
        raise ValueError("a tree does not have the leaves that it counts")
    if not 0 < n_outputs <= max(len(trees), 1):
        raise ValueError("the trees are fewer than their outputs")
    # A tree's nodes are its inner nodes and then its leaves.
    sizes = 2 * leaves - 1
    roots = np.cumsum(sizes) - sizes
    first, first_leaf = np.repeat(roots, sizes), np.repeat(roots + leaves - 1, sizes)
    inner = np.arange(sizes.sum()) < first_leaf

    def per_node(key: str, kind: type = int) -> np.ndarray:
        values = np.zeros(len(inner), kind)
        values[inner] = _numbers(trees, key, kind)
        return values

    def children(key: str) -> np.ndarray:
        child = per_node(key)
        return np.where(inner, np.where(child < 0, first_leaf + ~child, first + child), -1)

    cover, value = per_node("internal_count"), np.zeros((len(inner), 1))
    cover[~inner] = _numbers(trees, "leaf_count", int)
    value[~inner, 0] = values
    if "\naverage_output" in head:
        value /= len(trees) // n_outputs
    decision, threshold = per_node("decision_type"), per_node("threshold", float)
    categorical, missing = (decision & _CATEGORICAL) > 0, decision >> 2 & 3
    # A node that met no missing value in training reads one as zero.
    missing_left = np.where(missing == _NONE_MISSING, threshold >= 0, decision & _DEFAULT_LEFT > 0)
    return Forest(
        roots=roots,
        outputs=np.arange(len(trees)) % n_outputs,
        left=children("left_child"),
        right=children("right_child"),
        feature=per_node("split_feature"),
        threshold=threshold,
        missing_left=missing_left & ~categorical,
        cover=cover.astype(float),
        value=value,
        offset=np.zeros(n_outputs),
        levels=_levels(trees, np.flatnonzero(categorical)),
        zero_missing=(missing == _ZERO_MISSING) & ~categorical,
    )


def write_lightgbm(
    forest: Forest, width: int, *, names: Sequence[str] = (), objective: str | None = None
) -> str:
    """The text of trees with one number a leaf. Without an ``objective`` it gives the raw output.

    A missing value must go right at a categorical node, as it does in LightGBM.
    """
    head = {
        "version": "v4",
        "num_class": forest.width,
        "num_tree_per_iteration": forest.width,
        "label_index": 0,
        "max_feature_idx": width - 1,
        **({"objective": objective} if objective else {}),
        "feature_names": names or [f"Column_{j}" for j in range(width)],
        "feature_infos": ["none"] * width,
    }
    # LightGBM's trees take the outputs in turn, so an output that has fewer gets empty ones.
    own = [np.flatnonzero(forest.outputs == output) for output in range(forest.width)]
    blocks, ends = ["tree\n" + _lines(head)], forest.ends
    for turn, output in product(range(max(1, *map(len, own))), range(forest.width)):
        offset = 0.0 if turn else forest.offset[output]
        tree: dict[str, Any] = {
            "num_leaves": 1,
            "num_cat": 0,
            "leaf_value": offset,
            "leaf_count": 0,
        }
        tree |= dict.fromkeys(_SPLITS, ())
        if turn < len(own[output]):
            nodes = np.arange(forest.roots[own[output][turn]], ends[own[output][turn]])
            tree = _tree(forest, nodes, offset)
        blocks.append(_lines({"Tree": len(blocks) - 1} | tree))
    return "\n\n".join([*blocks, "end of trees\n"])


def _tree(forest: Forest, nodes: np.ndarray, offset: float) -> dict[str, Any]:
    is_inner = forest.left[nodes] >= 0
    inner, leaves = nodes[is_inner], nodes[~is_inner]
    # Inner nodes are numbered up from 0, and leaves down from -1.
    numbers = np.where(is_inner, np.cumsum(is_inner) - 1, -np.cumsum(~is_inner))
    categorical = np.array([node in forest.levels for node in inner], bool)
    bitsets = [_bitset(forest.levels[node]) for node in inner[categorical]]
    numeric = _NAN_MISSING << 2 | _DEFAULT_LEFT * forest.missing_left[inner]
    return {
        "num_leaves": len(leaves),
        "num_cat": len(bitsets),
        "split_feature": forest.feature[inner],
        "threshold": np.where(categorical, np.cumsum(categorical) - 1, forest.threshold[inner]),
        "decision_type": np.where(categorical, _CATEGORICAL, numeric),
        "left_child": numbers[forest.left[inner] - nodes[0]],
        "right_child": numbers[forest.right[inner] - nodes[0]],
        "leaf_value": forest.value[leaves, 0] + offset,
        "leaf_count": np.ceil(forest.cover[leaves]).astype(int),
        "internal_count": np.ceil(forest.cover[inner]).astype(int),
        "cat_boundaries": np.cumsum([0, *map(len, bitsets)]),
        "cat_threshold": [word for bitset in bitsets for word in bitset],
    }


def _lines(fields: dict[str, Any]) -> str:
    return "\n".join(f"{k}={' '.join(map(str, np.ravel(v).tolist()))}" for k, v in fields.items())


def _bitset(codes: np.ndarray) -> np.ndarray:
    bits = np.zeros(32 * (codes.max(initial=0) // 32 + 1), bool)
    bits[codes] = True
    return np.packbits(bits, bitorder="little").view("<u4")


def codes_in(bitset: np.ndarray) -> np.ndarray:
    """The positions of the set bits in an array of 32-bit words."""
    return np.unpackbits(bitset.astype("<u4").view(np.uint8), bitorder="little").nonzero()[0]


def _fields(block: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in block.split("\n"))


def _numbers(trees: Sequence[dict[str, str]], key: str, kind: type) -> np.ndarray:
    return np.fromstring(" ".join(tree[key] for tree in trees).strip(), dtype=kind, sep=" ")


def _levels(trees: Sequence[dict[str, str]], nodes: np.ndarray) -> dict[int, np.ndarray]:
    """LightGBM lists a tree's bitsets in the order of its categorical nodes."""
    if not len(nodes):
        return {}
    trees = [tree for tree in trees if tree["num_cat"] != "0"]
    words = np.diff(_numbers(trees, "cat_boundaries", int))
    ends = 32 * np.cumsum(words[words > 0])  # The step from one tree to the next is negative.
    starts = np.append(0, ends[:-1])
    bits = codes_in(_numbers(trees, "cat_threshold", int))
    cuts = np.searchsorted(bits, np.append(0, ends))
    codes = bits - np.repeat(starts, np.diff(cuts))
    return {int(node): codes[a:b] for node, a, b in zip(nodes, cuts[:-1], cuts[1:], strict=True)}

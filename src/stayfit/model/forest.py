"""Any library's trees as one set of flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from stayfit.model.traversal import Traversal, lay_out

NODE_ARRAYS = "left", "right", "feature", "threshold", "missing_left", "cover", "value"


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

"""Joining trees that were read one at a time into a forest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stayfit.model.forest import Forest


def join_trees(
    trees: Sequence[dict[str, Any]], outputs: Any, width: int, *, single_precision: bool
) -> Forest:
    """Each tree holds the per-node fields of a ``Forest``, with its own nodes counted from 0.

    ``outputs`` has the first of ``width`` outputs that each tree adds to.
    """
    sizes = np.array([len(tree["left"]) for tree in trees])
    roots = np.cumsum(sizes) - sizes
    arrays = {k: np.concatenate([tree[k] for tree in trees]) for k in trees[0] if k != "levels"}
    for side in ("left", "right"):
        arrays[side] = np.where(arrays[side] < 0, -1, arrays[side] + np.repeat(roots, sizes))
    levels = {
        int(root + node): codes
        for root, tree in zip(roots, trees, strict=True)
        for node, codes in tree["levels"].items()
    }
    return Forest(
        roots=roots,
        outputs=np.asarray(outputs),
        offset=np.zeros(width),
        levels=levels,
        single_precision=single_precision,
        **arrays,
    )

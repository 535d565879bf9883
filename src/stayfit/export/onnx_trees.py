"""A forest as ONNX's ``TreeEnsemble``, whose thresholds are doubles.

Its own test of a set of levels is not used, since runtimes may copy the subtree below for each
level in the set. Each set is looked up first instead, as one more feature: 0 if listed, 1 if not.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from stayfit.model.forest import Forest

if TYPE_CHECKING:
    from stayfit.export.onnx import GraphBuilder

ML = "ai.onnx.ml"
ENSEMBLE_SETS = 256  # sets in one ensemble, which bounds the width of its input
_AT_MOST = 0  # the mode of a node


def add_trees(graph: GraphBuilder, forest: Forest, features: Sequence[str]) -> str:
    """The forest's raw output."""
    offset = forest.offset.copy()
    lone = forest.left[forest.roots] < 0
    np.add.at(offset, forest.outputs[lone], forest.value[forest.roots[lone], 0])
    total = graph.for_each_row(offset[None])
    for trees in _groups(forest, np.flatnonzero(~lone)):
        total = graph.node("Add", total, _ensemble(graph, forest, trees, features))
    return total


def _groups(forest: Forest, trees: np.ndarray) -> Iterator[np.ndarray]:
    """The trees in runs with about ``ENSEMBLE_SETS`` sets of levels."""
    sets_before = np.searchsorted(sorted(forest.levels), forest.roots[trees])
    starts = np.flatnonzero(np.diff(sets_before // ENSEMBLE_SETS)) + 1
    return filter(len, np.split(trees, starts))


def _ensemble(
    graph: GraphBuilder, forest: Forest, trees: np.ndarray, features: Sequence[str]
) -> str:
    starts, ends = forest.roots[trees], forest.ends[trees]
    nodes = np.concatenate([np.arange(*span) for span in zip(starts, ends, strict=True)])
    inner, leaves = nodes[forest.left[nodes] >= 0], nodes[forest.left[nodes] < 0]
    place = np.zeros(len(forest.left), int)
    place[inner], place[leaves] = np.arange(len(inner)), np.arange(len(leaves))
    column, threshold = forest.feature[inner], forest.finite_threshold[inner]
    has_set = np.array([node in forest.levels for node in inner.tolist()])
    inputs, width = [*features], len(features)
    for feature in np.unique(column[has_set]):
        own = np.flatnonzero(has_set & (forest.feature[inner] == feature))
        flags, count, position = _flags(graph, forest, inner[own], features[feature])
        column[own], threshold[own] = width + position, 0.5
        inputs.append(flags)
        width += count
    left, right = forest.left[inner], forest.right[inner]
    outputs = np.repeat(forest.outputs[trees], ends - starts)  # of each node's tree
    return graph.node(
        "TreeEnsemble",
        graph.node("Concat", *inputs, axis=1),
        domain=ML,
        n_targets=forest.width,
        tree_roots=place[starts].tolist(),
        nodes_modes=graph.tensor(np.full(len(inner), _AT_MOST), np.uint8),
        nodes_featureids=column.tolist(),
        nodes_splits=graph.tensor(threshold),
        nodes_missing_value_tracks_true=forest.missing_left[inner].astype(int).tolist(),
        nodes_truenodeids=place[left].tolist(),
        nodes_trueleafs=(forest.left[left] < 0).astype(int).tolist(),
        nodes_falsenodeids=place[right].tolist(),
        nodes_falseleafs=(forest.left[right] < 0).astype(int).tolist(),
        leaf_targetids=outputs[forest.left[nodes] < 0].tolist(),
        leaf_weights=graph.tensor(forest.value[leaves, 0], float),
    )


def _flags(
    graph: GraphBuilder, forest: Forest, nodes: np.ndarray, code: str
) -> tuple[str, int, np.ndarray]:
    """One feature's flags, how many there are, and which is each node's. Equal sets share one."""
    numbered: dict[frozenset[int], int] = {}
    own = (frozenset(forest.levels[node].tolist()) for node in nodes.tolist())
    places = [numbered.setdefault(codes, len(numbered)) for codes in own]
    sets = [np.array([*codes], int) for codes in numbered]
    table = np.ones((max(codes.max(initial=0) for codes in sets) + 2, len(sets)), np.uint8)
    for position, codes in enumerate(sets):
        table[codes, position] = 0
    flags = graph.node("Gather", table, graph.position(code, len(table) - 1))
    return graph.cast(flags, "DOUBLE"), table.shape[1], np.array(places)

"""Forests made from other forests: on other features, on other level codes, or for one domain."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from stayfit.model.forest import NODE_ARRAYS, Forest


def recoded(forest: Forest, positions: np.ndarray, codes: Mapping[int, np.ndarray]) -> Forest:
    """The same trees for another schema.

    ``positions`` has each old feature's new position. ``codes`` has, by old feature, the old code
    of each new level, with -1 for one that the old schema read as a blank.
    """
    levels = dict(forest.levels)
    for node, listed in forest.levels.items():
        if (old_codes := codes.get(int(forest.feature[node]))) is not None:
            is_listed = np.zeros(max(old_codes.max(), listed.max(initial=0)) + 2, bool)
            is_listed[listed] = True
            levels[node] = np.flatnonzero(is_listed[old_codes])
    feature = np.where(forest.left >= 0, positions[forest.feature], 0)
    return replace(forest, feature=feature, levels=levels)


def with_blanks_as_missing(forest: Forest, blank_codes: Mapping[int, int]) -> Forest:
    """Trees that learnt a blank as the last level of some features, made to read it as missing.

    A missing value goes right at a categorical node. So a node that lists the blank lists the
    other levels instead, and its sides change places.
    """
    left = forest.left.copy()
    right = forest.right.copy()
    levels = dict(forest.levels)
    for node, listed in forest.levels.items():
        blank = blank_codes.get(int(forest.feature[node]))
        if blank is not None and blank in listed:
            levels[node] = np.setdiff1d(np.arange(blank), listed)
            left[node], right[node] = right[node], left[node]
    return replace(forest, left=left, right=right, levels=levels)


def within_levels(
    forest: Forest, feature: int, codes: np.ndarray, share: float, *, listed: bool
) -> Forest:
    """Trees that first split on a feature, and add nothing for rows on the other side.

    Their own rows hold one of the ``codes`` if ``listed``, and anything else if not. ``share`` is
    how many of all the rows those are, which SHAP values depend on.
    """
    value = forest.value.copy()
    for output, offset in enumerate(forest.offset):  # the offset must be fenced in as well
        tree = int(np.argmax(forest.outputs == output))
        value[forest.roots[tree] : forest.ends[tree]] += offset
    # Each tree gains a new root and an empty leaf, just before its old root.
    added = 2 * np.arange(1, len(forest.roots) + 1)
    moved = np.repeat(added, forest.ends - forest.roots)
    roots = forest.roots + added - 2
    places = np.repeat(forest.roots, 2)

    def widened(nodes: np.ndarray, fill: float = 0) -> np.ndarray:
        return np.insert(nodes, places, fill, axis=0)

    left, right = (
        widened(np.where(side >= 0, side + moved, -1), -1) for side in (forest.left, forest.right)
    )
    left[roots], right[roots] = (roots + 2, roots + 1) if listed else (roots + 1, roots + 2)
    features, cover = widened(forest.feature), widened(forest.cover)
    features[roots] = feature
    cover[roots] = cover[roots + 2] / share
    cover[roots + 1] = cover[roots] - cover[roots + 2]
    levels = {node + int(moved[node]): each for node, each in forest.levels.items()}
    return Forest(
        roots=roots,
        outputs=forest.outputs,
        left=left,
        right=right,
        feature=features,
        threshold=widened(forest.threshold),
        missing_left=widened(forest.missing_left),
        cover=cover,
        value=widened(value),
        offset=np.zeros(forest.width),
        levels=levels | dict.fromkeys(roots.tolist(), codes),
    )


def first_trees(forest: Forest, count: int) -> Forest:
    """The forest without its later trees."""
    if count >= len(forest.roots):
        return forest
    end = int(forest.roots[count])
    return Forest(
        roots=forest.roots[:count],
        outputs=forest.outputs[:count],
        offset=forest.offset,
        levels={node: codes for node, codes in forest.levels.items() if node < end},
        **{name: getattr(forest, name)[:end] for name in NODE_ARRAYS},
    )

"""Random forests with every kind of split, and the plainest way to run them."""

import numpy as np

from stayfit.model.forest import Forest

NUMBERS, LEVEL_COUNTS = 3, (3, 40, 300)  # the features: numbers, and then codes


def random_rows(count, seed=0):
    """Values on a grid, so that many lie exactly on a threshold."""
    rng = np.random.default_rng(seed)
    numbers = rng.integers(-500, 500, (count, NUMBERS)) / 7
    codes = [rng.integers(0, levels + 1, count) for levels in LEVEL_COUNTS]
    rows = np.column_stack([numbers, *codes])
    return np.where(rng.random(rows.shape) < 0.1, np.nan, rows)


def random_forest(leaves, outputs=1, seed=0, chain=False):
    """A tree of each count of ``leaves``, for outputs in no order. A ``chain`` only deepens."""
    rng = np.random.default_rng(seed)
    roots, left, right = [], [], []
    for count in leaves:
        roots.append(len(left))
        tips = [len(left)]
        left.append(-1), right.append(-1)
        for _ in range(count - 1):
            node = tips.pop(-1 if chain else rng.integers(len(tips)))
            left[node], right[node] = len(left) + rng.permutation(2)
            tips += [len(left), len(left) + 1]
            left += [-1, -1]
            right += [-1, -1]
    left, nodes = np.array(left, int), len(left)
    feature = np.where(left >= 0, rng.integers(0, NUMBERS + len(LEVEL_COUNTS), nodes), 0)
    levels = {
        int(node): np.flatnonzero(rng.random(LEVEL_COUNTS[feature[node] - NUMBERS]) < rng.random())
        for node in np.flatnonzero(feature >= NUMBERS)
    }
    threshold = rng.integers(-500, 500, nodes) / 7
    return Forest(
        roots=np.array(roots, int),
        outputs=rng.integers(0, outputs, len(roots)),
        left=left,
        right=np.array(right, int),
        feature=feature,
        threshold=np.where(rng.random(nodes) < 0.02, np.inf, threshold),
        missing_left=(rng.random(nodes) < 0.5) & (feature < NUMBERS),
        cover=np.ones(nodes),
        value=np.where(left < 0, rng.normal(size=nodes) / 5, 0)[:, None],
        offset=rng.normal(size=outputs),
        levels=levels,
    )


def by_recursion(forest, rows):
    raw = np.tile(forest.offset, (len(rows), 1))

    def descend(node, reached, output):
        if forest.left[node] < 0:
            raw[reached, output] += forest.value[node, 0]
            return
        cells = rows[reached, forest.feature[node]]
        if node in forest.levels:
            left = np.isin(cells, forest.levels[node])
        else:
            at_most = cells <= forest.threshold[node]
            left = np.where(np.isnan(cells), forest.missing_left[node], at_most)
        descend(forest.left[node], reached[left], output)
        descend(forest.right[node], reached[~left], output)

    for root, output in zip(forest.roots, forest.outputs, strict=True):
        descend(root, np.arange(len(rows)), output)
    return raw

"""Another library's trees, rewritten to read the new model's features.

Such a model may scale, fill, one-hot or code its columns in any way. Some rows show what each of
its features is for each value of ours, and so where each split lies in our terms. The result is
used only if it then gives the model's own scores.
"""

from dataclasses import replace

import numpy as np

from stayfit.errors import InputError
from stayfit.explanation.explained import Explained
from stayfit.explanation.features import prepare
from stayfit.explanation.foreign_trees import read_foreign_trees
from stayfit.learning.boosting import link_of
from stayfit.learning.labelled import Labelled
from stayfit.model.forest import Forest
from stayfit.model.predictors.trees import LinkFunction, to_raw
from stayfit.model.scorers import ForeignScorer, Scorer
from stayfit.table.schema import MAX_LEVELS, Schema

MAX_CELLS = 20_000_000  # of a pipeline's features, which are held dense however sparse they are
ERROR, FAITHFUL = 1e-3, 0.9  # of the spread, on this share of rows: rare levels are pooled here
FAR = 1e300


def rewrite_trees(baseline: Scorer, rows: Labelled, schema: Schema, leaves: int) -> Forest | None:
    """The baseline's trees, if they are few enough, fit the schema and keep its constraints."""
    table, reserved = rows.table, rows.roles.reserved
    kept = baseline.monotone(table, reserved, rows.outcome)
    turn = -1 if rows.outcome.task == "binary" and not rows.outcome.positive else 1
    if not isinstance(baseline, ForeignScorer) or any(
        s and kept.get(n) != turn * s for n, s in rows.monotone.items()
    ):
        return None
    names = baseline.columns(table, reserved)
    try:
        rows = _affordable(Explained(baseline, table, names), rows, schema)
        trees = read_foreign_trees(Explained(baseline, rows.table, names))
        if trees is None or trees.forest.leaves > leaves:
            return None
        theirs = trees.encode(rows.table)
    except InputError:  # it can still be called, and so distilled
        return None
    known = {name: position for position, name in enumerate(schema.features)}
    positions = np.array([known.get(names[owner], -1) for owner in trees.owners])
    ours = schema.encode(rows.table)
    forest = _in_our_terms(trees.forest, theirs, ours, positions, schema.categorical)
    if forest is None:
        return None
    scores = rows.predictions(baseline).scores
    return _matched(forest, ours, scores, link_of(rows.outcome))


def _affordable(explained: Explained, rows: Labelled, schema: Schema) -> Labelled:
    """Fewer rows, but still one of every level, where a pipeline makes very many features."""
    width = prepare(explained, rows.table.take(slice(1))).shape[1] if explained.stages.steps else 0
    step = len(rows) * width // MAX_CELLS + 1
    if step == 1:
        return rows
    codes = schema.encode(rows.table)[:, schema.categorical]
    firsts = [np.unique(column, return_index=True)[1] for column in codes.T]
    return rows.take(np.unique(np.concatenate([np.arange(0, len(rows), step), *firsts])))


def _in_our_terms(
    forest: Forest, theirs: np.ndarray, ours: np.ndarray, positions: np.ndarray, text: np.ndarray
) -> Forest | None:
    """``positions`` has, for each of their features, the one of ours that it is made of."""
    inner = forest.left >= 0
    whole = len(inner) == 2 * inner.sum() + len(forest.roots)  # XGBoost keeps pruned nodes
    if not whole or forest.value.shape[1] > 1 or (positions[forest.feature[inner]] < 0).any():
        return None
    if forest.zero_missing is not None and forest.zero_missing.any():  # no threshold says that
        return None
    left, right, missing_left = forest.left.copy(), forest.right.copy(), forest.missing_left.copy()
    threshold, levels = forest.threshold.astype(float), {}
    for feature in np.unique(forest.feature[inner]):
        nodes = np.flatnonzero(inner & (forest.feature == feature))
        position = positions[feature]
        values, first = np.unique(ours[:, position], return_index=True)  # a NaN comes last
        seen = theirs[first, feature].astype("f4" if forest.single_precision else "f8")
        blank = seen[-1:] if np.isnan(values[-1]) else np.array([np.nan])
        values, seen = values[~np.isnan(values)], seen[~np.isnan(values)]
        if not len(values):
            return None
        missing_left[nodes] = [_goes_left(forest, node, blank)[0] for node in nodes.tolist()]
        if not text[position] and nodes[0] not in forest.levels and (np.diff(seen) >= 0).all():
            threshold[nodes] = _our_thresholds(threshold[nodes], seen.astype(float), values)
        elif np.isin(values, np.arange(MAX_LEVELS + 1)).all():
            for node in nodes.tolist():  # the side that a missing value takes must be the right
                levels[node] = values[_goes_left(forest, node, seen) != missing_left[node]]
            turned = nodes[missing_left[nodes]]
            left[turned], right[turned] = right[turned], left[turned]
        else:
            return None
    return replace(
        forest,
        left=left,
        right=right,
        feature=np.where(inner, positions[forest.feature * inner], 0),
        threshold=threshold,
        cover=forest.cover.astype(float),
        zero_missing=None,
        single_precision=False,
        missing_left=missing_left,
        levels={node: codes.astype(int) for node, codes in levels.items()},
    )


def _our_thresholds(thresholds: np.ndarray, seen: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Thresholds on a feature that is ``seen`` at each of our ``values``, and rises with them.

    A split beyond these rows can be placed only if the feature is a straight line in the values.
    """
    between = np.interp(thresholds, seen, values, -FAR, FAR)
    if span := np.ptp(seen):
        slope = np.ptp(values) / span
        if np.abs(values[0] + slope * (seen - seen[0]) - values).max() <= ERROR * np.ptp(values):
            beyond = thresholds - np.clip(thresholds, seen[0], seen[-1])
            between = np.clip(np.interp(thresholds, seen, values) + slope * beyond, -FAR, FAR)
    # Rounding must not take a threshold up to the first value that goes right.
    above = np.append(values, np.inf)[np.searchsorted(seen, thresholds, "right")]
    return np.minimum(between, np.nextafter(above, -np.inf))


def _goes_left(forest: Forest, node: int, values: np.ndarray) -> np.ndarray:
    codes = forest.levels.get(node)
    known = values <= forest.threshold[node] if codes is None else np.isin(values, codes)
    return np.where(np.isnan(values), forest.missing_left[node], known)


def _matched(
    forest: Forest, features: np.ndarray, scores: np.ndarray, link: LinkFunction
) -> Forest | None:
    """The trees with the sign and intercept at which they give the baseline's scores."""
    raw = forest.raw(features)
    if raw.size != scores.size:
        return None
    wanted = np.log(scores + 1e-300) if link == "softmax" else to_raw(scores, link)
    for sign in (1, -1):
        gaps = wanted.reshape(raw.shape) - sign * raw
        if link == "softmax":  # adding the same to every class changes nothing
            gaps -= gaps.mean(axis=1, keepdims=True)
        offset = np.median(gaps, axis=0)
        if np.mean(np.abs(gaps - offset).max(axis=1) <= ERROR * raw.std()) >= FAITHFUL:
            return replace(forest, value=sign * forest.value, offset=sign * forest.offset + offset)
    return None

"""Monotone constraints: as libraries spell them, through a pipeline's steps, and in bare trees."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from stayfit.model.adapters.stages import as_table, dense
from stayfit.model.forest import Forest
from stayfit.table.table import Table

# Splits on a feature, all in order, from which that is put down to a constraint. A feature with
# fewer is often in order by chance.
MIN_SPLITS = 15
SWEPT_ROWS, SWEPT_VALUES = 8, 24  # rows on which a column is raised, and the steps that it takes


def read_signs(stated: Any, names: Sequence[str] = ()) -> dict[int, int]:
    """Constraints by position, from a list, a dict, or text such as "(1,0,-1)" or "age:1,2:-1"."""
    if isinstance(stated, str):
        pairs = re.findall(r"\s*([^,:]+):\s*(-?\d)", stated)
        stated = dict(pairs) if pairs else re.findall(r"-?\d", stated)
    if stated is None:
        return {}
    pairs = stated.items() if isinstance(stated, Mapping) else enumerate(stated)
    positions = {name: position for position, name in enumerate(names)}
    signs = {int(positions.get(key, key)): int(sign) for key, sign in pairs}
    return {position: sign for position, sign in signs.items() if sign}


def signs_in_trees(forest: Forest | None) -> dict[int, int]:
    """The constraints that trees of one output were evidently grown under.

    A constraint keeps every leaf on one side of a split at or below every leaf on the other. Free
    trees soon break that, even where the truth is monotone, since their later splits fit noise.
    """
    if forest is None or len(forest.offset) > 1:
        return {}
    inner = np.flatnonzero(forest.left >= 0)
    left, right, feature = forest.left[inner], forest.right[inner], forest.feature[inner]
    low, high = _leaf_range(forest, np.minimum), _leaf_range(forest, np.maximum)
    ordered = ~np.isin(inner, [*forest.levels])
    rises, falls = ordered & (high[left] <= low[right]), ordered & (low[left] >= high[right])
    signs = {}
    for sign, kept in ((1, rises), (-1, falls)):
        telling = np.bincount(feature[kept & (rises != falls)])
        for position in np.setdiff1d(np.flatnonzero(telling >= MIN_SPLITS), feature[~kept]):
            signs[int(position)] = sign
    return signs


def _leaf_range(forest: Forest, pick: np.ufunc) -> np.ndarray:
    """For each node, the lowest or the highest leaf below it."""
    inner = forest.left >= 0
    found = np.where(inner, np.nan, forest.value[:, 0])
    waiting = np.flatnonzero(inner)
    while len(waiting):
        found[waiting] = pick(found[forest.left[waiting]], found[forest.right[waiting]])
        if (unknown := np.isnan(found[waiting])).all():
            break
        waiting = waiting[unknown]
    return found


def signs_of_columns(
    signs: Mapping[int, int],
    prepare: Callable[[Table], Any],
    table: Table,
    columns: Sequence[str],
) -> dict[str, int]:
    """The constraints on columns that follow from those on the features that are made of them.

    Each column of numbers is raised on a few rows. It is constrained if every feature that then
    moves is, and all push the output the same way.
    """
    found = {}
    rows = np.linspace(0, len(table) - 1, SWEPT_ROWS).astype(int)
    for name in columns if signs else ():
        if len(values := _rising(table.column(name))) < 2:
            continue
        row, step = np.divmod(np.arange(len(rows) * len(values)), len(values))
        features = _comparable(prepare(table.take(rows[row]).with_columns([values[step]])))
        moves = np.diff(features.reshape(len(rows), len(values), -1), axis=1)
        moved = np.abs(moves) > 1e-12 * np.abs(np.nan_to_num(features)).max(axis=0)
        pushes = np.sign(moves) * [signs.get(j, 0) for j in range(features.shape[1])]
        if len(directions := np.unique(pushes[moved])) == 1 and directions[0]:
            found[name] = int(directions[0])
    return found


def _rising(cells: pl.Series) -> pl.Series:
    """Some of a column's numbers, from its least to its greatest. None, if it holds other cells."""
    if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
        return cells.clear()
    values = cells.filter(cells.cast(pl.Float64).is_finite()).unique().sort()
    return values[np.linspace(0, len(values) - 1, min(len(values), SWEPT_VALUES)).astype(int)]


def _comparable(prepared: Any) -> np.ndarray:
    """Features as numbers, with text as its rank."""
    try:
        return dense(prepared)
    except TypeError, ValueError:
        frame = as_table(prepared).frame
        ranked = (s if s.dtype.is_numeric() else s.cast(pl.String).rank("dense") for s in frame)
        return np.column_stack([cells.cast(pl.Float64).to_numpy() for cells in ranked])

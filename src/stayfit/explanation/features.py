"""What the last step of a foreign model is given, and which columns that is made of."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stayfit.explanation.explained import Explained
from stayfit.model.adapters.stages import dense
from stayfit.table.table import Table

type Encode = Callable[[Table], np.ndarray]

_TRIED_ROWS = 64  # besides those at which a feature is largest and smallest
# The unit of the raw output, by link.
SCALES = {"identity": "prediction", "log": "log of the prediction", "logit": "log-odds"}


def prepare(explained: Explained, table: Table) -> Any:
    """What the last step of the model is given for some rows."""
    with explained.scorer.blamed(table.name):
        return explained.stages.prepare(explained.native(table))


def prepared_matrix(explained: Explained, table: Table) -> np.ndarray:
    """The same as an array of floats."""
    prepared = prepare(explained, table)
    with explained.scorer.blamed(table.name):
        return dense(prepared)


def sources(explained: Explained, encode: Encode) -> np.ndarray:
    """Which columns each feature is made of (features × columns). None of them, if unknown."""
    if not explained.stages.steps:
        return np.eye(len(explained.names), dtype=bool)
    view = explained.numeric
    moves = _dependence(lambda rows: encode(view.rows(rows)), view.matrix, encode(explained.table))
    features = explained.stages.feature_names(explained.names)
    # A feature that is constant on these rows, such as a level that they lack, goes by its name.
    for feature in np.flatnonzero(~moves.any(axis=1)) if len(features) == len(moves) else ():
        if (column := _named_after(features[feature], explained.names)) is not None:
            moves[feature, column] = True
    return moves


def raw_scale(explained: Explained) -> tuple[str, float]:
    """The unit in which a foreign model's raw output is explained, and the factor that gives it."""
    assert explained.adapter is not None
    learner = explained.adapter.learner
    if learner.log_odds is not None:
        return "log-odds", learner.log_odds
    return "decision value" if len(learner.classes) == 2 else "raw score", learner.turn


def _dependence(
    transform: Callable[[np.ndarray], np.ndarray], matrix: np.ndarray, features: np.ndarray
) -> np.ndarray:
    """Which features move with which columns (features × columns), found by trying.

    Each feature's highest and lowest rows swap one column at a time, so that even the indicator
    of a level that occurs once is seen to move.
    """
    filled = np.nan_to_num(features, nan=-np.inf)
    pairs = np.unique(np.column_stack([filled.argmax(axis=0), filled.argmin(axis=0)]), axis=0)
    others = np.random.default_rng(0).integers(len(matrix), size=(_TRIED_ROWS, 2))
    rows, donors = np.vstack([pairs, pairs[:, ::-1], others]).T
    before = transform(matrix[rows])
    moves = np.zeros((features.shape[1], matrix.shape[1]), bool)
    for column in range(matrix.shape[1]):
        swapped = matrix[rows]
        swapped[:, column] = matrix[donors, column]
        same = np.isclose(transform(swapped), before, rtol=1e-9, atol=0, equal_nan=True)
        moves[:, column] = ~same.all(axis=0)
    return moves


def _named_after(feature: str, columns: Sequence[str]) -> int | None:
    """The column whose name starts a feature's, such as `city` for `encoder__city_Oslo`."""
    parts = feature.replace("missingindicator_", "").split("__")
    tails = ["__".join(parts[start:]) + "_" for start in range(len(parts))]
    matches = [j for j, name in enumerate(columns) if any(t.startswith(f"{name}_") for t in tails)]
    return max(matches, key=lambda j: len(columns[j]), default=None)

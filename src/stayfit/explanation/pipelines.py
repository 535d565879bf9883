"""scikit-learn pipelines: the last step, its features, and the column behind each feature."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_PROBE_ROWS = 64  # besides those at which a feature is largest and smallest


@dataclass(frozen=True)
class Stages:
    """An estimator as the steps that prepare its features, and the learner that reads them."""

    steps: tuple[Any, ...]
    learner: Any

    def prepare(self, table: Any) -> Any:
        for step in self.steps:
            table = step.transform(table)
        return table

    def feature_names(self, names: Sequence[str]) -> list[str]:
        """The features' names, or nothing where a step does not give them."""
        try:
            for step in self.steps:
                names = step.get_feature_names_out(names)
        except (AttributeError, ValueError):
            return []
        return [str(name) for name in names]


def unwrap(estimator: Any) -> Stages:
    """Look through pipelines, finished searches and frozen estimators."""
    steps: list[Any] = []
    while True:
        if type(estimator).__name__ == "FrozenEstimator":
            estimator = estimator.estimator
        elif hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        elif hasattr(estimator, "named_steps"):
            *before, estimator = (step for _, step in estimator.steps)
            steps += [step for step in before if hasattr(step, "transform")]
        else:
            return Stages(tuple(steps), estimator)


def dense(matrix: Any) -> np.ndarray:
    """A frame, sparse matrix or array as an array of floats."""
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix, dtype=float)


def dependence(
    transform: Callable[[np.ndarray], np.ndarray], matrix: np.ndarray, features: np.ndarray
) -> np.ndarray:
    """Which features move with which columns (features × columns), found by trying.

    Each feature's highest and lowest rows swap one column at a time, so that even the indicator
    of a level that occurs once is seen to move.
    """
    filled = np.nan_to_num(features, nan=-np.inf)
    pairs = np.unique(np.column_stack([filled.argmax(axis=0), filled.argmin(axis=0)]), axis=0)
    others = np.random.default_rng(0).integers(len(matrix), size=(_PROBE_ROWS, 2))
    rows, donors = np.vstack([pairs, pairs[:, ::-1], others]).T
    before = transform(matrix[rows])
    moves = np.zeros((features.shape[1], matrix.shape[1]), bool)
    for column in range(matrix.shape[1]):
        swapped = matrix[rows]
        swapped[:, column] = matrix[donors, column]
        same = np.isclose(transform(swapped), before, rtol=1e-9, atol=0, equal_nan=True)
        moves[:, column] = ~same.all(axis=0)
    return moves


def named_after(feature: str, columns: Sequence[str]) -> int | None:
    """The column whose name starts a feature's, such as `city` for `encoder__city_Oslo`."""
    parts = feature.replace("missingindicator_", "").split("__")
    tails = ["__".join(parts[start:]) + "_" for start in range(len(parts))]
    matches = [j for j, name in enumerate(columns) if any(t.startswith(f"{name}_") for t in tails)]
    return max(matches, key=lambda j: len(columns[j]), default=None)

"""Which of the user's columns each feature of a pipeline is made of."""

from collections.abc import Callable, Sequence

import numpy as np

_PROBE_ROWS = 64  # besides those at which a feature is largest and smallest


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

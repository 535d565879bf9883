"""Shapley values of any model, estimated from permutations of the columns."""

from collections.abc import Callable

import numpy as np

# Each background row gets one permutation and its reverse, which is exact for pairs of columns.
BACKGROUND_ROWS = 32
_CELLS_PER_CALL = 4_000_000  # Keeps a call to the model near 32 MB.


def sampled_shap(
    predict: Callable[[np.ndarray], np.ndarray],
    matrix: np.ndarray,
    *,
    seed: int,
    background: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The values (rows × columns × outputs) and the base. Together they add up to each output.

    They are against the rows of ``background``, which are by default some of the matrix's own.
    """
    rng = np.random.default_rng(seed)
    outputs = predict(matrix)
    if background is None:
        background = matrix[_spread_over(outputs, rng)]
    usual = predict(background)
    values = np.zeros((*matrix.shape, outputs.shape[1]))
    step = max(1, _CELLS_PER_CALL // matrix.shape[1] ** 2)
    for absent, its_output in zip(background, usual, strict=True):
        order = rng.permutation(matrix.shape[1])
        for start in range(0, len(matrix), step):
            rows = slice(start, start + step)
            ends = its_output, outputs[rows]
            for direction in (order, order[::-1]):
                values[rows, direction] += _gains(predict, matrix[rows], absent, direction, ends)
    values /= 2 * len(background)
    return values, usual.mean(axis=0)


def _spread_over(outputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows at even quantiles of the output, so that their mean is near that of all rows."""
    winner = outputs.argmax(axis=1)
    ranked = np.lexsort((rng.random(len(outputs)), outputs.max(axis=1), winner))
    count = min(BACKGROUND_ROWS, len(outputs))
    return ranked[((np.arange(count) + 0.5) * len(outputs) / count).astype(int)]


def _gains(
    predict: Callable[[np.ndarray], np.ndarray],
    rows: np.ndarray,
    absent: np.ndarray,
    order: np.ndarray,
    ends: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """How the output moves as each column in `order` changes from `absent` to the row's value."""
    n, d = rows.shape
    path = np.empty((n, d + 1, len(ends[0])))
    path[:, 0], path[:, d] = ends
    if d > 1:
        # Columns × rows × steps, so that each column is in one piece, as a table holds it.
        known = np.argsort(order)[:, None, None] < np.arange(1, d)
        mixed = np.where(known, np.ascontiguousarray(rows.T)[:, :, None], absent[:, None, None])
        path[:, 1:d] = predict(mixed.reshape(d, -1).T).reshape(n, d - 1, -1)
    return np.diff(path, axis=1)

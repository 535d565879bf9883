"""LIME for many rows at once: the perturbed samples are shared, so the model is called once."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, ndtri
from threadpoolctl import threadpool_limits

from stayfit.explanation.numeric_view import NumericView
from stayfit.threads import thread_map

POOL_ROWS = 10_000  # twice the reference implementation's, for less noise, since they are shared
# These two are the reference implementation's, so that the weights agree with it.
_KERNEL_WIDTH = 1.125
_RIDGE = 1.0
_TASK_ROWS = 64


def lime_weights(
    predict: Callable[[np.ndarray], np.ndarray], view: NumericView, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's local weights (rows × columns × outputs), and the mean output of the pool.

    A weight is the effect of the column lying in the row's own quartile, or, if it has no order,
    of its having the row's own level. Columns of whole numbers get only values that occur.
    """
    rng = np.random.default_rng(seed)
    matrix, discrete = view.matrix, view.discrete
    bins = np.column_stack([_bins(*pair) for pair in zip(matrix.T, discrete, strict=True)])
    donors = rng.integers(len(matrix), size=(POOL_ROWS, matrix.shape[1]))
    pool, pool_bins = (np.take_along_axis(source, donors, 0) for source in (matrix, bins))
    for column in np.flatnonzero(~discrete & ~view.whole):
        pool[:, column] = _draw(matrix[:, column], bins[:, column], pool_bins[:, column], rng)
    outputs = predict(pool)
    mean = outputs.mean(axis=0)
    patterns, pattern_of_row = np.unique(bins, axis=0, return_inverse=True)
    pool_bins = np.ascontiguousarray(pool_bins.T)
    centred = (outputs - mean).T

    def fit(start: int) -> np.ndarray:
        return _local_fits(patterns[start : start + _TASK_ROWS], pool_bins, centred)

    with threadpool_limits(1, "blas"):
        weights = np.concatenate(thread_map(fit, range(0, len(patterns), _TASK_ROWS)))
    return weights[pattern_of_row.ravel()], mean


def _bins(values: np.ndarray, discrete: bool) -> np.ndarray:
    """Each value's quartile or level, and -1 where it is missing."""
    known = np.isfinite(values)
    if not known.any():
        return np.full(len(values), -1, np.int32)
    edges = np.unique(values[known]) if discrete else _edges(values[known])
    return np.where(known, np.searchsorted(edges, values), -1).astype(np.int32)


def _edges(values: np.ndarray) -> np.ndarray:
    """The upper limits of a column's bins but the last: its quartiles.

    A value that a quarter of the rows hold gets a bin to itself. It would otherwise share one with
    the values below it, and the effect of a flag or a cap would go unseen.
    """
    edges = np.unique(np.percentile(values, [25, 50, 75, 100]))
    common = (edge for edge in edges if np.mean(values == edge) >= 0.25)
    below = [values[values < edge].max() for edge in common if edge > values.min()]
    return np.union1d(edges[:-1], below)


def _draw(
    values: np.ndarray, bins: np.ndarray, wanted: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Sample within each wanted quartile from a normal that is truncated to it."""
    drawn = np.full(len(wanted), np.nan)
    known = values[bins >= 0]
    if not len(known):
        return drawn
    edges = np.concatenate([[known.min()], _edges(known), [known.max()]])
    for quartile in np.unique(wanted[wanted >= 0]):
        inside = values[bins == quartile]
        chosen = wanted == quartile
        mean = inside.mean()
        spread = inside.std()
        limits = edges[quartile : quartile + 2]
        shares = rng.uniform(*ndtr((limits - mean) / (spread or 1.0)), size=chosen.sum())
        drawn[chosen] = np.clip(mean + spread * ndtri(shares), *limits)
    return drawn


def _local_fits(patterns: np.ndarray, pool_bins: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """A weighted ridge regression on the match indicators, for each pattern of bins."""
    d, n_outputs = len(pool_bins), len(outputs)
    # Single precision halves the cost, and its error is far below that of the sampling.
    design = np.ones((d + 1, POOL_ROWS), np.float32)
    outputs = outputs.astype(np.float32)
    penalty = np.diag(np.append(np.full(d, _RIDGE), 0.0))
    fits = np.empty((len(patterns), d, n_outputs))
    for row, pattern in enumerate(patterns):
        design[:d] = pool_bins == pattern[:, None]
        design[d] = np.exp((design[:d].sum(axis=0) - d) / np.float32(2 * _KERNEL_WIDTH * d))
        design[:d] *= design[d]
        moments = design @ (outputs * design[d]).T
        fits[row] = np.linalg.solve(design @ design.T + penalty, moments)[:d]
    return fits

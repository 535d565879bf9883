"""Put columns in the order in which they add most to the explanation, net of each other."""

from collections.abc import Sequence

import numpy as np

_RIDGE = 1e-9  # Of the total variance: keeps a column that is used up from dividing by zero.


def order_columns(
    values: np.ndarray, *, first: Sequence[int] = (), costs: np.ndarray | None = None
) -> list[int]:
    """Greedy forward selection of the columns whose values best predict the sum of all values.

    `values` is rows × columns × outputs. A column's gain is divided by its cost.
    """
    covariance = _covariance(values)
    with_total = covariance.sum(axis=2)
    left_over = np.einsum("kjj->kj", covariance).copy()
    floor = _RIDGE * left_over.sum(axis=1, keepdims=True) + np.finfo(float).tiny
    costs = np.ones(values.shape[1]) if costs is None else np.maximum(costs, 1e-12)
    factors = np.zeros_like(covariance)  # A pivoted Cholesky factor, a row per step.
    order: list[int] = []
    for step in range(values.shape[1]):
        gains = (with_total**2 / (left_over + floor)).sum(axis=0) / costs
        gains[order] = -1
        best = first[step] if step < len(first) else int(gains.argmax())
        explained = (factors[:, None, :step, best] @ factors[:, :step])[:, 0]
        scale = np.sqrt(left_over[:, [best]] + floor)
        factors[:, step] = (covariance[:, best] - explained) / scale
        with_total -= factors[:, step] * (with_total[:, [best]] / scale)
        left_over = np.maximum(left_over - factors[:, step] ** 2, 0)
        order.append(best)
    return order


def columns_that_explain(values: np.ndarray, share: float) -> int:
    """How many of the first columns it takes to predict this share of the sum's variance."""
    covariance = _covariance(values)
    floor = _RIDGE * np.einsum("kjj->", covariance) + np.finfo(float).tiny
    factor = np.linalg.cholesky(covariance + floor * np.eye(values.shape[1]))
    # The sum of all values has these coordinates on the columns, made orthogonal in order.
    explained = np.cumsum(np.sum(factor.sum(axis=1) ** 2, axis=0))
    return int(np.searchsorted(explained, share * explained[-1])) + 1


def _covariance(values: np.ndarray) -> np.ndarray:
    """Outputs × columns × columns: the summed products of the centred values."""
    centred = (values - values.mean(axis=0)).transpose(2, 0, 1)
    return centred.transpose(0, 2, 1) @ centred

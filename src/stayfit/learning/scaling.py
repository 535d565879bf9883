"""Numbers on one scale, for linear fits and for distances."""

from typing import NamedTuple

import numpy as np


class Standardised(NamedTuple):
    """Standard scores, with 0 for a missing value, and each column's mean and scale."""

    scores: np.ndarray
    means: np.ndarray
    scales: np.ndarray  # the standard deviation, or 1 for a column that is constant or empty


def standardise(values: np.ndarray, weights: np.ndarray | None = None) -> Standardised:
    """Standardise one column of values, or each of several."""
    weights = np.ones(len(values)) if weights is None else weights
    known = np.isfinite(values)
    mass = np.maximum(weights @ known, np.finfo(float).tiny)
    means = weights @ np.where(known, values, 0) / mass
    centred = np.where(known, values - means, 0)
    scales = np.sqrt(weights @ centred**2 / mass)
    scales = np.where(scales > 0, scales, 1.0)
    return Standardised(centred / scales, means, scales)

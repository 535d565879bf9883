"""Two-sample tests and distances."""

import numpy as np
from scipy.special import chdtrc, kolmogorov

from stayfit.compiled import kernel

PSI_FLOOR = 1e-4  # the share that an empty bin counts as


@kernel()
def ks_statistic(first: np.ndarray, second: np.ndarray) -> float:
    """The exact Kolmogorov-Smirnov statistic of two sorted samples, in one merge."""
    n, m = len(first), len(second)
    i = j = widest = 0
    last = np.nan
    while i < n and j < m:
        a, b = first[np.uint64(i)], second[np.uint64(j)]
        value = min(a, b)
        # The gap counts only between two different values, once every tie has been passed.
        gap = abs(i * m - j * n) if value != last else 0
        widest, last = max(widest, gap), value
        i += 1 if a <= b else 0
        j += 1 if b <= a else 0
    while i < n and first[i] == last:
        i += 1
    while j < m and second[j] == last:
        j += 1
    return max(widest, abs(i * m - j * n)) / (n * m)


def ks_p(statistic: float, first: int, second: int) -> float:
    """The p-value of a KS statistic between samples of these sizes, by Kolmogorov's limit."""
    root = np.sqrt(float(first) * second / (first + second))
    return float(kolmogorov(root * statistic + 1 / (6 * root)))


def chi_squared_p(counts: np.ndarray) -> float:
    """The p-value of Pearson's test that a table's rows and columns are independent."""
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)].astype(float)
    if min(counts.shape) < 2:
        return 1.0
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return float(chdtrc(freedom, ((counts - expected) ** 2 / expected).sum()))


def q_values(p_values: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's adjustment for testing many columns."""
    order = np.argsort(p_values)[::-1]
    scaled = p_values[order] * len(order) / np.arange(len(order), 0, -1)
    return np.minimum.accumulate(scaled)[np.argsort(order)]


def total_variation(old: np.ndarray, new: np.ndarray) -> float:
    """The share of rows that would have to move to make two distributions equal."""
    return float(np.abs(old - new).sum() / 2)


def psi(old: np.ndarray, new: np.ndarray) -> float:
    """The population stability index of two sets of shares."""
    old, new = np.maximum(old, PSI_FLOOR), np.maximum(new, PSI_FLOOR)
    return float(((new - old) * np.log(new / old)).sum())

"""Quantile bins, frozen on one set of rows and applied to others."""

import numpy as np


def sorted_present(values: np.ndarray) -> np.ndarray:
    """The values that are not missing, in rising order."""
    ordered = np.sort(values)
    return ordered[: np.searchsorted(ordered, np.nan)]


def quantile_edges(ordered: np.ndarray, bins: int, *, least: int = 1) -> np.ndarray:
    """Edges of at most ``bins`` bins of about equal size, from sorted values without NaN.

    Bin i holds the values up to and including ``edges[i]``, and the last bin the rest. A value
    that could fill a bin gets one of its own. Every bin holds at least ``least`` rows.
    """
    rows = len(ordered)
    edges: list[float] = []
    start = 0
    while len(edges) < bins - 1 and start < rows:
        size = max((rows - start) // (bins - len(edges)), least, 1)
        value = ordered[min(start + size, rows) - 1]
        first, end = np.searchsorted(ordered, value), np.searchsorted(ordered, value, "right")
        if end - first >= size and first - start >= least:
            end = first
        if rows - end < least:
            break
        edges.append(ordered[end - 1])
        start = int(end)
    return np.array(edges, float)


def bin_codes(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Each value's bin. Missing values get one of their own, after the last: len(edges) + 1."""
    return np.searchsorted(np.append(edges, np.inf), values).astype(np.uint8)

"""Values that differ only by how they were stored or computed, such as 9.99 in float32."""

import numpy as np

RELATIVE = 1e-5  # of a value: six significant digits, as many programs write
AROUND_ZERO = 1e-12  # of the largest value: what is left of a difference that should be zero
OF_RANGE = 1e-3  # so that values far from zero, such as moments in seconds, stay apart
POINTS = 101


def without_noise(
    values: np.ndarray, ordered: np.ndarray, quantiles: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """A column and its sorted numbers, with those next to a common value set to that value.

    A value is common if it fills two of the training rows' ``quantiles``, by default the column's.
    """
    if quantiles is None:
        quantiles = ordered[np.linspace(0, len(ordered) - 1, min(POINTS, len(ordered))).astype(int)]
    if len(quantiles) < 2:
        return values, ordered
    size, spread = np.abs(quantiles).max(), np.ptp(quantiles)
    slack = RELATIVE * np.abs(quantiles) + AROUND_ZERO * np.median(np.abs(quantiles[-3:]))
    if spread > AROUND_ZERO * size:
        slack = np.minimum(slack, OF_RANGE * spread)
    tied = np.diff(quantiles) <= slack[1:]
    for first in np.flatnonzero(tied & ~np.append(False, tied[:-1])):
        common, low, high = quantiles[first] + np.array([0, -1, 1]) * slack[first]
        common = 0.0 if low <= 0 <= high else common
        start, end = np.searchsorted(ordered, low), np.searchsorted(ordered, high, "right")
        if start < end and not ordered[start] == ordered[end - 1] == common:
            values, ordered = (
                np.where((side >= low) & (side <= high), common, side) for side in (values, ordered)
            )
    return values, ordered

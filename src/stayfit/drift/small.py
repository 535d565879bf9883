"""Faults in the numbers of a small batch.

Its rows may all be one customer's or one hour's, so a distribution says little. What does is a
value unlike those that any customer or hour had in the training rows.
"""

import numpy as np

from stayfit.drift.finding import (
    IMPROBABLE,
    STEADY_FOLD,
    STEADY_SIZES,
    UNITS_FOLD,
    UNLIKELY,
    Finding,
    chance,
    independent,
    other_range,
    other_units,
)
from stayfit.table.profile import ColumnProfile

MIN_QUANTILES = 20  # fewer say little about where the training values end
FEW_ROWS, SEVERAL_VALUES = 5, 3
NEARLY_ALL = 0.9
TAIL = 0.05  # the share of training values that counts as their tail
NEAR_ZERO = 0.03  # values of both signs have no least size, so this share of them stands for it
FAR_RANGES, OFF_RANGE = 3, 0.1  # distances from the training range, in such ranges


def find_in_few(old: ColumnProfile, numbers: np.ndarray) -> list[Finding]:
    """What a small batch's sorted numbers show."""
    if old.column.kind != "number" or not (len(numbers) and old.quantiles):
        return []
    return [found for check in (_units, _range, _stuck) if (found := check(old, numbers))]


def _worth(old: ColumnProfile, numbers: np.ndarray) -> int:
    """How many independent draws the numbers are. Repeats count once."""
    return min(len(np.unique(numbers)), independent(len(numbers), old.history.persistence))


def _units(old: ColumnProfile, numbers: np.ndarray) -> Finding | None:
    quantiles = np.array(old.quantiles)
    sizes, known = (np.abs(side[side != 0]) for side in (numbers, quantiles))
    if not (len(sizes) and len(known) and old.magnitudes):
        return None
    ratio = float(np.median(sizes) / old.magnitudes[1])
    # In logarithms, turned so that the batch lies above the training values.
    now, before = (np.log(side if ratio > 1 else 1 / side) for side in (sizes, known))
    large = max(ratio, 1 / ratio) >= UNITS_FOLD
    if not (large or _is_rescaled(old, sizes, ratio)):
        return None
    through_zero = ratio < 1 and quantiles[0] < 0 < quantiles[-1]
    edge = np.quantile(before, 1 - NEAR_ZERO) if through_zero else before.max()
    beyond = float(np.mean(now > edge))
    usual = (np.count_nonzero(before > edge) + 1) / (len(before) + 1)
    odds = chance(usual, beyond, _worth(old, sizes))
    # Fewer values must also be further out than the training values' own tail is long.
    several = len(np.unique(sizes)) >= SEVERAL_VALUES
    reach = max(np.log(UNITS_FOLD), 0 if several else 2 * (edge - np.median(before)))
    gap = np.median(now) - edge if len(before) >= MIN_QUANTILES and not through_zero else 0
    if beyond >= (0.5 if large else NEARLY_ALL) and (odds < IMPROBABLE or gap > reach):
        return other_units(ratio, certain=True)
    in_tail = np.mean(before >= np.median(now)) <= TAIL and _worth(old, sizes) >= FEW_ROWS
    return other_units(ratio) if odds < UNLIKELY or gap > np.log(2) or in_tail else None


def _is_rescaled(old: ColumnProfile, sizes: np.ndarray, ratio: float) -> bool:
    """Whether a column whose size never moved has a new one, and a spread to match."""
    least, greatest = old.history.magnitudes or (0, 1)
    if old.history.runs or greatest > STEADY_SIZES * least or len(sizes) < 2 * FEW_ROWS:
        return False
    before, now = np.ptp(old.magnitudes), np.ptp(np.quantile(sizes, [0.25, 0.75])) / ratio
    return max(ratio, 1 / ratio) >= STEADY_FOLD and before / 2 <= now <= 2 * before


def _ranges_outside(old: ColumnProfile, numbers: np.ndarray) -> np.ndarray:
    low, high = old.quantiles[0], old.quantiles[-1]
    if old.history.runs or low == high or len(old.quantiles) < MIN_QUANTILES:
        return np.zeros(len(numbers))
    return np.maximum(low - numbers, numbers - high) / (high - low)


def _range(old: ColumnProfile, numbers: np.ndarray) -> Finding | None:
    distances = _ranges_outside(old, numbers)
    share = float(np.mean(distances > 1))
    if share < 0.5:
        return None
    low, high = old.quantiles[0], old.quantiles[-1]
    # Where the training values have a long tail, a few more may lie far out in it.
    short_tail = high - low <= 10 * np.ptp(np.quantile(old.quantiles, [0.25, 0.75]))
    far = short_tail and len(numbers) >= SEVERAL_VALUES and np.median(distances) > FAR_RANGES
    odds = chance(1 / (len(old.quantiles) + 1), share, _worth(old, numbers))
    return other_range(share, low, high, certain=bool(far or odds < IMPROBABLE))


def _stuck(old: ColumnProfile, numbers: np.ndarray) -> Finding | None:
    """One customer's rows may share a value, but not in a column that never repeated itself."""
    value = numbers[len(numbers) // 2]
    share = float(np.mean(numbers == value))
    if len(numbers) < FEW_ROWS or share < NEARLY_ALL or len(old.quantiles) < MIN_QUANTILES:
        return None
    never_repeats = old.mode is not None and old.mode[1] * sum(old.counts[:-1]) < 2.5
    varied = len(set(old.quantiles)) >= NEARLY_ALL * len(old.quantiles)
    if not (never_repeats or (varied and _ranges_outside(old, np.array([value]))[0] > OFF_RANGE)):
        return None
    reason = f'{share:.0%} of the values are "{value:g}", against 0% before: a default?'
    return Finding("constant", reason, share, certain=True)

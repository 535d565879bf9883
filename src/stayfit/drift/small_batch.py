"""Faults in the numbers of a small batch.

Its rows may all be one customer's or one hour's, so a distribution says little. What does is a
value unlike those that any customer or hour had in the training rows.
"""

from dataclasses import dataclass

import numpy as np

from stayfit.drift.fault import (
    IMPROBABLE,
    UNLIKELY,
    Fault,
    chance,
    independent,
    other_range,
    other_units,
)
from stayfit.table.profile import ColumnProfile
from stayfit.table.unit_changes import STEADY_FOLD, STEADY_SIZES, UNITS_FOLD

MIN_QUANTILES = 20  # fewer say little about where the training values end
FEW_ROWS, SEVERAL_VALUES = 5, 3
NEARLY_ALL = 0.9
TAIL = 0.05  # the share of training values that counts as their tail
HUGE_FOLD, CLEAR_GAP = 50, 3  # a change so large needs only a smaller gap to the training values
NEAR_ZERO = 0.03  # values of both signs have no least size, so this share of them stands for it
FAR_RANGES, OFF_RANGE = 3, 0.1  # distances from the training range, in such ranges


def find_in_few(old: ColumnProfile, numbers: np.ndarray) -> list[Fault]:
    """What a small batch's sorted numbers show."""
    if old.column.kind != "number" or not (len(numbers) and old.quantiles):
        return []
    return [found for check in (_units, _range, _stuck) if (found := check(old, numbers))]


def _independent_draws(old: ColumnProfile, numbers: np.ndarray) -> int:
    """How many independent draws the numbers are. Repeats count once."""
    return min(len(np.unique(numbers)), independent(len(numbers), old.history.persistence))


@dataclass(frozen=True)
class _Sizes:
    """Logarithms of non-zero sizes, turned so that the batch's lie above the training rows'."""

    now: np.ndarray
    before: np.ndarray  # at the training quantiles
    fold: float  # between the two medians
    through_zero: bool  # the batch lies near zero, in a column of both signs

    @property
    def edge(self) -> float:
        """Where the training values end."""
        return float(np.quantile(self.before, 1 - NEAR_ZERO if self.through_zero else 1))

    @property
    def beyond(self) -> float:
        return float(np.mean(self.now > self.edge))

    @property
    def usual(self) -> float:
        """The share that healthy rows have beyond the edge, at most."""
        return int(np.count_nonzero(self.before > self.edge) + 1) / (len(self.before) + 1)

    @property
    def gap(self) -> float:
        """How many times further out than the edge the batch's median lies."""
        return float(np.exp(min(np.median(self.now) - self.edge, 700)))

    @property
    def values(self) -> int:
        return len(np.unique(self.now))


def _units(old: ColumnProfile, numbers: np.ndarray) -> Fault | None:
    quantiles = np.array(old.quantiles)
    present, known = (np.abs(side[side != 0]) for side in (numbers, quantiles))
    if not (len(present) and len(known) and old.magnitudes):
        return None
    ratio = float(np.median(present) / old.magnitudes[1])
    now, before = (np.log(side) if ratio > 1 else -np.log(side) for side in (present, known))
    through_zero = bool(ratio < 1 and quantiles[0] < 0 < quantiles[-1])
    sizes = _Sizes(now, before, max(ratio, 1 / ratio), through_zero)
    if not (sizes.fold >= UNITS_FOLD or _is_rescaled(old, present, ratio)):
        return None
    draws = _independent_draws(old, present)
    odds = chance(sizes.usual, sizes.beyond, draws)
    if through_zero:
        odds = min(odds, _chance_near_zero(sizes, old.history.persistence))
        far = False
        outside = False
    elif len(known) >= MIN_QUANTILES:
        far, outside = _is_far(sizes), sizes.gap > 2
    else:  # of a column that is mostly zero, only the greatest values are well known
        far, outside = ratio > 1 and sizes.gap > HUGE_FOLD, ratio > 1 and sizes.gap > UNITS_FOLD
    needed = 0.5 if sizes.fold >= UNITS_FOLD else NEARLY_ALL
    if sizes.beyond >= needed and (odds < IMPROBABLE or far):
        return other_units(ratio, certain=True)
    in_tail = np.mean(before >= np.median(now)) <= TAIL and draws >= FEW_ROWS
    return other_units(ratio) if odds < UNLIKELY or outside or in_tail else None


def _is_far(sizes: _Sizes) -> bool:
    """Whether no number of rows is needed. One or two values must also clear a long tail."""
    if sizes.values < SEVERAL_VALUES:
        tail = sizes.edge - np.median(sizes.before)
        return sizes.gap > UNITS_FOLD and bool(np.log(sizes.gap) > 2 * tail)
    huge = sizes.fold >= HUGE_FOLD and sizes.beyond >= NEARLY_ALL
    return sizes.gap > (CLEAR_GAP if huge else UNITS_FOLD)


def _chance_near_zero(sizes: _Sizes, persistence: float) -> float:
    """The chance that a slow series, such as a temperature, takes all these steps next to zero."""
    if sizes.fold < HUGE_FOLD or sizes.beyond < NEARLY_ALL:
        return 1.0
    step = np.sqrt(max(1 - persistence**2, 0))  # of an autoregression, in standard deviations
    return float(sizes.usual * (sizes.usual / max(step, sizes.usual)) ** (sizes.values - 1))


def _is_rescaled(old: ColumnProfile, sizes: np.ndarray, ratio: float) -> bool:
    """Whether a column whose size never moved has a new one, and a spread to match."""
    least, greatest = old.history.magnitudes or (0, 1)
    if old.history.runs or greatest > STEADY_SIZES * least or len(sizes) < 2 * FEW_ROWS:
        return False
    before = np.ptp(old.magnitudes)
    now = np.ptp(np.quantile(sizes, [0.25, 0.75])) / ratio
    return max(ratio, 1 / ratio) >= STEADY_FOLD and before / 2 <= now <= 2 * before


def _ranges_outside(old: ColumnProfile, numbers: np.ndarray) -> np.ndarray:
    low, high = old.quantiles[0], old.quantiles[-1]
    if old.history.runs or low == high or len(old.quantiles) < MIN_QUANTILES:
        return np.zeros(len(numbers))
    return np.maximum(low - numbers, numbers - high) / (high - low)


def has_short_tails(old: ColumnProfile) -> bool:
    """Where the training values have a long tail, a few more may lie far out in it."""
    return bool(np.ptp(old.quantiles) <= 10 * np.ptp(np.quantile(old.quantiles, [0.25, 0.75])))


def _range(old: ColumnProfile, numbers: np.ndarray) -> Fault | None:
    distances = _ranges_outside(old, numbers)
    share = float(np.mean(distances > 1))
    if share < 0.5:
        return None
    low, high = old.quantiles[0], old.quantiles[-1]
    several = len(numbers) >= SEVERAL_VALUES
    far = several and has_short_tails(old) and np.median(distances) > FAR_RANGES
    odds = chance(1 / (len(old.quantiles) + 1), share, _independent_draws(old, numbers))
    return other_range(share, low, high, certain=bool(far or odds < IMPROBABLE))


def _stuck(old: ColumnProfile, numbers: np.ndarray) -> Fault | None:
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
    return Fault("constant", reason, share, certain=True)

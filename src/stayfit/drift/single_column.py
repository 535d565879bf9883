"""Faults that show in one column alone, and what is said about each."""

import numpy as np

from stayfit.drift.fault import (
    IMPROBABLE,
    SMALL_BATCH,
    UNLIKELY,
    Fault,
    chance,
    independent,
    other_range,
    other_units,
)
from stayfit.drift.impossible import find_impossible
from stayfit.drift.scan import MIN_SIZES, Scan
from stayfit.drift.small_batch import NEARLY_ALL, find_in_few
from stayfit.table.profile import LEVEL_BINS, ColumnProfile
from stayfit.table.unit_changes import STEADY_FOLD, STEADY_SIZES, UNITS_FOLD

BLANK_JUMP = 0.5  # of the filled or known cells, the share that must have gone
# In a column that was seldom blank less will do: this many times its worst period, or this share.
BLANK_FOLD, LEAST_BLANK_JUMP = 5, 0.15
CONSTANT_JUMP = 0.9
MANY_RUNS, USUAL = 30, 0.8  # runs that a batch should hold, and the share of a resting value
RATE_FLOOR = 0.03  # any feed can lose a cell or bring a new level, even if the training rows didn't
SAME_SHAPE = 1.15
_KINDS = {"number": "numbers", "boolean": "yes or no", "text": "text", "date": "dates"}
ABSENT = Fault("absent", "absent from the batch: a renamed or removed column?", certain=True)


def find_fault(old: ColumnProfile, scan: Scan) -> Fault | None:
    """The first fault that a column shows, if any. In a small batch, a certain one is first."""
    if old.flaw == "empty":
        return None
    checks, by_values = [_changed_type, _missing], []
    if not (old.flaw or is_clock(old, scan)):
        checks += [_unseen, _constant, _units, _out_of_range]
        by_values = find_in_few(old, scan.numbers) + find_impossible(old, scan)
    found = [fault for check in checks if (fault := check(old, scan))] + by_values
    if sum(scan.new.counts) < SMALL_BATCH:
        found.sort(key=lambda fault: not fault.certain)
    return next(iter(found), None)


def is_clock(old: ColumnProfile, scan: Scan) -> bool:
    """Whether a column rose with the training rows and carries on from where they ended."""
    now = scan.new.quantiles or scan.numbers
    if not (old.history.rises and old.quantiles and len(now)):
        return False
    low, late, high = np.quantile(old.quantiles, [0, 0.9, 1])
    return now[0] >= late and np.median(now) <= high + 2 * (high - low)


def _jump(old: float, new: float) -> float:
    """Of the rows that were not so before, the share that now are."""
    return (new - old) / (1 - old) if old < 1 else 0.0


def _changed_type(old: ColumnProfile, scan: Scan) -> Fault | None:
    if scan.unread < 0.5 and not (scan.unread >= LEAST_BLANK_JUMP and _missing(old, scan)):
        return None
    reason = f'holds "{scan.example}" where it held {_KINDS[old.column.kind]}: a new format?'
    return Fault("type", reason, 1, certain=True)


def _missing(old: ColumnProfile, scan: Scan) -> Fault | None:
    before = old.shares[-1]
    now = scan.new.shares[-1]
    rows = sum(scan.new.counts)
    jump, usual = _jump(before, now), max(before, RATE_FLOOR)
    needed = np.clip(BLANK_FOLD * max(before, old.history.blankest), LEAST_BLANK_JUMP, BLANK_JUMP)
    bar = UNLIKELY if rows < SMALL_BATCH else IMPROBABLE
    if jump < needed or chance(usual, now, rows) >= bar:
        return None
    extent = "empty in every row" if now == 1 else f"empty in {now:.0%} of the rows"
    reason = f"{extent}, against {before:.0%} before: a feed that stopped?"
    # Where blanks came in runs, a small batch may lie within one.
    certain = chance(usual, now, independent(rows, old.history.blank_persistence)) < IMPROBABLE
    return Fault("missing", reason, jump, certain)


def _unseen(old: ColumnProfile, scan: Scan) -> Fault | None:
    if old.column.kind != "text" or not any(scan.new.counts[:-1]):
        return None
    before, now = (side.counts[-2] / sum(side.counts[:-1]) for side in (old, scan.new))
    before = min(before + old.borderline, 1)
    rows = sum(scan.new.counts[:-1])
    if (jump := _jump(before, now)) < BLANK_JUMP or chance(before, now, rows) >= IMPROBABLE:
        return None
    if old.history.runs and scan.renewed:
        return None
    reason = f'{now:.0%} of the values are new, such as "{scan.example}": renamed levels?'
    # One new level may be one new customer's.
    several = now >= NEARLY_ALL and scan.new_levels > 1
    draws = scan.new_levels if before > RATE_FLOOR else rows
    certain = several and chance(max(before, RATE_FLOOR), now, draws) < IMPROBABLE
    return Fault("unseen", reason, jump, certain)


def _constant(old: ColumnProfile, scan: Scan) -> Fault | None:
    if scan.new.mode is None or old.mode is None or old.column.kind == "date":
        return None
    (value, now), rows = scan.new.mode, sum(scan.new.counts[:-1])
    if old.column.kind == "text":
        before = old.counts[min(int(value), LEVEL_BINS)] / sum(old.counts[:-1])
        shown = old.column.levels[int(value)]
    else:
        usual = value == old.mode[0]
        before = old.mode[1] if usual else float(np.mean(np.array(old.quantiles) == value))
        shown = f"{value:g}" if old.column.kind == "number" else str(bool(value))
    # A month or a dry spell can fill a batch. Runs as short as a weekday's cannot.
    long_runs = rows * old.history.changes < MANY_RUNS or before > USUAL
    if (old.history.runs and long_runs) or (old.history.stalls and value == old.mode[0]):
        return None
    # A value that has taken over before may do so again. Only a default leaves no other.
    if now < 1 and old.history.runs and _jump(before + old.history.wander, now) < CONSTANT_JUMP:
        return None
    jump = _jump(before, now)
    if jump < CONSTANT_JUMP or chance(before, now, rows) >= IMPROBABLE:
        return None
    reason = f'{now:.0%} of the values are "{shown}", against {before:.0%} before: a default?'
    return Fault("constant", reason, jump)


def _units(old: ColumnProfile, scan: Scan) -> Fault | None:
    if old.column.kind != "number" or not (old.magnitudes and scan.new.magnitudes):
        return None
    ratios = np.array(scan.new.magnitudes) / old.magnitudes
    folds = ratios if ratios[1] > 1 else 1 / ratios
    least, greatest = old.history.magnitudes or (old.magnitudes[1],) * 2
    size = scan.new.magnitudes[1]
    unprecedented = max(size / greatest, least / size)
    # A rate that changes sign now and then is bound to pass near zero.
    near_zero = old.history.runs and ratios[1] < 1 and old.quantiles[0] < 0 < old.quantiles[-1]
    large = folds[1] >= UNITS_FOLD and folds.min() >= UNITS_FOLD / 4 and unprecedented >= 2
    steady = greatest <= STEADY_SIZES * least and not old.history.runs
    alike = folds[1] >= STEADY_FOLD and folds.max() <= SAME_SHAPE * folds.min()
    if near_zero or not (large or (steady and alike and _rescales(old, scan.new, ratios[1]))):
        return None
    return other_units(ratios[1], certain=bool(large and _outside(old, scan.new) >= 0.5))


def _rescales(old: ColumnProfile, new: ColumnProfile, ratio: float) -> bool:
    """Whether dividing by the ratio brings back the old distribution, its spread included."""
    points = [0.1, 0.25, 0.5, 0.75, 0.9]
    before = np.quantile(old.quantiles, points)
    now = np.quantile(new.quantiles, points) / ratio
    return np.abs(before - now).max() <= (SAME_SHAPE - 1) * (before[-1] - before[0])


def _out_of_range(old: ColumnProfile, scan: Scan) -> Fault | None:
    if old.history.runs or old.column.kind != "number":
        return None
    if (share := _outside(old, scan.new)) < 0.5:
        return None
    return other_range(share, old.quantiles[0], old.quantiles[-1])


def _outside(old: ColumnProfile, new: ColumnProfile) -> float:
    """The share of the batch that lies more than one training range outside that range."""
    if not (old.quantiles and sum(new.counts[:-1]) >= MIN_SIZES):
        return 0.0
    low = old.quantiles[0]
    high = old.quantiles[-1]
    values = np.array(new.quantiles)
    if low == high:
        return 0.0
    return float(np.mean((values < 2 * low - high) | (values > 2 * high - low)))

"""Values that a column cannot hold: a placeholder such as -999 or 1970-01-01, or the wrong sign."""

import numpy as np

from stayfit.drift.fault import IMPROBABLE, UNLIKELY, Fault, chance, independent
from stayfit.drift.scan import Scan
from stayfit.drift.small_batch import (
    FAR_RANGES,
    FEW_ROWS,
    MIN_QUANTILES,
    NEARLY_ALL,
    has_short_tails,
)
from stayfit.table.profile import ColumnProfile
from stayfit.table.unit_changes import STEADY_FOLD

PLACEHOLDER_SHARE = 0.15  # as for blanks, which is what a placeholder stands for
TEN_YEARS = 10 * 365 * 86_400  # a date nearer than this to the training ones may well be real
SLOW = 0.5  # the persistence from which a series may drift below zero, as a temperature does


def find_impossible(old: ColumnProfile, scan: Scan) -> list[Fault]:
    """What a column of numbers or dates shows. Quantiles stand for the values of a large batch."""
    values = scan.numbers if len(scan.numbers) else np.array(scan.new.quantiles)
    known = len(old.quantiles) >= MIN_QUANTILES and old.quantiles[0] < old.quantiles[-1]
    if not (known and len(values)) or old.column.kind not in ("number", "date"):
        return []
    return [found for check in (_placeholder, _negated) if (found := check(old, values))]


def _never_negative(old: ColumnProfile) -> bool:
    steady = not old.history.runs and old.history.persistence < SLOW
    return old.column.kind == "number" and old.quantiles[0] >= 0 and steady


def _placeholder(old: ColumnProfile, values: np.ndarray) -> Fault | None:
    """One value, alone out there, that takes a good share of the rows."""
    low = old.quantiles[0]
    high = old.quantiles[-1]
    is_date = old.column.kind == "date"
    if old.history.runs and not is_date:
        return None
    reach = max(high - low, TEN_YEARS) if is_date else FAR_RANGES * (high - low)
    far = np.maximum(low - values, values - high) > reach
    odd = values[far | ((values < 0) & _never_negative(old))]
    if len(odd) < FEW_ROWS:
        return None
    value = odd[len(odd) // 2]
    share = float(np.mean(values == value))
    if share < PLACEHOLDER_SHARE or np.mean(odd == value) < NEARLY_ALL:
        return None
    shown = np.datetime64(int(value // 86_400), "D") if is_date else f"{value:g}"
    reason = f'{share:.0%} of the values are "{shown}", unlike any before: a placeholder?'
    certain = far[values == value].all() and (is_date or has_short_tails(old))
    return Fault("constant", reason, share, bool(certain))


def _negated(old: ColumnProfile, values: np.ndarray) -> Fault | None:
    """The old sizes with the other sign."""
    signed = values[values != 0]
    if not (_never_negative(old) and old.magnitudes and len(signed)):
        return None
    share = float(np.mean(signed < 0))
    ratio = np.median(np.abs(signed)) / old.magnitudes[1]
    if share < NEARLY_ALL or max(ratio, 1 / ratio) >= STEADY_FOLD:
        return None
    draws = min(len(np.unique(signed)), independent(len(signed), old.history.persistence))
    odds = chance(1 / (len(old.quantiles) + 1), share, draws)
    reason = f"{share:.0%} of the values are negative, in a column that was not: a change of sign?"
    return Fault("range", reason, share, odds < IMPROBABLE) if odds < UNLIKELY else None

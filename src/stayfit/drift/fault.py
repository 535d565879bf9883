"""A fault that was found, and the test of whether it could be chance."""

import math
from dataclasses import dataclass
from typing import Literal

from scipy.special import bdtrc

FaultKind = Literal[
    "absent", "type", "missing", "unseen", "constant", "units", "range", "relabelled", "relation"
]

SMALL_BATCH = 500  # a smaller batch may be one customer's or one hour's
IMPROBABLE, UNLIKELY = 1e-6, 1e-3  # the chances below which a small batch stops, and is warned of


@dataclass(frozen=True)
class Fault:
    """A fault, in words, with the share of the batch's rows that it touches."""

    kind: FaultKind
    reason: str
    share: float = 1.0
    certain: bool = False  # whether it is a fault even in a small batch


def chance(usual: float, now: float, rows: int) -> float:
    """The chance that independent rows show a share of at least ``now`` where ``usual`` is due."""
    return float(bdtrc(round(now * rows) - 1, rows, usual))


def independent(rows: int, persistence: float) -> int:
    """How many independent rows some neighbouring ones are worth, given their autocorrelation."""
    persistence = min(max(persistence, 0.0), 1.0)
    return max(math.ceil(rows * (1 - persistence) / (1 + persistence)), 1)


def other_units(ratio: float, *, certain: bool = False) -> Fault:
    """The fault that values are ``ratio`` times their old size."""
    fold = float(f"{max(ratio, 1 / ratio):.2g}")
    change = f"{fold:,g} times {'larger' if ratio > 1 else 'smaller'}"
    return Fault("units", f"values are about {change}: a change of units?", 1, certain)


def other_range(share: float, low: float, high: float, *, certain: bool = False) -> Fault:
    """The fault that a share of the values lies far outside the old range."""
    span = f"{low:.4g} to {high:.4g}"
    reason = f"{share:.0%} of the values lie far outside the old range, {span}: another scale?"
    return Fault("range", reason, share, certain)

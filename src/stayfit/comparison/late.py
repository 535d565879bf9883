"""Late labels: while recent events are not yet recorded, a model that underpredicts looks good."""

import numpy as np
from scipy.special import bdtr

from stayfit.learning.labelled import Labelled

NEWEST_SHARES = (0.15, 0.05)  # the spans of newest rows that are checked
MIN_PERIODS = 3
FAR_BELOW = 0.55  # of the lowest earlier period's rate; seasons alone rarely go so far
IMPROBABLE = 1e-3


def late_labels(rows: Labelled, newest: int | None = None) -> str:
    """A reason to doubt the newest labels, or nothing. ``newest`` is a further span to check."""
    outcome = rows.outcome
    if outcome.task != "binary" or rows.times is None or rows.times.min() == rows.times.max():
        return ""
    order = np.argsort(rows.times, kind="stable")
    events, times = rows.y[order] == outcome.positive, rows.times[order]
    for span in filter(None, [newest, *(int(share * len(rows)) for share in NEWEST_SHARES)]):
        start = int(np.searchsorted(times, times[-span]))  # equal times stay together
        span = len(events) - start
        periods = min(start // span, 20)
        if periods < MIN_PERIODS:
            continue
        lowest = min(period.mean() for period in np.array_split(events[:start], periods))
        rate = events[start:].mean()
        if rate < FAR_BELOW * lowest and bdtr(events[start:].sum(), span, lowest) < IMPROBABLE:
            positive = outcome.classes[outcome.positive]
            return (
                f'Only {rate:.1%} of the newest {span:,} rows are "{positive}", '
                f"against at least {lowest:.1%} in every earlier period. Their labels may be late, "
                "which favours a model that underpredicts. Give labels_until, the last time for "
                "which the labels are complete."
            )
    return ""

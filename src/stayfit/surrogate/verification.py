"""The gap between two models, and bounds on it and on the loss that hold on rows to come."""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

from stayfit.evaluation.bounds import Design, estimate
from stayfit.learning.labelled import Labelled
from stayfit.learning.metrics import mean, row_losses
from stayfit.table.cells import partition

LOSS_MARGIN = 0.02  # The share by which a verified student's loss may exceed the teacher's.
RISK = 0.05  # The largest chance of verifying a student whose true gap or loss is too large.
MIN_ROWS = 50  # Below this the approximate bound for numbers cannot be trusted.
_CAUTION = 20  # That bound aims this far below its risk, since it is only approximate.

# Shares of its wealth that each of eight bettors stakes on "the next gap is below the tolerance".
_STAKES = np.array([0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9, 0.99])


def row_gaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Per row: the total variation between class probabilities, or the distance between values."""
    difference = np.abs(first - second)
    return difference if difference.ndim == 1 else difference.sum(axis=1) / 2


def gap_and_bound(rows: Labelled, gaps: np.ndarray, risk: float) -> tuple[float, float]:
    """The mean of these rows' gaps, and its `upper_bound`."""
    bound = upper_bound(gaps, risk, _design(rows), bounded=bool(rows.outcome.classes))
    return mean(gaps, rows.weight), bound


def upper_bound(gaps: np.ndarray, risk: float, design: Design, *, bounded: bool) -> float:
    """The least tolerance that the gaps verify, with a chance of error of at most `risk`.

    For independent, `bounded` gaps, in [0, 1], it holds at any number of rows. Otherwise it is
    approximate: a t bound, widened for skew and for rows of one group being alike.
    """
    if not bounded:
        return estimate(gaps, design).above(risk / _CAUTION)
    weights = np.ones(len(gaps)) if design.weight is None else design.weight / design.weight.max()
    bound = _betting_bound(gaps, weights, risk)
    if design.groups is None:
        return bound
    return max(bound, min(estimate(gaps, design).above(risk), 1.0))


def _design(rows: Labelled) -> Design:
    groups = partition(rows.table.column(rows.roles.group))[1] if rows.roles.group else None
    return Design(rows.weight, groups)


def extra_loss(
    rows: Labelled, student: np.ndarray, teacher: np.ndarray, risk: float
) -> tuple[float, float]:
    """The share by which the student's loss exceeds the teacher's, and an upper bound on that.

    The bound is within ``LOSS_MARGIN`` just if a paired test shows that at this `risk`. A squared
    error is compared by its root.
    """
    own, theirs = (row_losses(rows.y, scores, rows.outcome) for scores in (student, teacher))
    power = 2 if rows.outcome.metric == "squared" else 1
    allowed = (1 + LOSS_MARGIN) ** power
    reference = max(mean(theirs, rows.weight), 1e-300)
    excess = estimate(own - allowed * theirs, _design(rows))
    ratios = allowed + np.array([excess.mean, excess.above(risk)]) / reference
    found, bound = ratios.clip(0, 1e12) ** (1 / power) - 1
    return float(found), float(bound)


def loss_in_words(found: float, bound: float) -> str:
    """A sentence on the figures of `extra_loss`."""
    change = f"{abs(found):.1%} {'above' if found > 0 else 'below'} the teacher's"
    if bound <= LOSS_MARGIN:
        return f"Its loss is {change}, and shown to be no more than {LOSS_MARGIN:.0%} above."
    return (
        f"Its loss is {change}, and may be {bound:.1%} above, where {LOSS_MARGIN:.0%} is allowed."
    )


def rows_needed(tolerance: float, risk: float) -> int:
    """How many rows it takes to verify probabilities that do not differ at all."""
    if tolerance >= 1:
        return 1
    growth = np.log1p(_STAKES * tolerance / (1 - tolerance))
    enough = math.log(len(_STAKES) / risk)
    return math.ceil(brentq(lambda n: logsumexp(n * growth) - enough, 0, 2 * enough / growth[-1]))


def _betting_bound(gaps: np.ndarray, weights: np.ndarray, risk: float) -> float:
    """Were the true gap at the tolerance, the bettors' mean wealth would be expected to stay 1.

    So, by Markov's inequality, it reaches 1 / risk with a chance of at most `risk`.
    """

    def evidence(tolerance: float) -> float:
        winnings = weights * (tolerance - np.minimum(gaps, 1)) / (1 - tolerance)
        wealth = np.log1p(_STAKES[:, None] * winnings).sum(axis=1)
        return float(np.logaddexp.reduce(wealth)) - math.log(len(_STAKES) / risk)

    highest = 1 - 1e-9
    return 1.0 if evidence(highest) < 0 else float(brentq(evidence, 0, highest, xtol=1e-9))

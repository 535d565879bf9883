"""The gap between two models, and a bound on it that holds on rows to come."""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp
from scipy.stats import t as student_t

RISK = 0.05  # The largest chance of verifying a student whose true gap is above the tolerance.
MIN_ROWS = 50  # Below this the approximate bound for numbers cannot be trusted.
_CAUTION = 20  # That bound aims this far below its risk, since it is only approximate.

# Shares of its wealth that each of eight bettors stakes on "the next gap is below the tolerance".
_STAKES = np.array([0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9, 0.99])


def row_gaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Per row: the total variation between class probabilities, or the distance between values."""
    difference = np.abs(first - second)
    return difference if difference.ndim == 1 else difference.sum(axis=1) / 2


def upper_bound(
    gaps: np.ndarray, risk: float, *, bounded: bool, weights: np.ndarray | None = None
) -> float:
    """The least tolerance that the gaps verify, with a chance of error of at most `risk`.

    For `bounded` gaps, in [0, 1], it holds at any number of rows. Otherwise it is approximate.
    """
    weights = np.ones(len(gaps)) if weights is None else weights / weights.max()
    return _betting_bound(gaps, weights, risk) if bounded else _normal_bound(gaps, weights, risk)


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


def _normal_bound(gaps: np.ndarray, weights: np.ndarray, risk: float) -> float:
    """Mean + t × standard error, widened for skew: a sample that lacks the tail looks too good."""
    shares = weights / weights.sum()
    mean = shares @ gaps
    terms = shares * (gaps - mean)
    error = math.sqrt(terms @ terms)
    if error == 0:
        return float(mean)
    quantile = student_t.isf(risk / _CAUTION, max(1 / (shares @ shares) - 1, 1))
    skew = max(float(np.sum((terms / error) ** 3)), 0.0)
    return float(mean + error * (quantile + skew * (2 * quantile**2 + 1) / 6))

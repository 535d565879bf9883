"""The accounting of private digests: the analytic Gaussian mechanism (Balle and Wang, 2018).

A release with sensitivity Δ and Gaussian noise σ has strength μ = Δ/σ. Releases compose by adding
their μ², even where one depends on another's output, and μ fixes δ for every ε.
"""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtr, ndtri

DELTA = 1e-5
# Of μ². A membership test reads the sums, so they get the smaller share: at ε = 4, a row at 0.7 of
# the radius from its class's mean shifts its sum by 0.18 σ, which is an AUC of 0.55 at best.
HISTOGRAM_SHARE = 0.7


def delta_at(epsilon: float, mu: float) -> float:
    """δ = Φ(μ/2 − ε/μ) − exp(ε) Φ(−μ/2 − ε/μ)."""
    return float(ndtr(mu / 2 - epsilon / mu) - math.exp(epsilon + log_ndtr(-mu / 2 - epsilon / mu)))


@cache
def strength(epsilon: float) -> float:
    """The largest μ that is (ε, DELTA)-private."""
    root = brentq(lambda mu: delta_at(epsilon, mu) - DELTA, 1e-9, 1e3, xtol=1e-15)
    return root * (1 - 1e-9)  # on the safe side of the solver's tolerance


def noise_scales(epsilon: float, radius: float) -> tuple[float, float]:
    """The σ of the class histogram, and of the bucket sums of rows no longer than ``radius``.

    Replacing a row moves two counts of the histogram by 1: Δ = √2. A row adds (x, radius) to its
    bucket. Its replacement changes one bucket by at most 2 × radius, or two buckets by
    √2 × radius each: Δ = 2 × radius either way.
    """
    mu = strength(epsilon)
    return (
        math.sqrt(2) / (mu * math.sqrt(HISTOGRAM_SHARE)),
        2 * radius / (mu * math.sqrt(1 - HISTOGRAM_SHARE)),
    )


@dataclass(frozen=True)
class RandomSource:
    """Random numbers from a source of bytes: by default, the operating system."""

    source: Callable[[int], bytes] = os.urandom

    def uniform(self, count: int) -> np.ndarray:
        """Numbers strictly between 0 and 1."""
        return ((np.frombuffer(self.source(8 * count), "<u8") >> 12) + 0.5) / 2**52

    def normal(self, *shape: int) -> np.ndarray:
        return ndtri(self.uniform(math.prod(shape))).reshape(shape)

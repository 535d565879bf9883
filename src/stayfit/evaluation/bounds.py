"""One-sided tests on the mean of a difference per row, where rows may depend on each other."""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, stdtrit

BLOCKS = 64  # runs of neighbouring rows, between which dependence in time is measured
WAVES = 8  # slow waves in time, each of which gives the error one degree of freedom
MAX_PERSISTENCE = 0.97
SHARED_TRAINING = 2.0  # times the variance, since folds share training rows


@dataclass(frozen=True, eq=False)
class Design:
    """How rows count, and how they hang together."""

    weight: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    out_of_fold: bool = False

    def take(self, rows: np.ndarray | slice) -> Design:
        parts = self.weight, self.groups, self.times
        weight, groups, times = (None if part is None else part[rows] for part in parts)
        return Design(weight, groups, times, self.out_of_fold)

    @property
    def is_plain(self) -> bool:
        independent = self.groups is None and self.times is None and not self.out_of_fold
        return independent and self.weight is None


@dataclass(frozen=True)
class Estimate:
    """A mean, and its standard errors under each kind of dependence, with their freedom."""

    mean: float
    errors: tuple[tuple[float, float], ...]
    skew: float  # of the mean itself

    def above(self, alpha: float) -> float:
        """The bound that the true mean is below, with confidence 1 - alpha."""
        return self.mean + self._reach(alpha, self.skew)

    def below(self, alpha: float) -> float:
        """The bound that the true mean is above."""
        return self.mean - self._reach(alpha, -self.skew)

    def _reach(self, alpha: float, skew: float) -> float:
        """The widest of the intervals. Johnson's term allows for a long tail on this side."""
        reaches = []
        for error, freedom in self.errors:
            t = float(stdtrit(freedom, 1 - alpha)) if freedom >= 1 else np.inf
            reaches.append(error * (t + max(skew, 0) * (2 * t * t + 1) / 6) if t < np.inf else t)
        return max(reaches)


def estimate(differences: np.ndarray, design: Design) -> Estimate:
    """The weighted mean of the differences, and how far off it may be."""
    weight, rows = design.weight, len(differences)
    total = rows if weight is None else weight.sum()
    mean = float((differences if weight is None else differences * weight).sum() / total)
    parts = (differences - mean) / total  # each row's part in the error of the mean
    parts = parts if weight is None else parts * weight
    effective = rows if weight is None else total**2 / (weight**2).sum()
    errors, units = [_spread(parts, effective)], parts
    if design.groups is not None:
        _, groups, sizes = np.unique(design.groups, return_inverse=True, return_counts=True)
        units = np.bincount(groups, parts)
        errors.append(_spread(units, rows**2 / (sizes.astype(float) ** 2).sum()))
    if design.out_of_fold:
        errors = [(error * np.sqrt(SHARED_TRAINING), freedom) for error, freedom in errors]
    if design.times is not None and rows > WAVES:
        errors.append((_long_run_error(parts[np.argsort(design.times, kind="stable")]), WAVES))
    squares = units * units
    skew = float((squares * units).sum() / squares.sum() ** 1.5) if squares.sum() > 1e-200 else 0.0
    return Estimate(mean, tuple(errors), skew)


def mcnemar_p(fewer: int, more: float) -> float:
    """The exact one-sided p-value that ``fewer`` is the smaller of two counts of changed rows."""
    return float(bdtr(fewer, fewer + int(more), 0.5)) if int(more) else 1.0


def _spread(parts: np.ndarray, units: float) -> tuple[float, float]:
    return float(np.sqrt((parts * parts).sum() * units / max(units - 1, 1e-9))), units - 1


def _long_run_error(parts: np.ndarray) -> float:
    """The standard error of a sum in time order, from its slowest cosine waves.

    Under strong autocorrelation those waves vary less than the sum does, so each is scaled by the
    ratio that an AR(1) process with the blocks' persistence would give.
    """
    count = min(BLOCKS, len(parts))
    sums = np.add.reduceat(parts, np.linspace(0, len(parts), count, endpoint=False).astype(int))
    if not sums.any():
        return 0.0
    measured = sums[1:] @ sums[:-1] / (sums @ sums)
    persistence = np.clip(measured + (1 + 4 * measured) / count, 0, MAX_PERSISTENCE)  # less bias
    steps = np.arange(count)
    covariance = persistence ** np.abs(steps[:, None] - steps)
    waves = np.sqrt(2) * np.cos(np.pi * np.arange(1, WAVES + 1)[:, None] * (steps + 0.5) / count)
    ratios = covariance.sum() / ((waves @ covariance) * waves).sum(axis=1)
    return float(np.sqrt(np.mean((waves @ sums) ** 2 * ratios)))

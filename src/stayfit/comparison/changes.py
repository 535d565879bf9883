"""Which rows a candidate improves, and which it regresses."""

from dataclasses import dataclass, replace

import numpy as np

from stayfit.learning.metrics import mean
from stayfit.model.outcome import Outcome
from stayfit.model.predictions import Predictions

TOLERATED = 0.5  # a number's error may change by this share of the baseline's mean absolute error
RARE, HARDLY_FLAGGED = 0.2, 0.1  # shares of the rows, and of the positives


@dataclass(frozen=True, eq=False)
class Yardstick:
    """The baseline's record on some rows, against which any candidate is counted."""

    y: np.ndarray
    outcome: Outcome
    errors: np.ndarray  # absolute errors, or whether each row is wrong
    tolerance: float

    def changes(self, decided: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the improved and the regressed rows."""
        if self.outcome.classes:
            wrong = decided != self.y
            return self.errors & ~wrong, wrong & ~self.errors
        growth = np.abs(decided - self.y) - self.errors
        return growth < -self.tolerance, growth > self.tolerance


def yardstick(y: np.ndarray, outcome: Outcome, decided: np.ndarray) -> Yardstick:
    """Take the baseline's measure."""
    if outcome.classes:
        return Yardstick(y, outcome, decided != y, 0.0)
    errors = np.abs(decided - y)
    return Yardstick(y, outcome, errors, TOLERATED * mean(errors))


def telling_threshold(y: np.ndarray, outcome: Outcome, *models: Predictions) -> Outcome:
    """The outcome under which to count changed rows.

    With a rare class almost no row crosses 0.5, so nothing would seem to regress. The threshold
    is then the one at which the first model flags as many rows as there are positives.
    """
    if outcome.task != "binary" or outcome.threshold != 0.5:
        return outcome
    positives = np.count_nonzero(y == outcome.positive)
    flagged = max(np.count_nonzero(model.decided == outcome.positive) for model in models)
    if flagged >= HARDLY_FLAGGED * positives or positives > RARE * len(y):
        return outcome
    chances = outcome.chance(models[0].scores)
    threshold = float(np.partition(chances, -positives)[-positives])
    telling = threshold > chances.min() and not any(model.labels_only for model in models)
    return replace(outcome, threshold=threshold) if telling else outcome

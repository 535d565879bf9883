"""Which rows a candidate improves, and which it regresses."""

from dataclasses import dataclass, replace

import numpy as np

from stayfit.learning.metrics import mean
from stayfit.model.outcome import Outcome
from stayfit.model.predictions import Predictions

TOLERATED = 0.5  # a number's error may change by this share of the baseline's mean absolute error
RARE, HARDLY_FLAGGED = 0.2, 0.1  # shares of the rows, and of the positives
TOP = 0.05


@dataclass(frozen=True, eq=False)
class BaselineErrors:
    """The baseline's record on some rows, against which any candidate is counted."""

    y: np.ndarray
    outcome: Outcome
    decided: np.ndarray
    errors: np.ndarray  # absolute errors, or whether each row is wrong
    tolerance: float

    def changes(self, decided: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the improved and the regressed rows."""
        if self.outcome.classes:
            wrong = decided != self.y
            return self.errors & ~wrong, wrong & ~self.errors
        growth = np.abs(decided - self.y) - self.errors
        return growth < -self.tolerance, growth > self.tolerance


def baseline_errors(y: np.ndarray, outcome: Outcome, decided: np.ndarray) -> BaselineErrors:
    """What the baseline gets wrong, given its classes or values."""
    if outcome.classes:
        return BaselineErrors(y, outcome, decided, decided != y, 0.0)
    errors = np.abs(decided - y)
    return BaselineErrors(y, outcome, decided, errors, TOLERATED * mean(errors))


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


def turnover(old: np.ndarray, new: np.ndarray, outcome: Outcome) -> dict[str, float]:
    """The shares of the baseline's top list that leave it, and of all rows that change their fifth.

    Several classes have no single score to rank by.
    """
    if outcome.task == "multiclass":
        return {}
    signed = (outcome.chance(scores) if outcome.classes else scores for scores in (old, new))
    before, after = (np.argsort(np.argsort(-scores, kind="stable")) for scores in signed)
    listed, fifth = max(round(TOP * len(old)), 1), len(old) / 5
    return {
        "top_replaced": mean(after[before < listed] >= listed),
        "band_changed": mean(before // fifth != after // fifth),
    }

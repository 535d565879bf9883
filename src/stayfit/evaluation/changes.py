"""Which rows a candidate improves, and which it regresses."""

from dataclasses import dataclass, replace

import numpy as np

from stayfit.learning.metrics import mean, row_losses
from stayfit.model.outcome import Outcome
from stayfit.model.predictions import Predictions

TOLERATED = 0.5  # a number's error may change by this share of the baseline's usual error there
SAMPLE_ROWS = 200_000
RARE, HARDLY_FLAGGED = 0.2, 0.1  # shares of the rows, and of the positives
RANGES, RANGE_ROWS = 40, 50  # of the baseline's predictions, in each of which its error is measured


@dataclass(frozen=True, eq=False)
class BaselineErrors:
    """The baseline's record on some rows, against which any candidate is counted."""

    y: np.ndarray
    outcome: Outcome
    decided: np.ndarray
    errors: np.ndarray  # absolute errors, or whether each row is wrong
    tolerance: np.ndarray | float

    def changes(self, decided: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the improved and the regressed rows."""
        if self.outcome.classes:
            wrong = decided != self.y
            return self.errors & ~wrong, wrong & ~self.errors
        growth = value_errors(self.y, decided, self.outcome) - self.errors
        return growth < -self.tolerance, growth > self.tolerance


def value_errors(y: np.ndarray, values: np.ndarray, outcome: Outcome) -> np.ndarray:
    """Absolute errors. A quantile is meant to lie to one side, so its are pinball losses."""
    return row_losses(y, values, outcome) if outcome.quantile else np.abs(values - y)


def baseline_errors(
    y: np.ndarray, outcome: Outcome, decided: np.ndarray, domains: np.ndarray | None = None
) -> BaselineErrors:
    """What the baseline gets wrong, given its classes or values."""
    if outcome.classes:
        return BaselineErrors(y, outcome, decided, decided != y, 0.0)
    errors = value_errors(y, decided, outcome)
    return BaselineErrors(
        y, outcome, decided, errors, TOLERATED * _usual_errors(decided, errors, domains)
    )


def _usual_errors(values: np.ndarray, errors: np.ndarray, domains: np.ndarray | None) -> np.ndarray:
    """For each row, the mean error among predictions of its size, and in its domain.

    One tolerance for all would mostly tell large stores from small ones.
    """
    step = len(values) // SAMPLE_ROWS + 1
    order = step * np.argsort(values[::step], kind="stable")
    ranges = np.array_split(order, int(np.clip(len(order) // RANGE_ROWS, 1, RANGES)))
    centres, index = np.unique([values[rows].mean() for rows in ranges], return_inverse=True)
    sizes = np.bincount(index, [errors[rows].mean() for rows in ranges]) / np.bincount(index)
    usual = np.maximum(np.interp(values, centres, sizes), 1e-3 * mean(errors) + 1e-300)
    if domains is None:
        return usual
    ratios = (np.bincount(domains, errors / usual) + RANGE_ROWS) / (
        np.bincount(domains) + RANGE_ROWS
    )
    return usual * ratios[domains]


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

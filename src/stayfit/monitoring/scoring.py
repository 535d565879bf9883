"""A period's scores: real where its labels are in, and estimated where they are not."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from stayfit.evaluation import estimates
from stayfit.evaluation.estimates import Belief, Terms
from stayfit.evaluation.expectations import summary_score
from stayfit.learning.splits import evenly
from stayfit.model.expectations import Expectations, Level
from stayfit.model.outcome import Outcome
from stayfit.monitoring.stream import Period

Source = Literal["labels", "some labels", "estimate", "corrected estimate", "none"]

COMPLETE = 0.99  # the share of rows with labels
SELECTED = 3.5  # standard errors between the scores of labelled rows and of the others
COMMON_CLASS = 0.6  # of the rows. 20 random labels are all but never all of a rarer class
CORRECTION_ERROR = 0.2  # of what a correction changes, and so may have got wrong
SAMPLE_CELLS = 40_000  # rows × classes from which an estimate comes
Z = 1.959964


@dataclass(frozen=True, eq=False)
class PeriodScores:
    source: Source
    levels: dict[str, Level]  # by score. That of RMSE is its square
    usable: np.ndarray  # for each row, whether its label counts
    # By score, where all labels are in: how far the estimate missed, and the score's own error.
    misses: dict[str, tuple[float, float]]

    @property
    def metrics(self) -> dict[str, float]:
        """Each score with its 95% interval."""
        metrics = {}
        for name, level in self.levels.items():
            ends = np.array([0, -Z, Z]) * level.error + level.mean
            ends = np.clip(ends, 0, 1 if name in ("accuracy", "auc") else np.inf)
            ends = np.sqrt(ends) if name == "rmse" else ends
            metrics |= dict(zip((name, f"{name}_low", f"{name}_high"), ends.tolist(), strict=True))
        return metrics


def usable_labels(period: Period, outcome: Outcome, expected: Expectations) -> np.ndarray:
    """The labelled rows, unless they are too few, or plainly not a random sample.

    Defaults come before repayments, so the rows that are labelled first have higher scores.
    """
    labelled = ~np.isnan(period.y)
    nothing = np.zeros_like(labelled)
    if period.weight is not None and not period.weight[labelled].any():
        return nothing
    if labelled.mean() >= COMPLETE:
        return labelled
    if labelled.sum() < estimates.FEWEST_LABELS:
        return nothing
    if _differ_in_score(period, labelled, outcome):
        return nothing
    return nothing if _are_one_class(period, labelled, outcome, expected) else labelled


def _differ_in_score(period: Period, labelled: np.ndarray, outcome: Outcome) -> bool:
    """Whether the labelled rows have clearly higher or lower scores than the others."""
    # Ties are broken at random, since labels often arrive in the order of the rows.
    jitter = np.random.default_rng(0).random(len(period)) * 1e-12
    ranks = np.argsort(np.argsort(summary_score(period.predictions.scores, outcome) + jitter))
    error = ranks.std() * np.sqrt(1 / labelled.sum() + 1 / (~labelled).sum())
    return bool(abs(ranks[labelled].mean() - ranks[~labelled].mean()) >= SELECTED * error)


def _are_one_class(
    period: Period, labelled: np.ndarray, outcome: Outcome, expected: Expectations
) -> bool:
    """Whether all the labels are of one class, as when only events are reported.

    The scores of a weak model do not show that.
    """
    y = period.y[labelled]
    if not outcome.classes or y.min() < y.max():
        return False
    belief = estimates.belief_in(period.predictions.scores, outcome, expected)
    assert belief is not None
    return bool(outcome.probabilities(belief.scores)[:, int(y[0])].mean() < COMMON_CLASS)


def score_period(
    period: Period,
    outcome: Outcome,
    expected: Expectations,
    corrected: Belief | None,
    *,
    broken: bool,
) -> PeriodScores:
    """Where a column is ``broken``, ``corrected`` holds the sampled rows' likely targets."""
    usable = usable_labels(period, outcome, expected)
    if broken:
        estimated = _corrected_estimate(period, outcome, expected, corrected)
    else:
        estimated = _estimate(period, outcome, expected)
    y = period.labels(usable, outcome)
    weight = period.weights(usable)
    real = {}
    if usable.any():
        real = estimates.real_terms(period.predictions.take(usable), y, outcome, weight)
    if usable.mean() >= COMPLETE:
        levels = {name: estimates.level_of(values, weight) for name, values in real.items()}
        misses = {
            name: (estimated[name].mean - level.mean, level.error)
            for name, level in levels.items()
            if name in estimated
        }
        return PeriodScores("labels", levels, usable, misses)
    levels = {
        name: Level(level.mean, float(np.hypot(level.error, expected.misses.get(name, 0))))
        for name, level in estimated.items()
    }
    if real:
        terms = {} if broken else _terms(period, np.arange(len(period)), outcome, expected)
        for name, values in real.items():
            own = terms.get(name)
            levels[name] = estimates.with_some_labels(own, values, usable, period.weight)
        return PeriodScores("some labels", levels, usable, {})
    if not levels:
        return PeriodScores("none", levels, usable, {})
    return PeriodScores("corrected estimate" if broken else "estimate", levels, usable, {})


def _terms(
    period: Period, rows: np.ndarray, outcome: Outcome, expected: Expectations
) -> Mapping[str, Terms]:
    """By score, what each row is expected to add if the model's own scores are right."""
    predictions = period.predictions.take(rows)
    belief = estimates.belief_in(predictions.scores, outcome, expected)
    return estimates.expected_terms(predictions, belief, outcome) if belief else {}


def _estimate(period: Period, outcome: Outcome, expected: Expectations) -> dict[str, Level]:
    """The scores without labels. Their errors allow for sampling, here and in the reference."""
    rows = evenly(np.arange(len(period)), SAMPLE_CELLS // outcome.outputs)
    wider, levels = np.sqrt(1 + len(rows) / expected.rows), {}
    for name, terms in _terms(period, rows, outcome, expected).items():
        level = estimates.without_labels(terms, period.weights(rows))
        levels[name] = Level(level.mean, level.error * wider)
    return levels


def _corrected_estimate(
    period: Period, outcome: Outcome, expected: Expectations, corrected: Belief | None
) -> dict[str, Level]:
    """The scores under a fault. The more the correction changes one, the wider is its error."""
    if corrected is None:
        return {}
    predictions = period.predictions.take(period.sampled)
    weight = period.weights(period.sampled)
    uncorrected = _terms(period, period.sampled, outcome, expected)
    levels = {}
    for name, terms in estimates.expected_terms(predictions, corrected, outcome).items():
        level = estimates.without_labels(terms, weight)
        change = level.mean - estimates.without_labels(uncorrected.get(name, terms), weight).mean
        error = np.hypot(level.error * np.sqrt(2), CORRECTION_ERROR * change)
        levels[name] = Level(level.mean, float(error))
    return levels

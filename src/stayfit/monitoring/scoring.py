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

Source = Literal["labels", "some labels", "estimate", "second opinion", "none"]

COMPLETE = 0.99  # the share of rows with labels
SELECTED = 3.5  # standard errors between the scores of labelled rows and of the others
COMMON_CLASS = 0.6  # of the rows. 20 random labels are all but never all of a rarer class
DOUBT = 0.2  # of what a second opinion changes, and so may have got wrong
SAMPLE_CELLS = 40_000  # rows × classes from which an estimate comes
Z = 1.959964


@dataclass(frozen=True, eq=False)
class Scored:
    source: Source
    levels: dict[str, Level]  # by score. That of RMSE is its square
    usable: np.ndarray  # marks the rows whose labels count
    misses: dict[
        str, tuple[float, float]
    ]  # of the estimate, where the truth is known, and its error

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


def usable_labels(period: Period, outcome: Outcome, known: Expectations) -> np.ndarray:
    """The labelled rows, unless they are too few, or plainly no random few.

    Defaults come before repayments, so the rows that are labelled first have higher scores.
    """
    labelled = ~np.isnan(period.y)
    if labelled.mean() >= COMPLETE:
        return labelled
    if labelled.sum() < estimates.FEWEST_LABELS:
        return labelled & False
    selected = _by_score(period, labelled, outcome) or _by_class(period, labelled, outcome, known)
    return labelled & (not selected)


def _by_score(period: Period, labelled: np.ndarray, outcome: Outcome) -> bool:
    """Whether the labelled rows have clearly higher or lower scores than the others."""
    ranks = np.argsort(
        np.argsort(summary_score(period.model.scores, outcome) + _jitter(len(period)))
    )
    error = ranks.std() * np.sqrt(1 / labelled.sum() + 1 / (~labelled).sum())
    return bool(abs(ranks[labelled].mean() - ranks[~labelled].mean()) >= SELECTED * error)


def _by_class(period: Period, labelled: np.ndarray, outcome: Outcome, known: Expectations) -> bool:
    """Whether all the labels are of one class, as when only events are reported.

    The scores of a weak model do not show that.
    """
    y = period.y[labelled]
    if not outcome.classes or y.min() < y.max():
        return False
    belief = estimates.belief_in(period.model.scores, outcome, known)
    assert belief is not None
    return bool(outcome.probabilities(belief.scores)[:, int(y[0])].mean() < COMMON_CLASS)


def score_period(
    period: Period, outcome: Outcome, known: Expectations, second: Belief | None, *, broken: bool
) -> Scored:
    """``second`` is a second opinion on the sampled rows, where a column is ``broken``."""
    usable = usable_labels(period, outcome, known)
    y = period.y[usable].astype(int) if outcome.classes else period.y[usable]
    weight = None if period.weight is None else period.weight[usable]
    real = (
        estimates.real_terms(period.model.take(usable), y, outcome, weight) if usable.any() else {}
    )
    rows = (
        period.sampled
        if broken
        else evenly(np.arange(len(period)), SAMPLE_CELLS // outcome.outputs)
    )
    guesses = _estimate(period, rows, outcome, known, second, broken=broken)
    if usable.mean() >= COMPLETE:
        levels = {name: estimates.level_of(values, weight) for name, values in real.items()}
        gaps = {
            n: (g.mean - levels[n].mean, levels[n].error) for n, g in guesses.items() if n in levels
        }
        return Scored("labels", levels, usable, {} if broken else gaps)
    spread = {
        n: Level(g.mean, float(np.hypot(g.error, known.misses.get(n, 0))))
        for n, g in guesses.items()
    }
    if not real:
        source = "none" if not guesses else "second opinion" if broken else "estimate"
        return Scored(source, spread, usable, {})
    terms = {} if broken else _terms(period, np.arange(len(period)), outcome, known)
    for name, values in real.items():
        spread[name] = estimates.with_some_labels(terms.get(name), values, usable, period.weight)
    return Scored("some labels", spread, usable, {})


def _terms(
    period: Period, rows: np.ndarray, outcome: Outcome, known: Expectations
) -> Mapping[str, Terms]:
    model = period.model.take(rows)
    belief = estimates.belief_in(model.scores, outcome, known)
    return estimates.expected_terms(model, belief, outcome) if belief else {}


def _estimate(
    period: Period,
    rows: np.ndarray,
    outcome: Outcome,
    known: Expectations,
    second: Belief | None,
    *,
    broken: bool,
) -> dict[str, Level]:
    """The scores without labels. Their errors hold the luck of this period and of the reference."""
    if broken and second is None:
        return {}
    weight = None if period.weight is None else period.weight[rows]
    own = {
        n: estimates.without_labels(t, weight)
        for n, t in _terms(period, rows, outcome, known).items()
    }
    if second is None:
        wider = np.sqrt(1 + len(rows) / known.rows)
        return {name: Level(level.mean, level.error * wider) for name, level in own.items()}
    levels = {}
    for name, terms in estimates.expected_terms(period.model.take(rows), second, outcome).items():
        level = estimates.without_labels(terms, weight)
        doubt = DOUBT * (level.mean - own.get(name, level).mean)
        levels[name] = Level(level.mean, float(np.hypot(level.error * np.sqrt(2), doubt)))
    return levels


def _jitter(rows: int) -> np.ndarray:
    """Breaks ties at random, since labels often arrive in the order of the rows."""
    return np.random.default_rng(0).random(rows) * 1e-12

"""Choosing how closely the candidate is tied to the baseline. No choice costs a fit.

A few thousand validation rows hold only dozens of changed ones, too few to choose by. So each
row counts by the chance that it improves or regresses, under the best estimate of the truth.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from stayfit.comparison.changes import Yardstick
from stayfit.learning.boosting import link_of
from stayfit.learning.metrics import row_losses
from stayfit.model.predictions import Predictions
from stayfit.model.predictors.held import Tie
from stayfit.tuning.objective import Objective

# Floors on the share of the gain that is kept, without which a high penalty would copy the
# baseline: until the regressed rows are halved, and beyond. A stand-in for the baseline has to
# hold more rows in order to save as many.
GAIN_KEPT, GAIN_KEPT_IMITATED = (0.88, 0.95), (0.84, 0.92)
HALVED = 0.45
AIM = 1.2  # over 1 + penalty: the share of the regressed rows that a tie sets out to leave
NEGLIGIBLE = 1e-4  # a gain in accuracy, or in relative error, that may always be given up
MAX_EXTRA_LOSS = 0.01
BLENDS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)
REACHES = (0.0, 0.04, 0.08, 0.12, 0.16, 0.2, 0.25, 0.3, 0.36, 0.43, 0.5, 0.6, 0.8, 1.1)
FREE = 0.9  # of the tolerance, which is measured on other rows than it will be applied to
# The most that an anchor is believed. It meets a fast trial here, on rows that it may have seen.
BELIEVED = 0.1
IMITATED_BLEND = 0.2  # more of a stand-in mostly adds its own errors
WORTHWHILE = 0.97  # a tie must cut the regressed rows to this share, to be worth its size
MAX_CELLS = 60_000


@dataclass(frozen=True)
class Choice:
    """A tie, and what is expected of it."""

    tie: Tie
    gain: float
    regressed: float  # beyond what is acceptable
    loss: float


@dataclass(frozen=True, eq=False)
class Forecast:
    """What is expected of any predictions, if ``truth`` gives each row's distribution."""

    objective: Objective
    measure: Yardstick
    baseline: np.ndarray  # its answers
    truth: np.ndarray

    def of(self, tie: Tie, scores: np.ndarray) -> Choice:
        expect = self._classes if self.measure.outcome.classes else self._numbers
        regressed, gain, loss = expect(scores)
        return Choice(tie, gain, self.objective.harm(regressed), self.objective.average(loss))

    def _classes(self, scores: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        outcome, rows = self.measure.outcome, np.arange(len(scores))
        chances, decided = outcome.probabilities(self.truth), outcome.decide(scores)
        changed = decided != self.baseline
        regressed = chances[rows, self.baseline] * changed
        loss = -(chances * np.log(outcome.probabilities(scores) + 1e-9)).sum(axis=1)
        gains = chances[rows, decided] * changed - regressed
        if outcome.task == "binary":  # a threshold says what the two kinds of error cost
            gains = 2 * changed * (outcome.chance(self.truth) - outcome.threshold)
            gains *= np.where(decided == outcome.positive, 1, -1)
            regressed = np.clip((changed - gains) / 2, 0, 1)
        return regressed, self.objective.average(gains), loss

    def _numbers(self, scores: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        """Each row's own residual counts on both sides of the truth."""
        outcome, residual = self.measure.outcome, self.measure.y - self.truth
        outcome = replace(outcome, metric="squared") if outcome.metric == "poisson" else outcome
        sides = []
        for y in (self.truth + residual, self.truth - residual):
            _, worse = replace(self.measure, y=y, errors=np.abs(y - self.baseline)).changes(scores)
            sides.append([worse, *(row_losses(y, s, outcome) for s in (scores, self.baseline))])
        regressed, loss, before = np.mean(sides, axis=0)
        power = 0.5 if outcome.metric == "squared" else 1
        ratio = self.objective.average(loss) / (self.objective.average(before) or 1)
        return regressed, 1 - ratio**power, np.zeros(len(loss))


def choose_tie(
    objective: Objective,
    scores: np.ndarray,
    anchor: np.ndarray,
    baseline: Predictions,
    plain: Tie,
    *,
    unseen: bool,
    exact: bool,
    timed: bool,
) -> Choice:
    """The tie with the most gain among those that reach the aim, or else the nearest to it.

    The penalty sets the aim. I - penalty × R itself would hold too few numbers, since a value
    just beyond the tolerance is about as likely to improve as to regress.

    ``plain`` has no blend and no reach. ``unseen`` says that the baseline never saw these rows,
    and ``exact`` that the anchor is the baseline itself. Where rows are ``timed``, a blend lags
    behind a trend, so it goes no further than the validation rows bear out.
    """
    measure, link = objective.baseline, link_of(objective.outcome)
    assert measure is not None
    limit = 0.0 if baseline.labels_only else BLENDS[-1] if unseen else BELIEVED
    blends = [blend for blend in BLENDS if blend <= limit]
    borne_out = min(blends, key=lambda b: objective.loss(Tie(b).apply(scores, anchor, link)))
    truth = Tie(min(borne_out, BELIEVED)).apply(scores, anchor, link)
    forecast = Forecast(objective, measure, baseline.decided, truth)
    scale = 1.0 if measure.outcome.classes else 4 * measure.tolerance
    plain = replace(plain, free=FREE * measure.tolerance)
    limit = borne_out * unseen if timed or baseline.labels_only else BLENDS[-1]
    limit = limit if exact else min(limit, IMITATED_BLEND)
    blends = [blend for blend in BLENDS[1 :: 1 + 2 * (scores.size > MAX_CELLS)] if blend <= limit]
    ties = [replace(plain, blend=b, reach=scale * r) for b, r in product([0.0, *blends], REACHES)]
    choices = [forecast.of(tie, tie.apply(scores, anchor, link)) for tie in ties]
    untied, most = choices[0], max(choice.gain for choice in choices)
    kept = GAIN_KEPT if exact else GAIN_KEPT_IMITATED
    floors = [min(untied.gain, share * most, most - NEGLIGIBLE) for share in kept]
    allowed = [
        choice
        for choice in choices
        if choice.gain >= floors[choice.regressed < HALVED * untied.regressed]
        and choice.loss <= max(untied.loss, 0) * (1 + MAX_EXTRA_LOSS)  # certainty rounds below 0
    ]
    aim = AIM * untied.regressed / (1 + objective.search.penalty)
    best = max(allowed, key=lambda c: (-max(c.regressed, aim), c.gain, -c.regressed))
    return best if best.regressed < WORTHWHILE * untied.regressed else untied

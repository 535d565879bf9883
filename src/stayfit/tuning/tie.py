"""The tie: how much of the old model goes into the sum, and how it is aligned first.

No choice costs a fit. A few thousand rows hold only dozens of changed ones, too few to choose by.
So each row counts by the chance that it improves or regresses.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import get_args

import numpy as np

from stayfit.evaluation.changes import value_errors
from stayfit.learning.metrics import mean, row_losses
from stayfit.model.predictors.trees import CLIP
from stayfit.model.provenance import Alignment
from stayfit.tuning.objective import Objective

SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
USUAL_PENALTY = 1.5  # at which the old model gets at most half, unless more lowers the loss
# What steadiness may cost at the usual penalty: a share of the gain over the baseline, within
# these shares of the loss. Without such a limit, the objective would copy a bad old model
# wherever that changes no decision.
GAIN_COST, LOSS_COSTS = 0.1, (0.006, 0.025)
ABOUT = 0.05  # of the rows that the new bag improves: a difference in the objective that is none
NOISE_ROWS = 2  # nor is a difference of so few rows
AT_CUTOFFS = 2  # times the penalty, for those limits, where the user acts on bands or a top list
# The old model's part in the estimate of the truth. Without it, no change would seem harmful.
BELIEVED = 0.25
SCALES = 0.2, 5.0

type Line = tuple[float, np.ndarray]  # a scale, and a shift for each output


@dataclass(frozen=True)
class TieChoice:
    share: float = 0.0
    alignment: Alignment = "none"


def alignments(new: np.ndarray, old: np.ndarray) -> dict[Alignment, Line]:
    """The lines that give the old raw output the new one's mean, or also its spread."""
    spreads = []
    for raw in (new, old):
        centred = raw - raw.mean(axis=0)
        if raw.shape[1] > 1:  # what all the classes of a row share has no effect
            centred -= centred.mean(axis=1, keepdims=True)
        spreads.append(centred.std())
    scale = float(np.clip(spreads[0] / spreads[1], *SCALES)) if spreads[1] > 1e-12 else 1.0
    return {
        "none": (1.0, np.zeros(old.shape[1])),
        "shift": (1.0, new.mean(axis=0) - old.mean(axis=0)),
        "shift and scale": (scale, new.mean(axis=0) - scale * old.mean(axis=0)),
    }


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Raw outputs for some rows, by members that were not trained on them."""

    new: np.ndarray
    old: Mapping[Alignment, np.ndarray]

    def tied(self, tie: TieChoice) -> np.ndarray:
        if not tie.share:
            return self.new
        return (1 - tie.share) * self.new + tie.share * self.old[tie.alignment]

    def take(self, rows: np.ndarray) -> HeldOut:
        return HeldOut(self.new[rows], {name: raw[rows] for name, raw in self.old.items()})


@dataclass(frozen=True, eq=False)
class TieChooser:
    """Chooses by the objective, among the ties that cost little loss."""

    objective: Objective
    held: HeldOut
    baseline: np.ndarray  # its scores
    fair: bool  # whether the labels can be trusted: the old model has not seen them

    def choose(self, rows: np.ndarray) -> TieChoice:
        """The best tie on the marked rows."""
        objective = self.objective.only(rows)
        strength = self.objective.search.penalty / USUAL_PENALTY
        strength *= AT_CUTOFFS if objective.above else 1
        if not objective.weight.any():
            return TieChoice()
        losses = {tie: objective.average(each[2]) for tie, each in self._expected.items()}
        best = min(losses, key=losses.__getitem__)
        gain = objective.average(self._losses(self.baseline)) - losses[best]
        least, highest = (cost * losses[best] for cost in LOSS_COSTS)
        allowed = strength * min(max(GAIN_COST * gain, least), highest)
        most = max(strength / (1 + strength), best.share)
        values = {}
        for tie, (improved, regressed, own) in self._expected.items():
            extra = own - self._expected[best][2]
            error = np.sqrt(mean(extra**2, objective.weight) / rows.sum()) if self.fair else 0
            if tie.share <= most and losses[tie] - losses[best] <= allowed + min(
                error / 2, allowed
            ):
                values[tie] = objective.value(improved, regressed)
        # Of those that are about as good, the largest share is steadiest at other cut-offs.
        level = max(values.values()) - ABOUT * objective.average(self._expected[TieChoice()][0])
        level -= NOISE_ROWS / rows.sum()
        good = [tie for tie, value in values.items() if value >= level]
        return max(good, key=lambda tie: (tie.share, values[tie], -losses[tie]))

    def _scores(self, tie: TieChoice) -> np.ndarray:
        return self.objective.scores(self.held.tied(tie))

    @cached_property
    def _truth(self) -> np.ndarray:
        """The best estimate of each row's probabilities or value."""
        return self._scores(TieChoice(BELIEVED, "shift and scale") if self.fair else TieChoice())

    @cached_property
    def _expected(self) -> dict[TieChoice, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """By tie: each row's chance to improve, its chance to regress, and its loss."""
        ties = [TieChoice(), *(TieChoice(*pair) for pair in product(SHARES, get_args(Alignment)))]
        if self.objective.outcome.quantile:  # the sum's coverage is mended by one shift
            ties = [tie for tie in ties if not tie.share or tie.alignment != "none"]
        return {t: (*self._changes(scores := self._scores(t)), self._losses(scores)) for t in ties}

    def _changes(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The changes in the answers, and at each further cut-off."""
        expect = self._class_changes if self.objective.outcome.classes else self._value_changes
        improved, regressed = expect(scores)
        for cut, above, crossed in self.objective.crossings(scores):
            right = np.where(above, self._belongs_above(cut), 1 - self._belongs_above(cut))
            improved, regressed = improved + crossed * right, regressed + crossed * (1 - right)
        return improved, regressed

    def _belongs_above(self, cut: float) -> np.ndarray:
        """Each row's chance of that. A cut-off on a probability says what the two errors cost."""
        outcome = self.objective.outcome
        if not outcome.classes:
            return np.mean([y >= cut for y in self._mirrored], axis=0)
        odds = outcome.chance(self._truth) * (1 - cut)
        return odds / np.maximum(odds + (1 - outcome.chance(self._truth)) * cut, 1e-300)

    def _class_changes(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self.objective.baseline is not None
        outcome, before = self.objective.baseline.outcome, self.objective.baseline.decided
        after = outcome.decide(scores)
        if outcome.task == "binary":
            flag = self._belongs_above(outcome.threshold)
            right = np.where(after == outcome.positive, flag, 1 - flag)
            return right * (after != before), (1 - right) * (after != before)
        rows = np.arange(len(scores))
        right, wrong = self._truth[rows, after], self._truth[rows, before]
        return right * (after != before), wrong * (after != before)

    def _value_changes(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = self.objective.baseline
        assert errors is not None
        sides = [
            replace(errors, y=y, errors=value_errors(y, errors.decided, errors.outcome))
            for y in self._mirrored
        ]
        improved, regressed = np.mean([side.changes(scores) for side in sides], axis=0)
        return improved, regressed

    @cached_property
    def _mirrored(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's target, and the same as far on the other side of the truth."""
        y = self.objective.y
        return y, y if self.objective.outcome.quantile else 2 * self._truth - y

    def _losses(self, scores: np.ndarray) -> np.ndarray:
        """Each row's loss, or where labels would flatter the old model, its expected loss."""
        outcome = self.objective.outcome
        if self.fair:
            return row_losses(self.objective.y, scores, outcome)
        if outcome.classes:
            logs = np.log(np.maximum(outcome.probabilities(scores), CLIP))
            return -(outcome.probabilities(self._truth) * logs).sum(axis=1)
        return (self.objective.y - self._truth) ** 2 + (scores - self._truth) ** 2

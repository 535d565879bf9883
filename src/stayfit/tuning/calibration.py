"""Putting a class-weighted baseline back on the scale of probabilities."""

from dataclasses import dataclass, replace

import numpy as np

from stayfit.learning.labelled import Labelled
from stayfit.learning.metrics import mean
from stayfit.model.outcome import Outcome
from stayfit.model.predictors.trees import to_raw, to_scores
from stayfit.model.scorer import Scorer

SKEWED = 0.5  # log-odds between the mean score and the true rate, on old and new rows alike
SIGMAS = 4
SAMPLE_ROWS = 20_000


@dataclass(frozen=True)
class Recalibration:
    """A slope and an offset for the baseline's log-odds, and its threshold on the new scale."""

    line: tuple[float, float]
    outcome: Outcome
    note: str

    def apply(self, baseline: Scorer | None) -> Scorer | None:
        return baseline and replace(baseline, recalibration=self.line)


def recalibrate(
    baseline: Scorer,
    rows: Labelled,
    train: np.ndarray,
    validation: np.ndarray,
    *,
    keep_threshold: bool,
) -> Recalibration | None:
    """Platt's scaling, if the baseline is off on its old rows too, where drift is no excuse."""
    outcome = rows.outcome
    if outcome.task != "binary" or baseline.own:
        return None
    old, held = rows.take(train[:: len(train) // SAMPLE_ROWS + 1]), rows.take(validation)
    found = [part.predictions(baseline) for part in (old, held)]
    skews = [_skew(part, p.scores) for part, p in zip((old, held), found, strict=True)]
    if found[0].labels_only or skews[0] * skews[1] <= 0 or min(map(abs, skews)) < SKEWED:
        return None
    slope, offset = _fit_line(to_raw(found[1].scores, "logit"), held)
    cut = to_raw(outcome.chance(np.array(outcome.threshold)), "logit")
    carried = float(outcome.chance(to_scores(slope * cut + offset, "logit")))
    claimed = mean(outcome.chance(found[1].scores), held.weight)
    rate = mean(held.y == outcome.positive, held.weight)
    positive = outcome.classes[outcome.positive]
    note = (
        f"The baseline's scores are not probabilities: they average {claimed:.1%} where "
        f'{rate:.1%} of the rows are "{positive}", as after training with class weights. '
        f"It was recalibrated, and its threshold of {outcome.threshold:g} is {carried:.3g} on the "
        "candidate's scale. Move any cut-off that you apply to the scores likewise."
    )
    carried = outcome.threshold if keep_threshold else float(np.clip(carried, 1e-6, 1 - 1e-6))
    return Recalibration((slope, offset), replace(outcome, threshold=carried), note)


def _skew(rows: Labelled, scores: np.ndarray) -> float:
    claimed, rate = mean(scores, rows.weight), mean(rows.y, rows.weight)
    if abs(claimed - rate) < SIGMAS * np.sqrt(claimed * (1 - claimed) / len(rows)):
        return 0.0
    return float(np.diff(to_raw(np.array([rate, claimed]), "logit"))[0])


def _fit_line(raw: np.ndarray, rows: Labelled) -> tuple[float, float]:
    from scipy.optimize import minimize

    def loss(line: np.ndarray) -> float:
        odds = line[0] * raw + line[1]
        return mean(np.logaddexp(0, odds) - rows.y * odds, rows.weight)

    slope, offset = minimize(loss, [1.0, 0.0], bounds=[(0.2, 5), (-15, 15)]).x
    return float(slope), float(offset)

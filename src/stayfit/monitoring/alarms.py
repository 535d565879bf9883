"""When to retrain. The tests are run again and again, so their level is that of a year of runs."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from stayfit.drift.statistics import psi
from stayfit.evaluation.expectations import answer_terms, summary_score
from stayfit.learning.metrics import LOSS_NAMES, row_losses
from stayfit.model.expectations import Expectations, Level
from stayfit.model.outcome import Outcome
from stayfit.monitoring.stream import Period
from stayfit.report.blocks import show
from stayfit.table.cells import fold

FEWEST_RUNS = 52  # in a year
OVERALL, BY_DOMAIN, SHIFTS = 0.04, 0.004, 0.002  # each test's chance of a false alarm in a year
WINDOWS = 1, 2, 4, 8  # of the last labelled periods. They overlap, and so count as about two tests
MATERIAL = 0.04  # a rise in the loss that is worth a refresh
FEWEST_ROWS = 50  # whose loss is tested
LARGE_SHIFT, LARGE_PSI = 0.25, 0.25  # of the share flagged or of the mean; of the distribution


def loss_sums(period: Period, usable: np.ndarray, outcome: Outcome, domains: int) -> np.ndarray:
    """The sums from which ``_mean_loss`` works: a row for all the rows, then one for each domain.

    Those of several periods can be added.
    """
    losses = row_losses(period.labels(usable, outcome), period.predictions.scores[usable], outcome)
    ones = np.ones(len(losses))
    weight = ones if period.weight is None else period.weight[usable]
    terms = ones, weight, weight * losses, weight**2, weight**2 * losses, (weight * losses) ** 2
    sums = np.array([np.bincount(period.domains[usable], t, max(domains, 1)) for t in terms]).T
    return np.vstack([sums.sum(axis=0), sums])


def _mean_loss(sums: np.ndarray) -> Level | None:
    """The weighted mean loss with its standard error, or None if too few rows count."""
    rows, weight, weighted_loss, w2, w2_loss, w2_loss2 = sums  # w2 is the squared weight
    if rows < FEWEST_ROWS or not weight:
        return None
    loss = weighted_loss / weight
    variance = max(w2_loss2 - 2 * loss * w2_loss + loss**2 * w2, 0) / weight**2
    return Level(loss, np.sqrt(variance))


def higher_loss(
    periods: Sequence[np.ndarray],
    expected: Expectations,
    domains: Sequence[str],
    outcome: Outcome,
    runs: float,
) -> str:
    """A reason to retrain, if the last periods' loss is clearly above the usual. Otherwise "".

    ``periods`` holds the ``loss_sums`` of each labelled period so far. A year has ``runs`` tests.
    """
    if expected.loss is None:
        return ""
    tests = [(0, "", expected.loss, OVERALL)] + [
        (place, f' in the domain "{name}"', usual, BY_DOMAIN / len(expected.domains))
        for place, name in enumerate(domains, 1)
        if (usual := usual_in(name, expected))
    ]
    for group, where, usual, level in tests:
        swing = expected.swing * usual.mean / (expected.loss.mean or 1)
        for count in (count for count in WINDOWS if count <= len(periods)):
            now = _mean_loss(np.sum([sums[group] for sums in periods[-count:]], axis=0))
            if now is None or now.mean <= (1 + MATERIAL) * usual.mean:
                continue
            with_swing = Level(usual.mean, np.sqrt(usual.error**2 + swing**2 / count))
            if _clearly_above(now, with_swing, level / runs / 2):
                return _rise(now, usual, outcome, count, where)
    return ""


def _clearly_above(now: Level, usual: Level, level: float) -> bool:
    """A mean of losses is skewed, and its cube root is nearly normal (Wilson and Hilferty)."""
    errors = [each.error / (3 * np.cbrt(each.mean) ** 2) for each in (now, usual) if each.mean]
    return np.cbrt(now.mean) - np.cbrt(usual.mean) > -ndtri(level) * np.linalg.norm(errors)


def usual_in(domain: str, expected: Expectations) -> Level | None:
    """A domain's expected loss, whatever the case of its letters."""
    return next(
        (usual for name, usual in expected.domains.items() if fold(name) == fold(domain)), None
    )


def prediction_shift(
    period: Period, expected: Expectations, outcome: Outcome, runs: float
) -> tuple[float, str]:
    """The stability index (PSI) of the predictions, and in words any shift that is large."""
    summary = summary_score(period.predictions.scores, outcome)
    bins = np.bincount(np.searchsorted(expected.edges, summary), minlength=len(expected.shares))
    index = psi(np.array(expected.shares), (bins + 0.5) / (bins + 0.5).sum())
    sampling = 1 / len(period) + 1 / expected.rows  # the variance of a difference of two means
    terms = answer_terms(period.predictions, outcome)
    for place, (values, usual_range) in enumerate(zip(terms, expected.answers, strict=False)):
        usual, low, high = usual_range
        level, spread = values.mean(), values.std()
        large = LARGE_SHIFT * max(abs(usual), spread)
        if outcome.classes or place:  # a share of the rows
            spread = max(spread, np.sqrt(usual * (1 - usual)))
            large = LARGE_SHIFT * max(min(usual, 1 - usual), 0.02)
        chance = -ndtri(SHIFTS / runs / 2 / len(terms)) * spread * np.sqrt(sampling)
        if abs(level - usual) > large and max(level - high, low - level) > chance:
            return index, _shift(outcome, place, usual, level)
    steady = all(high - low <= LARGE_SHIFT * abs(usual) for usual, low, high in expected.answers)
    if steady and index > LARGE_PSI + 5 * len(bins) * sampling:
        reason = f"The predictions are spread very differently (a stability index of {index:.2f})."
        return index, reason
    return index, ""


def _rise(now: Level, usual: Level, outcome: Outcome, periods: int, where: str) -> str:
    span = "the last labelled period" if periods == 1 else f"the last {periods} labelled periods"
    size = f"{now.mean / usual.mean - 1:.0%} higher" if usual.mean else "higher"
    return (
        f"Over {span}, the {LOSS_NAMES[outcome.metric]}{where} is {size} than expected "
        f"({show(now.mean)} against {show(usual.mean)}), which chance does not explain."
    )


def _shift(outcome: Outcome, place: int, usual: float, level: float) -> str:
    what = "The mean prediction"
    if outcome.bands and place:
        what = f"The share of rows in band {place} or above"
    elif outcome.classes:
        label = outcome.classes[outcome.positive if outcome.task == "binary" else place]
        what = f'The share of rows that are given "{label}"'
    before, now = (show(value, percent=bool(outcome.classes or place)) for value in (usual, level))
    return f"{what} {'rose' if level > usual else 'fell'} from {before} to {now}."

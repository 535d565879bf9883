"""When to retrain. The tests are run again and again, so their level is that of a year of runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from stayfit.evaluation.expectations import answer_terms, summary_score
from stayfit.learning.metrics import LOSS_NAMES, row_losses
from stayfit.model.expectations import Expectations, Level
from stayfit.model.outcome import Outcome
from stayfit.monitoring.stream import Period
from stayfit.report.blocks import show
from stayfit.table.cells import fold

RUNS = 52  # in a year, of which 4% may raise a false alarm between them
OVERALL, BY_DOMAIN, SHIFTS = 0.04 / RUNS, 0.004 / RUNS, 0.002 / RUNS
WINDOWS = 1, 2, 4, 8  # of the last labelled periods. They overlap, and so count as about two tests
MATERIAL = 0.04  # a rise in the loss that is worth a refresh
DOMAIN_ROWS = 50
LARGE_SHIFT, LARGE_PSI = 0.25, 0.25  # of the share flagged or of the mean; of the distribution


@dataclass(frozen=True, eq=False)
class Losses:
    """For all the rows of a period and then for each domain, the sums that a test needs."""

    sums: (
        np.ndarray
    )  # by group: rows, weights, and weights² × 1, loss and loss², and weights × loss

    @classmethod
    def of(cls, period: Period, usable: np.ndarray, outcome: Outcome, domains: int) -> Losses:
        y = period.y[usable].astype(int) if outcome.classes else period.y[usable]
        losses = row_losses(y, period.model.scores[usable], outcome)
        weight = np.ones(len(y)) if period.weight is None else period.weight[usable]
        terms = (
            weight**0,
            weight,
            weight**2,
            weight**2 * losses,
            (weight * losses) ** 2,
            weight * losses,
        )
        sums = np.array([np.bincount(period.domains[usable], t, max(domains, 1)) for t in terms]).T
        return cls(np.vstack([sums.sum(axis=0), sums]))


def higher_loss(
    labelled: Sequence[Losses], known: Expectations, domains: Sequence[str], outcome: Outcome
) -> str:
    """A reason to retrain, if the loss in the last labelled periods is clearly above the usual."""
    if known.loss is None:
        return ""
    tests = [(0, "", known.loss, OVERALL)] + [
        (place, f' in the domain "{name}"', usual, BY_DOMAIN / len(known.domains))
        for place, name in enumerate(domains, 1)
        if (usual := usual_in(name, known))
    ]
    for group, where, usual, level in tests:
        for count in (count for count in WINDOWS if count <= len(labelled)):
            rows, total, squares, first, second, weighted = sum(
                p.sums[group] for p in labelled[-count:]
            )
            if rows < DOMAIN_ROWS or not total:
                continue
            loss = weighted / total
            variance = max(second - 2 * loss * first + loss**2 * squares, 0) / total**2
            swing = known.swing * usual.mean / (known.loss.mean or 1)
            now = Level(loss, np.sqrt(variance))
            expected = Level(usual.mean, np.sqrt(usual.error**2 + swing**2 / count))
            if loss > (1 + MATERIAL) * usual.mean and _clearly_above(now, expected, level / 2):
                return _rise(now, usual, outcome, count, where)
    return ""


def _clearly_above(now: Level, usual: Level, level: float) -> bool:
    """A mean of losses is skewed, and its cube root is nearly normal (Wilson and Hilferty)."""
    errors = [each.error / (3 * np.cbrt(each.mean) ** 2) for each in (now, usual) if each.mean]
    return np.cbrt(now.mean) - np.cbrt(usual.mean) > -ndtri(level) * np.linalg.norm(errors)


def usual_in(domain: str, known: Expectations) -> Level | None:
    """A domain's expected loss, whatever the case of its letters."""
    return next(
        (usual for name, usual in known.domains.items() if fold(name) == fold(domain)), None
    )


def prediction_shift(period: Period, known: Expectations, outcome: Outcome) -> tuple[float, str]:
    """The stability index (PSI) of the predictions, and in words any shift that is large."""
    summary = summary_score(period.model.scores, outcome)
    bins = np.bincount(np.searchsorted(known.edges, summary), minlength=len(known.shares))
    now, before = (bins + 0.5) / (bins + 0.5).sum(), np.maximum(known.shares, 1e-4)
    index = float(((now - before) * np.log(now / before)).sum())
    luck, terms = 1 / len(period) + 1 / known.rows, answer_terms(period.model, outcome)
    for place, (values, (usual, low, high)) in enumerate(zip(terms, known.answers, strict=False)):
        level, spread = values.mean(), values.std()
        large = LARGE_SHIFT * max(abs(usual), spread)
        if outcome.classes or place:  # a share of the rows
            spread = max(spread, np.sqrt(usual * (1 - usual)))
            large = LARGE_SHIFT * max(min(usual, 1 - usual), 0.02)
        chance = -ndtri(SHIFTS / 2 / len(terms)) * spread * np.sqrt(luck)
        if abs(level - usual) > large and max(level - high, low - level) > chance:
            return index, _shift(outcome, place, usual, level)
    steady = all(high - low <= LARGE_SHIFT * abs(usual) for usual, low, high in known.answers)
    if steady and index > LARGE_PSI + 5 * len(bins) * luck:
        return (
            index,
            f"The predictions are spread very differently (a stability index of {index:.2f}).",
        )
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

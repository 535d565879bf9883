"""Bands and a top list: which rows move between them, and whether they get worse."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl

from stayfit.evaluation.bounds import estimate
from stayfit.evaluation.pair import CLEARLY, MIN_EVENTS, Pair
from stayfit.learning.metrics import mean
from stayfit.model.outcome import Outcome
from stayfit.model.predictions import Predictions
from stayfit.report.blocks import show

TOP, FIFTHS = 0.05, 5  # where the user gives no top list, and no bands
SAMPLE_ROWS = 500_000
TESTS_PER_BAND = 3  # of what lies above its cut-off, of what lies below, and of its own rate


@dataclass(frozen=True, eq=False)
class Movement:
    """``migration`` has a row per band of the baseline, and a column per band of the candidate."""

    metrics: dict[str, float] = field(default_factory=dict)
    migration: pl.DataFrame | None = None


def movement(old: Predictions, new: Predictions, outcome: Outcome) -> Movement:
    """The turnover of the top list, and the migration between bands. It needs no labels."""
    if outcome.task == "multiclass" or old.labels_only or new.labels_only:
        return Movement()
    every = slice(None, None, len(old.scores) // SAMPLE_ROWS + 1)
    old, new = old.take(every), new.take(every)
    before, after = (_ranks(outcome.ranking(model.scores)) for model in (old, new))
    listed = max(round((outcome.top or TOP) * len(before)), 1)
    if outcome.bands:
        names = band_names(outcome)
        bands = [bands_of(model, outcome) for model in (old, new)]
    else:
        names = ["lowest fifth", "second", "third", "fourth", "highest fifth"]
        bands = [(len(ranks) - 1 - ranks) * FIFTHS // len(ranks) for ranks in (before, after)]
    count = len(names)
    shares = np.bincount(bands[0] * count + bands[1], minlength=count**2) / len(before)
    migration = pl.DataFrame(
        {"baseline": names} | dict(zip(names, shares.reshape(count, count).T, strict=True))
    )
    metrics = {"top_replaced": mean(after[before < listed] >= listed)}
    return Movement(metrics | {"band_changed": mean(bands[0] != bands[1])}, migration)


def bands_of(model: Predictions, outcome: Outcome) -> np.ndarray:
    """Each row's band, by the model's own cut-offs if it has as many."""
    own = len(model.bands) == len(outcome.bands)
    return (replace(outcome, bands=model.bands) if own else outcome).band(model.scores)


def band_names(outcome: Outcome) -> list[str]:
    cuts = [show(cut, percent=bool(outcome.classes)) for cut in outcome.bands]
    names = [f"under {cuts[0]}", *(f"{a} to {b}" for a, b in pairwise(cuts)), f"from {cuts[-1]}"]
    return [f"{number}: {name}" for number, name in enumerate(names)]


def cutoffs_for(scores: np.ndarray, outcome: Outcome, bands: tuple[float, ...] = ()) -> list[float]:
    """Every cut-off that the user acts on, beside the threshold, for one model's scores."""
    cuts = list(bands if len(bands) == len(outcome.bands) else outcome.bands)
    if outcome.top is None:
        return cuts
    return [*cuts, float(np.quantile(outcome.ranking(scores), 1 - outcome.top))]


def worse_at_cutoffs(pair: Pair, margin: float) -> Iterator[str]:
    """Whether the top list holds clearly less of what is looked for, or a band's rate is off."""
    outcome = pair.rows.outcome
    if pair.labels_only or not (outcome.top or outcome.bands):
        return
    tests = (1 if outcome.top else 0) + TESTS_PER_BAND * len(outcome.bands)
    lists = _Lists(pair, margin, CLEARLY / tests)
    if outcome.top:
        yield from lists.worse_top(round(outcome.top * len(pair.rows)))
    if outcome.bands:
        worse = lists.worse_band()
        yield from [worse] if worse else _bands_off(pair, band_names(outcome), lists.level)


@dataclass(frozen=True, eq=False)
class _Lists:
    """Compares the two models' lists of their highest rows, at equal lengths."""

    pair: Pair
    margin: float
    level: float  # of each test

    def worse_top(self, length: int) -> Iterator[str]:
        old, new = self._highest(length)
        if length >= MIN_EVENTS and self._finds_less(old, new):
            what = "precision" if self.pair.rows.outcome.classes else "mean"
            rates = f"{self._rate(new)} against {self._rate(old)}"
            yield f"The {what} of its top list is clearly lower: {rates}."

    def worse_band(self) -> str | None:
        """A sentence on the first cut-off at which the candidate sorts the rows clearly worse."""
        outcome = self.pair.rows.outcome
        bands = bands_of(self.pair.old, outcome)
        for band in range(1, len(outcome.bands) + 1):
            length = int(np.count_nonzero(bands >= band))
            if not MIN_EVENTS <= length <= len(bands) - MIN_EVENTS:
                continue
            old, new = self._highest(length)
            if self._finds_less(old, new) or self._misses_more(old, new):
                return (
                    f"It sorts the rows clearly worse where band {band} starts: the rate is "
                    f"{self._rate(~new)} against {self._rate(~old)} below it, and "
                    f"{self._rate(new)} against {self._rate(old)} above."
                )
        return None

    @cached_property
    def _targets(self) -> np.ndarray:
        outcome, y = self.pair.rows.outcome, self.pair.rows.y
        return (y == outcome.positive).astype(float) if outcome.classes else y

    @cached_property
    def _worth(self) -> np.ndarray:
        """What finding each row is worth, which is never below 0."""
        return self._targets - min(self._targets.min(), 0)

    @cached_property
    def _places(self) -> list[np.ndarray]:
        models = self.pair.old, self.pair.new
        return [_ranks(self.pair.rows.outcome.ranking(model.scores)) for model in models]

    def _highest(self, length: int) -> list[np.ndarray]:
        """Masks of the baseline's list and the candidate's."""
        return [places < length for places in self._places]

    def _finds_less(self, old: np.ndarray, new: np.ndarray) -> bool:
        return self._clearly_positive(self._worth * ((1 - self.margin) * old - new), old, new)

    def _misses_more(self, old: np.ndarray, new: np.ndarray) -> bool:
        return self._clearly_positive(self._worth * (~new - (1 + self.margin) * ~old), old, new)

    def _clearly_positive(self, excess: np.ndarray, old: np.ndarray, new: np.ndarray) -> bool:
        """Whether the mean of ``excess`` is shown to be above 0."""
        if not (old != new).any():
            return False
        # As many rows leave a list as enter it, so their mean worth adds noise and nothing else.
        excess = excess - self._worth[old != new].mean() * (old.astype(float) - new)
        is_positive = mean(excess, self.pair.rows.weight) > 0
        return is_positive and estimate(excess, self.pair.design).below(self.level) > 0

    def _rate(self, listed: np.ndarray) -> str:
        rate = self.pair.by_group(listed.astype(int), self._targets)[-1]
        return show(rate, percent=bool(self.pair.rows.outcome.classes))


def _bands_off(pair: Pair, names: list[str], level: float) -> Iterator[str]:
    """Bands whose true rate lies clearly further outside their limits than the baseline's does."""
    outcome, y = pair.rows.outcome, pair.rows.y
    if outcome.metric in ("absolute", "quantile"):
        return
    truth = (y == outcome.positive).astype(float) if outcome.classes else y
    old, new = (bands_of(model, outcome) for model in (pair.old, pair.new))
    for band, (low, high) in enumerate(pairwise([-np.inf, *outcome.bands, np.inf])):
        rows, before = np.flatnonzero(new == band), np.flatnonzero(old == band)
        if min(len(rows), len(before)) < MIN_EVENTS:
            continue
        now, was = (estimate(truth[each], pair.design.take(each)) for each in (rows, before))
        if now.below(level) > max(high, was.mean) or now.above(level) < min(low, was.mean):
            seen, usual = (show(each.mean, percent=bool(outcome.classes)) for each in (now, was))
            yield f'The rate in its band "{names[band]}" is {seen}, and in the baseline\'s {usual}.'


def _ranks(ranking: np.ndarray) -> np.ndarray:
    """Each row's place, from 0 for the highest."""
    ranks = np.empty(len(ranking), int)
    ranks[np.argsort(-ranking, kind="stable")] = np.arange(len(ranking))
    return ranks

"""Bands and a top list: which rows move between them, and whether they get worse."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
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
        names, bands = band_names(outcome), [bands_of(model, outcome) for model in (old, new)]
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
    outcome, y = pair.rows.outcome, pair.rows.y
    if pair.labels_only or not (outcome.top or outcome.bands):
        return
    truth = (y == outcome.positive).astype(float) if outcome.classes else y - min(y.min(), 0)
    before, after = (_ranks(outcome.ranking(model.scores)) for model in (pair.old, pair.new))
    level = CLEARLY / (bool(outcome.top) + 3 * len(outcome.bands))

    def rates(*masks: np.ndarray) -> list[str]:
        seen = truth if outcome.classes else y
        means = (pair.by_group(mask.astype(int), seen)[-1] for mask in masks)
        return [show(value, percent=bool(outcome.classes)) for value in means]

    def clearly(excess: np.ndarray, old: np.ndarray, new: np.ndarray) -> bool:
        """The lists are equally long, so what their swapped rows have in common is no noise."""
        if not (old != new).any():
            return False
        swapped = old.astype(float) - new
        excess = excess - truth[old != new].mean() * swapped
        return mean(excess, pair.rows.weight) > 0 and estimate(excess, pair.design).below(level) > 0

    if outcome.top and (listed := round(outcome.top * len(y))) >= MIN_EVENTS:
        old, new = before < listed, after < listed
        if clearly(truth * ((1 - margin) * old - new), old, new):
            what = "precision" if outcome.classes else "mean"
            yield "The {} of its top list is clearly lower: {} against {}.".format(
                what, *rates(new, old)
            )
    if not outcome.bands:
        return
    names, bands = band_names(outcome), bands_of(pair.old, outcome)
    for band in range(1, len(names)):
        # At equal sizes, since a larger band is bound to be less pure.
        listed = np.count_nonzero(bands >= band)
        old, new = before < listed, after < listed
        if MIN_EVENTS <= listed <= len(y) - MIN_EVENTS and (
            clearly(truth * ((1 - margin) * old - new), old, new)
            or clearly(truth * (~new - (1 + margin) * ~old), old, new)
        ):
            seen = "{} against {} below it, and {} against {} above".format(
                *rates(~new, ~old, new, old)
            )
            yield f"It sorts the rows clearly worse where band {band} starts: the rate is {seen}."
            return
    yield from _bands_off(pair, names, level)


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

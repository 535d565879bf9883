"""The pictures that a validator expects: calibration, gains, ROC or residuals, and time."""

from typing import Literal

import numpy as np

from stayfit.evaluation.pair import Pair
from stayfit.evaluation.scores import SAMPLE_ROWS, roc
from stayfit.learning.labelled import Labelled
from stayfit.learning.splits import evenly
from stayfit.report.blocks import Block, Plot, Trace
from stayfit.table.times import write_moment

BINS, BIN_ROWS = 10, 30
POINTS = 100  # of a curve
PERIODS = 12


def figures(pair: Pair, old: str) -> list[Block]:
    """``old`` is what the legend calls the first model."""
    pair = pair.take(evenly(np.arange(len(pair.rows)), SAMPLE_ROWS))
    rows, task = pair.rows, pair.rows.outcome.task
    models = {old: pair.old.scores, "candidate": pair.new.scores}
    plots: list[Block] = []
    if not pair.labels_only and len(rows) >= 2 * BIN_ROWS:
        plots.append(_calibration(rows, models))
        if task == "binary":
            plots += _rankings(rows, models)
        elif task == "regression":
            plots.append(_residuals(rows, models))
    return plots + _over_time(pair, old)


def _traces(
    points: dict[str, tuple[np.ndarray, np.ndarray]], style: Literal["both", "line"] = "both"
) -> list[Trace]:
    return [Trace(name, x, y, style, name != "candidate") for name, (x, y) in points.items()]


def _binned(rows: Labelled, by: np.ndarray, *values: np.ndarray) -> list[np.ndarray]:
    """The weighted mean of each of the values in bins of about equal size. Ties share a bin."""
    count = int(np.clip(len(by) // BIN_ROWS, 1, BINS))
    bins = np.searchsorted(np.quantile(by, np.arange(1, count) / count), by)
    weight = np.ones(len(by)) if rows.weight is None else rows.weight
    totals = np.bincount(bins, weight)
    return [np.bincount(bins, weight * each)[totals > 0] / totals[totals > 0] for each in values]


def _calibration(rows: Labelled, models: dict[str, np.ndarray]) -> Plot:
    outcome, points = rows.outcome, {}
    for name, scores in models.items():
        said, seen = scores, rows.y
        if outcome.task == "binary":
            said = outcome.chance(scores)
            seen = rows.y == outcome.positive
        elif outcome.task == "multiclass":
            said = scores.max(axis=1)
            seen = rows.y == scores.argmax(axis=1)
        elif outcome.quantile:
            seen = rows.y <= scores
        points[name] = tuple(_binned(rows, said, said, seen))
    ends = [min(x.min() for x, _ in points.values()), max(x.max() for x, _ in points.values())]
    ideal = Trace("", ends, [outcome.quantile] * 2 if outcome.quantile else ends, "dashed", True)
    caption = "Rows are grouped by their prediction. On the dashed line, it is right on average."
    traces = [ideal, *_traces(points)]
    if outcome.quantile:
        return Plot("Coverage", "predicted", "covered", traces, percent="y", caption=caption)
    percent = "xy" if outcome.classes else ""
    return Plot("Calibration", "predicted", "seen", traces, percent=percent, caption=caption)


def _rankings(rows: Labelled, models: dict[str, np.ndarray]) -> list[Plot]:
    gains, curves = {}, {}
    for name, scores in models.items():
        everyone, negatives, positives = roc(rows, scores)
        kept = np.unique(np.searchsorted(everyone, np.linspace(0, 1, POINTS) ** 2))
        gains[name] = everyone[kept], positives[kept]
        curves[name] = negatives[kept], positives[kept]
    chance = Trace("", [0, 1], [0, 1], "dashed", True)
    found = f'share of "{rows.outcome.classes[rows.outcome.positive]}" found'
    captions = (
        "How much of it the rows with the highest scores hold. The dashed line is guessing.",
        "Finds against false alarms, at every threshold. The area below it is the AUC.",
    )
    axes = ("Gains", "share of rows acted on", gains), ("ROC curve", "false alarms", curves)
    return [
        Plot(title, x, found, [chance, *_traces(points, "line")], percent="xy", caption=caption)
        for (title, x, points), caption in zip(axes, captions, strict=True)
    ]


def _residuals(rows: Labelled, models: dict[str, np.ndarray]) -> Plot:
    shares = np.linspace(0.01, 0.99, 50)
    points = {name: (shares, np.quantile(rows.y - s, shares)) for name, s in models.items()}
    caption = "What was seen less what was predicted, from the lowest to the highest. Flat is best."
    return Plot(
        "Residuals",
        "share of rows",
        "residual",
        _traces(points, "line"),
        percent="x",
        caption=caption,
    )


def _over_time(pair: Pair, old: str) -> list[Block]:
    rows, times = pair.rows, pair.rows.times
    if times is None:
        return []
    count = int(np.clip(len(rows) // (2 * BIN_ROWS), 1, PERIODS))
    edges = np.quantile(times, np.arange(1, count) / count)
    periods = np.unique(np.searchsorted(edges, times), return_inverse=True)[1]
    if not periods.any():
        return []
    middles = np.bincount(periods, times) / np.bincount(periods)
    named = zip((old, "candidate"), pair.losses, strict=True)
    points = {name: (middles, pair.by_group(periods, losses)) for name, losses in named}
    dated = isinstance(write_moment(times[0], rows.table, str(rows.roles.time)), str)
    title = f"{pair.loss_name[0].upper()}{pair.loss_name[1:]} over time"
    return [Plot(title, str(rows.roles.time), pair.loss_name, _traces(points), dates=dated)]

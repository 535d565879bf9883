"""What a model predicts: the task, its classes, and how scores become answers.

*Scores* are a model's output in one shape everywhere: values for a numeric target, the
probability of the second class for a binary one, and rows by classes for more.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from stayfit.errors import InputError, quoted, suggestion
from stayfit.options import Metric, Problem, Task
from stayfit.table.cells import Matcher, distinct, kind_of, spell, to_values
from stayfit.table.kinds import is_text
from stayfit.table.table import Table

MAX_CLASSES = 1_000
MAX_CODED_CLASSES = 30  # more whole numbers than this are a quantity, not codes for classes
THIN_TAIL = 0.1  # counts and ratings fade to this share of their peak; class codes do not


@dataclass(frozen=True)
class Outcome:
    """The task, with its sorted classes, or the least value that a number can take."""

    task: Task
    metric: Metric
    classes: tuple[bool | int | float | str, ...] = ()
    positive: int = 1  # the position of the class of interest, in a binary task
    threshold: float = 0.5
    floor: float | None = None
    bands: tuple[float, ...] = ()  # cut-offs on the positive class's probability, or on the value
    top: float | None = None  # the share of rows that is acted on
    quantile: float | None = None  # the level of the metric "quantile"
    power: float = 1.5  # the variance of the metric "tweedie" grows with this power of the mean
    exposure: str | None = None  # the column by which the predictor's rate is multiplied

    @property
    def outputs(self) -> int:
        """How many numbers a row's score has."""
        return len(self.classes) if self.task == "multiclass" else 1

    def chance(self, scores: np.ndarray) -> np.ndarray:
        """The probability of the positive class, in a binary task."""
        return scores if self.positive else 1 - scores

    def ranking(self, scores: np.ndarray) -> np.ndarray:
        """What bands and a top list go by: the positive class's probability, or the value."""
        return self.chance(scores) if self.classes else scores

    def band(self, scores: np.ndarray) -> np.ndarray:
        """Each row's band, from 0. A score at a cut-off is in the band above it."""
        return np.searchsorted(self.bands, self.ranking(scores), "right")

    def exposures(self, table: Table) -> np.ndarray:
        """Each row's exposure, or 1 if there is no such column."""
        if self.exposure is None:
            return np.ones(len(table))
        name = table.require([self.exposure], "which is the exposure")[0]
        values = table.values(name, "number")
        if (invalid := ~(values >= 0)).any():
            row = int(invalid.argmax())
            held = "is empty" if np.isnan(values[row]) else f"holds {values[row]:g}"
            raise InputError(
                f'The exposure "{name}" in {table.name} {held} {table.place(row)}. Every row needs '
                "a number of at least 0."
            )
        return values

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """The predicted class's position, or the predicted value."""
        if self.task == "regression":
            return scores
        if self.task == "multiclass":
            return scores.argmax(axis=1)
        flagged = self.chance(scores) >= self.threshold
        return (flagged if self.positive else ~flagged).view(np.int8)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Scores as rows by classes."""
        return np.column_stack([1 - scores, scores]) if self.task == "binary" else scores

    def encode(self, table: Table, name: str) -> np.ndarray:
        """A column of targets as class positions or values, with NaN where there is none."""
        if self.task == "regression":
            return table.values(name, "number")
        cells, index = distinct(table.column(name))
        matcher = Matcher(self.classes)
        codes = [np.nan if spell(cell) is None else matcher.find(cell) for cell in cells]
        if None in codes:  # perhaps a mark for a missing label, such as N/A
            labels = set(distinct(_labels(table, name))[0])
            pairs = zip(cells, codes, strict=True)
            codes = [
                np.nan if code is None and cell not in labels else code for cell, code in pairs
            ]
        if unknown := [cell for cell, code in zip(cells, codes, strict=True) if code is None]:
            raise InputError(
                f'Column "{name}" in {table.name} holds {quoted(unknown)}, but the classes are '
                f"{quoted(self.classes)}. Correct the labels, or remove those rows."
            )
        return np.array(codes, float)[index]


def fit_outcome(table: Table, target: str, problem: Problem, known: Sequence[Any] = ()) -> Outcome:
    """Work out the task from the target. ``known`` holds the classes of a model, if it has any."""
    series = _labels(table, target)
    if series.dtype.is_nested() or series.dtype in (pl.Date, pl.Datetime):
        raise InputError(f'The target "{target}" must hold classes or numbers, not {series.dtype}.')
    task = problem.task or (None if problem.metric in (None, "log_loss") else "regression")
    classified = task in ("binary", "multiclass") or problem.metric == "log_loss" or len(known)
    if (
        task == "regression"
        or series.dtype.is_temporal()
        or not (classified or _holds_classes(table, target))
    ):
        return _numeric_outcome(table, target, problem)
    counts = _count_classes(table, series, known)
    classes = tuple(sorted(counts))
    if len(classes) < 2:
        held = f'only the value "{classes[0]}"' if classes else "no values"
        raise InputError(
            f'The target "{target}" in {table.name} has {held}. A model needs at least two.'
        )
    if problem.metric not in (None, "log_loss") or (task == "binary" and len(classes) > 2):
        asked = f'task "{task}"' if len(classes) > 2 else f'metric "{problem.metric}"'
        raise InputError(f'The {asked} does not suit the {len(classes)} classes of "{target}".')
    if len(classes) > 2 and problem.threshold != Problem.threshold:
        raise InputError(f'threshold needs two classes, but "{target}" has {len(classes)}.')
    positive = int(counts[classes[1]] <= counts[classes[0]])
    if problem.positive is not None:
        positive = Matcher(classes).find(problem.positive)
        if positive is None:
            raise InputError(
                f'positive is "{problem.positive}", which is no class of "{target}". '
                f"{suggestion(problem.positive, classes)}"
            )
    kind = "binary" if len(classes) == 2 else "multiclass"
    if problem.quantile is not None:
        raise InputError(f'quantile needs numbers, but "{target}" holds classes.')
    if kind == "multiclass" and (problem.bands or problem.top):
        raise InputError(
            f'bands and top need one score, but "{target}" has {len(classes)} classes.'
        )
    if not all(0 < cut < 1 for cut in problem.bands):
        raise InputError(f"bands must be probabilities between 0 and 1, not {list(problem.bands)}.")
    threshold = float(problem.threshold)
    return Outcome(
        kind, "log_loss", classes, positive, threshold, bands=problem.bands, top=problem.top
    )


def _numeric_outcome(table: Table, target: str, problem: Problem) -> Outcome:
    least = np.fmin.reduce(table.values(target, "number"))
    if np.isnan(least):
        raise InputError(f'The target "{target}" in {table.name} has no values.')
    negative = problem.metric in ("poisson", "tweedie") and least < 0
    if problem.metric == "log_loss" or negative or (problem.metric == "gamma" and least <= 0):
        raise InputError(
            f'The metric "{problem.metric}" does not suit "{target}", which holds numbers from '
            f'{least:g} up. Use "{"squared" if least < 0 else "tweedie"}".'
        )
    if problem.positive is not None or problem.threshold != Problem.threshold:
        raise InputError(f'positive and threshold need classes, but "{target}" holds numbers.')
    if (problem.metric == "quantile") != (problem.quantile is not None):
        raise InputError('metric="quantile" and a level, such as quantile=0.9, go together.')
    return Outcome(
        "regression",
        problem.metric or "squared",
        floor=0.0 if least >= 0 else None,
        bands=problem.bands,
        top=problem.top,
        quantile=problem.quantile,
    )


def _labels(table: Table, name: str) -> pl.Series:
    """A target's cells as the user wrote them, less the marks for a missing one."""
    series = table.column(name)
    if not is_text(series):
        return series
    return series.cast(pl.String).set(table.typed(name).is_null(), None)


def _holds_classes(table: Table, target: str) -> bool:
    """Text and two-valued columns do. So do a few codes, unless they peak like a count."""
    series = table.typed(target)
    if is_text(series) and kind_of(series) == "number":
        _, unread = to_values(table.typed(target, "number"), "number")
        if len(unread):
            row = int(unread[0])
            raise InputError(
                f'The target "{target}" in {table.name} holds "{series[row]}" {table.place(row)}, '
                'among numbers. Correct the cell or leave it empty, or give task="multiclass".'
            )
    if series.dtype == pl.Duration:  # from text. A few, such as "09:30", are labels
        return series.n_unique() <= MAX_CODED_CLASSES
    if not series.dtype.is_numeric():
        return True
    if series.head(10_000).n_unique() > MAX_CODED_CLASSES + 2:
        return False
    tally = series.cast(pl.Float64).alias("cell").drop_nulls().drop_nans().value_counts()
    values, counts = tally.sort("cell").to_numpy().T
    if len(values) <= 2:
        return True
    if len(values) > MAX_CODED_CLASSES or (values % 1).any() or 2 * len(values) > counts.sum():
        return False
    if values[-1] - values[0] > 2 * len(values):
        return len(values) <= 4
    rises = np.diff(counts)[np.abs(np.diff(counts)) > 3 * np.sqrt(counts[1:] + counts[:-1])] > 0
    one_peak = not (rises[1:] & ~rises[:-1]).any()
    return not (len(values) > 4 and one_peak and counts[-1] < THIN_TAIL * counts.max())


def _count_classes(table: Table, series: pl.Series, known: Sequence[Any]) -> dict[Any, int]:
    """Rows per class, in the user's most common spelling."""
    cells, index = distinct(series)
    if len(cells) > MAX_CLASSES + 1:
        raise InputError(
            f'The target "{series.name}" in {table.name} has {len(cells) - 1:,} different values; '
            f'the limit is {MAX_CLASSES:,} classes. If it holds numbers, give task="regression".'
        )
    rows = np.bincount(index, minlength=len(cells))
    labels: dict[str, Any] = {}
    counts: dict[Any, int] = {}
    for position in np.argsort(-rows, kind="stable"):
        if spelt := spell(cell := cells[position]):
            key = spelt.casefold() if len(spelt) > 1 or rows[position] < 10 else spelt
            label = labels.setdefault(key, cell if isinstance(cell, str | int) else float(cell))
            counts[label] = counts.get(label, 0) + int(rows[position])
    matcher = Matcher(known)
    matched = {matcher.find(label): label for label in counts}
    if None in matched and len(known) and list(known) != list(range(len(counts))):
        raise InputError(
            f'The target "{series.name}" in {table.name} holds "{matched[None]}", but the model\'s '
            f"classes are {quoted(known)}. They must have the same classes: correct the labels, "
            "or train a first model without a baseline."
        )
    if len(known) > len(counts) and None not in matched:
        # The rows lack some of the model's classes, so take the model's spelling of them all.
        return {label: counts.get(matched.get(i), 0) for i, label in enumerate(known)}
    return counts

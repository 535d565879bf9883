"""Late labels: while recent outcomes are only partly recorded, a model that is too low wins."""

import numpy as np

from stayfit.evaluation.baseline import ComparedModel
from stayfit.evaluation.findings import SPOILS_THE_TEST, Finding
from stayfit.learning.labelled import Labelled
from stayfit.learning.splits import evenly
from stayfit.report.blocks import show

NEWEST_SHARES = (0.15, 0.05)  # the spans of newest rows that are checked
MIN_PERIODS, MAX_PERIODS = 3, 20
FAR_BELOW = 0.55  # of the lowest earlier period's level; seasons alone rarely go so far
BELOW, STEADY = 0.85, 0.1  # a lesser fall counts if it deepens, and the past kept within this share
FALL = 0.7  # of the level just before, from which a model is asked what it expected
EXPECTED = 0.93  # of its own level just before, below which a model did expect a fall
SAMPLE_ROWS = 20_000
SIGMAS = 3.1


def late_labels(
    rows: Labelled, model: ComparedModel | None, newest: int | None = None
) -> list[Finding]:
    """A finding if the newest labels look incomplete. ``newest`` is a further span to check.

    A fall that a season could cause counts only if ``model`` expects none.
    """
    outcome = rows.outcome
    if rows.times is None or (not outcome.classes and outcome.floor is None):
        return []
    order = np.argsort(rows.times, kind="stable")
    y, times = rows.y[order], rows.times[order]
    watched = [outcome.positive] if outcome.task == "binary" else range(len(outcome.classes))
    for span in filter(None, [newest, *(int(share * len(rows)) for share in NEWEST_SHARES)]):
        start = int(np.searchsorted(times, times[-span]))  # equal times stay together
        if start < MIN_PERIODS * (len(y) - start) or len(y) - start < 2:
            continue
        for position in watched or [None]:
            values = y if position is None else (y == position).astype(float)
            if _fell_far(values, start, seasonal=outcome.task != "binary"):
                return [_finding(rows, position, values, start)]
            fades = _fades(values, start)
            fell = position is None and values[start:].mean() < FALL * _recent(values, start)
            if model is None or not (fades or fell):
                continue
            sample = evenly(np.arange(len(rows)), SAMPLE_ROWS)
            expected = model.predict(rows.table.take(order[sample])).scores
            if position is not None:
                expected = outcome.probabilities(expected)[:, position]
            if _unexplained(values[sample], expected, int(np.searchsorted(sample, start)), fades):
                return [_finding(rows, position, values, start)]
    return []


def _recent(values: np.ndarray, start: int) -> float:
    """The level just before ``start``."""
    return float(_levels(values, start)[-MIN_PERIODS:].mean())


def _levels(values: np.ndarray, start: int) -> np.ndarray:
    """The means of earlier periods that are about as long as the one from ``start`` on."""
    periods = min(start // (len(values) - start), MAX_PERIODS)
    return np.array([period.mean() for period in np.array_split(values[:start], periods)])


def _error(values: np.ndarray, start: int) -> float:
    """The standard error of the newest mean, were it at the lowest earlier level."""
    earlier = _levels(values, start)
    share = earlier.min() / earlier.mean() if earlier.any() else 0.0
    return float(values[:start].std() * np.sqrt(share / (len(values) - start)))


def _fell_far(values: np.ndarray, start: int, *, seasonal: bool) -> bool:
    """Whether the newest level is far below every earlier one: further, the more those vary."""
    earlier = _levels(values, start)
    level = values[start:].mean()
    swing = np.sqrt(earlier.min() / earlier.max()) if seasonal and earlier.any() else 1.0
    clear = earlier.min() - level > SIGMAS * _error(values, start)
    return bool(clear and level < FAR_BELOW * swing * earlier.min())


def _fades(values: np.ndarray, start: int) -> bool:
    """Whether a level that was steady falls ever lower towards the end."""
    earlier = _levels(values, start)
    error = _error(values, start)
    first, last = (half.mean() for half in np.array_split(values[start:], 2))
    usual = earlier[: max(2 * len(earlier) // 3, MIN_PERIODS)]  # before the fall may have begun
    steady = np.ptp(usual) < STEADY * usual.mean() + 5 * error
    deepens = last < first - 3 * error and first < min(earlier[-1], usual.min())
    return bool(steady and deepens and last < BELOW * usual.min() - SIGMAS * error)


def _unexplained(values: np.ndarray, expected: np.ndarray, start: int, fades: bool) -> bool:
    """Whether the model expected no such fall. In a season, the columns change as well."""
    if not 0 < len(values) - start <= start or expected.min() < 0 or not expected[start:].any():
        return False
    if expected[start:].mean() < EXPECTED * _recent(expected, start):
        return False
    earlier = _levels(values, start) / np.maximum(_levels(expected, start), 1e-12)
    return fades or bool(values[start:].sum() / expected[start:].sum() < FAR_BELOW * earlier.min())


def _finding(rows: Labelled, position: int | None, values: np.ndarray, start: int) -> Finding:
    level = values[start:].mean()
    usual = values[:start].mean()
    span = len(values) - start
    if position is None:
        seen = f"The target averages {show(level)} in the newest {span:,} rows"
        seen += f", against {show(usual)}"
    else:
        label = rows.outcome.classes[position]
        seen = f'Only {level:.1%} of the newest {span:,} rows are "{label}", against {usual:.1%}'
    message = (
        f"{seen} before. Their labels may be late, which favours a model that underpredicts. "
        "Give labels_until, the last time for which the labels are complete."
    )
    advice = "Run again with labels_until, or once the labels are in."
    return Finding("late_labels", message, SPOILS_THE_TEST, advice)

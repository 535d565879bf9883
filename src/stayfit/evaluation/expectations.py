"""Measuring what is to be expected of a model, on rows that it has not seen."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from stayfit.evaluation.estimates import (
    belief_in,
    expected_terms,
    level_of,
    real_terms,
    without_labels,
)
from stayfit.learning.labelled import Labelled
from stayfit.learning.metrics import mean, row_losses
from stayfit.learning.splits import evenly
from stayfit.model.expectations import Errors, Expectations
from stayfit.model.model import Model
from stayfit.model.outcome import Outcome
from stayfit.model.predictions import Predictions
from stayfit.model.predictors.trees import to_raw, to_scores
from stayfit.model.scorers import OwnScorer

BINS, BIN_ROWS = 10, 50
ERROR_BINS = 20
PERIODS, PERIOD_ROWS = 8, 100
MAX_DOMAINS = 200
SAMPLE_CELLS = 100_000
MISCALIBRATED = 0.01  # the share of the loss that recalibration must save, beyond what luck would


def summary_score(scores: np.ndarray, outcome: Outcome) -> np.ndarray:
    """One number a row, whose distribution is watched."""
    return scores.max(axis=1) if scores.ndim > 1 else outcome.ranking(scores)


def answer_terms(model: Predictions, outcome: Outcome) -> list[np.ndarray]:
    """The values whose means are watched: being flagged, being given each class, or the value.

    Being at or above each band's cut-off follows.
    """
    watched = [outcome.positive] if outcome.task == "binary" else range(len(outcome.classes))
    answers = [(model.decided == k).astype(float) for k in watched] or [model.scores]
    return answers + [(outcome.ranking(model.scores) >= cut).astype(float) for cut in outcome.bands]


def of_predictions(model: Predictions, outcome: Outcome, periods: list[np.ndarray]) -> Expectations:
    """What needs no labels. ``periods`` holds the positions of the rows in each."""
    summary = summary_score(model.scores, outcome)
    count = int(np.clip(len(summary) // BIN_ROWS, 2, BINS))
    edges = np.unique(np.quantile(summary, np.arange(1, count) / count))
    shares = np.bincount(np.searchsorted(edges, summary), minlength=len(edges) + 1) / len(summary)
    answers = []
    for values in answer_terms(model, outcome):
        means = [float(values[rows].mean()) for rows in periods] + [float(values.mean())]
        answers.append((means[-1], min(means), max(means)))
    return Expectations(len(summary), (*edges.tolist(),), (*shares.tolist(),), tuple(answers))


def expectations_of(rows: Labelled, model: Predictions, lead: float = 0.0) -> Expectations:
    """``lead`` is how much lower the model's loss is than that of what made these predictions."""
    periods, outcome = periods_of(rows), rows.outcome
    losses = row_losses(rows.y, model.scores, outcome)
    losses = losses * max(1 - lead / (mean(losses, rows.weight) or 1), 0.5)
    known = replace(of_predictions(model, outcome, periods), loss=level_of(losses, rows.weight))
    if outcome.classes:
        known = replace(known, calibration=_calibration(rows, model.scores))
    else:
        known = replace(known, errors=_errors(rows, model.scores, losses))
    names, codes = rows.domains
    sizes = np.bincount(codes)
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight
    largest = [
        d for d in np.argsort(-sizes)[:MAX_DOMAINS] if sizes[d] >= BIN_ROWS and len(names) > 1
    ]
    members = {names[d]: codes == d for d in largest if weight[codes == d].any()}
    domains = {name: level_of(losses[own], weight[own]) for name, own in members.items()}
    periods = [own for own in periods if weight[own].any()]
    levels = [level_of(losses[own], weight[own]) for own in periods]
    swing = beyond_chance(
        [level.mean - losses.mean() for level in levels], [e.error for e in levels]
    )
    misses = _misses([(rows.take(own), model.take(own)) for own in periods], known)
    return replace(known, domains=domains, swing=swing, misses=misses)


def with_expectations(model: Model, rows: Labelled) -> Model:
    """The model with what it does on these rows, which ``monitor`` then expects of it."""
    rows = rows.take(evenly(np.arange(len(rows)), SAMPLE_CELLS // rows.outcome.outputs))
    known = expectations_of(rows, rows.predictions(OwnScorer("model", model)))
    return replace(model, provenance=replace(model.provenance, expectations=known))


def periods_of(rows: Labelled) -> list[np.ndarray]:
    """The rows in runs of time, or none without a time."""
    count = min(len(rows) // PERIOD_ROWS, PERIODS)
    if rows.times is None or count < 2:
        return []
    return np.array_split(np.argsort(rows.times, kind="stable"), count)


def beyond_chance(gaps: list[float], errors: list[float]) -> float:
    """The spread of some gaps that their standard errors do not explain, if that is clear."""
    squares = np.square(gaps)
    variances = np.square(errors) + 1e-300
    if not gaps or (squares / variances).sum() <= chdtri(len(gaps), 0.02):
        return 0.0
    return float(np.sqrt(max(np.mean(squares - variances), 0)))


def _misses(periods: list[tuple[Labelled, Predictions]], known: Expectations) -> dict[str, float]:
    """By score, how far estimates without labels were from the truth in past periods."""
    found: dict[str, list[tuple[float, float]]] = {}
    for rows, model in periods:
        if belief := belief_in(model.scores, rows.outcome, known):
            terms = expected_terms(model, belief, rows.outcome)
            for name, real in real_terms(model, rows.y, rows.outcome, rows.weight).items():
                guess = without_labels(terms[name], rows.weight)
                found.setdefault(name, []).append(
                    (guess.mean - mean(real, rows.weight), guess.error)
                )
    return {name: beyond_chance(*map(list, zip(*own, strict=True))) for name, own in found.items()}


def _errors(rows: Labelled, scores: np.ndarray, losses: np.ndarray) -> Errors:
    count = int(np.clip(len(rows) // BIN_ROWS, 1, ERROR_BINS))
    bins = np.searchsorted(np.quantile(scores, np.arange(1, count) / count), scores)
    sizes, squared = np.bincount(bins), (rows.y - scores) ** 2
    squared = losses if rows.outcome.metric == "squared" else squared
    means = (
        np.bincount(bins, each)[sizes > 0] / sizes[sizes > 0] for each in (scores, squared, losses)
    )
    return Errors(*(tuple(each.tolist()) for each in means))


def _calibration(rows: Labelled, scores: np.ndarray) -> tuple[float, float]:
    """Platt's scaling, or a temperature for several classes, if it is clearly needed."""
    from scipy.optimize import minimize

    sample = evenly(np.arange(len(rows)), SAMPLE_CELLS // rows.outcome.outputs // 5)
    rows = rows.take(sample)
    link = "softmax" if scores.ndim > 1 else "logit"
    raw = to_raw(scores[sample], link)

    def loss(line: np.ndarray) -> float:
        moved = to_scores(line[0] * raw + line[1], link)
        return mean(row_losses(rows.y, moved, rows.outcome), rows.weight)

    fitted = minimize(loss, [1.0, 0.0], bounds=[(0.1, 5), (-15, 15)])
    before = loss(np.array([1, 0]))
    needed = before - fitted.fun > MISCALIBRATED * before + 4 / len(rows)
    return (float(fitted.x[0]), float(fitted.x[1])) if needed else (1.0, 0.0)

"""A model's scores on labelled rows, with a 95% interval on each headline score."""

import math

import numpy as np

from stayfit.evaluation.bounds import estimate
from stayfit.evaluation.harms import auc_parts
from stayfit.evaluation.pair import Pair
from stayfit.learning.labelled import Labelled
from stayfit.learning.metrics import mean
from stayfit.learning.splits import evenly
from stayfit.model.predictions import Predictions

SAMPLE_ROWS = 200_000  # for what needs sorting. An interval from these is, if anything, too wide
TAIL = 0.025
ROLES = "baseline", "candidate"


def model_scores(pair: Pair) -> dict[str, float]:
    """Both models' scores, such as ``candidate_auc`` with ``candidate_auc_low`` and ``_high``."""
    sample = pair.take(evenly(np.arange(len(pair.rows)), SAMPLE_ROWS))
    metrics = {}
    for side, role in enumerate(ROLES):
        whole, part = (pair.old, pair.new)[side], (sample.old, sample.new)[side]
        terms = _terms(pair.rows, whole, pair.losses[side], pair.labels_only)
        scores = {name: mean(values, pair.rows.weight) for name, values in terms.items()}
        terms = _terms(sample.rows, part, sample.losses[side], pair.labels_only)
        if math.isfinite(area := pair.aucs[side]):
            scores["auc"] = area
            terms["auc"] = auc_parts(sample.rows.y, part.scores, sample.rows.weight)
        for name, values in terms.items():
            found = estimate(values, sample.design)
            ceiling = 1 if name in _SHARES else math.inf
            scores[f"{name}_low"] = max(scores[name] + found.below(TAIL) - found.mean, 0)
            scores[f"{name}_high"] = min(scores[name] + found.above(TAIL) - found.mean, ceiling)
        scores |= {name: math.sqrt(value) for name, value in scores.items() if "rmse" in name}
        if pair.rows.outcome.task == "binary" and "auc" in scores:
            flagged, caught = roc(sample.rows, part.scores)[1:]
            scores["ks"] = float(np.abs(caught - flagged).max())
        metrics |= {f"{role}_{name}": value for name, value in scores.items()}
    return metrics


def roc(rows: Labelled, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At each cut-off, from the highest: the shares of all, of negative and of positive rows."""
    chances = rows.outcome.chance(scores)
    events = rows.y == rows.outcome.positive
    order = np.argsort(-chances, kind="stable")
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight
    ends = np.append(np.flatnonzero(np.diff(chances[order])), len(order) - 1)
    totals = [
        np.append(0, np.cumsum(w[order])[ends]) for w in (weight, weight * ~events, weight * events)
    ]
    everyone, negatives, positives = (total / (total[-1] or 1) for total in totals)
    return everyone, negatives, positives


_SHARES = "accuracy", "auc", "flagged", "coverage"


def _terms(
    rows: Labelled, model: Predictions, losses: np.ndarray, labels_only: bool
) -> dict[str, np.ndarray]:
    """By score, the values per row whose mean it is. For RMSE that is its square."""
    y = rows.y
    outcome = rows.outcome
    terms = {"loss": losses}
    if not outcome.classes:
        terms |= {"rmse": (model.scores - y) ** 2, "mae": np.abs(model.scores - y)}
        return terms | ({"coverage": y <= model.scores} if outcome.quantile else {})
    terms["accuracy"] = model.decided == y
    if outcome.task == "binary":
        terms["flagged"] = model.decided == outcome.positive
    if labels_only:
        return terms
    if outcome.task == "binary":
        return terms | {"log_loss": losses, "brier": (model.scores - y) ** 2}
    own = model.scores[np.arange(len(y)), y]
    return terms | {"log_loss": losses, "brier": (model.scores**2).sum(axis=1) - 2 * own + 1}

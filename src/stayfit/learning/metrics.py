"""Losses and scores. ``y`` holds class positions or values, and ``scores`` a model's output."""

import numpy as np

from stayfit.model.outcome import Outcome
from stayfit.model.predictors.trees import CLIP

LOSS_NAMES = {
    "log_loss": "log loss",
    "squared": "squared error",
    "absolute": "absolute error",
    "poisson": "Poisson deviance",
    "tweedie": "Tweedie deviance",
    "gamma": "gamma deviance",
    "quantile": "pinball loss",
}


def mean(values: np.ndarray, weight: np.ndarray | None = None) -> float:
    """The weighted mean, or NaN where nothing has weight."""
    total = len(values) if weight is None else weight.sum()
    if not total:
        return np.nan
    return float((values.sum() if weight is None else (values * weight).sum()) / total)


def row_losses(y: np.ndarray, scores: np.ndarray, outcome: Outcome) -> np.ndarray:
    """Each row's loss under the outcome's metric."""
    if outcome.task == "binary":
        return -np.log(np.maximum(np.abs(scores + (y - 1)), CLIP))
    if outcome.task == "multiclass":
        return -np.log(np.maximum(scores[np.arange(len(y)), y], CLIP))
    if outcome.metric in ("poisson", "tweedie", "gamma"):
        return _deviances(y, np.maximum(scores, CLIP), variance_power(outcome))
    if outcome.quantile is not None:
        return np.maximum(outcome.quantile * (y - scores), (outcome.quantile - 1) * (y - scores))
    return np.abs(y - scores) if outcome.metric == "absolute" else (y - scores) ** 2


def variance_power(outcome: Outcome) -> float:
    """The power p for which a row that is k times as large has k ** (2 - p) times the loss."""
    return {"squared": 0.0, "tweedie": outcome.power, "gamma": 2.0}.get(outcome.metric, 1.0)


def _deviances(y: np.ndarray, mu: np.ndarray, power: float) -> np.ndarray:
    if power == 1:
        return 2 * (y * np.log(np.maximum(y, CLIP) / mu) - y + mu)
    if power == 2:
        return 2 * (np.log(mu / np.maximum(y, CLIP)) + y / mu - 1)
    one, two = 1 - power, 2 - power
    return 2 * (np.maximum(y, 0) ** two / (one * two) - y * mu**one / one + mu**two / two)


def constant_scores(y: np.ndarray, outcome: Outcome, weight: np.ndarray | None) -> np.ndarray:
    """The best score that ignores the features, as one row."""
    if outcome.task == "multiclass":
        counts = np.bincount(y, weight, len(outcome.classes))
        return (counts / counts.sum())[None]
    if outcome.metric in ("absolute", "quantile"):
        return np.quantile(y, [outcome.quantile or 0.5], weights=weight, method="inverted_cdf")
    return np.array([mean(y, weight)])


def auc(y: np.ndarray, scores: np.ndarray, weight: np.ndarray | None = None) -> float:
    """The area under the ROC curve. For several classes, the mean of each against the rest."""
    if scores.ndim > 1:
        areas = [auc(y == k, scores[:, k], weight) for k in np.unique(y)]
        return float(np.mean(areas))
    events = y.astype(bool)
    if events.all() or not events.any():
        return np.nan
    if weight is None:
        return mean(share_below(np.sort(scores[events]), scores[~events]))
    return mean(share_below(scores[events], scores[~events], weight[~events]), weight[events])


def share_below(
    values: np.ndarray, others: np.ndarray, weight: np.ndarray | None = None
) -> np.ndarray:
    """For each value, the weighted share of ``others`` below it, with ties counting half."""
    order = None if weight is None else np.argsort(others)
    others = np.sort(others) if order is None else others[order]
    below, up_to = np.searchsorted(others, values), np.searchsorted(others, values, "right")
    if weight is None:
        return (below + up_to) / (2 * len(others))
    running = np.append(0, np.cumsum(weight[order]))
    return (running[below] + running[up_to]) / (2 * (running[-1] or np.nan))


def headline_score(
    y: np.ndarray, scores: np.ndarray, outcome: Outcome, weight: np.ndarray | None = None
) -> tuple[str, float]:
    """The one score that people quote, with its name: AUC, accuracy or R². Higher is better."""
    if outcome.task == "binary":
        return "AUC", auc(y, scores, weight)
    if outcome.task == "multiclass":
        return "accuracy", mean(scores.argmax(axis=1) == y, weight)
    spread = mean((y - mean(y, weight)) ** 2, weight)
    return "R²", 1 - mean((y - scores) ** 2, weight) / spread if spread else np.nan

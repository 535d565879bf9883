"""A model's scores on rows that lack labels, or have only some.

If its probabilities are right, they give the expected value of any score. Labels that have
arrived correct that by its error on them, as in prediction-powered inference.
"""

from dataclasses import dataclass

import numpy as np

from stayfit.evaluation.harms import auc_parts
from stayfit.learning.metrics import auc, mean, row_losses, share_below
from stayfit.learning.splits import evenly
from stayfit.model.expectations import Expectations, Level
from stayfit.model.outcome import Outcome
from stayfit.model.predictions import Predictions
from stayfit.model.predictors.trees import CLIP, to_raw, to_scores

FEWEST_LABELS, FEWEST_EVENTS = 20, 5  # from which labels correct an estimate, and one of the AUC
RANKED_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Belief:
    """What the targets are taken to be: scores, and for numbers each one's own errors."""

    scores: np.ndarray
    squared: np.ndarray | None = None
    losses: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Terms:
    """For one score, each row's expected part in it, and that part's variance."""

    expected: np.ndarray
    variance: np.ndarray


def belief_in(scores: np.ndarray, outcome: Outcome, known: Expectations) -> Belief | None:
    """The model's own scores, calibrated. None for numbers whose errors were never measured."""
    slope, offset = known.calibration
    if outcome.task == "binary":
        return Belief(to_scores(slope * to_raw(scores, "logit") + offset, "logit"))
    if outcome.task == "multiclass":
        return Belief(to_scores(slope * to_raw(scores, "softmax"), "softmax"))
    if (errors := known.errors) is None:
        return None
    sizes = (np.interp(scores, errors.predictions, own) for own in (errors.squared, errors.losses))
    return Belief(scores, *sizes)


def expected_terms(model: Predictions, belief: Belief, outcome: Outcome) -> dict[str, Terms]:
    """By score: "loss", and "accuracy" and "auc", or "rmse" as its square."""
    if belief.squared is not None and belief.losses is not None:
        squared = belief.squared + (belief.scores - model.scores) ** 2
        if outcome.metric in ("absolute", "quantile"):
            losses = belief.losses * np.sqrt(squared / np.maximum(belief.squared, 1e-300))
        else:  # a deviance splits into the truth's own, and the distance from the truth
            losses = belief.losses + row_losses(belief.scores, model.scores, outcome)
        return {"loss": Terms(losses, 2 * losses**2), "rmse": Terms(squared, 2 * squared**2)}
    chances, said = (outcome.probabilities(scores) for scores in (belief.scores, model.scores))
    right = np.eye(chances.shape[1])[model.decided.astype(int)]
    parts = {"accuracy": right, "loss": -np.log(np.maximum(said, CLIP))}
    parts["auc"] = _auc_if(said, chances)
    means = {name: np.einsum("ij,ij->i", chances, part) for name, part in parts.items()}
    squares = {name: np.einsum("ij,ij->i", chances, part**2) for name, part in parts.items()}
    return {n: Terms(means[n], np.maximum(squares[n] - means[n] ** 2, 0)) for n in parts}


def real_terms(
    model: Predictions, y: np.ndarray, outcome: Outcome, weight: np.ndarray | None
) -> dict[str, np.ndarray]:
    """The same by the labels. The AUC needs some rows of two classes."""
    terms = {"loss": row_losses(y, model.scores, outcome)}
    if not outcome.classes:
        return terms | {"rmse": (model.scores - y) ** 2}
    terms["accuracy"] = (model.decided == y).astype(float)
    if np.sort(np.bincount(y, minlength=2))[-2] >= FEWEST_EVENTS and np.isfinite(
        auc(y, model.scores, weight)
    ):
        terms["auc"] = auc_parts(y, model.scores, weight)
    return terms


def level_of(values: np.ndarray, weight: np.ndarray | None) -> Level:
    average = mean(values, weight)
    return Level(average, float(np.sqrt(_variance(values - average, weight, squared=False))))


def without_labels(terms: Terms, weight: np.ndarray | None) -> Level:
    error = np.sqrt(_variance(terms.variance, weight, squared=True))
    return Level(mean(terms.expected, weight), float(error))


def with_some_labels(
    terms: Terms | None, real: np.ndarray, labelled: np.ndarray, weight: np.ndarray | None
) -> Level:
    """The score of all the rows, from the labels of a random few.

    The estimate gets the weight at which it helps most, so that it never widens the interval.
    """
    own = None if weight is None else weight[labelled]
    unknown = 1 - labelled.mean()
    if terms is None:
        alone = level_of(real, own)
        return Level(alone.mean, alone.error * np.sqrt(unknown))
    guess = terms.expected[labelled] - mean(terms.expected, weight)
    centred = guess - mean(guess, own)
    trust = np.clip(mean(centred * real, own) / (mean(centred**2, own) or np.inf), 0, 1)
    found = level_of(real - trust * guess, own)
    # A few rows that hold no costly one look more certain than they are.
    least = (
        mean(terms.variance, weight) / len(real) * found.mean / (mean(terms.expected, weight) or 1)
    )
    variance = max(
        found.error**2, min((found.error**2 + least) / 2, level_of(real, own).error ** 2)
    )
    return Level(found.mean, float(np.sqrt((variance or least) * unknown)))


def _variance(values: np.ndarray, weight: np.ndarray | None, *, squared: bool) -> float:
    """The variance of a weighted mean, from each row's deviation or from its variance."""
    weight = np.ones(len(values)) if weight is None else weight
    variances = values if squared else values**2 * len(values) / max(len(values) - 1, 1)
    return float((weight**2 * variances).sum() / (weight.sum() ** 2 or np.nan))


def _auc_if(said: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Rows by classes: each row's part in the AUC, were it of that class."""
    sample = evenly(np.arange(len(said)), RANKED_ROWS)
    ranked = [1] if said.shape[1] == 2 else range(said.shape[1])
    parts = np.zeros_like(said)
    for k in ranked:
        scores = said[:, k]
        yes = np.clip(chances[sample, k], CLIP, 1 - CLIP)
        order = np.argsort(scores)  # sorted values are found several times as fast
        above, below = np.empty((2, len(scores)))
        above[order] = share_below(scores[order], scores[sample], 1 - yes)
        below[order] = 1 - share_below(scores[order], scores[sample], yes)
        area = mean(above[sample], yes)
        if_not = area + (below - area) / (1 - yes.mean())
        parts += if_not[:, None]
        parts[:, k] += area + (above - area) / yes.mean() - if_not
    return parts / len(ranked)

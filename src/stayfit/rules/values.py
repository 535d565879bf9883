"""The weights and values of found rules, in the target's own units, fitted on all the rows."""

from dataclasses import dataclass

import numpy as np

from stayfit.learning.scaling import standardise
from stayfit.rules.constraints import Settings
from stayfit.rules.families import LogOdds
from stayfit.rules.linear import Formulas
from stayfit.rules.mixture import Ensemble
from stayfit.rules.sample import Sample
from stayfit.rules.search import SearchResult, family_of, numeric_positions

# A rule's class shares are smoothed by this many rows of the table's own mix, so none is 0 or 1.
PRIOR_ROWS = 0.5
# How far past the threshold a rule's probability is put, where a constraint chose its class.
LABEL_MARGIN = 0.01


@dataclass(frozen=True)
class Values:
    """A prediction is the weighted mean of the values of the rules that cover a row.

    Attributes
    ----------
    weights, values
        For each rule, its tree's weight and a row of values: a number, or one for each class.
    log_odds
        Whether the class values are log-odds rather than probabilities.
    inputs, fills, formulas
        For linear rules: the features in formulas, what replaces their missing values, and
        rules by (coefficient, lowest, highest) by inputs. `values` then holds the intercepts.
    """

    weights: np.ndarray
    values: np.ndarray
    log_odds: bool
    inputs: np.ndarray
    fills: np.ndarray
    formulas: np.ndarray


def fit_values(
    sample: Sample, found: SearchResult, leaves: list[np.ndarray], settings: Settings
) -> Values:
    """Fit the rules' values, and rescale them so that the trees' weights sum to 1."""
    sizes = [tree.size for tree in found.trees]
    no_formulas = np.empty(0, int), np.empty(0), np.empty((sum(sizes), 3, 0))
    if sample.classes and len(sizes) == 1:
        shares = _class_shares(sample, leaves[0], sizes[0])
        if found.labels is not None:
            shares = _favour(
                shares, found.labels, sample.outcome.positive, sample.outcome.threshold
            )
        return Values(np.ones(sizes[0]), shares, False, *no_formulas)
    family = family_of(sample, found.layers, found.space, settings)
    ensemble = family.fit(found.trees, leaves)
    if ensemble.shares is not None:
        shares = [
            _class_shares(sample, leaf, size) for leaf, size in zip(leaves, sizes, strict=True)
        ]
        return Values(
            np.repeat(_percentages(ensemble.shares), sizes), np.vstack(shares), False, *no_formulas
        )
    if isinstance(family, Formulas):
        return _in_units(sample, ensemble, np.array(numeric_positions(found.layers)))
    weights, offset, values = _balance(ensemble, sample.weights)
    if isinstance(family, LogOdds):
        values = values + offset + family.base + found.shift
        values = np.hstack([np.zeros_like(values), values]) if sample.classes == 2 else values
        return Values(weights, values, True, *no_formulas)
    _, mean, scale = standardise(sample.target, sample.weights)
    return Values(weights, mean + scale * (values + offset), False, *no_formulas)


def _class_shares(sample: Sample, leaf: np.ndarray, size: int) -> np.ndarray:
    mass = np.column_stack([np.bincount(leaf, part, size) for part in sample.mass.T])
    mass = mass + PRIOR_ROWS * mass.sum(axis=0) / mass.sum()
    return mass / mass.sum(axis=1, keepdims=True)


def _favour(shares: np.ndarray, labels: np.ndarray, positive: int, threshold: float) -> np.ndarray:
    """Move each rule's probabilities just far enough for them to give its label."""
    rules = np.arange(len(labels))
    wanted = np.eye(shares.shape[1])[labels]
    own = shares[rules, labels]
    if shares.shape[1] == 2:
        border = np.where(labels == positive, threshold, 1 - threshold)
    else:
        rival = (shares * (1 - wanted)).max(axis=1)
        border = np.where(own > rival, 0.0, rival / (1 - own + rival + 1e-300))
    # The margin grows with the true share, so that the moved rules keep their order.
    goal = np.where(own > border + 1e-9, own, border + LABEL_MARGIN * (1 - border) * (0.1 + own))
    blend = ((goal - own) / np.maximum(1 - own, 1e-300))[:, None]
    return (1 - blend) * shares + blend * wanted


def _balance(ensemble: Ensemble, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weigh trees by how much they vary. Return rule weights, a common offset and rule values."""
    masses = [np.bincount(leaf, weights) / weights.sum() for leaf in ensemble.leaves]
    means = [mass @ values for mass, values in zip(masses, ensemble.values, strict=True)]
    centred = [values - mean for values, mean in zip(ensemble.values, means, strict=True)]
    spreads = [np.sqrt((mass @ part**2).sum()) for mass, part in zip(masses, centred, strict=True)]
    shares = np.repeat(_percentages(np.array(spreads)), [tree.size for tree in ensemble.trees])
    return shares, np.sum(means, axis=0), np.vstack(centred) / shares[:, None]


def _percentages(sizes: np.ndarray) -> np.ndarray:
    """Whole percentages of at least 1, in about the ratio of `sizes`, as shares of 1."""
    sizes = sizes + 1e-12
    percent = np.maximum(1, np.round(100 * sizes / sizes.sum()))
    percent[percent.argmax()] += 100 - percent.sum()
    return percent / 100


def _in_units(sample: Sample, ensemble: Ensemble, inputs: np.ndarray) -> Values:
    """Turn formulas on standard scores into formulas on the user's values."""
    _, mean, scale = standardise(sample.target, sample.weights)
    _, means, scales = standardise(sample.matrix[:, inputs], sample.weights)
    shares = np.repeat(_percentages(np.ones(len(ensemble.trees))), [t.size for t in ensemble.trees])
    table = np.vstack(ensemble.values)
    slopes = table[:, 0] * scale / scales / shares[:, None]
    intercepts = mean + scale * table[:, 3, 0] / shares - slopes @ means
    formulas = np.stack(
        [slopes, means + scales * table[:, 1], means + scales * table[:, 2]], axis=1
    )
    used = slopes.any(axis=0)
    return Values(
        shares, intercepts[:, None], False, inputs[used], means[used], formulas[..., used]
    )

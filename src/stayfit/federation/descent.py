"""Training the network by stochastic gradient descent.

The present-site, absent-site and moderator losses are one formula on different examples:
cross-entropy against the labels, or half the squared error for a numeric target.
"""

import math
from typing import NamedTuple

import numpy as np

from stayfit.federation.kernels import take_steps
from stayfit.model.predictors.network import layers_of, weight_count

BATCH = 32
MAX_GRADIENT = 5.0  # longer gradients are shortened, so no table can make the steps diverge
PRIOR = 5.0  # weight decay times the number of rows: it matters only where rows are few
MAX_DECAY = 0.05


class Examples(NamedTuple):
    """What goes into the first extractor and into the second, and the labels."""

    rows: np.ndarray
    encoded: np.ndarray
    labels: np.ndarray


def first_weights(width: int, outputs: int, seed: int) -> np.ndarray:
    """Random weights, scaled so that signals keep their size through the layers."""
    random = np.random.default_rng(seed)
    weights = np.zeros(weight_count(width, outputs), np.float32)
    layers = layers_of(weights, width, outputs)
    for matrix in (layers.first, layers.second, layers.hidden, layers.output):
        gain = 0.5 if matrix is layers.output else 2.0
        matrix[:] = random.normal(0, math.sqrt(gain / len(matrix)), matrix.shape)
    return weights


def decay_for(rows: int) -> float:
    """The weight decay for a model that learns from so many rows in all."""
    return min(PRIOR / rows, MAX_DECAY) if rows else 0.0


def loss(weights: np.ndarray, examples: Examples) -> float:
    """The mean loss."""
    rows, encoded, labels = examples
    output = layers_of(weights, rows.shape[1], labels.shape[1]).forward(rows, encoded)[-1]
    if labels.shape[1] == 1:
        return float(np.mean((output - labels) ** 2) / 2)
    output -= output.max(axis=1, keepdims=True)
    return float(np.mean(np.log(np.exp(output).sum(axis=1)) - (output * labels).sum(axis=1)))


def descend(weights: np.ndarray, examples: Examples, rate: float, decay: float) -> np.ndarray:
    """The weights after one step on each batch of the examples in turn."""
    weights, gradient = weights.copy(), np.empty_like(weights)
    rows, encoded, labels = (np.ascontiguousarray(part, weights.dtype) for part in examples)
    shape = rows.shape[1], labels.shape[1]
    views = layers_of(weights, *shape), layers_of(gradient, *shape)
    settings = BATCH, float(rate), float(decay), MAX_GRADIENT
    take_steps((weights, gradient), views, (rows, encoded, labels), *settings)
    return weights


def longest_update(weights: np.ndarray, steps: int, rate: float, decay: float) -> float:
    """A length that no update from ``descend`` exceeds, with room for rounding."""
    return 1.01 * steps * rate * (MAX_GRADIENT + decay * float(np.linalg.norm(weights))) + 1e-3

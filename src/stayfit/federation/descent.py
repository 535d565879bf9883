"""Training the network by stochastic gradient descent.

The present-site, absent-site and moderator losses are one formula on different examples:
cross-entropy against the labels, or half the squared error for a numeric target.
"""

import math
from typing import NamedTuple

import numpy as np

from stayfit.model.predictors.network import EXTRACTED, Layers, layers_of, layout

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
    weights = np.zeros(layout(width, outputs)[-1][0].stop, np.float32)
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


def backward(
    layers: Layers, rows: np.ndarray, encoded: np.ndarray, labels: np.ndarray, gradient: Layers
) -> np.ndarray:
    """Write the gradient of the *summed* loss, and return its gradient at the first extractor."""
    extracted, hidden, error = layers.forward(rows, encoded)
    if labels.shape[1] > 1:
        error -= np.maximum.reduce(error, 1, keepdims=True)
        np.exp(error, out=error)
        error /= np.add.reduce(error, 1, keepdims=True)
    error -= labels
    hidden.T.dot(error, out=gradient.output)
    np.add.reduce(error, out=gradient.output_bias)
    error = error.dot(layers.output.T)
    error *= hidden > 0
    extracted.T.dot(error, out=gradient.hidden)
    np.add.reduce(error, out=gradient.hidden_bias)
    error = error.dot(layers.hidden.T)
    error *= extracted > 0
    rows.T.dot(error[:, :EXTRACTED], out=gradient.first)
    encoded.T.dot(error[:, EXTRACTED:], out=gradient.second)
    np.add.reduce(error, out=gradient.extracted_bias)
    return error[:, :EXTRACTED]


def descend(weights: np.ndarray, examples: Examples, rate: float, decay: float) -> np.ndarray:
    """The weights after one step on each batch of the examples in turn."""
    rows, encoded, labels = examples
    weights, step = weights.copy(), np.empty_like(weights)
    layers, gradient = (layers_of(v, rows.shape[1], labels.shape[1]) for v in (weights, step))
    for start in range(0, len(rows), BATCH):
        batch = slice(start, start + BATCH)
        backward(layers, rows[batch], encoded[batch], labels[batch], gradient)
        step *= rate / max(BATCH, math.sqrt(step.dot(step)) / MAX_GRADIENT)
        weights *= 1 - rate * decay
        weights -= step
    return weights


def longest_update(weights: np.ndarray, steps: int, rate: float, decay: float) -> float:
    """A length that no update from ``descend`` exceeds, with room for rounding."""
    return 1.01 * steps * rate * (MAX_GRADIENT + decay * float(np.linalg.norm(weights))) + 1e-3

"""Training the network with AdamW.

The present-site, absent-site and moderator losses are one formula on different examples:
cross-entropy against the labels, or half the squared error for a numeric target.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stayfit.federation.kernels import LONGEST_STEP, forward, take_steps
from stayfit.model.predictors.network import Bins, Network, Shape

UNITS = (128, 32, 128)  # of the first extractor, the second, and the classifier
BATCH = 64
STEP_SHARE = 0.03  # AdamW's step, over ``learning_rate``
LEAST_DECAY, MAX_DECAY = 0.05, 3.2


class Examples(NamedTuple):
    """What goes into the first extractor, before its bins, and into the second; and the labels."""

    rows: np.ndarray
    encoded: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True, eq=False)
class Architecture:
    """The network of a schema, without its weights."""

    shape: Shape
    bins: Bins

    def first_weights(self, seed: int) -> np.ndarray:
        """Small random weights, scaled by the inputs of each unit."""
        random = np.random.default_rng(seed)
        weights = np.zeros(self.shape.size, np.float32)
        layers = self.shape.layers(weights)
        for matrix in (layers.first, layers.second, layers.hidden, layers.output):
            matrix[:] = random.normal(0, math.sqrt(0.5 / len(matrix)), matrix.shape)
        return weights

    def widened(self, weights: np.ndarray, seed: int | None = None) -> np.ndarray:
        """The weights of a network without bins and with the default units, in this shape.

        The output stays the same. New units get random input weights from ``seed``, so that they
        can learn, or zeros without one, as an update needs.
        """
        if len(weights) == self.shape.size:
            return weights
        first, second, hidden = Network.units
        old = Shape(self.shape.width, 0, first, second, hidden, self.shape.outputs).layers(weights)
        wide = np.zeros(self.shape.size, np.float32) if seed is None else self.first_weights(seed)
        new = self.shape.layers(wide)
        extracted = np.r_[:first, self.shape.first + np.arange(second)]
        new.first[:, :first], new.hidden[:, :hidden], new.output[:] = 0, 0, 0
        new.first[: self.shape.width, :first], new.second[:, :second] = old.first, old.second
        new.extracted_bias[extracted] = old.extracted_bias
        new.hidden[extracted, :hidden] = old.hidden
        new.hidden_bias[:hidden], new.output[:hidden] = old.hidden_bias, old.output
        new.output_bias[:] = old.output_bias
        return wide

    def offset(self, weights: np.ndarray, offsets: np.ndarray | float) -> np.ndarray:
        """The weights with something added to each output."""
        weights = weights.copy()
        self.shape.layers(weights).output_bias[:] += offsets
        return weights

    def output(self, weights: np.ndarray, rows: np.ndarray, encoded: np.ndarray) -> np.ndarray:
        """The last layer's output."""
        layers = self.shape.layers(weights)
        binned = self.bins.append_to(rows)
        inputs = (np.ascontiguousarray(part, weights.dtype) for part in (binned, encoded))
        *_, hidden = forward(layers, *inputs)
        return hidden @ layers.output + layers.output_bias

    def loss(self, weights: np.ndarray, examples: Examples) -> float:
        """The mean loss."""
        rows, encoded, labels = examples
        output = self.output(weights, rows, encoded)
        if labels.shape[1] == 1:
            return float(np.mean((output - labels) ** 2) / 2)
        output -= output.max(axis=1, keepdims=True)
        return float(np.mean(np.log(np.exp(output).sum(axis=1)) - (output * labels).sum(axis=1)))

    def descend(
        self, weights: np.ndarray, examples: Examples, rate: float, decay: float
    ) -> np.ndarray:
        """The weights after one step on each batch of the examples in turn."""
        weights, gradient = weights.copy(), np.empty_like(weights)
        parts = self.bins.append_to(examples.rows), examples.encoded, examples.labels
        rows, encoded, labels = (np.ascontiguousarray(part, weights.dtype) for part in parts)
        views = self.shape.layers(weights), self.shape.layers(gradient)
        settings = BATCH, STEP_SHARE * rate, float(decay)
        take_steps((weights, gradient), views, (rows, encoded, labels), *settings)
        return weights


def longest_update(weights: np.ndarray, steps: int, rate: float, decay: float) -> float:
    """A length that no update from ``descend`` exceeds, with room for rounding."""
    step = LONGEST_STEP * math.sqrt(len(weights)) + decay * float(np.linalg.norm(weights))
    return 1.01 * steps * STEP_SHARE * rate * step + 1e-3

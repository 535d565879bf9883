"""The guidance producer, which turns digests into stand-ins for the rows of an absent site."""

from dataclasses import dataclass

import numpy as np

from stayfit.federation.descent import BATCH, Examples
from stayfit.federation.digests import Digests
from stayfit.federation.kernels import backward
from stayfit.model.predictors.network import FARTHEST, Inputs, layers_of

# A private digest is nearly its class's mean, and a model of means alone learns no borders. So
# each number is scattered by this much, in units of its scale.
SPREAD = 0.5
LEARNED_RATE = 0.01  # slow, or stand-ins become so easy that they teach the network nothing


@dataclass(frozen=True, eq=False)
class Guidance:
    """The inverse of the digest producer, then a gain and a shift for each input.

    Fixed guidance leaves those at 1 and 0. Learned guidance trains them on the moderator loss.
    """

    inputs: Inputs
    learned: np.ndarray  # the gains less 1, and the shifts

    def examples(self, digests: Digests, count: int, random: np.random.Generator) -> Examples:
        """Draw digests by the rows that they hold, each with its stand-in."""
        shares = np.cumsum(digests.counts, dtype=float)
        drawn = np.searchsorted(shares, random.random(count) * shares[-1])
        encoded = digests.encoded[drawn]
        if digests.noise:
            numbers = len(self.inputs.numbers)
            encoded[:, :numbers] += SPREAD * random.standard_normal((count, numbers), np.float32)
            encoded = self.inputs.encode(rows := self._invert(encoded))
        else:
            rows = self._invert(encoded)
        gains, shifts = self.learned
        return Examples(rows * (1 + gains) + shifts, encoded, digests.labels[drawn])

    def _invert(self, encoded: np.ndarray) -> np.ndarray:
        """The nearest values that a row, or a blend of rows, can have."""
        rows, numbers = encoded.clip(-FARTHEST, FARTHEST), len(self.inputs.numbers)
        rows[:, numbers:] = rows[:, numbers:].clip(0, 1)
        return rows

    def trained(self, weights: np.ndarray, examples: Examples) -> "Guidance":
        """The guidance after a step on the examples, with the network held."""
        shape = self.inputs.width, examples.labels.shape[1]
        layers, scratch = layers_of(weights, *shape), layers_of(np.empty_like(weights), *shape)
        at_rows = backward(layers, *examples, scratch) @ layers.first.T
        gradient = np.stack([(at_rows * self._invert(examples.encoded)).sum(0), at_rows.sum(0)])
        return Guidance(self.inputs, (self.learned - LEARNED_RATE / BATCH * gradient).clip(-1, 1))

"""The guidance producer, which turns digests into stand-ins for the rows of an absent site."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stayfit.federation.descent import BATCH, Examples, backward
from stayfit.federation.digests import Digests
from stayfit.model.predictors.network import FARTHEST, Inputs, layers_of

SPREAD = 0.5
POOL = 0.1
LEARNED_RATE = 0.01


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
        rows = self._invert(encoded)
        if digests.noise:
            encoded = self.inputs.encode(rows)
        return Examples(rows * (1 + self.learned[0]) + self.learned[1], encoded, digests.labels[drawn])

    def _invert(self, encoded: np.ndarray) -> np.ndarray:
        """The nearest values that a row, or a blend of rows, can have."""
        rows, numbers = encoded.clip(-FARTHEST, FARTHEST), len(self.inputs.numbers)
        rows[:, numbers:] = rows[:, numbers:].clip(0, 1)
        return rows

    def trained(self, weights: np.ndarray, examples: Examples) -> "Guidance":
        """The guidance after one step for each batch of the examples, with the network held."""
        shape = self.inputs.width, examples.labels.shape[1]
        layers, scratch = layers_of(weights, *shape), layers_of(np.empty_like(weights), *shape)
        at_rows = backward(layers, *examples, scratch) @ layers.first.T
        gradient = np.stack([(at_rows * self._invert(examples.encoded)).sum(0), at_rows.sum(0)])
        return Guidance(self.inputs, (self.learned - LEARNED_RATE / BATCH * gradient).clip(-1, 1))


def denoised(held: Sequence[Digests], groups: int) -> list[Digests]:
    """Pull each noisy digest towards its class's mean over all sites, the noisier the further."""
    if not any(digests.noise for digests in held):
        return list(held)
    variances = [(d.noise / d.counts) ** 2 for d in held]
    sums, trust = np.zeros((groups, held[0].encoded.shape[1])), np.ones(groups)
    for digests, variance in zip(held, variances, strict=True):
        np.add.at(sums, digests.groups, digests.encoded / (variance + POOL)[:, None])
        np.add.at(trust, digests.groups, 1 / (variance + POOL))
    means = (sums / trust[:, None]).astype(np.float32)
    pulled = []
    for d, variance in zip(held, variances, strict=True):
        pull = (variance / (variance + POOL))[:, None]
        encoded = d.encoded + pull * (means[d.groups] - d.encoded)
        pulled.append(Digests(encoded, d.labels, d.groups, d.counts, d.noise))
    return pulled

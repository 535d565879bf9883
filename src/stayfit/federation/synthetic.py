"""Synthetic rows of an absent site, made from its digests."""

from dataclasses import dataclass

import numpy as np

from stayfit.federation.descent import BATCH, Architecture, Examples
from stayfit.federation.digests import Digests
from stayfit.federation.kernels import backward
from stayfit.model.predictors.network import FARTHEST, Inputs

# A private digest is nearly its class's mean, and a model of means alone learns no borders. So
# each number is scattered by this much, in units of its scale.
SPREAD = 0.7
LEARNED_RATE = 0.01  # slow, or the rows become so easy that they teach the network nothing


@dataclass(frozen=True, eq=False)
class RowGenerator:
    """Decodes digests into rows, then applies a gain and a shift to each input.

    Those stay at 1 and 0, unless ``guidance="learned"`` trains them on the moderator's loss.
    """

    inputs: Inputs
    learned: np.ndarray  # the gains less 1, and the shifts

    def examples(self, digests: Digests, count: int, random: np.random.Generator) -> Examples:
        """Draw digests by the rows that they hold, each with its synthetic row."""
        shares = np.cumsum(digests.counts, dtype=float)
        drawn = np.searchsorted(shares, random.random(count) * shares[-1])
        encoded, labels = digests.encoded[drawn], digests.labels[drawn]
        if digests.mixed:
            # A mean of k rows has 1/√k of their spread. This restores it, in rows and labels alike.
            stretch = np.sqrt(digests.counts[drawn, None])
            encoded += (stretch - 1) * (encoded - digests.encoded.mean(axis=0))
            labels += (stretch - 1) * (labels - digests.labels.mean(axis=0))
            if labels.shape[1] > 1:
                labels = labels.clip(0)
                labels /= np.maximum(labels.sum(axis=1, keepdims=True), 1e-6)
        if digests.noise:
            numbers = len(self.inputs.numbers)
            encoded[:, :numbers] += SPREAD * random.standard_normal((count, numbers), np.float32)
        rows = self._draw_levels(self._invert(encoded), random)
        encoded = self.inputs.encode(rows)
        gains, shifts = self.learned
        return Examples(rows * (1 + gains) + shifts, encoded, labels)

    def _draw_levels(self, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Turn shares of flags and levels into 0 or 1, or the network would tell them from rows."""
        start = len(self.inputs.numbers)
        flags = int(self.inputs.flagged.sum())
        rows[:, start : start + flags] = (
            random.random((len(rows), flags)) < rows[:, start : start + flags]
        )
        start += flags
        for count in self.inputs.levels[self.inputs.levels > 0]:
            shares = rows[:, start : start + count].cumsum(axis=1)
            drawn = (shares < random.random((len(rows), 1)) * shares[:, -1:]).sum(axis=1)
            rows[:, start : start + count] = np.arange(count) == drawn[:, None]
            start += count
        return rows

    def _invert(self, encoded: np.ndarray) -> np.ndarray:
        """The nearest values that a row, or a blend of rows, can have."""
        rows = encoded.clip(-FARTHEST, FARTHEST)
        numbers = len(self.inputs.numbers)
        rows[:, numbers:] = rows[:, numbers:].clip(0, 1)
        return rows

    def trained(
        self, architecture: Architecture, weights: np.ndarray, examples: Examples
    ) -> RowGenerator:
        """The generator after a step on the examples, with the network held."""
        shape, bins, (rows, encoded, labels) = architecture.shape, architecture.bins, examples
        layers = shape.layers(weights)
        binned = bins.append_to(rows)
        at_first = backward(layers, binned, encoded, labels, shape.layers(np.empty_like(weights)))
        at_rows, at_bins = np.hsplit(at_first @ layers.first.T, [shape.width])
        within = np.abs(binned[:, shape.width :]) < 0.5
        np.add.at(at_rows.T, bins.inputs, np.where(within, at_bins / (bins.highs - bins.lows), 0).T)
        gradient = np.stack([(at_rows * self._invert(examples.encoded)).sum(0), at_rows.sum(0)])
        return RowGenerator(
            self.inputs, (self.learned - LEARNED_RATE / BATCH * gradient).clip(-1, 1)
        )

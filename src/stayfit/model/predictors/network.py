"""The federated network: two feature extractors, and a classifier on their joined outputs."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from stayfit.model.predictors import Predictor
from stayfit.model.predictors.trees import to_scores
from stayfit.threads import row_blocks

EXTRACTED, HIDDEN = 32, 48  # units of each extractor, and of the classifier
FARTHEST = 8.0  # scales from the centre; one wild cell must not swamp its row
MAX_WIDTH = 10_000
_BLOCK_CELLS = 1 << 18  # inputs that are expanded at a time, which keeps them in the cache


@dataclass(frozen=True, eq=False)
class Inputs:
    """How features become the network's inputs. Each array has one entry per feature.

    The inputs are the scaled numbers, then a flag for each number that may be missing, then one
    indicator for each level of each text, its pooled level included.
    """

    centres: np.ndarray
    scales: np.ndarray
    flagged: np.ndarray
    levels: np.ndarray  # how many codes a text has; 0 for a number

    @cached_property
    def numbers(self) -> np.ndarray:
        return np.flatnonzero(self.levels == 0)

    @cached_property
    def width(self) -> int:
        return len(self.numbers) + int(self.flagged.sum()) + int(self.levels.sum())

    @property
    def radius(self) -> float:
        """The length of a typical row: each feature adds about 1 to its square."""
        return math.sqrt(len(self.levels))

    def expand(self, features: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        """Rows as the first extractor takes them."""
        rows = np.zeros((len(features), self.width), dtype)
        numbers, start = self.numbers, self.width - int(self.levels.sum())
        with np.errstate(over="ignore"):
            scaled = (features[:, numbers] - self.centres[numbers]) / self.scales[numbers]
        rows[:, : len(numbers)] = np.nan_to_num(scaled.clip(-FARTHEST, FARTHEST))
        rows[:, len(numbers) : start] = np.isnan(features[:, self.flagged])
        for feature in np.flatnonzero(self.levels):
            known = np.flatnonzero(~np.isnan(features[:, feature]))
            rows[known, start + features[known, feature].astype(int)] = 1
            start += self.levels[feature]
        return rows

    def encode(self, rows: np.ndarray) -> np.ndarray:
        """The digest producer: expanded rows, shortened to at most ``radius``."""
        return rows * self.shortening(rows)

    def shortening(self, rows: np.ndarray) -> np.ndarray:
        """The factor by which ``encode`` multiplies each row, as a column."""
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        return (self.radius / np.maximum(lengths, self.radius))[:, None]


class Layers(NamedTuple):
    """Views of one flat vector of weights, so that an update is a plain sum."""

    first: np.ndarray
    second: np.ndarray
    extracted_bias: np.ndarray
    hidden: np.ndarray
    hidden_bias: np.ndarray
    output: np.ndarray
    output_bias: np.ndarray

    def forward(self, rows: np.ndarray, encoded: np.ndarray) -> tuple[np.ndarray, ...]:
        """The extractors' outputs side by side, the classifier's hidden units, and its output."""
        extracted = np.concatenate([rows.dot(self.first), encoded.dot(self.second)], axis=1)
        extracted += self.extracted_bias
        np.maximum(extracted, 0, out=extracted)
        hidden = extracted.dot(self.hidden)
        hidden += self.hidden_bias
        np.maximum(hidden, 0, out=hidden)
        return extracted, hidden, hidden.dot(self.output) + self.output_bias


@cache
def layout(width: int, outputs: int) -> tuple[tuple[slice, tuple[int, ...]], ...]:
    """Where each of the ``Layers`` lies in the vector, and its shape."""
    extractors = [(width, EXTRACTED), (width, EXTRACTED), (2 * EXTRACTED,)]
    shapes = [*extractors, (2 * EXTRACTED, HIDDEN), (HIDDEN,), (HIDDEN, outputs), (outputs,)]
    ends = np.cumsum([0, *map(math.prod, shapes)]).tolist()
    return tuple(zip(map(slice, ends, ends[1:]), shapes, strict=True))


def weight_count(width: int, outputs: int) -> int:
    return layout(width, outputs)[-1][0].stop


def layers_of(weights: np.ndarray, width: int, outputs: int) -> Layers:
    return Layers._make([weights[part].reshape(shape) for part, shape in layout(width, outputs)])


@dataclass(frozen=True, eq=False)
class Network(Predictor):
    """A network with an output for each class, or one for a number in units of ``scale``."""

    kind: ClassVar[str] = "network"
    inputs: Inputs
    weights: np.ndarray
    outputs: int
    centre: float = 0.0
    scale: float = 1.0

    @cached_property
    def _layers(self) -> Layers:
        return layers_of(self.weights.astype(float), self.inputs.width, self.outputs)

    def predict(self, features: np.ndarray) -> np.ndarray:
        output = np.empty((len(features), self.outputs))
        for block in row_blocks(len(features), _BLOCK_CELLS // max(self.inputs.width, 64)):
            rows = self.inputs.expand(features[block], np.float64)
            output[block] = self._layers.forward(rows, self.inputs.encode(rows))[-1]
        return self.scores(output)

    def scores(self, output: np.ndarray) -> np.ndarray:
        """The last layer's output as scores."""
        if self.outputs == 1:
            return self.centre + self.scale * output[:, 0]
        chances = to_scores(output, "softmax")
        return chances[:, 1] if self.outputs == 2 else chances

    def check(self, features: int) -> None:
        if len(self.inputs.levels) != features or not 0 < self.inputs.width <= MAX_WIDTH:
            raise ValueError("the network does not suit the columns")
        if self.weights.shape != (weight_count(self.inputs.width, self.outputs),):
            raise ValueError("the network has the wrong number of weights")

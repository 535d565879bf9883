"""The federated network: two feature extractors, and a classifier on their joined outputs."""

import math
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from stayfit.model.predictors import Predictor
from stayfit.model.predictors.trees import to_scores
from stayfit.threads import row_blocks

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
        """Rows as the network's inputs."""
        rows = np.zeros((len(features), self.width), dtype)
        numbers = self.numbers
        start = self.width - int(self.levels.sum())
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


@dataclass(frozen=True, eq=False)
class Bins:
    """A piecewise-linear encoding of the scaled numbers. Each array has one entry per bin.

    A bin's value is ``clip((x - low) / (high - low), 0, 1) - 0.5``, where x is its input.
    """

    inputs: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    lows: np.ndarray = field(default_factory=lambda: np.zeros(0))
    highs: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def __len__(self) -> int:
        return len(self.inputs)

    def append_to(self, rows: np.ndarray) -> np.ndarray:
        """Expanded rows followed by their bins, as the first extractor takes them."""
        values = rows.take(self.inputs, axis=1)
        values -= self.lows.astype(rows.dtype)
        values /= (self.highs - self.lows).astype(rows.dtype)
        values.clip(0, 1, out=values)
        values -= 0.5
        return np.concatenate([rows, values], axis=1)


class Layers(NamedTuple):
    """Views of one flat vector of weights, so that an update is a plain sum."""

    first: np.ndarray
    second: np.ndarray
    extracted_bias: np.ndarray
    hidden: np.ndarray
    hidden_bias: np.ndarray
    output: np.ndarray
    output_bias: np.ndarray

    def forward(self, rows: np.ndarray, encoded: np.ndarray) -> np.ndarray:
        """The output, for rows with their bins and for the same rows encoded."""
        extracted = np.concatenate([rows.dot(self.first), encoded.dot(self.second)], axis=1)
        extracted += self.extracted_bias
        np.maximum(extracted, 0, out=extracted)
        hidden = extracted.dot(self.hidden)
        hidden += self.hidden_bias
        np.maximum(hidden, 0, out=hidden)
        return hidden.dot(self.output) + self.output_bias


class Shape(NamedTuple):
    """The sizes of a network: its inputs and bins, the units of each layer, and its outputs."""

    width: int
    bins: int
    first: int
    second: int
    hidden: int
    outputs: int

    @property
    def size(self) -> int:
        """How many weights there are."""
        return _layout(self)[-1][0].stop

    def layers(self, weights: np.ndarray) -> Layers:
        return Layers._make([weights[part].reshape(sizes) for part, sizes in _layout(self)])


@cache
def _layout(shape: Shape) -> tuple[tuple[slice, tuple[int, ...]], ...]:
    """Where each of the ``Layers`` lies in the vector, and its sizes."""
    width, bins, first, second, hidden, outputs = shape
    extractors = [(width + bins, first), (width, second), (first + second,)]
    sizes = [*extractors, (first + second, hidden), (hidden,), (hidden, outputs), (outputs,)]
    ends = np.cumsum([0, *map(math.prod, sizes)]).tolist()
    return tuple(zip(map(slice, ends, ends[1:], strict=False), sizes, strict=True))


@dataclass(frozen=True, eq=False)
class Network(Predictor):
    """A network with an output for each class, or one for a number in units of ``scale``.

    ``units`` are those of the first extractor, the second, and the classifier's hidden layer.
    """

    kind: ClassVar[str] = "network"
    inputs: Inputs
    weights: np.ndarray
    outputs: int
    centre: float = 0.0
    scale: float = 1.0
    bins: Bins = Bins()  # a plain default, which a pickle from before there were bins also gets
    units: tuple[int, int, int] = (32, 32, 48)

    @property
    def shape(self) -> Shape:
        return Shape(self.inputs.width, len(self.bins), *self.units, self.outputs)

    @cached_property
    def layers(self) -> Layers:
        return self.shape.layers(self.weights.astype(float))

    def predict(self, features: np.ndarray) -> np.ndarray:
        output = np.empty((len(features), self.outputs))
        widest = max(self.inputs.width + len(self.bins), *self.units)
        for block in row_blocks(len(features), max(_BLOCK_CELLS // widest, 1)):
            rows = self.inputs.expand(features[block], np.float64)
            output[block] = self.layers.forward(self.bins.append_to(rows), self.inputs.encode(rows))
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
        if not (self.bins.lows < self.bins.highs).all():
            raise ValueError("the network has a bin of no width")
        if min(self.units) < 1 or self.weights.shape != (self.shape.size,):
            raise ValueError("the network has the wrong number of weights")

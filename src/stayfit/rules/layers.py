"""The layers of the feature graph: each feature's bins, with thresholds that are short to read."""

import math
from dataclasses import dataclass

import numpy as np

from stayfit.rules.kernels import MISSING
from stayfit.table.binning import bin_codes, quantile_edges, sorted_present


@dataclass(frozen=True)
class Layer:
    """One feature's bins. Missing values have the bin `MISSING`.

    A number's bin i ends at `edges[i]`, inclusive. For text, bin i + 1 holds the level whose code
    is `levels[i]`, and bin 0 every other level.
    """

    position: int
    edges: np.ndarray
    levels: np.ndarray | None = None

    @property
    def size(self) -> int:
        """The number of bins, without that of missing values."""
        return 1 + len(self.edges if self.levels is None else self.levels)

    @property
    def bins(self) -> int:
        """The set of all bins."""
        return (1 << self.size) - 1 | 1 << MISSING

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Return each value's bin."""
        if self.levels is None:
            codes = bin_codes(values, self.edges)
        else:
            bin_of = np.zeros(self.levels.max(initial=0) + 2, np.uint8)
            bin_of[self.levels] = np.arange(1, self.size)
            codes = bin_of[np.fmin(values, len(bin_of) - 1).astype(np.intp)]
        codes[np.isnan(values)] = MISSING
        return codes

    def nodes(self, seen: int) -> int:
        """Count the layer's nodes: SKIP, and each level or each run of adjoining bins."""
        missing = seen >> MISSING
        bins = seen.bit_count() - missing
        if self.levels is not None:
            return 1 + bins + missing
        # The run of all bins is SKIP, unless missing values lie outside it.
        return bins * (bins + 1) // 2 + 2 * missing


@dataclass(frozen=True)
class GraphSize:
    """The size of the layered feature graph, in which each path from source to sink is a rule.

    `rules` is written out in digits, since it outgrows the numbers of JSON.
    """

    layers: list[int]
    nodes: int
    arcs: int
    rules: str


def measure_graph(sizes: list[int]) -> GraphSize:
    """Count the nodes, the arcs between layers and the paths, from the layers' sizes."""
    arcs = sum(sizes[place] * sizes[place + 1] for place in range(len(sizes) - 1))
    return GraphSize(sizes, sum(sizes) + 2, arcs, str(math.prod(sizes)))


def fit_layer(position: int, values: np.ndarray, text: bool, bins: int = MISSING) -> Layer:
    """Bin a feature: text by its most common levels, and numbers at round quantiles."""
    if text:
        counts = np.bincount(np.nan_to_num(values).astype(np.intp))[1:]
        common = np.argsort(-counts, kind="stable")[: min(MISSING - 1, np.count_nonzero(counts))]
        return Layer(position, np.empty(0), np.sort(common) + 1)
    ordered = sorted_present(values)
    ends = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    if len(ends) >= bins:
        ends = np.searchsorted(ordered, quantile_edges(ordered, bins), "right")
    bounds = [0, *ends.tolist(), len(ordered)]
    edges = [_threshold(ordered, *bounds[place : place + 3]) for place in range(len(ends))]
    return Layer(position, np.unique(np.array(edges, float)))


def _threshold(ordered: np.ndarray, start: int, end: int, stop: int) -> float:
    """A round number near the border of the bins `ordered[start:end]` and `ordered[end:stop]`."""
    low, high = float(ordered[end - 1]), float(ordered[end])
    if ordered[start] < low and high < ordered[stop - 1]:
        slack = (min(end - start, stop - end) - 1) // 2
        # Across a gap as wide as a bin, the gap itself is the border.
        if high - low < low - ordered[start]:
            low, high = float(ordered[end - 1 - slack]), float(ordered[end + slack])
            return roundest(low, high)
    if end > 1 and ordered[end - 2] == low:
        return roundest(low, high)
    # A value that never recurs says little about where its neighbours end, so keep away from it.
    quarter = high / 4 - low / 4
    return low if high - low == 1 and low % 1 == 0 else roundest(low + quarter, high - quarter)


def roundest(low: float, high: float) -> float:
    """Return a number with the fewest digits in [low, high), as near the middle as there is one."""
    if low <= 0 < high:
        return 0.0
    middle = low / 2 + high / 2
    first = -math.floor(math.log10(max(abs(low), abs(high), 1e-300)))
    for digits in range(first, first + 17):
        whole = round(middle, digits)
        half = round(2 * middle, digits) / 2
        for number in whole, round(low, digits), round(half, digits + 1):
            if low <= number < high:
                return number
    return low

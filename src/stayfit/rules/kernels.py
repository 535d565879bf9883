"""The compiled loops of the rule search.

A set of bins is an integer with a bit per bin, and a set of rows is an array of such integers.
A *total* is the sum of the rows' statistics over a set of rows; its first entry counts them.

The loops are spelled out and allocate nothing, because each NumPy call inside a kernel adds to
the compilation that a first run waits for.
"""

from typing import Any

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numpy import ndarray

from stayfit.compiled import kernel

WIDTH = 63
"""Bins per feature, so that a set of bins fits a signed 64-bit integer."""
MISSING = WIDTH - 1
"""The bin of missing values."""

# The kinds of cost, and the places of their settings. `costs.py` describes them.
CLASSES, NEWTON, MIXTURE, LINEAR = range(4)
OUTPUTS, SUPPORT, RIDGE, ERRORS, ENTROPY, GINI, PURITY, COVERAGE, SHARE = range(9)

# Levels are ordered as if each had this many more rows at the node's mean.
LEVEL_PRIOR = 10.0
# A second threshold makes a rule harder to read, so it must add this share to the gain.
RANGE_GAIN = 0.03
# Ranges are tried only where a threshold gains this share of the best gain so far.
PROMISING = 0.2
TINY = 1e-12

# The kernels allocate nothing, so they can do without numba's reference counting.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_kernel = kernel(**_OPTIONS)
_inner = numba.njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True, fastmath={"reassoc"})


def _emit_count(_context: Any, word: Any) -> Any:
    return word(word), lambda _context, builder, _signature, words: builder.ctpop(words[0])


# Single processor instructions. Their Python signatures are not those that kernels call.
_count_bits: Any = intrinsic(_emit_count)
_lowest_bit: Any = trailing_zeros


@_kernel
def list_rows(below: ndarray, path: ndarray, words: ndarray, rows: ndarray, limit: int) -> int:
    """Count the rows on a path, and write them to `rows` if there are at most `limit`.

    `below[f, b]` holds the rows whose bin of feature f is at most b, and `path[f]` the bins that
    the rule admits, or 0 for SKIP.
    """
    for w in range(words.shape[1]):
        words[0, w] = below[0, MISSING, w]
    for feature in range(len(path)):
        if path[feature] == 0:
            continue
        for w in range(words.shape[1]):
            words[1, w] = 0
        ends = path[feature] ^ (path[feature] >> 1)
        while ends:
            end = _lowest_bit(ends)
            ends &= ends - 1
            for w in range(words.shape[1]):
                words[1, w] ^= below[feature, end, w]
        for w in range(words.shape[1]):
            words[0, w] &= words[1, w]
    count = 0
    for w in range(words.shape[1]):
        count += _count_bits(words[0, w])
    if count <= limit:
        at = 0
        for w in range(words.shape[1]):
            word = words[0, w]
            while word:
                rows[at] = 64 * w + _lowest_bit(word)
                word &= word - 1
                at += 1
    return count


@_kernel
def add_rows(stats: ndarray, rows: ndarray, total: ndarray) -> None:
    """Add the statistics of `rows` to `total`."""
    if len(total) == 3:  # Two classes or one output, which is the common case.
        first = second = 0.0
        for row in rows:
            first += stats[row, 1]
            second += stats[row, 2]
        total[0] += len(rows)
        total[1] += first
        total[2] += second
        return
    for row in rows:
        for s in range(len(total)):
            total[s] += stats[row, s]


@_kernel
def fill_histogram(
    codes: ndarray, stats: ndarray, rows: ndarray, features: ndarray, histogram: ndarray
) -> None:
    """Add the statistics of `rows` to the totals of their bins, for each of `features`."""
    if stats.shape[1] == 3:
        for row in rows:
            first, second = stats[row, 1], stats[row, 2]
            for feature in features:
                code = codes[row, feature]
                histogram[feature, code, 0] += 1.0
                histogram[feature, code, 1] += first
                histogram[feature, code, 2] += second
        return
    for row in rows:
        for feature in features:
            code = codes[row, feature]
            for s in range(stats.shape[1]):
                histogram[feature, code, s] += stats[row, s]


@_kernel
def price(totals: ndarray, kind: int, settings: ndarray, prices: ndarray, out: ndarray) -> None:
    """Write to `out[i]` the cost of a rule with `totals[i]`, which is overwritten if linear."""
    outputs = int(settings[OUTPUTS])
    for i in range(len(out)):
        cost = 0.0
        if totals[i, 0] < settings[SUPPORT]:
            cost = np.inf
        elif kind == NEWTON:
            for k in range(1, 1 + outputs):
                cost -= totals[i, k] * totals[i, k] / (totals[i, k + outputs] + settings[RIDGE])
        elif kind == LINEAR:
            # Eliminating the inputs from the packed Gram matrix leaves the squared error last.
            pivot = 1
            for length in range(outputs, 1, -1):
                diagonal = totals[i, pivot] + (TINY if pivot == 1 else settings[RIDGE])
                at = pivot + length
                for a in range(1, length):
                    factor = totals[i, pivot + a] / diagonal
                    for b in range(a, length):
                        totals[i, at] -= factor * totals[i, pivot + b]
                        at += 1
                pivot += length
            cost = totals[i, pivot]
        else:
            weight = TINY
            for k in range(1, 1 + outputs):
                weight += totals[i, k]
            label_cost = np.inf
            for k in range(1, 1 + outputs):
                share = totals[i, k] / weight
                if kind == MIXTURE:
                    vote = settings[SHARE] * share
                    cost += vote * (vote * totals[i, k] - 2 * totals[i, k + outputs])
                    label_cost = 0.0
                    continue
                cost += settings[GINI] * totals[i, k] * (1 - share)
                if settings[ENTROPY] and share > TINY:
                    cost -= settings[ENTROPY] * totals[i, k] * np.log(share)
                label = settings[ERRORS] * (weight - totals[i, k])
                if share < settings[PURITY] - 1e-9:
                    label += settings[COVERAGE] * weight
                for s in range(prices.shape[1]):
                    label += prices[k - 1, s] * totals[i, s]
                if label < label_cost:
                    label_cost = label
            cost += label_cost
        out[i] = cost


@_inner
def _line_up(
    bins: ndarray,
    total: ndarray,
    top: int,
    bottom: int,
    fewest: float,
    order: ndarray,
    keys: ndarray,
) -> int:
    """Put the bins with enough rows in `order`: as they are, or by a smoothed ratio if `top`."""
    count = 0
    for b in range(WIDTH if top else MISSING):
        if bins[b, 0] < fewest:
            continue
        at = count
        if top:
            excess = bins[b, top] - bins[b, bottom] * total[top] / (total[bottom] + TINY)
            key = excess / (bins[b, bottom] + LEVEL_PRIOR * total[bottom] / total[0] + TINY)
            while at and keys[at - 1] > key:
                keys[at], order[at] = keys[at - 1], order[at - 1]
                at -= 1
            keys[at] = key
        order[at] = b
        count += 1
    return count


@_inner
def _accumulate(bins: ndarray, order: ndarray, count: int, size: int, prefix: ndarray) -> None:
    """Write to `prefix[i]` the total of the first i bins in the line."""
    for at in range(count):
        b = order[at]
        for s in range(size):
            prefix[at + 1, s] = prefix[at, s] + bins[b, s]


@_inner
def _fill_sides(
    prefix: ndarray, total: ndarray, base: ndarray, count: int, anchor: int, sides: ndarray
) -> None:
    """Write the totals of both sides of each cut. The first has `base` and the bins to `anchor`."""
    for cut in range(count + 1):
        sign = 1.0 if cut > anchor else -1.0
        for s in range(len(total)):
            inside = sign * (prefix[cut, s] - prefix[anchor, s]) + base[s]
            sides[2 * cut, s], sides[2 * cut + 1, s] = inside, total[s] - inside


@_inner
def _price_newton_cuts(
    prefix: ndarray,
    total: ndarray,
    base: ndarray,
    count: int,
    anchor: int,
    outputs: int,
    settings: ndarray,
    out: ndarray,
) -> None:
    """`_fill_sides` and `price` in one pass, for the kind of cost that most searches use."""
    support, ridge = settings[SUPPORT], settings[RIDGE]
    for cut in range(count + 1):
        sign = 1.0 if cut > anchor else -1.0
        rows = sign * (prefix[cut, 0] - prefix[anchor, 0]) + base[0]
        if rows < support or total[0] - rows < support:
            out[cut] = np.inf
            continue
        gain = 0.0
        for g in range(1, 1 + outputs):
            h = g + outputs
            slope = sign * (prefix[cut, g] - prefix[anchor, g]) + base[g]
            curvature = sign * (prefix[cut, h] - prefix[anchor, h]) + base[h]
            other = total[g] - slope
            gain += slope * slope / (curvature + ridge)
            gain += other * other / (total[h] - curvature + ridge)
        out[cut] = -gain


@_inner
def _bins_between(order: ndarray, count: int, low: int, high: int, text: bool) -> int:
    """The set of the bins from `low` to `high` in the line."""
    if text:
        mask = 0
        for at in range(low, high):
            mask |= 1 << order[at]
        return mask
    if low == high:
        return 0
    # A number's empty bins stay with the bin above them, and the last bin has no upper end.
    start = order[low - 1] + 1 if low else 0
    stop = order[high - 1] + 1 if high < count else MISSING
    return (1 << stop) - (1 << start)


@_kernel
def best_splits(
    histogram: ndarray,
    total: ndarray,
    unsplit: float,
    features: ndarray,
    text: ndarray,
    passes: ndarray,
    ratios: ndarray,
    kind: int,
    settings: ndarray,
    prices: ndarray,
    work: ndarray,
    order: ndarray,
    sums: ndarray,
    costs: ndarray,
    masks: ndarray,
) -> None:
    """Write the cost and the bins of the best split on each of `features`.

    The bins are lined up, and one side takes those between an anchor and a cut. The anchor is
    first the start of the line, which gives a threshold, and in later passes the best cut so
    far, which gives a range. Bins outside the line (missing numbers, scarce levels) move as one.
    """
    prefix, sides, outside = work[0], work[1], work[2]  # `outside[0]` stays zero
    size = len(total)
    outputs = int(settings[OUTPUTS])
    most_gain = 0.0
    for j in range(len(features)):
        feature = features[j]
        bins, is_text = histogram[feature], text[feature]
        costs[j] = np.inf
        for r in range(len(ratios) if is_text else 1):
            top = ratios[r, 0] if is_text else 0
            fewest = 0.5 + settings[SUPPORT] / 4 if is_text else 0.5
            count = _line_up(bins, total, top, ratios[r, 1], fewest, order, sums)
            # Here and below, the common case is a call of its own, which the compiler unrolls.
            if size == 3:
                _accumulate(bins, order, count, 3, prefix)
            else:
                _accumulate(bins, order, count, size, prefix)
            for s in range(size):
                outside[1, s] = total[s] - prefix[count, s]
            anchor = 0
            for _ in range(passes[feature]):
                best, joins = -1, False
                bar = costs[j] - (RANGE_GAIN * (unsplit - costs[j]) if anchor else 0.0)
                for side in range(2 if outside[1, 0] else 1):
                    base = outside[side]
                    if kind == NEWTON and size == 3:
                        _price_newton_cuts(prefix, total, base, count, anchor, 1, settings, sums)
                    elif kind == NEWTON:
                        _price_newton_cuts(
                            prefix, total, base, count, anchor, outputs, settings, sums
                        )
                    else:
                        _fill_sides(prefix, total, base, count, anchor, sides)
                        price(sides, kind, settings, prices, sums[: 2 * count + 2])
                        for cut in range(count + 1):
                            sums[cut] = sums[2 * cut] + sums[2 * cut + 1]
                    for cut in range(count + 1):
                        if sums[cut] < bar - 1e-9:
                            best = cut
                            bar = sums[cut]
                            joins = side == 1
                if best < 0:
                    break
                low, high = min(anchor, best), max(anchor, best)
                if not outside[1, 0]:  # bins that these rows lack go with the larger side
                    joins = 2 * (prefix[high, 0] - prefix[low, 0]) > total[0]
                costs[j], masks[j] = bar, _bins_between(order, count, low, high, is_text)
                if joins:
                    masks[j] |= ~_bins_between(order, count, 0, count, is_text)
                anchor, most_gain = best, max(most_gain, unsplit - bar)
                if unsplit - bar < PROMISING * most_gain:
                    break


@_kernel
def best_trees(
    arcs: ndarray, order: ndarray, value: ndarray, reach: ndarray, choice: ndarray
) -> None:
    """Solve V[u, k] = min over arcs and i of V[left, i] + V[right, k - i], given V[u, 1].

    `order` lists the arcs with children before parents. `reach[u]` becomes the most leaves that
    fit below u, and `choice[u, k]` the best arc and the leaves on its left.
    """
    most = value.shape[1] - 1
    for arc in order:
        node, left, right = arcs[arc, 0], arcs[arc, 1], arcs[arc, 2]
        for i in range(1, reach[left] + 1):
            for k in range(i + 1, i + reach[right] + 1):
                if k > most:
                    break
                cost = value[left, i] + value[right, k - i]
                if cost < value[node, k]:
                    value[node, k] = cost
                    choice[node, k, 0], choice[node, k, 1] = arc, i
                    if k > reach[node]:
                        reach[node] = k

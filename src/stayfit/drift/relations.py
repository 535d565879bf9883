"""Pairs of columns that move together: finding them, and measuring them in a batch."""

from collections.abc import Sequence

import numpy as np

from stayfit.compiled import kernel
from stayfit.table.profile import Relations
from stayfit.threads import row_blocks, thread_map

PARTNERS = 8  # the most dependent columns that each column is paired with
SHORTLIST = 48  # in a wide table, only a column's most correlated ones are tested for dependence
SHORTLIST_ROWS = 2_000
SHRINK_ROWS = 10  # added to each bin's count, so that a rare bin cannot claim the axis
RAKING_STEPS = 12
PAIRS_AT_ONCE = 256


def fit_relations(
    codes: np.ndarray, periods: Sequence[slice], bins: int, eligible: np.ndarray
) -> Relations:
    """Pair each column with its partners. ``codes`` holds bins, columns by rows in time order.

    A pair is scored on the first axis of a correspondence analysis, which serves numbers and
    levels alike. The axis is fitted on the first half of the rows.
    """
    pairs = _partners(codes, bins, eligible)

    def fit(block: slice) -> Relations:
        by_period = np.stack([tally(codes[:, p], pairs[block], bins) for p in periods], axis=1)
        halves = [part.sum(axis=1) for part in np.array_split(by_period, 2, axis=1)]
        axes = _first_axes(halves[0])
        seen = np.array([correlation(j, axes) for j in (*halves, *by_period.swapaxes(0, 1))])
        ranges = np.column_stack([seen.min(axis=0), seen.max(axis=0)])
        return Relations(pairs[block], np.add(*halves).astype(np.float32), axes, ranges)

    parts = thread_map(fit, row_blocks(len(pairs), PAIRS_AT_ONCE) or [slice(0)])
    return Relations(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))


def correlation(joints: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """For each pair, the correlation of its bins' scores. 0 where either does not vary."""
    shares = joints / np.maximum(joints.sum(axis=(1, 2), keepdims=True), 1e-12)
    centred, spreads = [], []
    for scores, margin in ((axes[:, 0], shares.sum(axis=2)), (axes[:, 1], shares.sum(axis=1))):
        centred.append(scores - (scores * margin).sum(axis=1, keepdims=True))
        spreads.append((centred[-1] ** 2 * margin).sum(axis=1))
    product = (centred[0][:, None, :] @ shares @ centred[1][:, :, None])[:, 0, 0]
    return product / np.sqrt(np.maximum(spreads[0] * spreads[1], 1e-12))


def reweighted(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The training tables, raked until each column has the batch's distribution."""
    rows, columns = new.sum(axis=2), new.sum(axis=1)
    joints = old + 1e-3  # a bin that was empty is taken to be unrelated to the other column
    column_factors = np.ones_like(columns, float)
    for _ in range(RAKING_STEPS):
        row_factors = rows / (joints @ column_factors[:, :, None])[:, :, 0]
        column_factors = columns / (row_factors[:, None, :] @ joints)[:, 0]
    return joints * row_factors[:, :, None] * column_factors[:, None, :]


def tally(codes: np.ndarray, pairs: np.ndarray, bins: int) -> np.ndarray:
    """For each pair of columns, the rows in each pair of their bins."""
    joints = np.zeros((len(pairs), bins * bins), np.int32)
    _tally(np.ascontiguousarray(codes), np.ascontiguousarray(pairs, np.int64), bins, joints)
    return joints.reshape(-1, bins, bins)


@kernel()
def _tally(codes: np.ndarray, pairs: np.ndarray, bins: int, joints: np.ndarray) -> None:
    for pair in range(len(pairs)):
        first, second, joint = codes[pairs[pair, 0]], codes[pairs[pair, 1]], joints[pair]
        for row in range(len(first)):
            joint[np.uint32(first[row] * bins + second[row])] += 1


def _partners(codes: np.ndarray, bins: int, eligible: np.ndarray) -> np.ndarray:
    candidates = _shortlist(codes, eligible)
    blocks = row_blocks(len(candidates), PAIRS_AT_ONCE)
    scores = thread_map(lambda block: _dependence(tally(codes, candidates[block], bins)), blocks)
    # Each pair stands in the ranking of both its columns.
    directed = np.concatenate([candidates, candidates[:, ::-1]])
    strength = np.tile(np.concatenate([*scores, []]), 2)
    wanted = eligible[directed[:, 1]]
    ranked = directed[wanted][np.lexsort((-strength[wanted], directed[wanted, 0]))]
    rank = np.arange(len(ranked)) - np.searchsorted(ranked[:, 0], ranked[:, 0])
    return np.unique(np.sort(ranked[rank < PARTNERS], axis=1), axis=0)


def _shortlist(codes: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """The pairs worth testing: all of them, unless the table is wide."""
    count = len(codes)
    if count <= 3 * SHORTLIST:
        return np.column_stack(np.triu_indices(count, 1))
    ranks = codes[:, :: codes.shape[1] // SHORTLIST_ROWS + 1].astype(np.float32)
    ranks -= ranks.mean(axis=1, keepdims=True)
    ranks /= np.linalg.norm(ranks, axis=1, keepdims=True) + 1e-9
    closest = []
    for block in row_blocks(count, 512):
        strength = np.where(eligible, np.abs(ranks[block] @ ranks.T), 0)
        closest.append(np.argpartition(-strength, SHORTLIST)[:, :SHORTLIST].ravel())
    pairs = np.column_stack([np.repeat(np.arange(count), SHORTLIST), np.concatenate(closest)])
    return np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)


def _dependence(joints: np.ndarray) -> np.ndarray:
    """(chi² - degrees of freedom) / rows, which is about 0 for unrelated columns."""
    rows, columns = joints.sum(axis=2), joints.sum(axis=1)
    row_factors, column_factors = 1 / np.maximum(rows, 1), 1 / np.maximum(columns, 1)
    inertia = (
        row_factors[:, None, :] @ np.square(joints, dtype=float) @ column_factors[:, :, None]
    )[:, 0, 0] - 1
    freedom = (np.count_nonzero(rows, axis=1) - 1) * (np.count_nonzero(columns, axis=1) - 1)
    return inertia - freedom / rows.sum(axis=1)


def _first_axes(joints: np.ndarray) -> np.ndarray:
    rows, columns = joints.sum(axis=2), joints.sum(axis=1)
    total = np.maximum(rows.sum(axis=1), 1)[:, None, None]
    row_factors, column_factors = (1 / np.sqrt(margin + SHRINK_ROWS) for margin in (rows, columns))
    excess = joints - rows[:, :, None] * (columns[:, None, :] / total)
    left, _, right = np.linalg.svd(excess * row_factors[:, :, None] * column_factors[:, None, :])
    axes = np.stack([left[:, :, 0] * row_factors, right[:, 0] * column_factors], axis=1) * np.sqrt(
        total
    )
    return axes.astype(np.float32)

"""Scoring many rows: every split of a tree is applied to a whole block of rows, without branching.

A block's cells become *planes*, of one byte a row. A number's plane holds its rank among 255 of
the forest's cuts on that feature, with a blank at one end. A set of levels gets a plane of flags
just before its tree needs it. Every split is then ``plane > cut``, on 64 rows an instruction.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stayfit.compiled import kernel
from stayfit.model.vectors import LEAF_TABLE, ROWS, SET_BYTES, add_leaves, find_leaves, flag_levels

if TYPE_CHECKING:
    from stayfit.model.forest import Forest

MAX_LEAVES = 256  # of one tree, since a byte says which leaf a row is in
PLANE_CUTS = 255
SET_LEVELS = 8 * SET_BYTES  # levels that one lookup covers
_CACHE_LINE = 64
# The planes are: one of zeros, the flags of one tree's sets, the ranks, and the levels' codes.
_FIRST_FLAGS, _FIRST_RANKS = 1, MAX_LEAVES


class Blocks(NamedTuple):
    """A forest laid out for blocks of rows. A plane's position counts bytes."""

    cuts: np.ndarray  # each feature's distinct thresholds in turn, ascending
    first_cut: np.ndarray  # per feature, and one more for the end
    ranks: np.ndarray  # per plane of ranks: the feature, the rank of its first cut, a blank's byte
    codes: np.ndarray  # per pair of planes of codes: the feature, and the first code
    lookups: np.ndarray  # per part of a set: where its codes, its flags so far and its flags are
    sets: np.ndarray  # per part of a set: a bit for each level
    first_lookup: np.ndarray  # per tree, and one more for the end
    splits: np.ndarray  # per split: where its plane is, its cut, and the leaf that it divides
    first_split: np.ndarray  # per tree, and one more for the end
    values: np.ndarray  # per leaf. Split n of a tree makes its leaf n + 1
    outputs: np.ndarray  # per tree


def lay_out_blocks(forest: Forest) -> Blocks:
    """Prepare a checked forest. A tree of more than ``MAX_LEAVES`` gets no splits."""
    nodes, codes = forest.listed
    has_set = np.zeros(len(forest.left), bool)
    has_set[[*forest.levels]] = True
    order, divided, values, first_split = _number_leaves(
        forest.roots, forest.ends, forest.left, forest.right, has_set, forest.value[:, 0].copy()
    )
    splits = np.zeros((len(order), 3), np.int32)
    splits[:, 2] = divided
    numeric = ~has_set[order]
    cuts, first_cut, ranks, plane, splits[numeric, 1] = _rank_cuts(forest, order[numeric])
    splits[numeric, 0] = ROWS * (_FIRST_RANKS + plane)
    trees = np.repeat(np.arange(len(forest.roots)), np.diff(first_split))
    splits[~numeric, 0] = ROWS * (_FIRST_FLAGS + count_within(trees[~numeric]))
    split_of = np.full(len(forest.left), -1)
    split_of[order] = np.arange(len(order))
    # Each set lists one more code, with no bit, so that even an empty one writes its flags.
    owners = np.concatenate([split_of[nodes], np.flatnonzero(~numeric)])
    owner, part, sets = _cut_sets(owners, codes)
    parts = int(part.max(initial=0)) + 1
    pairs, pair = np.unique(forest.feature[order[owner]] * parts + part, return_inverse=True)
    flags = splits[owner, 0]
    so_far = np.where(count_within(owner) > 0, flags, 0)
    lookups = np.column_stack([ROWS * (_FIRST_RANKS + len(ranks) + 2 * pair), so_far, flags])
    return Blocks(
        cuts=cuts,
        first_cut=first_cut,
        ranks=ranks,
        codes=np.column_stack([pairs // parts, pairs % parts * SET_LEVELS]),
        lookups=lookups.astype(np.int32),
        sets=sets,
        first_lookup=np.searchsorted(owner, first_split),
        splits=splits,
        first_split=first_split,
        values=values,
        outputs=forest.outputs.astype(np.int64),
    )


def _rank_cuts(forest: Forest, nodes: np.ndarray) -> tuple[np.ndarray, ...]:
    """``cuts``, ``first_cut`` and ``ranks``, and each numeric node's plane and cut."""
    feature = forest.feature[nodes].astype(np.int64)
    thresholds, position = np.unique(forest.finite_threshold[nodes], return_inverse=True)
    count = max(len(thresholds), 1)
    pairs, pair = np.unique(feature * count + position, return_inverse=True)
    first_cut = np.searchsorted(pairs // count, np.arange(feature.max(initial=-1) + 2))
    stretch, cut = np.divmod(pair - first_cut[feature], PLANE_CUTS)
    # A plane is named by its first cut, and by the side to which it sends a blank.
    names = 2 * (pair - cut) + np.where(forest.missing_left[nodes], 0, 1)
    one_node = np.full(2 * len(pairs), -1)
    one_node[names] = np.arange(len(nodes))
    plane = np.cumsum(one_node >= 0)[names] - 1
    each = one_node[one_node >= 0]
    ranks = np.column_stack([feature[each], stretch[each] * PLANE_CUTS, names[each] % 2 * 255])
    return thresholds[pairs % count], first_cut, ranks, plane, cut


def _cut_sets(owners: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Sets of levels in parts of ``SET_LEVELS``: each part's split, its number and its bits.

    ``owners`` has the split of each of the ``codes``, or -1, and then every split that has a set.
    """
    parts = int(codes.max(initial=0)) // SET_LEVELS + 1
    names = owners * parts + np.pad(codes // SET_LEVELS, (0, len(owners) - len(codes)))
    used = np.zeros((owners.max(initial=0) + 1) * parts, bool)
    used[names[owners >= 0]] = True
    kept = np.flatnonzero(owners[: len(codes)] >= 0)
    bits = np.zeros((np.count_nonzero(used), SET_LEVELS), bool)
    bits[np.cumsum(used)[names[kept]] - 1, codes[kept] % SET_LEVELS] = True
    return *np.divmod(np.flatnonzero(used), parts), np.packbits(bits.ravel(), bitorder="little")


def count_within(groups: np.ndarray) -> np.ndarray:
    """For each entry of a sorted array, how many equal ones come before it."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


@kernel()
def _number_leaves(
    roots: np.ndarray,
    ends: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    has_set: np.ndarray,
    value: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each split's node and the leaf that it divides, each leaf's value, and ``first_split``.

    The rows above a cut, or in a set, move to the new leaf. The others keep their leaf's number.
    """
    order, divided = np.empty(len(left), np.int64), np.empty(len(left), np.int64)
    values = np.zeros(len(left) + LEAF_TABLE)
    first_split = np.zeros(len(roots) + 1, np.int64)
    leaf = np.full(len(left), -1)
    count = 0
    for tree in range(len(roots)):
        first = count
        if ends[tree] - roots[tree] < 2 * MAX_LEAVES:
            leaf[roots[tree]] = 0
        for node in range(roots[tree], ends[tree]):
            if leaf[node] >= 0 and left[node] < 0:
                values[first + tree + leaf[node]] = value[node]
            elif leaf[node] >= 0:
                order[count], divided[count] = node, leaf[node]
                count += 1
                leaf[right[node] if has_set[node] else left[node]] = leaf[node]
                leaf[left[node] if has_set[node] else right[node]] = count - first
        first_split[tree + 1] = count
    return order[:count], divided[:count], values[: count + len(roots) + LEAF_TABLE], first_split


def add_blocks(blocks: Blocks, trees: range, features: np.ndarray, raw: np.ndarray) -> None:
    """Add some of the trees to ``raw``, which is rows by outputs."""
    count = _FIRST_RANKS + len(blocks.ranks) + 2 * len(blocks.codes)
    planes, leaves = _aligned(count * ROWS, np.uint8), _aligned(ROWS, np.uint8)
    sums = _aligned(raw.shape[1] * ROWS, np.float64)
    columns = np.array(features.T, float, order="C")
    _add_blocks(columns, *blocks, trees.start, trees.stop, planes, leaves, sums, raw)


def _aligned(count: int, kind: type) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector lies across two."""
    size = count * np.dtype(kind).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :][:size].view(kind)


@kernel()
def _add_blocks(
    columns: np.ndarray,
    cuts: np.ndarray,
    first_cut: np.ndarray,
    ranks: np.ndarray,
    codes: np.ndarray,
    lookups: np.ndarray,
    sets: np.ndarray,
    first_lookup: np.ndarray,
    splits: np.ndarray,
    first_split: np.ndarray,
    values: np.ndarray,
    outputs: np.ndarray,
    first_tree: int,
    end_tree: int,
    planes: np.ndarray,
    leaves: np.ndarray,
    sums: np.ndarray,
    raw: np.ndarray,
) -> None:
    for start in range(0, len(raw), ROWS):
        rows = min(ROWS, len(raw) - start)
        _fill_ranks(columns, start, rows, cuts, first_cut, ranks, planes[ROWS * _FIRST_RANKS :])
        _fill_codes(columns, start, rows, codes, planes[ROWS * (_FIRST_RANKS + len(ranks)) :])
        for output in range(raw.shape[1]):
            for row in range(rows):
                sums[output * ROWS + row] = raw[start + row, output]
        for tree in range(first_tree, end_tree):
            for part in range(first_lookup[tree], first_lookup[tree + 1]):
                at, so_far, to = lookups[part, 0], lookups[part, 1], lookups[part, 2]
                flag_levels(planes, sets, part * SET_BYTES, at, so_far, to)  # ty: ignore
            first = first_split[tree]
            count = first_split[tree + 1] - first_split[tree]
            find_leaves(planes, splits, first, count, leaves)  # ty: ignore
            to = outputs[tree] * ROWS
            add_leaves(values, first + tree, count + 1, leaves, sums, to)
        for output in range(raw.shape[1]):
            for row in range(rows):
                raw[start + row, output] = sums[output * ROWS + row]


@kernel()
def _fill_ranks(
    columns: np.ndarray,
    start: int,
    rows: int,
    cuts: np.ndarray,
    first_cut: np.ndarray,
    ranks: np.ndarray,
    planes: np.ndarray,
) -> None:
    rank, ranked = np.empty(ROWS, np.int32), -1
    for number in range(len(ranks)):
        feature, lowest, blank = ranks[number, 0], ranks[number, 1], ranks[number, 2]
        if feature != ranked:
            own = cuts[first_cut[feature] : first_cut[feature + 1]]
            _rank(columns[feature, start : start + rows], own, rank)
            ranked = feature
        plane = planes[number * ROWS : (number + 1) * ROWS]
        for row in range(rows):
            byte = min(max(np.int32(rank[row] - lowest), np.int32(0)), np.int32(PLANE_CUTS))
            plane[row] = np.uint8(blank) if rank[row] < 0 else np.uint8(byte)


@kernel()
def _rank(cells: np.ndarray, cuts: np.ndarray, rank: np.ndarray) -> None:
    """How many cuts lie below each cell, or -1 for a blank. All rows bisect in step."""
    for row in range(len(cells)):
        rank[row] = 0
    left = len(cuts)
    while left > 0:
        half = max(left // 2, 1)
        probes = cuts[half - 1 :]
        for row in range(len(cells)):
            rank[row] += half if probes[np.uint32(rank[row])] < cells[row] else 0
        left -= half
    for row in range(len(cells)):
        rank[row] = rank[row] if cells[row] == cells[row] else -1


@kernel()
def _fill_codes(
    columns: np.ndarray, start: int, rows: int, codes: np.ndarray, planes: np.ndarray
) -> None:
    for number in range(len(codes)):
        cells, lowest = columns[codes[number, 0], start : start + rows], codes[number, 1]
        byte, bit = planes[2 * number * ROWS :], planes[(2 * number + 1) * ROWS :]
        for row in range(rows):
            distance = abs(cells[row]) - lowest
            covered = (distance >= 0) & (distance < SET_LEVELS)
            code = np.int32(distance if covered else 0.0)
            byte[row], bit[row] = code >> 3, (1 << (code & 7)) if covered else 0

"""Exact TreeSHAP: lay a forest out for the kernel, and run it over the rows on every core."""

import math
from collections.abc import Iterable
from functools import cache

import numpy as np

from stayfit.compiled import kernel
from stayfit.explanation.quadrature import STEP, KernelLayout, Stacks, add_trees
from stayfit.explanation.simd import VECTOR_ROWS
from stayfit.model.forest import Forest
from stayfit.threads import row_blocks, thread_map

# Rows per task: their values and sums stay in the second-level cache while the trees stream by.
_TASK_ROWS = 512


def tree_shap(
    forest: Forest, matrix: np.ndarray, columns: np.ndarray | None = None, n_columns: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The values (rows × columns × outputs) and the base (per output).

    `columns` says to which of `n_columns` columns each feature's value is added.
    """
    if columns is None:
        columns = np.arange(matrix.shape[1])
        n_columns = matrix.shape[1]
    return tree_shap_in_parts(forest, [matrix], columns, (len(matrix), n_columns))


def tree_shap_in_parts(
    forest: Forest, parts: Iterable[np.ndarray], columns: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """`tree_shap` on runs of rows that are encoded one at a time, to save a copy of them all."""
    plan, base = _plan(forest, np.asarray(columns, dtype=np.int64))
    values, done = np.zeros((*shape, len(base))), 0
    if not len(plan.steps):  # every tree is a single leaf
        return values, base
    for part in parts:
        part = part.astype(np.float32) if forest.single_precision else part
        out = values[done : done + len(part)]
        done = done + len(part)
        tasks = [(plan, part[rows], out[rows]) for rows in row_blocks(len(part), _TASK_ROWS)]
        thread_map(lambda task: _explain_rows(*task), tasks)
    return values, base


def _explain_rows(plan: KernelLayout, rows: np.ndarray, out: np.ndarray) -> None:
    depth = int(plan.steps["depth"].max()) + 2
    points = plan.rules.shape[1]
    stacks = Stacks(
        taken=_aligned(3 * depth + 1),
        chance=_aligned(depth, points),
        mean=_aligned(2 * depth, plan.value.shape[1], points),
        routed=_aligned(1),
        factors=np.empty((np.diff(plan.starts).max(), points, 2)),
    )
    blocks = _in_blocks(rows)
    sums = _aligned(len(blocks), *out.shape[1:])
    add_trees(plan, blocks, sums, stacks)
    out[:] = sums.transpose(0, 3, 1, 2).reshape(-1, *out.shape[1:])[: len(rows)]


def _aligned(*shape: int) -> np.ndarray:
    """Zeros of shape × VECTOR_ROWS that start on a cache line, so that no load straddles two."""
    size = math.prod(shape) * VECTOR_ROWS
    buffer = np.zeros(size + 8)
    skip = -buffer.ctypes.data % 64 // 8
    return buffer[skip : skip + size].reshape(*shape, VECTOR_ROWS)


def _in_blocks(rows: np.ndarray) -> np.ndarray:
    """Rows × features as blocks × features × VECTOR_ROWS, padded with zeros."""
    whole, rest = divmod(len(rows), VECTOR_ROWS)
    blocks = _aligned(math.ceil(len(rows) / VECTOR_ROWS), rows.shape[1])
    blocks[:whole] = (
        rows[: whole * VECTOR_ROWS].reshape(whole, VECTOR_ROWS, rows.shape[1]).transpose(0, 2, 1)
    )
    blocks[whole:, :, :rest] = rows[whole * VECTOR_ROWS :].T
    return blocks


@cache
def _rules(most: int) -> np.ndarray:
    rules = np.zeros((most + 1, most, 2))
    for count in range(1, most + 1):
        points, weights = np.polynomial.legendre.leggauss(count)
        rules[count, :count] = np.column_stack([(points + 1) / 2, weights / 2])
    return rules


def _plan(forest: Forest, columns: np.ndarray) -> tuple[KernelLayout, np.ndarray]:
    roots, outputs, left, right, feature = (
        np.ascontiguousarray(array, dtype=np.int64)
        for array in (forest.roots, forest.outputs, forest.left, forest.right, forest.feature)
    )
    inner = left >= 0
    feature = np.where(inner, feature, 0)
    value = np.ascontiguousarray(np.where(inner[:, None], 0.0, forest.value))
    steps, reach = np.zeros(2 * inner.sum(), STEP), np.zeros(len(left))
    starts, points = np.zeros(len(roots) + 1, np.int64), np.zeros(len(roots), np.int64)
    stack = np.zeros(np.diff(roots, append=len(left)).max() + 1, np.int64)
    cover = np.ascontiguousarray(forest.cover, dtype=float)
    _walk(roots, left, right, feature, cover, steps, starts, points, reach, stack)
    base = np.array(forest.offset, dtype=float)
    means = np.add.reduceat(reach[:, None] * value, roots)
    np.add.at(base, outputs[:, None] + np.arange(value.shape[1]), means)
    zero_missing = np.zeros(len(left), bool) if forest.zero_missing is None else forest.zero_missing
    plan = KernelLayout(
        *(steps, starts, points, outputs, left, right, feature, columns[feature]),
        *(forest.threshold.astype(float), forest.missing_left.astype(float), zero_missing, value),
        *_level_table(forest),
        _rules(max(int(points.max()), 1)),
    )
    return plan, base


def _level_table(forest: Forest) -> tuple[np.ndarray, np.ndarray]:
    """For each categorical node, a run of ones and zeros: whether each code goes left."""
    owner, flat = forest.listed
    lengths = np.zeros(len(forest.left), np.int64)
    lengths[list(forest.levels)] = 1
    np.maximum.at(lengths, owner, flat + 2)  # The last entry stands for every other code.
    starts = np.append(0, np.cumsum(lengths))
    table = np.zeros(starts[-1], np.uint8)
    table[starts[owner] + flat] = 1
    return starts, table


@kernel(error_model="numpy")
def _walk(
    roots: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    feature: np.ndarray,
    cover: np.ndarray,
    steps: np.ndarray,
    starts: np.ndarray,
    points: np.ndarray,
    reach: np.ndarray,
    path: np.ndarray,
) -> None:
    """Fill `steps` with a depth-first walk of the inner nodes. `path` holds the open steps."""
    count = 0
    for tree in range(len(roots)):
        node = roots[tree]
        depth = 0
        side = 0
        share = 1.0
        distinct = 0
        reach[node] = 1.0
        while True:
            if left[node] >= 0:
                step = steps[count]
                total = cover[left[node]] + cover[right[node]]
                step.node, step.depth, step.side, step.share = node, depth, side, share
                step.r = cover[left[node]] / total if total > 0 else 0.5
                step.z, step.earlier, step.distinct = 1.0, 0, 1
                path[depth] = count
                if depth > 0:
                    step.linked = path[depth - 1]
                    step.distinct += steps[step.linked].distinct
                for above in range(depth - 1, -1, -1):
                    ancestor, child = steps[path[above]], steps[path[above + 1]]
                    if feature[ancestor.node] == feature[node]:
                        step.z, step.earlier = ancestor.z * child.share, 3 * above + 1 + child.side
                        step.distinct -= 1
                        break
                distinct = max(distinct, step.distinct)
                reach[left[node]] = reach[node] * step.r
                reach[right[node]] = reach[node] * (1 - step.r)
                node = left[node]
                depth = depth + 1
                side = 0
                share = step.r
                count = count + 1
                continue
            while side == 1:
                depth -= 1
                steps[count] = steps[path[depth]]
                steps[count].leaving, steps[count].linked = True, path[depth]
                side, count = steps[count].side, count + 1
            if depth == 0:
                break
            parent = steps[path[depth - 1]]
            node = right[parent.node]
            side = 1
            share = 1 - parent.r
        starts[tree + 1], points[tree] = count, (distinct + 1) // 2

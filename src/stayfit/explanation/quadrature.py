"""Exact path-dependent Shapley values of trees, by Gauss-Legendre quadrature.

A Shapley value is the integral over t of a feature's expected effect when every other feature is
known with probability t. For a tree that is a polynomial in t, so a few points give it exactly.
At an inner node, r is the left child's share of the cover, z the product of the shares on earlier
edges that test the same feature, and s is (goes left - r) if the row took all those edges and
otherwise 0. With f = z(1 - t) + t, the row goes left with probability m = r + s t / f. The chance
C of reaching a node flows down, its expected value H flows up, and the node adds
w z / f² s C (H_left - H_right) to its feature.
"""

from typing import Any, NamedTuple

import numpy as np

from stayfit.compiled import kernel
from stayfit.explanation.simd import VECTOR_ROWS, at_most, full, load, store

_LIGHTGBM_ZERO = float(np.float32(1e-35))

# The kernel allocates nothing, so it can do without numba's reference counting.
_OPTIONS: Any = {"error_model": "numpy", "_nrt": False}
_compiled = kernel(**_OPTIONS, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)

STEP = np.dtype(
    [
        ("node", "i8"),
        ("leaving", "?"),  # Each inner node is entered, and left once its children are done.
        ("depth", "i8"),
        ("side", "i8"),  # 0 for a left child, 1 for a right one.
        ("linked", "i8"),  # The step that entered the parent or, on leaving, this node.
        ("earlier", "i8"),  # The slot of the nearest edge above that tests the same feature.
        ("r", "f8"),
        ("z", "f8"),
        ("share", "f8"),  # Of the parent's cover.
        ("distinct", "i8"),
    ],
    align=True,
)


class KernelLayout(NamedTuple):
    """A forest laid out for the kernel."""

    steps: np.ndarray
    starts: np.ndarray  # Per tree, and one more: its first step.
    points: np.ndarray  # Per tree: how many quadrature points make it exact.
    outputs: np.ndarray
    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    zero_missing: np.ndarray
    value: np.ndarray  # Zero at inner nodes.
    level_starts: np.ndarray  # Per node, and one more: its run in `level_left`.
    level_left: np.ndarray
    rules: np.ndarray  # rules[n] holds the n points and their weights.


class Stacks(NamedTuple):
    """Working memory, by depth, for one block of `VECTOR_ROWS` rows."""

    taken: np.ndarray  # A slot of ones, then per depth the left edge, the right edge and s.
    chance: np.ndarray  # C: depth × point.
    mean: np.ndarray  # H: (depth, side) × output × point. Slot 0 stays zero, for leaves.
    routed: np.ndarray
    factors: np.ndarray  # t / f and w z / f²: step of the tree × point.


@kernel(**_OPTIONS)
def add_trees(plan: KernelLayout, blocks: np.ndarray, sums: np.ndarray, stacks: Stacks) -> None:
    """Add every tree's values to `sums`: blocks × columns × outputs × rows."""
    store(stacks.taken, 0, full(1.0))
    for point in range(stacks.chance.shape[1]):
        store(stacks.chance, point, full(1.0))
    for tree in range(len(plan.points)):
        first, last, points = plan.starts[tree], plan.starts[tree + 1], plan.points[tree]
        for index in range(first, last):
            z = plan.steps[index].z
            for point in range(0 if plan.steps[index].leaving else points):
                t, weight = plan.rules[points, point, 0], plan.rules[points, point, 1]
                inverse = 1 / (z * (1 - t) + t)
                stacks.factors[index - first, point, 0] = t * inverse
                stacks.factors[index - first, point, 1] = weight * z * inverse * inverse
        for block in range(len(blocks)):
            for index in range(first, last):
                if plan.steps[index].leaving:
                    _leave(plan, tree, index, sums, block, stacks)
                else:
                    _enter(plan, tree, index, blocks, block, stacks)


@_compiled
def _enter(
    plan: KernelLayout, tree: int, index: int, blocks: np.ndarray, block: int, stacks: Stacks
) -> None:
    """Route the rows at a node, and bring C down to it."""
    step = plan.steps[index]
    taken = stacks.taken
    chance = stacks.chance
    node, depth, share = step.node, step.depth, step.share
    if plan.zero_missing[node] or plan.level_starts[node + 1] > plan.level_starts[node]:
        _route_singly(plan, node, blocks, block, stacks.routed)
        goes_left = load(stacks.routed, 0)
    else:
        values = load(blocks, block * blocks.shape[1] + plan.feature[node])
        goes_left = at_most(values, plan.threshold[node], plan.missing_left[node])
    followed = load(taken, step.earlier)
    went_left = followed * goes_left
    store(taken, 3 * depth + 1, went_left)
    store(taken, 3 * depth + 2, followed - went_left)
    store(taken, 3 * depth + 3, went_left - followed * step.r)
    if depth > 0:
        s = load(taken, 3 * depth) * (1.0 - 2.0 * step.side)
        parent = step.linked - plan.starts[tree]
        most = chance.shape[1]
        for point in range(plan.points[tree]):
            m = s * stacks.factors[parent, point, 0] + share
            store(chance, depth * most + point, load(chance, (depth - 1) * most + point) * m)


@_compiled
def _leave(
    plan: KernelLayout, tree: int, index: int, sums: np.ndarray, block: int, stacks: Stacks
) -> None:
    """Bring H up to a node, and add the node's term to its column."""
    step = plan.steps[index]
    mean = stacks.mean
    factors = stacks.factors
    depth = step.depth
    r = step.r
    own = step.linked - plan.starts[tree]
    left, right = plan.left[step.node], plan.right[step.node]
    width, most = mean.shape[1], mean.shape[2]
    left_slot = (2 * depth + 2 if plan.left[left] >= 0 else 0) * width * most
    right_slot = (2 * depth + 3 if plan.left[right] >= 0 else 0) * width * most
    own_slot = (2 * depth + step.side if depth else 1) * width * most
    target = (block * sums.shape[1] + plan.column[step.node]) * sums.shape[2] + plan.outputs[tree]
    s = load(stacks.taken, 3 * depth + 3)
    for output in range(width):
        left_value, right_value = plan.value[left, output], plan.value[right, output]
        total = full(0.0)
        for point in range(plan.points[tree]):
            offset = output * most + point
            right_mean = load(mean, right_slot + offset) + right_value
            rise = load(mean, left_slot + offset) + left_value - right_mean
            store(mean, own_slot + offset, (s * factors[own, point, 0] + r) * rise + right_mean)
            total = (
                load(stacks.chance, depth * most + point) * factors[own, point, 1] * rise + total
            )
        store(sums, target + output, s * total + load(sums, target + output))


@_compiled
def _route_singly(
    plan: KernelLayout, node: int, blocks: np.ndarray, block: int, out: np.ndarray
) -> None:
    """Route a block row by row, at a categorical node or one where zero means missing."""
    start = plan.level_starts[node]
    other = plan.level_starts[node + 1] - start - 1
    feature, if_missing = plan.feature[node], plan.missing_left[node]
    if other < 0:
        for row in range(VECTOR_ROWS):
            value = blocks[block, feature, row]
            goes_left = 1.0 if value <= plan.threshold[node] else 0.0
            out[0, row] = goes_left if abs(value) > _LIGHTGBM_ZERO else if_missing
        return
    for row in range(VECTOR_ROWS):
        value = blocks[block, feature, row]
        code = int(value) if (value > -1) & (value < other) else other
        member = float(plan.level_left[np.uint64(start + code)])
        out[0, row] = member if value == value else if_missing

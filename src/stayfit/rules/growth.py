"""Grow the graph of rules around the best trees found so far."""

import heapq
import itertools
import math
import random
import time
from collections.abc import Callable, Container, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from stayfit.rules.graph import ROOT, Graph, Split
from stayfit.rules.kernels import MISSING, WIDTH
from stayfit.rules.space import RuleTree, Space

# Rounds of growth for a single tree. The later ones seldom help, so they run only while they are
# cheap, which is while the graph has few nodes for each rule.
ROUNDS = 30
SURE_ROUNDS = 14
CHEAP_NODES = 100
# How far a threshold is moved, in bins.
SHIFTS = (1, 2, 4, 8)
# Levels that are tried on the other side of a split, in one round.
FLIPS = 4
# The whole graph is built if it has at most about this many arcs, which takes under a second.
ENUMERABLE_ARCS = 60_000


@dataclass
class Effort:
    """The randomness and the time that a search has. `tick` is called after each round."""

    rng: random.Random = field(default_factory=lambda: random.Random(0))
    deadline: float = math.inf
    tick: Callable[[], object] = lambda: None
    timed_out: bool = False

    def spent(self) -> bool:
        """Say whether the time is up."""
        spent = time.monotonic() >= self.deadline
        self.timed_out |= spent
        return spent

    @contextmanager
    def part(self, share: float) -> Generator[None]:
        """Allow a step only a share of the time that is left."""
        deadline, now = self.deadline, time.monotonic()
        self.deadline = now + share * (deadline - now)
        try:
            yield
        finally:
            self.deadline = deadline


def grow(
    graph: Graph, size: int, rounds: int, effort: Effort, start: RuleTree | None = None
) -> None:
    """Add the rules that a tree of `size` leaves is likely to need."""
    if start is not None:
        graft(graph, ROOT, start)
    split_greedily(graph, ROOT, 2 * size - 1)
    tried: dict[int, set[int]] = {}
    for number in range(rounds if size > 1 else 0):
        if effort.spent() or (number >= SURE_ROUNDS and len(graph.paths) > CHEAP_NODES * size):
            break
        # Every other round works on a tree of another size, to leave a local optimum.
        most = effort.rng.randint(max(2, size // 2), size + size // 2) if number % 2 else size
        for tree in graph.solve(most).best(most).walk():
            if effort.spent():
                break
            _vary(graph, tree, tried, effort.rng)
        effort.tick()


def split_greedily(
    graph: Graph,
    node: int,
    splits: int,
    usable: Container[int] | None = None,
    first: Split | None = None,
) -> float:
    """Split the most promising leaf below a node, `splits` times. Return the change in cost."""
    heap: list[tuple[Split, int]] = [(first, node)] if first else []
    fresh, change = () if first else (node,), 0.0
    while splits > 0:
        for leaf in fresh:
            for split in graph.ranked(leaf):
                if usable is None or split[1] in usable:
                    heapq.heappush(heap, (split, leaf))
                    break
        if not heap:
            break
        (gain, feature, mask), leaf = heapq.heappop(heap)
        fresh = graph.split(leaf, feature, mask) or ()
        change += gain if fresh else 0.0
        if graph.space.only_together:
            fresh = [whole for side in fresh for whole in _add_partners(graph, side)]
        splits -= 1
    return change


def graft(graph: Graph, node: int, tree: RuleTree) -> None:
    """Repeat a tree's splits below a node, passing over those that no longer divide anything."""
    if not tree.sides:
        return
    sides = graph.split(node, tree.feature, tree.mask) or (node, node)
    for side, subtree in zip(sides, tree.sides, strict=True):
        graft(graph, side, subtree)


def _vary(graph: Graph, tree: RuleTree, tried: dict[int, set[int]], rng: random.Random) -> None:
    """Add alternatives to one split of a tree, or splits below one of its leaves."""
    node = graph.nodes[tree.path]
    if not tree.sides:
        split_greedily(graph, node, 2)
        return
    seen = tried.setdefault(node, set())
    seen.add(tree.feature)
    if untried := next((split for split in graph.ranked(node) if split[1] not in seen), None):
        seen.add(untried[1])
        split_greedily(graph, node, tree.size, first=untried)
    elif ranked := graph.ranked(node):
        # A split that gains little by itself may still lead to the best tree.
        feature = rng.choice(ranked)[1]
        split_greedily(graph, node, tree.size, first=_any_split(graph, node, feature, rng))
    if below := [subtree for subtree in tree.walk() if subtree.sides][1:]:
        lifted = rng.choice(below)
        # The lifted split takes the bins on either side of it, wherever it had none of them.
        mask = _extend(graph, lifted)
        for side in graph.split(node, lifted.feature, mask) or ():
            graft(graph, side, tree)
        split_greedily(graph, node, tree.size, first=(0.0, lifted.feature, mask))
    for mask in nearby_splits(graph, node, tree, rng):
        if sides := graph.split(node, tree.feature, mask):
            for side, subtree in zip(sides, tree.sides, strict=True):
                graft(graph, side, subtree)


def _any_split(graph: Graph, node: int, feature: int, rng: random.Random) -> Split:
    """Draw a set of levels, or a run of bins."""
    if graph.space.text[feature]:
        return 0.0, feature, rng.getrandbits(WIDTH)
    admitted = graph.admitted(node, feature) & ~(1 << MISSING)
    low, high = sorted(rng.sample(range(admitted.bit_length() + 2), 2))
    return 0.0, feature, (1 << high) - (1 << low)


def _extend(graph: Graph, tree: RuleTree) -> int:
    """Widen the first side of a number's split to the bins that its parent had excluded."""
    if graph.space.text[tree.feature]:
        return tree.mask
    admitted = graph.admitted(graph.nodes[tree.path], tree.feature)
    mask, inside = tree.mask, tree.mask & admitted & -admitted
    for b in range(MISSING):
        if admitted >> b & 1:
            inside = tree.mask >> b & 1
        elif inside:
            mask |= 1 << b
    return mask


def nearby_splits(graph: Graph, node: int, tree: RuleTree, rng: random.Random) -> Iterator[int]:
    """Yield the split's bins with a threshold moved, or with one level on the other side."""
    admitted = graph.admitted(node, tree.feature)
    mask = tree.mask
    if graph.space.text[tree.feature]:
        levels = [b for b in range(WIDTH) if admitted >> b & 1]
        for level in rng.sample(levels, min(FLIPS, len(levels))):
            yield mask ^ 1 << level
        return
    if graph.space.has_missing[tree.feature]:
        yield mask ^ 1 << MISSING
    values = admitted & ~(1 << MISSING)
    borders = (mask ^ mask << 1) & values & values << 1
    while borders:
        border = (borders & -borders).bit_length() - 1
        borders &= borders - 1
        for shift in SHIFTS:
            span = (1 << shift) - 1
            yield mask ^ (span << border & values)
            yield mask ^ (span << border >> shift & values)


def _add_partners(graph: Graph, node: int) -> list[int]:
    """Split a node on the columns that must accompany its own, and return the leaves."""
    if lacking := graph.space.lacking(graph.paths[node]):
        for _, feature, mask in graph.ranked(node):
            if graph.space.columns[feature] in lacking and (
                sides := graph.split(node, feature, mask)
            ):
                return [leaf for side in sides for leaf in _add_partners(graph, side)]
    return [node]


def enumerate_all(graph: Graph, effort: Effort) -> bool:
    """Build the whole graph if it is small, and say whether that was done."""
    space = graph.space
    if _count_arcs(space) > ENUMERABLE_ARCS:
        return False
    node = ROOT
    while node < len(graph.paths):
        if effort.spent():
            return False
        for feature in space.open_features(graph.paths[node]).tolist():
            seen = graph.admitted(node, feature) & space.seen[feature]
            # The lowest bin stays on the first side, so that each split comes up once.
            others = [1 << b for b in range(WIDTH) if seen >> b & 1][1:]
            for count in range(1, len(others) + 1):
                for chosen in itertools.combinations(others, count):
                    graph.split(node, feature, ~sum(chosen))
        node += 1
    return True


def _count_arcs(space: Space) -> float:
    """Bound the arcs of the whole graph from above."""
    sizes = np.array([seen.bit_count() for seen in space.seen], float)
    most = space.max_conditions if len(set(space.columns)) == len(sizes) else len(sizes)
    rules = np.zeros(min(most, len(sizes)) + 1)
    rules[0] = 1
    with np.errstate(over="ignore", invalid="ignore"):
        for conditions in 2**sizes - 2:
            rules[1:] += rules[:-1] * conditions
        splits = (2 ** (sizes - 1) - 1).sum() + (1.5**sizes).sum()
        return float(np.nan_to_num(rules.sum() * splits / 2, nan=np.inf))

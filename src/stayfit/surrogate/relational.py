"""Multi-relational decision tree learning: the tests that win a split become columns."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stayfit.errors import InputError, quoted, suggestion
from stayfit.model.predictors.linked import Aggregate, Condition, Hop, Join, Link
from stayfit.options import names_of
from stayfit.table.cells import kind_of
from stayfit.table.schema import MIN_CELL
from stayfit.table.table import Table

MAX_SPLITS = 16
MIN_LEAF = 20
_BINS = 32  # thresholds tried on an aggregate
_LEVELS = 12  # most common levels of a linked text column that become conditions
_LIMITS = (0.1, 0.25, 0.5, 0.75, 0.9)  # quantiles of a linked number that become conditions
_REFINED = 3  # best tests of a node that the look-ahead refines
_NOISE_MARGIN = 8.0  # on top of the best gain that chance alone would give, in variances


@dataclass(frozen=True)
class _Split:
    gain: float
    aggregate: Aggregate
    left: np.ndarray
    right: np.ndarray


def find_paths(main: Table, links: Mapping[str, Link], time: str | None) -> list[tuple[Hop, ...]]:
    """Every path of one or two hops from the main table."""
    hops = {name: _hop(name, link, time) for name, link in links.items()}
    direct = [n for n, hop in hops.items() if not links[n].via and all(map(main.find, hop.near))]
    paths: list[tuple[Hop, ...]] = [(hops[name],) for name in direct]
    for name in (name for name in hops if name not in direct):
        via = links[name].via
        if via is not None and via not in direct:
            raise InputError(
                f'Link "{name}" goes via "{via}", which is no link of the main table. '
                f"At most two hops are followed. {suggestion(via, direct)}"
            )
        starts = (
            [via] if via else [n for n in direct if all(map(links[n].table.find, hops[name].near))]
        )
        if not starts:
            main.require(hops[name].near, f'the key of link "{name}"')
        paths += [(hops[start], hops[name]) for start in starts]
    return paths


def _hop(name: str, link: Link, time: str | None) -> Hop:
    if not link.key:
        raise InputError(
            f'Link "{name}" has no key. Name the column that it shares, such as '
            'stayfit.Link(table, key="customer").'
        )
    near = names_of(link.key)
    far = names_of(link.key.values()) if isinstance(link.key, Mapping) else near
    far = tuple(link.table.require(far, "given as its key"))
    if link.time and not time:
        raise InputError(
            f'Link "{name}" has a time, but the main table has none. Pass time=, so that only '
            "linked rows from before each row are used."
        )
    own_time = link.time or (time and link.table.find(time))
    return Hop(name, near, far, own_time and link.table.require([own_time], "given as its time")[0])


def learn_aggregates(
    main: Table, links: Mapping[str, Link], time: str | None, outputs: np.ndarray
) -> tuple[list[Aggregate], np.ndarray]:
    """Grow a tree on `outputs`, best split first. Give its tests and each row's leaf."""
    tests = _Tests(main, links, time)
    leaves = np.zeros(len(main), int)
    splits = {0: tests.best_split(np.arange(len(main)), outputs)}
    winners: list[Aggregate] = []
    for new_leaf in range(1, MAX_SPLITS + 1):
        candidates = {leaf: split for leaf, split in splits.items() if split}
        if not candidates:
            break
        leaf = max(candidates, key=lambda leaf: candidates[leaf].gain)
        split = candidates[leaf]
        winners.append(split.aggregate)
        leaves[split.right] = new_leaf
        splits[leaf] = tests.best_split(split.left, outputs)
        splits[new_leaf] = tests.best_split(split.right, outputs)
    return list(dict.fromkeys(winners)), leaves


class _Tests:
    """The tests that a node may use, each computed and binned once."""

    def __init__(self, main: Table, links: Mapping[str, Link], time: str | None) -> None:
        paths = find_paths(main, links, time)
        self.joins = {path: Join(path, main, links, time) for path in paths}
        if unmatched := [path[-1].name for path, join in self.joins.items() if not len(join.group)]:
            raise InputError(
                f"No row of the linked table {quoted(unmatched)} matches a key. "
                "Check that the key columns hold the same values."
            )
        self.structure = {n for p in paths for h in p for n in (*h.near, *h.far, h.time)}
        self.conditions = {path: list(self._conditions(path)) for path in paths}
        self.summaries = {path: list(self._summaries(path)) for path in paths}
        self.first = [a for path in paths for a in self.summaries[path]]
        self.first += [
            Aggregate(path, function, "", (condition,))
            for path in paths
            for condition in self.conditions[path]
            for function in ("exists", "count")
        ]
        self.bins: dict[Aggregate, np.ndarray] = {}

    def _columns(self, table: Table, *kinds: str) -> list[str]:
        plain = (s for s in table.frame if s.name not in self.structure and not s.dtype.is_nested())
        return [series.name for series in plain if kind_of(series) in kinds]

    def _summaries(self, path: tuple[Hop, ...]) -> Iterator[Aggregate]:
        join = self.joins[path]
        yield from (Aggregate(path, "exists"), Aggregate(path, "count"))
        functions = ["mean"]
        if (join.end - join.start).max() > 1:
            functions += ["sum", "min", "max"]
        if join.timed:
            functions.append("last")
        for column in self._columns(join.tables[-1], "number"):
            yield from (Aggregate(path, function, column) for function in functions)

    def _conditions(self, path: tuple[Hop, ...]) -> Iterator[Condition]:
        join = self.joins[path]
        for hop, table in enumerate(join.tables):
            for column in self._columns(table, "text", "boolean"):
                tally = join.text(hop, column).alias("level").drop_nulls().value_counts()
                common = tally.sort("count", "level", descending=True).head(_LEVELS).rows()
                yield from (Condition(hop, column, "=", v) for v, n in common if n >= MIN_CELL)
            for column in self._columns(table, "number"):
                values = join.numbers(hop, column)
                values = values[~np.isnan(values)]
                for share in _LIMITS if len(values) else ():
                    limit = float(f"{np.quantile(values, share, method='lower'):.4g}")
                    yield Condition(hop, column, "<=" if share < 0.5 else ">", limit=limit)

    def _refinements(self, test: Aggregate) -> Iterator[Aggregate]:
        """One step of look-ahead: the test with one more condition, or its rows summarised anew."""
        for condition in self.conditions[test.path]:
            if condition not in test.conditions:
                yield replace(test, conditions=(*test.conditions, condition))
        for summary in self.summaries[test.path]:
            yield replace(summary, conditions=test.conditions)

    def _binned(self, test: Aggregate) -> np.ndarray:
        """Quantile bins from 1, and 0 where there is no linked row to summarise."""
        if test not in self.bins:
            values = self.joins[test.path].compute(test)
            known = np.sort(values[~np.isnan(values)])
            edges = known[np.arange(_BINS - 1) * len(known) // (_BINS - 1)] if len(known) else []
            bins = np.searchsorted(np.unique(edges), values) + 1
            self.bins[test] = np.where(np.isnan(values), 0, bins).astype(np.uint8)
        return self.bins[test]

    def best_split(self, rows: np.ndarray, outputs: np.ndarray) -> _Split | None:
        """The best split of a node's rows, if it is better than chance would give."""
        if len(rows) < 2 * MIN_LEAF:
            return None
        centred = np.ascontiguousarray((outputs[rows] - outputs[rows].mean(axis=0)).T)
        scores = self._scores(self.first, rows, centred)
        variance = float(np.sum(centred**2)) / len(rows)
        ranked = sorted(scores, key=lambda test: -scores[test][0])
        ahead = [new for test in ranked[:_REFINED] for new in self._refinements(test)]
        scores |= self._scores(ahead, rows, centred)
        # Each condition is one more choice, so it has to pay for itself.
        price = 2 * math.log(len(scores)) * variance
        best = max(scores, key=lambda test: scores[test][0] - price * len(test.conditions))
        gain, cut = scores[best]
        if gain <= (2 * math.log(len(scores) * _BINS) + _NOISE_MARGIN) * variance + 1e-12:
            return None
        left = self._binned(best)[rows] <= cut
        return _Split(gain, best, rows[left], rows[~left])

    def _scores(
        self, tests: Sequence[Aggregate], rows: np.ndarray, centred: np.ndarray
    ) -> dict[Aggregate, tuple[float, int]]:
        """For each test, the largest fall in squared error, and the last bin that goes left."""
        scores = {}
        for test in tests:
            bins = self._binned(test)[rows].astype(np.intp)
            left = np.bincount(bins).cumsum()
            squares = sum(np.bincount(bins, output).cumsum() ** 2 for output in centred)
            allowed = (left >= MIN_LEAF) & (left <= len(rows) - MIN_LEAF)
            gains = squares * len(rows) / np.maximum(left * (len(rows) - left), 1)
            gains[~allowed] = 0
            scores[test] = float(gains.max()), int(gains.argmax())
        return scores

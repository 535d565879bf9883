"""The gate: is it safe to ship the candidate?"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from stayfit.comparison.paired import Design, estimate, mcnemar_p
from stayfit.learning.labelled import Labelled
from stayfit.learning.metrics import LOSS_NAMES, auc, mean, row_losses, share_below
from stayfit.model.predictions import Predictions
from stayfit.options import Gate
from stayfit.table.cells import distinct

Verdict = Literal["pass", "fail", "inconclusive"]

ALPHA = 0.05
APPROXIMATE = 0.04  # the level of an approximate test, so that its true level stays under ALPHA
CLEARLY = 0.01  # the level of each further way to fail, shared among its domains or classes
WORSE_SHARE = 0.2  # of the margin, by which a candidate may be shown worse and not fail
MIN_EVENTS = 20  # rows of a class, below which the tests pass worse models
RECALL_SHARE, RECALL_BOUNDS = 1 / 3, (0.03, 0.1)  # the part of a class's recall that may go
RANKING_ROWS = 500_000  # ranks are slow, and more rows than this would not change the finding
PERFECT = 0.01  # a ratio of log losses this small, with no row wrong, means nothing
POWER = 2.3  # rows for a test to succeed 4 times in 5, over those for half the time


@dataclass(frozen=True, eq=False)
class Contest:
    """Two models' predictions for labelled rows that neither has seen."""

    rows: Labelled
    old: Predictions
    new: Predictions
    risk: float = 1.0  # its share of the chance of a false pass, where another test has the rest

    @property
    def labels_only(self) -> bool:
        return self.old.labels_only or self.new.labels_only

    @property
    def loss_name(self) -> str:
        return "error rate" if self.labels_only else LOSS_NAMES[self.rows.outcome.metric]

    @cached_property
    def losses(self) -> list[np.ndarray]:
        """The baseline's and the candidate's loss on each row."""
        y, models = self.rows.y, (self.old, self.new)
        if self.labels_only:
            return [(model.decided != y).astype(float) for model in models]
        return [row_losses(y, model.scores, self.rows.outcome) for model in models]

    @cached_property
    def mean_losses(self) -> list[float]:
        return [mean(losses, self.rows.weight) for losses in self.losses]

    @cached_property
    def aucs(self) -> list[float]:
        if self.labels_only or not self.rows.outcome.classes:
            return [math.nan, math.nan]
        return [auc(self.rows.y, model.scores, self.rows.weight) for model in (self.old, self.new)]

    @cached_property
    def design(self) -> Design:
        group = self.rows.roles.group
        groups = None
        if group is not None:
            cells, groups = distinct(self.rows.table.column(group))
            groups = np.where(groups == len(cells) - 1, -1 - np.arange(len(groups)), groups)
        return Design(self.rows.weight, groups, self.rows.times)

    @cached_property
    def class_counts(self) -> np.ndarray:
        """Domains by classes: the rows that have weight. A numeric target is one class."""
        (names, codes), width = self.rows.domains, max(len(self.rows.outcome.classes), 1)
        cells = codes * np.int32(width) + (self.rows.y if width > 1 else 0)
        cells = cells if self.rows.weight is None else cells[self.rows.weight > 0]
        return np.bincount(cells, minlength=len(names) * width).reshape(-1, width)

    def testable(self, counts: np.ndarray) -> np.ndarray:
        """Whether rows with these class counts are enough for a test."""
        return (counts >= MIN_EVENTS).sum(axis=-1) >= min(counts.shape[-1], 2)

    def by_domain(self, values: np.ndarray) -> np.ndarray:
        """The weighted mean of a value in each domain."""
        return _means(self.rows.domains[1], len(self.rows.domains[0]), values, self.rows.weight)

    @cached_property
    def recalls(self) -> list[np.ndarray]:
        y, count = self.rows.y, len(self.rows.outcome.classes)
        return [_means(y, count, m.decided == y, self.rows.weight) for m in (self.old, self.new)]

    def shown_below(self, ratio: float) -> bool:
        """Whether the candidate's loss is shown to be below ``ratio`` times the baseline's."""
        old, new = self.losses
        if self.labels_only and self.design.is_plain:
            allowed = (new < old).sum() + (ratio - 1) * old.sum()
            return mcnemar_p(int((new > old).sum()), allowed) < self.risk * ALPHA
        behind = self.mean_losses[1] >= ratio * self.mean_losses[0]
        level = self.risk * APPROXIMATE
        return not behind and estimate(new - ratio * old, self.design).above(level) < 0

    def shown_above(self, ratio: float) -> bool:
        """Whether it is shown to be above."""
        old, new = self.losses
        if self.labels_only and self.design.is_plain:
            allowed = math.ceil((ratio - 1) * old.sum())
            return mcnemar_p(int((new < old).sum()) + allowed, (new > old).sum()) < ALPHA
        ahead = self.mean_losses[1] <= ratio * self.mean_losses[0]
        return not ahead and estimate(new - ratio * old, self.design).below(APPROXIMATE) > 0


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    reason: str
    better: bool = False
    worse_domains: tuple[int, ...] = ()
    rows_needed: int | None = None


def rule(contest: Contest, gate: Gate, regressed: float, *, loss_only: bool = False) -> Ruling:
    """Fail for any clear harm, pass if the loss is shown to be within the margin, or neither."""
    harms = []
    if gate.max_regressed is not None and regressed > gate.max_regressed:
        harms.append(f"{regressed:.2%} of the rows regress; the limit is {gate.max_regressed:.2%}.")
    if not contest.testable(contest.class_counts.sum(axis=0)):
        return Ruling("fail", harms[0]) if harms else _too_few(contest)
    change, domains = _change(contest), ()
    if contest.shown_above(1 + WORSE_SHARE * gate.margin):
        harms.insert(0, f"{change}, which chance does not explain.")
    if not loss_only:
        domains = tuple(_worse_domains(contest, gate.margin))
        harms += [*_worse_ranking(contest, gate.margin), *_worse_recall(contest)][:2]
        harms += [_domain_harm(contest, domains)] if domains else []
    better = contest.shown_below(1.0)
    if harms:
        return Ruling("fail", " ".join(harms), better, domains)
    if better:
        return Ruling("pass", f"{change}, which chance does not explain.", True)
    if gate.margin and (_both_perfect(contest) or contest.shown_below(1 + gate.margin)):
        return Ruling("pass", f"{change}, and is shown to be within the {gate.margin:.0%} margin.")
    needed = _rows_needed(contest, gate.margin)
    doubt = f"over {gate.margin:.0%} worse" if gate.margin else "no better"
    remedy = f"About {needed:,} rows would settle it" if needed else "The two are too close to tell"
    reason = f"{change}, but {len(contest.rows):,} rows leave open that it is {doubt}. {remedy}."
    return Ruling("inconclusive", reason, rows_needed=needed)


def _change(contest: Contest) -> str:
    old, new = contest.mean_losses
    relative = f"{abs(new / old - 1):.1%} {'lower' if new < old else 'higher'}" if old else "higher"
    relative = "the same" if new == old else relative
    return f"The candidate's {contest.loss_name} is {relative} ({new:.4g} against {old:.4g})"


def _too_few(contest: Contest) -> Ruling:
    counts, classes = contest.class_counts.sum(axis=0), contest.rows.outcome.classes
    scarce = int(np.argsort(-counts, kind="stable")[min(len(counts), 2) - 1])
    needed = math.ceil(len(contest.rows) * MIN_EVENTS / counts[scarce]) if counts[scarce] else None
    held = (
        f'{counts[scarce]} of the rows are "{classes[scarce]}"' if classes else f"{counts[0]} rows"
    )
    remedy = f"About {needed:,} rows would settle it." if needed else "Add rows of that class."
    held = f"Only {held}" if counts[scarce] else held.replace("0", "None", 1)
    reason = f"{held}, and a test needs {MIN_EVENTS}. {remedy}"
    return Ruling("inconclusive", reason, rows_needed=needed)


def _both_perfect(contest: Contest) -> bool:
    right = all((m.decided == contest.rows.y).all() for m in (contest.old, contest.new))
    return right and contest.mean_losses[1] < PERFECT


def _rows_needed(contest: Contest, margin: float) -> int | None:
    """The rows at which the difference that was measured would give a pass or a fail."""
    (old, new), factors = contest.losses, []
    passing = estimate(new - (1 + margin) * old, contest.design)
    failing = estimate(new - (1 + WORSE_SHARE * margin) * old, contest.design)
    if passing.mean < 0:
        factors.append((passing.above(ALPHA) / passing.mean - 1) ** 2)
    if failing.mean > 0:
        factors.append((failing.below(ALPHA) / failing.mean - 1) ** 2)
    needed = len(old) * POWER * max(min(factors, default=math.inf), 1)
    return int(float(f"{needed:.2g}")) if needed < 1e12 else None


def _worse_domains(contest: Contest, margin: float) -> Iterator[int]:
    tested = contest.testable(contest.class_counts)
    if len(tested) < 2:
        return
    excess = contest.losses[1] - (1 + margin) * contest.losses[0]
    suspects = np.flatnonzero(tested & (contest.by_domain(excess) > 0))
    if len(suspects):
        order = np.argsort(codes := contest.rows.domains[1], kind="stable")
        members = np.split(order, np.cumsum(np.bincount(codes))[:-1])
        for domain in suspects.tolist():
            found = estimate(excess[members[domain]], contest.design.take(members[domain]))
            if found.below(CLEARLY / tested.sum()) > 0:
                yield domain


def _domain_harm(contest: Contest, domains: tuple[int, ...]) -> str:
    old, new = (contest.by_domain(losses) for losses in contest.losses)
    worst = max(domains, key=lambda domain: new[domain] - old[domain])
    others = f" So it is in {len(domains) - 1} more." if len(domains) > 1 else ""
    return (
        f'In the domain "{contest.rows.domains[0][worst]}" its {contest.loss_name} is clearly '
        f"higher ({new[worst]:.4g} against {old[worst]:.4g}).{others}"
    )


def _worse_ranking(contest: Contest, margin: float) -> Iterator[str]:
    """DeLong's test that the share of pairs in the wrong order grew by more than the margin."""
    old, new = contest.aucs
    if not 1 - new > (1 + margin) * (1 - old):
        return
    rows = slice(None, None, len(contest.rows) // RANKING_ROWS + 1)
    y, design = contest.rows.y[rows], contest.design.take(rows)
    parts = [_auc_parts(y, m.scores[rows], design.weight) for m in (contest.old, contest.new)]
    if estimate((1 - parts[1]) - (1 + margin) * (1 - parts[0]), design).below(CLEARLY) > 0:
        yield f"It ranks the rows clearly worse: its AUC is {new:.3f} against {old:.3f}."


def _auc_parts(y: np.ndarray, scores: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """A value per row whose mean is the AUC, and whose variance is DeLong's."""
    if scores.ndim > 1:
        return np.mean([_auc_parts(y == k, scores[:, k], weight) for k in np.unique(y)], axis=0)
    events, parts = y.astype(bool), np.empty(len(y))
    area = auc(y, scores, weight)
    for side, sign in ((events, 1), (~events, -1)):
        others = None if weight is None else weight[~side]
        placed = share_below(sign * scores[side], sign * scores[~side], others)
        parts[side] = area + (placed - area) / (mean(side, weight) or np.nan)
    return parts


def _worse_recall(contest: Contest) -> Iterator[str]:
    outcome, y = contest.rows.outcome, contest.rows.y
    if not outcome.classes:
        return
    (old, new), counts = contest.recalls, contest.class_counts.sum(axis=0)
    allowed, tested = np.clip(RECALL_SHARE * old, *RECALL_BOUNDS), counts >= MIN_EVENTS
    for k in np.flatnonzero(tested & (old - new > allowed)):
        # A baseline that calls nearly everything one class recalls that class for free.
        overcalled = np.count_nonzero(contest.old.decided == k) > counts[k]
        if overcalled and np.nanmean(new) > np.nanmean(old):
            continue
        rows = np.flatnonzero(y == k)
        lost = (contest.old.decided[rows] == k).astype(float) - (contest.new.decided[rows] == k)
        if estimate(lost, contest.design.take(rows)).below(CLEARLY / tested.sum()) > allowed[k]:
            found = f'{new[k]:.0%} of the "{outcome.classes[k]}" rows, against {old[k]:.0%}'
            yield f"Its recall is clearly lower: it finds {found}.{_equivalent_threshold(contest)}"


def _equivalent_threshold(contest: Contest) -> str:
    outcome = contest.rows.outcome
    if outcome.task != "binary" or contest.new.labels_only:
        return ""
    flagged = mean(contest.old.decided == outcome.positive)
    threshold = np.quantile(outcome.chance(contest.new.scores), 1 - flagged)
    return f" A threshold of {threshold:.3g} would flag as many rows as the baseline does."


def _means(
    codes: np.ndarray, count: int, values: np.ndarray, weight: np.ndarray | None
) -> np.ndarray:
    if count == 1:
        return np.array([mean(values, weight)])
    totals = np.bincount(codes, weight, count).astype(float)
    totals[totals == 0] = np.nan
    return np.bincount(codes, values if weight is None else values * weight, count) / totals

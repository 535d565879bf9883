"""Two models' predictions for the same rows, and what can be shown about their losses."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stayfit.evaluation.bounds import BLOCKS, Design, Estimate, estimate, mcnemar_p
from stayfit.learning.classes import of_classes
from stayfit.learning.labelled import Labelled
from stayfit.learning.metrics import LOSS_NAMES, auc, mean, row_losses
from stayfit.model.predictions import Predictions
from stayfit.table.cells import distinct

ALPHA = 0.05
APPROXIMATE = 0.04  # the level of an approximate test, so that its true level stays under ALPHA
CLEARLY = 0.01  # the level of each way to fail, shared among its domains or classes
MIN_EVENTS = 20  # rows of a class, below which the tests pass worse models
BLOCK_ROWS = 24  # the fewest from which the size of a period's losses is measured

type Groups = tuple[list[str], np.ndarray]  # their names, and each row's position among them


@dataclass(frozen=True, eq=False)
class Pair:
    """The baseline's and the candidate's predictions for labelled rows that neither has seen."""

    rows: Labelled
    old: Predictions
    new: Predictions
    out_of_fold: bool = False  # whether the rows trained each other's models
    # The share of its loss that the baseline saves by bagging, beyond what the candidate does.
    # Single members do not show it, so a pass has to clear it as well.
    bagging_lead: float = 0.0

    @property
    def labels_only(self) -> bool:
        return self.old.labels_only or self.new.labels_only

    @property
    def loss_name(self) -> str:
        return "error rate" if self.labels_only else LOSS_NAMES[self.rows.outcome.metric]

    @cached_property
    def identical(self) -> bool:
        """Whether both models say the same of every row."""
        same = np.allclose(self.old.scores, self.new.scores, rtol=1e-12, atol=0)
        return same and np.array_equal(self.old.decided, self.new.decided)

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
        group, groups = self.rows.roles.group, None
        if group is not None:
            cells, groups = distinct(self.rows.table.column(group))
            groups = np.where(groups == len(cells) - 1, -1 - np.arange(len(groups)), groups)
        return Design(self.rows.weight, groups, self.rows.times, self.out_of_fold)

    @cached_property
    def class_counts(self) -> np.ndarray:
        return class_counts(self.rows)

    def by_group(self, codes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The weighted mean of a value in each group."""
        return _means(codes, int(codes.max()) + 1, values, self.rows.weight)

    def take(self, rows: np.ndarray) -> Pair:
        old, new = self.old.take(rows), self.new.take(rows)
        return replace(self, rows=self.rows.take(rows), old=old, new=new)

    @cached_property
    def recalls(self) -> list[np.ndarray]:
        y, count = self.rows.y, len(self.rows.outcome.classes)
        return [_means(y, count, m.decided == y, self.rows.weight) for m in (self.old, self.new)]

    def excess(self, ratio: float) -> list[Estimate]:
        """The candidate's loss less ``ratio`` times the baseline's, by each test that must agree.

        One peak of numbers would drown all other periods. So for the test over time, each
        period's differences are divided by its mean loss.
        """
        differences = self.losses[1] - ratio * self.losses[0]
        times = self.rows.times
        if times is None or self.rows.outcome.classes:
            return [estimate(differences, self.design)]
        count = int(np.clip(len(times) // BLOCK_ROWS, 1, BLOCKS))
        blocks = np.argsort(np.argsort(times, kind="stable")) * count // len(times)
        sizes = _means(blocks, count, self.losses[0] + self.losses[1], None)
        relative = differences / np.where(sizes > 0, sizes, 1)[blocks] * sum(self.mean_losses)
        plain = replace(self.design, times=None)
        return [estimate(differences, plain), estimate(relative, self.design)]

    def shown_below(self, ratio: float) -> bool:
        """Whether the candidate's loss is shown to be below ``ratio`` times the baseline's."""
        (old, new), ratio = self.losses, ratio * (1 - self.bagging_lead)
        if self.labels_only and self.design.is_plain:
            allowed = (new < old).sum() + (ratio - 1) * old.sum()
            return mcnemar_p(int((new > old).sum()), allowed) < ALPHA
        behind = self.mean_losses[1] >= ratio * self.mean_losses[0]
        return not behind and all(each.above(APPROXIMATE) < 0 for each in self.excess(ratio))

    def shown_above(self, ratio: float) -> bool:
        """Whether it is clearly above."""
        old, new = self.losses
        if self.labels_only and self.design.is_plain:
            allowed = math.ceil((ratio - 1) * old.sum())
            improved, regressed = int((new < old).sum()), int((new > old).sum())
            return mcnemar_p(improved + allowed, regressed) < CLEARLY
        ahead = self.mean_losses[1] <= ratio * self.mean_losses[0]
        return not ahead and all(each.below(CLEARLY) > 0 for each in self.excess(ratio))

    def among(self, classes: list[int]) -> Pair:
        """The rows of some classes, with both models made to choose among those."""
        outcome = of_classes(self.rows.outcome, classes)
        kept = np.flatnonzero(np.isin(self.rows.y, classes))
        rows = self.rows.take(kept)

        def narrowed(model: Predictions) -> Predictions:
            chances = np.maximum(model.scores[kept][:, classes], 1e-300)
            chances /= chances.sum(axis=1, keepdims=True)
            scores = chances[:, 1] if outcome.task == "binary" else chances
            return Predictions(scores, outcome.decide(scores), model.labels_only)

        rows = replace(rows, outcome=outcome, y=np.searchsorted(classes, rows.y))
        return replace(self, rows=rows, old=narrowed(self.old), new=narrowed(self.new))


def class_counts(rows: Labelled, codes: np.ndarray | None = None) -> np.ndarray:
    """Groups, by default the domains, by classes: the rows with weight. Numbers are one class."""
    codes = rows.domains[1] if codes is None else codes
    width = max(len(rows.outcome.classes), 1)
    cells = codes * np.int32(width) + (rows.y if width > 1 else 0)
    cells = cells if rows.weight is None else cells[rows.weight > 0]
    return np.bincount(cells, minlength=(int(codes.max()) + 1) * width).reshape(-1, width)


def testable(counts: np.ndarray) -> np.ndarray:
    """Whether rows with these class counts are enough for a test."""
    return (counts >= MIN_EVENTS).sum(axis=-1) >= min(counts.shape[-1], 2)


def _means(
    codes: np.ndarray, count: int, values: np.ndarray, weight: np.ndarray | None
) -> np.ndarray:
    if count == 1:
        return np.array([mean(values, weight)])
    totals = np.bincount(codes, weight, count).astype(float)
    totals[totals == 0] = np.nan
    return np.bincount(codes, values if weight is None else values * weight, count) / totals

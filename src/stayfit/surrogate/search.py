"""The search for the smallest student that verifies, and how the risk is shared among its trials.

Most of the risk goes to a chain of shrinking sizes that is fixed before any held-out row is seen.
The chain stops at its first failure, so a false pass needs its first bad student to pass, and each
link may use that whole share. Every other student that could be tried shares the rest equally.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stayfit.learning.boosting import Rows
from stayfit.learning.metrics import headline_score, mean, row_losses
from stayfit.model.model import Model
from stayfit.model.predictors import Predictor
from stayfit.surrogate.lesson import Lesson
from stayfit.surrogate.linear import LinearStudents
from stayfit.surrogate.verification import RISK, upper_bound

# Each kind of student, with the share of the labels in its targets. The rest is the teacher's.
STUDENTS = {"blend": 0.5, "labels": 1.0, "teacher": 0.0, "small": 0.5, "linear": 0.0}
SMALL: dict[str, Any] = {"rounds": 30, "learning_rate": 0.3}
SCORE_SLACK = 0.004  # of AUC, accuracy or R²: what shrinking may cost under the default tolerance
# Rounds × rate for a student of the teacher alone. Each round closes only its rate of what is left.
_FULL_BOOST = 6.0
_CHAIN_SHARE = 0.8
_CHAIN_STEP = 0.7  # few links, since each is a fit; bisection fills in the last step
_SMALL_SLACK = 0.01  # the share by which a small student's loss may exceed the full one's


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """What one student reads: columns as they are, then derived features, or those alone."""

    columns: list[str]
    derived: tuple[np.ndarray, np.ndarray] | None = None  # On the training and the held-out rows.
    names: list[str] = field(default_factory=list)  # Of the derived features.
    only_derived: bool = False
    wrap: Callable[[Predictor], Predictor] = lambda trees: trees


@dataclass(frozen=True, eq=False)
class Ladder:
    """Feature sets of growing size. The search runs from `low` to `high`."""

    at: Callable[[int], FeatureSet]
    low: int
    high: int
    start: int = 0  # A size that is likely to pass.
    unit: str = "columns"
    adds_data: bool = False  # If so, a student that differs may know better than the teacher.
    vector: dict[str, float] | None = None  # The vector behind it, if that is not the teacher's.


@dataclass(frozen=True, eq=False)
class Trial:
    """A student, and how it did on the held-out rows."""

    size: int
    student: str
    features: FeatureSet
    model: Model
    gap: float
    bound: float
    verified: bool
    loss: float
    score: float | None


@dataclass(eq=False)
class Search:
    """Tries students on a ladder, and keeps every trial."""

    lesson: Lesson
    ladder: Ladder
    tolerance: float
    linear: LinearStudents | None
    keeps_score: bool = False  # Whether to stop shrinking once the score suffers.
    trials: list[Trial] = field(default_factory=list)

    def run(self) -> Trial:
        """The passing student of least size, or else the one that came nearest."""
        first = "linear" if self.linear else "blend" if self.lesson.has_labels else "teacher"
        size = min(max(self.ladder.start, self.ladder.low), self.ladder.high)
        start = self.attempt(size, first, chained=True)
        best = self._shrink(start) if start.verified else self._grow(start)
        return self._improve(best) if best.verified else self._nearest()

    def _shrink(self, best: Trial) -> Trial:
        while best.size > self.ladder.low:
            size = max(min(round(best.size * _CHAIN_STEP), best.size - 1), self.ladder.low)
            trial = self.attempt(size, best.student, chained=True)
            if not self._accepts(trial):
                return self._bisect(size + 1, best)
            best = trial
        return best

    def _grow(self, start: Trial) -> Trial:
        """Try all the columns, and a student of the teacher alone, which stays closest to it."""
        if start.bound - start.gap > self.tolerance and start.gap < self.tolerance:
            return start  # It is rows that are lacking, and no student would make up for that.
        closer = start.student != "teacher" and not self.ladder.adds_data
        for student in (start.student, *["teacher"] * closer):
            if (largest := self.attempt(self.ladder.high, student)).verified:
                low = start.size + 1 if student == start.student else self.ladder.low
                return self._bisect(low, largest)
        return start

    def _bisect(self, low: int, best: Trial) -> Trial:
        while low < best.size:
            trial = self.attempt((low + best.size) // 2, best.student)
            low, best = (low, trial) if self._accepts(trial) else (trial.size + 1, best)
        return best

    def _accepts(self, trial: Trial) -> bool:
        score, first = trial.score, self.trials[0].score
        if (
            self.keeps_score
            and score is not None
            and first is not None
            and score < first - SCORE_SLACK
        ):
            return False
        return trial.verified

    def _improve(self, best: Trial) -> Trial:
        """At the same size, a student of the labels alone may be better, and a small one faster."""
        if best.student == "linear":
            return best
        if self.lesson.has_labels:
            rival = self.attempt(best.size, "labels")
            best = rival if self._accepts(rival) and rival.loss < best.loss else best
        if self.lesson.shape["rounds"] > SMALL["rounds"]:
            small = self.attempt(best.size, "small")
            if self._accepts(small) and small.loss <= best.loss * (1 + _SMALL_SLACK):
                return small
        return best

    def _nearest(self) -> Trial:
        """The smallest student that more rows could verify, or else the closest."""
        if self.ladder.adds_data and self.lesson.has_labels:
            self.attempt(self.trials[0].size, "labels")
            return min(self.trials, key=lambda trial: trial.loss)
        close = [trial for trial in self.trials if trial.gap < self.tolerance]
        return min(
            close or self.trials, key=lambda trial: (trial.size if close else 0, trial.bound)
        )

    def _risk(self, chained: bool) -> float:
        others = (len(STUDENTS) - (self.linear is None)) * (self.ladder.high - self.ladder.low + 1)
        return RISK * (_CHAIN_SHARE if chained else (1 - _CHAIN_SHARE) / others)

    def attempt(self, size: int, student: str, *, chained: bool = False) -> Trial:
        """Fit and judge a student, unless that has been done."""
        for trial in self.trials:
            if (trial.size, trial.student) == (size, student):
                return trial
        lesson, features = self.lesson, self.ladder.at(size)
        predictor, held = self._fit(features, student)
        schema, outcome, rows = (
            lesson.schema.select(features.columns),
            lesson.outcome,
            lesson.held.rows,
        )
        scores = Model(schema, outcome, predictor).score_features(held)
        gaps = lesson.gaps(scores)
        gap = mean(gaps, rows.weight)
        bound = upper_bound(
            gaps, self._risk(chained), bounded=bool(outcome.classes), weights=rows.weight
        )
        loss, score = gap, None
        if lesson.has_labels:
            loss = mean(row_losses(rows.y, scores, outcome), rows.weight)
            score = headline_score(rows.y, scores, outcome, rows.weight)[1]
        model, verified = Model(schema, outcome, features.wrap(predictor)), bound <= self.tolerance
        self.trials.append(Trial(size, student, features, model, gap, bound, verified, loss, score))
        return self.trials[-1]

    def _fit(self, features: FeatureSet, student: str) -> tuple[Predictor, np.ndarray]:
        """The student, and the held-out rows as it reads them."""
        lesson = self.lesson
        positions = lesson.schema.positions([] if features.only_derived else features.columns)
        train, held = (part.features[:, positions] for part in (lesson.train, lesson.held))
        if features.derived:
            train, held = map(np.column_stack, zip((train, held), features.derived, strict=True))
        if self.linear and student == "linear":
            return self.linear.fit(positions), held
        rows = Rows(train, lesson.targets(STUDENTS[student]), lesson.train.rows.weight)
        return lesson.boost(rows, positions, **student_shape(lesson, student)), held


def student_shape(lesson: Lesson, student: str) -> dict[str, Any]:
    """LightGBM's parameters for a kind of student, with "rounds"."""
    shape = lesson.shape
    if student != "teacher":
        return shape | (SMALL if student == "small" else {})
    # A teacher that stopped early is already shrunk, and as few steps would shrink it again.
    rounds = max(shape["rounds"], SMALL["rounds"])
    rate = max(shape.get("learning_rate", 0.1), _FULL_BOOST / rounds)
    return shape | {"rounds": rounds, "learning_rate": rate}

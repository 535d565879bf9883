"""The search for the smallest student that verifies, and how the risk is shared among its trials.

Most of the risk goes to three fixed sequences of shrinking sizes, which are set before any held-out
row is seen. A sequence stops at its first failure, so a false pass needs its first bad student to
pass, and each of its students may use the sequence's whole share. Every other student that could
be tried shares the rest equally. A student must pass on both its gap and its loss, so those two
tests need not divide its risk.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from stayfit.learning.boosting import Rows, link_of
from stayfit.learning.metrics import headline_score, mean, row_losses
from stayfit.model.forest import Forest
from stayfit.model.lightgbm_text import write_lightgbm
from stayfit.model.model import Model
from stayfit.model.outcome import Outcome
from stayfit.model.predictions import Predictions
from stayfit.model.predictors import Predictor
from stayfit.model.predictors.projection import Linear
from stayfit.model.predictors.trees import Trees
from stayfit.surrogate.distillation import Distillation, Shape
from stayfit.surrogate.linear import LinearStudents
from stayfit.surrogate.verification import LOSS_MARGIN, RISK, extra_loss, gap_and_bound

# Each kind of student, with the share of the labels in its targets. The rest is the teacher's.
STUDENTS = {"blend": 0.5, "labels": 1.0, "teacher": 0.0, "small": 0.5, "linear": 0.0}
SMALL: Shape = {"rounds": 30, "learning_rate": 0.3}
SCORE_SLACK = 0.004  # of AUC, accuracy or R²: what shrinking may cost under the default tolerance
# Rounds × rate for a student of the teacher alone. Each round closes only its rate of what is left.
_FULL_BOOST = 6.0
# Of the risk: for the sequence from the likely size, and for each of the two from all the columns.
_FIRST_SHARE, _LATER_SHARE = 0.5, 0.2
_STEP = 0.7  # few sizes, since each is a fit; bisection fills in the last step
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
class FeaturePath:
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
    fitted: Forest | Linear
    gap: float
    bound: float
    verified: bool
    loss: float
    score: float | None = None
    extra_loss: float | None = None  # Over the teacher's, as a share, where that is tested.
    extra_loss_bound: float | None = None


@dataclass(eq=False)
class StudentSearch:
    """Tries students on a path, and keeps every trial."""

    distillation: Distillation
    path: FeaturePath
    tolerance: float
    linear: LinearStudents | None
    guards_loss: bool = False  # Whether labels must show that loss and score have not suffered.
    trials: list[Trial] = field(default_factory=list)

    def run(self) -> Trial:
        """The passing student of least size, or else the one that came nearest."""
        trees = "blend" if self.distillation.has_labels else "teacher"
        first = "linear" if self.linear else trees
        size = min(max(self.path.start, self.path.low), self.path.high)
        start = self.attempt(size, first, _FIRST_SHARE)
        best = self._shrink(start, _FIRST_SHARE) if start.verified else self._grow(start)
        return self._improve(best) if best.verified else self._nearest()

    def _shrink(self, best: Trial, share: float) -> Trial:
        while best.size > self.path.low:
            size = self._next_size(best.size)
            trial = self.attempt(size, best.student, share)
            if not self._accepts(trial):
                return self._bisect(size + 1, best)
            best = trial
        return best

    def _next_size(self, size: int) -> int:
        return max(min(round(size * _STEP), size - 1), self.path.low)

    def _grow(self, start: Trial) -> Trial:
        """Try all the columns, then a student of the teacher alone, which stays closest to it."""
        if start.bound - start.gap > self.tolerance and start.gap < self.tolerance:
            return start  # It is rows that are lacking, and no student would make up for that.
        closer = start.student != "teacher" and not self.path.adds_data
        for student in [start.student, "teacher"] if closer else [start.student]:
            if (largest := self.attempt(self.path.high, student, _LATER_SHARE)).verified:
                return self._shrink(largest, _LATER_SHARE)
        return start

    def _bisect(self, low: int, best: Trial) -> Trial:
        while low < best.size:
            trial = self.attempt((low + best.size) // 2, best.student)
            low, best = (low, trial) if self._accepts(trial) else (trial.size + 1, best)
        return best

    def _accepts(self, trial: Trial) -> bool:
        return trial.verified and self._keeps_score(trial)

    def _keeps_score(self, trial: Trial) -> bool:
        score, first = trial.score, self.trials[0].score
        if not self.guards_loss or score is None or first is None:
            return True
        return score >= first - SCORE_SLACK

    def _improve(self, best: Trial) -> Trial:
        """At the same size, a student of the labels alone may be better, and a small one faster."""
        if best.student == "linear":
            return best
        if self.distillation.has_labels:
            rival = self.attempt(best.size, "labels")
            best = rival if self._accepts(rival) and rival.loss < best.loss else best
        if self.distillation.shape["rounds"] > SMALL["rounds"]:
            small = self.attempt(best.size, "small")
            if self._accepts(small) and small.loss <= best.loss * (1 + _SMALL_SLACK):
                return small
        return best

    def _nearest(self) -> Trial:
        """The smallest student that more rows could verify, or else the closest."""
        if self.path.adds_data and self.distillation.has_labels:
            self.attempt(self.trials[0].size, "labels")
            return min(self.trials, key=lambda trial: trial.loss)
        if self.trials[0].extra_loss is not None and self.trials[0].bound <= self.tolerance:
            return self._smallest_close()
        close = [trial for trial in self.trials if trial.gap < self.tolerance]
        return min(
            close or self.trials, key=lambda trial: (trial.size if close else 0, trial.bound)
        )

    def _smallest_close(self) -> Trial:
        """If only the loss failed: the smallest close student that does about as well as the first.

        On a weak signal a near constant has as low a loss, so the score must hold too.
        """
        best = first = self.trials[0]
        while best.size > self.path.low:
            size = self._next_size(best.size)
            trial = self.attempt(size, first.student)
            as_good = trial.loss <= first.loss * (1 + _SMALL_SLACK) and self._keeps_score(trial)
            if trial.gap >= self.tolerance or not as_good:
                break
            best = trial
        return best

    def _risk(self, share: float | None) -> float:
        kinds = len(STUDENTS) if self.linear else len(STUDENTS) - 1
        others = kinds * (self.path.high - self.path.low + 1)
        return RISK * (share or (1 - _FIRST_SHARE - 2 * _LATER_SHARE) / others)

    def attempt(self, size: int, student: str, share: float | None = None) -> Trial:
        """Fit and judge a student, unless that has been done. `share` is of the risk."""
        for trial in self.trials:
            if (trial.size, trial.student) == (size, student):
                return trial
        features = self.path.at(size)
        fitted, scores = self._fit(features, student)
        distillation, risk = self.distillation, self._risk(share)
        rows, outcome = distillation.held.rows, distillation.outcome
        if outcome.floor is not None:
            scores = np.maximum(scores, outcome.floor)
        gap, bound = gap_and_bound(rows, distillation.gaps(scores), risk)
        trial = Trial(
            size, student, features, fitted, gap, bound, bound <= self.tolerance, loss=gap
        )
        if distillation.has_labels:
            loss = mean(row_losses(rows.y, scores, outcome), rows.weight)
            score = headline_score(rows.y, scores, outcome, rows.weight)[1]
            trial = replace(trial, loss=loss, score=score)
        if distillation.has_labels and self.guards_loss:
            own, theirs = _comparable(scores, distillation.held.predicted, outcome)
            extra, most = extra_loss(rows, own, theirs, risk)
            verified = trial.verified and most <= LOSS_MARGIN
            trial = replace(trial, verified=verified, extra_loss=extra, extra_loss_bound=most)
        self.trials.append(trial)
        return trial

    def _fit(self, features: FeatureSet, student: str) -> tuple[Forest | Linear, np.ndarray]:
        """The student, and its scores on the held-out rows."""
        distillation = self.distillation
        positions = distillation.schema.positions([] if features.only_derived else features.columns)
        train, held = (
            part.features[:, positions] for part in (distillation.train, distillation.held)
        )
        if features.derived:
            train, held = map(np.column_stack, zip((train, held), features.derived, strict=True))
        if self.linear and student == "linear":
            linear = self.linear.fit(positions)
            return linear, linear.predict(held)
        rows = Rows(train, distillation.targets(STUDENTS[student]), distillation.train.rows.weight)
        forest = distillation.boost(rows, positions, student_shape(distillation, student))
        return forest, distillation.scores(forest, held)

    def model_of(self, trial: Trial, outcome: Outcome) -> Model:
        """A student as a model. Writing trees out takes time, so only the chosen one gets this."""
        features, predictor = trial.features, trial.fitted
        schema = self.distillation.schema.select(features.columns)
        if isinstance(predictor, Forest):
            width = len(features.names) + (0 if features.only_derived else len(schema.features))
            predictor = Trees(write_lightgbm(predictor, width), link_of(outcome))
        return Model(schema, outcome, features.wrap(predictor))


def _comparable(
    scores: np.ndarray, teacher: Predictions, outcome: Outcome
) -> tuple[np.ndarray, np.ndarray]:
    """Both models' scores. Beside a teacher of bare labels, the loss counts wrong labels."""
    if not teacher.labels_only:
        return scores, teacher.scores
    one_hot = np.eye(len(outcome.classes))
    own, theirs = one_hot[outcome.decide(scores)], one_hot[teacher.decided]
    return (own[:, 1], theirs[:, 1]) if outcome.task == "binary" else (own, theirs)


def student_shape(distillation: Distillation, student: str) -> Shape:
    """The settings of a kind of student."""
    shape = distillation.shape
    if student != "teacher":
        return shape | (SMALL if student == "small" else {})
    # A teacher that stopped early is already shrunk, and as few steps would shrink it again.
    rounds = max(shape["rounds"], SMALL["rounds"])
    rate = max(shape.get("learning_rate", 0.1), _FULL_BOOST / rounds)
    return shape | {"rounds": rounds, "learning_rate": rate}

"""The default tolerance: how far the teacher would move if it were merely trained again."""

from dataclasses import replace

import numpy as np
from sklearn.base import clone

from stayfit.learning.boosting import Rows
from stayfit.learning.metrics import mean
from stayfit.model.scorers import ForeignScorer
from stayfit.surrogate.distillation import Distillation
from stayfit.surrogate.search import student_shape
from stayfit.surrogate.verification import row_gaps


def retraining_gap(distillation: Distillation) -> float:
    """The gap from the teacher to a bootstrap refit, or else between two such fits of our own."""
    rng = np.random.default_rng(distillation.seed)
    weight = distillation.held.rows.weight
    y = _labels(distillation, rng)
    refitted = (_own_fit if distillation.is_lightgbm else _foreign_fit)(distillation, y, rng)
    if refitted is not None and (distillation.has_labels or distillation.outcome.classes):
        return mean(distillation.gaps(refitted), weight)
    moved = 0.0
    if refitted is not None:
        moved = mean(distillation.gaps(_unshrunk(refitted, distillation)), weight)
    first, second = (_own_fit(distillation, y, rng) for _ in range(2))
    if distillation.held.predicted.labels_only:
        return mean(
            distillation.outcome.decide(first) != distillation.outcome.decide(second), weight
        )
    # A teacher that is refitted on its own numbers, as a line is, may not move at all.
    return max(moved, mean(row_gaps(first, second), weight))


def _unshrunk(refitted: np.ndarray, distillation: Distillation) -> np.ndarray:
    """A refit on the teacher's own numbers is shrunk twice, which retraining would not be."""
    design = np.column_stack([np.ones(len(refitted)), refitted - refitted.mean()])
    return design @ np.linalg.lstsq(design, distillation.held.predicted.scores)[0]


def _labels(distillation: Distillation, rng: np.random.Generator) -> np.ndarray:
    """The labels. Without any, classes are drawn from the teacher's probabilities."""
    y = distillation.targets(1)
    if distillation.has_labels or not distillation.outcome.classes:
        return y
    limits = distillation.outcome.probabilities(y).cumsum(axis=1)[:, :-1]
    return np.sum(limits < rng.random((len(y), 1)), axis=1)


def _foreign_fit(
    distillation: Distillation, y: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """The held-out scores of a copy of the teacher. None if it cannot be fitted."""
    teacher, rows = distillation.teacher, distillation.train.rows
    if not isinstance(teacher, ForeignScorer):
        return None
    chances = None if rows.weight is None else rows.weight / rows.weight.sum()
    sample = rng.choice(len(rows), len(rows), p=chances)
    labels = np.array(teacher.classes)[y[sample]] if teacher.classes else y[sample]
    try:
        copy = clone(teacher.adapter.model)
        unset = (name for name, value in copy.get_params().items() if value is None)
        copy.set_params(
            **{name: distillation.seed for name in unset if name.endswith("random_state")}
        )
        copy.fit(distillation.explained.native(rows.table.take(sample)), labels)
        refitted = replace(teacher, adapter=type(teacher.adapter)(copy))
        return distillation.held.rows.predictions(refitted).scores
    except Exception:  # another library's model can refuse in any way
        return None


def _own_fit(distillation: Distillation, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The held-out scores of trees.

    Where they are only a proxy for the teacher, they stop early on the rows left out of the sample.
    Their overfitting would otherwise pass for the teacher's instability.
    """
    rows = Rows(distillation.train.features, y, distillation.train.rows.weight)
    sample = rng.integers(len(y), size=len(y))
    left_out = None
    if not distillation.is_lightgbm:
        left_out = rows.take(np.setdiff1d(np.arange(len(y)), sample))
    on_labels = distillation.has_labels or distillation.outcome.classes
    shape = student_shape(distillation, "labels" if on_labels else "teacher")
    everything = np.arange(rows.features.shape[1])
    forest = distillation.boost(rows.take(sample), everything, shape, left_out)
    return distillation.scores(forest, distillation.held.features)

"""What a student is predicted from: the teacher, and its outputs on two separate sets of rows."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stayfit.explanation.subject import Subject
from stayfit.learning.boosting import Booster, Rows
from stayfit.learning.labelled import Labelled
from stayfit.model.adapters.lightgbm import LightGBM
from stayfit.model.outcome import Outcome
from stayfit.model.predictions import Predictions
from stayfit.model.predictors.bag import Bag
from stayfit.model.predictors.trees import Trees
from stayfit.model.scorers import Scorer
from stayfit.surrogate.verification import row_gaps
from stayfit.table.schema import Schema

MAX_ROUNDS = 300  # a longer teacher is imitated with fewer rounds at a higher rate
_SHAPE = (  # the parameters of a LightGBM teacher that its students share
    *("learning_rate", "num_leaves", "max_depth", "min_data_in_leaf", "min_sum_hessian_in_leaf"),
    *("lambda_l1", "lambda_l2", "min_gain_to_split", "path_smooth", "cat_smooth", "cat_l2"),
)


@dataclass(frozen=True, eq=False)
class TeacherRows:
    """Some rows, encoded, with the teacher's predictions."""

    rows: Labelled
    features: np.ndarray
    predicted: Predictions


@dataclass(frozen=True, eq=False)
class Distillation:
    """`schema` holds the columns that a student may read. Without labels, `y` is meaningless."""

    teacher: Scorer
    schema: Schema
    train: TeacherRows
    held: TeacherRows
    has_labels: bool
    seed: int

    @property
    def outcome(self) -> Outcome:
        return self.train.rows.outcome

    @cached_property
    def subject(self) -> Subject:
        """The teacher on the training rows."""
        rows = self.train.rows
        return Subject(
            self.teacher, rows.table, self.teacher.columns(rows.table, rows.roles.reserved)
        )

    @cached_property
    def directions(self) -> np.ndarray:
        return self.train.rows.directions(self.schema)

    def targets(self, share_of_labels: float) -> np.ndarray:
        """A mixture of the labels and the teacher's scores, on the training rows."""
        y, scores = self.train.rows.y, self.train.predicted.scores
        if not (self.has_labels and share_of_labels):
            return scores
        if share_of_labels == 1:
            return y
        labels = np.eye(scores.shape[1])[y] if scores.ndim > 1 else y
        return share_of_labels * labels + (1 - share_of_labels) * scores

    def gaps(self, scores: np.ndarray) -> np.ndarray:
        """Each held-out row's distance from the teacher. Bare labels either agree or do not."""
        predicted = self.held.predicted
        if predicted.labels_only:
            return (self.outcome.decide(scores) != predicted.decided).astype(float)
        return row_gaps(scores, predicted.scores)

    @cached_property
    def shape(self) -> dict[str, Any]:
        """LightGBM's parameters for a student, with "rounds": the teacher's, where it has them."""
        own, learner = self.subject.model, self.subject.stages.learner
        untied = getattr(own.predictor, "main", own.predictor) if own else None
        trees = getattr(untied, "pooled", untied)
        if own and isinstance(trees, Bag) and trees.forest is not None:
            return _bounded(own.provenance.params)
        if own and isinstance(trees, Trees):
            stated, text = own.provenance.params, trees.text
        elif LightGBM.takes(learner):
            text = LightGBM(learner).booster.model_to_string()
            stated = {k: float(v) for k, v in re.findall(r"\n\[(\w+): (-?[\d.e+-]+)\]", text)}
        else:
            return {"rounds": 100}
        return _shape_of(text, stated, self.outcome.outputs)

    @property
    def is_lightgbm(self) -> bool:
        """Whether `boost` gives models of the teacher's own kind."""
        return "num_leaves" in self.shape

    def boost(
        self, rows: Rows, positions: np.ndarray, stop_on: Rows | None = None, **changes: Any
    ) -> Trees:
        """Trees on features at `positions` of the schema, followed by any derived ones."""
        derived = (0, rows.features.shape[1] - len(positions))
        categorical, directions = (
            np.pad(each[positions], derived) for each in (self.schema.categorical, self.directions)
        )
        params = self.shape | changes
        booster = Booster(rows, self.outcome, categorical, directions, self.seed)
        rounds = params.pop("rounds")
        return booster.fit(params, rounds, stop_on)


def _shape_of(text: str, stated: Mapping[str, Any], outputs: int) -> dict[str, Any]:
    leaves = [int(count) for count in re.findall(r"\nnum_leaves=(\d+)", text)]
    rate = min(float(rate) for rate in re.findall(r"\nshrinkage=(\S+)", text)[-1:] or [0.1])
    shape = {"num_leaves": max([2, *leaves]), "learning_rate": rate}
    if "\naverage_output" in text:
        return {"rounds": 100}
    return _bounded(shape | dict(stated) | {"rounds": max(len(leaves) // outputs, 1)})


def _bounded(params: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that students share, at a rate that needs at most ``MAX_ROUNDS``."""
    shape = {"num_leaves": 31, "learning_rate": 0.1}
    shape |= {name: params[name] for name in _SHAPE if name in params}
    shape = {name: int(value) if value == int(value) else value for name, value in shape.items()}
    rounds = params.get("rounds", 100)
    rate = shape["learning_rate"] * max(rounds / MAX_ROUNDS, 1)
    return shape | {"rounds": min(rounds, MAX_ROUNDS), "learning_rate": min(rate, 1.0)}


def prepare(
    teacher: Scorer, schema: Schema, train: Labelled, held: Labelled, *, has_labels: bool, seed: int
) -> Distillation:
    """Encode both sets of rows, and have the teacher predict them."""
    parts = (
        TeacherRows(rows, schema.encode(rows.table), rows.predictions(teacher))
        for rows in (train, held)
    )
    return Distillation(teacher, schema, *parts, has_labels=has_labels, seed=seed)

"""What a student learns from: the teacher, and its outputs on two separate sets of rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stayfit.explanation.explained import Explained, main_predictor
from stayfit.learning.boosting import Booster, Rows, link_of
from stayfit.learning.labelled import Labelled
from stayfit.model.adapters.lightgbm import LightGBM
from stayfit.model.forest import Forest
from stayfit.model.outcome import Outcome
from stayfit.model.predictions import Predictions
from stayfit.model.predictors.bag import Bag
from stayfit.model.predictors.trees import Trees, to_scores
from stayfit.model.scorers import Scorer
from stayfit.surrogate.verification import row_gaps
from stayfit.table.schema import Schema

type Shape = dict[str, float]  # LightGBM's parameters, and "rounds"

DEFAULT_ROUNDS = 100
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
    def explained(self) -> Explained:
        """The teacher on the training rows."""
        rows = self.train.rows
        return Explained(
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
    def _lightgbm_shape(self) -> Shape | None:
        """The teacher's own settings, if it is boosted trees of LightGBM's."""
        own, learner = self.explained.model, self.explained.stages.learner
        if own is None:
            return _foreign_shape(LightGBM(learner)) if LightGBM.takes(learner) else None
        trees, stated = main_predictor(own), own.provenance.params
        if isinstance(trees, Bag) and trees.forest is not None:
            return _bounded(stated)
        return _shape_of(trees.forest, stated) if isinstance(trees, Trees) else None

    @property
    def shape(self) -> Shape:
        """The settings of a student: the teacher's, or else LightGBM's defaults."""
        return self._lightgbm_shape or {"rounds": DEFAULT_ROUNDS}

    @property
    def is_lightgbm(self) -> bool:
        """Whether `boost` gives models of the teacher's own kind."""
        return self._lightgbm_shape is not None

    def boost(
        self, rows: Rows, positions: np.ndarray, changes: Shape, stop_on: Rows | None = None
    ) -> Forest:
        """Trees on features at `positions` of the schema, followed by any derived ones."""
        derived = (0, rows.features.shape[1] - len(positions))
        categorical, directions = (
            np.pad(each[positions], derived) for each in (self.schema.categorical, self.directions)
        )
        params = self.shape | changes
        booster = Booster(rows, self.outcome, categorical, directions, self.seed)
        rounds = int(params.pop("rounds"))
        if stop_on is None:
            return booster.boost(params, rounds).forest
        return booster.fit(params, rounds, stop_on).forest

    def scores(self, forest: Forest, features: np.ndarray) -> np.ndarray:
        """What trees from `boost` predict."""
        raw, link = forest.raw(features), link_of(self.outcome)
        return to_scores(raw if link == "softmax" else raw[:, 0], link)


def _foreign_shape(teacher: LightGBM) -> Shape | None:
    if teacher.parameter("boosting") == "rf":
        return None
    stated = {name: float(value) for name in _SHAPE if (value := teacher.parameter(name))}
    if teacher.forest is None:  # its leaves are linear
        return _bounded(stated | {"rounds": teacher.booster.current_iteration()})
    return _shape_of(teacher.forest, stated)


def _shape_of(forest: Forest, stated: Mapping[str, Any]) -> Shape:
    """The stated settings, with the rounds and any number of leaves that the trees show."""
    most_nodes = int(np.max(forest.ends - forest.roots, initial=3))
    rounds = max(len(forest.roots) // forest.width, 1)
    return _bounded({"num_leaves": (most_nodes + 1) // 2, **stated, "rounds": rounds})


def _bounded(params: Mapping[str, Any]) -> Shape:
    """The parameters that students share, at a rate that needs at most ``MAX_ROUNDS``."""
    shape = {"num_leaves": 31, "learning_rate": 0.1}
    shape |= {name: params[name] for name in _SHAPE if name in params}
    shape = {name: int(value) if value == int(value) else value for name, value in shape.items()}
    rounds = params.get("rounds", DEFAULT_ROUNDS)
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

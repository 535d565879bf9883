"""What the last step of a foreign model is given, and which columns that is made of."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stayfit.explanation.pipelines import dependence, named_after
from stayfit.explanation.subject import Subject
from stayfit.model.adapters.stages import dense
from stayfit.table.table import Table

Encode = Callable[[Table], np.ndarray]

# The unit of the raw output, by link.
SCALES = {"identity": "prediction", "log": "log of the prediction", "logit": "log-odds"}


def prepare(subject: Subject, table: Table) -> Any:
    """What the last step of the model is given for some rows."""
    with subject.scorer.blamed(table.name):
        return subject.stages.prepare(subject.native(table))


def prepared_matrix(subject: Subject, table: Table) -> np.ndarray:
    """The same as an array of floats."""
    prepared = prepare(subject, table)
    with subject.scorer.blamed(table.name):
        return dense(prepared)


def sources(subject: Subject, encode: Encode) -> np.ndarray:
    """Which columns each feature is made of (features × columns). None of them, if unknown."""
    if not subject.stages.steps:
        return np.eye(len(subject.names), dtype=bool)
    probe = subject.probe
    moves = dependence(lambda rows: encode(probe.rows(rows)), probe.matrix, encode(subject.table))
    features = subject.stages.feature_names(subject.names)
    # A feature that is constant on these rows, such as a level that they lack, goes by its name.
    for feature in np.flatnonzero(~moves.any(axis=1)) if len(features) == len(moves) else ():
        if (column := named_after(features[feature], subject.names)) is not None:
            moves[feature, column] = True
    return moves


def raw_scale(subject: Subject) -> tuple[str, float]:
    """The unit in which a foreign model's raw output is explained, and the factor that gives it."""
    assert subject.adapter is not None
    learner = subject.adapter.learner
    if learner.log_odds is not None:
        return "log-odds", learner.log_odds
    return "decision value" if len(learner.classes) == 2 else "raw score", learner.turn

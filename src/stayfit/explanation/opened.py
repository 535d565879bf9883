"""A foreign tree model, opened: its trees, and the features that they are given."""

from dataclasses import dataclass, replace

import numpy as np

from stayfit.explanation.features import Encode, raw_scale, sources
from stayfit.explanation.subject import Subject
from stayfit.model.forest import Forest
from stayfit.table.table import Table


@dataclass(frozen=True, eq=False)
class Opened:
    """Trees whose features each come from one of the subject's columns."""

    forest: Forest
    encode: Encode
    owners: np.ndarray  # per feature, its column
    scale: str
    intercept: np.ndarray | float  # what the raw output has besides the forest's leaves


def open_trees(subject: Subject) -> Opened | None:
    """None if the model has no trees that can be read, or they test a mix of columns."""
    foreign = subject.adapter
    if foreign is None or (forest := foreign.learner.forest) is None:
        return None
    learner = foreign.learner

    def encode(table: Table) -> np.ndarray:
        with subject.scorer.blamed(table.name):
            return foreign.encode(table, subject.names)

    if subject.stages.steps:
        membership = sources(subject, encode)
        if (membership.sum(axis=1)[forest.feature[forest.left >= 0]] != 1).any():
            return None
        owners = membership.argmax(axis=1)
    else:
        owners = np.arange(len(subject.names))[learner.feature_columns]
    scale, factor = (subject.scale, 1.0) if learner.averages else raw_scale(subject)
    scaled = replace(forest, value=factor * forest.value)
    return Opened(scaled, encode, owners, scale, factor * learner.intercept)

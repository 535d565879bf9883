"""Another library's trees, and the features that they are given."""

from dataclasses import dataclass, replace

import numpy as np

from stayfit.explanation.explained import Explained
from stayfit.explanation.features import Encode, raw_scale, sources
from stayfit.model.forest import Forest
from stayfit.table.table import Table


@dataclass(frozen=True, eq=False)
class ForeignTrees:
    """Trees whose features each come from one of the user's columns."""

    forest: Forest
    encode: Encode
    owners: np.ndarray  # per feature, its column
    scale: str
    intercept: np.ndarray | float  # what the raw output has besides the forest's leaves


def read_foreign_trees(explained: Explained) -> ForeignTrees | None:
    """None if the model has no trees that can be read, or they test a mix of columns."""
    foreign = explained.adapter
    if foreign is None or (forest := foreign.learner.forest) is None:
        return None
    learner = foreign.learner

    def encode(table: Table) -> np.ndarray:
        with explained.scorer.blamed(table.name):
            return foreign.encode(table, explained.names)

    if explained.stages.steps:
        membership = sources(explained, encode)
        if (membership.sum(axis=1)[forest.feature[forest.left >= 0]] != 1).any():
            return None
        owners = membership.argmax(axis=1)
    else:
        owners = np.arange(len(explained.names))[learner.feature_columns]
    scale, factor = (explained.scale, 1.0) if learner.averages else raw_scale(explained)
    scaled = replace(forest, value=factor * forest.value)
    return ForeignTrees(scaled, encode, owners, scale, factor * learner.intercept)

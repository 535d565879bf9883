"""What the last step of a foreign model is given, and which columns that is made of."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stayfit.explanation.pipelines import dense, dependence, named_after
from stayfit.explanation.subject import Subject
from stayfit.table.table import Table, open_table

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


def prepared_table(subject: Subject, table: Table, absent: float = 0.0) -> tuple[Table, list[str]]:
    """The same as a table, with its columns. `absent` fills the gaps of a sparse matrix."""
    if not subject.stages.steps:
        return table, subject.names
    prepared = prepare(subject, table)
    if hasattr(prepared, "tocoo"):
        cells, prepared = prepared.tocoo(), np.full(prepared.shape, absent)
        prepared[cells.row, cells.col] = cells.data
    table = open_table(prepared)
    return table, table.names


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


def raw_scale(subject: Subject) -> str:
    return "log-odds" if len(subject.scorer.classes) == 2 else "raw score"

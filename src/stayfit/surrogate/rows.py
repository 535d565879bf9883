"""The rows that `slim` is given: their roles, with or without labels, and those held out."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from stayfit.errors import InputError
from stayfit.explanation.explained import Explained
from stayfit.learning.labelled import Labelled, label
from stayfit.learning.splits import latest_or_random
from stayfit.model.scorers import ForeignScorer, OwnScorer, Scorer
from stayfit.options import Roles, pick
from stayfit.surrogate.verification import MIN_ROWS
from stayfit.table.table import Table

HELD_PARTS = 3  # a third is held out: verifying needs rows as much as fitting does
AMPLE_HELD = 3000  # past these, a fifth is held out, since the student gains more from a row
MAX_HELD = 50_000  # beyond this the bound is all but the gap itself
_PLACEHOLDER = "the teacher's prediction"


def read_rows(teacher: Scorer, table: Table, options: Mapping[str, Any]) -> tuple[Labelled, bool]:
    """The rows with their roles, and whether they have labels."""
    inherited = teacher.inherited
    given = {k: v for k, v in options.items() if v is not None}
    roles = ("target", "time", "group", "domain")
    absent = {role: "" for role in roles if inherited.get(role) and not table.find(inherited[role])}
    options = absent | given
    if pick(Roles, inherited, options).target:
        return label(table, options, [teacher]), True
    # The problem is worked out from a placeholder for the target.
    cells, problem = _placeholder_target(teacher, table, options)
    extended = table.with_columns([pl.Series(_PLACEHOLDER, cells)])
    placeholder = {"target": _PLACEHOLDER}
    rows = label(extended, problem | options | placeholder, [teacher], training=False)
    settled = replace(rows.roles, target=inherited.get("target"))
    outcome = teacher.model.outcome if isinstance(teacher, OwnScorer) else rows.outcome
    return replace(rows, table=table, roles=settled, outcome=outcome), False


def _placeholder_target(
    teacher: Scorer, table: Table, options: Mapping[str, Any]
) -> tuple[np.ndarray | list[object], dict[str, object]]:
    """A column that has each of the teacher's classes, or its values, and the problem."""
    classes, problem = teacher.classes, {}
    foreign = teacher.adapter if isinstance(teacher, ForeignScorer) else None
    names = teacher.columns(table, table.resolve(pick(Roles, options)).reserved)
    outputs = Explained(teacher, table, names).outputs(table)
    if foreign and not classes and not foreign.is_regressor:
        probable = outputs.min() >= 0 and outputs.max() <= 1
        classes = list(range(max(outputs.shape[1], 2))) if probable else []
    if not classes and outputs.shape[1] > 1:
        raise InputError("The teacher predicts several numbers. Slim one model for each.")
    if not classes:
        return outputs[:, 0], {"task": "regression"}
    if foreign and len(classes) == 2:
        problem = {"positive": classes[1] if outputs.mean() <= 0.5 else classes[0]}  # the rarer
    cells = [classes[row % len(classes)] for row in range(len(table))]
    return cells, problem | {"task": "binary" if len(classes) == 2 else "multiclass"}


def hold_out(rows: Labelled, seed: int) -> tuple[Labelled, Labelled]:
    """Training rows and held-out ones: the latest if there is a time, and whole groups."""
    if len(rows) < HELD_PARTS * MIN_ROWS:
        raise InputError(
            f"{rows.table.subject} has {len(rows):,} usable rows, too few to train a student and "
            f"verify it. Give at least {HELD_PARTS * MIN_ROWS}, and thousands for classes."
        )
    count = min(len(rows) // HELD_PARTS, max(len(rows) // 5, AMPLE_HELD), MAX_HELD)
    split = latest_or_random(rows, count, seed)
    if min(len(split.train), len(split.held)) < MIN_ROWS:
        raise InputError(
            f'"{rows.roles.group or rows.roles.time}" has too few values to set {MIN_ROWS} rows '
            "aside for verification. Give more rows, or a finer column."
        )
    return rows.take(split.train), rows.take(split.held)

"""What the user's options leave open, and the models settle: roles, task, loss and constraints."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from stayfit.errors import InputError
from stayfit.model.outcome import Outcome
from stayfit.model.scorers import ForeignScorer, GivenScorer, OwnScorer, Scorer
from stayfit.options import Problem, Roles, cutoffs_of
from stayfit.table.cells import BOOLEAN_PAIRS, fold, spell
from stayfit.table.table import Table

_OF_A_TASK = "metric", "positive", "threshold", "bands", "top", "quantile"


def inherited_options(
    table: Table, options: Mapping[str, Any], models: Sequence[Scorer]
) -> dict[str, Any]:
    """What a stayfit model hands on, less the columns that this table has no use for."""
    inherited = next((model.inherited for model in models if isinstance(model, OwnScorer)), {})
    inherited["ignore"] = [name for name in inherited.get("ignore", ()) if table.find(name)]
    inherited["categorical"] = [*filter(table.find, inherited.get("categorical", ()))]
    monotone = inherited.get("monotone") or {}
    inherited["monotone"] = {name: sign for name, sign in monotone.items() if table.find(name)}
    if options.get("task") not in (None, inherited.get("task")):
        inherited = {k: v for k, v in inherited.items() if k not in _OF_A_TASK}
    if options.get("metric") not in (None, "quantile"):
        inherited.pop("quantile", None)
    elif options.get("quantile") is not None:
        inherited.pop("metric", None)
    positive, before = options.get("positive"), inherited.get("positive")
    if None not in (positive, before) and fold(positive) != fold(before):
        # The same model, told from the other class's side.
        inherited["threshold"] = 1 - inherited.get("threshold", Problem.threshold)
        inherited["bands"] = [1 - cut for cut in inherited.get("bands", ())]
        inherited["monotone"] = {name: -sign for name, sign in inherited["monotone"].items()}
    return inherited


def without_absent_roles(inherited: Mapping[str, Any], table: Table) -> dict[str, Any]:
    """A table of test rows need not have the columns that only split or audit a history."""
    kept = dict(inherited)
    kept["audit"] = [*filter(table.find, inherited.get("audit", ()))]
    for role in ("time", "domain"):
        if not (kept.get(role) and table.find(kept[role])):
            kept.pop(role, None)
    return kept


def require_inherited_roles(
    table: Table, inherited: Mapping[str, Any], options: Mapping[str, Any]
) -> None:
    """Raise if the table lacks a column whose role is inherited."""
    if options.get("audit") is None:
        table.require(inherited.get("audit", ()), "by which the model was audited (see audit)")
    for role in ("time", "weight", "group", "domain", "exposure"):
        if options.get(role) is None and (name := inherited.get(role)):
            table.require([name], f'which was the model\'s {role} ({role}="" turns that off)')


def is_carried(threshold: float | None, model: Scorer) -> bool:
    """Whether a stayfit model was given this threshold, and carried it over to its own scale."""
    given = model.provenance.given_threshold
    return given is not None and given == threshold


def are_carried(bands: Any, model: Scorer) -> bool:
    """Whether a stayfit model was given these bands, and carried them over to its own scale."""
    given = model.provenance.given_bands
    return bool(given) and bands is not None and given == cutoffs_of(bands)


def implied_problem(problem: Problem, roles: Roles, models: Sequence[Scorer]) -> Problem:
    """The problem, with an open task and loss taken from other options or from a foreign model."""
    if problem.quantile is not None and problem.metric is None:
        problem = replace(problem, metric="quantile")
    foreign_numbers = any(
        model.adapter.is_regressor for model in models if isinstance(model, ForeignScorer)
    )
    if not problem.task and (foreign_numbers or roles.exposure):
        problem = replace(problem, task="regression")
    stated = models[0].stated_loss if models and problem.task == "regression" else None
    if stated and problem.metric in (None, stated.name):
        problem = replace(problem, metric=stated.name, quantile=problem.quantile or stated.quantile)
    if roles.exposure and problem.metric is None and problem.task == "regression":
        problem = replace(problem, metric="poisson")
    return problem


def predicts_fractions(table: Table, target: str | None, models: Sequence[Scorer]) -> bool:
    """Whether bare predictions are fractions, for a target of more than two numbers.

    A target of a few whole numbers, such as counts, would otherwise be taken for classes.
    """
    given = [model.values(table) for model in models if isinstance(model, GivenScorer)]
    named = table.find(str(target))
    if not (given and named) or any(isinstance(m, OwnScorer) or m.classes for m in models):
        return False
    cells = table.column(named).head(10_000)
    if not cells.dtype.is_numeric() or cells.drop_nulls().drop_nans().n_unique() <= 2:
        return False
    floats = [values[:1_000] for values in given if values.ndim == 1 and values.dtype.kind == "f"]
    return any((np.modf(values)[0] > 0).any() for values in floats)


def implied_classes(target: pl.Series, models: Sequence[Scorer]) -> list[Any]:
    """Classes that test rows may lack: those in predicted labels, or the partner of a lone one."""
    given = [model.given for model in models if isinstance(model, GivenScorer)]
    given = [cells for cells in given if isinstance(cells, np.ndarray) and cells.ndim == 1]
    labels = {spell(cell) for cells in given if cells.dtype.kind in "OU" for cell in set(cells)}
    if len(labels - {None}) > 1:
        return sorted(filter(None, labels))
    cells = target.drop_nulls()
    if cells.is_empty() or (cells != cells[0]).any():
        return []
    pairs = [(False, True) if cells.dtype == pl.Boolean else (0, 1), *BOOLEAN_PAIRS]
    matching = (pair for pair in pairs if fold(cells[0]) in map(fold, pair))
    return list(next(matching, [] if cells.dtype.is_float() else [str(cells[0]), "~ any other"]))


def implied_monotone(
    table: Table, roles: Roles, problem: Problem, outcome: Outcome, models: Sequence[Scorer]
) -> dict[str, int]:
    """Directions of the value, or of the positive class's probability, by column."""
    given = problem.monotone or {}
    if not given and models and outcome.task != "multiclass":
        flipped = outcome.task == "binary" and not outcome.positive
        foreign = models[0].monotone(table, roles.reserved, outcome)
        given = {name: -sign if flipped else sign for name, sign in foreign.items()}
    if any(given.values()) and outcome.task == "multiclass":
        raise InputError("monotone needs a binary or numeric target: classes have no order.")
    return dict(zip(table.require(given, "given in monotone"), given.values(), strict=True))

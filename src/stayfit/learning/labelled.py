"""The labelled rows of a table, with their roles worked out."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from stayfit.errors import InputError
from stayfit.learning.boosting import Rows
from stayfit.learning.classes import new_labels, refuse_typos
from stayfit.learning.metrics import constant_scores, variance_power
from stayfit.model.outcome import Outcome, fit_outcome
from stayfit.model.predictions import Predictions
from stayfit.model.scorers import ForeignScorer, GivenScorer, OwnScorer, Scorer
from stayfit.options import Problem, Roles, cutoffs_of, pick
from stayfit.report.result import jsonable
from stayfit.table.cells import BOOLEAN_PAIRS, fold, holds_values, partition, spell
from stayfit.table.hashing import row_hashes
from stayfit.table.schema import Schema
from stayfit.table.table import Table
from stayfit.table.times import read_moment, times_of

MAX_DOMAINS = 10_000
HASHED_ROWS = 2_000  # rows whose every cell goes into the data hash; all targets do
_OF_A_TASK = "metric", "positive", "threshold", "bands", "top", "quantile"
_OF_TWO_CLASSES = "task", "positive", "threshold", "bands", "top"


@dataclass(frozen=True, eq=False)
class Labelled:
    """Rows that have a target. ``y`` holds class positions, or values."""

    table: Table
    roles: Roles
    outcome: Outcome
    y: np.ndarray
    weight: np.ndarray | None
    monotone: Mapping[str, int]
    unlabelled: int = 0  # rows that were left out for want of a target

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray | slice) -> Labelled:
        weight = None if self.weight is None else self.weight[rows]
        return replace(self, table=self.table.take(rows), y=self.y[rows], weight=weight)

    @cached_property
    def times(self) -> np.ndarray | None:
        return None if self.roles.time is None else times_of(self.table, self.roles.time)

    @cached_property
    def domains(self) -> tuple[list[str], np.ndarray]:
        """The domains' names, and each row's position among them."""
        if self.roles.domain is None:
            return ["all"], np.zeros(len(self), np.int8)
        names, codes = partition(self.table.column(self.roles.domain))
        if len(names) > MAX_DOMAINS:
            raise InputError(
                f'The domain "{self.roles.domain}" has {len(names):,} values; the limit is '
                f"{MAX_DOMAINS:,}. Use a coarser column."
            )
        return names, codes

    def like(self, table: Table) -> Labelled:
        """Another table's labelled rows, under these roles. It need not have the time."""
        timed = self.roles.time is not None and table.find(self.roles.time)
        ignore = tuple(filter(table.find, self.roles.ignore))
        roles = replace(self.roles, time=self.roles.time if timed else None, ignore=ignore)
        roles = replace(roles, categorical=tuple(filter(table.find, roles.categorical)))
        table = table.declare(zones=self.table.zones)
        return relabel(table, table.resolve(roles), self.outcome, self.monotone)

    @cached_property
    def exposure(self) -> np.ndarray:
        return self.outcome.exposures(self.table)

    def as_rates(self) -> Labelled:
        """The targets per unit of exposure, with the weights at which the loss stays the same."""
        if self.outcome.exposure is None:
            return self
        exposed = self.exposure > 0
        weight = exposed * self.exposure ** (2 - variance_power(self.outcome))
        weight = weight if self.weight is None else weight * self.weight
        rates = self.y / np.where(exposed, self.exposure, 1)
        outcome = replace(self.outcome, exposure=None)
        return replace(self, outcome=outcome, y=rates, weight=weight / (weight.mean() or 1))

    def constant(self, rows: Labelled) -> np.ndarray:
        """For ``rows``, the scores of the best model of these rows that ignores the features."""
        own = self.as_rates()
        flat = constant_scores(own.y, own.outcome, own.weight).repeat(len(rows), axis=0)
        return flat if self.outcome.exposure is None else flat * rows.exposure

    def encode(self, schema: Schema) -> Rows:
        """The rows as arrays, from which a predictor learns."""
        own = self.as_rates()
        return Rows(schema.encode(self.table), own.y, own.weight)

    def predictions(self, scorer: Scorer) -> Predictions:
        """A model's predictions for these rows."""
        return scorer.predict(self.table, self.outcome, self.roles.reserved)

    def moment(self, value: Any, option: str) -> float:
        """An option that names a moment, on the scale of ``times``."""
        if self.roles.time is None:
            raise InputError(f"{option} needs a time column. Name one with time.")
        return read_moment(value, self.table, self.roles.time, option)

    def directions(self, schema: Schema) -> np.ndarray:
        """For each feature, whether the *score* must rise (1) or fall (-1) with it, or neither."""
        sign = -1 if self.outcome.task == "binary" and not self.outcome.positive else 1
        signs = np.array([sign * self.monotone.get(name, 0) for name in schema.names], int)
        for column in schema.columns:
            if self.monotone.get(column.name) and column.kind in ("text", "date"):
                raise InputError(f'monotone needs numbers, but "{column.name}" is {column.kind}.')
        return signs[schema.owners]

    @cached_property
    def data_hash(self) -> str:
        """A hash of the targets and weights, and of an even sample of the rows."""
        digest = hashlib.sha256(self.y.tobytes())
        digest.update(b"" if self.weight is None else self.weight.tobytes())
        sample = self.table.take(slice(None, None, max(len(self) // HASHED_ROWS, 1)))
        flat = [name for name in sample.names if holds_values(sample.column(name))]
        digest.update(row_hashes(sample, flat, exact=True).tobytes())
        return digest.hexdigest()

    @property
    def options(self) -> dict[str, Any]:
        """The roles and the problem, as the keywords that a later run inherits."""
        outcome = self.outcome
        problem: dict[str, Any] = {"task": outcome.task, "metric": outcome.metric}
        problem |= {"monotone": self.monotone, "quantile": outcome.quantile}
        problem |= {"bands": outcome.bands, "top": outcome.top}
        if outcome.task == "binary":
            positive = outcome.classes[outcome.positive]
            problem |= {"positive": positive, "threshold": outcome.threshold}
        return jsonable(asdict(self.roles) | problem)


def label(
    table: Table,
    options: Mapping[str, Any],
    models: Sequence[Scorer] = (),
    *,
    training: bool = True,
) -> Labelled:
    """Find a table's labelled rows, given the keywords of the roles and problem groups.

    What ``options`` leaves open is inherited from the first of ``models``.
    """
    if not options.get("task") and _predicts_fractions(table, options.get("target"), models):
        options = dict(options, task="regression")
    inherited = _inheritance(table, options, models)
    if models and is_carried(options.get("threshold"), models[0]):
        options = {**options, "threshold": None}
    if models and are_carried(options.get("bands"), models[0]):
        options = {**options, "bands": None}
    if not training:  # a table of test rows need not carry the columns that only split a history
        optional = ("time", "domain")
        inherited = {
            k: v for k, v in inherited.items() if k not in optional or (v and table.find(v))
        }
        inherited["audit"] = [*filter(table.find, inherited.get("audit", ()))]
    if options.get("audit") is None:
        table.require(inherited.get("audit", ()), "by which the model was audited (see audit)")
    for role in ("time", "weight", "group", "domain", "exposure"):
        if options.get(role) is None and (name := inherited.get(role)):
            table.require([name], f'which was the model\'s {role} ({role}="" turns that off)')
    roles = pick(Roles, inherited, options)
    if roles.target is None:
        raise InputError("No target was given. Name the column to predict with target.")
    predicted = tuple(name for model in models for name in model.reserved)
    roles = table.resolve(replace(roles, ignore=roles.ignore + predicted))
    for model in reversed(models):
        if isinstance(model, OwnScorer):
            table = table.declare(zones=model.model.schema.zones)
    target = str(roles.target)
    known = max((model.classes for model in models), key=len, default=[])
    new = new_labels(table, target, known) if training else []
    if new or len(known) > 2:
        inherited = {k: v for k, v in inherited.items() if k not in _OF_TWO_CLASSES}
    if not (known or training):
        known = _implied_classes(table.column(target), models)
    problem = _implied_problem(pick(Problem, inherited, options), roles, models)
    outcome = fit_outcome(table, target, problem, [*known, *new])
    powers = (model.tweedie_power for model in models if model.tweedie_power)
    outcome = replace(outcome, exposure=roles.exposure, power=next(powers, Outcome.power))
    if outcome.classes and roles.exposure:
        raise InputError(f'exposure needs a count or an amount, but "{target}" holds classes.')
    if models and options.get("threshold") is None:
        outcome = replace(outcome, threshold=models[0].threshold(outcome) or outcome.threshold)
    labelled = relabel(table, roles, outcome, _monotone(table, roles, problem, outcome, models))
    if training and labelled.y.min() == labelled.y.max():
        raise InputError(
            f'The target "{target}" in {table.name} has only the value '
            f'"{labelled.table.column(target)[0]}". A model needs at least two.'
        )
    if training and outcome.classes:
        refuse_typos(labelled.table, target, outcome, labelled.y, new)
    return labelled


def _implied_problem(problem: Problem, roles: Roles, models: Sequence[Scorer]) -> Problem:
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


def _predicts_fractions(table: Table, target: str | None, models: Sequence[Scorer]) -> bool:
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


def relabel(
    table: Table, roles: Roles, outcome: Outcome, monotone: Mapping[str, int] | None = None
) -> Labelled:
    """The labelled rows of a table whose roles and outcome are already settled."""
    table = table.declare(roles.categorical)
    y = outcome.encode(table, str(roles.target))
    blank = np.isnan(y)
    if blank.all():
        raise InputError(f'The target "{roles.target}" in {table.name} has no values.')
    if blank.any():
        table, y = table.take(np.flatnonzero(~blank)), y[~blank]
    weight = None if roles.weight is None else weights_of(table, roles.weight)
    y = y.astype(np.int32) if outcome.classes else y
    for row in np.flatnonzero((outcome.exposures(table) == 0) & (y != 0))[:1].tolist():
        raise InputError(
            f'The exposure "{outcome.exposure}" in {table.name} is 0 {table.place(row)}, where the '
            "target is not. Correct the row, or remove it."
        )
    return Labelled(table, roles, outcome, y, weight, monotone or {}, int(blank.sum()))


def is_carried(threshold: float | None, model: Scorer) -> bool:
    """Whether a stayfit model was given this threshold, and carried it over to its own scale."""
    given = model.provenance.given_threshold
    return given is not None and given == threshold


def are_carried(bands: Any, model: Scorer) -> bool:
    """The same for bands."""
    given = model.provenance.given_bands
    return bool(given) and bands is not None and given == cutoffs_of(bands)


def labelled_until(rows: Labelled, until: Any) -> Labelled:
    """The rows whose labels are complete."""
    if until is None:
        return rows
    complete = np.flatnonzero(rows.moment(until, "labels_until") >= np.asarray(rows.times))
    if not len(complete):
        raise InputError(f'No row of {rows.table.name} is as old as labels_until, "{until}".')
    return rows.take(complete)


def _implied_classes(target: pl.Series, models: Sequence[Scorer]) -> list[Any]:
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


def _inheritance(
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


def _monotone(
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


def weights_of(table: Table, name: str) -> np.ndarray:
    weight = table.values(name, "number")
    if not (weight >= 0).all():
        row = int((weight >= 0).argmin())
        held = "no value" if np.isnan(weight[row]) else f"the negative value {weight[row]:g}"
        raise InputError(
            f'The weight "{name}" in {table.name} has {held} in row {table.position(row) + 1:,}. '
            "Every weight must be a number of at least 0."
        )
    if not weight.any():
        raise InputError(f'Every weight in "{name}" is 0. At least some rows must count.')
    return weight / weight.mean()

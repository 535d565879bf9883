"""The labelled rows of a table, with their roles worked out."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from stayfit.errors import InputError
from stayfit.learning.boosting import Rows
from stayfit.learning.classes import new_labels, refuse_typos
from stayfit.learning.inheritance import (
    are_carried,
    implied_classes,
    implied_monotone,
    implied_problem,
    inherited_options,
    is_carried,
    predicts_fractions,
    require_inherited_roles,
    without_absent_roles,
)
from stayfit.learning.metrics import constant_scores, variance_power
from stayfit.model.outcome import Outcome, fit_outcome
from stayfit.model.predictions import Predictions
from stayfit.model.scorers import OwnScorer, Scorer
from stayfit.options import Problem, Roles, pick
from stayfit.report.result import jsonable
from stayfit.table.cells import holds_values, partition
from stayfit.table.hashing import row_hashes
from stayfit.table.schema import Schema
from stayfit.table.table import Table
from stayfit.table.times import read_moment, times_of

MAX_DOMAINS = 10_000
HASHED_ROWS = 2_000  # rows whose every cell goes into the data hash; all targets do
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
    if not options.get("task") and predicts_fractions(table, options.get("target"), models):
        options = dict(options, task="regression")
    inherited = inherited_options(table, options, models)
    if not training:
        inherited = without_absent_roles(inherited, table)
    require_inherited_roles(table, inherited, options)
    if models and is_carried(options.get("threshold"), models[0]):
        options = {**options, "threshold": None}
    if models and are_carried(options.get("bands"), models[0]):
        options = {**options, "bands": None}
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
        known = implied_classes(table.column(target), models)
    problem = implied_problem(pick(Problem, inherited, options), roles, models)
    outcome = fit_outcome(table, target, problem, [*known, *new])
    powers = (model.tweedie_power for model in models if model.tweedie_power)
    outcome = replace(outcome, exposure=roles.exposure, power=next(powers, Outcome.power))
    if outcome.classes and roles.exposure:
        raise InputError(f'exposure needs a count or an amount, but "{target}" holds classes.')
    if models and options.get("threshold") is None:
        outcome = replace(outcome, threshold=models[0].threshold(outcome) or outcome.threshold)
    labelled = relabel(
        table, roles, outcome, implied_monotone(table, roles, problem, outcome, models)
    )
    if training and labelled.y.min() == labelled.y.max():
        raise InputError(
            f'The target "{target}" in {table.name} has only the value '
            f'"{labelled.table.column(target)[0]}". A model needs at least two.'
        )
    if training and outcome.classes:
        refuse_typos(labelled.table, target, outcome, labelled.y, new)
    return labelled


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
    if (impossible := (outcome.exposures(table) == 0) & (y != 0)).any():
        row = int(impossible.argmax())
        raise InputError(
            f'The exposure "{outcome.exposure}" in {table.name} is 0 {table.place(row)}, where the '
            "target is not. Correct the row, or remove it."
        )
    return Labelled(table, roles, outcome, y, weight, monotone or {}, int(blank.sum()))


def labelled_until(rows: Labelled, until: Any) -> Labelled:
    """The rows whose labels are complete."""
    if until is None:
        return rows
    complete = np.flatnonzero(rows.moment(until, "labels_until") >= np.asarray(rows.times))
    if not len(complete):
        raise InputError(f'No row of {rows.table.name} is as old as labels_until, "{until}".')
    return rows.take(complete)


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

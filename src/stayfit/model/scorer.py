"""Anything that users pass as a model, or its bare predictions, as one thing that scores rows."""

import os
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stayfit.errors import InputError
from stayfit.model.adapters import wrap
from stayfit.model.adapters.base import Foreign
from stayfit.model.adapters.files import open_file
from stayfit.model.adapters.stated import StatedLoss
from stayfit.model.model import Model, is_uri, load
from stayfit.model.outcome import Outcome
from stayfit.model.predictions import Interpreter, Predictions
from stayfit.model.predictors.trees import to_raw, to_scores
from stayfit.options import Problem
from stayfit.table.cells import Kind
from stayfit.table.table import Table, series_of


@dataclass(frozen=True)
class InColumn:
    """Predictions that are a column of the table."""

    name: str


@dataclass(frozen=True, eq=False)
class Scorer:
    """A model in a role, such as "baseline". Exactly one of the next three fields is set."""

    role: str
    own: Model | None = None
    foreign: Foreign | None = None
    given: Any = None  # one prediction per row of the user's table, or an InColumn
    for_positive: bool = False  # whether a lone probability is the positive class's, or the last's
    recalibration: tuple[float, float] | None = None  # a slope and an offset for binary log-odds
    headers: tuple[str, ...] = ()  # the names of the columns of given probabilities
    fills: Mapping[str, Any] = field(default_factory=dict)  # for columns that are gone for good

    @property
    def classes(self) -> list[Any]:
        """The classes that the model names, if it does."""
        if self.own:
            return list(self.own.outcome.classes)
        return self.foreign.classes if self.foreign else []

    @property
    def kinds(self) -> dict[str, Kind]:
        """The column types with which to read a file for this model."""
        return self.own.schema.kinds if self.own else {}

    @property
    def inherited(self) -> dict[str, Any]:
        """The roles and problem that a stayfit model hands on."""
        return dict(self.own.provenance.options) if self.own else {}

    @property
    def reserved(self) -> tuple[str, ...]:
        """The column of predictions, which must not become a feature."""
        return (self.given.name,) if isinstance(self.given, InColumn) else ()

    @property
    def stated_loss(self) -> StatedLoss | None:
        """The loss on which a foreign model of numbers was trained, if it states one."""
        return self.foreign.loss if self.foreign else None

    def threshold(self, outcome: Outcome) -> float | None:
        """The cut-off on the positive class's probability that a foreign model states, if any.

        It is on the model's own scale, before any recalibration.
        """
        cutoff = self.foreign.cutoff if self.foreign else None
        if cutoff is None or outcome.task != "binary":
            return None
        positive = self._class_order(outcome)[outcome.positive]
        return float(cutoff.probability if cutoff.position == positive else 1 - cutoff.probability)

    def columns(self, table: Table, reserved: Sequence[str] = ()) -> list[str]:
        """The table's columns that the model reads. Unknown, so none, for bare predictions."""
        if self.own:
            read = [name for name in self.own.feature_names_in_ if name not in self.fills]
            return table.require(read, f"which the {self.role} reads")
        return self.foreign.columns(table, reserved) if self.foreign else []

    def monotone(
        self, table: Table, reserved: Sequence[str], outcome: Outcome | None = None
    ) -> dict[str, int]:
        """A foreign model's constraints, on the outcome's last class or on the value."""
        if self.foreign is None:
            return {}
        columns = self.columns(table, reserved)
        with self.blamed(table.name):
            signs = self.foreign.monotone(table, columns)
        binary = signs and outcome is not None and outcome.task == "binary"
        turn = -1 if binary and self._class_order(outcome)[0] else 1
        return {name: turn * sign for name, sign in signs.items()}

    def check_length(self, table: Table) -> None:
        """Raise unless bare predictions number the rows of the user's whole table."""
        table.require(self.reserved, f"given as the {self.role}'s predictions")
        if self.given is not None and not self.reserved and len(self.given) != len(table):
            raise InputError(
                f"The {self.role} has {len(self.given):,} predictions, but {table.name} has "
                f"{len(table):,} rows. Give one for each row, in the same order."
            )

    def predict(self, table: Table, outcome: Outcome, reserved: Sequence[str] = ()) -> Predictions:
        """Score rows in terms of ``outcome``. ``reserved`` columns are no features."""
        if self.recalibration is None:
            return self._predict(table, outcome, reserved)
        slope, offset = self.recalibration
        found = self._predict(table, outcome, reserved)
        scores = to_scores(slope * to_raw(found.scores, "logit") + offset, "logit")
        if found.own_decisions:
            return replace(found, scores=scores)
        return Predictions(scores, outcome.decide(scores))

    def divide(self, first: Table, second: Table | None) -> tuple[Scorer | None, Scorer | None]:
        """This scorer for each of two tables. Predictions may cover either, or both in turn."""
        if self.foreign:
            ordered = replace(self, foreign=replace(self.foreign, order=first.names))
            return ordered, ordered
        if second is None or self.own:
            self.check_length(first)
            return self, self
        if self.reserved:
            self.check_length(second)
            return self if first.find(self.reserved[0]) else None, self
        if len(self.given) == len(first) + len(second):
            parts = np.split(self.given, [len(first)])
            return replace(self, given=parts[0]), replace(self, given=parts[1])
        if len(self.given) == len(second) != len(first):
            return None, self
        self.check_length(first)
        return self, None

    def _predict(self, table: Table, outcome: Outcome, reserved: Sequence[str]) -> Predictions:
        if self.own:
            filled = [pl.Series(name, [cell] * len(table)) for name, cell in self.fills.items()]
            scores = self.own.scores(table.with_columns(filled) if filled else table)
            return self._interpreter.align(scores, self.own.outcome, outcome)
        if self.foreign is None:
            return self._interpreter.read(self._given(table), outcome, table)
        columns = self.foreign.columns(table, reserved)
        with self.blamed(table.name):
            output = self.foreign.output(table, columns)
            decisions = self.foreign.decisions(table, columns, output)
        found = self._interpreter.read(output, outcome, table)
        own_rule = decisions is not None
        if not own_rule and output.shape[1:] == (2,) and outcome.threshold == Problem.threshold:
            decisions = output.argmax(axis=1)  # At exactly 0.5, the libraries give the first class.
        if decisions is None:
            return found
        decided = np.argsort(self._class_order(outcome))[decisions]
        return replace(found, decided=decided, own_decisions=own_rule)

    def _class_order(self, outcome: Outcome) -> list[int]:
        """For each class of the outcome, its position among a foreign model's."""
        return self._interpreter.class_order(outcome, self.classes or range(len(outcome.classes)))

    @property
    def _interpreter(self) -> Interpreter:
        source = "own" if self.own else "foreign" if self.foreign else "given"
        return Interpreter(self.role, source, self.classes, self.for_positive, self.headers)

    def _given(self, table: Table) -> np.ndarray:
        if isinstance(self.given, InColumn):
            return table.column(self.given.name).to_numpy()
        return self.given if table.positions is None else self.given[table.positions]

    @contextmanager
    def blamed(self, table: str = "the table") -> Generator[None]:
        """Report a foreign model's failure on a table as bad input."""
        try:
            yield
        except Exception as error:  # another library's model can raise anything
            cause = str(error).strip().partition("\n")[0][:300]
            raise InputError(f"The {self.role} cannot score {table}: {cause}") from error


def as_scorer(model: Any, role: str = "model", *, for_positive: bool = False) -> Scorer:
    """Take a Model, a foreign model, the path or MLflow URI of either, or predictions."""
    if isinstance(model, Scorer):
        return model
    if is_uri(model):
        from stayfit.mlflow import downloaded

        with downloaded(model) as path:
            return as_scorer(path, role, for_positive=for_positive)
    if isinstance(model, str | os.PathLike):
        foreign = open_file(Path(model))
        model = load(Path(model)) if foreign is None else foreign
    if isinstance(fitted := getattr(model, "model_", None), Model):
        model = fitted
    if isinstance(model, Model):
        return Scorer(role, own=model)
    if isinstance(model, type):
        raise InputError(f"The {role} is the class {model.__name__}. Pass a fitted model.")
    if isinstance(model, Foreign) or hasattr(model, "predict") or hasattr(model, "get_inputs"):
        adapter = model if isinstance(model, Foreign) else wrap(model)
        if not adapter.is_fitted:
            raise InputError(f"The {role} is not fitted. Call its fit first.")
        return Scorer(role, foreign=adapter, for_positive=for_positive)
    given = model if isinstance(model, InColumn) else _as_array(model, role)
    headers = tuple(
        str(name).removeprefix("probability_") for name in getattr(model, "columns", ())
    )
    return Scorer(role, given=given, for_positive=for_positive, headers=headers)


def with_implied_task(
    options: Mapping[str, Any], table: Table, models: Sequence[Scorer]
) -> Mapping[str, Any]:
    """The options, with the task of regression if bare predictions of numbers are fractions.

    A target of a few whole numbers, such as counts, would otherwise be taken for classes.
    """
    target = table.find(str(options.get("target")))
    if options.get("task") or not target or any(model.own or model.classes for model in models):
        return options
    cells = table.column(target).head(10_000)
    if not cells.dtype.is_numeric():
        return options
    values = cells.cast(pl.Float64).fill_nan(None).drop_nulls().unique()
    for model in models:
        given = table.column(model.given.name).to_numpy() if model.reserved else model.given
        floats = given is not None and given.ndim == 1 and given.dtype.kind == "f"
        if floats and len(values) > 2 and (np.modf(given[:1_000])[0] > 0).any():
            return {**options, "task": "regression"}
    return options


def _as_array(predictions: Any, role: str) -> np.ndarray:
    """A label, value or probability for each row, or a row of probabilities."""
    with suppress(ValueError, TypeError):
        given = np.asarray(predictions)
        if given.ndim == 2 and given.shape[1] != 1:
            return given.astype(float) if given.dtype.kind != "f" else given
        if given.ndim in (1, 2):
            given = given.ravel()
            return series_of(role, given).to_numpy() if given.dtype == object else given
    raise InputError(
        f"Cannot use a {type(predictions).__name__} as the {role}. Pass a fitted model, the path "
        "of a model file, or one prediction for each row."
    )

"""Anything that users pass as a model, or its bare predictions, as one thing that scores rows."""

import os
import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stayfit.errors import InputError, quoted
from stayfit.model.foreign import Foreign, wrap
from stayfit.model.model import Model, load
from stayfit.model.outcome import Outcome
from stayfit.model.predictors.trees import to_raw, to_scores
from stayfit.table.cells import Kind, Matcher
from stayfit.table.table import Table, series_of

ROUNDING = 0.02  # how far a row of probabilities, rounded for a file, may be from a sum of 1


@dataclass(frozen=True)
class InColumn:
    """Predictions that are a column of the table."""

    name: str


@dataclass(frozen=True, eq=False)
class Predictions:
    """A model's scores on some rows, with the class or value that it gives for each."""

    scores: np.ndarray
    decided: np.ndarray
    labels_only: bool = False  # whether the scores are mere labels, as zeros and ones

    def take(self, rows: np.ndarray | slice) -> "Predictions":
        return replace(self, scores=self.scores[rows], decided=self.decided[rows])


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
        return dict(self.own.info.get("options", {})) if self.own else {}

    @property
    def reserved(self) -> tuple[str, ...]:
        """The column of predictions, which must not become a feature."""
        return (self.given.name,) if isinstance(self.given, InColumn) else ()

    def columns(self, table: Table, reserved: Sequence[str] = ()) -> list[str]:
        """The table's columns that the model reads. Unknown, so none, for bare predictions."""
        if self.own:
            read = [name for name in self.own.feature_names_in_ if name not in self.fills]
            return table.require(read, f"which the {self.role} reads")
        return self.foreign.columns(table, reserved) if self.foreign else []

    def monotone(
        self, table: Table, reserved: Sequence[str], outcome: Outcome | None = None
    ) -> dict[str, int]:
        """A foreign LightGBM or XGBoost model's constraints, on the last class or the value."""
        directions = self.foreign.directions if self.foreign else None
        if isinstance(directions, str):
            directions = [int(number) for number in re.findall(r"-?\d", directions)]
        if directions is not None and not isinstance(directions, dict):
            directions = dict(zip(self.columns(table, reserved), directions, strict=False))
        binary = directions and outcome is not None and outcome.task == "binary"
        turn = -1 if binary and self._class_order(outcome, self.classes or [0, 1])[0] else 1
        return {name: turn * int(sign) for name, sign in (directions or {}).items() if sign}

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
        raw = to_raw(self._predict(table, outcome, reserved).scores, "logit")
        scores = to_scores(slope * raw + offset, "logit")
        return Predictions(scores, outcome.decide(scores))

    def divide(self, first: Table, second: Table | None) -> tuple["Scorer | None", "Scorer | None"]:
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
            if bool(self.classes) != bool(outcome.classes):
                raise self._other_classes(outcome)
            if not self.classes:
                return Predictions(scores, scores)
            order = self._class_order(outcome, self.classes)
            own = self.own.outcome
            aligned = own.probabilities(scores)[:, order[1] if len(order) == 2 else order]
            return Predictions(aligned, np.argsort(order)[own.decide(scores)])
        output = self._output(table, reserved)
        if output.ndim == 2 and output.shape[1] == 1:
            output = output[:, 0]
        return self._interpret(output, outcome, table)

    def _output(self, table: Table, reserved: Sequence[str]) -> np.ndarray:
        if isinstance(self.given, InColumn):
            return table.column(self.given.name).to_numpy()
        if self.foreign is None:
            return self.given if table.positions is None else self.given[table.positions]
        columns = self.foreign.columns(table, reserved)
        with self.blamed(table.name):
            return self.foreign.output(table, columns)

    @contextmanager
    def blamed(self, table: str = "the table") -> Generator[None]:
        """Report a foreign model's failure on a table as bad input."""
        try:
            yield
        except Exception as error:  # another library's model can raise anything
            cause = str(error).strip().partition("\n")[0][:300]
            raise InputError(f"The {self.role} cannot score {table}: {cause}") from error

    def _interpret(self, output: np.ndarray, outcome: Outcome, table: Table) -> Predictions:
        """Tell values, labels and probabilities apart."""
        if outcome.task == "regression" and (output.ndim > 1 or self.classes):
            raise self._other_classes(outcome)
        if output.ndim > 1:
            if output.shape[1:] != (len(outcome.classes),):
                raise self._other_classes(outcome, f"{output.shape[1]} columns of probabilities")
            self._check_probabilities(output, np.abs(output.sum(axis=1) - 1) <= ROUNDING, table)
            named = [*map(Matcher(self.headers).find, outcome.classes)]
            order = self._class_order(outcome, self.classes if None in named else self.headers)
            scores = output[:, order[1] if len(order) == 2 else order].astype(float)
            return Predictions(scores, outcome.decide(scores))
        if self.classes:
            codes = Outcome("multiclass", "log_loss", tuple(self.classes))
            order = self._class_order(outcome, self.classes)
            output = np.argsort(order)[self._encode(output, codes).astype(int)]
        elif outcome.task == "binary" and output.dtype.kind in "fiub" and _unit(output, outcome):
            self._check_probabilities(output, ~np.isnan(output), table)
            scores = output.astype(float, copy=False)
            # A Booster gives the probability of the label 1, whichever class is of interest.
            turned = self.for_positive and not outcome.positive
            turned = self._class_order(outcome, [0, 1])[0] if self.foreign else turned
            scores = 1 - scores if turned else scores
            return Predictions(scores, outcome.decide(scores), bool(np.isin(scores, (0, 1)).all()))
        else:
            output = self._encode(output, outcome)
            self._check_probabilities(None, ~np.isnan(output), table)
        if outcome.task == "regression":
            return Predictions(output, output)
        labels = output.astype(int)
        scores = np.eye(outcome.outputs)[labels] if outcome.outputs > 1 else labels.astype(float)
        return Predictions(scores, labels, labels_only=True)

    def _encode(self, output: np.ndarray, outcome: Outcome) -> np.ndarray:
        cells = pl.DataFrame([series_of("prediction", output)])
        return outcome.encode(Table(cells, f"the {self.role}'s predictions"), "prediction")

    def _check_probabilities(self, output: Any, valid: np.ndarray, table: Table) -> None:
        if output is not None:
            valid = valid & ((output >= 0) & (output <= 1)).reshape(len(valid), -1).all(axis=1)
        if not valid.all():
            row = int(valid.argmin())
            held = "" if output is None else f" ({output[row]})"
            raise InputError(
                f"The {self.role}'s prediction for row {table.position(row) + 1:,} of {table.name} "
                f"is missing, or is no label, value or probability{held}. Give one for every row."
            )

    def _class_order(self, outcome: Outcome, classes: Sequence[Any]) -> list[int]:
        """For each class of the outcome, its position among the model's ``classes``."""
        count, matcher = len(outcome.classes), Matcher(classes)
        order = [matcher.find(label) for label in outcome.classes]
        if len(classes) == count and None not in order:
            return [position or 0 for position in order]
        if self.own or list(classes) not in ([], list(range(count))):
            raise self._other_classes(outcome)
        # Classes coded 0, 1, 2, as XGBoost demands, stand for the sorted labels.
        flipped = classes and self.for_positive and count == 2 and not outcome.positive
        return [1, 0] if flipped else list(range(count))

    def _other_classes(self, outcome: Outcome, gives: str = "") -> InputError:
        gives = gives or (f"the classes {quoted(self.classes)}" if self.classes else "numbers")
        holds = f"the classes {quoted(outcome.classes)}" if outcome.classes else "numbers"
        return InputError(
            f"The {self.role} gives {gives}, but the target holds {holds}. "
            "Both models and the target must have the same classes."
        )


def _unit(output: np.ndarray, outcome: Outcome) -> bool:
    """Whether numbers are probabilities rather than the labels of a binary target."""
    matcher = Matcher(outcome.classes)
    return any(matcher.find(value) is None for value in np.unique(output[:1000]).tolist()) or (
        len(np.unique(output)) > 2
    )


def as_scorer(model: Any, role: str = "model", *, for_positive: bool = False) -> Scorer:
    """Take a Model, a foreign model, the path of either, or an array of predictions."""
    if isinstance(model, Scorer):
        return model
    if isinstance(model, str | os.PathLike):
        path = Path(model)
        foreign = path.is_file() and path.suffix.lower() != ".stayfit" and not _is_zip(path)
        model = wrap(path) if foreign else load(path)
    if isinstance(fitted := getattr(model, "model_", None), Model):
        model = fitted
    if isinstance(model, Model):
        return Scorer(role, own=model)
    if isinstance(model, type):
        raise InputError(f"The {role} is the class {model.__name__}. Pass a fitted model.")
    if isinstance(model, Foreign) or hasattr(model, "predict") or hasattr(model, "get_inputs"):
        adapter = model if isinstance(model, Foreign) else wrap(model)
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


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"

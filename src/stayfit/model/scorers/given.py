"""Predictions that are given in place of a model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from stayfit.errors import InputError
from stayfit.model.outcome import Outcome
from stayfit.model.predictions import Interpreter, Predictions
from stayfit.model.scorers.base import Scorer
from stayfit.table.table import Table, series_of


@dataclass(frozen=True)
class InColumn:
    """Predictions that are a column of the table."""

    name: str


@dataclass(frozen=True, eq=False)
class GivenScorer(Scorer):
    """It covers only the rows of the user's own table, and cannot score any others."""

    given: np.ndarray | InColumn
    for_positive: bool = False  # whether a lone probability is the positive class's, or the last's
    headers: tuple[str, ...] = ()  # the names of the columns of probabilities

    @property
    def reserved(self) -> tuple[str, ...]:
        return (self.given.name,) if isinstance(self.given, InColumn) else ()

    def values(self, table: Table) -> np.ndarray:
        """The predictions for these rows of the user's table, as they were given."""
        if isinstance(self.given, InColumn):
            return table.column(self.given.name).to_numpy()
        return self.given if table.positions is None else self.given[table.positions]

    def predict(self, table: Table, outcome: Outcome, reserved: Sequence[str] = ()) -> Predictions:
        interpreter = Interpreter(self.role, "given", (), self.for_positive, self.headers)
        return interpreter.read(self.values(table), outcome, table)

    def check_covers(self, table: Table) -> None:
        if isinstance(self.given, InColumn):
            table.require([self.given.name], f"given as the {self.role}'s predictions")
        elif len(self.given) != len(table):
            raise InputError(
                f"The {self.role} has {len(self.given):,} predictions, but {table.name} has "
                f"{len(table):,} rows. Give one for each row, in the same order."
            )

    def divide(self, first: Table, second: Table | None) -> tuple[Scorer | None, Scorer | None]:
        """Predictions may cover either table, or both in turn."""
        if second is None:
            self.check_covers(first)
            return self, self
        if isinstance(self.given, InColumn):
            self.check_covers(second)
            return self if first.find(self.given.name) else None, self
        if len(self.given) == len(first) + len(second):
            parts = np.split(self.given, [len(first)])
            return replace(self, given=parts[0]), replace(self, given=parts[1])
        if len(self.given) == len(second) != len(first):
            return None, self
        self.check_covers(first)
        return self, None


def given_scorer(predictions: object, role: str, *, for_positive: bool) -> GivenScorer:
    """Take a column's name, or a label, value or row of probabilities for each row."""
    if isinstance(predictions, InColumn):
        return GivenScorer(role, predictions, for_positive)
    columns = getattr(predictions, "columns", ())
    headers = tuple(str(name).removeprefix("probability_") for name in columns)
    return GivenScorer(role, _as_array(predictions, role), for_positive, headers)


def _as_array(predictions: object, role: str) -> np.ndarray:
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

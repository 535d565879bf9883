"""Another library's model as a scorer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stayfit.model.adapters.base import Foreign
from stayfit.model.adapters.stated import StatedLoss
from stayfit.model.outcome import Outcome
from stayfit.model.predictions import Interpreter, Predictions
from stayfit.model.scorers.base import Scorer
from stayfit.options import Problem
from stayfit.table.table import Table


@dataclass(frozen=True, eq=False)
class ForeignScorer(Scorer):
    adapter: Foreign
    for_positive: bool = False  # whether its class 1 is the positive class, or the last

    @property
    def classes(self) -> list[Any]:
        return self.adapter.classes

    @property
    def stated_loss(self) -> StatedLoss | None:
        return self.adapter.loss

    @property
    def tweedie_power(self) -> float | None:
        power = self.stated_loss.power if self.stated_loss else None
        return power if power and 1 < power < 2 else None

    def threshold(self, outcome: Outcome) -> float | None:
        cutoff = self.adapter.cutoff
        if cutoff is None or outcome.task != "binary":
            return None
        positive = self._class_order(outcome)[outcome.positive]
        return float(cutoff.probability if cutoff.position == positive else 1 - cutoff.probability)

    def columns(self, table: Table, reserved: Sequence[str] = ()) -> list[str]:
        return self.adapter.columns(table, reserved)

    def columns_read(self, table: Table, reserved: Sequence[str] = ()) -> list[str]:
        names = self.columns(table, reserved)
        discarded = self.adapter.stages.discarded(len(names))
        return [name for position, name in enumerate(names) if position not in discarded]

    def monotone(
        self, table: Table, reserved: Sequence[str], outcome: Outcome | None = None
    ) -> dict[str, int]:
        columns = self.columns(table, reserved)
        with self.blamed(table.name):
            signs = self.adapter.monotone(table, columns)
        if signs and outcome and outcome.task == "binary" and self._class_order(outcome) == [1, 0]:
            return {name: -sign for name, sign in signs.items()}
        return signs

    def divide(self, first: Table, second: Table | None) -> tuple[Scorer, Scorer]:
        """A model without column names reads both tables in the order of the first."""
        ordered = replace(self, adapter=replace(self.adapter, order=first.names))
        return ordered, ordered

    def predict(self, table: Table, outcome: Outcome, reserved: Sequence[str] = ()) -> Predictions:
        columns = self.columns(table, reserved)
        with self.blamed(table.name):
            output = self.adapter.output(table, columns)
            decisions = self.adapter.decisions(table, columns, output)
        found = self._interpreter.read(output, outcome, table)
        own_rule = decisions is not None
        if not own_rule and output.shape[1:] == (2,) and outcome.threshold == Problem.threshold:
            decisions = output.argmax(axis=1)  # At exactly 0.5, the libraries give the first class.
        if decisions is None:
            return found
        decided = np.argsort(self._class_order(outcome))[decisions]
        return replace(found, decided=decided, own_decisions=own_rule)

    def _class_order(self, outcome: Outcome) -> list[int]:
        """For each class of the outcome, its position among the model's."""
        return self._interpreter.class_order(outcome, self.classes or range(len(outcome.classes)))

    @property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self.role, "foreign", self.classes, self.for_positive)

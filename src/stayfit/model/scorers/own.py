"""A stayfit model as a scorer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from stayfit.model.model import Links, Model
from stayfit.model.outcome import Outcome
from stayfit.model.predictions import Interpreter, Predictions
from stayfit.model.provenance import Provenance
from stayfit.model.scorers.base import Scorer
from stayfit.table.cells import Kind
from stayfit.table.profile import Profile
from stayfit.table.table import Table


@dataclass(frozen=True, eq=False)
class OwnScorer(Scorer):
    model: Model
    fills: Mapping[str, Any] = field(default_factory=dict)  # for columns that are gone for good
    links: Links = None  # the linked tables of a relational model

    @property
    def classes(self) -> list[Any]:
        return list(self.model.outcome.classes)

    @property
    def kinds(self) -> dict[str, Kind]:
        return self.model.schema.kinds

    @property
    def provenance(self) -> Provenance:
        return self.model.provenance

    @property
    def profile(self) -> Profile | None:
        return self.model.profile

    @property
    def reads_links(self) -> bool:
        return self.model.predictor.reads_links

    @property
    def tweedie_power(self) -> float:
        return self.model.outcome.power

    def columns(self, table: Table, reserved: Sequence[str] = ()) -> list[str]:
        read = [name for name in self.model.feature_names_in_ if name not in self.fills]
        return table.require(read, f"which the {self.role} reads")

    def predict(self, table: Table, outcome: Outcome, reserved: Sequence[str] = ()) -> Predictions:
        filled = [pl.Series(name, [cell] * len(table)) for name, cell in self.fills.items()]
        scores = self.model.scores(
            table.with_columns(filled) if filled else table, links=self.links
        )
        interpreter = Interpreter(self.role, "own", self.classes)
        return interpreter.align(scores, self.model.outcome, outcome)

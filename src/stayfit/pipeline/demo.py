"""The demo's story: an old model, newer flights, and a batch in which two columns broke."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from stayfit.evaluation.compare import compare
from stayfit.evaluation.result import Comparison
from stayfit.model.model import Model
from stayfit.pipeline.refresh import refresh
from stayfit.table.flights import flights

ROLES: dict[str, Any] = {"target": "late", "time": "date", "domain": "origin"}
OLD_UNTIL, HISTORY_UNTIL, BATCH_UNTIL = date(2013, 3, 31), date(2013, 6, 30), date(2013, 7, 31)
FAULTS = '"hour" now comes in seconds, and "humid" was joined to the wrong rows'


@dataclass(frozen=True, eq=False)
class Story:
    """The inputs of the demo's refresh, and the batch's labels, which it never sees."""

    baseline: Model
    history: pl.DataFrame
    batch: pl.DataFrame
    labels: pl.Series

    def reveal(self, candidate: Model) -> Comparison:
        """Both models on the broken batch, against its hidden labels."""
        return compare(
            self.batch.with_columns(self.labels), baseline=self.baseline, candidate=candidate
        )


def set_up(seed: int, progress: bool) -> Story:
    """Train the old model on January to March, and break July's batch."""
    table, when = flights(), pl.col("date")
    old = refresh(
        table.filter(when <= OLD_UNTIL), **ROLES, rules=False, seed=seed, progress=progress
    )
    batch = table.filter(when > HISTORY_UNTIL, when <= BATCH_UNTIL)
    wrong_rows = np.random.default_rng(seed).permutation(len(batch))
    broken = batch.with_columns(pl.col("hour") * 3600, batch["humid"][wrong_rows]).drop("late")
    assert old.model is not None
    return Story(old.model, table.filter(when <= HISTORY_UNTIL), broken, batch["late"])

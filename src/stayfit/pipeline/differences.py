"""Why the predictions changed: a small model of the difference between the two, explained."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stayfit.explanation.treeshap import tree_shap
from stayfit.learning.boosting import Booster, Rows
from stayfit.learning.labelled import Labelled
from stayfit.learning.splits import evenly
from stayfit.model.outcome import Outcome
from stayfit.report.blocks import Bars, Block, Grid, Heading, Text
from stayfit.table.schema import Schema

SAMPLE_CELLS, FEWEST_ROWS, MOST_ROWS = 60_000, 500, 3_000
SHAPE, ROUNDS = {"num_leaves": 24, "learning_rate": 0.3, "min_data_in_leaf": 3}, 25
COLUMNS, ROWS = 8, 5  # that are shown


@dataclass(frozen=True)
class Differences:
    """``columns`` has each one's share of what is explained, and ``rows`` the largest changes."""

    columns: dict[str, float]
    explained: float
    rows: list[dict[str, Any]]

    def blocks(self, table: str) -> list[Block]:
        caption = (
            "Each column's share in a small model of the difference between the two, which "
            f"explains {self.explained:.0%} of it."
        )
        shares = {"share": list(self.columns.values())}
        return [
            Heading("Why the predictions changed"),
            Bars("The columns behind the changes", list(self.columns), shares, True, caption),
            Grid(self.rows, f"The largest changes, by position in {table}"),
            Text("Positions count from 0.", "footnote"),
        ]


def find_differences(
    rows: Labelled, schema: Schema, old: np.ndarray, new: np.ndarray
) -> Differences | None:
    """It serves any baseline, even bare predictions. None if the two do not differ."""
    outcome = rows.outcome
    if outcome.task == "multiclass":  # the probability of the class that the baseline gives
        old, new = (scores[np.arange(len(rows)), old.argmax(axis=1)] for scores in (old, new))
    else:
        old, new = outcome.ranking(old), outcome.ranking(new)
    largest = np.argsort(-np.abs(new - old), kind="stable")[:ROWS]
    count = int(np.clip(SAMPLE_CELLS // len(schema.features), FEWEST_ROWS, MOST_ROWS))
    sample = np.union1d(evenly(np.arange(len(rows)), count), largest)
    change = (new - old)[sample]
    features = schema.encode(rows.table.take(sample))
    if not np.ptp(change):
        return None
    booster = Booster(Rows(features, change), Outcome("regression", "squared"), schema.categorical)
    forest = booster.boost(SHAPE, ROUNDS).forest
    values = tree_shap(forest, features, schema.owners, len(schema.names))[0][:, :, 0]
    if not (sizes := np.abs(values).mean(axis=0)).any():
        return None
    ranked = [j for j in np.argsort(-sizes)[:COLUMNS] if sizes[j]]
    towards = (values * np.sign(change)[:, None])[np.searchsorted(sample, largest)]
    changes = [
        {"Position": str(rows.table.position(row)), "Baseline": old[row], "Candidate": new[row]}
        | {"Main column": schema.names[column]}
        for row, column in zip(largest, towards.argmax(axis=1), strict=True)
    ]
    explained = 1 - np.var(change - values.sum(axis=1)) / np.var(change)
    shares = {schema.names[j]: float(sizes[j] / sizes.sum()) for j in ranked}
    return Differences(shares, float(explained), changes)

"""What is to be tuned: the rows, the baseline and the options."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stayfit.errors import InputError
from stayfit.learning.labelled import Labelled
from stayfit.model.predictions import Predictions
from stayfit.model.scorer import Scorer
from stayfit.options import Search
from stayfit.table.schema import Schema, fit_column
from stayfit.table.table import Table
from stayfit.tuning.trainer import Trainer


@dataclass(frozen=True, eq=False)
class Task:
    """What is to be tuned."""

    rows: Labelled
    schema: Schema
    train: np.ndarray  # positions in ``rows``, oldest first
    validation: Labelled
    search: Search
    seed: int
    baseline: Scorer | None = None  # for the training rows
    answers: Predictions | None = None  # the baseline's, for the validation rows
    unseen: bool = False  # whether the baseline is known never to have seen those
    batch: Table | None = None  # unlabelled rows on which the baseline can be trusted

    @property
    def inherited(self) -> dict[str, Any]:
        """The settings of a stayfit baseline, where the search is the usual one."""
        own = self.baseline.own if self.baseline else None
        usual = self.search.space is None and self.search.learner is None
        return own.info.get("params", {}) if own and usual else {}

    @cached_property
    def trainer(self) -> Trainer:
        domain, hidden = None, False
        if self.search.per_domain:
            name = str(self.rows.roles.domain)
            domain, hidden = int(self.schema.positions([name])[0]), name in self.rows.roles.reserved
        outcome, directions = self.rows.outcome, self.rows.directions(self.schema)
        return Trainer(
            outcome,
            self.schema.categorical,
            directions,
            self.seed,
            self.search.learner,
            domain,
            hidden,
        )


def schema_for(schema: Schema, rows: Labelled, search: Search) -> Schema:
    """The schema, with the domain added where a model for each needs it to choose one."""
    domain = rows.roles.domain
    if (search.per_domain or search.domain_weights) and domain is None:
        raise InputError(
            "per_domain and domain_weights need a domain. Name its column with domain."
        )
    if not search.per_domain or domain is None:
        return schema
    column = fit_column(rows.table.column(domain))[0]
    if column.kind == "date":
        raise InputError(f'per_domain cannot use the dates in "{domain}". Give it text or numbers.')
    return schema if domain in schema.names else Schema((*schema.columns, column))

"""The model that is monitored, with what is to be expected of it and of its columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stayfit.arguments import ModelLike, TableLike
from stayfit.drift.check import Policy, check_against_profile
from stayfit.drift.profiling import profile_of
from stayfit.drift.result import Drift
from stayfit.errors import InputError
from stayfit.evaluation.baseline import ComparedModel, compared_model
from stayfit.evaluation.expectations import expectations_of
from stayfit.evaluation.inputs import read_rows
from stayfit.learning.labelled import Labelled
from stayfit.learning.metrics import mean, row_losses
from stayfit.learning.splits import evenly
from stayfit.model.expectations import Expectations
from stayfit.model.model import Links
from stayfit.model.predictors.linked import as_links
from stayfit.model.scorers import OwnScorer, as_model
from stayfit.monitoring.correction import refit
from stayfit.options import Roles, pick
from stayfit.table.cells import fold
from stayfit.table.kinds import Kind
from stayfit.table.profile import Profile
from stayfit.table.table import Table, open_table

REFERENCE_ROWS = 100_000
FEWEST_ROWS = 50  # of a history from which anything is expected
MEMORISED = 0.9  # a model's loss on the history, over a quick fit's on rows that it left out


@dataclass(frozen=True, eq=False)
class Deployment:
    model: ComparedModel
    roles: Roles
    columns: list[str]
    expected: (
        Expectations | None
    )  # None for an older model, which is compared with its first period
    profile: Profile | None
    history: Labelled | None
    notes: list[str]
    required: dict[str, str]  # by role, the columns that the user named

    @property
    def kinds(self) -> dict[str, Kind]:
        """The types with which a file is read, so that codes stay text as they were."""
        if self.model.model is None and self.history is not None:
            return self.history.table.text_kinds
        return self.model.scorer.kinds

    def require_roles(self, table: Table) -> None:
        """Raise if a column that the user named is absent. The target may be yet to come."""
        for role, name in self.required.items():
            table.require([name], f"given as {role}")
        target = self.roles.target
        stored = self.model.scorer.inherited.get("target")
        if target and stored and table.find(stored):
            table.require([target], "given as target")

    def check(self, cells: Table) -> Drift | None:
        if self.profile is None:
            return None
        return check_against_profile(self.profile, cells, Policy(read=self.columns), 0)


def open_deployment(
    model: ModelLike, history: TableLike | None, links: Links, options: Mapping[str, Any]
) -> Deployment:
    """A model with what it stores, and from the history whatever it does not."""
    scorer = as_model(model)
    if links:
        if not (isinstance(scorer, OwnScorer) and scorer.reads_links):
            raise InputError("links are for a relational model, and this one reads no other table.")
        scorer = replace(scorer, links=as_links(links))
    own = scorer.model if isinstance(scorer, OwnScorer) else None
    notes, rows = [], None
    if history is not None:
        table = open_table(history, "the history", kinds=scorer.kinds)
        scorer = scorer.divide(table, None)[0] or scorer
        rows = read_rows(table, options, [scorer], None, training=False)[0]
    if own:
        roles = pick(Roles, scorer.inherited, options)
        running = ComparedModel(scorer, own.outcome, roles.reserved, None)
        columns, expected, profile = own.schema.names, own.provenance.expectations, own.profile
        if expected and fold(roles.domain) != fold(scorer.inherited.get("domain")):
            expected = replace(expected, domains={})  # those are another column's
    elif rows is None:
        raise InputError(
            "Another library's model does not know what to expect. Give history: labelled rows, "
            "best ones that it was not trained on."
        )
    else:
        roles = rows.roles
        running = compared_model(scorer, rows)
        expected = None
        profile = None
        columns = scorer.columns(rows.table, roles.reserved)
    if rows is not None and len(rows) < FEWEST_ROWS:
        raise InputError(
            f"{rows.table.subject} has only {len(rows)} labelled rows. Give at least {FEWEST_ROWS}."
        )
    if rows is not None and expected is None:
        expected, notes = _measured(running, rows, columns)
    if rows is not None and profile is None and columns:
        profile = profile_of(rows.table, rows.roles, columns)
    if profile is None:
        notes.append("The model has no profile, so its columns are not checked. Give history.")
    required = {role: options[role] for role in ("time", "domain", "weight") if options.get(role)}
    return Deployment(running, roles, columns, expected, profile, rows, notes, required)


def _measured(
    model: ComparedModel, history: Labelled, columns: list[str]
) -> tuple[Expectations, list[str]]:
    """What the history shows. A model that was trained on it does too well there to go by."""
    rows = history.take(evenly(np.arange(len(history)), REFERENCE_ROWS))
    expected = expectations_of(rows, model.predict(rows.table))
    if model.scorer.reads_links or not columns:  # a quick model could not match it
        return expected, []
    quick = refit(history, columns)
    held_out = quick.expectations()
    scores = model.predict(quick.held.table).scores
    loss = mean(row_losses(quick.held.y, scores, rows.outcome), quick.held.weight)
    if held_out.loss is None or loss >= MEMORISED * held_out.loss.mean:
        return expected, []
    note = (
        "The model does so well on the history that it must have been trained on it. Its expected "
        "loss is therefore that of a quick model on rows left out. Rows that it never saw are "
        "better."
    )
    usual = {"loss": held_out.loss, "domains": held_out.domains, "errors": held_out.errors}
    return replace(expected, **usual, calibration=(1.0, 0.0), misses=held_out.misses), [note]

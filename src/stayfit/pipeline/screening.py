"""The drift step of a refresh: the batch against the history, the history against the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stayfit.drift.check import Policy, check_against_model, check_against_table
from stayfit.drift.profiling import profile_table
from stayfit.drift.result import Drift
from stayfit.errors import quoted
from stayfit.learning.labelled import Labelled
from stayfit.model.scorer import Scorer
from stayfit.table.profile import Profile
from stayfit.table.table import Table


@dataclass(frozen=True, eq=False)
class Screening:
    """The history's profile, and what is broken in the batch and in the fresh history."""

    profile: Profile
    batch: Drift | None
    history: Drift | None
    dropped: list[str]

    @property
    def notes(self) -> list[str]:
        if not (self.history and self.history.dropped):
            return []
        name, finding = next(iter(self.history.findings.items()))
        return [
            f"Since the baseline was trained, {quoted(self.history.dropped)} broke in the history "
            f'itself, so the candidate cannot learn from it. In "{name}", {finding.reason}'
        ]


def screen(
    rows: Labelled,
    batch: Table | None,
    baseline: Scorer | None,
    fresh: np.ndarray | None,
    read: Sequence[str],
    protect: Sequence[str],
    seed: int,
    progress: bool,
) -> Screening:
    """Check the columns in ``read``, which either model reads."""
    protect, drift, earlier = rows.table.require(protect, "given as protect"), None, None
    if batch is None:
        profile = profile_table(rows.table, rows.roles, seed=seed, progress=progress)[0]
    else:
        policy = Policy(protect=protect, read=read)
        drift, profile = check_against_table(rows.table, rows.roles, batch, policy, seed, progress)
    old = baseline.own if baseline else None
    if old and old.profile and (fresh is None or fresh.any()):
        # This month's broken batch is next month's history.
        table = rows.table if fresh is None else rows.table.take(np.flatnonzero(fresh))
        names = [entry.column.name for entry in old.profile.columns]
        watched = [n for n in names if table.find(n) in read and table.find(n) not in protect]
        earlier = check_against_model(old, table, Policy(read=watched), seed)
    found = [name for check in (drift, earlier) if check for name in check.dropped]
    return Screening(
        profile.pooled(), drift, earlier, list(dict.fromkeys(rows.table.require(found)))
    )

"""The drift step of a refresh: the batch against the history, the history against the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stayfit.drift.check import Policy, check_against_model, check_against_table
from stayfit.drift.profiling import profile_table
from stayfit.drift.result import Drift
from stayfit.errors import quoted
from stayfit.evaluation.findings import Finding
from stayfit.evaluation.inputs import TrainingInputs
from stayfit.table.profile import Profile


@dataclass(frozen=True, eq=False)
class Screening:
    """The history's profile, and what is broken in the batch and in the fresh history."""

    profile: Profile
    batch: Drift | None
    history: Drift | None
    dropped: list[str]
    repaired: list[str]  # the baseline's columns that are broken in the history, but not the batch
    protected: list[str]  # those that are absent from the batch

    @property
    def findings(self) -> list[Finding]:
        absent = f"The batch lacks the protected {quoted(self.protected)}, so cannot be scored."
        findings = [Finding("protected_column_absent", absent)] if self.protected else []
        for name, reason in (self.batch.suspects if self.batch else {}).items():
            if name not in self.protected:
                message = f'"{name}" is kept, but check it: {reason}'
                findings.append(Finding("doubtful_column", message))
        if not (self.history and self.history.dropped):
            return findings
        name, fault = next(iter(self.history.faults.items()))
        message = (
            f"Since the baseline was trained, {quoted(self.history.dropped)} broke in the history "
            f'itself, so the candidate cannot learn from it. In "{name}", {fault.reason}'
        )
        return [*findings, Finding("history_broke", message)]


def screen(inputs: TrainingInputs, protect: Sequence[str], seed: int, progress: bool) -> Screening:
    """Check the columns that either model reads."""
    rows, batch, fresh = inputs.rows, inputs.batch, inputs.overlap.newer
    read = [*inputs.columns.schema.names, *inputs.baseline_columns]
    protect = rows.table.require(protect, "given as protect")
    drift = None
    earlier = None
    # A column that only the candidate ignores can still break the baseline.
    unread = (*rows.roles.ignore, *inputs.columns.unused)
    roles = replace(rows.roles, ignore=tuple(name for name in unread if name not in read))
    if batch is not None:
        policy = Policy(protect=protect, read=read)
        drift, profile = check_against_table(rows.table, roles, batch, policy, seed, progress)
    if batch is None or roles.ignore != unread:
        own_roles = replace(roles, ignore=unread)
        profile, _ = profile_table(rows.table, own_roles, seed=seed, progress=progress)
    old = inputs.baseline.model if inputs.baseline else None
    repaired = []
    if old and old.profile and (fresh is None or fresh.any()):
        # This month's broken batch is next month's history.
        table = rows.table if fresh is None else rows.table.take(np.flatnonzero(fresh))
        names = [entry.column.name for entry in old.profile.columns]
        watched = [n for n in names if table.find(n) in read and table.find(n) not in protect]
        earlier = check_against_model(old, table, Policy(read=watched), seed)
        needed = [name for name in earlier.dropped if name in old.feature_names_in_]
        if needed and batch is not None:
            still = check_against_model(old, batch, Policy(read=needed), seed).faults
            repaired = [] if still else needed
    found = [name for check in (drift, earlier) if check for name in check.dropped]
    dropped = [n for n in dict.fromkeys(rows.table.require(found)) if n not in rows.roles.ignore]
    absent = [n for n in protect if batch is not None and n in read and not batch.find(n)]
    return Screening(profile.pooled(), drift, earlier, dropped, repaired, absent)

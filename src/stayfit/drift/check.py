"""``check_drift``: which columns of a batch are broken, and which have merely moved."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Unpack

import numpy as np

from stayfit.arguments import FilePath, TableLike
from stayfit.drift.fault import SMALL_BATCH
from stayfit.drift.partners import (
    MIN_PARTNERS,
    Faults,
    broken_relations,
    measure_partners,
    outside_range,
    trusted,
)
from stayfit.drift.profiling import Scans, profile_table, scan_batch
from stayfit.drift.result import ColumnCheck, Decision, Drift, collect
from stayfit.drift.single_column import ABSENT, find_fault, is_clock
from stayfit.drift.statistics import q_values
from stayfit.errors import InputError, quoted, suggestion
from stayfit.keywords import RoleKeywords
from stayfit.model.model import Model, is_uri, load
from stayfit.options import Roles, check_choice, check_number, keywords, names_of, pick
from stayfit.table.cells import Matcher
from stayfit.table.parquet import open_by_column
from stayfit.table.profile import Profile
from stayfit.table.table import File, Table

Preset = Literal["guarded", "strict"]
ALPHA = 0.05
MIN_EFFECT = 0.1  # without a floor, every column of a large table differs


@dataclass(frozen=True)
class Policy:
    """What may be dropped."""

    preset: Preset = "guarded"
    protect: Collection[str] = ()
    drop_irrelevant: bool = False
    read: Collection[str] | None = None  # the columns that matter, where a model says so


@keywords(Roles)
def check_drift(
    reference: TableLike | Model,
    batch: TableLike,
    *,
    protect: Iterable[str] = (),
    preset: Preset = "guarded",
    drop_irrelevant: bool = False,
    seed: int = 0,
    progress: bool = False,
    **options: Unpack[RoleKeywords],
) -> Drift:
    """Find the columns that broke in a batch, and keep those that merely moved.

    Parameters
    ----------
    reference
        The training table, or a Model (or its file) that carries a profile.
    batch
        The new rows, which need no labels.
    protect
        Columns that are reported but never dropped.
    preset
        "guarded" drops only what is broken. "strict" also drops irrelevant columns, and any that
        moved and left its training range of correlation; under natural drift that is many.
    drop_irrelevant
        Also drop columns that show no relation to the target on their own.

    Examples
    --------
    >>> import stayfit
    >>> flights = stayfit.flights()
    >>> batch = flights.tail(5000).with_columns(flights["distance"].tail(5000) * 1609)
    >>> stayfit.check_drift(flights.head(55000), batch, target="late", time="date").dropped
    ['distance']
    """
    check_choice("preset", preset, ("guarded", "strict"))
    check_number("seed", seed, 0, 2**31 - 1, whole=True)
    roles = pick(Roles, options)
    policy = Policy(preset, names_of(protect), drop_irrelevant)
    path = reference.path if isinstance(reference, File) else reference
    if isinstance(path, str | os.PathLike) and _names_a_model(path):
        reference = load(path)
    if isinstance(reference, Model):
        batch = open_by_column(batch, "the batch", reference.schema.kinds)
        ignored = Matcher(roles.ignore)
        read = [name for name in reference.feature_names_in_ if ignored.find(name) is None]
        return check_against_model(reference, batch, replace(policy, read=read), seed)
    table = open_by_column(reference, "the reference", dict.fromkeys(roles.categorical, "text"))
    batch = open_by_column(batch, "the batch", table.text_kinds)
    return check_against_table(table, table.resolve(roles), batch, policy, seed, progress)[0]


def _names_a_model(path: FilePath) -> bool:
    return is_uri(path) or Path(path).suffix.lower() == ".stayfit"


def check_against_table(
    table: Table, roles: Roles, batch: Table, policy: Policy, seed: int, progress: bool
) -> tuple[Drift, Profile]:
    """The check, and the profile that it made on the way."""
    features = [name for name in table.names if name not in roles.reserved]
    _require_overlap(features, table.name, batch)
    table.require(policy.protect, "given as protect")
    choose = (lambda scans: _partition(scans, "strict")[0]) if policy.preset == "strict" else None
    profile, scans = profile_table(
        table, roles, batch, choose_partners=choose, seed=seed, progress=progress
    )
    return _decide(profile, scans, batch, policy, table.names), profile


def check_against_model(model: Model, batch: Table, policy: Policy, seed: int) -> Drift:
    """The check against a model's saved profile."""
    if model.profile is None:
        raise InputError(
            "This model has no profile of its training data. "
            "Give the training table as the reference instead."
        )
    names = [entry.column.name for entry in model.profile.columns]
    _require_overlap(names, "the model", batch)
    for name in policy.protect:
        if Matcher(names).find(name) is None:
            raise InputError(
                f'The model has no column "{name}" to protect. {suggestion(name, names)}'
            )
    reserved = pick(Roles, model.provenance.options).reserved
    return check_against_profile(model.profile, batch, policy, seed, reserved)


def check_against_profile(
    profile: Profile, batch: Table, policy: Policy, seed: int, reserved: Sequence[str] = ()
) -> Drift:
    """The check against a profile. ``reserved`` columns are not reported as new."""
    known = [*(entry.column.name for entry in profile.columns), *reserved]
    return _decide(profile, scan_batch(profile, batch, seed, policy.read), batch, policy, known)


def _decide(
    profile: Profile, scans: Scans, batch: Table, policy: Policy, known: Sequence[str]
) -> Drift:
    """The steps of the method, from the tested columns to the final set."""
    consistent, differential = _partition(scans, policy.preset)
    clocks = {i for i, scan in scans.items() if is_clock(profile.columns[i], scan)}
    flawed = {i for i, old in enumerate(profile.columns) if old.flaw}
    partners = measure_partners(profile, scans, len(batch))
    found = _faults_in_single_columns(profile, scans)
    excluded = found.keys() | clocks | flawed
    if policy.preset == "strict":
        moved = differential - found.keys()
        found |= outside_range(profile, partners, consistent - excluded, moved)
    else:
        found |= broken_relations(profile, scans, partners, excluded)
    excluded |= found.keys()
    protected, checks = Matcher(policy.protect), []
    for position, old in enumerate(profile.columns):
        fault, evidence = found.get(position) or (None, trusted(partners[position], excluded))
        check = ColumnCheck(old, scans.get(position), position in consistent, fault, evidence)
        decision, reason = _decision(check, policy, len(batch), is_clock=position in clocks)
        if decision == "drop" and protected.find(old.column.name) is not None:
            decision, reason = "keep", f"protected, but {reason}"
        checks.append(replace(check, decision=decision, reason=reason))
    spelt = {batch.find(name) for name in known}
    added = [name for name in batch.names if name not in spelt]
    return collect(checks, added, profile.rows, len(batch))


def _faults_in_single_columns(profile: Profile, scans: Scans) -> Faults:
    found: Faults = {}
    for position, old in enumerate(profile.columns):
        fault = find_fault(old, scans[position]) if position in scans else ABSENT
        if fault:
            found[position] = fault, ()
    return found


def _partition(scans: Scans, preset: Preset) -> tuple[set[int], set[int]]:
    """The consistent and the differential columns."""
    floor = MIN_EFFECT if preset == "guarded" else 0
    q = dict(zip(scans, q_values(np.array([scan.p_value for scan in scans.values()])), strict=True))
    differential = {i for i, scan in scans.items() if q[i] < ALPHA and scan.effect >= floor}
    return scans.keys() - differential, differential


def _decision(
    check: ColumnCheck, policy: Policy, rows: int, *, is_clock: bool
) -> tuple[Decision, str]:
    """A column's decision, with its reason in plain words."""
    old, scan, fault = check.old, check.scan, check.fault
    if policy.read is not None and old.column.name not in policy.read:
        return "ignore", "the model does not read it" + (f"; {fault.reason}" if fault else "")
    if fault and (fault.certain or rows >= SMALL_BATCH):
        return "drop", fault.reason
    if fault:
        return "keep", f"too few rows to be sure, but {fault.reason}"
    if old.flaw:
        return "keep", f"{old.flaw} in the reference, so there is little to check"
    irrelevant = old.relevance is not None and old.relevance >= ALPHA
    if irrelevant and (policy.drop_irrelevant or policy.preset == "strict"):
        return "drop", "shows no relation to the target on its own"
    if scan and scan.unread:
        return "keep", f'{scan.unread:.1%} of its cells cannot be read, such as "{scan.example}"'
    if is_clock:
        return "keep", "rises with time, like a clock"
    state = "unchanged" if check.consistent else "has moved"
    if not check.consistent and old.history.runs:
        return "keep", "has moved, as a column whose values come in runs does"
    if len(check.partners) < MIN_PARTNERS:
        return "keep", f"{state}; unverifiable against other columns"
    return "keep", f"{state}, and still moves with other columns"


def _require_overlap(names: Sequence[str], reference: str, batch: Table) -> None:
    if names and not any(map(batch.find, names)):
        raise InputError(
            f"{batch.subject} has no column in common with {reference}: it has "
            f"{quoted(batch.names)}, not {quoted(names)}. Check that it is the right table."
        )
